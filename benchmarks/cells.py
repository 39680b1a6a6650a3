"""Evaluations to relax a cell, and where it ends, beside ASE's LBFGS on a FrechetCellFilter.

python -m benchmarks.cells [SET ...]
"""

from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator

import autobatch
from autobatch.batch import Batch
from autobatch.io.atoms import from_atoms
from autobatch.job import Job
from autobatch.potentials.models import choose_model
from autobatch.potentials.weights import find_weights
from autobatch.settings import Settings
from benchmarks import crystals

SETS = {"metals": crystals.metals, "solids": crystals.solids, "molecular": crystals.molecular}
USUAL, TIGHT = 0.01, 0.0002


class SevenNet(Calculator):
    """7net-0 + D3 for ASE, so that both optimisers see the very same potential."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self) -> None:
        super().__init__()
        settings = Settings(model="7net-0", device="cpu")
        model = choose_model(settings)
        job = Job(model, autobatch.api._warning_of(find_weights(model, None)), settings)
        list(job.load())
        self.potential = job.loaded.potential

    def calculate(self, atoms: Atoms, properties: list[str], system_changes: list[str]) -> None:
        super().calculate(atoms, properties, system_changes)
        batch = replace(Batch.of([from_atoms(0, atoms)]), strained=np.ones(1, bool))
        energies, forces, _, stresses = self.potential(batch)
        self.results = dict.fromkeys(("energy", "free_energy"), energies.item())
        self.results |= {
            "forces": forces.numpy(),
            "stress": stresses.numpy().take([0, 4, 8, 5, 2, 1]),
        }
