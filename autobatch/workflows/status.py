"""Looking in on a job from outside, through its output and its journal."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from pathlib import Path

from autobatch.core.errors import OutputError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Status
from autobatch.io.files.lock import claimed, is_locked
from autobatch.io.formats.registry import of_output
from autobatch.io.journal import Journal, journal_path
from autobatch.io.journal.studies import concluded
from autobatch.io.outputs import check_format, read_totals, write_output


class JobState(StrEnum):
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    COMPLETE = "complete"


@dataclass(frozen=True)
class JobStatus:
    state: JobState
    job: Provenance | None
    """None until the job has read its input."""
    counts: Counter[Status]
    seconds_left: float | None = None


def status_of(output: Path) -> JobStatus:
    running = is_locked(output)
    if journal_path(output).exists():
        with closing(Journal(journal_path(output), create=False)) as journal:
            state = JobState.RUNNING if running else JobState.INTERRUPTED
            if not journal.begun:
                return JobStatus(state, None, Counter())
            job, counts = journal.job, journal.counts()
            if job is not None and job.method:
                counts = Counter(outcome.status for _, outcome in concluded(journal))
            return JobStatus(state, job, counts, journal["seconds_left"])
    if found := read_totals(output):
        return JobStatus(JobState.COMPLETE, found.job, found.counts)
    if running:
        return JobStatus(JobState.RUNNING, None, Counter())
    cause = "is not a complete output of relax" if output.exists() else "has no job, done or begun"
    raise OutputError(f"{output} {cause}")


def statuses(place: Path) -> dict[Path, JobStatus]:
    """Of one output, or of those in a folder that are begun or complete."""
    if not place.is_dir():
        return {place: status_of(place)}
    entries = [path for path in place.iterdir() if path.is_file() and path.name[0] != "."]
    outputs = {path.with_suffix("") for path in entries if path.suffix == ".journal"}
    outputs |= {p for p in entries if of_output(p) and read_totals(p)}
    if not outputs:
        raise OutputError(f"{place}: this folder holds no output of relax, done or begun")
    return {output: status_of(output) for output in sorted(outputs)}


def export_finished(output: Path, destination: Path, overwrite: bool) -> int:
    """Write the records that are finished so far, in input order. Returns how many."""
    path = journal_path(output)
    check_format(destination)
    if not path.exists():
        raise OutputError(f"{output} has no unfinished job, so there is nothing to export")
    with closing(Journal(path, create=False)) as journal:
        job = journal.job if journal.begun else None
        finished = concluded if job and job.method else Journal.records
        if job is None or not next(finished(journal), None):
            raise OutputError(f"{output}: nothing is finished yet")
        written = count()  # the journal may grow meanwhile
        records = (record for record, _ in zip(finished(journal), written, strict=False))
        with claimed(destination, [output, path, Path(journal["input"])], overwrite):
            write_output(destination, records, job, journal["metadata"])
    return next(written)
