"""Inputs by content, outputs by suffix, and the care that both need."""

import os
import sqlite3
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from autobatch.errors import InputError, OutputError
from autobatch.io import xyz
from autobatch.provenance import Provenance, digest
from autobatch.results import Record, Status
from autobatch.structures import Structure

SUFFIXES = (".xyz", ".extxyz", ".db")


class Input:
    """A file of structures, which is read more than once and must not change meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._version = self._current_version()
            self.is_database = _is_sqlite(path)
            self.digest = digest(path)

    def __iter__(self) -> Iterator[Structure]:
        reader = _database().read_database if self.is_database else xyz.read_xyz
        empty = True
        with self._reading():
            for structures in batched(reader(self.path), 64):
                self._require_unchanged()
                yield from structures
                empty = False
            self._require_unchanged()
        if empty:
            raise InputError(f"{self.path}: the file holds no structures")

    @property
    def metadata(self) -> dict[str, Any]:
        return _database().read_metadata(self.path) if self.is_database else {}

    def default_output(self) -> Path:
        name = self.path.with_suffix("") if self.path.suffix == ".gz" else self.path
        fitting = (".db",) if self.is_database else (".xyz", ".extxyz")
        suffix = name.suffix if name.suffix.lower() in fitting else fitting[0]
        return name.with_name(f"{name.stem}.relaxed{suffix}")

    def _current_version(self) -> tuple[int, int]:
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
            raise InputError(f"{self.path}: this is {kind}; the input must be a file")
        log = self.path.with_name(f"{self.path.name}-wal")
        if log.exists() and log.stat().st_size:
            raise InputError(f"{self.path}: rows are still in {log.name}; close its writer first")
        return status.st_size, status.st_mtime_ns

    def _require_unchanged(self) -> None:
        if (version := self._current_version()) != self._version:
            if digest(self.path) != self.digest:
                raise InputError(f"{self.path}: the file changed while the job was reading it")
            self._version = version

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror or error}") from None


def check_destination(path: Path, others: Iterable[Path | None]) -> None:
    """Refuse a file that cannot be written, or that is one of the job's `others`."""
    for other in filter(None, others):
        both = os.path.exists(path) and os.path.exists(other)  # noqa: PTH110 (never raises)
        if path.resolve() == other.resolve() or (both and path.samefile(other)):
            raise OutputError(
                f"{path}: the job also uses this file as {other}; choose another name"
            )
    with writing(path):
        if path.exists() and not path.is_file():
            raise OutputError(f"{path}: this exists and is not a file; name a file")
        if not path.parent.is_dir():
            raise OutputError(f"{path}: the folder {path.parent} does not exist")
        trial = _partial(path, f"{os.getpid()}.trial")
        trial.touch()
        trial.unlink()


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise OutputError(f"{path}: an output's name must end in {', '.join(SUFFIXES)}")


def write_output(
    path: Path, records: Iterable[Record], job: Provenance, metadata: dict[str, Any]
) -> None:
    with replacing(path) as partial:
        if path.suffix.lower() == ".db":
            _database().write_database(partial, records, job, metadata)
        else:
            xyz.write_xyz(partial, records, job)


class Summary(NamedTuple):
    job: Provenance
    counts: Counter[Status]
    evaluations: int


def read_summary(path: Path) -> Summary | None:
    """The job that wrote `path` and its counts; None unless all of it is one job's output."""
    jobs: set[object] = set()
    counts: Counter[Status] = Counter()
    evaluations = 0
    try:
        reader = _database().read_database_keys if _is_sqlite(path) else xyz.read_xyz_keys
        for index, keys in enumerate(reader(path)):
            if not jobs and Provenance.parse(keys["relax_job"], path) is None:
                return None
            jobs.add(keys["relax_job"])
            counts[Status(keys["relax_status"])] += 1
            evaluations += keys["relax_evaluations"]
            if len(jobs) > 1 or keys["relax_index"] != index:
                return None
    except (KeyError, TypeError, ValueError, EOFError, OSError, InputError, sqlite3.Error):
        return None
    job = Provenance.parse(jobs.pop(), path) if jobs else None
    return Summary(job, counts, evaluations) if job and job.count == counts.total() else None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to fill, which then becomes `path` in one step and is on the disk when it does."""
    target = path.resolve()
    partial = _partial(target, "partial")
    with writing(path):
        try:
            partial.unlink(missing_ok=True)
            yield partial
            _sync(partial)
            partial.replace(target)
            _sync(target.parent)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if cause == "disk I/O error":
            cause += "; is the disk or your quota full?"
        raise OutputError(f"{path}: cannot be written ({cause})") from None


def _partial(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\x00"


def _database() -> Any:
    """Imported on demand, since ASE's database modules take most of a second."""
    from autobatch.io import database

    return database
