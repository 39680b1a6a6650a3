"""Ending a study's start before it converges, once its `StopRule` finds it not worth more."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from autobatch.chem.geometry.dihedrals import dihedrals, largest_turns
from autobatch.chem.units import KCAL
from autobatch.core.results import NEAR_KNOWN, OUT_OF_EVALUATIONS, TOO_HIGH, Outcome, Status
from autobatch.core.rows import Rows
from autobatch.core.structures import Bools, Floats, Ints, KnownMinima, StopRule
from autobatch.optimize.steps.iterate import Condition, LowestPoint

if TYPE_CHECKING:
    from autobatch.optimize.bucket import HostState

FIRST_VERDICT = 2
"""Evaluations. The first step only mends bond lengths and angles."""
MARGIN = 0.2 * KCAL
NEAR_IN_ANGLE, NEAR_IN_ENERGY = np.radians(15), 0.6 * KCAL


@dataclass
class StopRules(Rows):
    most_evaluations: Ints
    ceiling: Floats
    known: NDArray[np.object_]

    @classmethod
    def of(cls, rules: list[StopRule]) -> Self:
        most, ceilings, known = zip(*rules, strict=True)
        return cls(np.array(most), np.array(ceilings), np.fromiter(known, object))

    def give_up(self, host: "HostState", going: Bools) -> Bools:
        """Which of the rows that are still going end here. They get their outcomes."""
        lowest = host.lowest
        floor = lowest.energy - StopRule.fall_ahead(lowest.fmax, host.sizes) - MARGIN
        falling = going & (lowest.condition != Condition.ON_SADDLE)  # or else being checked
        verdicts = {
            NEAR_KNOWN: self._near_known(lowest, falling),
            TOO_HIGH: falling & (host.evaluations >= FIRST_VERDICT) & (floor > self.ceiling),
            OUT_OF_EVALUATIONS: host.evaluations >= self.most_evaluations,
        }
        ending = going & np.any(list(verdicts.values()), axis=0)
        for row in np.flatnonzero(ending).tolist():
            reason, size = next(r for r in verdicts if verdicts[r][row]), host.sizes[row]
            host.outcomes[row] = Outcome(
                Status.UNCONVERGED,
                reason,
                positions=lowest.positions[row, :size].copy(),
                energy=float(lowest.energy[row]),
                forces=lowest.forces[row, :size].copy(),
                fmax=float(lowest.fmax[row]),
            )
        return np.asarray(ending)

    def _near_known(self, lowest: LowestPoint, going: Bools) -> Bools:
        """The starts of one round share their minima, and are compared with them together."""
        near = np.zeros_like(going)
        owners = np.fromiter(map(id, self.known), np.int64)
        for owner in np.unique(owners[going]):
            rows = np.flatnonzero(going & (owners == owner))
            if (known := self.known[rows[0]]) is not None:
                near[rows] = _is_near(known, lowest.positions[rows], lowest.energy[rows])
        return near


def _is_near(known: KnownMinima, positions: Floats, energies: Floats) -> Bools:
    turns = largest_turns(dihedrals(positions, known.dihedrals), known.angles)
    above = energies[:, None] - known.energies
    alike = (turns < NEAR_IN_ANGLE) & (above > 0) & (above < NEAR_IN_ENERGY)
    return np.asarray(alike.any(axis=1))
