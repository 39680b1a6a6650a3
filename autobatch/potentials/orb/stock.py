"""Any ORB v3 or OrbMol model through orb-models' own network, fed from our neighbour list."""

import re
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from autobatch.core.errors import ModelError, NoStressError, one_line
from autobatch.device import kernels
from autobatch.device.batch import Prediction
from autobatch.device.neighbours import Edges
from autobatch.device.torch_settings import allowing_tf32
from autobatch.potentials.entry import OrbModel
from autobatch.potentials.loading import joined, mean_over_atoms, signed_volumes, sum_by
from autobatch.potentials.orb.checkpoint import OrbCheckpoint

_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
_ROUNDABLE = re.compile(r".*\.(_edge_mlp\.mlp\.NN-\d+|_edge_fn\.mlp\.NN-[1-9]\d*)")
"""The edges' wide layers, but for the one that reads the geometry."""


class StockOrb:
    def __init__(
        self, model: OrbModel, checkpoint: OrbCheckpoint, device: torch.device, dtype: torch.dtype
    ) -> None:
        kernels.warp()  # orb-models imports it, and it would print its banner
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
                network = _architecture(model, checkpoint).to(dtype)
            network.load_state_dict(checkpoint.tensors)
        except (KeyError, RuntimeError) as error:
            raise ModelError(
                f"{checkpoint.path} does not fit {model.name} ({one_line(error)})"
            ) from None
        self._network = network.to(device).eval().requires_grad_(False)
        self._atomic_energies = checkpoint.atomic_energies.to(device)
        self._model, self._dtype = model, dtype

    def __call__(self, edges: Edges) -> Prediction:
        return joined(list(map(self._evaluate, edges.by_precision())), edges)

    def _evaluate(self, edges: Edges) -> Prediction:
        batch, strained = edges.batch, bool(edges.batch.strained.any())
        network = self._in_tf32 if batch.rough[0] else self._network
        if not strained:
            network.disable_stress()
        elif self._model.direct and "stress" not in network.heads:
            raise NoStressError(self._model.name, "choose a conservative model")
        else:
            network.enable_stress()
        edges = _right_handed(edges) if strained else edges
        result = network(graph_of(edges, self._model, self._dtype))
        reference = sum_by(batch.owner, self._atomic_energies[batch.numbers], len(batch))
        energies = result["energy"].detach().flatten() + reference
        prefix = "" if self._model.direct else "grad_"
        forces = result[f"{prefix}forces"].detach().double()
        if not strained:
            return Prediction(energies, forces)
        stresses = result[f"{prefix}stress"].detach().view(-1, 6)[:, batch.upload(_VOIGT)]
        return Prediction(energies, forces, stresses=batch.where_strained(stresses))

    @cached_property
    def _in_tf32(self) -> Any:
        """A twin on the same tensors. orb-models takes positions and cells through matrix products
        too, which TF32 would round by up to 0.002 Å, so it is allowed layer by layer."""
        tensors = [*self._network.parameters(), *self._network.buffers()]
        twin = deepcopy(self._network, {id(tensor): tensor for tensor in tensors})
        for name, layer in twin.named_modules():
            if _ROUNDABLE.fullmatch(name):
                layer.forward = partial(_Tf32Product.apply, layer.weight, layer.bias)
        return twin


class _Tf32Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
        context.weight = weight
        with allowing_tf32(True):
            return linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[None, None, Tensor]:
        with allowing_tf32(True):
            return None, None, slope @ context.weight


def _right_handed(edges: Edges) -> Edges:
    """The same edges with left-handed cells' vectors reversed. orb-models divides the direct
    models' repulsive stress by a signed volume."""
    batch = edges.batch
    signs = torch.where(signed_volumes(batch) < 0, -1, 1).int()
    turned = replace(batch, cell=batch.cell * signs[:, None, None])
    return replace(
        edges, batch=turned, shifts=edges.shifts * signs[batch.owner[edges.senders], None]
    )


def graph_of(edges: Edges, model: OrbModel, dtype: torch.dtype) -> Any:
    """What orb-models' adapter would build, which refuses slabs and mixed batches."""
    from orb_models.common.atoms.batch.graph_batch import AtomGraphs

    batch = edges.batch
    sizes = batch.upload(batch.sizes)
    # Centred, so that a molecule far from the origin loses no digits to float32.
    centres = mean_over_atoms(batch, batch.positions)
    periodic = batch.upload(batch.periodic)[:, None, None]
    positions = batch.positions - (centres * ~periodic[:, 0])[batch.owner]
    one_hot = torch.nn.functional.one_hot(batch.numbers, 118)
    return AtomGraphs(
        senders=edges.senders,
        receivers=edges.receivers,
        n_node=sizes,
        n_edge=batch.upload(edges.per_structure),
        node_features={
            "positions": positions.to(dtype),
            "atomic_numbers": batch.numbers,
            "atomic_numbers_embedding": one_hot.to(dtype),
        },
        edge_features={
            "vectors": edges.vectors().to(dtype),
            "unit_shifts": edges.shifts.to(dtype),
        },
        system_features={
            # The direct models take a zero cell as the sign of a molecule.
            "cell": (batch.cell * periodic).to(dtype),
            "pbc": batch.upload(batch.pbc),
            "total_charge": batch.charge.to(dtype),
            "spin_multiplicity": batch.spin.to(dtype),
        },
        node_targets={},
        edge_targets={},
        system_targets={},
        system_id=None,
        fix_atoms=None,
        tags=None,
        radius=model.cutoff,
        max_num_neighbors=torch.full_like(sizes, model.nearest or -1),
    )


def _architecture(model: OrbModel, checkpoint: OrbCheckpoint) -> Any:
    """The network that orb-models' loader builds, without its changes to torch's global state."""
    from orb_models.forcefield import pretrained

    common = {**checkpoint.sizes, "has_charge_spin_cond": model.sees_charge, "device": "cpu"}
    if model.direct:
        stress = checkpoint.count(r"heads\.stress\..*") > 0
        return pretrained.orb_v3_direct_architecture(**common, has_stress=stress)
    network = pretrained.orb_v3_conservative_architecture(
        **common, has_electrostatics=model.electrostatics
    )
    if not model.electrostatics:
        # These models were trained with the nuclear repulsion averaged over atoms, not summed.
        network.pair_repulsion_fn.node_aggregation = "mean"
    return network
