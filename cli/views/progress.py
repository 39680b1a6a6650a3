"""A job's events as it runs: one live line on a terminal, plain lines anywhere else.

Both have a clock of their own, since one evaluation can take minutes.
"""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table

from autobatch.core.errors import plural

from ..process.garbage import collect_as_usual
from .terminal import duration, printable, rate, say, stderr, warn

if TYPE_CHECKING:
    from autobatch.core.events import Event, Progress

LOG_EVERY = 10.0
"""Seconds between progress lines in a log, at first; the gap grows with the job's age."""


def follow(events: "Iterator[Event]") -> dict[str, Any]:
    """Show the events of a job, and return its report."""
    from autobatch.core.events import Done, Notice, Progress, Waiting

    report: dict[str, Any] = {}
    with closing(_Display()) as display, closing(cast("Generator[Event]", events)):
        for event in events:
            match event:
                case Waiting(text, repeats):
                    display.show(text, None, is_new=not repeats)
                case Progress():
                    collect_as_usual()
                    ends = display.progress is None or sum(event.counts.values()) == event.total
                    display.show("Relaxing", event, is_new=ends)
                case Notice(text, warning):
                    (warn if warning else say)(text)
                case Done():
                    report = event.report
    return report


class _Display:
    def __init__(self) -> None:
        self.text = ""
        self.progress: Progress | None = None
        self._start = self._began = self._updated = self._logged = time.monotonic()
        self._spinner, self._closed = Spinner("dots", style="cyan"), threading.Event()
        self._live = Live(self, console=stderr, transient=True, redirect_stdout=False)
        self._clock = threading.Thread(target=self._keep_logging, daemon=True)
        if stderr.is_interactive and not stderr.quiet:
            self._live.start()
        self._clock.start()

    def show(self, text: str, progress: "Progress | None", is_new: bool) -> None:
        """A text that is not new only brings the last one up to date."""
        self._updated = time.monotonic()
        if is_new and (progress is None or self.progress is None):
            self._began = self._updated
        self.text, self.progress = printable(text), progress
        if is_new:
            (self._live.refresh if self._live.is_started else self._log)()

    def close(self) -> None:
        self._closed.set()
        self._clock.join()
        self._live.stop()

    def __rich__(self) -> Table:
        progress, line = self.progress, Table.grid(Column(no_wrap=True), padding=(0, 1))
        cells: list[RenderableType] = [self._spinner, self.text]
        if progress is not None:
            cells.append(ProgressBar(progress.total, sum(progress.counts.values()), width=10))
        line.add_row(*cells, self._details(roomy=stderr.width >= 100))
        return line

    def _keep_logging(self) -> None:
        while not (self._live.is_started or self._closed.wait(LOG_EVERY / 10)):
            now = time.monotonic()
            gap = min(max(LOG_EVERY, (now - self._start) / 20), 300)
            if self.text and now - self._logged > gap:
                self._log()

    def _log(self) -> None:
        self._logged, details = time.monotonic(), self._details(roomy=True)
        say(f"{self.text}: {details}" if details else self.text)

    def _details(self, roomy: bool) -> str:
        now, progress, parts = time.monotonic(), self.progress, []
        if progress is not None:
            failed = sum(n for status, n in progress.counts.items() if not status.is_success)
            parts.append(f"{sum(progress.counts.values()):,}/{progress.total:,} done")
            parts.append(f"{failed:,} failed")
            if roomy:
                parts.append(plural(progress.evaluations, "evaluation"))
            if progress.per_second is not None:
                parts.append(rate(progress.per_second))
        if (elapsed := now - self._began) >= 1:
            parts.append(f"{duration(elapsed)} in")
        if progress is not None and (left := progress.seconds_left):
            parts.append(f"{duration(max(left - now + self._updated, 1))} left")
        return ", ".join(parts)
