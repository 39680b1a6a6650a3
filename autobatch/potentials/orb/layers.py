"""ORB's small networks, each with its derivative with respect to its input.

Autograd would keep more, and take several times as many passes over the edges' features. A `slope`
is the energy's derivative with respect to what it is named after.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm
from torch.nn.functional import linear, silu

from autobatch.potentials.orb.checkpoint import Weights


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
    """All that the way back needs."""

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
    def of(cls, weights: Weights, name: str, dtype: torch.dtype) -> Self:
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
        """From the slope of `kept.unit()` to that of `forward`'s input."""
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
