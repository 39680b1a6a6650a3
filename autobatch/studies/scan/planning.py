"""The scans that the options make of one structure."""

import numpy as np

from autobatch.chem.checks.inputs import checked_subject
from autobatch.chem.constraints.internal_coordinates import (
    ConstraintError,
    coordinate_name,
    unit_of,
)
from autobatch.chem.graph.rotatable import rotatable_dihedrals
from autobatch.core.errors import SettingsError
from autobatch.core.result_keys import GROUP, SCAN
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.source import Study, Unsuitable
from autobatch.core.structures import Structure
from autobatch.core.validators import AtomList
from autobatch.studies.scan.coordinate import ScannedCoordinate, axis_of, frozen_by
from autobatch.studies.scan.options import ScanOptions
from autobatch.studies.scan.study import RelaxedScan

WIDEST_BEND = 120
"""Degrees. With its bond held, a dihedral can only bend an end of it out of plane."""


class RefusedScan:
    """Of one coordinate, which leaves the structure's other scans alone."""

    def __init__(self, structure: Structure, atoms: tuple[int, ...], reason: str) -> None:
        keys = {GROUP: 1, SCAN: ",".join(str(atom + 1) for atom in atoms)}
        self._record = Record(structure, Outcome(Status.REJECTED, reason, keys=keys))

    def propose(self) -> list[Structure]:
        return []

    def learn(self, records: list[Record]) -> None:
        """It has no rounds."""

    def results(self) -> list[Record]:
        return [self._record]

    def summary(self) -> str:
        return self._record.outcome.reason or ""


def scans_of(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
    if (structure := checked_subject(structure, settings)).rejection:
        raise Unsuitable(structure.rejection)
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
    return [_scan(structure, atoms, options, settings) for atoms in chains]


def _rotatable(structure: Structure, settings: Settings) -> list[AtomList]:
    if structure.periodic:
        raise Unsuitable("rotatable bonds are not sought in a periodic cell; give --along atoms")
    charge = settings.charge if structure.charge is None else structure.charge
    spin = structure.spin or settings.spin or 1
    return rotatable_dihedrals(structure.numbers, structure.positions, charge or 0, spin)


def _scan(structure: Structure, atoms: AtomList, options: ScanOptions, settings: Settings) -> Study:
    try:
        coordinate = ScannedCoordinate(structure, atoms, settings)
        grid = options.grid(coordinate.value_in(structure.positions) / unit_of(atoms))
    except (ConstraintError, SettingsError) as error:
        return RefusedScan(structure, atoms, str(error))
    bends = coordinate.frozen_beside and coordinate.is_torsion and not coordinate.in_ring
    if bends and np.ptp(grid.values) > WIDEST_BEND:
        reason = (
            f"--freeze holds {coordinate_name(coordinate.frozen_beside[0])}, so the scanned bond "
            f"cannot turn; leave that out, or keep within {WIDEST_BEND}° with --from and --to"
        )
        return RefusedScan(structure, atoms, reason)
    return RelaxedScan(coordinate, grid, settings)
