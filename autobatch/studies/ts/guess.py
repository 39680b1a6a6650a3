"""A transition state from a guess, such as the top of a scan."""

import math
from dataclasses import dataclass, replace

from autobatch.chem.constraints.internal_coordinates import InternalCoordinate, coordinate_name
from autobatch.core.results import Record
from autobatch.core.start import Goal, Start
from autobatch.core.structures import FixedInternal
from autobatch.core.study import Rounds
from autobatch.core.validators import AtomList
from autobatch.studies.ts.placement import laid_on
from autobatch.studies.ts.proof import Saddle, SaddleStudy

LEAST_CHANGE = 0.1
"""Å or rad by which a reaction coordinate differs between a saddle and one of its minima."""
OTHER_MOTION = (
    "it is the saddle of another motion, which leaves {} as it is; start from a finer scan, or "
    "give the two ends with --to"
)


@dataclass
class FromGuess(SaddleStudy):
    coordinates: list[AtomList]
    """The distances, angles or dihedrals of which at least one is to change."""

    def saddle(self) -> Rounds[Saddle]:
        """Prove the lowest saddle that is found, and the next only if that fails."""
        found = yield from self.counted(self._starts())
        found.sort(key=lambda each: (not each.outcome.status.is_success, each.outcome.energy or 0))
        doubtful = []
        for record in found:
            saddle = yield from self.proven(record)
            changes = (
                self._change(a, record, end) for a in self.coordinates for end in saddle.minima
            )
            if saddle.minima and max(changes, default=math.inf) < LEAST_CHANGE:
                saddle.doubt(OTHER_MOTION.format(coordinate_name(self.coordinates[0])))
            if record.outcome.status.is_success:
                return saddle
            doubtful.append(saddle)
        return doubtful[0]

    def _starts(self) -> list[Start]:
        """The top of a scan lies between its two highest points, which may be in two valleys
        that each have a saddle of their own."""
        molecule, bonds = (
            self.molecule,
            tuple((a[0], a[1]) for a in self.coordinates if len(a) == 2),
        )
        if not molecule.partners:
            return [Start(molecule, Goal.SADDLE, bonds=bonds)]
        behind, opposite, beyond = (point.positions for point in molecule.partners)
        starts = []
        for top, foot in ((molecule.positions, behind), (opposite, beyond)):
            uphill = top - (foot if molecule.periodic else laid_on(foot, top))
            structure = replace(molecule, positions=top)
            starts.append(Start(structure, Goal.SADDLE, bonds=bonds, direction=uphill))
        return starts

    def _change(self, atoms: AtomList, saddle: Record, minimum: Record) -> float:
        coordinate = InternalCoordinate(FixedInternal(atoms, math.nan), self.molecule)
        one, other = (coordinate.value_in(each.positions) for each in (saddle, minimum))
        return abs(one - other if len(atoms) == 2 else math.remainder(one - other, math.tau))
