"""One run per output. The lock is the kernel's, so it ends with its process however that ends."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autobatch.errors import OutputError
from autobatch.io.atomic import writing


@contextmanager
def locked(output: Path) -> Iterator[bool]:
    """Hold the output's lock. Yields False on a file system that has no locks."""
    path = _lock_path(output)
    with writing(output):
        descriptor, held = _acquire(path, output)
    try:
        yield held
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


def is_locked(output: Path) -> bool:
    try:
        with _lock_path(output).open("rb") as file:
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
    target = output.resolve()
    return target.with_name(f".{target.name}.lock")
