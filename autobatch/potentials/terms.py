"""What a potential is: a network on a neighbour list, or a calculator, plus further terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from autobatch.core.batch import Batch, Prediction
from autobatch.device.meter import Meter
from autobatch.device.neighbours import Edges, find_edges
from autobatch.potentials.models import Model
from autobatch.potentials.products import allowing_tf32

type Network = Callable[[Edges], Prediction]
type Term = Callable[[Batch], Prediction]


class Potential(Protocol):
    def __call__(self, batch: Batch, rough: bool = False) -> Prediction:
        """Energies, forces and the stress of the strained structures. With `rough` it may trade
        their last digits for speed."""


@dataclass
class GraphPotential:
    """A network that reads a neighbour list."""

    network: Network
    model: Model
    meter: Meter
    rough_network: Network | None = None
    """The same function on faster products."""

    def __call__(self, batch: Batch, rough: bool = False) -> Prediction:
        with self.meter.span("neighbours"):
            edges = find_edges(batch, self.model.cutoff, self.model.nearest)
        network = self.rough_network if rough and self.rough_network else self.network
        with self.meter.span("model"), allowing_tf32(False), torch.enable_grad():
            runs = edges.runs(host_run(self.model)) if batch.device.type == "cpu" else [edges]
            return _joined(list(map(network, runs)), edges)


def _joined(parts: list[Prediction], edges: Edges) -> Prediction:
    energies, forces, *_ = zip(*parts, strict=True)
    whole = Prediction(torch.cat(energies), torch.cat(forces), edges.per_structure())
    if not edges.batch.strained.any():
        return whole
    stresses = [
        part.forces.new_zeros(len(part.energies), 3, 3) if part.stresses is None else part.stresses
        for part in parts
    ]
    return whole._replace(stresses=torch.cat(stresses))


@dataclass
class Sum:
    """A model's own potential plus further terms, such as D3, each timed under its name."""

    base: Potential
    terms: dict[str, Term]
    meter: Meter

    def __call__(self, batch: Batch, rough: bool = False) -> Prediction:
        total = self.base(batch, rough)
        for name, term in self.terms.items():
            with self.meter.span(name):
                total = _added(total, term(batch))
        return total


def _added(base: Prediction, extra: Prediction) -> Prediction:
    total = Prediction(base.energies + extra.energies, base.forces + extra.forces, base.edges)
    if base.stresses is None or extra.stresses is None:
        return total
    return total._replace(stresses=base.stresses + extra.stresses)


def host_run(model: Model) -> int:
    """Edges evaluated at once on a CPU. Larger activations leave its caches, and are paged in
    afresh on every call, which costs ORB a third more time."""
    return min(max(1000 * torch.get_num_threads(), model.least_run), 8000)


def sum_by(index: Tensor, values: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the rows of `values` that `index` sends there."""
    # Not index_add, which would keep `values` alive until the backward pass.
    spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros((count, *values.shape[1:])).scatter_add(0, spread, values)


def mean_over_atoms(batch: Batch, values: Tensor) -> Tensor:
    """(B, N) from (A, N)."""
    return sum_by(batch.owner, values, len(batch)) / batch.upload(batch.sizes)[:, None]


def stresses_from(batch: Batch, slopes: Tensor) -> Tensor:
    """(B, 3, 3) The stresses, from each energy's derivative with respect to a deformation."""
    volumes = signed_volumes(batch).abs()[:, None, None]
    return batch.where_strained((slopes + slopes.mT) / 2 / volumes)


def signed_volumes(batch: Batch) -> Tensor:
    """(B,) Negative for a left-handed cell."""
    a, b, c = batch.cell.unbind(1)
    return (torch.linalg.cross(a, b) * c).sum(1)
