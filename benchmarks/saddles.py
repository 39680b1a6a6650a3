"""How many results on GFN2-xTB are saddles, without the default checks and with, and their cost.

python -m benchmarks.saddles [SET ...]
"""

import argparse
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import CalculationFailed

from autobatch.core.result_keys import LOWEST_FREQUENCY
from autobatch.core.results import NOISE, Outcome, Status
from autobatch.core.start import Start
from autobatch.core.structures import Floats
from autobatch.io.atoms import from_atoms
from autobatch.optimize import Optimizer
from benchmarks.evaluations import starts_of
from benchmarks.peer_optimisers import CountedXtb

SETS = ("drugs12", "baker", "birkholz", "flat", "mmff", "dimers")
CLEAR = 50.0
"""cm⁻¹."""

type Surface = Callable[[bytes], tuple[float, Floats]]


def surface_of(start: Atoms) -> Surface:
    """It remembers, since the two relaxations of a start share most of their path."""
    atoms = Atoms(start.numbers, calculator=CountedXtb(start))

    @cache
    def surface(positions: bytes) -> tuple[float, Floats]:
        atoms.positions = np.frombuffer(positions).reshape(-1, 3)
        try:
            return atoms.get_potential_energy(), atoms.get_forces()
        except CalculationFailed:
            return np.nan, np.zeros_like(atoms.positions)

    return surface


def together(starts: Sequence[Atoms], surfaces: list[Surface], task: Optimizer) -> list[Outcome]:
    return finished([Start(from_atoms(0, a), is_input=True) for a in starts], surfaces, task)


def finished(starts: Sequence[Start], surfaces: list[Surface], task: Optimizer) -> list[Outcome]:
    task.admit(starts, range(len(starts)))
    outcomes: dict[int, Outcome] = {}
    while len(task):
        batch = task.batch
        each = zip(batch.tickets, batch.positions.split(batch.sizes.tolist()), strict=True)
        energies, forces = zip(*(surfaces[t](x.numpy().tobytes()) for t, x in each), strict=True)
        outcomes.update(task.step(*map(torch.from_numpy, (np.array(energies), np.vstack(forces)))))
    return [outcomes[ticket] for ticket in range(len(starts))]


def measure(name: str, starts: list[Atoms]) -> None:
    surfaces = list(map(surface_of, starts))
    for label, asked in ("unchecked", False), ("default", None):
        outcomes = together(starts, surfaces, Optimizer(ensure_minimum=asked))
        ends = [Atoms(a.numbers, o.positions) for a, o in zip(starts, outcomes, strict=True)]
        checked = together(ends, surfaces, Optimizer(max_steps=0, ensure_minimum=True))
        lowest = np.array([outcome.keys.get(LOWEST_FREQUENCY, np.nan) for outcome in checked])
        converged = sum(outcome.status is Status.CONVERGED for outcome in outcomes)
        print(
            f"{name}, {label}: {converged} of {len(starts)} converged in a mean of "
            f"{np.mean([outcome.evaluations for outcome in outcomes]):.2f} evaluations; "
            f"{(lowest < -NOISE).sum()} below -{NOISE:.0f} cm⁻¹, "
            f"{(lowest < -CLEAR).sum()} below -{CLEAR:.0f}, {np.isnan(lowest).sum()} unknown",
            flush=True,
        )
    for atoms, outcome, frequency in zip(starts, outcomes, lowest, strict=True):
        if not frequency >= -NOISE or outcome.status is not Status.CONVERGED:
            print(f"  {atoms.info['name']}: {outcome.status}, {frequency} cm⁻¹", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", choices=SETS, help="default: all")
    for name in parser.parse_args().sets or SETS:
        measure(name, starts_of(name))


if __name__ == "__main__":
    main()
