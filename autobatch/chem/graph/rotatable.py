"""The rotatable bonds of a molecule, and the dihedral that measures each."""

from functools import cache
from itertools import groupby

import numpy as np
from rdkit import Chem

from autobatch.chem.graph.perception import perceive
from autobatch.chem.graph.rdkit_atoms import graph_of
from autobatch.chem.graph.torsions import proper_dihedrals
from autobatch.core.structures import Floats, Ints


def rotatable_dihedrals(
    numbers: Ints, positions: Floats, charge: int, spin: int
) -> list[tuple[int, ...]]:
    """List one for each single bond outside a ring that has a further heavy atom at both ends.

    Amides count. Each dihedral is measured along the largest branches, which does not depend on
    the order of the atoms.
    """
    molecule = perceive(numbers, positions, charge, spin).molecule
    graph, classes = graph_of(molecule), list(Chem.CanonicalRankAtoms(molecule, breakTies=False))
    rows = proper_dihedrals(graph, positions)

    @cache
    def priority(atom: int, base: int) -> tuple[int, ...]:
        size = np.count_nonzero(graph.beyond([base], atom) & (numbers > 1))
        return int(size), int(numbers[atom]), classes[atom], -atom

    found = []
    heavy = rows[(numbers[rows] > 1).all(axis=1)].tolist()
    for (near, far), about in groupby(heavy, key=lambda row: row[1:3]):
        bond = molecule.GetBondBetweenAtoms(near, far)
        if bond.GetBondType() == Chem.BondType.SINGLE and not bond.IsInRing():
            found.append(max(about, key=lambda r: (priority(r[0], near), priority(r[3], far))))
    return sorted(map(tuple, found), key=lambda atoms: atoms[1:3])
