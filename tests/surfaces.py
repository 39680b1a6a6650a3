"""Energy surfaces for the optimiser's tests, and the loop that drives it over them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from ase import Atoms
from ase.calculators.emt import EMT
from tblite.ase import TBLite

from autobatch.optimize import Optimizer
from autobatch.results import Outcome
from autobatch.structures import Floats, Structure

type Surface = Callable[[Floats], tuple[float, Floats]]


def structure(atoms: Atoms, fixed=None) -> Structure:
    return Structure(
        0, atoms.numbers, atoms.positions.copy(), atoms.cell[:], atoms.pbc, fixed=fixed
    )


def of_calculator(atoms: Atoms, calculator) -> Surface:
    atoms = atoms.copy()
    atoms.calc = calculator

    def surface(positions):
        atoms.positions = positions
        return atoms.get_potential_energy(), atoms.get_forces()

    return surface


def xtb(atoms: Atoms, charge: int = 0) -> Surface:
    return of_calculator(atoms, TBLite(accuracy=0.1, charge=charge, verbosity=0))


def emt(atoms: Atoms) -> Surface:
    return of_calculator(atoms, EMT())


def with_torque(surface: Surface, torque: float, direction: Floats) -> Surface:
    """Adds an energy that prefers the first two atoms to line up with `direction`."""

    def turned(positions):
        x = torch.tensor(positions, requires_grad=True)
        bond = x[1] - x[0]
        extra = -torque * bond @ torch.tensor(direction) / bond.norm()
        extra.backward()
        energy, forces = surface(positions)
        return energy + extra.item(), forces - x.grad.numpy()

    return turned


def with_noise(surface: Surface, in_energy: float, in_forces: float, seed: int = 0) -> Surface:
    random = np.random.default_rng(seed)

    def noisy(positions):
        energy, forces = surface(positions)
        return energy + random.normal(0, in_energy), forces + random.normal(
            0, in_forces, forces.shape
        )

    return noisy


class Watched:
    """A surface that keeps the geometries it saw, and spoils the chosen calls, counted from 1."""

    def __init__(self, surface: Surface, spoiled=(), spoil=lambda energy, forces: (np.nan, forces)):
        self.surface, self.spoiled, self.spoil = surface, spoiled, spoil
        self.path: list[Floats] = []

    def __call__(self, positions):
        self.path.append(positions.copy())
        answer = self.surface(positions)
        return self.spoil(*answer) if len(self.path) in self.spoiled else answer


def evaluate(optimizer: Optimizer, surfaces: Sequence[Surface]):
    batch = optimizer.batch
    geometries = batch.positions.cpu().split(batch.sizes.tolist())
    answers = [surfaces[t](x.numpy()) for t, x in zip(batch.tickets, geometries, strict=True)]
    energies, forces = zip(*answers, strict=True)
    return batch.upload(np.array(energies, float)), batch.upload(np.concatenate(forces))


def relax_all(structures: Sequence[Structure], surfaces: Sequence[Surface], **settings):
    optimizer = Optimizer(**settings)
    optimizer.admit(structures, range(len(structures)))
    outcomes: dict[int, Outcome] = {}
    while len(optimizer):
        outcomes.update(optimizer.step(*evaluate(optimizer, surfaces)))
    return [outcomes[ticket] for ticket in range(len(structures))]


def relax(atoms: Atoms, surface: Surface, fixed=None, **settings) -> Outcome:
    return relax_all([structure(atoms, fixed)], [surface], **settings)[0]
