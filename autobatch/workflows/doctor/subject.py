"""What is being examined: the settings, and what the earlier checks have found or loaded."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from autobatch.chem.checks.scope import beyond_model, cell_beyond_model
from autobatch.core.events import Notice, drained
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.device.cards import CPU
from autobatch.engine.local import LocalEngine
from autobatch.potentials.loading import Loaded
from autobatch.potentials.models import Model
from autobatch.workflows.doctor.rows import Skipped
from autobatch.workflows.doctor.specimens import structure_of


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
    notices: list[Notice] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """What the report says beside its rows."""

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
        drained(engine.started(), self.notices.append)
        drained(engine.load(), self.notices.append)
        return engine

    def covered(self, *names: str) -> dict[str, Structure]:
        """Return the specimens that a job would take. A fine-tuned model may know few elements."""
        model, covered = self.engine.model, {}
        for name in names:
            structure = structure_of(name)
            reason = beyond_model(structure, model) or cell_beyond_model(structure, model)
            if reason is None:
                covered[name] = structure
        if not covered:
            raise Skipped(f"no test structure suits the model: {reason}")
        return covered
