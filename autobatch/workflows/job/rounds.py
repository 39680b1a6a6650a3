"""Many studies as one stream of starts. Each proposes its next round once its last has finished.

A further study is opened only when the engine has room and no open one has a start to give, so
memory depends on the batch and not on the input.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

from autobatch.chem.names import name_of
from autobatch.core.errors import one_line, some
from autobatch.core.events import Event, Notice, Progress, Waiting
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.source import Method, Study, Unsuitable
from autobatch.core.structures import Structure
from autobatch.device.meter import Meter
from autobatch.io.journal.keys import StartKey, StudyKey
from autobatch.io.keys.conventions import drop_results
from autobatch.workflows.job.output import StudyOutput
from autobatch.workflows.job.process_pool import SLOW, ProcessPool

MOST_OPEN = 512
NEWS_EVERY = 1.0
"""Seconds, while the engine waits for starts."""
MOST_TOLD = 50
"""Finished studies that get a line each, and as many structures that could not be studied."""
RAISED = "its {} raised {}; check the structure, and report this if it is sound"


class Proposal(NamedTuple):
    study: Study
    starts: list[Structure]
    results: list[Record]
    """Once there are no more starts."""
    fault: str | None = None


@dataclass(eq=False)
class OpenStudy:
    output: StudyOutput
    slot: StudyKey
    subject: Structure
    study: Study
    learnt: int = 0
    """Its finished rounds."""
    awaited: int = 0
    asked_at: float = 0.0
    """When its next round was sent to the pool."""

    @property
    def name(self) -> str:
        name = name_of(self.subject) or self.subject.smiles or f"index {self.subject.index}"
        return name if len(name) <= 30 else name[:29] + "…"


class Rounds:
    def __init__(self, method: Method, outputs: dict[int, StudyOutput], meter: Meter) -> None:
        """The outputs are by the `source` of their structures."""
        self._method, self._outputs, self._meter = method, outputs, meter
        self._sources = {output: source for source, output in outputs.items()}
        self._unopened = (each for output in outputs.values() for each in self._studies(output))
        self._open: dict[tuple[int, StudyKey], OpenStudy] = {}
        self._starts_by_index: dict[int, tuple[OpenStudy, StartKey]] = {}
        self._serials = count(0, 2)
        self._due: deque[OpenStudy] = deque()
        self._proposing: dict[Future[Proposal], OpenStudy] = {}
        self._ready: list[Structure] = []
        self._pool: ProcessPool | None = None
        self._notices: list[Notice] = []
        self._finished = self._refused = 0
        self._latest, self._has_spoken = "", False

    def run(
        self, relax: Callable[[Iterator[Structure | None]], Iterator[Event]]
    ) -> Iterator[Event]:
        """`relax` runs the engine on a stream of starts, and has this `hear` of their results."""
        for opened in islice(self._unopened, self._method.pool_from):
            self._begin(opened)
        if len(self._open) == self._method.pool_from:
            self._pool = ProcessPool()
            while self._due:
                self._advance(self._due.popleft())
        if self._open:  # the model loads meanwhile
            yield from (event for event in relax(iter(())) if not isinstance(event, Progress))
        self._latest = _preparing(self._open.values())
        yield from self._news()
        while self._open:
            for event in relax(self._starts()):
                yield from self._news() if isinstance(event, Progress) else [event]
            yield from self._news()

    def _starts(self) -> Iterator[Structure | None]:
        """None follows each run of starts, and stands alone while results are awaited. An idle
        engine yields no events, so this ends early if starts are slow to come."""
        while True:
            for future in [future for future in self._proposing if future.done()]:
                self._accept(self._proposing.pop(future), future.result())
            if self._ready:
                ready, self._ready = self._ready, []
                yield from (*ready, None)
            elif self._due:
                self._advance(self._due.popleft())
            elif self._has_room and (opened := next(self._unopened, None)):
                self._begin(opened)
            elif len(self._proposing) < len(self._open):
                yield None
            else:
                with self._meter.span("proposals", on_host=True):
                    if not wait(self._proposing, NEWS_EVERY, FIRST_COMPLETED).done:
                        return

    def hear(self, records: Iterable[Record]) -> None:
        for record in records:
            opened, key = self._starts_by_index.pop(record.structure.index)
            opened.output.journal().add([(key, record)])
            opened.awaited -= 1
            if not opened.awaited:
                self._due.append(opened)

    def _news(self) -> Iterator[Event]:
        notices, self._notices = self._notices, []
        yield from notices
        now = time.monotonic()
        slow = [each for each in self._proposing.values() if now - each.asked_at > SLOW]
        parts = [
            f"{self._finished:,} done" if self._finished else "",
            f"{len(self._open):,} under way" if len(self._open) > 1 else "",
            _preparing(slow[:1]) or self._latest,
        ]
        text = f"{self._method.activity}: {', '.join(filter(None, parts))}"
        yield Waiting(text.removesuffix(": "), repeats=self._has_spoken)
        self._has_spoken = True

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    @property
    def _has_room(self) -> bool:
        is_busy = self._pool is not None and len(self._proposing) >= self._pool.capacity
        return len(self._open) < MOST_OPEN and not is_busy

    def _begin(self, opened: OpenStudy) -> None:
        self._open[self._sources[opened.output], opened.slot] = opened
        self._due.append(opened)

    def _studies(self, output: StudyOutput) -> Iterator[OpenStudy]:
        for structure in output.pending():
            drop_results(structure)
            first = output.study_key(structure)
            for number, study in enumerate(self._studies_of(output, structure)):
                slot = first._replace(number=number)
                if output.journal().is_concluded(slot):
                    self._finished += 1
                else:
                    output.under_way += 1
                    yield OpenStudy(output, slot, structure, study)
        output.is_read = True
        output.finish_if_done()

    def _studies_of(self, output: StudyOutput, structure: Structure) -> list[Study]:
        try:
            return self._method.studies(structure)
        except Unsuitable as cause:
            reason = str(cause)
        refusal = Record(structure.as_far_as_placed(), Outcome(Status.REJECTED, reason))
        output.journal().conclude(output.study_key(structure), [refusal])
        self._warn(output, structure, reason)
        return []

    def _advance(self, opened: OpenStudy) -> None:
        rounds = []
        journal = opened.output.journal()
        while (rows := journal._round(opened.slot, opened.learnt)) and len(rows) == rows[0].mark:
            rounds.append(list(journal.round(opened.slot, opened.learnt, len(rows)).values()))
            opened.learnt += 1
        if self._pool is None:
            with self._meter.span("proposals", on_host=True):
                self._accept(opened, _next_round(opened.study, rounds))
        else:
            opened.asked_at = time.monotonic()
            self._proposing[self._pool.submit(_next_round, opened.study, rounds)] = opened

    def _accept(self, opened: OpenStudy, proposal: Proposal) -> None:
        opened.study, source = proposal.study, self._sources[opened.output]
        if proposal.fault is not None:
            failure = Outcome(Status.FAILED, RAISED.format(self._method.name, proposal.fault))
            self._conclude(opened, [Record(opened.subject.as_far_as_placed(), failure)])
        elif proposal.starts:
            size = len(proposal.starts)
            done = opened.output.journal().round(opened.slot, opened.learnt, size)
            todo = [number for number in range(size) if number not in done]
            for number in todo:
                index = next(self._serials) + min(opened.learnt + number, 1)
                key = StartKey(opened.slot, opened.learnt, number, size)
                self._starts_by_index[index] = opened, key
                start, parent = proposal.starts[number], opened.slot.position
                self._ready.append(replace(start, index=index, parent=parent, source=source))
            self._latest, opened.awaited = opened.study.summary(), len(todo)
        else:
            self._conclude(opened, proposal.results)

    def _conclude(self, opened: OpenStudy, results: list[Record]) -> None:
        output = opened.output
        output.journal().conclude(opened.slot, results)
        del self._open[self._sources[output], opened.slot]
        self._finished, self._latest = self._finished + 1, ""
        if not any(outcome.status.is_success for _, outcome in results):
            self._warn(output, opened.subject, results[0].outcome.reason or "")
        elif self._finished <= MOST_TOLD:
            self._notices.append(Notice(opened.study.summary(), warning=False))
        output.under_way -= 1
        output.finish_if_done()

    def _warn(self, output: StudyOutput, structure: Structure, reason: str) -> None:
        self._refused += 1
        if self._refused <= MOST_TOLD:
            place = f"{output.source.path}, " * (len(self._outputs) > 1)
            name = f" ({name})" if (name := name_of(structure)) else ""
            self._notices.append(Notice(f"{place}index {structure.index}{name}: {reason}"))
        elif self._refused == MOST_TOLD + 1:
            self._notices.append(Notice("there are more such; each has its relax_reason"))


def _preparing(studies: Iterable[OpenStudy]) -> str:
    names = list(dict.fromkeys(each.name for each in studies))
    return f"preparing starts for {some(names)}" if names else ""


def _next_round(study: Study, rounds: list[list[Record]]) -> Proposal:
    """A fault in one molecule's study costs only that molecule."""
    try:
        for records in rounds:
            study.learn(records)
        starts = study.propose()
        return Proposal(study, starts, [] if starts else study.results())
    except MemoryError:
        raise
    except Exception as error:
        return Proposal(study, [], [], one_line(error))
