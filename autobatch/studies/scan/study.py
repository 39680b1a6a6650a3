"""One relaxed scan: its rounds, what counts as a point of it, and its results."""

from dataclasses import replace
from functools import cached_property

from autobatch.chem.checks import changes
from autobatch.chem.constraints.internal_coordinates import KINDS, MET
from autobatch.chem.names import formula_of, name_of
from autobatch.chem.units import KCAL
from autobatch.core.flags import (
    BONDS_CHANGED,
    CHANGES_UNKNOWN,
    OUT_OF_REACH,
    SCAN_JUMP,
    SEPARATED,
    STEREO_CHANGED,
)
from autobatch.core.result_keys import (
    CHANGES,
    GROUP,
    LOWER_BOUND,
    RELATIVE_ENERGY,
    SCAN,
    SCAN_VALUE,
    TOTAL_EVALUATIONS,
)
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.structures import StopRule, Structure
from autobatch.studies.scan.coordinate import ScannedCoordinate, ScanPoint
from autobatch.studies.scan.options import Grid
from autobatch.studies.scan.restarts import Restart, Restarts

MOST_STRAIN = 85 * KCAL
"""Of a ring, above the lowest point. It is what breaking a C–C bond takes."""
MOST_STARTS = 20
"""For each point of the grid."""
ROTAMER_MARGIN, MOST_EVALUATIONS = 1 * KCAL, 10**6
"""A start in another valley is given up if it is unlikely to come this near to its point.
--max-steps is its only other bound."""
UNSETTLED = (
    "the scan ran out of restarts while a lower valley might still reach this point; "
    "scan the lowest conformer of `relax search`, or a narrower range"
)

_RESTART = "relax_restart"
_REACTIONS = {BONDS_CHANGED, STEREO_CHANGED}
_OF_ONE_STEP = _REACTIONS | {SEPARATED, CHANGES_UNKNOWN}
"""The flags that compare a result with its start, where the input is what matters."""


class RelaxedScan:
    def __init__(self, coordinate: ScannedCoordinate, grid: Grid, settings: Settings) -> None:
        self._coordinate, self._grid = coordinate, grid
        self._gives_up = not settings.ensure_minimum
        self._starts = self._evaluations = 0
        self._images: dict[int, Record] = {}
        self._failures: dict[int, Record] = {}
        self._limits: dict[int, str] = {}
        """Why a ring goes no further than the place before."""

    @cached_property
    def _restarts(self) -> Restarts:
        return Restarts(self._coordinate, self._grid)

    @property
    def _is_spent(self) -> bool:
        return self._starts >= MOST_STARTS * max(len(self._grid.values), 10)

    def propose(self) -> list[Structure]:
        restarts, starts = self._restarts, []
        due = {} if self._is_spent else restarts.due()
        for restart, positions in (due or restarts.mirror_images()).items():
            start = self._coordinate.start(positions, restarts.envelope.values[restart.place])
            start.data[_RESTART] = list(map(int, restart))
            if restart.seeks_another_valley and self._gives_up:
                ceiling = restarts.envelope.lowest[restart.place].energy + ROTAMER_MARGIN
                start.stop = StopRule(MOST_EVALUATIONS, ceiling)
            starts.append(start)
        return starts

    def learn(self, records: list[Record]) -> None:
        found = []
        for raw in records:
            restart, point = Restart(*raw.structure.data.pop(_RESTART)), None
            record, faults = self._beside_input(raw)
            if self._restarts.envelope.original(restart.place) != restart.place:
                self._images[restart.place] = record
            elif limit := self._limit_of_ring(restart, raw):
                self._limits[restart.place] = limit
            elif (point := self._point(restart.place, record, faults)) is None:
                self._failures.setdefault(restart.place, record)
            found.append((restart, point))
            self._starts += 1
            self._evaluations += record.outcome.evaluations
        self._restarts.take(found)

    def _beside_input(self, record: Record) -> tuple[Record, int]:
        """With the flags for how it differs from the input, and the number of those changes."""
        (structure, ended), coordinate = record, self._coordinate
        kept = tuple(flag for flag in record.flags if flag not in _OF_ONE_STEP)
        keys = {name: value for name, value in ended.keys.items() if name != CHANGES}
        outcome, faults = replace(ended, flags=(), keys=keys), 0
        if outcome.energy is not None:
            outcome.positions = record.positions
            twisted = coordinate.atoms[1:3] if coordinate.is_torsion else ()
            faults = changes.flag_one(Record(coordinate.subject, outcome), twisted)
        return Record(replace(structure, flags=kept), outcome), faults

    def _limit_of_ring(self, restart: Restart, record: Record) -> str | None:
        energy, known = record.outcome.energy, self._restarts.envelope.lowest.values()
        if not self._coordinate.in_ring or restart.source < 0 or energy is None:
            return None
        if restart.seeks_another_valley:
            return None
        if _REACTIONS.intersection(record.flags):
            return f"gives way ({record.outcome.keys[CHANGES]})"
        is_strained = energy > min(point.energy for point in known) + MOST_STRAIN
        return f"is strained by over {MOST_STRAIN / KCAL:.0f} kcal/mol" if is_strained else None

    def _point(self, place: int, record: Record, faults: int) -> ScanPoint | None:
        coordinate, positions, outcome = self._coordinate, record.positions, record.outcome
        value = self._restarts.envelope.values[place]
        if outcome.status is Status.FAILED or outcome.energy is None or outcome.forces is None:
            return None
        if not outcome.status.is_success:
            lacking = coordinate.between(value, coordinate.value_in(positions))
            if abs(lacking) > 2 * MET:
                return None
        slope = coordinate.slope(positions, outcome.forces)
        return ScanPoint(record, self._starts, positions, outcome.energy, value, slope, faults)

    def results(self) -> list[Record]:
        envelope, places = self._restarts.envelope, range(len(self._grid.values))
        atoms = ",".join(str(atom + 1) for atom in self._coordinate.atoms)
        shared = {GROUP: 1, SCAN: atoms, TOTAL_EVALUATIONS: self._evaluations}
        failures = list(self._failures.values())
        if not envelope.lowest and all(f.outcome.energy is None for f in failures):
            subject = replace(failures[0].structure, positions=self._coordinate.subject.positions)
            return [Record(subject, replace(failures[0].outcome, keys=shared))]
        jumps = {place for pair in self._restarts.jumps() for place in pair}
        unsettled = {restart.place for restart in self._restarts.due()} if self._is_spent else ()
        if envelope.lowest and (jumps or envelope.misses_its_top()):
            shared[LOWER_BOUND] = True
        records = [self._result(place) for place in places]
        energies = {k: records[k].outcome.energy for k in places if envelope.at(k)}
        lowest = min((energy for energy in energies.values() if energy is not None), default=0.0)
        for place, (_, outcome) in enumerate(records):
            outcome.keys |= shared | {SCAN_VALUE: float(self._grid.values[place])}
            outcome.flags += (SCAN_JUMP,) * (envelope.original(place) in jumps)
            if envelope.original(place) in unsettled and outcome.status.is_success:
                outcome.status, outcome.reason = Status.UNCONVERGED, UNSETTLED
            if (energy := energies.get(place)) is not None:
                outcome.keys[RELATIVE_ENERGY] = round((energy - lowest) / KCAL, 6)
        return records

    def _result(self, place: int) -> Record:
        envelope = self._restarts.envelope
        point, original = envelope.lowest.get(place), envelope.original(place)
        if record := point.record if point else self._images.get(place, self._failures.get(place)):
            return record
        subject, value = self._coordinate.subject, envelope.values[place]
        unmoved = self._coordinate.start(subject.positions, value)
        if failure := self._failures.get(original):
            return Record(unmoved, Outcome(Status.FAILED, failure.outcome.reason))
        cause = "cannot be relaxed on the way there"
        if self._limits:
            limit = envelope.nearest(envelope.values[original], list(self._limits))
            cause = f"{self._limits[limit]} at {self._shown(limit)}"
        reason = f"its ring {cause}; keep within its reach with --from and --to"
        return Record(unmoved, Outcome(Status.REJECTED, reason, flags=(OUT_OF_REACH,)))

    def _shown(self, place: int) -> str:
        return KINDS[len(self._coordinate.atoms)].shown(self._grid.values[place])

    def summary(self) -> str:
        subject, envelope = self._coordinate.subject, self._restarts.envelope
        count = len(self._grid.values)
        known = sum(envelope.original(place) in envelope.lowest for place in range(count))
        return (
            f"{name_of(subject) or formula_of(subject)}, {self._coordinate.name}: "
            f"{known} of {count} points, {self._evaluations:,} evaluations"
        )
