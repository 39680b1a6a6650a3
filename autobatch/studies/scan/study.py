"""The relaxed scans that the options make of one structure, round by round."""

from dataclasses import dataclass

import numpy as np

from autobatch.chem.checks.inputs import checked_subject
from autobatch.chem.constraints.internal_coordinates import (
    ConstraintError,
    axis_of,
    coordinate_name,
    unit_of,
)
from autobatch.chem.graph.perception import rotatable_dihedrals
from autobatch.chem.names import formula_of, name_of
from autobatch.chem.units import KCAL
from autobatch.core.errors import SettingsError
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.start import Goal, Start, StopRule
from autobatch.core.structures import Floats, Structure
from autobatch.core.study import Rounds, Study, Unsuitable
from autobatch.core.validators import AtomList
from autobatch.studies.held_twists import lowest_minimum
from autobatch.studies.scan.coordinate import ScannedCoordinate, frozen_by
from autobatch.studies.scan.options import Grid, ScanOptions
from autobatch.studies.scan.points import Points, profile_keys
from autobatch.studies.scan.restarts import Restart, Restarts

MAX_BEND = 120
"""Degrees. With its bond held, a dihedral can only bend an end of it out of plane."""
MAX_STARTS_PER_POINT = 20
ROTAMER_MARGIN, UNLIMITED = 1 * KCAL, 10**6
"""A start in another valley is given up if it is unlikely to come this near to its point.
--max-steps is its only other bound."""


@dataclass
class RelaxedScan:
    """The profile of one geometry along one coordinate."""

    molecule: Structure
    atoms: AtomList
    options: ScanOptions
    settings: Settings
    progress: str = "no point yet"

    def summary(self) -> str:
        name = name_of(self.molecule) or formula_of(self.molecule)
        return f"{name}, {coordinate_name(self.atoms)}: {self.progress}"

    def rounds(self) -> Rounds[list[Record]]:
        """Return a record for each value, or one that says why this coordinate has no profile."""
        try:
            coordinate = ScannedCoordinate(self.molecule, self.atoms, self.settings)
            grid = self._grid(coordinate)
        except (ConstraintError, SettingsError) as error:
            refusal = Outcome(Status.REJECTED, str(error), keys=profile_keys(self.atoms))
            return [Record(self.molecule, refusal)]
        restarts = Restarts(coordinate, grid, solvated=self.settings.solvent is not None)
        points, limit = Points(restarts), MAX_STARTS_PER_POINT * max(len(grid.values), 10)
        while due := (restarts.due() if points.starts < limit else {}) or restarts.mirror_images():
            results = yield [self._start(restarts, *each) for each in due.items()]
            if not points.starts:  # after the first, the restarts choose the valleys
                results = [(yield from lowest_minimum(results[0]))]
            points.add(dict(zip(due, results, strict=True)))
            self.progress = points.summary()
        return points.records()

    def _grid(self, coordinate: ScannedCoordinate) -> Grid:
        grid = self.options.grid(coordinate.value_in(self.molecule.positions) / unit_of(self.atoms))
        only_bends = coordinate.frozen_beside and coordinate.is_torsion and not coordinate.in_ring
        if only_bends and np.ptp(grid.values) > MAX_BEND:
            raise ConstraintError(
                f"--freeze holds {coordinate_name(coordinate.frozen_beside[0])}, so the scanned "
                f"bond cannot turn; leave that out, or keep within {MAX_BEND}° with --from and --to"
            )
        return grid

    def _start(self, restarts: Restarts, restart: Restart, positions: Floats) -> Start:
        envelope = restarts.envelope
        start = restarts.coordinate.start(positions, envelope.values[restart.place])
        if restart.seeks_another_valley and not self.settings.ensure_minimum:
            ceiling = envelope.lowest[restart.place].energy + ROTAMER_MARGIN
            start.goal, start.stop = Goal.MINIMUM, StopRule(UNLIMITED, ceiling)
        return start


def scans_of(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
    if (structure := checked_subject(structure, settings)).rejection:
        raise Unsuitable(structure.rejection)
    return profiles_of(structure, options, settings)


def profiles_of(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
    """Return a scan for each coordinate of a geometry that is known to be sound."""
    chains = [tuple(atom - 1 for atom in atoms) for atoms in options.along]
    if options.rotatable:
        taken = {axis_of(atoms) for atoms in [*chains, *frozen_by(settings)] if len(atoms) == 4}
        chains += [
            atoms for atoms in _rotatable(structure, settings) if axis_of(atoms) not in taken
        ]
    if not chains:
        raise Unsuitable(
            "it has no rotatable bond between two groups that is free to turn; for a methyl, "
            "hydroxyl, ring or double bond, give --along its four atoms"
        )
    return [RelaxedScan(structure, atoms, options, settings) for atoms in chains]


def _rotatable(structure: Structure, settings: Settings) -> list[AtomList]:
    if structure.periodic:
        raise Unsuitable("rotatable bonds are not sought in a periodic cell; give --along atoms")
    charge = settings.charge if structure.charge is None else structure.charge
    spin = structure.spin or settings.spin or 1
    return rotatable_dihedrals(structure.numbers, structure.positions, charge or 0, spin)
