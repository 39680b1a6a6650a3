"""ORB's conservative models as a function of a checkpoint's tensors and an edge list.

The same function as orb-models', with less work. The decoder, the confidence head and the
rotational gradient are left out, and the gradient is taken with respect to the edge vectors alone,
from which the stress follows too. For molecules it needs only torch, and never waits for a card.
"""

from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import torch
from ase.data import covalent_radii
from torch import Tensor
from torch.nn.functional import linear, silu

from autobatch.device.batch import Batch, Prediction
from autobatch.device.neighbours import Edges
from autobatch.potentials.coulomb import coulomb
from autobatch.potentials.loading import forces_and_stresses, sum_by
from autobatch.potentials.orb.checkpoint import Affine, OrbCheckpoint
from autobatch.potentials.orb.layers import MLP, Incidence
from autobatch.potentials.orb.message_passing import MessagePassing, Products, Tape

SLOPE_SCALE = 64.0
"""Slopes are carried back times this, or many would be too small for float16."""

CUTOFF = 6.0
_SCREENING = (0.1818, 0.5099, 0.2802, 0.02817), (3.2, 0.9423, 0.4028, 0.2016)
"""Weights and decay rates of the Ziegler-Biersack-Littmark screening function."""


class Run(NamedTuple):
    """Consecutive structures of one precision, between the way forward and the way back."""

    rounds: MessagePassing
    tape: Tape
    atoms: int


class FastOrb:
    def __init__(
        self,
        checkpoint: OrbCheckpoint,
        device: torch.device,
        dtype: torch.dtype,
        rough: Products = Products.PLAIN,
        compiled: bool = False,
    ) -> None:
        weights, self._dtype = replace(checkpoint, device=device, dtype=dtype), dtype
        self._geometry = Geometry(
            weights["model.rbf_transform.bessel_weights"], weights["model.rbf_transform.prefactor"]
        )
        self._atoms = AtomInputs(weights)
        rounds = {kind: MessagePassing(weights, kind, compiled) for kind in {Products.PLAIN, rough}}
        self._precise, self._rough = rounds[Products.PLAIN], rounds[rough]
        has_charges = checkpoint.count(r"heads\.latent_charges\..*")
        self._head = ChargeHead(weights) if has_charges else PooledHead(weights)
        self._atomic_energies = checkpoint.atomic_energies.to(device)

    def __call__(self, edges: Edges) -> Prediction:
        batch = edges.batch
        vectors = edges.vectors().to(self._dtype).requires_grad_()
        inputs = self._geometry.features(vectors)
        runs, nodes = self._forward(edges, *inputs)
        elements = batch.numbers[edges.senders], batch.numbers[edges.receivers]
        pairs = self._geometry.repulsion(vectors, *elements).double()
        repulsion = sum_by(batch.owner, sum_by(edges.senders, pairs, len(nodes)), len(batch))
        learned = self._head(batch, nodes.requires_grad_(), repulsion)
        scaled = learned.energies.sum() * SLOPE_SCALE
        of_nodes, of_repulsion = torch.autograd.grad(scaled, (nodes, repulsion))
        each = zip(runs, of_nodes.split([run.atoms for run in runs]), strict=True)
        parts = [run.rounds.backward(slope, run.tape) for run, slope in each]
        of_inputs = (torch.cat(own) if runs[1:] else own[0] for own in zip(*parts, strict=True))
        # As numbers: given the slopes as `grad_outputs`, torch takes a second to import SymPy.
        links = zip((*inputs, repulsion), (*of_inputs, of_repulsion), strict=True)
        chained = [values.flatten() @ slope.flatten() for values, slope in links]
        slopes = torch.autograd.grad(chained, vectors)[0] / SLOPE_SCALE
        reference = sum_by(batch.owner, self._atomic_energies[batch.numbers], len(batch))
        forces, stresses = forces_and_stresses(edges, vectors.detach(), slopes)
        if stresses is not None and learned.stresses is not None:
            stresses += learned.stresses
        energies = learned.energies.detach() + reference
        return Prediction(energies, forces + learned.forces, stresses=stresses)

    def _forward(self, edges: Edges, *inputs: Tensor) -> tuple[list[Run], Tensor]:
        """The rounds are all that the rough and the precise structures go through apart."""
        additions, runs, nodes, atom, edge = self._atoms(edges.batch), [], [], 0, 0
        for part in edges.by_precision():
            rounds = self._rough if part.batch.rough[0] else self._precise
            atoms = len(part.batch.numbers)
            geometry, envelope = (each.detach()[edge : edge + len(part)] for each in inputs)
            own = [each[atom : atom + atoms] for each in additions]
            # As a part of a larger tensor, the envelope would have the code compiled anew.
            last, tape = rounds.forward(Incidence.of(part), geometry, envelope.clone(), own)
            runs.append(Run(rounds, tape, atoms))
            nodes.append(last)
            atom, edge = atom + atoms, edge + len(part)
        return runs, torch.cat(nodes)


class AtomInputs:
    """What is added to the atoms' features before each round: first their element's, and in the
    models that see them, the structure's charge and multiplicity each time."""

    def __init__(self, weights: OrbCheckpoint) -> None:
        name = "model._encoder._node_fn"
        encoder = MLP.of(weights, name, weights.dtype)
        embedding = weights["model.atom_emb.embeddings.weight"]
        hidden = linear(embedding, *weights.affine(f"{name}.mlp.NN-0"))
        self._elements = encoder.forward(hidden).unit() * encoder.gain
        self._rounds = weights.sizes["num_message_passing_steps"]
        self._frequencies, self._conditioners = [], []
        if weights.count(r"model\.conditioner\..*"):
            for state in ("charge", "spin"):
                self._frequencies.append(weights[f"model.conditioner.{state}_embedding.W"])
            for i in range(self._rounds):
                self._conditioners.append(weights.affine(f"model.gnn_stacks.{i}._cond_node_proj"))

    def __call__(self, batch: Batch) -> list[Tensor]:
        elements = self._elements[batch.numbers]
        if not self._conditioners:
            return [elements, *[elements.new_zeros(()).expand_as(elements)] * (self._rounds - 1)]
        state = self._state(batch)
        first, *later = (linear(state, *each)[batch.owner] for each in self._conditioners)
        return [elements + first, *later]

    def _state(self, batch: Batch) -> Tensor:
        """(B, L) Charge and multiplicity as sines and cosines."""
        waves = []
        for value, frequency in zip((batch.charge, batch.spin), self._frequencies, strict=True):
            angle = value[:, None] * frequency * 2 * torch.pi
            waves += [angle.sin(), angle.cos()]
        return torch.cat(waves, dim=1)


class PooledHead:
    """ORB v3 reads the energy per atom from the mean of a structure's features."""

    def __init__(self, weights: OrbCheckpoint) -> None:
        self._energy = EnergyPerAtom(weights.in_float64())

    def __call__(self, batch: Batch, nodes: Tensor, repulsion: Tensor) -> Prediction:
        """The energies, with each structure's nuclear `repulsion`, and whatever forces do not come
        from their gradient."""
        sizes = batch.upload(batch.sizes)
        pooled = sum_by(batch.owner, nodes.double(), len(batch)) / sizes[:, None]
        # These models were trained with the repulsion averaged over atoms.
        energies = self._energy(pooled) * sizes + repulsion / sizes
        return Prediction(energies, torch.zeros_like(batch.positions))


class ChargeHead:
    """OrbMol v2 gives each atom a charge and an energy, and adds the charges' Coulomb energy."""

    def __init__(self, weights: OrbCheckpoint) -> None:
        self._energy = EnergyPerAtom(weights)
        self._charge = weights.layers("heads.latent_charges")
        self._constant = float(weights["coulomb_module.coulomb_constant"])

    def __call__(self, batch: Batch, nodes: Tensor, repulsion: Tensor) -> Prediction:
        guesses = _through(self._charge, nodes)
        lacking = batch.charge - sum_by(batch.owner, guesses, len(batch))
        charges = guesses + (lacking / batch.upload(batch.sizes)).index_select(0, batch.owner)
        each = self._energy(torch.cat([nodes, charges[:, None].to(nodes.dtype)], dim=1))
        electrostatics = coulomb(batch, charges, self._constant)
        energies = electrostatics.energies + sum_by(batch.owner, each, len(batch)) + repulsion
        return electrostatics._replace(energies=energies)


class EnergyPerAtom:
    def __init__(self, weights: OrbCheckpoint) -> None:
        self._layers = weights.layers("heads.energy")
        self._spread = weights.in_float64()["heads.energy.normalizer.bn.running_var"].sqrt()
        self._mean = weights.in_float64()["heads.energy.normalizer.bn.running_mean"]

    def __call__(self, features: Tensor) -> Tensor:
        return _through(self._layers, features) * self._spread + self._mean


def _through(layers: list[Affine], features: Tensor) -> Tensor:
    """One float64 number for each row."""
    hidden = linear(features, *layers[0])
    for layer in layers[1:]:
        hidden = linear(silu(hidden), *layer)
    return hidden[:, 0].double()


class Geometry:
    """What ORB computes from an edge vector before any learned layer."""

    def __init__(self, wavenumbers: Tensor, amplitude: Tensor) -> None:
        self._wavenumbers, self._amplitude = wavenumbers, amplitude
        self._radii = wavenumbers.new_tensor(covalent_radii)
        self._weights, self._rates = wavenumbers.new_tensor(_SCREENING)

    def features(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Each Bessel function times each harmonic, (E, 128), and the envelope, (E, 1)."""
        r = vectors.norm(dim=1, keepdim=True)
        envelope = _envelope(r / CUTOFF, order=4)
        radial = self._amplitude * (self._wavenumbers * r).sin() / r * envelope
        return (radial[:, :, None] * _harmonics(vectors / r)[:, None, :]).flatten(1), envelope

    def repulsion(self, vectors: Tensor, sender: Tensor, receiver: Tensor) -> Tensor:
        """(E,) Half the screened repulsion of two nuclei, given by atomic number, in eV."""
        # orb-models counts each nuclear charge one too high, and the weights were trained so.
        sender, receiver = sender + 1, receiver + 1
        z1, z2, r = sender.to(vectors.dtype), receiver.to(vectors.dtype), vectors.norm(dim=1)
        screening_length = 0.4543 * 0.529 / (z1**0.3 + z2**0.3)
        screening = (self._weights * (-self._rates * (r / screening_length)[:, None]).exp()).sum(1)
        reach = self._radii[sender] + self._radii[receiver]
        return 0.5 * 14.3996 * z1 * z2 / r * screening * _envelope(r / reach, order=6)


def _envelope(x: Tensor, order: int) -> Tensor:
    """Falls from 1 at x = 0 to 0 at x = 1, where its first two derivatives vanish too."""
    p, x = order, x.clamp(max=1)
    return 1 - x**p * ((p + 1) * (p + 2) / 2 - x * (p * (p + 2) - x * (p * (p + 1) / 2)))


def _harmonics(directions: Tensor) -> Tensor:
    """(E, 16) Real spherical harmonics up to l = 3, each of mean square 1, with y as the pole."""
    x, y, z = directions.unbind(1)
    yy, sine, cosine = y * y, 2 * x * z, z * z - x * x  # of twice the azimuth
    tilt = 5 * yy - 1
    return torch.stack(
        [
            torch.ones_like(x),
            *(sqrt(3) * axis for axis in (x, y, z)),
            sqrt(15) / 2 * sine,
            sqrt(15) * x * y,
            sqrt(5) / 2 * (3 * yy - 1),
            sqrt(15) * z * y,
            sqrt(15) / 2 * cosine,
            sqrt(35 / 8) * (sine * z + cosine * x),
            sqrt(105) / 2 * sine * y,
            sqrt(21 / 8) * tilt * x,
            sqrt(7) / 2 * (5 * yy - 3) * y,
            sqrt(21 / 8) * tilt * z,
            sqrt(105) / 2 * cosine * y,
            sqrt(35 / 8) * (cosine * z - sine * x),
        ],
        dim=1,
    )
