"""What a search has learnt of a molecule: its minima, the starts tried, and how much is missing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase import units

from autobatch.chem.geometry.dihedrals import largest_turns
from autobatch.chem.units import KCAL
from autobatch.core.flags import BONDS_CHANGED, CHANGES_UNKNOWN, SEPARATED, STEREO_CHANGED
from autobatch.core.results import OUT_OF_EVALUATIONS, TOO_HIGH, Record, Status
from autobatch.core.structures import Floats, KnownMinima, StopRule
from autobatch.studies.search.flexibility import Flexibility
from autobatch.studies.search.forecast import Descriptors
from autobatch.studies.search.moves import followed

START = "relax_start"
"""The name in `data` of a start's `Origin`."""
CHANGED = frozenset((BONDS_CHANGED, SEPARATED, STEREO_CHANGED, CHANGES_UNKNOWN))
SAME_ANGLE, SAME_ENERGY = np.radians(15), 0.15
"""rad in every dihedral, and kcal/mol, within which two minima are one."""
SAME_BASIN = np.radians(30)
USUAL_FALL = 0.5
"""Of what a start that was given up might still have fallen."""
COMPARED = 24
"""The nearest by their sum of cosines, among which the nearest in its largest turn is sought."""


class Origin(NamedTuple):
    """How a start was made. It goes through the journal with the start."""

    positions: Floats
    strain: float
    """The force field's energy, kcal/mol."""
    held: bool
    """Whether its turned bonds were kept from relaxing with the force field."""
    parent: int
    """The basin that it was moved from; −1 for a seed."""
    distance: float = np.pi
    """rad from the nearest geometry that had been seen."""


class AngleSets:
    """Geometries by their dihedrals, each in all its images."""

    def __init__(self, dihedrals: int) -> None:
        self.angles = np.zeros((0, dihedrals), np.float32)
        self.labels = np.zeros(0, np.int64)
        self._waves = np.zeros((0, 2 * dihedrals), np.float32)

    def add(self, angles: Floats, label: int = 0) -> None:
        self.angles = np.vstack([self.angles, angles], dtype=np.float32)
        self.labels = np.append(self.labels, label)
        self._waves = np.vstack([self._waves, _waves(angles)])

    def near(self, images: Floats) -> tuple[Floats, np.ndarray]:
        """The distances of a few that are near to any of these images, and their labels."""
        likeness = (_waves(images) @ self._waves.T).ravel()
        few = (
            np.argsort(-likeness)[:COMPARED]
            if len(likeness) <= COMPARED
            else np.argpartition(-likeness, COMPARED)[:COMPARED]
        )
        image, row = np.unravel_index(few, (len(images), len(self.labels)))
        turns = largest_turns(images[image] - self.angles[row], np.zeros((1, 1)))
        return turns[:, 0], self.labels[row]

    def distance(self, images: Floats) -> float:
        return float(self.near(images)[0].min(initial=np.pi))


def _waves(angles: Floats) -> Floats:
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1, dtype=np.float32)


@dataclass
class Basin:
    """A minimum, or where a start was given up."""

    energy: float
    """kcal/mol."""
    geometry: Floats
    """What moves begin from."""
    record: Record | None
    """Of the minimum, if it has been reached."""
    found_at: int
    """The number of starts until then."""
    hits: int = 1
    children: int = 0


class Trial(NamedTuple):
    """A start that stayed the molecule."""

    descriptors: Floats
    energy: float
    settled: bool
    """Whether that is the energy of a minimum."""
    is_new: bool
    origin: Origin


class Landscape:
    def __init__(self, flexibility: Flexibility) -> None:
        self.flexibility, self.descriptors = flexibility, Descriptors(flexibility)
        self.basins: list[Basin] = []
        self.trials: list[Trial] = []
        self.seen = AngleSets(len(flexibility.dihedrals))
        """The starts and their ends."""
        self.starts = self.evaluations = self.discarded = 0
        self.stand_in: Record | None = None
        """The nearest thing to a result, for a search that finds no minimum."""
        self._ends = AngleSets(len(flexibility.dihedrals))

    @property
    def minima(self) -> list[Basin]:
        """The lowest first."""
        return sorted((b for b in self.basins if b.record), key=lambda basin: basin.energy)

    def add(self, record: Record) -> None:
        origin, outcome = Origin(*record.structure.data.pop(START)), record.outcome
        self.starts += 1
        self.evaluations += outcome.evaluations
        self.seen.add(self.flexibility.angles(origin.positions))
        if origin.parent >= 0:
            self.basins[origin.parent].children += 1
        changed = not CHANGED.isdisjoint(record.flags)
        self.discarded += changed
        usable = not changed and outcome.status in (Status.CONVERGED, Status.UNCONVERGED)
        if self.stand_in is None or (usable and self._is_better_stand_in(record)):
            self.stand_in = record
        if usable and outcome.energy is not None:
            fall = StopRule.fall_ahead(outcome.fmax, len(record.structure))
            ahead = USUAL_FALL * fall * (outcome.reason == TOO_HIGH)
            self._place(record, origin, (outcome.energy - ahead) / KCAL)

    def _is_better_stand_in(self, record: Record) -> bool:
        assert self.stand_in is not None
        energy = None if CHANGED & {*self.stand_in.flags} else self.stand_in.outcome.energy
        return energy is None or (record.outcome.energy or 0) < energy

    def _place(self, record: Record, origin: Origin, energy: float) -> None:
        converged = record.outcome.status is Status.CONVERGED
        basin = self._basin_of(record, energy, converged)
        is_new = basin is None or (converged and basin.record is None)
        if basin is None:
            geometry = followed(self.flexibility, origin.positions, record.positions)
            self.basins.append(basin := Basin(energy, geometry, None, self.starts, hits=0))
            for angles in self._ends, self.seen:
                angles.add(self.flexibility.angles(record.positions), len(self.basins) - 1)
        basin.hits += 1
        if converged and is_new:
            basin.energy, basin.record, basin.found_at = energy, record, self.starts
        if record.outcome.reason != OUT_OF_EVALUATIONS:
            descriptors = self.descriptors(origin.positions, origin.strain, origin.held)
            settled = basin.record is not None
            self.trials.append(Trial(descriptors, basin.energy, settled, is_new, origin))

    def _basin_of(self, record: Record, energy: float, converged: bool) -> Basin | None:
        turns, labels = self._ends.near(self.flexibility.images(record.positions))
        for k in turns.argsort(stable=True):
            basin = self.basins[labels[k]]
            if converged and basin.record is not None:
                if turns[k] < SAME_ANGLE and abs(energy - basin.energy) < SAME_ENERGY:
                    return basin
            elif not converged and turns[k] < SAME_BASIN and energy > basin.energy - SAME_ENERGY:
                return basin
        return None

    def known_minima(self, ceiling: float) -> KnownMinima | None:
        """Those up to that energy in kcal/mol."""
        low = [basin for basin in self.minima if basin.energy < ceiling]
        images = [self.flexibility.images(basin.record.positions) for basin in low if basin.record]
        if not images:
            return None
        energies = np.repeat([basin.energy * KCAL for basin in low], len(images[0]))
        return KnownMinima(self.flexibility.dihedrals, np.vstack(images), energies)

    def share_known_before(self, starts: float, temperature: float) -> float:
        """Of the population of today's minima, the share that the first starts had found."""
        if not (minima := self.minima):
            return 0.0
        energies = np.array([basin.energy for basin in minima]) - minima[0].energy
        weights = np.exp(-energies * KCAL / (units.kB * temperature))
        return float(weights @ [basin.found_at <= starts for basin in minima] / weights.sum())
