"""Earlier jobs' probes, kept in the user's cache so that later jobs need not repeat them."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from autobatch.batching.probe import GROWTH, Probe, Stop, Trial
from autobatch.core.cache import recall, remember

FOLDER = "budgets"
FORMAT = [*Probe.__annotations__, *Trial.__annotations__, *Stop]
"""It is part of the key, so that an entry of another shape is never read."""
MAX_STORED_PROBES = 24


class StoredProbe(NamedTuple):
    probe: Probe
    room: int
    """The bytes that it could use."""
    job: float
    """The cost of all the structures of its kind."""

    def scaled_to(self, room: int) -> Probe:
        return replace(self.probe, ceiling=(self.probe.ceiling or 0.0) * room / self.room)


@dataclass(frozen=True)
class ProbeStore:
    """The stored probes for one kind of structure."""

    key: dict[str, Any]
    """All else that a batch's memory depends on."""

    def around(self, smallest: float, largest: float, job: float, room: int) -> list[Probe]:
        """The nearest probes that enclose these costs, scaled to `room`, if there are such."""
        stored = self._read()
        costs = [each.probe.cost for each in stored]
        low = max((cost for cost in costs if cost <= smallest), default=-math.inf)
        high = min((cost for cost in costs if cost >= largest), default=math.inf)
        near = [each for each in stored if low <= each.probe.cost <= high]
        # A probe that ended at the size of its job says little of a batch far beyond that.
        reaches = any(e.probe.stopped_by is not Stop.JOB or job <= GROWTH * e.job for e in near)
        if not (math.isfinite(high - low) and reaches):
            return []
        return [each.scaled_to(room) for each in near]

    def add(self, probes: list[Probe], room: int, job: float, afresh: bool) -> None:
        """Store these probes. With `afresh`, they replace all the others."""
        new = {p.cost: p for p in probes if p.ceiling and p.stopped_by is not Stop.ERROR}
        old = [] if afresh else [each for each in self._read() if each.probe.cost not in new]
        stored = old + [StoredProbe(probe, room, job) for probe in new.values()]
        rows = [[asdict(each.probe), each.room, each.job] for each in stored]
        remember(FOLDER, [FORMAT, self.key], rows[-MAX_STORED_PROBES:])

    def _read(self) -> list[StoredProbe]:
        stored = recall(FOLDER, [FORMAT, self.key]) or []
        return [StoredProbe(_probe(probe), room, job) for probe, room, job in stored]


def _probe(stored: dict[str, Any]) -> Probe:
    trials = [Trial(**trial) for trial in stored["rungs"]]
    return replace(Probe(**stored), rungs=trials, stopped_by=Stop(stored["stopped_by"]))
