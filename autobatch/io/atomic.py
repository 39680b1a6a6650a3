"""Writing a file so that it appears whole or not at all, and never over what the job needs."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from autobatch.errors import OutputError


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
