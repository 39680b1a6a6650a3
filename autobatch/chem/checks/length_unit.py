"""Coordinates that are not in ångström, in a file that does not name their unit."""

import numpy as np
from ase.units import Bohr

from autobatch.chem.elements import METAL, NOBLE_GAS
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bonds import bond_vectors, bonded_pairs, reach_of
from autobatch.core.flags import CONVERTED
from autobatch.core.result_keys import SCAN
from autobatch.core.structures import Bools, Structure

KEY = "length_unit"
"""With the value `angstrom` or `bohr`, it settles a doubt."""
UNKNOWN_UNIT = (
    "no two of its atoms are bonded, so its coordinates may be in bohr or another unit; "
    f"convert them to ångström, or say what they are with the key {KEY}=bohr or {KEY}=angstrom"
)
SHORTEST_IN_BOHR = 1.35
"""H2 measures 1.40 bohr, and every other bond more."""
SHORTEST, LONGEST = 0.7, 1.35
"""Covalent bonds, in sums of covalent radii."""
LONGEST_AT_METAL, LONGEST_IN_CRYSTAL = 1.45, 1.6
"""TlCl's measure 1.35, and a crystal may be expanded on purpose."""


def unit_is_in_doubt(structure: Structure, shortest: float) -> bool:
    """Whether its key says bohr, or nothing is bonded as it stands although it ought to be.

    `shortest` is its least distance, or 0 if that is not known.
    """
    numbers, stated = structure.numbers, _stated(structure)
    if CONVERTED in structure.flags or stated == "angstrom":
        return False
    if stated == "bohr":
        return True
    if 0 < shortest < SHORTEST_IN_BOHR or SCAN in structure.info:
        return False
    if 1 in numbers and 6 in numbers and len(numbers) > 3:
        return not _bonded(structure, LONGEST, ~METAL[numbers]).any()
    longest = LONGEST_AT_METAL if METAL[numbers].any() else LONGEST
    if _bonded(structure, LONGEST_IN_CRYSTAL if structure.periodic else longest).any():
        return False
    reactive = ~NOBLE_GAS[numbers]
    return bool(_bonded(structure, 2.4, reactive).sum() > reactive.sum() / 2)


def convert_if_bohr(structure: Structure) -> bool:
    """Convert a structure whose unit is in doubt, and return whether bohr was certain.

    A diatomic or a cluster of metal atoms may well be stretched on purpose, and a crystal's cell
    may have another unit than its atoms.
    """
    if _stated(structure) == "bohr":
        structure.info[KEY] = "angstrom"
    elif structure.periodic or not _is_molecule_in_bohr(structure):
        return False
    structure.positions, structure.cell = structure.positions * Bohr, structure.cell * Bohr
    structure.flags += (CONVERTED,)
    return True


def _stated(structure: Structure) -> str:
    return str(structure.info.get(KEY)).lower()


def _bonded(structure: Structure, scale: float, among: Bools | bool = True) -> Bools:
    """The atoms that have a neighbour within this many sums of covalent radii."""
    reach = reach_of(structure.numbers, scale=scale, among=among)
    atoms, *_ = bond_vectors(reach, structure.positions, lattice_of(structure.cell, structure.pbc))
    return np.bincount(atoms, minlength=len(structure)) > 0


def _is_molecule_in_bohr(structure: Structure) -> bool:
    """Whether it would have bonds of usual lengths, and no loose hydrogen or carbon."""
    numbers, positions = structure.numbers, structure.positions * Bohr
    bonds = bonded_pairs(reach_of(numbers, scale=LONGEST), positions)
    overlaps = bonded_pairs(reach_of(numbers, scale=SHORTEST, among=~METAL[numbers]), positions)
    loose = np.delete(numbers, bonds.ravel())
    covalent = np.count_nonzero(~METAL[numbers[bonds]].all(axis=0))
    return bool(covalent > 1) and not overlaps.size and not np.isin(loose, (1, 6)).any()
