"""Whether a structure from a PDB or MOL2 file is complete, with its hydrogens and its charge.

Such a file is as often a crystal structure or a docked pose as a whole molecule, and need not
state its charge. So this is judged with the checks, when `--charge` and `--spin` are known.
"""

from dataclasses import replace

import numpy as np

from autobatch.chem.checks import geometry
from autobatch.chem.checks.hydrogens import NO_HYDROGENS, lacks_hydrogens
from autobatch.chem.checks.stated_bonds import (
    UNSTATED_CHARGE,
    no_closed_shell,
    table_of_molblock,
    unstated_charge,
)
from autobatch.chem.elements import USUAL_VALENCE
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.bonds import find_bonds
from autobatch.core.settings import Settings
from autobatch.core.structures import ConnectionTable, Floats, Structure


def incomplete(structure: Structure, settings: Settings) -> str | None:
    """Say why it cannot be the molecule that is meant, with the remedy."""
    if (table := structure.table) is None or not geometry.is_sound(structure):
        return None
    structure = _out_of_its_box(structure)
    charge = settings.charge if structure.charge is None else structure.charge
    spin = structure.spin or settings.spin
    orders = _complete_orders(structure, table)
    if orders is None and lacks_hydrogens(structure, charge or 0, spin or 1):
        return _lacking(structure)
    # A state that the user gives, or the partial charges, needs no marks on the atoms.
    marked = table.charges.any() and charge == table.charges.sum() != settings.charge
    if spin or structure.periodic or not (charge is None or marked):
        return None
    reason = (
        _unmarked(structure, table)
        if orders is None
        else unstated_charge(structure.numbers, table.bonds, orders, table.charges)
    )
    return reason and f"{reason}, or give --charge or --spin"


def states_full_valences(structure: Structure) -> bool:
    """Say whether the stated bond orders leave no room for a hydrogen, whatever the lengths."""
    table = structure.table or table_of_molblock(structure)
    return table is not None and _complete_orders(structure, table) is not None


def open_shell(structure: Structure, table: ConnectionTable, charge: int) -> str | None:
    """Say why the bonds allow no closed shell with this total charge, if that is certain.

    The geometry has the first word, and the table mends a bond that it stretches or a clash.
    """
    from autobatch.chem.graph.perception import MAX_PERCEIVED_ATOMS

    if (
        structure.periodic
        or len(structure) > MAX_PERCEIVED_ATOMS
        or not geometry.is_sound(structure)
    ):
        return None
    found = find_bonds(structure.numbers, structure.positions)
    # A PDB file often lists only a few of its bonds.
    listed = table.bonds if np.isin(found, table.bonds).all() else np.hstack([table.bonds, found])
    cause = no_closed_shell(structure.numbers, found, charge)
    return cause and no_closed_shell(structure.numbers, np.unique(listed, axis=1), charge)


def _out_of_its_box(structure: Structure) -> Structure:
    """Molecules that no face of the cell cuts can be judged as they are."""
    if (lattice := lattice_of(structure.cell, structure.pbc)) is None:
        return structure
    numbers, positions = structure.numbers, structure.positions
    whole = np.array_equal(find_bonds(numbers, positions), find_bonds(numbers, positions, lattice))
    return replace(structure, pbc=np.zeros(3, bool)) if whole else structure


def _lacking(structure: Structure) -> str:
    numbers = structure.numbers
    ends = np.sort(numbers[find_bonds(numbers, structure.positions)], axis=0).T.tolist()
    # A clash may put a polar hydrogen near a carbon.
    if 1 in numbers and ends.count([1, 6]) < np.count_nonzero(numbers == 6) / 20:
        return (
            f"{NO_HYDROGENS} on carbon, which PDBQT and other united-atom files leave out; add "
            "them, as `obabel -h` does, or Meeko's `mk_export.py` for a ligand that it prepared"
        )
    return (
        f"{NO_HYDROGENS}, to judge by its geometry, unless it is an anion or a radical; add them, "
        "as `obabel -h` does, or give --charge or --spin"
    )


def _complete_orders(structure: Structure, table: ConnectionTable) -> Floats | None:
    """Return them if they fill every valence. Some programs list few multiple bonds, or none."""
    numbers, (bonds, orders, charges) = structure.numbers, table
    found = find_bonds(numbers, structure.positions)
    if orders is None or not np.array_equal(np.unique(found, axis=1), np.unique(bonds, axis=1)):
        return None
    valences = np.bincount(bonds.ravel(), np.tile(orders, 2), len(numbers))
    return orders if (valences + np.abs(charges) >= USUAL_VALENCE[numbers]).all() else None


def _unmarked(structure: Structure, table: ConnectionTable) -> str | None:
    if not (cause := open_shell(structure, table, int(table.charges.sum()))):
        return None
    numbers = structure.numbers
    degree = BondGraph.of_structure(structure).degree
    for atom in np.flatnonzero((numbers == 7) & (degree == 4) & (table.charges == 0))[:1]:
        cause = f"N{atom + 1} has 4 bonds and no charge"
    return f"{UNSTATED_CHARGE}: {cause}; mark the formal charges"
