"""The geometries that a structure may take: what is free, what is held, and its cell."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm

from autobatch.device.rows import Rows, finite_rows
from autobatch.optimize.constraints.equations import (
    ConstraintEquations,
    IdentityProjector,
    Projector,
)
from autobatch.optimize.coordinates.lattice import Lattice

RESTORING_ITERATIONS = 3
MAX_CORRECTION = 0.3
"""Å. Nearly dependent constraints can ask for far more than their first order is good for."""


@dataclass
class DegreesOfFreedom(Rows):
    """Geometries, moves and forces are (B, R, 3): the padded atoms, then any cell."""

    free: Tensor
    """(B, R, 3) False for padding and for what is fixed."""
    lattice: Lattice | None = None
    constraints: ConstraintEquations | None = None

    def moved(self, positions: Tensor, move: Tensor) -> Tensor:
        if self.lattice is None:
            return positions + move
        return self.lattice.moved(positions, move * self.free)

    def between(self, start: Tensor, end: Tensor) -> Tensor:
        return end - start if self.lattice is None else self.lattice.between(start, end)

    def safeguarded(self, start: Tensor, end: Tensor, finite: Tensor | None = None) -> Tensor:
        """`end`, but for the rows that are not `finite` there and the fixed coordinates."""
        finite = (finite_rows(end) if finite is None else finite)[:, None, None]
        return torch.where(self.free & finite if self.lattice is None else finite, end, start)

    def on_atoms(self, vectors: Tensor) -> Tensor:
        return vectors if self.lattice is None else vectors[:, :-3]

    def projected_forces(self, positions: Tensor, forces: Tensor) -> Tensor:
        """The forces that no constraint takes up."""
        return self.projector(positions).project(forces * self.free)

    @property
    def enforced(self) -> Tensor:
        """(B, C) False for the held values that are only checked."""
        assert self.constraints is not None
        return ~self.constraints.redundant

    def deviation(self, positions: Tensor) -> Tensor:
        """(B, C) What each held value lacks of its target."""
        assert self.constraints is not None
        return self.constraints.measure(
            self.constraints.links(positions, self.lattice is not None)
        )[0]

    def projector(
        self, positions: Tensor, inverse_metric: Callable[[Tensor], Tensor] = lambda rows: rows
    ) -> IdentityProjector:
        """`inverse_metric` applies the inverse of the moves' metric to each row of (B, C, 3R)."""
        if self.constraints is None:
            return IdentityProjector()
        links = self.constraints.links(positions, self.lattice is not None)
        deviation, derivatives = self.constraints.measure(links)
        jacobian = positions.new_zeros(*deviation.shape, *positions.shape[1:])
        jacobian.scatter_add_(
            2, self.constraints.atoms[..., None].expand_as(derivatives), derivatives
        )
        if self.lattice is not None:
            jacobian[:, :, -3:] = self.lattice.virials(links, derivatives).unflatten(2, (3, 3))
        jacobian = (jacobian * self.free[:, None]).flatten(2) * self.enforced[..., None]
        return Projector(deviation * self.enforced, jacobian, inverse_metric(jacobian))

    def restored(self, positions: Tensor, slack: Tensor | float) -> Tensor:
        """The nearest geometry whose held values fall short by just `slack`, by Newton's method."""
        for _ in range(RESTORING_ITERATIONS if self.constraints is not None else 0):
            move = self.projector(positions).correct(torch.zeros_like(positions), slack)
            share = (MAX_CORRECTION / largest_norm(move)).clamp(max=1.0)
            positions = self.moved(positions, share[:, None, None] * move)
        return positions


def largest_norm(vectors: Tensor) -> Tensor:
    """(B,) The length of the longest of each structure's vectors, (B, R, 3)."""
    return vector_norm(vectors, dim=-1).amax(dim=1)
