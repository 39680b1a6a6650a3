"""How one user's jobs share a card: each waits until as much of it is free as its batches need.

The card's memory counts as a few equal parts, and each part is one byte of a lock file. The locks
belong to the process, as torch's allocator does, and end with it even after SIGKILL.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from autobatch.core.cache import cache_folder
from autobatch.core.events import Notice

PARTS = 8
MAX_IDLE_SECONDS = 300.0
"""Jobs that take no step for so long are probably suspended, and are no longer waited for."""


class CardLock:
    """The parts of a card that this process holds. Without a file it never waits."""

    def __init__(self, path: Path | None) -> None:
        self._file: int | None = None
        self._parts = 0
        if path is not None:
            with suppress(OSError):  # if the cache cannot be written, a job acts as if alone
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def hold(self, fraction: float = 0.0) -> Iterator[Notice]:
        """Wait for more than this fraction of the card, and note that this job is at work."""
        if (file := self._file) is None:
            return
        if (parts := min(int(fraction * PARTS) + 1, PARTS)) > self._parts:
            self.release()  # or two jobs could each wait for the other's part
            notices = [Notice("Waiting for another job on this card to finish", warning=False)]
            while not _lock(file, parts):
                if _idle_seconds(file) > MAX_IDLE_SECONDS:
                    return  # without a part, and so without a sign of life that others wait for
                yield from notices
                notices.clear()
                time.sleep(0.1)
            self._parts = parts
        if _idle_seconds(file) > 1:
            with suppress(OSError):
                os.utime(file)

    def release(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                fcntl.lockf(self._file, fcntl.LOCK_UN)
        self._parts = 0


@cache
def lock_of(card: str) -> CardLock:
    return CardLock(cache_folder() / "cards" / f"{card}.lock")


def _idle_seconds(file: int) -> float:
    return time.time() - os.fstat(file).st_mtime


def _lock(file: int, parts: int) -> bool:
    """Try to lock so many adjacent bytes. A file system without locks grants them all."""
    for first in range(PARTS - parts + 1):
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, parts, first)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                continue
        return True
    return False
