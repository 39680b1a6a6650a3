"""The relaxed scans that the options make of one structure, SMILES or drawing, round by round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autobatch.chem.checks.inputs import checked_subject
from autobatch.chem.constraints.internal_coordinates import (
    ConstraintError,
    axis_of,
    coordinate_name,
    unit_of,
)
from autobatch.chem.graph.drawings import mapped_atoms
from autobatch.chem.graph.perception import rotatable_dihedrals
from autobatch.chem.names import formula_of, name_of
from autobatch.chem.stereo.compounds import stereoisomers
from autobatch.chem.units import KCAL
from autobatch.core.errors import SettingsError
from autobatch.core.flags import OTHER_STEREOISOMERS, SEARCH_INCOMPLETE
from autobatch.core.result_keys import GROUP, SMILES
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.start import Goal, Start, StopRule
from autobatch.core.structures import MOLBLOCK, Floats, Structure
from autobatch.core.study import Rounds, Study, Unsuitable, together
from autobatch.core.validators import AtomList
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.studies.held_twists import lowest_minimum
from autobatch.studies.scan.coordinate import ScannedCoordinate, frozen_by
from autobatch.studies.scan.options import Grid, ScanOptions
from autobatch.studies.scan.points import Points, profile_keys
from autobatch.studies.scan.restarts import Restart, Restarts
from autobatch.studies.search.options import WINDOW, SearchOptions
from autobatch.studies.search.study import ConformerSearch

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


@dataclass
class LowestConformerScan:
    """All profiles of one drawn stereoisomer, which share the search for its lowest conformer."""

    search: ConformerSearch
    options: ScanOptions
    scans: Sequence[Study] = ()

    @property
    def molecule(self) -> Structure:
        return self.search.molecule

    def summary(self) -> str:
        return (self.scans[0] if self.scans else self.search).summary()

    def rounds(self) -> Rounds[list[Record]]:
        lowest, *_ = yield from self.search.rounds()
        if not lowest.outcome.status.is_success:
            return [lowest]
        conformer = replace(self.molecule, positions=lowest.positions)
        try:
            self.scans = _profiles_of(conformer, self.options, self.search.settings)
        except Unsuitable as cause:
            return [Record(conformer, Outcome(Status.REJECTED, str(cause)))]
        profiles = yield from together([scan.rounds() for scan in self.scans])
        doubts = tuple(f for f in lowest.flags if f in (SEARCH_INCOMPLETE, OTHER_STEREOISOMERS))
        for number, profile in enumerate(profiles, 1):
            for _, outcome in profile:
                outcome.keys |= {GROUP: number, SMILES: self.search.compound.smiles}
                outcome.flags += doubts
        return [record for profile in profiles for record in profile]


def scans_of(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
    if structure.smiles:
        return _scans_of_drawn(structure, options, settings)
    if (structure := checked_subject(structure, settings)).rejection:
        raise Unsuitable(structure.rejection)
    return _profiles_of(structure, options, settings)


def _profiles_of(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
    chains = [tuple(atom - 1 for atom in atoms) for atoms in options.along]
    if options.rotatable:
        taken = {axis_of(atoms) for atoms in [*chains, *frozen_by(settings)] if len(atoms) == 4}
        chains += [each for each in _rotatable(structure, settings) if axis_of(each) not in taken]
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


def _scans_of_drawn(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
    if settings.freeze or settings.freeze_element:
        raise Unsuitable(
            "it has no geometry to freeze; scan the output of `relax search --top 1` instead"
        )
    compounds = stereoisomers(structure, settings)
    options = replace(options, along=_numbered(options.along, structure, compounds[0].template))
    lowest = RankingCriteria(window=WINDOW, top=1)
    return [
        LowestConformerScan(ConformerSearch(compound, SearchOptions(), lowest, settings), options)
        for compound in compounds
    ]


def _numbered(
    along: tuple[AtomList, ...], drawn: Structure, whole: Structure
) -> tuple[AtomList, ...]:
    """Turn any atom maps into places, and refuse a missing atom before the search is spent."""
    maps = {} if MOLBLOCK in drawn.data else mapped_atoms(drawn.smiles or "")
    for number in sorted({number for atoms in along for number in atoms}):
        if maps and len(maps.get(number, ())) != 1:
            raise Unsuitable(
                f"its SMILES has atom maps, so --along {number} needs one atom marked :{number}; "
                "correct the maps, or leave them all out"
            )
        if not maps and number > len(whole):
            raise Unsuitable(
                f"--along names atom {number}, but it has only {len(whole)}; correct the number"
            )
    return tuple(tuple(maps[n][0] + 1 for n in atoms) for atoms in along) if maps else along
