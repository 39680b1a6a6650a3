"""The most that a batch may cost: from an option, a guess where little is at stake, or a probe.

Probes are kept in the user's cache, so that later jobs need not repeat them.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from autobatch.batching.kinds import Candidate, Kind
from autobatch.batching.probe import GROWTH, MARGIN, Bounds, Probe, Stop, Trial, budget_from, grow
from autobatch.core.cache import recall, remember
from autobatch.core.errors import NoStressError, one_line
from autobatch.core.events import Notice, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure, water
from autobatch.device.meter import Meter

FORMAT = [*Probe.__annotations__, *Trial.__annotations__, *Stop]
"""It is part of the key, so that an entry of another shape is never read."""
MAX_STORED_PROBES = 24

MAX_UNPROBED = 3
"""So few structures are not worth a probe."""
HOST_SATURATION = 10_000
"""Edges with which a CPU is as busy as it gets, so that a larger batch gains nothing."""

type Ends = dict[str, list[Candidate]]
"""The smallest and the largest structures, from which the two probes start."""


class StoredProbe(NamedTuple):
    probe: Probe
    room: int
    """The bytes that it could use."""
    job: float
    """The cost of all the structures of its kind."""


@dataclass
class LimitSearch:
    """Finds the limit for one kind of structure."""

    trial: Callable[[Structure, int], None]
    """Evaluates and steps that many copies."""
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
        """There are none if the job is not worth a probe."""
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
            trials, stop = [Trial(**each) for each in fields["rungs"]], Stop(fields["stopped_by"])
            probe = replace(Probe(**fields), rungs=trials, stopped_by=stop)
            stored.append(StoredProbe(probe, room, job))
        return stored
