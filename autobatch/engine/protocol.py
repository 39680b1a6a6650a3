"""What a workflow may ask of an engine, wherever its model runs, and the plan that it brings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import compress
from typing import Any, Protocol

import numpy as np

from autobatch.batching.budget import Budget, SerialBudget
from autobatch.batching.kinds import Candidate, Kind
from autobatch.batching.probe import Probe
from autobatch.core.events import Event
from autobatch.core.settings import Settings
from autobatch.core.start import Result, Start
from autobatch.core.structures import Floats, Structure
from autobatch.device.meter import Meter
from autobatch.potentials.entry import Model

PASS_ORDER = ("read", "scale", "load", "probe", "estimate", "relax", "write")


class Wait(Enum):
    FOR_RESULTS = auto()


WAIT = Wait.FOR_RESULTS
"""The value in the work where no start is ready. The engine asks again after its next step."""

type Work = Iterable[Candidate | Wait]
type Assess = Callable[[Sequence[Result], Settings, Meter], None]
type Size = Callable[[Sequence[Start], Settings], tuple[Floats, Floats]]


class Plan:
    """A job's sizes and batch budget, gathered pass by pass in memory that does not grow."""

    def __init__(self, model: Model, settings: Settings, assess: Assess | None = None) -> None:
        self.model, self.settings = model, settings
        self.assess = assess
        """The job's own work on each step's results, which the engine does where it runs."""
        self.kinds = {False: Kind("molecules"), True: Kind("periodic")}
        self.structures = self.atoms = self.passes = 0
        self.is_complete = True
        """False if more structures may come after the engine has prepared."""
        self.scaler_total = 0.0
        self.finished_before: list[Structure] = []
        """Any that an earlier run relaxed, as proof of what the potential can do."""
        self.budget = Budget() if model.batched else SerialBudget()
        self.probes: list[Probe] = []
        self.recalled: list[Probe] = []
        """Earlier jobs' probes, where they spared this one a probe."""

    def add(self, starts: Sequence[Start], size: Size) -> list[Candidate]:
        """Take in a pass of checked starts, and give each its cost. The rejected cost nothing."""
        self.passes += 1
        self.structures += len(starts)
        self.atoms += sum(map(len, starts))
        costs = np.zeros(len(starts))
        is_sound = [start.structure.rejection is None for start in starts]
        if sound := list(compress(starts, is_sound)):
            scalers, costs[is_sound] = size(sound, self.settings)
            self.scaler_total += float(scalers.sum())
        candidates = list(map(Candidate, starts, costs.tolist()))
        for periodic, kind in self.kinds.items():
            kind.add(
                [c for c in compress(candidates, is_sound) if c.structure.periodic == periodic]
            )
        return candidates

    def typical_evaluations(self) -> float:
        kinds = self.kinds.values()
        total = sum(kind.count * kind.typical_evaluations(self.settings) for kind in kinds)
        return total / max(sum(kind.count for kind in kinds), 1)

    def statistics(self) -> dict[str, Any]:
        total = int(self.scaler_total) if self.scaler_total.is_integer() else self.scaler_total
        scalers = {"name": self.settings.scales_with.value, "total": total, "passes": self.passes}
        return {"atoms": self.atoms, "scalers": scalers}


class Engine(Protocol):
    """A model on a device. It outlives any one input: what an input needs is in its `Plan`."""

    model: Model
    """The model, with the cutoff and the elements of its checkpoint."""
    meter: Meter
    host_meter: Meter
    """The meter for reading and writing. It is `meter` too, unless that is a card's."""

    def size(self, starts: Sequence[Start], settings: Settings) -> tuple[Floats, Floats]:
        """Return the scaler of each start, and its cost in a batch."""

    def prepare(self, plan: Plan) -> Iterator[Event]:
        """Load the model and find batch budgets, as far as the plan's structures still need it."""

    def relax(self, plan: Plan, work: Work) -> Iterator[Event]:
        """Yield steps and notices, until all starts have their results and no more are ready."""

    def statistics(self, plan: Plan) -> dict[str, Any]:
        """Say what ran and how long it took, under the keys of the JSON report."""

    def close(self) -> None: ...
