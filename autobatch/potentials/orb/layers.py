"""ORB's small networks and its sums between atoms and edges, each with its derivative.

Autograd would keep more, and take several times as many passes over the edges' features. A `slope`
is the energy's derivative with respect to what it is named after.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm
from torch.nn.functional import embedding_bag, linear, silu

from autobatch.device.neighbours import Edges
from autobatch.potentials.orb.checkpoint import OrbCheckpoint


class Layer(NamedTuple):
    weight: Tensor
    """(N, K)"""
    backward: Tensor
    """The same numbers. In float16 they lie column by column, as products read them fastest."""
    bias: Tensor | None

    @classmethod
    def of(cls, dtype: torch.dtype, weight: Tensor, bias: Tensor | None = None) -> Self:
        weight = weight.contiguous().to(dtype)
        backward = weight.T.contiguous().T if dtype is torch.float16 else weight
        return cls(weight, backward, None if bias is None else bias.to(dtype))

    def __call__(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class Activations(NamedTuple):
    hidden: list[Tensor]
    """What went into each SiLU."""
    last: Tensor
    """What came out of the last layer."""
    length: Tensor
    """The length of each row of that, which is never in float16."""

    def unit(self) -> Tensor:
        """The network's output, to which its gain is still to be applied."""
        return self.last / self.length


class MLP(NamedTuple):
    """All of a network after its first layer, which differs from one use to the next."""

    layers: list[Layer]
    gain: Tensor

    @classmethod
    def of(cls, weights: OrbCheckpoint, name: str, dtype: torch.dtype) -> Self:
        layers = [Layer.of(dtype, *affine) for affine in weights.layers(name)[1:]]
        gain = weights[f"{name}.layer_norm.weight"]
        return cls(layers, gain * len(gain) ** 0.5)  # from unit length to a mean square of 1

    def forward(self, values: Tensor) -> Activations:
        hidden, dtype = [], self.gain.dtype
        for layer in self.layers:
            hidden.append(values)
            values = layer(silu(values))
        squares = vector_norm(values, dim=1, keepdim=True, dtype=dtype).square()
        length = (squares + torch.finfo(dtype).eps * values.shape[1]).sqrt()
        return Activations(hidden, values, length)

    def backward(self, slope: Tensor, kept: Activations) -> Tensor:
        """Carry the slope of `kept.unit()` back to that of `forward`'s input."""
        slope = _before_normalising(slope, kept)
        for layer, hidden in zip(self.layers[::-1], kept.hidden[::-1], strict=True):
            slope = slope @ layer.backward
            torch.ops.aten.silu_backward.grad_input(slope, hidden, grad_input=slope)
        return slope


def _before_normalising(slope: Tensor, kept: Activations) -> Tensor:
    if torch.compiler.is_compiling():
        across = slope - kept.unit() * vecdot(slope.to(kept.length), kept.unit())[:, None]
        return (across / kept.length).to(slope.dtype)
    if not len(slope):
        return slope
    # The same in one pass: weight normalisation also brings rows to a given length.
    lengths = torch.ones_like(kept.length, dtype=slope.dtype), kept.length
    return torch.ops.aten._weight_norm_interface_backward(slope, kept.last, *lengths, 0)[0]


class Incidence(NamedTuple):
    """Which of A atoms each of E edges joins, in the forms that the sums need.

    A table is (A, 2N): what each atom offers as a sender, and as a receiver. Embedding bags spare
    a copy of it for each edge. The compiler does better with plain indexing, which it can fuse.
    """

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
