"""One writer per output. The lock is the kernel's, so it ends with its process in any case."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autobatch.core.errors import OutputError
from autobatch.io.files.atomic import (
    check_destination,
    create_beside,
    real_path,
    remove_partials,
    writing,
)


@contextmanager
def locked(output: Path) -> Iterator[bool]:
    """Hold the output's lock. Yields False on a file system that has no locks."""
    path = _lock_path(output)
    with writing(output):
        left_behind = has_lock_file(output)
        create_beside(output, path)
        descriptor, held = _acquire(path, output)
    try:
        if held and left_behind:
            remove_partials(output)
        yield held
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def claimed(output: Path, others: Iterable[Path | None], overwrite: bool) -> Iterator[None]:
    """Hold the lock of an output that is written in one go, if it may be written at all."""
    check_destination(output, others, overwrite)
    with locked(output):
        check_destination(output, (), overwrite)  # the lock's last holder may have made it
        yield


def has_lock_file(output: Path) -> bool:
    """Whether a run holds the lock, or died with no time to let go of it."""
    return os.path.exists(_lock_path(output))  # noqa: PTH110, as its name may be too long


def is_locked(output: Path) -> bool:
    try:
        with os.fdopen(os.open(_lock_path(output), os.O_RDONLY | os.O_NONBLOCK)) as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _acquire(path: Path, output: Path) -> tuple[int, bool]:
    # A few tries, because `relax status` holds the lock for an instant to look at it.
    for _ in range(5):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            acquired = _try_lock(descriptor, fcntl.LOCK_EX)
        except OSError:
            return descriptor, False
        # The last owner may have removed the file between our opening and locking it.
        with suppress(FileNotFoundError):
            if acquired and os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor, True
        os.close(descriptor)
        time.sleep(0.05)
    raise OutputError(f"{output}: another run is working on this output; see `relax status`")


def _try_lock(descriptor: int, mode: int) -> bool:
    # POSIX locks, unlike flock's, are not inherited by a process that a calculator forks.
    try:
        fcntl.lockf(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True


def _lock_path(output: Path) -> Path:
    target = real_path(output)
    return target.with_name(f".{target.name}.lock")
