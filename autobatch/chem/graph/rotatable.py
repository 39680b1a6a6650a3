"""The dihedrals of a molecule, and one for each of its rotatable bonds."""

import math
from itertools import product

import numpy as np

from autobatch.chem.graph.bonds import branch, neighbours_of_each
from autobatch.core.structures import Floats, Ints

IN_LINE = math.radians(160)
"""A wider angle is that of a triple bond, a cumulene or two trans ligands, and has no dihedral."""


def proper_dihedrals(bonds: Ints, positions: Floats) -> Ints:
    """(T, 4) Every chain of three bonds that is bent at both of its middle atoms."""
    around = neighbours_of_each(bonds, len(positions))
    chains = [
        (a, b, c, d)
        for b, c in bonds.T.tolist()
        for a, d in product(around[b], around[c])
        if len({a, b, c, d}) == 4
    ]
    rows = np.array(chains, np.int64).reshape(-1, 4)
    links = np.diff(positions[rows], axis=1)
    links /= np.linalg.norm(links, axis=2, keepdims=True).clip(min=1e-9)
    return rows[(np.vecdot(links[:, :2], links[:, 1:]) < -math.cos(IN_LINE)).all(axis=1)]


def rotatable_dihedrals(
    numbers: Ints, positions: Floats, charge: int, spin: int
) -> list[tuple[int, ...]]:
    """For each single bond outside a ring that has a further heavy atom at both ends, amides too.

    Each is measured along the largest branches, which does not depend on the order of the atoms.
    """
    from rdkit import Chem

    from autobatch.chem.graph.perception import perceive

    molecule = perceive(numbers, positions, charge, spin).molecule
    ends = {(b.GetBeginAtomIdx(), b.GetEndAtomIdx()): b.GetBondType() for b in molecule.GetBonds()}
    bonds = np.sort(np.array(list(ends), np.int64).reshape(-1, 2), axis=1).T
    rows = proper_dihedrals(bonds, positions)
    rows = rows[(numbers[rows] > 1).all(axis=1)]
    classes = list(Chem.CanonicalRankAtoms(molecule, breakTies=False))

    def priority(atom: int, base: int) -> tuple[int, ...]:
        beyond = branch(base, atom, bonds[:, (bonds != base).all(axis=0)], len(numbers))
        size = np.count_nonzero(beyond & (numbers > 1))
        return int(size), int(numbers[atom]), classes[atom], -atom

    found = []
    for (near, far), order in zip(bonds.T.tolist(), ends.values(), strict=True):
        own = rows[(rows[:, 1:3] == (near, far)).all(axis=1)].tolist()
        is_single = order == Chem.BondType.SINGLE
        if own and is_single and not branch(near, far, bonds, len(numbers))[near]:
            found.append(max(own, key=lambda r: (priority(r[0], r[1]), priority(r[3], r[2]))))
    return sorted(map(tuple, found), key=lambda atoms: atoms[1:3])
