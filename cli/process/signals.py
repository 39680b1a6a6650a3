"""Stopping promptly on SIGINT and SIGTERM, wherever the job is."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from autobatch.core.errors import some

from ..views.terminal import insist, stderr

GRACE = 2.0
"""Seconds that the job gets to unwind, before the process simply ends."""

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_INHERITED = (*_SIGNALS, signal.SIGHUP)


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Typer would turn into 130 whatever the signal."""

    def __init__(self, number: int) -> None:
        self.number = number


class Interruptions:
    """Python runs a handler only between bytecodes, and one SCF can last minutes. So a thread
    watches too. Ending without unwinding is safe: the journal is made to survive SIGKILL.

    RDKit puts in a handler of its own for SIGINT while it embeds or matches, and then returns a
    part of its answer as if nothing had happened. So SIGINT is blocked, and a thread waits for it.
    """

    def __init__(self) -> None:
        self.journals: Callable[[], list[Path]] | None = None
        """The function that lists the journals of the running job, if there is one."""
        self._ending = threading.Lock()
        self._number = 0
        """SIGINT, once it has been passed on as a SIGTERM."""
        self._descendants: list[Any] = []
        """The job's processes at that moment, since a shell that ends leaves its children."""
        self._ignored = [n for n in _INHERITED if signal.getsignal(n) is signal.SIG_IGN]

    def install(self) -> None:
        """Call this before any library starts a thread, since each inherits the blocked signals."""
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in _SIGNALS:
            signal.signal(number, self._raise)
        threading.Thread(target=self._watch, args=(reader,), daemon=True).start()
        threading.Thread(target=self._relay, daemon=True).start()

    def uninstall(self) -> None:
        """Prepare for an exec: ignore only what was ignored at the start, as by `nohup`."""
        for number in (*_INHERITED, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})

    def farewell(self, number: int) -> int:
        """Say how to go on, once, and return the exit status."""
        if self._ending.acquire(blocking=False):
            stderr.show_cursor(True)
            advice = "" if self.journals is None else " Run the same command to go on."
            if self.journals is not None and (journals := self.journals()):
                advice = f" Finished work is in {some(journals)}.{advice}"
            insist(f"Interrupted.{advice}")
            _kill([*self._descendants, *_descendants()])
        return 128 + number

    def _raise(self, number: int, frame: FrameType | None) -> None:
        # A second signal would break into the cleaning up.
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        self._descendants = _descendants()
        raise Interrupted(self._number or number)

    def _relay(self) -> None:
        self._number = signal.sigwait({signal.SIGINT})
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _watch(self, reader: int) -> None:
        while (number := os.read(reader, 1)[0]) not in _SIGNALS:
            pass
        time.sleep(GRACE)
        os._exit(self.farewell(self._number or number))


def _descendants() -> list[Any]:
    """List our child processes and theirs, such as the programs that a calculator runs."""
    import psutil

    return list(psutil.Process().children(recursive=True))


def _kill(processes: list[Any]) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):
            process.kill()


interruptions = Interruptions()
