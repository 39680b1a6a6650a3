"""The studies of a job that are under way. Each makes its next round once its last has finished.

A further study is opened only when the engine has room and no open one has a start to give, so
memory depends on the batch and not on the input.
"""

import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice

from autobatch.batching.kinds import Candidate
from autobatch.chem.names import mention, name_of, shortened
from autobatch.core.errors import some
from autobatch.core.events import Event, Notice, Progress, Waiting
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.start import Result, Start
from autobatch.core.structures import Structure
from autobatch.core.study import Method, Study, Unsuitable
from autobatch.engine.protocol import WAIT, Wait
from autobatch.io.journal.keys import StartKey, StudyKey
from autobatch.workflows.job.loop import Loop
from autobatch.workflows.job.output import StudyOutput
from autobatch.workflows.job.study_pool import (
    SLOW,
    Answer,
    Conclusion,
    Fault,
    NextRound,
    RunningStudy,
    StudyPool,
)

MAX_OPEN_STUDIES = 512
MAX_LINES = 50
"""Finished studies that get a line each, and as many structures that could not be studied."""
PROGRESS_EVERY = 1.0
"""Seconds, while the engine waits for starts."""


@dataclass(eq=False)
class OpenStudy:
    number: int
    output: StudyOutput
    key: StudyKey
    subject: Structure
    running: RunningStudy
    rounds: int = 0
    """How many it has made."""
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """Those of its latest round, by the place of their starts."""
    awaited: int = 0

    @property
    def name(self) -> str:
        subject = self.subject
        return shortened(name_of(subject) or subject.smiles or "") or mention(subject)


class OpenStudies:
    def __init__(self, loop: Loop, method: Method, outputs: Sequence[StudyOutput]) -> None:
        self._loop, self._method, self._meter = loop, method, loop.engine.meter
        self._numbers = count()
        self._unopened = (each for output in outputs for each in self._studies_in(output))
        self._open: dict[int, OpenStudy] = {}
        self._due: deque[OpenStudy] = deque()
        self._asked_at: dict[int, float] = {}
        """When each study was asked for the round that the pool is making."""
        self._ready: list[Start] = []
        self._owners: dict[Start, tuple[OpenStudy, StartKey]] = {}
        self._pool: StudyPool | None = None
        self._events: list[Event] = []
        self._finished = self._refused = 0
        self._latest, self._has_spoken = "", False

    def __len__(self) -> int:
        return len(self._open)

    def begin(self) -> None:
        """Open the first studies. If there are enough for a pool, it sets to work on them."""
        for opened in islice(self._unopened, self._method.pool_from):
            self._open_study(opened)
        self._latest = _preparing(list(self._open.values()))
        if len(self._open) == self._method.pool_from:
            self._pool = StudyPool()
            while self._due:
                self._advance(self._due.popleft())

    def await_starts(self) -> Iterator[Event]:
        """Keep the user informed until the first starts are ready, or no study is left."""
        yield from self.events()
        with self._meter.span("relax"):
            while not self._has_starts() and self._open:
                yield from self.events()

    def work(self) -> Iterator[Candidate | Wait]:
        while True:
            if self._has_starts():
                ready, self._ready = self._ready, []
                yield from self._loop.sized(ready)
            else:
                yield WAIT

    def _has_starts(self) -> bool:
        """Make starts if none are ready. While the engine has none at all, wait a little."""
        self._collect(0.0)
        while not self._ready:
            if self._due:
                self._advance(self._due.popleft())
            elif self._has_room and (opened := next(self._unopened, None)):
                self._open_study(opened)
            elif self._owners or not self._asked_at:
                break
            else:
                with self._meter.span("proposals", on_host=True):
                    if not self._collect(PROGRESS_EVERY):
                        break
        return bool(self._ready)

    def record(self, results: list[Result]) -> list[Result]:
        """Put finished starts into their journals, and count them towards their rounds."""
        rows: dict[StudyOutput, list[tuple[StartKey, Record]]] = {}
        for result in results:
            opened, key = self._owners.pop(result.start)
            rows.setdefault(opened.output, []).append((key, result.record))
            opened.outcomes[key.start] = result.outcome
            opened.awaited -= 1
            if not opened.awaited:
                self._due.append(opened)
        with self._meter.span("journal", on_host=True):
            for output, own in rows.items():
                output.journal().add(own)
        return results

    def events(self, progress: Progress | None = None) -> Iterator[Event]:
        """Yield what has happened since the last call, and then a line of progress."""
        events, self._events = self._events, []
        yield from events
        now = time.monotonic()
        slow = [self._open[number] for number, at in self._asked_at.items() if now - at > SLOW]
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
        is_busy = self._pool is not None and len(self._asked_at) >= self._pool.capacity
        return len(self._open) < MAX_OPEN_STUDIES and not is_busy

    def _studies_in(self, output: StudyOutput) -> Iterator[OpenStudy]:
        for subject in output.pending():
            first = output.study_key(subject)
            for number, study in enumerate(self._studies_of(subject, output, first)):
                if output.journal().is_concluded(key := first._replace(number=number)):
                    self._finished += 1
                else:
                    output.under_way += 1
                    running = RunningStudy(study, self._loop.model, self._loop.settings)
                    yield OpenStudy(next(self._numbers), output, key, subject, running)
        output.is_read = True
        output.finish_if_done()

    def _studies_of(self, subject: Structure, output: StudyOutput, key: StudyKey) -> list[Study]:
        try:
            return self._method.studies(subject)
        except Unsuitable as cause:
            refusal = Record(subject.as_far_as_placed(), Outcome(Status.REJECTED, str(cause)))
            output.journal().conclude(key, [refusal])
            self._warn(output, subject, str(cause))
            return []

    def _open_study(self, opened: OpenStudy) -> None:
        self._open[opened.number] = opened
        self._due.append(opened)

    def _advance(self, opened: OpenStudy) -> None:
        outcomes = [outcome for _, outcome in sorted(opened.outcomes.items())]
        if self._pool is None:
            with self._meter.span("proposals", on_host=True):
                self._accept(opened, opened.running.advance(outcomes))
            return
        self._asked_at[opened.number] = time.monotonic()
        if opened.rounds:
            self._pool.advance(opened.number, outcomes)
        else:
            self._pool.begin(opened.number, opened.running)

    def _collect(self, seconds: float) -> bool:
        """Take in the pool's answers, and return whether there were any."""
        asked = len(self._asked_at)
        for number, answer in self._pool.answers(seconds) if self._pool else ():
            del self._asked_at[number]
            self._accept(self._open[number], answer)
        return len(self._asked_at) < asked

    def _accept(self, opened: OpenStudy, answer: Answer) -> None:
        match answer:
            case NextRound(starts, summary):
                self._latest = summary
                self._begin_round(opened, starts)
            case Conclusion(records, summary):
                self._conclude(opened, records, summary)
            case Fault():
                failure = answer.outcome(self._method.name)
                self._conclude(opened, [Record(opened.subject.as_far_as_placed(), failure)], "")

    def _begin_round(self, opened: OpenStudy, starts: list[Start]) -> None:
        """Take from the journal what an interrupted run finished, and make the rest ready."""
        # A study's starts are alike, and it gives the reason itself if they are rejected.
        if not opened.rounds and starts and starts[0].structure.rejection is None:
            self._loop.findings.add(starts[0].structure, opened.output.source.path)
        mark = _checksum(starts)
        stored = opened.output.journal().round(opened.key, opened.rounds, mark)
        opened.outcomes = {k: _as_finished(starts[k], record) for k, record in stored.items()}
        for place, start in enumerate(starts):
            if place not in stored:
                self._owners[start] = opened, StartKey(opened.key, opened.rounds, place, mark)
                self._ready.append(start)
        opened.rounds += 1
        opened.awaited = len(starts) - len(stored)
        if not opened.awaited:
            self._due.append(opened)

    def _conclude(self, opened: OpenStudy, records: list[Record], summary: str) -> None:
        output = opened.output
        output.journal().conclude(opened.key, records)
        del self._open[opened.number]
        self._finished, self._latest = self._finished + 1, ""
        if not any(outcome.status.is_success for _, outcome in records):
            self._warn(output, opened.subject, records[0].outcome.reason or "")
        elif self._finished <= MAX_LINES:
            self._events.append(Waiting(summary))
        output.under_way -= 1
        output.finish_if_done()

    def _warn(self, output: StudyOutput, subject: Structure, reason: str) -> None:
        self._refused += 1
        if self._refused <= MAX_LINES:
            file = output.source.path if self._loop.findings.names_files else None
            self._events.append(Notice(f"{mention(subject, file)}: {reason}"))
        elif self._refused == MAX_LINES + 1:
            self._events.append(Notice("there are more such; each has its relax_reason"))


def _preparing(studies: list[OpenStudy]) -> str:
    names = list(dict.fromkeys(each.name for each in studies))
    return f"preparing starts for {some(names)}" if names else ""


def _checksum(starts: list[Start]) -> int:
    """Tell this round from one that another release or machine would have made in its place."""
    parts = ((s.structure.positions.tobytes(), s.goal.name, s.held) for s in starts)
    return zlib.crc32(repr(list(parts)).encode())


def _as_finished(start: Start, stored: Record) -> Outcome:
    """Restore the outcome as the engine gave it, since a journal merges it with its structure."""
    positions = None if stored.outcome.energy is None else stored.positions
    flags = stored.flags[len(start.structure.flags) :]
    return replace(stored.outcome, positions=positions, flags=flags)
