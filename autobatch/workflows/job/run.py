"""A job from sources to files: refuse, resume or start it, and make each output appear whole.

Torch is imported only once there is work for it, so mistakes and no-ops are answered at once.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from autobatch.batching.kinds import Candidate
from autobatch.core.errors import (
    InputError,
    ModelError,
    OutputError,
    SettingsError,
    WouldReplace,
    some,
)
from autobatch.core.events import Done, Event, Notice, Stage, Step, Waiting
from autobatch.core.provenance import REVISION, Provenance
from autobatch.core.results import Record, Status
from autobatch.core.settings import Settings
from autobatch.core.source import Method
from autobatch.core.structures import Floats, Structure
from autobatch.engine.cluster.spec import WorkerSpec
from autobatch.engine.eta import Eta
from autobatch.engine.protocol import Engine, start_engine
from autobatch.io.files.atomic import allow_many_open_files, identities
from autobatch.io.formats.registry import uncompressed
from autobatch.io.formats.xyz.writing import write_trajectory
from autobatch.io.journal import journal_path
from autobatch.io.outputs import read_results
from autobatch.potentials.models import choose_model
from autobatch.potentials.weights import locate
from autobatch.reports import json_report
from autobatch.reports.csv_summary import write_summary
from autobatch.workflows.job.earlier_release import Review
from autobatch.workflows.job.output import Output, StudyOutput
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.resume import check_trajectories

if TYPE_CHECKING:
    from autobatch.engine.local import LocalEngine
    from autobatch.engine.plan import Plan

PEEK = 1000
"""Structures read before anything else, so that a wrong file is named before a download begins."""
STARTS_AT_ONCE = 16
"""To expect of a study. A lone one is not worth a probe."""
LOCKED_THROUGHOUT = 64
"""Outputs that are locked from the start, so that a second such command is refused at once."""
CATCH_UP = 3
"""Records written ahead for each that finishes, once a slow structure has held the writing up."""
EARLIER_RELEASE = "An earlier release computed {}; --overwrite checks the results again"
ONLY_THAT_FILE = (
    "--overwrite redoes only that file, {}, and any other that changed; "
    "the outputs that are up to date are kept."
)


class Job:
    def __init__(self, request: Request) -> None:
        self.request, self.settings = request, request.settings
        self.model = choose_model(request.settings)
        self.outputs: list[Output] = []

    def journals(self) -> list[Path]:
        """Those that exist just now."""
        paths = (journal_path(output.path) for output in self.outputs if output.totals is None)
        return list(filter(os.path.exists, paths))

    def run(self) -> Iterator[Event]:
        yield from self._begin(writes=True)
        try:
            todo = yield from self._inspect()
            findings = (yield from self._work(todo)) if todo else {"up_to_date": True}
        except BaseException as error:
            kept = list(filter(None, [output.release() for output in self.outputs]))
            if kept and isinstance(error, ModelError | OutputError):
                error.add_note(f"Finished work is in {some(kept)}; the same command resumes.")
            raise
        self.request.check_reports({})  # again, since a job can take days
        written = [
            (o.source.path, o.path, o.totals, o.up_to_date) for o in self.outputs if o.totals
        ]
        if (summary := self.request.summary) is not None:
            yield Waiting(f"Writing {summary}")
            write_summary(summary, ((p, r) for _, p, *_ in written for r in read_results(p)))
        yield self._done(findings | json_report.outputs(written, self.request.folder))

    def estimate(self) -> Iterator[Event]:
        yield from self._begin(writes=False)
        with closing((yield from start_engine(self.model, self.settings))) as engine:
            plan = self._plan_for(engine)
            costs = yield from self._survey(engine, plan, self.outputs)
            estimate = yield from cast("LocalEngine", engine).estimate(plan)
            counts = json_report.counted(Counter({Status.REJECTED: plan.findings.rejected}))
            findings = {"estimate": estimate, "structures": len(costs), "counts": counts}
            yield self._done(plan.statistics() | engine.statistics(plan) | findings)

    def _begin(self, writes: bool) -> Iterator[Event]:
        """Refuse what is wrong at a glance, then find the weights, which are part of the job."""
        request = self.request
        pairs, shard = yield from request.pairs()
        if not pairs:
            yield Notice(f"shard {request.shard} gets none of these few files", warning=False)
        self._peeked = len(list(islice(chain.from_iterable(s for s, _ in pairs), PEEK)))
        self._used = request.check(pairs, writes)
        self.model = model = yield from locate(self.model, self.settings)
        request.check_reports(identities(model.files.values()))
        job = Provenance.of("", model.label, self.settings, **model.files)
        stems = Counter(uncompressed(path).stem for _, path in pairs)
        for source, path in pairs:
            stem = uncompressed(path).stem
            label = stem + f"-{source.digest[:8]}" * (stems[stem] > 1)
            own = Provenance(job.facts | request.facts(source, shard))
            kind = StudyOutput if request.method else Output
            output = kind(source, path, label, own, request.overwrite, shard, self.settings)
            output.review = Review(model, self.settings, request.method)
            self.outputs.append(output)

    def _inspect(self) -> Stage[list[Output]]:
        """Returns the outputs that are still to be made."""
        allow_many_open_files()
        notices, todo, several = [], [], len(self.outputs) > 1
        for output in self.outputs:
            try:
                notices += output.inspect()
            except WouldReplace as error:
                if several:
                    error.add_note(ONLY_THAT_FILE.format(output.source.path))
                raise
            todo += [output] * (not output.up_to_date)
            if output.up_to_date or len(todo) > LOCKED_THROUGHOUT:
                output.release()
        yield from dict.fromkeys(notices)
        complete = [output.path for output in self.outputs if output.up_to_date]
        if complete and todo:
            yield Notice(f"Up to date already: {some(complete)}", warning=False)
        if old := [o.path for o in self.outputs if o.totals and o.totals.job.revision < REVISION]:
            yield Notice(EARLIER_RELEASE.format(some(old)), warning=False)
        if earlier := sum(len(output.earlier) for output in todo):
            method = self.request.method
            done = f"the {method.name} keeps its finished work" if method else None
            yield Notice(f"Resuming: {done or f'{earlier:,} finished already'}", warning=False)
        if folder := self.settings.trajectory:
            jobs = {output.label: output.job for output in todo}
            check_trajectories(folder, jobs, self._used, self.request.overwrite)
            if complete or earlier:
                yield Notice("--trajectory gets no new paths for the structures finished already")
        return todo

    def _work(self, todo: list[Output]) -> Stage[dict[str, Any]]:
        earlier = sum((output.earlier_counts for output in todo), Counter[Status]())
        workers = self.request.workers or (yield from self._worker_after_a_crash(todo))
        with closing((yield from start_engine(self.model, self.settings, workers))) as engine:
            plan = self._plan_for(engine)
            successes = (s for o in todo for s, end in o.finished() if end.energy is not None)
            plan.finished_before = list(islice(successes, 1))
            eta = Eta(earlier, plan)
            if (method := self.request.method) is not None:
                yield from self._study(engine, plan, method, todo, eta)
            elif len(costs := (yield from self._survey(engine, plan, todo))):
                yield from engine.prepare(plan)
                pending = zip(plan.checked(self._pending(todo)), costs, strict=True)
                work = (Candidate(structure, float(cost)) for structure, cost in pending)
                yield from self._record(engine, engine.relax(plan, work), eta)
            for output in todo:
                if output.totals is None and (output.job.count != 0 or output.shard):
                    yield from [Waiting(f"Writing {output.path}")] * (len(todo) == 1)
                    with engine.host_meter.span("write"):
                        output.finish()
            history = {"resumed": earlier.total(), "fell_back": eta.fell_back}
            return plan.statistics() | engine.statistics(plan) | history

    def _worker_after_a_crash(self, todo: list[Output]) -> Stage[WorkerSpec | None]:
        """On a worker, a structure that crashes a calculator's compiled code fails alone."""
        if self.model.batched or not any(output.last_run_died for output in todo):
            return None
        cause = "The last run crashed or was killed"
        try:
            worker = WorkerSpec.of(None, 1, None, Settings())
        except SettingsError as error:
            yield Notice(f"{cause}. To get past a structure that crashes it, {error}")
            return None
        yield Notice(f"{cause}, so this one goes on with --workers 1", warning=False)
        return worker

    def _plan_for(self, engine: Engine) -> "Plan":
        from autobatch.engine.plan import Plan  # SciPy, which a no-op does without

        plan = Plan(engine.model, self.settings)
        if len(self.outputs) > 1:
            plan.findings.sources = [str(output.source.path) for output in self.outputs]
        return plan

    def _pending(self, todo: list[Output]) -> Iterator[Structure]:
        wanted = set(todo)
        for number, output in enumerate(self.outputs):
            for structure in output.pending() if output in wanted else ():
                structure.source = number
                yield structure

    def _survey(self, engine: Engine, plan: "Plan", todo: list[Output]) -> Stage[Floats]:
        """The cost of each structure that is not done."""
        what = todo[0].source.path if len(todo) == 1 else f"{len(todo):,} files"
        yield Waiting(text := f"Reading and sizing {what}")
        parts = [np.zeros(0)]
        for structures, costs in plan.survey(self._pending(todo), engine):
            parts.append(costs)
            structures.clear()  # or two passes would be in memory at once
            yield Waiting(f"{text}: {plan.structures:,} structures", repeats=True)
        yield from self._drop_empty(todo)
        yield from plan.notices()
        return np.concatenate(parts)

    def _drop_empty(self, todo: list[Output]) -> Iterator[Notice]:
        if empty := [output for output in todo if not output.job.count and not output.shard]:
            paths = some([output.source.path for output in empty])
            text = f"no row of {paths} matches --select {self.request.select!r}"
            if len(empty) == len(self.outputs):
                raise InputError(text)
            for output in empty:
                output.release()
            yield Notice(f"{text}, so there is no output for that")

    def _study(
        self, engine: Engine, plan: "Plan", method: Method, todo: list[Output], eta: Eta
    ) -> Iterator[Event]:
        from autobatch.workflows.job.rounds import Rounds

        yield from plan.foresee(self._pending(todo))
        plan.kinds[False].foreseen = STARTS_AT_ONCE * (self._peeked - 1)
        wanted = set(todo)
        outputs = {k: cast(StudyOutput, o) for k, o in enumerate(self.outputs) if o in wanted}
        with closing(Rounds(method, outputs, engine.meter)) as rounds:
            yield from rounds.run(
                lambda starts: self._record(engine, plan.stream(starts, engine), eta, rounds.hear)
            )
        yield from self._drop_empty(todo)

    def _record(
        self,
        engine: Engine,
        events: Iterator[Event],
        eta: Eta,
        hear: Callable[[list[Record]], None] | None = None,
    ) -> Iterator[Event]:
        # A lone output shows in `relax status` from the start, and with the time it still needs.
        lone = self.outputs[0].journal() if len(self.outputs) == 1 else None
        yield eta.start()
        noted = 0.0
        with engine.meter.span("relax"):
            for step in events:
                if not isinstance(step, Step):
                    yield step
                    continue
                progress = eta.after(step)
                with engine.meter.span("journal", on_host=True):
                    completed = self._keep(step.finished) if hear is None else []
                    if hear is not None:
                        hear(step.finished)
                    elif lone is not None and time.monotonic() > noted + 5:
                        lone.note(seconds_left=progress.seconds_left)
                        noted = time.monotonic()
                for source, count in Counter(r.structure.source for r in step.finished).items():
                    if self.outputs[source].writes_ahead:
                        with engine.host_meter.span("write"):
                            self.outputs[source].write_ahead(CATCH_UP * count)
                for output in completed if lone is None else ():
                    with engine.host_meter.span("write"):
                        output.finish()
                yield progress

    def _keep(self, records: list[Record]) -> list[Output]:
        """Put finished records beyond loss. Returns the outputs that they complete."""
        shares = defaultdict(list)
        for record in records:
            shares[output := self.outputs[record.structure.source]].append(record)
            if self.settings.trajectory is not None:
                write_trajectory(self.settings.trajectory, output.label, record, output.job)
        for output, share in shares.items():
            output.add(share)
        return [output for output in shares if output.is_done]

    def _done(self, findings: dict[str, Any]) -> Done:
        sources = [output.source.path for output in self.outputs]
        whole = json_report.outline(sources, self.model.label, self.settings) | findings
        if (path := self.request.report) is not None:
            if whole.get("up_to_date") and json_report.describes(path, whole["job"]):
                path.touch()  # the run that did the work had more to say
            else:
                json_report.write_report(path, whole)
        return Done(whole)
