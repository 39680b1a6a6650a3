"""Quasi-Newton steps for molecules, whose model Hessian learns as they relax.

BFGS learns the curvature along one direction in a step. But force constants are local, so one step
shows for every soft torsion and contact at once whether the model has it too stiff or too soft.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from autobatch.optimize.coordinates.internals import InternalLinearisation, Internals
from autobatch.optimize.coordinates.system import Linearisation, Slope
from autobatch.optimize.steps.iterate import Iterate
from autobatch.optimize.steps.quasi_newton import QuasiNewton, Secant

DAMPING, MAX_DAMPED_FORCE = 0.2, 3.0
"""1/Å and eV/Å. Each atom is held by a spring in proportion to the largest force, up to the second.
Until the bonds have relaxed, the forces say little of how far to follow the soft modes."""
DOUBT = 0.5
"""A coordinate that moved by the step's whole length has twice this weight against its old force
constant. So has one that took all of the step's strain."""
MAX_CHANGE, MAX_SCALE = 1.5, 10.0
"""The factors by which a force constant may change, in one step and in all."""
FORGETTING = 0.7
"""1/Å or 1/rad. The share of what earlier steps found that gives way to the model, for each unit
of length travelled."""
ANHARMONICITY = 0.25
"""A change of gradient is scaled by this power of the change in its force constant."""


@dataclass
class Adaptive(QuasiNewton):
    system: Internals
    scale: Tensor
    """(B, Q) What the steps so far have made of each force constant, as a factor."""
    constants: Tensor
    """(B, Q) The model's own at the last geometry."""

    memory = 12

    @staticmethod
    def more_state(zeros: Tensor) -> tuple[Tensor, ...]:
        return zeros + 1, zeros

    def linearised(self, iterate: Iterate) -> Linearisation:
        local, split = self.system.at(iterate.positions), self.system.chains.split
        local.force_constants = local.model_constants * self.scale
        force = iterate.fmax.clamp(max=MAX_DAMPED_FORCE)[:, None]
        springs = split(local.weights)[-1].square()
        split(local.force_constants)[-1].addcmul_(springs, force, value=DAMPING)
        return local

    def learn(self, local: Linearisation, secant: Secant) -> None:
        assert isinstance(local, InternalLinearisation)
        stiffening = (local.model_constants / self.constants).nan_to_num_(1.0).clamp_(0.1, 10.0)
        change = stiffening.pow_(ANHARMONICITY).mul_(secant.gradient_change)
        secant = secant._replace(gradient_change=change)
        self.constants, self.scale = local.model_constants, self.rescaled(local, secant)
        self.history.forget(local.force_constants, (FORGETTING * self.length).clamp_(max=1.0))
        super().learn(local, secant)

    def rescaled(self, local: InternalLinearisation, secant: Secant) -> Tensor:
        """Each force constant moves towards y / s, the further the more its coordinate changed."""
        step, change, expected, strain, usable = secant
        reach = self.length[:, None] / local.weights.clamp(min=0.3)
        prior = reach.square_().mul_(local.force_constants).clamp_(max=strain[:, None])
        found, modelled = (prior.addcmul(step, y, value=1 / DOUBT) for y in (change, expected))
        ratio = found.div_(modelled).nan_to_num_(1.0).clamp_(1 / MAX_CHANGE, MAX_CHANGE)
        scale = ratio.mul_(self.scale).clamp_(1 / MAX_SCALE, MAX_SCALE)
        return torch.where(usable[:, None], scale, self.scale)

    def newton_step(self, local: Linearisation, slope: Slope) -> Tensor:
        """A molecule's few recent steps are nearly such as its atoms can still take."""
        if self.system.dof.constraints is not None:
            return super().newton_step(local, slope)
        return self.history.newton_step(slope.gradient, local.inverse_hessian)
