"""Finding the batch budget by growing real batches, and always handing the cache back after."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from autobatch.device.memory import is_out_of_memory, unpin
from autobatch.device.meter import Meter

GROWTH = 1.6
MARGIN = 0.85
"""The part of a proven size that is used; the rest is for fragmentation and for folding."""
GAIN = 1.03
"""What counts as a rise in throughput."""
HOST_SECONDS = 1.0, 4.0
"""The range of what a probe may take on a CPU; within it, 1.5% of the job's expected time."""


class Stop(StrEnum):
    OUT_OF_MEMORY = "out of memory"
    LIMIT = "memory limit"
    JOB = "size of the job"
    THROUGHPUT = "throughput is level"
    TIME = "time allowed"
    ERROR = "error"


@dataclass
class Trial:
    """One evaluation and step of a batch of copies."""

    structures: int
    scaler: float
    fits: bool = False
    seconds: float = 0.0
    peak_bytes: int = 0
    added_bytes: int = 0


@dataclass
class Probe:
    """Trials of ever more copies of one structure. The JSON report has it under these names."""

    kind: str
    start: str
    index: int
    """The place of the structure in its input."""
    cost: float
    rungs: list[Trial] = field(default_factory=list)
    stopped_by: Stop = Stop.ERROR
    ceiling: float | None = None
    """The largest batch that memory allows, in the scaler's unit; None if no trial fitted."""
    enough: float | None = None
    """The batch beyond which throughput gains nothing, where the probe found one."""
    reserved_bytes_before: int = 0
    reserved_bytes_after: int = 0
    free_bytes_after: int = 0


@dataclass(frozen=True)
class Bounds:
    copies: int
    """The most that the job holds."""
    bytes: int
    work: float
    """The scaler summed over all the evaluations that the job is expected to take."""


def grow(probe: Probe, evaluate: Callable[[int], None], bounds: Bounds, meter: Meter) -> None:
    """Call `evaluate` with ever more copies, and fill in `probe`.

    On every exit the cache is released, and only once nothing points into it: a card that torch
    keeps full leaves Warp unable to allocate even a few bytes.
    """
    memory = meter.memory
    probe.reserved_bytes_before = memory.reserved()
    try:
        probe.stopped_by = _run_trials(probe, evaluate, bounds, meter)
    except BaseException as error:
        unpin(error)
        if not is_out_of_memory(error):
            raise
        probe.stopped_by = Stop.OUT_OF_MEMORY
    finally:
        memory.release()
        probe.reserved_bytes_after, probe.free_bytes_after = memory.reserved(), memory.free()
    _conclude(probe, bounds.bytes)


def _run_trials(
    probe: Probe, evaluate: Callable[[int], None], bounds: Bounds, meter: Meter
) -> Stop:
    baseline, copies = meter.memory.used(), 1
    while True:
        trial = Trial(copies, copies * probe.cost)
        probe.rungs.append(trial)
        start = time.perf_counter()
        try:
            with meter.aside() as measured:
                evaluate(copies)
        finally:
            trial.seconds, trial.peak_bytes = time.perf_counter() - start, measured.peak_bytes
            trial.added_bytes = max(measured.peak_bytes - baseline, 0)
        trial.fits = trial.added_bytes <= bounds.bytes
        if not trial.fits:
            return Stop.LIMIT
        if copies >= bounds.copies:
            return Stop.JOB
        copies = min(max(round(copies * GROWTH), copies + 1), bounds.copies)
        if not meter.memory.recovers and (stop := _host_stop(probe.rungs, copies, bounds)):
            return stop


def _host_stop(trials: list[Trial], copies: int, bounds: Bounds) -> Stop | None:
    """The host must not run out of memory, and gains nothing from a batch beyond its caches."""
    last = trials[-1]
    growth = copies / last.structures
    if last.added_bytes * growth > MARGIN * bounds.bytes:
        return Stop.LIMIT
    rates = [trial.scaler / trial.seconds for trial in trials]
    if len(rates) > 2 and max(rates[-2:]) < GAIN * max(rates[:-2]):
        return Stop.THROUGHPUT
    spent = sum(trial.seconds for trial in trials) + last.seconds * growth
    allowed = min(max(0.015 * bounds.work / max(rates), HOST_SECONDS[0]), HOST_SECONDS[1])
    return Stop.TIME if spent > allowed else None


def _conclude(probe: Probe, limit: int) -> None:
    fitted = [trial for trial in probe.rungs if trial.fits]
    if not fitted:
        return
    top = fitted[-1]
    if not probe.rungs[-1].fits:
        probe.ceiling = MARGIN * top.scaler
    else:
        probe.ceiling = MARGIN * top.scaler * limit / max(top.added_bytes, 2**20)
    if probe.stopped_by in (Stop.THROUGHPUT, Stop.TIME):
        probe.enough = top.scaler * GROWTH


def budget_from(probes: list[Probe]) -> float | None:
    """Within every probe's memory, and no larger than throughput asks for."""
    ceilings = [probe.ceiling for probe in probes if probe.ceiling is not None]
    enough = max((probe.enough for probe in probes if probe.enough is not None), default=math.inf)
    return min(*ceilings, enough) if ceilings else None
