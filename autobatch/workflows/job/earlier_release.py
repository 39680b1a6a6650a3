"""Which work in the journal of an earlier revision still holds under today's defaults."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from autobatch.chem.checks.inputs import checked, checked_subject
from autobatch.chem.checks.scope import ModelScope
from autobatch.chem.stereo.compounds import stereoisomers
from autobatch.core.flags import (
    BONDS_CHANGED,
    CELL_FIXED,
    OTHER_STEREOISOMERS,
    OUT_OF_REACH,
    SEARCH_INCOMPLETE,
    SEPARATED,
    STEREO_CHANGED,
)
from autobatch.core.results import Record, Status
from autobatch.core.settings import Settings
from autobatch.core.source import Method, Unsuitable
from autobatch.core.structures import Structure
from autobatch.ensemble.thermochemistry import lacks_rotors
from autobatch.io.journal import Journal
from autobatch.io.journal.plausibility import is_same_input
from autobatch.io.journal.rows import encode
from autobatch.io.journal.studies import Slot

STILL_TRUE = frozenset((CELL_FIXED, OTHER_STEREOISOMERS, OUT_OF_REACH, SEARCH_INCOMPLETE))
"""Any other flag of a result may mark a fault that is mended or refused today."""
SCANNED = frozenset((BONDS_CHANGED, SEPARATED, STEREO_CHANGED))
"""What the points of a scan are meant to show."""


@dataclass(frozen=True)
class Review:
    model: ModelScope
    settings: Settings
    method: Method | None

    def outdated(self, journal: Journal, structures: Iterable[Structure]) -> list[int]:
        """The indices of the records that must be computed again."""
        indices = set(journal.indices().tolist())
        if self.method is None:
            begun = (structure for structure in structures if structure.index in indices)
            valid = self._valid_results(journal, begun)
        else:
            valid = self._valid_studies(journal, structures, indices, self.method)
        return sorted(indices.difference(valid))

    def _valid_results(self, journal: Journal, structures: Iterable[Structure]) -> Iterator[int]:
        for given in checked(structures, self.model, self.settings):
            [record] = journal.run_of([given.index])
            if _holds(record, given) and _held(record.structure) == _held(given):
                yield given.index

    def _valid_studies(
        self, journal: Journal, subjects: Iterable[Structure], indices: set[int], method: Method
    ) -> Iterator[int]:
        """A subject's studies are kept all or none, since today's may be numbered otherwise. The
        starts of those under way go too: today's methods would not have proposed them."""
        slots = defaultdict(set)
        for slot in map(Slot.holding, indices):
            slots[slot.parent].add(slot)
        for subject in subjects:
            results = [slot.results(journal) for slot in sorted(slots.get(subject.index, ()))]
            if not results or not all(results):
                continue
            try:
                molecules = self._molecules(subject, method)
            except Unsuitable:
                continue
            expected = {Slot.of(subject.index, number) for number in range(len(molecules))}
            if slots[subject.index] == expected and all(map(self._is_of, molecules, results)):
                yield from (structure.index for some in results for structure, _ in some)

    def _molecules(self, subject: Structure, method: Method) -> list[Structure]:
        """What each of the subject's studies is about."""
        if method.name == "search":
            return [compound.template for compound in stereoisomers(subject, self.settings)]
        return [checked_subject(subject, self.settings)] * len(method.studies(subject))

    def _is_of(self, molecule: Structure, results: list[Record]) -> bool:
        if not is_same_input(results[0].structure, molecule):
            return False
        start = replace(molecule, positions=results[0].positions, parent=molecule.index)
        [given] = checked([start], self.model, self.settings)
        succeeded = any(outcome.status.is_success for _, outcome in results)
        return succeeded and not given.rejection and all(_holds(r, given, SCANNED) for r in results)


def _holds(record: Record, given: Structure, meant: frozenset[str] = frozenset()) -> bool:
    """Whether this is a result of the structure as it is read and checked today."""
    stored, outcome = record
    was_rejected = outcome.status is Status.REJECTED
    if not is_same_input(stored, given) or was_rejected != bool(given.rejection):
        return False
    return was_rejected or (
        (stored.charge, stored.spin) == (given.charge, given.spin)
        and set(record.flags) - STILL_TRUE - meant == set(given.flags)
        and not lacks_rotors(record)
    )


def _held(structure: Structure) -> bytes:
    return encode([structure.fixed, structure.constraints])
