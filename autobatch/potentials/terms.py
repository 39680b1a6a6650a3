"""What a potential is: a network on a neighbour list, or a calculator, plus further terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from autobatch.core.structures import Bools
from autobatch.device.batch import Batch, Prediction
from autobatch.device.meter import Meter
from autobatch.device.neighbours import Edges, count_neighbours, find_edges, needs_search
from autobatch.potentials.entry import Model

D3_CUTOFF = 22.0
"""Å, in crystals and very large systems."""

type Network = Callable[[Edges], Prediction]
type Term = Callable[[Batch], Prediction]


class Potential(Protocol):
    def __call__(self, batch: Batch, rough: Bools | bool = False) -> Prediction:
        """Energies, forces and the stress of the strained structures. For all of them or those
        marked `rough`, it may trade the last digits for speed. Rough ones should lie together."""


@dataclass
class GraphPotential:
    network: Network
    model: Model
    meter: Meter

    def __call__(self, batch: Batch, rough: Bools | bool = False) -> Prediction:
        with self.meter.span("neighbours"):
            if self.model.d3 and needs_search(batch).any():  # D3 then need not wait for a card
                count_neighbours(batch, self.model.cutoff, D3_CUTOFF)
            edges = find_edges(batch, self.model.cutoff, self.model.nearest)
        edges = replace(edges, batch=replace(edges.batch, rough=np.full(len(batch), rough)))
        with self.meter.span("model"):
            runs = edges.runs(host_run(self.model)) if batch.device.type == "cpu" else [edges]
            return joined(list(map(self.network, runs)), edges)


def joined(parts: list[Prediction], edges: Edges) -> Prediction:
    """The prediction for `edges`, from those for its consecutive runs."""
    energies, forces, *_ = zip(*parts, strict=True)
    whole = Prediction(torch.cat(energies), torch.cat(forces), edges.per_structure)
    if not edges.batch.strained.any():
        return whole
    stresses = [
        part.forces.new_zeros(len(part.energies), 3, 3) if part.stresses is None else part.stresses
        for part in parts
    ]
    return whole._replace(stresses=torch.cat(stresses))


@dataclass
class Sum:
    """A model's own potential plus a further term, such as D3, which is timed under its name."""

    base: Potential
    name: str
    term: Term
    meter: Meter

    def __call__(self, batch: Batch, rough: Bools | bool = False) -> Prediction:
        base = self.base(batch, rough)
        with self.meter.span(self.name):
            extra = self.term(batch)
            stresses = None
            if base.stresses is not None and extra.stresses is not None:
                stresses = base.stresses + extra.stresses
            energies, forces = base.energies + extra.energies, base.forces + extra.forces
        return Prediction(energies, forces, base.edges, stresses)


def host_run(model: Model) -> int:
    """The edges that are evaluated at once on a CPU. Larger activations leave its caches, and are
    paged in afresh on every call, which costs ORB a third more time."""
    return min(max(1000 * torch.get_num_threads(), model.min_host_edges), 8000)


def sum_by(index: Tensor, values: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the rows of `values` that `index` sends there."""
    # Not index_add, which would keep `values` alive until the backward pass.
    spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros((count, *values.shape[1:])).scatter_add(0, spread, values)


def mean_over_atoms(batch: Batch, values: Tensor) -> Tensor:
    """(B, N) from (A, N)."""
    return sum_by(batch.owner, values, len(batch)) / batch.upload(batch.sizes)[:, None]


def forces_and_stresses(
    edges: Edges, vectors: Tensor, slopes: Tensor
) -> tuple[Tensor, Tensor | None]:
    """From the energy's derivatives with respect to the edges' `vectors`."""
    batch, atoms, slopes = edges.batch, len(edges.batch.numbers), slopes.double()
    forces = sum_by(edges.senders, slopes, atoms).index_add_(0, edges.receivers, slopes, alpha=-1)
    if not batch.strained.any():
        return forces, None
    # By atom first, or all of a structure's edges would queue for the same nine numbers on a card.
    per_atom = sum_by(edges.senders, vectors[:, :, None] * slopes[:, None, :], atoms)
    return forces, stresses_from(batch, sum_by(batch.owner, per_atom, len(batch)))


def stresses_from(batch: Batch, slopes: Tensor) -> Tensor:
    """(B, 3, 3) The stresses, from each energy's derivative with respect to a deformation."""
    volumes = signed_volumes(batch).abs()[:, None, None]
    return batch.where_strained((slopes + slopes.mT) / 2 / volumes)


def signed_volumes(batch: Batch) -> Tensor:
    """(B,) Negative for a left-handed cell."""
    a, b, c = batch.cell.unbind(1)
    return (torch.linalg.cross(a, b) * c).sum(1)
