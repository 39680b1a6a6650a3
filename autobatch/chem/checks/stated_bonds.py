"""The bonds that an input states, and whether its geometry, hydrogens and charge fit them."""

import math
from dataclasses import replace

import numpy as np

from autobatch.chem.checks import geometry
from autobatch.chem.checks.hydrogens import NO_HYDROGENS, lacks_hydrogens
from autobatch.chem.elements import IMPLIED_CHARGE, IONIC, METAL, USUAL_VALENCE
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bonds import (
    bonded_pairs,
    find_bonds,
    fragments,
    is_among,
    reach_of,
    stretches,
)
from autobatch.chem.names import atom_label, atom_labels
from autobatch.core.result_keys import PREVIOUS_MODEL
from autobatch.core.settings import Settings
from autobatch.core.structures import MOLBLOCK, Bools, ConnectionTable, Floats, Ints, Structure

NOT_AS_STATED = "its geometry contradicts its bonds"
UNSTATED_CHARGE = "its bonds imply a charge that it does not state"
FELL_APART, ANOTHER_MOLECULE = "it fell apart", "it is no longer the molecule"
"""How these reasons begin. Stored outputs rely on the words."""
TORN = 0.9
"""Å beyond covalent radii from which a stated bond may not form again: 2.4 Å for C–C."""
_BONDS_ARE_DRAWN = np.isin(np.arange(len(METAL)), (1, 6, 9))
"""An overlap with H, C or F counts. Other atoms have bonds that need not be drawn."""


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
    elif (drawn := _table_of_molblock(structure)) is not None:
        bonds = drawn.bonds
    else:
        return None
    return np.asarray(bonds[:, ~METAL[structure.numbers[bonds]].any(axis=0)])


def _table_of_molblock(structure: Structure) -> ConnectionTable | None:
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
            return (
                f"{NOT_AS_STATED}: {atom_labels(numbers, first, second)} are {stated}, and "
                f"{math.dist(positions[first], positions[second]):.2f} Å apart; correct one of "
                "them, or give its SMILES to `relax search`"
            )
    return None


def hidden_charge(numbers: Ints, bonds: Ints, orders: Floats, charges: Ints) -> str | None:
    """Say why a table with these formal charges is no closed shell. Its hydrogens are complete.

    `bonds` is (2, B). An order is 1.5 if aromatic or unknown, and 0 for a dative bond.
    """
    cause = _ionic_valence(numbers, bonds, orders, charges)
    if cause is None and (orders % 1).any():
        return _no_closed_shell(numbers, bonds[:, orders > 0], int(charges.sum()))
    return cause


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


def _no_closed_shell(numbers: Ints, bonds: Ints, charge: int) -> str | None:
    """Say so if electrons stay unpaired, as in a pyridinium ion drawn without its charge."""
    if METAL[numbers].any():
        return None
    from autobatch.chem.graph.molecules import Molecule
    from autobatch.chem.graph.rdkit_atoms import charges_of, unpaired_electrons

    lewis = Molecule.of(numbers, bonds, charge).constitution.lewis
    if not unpaired_electrons(lewis) and charges_of(lewis).sum() == charge:
        return None
    return f"with a total charge of {charge}, no choice of double bonds pairs all its electrons"


def _breaks_valence_rules(numbers: Ints, bonds: Ints, valences: Ints) -> Bools:
    """Mark the atoms of each metal complex, and of each molecule with bonds of three centres."""
    bridging = ((numbers == 1) & (valences > 1)) | ((numbers == 5) & (valences > 4))
    bound = np.bincount(bonds.ravel(), minlength=len(numbers)) > 0
    fragment = fragments(bonds, len(numbers))
    return np.isin(fragment, fragment[bridging | (METAL[numbers] & bound)])


def incomplete(structure: Structure, settings: Settings) -> str | None:
    """Say why a structure from a PDB or MOL2 file lacks hydrogens or a charge, with the remedy.

    Such a file need not state its charge, so this is judged when `--charge` and `--spin` are known.
    """
    if (table := structure.table) is None or geometry.fault(structure):
        return None
    structure = _out_of_its_box(structure)
    charge = settings.charge if structure.charge is None else structure.charge
    spin = structure.spin or settings.spin
    orders = _complete_orders(structure, table)
    if orders is None and lacks_hydrogens(structure, charge or 0, spin or 1):
        return (
            f"{NO_HYDROGENS}, as most PDBQT files do, unless it is an anion or a radical; add "
            "them with `obabel -h` or Meeko's `mk_export.py`, or give --charge or --spin"
        )
    # A state that the user gives, or the partial charges, needs no marks on the atoms.
    marked = table.charges.any() and charge == table.charges.sum() != settings.charge
    if spin or structure.periodic or not (charge is None or marked):
        return None
    if orders is None:
        cause = open_shell(structure, table, int(table.charges.sum()))
    else:
        cause = hidden_charge(structure.numbers, table.bonds, orders, table.charges)
    return cause and f"{UNSTATED_CHARGE}: {cause}; mark the charges, or give --charge or --spin"


def states_full_valences(structure: Structure) -> bool:
    """Say whether the stated bond orders leave no room for a hydrogen, whatever the lengths."""
    table = structure.table or _table_of_molblock(structure)
    return table is not None and _complete_orders(structure, table) is not None


def open_shell(structure: Structure, table: ConnectionTable, charge: int) -> str | None:
    """Say why the bonds allow no closed shell with this total charge, if that is certain.

    The geometry has the first word, and the table mends a bond that it stretches or a clash.
    """
    from autobatch.chem.graph.perception import MAX_PERCEIVED_ATOMS

    if structure.periodic or len(structure) > MAX_PERCEIVED_ATOMS or geometry.fault(structure):
        return None
    found = find_bonds(structure.numbers, structure.positions)
    # A PDB file often lists only a few of its bonds.
    listed = table.bonds if np.isin(found, table.bonds).all() else np.hstack([table.bonds, found])
    cause = _no_closed_shell(structure.numbers, found, charge)
    return cause and _no_closed_shell(structure.numbers, np.unique(listed, axis=1), charge)


def _out_of_its_box(structure: Structure) -> Structure:
    """Molecules that no face of the cell cuts can be judged as they are."""
    if (lattice := lattice_of(structure.cell, structure.pbc)) is None:
        return structure
    numbers, positions = structure.numbers, structure.positions
    whole = np.array_equal(find_bonds(numbers, positions), find_bonds(numbers, positions, lattice))
    return replace(structure, pbc=np.zeros(3, bool)) if whole else structure


def _complete_orders(structure: Structure, table: ConnectionTable) -> Floats | None:
    """Return them if they fill every valence. Some programs list few multiple bonds, or none."""
    numbers, (bonds, orders, charges) = structure.numbers, table
    found = find_bonds(numbers, structure.positions)
    if orders is None or not np.array_equal(np.unique(found, axis=1), np.unique(bonds, axis=1)):
        return None
    valences = np.bincount(bonds.ravel(), np.tile(orders, 2), len(numbers))
    return orders if (valences + np.abs(charges) >= USUAL_VALENCE[numbers]).all() else None
