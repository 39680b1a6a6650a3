"""Whether a geometry can be meant: its cell, its density, its closest atoms, its unit and shape."""

import math
from itertools import combinations

import numpy as np
from ase.units import Bohr

from autobatch.chem.elements import HYPERVALENT, METAL, NOBLE_GAS
from autobatch.chem.geometry.dihedrals import angle
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.bonds import MAX_ALL_PAIRS_ATOMS, bond_vectors, reach_of
from autobatch.chem.names import atom_labels
from autobatch.core.flags import CONVERTED
from autobatch.core.result_keys import SCAN
from autobatch.core.structures import MAX_STRUCTURE_ATOMS, Bools, Floats, Ints, Structure

CLOSEST = 0.5
"""Å. Atoms any closer are a mistake in the input, on which a model's answer means nothing."""
FARTHEST = 1e6
"""Å from the origin."""
MAX_NEIGHBOURS = 1000
"""Within `REACH` of an atom. Diamond has 160."""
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

COLLAPSED = math.radians(60)
"""The widest angle between ligands that lie on one another. IF₇ has 72°."""
MAX_LOOSE_HYDROGENS = 3
"""A few bonds may be stretched on purpose."""
_MAX_BONDS = np.full(len(METAL), 99)
_MAX_BONDS[[1, 6, 7, 8, 9, 17, 35]] = 1, 4, 3, 2, 1, 1, 1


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
    """Say whether nothing is bonded as it stands although it ought to be.

    `shortest` is its least distance, or 0 if that is not known.
    """
    numbers, stated = structure.numbers, str(structure.info.get(UNIT_KEY)).lower()
    if CONVERTED in structure.flags or stated == "angstrom":
        return False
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
    """Convert a structure whose key says that it is in bohr, and return whether it did."""
    if CONVERTED in structure.flags or str(structure.info.get(UNIT_KEY)).lower() != "bohr":
        return False
    structure.positions, structure.cell = structure.positions * Bohr, structure.cell * Bohr
    structure.info[UNIT_KEY] = "angstrom"
    structure.flags += (CONVERTED,)
    return True


def _bonded(structure: Structure, scale: float, among: Bools | bool = True) -> Bools:
    """Mark the atoms that have a neighbour within this many sums of covalent radii."""
    reach = reach_of(structure.numbers, scale=scale, among=among)
    atoms, *_ = bond_vectors(reach, structure.positions, lattice_of(structure.cell, structure.pbc))
    return np.bincount(atoms, minlength=len(structure)) > 0


def collapsed_atom(structure: Structure, stated: Ints | None) -> str | None:
    """RDKit embeds SF₆ or a phosphorane with angles of 30°, and two ligands then leave as F₂."""
    numbers, positions = structure.numbers, structure.positions
    if not HYPERVALENT[numbers].any() or (stated is None and 5 in numbers):
        return None  # a carborane's atoms do have more bonds than usual
    graph = (
        BondGraph.of_structure(structure) if stated is None else BondGraph.of(len(numbers), stated)
    )
    is_usual = graph.degree <= _MAX_BONDS[numbers]
    for centre in np.flatnonzero(HYPERVALENT[numbers] & (graph.degree > 4)):
        for a, b in combinations(graph.neighbours[centre], 2):
            in_ring = b in graph.neighbours[a] and is_usual[a] and is_usual[b]
            if not in_ring and angle(*positions[[a, b]] - positions[centre]) < COLLAPSED:
                return (
                    f"the ligands {atom_labels(numbers, a, b)} lie on one another, as RDKit embeds "
                    "them; spread them out, or give its SMILES to `relax search`"
                )
    return None


def flat_drawing(structure: Structure) -> str | None:
    """Refuse a flat molecule with loose hydrogens, or with four bonds in one plane, from which
    cyclobutane falls into two ethylenes. With metals or boron a carbon may truly be flat."""
    numbers = structure.numbers
    if METAL[numbers].any() or 5 in numbers or 6 not in numbers:
        return None
    degree = BondGraph.of_structure(structure).degree
    loose = degree[numbers == 1] == 0  # RDKit draws every bond equally long
    is_drawn = loose.sum() > MAX_LOOSE_HYDROGENS or (len(loose) > 1 and loose.all())
    if not is_drawn and (degree[np.isin(numbers, (6, 7))] < 4).all():
        return None
    return (
        "it is a flat drawing; give its SMILES or SDF to `relax search`, or keep it flat with "
        "--no-ensure-minimum"
    )
