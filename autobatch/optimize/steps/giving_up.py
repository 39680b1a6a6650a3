"""Ending a study's start before it converges, once its `StopRule` finds it not worth more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from autobatch.chem.geometry.dihedrals import dihedrals, largest_turns
from autobatch.chem.units import KCAL
from autobatch.core.results import NEAR_KNOWN, OUT_OF_EVALUATIONS, TOO_HIGH
from autobatch.core.start import KnownMinima, Start, StopRule
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import Rows
from autobatch.optimize.steps.iterate import Condition, LowestPoint

FIRST_VERDICT = 2
"""Evaluations. The first step only mends bond lengths and angles."""
MARGIN = 0.2 * KCAL
NEAR_IN_ANGLE, NEAR_IN_ENERGY = np.radians(15), 0.6 * KCAL


@dataclass
class StopRules(Rows):
    stated: Bools
    """Whether the start has a rule. The other columns mean nothing where it has none."""
    max_evaluations: Ints
    ceiling: Floats
    known: NDArray[np.object_]

    @classmethod
    def of(cls, starts: Sequence[Start]) -> Self:
        stated = np.array([start.stop is not None for start in starts])
        most, ceilings, known = zip(*(start.stop or StopRule(0) for start in starts), strict=True)
        return cls(stated, np.array(most), np.array(ceilings), np.fromiter(known, object))

    def reasons(self, lowest: LowestPoint, sizes: Ints, evaluations: Ints, going: Bools) -> Any:
        """Why each of the rows that are `going` should end here; empty for the others."""
        floor = lowest.energy - StopRule.fall_ahead(lowest.fmax, sizes) - MARGIN
        falling = going & (lowest.condition != Condition.ON_SADDLE)  # or else being checked
        verdicts = {
            NEAR_KNOWN: self._near_known(lowest, falling),
            TOO_HIGH: falling & (evaluations >= FIRST_VERDICT) & (floor > self.ceiling),
            OUT_OF_EVALUATIONS: going & (evaluations >= self.max_evaluations),
        }
        return np.select(list(verdicts.values()), list(verdicts), "")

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
