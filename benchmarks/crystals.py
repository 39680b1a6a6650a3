"""Starting structures for cell relaxation: experimental cells, strained and rattled."""

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

STRAIN = np.array([[0.03, 0.01, 0.0], [0.01, -0.02, 0.015], [0.0, 0.015, 0.02]])


def disturbed(atoms: Atoms, by: float = 0.03) -> Atoms:
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    atoms.set_cell(atoms.cell @ (np.eye(3) + STRAIN), scale_atoms=True)
    atoms.rattle(by, seed=1)
    return atoms


def alloy(repeat: int) -> Atoms:
    """Copper with a quarter of gold at random, and one vacancy."""
    atoms = bulk("Cu", a=3.7, cubic=True).repeat(repeat)
    atoms.numbers[np.random.default_rng(0).random(len(atoms)) < 0.25] = 79
    return atoms[1:]


def urea() -> Atoms:
    sites = [(0, 0.5, 0.326), (0, 0.5, 0.595), (0.146, 0.646, 0.177)]
    sites += [(0.258, 0.758, 0.283), (0.144, 0.644, -0.038)]
    return crystal("CONHH", sites, spacegroup=113, cellpar=[5.565, 5.565, 4.684])


def metals() -> dict[str, Atoms]:
    starts = {
        "Cu": bulk("Cu"),
        "Al": bulk("Al", cubic=True),
        "Ni, hcp": bulk("Ni", "hcp", a=2.5),
        "Cu3Au": crystal("AuCu", [(0, 0, 0), (0, 0.5, 0.5)], spacegroup=221, cellpar=[3.75] * 3),
        **{f"Cu-Au, {n} × {n} × {n}": alloy(n) for n in (2, 4)},
    }
    return {name: disturbed(atoms) for name, atoms in starts.items()}


def solids() -> dict[str, Atoms]:
    rutile = [(0, 0, 0), (0.305, 0.305, 0)]
    quartz = [(0.470, 0, 2 / 3), (0.413, 0.267, 0.786)]
    starts = {
        "silicon": bulk("Si"),
        "rock salt": bulk("NaCl", "rocksalt", a=5.64, cubic=True),
        "rutile": crystal("TiO", rutile, spacegroup=136, cellpar=[4.594, 4.594, 2.959]),
        "quartz": crystal(
            "SiO", quartz, spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120]
        ),
    }
    return {name: disturbed(atoms) for name, atoms in starts.items()}


def molecular() -> dict[str, Atoms]:
    ammonia = [(0.211,) * 3, (0.369, 0.267, 0.116)]
    starts = {
        "dry ice": crystal("CO", [(0, 0, 0), (0.1185,) * 3], spacegroup=205, cellpar=[5.624] * 3),
        "ammonia": crystal("NH", ammonia, spacegroup=198, cellpar=[5.13] * 3),
        "urea": urea(),
    }
    return {name: disturbed(atoms) for name, atoms in starts.items()}
