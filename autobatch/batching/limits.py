"""The most that a batch may cost: from an option, a guess where little is at stake, or a probe."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from autobatch.batching.kinds import Candidate, Kind
from autobatch.batching.probe import MARGIN, Bounds, Probe, Stop, budget_from, grow
from autobatch.batching.store import ProbeStore
from autobatch.core.errors import NoStressError, one_line
from autobatch.core.events import Notice, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure, water
from autobatch.device.meter import Meter

MAX_UNPROBED = 3
"""So few structures are not worth a probe."""
HOST_SATURATION = 10_000
"""Edges with which a CPU is as busy as it gets, so that a larger batch gains nothing."""

type Ends = dict[str, list[Candidate]]
"""The smallest and the largest structures, from which the two probes start."""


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
    store: Callable[[], ProbeStore]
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
                costs = [candidates[0].cost for candidates in ends.values()]
                self.recalled = self.store().around(min(costs), max(costs), kind.cost, self._room())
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
        self.store().add(self.probes, room, kind.cost, afresh=bool(self.settings.reprobe))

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
