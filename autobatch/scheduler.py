"""The loop: admit, evaluate, step, retire."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from autobatch.errors import ModelError, one_line
from autobatch.evaluator import NO_MEMORY_LEFT, Evaluator
from autobatch.events import Step
from autobatch.memory import is_crowded, is_out_of_memory, unpin
from autobatch.meter import Meter
from autobatch.optimize import Optimizer
from autobatch.results import Outcome, Record, Status
from autobatch.sizing.budget import Budget
from autobatch.structures import Structure

POSTPONE_LIMIT = 20
"""Structures in a row that may find the device too full before the job stops."""
BACKLOG = 1000
"""Records that need no evaluation and may pile up before a step hands them on."""


class Candidate(NamedTuple):
    structure: Structure
    cost: float
    """In the scaler's unit."""


class Scheduler:
    def __init__(
        self,
        evaluator: Evaluator,
        new_optimizer: Callable[[], Optimizer],
        budget: Budget,
        meter: Meter,
        in_flight: dict[int, Structure],
        mixed_precision: bool,
    ) -> None:
        self._evaluator, self._budget, self._meter = evaluator, budget, meter
        self._new_optimizer, self._optimizer = new_optimizer, new_optimizer()
        self._in_flight, self._mixed_precision = in_flight, mixed_precision
        self._tickets = count()
        self._costs: dict[int, float] = {}
        self._waiting: deque[Candidate] = deque()
        self._finished: list[Record] = []
        self._largest_finished = 0.0
        self._postponed = self._postponed_in_a_row = 0

    def run(self, work: Iterable[Candidate | Record]) -> Iterator[Step]:
        """Relax the candidates. Records, which are finished already, are passed through."""
        queue = iter(work)
        while (newcomers := self._choose(queue)) or self._in_flight or self._finished:
            evaluated = self._turn(newcomers) if newcomers or self._in_flight else 0
            finished, self._finished = self._finished, []
            yield Step(finished, len(self._in_flight), evaluated)
            if self._postponed_in_a_row >= POSTPONE_LIMIT:
                break
        if self._postponed:
            raise ModelError(
                f"other programs hold most of the device's memory, and {self._postponed:,} "
                "structures did not fit in the rest; free some, or choose another --device"
            )

    def _choose(self, queue: Iterator[Candidate | Record]) -> list[Candidate]:
        chosen, load = [], self._budget.load
        while len(self._finished) < BACKLOG:
            item = self._waiting.popleft() if self._waiting else next(queue, None)
            if item is None:
                break
            if isinstance(item, Record):
                self._finish(item)
            elif self._budget.admits(share := self._share(item), load):
                chosen.append(item)
                load += share
            else:
                self._waiting.appendleft(item)
                break
        return chosen

    def _turn(self, newcomers: list[Candidate]) -> int:
        """One evaluation of all that is in flight. Returns how many structures that was."""
        try:
            self._admit(newcomers)
            return self._advance()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                unpin(error)
            elif "CUDA error" in str(error):
                raise ModelError(f"the device has failed ({one_line(error)})") from error
            else:
                raise
        self._start_over()
        return 0

    def _admit(self, newcomers: list[Candidate]) -> None:
        if not newcomers:
            return
        tickets = [next(self._tickets) for _ in newcomers]
        structures, costs = zip(*newcomers, strict=True)
        self._in_flight.update(zip(tickets, structures, strict=True))
        self._costs.update(zip(tickets, costs, strict=True))
        self._budget.add(tickets, [self._share(candidate) for candidate in newcomers])
        if self._mixed_precision:
            # The evaluator cannot tell a force that a constraint takes up from one still to fall.
            each = zip(tickets, structures, strict=True)
            self._evaluator.begin_rough([t for t, s in each if s.fixed is None and not s.held])
        with self._meter.span("optimiser"):
            self._optimizer.admit(structures, tickets)

    def _advance(self) -> int:
        batch, start = self._optimizer.batch, time.perf_counter()
        prediction = self._evaluator(batch)
        middle = time.perf_counter()
        with self._meter.span("optimiser"):
            leaving = self._optimizer.step(
                prediction.energies, prediction.forces, prediction.stresses
            )
        self._budget.after_step(middle - start, time.perf_counter() - middle)
        self._retire(leaving)
        return len(batch)

    def _retire(self, leaving: list[tuple[int, Outcome]]) -> None:
        for ticket, outcome in leaving:
            structure, cost = self._in_flight.pop(ticket), self._costs.pop(ticket)
            if outcome.status is not Status.FAILED:
                self._largest_finished = max(self._largest_finished, cost)
            elif fault := self._evaluator.faults.get(ticket):
                fault.explain(outcome)
            self._finish(Record(structure, outcome))
        self._budget.remove([ticket for ticket, _ in leaving])

    def _finish(self, record: Record) -> None:
        """A structure that only found the device full is left for the next run, not failed."""
        if record.outcome.out_of_memory and is_crowded(self._meter.memory):
            self._postponed += 1
            self._postponed_in_a_row += 1
        else:
            self._finished.append(record)
            self._postponed_in_a_row = 0

    def _start_over(self) -> None:
        """The optimiser ran out of memory with its state half updated. Those in flight begin
        again, in smaller batches, and so end exactly as they would have."""
        tickets = list(self._in_flight)
        dropped = [Candidate(self._in_flight.pop(t), self._costs.pop(t)) for t in tickets]
        self._optimizer = self._new_optimizer()
        self._meter.memory.release()
        if len(dropped) > 1:
            self._budget.shrink(tickets)
            self._waiting.extendleft(reversed(dropped))
        elif dropped[0].cost <= self._largest_finished:
            raise ModelError(NO_MEMORY_LEFT)
        else:
            reason = "the optimiser ran out of memory on it alone; try --coordinates cartesian"
            self._finish(
                Record(dropped[0].structure, Outcome(Status.FAILED, reason, out_of_memory=True))
            )
        self._budget.remove(tickets)

    def _share(self, candidate: Candidate) -> float:
        return self._budget.share(candidate.cost, candidate.structure.periodic)
