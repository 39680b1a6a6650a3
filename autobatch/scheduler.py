"""The loop: admit, evaluate, step, retire."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from autobatch.errors import ModelError, one_line
from autobatch.evaluator import Evaluator
from autobatch.events import Step
from autobatch.memory import is_out_of_memory, unpin
from autobatch.meter import Meter
from autobatch.optimize import Optimizer
from autobatch.results import Outcome, Record, Status
from autobatch.sizing.budget import Budget
from autobatch.structures import Structure

DOUBT_LIMIT = 20
"""Structures that may fail, with none ever working, before the potential is taken to be broken."""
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
        mixed_precision: bool = False,
    ) -> None:
        self._evaluator, self._budget, self._meter = evaluator, budget, meter
        self._new_optimizer, self._optimizer = new_optimizer, new_optimizer()
        self._mixed_precision = mixed_precision
        self._tickets = count()
        self._waiting: deque[Candidate] = deque()
        self._in_flight: dict[int, Candidate] = {}
        self._finished: list[Record] = []

    def run(self, work: Iterable[Candidate | Record]) -> Iterator[Step]:
        """Relax the candidates. Records, which are finished already, are passed through."""
        queue = iter(work)
        while (newcomers := self._choose(queue)) or self._in_flight or self._finished:
            evaluated = self._turn(newcomers) if newcomers or self._in_flight else 0
            doubt = self._evaluator.doubt
            if doubt and (not evaluated or self._failures() >= DOUBT_LIMIT):
                raise ModelError(f"every structure fails: {doubt.text}")
            # Failures are held back until it is clear that they are the structures' own.
            finished = [] if doubt else self._finished
            self._finished = self._finished if doubt else []
            yield Step(finished, len(self._in_flight), evaluated)

    def _choose(self, queue: Iterator[Candidate | Record]) -> list[Candidate]:
        chosen, load = [], self._budget.load
        while len(self._finished) < BACKLOG or self._evaluator.doubt:
            item = self._waiting.popleft() if self._waiting else next(queue, None)
            if item is None:
                break
            if isinstance(item, Record):
                self._finished.append(item)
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
        except RuntimeError as error:
            if "CUDA error" in str(error) and not is_out_of_memory(error):
                raise ModelError(f"the device has failed ({one_line(error)})") from error
            if not is_out_of_memory(error):
                raise
            unpin(error)
        except MemoryError as error:
            unpin(error)
        self._start_over()
        return 0

    def _admit(self, newcomers: list[Candidate]) -> None:
        if not newcomers:
            return
        tickets = [next(self._tickets) for _ in newcomers]
        self._in_flight.update(zip(tickets, newcomers, strict=True))
        self._budget.add(tickets, [self._share(candidate) for candidate in newcomers])
        structures = [candidate.structure for candidate in newcomers]
        if self._mixed_precision:
            # The evaluator cannot tell a force on a fixed atom from one that is still to fall.
            free = zip(tickets, structures, strict=True)
            self._evaluator.begin_rough([ticket for ticket, s in free if s.fixed is None])
        with self._meter.span("optimiser"):
            self._optimizer.admit(structures, tickets)

    def _advance(self) -> int:
        batch, start = self._optimizer.batch, time.perf_counter()
        prediction = self._evaluator(batch)
        middle = time.perf_counter()
        with self._meter.span("optimiser"):
            leaving = self._optimizer.step(prediction.energies, prediction.forces)
        self._budget.after_step(middle - start, time.perf_counter() - middle)
        self._retire(leaving)
        return len(batch)

    def _retire(self, leaving: list[tuple[int, Outcome]]) -> None:
        for ticket, outcome in leaving:
            if outcome.status is Status.FAILED and (fault := self._evaluator.faults.get(ticket)):
                kept = "its input" if outcome.positions is None else "its last good"
                outcome.reason = f"{fault.text}; it keeps {kept} geometry"
                outcome.reason += (
                    "" if fault.out_of_memory else ": check that, or try another model"
                )
            self._finished.append(Record(self._in_flight.pop(ticket).structure, outcome))
        self._budget.remove([ticket for ticket, _ in leaving])

    def _start_over(self) -> None:
        """The optimiser ran out of memory with its state half updated. Those in flight begin
        again, in smaller batches, and so end exactly as they would have."""
        tickets = list(self._in_flight)
        self._optimizer = self._new_optimizer()
        self._meter.memory.release()
        if len(tickets) == 1:
            reason = "the optimiser ran out of memory on it alone; try --coordinates cartesian"
            self._finished.append(
                Record(self._in_flight[tickets[0]][0], Outcome(Status.FAILED, reason))
            )
        else:
            self._budget.shrink(tickets)
            self._waiting.extendleft(reversed(self._in_flight.values()))
        self._budget.remove(tickets)
        self._in_flight.clear()

    def _share(self, candidate: Candidate) -> float:
        return self._budget.share(candidate.cost, candidate.structure.periodic)

    def _failures(self) -> int:
        return sum(record.outcome.status is Status.FAILED for record in self._finished)
