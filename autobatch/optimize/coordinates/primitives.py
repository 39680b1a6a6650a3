"""Distances, bends and torsions with their analytic derivatives.

Each is a function of the links of its chain, from one atom to the next. The T chains come last in
every shape and x, y and z second, since a CPU is slow along an axis of three. Padding has links
of zero length, so every divisor has a floor.
"""

from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import cross

TINY = 1e-12

type PrimitiveKind = Distances | Bends | Torsions
"""Each has `values`, (B, T), and `derivatives`, (B, 3, T) for each atom of the chain."""


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The dot product along x, y and z, whose axis stays."""
    return (first * second).sum(dim=1, keepdim=True)


class Links(NamedTuple):
    directions: Tensor
    """(B, 3, k − 1, T)"""
    lengths: Tensor
    """(B, 1, k − 1, T)"""

    @classmethod
    def of(cls, vectors: Tensor) -> Self:
        lengths = dot(vectors, vectors).clamp_(min=TINY**2).sqrt_()
        return cls(vectors / lengths, lengths)


class Distances:
    def __init__(self, links: Links) -> None:
        self.links, self.values = links, links.lengths[:, 0, 0]

    def derivatives(self) -> list[Tensor]:
        direction = self.links.directions[:, :, 0]
        return [-direction, direction]


class Bends:
    """How far each chain is from straight: π minus the angle.

    That has a cusp at 180°. Where `linear` (B, T), the coordinate is instead the change of
    direction from one link to the next along `axis` (B, 3, T), which passes smoothly through zero.
    """

    def __init__(self, links: Links, axis: Tensor, linear: Tensor) -> None:
        self.links, self.axis, self.linear = links, axis, linear
        first, second = links.directions.unbind(2)
        self.kink = second - first
        self.angles = dot(first, second).clamp_(-1, 1).acos_()[:, 0]
        self.values = torch.where(linear, dot(self.kink, axis)[:, 0], self.angles)

    def derivatives(self) -> list[Tensor]:
        directions, lengths = self.links
        opening = self.kink / self.angles.sin().clamp_(min=TINY)[:, None]
        along = torch.where(self.linear[:, None], self.axis, opening)[:, :, None]
        across = along.addcmul(dot(along, directions), directions, value=-1).div_(lengths)
        start, end = across.unbind(2)
        return [start, (start + end).neg_(), end]


class Torsions:
    """Dihedral angles in (−π, π], with the sign of IUPAC."""

    def __init__(self, links: Links) -> None:
        self.links, directions = links, links.directions
        self.normals = cross(directions[:, :, :2], directions[:, :, 1:], dim=1)
        near, far = self.normals.unbind(2)
        self.values = torch.atan2(dot(directions[:, :, 0], far), dot(near, far))[:, 0]

    @cached_property
    def squared_sines(self) -> Tensor:
        """(B, 1, 2, T) The squared sines of the two angles along each chain."""
        return dot(self.normals, self.normals).clamp_(min=TINY)

    @cached_property
    def defined(self) -> Tensor:
        """(B, T) Falls from 1 to 0 as three atoms line up, where the derivatives diverge."""
        return (2 * self.squared_sines[:, 0]).clamp_(max=1.0).prod(dim=1)

    def derivatives(self) -> list[Tensor]:
        directions, lengths = self.links
        turns = self.normals / self.squared_sines
        cosines = dot(directions[:, :, :2], directions[:, :, 1:])
        lever = (turns * cosines).sum(dim=2).div_(lengths[:, :, 1])
        start, end = (turns / lengths[:, :, ::2]).unbind(2)
        return [-start, start + lever, (end + lever).neg_(), end]
