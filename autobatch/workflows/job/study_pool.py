"""Where studies make their starts: in this process, or each in one of several others."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import NamedTuple

from autobatch.chem.checks.scope import ModelScope
from autobatch.core.errors import RelaxError, one_line
from autobatch.core.processes import Channel, ChildProcess, usable_cores
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.start import Start
from autobatch.core.study import Rounds, Study
from autobatch.workflows.job.checks import checked_starts

SLOW = 2.0
"""Seconds after which a study that is still making its starts shares its core with the next."""
MAX_SLOW_STUDIES = 4
KILLED = "a process that prepares starts was killed; the same command resumes"


class NextRound(NamedTuple):
    starts: list[Start]
    summary: str


class Conclusion(NamedTuple):
    records: list[Record]
    summary: str


class Fault(NamedTuple):
    """What a study raised. It costs only that study's molecule."""

    error: str

    def outcome(self, activity: str) -> Outcome:
        remedy = "check the structure, and report this if it is sound"
        return Outcome(Status.FAILED, f"its {activity} raised {self.error}; {remedy}")


type Answer = NextRound | Conclusion | Fault


@dataclass
class RunningStudy:
    study: Study
    model: ModelScope
    settings: Settings
    _rounds: Rounds[list[Record]] | None = None
    _starts: list[Start] = field(default_factory=list)

    def advance(self, outcomes: list[Outcome]) -> Answer:
        """Give the study the outcomes of its last round, and check the starts of its next."""
        try:
            if self._rounds is None:
                self._rounds = self.study.rounds()
                starts = next(self._rounds)
            else:
                pairs = zip(self._starts, outcomes, strict=True)
                starts = self._rounds.send([Record(s.structure, outcome) for s, outcome in pairs])
            self._starts = checked_starts(starts, self.model, self.settings)
            return NextRound(self._starts, self.study.summary())
        except StopIteration as end:
            return Conclusion(end.value, self.study.summary())
        except MemoryError:
            raise
        except Exception as error:
            return Fault(one_line(error))


class StudyPool:
    """A generator cannot be pickled, so each study stays in the process in which it began."""

    def __init__(self) -> None:
        self.capacity = usable_cores() + MAX_SLOW_STUDIES
        """The most studies that should be waiting for their answers."""
        self._studies: dict[ChildProcess, set[int]] = {}
        self._asked: set[int] = set()
        self._answers: SimpleQueue[tuple[int, Answer] | Exception] = SimpleQueue()

    def begin(self, number: int, study: RunningStudy) -> None:
        """Send a study to the least busy process, under a number of the caller's choice."""
        if all(self._studies.values()) and len(self._studies) < usable_cores():
            self._studies[process := ChildProcess(__name__)] = set()
            threading.Thread(target=self._listen, args=[process], daemon=True).start()
        loads = {each: (len(own & self._asked), len(own)) for each, own in self._studies.items()}
        self._studies[min(loads, key=loads.__getitem__)].add(number)
        self._ask(number, study)

    def advance(self, number: int, outcomes: list[Outcome]) -> None:
        self._ask(number, outcomes)

    def _ask(self, number: int, message: RunningStudy | list[Outcome]) -> None:
        self._asked.add(number)
        with suppress(EOFError):  # its listener says so
            self._process_of(number).send((number, message))

    def answers(self, seconds: float) -> Iterator[tuple[int, Answer]]:
        """Yield those that have come, after waiting at most so long for the first."""
        while True:
            try:
                message = self._answers.get(timeout=seconds)
            except Empty:
                return
            if isinstance(message, Exception):
                raise RelaxError(KILLED) from message
            (number, answer), seconds = message, 0.0
            self._asked.remove(number)
            if not isinstance(answer, NextRound):
                self._studies[self._process_of(number)].remove(number)
            yield number, answer

    def close(self) -> None:
        for process in self._studies:
            process.close()

    def _process_of(self, number: int) -> ChildProcess:
        return next(process for process, own in self._studies.items() if number in own)

    def _listen(self, process: ChildProcess) -> None:
        try:
            while True:
                self._answers.put(process.receive())
        except Exception as error:
            self._answers.put(error)


def serve(parent: Channel) -> None:
    """Advance one study at a time, but leave one that is slow to go on in its own thread."""
    studies: dict[int, RunningStudy] = {}
    due: SimpleQueue[tuple[int, list[Outcome]]] = SimpleQueue()
    sending = threading.Lock()

    def advance(number: int, outcomes: list[Outcome]) -> None:
        if not isinstance(answer := studies[number].advance(outcomes), NextRound):
            del studies[number]
        with sending:
            parent.send((number, answer))

    def take_turns() -> None:
        while True:
            (thread := threading.Thread(target=advance, args=due.get(), daemon=True)).start()
            thread.join(SLOW)

    threading.excepthook = lambda raised: (threading.__excepthook__(raised), os._exit(1))
    threading.Thread(target=take_turns, daemon=True).start()
    while True:
        number, message = parent.receive()
        if isinstance(message, RunningStudy):
            studies[number], message = message, []
        due.put((number, message))
