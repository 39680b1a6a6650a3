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
            return self.network(edges)._replace(edges=edges.per_structure())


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


def sum_by(index: Tensor, values: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the rows of `values` that `index` sends there."""
    return values.new_zeros((count, *values.shape[1:])).index_add(0, index, values)


@contextmanager
def _matrix_products(rough: bool) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if rough else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
