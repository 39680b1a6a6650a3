"""A job from file to file: refuse, resume or start it, and make its output appear whole.

Torch is imported only once there is work for it, so mistakes and no-ops are answered at once.
"""

import os
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from autobatch.errors import ModelError, OutputError
from autobatch.events import Done, Event, Notice, Waiting
from autobatch.io import files
from autobatch.io.journal import Journal, UnreadableJournal, journal_path, remove_journal
from autobatch.io.lock import locked
from autobatch.pace import Pace
from autobatch.potentials.models import Model, choose_model
from autobatch.potentials.weights import find_weights
from autobatch.provenance import Provenance
from autobatch.report import counted, measured, outline, write_report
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
            source, output or source.default_output(), model, settings, overwrite, report_path
        )

    @property
    def journal_path(self) -> Path:
        return journal_path(self.output)

    def relax(self) -> Iterator[Event]:
        files.check_format(self.output)
        files.check_destination(self.output, [self.source.path, self.settings.weights])
        weights = yield from self._begin()
        job = Provenance.of(self.source.digest, self.model.label, weights, self.settings)
        with locked(self.output) as held:
            if not held:
                yield Notice("this file system has no locks; start no second run on this output")
            report = self._up_to_date(job) or (yield from self._resume(job, weights))
            yield self._done(report | {"output": str(self.output)})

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
        report["counts"] = self._outline()["counts"] | {"rejected": work.survey.rejected.count}
        yield self._done(report | {"estimate": {"seconds": seconds, "kinds": estimates}})

    def _begin(self) -> Generator[Event, None, Path | None]:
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

    def _up_to_date(self, job: Provenance) -> dict[str, Any] | None:
        """The report of an output that this very job has already written."""
        if not self.output.exists():
            return None
        found = files.read_outcomes(self.output)
        if found is None:
            self._may_replace(f"{self.output} exists and is not a complete output of relax")
            return None
        earlier, counts = found
        if changes := job.changes_since(earlier):
            self._may_replace(f"{self.output} came from another job: {', '.join(changes)}")
            return None
        with files.writing(self.output):
            os.utime(self.output)
        self._drop_spent_journal(job)
        return {"counts": counted(counts), "structures": counts.total(), "up_to_date": True}

    def _drop_spent_journal(self, job: Provenance) -> None:
        """A kill can fall between the output's appearing and the journal's going."""
        if self.journal_path.exists():
            journal = Journal(self.journal_path)
            ours = journal.job is None or not job.changes_since(journal.job)
            journal.remove() if ours else journal.close()

    def _may_replace(self, objection: str) -> None:
        if not self.overwrite:
            raise OutputError(f"{objection}; replace it with --overwrite, or choose another -o")

    def _open_journal(self, job: Provenance) -> Journal:
        path = self.journal_path
        try:
            journal = Journal(path)
        except UnreadableJournal as error:
            self._may_replace(str(error))
        else:
            changes = job.changes_since(journal.job) if journal.job and len(journal) else []
            if not changes:
                return journal
            journal.close()
            self._may_replace(f"{path} holds work of another job: {', '.join(changes)}")
        remove_journal(path)
        return Journal(path)

    def _resume(
        self, job: Provenance, weights: Path | None
    ) -> Generator[Event, None, dict[str, Any]]:
        journal = self._open_journal(job)
        try:
            report = yield from self._work(job, weights, journal)
        except BaseException as error:
            journal.close_or_remove_if_empty()
            if isinstance(error, ModelError | OutputError) and journal.path.exists():
                error.add_note(f"Finished work is in {journal.path}; the same command resumes.")
            raise
        journal.remove()
        return report

    def _work(
        self, job: Provenance, weights: Path | None, journal: Journal
    ) -> Generator[Event, None, dict[str, Any]]:
        earlier = journal.indices()
        done = np.bincount(earlier).astype(bool)
        if len(earlier):
            yield Notice(f"Resuming: {len(earlier):,} finished already", warning=False)
        work = yield from self._start(weights)
        costs = yield from self._survey(work, done)
        job, metadata = replace(job, count=len(earlier) + len(costs)), self.source.metadata
        journal.note(job=str(job), input=str(self.source.path.resolve()), metadata=metadata)
        kinds = work.survey.kinds.values()
        typical = sum(k.count * k.typical_evaluations(self.settings) for k in kinds)
        pace = Pace(journal.counts(), len(earlier) + len(costs), typical / max(len(costs), 1))
        if len(costs):
            yield from work.load()
            yield from work.probe()
            yield from work.compile_if_it_pays()
            pending = zip(work.checked(self._pending(done)), costs, strict=True)
            yield from self._relax(work, pending, journal, pace)
        yield Waiting(f"Writing {self.output}")
        with work.host_meter.span("write"):
            files.write_output(self.output, journal.records(), job, metadata)
        return measured(work) | {
            "counts": counted(pace.counts),
            "structures": pace.total,
            "resumed": len(earlier),
            "evaluations": journal.evaluations(),
            "fell_back": pace.fell_back,
        }

    def _start(self, weights: Path | None) -> Generator[Event, None, "Job"]:
        yield Waiting("Starting torch")
        from autobatch.job import Job

        work = Job(self.model, weights, self.settings)
        yield from work.start()
        return work

    def _pending(self, done: np.ndarray) -> Iterator[Structure]:
        return (s for s in self.source if s.index >= len(done) or not done[s.index])

    def _survey(self, work: "Job", done: np.ndarray) -> Generator[Event, None, Floats]:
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

    def _outline(self) -> dict[str, Any]:
        return outline(self.source.path, self.model.label, self.settings)

    def _done(self, findings: dict[str, Any]) -> Done:
        report = self._outline() | findings
        if self.report_path is not None:
            write_report(self.report_path, report)
        return Done(report)
