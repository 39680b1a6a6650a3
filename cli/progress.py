"""A job's events as it runs: one live line on a terminal, plain lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from .terminal import duration, rate, say, stderr, warn

if TYPE_CHECKING:
    from collections.abc import Generator

    from autobatch.events import Event, Progress

LOG_EVERY = 10.0
"""Seconds between progress lines in a log, at first; the gap grows with the job's age."""


def follow(events: "Iterator[Event]") -> dict[str, Any]:
    """Show the events of a job, and return its report."""
    from autobatch.events import Done, Notice, Progress, Waiting

    report: dict[str, Any] = {}
    view = _Line() if stderr.is_terminal and not stderr.is_dumb_terminal else _Log()
    with closing(view), closing(cast("Generator[Event]", events)):
        for event in events:
            match event:
                case Waiting(text, repeats):
                    view.wait(text, repeats)
                case Progress():
                    view.advance(event)
                case Notice(text, warning):
                    (warn if warning else say)(text)
                case Done():
                    report = event.report
    return report


def _summary(progress: "Progress") -> Text:
    counts = {status.value: count for status, count in progress.counts.items()}
    done = sum(counts.values())
    failed = done - counts.get("converged", 0)
    parts = [
        Text(f"{done:,}/{progress.total:,} done"),
        Text(f"{failed:,} failed", "red" if failed else ""),
    ]
    if progress.per_second is not None:
        parts.append(Text(rate(progress.per_second)))
    if progress.seconds_left:
        parts.append(Text(f"{duration(max(progress.seconds_left, 1))} left"))
    return Text(", ").join(parts)


class _Line:
    def __init__(self) -> None:
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(console=stderr, transient=True, redirect_stdout=False)
        self._live.start()

    def wait(self, text: str, repeats: bool) -> None:
        self._show(Text(text), at_once=not repeats)

    def advance(self, progress: "Progress") -> None:
        bar = ProgressBar(progress.total, sum(progress.counts.values()), width=14)
        self._show("Relaxing", bar, _summary(progress), at_once=False)

    def _show(self, *cells: RenderableType, at_once: bool) -> None:
        line = Table.grid(padding=(0, 1))
        line.add_row(self._spinner, *cells)
        self._live.update(line, refresh=at_once)

    def close(self) -> None:
        self._live.stop()


class _Log:
    def __init__(self) -> None:
        self._start = self._last = time.monotonic()
        self._relaxing = False

    def wait(self, text: str, repeats: bool) -> None:
        self._log(text, always=not repeats)

    def advance(self, progress: "Progress") -> None:
        ends = not self._relaxing or sum(progress.counts.values()) == progress.total
        self._relaxing = True
        self._log(f"Relaxing: {_summary(progress)}", always=ends)

    def _log(self, text: str, always: bool) -> None:
        now = time.monotonic()
        if always or now - self._last > min(max(LOG_EVERY, (now - self._start) / 20), 300):
            self._last = now
            say(text)

    def close(self) -> None:
        pass
