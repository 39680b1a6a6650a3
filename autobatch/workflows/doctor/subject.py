"""What is being examined: the settings, and what the earlier checks have found or loaded."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from autobatch.batching.kinds import Candidate
from autobatch.core.events import Notice, Step, drained
from autobatch.core.results import Record
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.device.cards import CPU
from autobatch.engine.local import LocalEngine
from autobatch.engine.plan import Plan
from autobatch.potentials.loading import Loaded
from autobatch.potentials.models import Model
from autobatch.workflows.doctor.rows import Skipped


@dataclass
class Subject:
    model: Model
    settings: Settings
    device: torch.device = CPU
    no_card: str | None = "torch cannot use the card"
    """Why the checks of a card are skipped; None if there is one."""
    sha256: str | None = None
    evaluates: list[str] = field(default_factory=list)
    """The specimens that the model has proved itself on."""
    probed: Plan | None = None
    notices: list[Notice] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """For the report."""

    @cached_property
    def engine(self) -> LocalEngine:
        return self._loaded_on(self.device)

    @cached_property
    def host(self) -> LocalEngine:
        """The same model on the CPU, to compare a card with."""
        return self.engine if self.no_card else self._loaded_on(CPU)

    @property
    def loaded(self) -> Loaded:
        assert self.engine.loaded is not None
        return self.engine.loaded

    def _loaded_on(self, device: torch.device) -> LocalEngine:
        engine = LocalEngine(self.model, replace(self.settings, device=str(device)))
        drained(engine.load(), self.notices.append)
        return engine

    def need_card(self) -> None:
        if self.no_card:
            raise Skipped(self.no_card)

    def need_batches(self) -> None:
        if not self.model.batched:
            raise Skipped(f"{self.model.name} takes one structure at a time")

    def plan(self, **changes: Any) -> Plan:
        # A tight --fmax has had its say in the precision, and would only make the checks slow.
        return Plan(
            self.engine.model, replace(self.settings, fmax=Settings.fmax, reprobe=True, **changes)
        )

    def covered(self, structures: Iterable[Structure]) -> list[Structure]:
        """Those that a job would not reject. A fine-tuned model may know few elements."""
        checked = list(self.plan().checked(structures))
        if sound := [structure for structure in checked if structure.rejection is None]:
            return sound
        raise Skipped(f"no test structure suits the model: {checked[0].rejection}")

    def sized(
        self, plan: Plan, structures: Iterable[Structure], engine: LocalEngine | None = None
    ) -> list[Candidate]:
        """Take `plan` through its scaler passes and its probe."""
        passes = plan.survey(self.covered(structures), engine := engine or self.engine)
        work = [each for found, costs in passes for each in map(Candidate, found, costs.tolist())]
        drained(engine.prepare(plan), self.notices.append)
        return work

    def relaxed(
        self, structures: Iterable[Structure], engine: LocalEngine | None = None, **changes: Any
    ) -> list[Record]:
        plan, engine = self.plan(**changes), engine or self.engine
        return records_of(engine.relax(plan, self.sized(plan, structures, engine)))


def records_of(steps: Iterable[Step]) -> list[Record]:
    records = (record for step in steps for record in step.finished)
    return sorted(records, key=lambda record: record.structure.index)
