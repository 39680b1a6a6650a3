"""The bonds that an input states, and whether its geometry contradicts them."""

import numpy as np

from autobatch.chem.elements import METAL
from autobatch.chem.graph.bonds import bonded_pairs, reach_of, stretches
from autobatch.chem.names import atom_label
from autobatch.core.result_keys import PREVIOUS_MODEL
from autobatch.core.structures import MOLBLOCK, ConnectionTable, Ints, Structure

NOT_AS_STATED = "its geometry contradicts its bonds"
FELL_APART, ANOTHER_MOLECULE = "it fell apart", "it is no longer the molecule"
"""How these reasons begin. Stored outputs rely on the words."""
REBUILD = "correct one of them, or give its SMILES to `relax search`"
TORN = 0.9
"""Å beyond covalent radii from which a stated bond may not form again: 2.4 Å for C–C."""


def stated_bonds(structure: Structure) -> Ints | None:
    """Return the covalent bonds, (2, B), of a molecule whose input lists them for every atom.

    An earlier result's geometry is newer than its table.
    """
    if structure.periodic or PREVIOUS_MODEL in structure.info:
        return None
    if (table := structure.table) is not None:
        bonds = table.bonds
        if len(np.unique(bonds)) < np.count_nonzero(~METAL[structure.numbers]):
            return None
    elif (drawn := table_of_molblock(structure)) is not None:
        bonds = drawn.bonds
    else:
        return None
    return np.asarray(bonds[:, ~METAL[structure.numbers[bonds]].any(axis=0)])


def table_of_molblock(structure: Structure) -> ConnectionTable | None:
    if not isinstance(block := structure.data.get(MOLBLOCK), str):
        return None
    from rdkit import Chem, rdBase

    from autobatch.chem.graph.rdkit_atoms import bonds_of, numbers_of

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False)
    if molecule is None or not np.array_equal(numbers_of(molecule), structure.numbers):
        return None
    bonds, orders = bonds_of(molecule)
    if not len(orders):
        return None
    charges = np.array([atom.GetFormalCharge() for atom in molecule.GetAtoms()])
    return ConnectionTable(np.sort(bonds[:, orders > 0], axis=0), orders[orders > 0], charges)


def contradiction(structure: Structure, bonds: Ints) -> str | None:
    """Say why a relaxation from here may well end as another molecule, with the remedy.

    Only an overlap with H, C or F counts, since other atoms have bonds that need not be drawn.
    """
    numbers, positions = structure.numbers, structure.positions
    near = bonded_pairs(reach_of(numbers, among=~METAL[numbers]), positions)
    code = np.array([len(numbers), 1])
    is_telling = np.isin(numbers[near], (1, 6, 9)).any(axis=0)
    overlapping = is_telling & ~np.isin(code @ near, code @ bonds)
    torn = stretches(numbers, positions, bonds, None) > TORN
    for pairs, stated in (near[:, overlapping], "not bonded"), (bonds[:, torn], "bonded"):
        for first, second in pairs.T[:1].tolist():
            atoms = f"{atom_label(numbers, first)} and {atom_label(numbers, second)}"
            distance = np.linalg.norm(positions[first] - positions[second])
            return f"{NOT_AS_STATED}: {atoms} are {stated}, and {distance:.2f} Å apart; {REBUILD}"
    return None
