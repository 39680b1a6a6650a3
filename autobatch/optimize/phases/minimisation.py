"""The way down to a stationary point, by one quasi-Newton step for each evaluation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from autobatch.chem.constraints.internal_coordinates import MET
from autobatch.core.structures import Bools, Floats
from autobatch.device.rows import Rows, upload
from autobatch.optimize.bucket import Bucket
from autobatch.optimize.constraints.freedom import largest_norm
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.objective import bounds_last_step
from autobatch.optimize.outcomes import FAULTS, frame, outcome
from autobatch.optimize.phases.phase import Phase, Routing
from autobatch.optimize.steps.adaptive import Adaptive
from autobatch.optimize.steps.iterate import Condition, LastTrial, Point
from autobatch.optimize.steps.quasi_newton import QuasiNewton
from autobatch.optimize.steps.tightening import needs_tightening, tightened, without_torque

MOST_FAILED_STEPS, MOST_REBUILDS = 3, 25
"""A structure that needs more falls back to Cartesians."""
CELL_CHANGE = 0.1
"""Å for each eV/Å of `fmax`. How far a cell vector may still be expected to move."""
STRESS_NOISE = 0.01
"""Of the stress that `fmax` allows. Under this share a cell is at rest, whatever is expected."""


@dataclass
class StepReadback(Rows):
    point: Point
    deviation: Any
    """(B, C) What each held value lacks; None where nothing is held."""
    last_trial: Any
    failed_steps: Any
    stale: Any
    creep: Any

    def unmet(self) -> Floats:
        """(B,) Å and rad, summed over the held values that are not met."""
        if self.deviation is None:
            return np.zeros(len(self.stale))
        each = np.abs(self.deviation)
        return np.asarray((each * (each > MET)).sum(axis=1))


@dataclass
class Minimisation(Phase):
    quasi_newton: QuasiNewton

    moves_cell = True

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, layout = bucket.host, bucket.host.layout
        host.internal[:] = layout.internal
        anchored = host.free.sum(axis=(1, 2)) < 3 * host.sizes
        may_rotate = anchored | (layout.lattice or not layout.internal)
        method = Adaptive if layout.internal and not layout.lattice else QuasiNewton
        quasi_newton = method.starting(system, upload(may_rotate, system.dof.free.device))
        return cls(host, bucket.iterate, quasi_newton)

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> StepReadback:
        iterate, steps, settings = self.iterate, self.quasi_newton, self.host.settings
        dof = steps.system.dof
        if dof.lattice is not None and stresses is not None:
            energies, forces = dof.lattice.under_pressure(iterate.trial, energies, forces, stresses)
        condition = iterate.judge(*self.corrected(energies, forces), dof, settings)
        creep = self.cell_creep() if self.host.strained.any() else None
        if creep is not None:
            # Asked this way round, a prediction that is not finite shows no cell to be at rest.
            creeping = (condition == Condition.CONVERGED) & ~(creep <= settings.fmax)
            condition = torch.where(creeping, Condition.STRESSED, condition)
        if bounds_last_step(settings):
            unproven = (condition == Condition.CONVERGED) & self.last_step_is_unknown()
            condition = torch.where(unproven, Condition.SHIFTING, condition)
        point = Point(iterate.positions, iterate.forces, iterate.energy, iterate.fmax, condition)
        deviation = None if dof.constraints is None else dof.deviation(iterate.positions)
        return StepReadback(
            point, deviation, iterate.last_trial, steps.failed_steps, steps.stale, creep
        )

    def corrected(self, energies: Tensor, forces: Tensor) -> tuple[Tensor, Tensor]:
        return energies, forces

    def last_step_is_unknown(self) -> Tensor:
        return self.quasi_newton.stalled

    def doubts(self) -> Floats:
        """(B,) eV. How much higher the energies may really be, where they are rough."""
        return np.zeros(len(self))

    def route(self, readback: StepReadback) -> Routing:
        host, point = self.host, readback.point
        if needs_tightening(host).any():
            point.condition = tightened(host, point)
        host.positions, accepted = point.positions, readback.last_trial == LastTrial.ACCEPTED
        host.lowest = host.lowest.updated(point, accepted, readback.unmet(), self.doubts())
        if host.settings.trajectory:
            for row in np.flatnonzero(accepted).tolist():
                host.paths[row].append(frame(host, point, row))
        converged = point.condition == Condition.CONVERGED
        final = converged | np.isin(point.condition, list(FAULTS))
        done = final | host.out_of_steps()
        for row in np.flatnonzero(done).tolist():
            evaluated = readback.last_trial[row] != LastTrial.NONE
            host.outcomes[row] = outcome(host, point if final[row] else host.lowest, row, evaluated)
        restarting = self.prepare_restarts(readback, ~done)
        return Routing(staying=~done & ~restarting, passing=converged, restarting=restarting)

    def advance(self) -> None:
        host, iterate = self.host, self.iterate
        followed = without_torque(host, iterate) if needs_tightening(host).any() else iterate
        iterate.trial = self.quasi_newton.advance(followed)

    def coordinates(self) -> CoordinateSystem:
        return self.quasi_newton.system

    def prepare_restarts(self, readback: StepReadback, going: Bools) -> Bools:
        """The rows that need new coordinates, or all of their constraints enforced."""
        host, lost = self.host, readback.failed_steps >= MOST_FAILED_STEPS
        rebuilding = going & (readback.stale | lost) & (readback.last_trial == LastTrial.ACCEPTED)
        host.rebuilds += rebuilding
        host.internal[rebuilding] = (~lost & (host.rebuilds <= MOST_REBUILDS))[rebuilding]
        slipped = going & ~rebuilding & (readback.point.condition == Condition.SLIPPED)
        if host.constraints is not None:
            host.constraints.redundant[slipped] = False
        return np.asarray(rebuilding | slipped)

    def cell_creep(self) -> Tensor:
        """(B,) The `fmax` at which a cell counts as at rest. Under a stress that a metal would not
        notice, a soft or large cell has far to go."""
        iterate, dof = self.iterate, self.quasi_newton.system.dof
        assert dof.lattice is not None
        change = (self.quasi_newton.predicted_positions(iterate) - iterate.positions)[:, -3:]
        forces = dof.projected_forces(iterate.positions, iterate.forces)
        stress = dof.lattice.residual_stress(forces)
        return torch.fmin(largest_norm(change) / CELL_CHANGE, stress / STRESS_NOISE)
