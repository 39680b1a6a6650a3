"""A job from file to file: refuse, resume or start it, and make its output appear whole.

Torch is imported only once there is work for it, so mistakes and no-ops are answered at once.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from autobatch.destination import Destination
from autobatch.errors import ModelError, OutputError
from autobatch.events import Done, Event, Notice, Stage, Waiting
from autobatch.io import files
from autobatch.io.journal import Journal, journal_path
from autobatch.io.lock import locked
from autobatch.pace import Pace
from autobatch.potentials.models import Model, choose_model
from autobatch.potentials.weights import calculator_source, find_weights
from autobatch.provenance import Provenance
from autobatch.report import counted, describes, measured, outline, totals, write_report
from autobatch.results import Status
from autobatch.settings import Settings
from autobatch.structures import Floats, Structure

if TYPE_CHECKING:
    from autobatch.job import Job

PEEK = 1000
"""Structures read before anything else, so that a wrong file is named before a download begins."""


@dataclass
class Run:
    source: files.Input
    output: Path
    model: Model
    settings: Settings
    overwrite: bool
    report_path: Path | None

    @classmethod
    def of(
        cls,
        path: Path,
        output: Path | None,
        settings: Settings,
        overwrite: bool = False,
        report_path: Path | None = None,
    ) -> "Run":
        model, source = choose_model(settings), files.Input(path)
        return cls(
            source,
            output or path.with_name(f"{source.stem}.relaxed{source.output_suffix}"),
            model,
            settings,
            overwrite,
            report_path,
        )

    @property
    def journal_path(self) -> Path:
        return journal_path(self.output)

    def relax(self) -> Iterator[Event]:
        files.check_format(self.output)
        files.check_destination(self.output, [self.source.path, self.settings.weights])
        weights = yield from self._begin()
        module = calculator_source(self.settings.calculator)
        job = Provenance.of(
            self.source.digest, self.model.label, self.settings, weights=weights, module=module
        )
        with locked(self.output) as held:
            if not held:
                yield Notice("this file system has no locks; start no second run on this output")
            destination = Destination(self.output, job, self.overwrite)
            if complete := destination.complete_output():
                findings = totals(complete.job, complete.counts, complete.evaluations) | {
                    "up_to_date": True
                }
            else:
                findings = yield from self._resume(destination, weights)
            yield self._done(findings | {"output": str(self.output)})

    def plan(self) -> Iterator[Event]:
        weights = yield from self._begin()
        work = yield from self._start(weights)
        costs = yield from self._survey(work, done=np.zeros(0, bool))
        yield from work.load()
        yield from work.probe()
        yield Waiting("Timing a sample")
        seconds, estimates = 0.0, {}
        for kind in filter(lambda kind: kind.count, work.survey.kinds.values()):
            per_round, rounds = (
                work.seconds_per_round(kind),
                kind.typical_evaluations(self.settings),
            )
            seconds += per_round * rounds
            estimates[kind.name] = {
                "structures": kind.count,
                "seconds_per_evaluation": per_round / kind.count,
                "evaluations_per_structure": rounds,
            }
        report = measured(work) | {"structures": len(costs)}
        report["counts"] = counted(Counter({Status.REJECTED: work.survey.rejected.count}))
        yield self._done(report | {"estimate": {"seconds": seconds, "kinds": estimates}})

    def _begin(self) -> Stage[Path | None]:
        if self.report_path is not None:
            taken = [
                self.source.path,
                self.output,
                self.journal_path,
                self.settings.weights,
            ]
            files.check_destination(self.report_path, taken)
        list(islice(self.source, PEEK))
        return (yield from find_weights(self.model, self.settings.weights))

    def _resume(self, destination: Destination, weights: Path | None) -> Stage[dict[str, Any]]:
        try:
            yield from destination.adopt_journal()
            findings = yield from self._work(destination, weights)
        except BaseException as error:
            if destination.abandon() and isinstance(error, ModelError | OutputError):
                error.add_note(
                    f"Finished work is in {self.journal_path}; the same command resumes."
                )
            raise
        destination.begin().remove()
        return findings

    def _work(self, destination: Destination, weights: Path | None) -> Stage[dict[str, Any]]:
        resumed = destination.journal
        earlier = np.zeros(0, np.int64) if resumed is None else resumed.indices()
        done = np.bincount(earlier).astype(bool)
        if len(earlier):
            yield Notice(f"Resuming: {len(earlier):,} finished already", warning=False)
        work = yield from self._start(weights)
        costs = yield from self._survey(work, done)
        if len(costs):
            yield from work.load()
            yield from work.probe()
            yield from work.compile_if_it_pays()

        journal, metadata = destination.begin(), self.source.metadata
        job = replace(destination.job, count=len(earlier) + len(costs))
        journal.note(job=str(job), input=str(self.source.path.resolve()), metadata=metadata)
        pace = Pace(journal.counts(), len(earlier) + len(costs), work.survey.typical_evaluations())
        if len(costs):
            successes = (s for s, outcome in journal.records() if outcome.energy is not None)
            work.finished_before = list(islice(successes, 1))
            pending = zip(work.checked(self._pending(done)), costs, strict=True)
            yield from self._relax(work, pending, journal, pace)

        yield Waiting(f"Writing {self.output}")
        with work.host_meter.span("write"):
            files.write_output(self.output, journal.records(), job, metadata)
        history = {"resumed": len(earlier), "fell_back": pace.fell_back}
        return measured(work) | totals(job, pace.counts, journal.evaluations()) | history

    def _start(self, weights: Path | None) -> Stage["Job"]:
        yield Waiting("Starting torch")
        from autobatch.job import Job

        work = Job(self.model, weights, self.settings)
        yield from work.start()
        return work

    def _pending(self, done: np.ndarray) -> Iterator[Structure]:
        return (s for s in self.source if s.index >= len(done) or not done[s.index])

    def _survey(self, work: "Job", done: np.ndarray) -> Stage[Floats]:
        """The cost of each structure that is not done."""
        text = f"Reading and sizing {self.source.path}"
        yield Waiting(text)
        parts, count = [np.zeros(0)], 0
        for structures, costs in work.scale(self._pending(done)):
            parts.append(costs)
            count += len(structures)
            structures.clear()  # or two passes would be in memory at once
            yield Waiting(f"{text}: {count:,} structures", repeats=True)
        yield from work.survey.notices()
        return np.concatenate(parts)

    def _relax(
        self, work: "Job", pending: Iterator[tuple[Structure, float]], journal: Journal, pace: Pace
    ) -> Iterator[Event]:
        yield pace.start()
        noted = 0.0
        with work.meter.span("relax"):
            for step in work.relax(pending):
                progress = pace.after(step)
                with work.meter.span("journal"):
                    journal.add(step.finished)
                    if time.monotonic() > noted + 5:
                        journal.note(seconds_left=progress.seconds_left)
                        noted = time.monotonic()
                yield progress

    def _done(self, findings: dict[str, Any]) -> Done:
        report = outline(self.source.path, self.model.label, self.settings) | findings
        if (path := self.report_path) is not None:
            if report.get("up_to_date") and describes(path, report["job"]):
                path.touch()  # the run that did the work had more to say
            else:
                write_report(path, report)
        return Done(report)
