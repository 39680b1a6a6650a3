"""The scans of a SMILES or a drawing, which begin with a search for its lowest conformer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autobatch.chem.graph.drawings import mapped_atoms
from autobatch.chem.stereo.compounds import stereoisomers
from autobatch.core.flags import OTHER_STEREOISOMERS, SEARCH_INCOMPLETE
from autobatch.core.result_keys import GROUP, SMILES
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.structures import MOLBLOCK, Structure
from autobatch.core.study import Rounds, Study, Unsuitable, together
from autobatch.core.validators import AtomList
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.studies.scan.options import ScanOptions
from autobatch.studies.scan.study import profiles_of
from autobatch.studies.search.options import WINDOW, SearchOptions
from autobatch.studies.search.study import ConformerSearch


@dataclass
class LowestConformerScan:
    """All profiles of one stereoisomer, which share its search."""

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
            self.scans = profiles_of(conformer, self.options, self.search.settings)
        except Unsuitable as cause:
            return [Record(conformer, Outcome(Status.REJECTED, str(cause)))]
        profiles = yield from together([scan.rounds() for scan in self.scans])
        doubts = tuple(f for f in lowest.flags if f in (SEARCH_INCOMPLETE, OTHER_STEREOISOMERS))
        for number, profile in enumerate(profiles, 1):
            for _, outcome in profile:
                outcome.keys |= {GROUP: number, SMILES: self.search.compound.smiles}
                outcome.flags += doubts
        return [record for profile in profiles for record in profile]


def scans_of_drawn(structure: Structure, options: ScanOptions, settings: Settings) -> list[Study]:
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
