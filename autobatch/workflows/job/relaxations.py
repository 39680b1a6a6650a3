"""`run` as a study of one start. It needs neither a generator nor a key, unless its result holds a
twist and so goes on to further rounds."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from autobatch.batching.kinds import Candidate
from autobatch.core.events import Event, Progress, Stage, Waiting
from autobatch.core.results import Outcome, Record
from autobatch.core.start import Result, Start
from autobatch.core.structures import Floats, Structure
from autobatch.engine.protocol import WAIT, Wait
from autobatch.studies.held_twists import HeldTwists, holds_a_twist
from autobatch.workflows.job.checks import input_starts
from autobatch.workflows.job.loop import Loop
from autobatch.workflows.job.study_pool import Conclusion, Fault, NextRound, RunningStudy


@dataclass
class FurtherRounds:
    first: Start
    study: RunningStudy
    starts: list[Start] = field(default_factory=list)
    """Those of the round that is under way."""
    outcomes: dict[Start, Outcome] = field(default_factory=dict)


class Relaxations:
    """`read` yields structures with their files, and `keep` is given their records by file."""

    def __init__(
        self,
        loop: Loop,
        read: Callable[[], Iterable[tuple[Path, Structure]]],
        keep: Callable[[dict[Path, list[Record]]], None],
    ) -> None:
        self._loop, self._read, self._keep = loop, read, keep
        self._files: dict[Structure, Path] = {}
        self._costs: Floats | None = None
        self._further: deque[Candidate] = deque()
        self._owners: dict[Start, FurtherRounds] = {}

    def __len__(self) -> int:
        return len(self._owners)

    def survey(self, text: str) -> Stage[None]:
        """Check and size all structures in a first reading, which keeps only their costs."""
        yield Waiting(text)
        self._loop.plan.is_complete, parts = True, [np.zeros(0)]
        for candidates in self._loop.passes(self._noted(self._files.pop)):
            parts.append(np.array([cost for _, cost in candidates]))
            candidates.clear()  # or two passes would be in memory at once
            yield Waiting(f"{text}: {self._loop.plan.structures:,} structures", repeats=True)
        self._costs = np.concatenate(parts)

    def work(self) -> Iterator[Candidate | Wait]:
        if self._costs is None:
            inputs = self._loop.sized(self._noted(self._files.__getitem__))
        else:
            pairs = zip(self._starts(), self._costs, strict=True)
            inputs = (Candidate(start, float(cost)) for start, cost in pairs)
        while True:
            yield self._further.popleft() if self._further else next(inputs, WAIT)

    def record(self, results: list[Result]) -> list[Result]:
        final = [each for result in results if (each := self._final(result)) is not None]
        shares: dict[Path, list[Record]] = {}
        for result in final:
            shares.setdefault(self._files.pop(result.structure), []).append(result.record)
        self._keep(shares)
        return final

    def events(self, progress: Progress) -> Iterable[Event]:
        return [progress]

    def _starts(self) -> Iterator[Start]:
        def structures() -> Iterator[Structure]:
            for file, structure in self._read():
                self._files[structure] = file
                yield structure

        return input_starts(structures(), self._loop.model, self._loop.settings)

    def _noted(self, file_of: Callable[[Structure], Path]) -> Iterator[Start]:
        """Yield the starts, and note what their checks found."""
        for start in self._starts():
            self._loop.findings.add(start.structure, file_of(start.structure))
            yield start

    def _final(self, result: Result) -> Result | None:
        """Return the result of an input, unless that has further rounds to go."""
        if (owner := self._owners.pop(result.start, None)) is not None:
            owner.outcomes[result.start] = result.outcome
            if len(owner.outcomes) < len(owner.starts):
                return None
        elif holds_a_twist(result.structure):
            study = RunningStudy(HeldTwists(result.record), self._loop.model, self._loop.settings)
            owner = FurtherRounds(result.start, study)
        else:
            return result
        match owner.study.advance([owner.outcomes.pop(start) for start in owner.starts]):
            case Conclusion(records):
                return Result(owner.first, records[0].outcome)
            case Fault() as fault:
                return Result(owner.first, fault.outcome("search for the lowest minimum"))
            case NextRound(starts):
                owner.starts = starts
        self._owners |= dict.fromkeys(owner.starts, owner)
        self._further += self._loop.further(owner.starts)
        return None
