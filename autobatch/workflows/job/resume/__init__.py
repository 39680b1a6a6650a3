"""What already lies where a job is to write: its own output, journal and paths, or another's.

All of this is for the holder of the output's lock.
"""

import os
import re
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from autobatch.core.errors import OutputError, WouldReplace
from autobatch.core.events import Notice, Stage
from autobatch.core.provenance import MODULE_CHANGED, Provenance
from autobatch.core.result_keys import JOB, STATUS
from autobatch.io.files.atomic import Identities, check_destination, writing
from autobatch.io.journal import DamagedJournal, Journal, journal_path, remove_journal
from autobatch.io.journal.salvage import Salvage
from autobatch.io.outputs import Totals, first_keys, holds_nothing, read_totals
from autobatch.workflows.job.resume.earlier_release import Format1Journal, job_changes


def complete_output(path: Path, job: Provenance, overwrite: bool) -> Totals | None:
    """The output that this very job has already written, with its time stamp refreshed. One of an
    earlier revision counts as that, unless it may be overwritten."""
    if not path.exists() or not path.stat().st_size:
        return None
    if (found := read_totals(path)) is None:
        if not overwrite and not ("shard" in job.facts and holds_nothing(path)):
            raise WouldReplace(f"{path} exists and is not a complete output of relax")
        return None
    if job_changes(job, found.job):
        _may_replace(path, f"{path} came from", found.job, job, overwrite)
        return None
    if overwrite and found.job.revision < job.revision:
        return None
    with writing(path):
        os.utime(path)
    _drop_spent_journal(journal_path(path), found.job, overwrite)
    return found


def adopt_journal(
    output: Path, job: Provenance, overwrite: bool, facts: dict[str, Any]
) -> Stage[Journal | None]:
    """The journal, if it holds work of this job. Another's is refused, or left until there is
    something to put in its place, so that a mistyped command with --overwrite destroys nothing.

    One that is damaged or of an older format is rebuilt, with these `facts` about the input.
    """
    if not (path := journal_path(output)).exists():
        return None
    theirs, salvage = _examine(path)
    if salvage is not None and theirs is None:
        if not overwrite:
            raise WouldReplace(f"{path} is no journal, or too damaged to tell whose work it holds")
        return None
    if theirs and job_changes(job, theirs) == [MODULE_CHANGED]:
        # Mending a broken calculator must not cost the work done before it broke.
        yield Notice(f"{MODULE_CHANGED}; if its physics did too, delete {path} and rerun")
    elif theirs and job_changes(job, theirs):
        _may_replace(output, f"{path} holds work of", theirs, job, overwrite)
        return None
    if salvage is not None and (loss := salvage.rebuild(facts)):
        yield Notice(loss)
    return Journal(path)


def _may_replace(
    output: Path, what: str, theirs: Provenance, job: Provenance, overwrite: bool
) -> None:
    changes = job_changes(job, theirs)
    own, other = (each.facts.get("shard", "").partition("/") for each in (job, theirs))
    # Tasks of one array that share an -o would replace each other's work in turn.
    if len(changes) == 1 and own != other and own[1:] == other[1:]:
        raise OutputError(f"{output} belongs to shard {''.join(other)}; give each its own -o")
    if not overwrite:
        raise WouldReplace(f"{what} another job: {', '.join(changes)}")


def _examine(path: Path) -> tuple[Provenance | None, Salvage | None]:
    """Whose work a journal holds, and a salvage unless it can be continued as it is."""
    if (older := Format1Journal.at(path)) is not None:
        is_empty = next(older.rows(), None) is None and not older.is_damaged
        return (None, None) if is_empty else (older.job, older)
    try:
        with closing(Journal(path, create=False)) as journal:
            if not journal.begun:
                return None, None
            journal.verify()
            return (journal.job if len(journal) else None), None
    except DamagedJournal:
        salvage = Salvage(path)
        return salvage.job, salvage


def _drop_spent_journal(path: Path, job: Provenance, overwrite: bool) -> None:
    """A kill can fall between the output's appearing and the journal's going. The journal of a
    later revision is not spent: it holds the beginning of an --overwrite."""
    with suppress(OutputError), writing(path):  # there is none, or it is not ours to judge
        theirs, salvage = _examine(path)
        is_spent = theirs and theirs.revision <= job.revision and not job_changes(job, theirs)
        if is_spent or (theirs is None and (overwrite or salvage is None)):
            remove_journal(path)


def check_trajectories(
    folder: Path, jobs: dict[str, Provenance], used: Identities, overwrite: bool
) -> None:
    """Refuse the files in the way of these jobs' paths, which are named after the keys."""
    with writing(folder):
        paths = sorted(folder.iterdir())
    for path in paths:
        if (match := re.fullmatch(r"(?s)(.*)\.\d+\.xyz", path.name)) and match[1] in jobs:
            check_destination(path, used, overwrite, partial(_is_trajectory, job=jobs[match[1]]))


def _is_trajectory(path: Path, job: Provenance) -> bool:
    """Whether it is a path of this job's input, or from Python, of any earlier call."""
    keys = first_keys(path)
    if STATUS in keys or not (theirs := Provenance.parse(keys.get(JOB), path)):
        return False
    # Shards and selections of one input have different indices, or else the same paths.
    lenient = dict.fromkeys(("module", "shard", "select"))
    return (
        job.facts | lenient == theirs.facts | lenient
        or job.facts["input"] == theirs.facts.get("input") == "python"
    )
