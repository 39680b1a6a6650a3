"""What every potential offers, and the two ways in which they are put together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from autobatch.batch import Batch, Prediction
from autobatch.meter import Meter
from autobatch.neighbours import Edges, find_edges

type Network = Callable[[Edges], Prediction]


class Potential(Protocol):
    def __call__(self, batch: Batch, rough: bool = False) -> Prediction:
        """Energies and forces. With `rough` it may trade their last digits for speed."""


@dataclass
class GraphPotential:
    """A network that reads a neighbour list."""

    network: Network
    cutoff: float
    nearest: int | None
    meter: Meter

    def __call__(self, batch: Batch, rough: bool = False) -> Prediction:
        with self.meter.span("neighbours"):
            edges = find_edges(batch, self.cutoff, self.nearest)
        with self.meter.span("model"), _matrix_products(rough), torch.enable_grad():
            runs = edges.runs(host_run()) if batch.device.type == "cpu" else [edges]
            energies, forces, *_ = zip(*map(self.network, runs), strict=True)
            return Prediction(torch.cat(energies), torch.cat(forces), edges.per_structure())


@dataclass
class Corrected:
    """A potential plus its dispersion correction."""

    base: Potential
    dispersion: Callable[[Batch], Prediction]
    meter: Meter

    def __call__(self, batch: Batch, rough: bool = False) -> Prediction:
        base = self.base(batch, rough)
        with self.meter.span("d3"):
            extra = self.dispersion(batch)
        return Prediction(base.energies + extra.energies, base.forces + extra.forces, base.edges)


def host_run() -> int:
    """Edges evaluated at once on a CPU. Larger activations leave its caches, and are paged in
    afresh on every call, which costs ORB a third more time."""
    return min(max(1000 * torch.get_num_threads(), 2000), 8000)


def sum_by(index: Tensor, values: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the rows of `values` that `index` sends there."""
    # Not index_add, which would keep `values` alive until the backward pass.
    spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros((count, *values.shape[1:])).scatter_add(0, spread, values)


@contextmanager
def _matrix_products(rough: bool) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if rough else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
