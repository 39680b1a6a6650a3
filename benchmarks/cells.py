"""Evaluations to relax a cell, and where it ends, beside ASE's LBFGS on a FrechetCellFilter.

python -m benchmarks.cells [SET ...]
"""

import argparse
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS

from autobatch.core.settings import Settings
from autobatch.device.batch import Batch
from autobatch.engine.local import LocalEngine
from autobatch.io.atoms import from_atoms
from autobatch.optimize import Optimizer
from autobatch.potentials.models import choose_model
from autobatch.potentials.weights import weights_at_hand
from benchmarks import crystals
from benchmarks.evaluations import relax_on

SETS = {"metals": crystals.metals, "solids": crystals.solids, "molecular": crystals.molecular}
FMAX, REFERENCE_FMAX = 0.01, 0.0002


class SevenNet(Calculator):
    """7net-0 + D3 for ASE, so that both optimisers see the very same potential."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self) -> None:
        super().__init__()
        settings = Settings(model="7net-0", device="cpu")
        model = choose_model(settings)
        engine = LocalEngine(replace(model, weights=weights_at_hand(model)), settings)
        list(engine.load())
        self.potential = engine.loaded.potential

    def calculate(self, atoms: Atoms, properties: list[str], system_changes: list[str]) -> None:
        super().calculate(atoms, properties, system_changes)
        batch = replace(Batch.of([from_atoms(0, atoms)]), strained=np.ones(1, bool))
        found = self.potential(batch)
        self.results = dict.fromkeys(("energy", "free_energy"), found.energies.item())
        self.results["forces"] = found.forces.numpy()
        self.results["stress"] = found.stresses.numpy().take([0, 4, 8, 5, 2, 1])


def compare(name: str, atoms: Atoms, calculator: Calculator) -> str:
    ours = relax_on(atoms, calculator, Optimizer(FMAX, relax_cell=True, ensure_minimum=False))
    atoms.calc = calculator
    optimiser = LBFGS(FrechetCellFilter(atoms), logfile=None)
    optimiser.run(FMAX, 400)
    evaluations, lengths = optimiser.nsteps + 1, atoms.cell.lengths()
    optimiser.run(REFERENCE_FMAX, 300)
    errors = np.abs([np.linalg.norm(ours.cell, axis=1), lengths] - atoms.cell.lengths()).max(axis=1)
    return (
        f"{name:20} {len(atoms):4} atoms, {ours.status}: {ours.evaluations:3} evaluations to ASE's "
        f"{evaluations:3}; {errors[0]:.4f} Å from the reference, ASE {errors[1]:.4f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", choices=SETS, help="default: all")
    for name in parser.parse_args().sets or SETS:
        calculator = EMT() if name == "metals" else SevenNet()
        for crystal in SETS[name]().items():
            print(compare(*crystal, calculator), flush=True)


if __name__ == "__main__":
    main()
