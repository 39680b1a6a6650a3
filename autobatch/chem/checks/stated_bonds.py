"""The bonds that an input states: whether its geometry or its formal charges contradict them."""

import numpy as np

from autobatch.chem.elements import IMPLIED_CHARGE, IONIC, METAL
from autobatch.chem.graph.bonds import bonded_pairs, fragments, is_among, reach_of, stretches
from autobatch.chem.names import atom_label, atom_labels
from autobatch.core.result_keys import PREVIOUS_MODEL
from autobatch.core.structures import MOLBLOCK, Bools, ConnectionTable, Floats, Ints, Structure

NOT_AS_STATED = "its geometry contradicts its bonds"
FELL_APART, ANOTHER_MOLECULE = "it fell apart", "it is no longer the molecule"
"""How these reasons begin. Stored outputs rely on the words."""
REBUILD = "correct one of them, or give its SMILES to `relax search`"
TORN = 0.9
"""Å beyond covalent radii from which a stated bond may not form again: 2.4 Å for C–C."""
_BONDS_ARE_DRAWN = np.isin(np.arange(len(METAL)), (1, 6, 9))
"""An overlap with H, C or F counts. Other atoms have bonds that need not be drawn."""

UNSTATED_CHARGE = "its bonds imply a charge that it does not state"
"""How the reason begins. Stored outputs rely on the words."""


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

    from autobatch.chem.graph.rdkit_atoms import bonds_of, charges_of, numbers_of

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False)
    if molecule is None or not np.array_equal(numbers_of(molecule), structure.numbers):
        return None
    bonds, orders = bonds_of(molecule)
    if not len(orders):
        return None
    charges = charges_of(molecule)
    return ConnectionTable(np.sort(bonds[:, orders > 0], axis=0), orders[orders > 0], charges)


def contradiction(structure: Structure, bonds: Ints) -> str | None:
    """Say why a relaxation from here may well end as another molecule, with the remedy."""
    numbers, positions = structure.numbers, structure.positions
    near = bonded_pairs(reach_of(numbers, among=~METAL[numbers]), positions)
    overlapping = _BONDS_ARE_DRAWN[numbers[near]].any(axis=0) & ~is_among(near, bonds)
    torn = stretches(numbers, positions, bonds, None) > TORN
    for pairs, stated in (near[:, overlapping], "not bonded"), (bonds[:, torn], "bonded"):
        for first, second in pairs.T[:1].tolist():
            atoms = atom_labels(numbers, first, second)
            distance = np.linalg.norm(positions[first] - positions[second])
            return f"{NOT_AS_STATED}: {atoms} are {stated}, and {distance:.2f} Å apart; {REBUILD}"
    return None


def unstated_charge(
    numbers: Ints, bonds: Ints, orders: Floats, charges: Ints, open_shell: bool = False
) -> str | None:
    """Say why a table with these formal charges cannot be meant, with the remedy.

    `bonds` is (2, B). An order is 1.5 if aromatic or unknown, and 0 for a dative bond. The
    hydrogens must be complete. A stated `open_shell` may have any valences.
    """
    if open_shell:
        return None
    cause = _ionic_valence(numbers, bonds, orders, charges)
    if cause is None and (orders % 1).any():
        cause = no_closed_shell(numbers, bonds[:, orders > 0], int(charges.sum()))
    return cause and f"{UNSTATED_CHARGE}: {cause}; mark the formal charges, or correct the bonds"


def _ionic_valence(numbers: Ints, bonds: Ints, orders: Floats, charges: Ints) -> str | None:
    """Charges that cancel need no mark, as in an amine's adduct with borane."""
    valences = np.bincount(bonds.ravel(), np.tile(np.floor(orders), 2), len(numbers)).astype(int)
    atoms = zip(numbers.tolist(), valences.tolist(), strict=True)
    implied = np.array([IMPLIED_CHARGE.get(atom, 0) for atom in atoms], int)
    if charges.sum() < 0:  # a salt whose anion alone is marked
        implied = implied + (IONIC[numbers] & (valences == 0))
    implied[charges != 0] = 0
    if not implied.any():
        return None
    implied[_breaks_valence_rules(numbers, bonds, valences)] = 0
    if not implied.sum():
        return None
    atom = np.flatnonzero(implied * implied.sum() > 0)[0]
    return f"{atom_label(numbers, atom)} has {valences[atom]} bonds and no charge"


def no_closed_shell(numbers: Ints, bonds: Ints, charge: int) -> str | None:
    """Say so if electrons stay unpaired, as in a pyridinium ion drawn without its charge."""
    if METAL[numbers].any():
        return None
    from autobatch.chem.graph.lewis import is_closed_shell
    from autobatch.chem.graph.molecules import Molecule

    constitution, _ = Molecule.of(numbers, bonds, charge)
    if is_closed_shell(constitution.lewis, charge):
        return None
    return f"with a total charge of {charge}, no choice of double bonds pairs all its electrons"


def _breaks_valence_rules(numbers: Ints, bonds: Ints, valences: Ints) -> Bools:
    """Mark the atoms of each metal complex, and of each molecule with bonds of three centres."""
    bridging = ((numbers == 1) & (valences > 1)) | ((numbers == 5) & (valences > 4))
    bound = np.bincount(bonds.ravel(), minlength=len(numbers)) > 0
    fragment = fragments(bonds, len(numbers))
    return np.isin(fragment, fragment[bridging | (METAL[numbers] & bound)])
