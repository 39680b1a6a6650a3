"""What a job yields as it goes. The terminal, the report and the Python API read one stream."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from autobatch.core.results import Status
from autobatch.core.start import Result


@dataclass(frozen=True)
class Waiting:
    """What is about to take a while."""

    text: str
    repeats: bool = False
    """Whether this only brings the last one up to date."""


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = True


@dataclass(frozen=True)
class Step:
    """One turn of the loop, with the starts that it finished."""

    finished: list[Result]
    in_flight: int
    evaluated: int


@dataclass(frozen=True)
class Progress:
    counts: Mapping[Status, int]
    """Finished so far, in an interrupted run before this one too."""
    total: int
    in_flight: int
    evaluations: int
    """The evaluations of this run alone."""
    per_second: float | None
    seconds_left: float | None


@dataclass(frozen=True)
class Done:
    report: dict[str, Any]
    """The report as `--report` writes it."""


type Event = Waiting | Notice | Step | Progress | Done
type Stage[T] = Generator[Event, None, T]
"""Work that yields events as it goes, and then returns its result."""


def drained(events: Iterator[object], notify: Callable[[Notice], object] = id) -> Any:
    """Run a stage to its end where there is no display, and return what it returns."""
    while True:
        try:
            event = next(events)
        except StopIteration as end:
            return end.value
        if isinstance(event, Notice):
            notify(event)
