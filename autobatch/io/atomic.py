"""Writing a file so that it appears whole or not at all, and never over what the job needs."""

import os
import resource
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autobatch.errors import OutputError

type Identities = dict[object, Path]


def identities(paths: Iterable[Path | None]) -> Identities:
    """Files by what any other name of theirs would share: the real path, and the inode."""
    found: Identities = {}
    for path in filter(None, paths):
        found[os.path.realpath(path)] = path
        with suppress(OSError):
            status = path.stat()
            found[status.st_dev, status.st_ino] = path
    return found


def check_destination(path: Path, others: Iterable[Path | None] | Identities) -> None:
    """Refuse a file that cannot be written, or that is one of the job's `others`."""
    taken = others if isinstance(others, dict) else identities(others)
    for other in filter(None, map(taken.get, identities([path]))):
        raise OutputError(f"{path}: the job also uses this file as {other}; choose another name")
    with writing(path):
        if path.exists() and not path.is_file():
            raise OutputError(f"{path}: this exists and is not a file; name a file")
        if not path.parent.is_dir():
            raise OutputError(f"{path}: the folder {path.parent} does not exist")
        trial = _partial(path, f"{os.getpid()}.trial")
        trial.touch()
        trial.unlink()


def make_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder}: this exists and is not a folder")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def allow_many_open_files() -> None:
    """Each output with structures in flight has two open, and the usual allowance is 1,024."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < allowed < (wanted := 2**16 if most < 0 else min(most, 2**16)):
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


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
