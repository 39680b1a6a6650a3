"""The most that a batch may cost: from a flag, a guess where little is at stake, or a probe."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from autobatch.batching.kinds import Candidate, Kind
from autobatch.batching.probe import MARGIN, Bounds, Probe, Stop, budget_from, climb
from autobatch.batching.store import StoredLadders
from autobatch.core.errors import NoStressError, one_line
from autobatch.core.events import Notice, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure, water
from autobatch.device.meter import Meter
from autobatch.device.sharing import CardShare, wait_for

FEW = 3
"""Structures that are not worth a probe."""
HOST_SATURATION = 10_000
"""Edges with which a CPU is as busy as it gets, so that a larger batch gains nothing."""

type Ends = dict[str, list[Candidate]]
"""The structures from which each ladder may start."""


@dataclass
class LimitSearch:
    """For one kind of structure."""

    trial: Callable[[Structure, int], None]
    """Evaluates and steps that many copies."""
    settings: Settings
    meter: Meter
    share: CardShare
    units_per_edge: float
    edge_bytes: int
    """A generous guess."""
    cache_edges: int
    """Those that fill a CPU's caches."""
    stored: Callable[[], StoredLadders] | None
    """None to measure, and leave no trace."""
    probes: list[Probe] = field(default_factory=list)
    recalled: list[Probe] = field(default_factory=list)
    """Earlier jobs' ladders, in place of `probes`."""
    room: int = 1
    """The bytes that the limit is for."""
    others: int = 0
    """The other jobs on the card at that time."""

    def limit_for(self, kind: Kind) -> Stage[float]:
        self._look_around()
        if self.settings.max_scaler is not None:
            ceiling = self._guess() if self.settings.memory_limit else self.settings.max_scaler
            return min(self.settings.max_scaler, ceiling)
        if ends := self._ends(kind):
            try:
                if not self._recall(kind, ends):
                    yield from self._probe_in_turn(kind, ends)
            finally:
                self.share.turn.release()
        return self._limit(self.recalled or self.probes)

    def _look_around(self) -> None:
        self.others, resident = self.share.claim(), self.meter.memory.used()
        self.room = self.share.room(resident, self.settings.memory_limit, self.others)
        if self.others:
            self.share.give_way()

    def _guess(self) -> float:
        edges = MARGIN * self.room / self.edge_bytes
        edges = edges if self.meter.memory.recovers else min(edges, HOST_SATURATION)
        return edges * self.units_per_edge

    def _ends(self, kind: Kind) -> Ends:
        """None of them if the job is not worth a probe."""
        recovers, guess = self.meter.memory.recovers, self._guess()
        if kind.count <= FEW or (recovers and kind.cost < guess / 4):
            return {}
        ends = {"smallest": kind.smallest, "largest": kind.largest}
        if kind.smallest[0].cost == kind.largest[0].cost:
            del ends["largest"]
        # The host is never led out of memory, not even by a first rung.
        safe = {end: [c for c in ends[end] if recovers or c.cost <= guess] for end in ends}
        return {end: candidates for end, candidates in safe.items() if candidates}

    def _recall(self, kind: Kind, ends: Ends) -> bool:
        if self.stored is not None and not self.settings.reprobe:
            costs = [candidates[0].cost for candidates in ends.values()]
            self.recalled = self.stored().around(min(costs), max(costs), kind.cost, self.room)
        return bool(self.recalled)

    def _probe_in_turn(self, kind: Kind, ends: Ends) -> Stage[None]:
        if self.meter.memory.recovers:
            if not self.share.turn.acquire():
                yield Waiting("Waiting for another job's probe of this card")
                wait_for(self.share.turn.acquire)
            self._look_around()
            if self._recall(kind, ends):  # from the job that was waited for
                return
        yield Waiting(f"Probing the batch size for {kind.name}")
        self._warm_up()
        self._look_around()
        for start, candidates in ends.items():
            yield from self._probe(kind, start, candidates)
        if self.stored is not None:
            self.stored().add(self.probes, self.room, kind.cost, bool(self.settings.reprobe))

    def _limit(self, probes: list[Probe]) -> float:
        limit = budget_from(probes) or self._guess()
        bounded = any(probe.stopped_by in (Stop.LIMIT, Stop.OUT_OF_MEMORY) for probe in probes)
        if bounded or self.meter.memory.recovers:
            return limit
        # On a busy CPU a ladder's time is up after a rung or two, which proves nothing.
        return max(limit, min(self.cache_edges * self.units_per_edge, self._guess()))

    def _probe(self, kind: Kind, start: str, candidates: Sequence[Candidate]) -> Stage[None]:
        """Climb from the first of `candidates` that can be evaluated. The loop fails the others."""
        problem = None
        for structure, cost in candidates:
            copies = max(min(kind.count, int(kind.cost / cost)), 1)
            work = kind.cost * kind.typical_evaluations(self.settings)
            bounds = Bounds(copies, self.room, work, shared=self.others > 0)
            self.probes.append(probe := Probe(kind.name, start, structure.input_index, cost))
            try:
                climb(probe, partial(self.trial, structure), bounds, self.meter)
            except NoStressError:
                raise
            except Exception as error:
                problem = one_line(error)
            if probe.ceiling is not None:
                return
        if problem:
            yield Notice(f"the probe could not evaluate the {start} structures ({problem})")

    def _warm_up(self) -> None:
        """Pay for first calls, which would pass for a first rung's time and memory."""
        with self.meter.aside(), suppress(Exception):  # a real fault shows again in the loop
            self.trial(water(), 1)
        self.meter.memory.release()
