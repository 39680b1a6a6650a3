"""Looking in on a job from outside, through its output and its journal."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from autobatch.core.errors import OutputError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Status
from autobatch.io.files.atomic import claimed, is_locked
from autobatch.io.formats.registry import of_output
from autobatch.io.journal import Journal, journal_path
from autobatch.io.journal.checksums import with_checksums
from autobatch.io.journal.keys import RESULTS
from autobatch.io.journal.rows import finished_in, status_in
from autobatch.io.outputs import Totals, check_format, read_totals, write_output
from autobatch.workflows.job.resume.earlier_release import Format1Journal


class JobStatus(NamedTuple):
    state: str
    job: Provenance | None
    """None until the job has read its input."""
    counts: Counter[Status]
    seconds_left: float | None = None


def status_of(output: Path) -> JobStatus:
    running = is_locked(output)
    if journal_path(output).exists():
        state = "running" if running else "interrupted"
        with _opened(journal_path(output)) as journal:
            if (job := journal.job) is None:
                return JobStatus(state, None, Counter())
            counts = Counter(status_in(row) for row in journal.rows() if row.round == RESULTS)
            return JobStatus(state, job, counts, journal["seconds_left"])
    if found := read_totals(output):
        return JobStatus("complete", found.job, found.counts)
    if running:
        return JobStatus("running", None, Counter())
    cause = "is not a complete output of relax" if output.exists() else "has no job, done or begun"
    raise OutputError(f"{output} {cause}")


def statuses(place: Path) -> dict[Path, JobStatus]:
    """Look in on one output, or on those in a folder that are begun or complete."""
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
    with _opened(path) as journal:
        if (job := journal.job) is None or not next(finished_in(journal.rows()), None):
            raise OutputError(f"{output}: nothing is finished yet")
        totals, records = Totals(job), with_checksums(finished_in(journal.rows()), job, destination)
        with claimed(destination, [output, path, Path(journal["input"])], overwrite):
            write_output(destination, totals.counting(records), job, journal["metadata"])
    return totals.counts.total()


@contextmanager
def _opened(path: Path) -> Iterator[Journal | Format1Journal]:
    if (older := Format1Journal.at(path)) is None:
        with closing(Journal(path, create=False)) as journal:
            yield journal
    else:
        older.verify()
        yield older
