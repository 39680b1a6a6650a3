"""Whether a geometry can be meant: its cell, its density, its closest atoms and its unit."""

import math

import numpy as np
from ase.units import Bohr

from autobatch.chem.elements import METAL, NOBLE_GAS
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bonds import MAX_ALL_PAIRS_ATOMS, bond_vectors, bonded_pairs, reach_of
from autobatch.chem.names import atom_labels
from autobatch.core.flags import CONVERTED
from autobatch.core.result_keys import SCAN
from autobatch.core.structures import MAX_STRUCTURE_ATOMS, Bools, Floats, Structure

CLOSEST = 0.5
"""Å. Atoms any closer are a mistake in the input, on which a model's answer means nothing."""
FARTHEST = 1e6
"""Å from the origin."""
MAX_NEIGHBOURS = 1000
"""The most atoms within `REACH` of one. Diamond has 160."""
REACH = 6.0

UNIT_KEY = "length_unit"
UNKNOWN_UNIT = (
    "no two of its atoms are bonded, so its coordinates may be in bohr or another unit; convert "
    f"them to ångström, or say what they are with the key {UNIT_KEY}=bohr or {UNIT_KEY}=angstrom"
)
SHORTEST_IN_BOHR = 1.35
"""H2 measures 1.40 bohr, and every other bond more."""
LONGEST, LONGEST_AT_METAL, LONGEST_IN_CRYSTAL = 1.35, 1.45, 1.6
"""Bonds, in sums of covalent radii. TlCl's measure 1.35, and a crystal may be expanded."""
SHORTEST = 0.7
"""The shortest covalent bond, in the same measure."""


def fault(structure: Structure) -> str | None:
    """Say why no model or check can make anything of it."""
    if not len(structure):
        return "it has no atoms; remove it from the input"
    if len(structure) > MAX_STRUCTURE_ATOMS:
        limit = f"{MAX_STRUCTURE_ATOMS:,}"
        return f"its {len(structure):,} atoms are beyond the limit of {limit}; divide it"
    if not np.abs(structure.positions).max() < FARTHEST:
        return "a coordinate is not finite or is absurdly large; correct it in the input"
    if structure.periodic and not thinnest(structure.cell[structure.pbc]) >= CLOSEST:
        return (
            f"its periodic cell is missing or thinner than {CLOSEST} Å; "
            "give it a proper cell, or turn periodicity off"
        )
    return _too_dense(structure) or _contact(structure)


def thinnest(vectors: Floats) -> float:
    """Return the least distance between opposite faces of a cell of one to three vectors."""
    if not np.abs(vectors).max() < FARTHEST or np.linalg.matrix_rank(vectors, 1e-6) < len(vectors):
        return 0.0
    return float(1 / np.linalg.norm(np.linalg.pinv(vectors), axis=0).max())


def _too_dense(structure: Structure) -> str | None:
    """Judge by the fullest box of a grid, since a search for neighbours is what must be spared."""
    if len(structure) < MAX_ALL_PAIRS_ATOMS and not structure.periodic:
        return None
    from ase.geometry import complete_cell

    cell = complete_cell(structure.cell * structure.pbc[:, None])
    reciprocal = np.linalg.inv(cell)
    heights, fractions = 1 / np.linalg.norm(reciprocal, axis=0), structure.positions @ reciprocal
    boxes = np.where(structure.pbc, np.maximum(heights // REACH, 1), heights / REACH)
    places = np.floor(np.where(structure.pbc, fractions % 1, fractions) * boxes).astype(np.int64)
    fullest = np.unique(places @ [2**42, 2**21, 1], return_counts=True)[1].max()
    neighbours = fullest * boxes.prod() / abs(np.linalg.det(cell)) * 4 / 3 * math.pi * REACH**3
    if neighbours <= MAX_NEIGHBOURS:
        return None
    return (
        f"an atom has about {neighbours:,.0f} neighbours within {REACH:g} Å, beyond the limit of "
        f"{MAX_NEIGHBOURS:,}; check the units of its coordinates and cell"
    )


def _contact(structure: Structure) -> str | None:
    reach, lattice = np.full(len(structure), CLOSEST / 2), lattice_of(structure.cell, structure.pbc)
    first, second, vectors = bond_vectors(reach, structure.positions, lattice)
    if not len(distances := np.linalg.norm(vectors, axis=1)):
        return None
    one, other = sorted(atoms[distances.argmin()] for atoms in (first, second))
    return (
        f"atoms {one + 1} and {other + 1} are {distances.min():.2f} Å apart, closer than "
        f"{CLOSEST} Å; correct the positions of {atom_labels(structure.numbers, one, other)}"
    )


def unit_is_in_doubt(structure: Structure, shortest: float) -> bool:
    """Say whether its key says bohr, or nothing is bonded as it stands although it ought to be.

    `shortest` is its least distance, or 0 if that is not known.
    """
    numbers, stated = structure.numbers, _stated_unit(structure)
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
    if _stated_unit(structure) == "bohr":
        structure.info[UNIT_KEY] = "angstrom"
    elif structure.periodic or not _is_molecule_in_bohr(structure):
        return False
    structure.positions, structure.cell = structure.positions * Bohr, structure.cell * Bohr
    structure.flags += (CONVERTED,)
    return True


def _stated_unit(structure: Structure) -> str:
    return str(structure.info.get(UNIT_KEY)).lower()


def _bonded(structure: Structure, scale: float, among: Bools | bool = True) -> Bools:
    """Mark the atoms that have a neighbour within this many sums of covalent radii."""
    reach = reach_of(structure.numbers, scale=scale, among=among)
    atoms, *_ = bond_vectors(reach, structure.positions, lattice_of(structure.cell, structure.pbc))
    return np.bincount(atoms, minlength=len(structure)) > 0


def _is_molecule_in_bohr(structure: Structure) -> bool:
    """Say whether it would have bonds of usual lengths, and no loose hydrogen or carbon."""
    numbers, positions = structure.numbers, structure.positions * Bohr
    bonds = bonded_pairs(reach_of(numbers, scale=LONGEST), positions)
    overlaps = bonded_pairs(reach_of(numbers, scale=SHORTEST, among=~METAL[numbers]), positions)
    loose = np.delete(numbers, bonds.ravel())
    covalent = np.count_nonzero(~METAL[numbers[bonds]].all(axis=0))
    return bool(covalent > 1) and not overlaps.size and not np.isin(loose, (1, 6)).any()
