"""The loop: admit, evaluate, step, retire.

A card evaluates while the host goes on. So the host then hands on the last step's results and
prepares the next newcomers, in the same thread: another would contend for Python at every launch.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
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


class TaskFault(Exception):
    """The task raised, perhaps because of one of its structures."""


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
        self._task = new_task()
        self._in_flight: dict[int, Candidate] = {}
        self._arriving: list[int] = []
        """The tickets in flight that the task is still to admit."""
        self._suspects: set[Start] = set()
        """Those that were in flight when the task raised, until they have finished."""
        self._max_beside_suspects = 0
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
            if not self._is_ahead:
                self._fill(queue)
            if self._in_flight:
                yield from self._turn(queue)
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
        self._suspects -= starts
        tickets = [ticket for ticket, c in self._in_flight.items() if c.start in starts]
        self._withdraw(tickets)
        self._task.retire(tickets)

    def _fill(self, queue: Queue) -> None:
        chosen: list[Candidate] = []
        shares, load = [], self._budget.load
        room = self._max_beside_suspects - len(self._in_flight) if self._suspects else math.inf
        while len(self._finished) < MAX_BACKLOG and len(chosen) < room:
            item = self._waiting.popleft() if self._waiting else next(queue, WAIT)
            if item is WAIT:
                break
            if isinstance(item, Result):
                self._finish(item)
                continue
            share = self._budget.share(item.cost, item.structure.periodic)
            if not self._budget.admits(share, load):
                self._waiting.appendleft(item)
                break
            chosen.append(item)
            shares.append(share)
            load += share
        if tickets := [next(self._tickets) for _ in chosen]:
            self._in_flight.update(zip(tickets, chosen, strict=True))
            self._budget.add(tickets, shares)
            self._arriving += tickets

    def _turn(self, queue: Queue) -> Steps[None]:
        """Evaluate and step all that is in flight, once. After a fault of the task, whose state is
        then half updated, they begin again and so end exactly as they would have."""
        try:
            return (yield from self._advance(queue))
        except TaskFault as fault:
            recover: Callable[[], None] = partial(self._trace_fault, str(fault))
        except (RuntimeError, MemoryError) as error:
            if _is_device_fault(error):
                raise ModelError(f"the device has failed ({one_line(error)})") from error
            if not is_out_of_memory(error):
                raise
            unpin(error)
            recover = self._make_room
        self._task = self._new_task()
        recover()

    def _advance(self, queue: Queue) -> Steps[None]:
        with self._calling_the_task():
            if self._arriving:
                self._task.admit(self._arriving_starts(), self._arriving)
            batch, self._arriving = self._task.batch, []
        start = time.perf_counter()
        answer = yield from self._evaluate(batch, queue)
        middle = time.perf_counter()
        with self._calling_the_task():
            leaving = self._task.step(answer.energies, answer.forces, answer.stresses)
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
        self._fill(queue)
        # Admitting them will raise the same, at a point where the fault can be traced.
        with self._meter.span("optimiser"), suppress(Exception):
            self._task.prepare(self._arriving_starts(), self._arriving)

    def _arriving_starts(self) -> list[Start]:
        return [self._in_flight[ticket].start for ticket in self._arriving]

    @contextmanager
    def _calling_the_task(self) -> Iterator[None]:
        try:
            with self._meter.span("optimiser"):
                yield
        except Exception as error:
            if is_out_of_memory(error) or _is_device_fault(error):
                raise
            unpin(error)
            raise TaskFault(one_line(error)) from None

    def _trace_fault(self, error: str) -> None:
        """Begin again with half as many at a time, until the structure at fault is alone."""
        suspects = self._withdraw(list(self._in_flight))
        if len(suspects) > 1:
            self._suspects = {start for start, _ in suspects}
            self._max_beside_suspects = len(suspects) // 2
            self._waiting.extendleft(reversed(suspects))
        else:
            self._require_working_task()
            self._suspects.clear()
            reason = (
                f"the optimiser raised {error} on it, so it keeps its input geometry; "
                "check it and its constraints, or try --coordinates cartesian"
            )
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
        self._arriving = sorted(set(self._arriving).difference(tickets))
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
        self._suspects.discard(result.start)
        if result.outcome.out_of_memory and is_crowded(self._meter.memory):
            self._postponed += 1
            self._postponed_in_a_row += 1
        else:
            self._finished.append(result)
            self._postponed_in_a_row = 0

    def _make_room(self) -> None:
        """Begin again in smaller batches, since the optimiser has run out of memory."""
        tickets = list(self._in_flight)
        if len(tickets) > 1:
            self._budget.shrink(tickets)
        dropped = self._withdraw(tickets)
        self._meter.memory.release()
        if len(dropped) > 1:
            self._waiting.extendleft(reversed(dropped))
        elif dropped[0].cost <= self._largest_finished:
            raise ModelError(NO_MEMORY_LEFT)
        else:
            reason = "the optimiser ran out of memory on it alone; try --coordinates cartesian"
            outcome = Outcome(Status.FAILED, reason, out_of_memory=True)
            self._finish(Result(dropped[0].start, outcome))


def _is_device_fault(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "CUDA error" in str(error)


def _relax_water(task: Task) -> None:
    """Relax water in a harmonic well about a larger copy, since a potential may not cover it."""
    task.admit([Start(water(), is_input=True)], [0])
    start, done = task.batch.positions, False
    rest = start + 0.01 * (start - start.mean(dim=0))
    while not done:
        shift = task.batch.positions - rest
        done = bool(task.step(20 * shift.square().sum()[None], -40 * shift))
