"""The Cartesians as Q generalised coordinates. `internals` puts further ones in front of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from autobatch.device.rows import Rows
from autobatch.optimize.freedom import DegreesOfFreedom, Projector, largest_norm
from autobatch.optimize.steps.lbfgs import History

TYPICAL_CURVATURE = 70.0
"""eV/Å², for a Cartesian step with no history."""
SOFTEST = 0.05
"""eV/Å². Cartesians have no model, so only a direction about this flat is damped."""


class BackTransformation(NamedTuple):
    positions: Tensor
    """(B, R, 3) Not finite where a factorisation failed."""
    failed: Tensor
    """(B,) True where the step could not be followed, and a short straight one took its place."""
    stale: Tensor
    """(B,) True where the coordinates no longer suit the geometry."""


class Slope(NamedTuple):
    gradient: Tensor
    """(B, Q)"""
    descent: Tensor
    """(B, Q) The step that the model takes against it."""


class Linearisation:
    """The coordinates around one geometry. Vectors are (B, Q); moves and forces (B, R, 3)."""

    force_constants: Tensor | float = SOFTEST
    """The model Hessian, which is diagonal."""

    def __init__(self, dof: DegreesOfFreedom, positions: Tensor) -> None:
        self.dof, self.positions, self.values = dof, positions, positions.flatten(1)

    @cached_property
    def projector(self) -> Projector | None:
        """The projector that keeps the held values, in the model's metric."""
        return None if self.dof.constraints is None else self.dof.projector(self.positions)

    def allowed(self, move: Tensor) -> Tensor:
        return move if self.projector is None else self.projector.project(move)

    def to_internal(self, move: Tensor) -> Tensor:
        """B x: the step that a move makes."""
        return move.flatten(1)

    def to_cartesian(self, gradient: Tensor) -> Tensor:
        """Bᵀ v: a gradient in Cartesians."""
        return gradient.view_as(self.positions)

    def solve(self, forces: Tensor) -> Tensor:
        """P⁻¹ f: the move with which the model gives way, as far as the constraints allow."""
        return self.allowed(forces * self.dof.free) / SOFTEST

    def step_from(self, values: Tensor) -> Tensor:
        """The step that leads here from another geometry's `values`."""
        if self.dof.lattice is not None:  # its positions count as these plus the move to it
            width = self.positions[0].numel()
            move = self.dof.between(self.positions, values[:, -width:].view_as(self.positions))
            values = torch.cat([values[:, :-width], (self.positions + move).flatten(1)], dim=1)
        return self.values - values

    def slope(self, forces: Tensor) -> Slope:
        """The slope that the projected forces stand for."""
        return Slope(-forces.flatten(1), self.projected(forces.flatten(1)))

    def gradient(self, forces: Tensor) -> Tensor:
        """The gradient in these coordinates, of the forces that no constraint takes up."""
        return self.slope(self.dof.projected_forces(self.positions, forces)).gradient

    def inverse_hessian(self, vector: Tensor) -> Tensor:
        return self.projected(vector)

    def scaled(self, step: Tensor, history: History) -> Tensor:
        """A step of the model, as the inverse Hessian that L-BFGS starts from would take it."""
        s, y = history.steps[:, -1], history.gradient_changes[:, -1]
        return step * (vecdot(s, y) / vecdot(y, y)).nan_to_num(1 / TYPICAL_CURVATURE)[:, None]

    def projected(self, step: Tensor) -> Tensor:
        """The part of a step that the atoms can follow from here."""
        return self.allowed(step)

    def length(self, step: Tensor) -> Tensor:
        """(B,) The size of a step, as the trust radius counts it."""
        move = self.to_cartesian(step)
        length = 2 * largest_norm(self.dof.on_atoms(move))  # Two may move towards each other.
        if (lattice := self.dof.lattice) is None:
            return length
        return length.maximum(largest_norm(move[:, -3:]) / lattice.reach[:, 0])

    def back_transform(self, step: Tensor, slack: Tensor | float = 0.0) -> BackTransformation:
        """Turn a step into positions. The held values may still lack `slack` of their targets."""
        moved = self.dof.moved(self.positions, self.to_cartesian(step))
        never = torch.zeros_like(self.dof.free[:, 0, 0])
        return BackTransformation(self.dof.restored(moved, slack), never, never)


@dataclass
class CoordinateSystem(Rows):
    dof: DegreesOfFreedom

    @property
    def width(self) -> int:
        return 3 * self.dof.free.shape[1]

    def at(self, positions: Tensor) -> Linearisation:
        return Linearisation(self.dof, positions)
