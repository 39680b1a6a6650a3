"""Ending a study's start before it converges, once its `StopRule` finds it not worth more."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from ase import units
from numpy.typing import NDArray

from autobatch.chem.dihedrals import dihedrals, largest_turns
from autobatch.core.results import NEAR_KNOWN, OUT_OF_EVALUATIONS, TOO_HIGH, Outcome, Status
from autobatch.core.rows import Rows
from autobatch.core.structures import Bools, Floats, Ints, KnownMinima, StopRule
from autobatch.optimize.iterate import LowestPoint

if TYPE_CHECKING:
    from autobatch.optimize.bucket import HostState

_KCAL = units.kcal / units.mol
FIRST_VERDICT = 3
"""Evaluations before which the fall in energy says nothing of what is to come."""
FALL_AHEAD, MARGIN = 3.0, 0.5 * _KCAL
"""A start may still fall by so many times its fall over the last two steps, and the margin."""
NEAR_IN_ANGLE, NEAR_IN_ENERGY = np.radians(12), 0.3 * _KCAL


@dataclass
class Descent(Rows):
    """Each start's rule, and how its energy has fallen."""

    most_evaluations: Ints
    ceiling: Floats
    known: NDArray[np.object_]
    energies: Floats
    """(B, 3) Its lowest after each of the last three evaluations."""

    @classmethod
    def under(cls, rules: list[StopRule]) -> Self:
        most, ceilings, known = zip(*rules, strict=True)
        unseen = np.full((len(rules), 3), np.inf)
        return cls(np.array(most), np.array(ceilings), np.fromiter(known, object), unseen)

    def give_up(self, host: "HostState", going: Bools) -> Bools:
        """Which of the rows that are still going end here. They get their outcomes."""
        lowest = host.lowest
        self.energies = np.column_stack([self.energies[:, 1:], lowest.energy])
        floor = lowest.energy - FALL_AHEAD * (self.energies[:, 0] - lowest.energy) - MARGIN
        verdicts = {
            NEAR_KNOWN: self._near_known(lowest, going),
            TOO_HIGH: (host.evaluations >= FIRST_VERDICT) & (floor > self.ceiling),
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
