"""A job's events as it runs: one live line on a terminal, plain lines anywhere else.

Both have a clock of their own, since one evaluation can take minutes.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from autobatch.core.errors import plural

from ..process.garbage import collect_as_usual
from .terminal import duration, printable, rate, say, stderr, warn

if TYPE_CHECKING:
    from collections.abc import Generator

    from autobatch.core.events import Event, Progress

LOG_EVERY = 10.0
"""Seconds between progress lines in a log, at first; the gap grows with the job's age."""


def follow(events: "Iterator[Event]") -> dict[str, Any]:
    """Show the events of a job, and return its report."""
    from autobatch.core.events import Done, Notice, Progress, Waiting

    report: dict[str, Any] = {}
    view = _View() if stderr.quiet else _LiveLine() if stderr.is_interactive else _Log()
    with closing(view), closing(cast("Generator[Event]", events)):
        for event in events:
            match event:
                case Waiting(text, repeats):
                    view.show(text, None, is_new=not repeats)
                case Progress():
                    collect_as_usual()
                    ends = view.progress is None or sum(event.counts.values()) == event.total
                    view.show("Relaxing", event, is_new=ends)
                case Notice(text, warning):
                    (warn if warning else say)(text)
                case Done():
                    report = event.report
    return report


class _View:
    """What a job is doing, and since when. By itself it shows nothing."""

    def __init__(self) -> None:
        self.text = ""
        self.progress: Progress | None = None
        self._began = self._updated = time.monotonic()

    def show(self, text: str, progress: "Progress | None", is_new: bool) -> None:
        """A text that is not new only brings the last one up to date."""
        self._updated = time.monotonic()
        if is_new and (progress is None or self.progress is None):
            self._began = self._updated
        self.text, self.progress = printable(text), progress

    def close(self) -> None:
        pass

    def _details(self, progress: "Progress | None", roomy: bool) -> Text:
        now, parts = time.monotonic(), []
        if progress is not None:
            failed = sum(n for status, n in progress.counts.items() if not status.is_success)
            parts.append(Text(f"{sum(progress.counts.values()):,}/{progress.total:,} done"))
            parts.append(Text(f"{failed:,} failed", "red" if failed else ""))
            if roomy:
                parts.append(Text(plural(progress.evaluations, "evaluation")))
            if progress.per_second is not None:
                parts.append(Text(rate(progress.per_second)))
        if (elapsed := now - self._began) >= 1:
            parts.append(Text(f"{duration(elapsed)} in"))
        if progress is not None and (left := progress.seconds_left):
            parts.append(Text(f"{duration(max(left - now + self._updated, 1))} left"))
        return Text(", ").join(parts)


class _LiveLine(_View):
    def __init__(self) -> None:
        super().__init__()
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(self, console=stderr, transient=True, redirect_stdout=False)
        self._live.start()

    def show(self, text: str, progress: "Progress | None", is_new: bool) -> None:
        super().show(text, progress, is_new)
        if is_new:
            self._live.refresh()

    def __rich__(self) -> RenderableType:
        progress, line = self.progress, Table.grid(Column(no_wrap=True), padding=(0, 1))
        cells: list[RenderableType] = [self._spinner, self.text]
        if progress is not None:
            cells.append(ProgressBar(progress.total, sum(progress.counts.values()), width=10))
        line.add_row(*cells, self._details(progress, roomy=stderr.width >= 100))
        return line

    def close(self) -> None:
        self._live.stop()


class _Log(_View):
    def __init__(self) -> None:
        super().__init__()
        self._start = self._logged = time.monotonic()
        self._closed = threading.Event()
        self._clock = threading.Thread(target=self._tick, daemon=True)
        self._clock.start()

    def show(self, text: str, progress: "Progress | None", is_new: bool) -> None:
        super().show(text, progress, is_new)
        if is_new:
            self._log()

    def _tick(self) -> None:
        while not self._closed.wait(LOG_EVERY / 10):
            now = time.monotonic()
            gap = min(max(LOG_EVERY, (now - self._start) / 20), 300)
            if self.text and now - self._logged > gap:
                self._log()

    def _log(self) -> None:
        self._logged, details = time.monotonic(), self._details(self.progress, roomy=True)
        say(f"{self.text}: {details}" if details else self.text)

    def close(self) -> None:
        self._closed.set()
        self._clock.join()
