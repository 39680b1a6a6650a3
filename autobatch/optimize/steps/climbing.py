"""Steps to a saddle: uphill along one mode, and downhill along all others.

The first few are short probes. As in Lanczos's method, each goes along the part of the softest mode
that has not been probed yet. Curvatures are multiples of the model's.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm
from torch.nn.functional import normalize

from autobatch.device.rows import upload, where_rows
from autobatch.optimize.coordinates.system import CoordinateSystem, Linearisation, Slope
from autobatch.optimize.coordinates.wilson import Factor, cholesky
from autobatch.optimize.curvature.estimate import HessianEstimate, ModelAxes
from autobatch.optimize.curvature.matrices import (
    absolute,
    identity_like,
    lowest_eigenvector,
    outer,
    times,
    white_noise,
)
from autobatch.optimize.steps.adaptive import MAX_DAMPED_FORCE
from autobatch.optimize.steps.iterate import Iterate, LastTrial
from autobatch.optimize.steps.lbfgs import History
from autobatch.optimize.steps.quasi_newton import BACKTRACK, QuasiNewton

SOFTER_BOND, SOFTER_GRADIENT = 0.7, 0.2
"""The shares of the model's curvature that are doubted at first along a reacting bond, and along
the gradient. Along a stated direction all of it is."""
ASYMMETRY = 0.3
"""The noise that is added to that gradient, so that no symmetry hides a mode."""
PROBE_LENGTH, UNPROBED, MAX_PROBES = 0.02, 0.3, 8
"""Å or rad. The probes end once a mode curves down, of which less than the second share is new."""
FOLLOWING = 0.6
"""By how much another mode must be softer to take the place of the one that is climbed."""
LEAST_UP, LEAST_DOWN = 0.02, 0.05
"""The least curvatures that a step reckons with, along that mode and along the others."""
DAMPING = 0.06
"""1/Å. Each atom is held by a spring in proportion to the largest force."""
FORGETTING = 0.7
"""1/Å or 1/rad. The share of what has been learnt that is lost for each unit of length."""
MIN_RADIUS, FIRST_RADIUS, MAX_RADIUS = 0.1, 0.2, 0.3
"""Å or rad."""
GOOD_STEP, BAD_STEP = 0.4, 1.0
"""The errors of the predicted gradient, beside the one before, at which the radius changes."""
FORBIDDEN = 10.0
"""The curvature that keeps the mode out of the moves that are not allowed."""


@dataclass
class Climbing(QuasiNewton):
    estimate: HessianEstimate
    probed: Tensor
    """(B, 3R, 3R) The projector on the directions that have been."""
    probing: Tensor
    """(B,) Whether the last step was a probe, or the first is to be one."""
    fmax: Tensor

    @classmethod
    def guided(
        cls, system: CoordinateSystem, iterate: Iterate, anchored: Tensor, hints: Tensor
    ) -> Self:
        """`hints`, (B, H, 3R), are a direction and then the stretches of the reacting bonds."""
        state, local = QuasiNewton.starting(system, anchored), system.at(iterate.positions)
        state.history, state.radius = History.empty(local.values, 0), state.length + FIRST_RADIUS
        state.values, state.gradient = local.values, local.gradient(iterate.forces)
        axes = ModelAxes.at(local, iterate.real & ~anchored[:, None])
        if iterate.learnt is None:
            mode, bonds = axes.unit_along(local, hints[:, 0]), hints[:, 1:]
            soft = normalize(bonds @ axes.moves, dim=2) * vector_norm(bonds, dim=2, keepdim=True)
            excess = -SOFTER_BOND * soft.mT @ soft - outer(mode, mode)
            estimate, probing = HessianEstimate(axes, excess, mode), torch.ones_like(anchored)
        else:
            estimate, iterate.learnt = HessianEstimate.of(iterate.learnt, local, axes), None
            probing = (iterate.trial != iterate.positions).flatten(1).any(dim=1)  # after a push
        own = estimate, torch.zeros_like(axes.allowed), probing, iterate.fmax
        return cls(*vars(state).values(), *own)  # type: ignore[call-arg]

    def observe(self, iterate: Iterate) -> None:
        """Learn from the last step at once, since new coordinates may be built before the next."""
        local, could_rotate = self.system.at(iterate.positions), self.may_rotate
        gradient, estimate = local.slope(self.driving_forces(iterate)).gradient, self.estimate
        axes = ModelAxes.at(local, iterate.real & ~self.may_rotate[:, None])
        estimate.move_to(axes, (1 - FORGETTING * self.length).clamp(min=0))
        before, after = axes.of_gradient(self.gradient), axes.of_gradient(gradient)
        step = axes.of_step(local.step_from(self.values))
        miss = after - before - times(estimate.hessian, step)
        is_first, rejected = ~self.gradient.any(dim=1), iterate.last_trial == LastTrial.REJECTED
        usable = ~(is_first | rejected | self.driven) & (self.may_rotate == could_rotate)
        estimate.update(step, miss, usable, self.probing)

        noise = normalize(upload(white_noise(step.shape[1]), step.device) @ axes.allowed, dim=2)
        suspect = where_rows(is_first, normalize(normalize(after) + ASYMMETRY * noise[:, 0]), 0.0)
        estimate.excess = estimate.excess - SOFTER_GRADIENT * outer(suspect, suspect)

        error = vector_norm(miss, dim=1) / vector_norm(before, dim=1)
        held_back = (error < GOOD_STEP) & (self.length > 0.8 * self.radius)
        radius = torch.where(held_back, 1.5 * self.radius, self.radius)
        radius = torch.where(error > BAD_STEP, 0.6 * self.length, radius)
        radius = radius.clamp(MIN_RADIUS, MAX_RADIUS).where(usable & ~self.probing, self.radius)
        self.radius = torch.where(rejected, BACKTRACK * self.length, radius)
        self.values, self.gradient, self.fmax = local.values, gradient, iterate.fmax

    def update(self, iterate: Iterate) -> tuple[Linearisation, Slope]:
        return self.system.at(iterate.positions), Slope(self.gradient, self.gradient)

    def dogleg(self, local: Linearisation, slope: Slope) -> tuple[Tensor, Tensor]:
        estimate, axes = self.estimate, self.estimate.axes
        hessian, gradient = estimate.hessian, axes.of_gradient(slope.gradient)
        preferred = FORBIDDEN * axes.allowed + FOLLOWING * outer(estimate.mode, estimate.mode)
        mode = lowest_eigenvector(hessian - preferred, rounds=3)[..., 0]
        curvature = vecdot(mode, times(hessian, mode))
        probe = self.next_probe(local, mode, curvature, gradient)
        estimate.mode = where_rows(self.probing, estimate.mode, mode)

        # The rational-function step, which nears the trust radius as the curvature vanishes.
        along, rise = times(axes.steps, mode), vecdot(gradient, mode)
        half = curvature.abs().clamp(min=LEAST_UP) / 2
        up = rise / (half + half.hypot(rise * local.length(along) / self.radius))
        down = self.shortened(local, self.downhill(mode, gradient))
        step = where_rows(self.probing, probe, self.shortened(local, up[:, None] * along + down))
        return step, local.length(step)

    def next_probe(
        self, local: Linearisation, mode: Tensor, curvature: Tensor, gradient: Tensor
    ) -> Tensor:
        """Decide which rows go on probing, and return their steps, which lead downhill."""
        new = mode - times(self.probed, mode)
        share, count = vector_norm(new, dim=1), self.probed.diagonal(dim1=1, dim2=2).sum(dim=1)
        is_unknown = share > torch.where(curvature < 0, UNPROBED, 0.01)
        self.probing = self.probing & is_unknown & (count.round() < MAX_PROBES)
        new = normalize(new)
        self.probed = self.probed + outer(new, new)
        step = times(self.estimate.axes.steps, new)
        size = PROBE_LENGTH / local.length(step)
        return step * size.copysign(-vecdot(new, gradient))[:, None]

    def downhill(self, mode: Tensor, gradient: Tensor) -> Tensor:
        """Newton's step in all other directions, as if each curved up. It is damped while the
        forces are large, as on the way to a minimum."""
        axes, hessian = self.estimate.axes, self.estimate.hessian
        identity = identity_like(hessian)
        others = identity - outer(mode, mode)
        springs = axes.moves @ others
        damping = DAMPING * self.fmax.clamp(max=MAX_DAMPED_FORCE)
        stiffness = absolute(others @ hessian @ others) + LEAST_DOWN * identity
        stiffness = stiffness + damping[:, None, None] * springs.mT @ springs
        return times(axes.steps, Factor(cholesky(stiffness)).solve(-times(others, gradient)))

    def shortened(self, local: Linearisation, step: Tensor) -> Tensor:
        return step * (self.radius / local.length(step)).clamp(max=1.0)[:, None]
