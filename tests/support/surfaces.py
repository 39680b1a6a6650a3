"""Energy surfaces for the optimiser's tests, and the loop that drives it over them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from ase import Atoms
from ase.build import molecule
from ase.calculators.emt import EMT
from tblite.ase import TBLite
from torch.utils._python_dispatch import TorchDispatchMode

from autobatch.chem.constraints.held import constrain
from autobatch.core.results import Outcome
from autobatch.core.settings import Settings
from autobatch.core.structures import Floats, Structure
from autobatch.io.atoms import from_atoms
from autobatch.optimize import Optimizer

type Surface = Callable[..., tuple]
"""From positions to energy and forces. A periodic one is told its cell, and gives the stress too
when it is told that this is strained."""


def structure(atoms: Atoms, fixed=None) -> Structure:
    """With its ASE constraints and its `freeze` key settled, as the checks leave it."""
    found = from_atoms(0, atoms)
    assert constrain(found, Settings()) is None
    return found if fixed is None else replace(found, fixed=fixed)


def of_calculator(atoms: Atoms, calculator) -> Surface:
    atoms = atoms.copy()
    atoms.calc, atoms.constraints = calculator, []

    def surface(positions, cell=None, strained=False):
        atoms.positions = positions
        if cell is not None:
            atoms.cell = cell
        answer = atoms.get_potential_energy(), atoms.get_forces()
        return (*answer, atoms.get_stress(voigt=False)) if strained else answer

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


def springs(atoms: Atoms):
    """A cheap, exactly repeatable surface whose minimum has the distances of `atoms`."""
    rest = atoms.get_all_distances()
    force_constants = 40 * np.exp(-rest)

    def surface(x):
        apart = x[:, None] - x
        distance = np.linalg.norm(apart, axis=-1)
        tension = force_constants * (distance - rest)
        forces = -((tension / (distance + np.eye(len(x))))[..., None] * apart).sum(axis=1)
        return (tension * (distance - rest)).sum() / 4, forces

    return surface


def case(name: str, seed: int = 0):
    atoms = molecule(name)
    surface = springs(atoms)
    atoms.rattle(0.06, seed=seed)
    return atoms, surface


def linear_water():
    return Atoms("OH2", [[0, 0, 0], [0.95, 0, 0], [-0.95, 0, 0]])


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts, self.overloads = Counter(), Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.counts[function.__name__.split(".")[0]] += 1
        self.overloads[function.__name__] += 1
        return function(*args, **(kwargs or {}))


class Watched:
    """A surface that keeps the geometries it saw, and spoils the chosen calls, counted from 1."""

    def __init__(self, surface: Surface, spoiled=(), spoil=lambda energy, forces: (np.nan, forces)):
        self.surface, self.spoiled, self.spoil = surface, spoiled, spoil
        self.path: list[Floats] = []

    def __call__(self, positions, *cell):
        self.path.append(positions.copy())
        answer = self.surface(positions, *cell)
        return self.spoil(*answer) if len(self.path) in self.spoiled else answer


def evaluate(optimizer: Optimizer, surfaces: Sequence[Surface]):
    batch = optimizer.batch
    geometries = batch.positions.cpu().split(batch.sizes.tolist())
    cells = zip(batch.cell.cpu().numpy(), batch.strained, strict=True)
    answers = [
        surfaces[t](x.numpy(), *(cell if periodic else ()))
        for t, x, cell, periodic in zip(
            batch.tickets, geometries, cells, batch.periodic, strict=True
        )
    ]
    energies, forces = (np.array([a[0] for a in answers], float), [a[1] for a in answers])
    stresses = np.array([a[2] if a[2:] else np.zeros((3, 3)) for a in answers])
    return tuple(map(batch.upload, (energies, np.concatenate(forces), stresses)))


def relax_all(structures: Sequence[Structure], surfaces: Sequence[Surface], **settings):
    """Without the default checks for saddles, unless `ensure_minimum=None` asks for them."""
    settings.setdefault("ensure_minimum", None if settings.get("frequencies") else False)
    optimizer = Optimizer(**settings)
    optimizer.admit(structures, range(len(structures)))
    outcomes: dict[int, Outcome] = {}
    while len(optimizer):
        outcomes.update(optimizer.step(*evaluate(optimizer, surfaces)))
    return [outcomes[ticket] for ticket in range(len(structures))]


def relax(atoms: Atoms, surface: Surface, fixed=None, **settings) -> Outcome:
    return relax_all([structure(atoms, fixed)], [surface], **settings)[0]
