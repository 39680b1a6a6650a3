"""What is being examined, what the checks have found of it so far, and the structures they use."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from ase import Atoms
from ase.build import bulk, molecule
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from autobatch.chem.checks.scope import beyond_model, cell_beyond_model
from autobatch.chem.graph.rdkit_atoms import numbers_of
from autobatch.core.events import Notice, drained
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.device.batch import Batch
from autobatch.device.cards import CPU
from autobatch.engine.local import LocalEngine
from autobatch.io.atoms import from_atoms
from autobatch.potentials.entry import Model
from autobatch.potentials.loading import Loaded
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


def specimen(name: str) -> Atoms:
    """Known answers belong to these very geometries."""
    if name == "ethanol":
        return molecule("CH3CH2OH")
    if name == "lidocaine":
        graph = Chem.AddHs(Chem.MolFromSmiles("CCN(CC)CC(=O)Nc1c(C)cccc1C"))
        rdDistGeom.EmbedMolecule(graph, randomSeed=1)
        return Atoms(numbers=numbers_of(graph), positions=graph.GetConformer().GetPositions())
    copper = bulk("Cu", "fcc", a=3.58, cubic=True)
    if name == "copper supercell":
        copper = copper.repeat(2)
    copper.rattle({"copper": 0.0, "rattled copper": 0.5, "copper supercell": 0.1}[name], seed=42)
    return copper


def structure_of(name: str) -> Structure:
    return replace(from_atoms(0, specimen(name)), charge=0, spin=1)


def batch_of(names: Sequence[str], device: torch.device, stress: bool = False) -> Batch:
    batch = Batch.of([structure_of(name) for name in names], device)
    return replace(batch, strained=batch.periodic & stress)
