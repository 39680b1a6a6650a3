"""The loop: admit, evaluate, step, retire.

A card evaluates while the host goes on. So the host then hands on the last step's results and
prepares the next newcomers, in the same thread: another would contend for Python at every launch.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from torch import Tensor

from autobatch.batching.budget import Budget
from autobatch.batching.kinds import Candidate
from autobatch.core.errors import ModelError, one_line
from autobatch.core.events import Step
from autobatch.core.results import Outcome, Status
from autobatch.core.start import Result, Start
from autobatch.core.structures import water
from autobatch.device.batch import Batch, Prediction
from autobatch.device.memory import is_crowded, is_out_of_memory, unpin
from autobatch.device.meter import Meter
from autobatch.engine.evaluator import NO_MEMORY_LEFT, Evaluator
from autobatch.engine.protocol import WAIT, Wait

MAX_POSTPONED = 20
"""Structures in a row that may find the device too full before the job stops."""
MAX_BACKLOG = 1000
"""Results that need no evaluation and may pile up before a step hands them on."""
OPTIMISER_RAISED = (
    "the optimiser raised {} on it, so it keeps its input geometry; "
    "check it and its constraints, or try --coordinates cartesian"
)

type Queue = Iterator[Candidate | Result | Wait]
type Steps[T] = Generator[Step, None, T]


class Task(Protocol):
    """What is done to the structures in flight. It never calls a potential, so a call that fails
    can be split and repeated with nothing to undo."""

    def admit(self, starts: Sequence[Start], tickets: Sequence[int]) -> None: ...

    def prepare(self, starts: Sequence[Start], tickets: Sequence[int]) -> None:
        """Do ahead what it can of admitting these next. Nothing else changes, even if it raises."""

    @property
    def batch(self) -> Batch:
        """The geometries to evaluate next."""

    def step(
        self, energies: Tensor, forces: Tensor, stresses: Tensor | None = None
    ) -> list[tuple[int, Outcome]]:
        """Take in their evaluation, and return the structures that are done, by ticket."""

    def retire(self, tickets: Sequence[int]) -> object:
        """Let structures go before they are done."""


@dataclass(eq=False)
class Group:
    """The structures that share a task. There are several only after one has raised."""

    task: Task
    tickets: set[int] = field(default_factory=set)
    arriving: list[int] = field(default_factory=list)
    """Those of the tickets that the task is still to admit."""


class Scheduler:
    def __init__(
        self,
        evaluator: Evaluator,
        new_task: Callable[[], Task],
        budget: Budget,
        meter: Meter,
        overlapping: bool = False,
    ) -> None:
        """`overlapping` is for a potential that returns before its answer is ready."""
        self._evaluator, self._budget, self._meter = evaluator, budget, meter
        self._new_task, self._overlapping = new_task, overlapping
        self._groups = [Group(new_task())]
        """Newcomers join the first."""
        self._in_flight: dict[int, Candidate] = {}
        self._tickets = count()
        self._waiting: deque[Candidate] = deque()
        self._finished: list[Result] = []
        self._largest_finished = 0.0
        self._evaluated = self._postponed = self._postponed_in_a_row = 0

    def run(
        self, work: Iterable[Candidate | Result | Wait], abandoned: set[Start] | None = None
    ) -> Iterator[Step]:
        """Relax the candidates. Results, which are finished already, are passed through.

        Starts that are put into `abandoned` between steps are dropped, and get no result.
        """
        try:
            yield from self._turns(iter(work), abandoned)
        except BaseException as error:
            if self._finished and not isinstance(error, GeneratorExit):
                yield self._last_step()
            raise
        if self._postponed:
            raise ModelError(
                f"other programs hold most of the device's memory, and {self._postponed:,} "
                "structures did not fit in the rest; free some, or choose another --device"
            )

    def _turns(self, queue: Queue, abandoned: set[Start] | None) -> Steps[None]:
        while self._postponed_in_a_row < MAX_POSTPONED:
            newcomers = [] if self._is_ahead else self._choose(queue)
            if newcomers or self._in_flight:
                yield from self._turn(newcomers, queue)
            elif not self._finished:
                return
            if not self._is_ahead:
                yield self._last_step()
            if abandoned:
                self._drop(abandoned)
                abandoned.clear()
        yield self._last_step()

    @property
    def _is_ahead(self) -> bool:
        """Whether an evaluation is to come, during which the host can do its work."""
        return self._overlapping and bool(self._in_flight)

    def _last_step(self) -> Step:
        step = Step(self._finished, len(self._in_flight), self._evaluated)
        self._finished, self._evaluated = [], 0
        return step

    def _drop(self, starts: set[Start]) -> None:
        self._finished = [r for r in self._finished if r.start not in starts]
        self._waiting = deque(c for c in self._waiting if c.start not in starts)
        tickets = {ticket for ticket, c in self._in_flight.items() if c.start in starts}
        self._withdraw(list(tickets))
        for group in self._groups:
            group.task.retire(list(tickets))
            group.tickets -= tickets
            group.arriving = [ticket for ticket in group.arriving if ticket not in tickets]

    def _choose(self, queue: Queue) -> list[Candidate]:
        chosen, load = [], self._budget.load
        while len(self._finished) < MAX_BACKLOG:
            item = self._waiting.popleft() if self._waiting else next(queue, WAIT)
            if item is WAIT:
                break
            if isinstance(item, Result):
                self._finish(item)
            elif self._budget.admits(share := self._share(item), load):
                chosen.append(item)
                load += share
            else:
                self._waiting.appendleft(item)
                break
        return chosen

    def _turn(self, newcomers: list[Candidate], queue: Queue) -> Steps[None]:
        """Evaluate and step all that is in flight, once."""
        try:
            self._enrol(self._groups[0], newcomers)
            if batches := self._gather():
                yield from self._advance(batches, queue)
            return
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                unpin(error)
            elif _is_device_fault(error):
                raise ModelError(f"the device has failed ({one_line(error)})") from error
            else:
                raise
        self._start_over()

    def _enrol(self, group: Group, candidates: list[Candidate]) -> None:
        if not candidates:
            return
        tickets = [next(self._tickets) for _ in candidates]
        self._in_flight.update(zip(tickets, candidates, strict=True))
        self._budget.add(tickets, [self._share(candidate) for candidate in candidates])
        group.tickets.update(tickets)
        group.arriving += tickets

    def _admit(self, group: Group) -> None:
        tickets, group.arriving = group.arriving, []
        starts = self._starts(tickets)
        with self._meter.span("optimiser"):
            group.task.admit(starts, tickets)

    def _gather(self) -> dict[Group, Batch]:
        self._groups[1:] = [group for group in self._groups[1:] if group.tickets]
        batches = {}
        for group in [group for group in self._groups if group.tickets]:
            with self._isolating_faults(group):
                if group.arriving:
                    self._admit(group)
                batches[group] = group.task.batch
        return batches

    def _advance(self, batches: dict[Group, Batch], queue: Queue) -> Steps[None]:
        parts = list(batches.values())
        batch, start = Batch.join(parts) if parts[1:] else parts[0], time.perf_counter()
        prediction = yield from self._evaluate(batch, queue)
        middle, leaving = time.perf_counter(), []
        with self._meter.span("optimiser"):
            for group, answer in zip(batches, _split(prediction, parts), strict=True):
                with self._isolating_faults(group):
                    done = group.task.step(answer.energies, answer.forces, answer.stresses)
                    group.tickets.difference_update(ticket for ticket, _ in done)
                    leaving += done
        self._budget.after_step(middle - start, time.perf_counter() - middle)
        self._retire(leaving)
        self._evaluated += len(batch)

    def _evaluate(self, batch: Batch, queue: Queue) -> Steps[Prediction]:
        launches, meanwhile = self._evaluator.launches(batch), self._meanwhile(queue)
        while True:
            try:
                next(launches)
            except StopIteration as end:
                return end.value
            yield from meanwhile  # which is spent after the first launch

    def _meanwhile(self, queue: Queue) -> Steps[None]:
        if not self._overlapping:
            return
        yield self._last_step()
        self._enrol(group := self._groups[0], self._choose(queue))
        # Admitting them will raise the same, at a point where the fault can be isolated.
        with self._meter.span("optimiser"), suppress(Exception):
            group.task.prepare(self._starts(group.arriving), group.arriving)

    def _starts(self, tickets: list[int]) -> list[Start]:
        return [self._in_flight[ticket].start for ticket in tickets]

    @contextmanager
    def _isolating_faults(self, group: Group) -> Iterator[None]:
        """A task that raises has its state half updated. Its structures begin again in two
        halves, each with a task of its own, while the rest of the job goes on beside them."""
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error) or _is_device_fault(error):
                raise
            unpin(error)
            if len(group.tickets) == 1:
                self._require_working_task()
            suspects = self._withdraw(sorted(group.tickets))
            group.task, group.tickets, group.arriving = self._new_task(), set(), []
            if half := len(suspects) // 2:
                for members in suspects[:half], suspects[half:]:
                    self._groups.append(Group(self._new_task()))
                    self._enrol(self._groups[-1], members)
            else:
                reason = OPTIMISER_RAISED.format(one_line(error))
                self._finish(Result(suspects[0].start, Outcome(Status.FAILED, reason)))

    def _require_working_task(self) -> None:
        try:
            _relax_water(self._new_task())
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise ModelError(
                f"the optimiser fails for every structure, even water ({one_line(error)}); "
                "try another --device, or reinstall torch"
            ) from error

    def _withdraw(self, tickets: list[int]) -> list[Candidate]:
        self._budget.remove(tickets)
        return [self._in_flight.pop(ticket) for ticket in tickets]

    def _retire(self, leaving: list[tuple[int, Outcome]]) -> None:
        for ticket, outcome in leaving:
            start, cost = self._in_flight.pop(ticket)
            if outcome.status is not Status.FAILED:
                self._largest_finished = max(self._largest_finished, cost)
            elif fault := self._evaluator.faults.get(ticket):
                fault.explain(outcome)
            self._finish(Result(start, outcome))
        self._budget.remove([ticket for ticket, _ in leaving])

    def _finish(self, result: Result) -> None:
        """A structure that only found the device full is left for the next run, not failed."""
        if result.outcome.out_of_memory and is_crowded(self._meter.memory):
            self._postponed += 1
            self._postponed_in_a_row += 1
        else:
            self._finished.append(result)
            self._postponed_in_a_row = 0

    def _start_over(self) -> None:
        """The optimiser ran out of memory with its state half updated. Those in flight begin
        again, in smaller batches, and so end exactly as they would have."""
        tickets = list(self._in_flight)
        if len(tickets) > 1:
            self._budget.shrink(tickets)
        dropped, self._groups = self._withdraw(tickets), [Group(self._new_task())]
        self._meter.memory.release()
        if len(dropped) > 1:
            self._waiting.extendleft(reversed(dropped))
        elif dropped[0].cost <= self._largest_finished:
            raise ModelError(NO_MEMORY_LEFT)
        else:
            reason = "the optimiser ran out of memory on it alone; try --coordinates cartesian"
            self._finish(
                Result(dropped[0].start, Outcome(Status.FAILED, reason, out_of_memory=True))
            )

    def _share(self, candidate: Candidate) -> float:
        return self._budget.share(candidate.cost, candidate.structure.periodic)


def _is_device_fault(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "CUDA error" in str(error)


def _split(prediction: Prediction, parts: list[Batch]) -> Iterator[Prediction]:
    """Yield what belongs to each of the batches that were joined."""
    sizes, atoms = [len(part) for part in parts], [len(part.numbers) for part in parts]
    energies, forces, _, stresses = prediction
    loads = [None] * len(parts) if stresses is None else stresses.split(sizes)
    for e, f, s in zip(energies.split(sizes), forces.split(atoms), loads, strict=True):
        yield Prediction(e, f, stresses=s)


def _relax_water(task: Task) -> None:
    """Relax water in a harmonic well about a larger copy, since a potential may not cover it."""
    task.admit([Start(water(), is_input=True)], [0])
    start, done = task.batch.positions, False
    rest = start + 0.01 * (start - start.mean(dim=0))
    while not done:
        shift = task.batch.positions - rest
        done = bool(task.step(20 * shift.square().sum()[None], -40 * shift))
