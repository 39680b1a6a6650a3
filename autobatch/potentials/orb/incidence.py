"""Between atoms and edges: what an edge reads from its two ends, and what each atom collects.

A table is (A, 2N): what each atom offers as a sender, and as a receiver. Uncompiled, embedding bags
spare a copy of it for each edge. The compiler does better with plain indexing, which it can fuse.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from autobatch.device.neighbours import Edges


class Incidence(NamedTuple):
    """Which of A atoms each of E edges joins, in the forms that the sums need."""

    both: Tensor
    """(E, 2) The halves of a table that each edge reads, if it is taken as (2A, N)."""
    order: Tensor
    """(2E,) The places in `both`, sorted by the half that they name."""
    starts: Tensor
    """(2A,) Where each half begins in that order."""
    triples: Tensor
    """(3E,) Each edge, its sender and its receiver, in a list of the atoms and then the edges."""

    @classmethod
    def of(cls, edges: Edges) -> Self:
        both = torch.stack([2 * edges.senders, 2 * edges.receivers + 1], dim=1)
        ordered, order = both.flatten().sort(stable=True)
        halves = torch.arange(2 * len(edges.batch.numbers), device=both.device)
        own = torch.arange(len(edges), device=both.device) + len(edges.batch.numbers)
        triples = torch.stack([own, edges.senders, edges.receivers], dim=1).flatten()
        return cls(both, order, torch.searchsorted(ordered, halves), triples)

    def beside(self, links: Tensor, nodes: Tensor) -> Tensor:
        """(E, 3N) An edge's own features, its sender's and its receiver's."""
        if torch.compiler.is_compiling():
            return torch.cat([links, *(nodes[end // 2] for end in self.both.T)], dim=1)
        rows = torch.cat([nodes, links]).index_select(0, self.triples)
        return rows.view(len(links), 3 * links.shape[1])

    def read(self, table: Tensor, weights: Tensor | None = None) -> Tensor:
        """(E, N) The sum of what an edge's ends offer, times their (E, 2) `weights`."""
        halves = table.view(2 * len(table), -1)
        if not torch.compiler.is_compiling():
            return embedding_bag(self.both, halves, mode="sum", per_sample_weights=weights)
        both = halves[self.both] if weights is None else halves[self.both] * weights[:, :, None]
        return both[:, 0] + both[:, 1]

    def dots(self, table: Tensor, values: Tensor) -> Tensor:
        """(E, 2) The product of an edge's row of `values` with what each of its ends offers."""
        halves = table.view(2 * len(table), -1)
        if torch.compiler.is_compiling():
            return torch.stack([(halves[end] * values).sum(1) for end in self.both.T], dim=1)
        places = torch.arange(self.both.numel(), device=values.device)
        bags = self.both.flatten(), places[::2].contiguous(), places // 2
        backward = torch.ops.aten._embedding_bag_per_sample_weights_backward
        return backward(values, halves, *bags, 0).view(-1, 2)

    def collect(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """The table of each atom's sums over (E, N) `values`, times their (E, 2) `weights`.

        Values of the shape (E, 2, N) are for the sender and for the receiver.
        """
        rows = self.order // 2 if values.ndim == 2 else self.order
        weights = None if weights is None else weights.flatten()[self.order]
        values = values.flatten(0, -2)
        sums = embedding_bag(rows, values, self.starts, mode="sum", per_sample_weights=weights)
        return sums.view(len(sums) // 2, -1)
