"""A minimisation in mixed precision, most of whose evaluations are rough."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autobatch.core.structures import Bools, Floats
from autobatch.device.rows import upload, where_rows
from autobatch.optimize.phases.minimisation import Minimisation, StepReadback
from autobatch.optimize.phases.phase import Routing
from autobatch.optimize.steps.iterate import Condition, LastTrial
from autobatch.optimize.steps.precision_switch import PrecisionSwitch


@dataclass
class MixedReadback(StepReadback):
    residual: Any


@dataclass
class MixedMinimisation(Minimisation):
    @property
    def switch(self) -> PrecisionSwitch:
        assert self.host.precision_switch is not None
        return self.host.precision_switch

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> MixedReadback:
        self.host.repeats += self.switch.repeating
        readback = super().judge(energies, forces, stresses)
        iterate, dof = self.iterate, self.system.dof
        residual = iterate.fmax
        if dof.lattice is not None:
            projected = dof.projected_forces(iterate.positions, iterate.forces)
            residual = torch.maximum(residual, dof.lattice.residual_stress(projected))
        if readback.creep is not None:
            residual = torch.maximum(residual, readback.creep)
        return MixedReadback(**vars(readback), residual=residual)

    def corrected(self, energies: Tensor, forces: Tensor) -> tuple[Tensor, Tensor]:
        return self.switch.correction.applied(self.switch.rough, energies, forces)

    def last_step_is_unknown(self) -> Tensor:
        return super().last_step_is_unknown() | self._upload(self.switch.was_rough)

    def doubts(self) -> Floats:
        return self.switch.doubts(self.host.sizes, self.host.out_of_steps())

    def route(self, readback: StepReadback) -> Routing:
        assert isinstance(readback, MixedReadback)
        host, point, switch = self.host, readback.point, self.switch
        step = np.linalg.norm(point.positions - host.positions, axis=2).max(axis=1)
        driving = point.condition == Condition.DRIVING
        switch.forecast.update(np.where(driving, np.nan, readback.residual), step)
        switch.learn(point.energy, point.forces, host.real)

        routing = super().route(readback)
        done = ~(routing.staying | routing.restarting)
        confirming = done & self._rests_on_rough(readback)
        ending, good = done | host.out_of_steps(after=1), readback.last_trial == LastTrial.ACCEPTED
        switch.plan(host.settings.fmax, host.steps, confirming, good, ending)
        staying, passing = routing.staying | confirming, routing.passing & ~confirming
        return routing._replace(staying=staying, passing=passing)

    def advance(self) -> None:
        super().advance()
        if self.switch.repeating.any():
            iterate, again = self.iterate, self._upload(self.switch.repeating)
            at_limit = self._upload(self.host.out_of_steps())
            known = where_rows(
                at_limit, self._upload(self.host.lowest.positions), iterate.positions
            )
            iterate.trial = where_rows(again, known, iterate.trial)
            self.quasi_newton.take_back(again)

    def _rests_on_rough(self, readback: StepReadback) -> Bools:
        """Whether each row's result would: its last point, or at the step limit its lowest."""
        condition, switch = readback.point.condition, self.switch
        rough = (condition == Condition.CONVERGED) & switch.rough
        going = condition < Condition.CONVERGED
        return np.asarray(rough | going & (self.host.lowest.doubt > 0) & ~switch.repeating)

    def _upload(self, values: np.ndarray) -> Tensor:
        return upload(values, self.iterate.trial.device)
