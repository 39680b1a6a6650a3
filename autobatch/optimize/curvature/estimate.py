"""A Hessian that may curve down, learnt from the steps of a search for a saddle.

It is kept along axes in which the model Hessian is the identity. The axes follow the molecule as it
bends and turns, so what has been learnt about a bond or a torsion stays with it.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.linalg import cross, solve_triangular, vecdot
from torch.nn.functional import normalize

from autobatch.device.rows import Rows, finite_rows, where_rows
from autobatch.optimize.constraints.equations import Projector
from autobatch.optimize.coordinates.internals import InternalLinearisation
from autobatch.optimize.coordinates.system import Linearisation
from autobatch.optimize.coordinates.wilson import cholesky
from autobatch.optimize.curvature.matrices import identity_like, outer, times
from autobatch.optimize.steps.iterate import Learnt

LEAST_CONSTANT = 0.02
"""eV/Å² on every atom. The model is one of minima, and much too soft around a stretched bond."""
WITHOUT_MODEL = 10.0
"""eV/Å². What stands in for the model in Cartesians."""


@dataclass
class ModelAxes(Rows):
    """3R axes of unit curvature in the model, less the moves that are not allowed."""

    steps: Tensor
    """(B, Q, 3R) The step along each."""
    constants: Tensor
    """(B, Q) The model's force constants."""
    allowed: Tensor
    """(B, 3R, 3R) The projector on the moves that are allowed."""

    @classmethod
    def at(cls, local: Linearisation, unturned: Tensor) -> Self:
        """The atoms that are `unturned`, (B, R), neither shift nor turn as a whole."""
        free, wilson = local.dof.free.flatten(1), _wilson_matrix(local)
        constants = torch.full_like(local.values, WITHOUT_MODEL)
        if isinstance(local, InternalLinearisation):
            constants = local.model_constants.clone()
            constants[:, -free.shape[1] :] += LEAST_CONSTANT
        lower = cholesky(wilson.mT * constants[:, None] @ wilson + torch.diag_embed(~free))
        movable = torch.diag_embed(free.double())
        moves = solve_triangular(lower.mT, movable, upper=True)
        held = (_rigid_motions(local.positions) * unturned[:, None, :, None]).flatten(2)
        if isinstance(local.projector, Projector):
            held = torch.cat([held, local.projector.jacobian], dim=1)
        held = normalize(held @ moves, dim=2)
        held = solve_triangular(Projector(held[..., 0], held, held).lower, held, upper=False)
        allowed = movable - held.mT @ held
        return cls(wilson @ (moves @ allowed), constants, allowed)

    @property
    def moves(self) -> Tensor:
        """(B, 3R, 3R) The Cartesian move along each, since the coordinates end with those."""
        return self.steps[:, -self.steps.shape[2] :]

    def of_gradient(self, gradient: Tensor) -> Tensor:
        return times(self.steps.mT, gradient)

    def of_step(self, step: Tensor) -> Tensor:
        return self.of_gradient(self.constants * step)

    def unit_along(self, local: Linearisation, move: Tensor) -> Tensor:
        return normalize(self.of_step(local.to_internal(move.view_as(local.positions))))


@dataclass
class HessianEstimate(Rows):
    axes: ModelAxes
    excess: Tensor
    """(B, 3R, 3R) The Hessian less the model."""
    mode: Tensor
    """(B, 3R) The unit vector along which the energy is to be highest; zeros if it is unknown."""

    @classmethod
    def of(cls, learnt: Learnt, local: Linearisation, axes: ModelAxes) -> Self:
        excess = axes.moves.mT @ learnt.hessian @ axes.moves - axes.allowed
        return cls(axes, excess, axes.unit_along(local, learnt.mode))

    @property
    def hessian(self) -> Tensor:
        return self.excess + identity_like(self.excess)

    def in_cartesians(self, local: Linearisation) -> Learnt:
        forces = _wilson_matrix(local).mT * self.axes.constants[:, None] @ self.axes.steps
        return Learnt(forces @ self.hessian @ forces.mT, times(self.axes.moves, self.mode))

    def move_to(self, axes: ModelAxes, kept: Tensor) -> None:
        """Take the axes of another geometry, and keep a share, (B,), of what has been learnt."""
        constants = (self.axes.constants * axes.constants).sqrt()
        turn = self.axes.steps.mT * constants[:, None] @ axes.steps
        self.excess = turn.mT @ self.excess @ turn * kept[:, None, None]
        self.axes, self.mode = axes, normalize(times(turn.mT, self.mode))

    def update(self, step: Tensor, miss: Tensor, usable: Tensor, is_probe: Tensor) -> None:
        """Make up for what the change of gradient along a step was found to `miss`.

        This is a blend of the rank-one update and Powell's, with Bofill's weights. A probe takes
        Powell's alone, which keeps what the probes before it have measured.
        """
        overlap = vecdot(miss, step)[:, None]
        weight = vecdot(normalize(miss), normalize(step))[:, None].square() * ~is_probe[:, None]
        powell = step / vecdot(step, step)[:, None]
        dual = powell.lerp((miss / overlap).nan_to_num(0.0, 0.0, 0.0), weight)
        half = outer(dual, miss - overlap / 2 * dual)
        self.excess = self.excess + where_rows(usable & finite_rows(half), half + half.mT, 0.0)


def _wilson_matrix(local: Linearisation) -> Tensor:
    """(B, Q, 3R) The derivatives of the coordinates by the positions that are free."""
    free = local.dof.free.flatten(1)
    if isinstance(local, InternalLinearisation):
        return local.wilson.dense() * free[:, None]
    return torch.diag_embed(free.double())


def _rigid_motions(positions: Tensor) -> Tensor:
    """(B, 6, R, 3) Three translations and three rotations."""
    axes = identity_like(positions[:, :3])[:, :, None]
    rotations = cross(axes, (positions - positions[:, :1])[:, None])
    return torch.cat([axes.expand_as(rotations), rotations], dim=1)
