"""The quasi-Newton memory and the trust radius, in whatever coordinates they are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from autobatch.device.rows import Rows

MEMORY = 24
LEAST_CURVATURE = 0.25
"""The least share of the model's curvature that is believed along a step."""

FIRST_RADIUS = 0.4
MIN_RADIUS = 0.02
MAX_RADIUS = 0.6
"""Å or rad."""
CLEAR_RISE = 0.02
"""eV. A smaller rise may be rounding, or forces that are not quite the energy's gradient."""
CLEAR_CURVE = 0.002
"""eV. With less change of slope along a step, rounding of the energy would hide its cubic term."""


@dataclass
class History(Rows):
    """The last M steps in Q coordinates, oldest first. A pair of zeros stands for no step."""

    steps: Tensor
    """(B, M, Q) s: changes of the coordinates."""
    gradient_changes: Tensor
    """(B, M, Q) y: changes of the gradient."""

    @classmethod
    def empty(cls, like: Tensor, memory: int = MEMORY) -> Self:
        nothing = like.new_zeros(()).expand(len(like), memory, like.shape[1])
        return cls(nothing, nothing)

    def append(self, step: Tensor, gradient_change: Tensor, usable: Tensor) -> None:
        unusable = ~(usable & (vecdot(step, gradient_change) > 1e-16))[:, None]
        self.steps = torch.cat([self.steps[:, 1:], step[:, None]], 1)
        self.gradient_changes = torch.cat(
            [self.gradient_changes[:, 1:], gradient_change[:, None]], 1
        )
        for table in self.steps, self.gradient_changes:
            table[:, -1].masked_fill_(unusable, 0.0)

    def forget(self, force_constants: Tensor, share: Tensor) -> None:
        """Replace a share, (B,), of each change of gradient by the one that the model expects."""
        expected = force_constants[:, None] * self.steps
        self.gradient_changes = self.gradient_changes.lerp(expected, share[:, None, None])

    def newton_step(self, gradient: Tensor, initial_inverse: Callable[[Tensor], Tensor]) -> Tensor:
        """−H g, (B, Q), where `initial_inverse` applies the inverse Hessian that H starts from.

        Each loop of the two-loop recursion is a substitution in the upper triangle of S Yᵀ.
        """
        s, y, g = self.steps, self.gradient_changes, gradient[:, None]
        overlap = s @ y.mT
        curvature = overlap.diagonal(dim1=1, dim2=2)
        curvature.masked_fill_(curvature == 0, 1.0)  # In `overlap` too, for the empty pairs.
        alpha = solve_triangular(overlap.mT, g @ s.mT, upper=False, left=False)
        guess = initial_inverse(g.baddbmm(alpha, y, alpha=-1)[:, 0])[:, None]
        lacking = (curvature[:, None] * alpha).baddbmm_(guess, y.mT, alpha=-1)
        excess = solve_triangular(overlap, lacking, upper=True, left=False)
        return guess.baddbmm(excess, s, beta=-1, alpha=-1)[:, 0]


def powell_damped(change: Tensor, expected: Tensor, found: Tensor, modelled: Tensor) -> Tensor:
    """A change of gradient, mixed with the one that the model expects until its curvature is safely
    positive. `found` and `modelled`, (B,), are their products with the step.

    Dropping such a pair would leave the model too stiff just where the surface is flat or curves
    down, and a rotor would creep off its barrier.
    """
    allowed = (1 - LEAST_CURVATURE) * modelled
    return torch.lerp(expected, change, (allowed / allowed.maximum(modelled - found))[:, None])


def curvature_ratio(slope_before: Tensor, slope_after: Tensor, rise: Tensor) -> Tensor:
    """(B,) The curvature at the end of a step over its mean, by the cubic through both ends.

    A cell's energy is far from a parabola in its volume.
    """
    mean = slope_after - slope_before
    ratio = (4 * slope_after + 2 * slope_before - 6 * rise) / mean
    return torch.where(mean > CLEAR_CURVE, ratio.clamp(0.5, 2.0), 1.0)


def next_radius(
    radius: Tensor, length: Tensor, slope_before: Tensor, slope_after: Tensor, rose: Tensor
) -> Tensor:
    """The trust radius after a step of `length`; all (B,).

    Unless the energy clearly `rose`, the gain is judged by the mean of the slopes at the step's two
    ends, since near a minimum a float32 energy is all noise while the forces are still good.
    """
    uphill = rose | (slope_after > -slope_before)
    held_back = (length > 0.8 * radius) & (slope_after < -0.4 * slope_before)
    radius = torch.where(uphill, length / 2, radius.addcmul(radius, held_back, value=0.5))
    return radius.clamp_(MIN_RADIUS, MAX_RADIUS)
