"""An output that is written while its job runs, so that little is left to write at the end."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from queue import SimpleQueue
from threading import Semaphore, Thread


class _End(Enum):
    FINISHED = auto()
    DISCARDED = auto()


class Draft[Item, T]:
    """A format's writer asks for its records, and a job hands them over as they finish. So the
    writer gets a thread to wait in. It runs only while the job's thread waits for it."""

    def __init__(self, write: Callable[[Iterator[Item]], T]) -> None:
        self.count = 0
        self._offers: SimpleQueue[list[Item] | _End] = SimpleQueue()
        self._idle, self._has_ended = Semaphore(0), False
        self._result: T | None = None
        self._thread = Thread(target=self._run, args=(write,), daemon=True)
        self._thread.start()
        self._idle.acquire()

    def add(self, records: list[Item]) -> None:
        self.count += len(records)
        if records and not self._has_ended:
            self._offers.put(records)
            self._idle.acquire()

    def finish(self) -> T | None:
        """What the writer returned; None if it raised at any point."""
        self._offers.put(_End.FINISHED)
        self._thread.join()
        return self._result

    def discard(self) -> None:
        """Stop a writer that has not finished. It gets an exception, and cleans up after itself."""
        self._offers.put(_End.DISCARDED)
        self._thread.join()

    def _run(self, write: Callable[[Iterator[Item]], T]) -> None:
        try:
            with suppress(Exception):
                self._result = write(self._records())
        finally:
            self._has_ended = True
            self._idle.release()

    def _records(self) -> Iterator[Item]:
        while True:
            self._idle.release()
            if (offer := self._offers.get()) is _End.FINISHED:
                return
            if offer is _End.DISCARDED:
                raise RuntimeError("the draft was discarded")
            yield from offer
