"""The engine's side of a call: the model that it gets, and the batch that it may share."""

import copy
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch

from autobatch.batching.kinds import Candidate
from autobatch.core.events import Event, Notice, Stage, Step
from autobatch.core.results import Outcome
from autobatch.core.settings import Settings
from autobatch.core.start import Start
from autobatch.core.structures import Floats
from autobatch.device.meter import Pass
from autobatch.engine.local import LocalEngine
from autobatch.engine.protocol import WAIT, Plan, Work
from autobatch.engine.warm.connection import Returned
from autobatch.potentials.entry import Model
from autobatch.potentials.models import FLOAT32_FMAX

MAX_IDLE_MODELS = 3
"""So many stay loaded while no call uses them."""

_FOR_THE_CHECKS = ("charge", "spin", "ignore_charge", "freeze", "freeze_element", "release")
_ALREADY_APPLIED = ("model", "weights", *_FOR_THE_CHECKS, "reprobe")
"""The settings that have gone into the loaded model, the structures or the call's budget."""


@dataclass(eq=False)
class LoadedModel:
    engine: LocalEngine
    notices: list[Notice] = field(default_factory=list)
    """What loading had to say. Every call gets them, as it would by itself."""

    def load(self) -> Iterator[Event]:
        if self.engine.loaded is not None:
            with self.engine.meter.span("load"):
                yield from self.notices
            return
        self.notices.clear()
        for event in self.engine.load():
            if isinstance(event, Notice):
                self.notices.append(event)
            yield event

    @contextmanager
    def working_for(self, *accounts: dict[str, Pass]) -> Iterator[None]:
        """Make its card the current one, and add what is measured to each call's passes."""
        meter, device = self.engine.meter, self.engine.device
        meter.passes = {}
        with torch.cuda.device(device if device.type == "cuda" else -1):
            yield
        for passes in accounts:
            _add(meter.passes, passes)


class LoadedModels:
    def __init__(self) -> None:
        self._kept: dict[Hashable, LoadedModel] = {}
        """The one that was asked for last comes last."""

    def find(self, model: Model, settings: Settings, busy: Collection[LoadedModel]) -> LoadedModel:
        key = _identity(model, settings)
        if (shared := self._kept.pop(key, None)) is None:
            self._evict(busy)
            shared = LoadedModel(LocalEngine(model, settings))
        self._kept[key] = shared
        return shared

    def rest(self) -> None:
        """Leave the devices to other programs, and keep the models."""
        self._release()
        for shared in self._kept.values():
            shared.engine.rest()

    def _release(self) -> None:
        engines = [shared.engine for shared in self._kept.values()]
        for memory in {engine.device: engine.meter.memory for engine in engines}.values():
            memory.release()

    def _evict(self, busy: Collection[LoadedModel]) -> None:
        self._release()
        idle = [key for key, shared in self._kept.items() if shared not in busy]
        for place, key in enumerate(idle):
            memory = self._kept[key].engine.meter.memory
            if len(idle) - place > MAX_IDLE_MODELS or memory.free() < memory.total() / 2:
                self._kept.pop(key).engine.close()


def _identity(model: Model, settings: Settings) -> Hashable:
    """Return all that a loader looks at. A checkpoint that has been written to is another."""
    file = model.weights and model.weights.stat()
    version = file and (file.st_dev, file.st_ino, file.st_size, file.st_ctime_ns)
    precision = settings.precision, settings.fmax < FLOAT32_FMAX, settings.max_steps == 0
    return replace(model, weights=None), version, settings.device, precision


def _add(measured: dict[str, Pass], totals: dict[str, Pass]) -> None:
    for name, part in measured.items():
        total = totals.setdefault(name, Pass(name, part.memory))
        total.seconds += part.seconds
        total.peak_bytes = max(total.peak_bytes, part.peak_bytes)
        total.added_bytes = max(total.added_bytes, part.added_bytes)
        _add(part.parts, total.parts)


class Call:
    """Its methods are the `Engine`'s, on a model that others use too."""

    def __init__(self, shared: LoadedModel, settings: Settings, outbox: SimpleQueue[Any]) -> None:
        self.shared, self.outbox = shared, outbox
        self.plan = Plan(shared.engine.model, settings)
        self.passes: dict[str, Pass] = {}
        self.queue: deque[tuple[int, Candidate]] = deque()
        self.admitted: dict[Start, int] = {}
        """Each start has the number by which the call knows it."""
        self._is_waiting = self._is_prepared = False
        self._sized = self._evaluated = self._in_flight = 0
        self._finished: list[tuple[int, Outcome]] = []

    def start(self) -> Stage[Any]:
        return (yield from self.shared.engine.started()).model

    def size(self, starts: Sequence[Start], settings: Settings) -> Stage[tuple[Floats, ...]]:
        yield from ()
        engine, self._sized = self.shared.engine, self._sized + 1
        name = "passes" if self._is_prepared else f"pass {self._sized}"
        with engine.meter.span("scale"), engine.meter.span(name):
            return engine.size(starts, settings)

    def prepare(self, plan: Plan) -> Iterator[Event]:
        yield from self._adopt(plan)
        yield from self.shared.engine.prepare(self.plan)

    def estimate(self, plan: Plan) -> Stage[dict[str, Any]]:
        yield from self._adopt(plan)
        return (yield from self.shared.engine.estimate(self.plan))

    def _adopt(self, plan: Plan) -> Iterator[Event]:
        if self._is_prepared:
            self.plan.kinds = plan.kinds  # a source that is read only once may bring a new one
            return
        self.plan, self._is_prepared = plan, True
        yield from self.shared.load()
        memory = self.shared.engine.meter.memory
        if memory.recovers:  # what other calls' batches left in the cache would pass for taken
            memory.release()

    def statistics(self) -> dict[str, Any]:
        engine = self.shared.engine
        engine.meter.passes = self.passes
        return engine.statistics(self.plan)

    def record(self, step: Step) -> None:
        """Take its part of a step, and answer the call if that is waiting."""
        sound = sum(start.structure.rejection is None for start in self.admitted)
        self._evaluated += min(step.evaluated, sound)
        own = [result for result in step.finished if result.start in self.admitted]
        self._finished += [(self.admitted.pop(start), outcome) for start, outcome in own]
        self._in_flight = min(step.in_flight, len(self.admitted))
        self._answer()

    def relax(self, newcomers: list[tuple[int, Candidate]]) -> None:
        """Queue these, and answer after a step. The batch goes on while the call journals."""
        self.queue += newcomers
        self._is_waiting = True
        if self._finished or self._evaluated:
            self._answer()

    def _answer(self) -> None:
        if self._is_waiting:
            progress = self._finished, self._in_flight, self._evaluated
            self.outbox.put(Returned(progress, None if self.has_work else self.statistics()))
            self._is_waiting, self._finished, self._evaluated = False, [], 0

    @property
    def batch_key(self) -> tuple[LoadedModel, Settings]:
        """It is equal for calls that can share a scheduler."""
        defaults = {name: getattr(Settings, name) for name in _ALREADY_APPLIED}
        trajectory = self.plan.settings.trajectory and Path()
        return self.shared, replace(self.plan.settings, trajectory=trajectory, **defaults)

    @property
    def has_work(self) -> bool:
        return bool(self.queue or self.admitted)


class SharedBatch:
    """One scheduler, fed by several calls in turn. It lasts until it runs empty."""

    def __init__(self, first: Call) -> None:
        self.calls, self._shared = deque([first]), first.shared
        self._plan = copy.deepcopy(first.plan)
        self._abandoned: set[Start] = set()
        self._steps = self._shared.engine.relax(self._plan, self._work(), self._abandoned)

    def leave(self, call: Call) -> None:
        self.calls.remove(call)
        self._abandoned.update(call.admitted)

    def step(self) -> bool:
        """Take a step, or return False if there is nothing left to do."""
        budget, calls = self._plan.budget, [call for call in self.calls if call.has_work]
        # Each call found its limits for the room that the card had then, and the tightest suit all.
        limits = [each for call in calls for each in call.plan.budget.limits.items()]
        budget.limits |= dict(sorted(limits, reverse=True))
        budget.card_fraction = sum(call.plan.budget.card_fraction for call in calls)
        shrinks, meter = budget.shrinks, self._shared.engine.meter
        with self._shared.working_for(*(call.passes for call in calls)), meter.span("relax"):
            step = next(self._steps, None)
        if step is None:
            return False
        for call in calls:
            call.plan.budget.shrinks += budget.shrinks - shrinks
            call.record(step)
        return True

    def _work(self) -> Work:
        """Take a start from each call in turn, so that a small call never waits for a large one."""
        while True:
            if (call := next((call for call in self.calls if call.queue), None)) is None:
                yield WAIT
                continue
            self.calls.rotate(-1 - self.calls.index(call))
            number, candidate = call.queue.popleft()
            call.admitted[candidate.start] = number
            yield candidate
