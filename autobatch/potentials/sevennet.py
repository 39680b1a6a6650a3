"""SevenNet on a whole batch at once."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from autobatch.core.errors import ModelError, one_line
from autobatch.core.settings import Precision, Settings
from autobatch.device.batch import Prediction
from autobatch.device.meter import Meter
from autobatch.device.neighbours import Edges
from autobatch.potentials.entry import Model
from autobatch.potentials.loading import (
    GraphPotential,
    Loaded,
    forces_and_stresses,
    read_checkpoint,
    sum_by,
)


def load(model: Model, settings: Settings, meter: Meter) -> Loaded:
    assert model.weights
    with warnings.catch_warnings(action="ignore"):
        potential = GraphPotential(SevenNet(model.weights, meter.device), model, meter)
    return Loaded(potential, "sevennet", Precision.FLOAT32, model.edge_bytes)


def as_trained(model: Model) -> Model:
    assert model.weights
    try:
        config = read_checkpoint(model.weights)["config"]
        return replace(model, cutoff=config["cutoff"], elements=frozenset(config["_type_map"]))
    except (KeyError, TypeError):
        raise ModelError(f"{model.weights} is not a SevenNet checkpoint") from None


class SevenNet:
    def __init__(self, path: Path, device: torch.device) -> None:
        content = read_checkpoint(path)
        try:
            self._network = _build(content).to(device).eval().requires_grad_(False)
        except Exception as error:
            raise ModelError(f"{path} does not load as SevenNet ({one_line(error)})") from error
        self._network.set_is_batch_data(True)
        # We do the work of its first and last layers, which read numbers back from a card.
        self._species = self._network.z_to_onehot_tensor.to(device)
        self._one_hot = torch.eye(self._network.onehot_idx_to_onehot.num_classes, device=device)
        self._network.eval_type_map = False
        for name in ("onehot_idx_to_onehot", "reduce_total_enegy", "force_output"):
            delattr(self._network, name)

    def __call__(self, edges: Edges) -> Prediction:
        batch, vectors = edges.batch, edges.vectors().float().requires_grad_()
        species, pairs = self._species[batch.numbers], torch.stack([edges.senders, edges.receivers])
        graph = dict.fromkeys(("x", "node_attr"), self._one_hot[species])
        graph |= {"atom_type": species, "edge_index": pairs, "edge_vec": vectors}
        # TorchScript would spend seconds specialising for shapes that change with every step.
        with torch.jit.optimized_execution(False):
            atomic = self._network(graph)["atomic_energy"].flatten()
            (slopes,) = torch.autograd.grad(atomic.sum(), vectors)
        forces, stresses = forces_and_stresses(edges, vectors.detach(), slopes)
        energies = sum_by(batch.owner, atomic.detach().double(), len(batch))
        return Prediction(energies, forces, stresses=stresses)


def _build(content: dict[str, Any]) -> Any:
    """What sevenn's own loader does after it has unpickled the file without restriction."""
    from sevenn.checkpoint import _config_cp_routine
    from sevenn.model_build import build_E3_equivariant_model
    from sevenn.scripts.backward_compatibility import patch_state_dict_if_old

    config = _config_cp_routine(content["config"])
    network = build_E3_equivariant_model(config)
    network.load_state_dict(patch_state_dict_if_old(content["model_state_dict"], config, network))
    return network
