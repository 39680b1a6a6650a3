"""The one loop: starts are sized and given to the engine, and their results go back to the feed."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Protocol

from autobatch.batching.kinds import Candidate
from autobatch.core.events import Event, Progress, Step
from autobatch.core.results import Status
from autobatch.core.settings import Settings
from autobatch.core.start import Result, Start
from autobatch.core.structures import in_passes
from autobatch.engine.plan import Plan
from autobatch.engine.protocol import Engine, Wait
from autobatch.workflows.job.checks import assess
from autobatch.workflows.job.findings import Findings


class Feed(Protocol):
    """A job's studies as the loop sees them: `Relaxations` for `run`, or else `OpenStudies`."""

    def __len__(self) -> int:
        """Return 0 once no study has further rounds to come."""

    def work(self) -> Iterator[Candidate | Wait]:
        """Yield the starts that are ready, and `WAIT` whenever there are none."""

    def record(self, results: list[Result]) -> list[Result]:
        """Put a step's results beyond loss, and return those that count as progress."""

    def events(self, progress: Progress) -> Iterable[Event]:
        """Say how far the job is."""


class Loop:
    def __init__(self, engine: Engine, settings: Settings, names_files: bool = False) -> None:
        """Messages name a structure's file if the job has several."""
        self.engine, self.model, self.settings = engine, engine.model, settings
        self.plan = Plan(engine.model, settings, assess)
        self.plan.is_complete = False  # unless a first reading surveys all of it
        self.findings = Findings(engine.model, settings, names_files)
        self.fell_back = 0
        self._events: list[Event] = []
        """Those that arose while the engine was taking its work."""

    def passes(self, starts: Iterable[Start]) -> Iterator[list[Candidate]]:
        """Read and size starts, in passes that bound the memory."""
        engine, plan = self.engine, self.plan
        passes = in_passes(starts, self.settings.max_atoms_per_pass)
        while True:
            with engine.host_meter.span("read"):
                found = next(passes, None)
            if found is None:
                return
            # Each round of a study is a pass, and there may be millions.
            name = f"pass {plan.passes + 1}" if plan.is_complete else "passes"
            with engine.meter.span("scale"), engine.meter.span(name):
                candidates = plan.add(found, engine.size)
            found.clear()  # or two passes would be in memory at once
            yield candidates

    def sized(self, starts: Iterable[Start]) -> Iterator[Candidate]:
        """Size starts that no first reading has seen, and prepare the engine for each pass."""
        for candidates in self.passes(starts):
            self._events += [*self.findings.notices(), *self.engine.prepare(self.plan)]
            yield from candidates

    def further(self, starts: Sequence[Start]) -> list[Candidate]:
        """Size more starts of structures that the plan has counted already."""
        _, costs = self.engine.size(starts, self.settings)
        return list(map(Candidate, starts, costs.tolist()))

    def run(self, feed: Feed, earlier: Counter[Status]) -> Iterator[Event]:
        """Relax all that the feed gives, on an engine that has been prepared.

        `earlier` counts what an interrupted run finished.
        """
        rest = feed.work()
        work = chain([next(rest)], rest)  # so that the first probe is a pass of its own
        yield from self._arisen()
        eta = Eta(earlier, self.plan)
        yield from feed.events(progress := eta.after(Step([], 0, 0)))
        with self.engine.meter.span("relax"):
            while True:
                for event in self.engine.relax(self.plan, work):
                    yield from self._arisen()
                    if isinstance(event, Step):
                        self.fell_back += sum(outcome.fell_back for _, outcome in event.finished)
                        progress = eta.after(replace(event, finished=feed.record(event.finished)))
                        yield from feed.events(progress)
                    else:
                        yield event
                if not len(feed):
                    return
                yield from feed.events(progress)  # the engine is idle, as starts are slow to come

    def _arisen(self) -> list[Event]:
        events, self._events = self._events, []
        return events


class Eta:
    """It reckons in evaluations, since nothing finishes during a large batch's first steps."""

    def __init__(self, earlier: Counter[Status], plan: Plan) -> None:
        self._counts, self._earlier, self._plan = earlier.copy(), earlier.total(), plan
        self._start = time.perf_counter()
        self._relaxed = self._evaluations = self._evaluations_of_relaxed = 0

    def after(self, step: Step) -> Progress:
        self._evaluations += step.evaluated
        for _, outcome in step.finished:
            self._counts[outcome.status] += 1
            self._relaxed += outcome.evaluations > 0
            self._evaluations_of_relaxed += outcome.evaluations
        total = self._earlier + self._plan.structures
        state = self._counts.copy(), total, step.in_flight, self._evaluations
        if not self._evaluations:
            return Progress(*state, None, None)
        # The quick ones finish first, so the typical count stands in for those still in flight.
        stand_ins = step.in_flight + 1
        mean = (self._evaluations_of_relaxed + self._plan.typical_evaluations() * stand_ins) / (
            self._relaxed + stand_ins
        )
        rate = self._evaluations / (time.perf_counter() - self._start)
        under_way = self._evaluations - self._evaluations_of_relaxed
        left = max((total - self._counts.total()) * mean - under_way, step.in_flight)
        return Progress(*state, rate / mean, left / rate)
