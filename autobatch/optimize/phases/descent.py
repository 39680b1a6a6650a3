"""The way from a saddle down to a minimum, along the reaction path.

That path is the steepest descent in mass-weighted coordinates. An implicit Euler step along it is
Newton's step with a spring on each atom in proportion to its mass. The springs weaken with the
slope, so the descent ends as an ordinary minimisation.
"""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad

from autobatch.device.rows import padded, upload
from autobatch.optimize.bucket import Bucket
from autobatch.optimize.coordinates.system import CoordinateSystem, Linearisation, Slope
from autobatch.optimize.phases.minimisation import Minimisation
from autobatch.optimize.steps.adaptive import Adaptive
from autobatch.optimize.steps.iterate import Iterate

FIRST_STEP = 0.15
"""Å or rad."""
ARC = 1.0
"""√u Å. The length of a step down a constant slope. Any curvature shortens it."""
GENTLE = 0.3
"""eV/√u Å. On a gentler slope the springs fade faster, or a loose complex would creep."""


@dataclass
class PathFollowing(Adaptive):
    masses: Tensor
    """(B, 3R)"""
    springs: Tensor

    def linearised(self, iterate: Iterate) -> Linearisation:
        local = super().linearised(iterate)
        forces = self.system.dof.projected_forces(iterate.positions, iterate.forces).flatten(1)
        slope = vector_norm(forces / self.masses.sqrt(), dim=1, keepdim=True)
        self.springs = self.masses * slope * (slope / GENTLE).clamp(max=1.0) / ARC
        cartesians = pad(self.springs, (sum(self.system.chains.counts), 0))
        local.force_constants = local.force_constants + cartesians
        return local

    def newton_step(self, local: Linearisation, slope: Slope) -> Tensor:
        """The springs resist along the earlier steps too."""
        changes, width = self.history.gradient_changes.clone(), self.masses.shape[1]
        changes[..., -width:] += self.springs[:, None] * self.history.steps[..., -width:]
        held = replace(self, history=replace(self.history, gradient_changes=changes))
        return Adaptive.newton_step(held, local, slope)


class Descent(Minimisation):
    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        phase = super().starting(bucket, system)
        host, iterate, steps = phase.host, phase.iterate, phase.quasi_newton
        device, rows = iterate.trial.device, host.layout.rows
        if isinstance(steps, Adaptive):
            masses = padded([s.masses for s in host.structures], rows).clip(min=1).repeat(3, axis=1)
            own = upload(masses, device)
            phase.quasi_newton = PathFollowing(**vars(steps), masses=own, springs=own)
        if not host.evaluations.any():
            local = system.at(iterate.positions)
            direction = upload(padded([start.direction for start in host.starts], rows), device)
            step = local.to_internal(direction)
            back = local.back_transform(step * (FIRST_STEP / local.length(step))[:, None])
            iterate.trial = system.dof.safeguarded(iterate.positions, back.positions)
        return phase
