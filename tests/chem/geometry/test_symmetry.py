"""Symmetry numbers and chirality, against the point groups of known molecules."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.cluster import Icosahedron, Octahedron
from chemistry import disguised, embedded, structure_of, twisted

from autobatch.chem.geometry.superposition import (
    STRAY,
    TOLERANCE,
    AtomMatcher,
    Symmetry,
    symmetry_number,
)
from autobatch.io.atoms import from_atoms

KNOWN = {
    1: "H CO HCN N2O CH3OH HCOOH",
    2: "H2 CO2 C2H2 H2O H2O2 H2CO trans-butane C5H5N",
    3: "NH3 CH3Cl isobutane",
    4: "C2H4 C3H4_D2d",
    6: "C2H6 BF3 C3H6_D3h",
    12: "CH4 C6H6 SiCl4",
    60: "C60",
}


def symmetry_of(numbers, positions):
    shape = positions - positions.mean(axis=0)
    orders = AtomMatcher(numbers, numbers == 1).orders_for(shape, shape, STRAY * TOLERANCE)
    return Symmetry.among(orders, shape[None], TOLERANCE)[0]


@pytest.mark.parametrize(("number", "names"), KNOWN.items())
def test_molecules_of_every_kind_of_point_group(number, names):
    for name in names.split():
        for seed, noise in enumerate((0, 0.005, 0.005)):
            moved = disguised(from_atoms(0, molecule(name)), seed, noise)
            assert symmetry_number(moved.numbers, moved.positions) == number, name
            assert symmetry_of(moved.numbers, moved.positions).chiral == (name == "H2O2"), name


@pytest.mark.parametrize(
    ("atoms", "number"),
    [(Icosahedron("Cu", 3), 60), (Octahedron("Cu", 4), 24), (molecule("CO2"), 2), (Atoms("U"), 1)],
)
def test_exact_geometries(atoms, number):
    assert symmetry_number(atoms.numbers, atoms.positions) == number


@pytest.mark.parametrize(
    ("name", "isotopes", "number"),
    [
        ("H2", [2, 0], 1),
        ("H2O", [0, 2, 2], 2),
        ("CH4", [0, 2, 0, 0, 0], 3),
        ("CH4", [0, 2, 2, 0, 0], 2),
    ],
)
def test_isotopes_lower_the_symmetry(name, isotopes, number):
    atoms = molecule(name)
    assert symmetry_number(atoms.numbers, atoms.positions, np.array(isotopes)) == number


def test_gauche_butane_is_chiral_and_keeps_its_axis():
    gauche = structure_of(twisted(embedded("CCCC"), (0, 1, 2, 3), 65))
    carbons = gauche.numbers[:4], gauche.positions[:4]
    assert symmetry_of(*carbons) == Symmetry(number=2, chiral=True)


def test_near_the_tolerance_the_answer_is_still_that_of_a_subgroup():
    benzene = from_atoms(0, molecule("C6H6"))
    shaken = (disguised(benzene, seed, noise=0.022) for seed in range(25))
    found = {symmetry_number(each.numbers, each.positions) for each in shaken}
    assert len(found) > 1 and found <= {1, 2, 3, 4, 6, 12}
