"""One source on its way to its output: what is still to do, its journal, and the last write."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from autobatch.core.errors import OutputError, WouldReplace, plural
from autobatch.core.events import Notice, drained
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record, Status
from autobatch.core.settings import Settings
from autobatch.core.structures import Ints, Source, Structure
from autobatch.io.files.atomic import (
    create_beside,
    has_lock_file,
    locked,
    real_path,
    remove_partials,
    writing,
)
from autobatch.io.files.draft import Draft
from autobatch.io.journal import Journal, journal_path, remove_journal, result_rows
from autobatch.io.journal.checksums import with_checksums
from autobatch.io.journal.keys import RESULTS, StartKey, StudyKey, input_digest
from autobatch.io.journal.rows import Finished, status_in, to_record
from autobatch.io.journal.salvage import fresh_journal
from autobatch.io.keys.conventions import drop_results
from autobatch.io.outputs import Totals, write_output
from autobatch.workflows.job.checks import with_job_checked
from autobatch.workflows.job.resume import adopt_journal, complete_output
from autobatch.workflows.job.resume.earlier_release import review
from autobatch.workflows.job.resume.preparation import Preparation
from autobatch.workflows.job.resume.reuse import reusable
from autobatch.workflows.job.shards import Shard, expected_cost

WRITE_AHEAD_FROM = 1000
"""Structures. A smaller output is written in a moment, at the end."""


@dataclass(eq=False)
class Output:
    """An output with its source, its lock and its journal.

    A job may have more inputs than a process may have open files. So each holds its lock and
    its journal only while it needs them, and makes sure that no other run came between.
    """

    source: Source
    path: Path
    label: str
    """Begins the names of its trajectories."""
    job: Provenance
    """It has its count once the source has been read to its end."""
    overwrite: bool = False
    shard: Shard | None = None
    settings: Settings = field(default_factory=Settings)
    preparation: Preparation | None = None
    """Without it, nothing is reused, and an earlier revision's work is not reviewed."""
    totals: Totals | None = None
    """Once the output is complete."""
    up_to_date: bool = False
    earlier: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The indices that an interrupted run finished."""
    earlier_counts: Counter[Status] = field(default_factory=Counter)
    reused: int = 0
    """The inputs whose results were taken from the job as it was before its input changed."""
    last_run_died: bool = False
    """Whether it was killed or crashed, and so left its lock file."""
    _added: int = 0
    _lock: ExitStack | None = None
    _journal: Journal | None = None
    _noted: Provenance | None = None
    _indices: Sequence[int] = ()
    """Of all its structures, once the source has been read to its end."""
    _draft: Draft[Finished, Totals] | None = None

    @property
    def is_done(self) -> bool:
        return len(self.earlier) + self._added == self.job.count

    @property
    def stored_bytes(self) -> int:
        paths = self.path, journal_path(self.path)
        return sum(path.stat().st_size for path in filter(os.path.exists, paths))

    def inspect(self) -> list[Notice]:
        """Take the lock, and find the output complete, begun or still to be made."""
        notices, self._lock = [], ExitStack()
        self.last_run_died = has_lock_file(self.path)
        if not self._lock.enter_context(locked(self.path)):
            notices.append(Notice("this file system has no locks; start no second run beside this"))
        if self.last_run_died:
            remove_partials(journal_path(self.path))
        try:
            self.totals = complete_output(self.path, self.job, self.overwrite)
            self.up_to_date = self.totals is not None
            if not self.up_to_date:
                adopting = adopt_journal(self.path, self.job, self.overwrite, self._facts())
                self._journal = drained(adopting, notices.append)
        except WouldReplace as error:
            count = len({study.position for study, _ in self._reusable()})
            error.add_note(f"--overwrite would reuse the results of {plural(count, 'structure')}.")
            raise
        reuses = self.overwrite and not self.up_to_date and not self._journal and self._reuse()
        if self._journal is not None:
            create_beside(self.path, self._journal.path)
            if self.preparation is not None:
                reviewing = review(self._journal, self.job, self._structures(), self.preparation)
                self.job = drained(reviewing, notices.append)
            positions, self.earlier_counts = array("q"), Counter()
            for row in self._journal.rows():
                positions.append(row.position)
                self.earlier_counts[status_in(row)] += 1
            self.earlier = np.array(positions)
        if reuses:
            self.reused = len(np.unique(self.earlier))
        return notices

    def _reusable(self) -> Iterator[Finished]:
        if self.preparation is None or self.settings.trajectory:  # which needs every path anew
            return iter(())
        return reusable(self.path, self.job, self._structures(), self.preparation, self.study_key)

    def _reuse(self) -> bool:
        """Begin with a journal that is filled with the earlier results, if any still hold."""
        studies, path = self._reusable(), journal_path(self.path)
        if (first := next(studies, None)) is None:
            return False
        if self._journal is not None:
            self._journal.close()
        create_beside(self.path, path)
        with fresh_journal(path, self._facts() | {"job": str(self.job)}) as fresh:
            fresh.add_rows(row for study in chain([first], studies) for row in result_rows(*study))
        self._journal = Journal(path)
        return True

    def release(self) -> Path | None:
        """Give up the lock. Returns the journal, if finished work stays in it."""
        with self._lock or ExitStack():
            if self._draft is not None:
                self._draft.discard()
                self._draft = None
            journal, self._journal, self._lock = self._journal, None, None
            if journal is None:
                return None
            with suppress(OutputError):
                if not len(journal):
                    remove_journal(journal.path)
            journal.close()
            return journal.path if journal.path.exists() else None

    def finished(self) -> Iterator[Record]:
        return map(to_record, self._journal.rows() if self._journal is not None else ())

    def study_key(self, subject: Structure, number: int = 0) -> StudyKey:
        digest = input_digest(subject, every_key=self.settings.calculator is not None)
        return StudyKey(subject.index, digest, number)

    def pending(self) -> Iterator[Structure]:
        done, indices = np.bincount(self.earlier).astype(bool), array("q")
        for structure in self._structures():
            if self.job.count is None:
                indices.append(structure.index)
            if structure.index >= len(done) or not done[structure.index]:
                yield structure
        if self.job.count is None:
            self.job, self._indices = replace(self.job, count=len(indices)), indices

    def journal(self) -> Journal:
        self._claim()
        if self._journal is None:
            self._drop_journal()  # another job's, which --overwrite has spared until now
            create_beside(self.path, journal_path(self.path))
            self._journal = Journal(journal_path(self.path))
        if self._noted is not self.job:
            self._journal.note(job=str(self.job), **self._facts())
            self._noted = self.job
        return self._journal

    def add(self, records: list[Record]) -> None:
        self._added += len(records)
        keyed = [(self.study_key(record.structure), record) for record in records]
        if self.job.count == 1 and self._noted is None:
            # This is as safe as a journal, for a fifth of the waits on the disk.
            self._write((study, [record]) for study, record in keyed)
        else:
            self.journal().add((StartKey(study), record) for study, record in keyed)

    @property
    def writes_ahead(self) -> bool:
        return len(self._indices) >= WRITE_AHEAD_FROM

    def write_ahead(self, limit: int) -> None:
        """Add to the output's hidden draft, up to the first structure that has not finished."""
        self._draft = draft = self._draft or Draft(self._write_file)
        draft.add(self.journal().results_at(self._indices[draft.count : draft.count + limit]))

    def finish(self) -> None:
        """Write the output, once nothing is left to do."""
        if self._draft is not None:
            for _ in range(self._draft.count, len(self._indices), WRITE_AHEAD_FROM):
                self.write_ahead(WRITE_AHEAD_FROM)
            if totals := self._draft.finish():
                self._complete(totals)
        # If what stopped a draft is still in the way, such as a full disk, this says so.
        if self.totals is None:
            self._write(self.journal().results())

    def _structures(self) -> Iterator[Structure]:
        structures: Iterable[Structure] = self.source
        if self.shard is not None:
            structures = self.shard.share((s, expected_cost(s)) for s in self.source)
        for structure in structures:
            yield with_job_checked(structure, self.settings)

    def _facts(self) -> dict[str, Any]:
        return {"input": str(real_path(self.source.path)), "metadata": self.source.metadata}

    def _write(self, studies: Iterator[Finished]) -> None:
        self._claim()
        self._complete(self._write_file(studies))

    def _write_file(self, studies: Iterator[Finished]) -> Totals:
        totals = Totals(self.job)
        records = with_checksums(studies, self.job, self.path)
        write_output(self.path, self._all_of(records, totals), self.job, self.source.metadata)
        return totals

    def _complete(self, totals: Totals) -> None:
        self._drop_journal()
        self.totals = totals
        self.release()

    def _all_of(self, records: Iterator[Record], totals: Totals) -> Iterator[Record]:
        """Raises before the output appears, if it would lack a record."""
        yield from totals.counting(records)
        if (found := totals.counts.total()) != self.job.count:
            raise OutputError(
                f"{self.path} is not written: its journal holds {found:,} records, "
                f"and the job has {self.job.count or 'more'}"
            )

    def _drop_journal(self) -> None:
        if self._journal is not None:
            self._journal.close()
            self._journal = None
        with writing(path := journal_path(self.path)):
            remove_journal(path)

    def _claim(self) -> None:
        if self._lock is None:
            before = len(self.earlier)
            self.inspect()
            if not self.up_to_date and len(self.earlier) < before:
                raise OutputError(f"{self.path}: its journal lost records while the job ran")
            if self.up_to_date or len(self.earlier) != before:
                raise OutputError(f"{self.path}: another run is working on this output")


@dataclass(eq=False)
class StudyOutput(Output):
    """Its records are the results of studies, and their number is known only at the end."""

    under_way: int = 0
    is_read: bool = False

    def pending(self) -> Iterator[Structure]:
        """Yield all of them, since the journal knows which of their studies are finished."""
        return self._structures()

    def _structures(self) -> Iterator[Structure]:
        for structure in super()._structures():
            drop_results(structure)
            yield structure

    def finish_if_done(self) -> None:
        if self.is_read and not self.under_way:
            self.finish()

    def finish(self) -> None:
        assert self.is_read and not self.under_way, "the engine ended before its studies"
        if self.totals is None:
            journal = self.journal()
            self.job = replace(self.job, count=sum(row.round == RESULTS for row in journal.rows()))
            if self.job.count or self.shard:
                self._write(journal.results())
