"""The most that a batch may cost: from an option, a guess where little is at stake, or a probe.

A probe grows real batches. It is kept in the user's cache, so that later jobs need not repeat it.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from autobatch.batching.kinds import Candidate, Kind
from autobatch.core.cache import recall, remember
from autobatch.core.errors import NoStressError, one_line
from autobatch.core.events import Notice, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure, water
from autobatch.device.memory import is_out_of_memory, unpin
from autobatch.device.meter import Meter

GROWTH = 1.6
MARGIN = 0.85
"""The part of a proven size that is used; the rest is for fragmentation and for folding."""
GAIN = 1.03
"""What counts as a rise in throughput."""
HOST_SECONDS = 1.0, 4.0
"""The range of what a probe may take on a CPU; within it, 1.5% of the job's expected time."""

MAX_STORED_PROBES = 24

MAX_UNPROBED = 3
"""So few structures are not worth a probe."""
HOST_SATURATION = 10_000
"""Edges with which a CPU is as busy as it gets, so that a larger batch gains nothing."""

type Ends = dict[str, list[Candidate]]
"""The smallest and the largest structures, from which the two probes start."""


class Stop(StrEnum):
    OUT_OF_MEMORY = "out of memory"
    LIMIT = "memory limit"
    JOB = "size of the job"
    THROUGHPUT = "throughput is level"
    TIME = "time allowed"
    ERROR = "error"


@dataclass
class ProbeBatch:
    structures: int
    scaler: float
    fits: bool = False
    seconds: float = 0.0
    peak_bytes: int = 0
    added_bytes: int = 0


@dataclass
class Probe:
    """Trials of ever more copies of one structure. The JSON report has it under these names."""

    kind: str
    start: str
    index: int
    """The place of the structure in its input."""
    cost: float
    rungs: list[ProbeBatch] = field(default_factory=list)
    stopped_by: Stop = Stop.ERROR
    ceiling: float | None = None
    """The largest batch that memory allows, in the scaler's unit; None if no trial fitted."""
    enough: float | None = None
    """The batch beyond which throughput gains nothing, where the probe found one."""
    reserved_bytes_before: int = 0
    reserved_bytes_after: int = 0
    free_bytes_after: int = 0


@dataclass(frozen=True)
class Bounds:
    copies: int
    """The most that the job holds."""
    bytes: int
    work: float
    """The scaler summed over all the evaluations that the job is expected to take."""


def grow(probe: Probe, evaluate: Callable[[int], None], bounds: Bounds, meter: Meter) -> None:
    """Call `evaluate` with ever more copies, and fill in `probe`.

    On every exit the cache is released, and only once nothing points into it: a card that torch
    keeps full leaves Warp unable to allocate even a few bytes.
    """
    memory = meter.memory
    probe.reserved_bytes_before = memory.reserved()
    try:
        probe.stopped_by = _run_trials(probe, evaluate, bounds, meter)
    except BaseException as error:
        unpin(error)
        if not is_out_of_memory(error):
            raise
        probe.stopped_by = Stop.OUT_OF_MEMORY
    finally:
        memory.release()
        probe.reserved_bytes_after, probe.free_bytes_after = memory.reserved(), memory.free()
    _conclude(probe, bounds.bytes)


def _run_trials(
    probe: Probe, evaluate: Callable[[int], None], bounds: Bounds, meter: Meter
) -> Stop:
    baseline, copies = meter.memory.used(), 1
    while True:
        trial = ProbeBatch(copies, copies * probe.cost)
        probe.rungs.append(trial)
        start = time.perf_counter()
        try:
            with meter.aside() as measured:
                evaluate(copies)
        finally:
            trial.seconds, trial.peak_bytes = time.perf_counter() - start, measured.peak_bytes
            trial.added_bytes = max(measured.peak_bytes - baseline, 0)
        trial.fits = trial.added_bytes <= bounds.bytes
        if not trial.fits:
            return Stop.LIMIT
        if copies >= bounds.copies:
            return Stop.JOB
        copies = min(max(round(copies * GROWTH), copies + 1), bounds.copies)
        if not meter.memory.recovers and (stop := _host_stop(probe.rungs, copies, bounds)):
            return stop


def _host_stop(trials: list[ProbeBatch], copies: int, bounds: Bounds) -> Stop | None:
    """The host must not run out of memory, and gains nothing from a batch beyond its caches."""
    last = trials[-1]
    growth = copies / last.structures
    if last.added_bytes * growth > MARGIN * bounds.bytes:
        return Stop.LIMIT
    rates = [trial.scaler / trial.seconds for trial in trials]
    if len(rates) > 2 and max(rates[-2:]) < GAIN * max(rates[:-2]):
        return Stop.THROUGHPUT
    spent = sum(trial.seconds for trial in trials) + last.seconds * growth
    allowed = min(max(0.015 * bounds.work / max(rates), HOST_SECONDS[0]), HOST_SECONDS[1])
    return Stop.TIME if spent > allowed else None


def _conclude(probe: Probe, limit: int) -> None:
    fitted = [trial for trial in probe.rungs if trial.fits]
    if not fitted:
        return
    top = fitted[-1]
    if not probe.rungs[-1].fits:
        probe.ceiling = MARGIN * top.scaler
    else:
        probe.ceiling = MARGIN * top.scaler * limit / max(top.added_bytes, 2**20)
    if probe.stopped_by in (Stop.THROUGHPUT, Stop.TIME):
        probe.enough = top.scaler * GROWTH


def budget_from(probes: list[Probe]) -> float | None:
    """Return a budget within every probe's memory, and no larger than throughput asks for."""
    ceilings = [probe.ceiling for probe in probes if probe.ceiling is not None]
    enough = max((probe.enough for probe in probes if probe.enough is not None), default=math.inf)
    return min(*ceilings, enough) if ceilings else None


FORMAT = [*Probe.__annotations__, *ProbeBatch.__annotations__, *Stop]
"""It is part of the key, so that an entry of another shape is never read."""


class StoredProbe(NamedTuple):
    probe: Probe
    room: int
    """The bytes that it could use."""
    job: float
    """The cost of all the structures of its kind."""


@dataclass
class LimitSearch:
    trial: Callable[[Structure, int], None]
    """The function that evaluates and steps so many copies."""
    settings: Settings
    meter: Meter
    units_per_edge: float
    edge_bytes: int
    """A generous guess at the memory of one edge."""
    cache_edges: int
    """The edges that fill a CPU's caches."""
    key: Callable[[], dict[str, Any]]
    """All else that a batch's memory depends on, under which the probes are kept."""
    probes: list[Probe] = field(default_factory=list)
    recalled: list[Probe] = field(default_factory=list)
    """Earlier jobs' probes, in place of `probes`."""

    def fraction_needed(self, kind: Kind) -> float:
        """The most of the device's memory that the batches of this kind can take."""
        edges = min(kind.cost, self.settings.max_scaler or math.inf) / self.units_per_edge
        needed = min(edges * self.edge_bytes, self.settings.memory_limit or math.inf)
        return needed / self.meter.memory.total()

    def limit_for(self, kind: Kind) -> Stage[float]:
        if self.settings.max_scaler is not None:
            ceiling = self._guess() if self.settings.memory_limit else math.inf
            return min(self.settings.max_scaler, ceiling)
        if ends := self._ends(kind):
            if not self.settings.reprobe:
                self.recalled = self._recall([each[0].cost for each in ends.values()], kind.cost)
            if not self.recalled:
                yield from self._probe_both(kind, ends)
        return self._limit(self.recalled or self.probes)

    def _room(self) -> int:
        """Return the bytes that batches can have now, with what torch has cached on a card."""
        memory = self.meter.memory
        room = memory.free() + (memory.reserved() - memory.used() if memory.recovers else 0)
        return max(min(room, self.settings.memory_limit or room), 1)

    def _guess(self) -> float:
        edges = MARGIN * self._room() / self.edge_bytes
        edges = edges if self.meter.memory.recovers else min(edges, HOST_SATURATION)
        return edges * self.units_per_edge

    def _ends(self, kind: Kind) -> Ends:
        """Return the structures to probe with, or None if the job is not worth a probe."""
        recovers, guess = self.meter.memory.recovers, self._guess()
        if kind.count <= MAX_UNPROBED or (recovers and kind.cost < guess / 4):
            return {}
        ends = {"smallest": kind.smallest, "largest": kind.largest}
        if kind.smallest[0].cost == kind.largest[0].cost:
            del ends["largest"]
        # The host is never led out of memory, not even by a first trial.
        safe = {end: [c for c in ends[end] if recovers or c.cost <= guess] for end in ends}
        return {end: candidates for end, candidates in safe.items() if candidates}

    def _limit(self, probes: list[Probe]) -> float:
        limit = budget_from(probes) or self._guess()
        bounded = any(probe.stopped_by in (Stop.LIMIT, Stop.OUT_OF_MEMORY) for probe in probes)
        if bounded or self.meter.memory.recovers:
            return limit
        # On a busy CPU a probe's time is up after a trial or two, which proves nothing.
        return max(limit, min(self.cache_edges * self.units_per_edge, self._guess()))

    def _probe_both(self, kind: Kind, ends: Ends) -> Stage[None]:
        yield Waiting(f"Probing the batch size for {kind.name}")
        # First calls are paid for here, or they would pass for a first trial's time and memory.
        with self.meter.aside(), suppress(Exception):  # a real fault shows again in the loop
            self.trial(water(), 1)
        self.meter.memory.release()
        room = self._room()
        for end, candidates in ends.items():
            yield from self._probe(kind, end, candidates, room)
        self._remember(room, kind.cost)

    def _probe(
        self, kind: Kind, end: str, candidates: Sequence[Candidate], room: int
    ) -> Stage[None]:
        """Probe with the first of `candidates` that can be evaluated. The loop fails the others."""
        problem, work = None, kind.cost * kind.typical_evaluations(self.settings)
        for candidate in candidates:
            structure, cost = candidate.structure, candidate.cost
            bounds = Bounds(max(min(kind.count, int(kind.cost / cost)), 1), room, work)
            self.probes.append(probe := Probe(kind.name, end, structure.index, cost))
            try:
                grow(probe, partial(self.trial, structure), bounds, self.meter)
            except NoStressError:
                raise
            except Exception as error:
                problem = one_line(error)
            if probe.ceiling is not None:
                return
        if problem:
            yield Notice(f"the probe could not evaluate the {end} structures ({problem})")

    def _recall(self, wanted: list[float], job: float) -> list[Probe]:
        """The nearest stored probes that enclose these costs, scaled to the room that there is."""
        stored, room = self._stored(), self._room()
        costs = [each.probe.cost for each in stored]
        low = max((cost for cost in costs if cost <= min(wanted)), default=-math.inf)
        high = min((cost for cost in costs if cost >= max(wanted)), default=math.inf)
        near = [each for each in stored if low <= each.probe.cost <= high]
        # A probe that ended at the size of its job says little of a batch far beyond that.
        reaches = any(e.probe.stopped_by is not Stop.JOB or job <= GROWTH * e.job for e in near)
        if not (math.isfinite(high - low) and reaches):
            return []
        return [replace(p, ceiling=(p.ceiling or 0.0) * room / then) for p, then, _ in near]

    def _remember(self, room: int, job: float) -> None:
        new = {p.cost: p for p in self.probes if p.ceiling and p.stopped_by is not Stop.ERROR}
        old = [] if self.settings.reprobe else self._stored()
        rows = [[asdict(probe), *rest] for probe, *rest in old if probe.cost not in new]
        rows += [[asdict(probe), room, job] for probe in new.values()]
        remember("budgets", [FORMAT, self.key()], rows[-MAX_STORED_PROBES:])

    def _stored(self) -> list[StoredProbe]:
        stored = []
        for fields, room, job in recall("budgets", [FORMAT, self.key()]) or []:
            trials, stop = (
                [ProbeBatch(**each) for each in fields["rungs"]],
                Stop(fields["stopped_by"]),
            )
            probe = replace(Probe(**fields), rungs=trials, stopped_by=stop)
            stored.append(StoredProbe(probe, room, job))
        return stored
