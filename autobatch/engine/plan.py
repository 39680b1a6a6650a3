"""What one job needs of an engine: the sizes of its structures, and their batch budget."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from autobatch.batching.budget import Budget, SerialBudget
from autobatch.batching.kinds import Candidate, Kind
from autobatch.batching.probe import Probe
from autobatch.core.settings import Settings
from autobatch.core.start import Result, Start
from autobatch.core.structures import Floats, Structure
from autobatch.device.meter import Meter
from autobatch.potentials.entry import Model

type Assess = Callable[[Sequence[Result], Settings, Meter], None]
type Size = Callable[[Sequence[Start], Settings], tuple[Floats, Floats]]


class Plan:
    """It is gathered pass by pass, in memory that does not grow with the input."""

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
        """Return its figures under the keys of the JSON report."""
        total = int(self.scaler_total) if self.scaler_total.is_integer() else self.scaler_total
        scalers = {"name": self.settings.scales_with.value, "total": total, "passes": self.passes}
        return {"atoms": self.atoms, "scalers": scalers}
