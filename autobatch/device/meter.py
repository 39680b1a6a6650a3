"""Time and peak memory of each pass of a job, and of the parts within it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from autobatch.device.memory import HostMemory, Memory

if TYPE_CHECKING:
    import torch


@dataclass
class Pass:
    """A kind of work, summed over every time it was entered."""

    name: str
    memory: str = "cpu"
    """The device whose memory the two figures describe."""
    seconds: float = 0.0
    peak_bytes: int = 0
    added_bytes: int = 0
    """The most that use rose above its level on entry."""
    parts: dict[str, "Pass"] = field(default_factory=dict)

    def reported(self) -> dict[str, Any]:
        return vars(self) | {"parts": [part.reported() for part in self.parts.values()]}


class Meter:
    """Measures nested spans on one device. A span inside another becomes one of its parts."""

    def __init__(self, device: "torch.device | str", memory: Memory) -> None:
        self._device, self.memory = str(device), memory
        self.passes: dict[str, Pass] = {}
        self._open: list[tuple[Pass, int]] = []
        self._queued: deque[tuple[Pass, torch.cuda.Event, torch.cuda.Event]] = deque()

    @classmethod
    def on_host(cls) -> Self:
        """Make a meter for work that needs no torch, which takes seconds to import."""
        return cls("cpu", HostMemory())

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device(self._device)

    def span(self, name: str, on_host: bool = False) -> AbstractContextManager[Pass]:
        """Work `on_host` is timed without the card, which may be busy beside it or have failed."""
        siblings = self._open[-1][0].parts if self._open else self.passes
        return self._measuring(siblings.setdefault(name, Pass(name, self._device)), on_host)

    def aside(self) -> AbstractContextManager[Pass]:
        """A span that, with all inside it, is kept out of the record."""
        return self._measuring(Pass("", self._device))

    @contextmanager
    def instead(self, name: str) -> Iterator[None]:
        """A pass of its own, whose time and added memory the spans around it are spared."""
        self._spread_peak()
        around, self._open = self._open, []
        start, before = time.perf_counter(), self.memory.used()
        try:
            with self.span(name):
                yield
        finally:
            seconds, added = time.perf_counter() - start, self.memory.used() - before
            self._open = [(current, on_entry + added) for current, on_entry in around]
            for current, _ in around:
                current.seconds -= seconds

    @contextmanager
    def _measuring(self, current: Pass, on_host: bool = False) -> Iterator[Pass]:
        self._spread_peak()
        # Waiting for a card after each part of a step would stall it, so it times those itself.
        mark = self._mark() if self._device != "cpu" and self._open and not on_host else None
        self._open.append((current, self.memory.used()))
        start = time.perf_counter()
        try:
            yield current
        finally:
            self._spread_peak()
            self._open.pop()
            if mark is None:
                current.seconds += time.perf_counter() - start
        if mark is not None:
            self._queued.append((current, mark, self._mark()))
        if not on_host:
            self._collect(wait=not self._open)

    def _mark(self) -> "torch.cuda.Event":
        import torch

        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def _collect(self, wait: bool) -> None:
        while self._queued and (wait or self._queued[0][2].query()):
            part, start, end = self._queued.popleft()
            if wait:
                end.synchronize()
            part.seconds += start.elapsed_time(end) / 1000

    def _spread_peak(self) -> None:
        peak = self.memory.take_peak()
        for current, on_entry in self._open:
            current.peak_bytes = max(current.peak_bytes, peak)
            current.added_bytes = max(current.added_bytes, peak - on_entry)
