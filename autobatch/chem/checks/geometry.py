"""Whether a geometry can be meant: its cell, its density and its closest atoms."""

import math

import numpy as np

from autobatch.chem.geometry.periodic import images_within, lattice_of
from autobatch.core.structures import MOST_ATOMS, Floats, Structure

CLOSEST = 0.5
"""Å. Atoms any closer are a mistake in the input, on which a model's answer means nothing."""
FARTHEST = 1e6
"""Å from the origin."""
MOST_NEIGHBOURS = 1000
"""Within `REACH` of an atom. Diamond has 160."""
REACH = 6.0

_FEW = 200
"""Atoms for which all pairs are quicker than a tree, and that cannot be too many neighbours."""


def is_sound(structure: Structure) -> bool:
    return fault(structure) is None


def fault(structure: Structure) -> str | None:
    return bad_geometry(structure) or too_dense(structure) or contact(structure)


def bad_geometry(structure: Structure) -> str | None:
    if not len(structure):
        return "it has no atoms; remove it from the input"
    if len(structure) > MOST_ATOMS:
        return f"its {len(structure):,} atoms are beyond the limit of {MOST_ATOMS:,}; divide it"
    if not np.abs(structure.positions).max() < FARTHEST:
        return "a coordinate is not finite or is absurdly large; correct it in the input"
    if structure.periodic and not thinnest(structure.cell[structure.pbc]) >= CLOSEST:
        return (
            f"its periodic cell is missing or thinner than {CLOSEST} Å; "
            "give it a proper cell, or turn periodicity off"
        )
    return None


def thinnest(vectors: Floats) -> float:
    """The least distance between opposite faces of a cell of one to three vectors."""
    if not np.abs(vectors).max() < FARTHEST or np.linalg.matrix_rank(vectors, 1e-6) < len(vectors):
        return 0.0
    return float(1 / np.linalg.norm(np.linalg.pinv(vectors), axis=0).max())


def too_dense(structure: Structure) -> str | None:
    """From the fullest box of a grid, since a search for neighbours is what must be spared."""
    if len(structure) < _FEW and not structure.periodic:
        return None
    from ase.geometry import complete_cell

    cell = complete_cell(structure.cell * structure.pbc[:, None])
    reciprocal = np.linalg.inv(cell)
    heights, fractions = 1 / np.linalg.norm(reciprocal, axis=0), structure.positions @ reciprocal
    boxes = np.where(structure.pbc, np.maximum(heights // REACH, 1), heights / REACH)
    places = np.floor(np.where(structure.pbc, fractions % 1, fractions) * boxes).astype(np.int64)
    fullest = np.unique(places @ [2**42, 2**21, 1], return_counts=True)[1].max()
    neighbours = fullest * boxes.prod() / abs(np.linalg.det(cell)) * 4 / 3 * math.pi * REACH**3
    if neighbours <= MOST_NEIGHBOURS:
        return None
    return (
        f"an atom has about {neighbours:,.0f} neighbours within {REACH:g} Å, beyond the limit of "
        f"{MOST_NEIGHBOURS:,}; check the units of its coordinates and cell"
    )


def contact(structure: Structure) -> str | None:
    if len(structure) == 1 and not structure.periodic:
        return None
    from scipy.spatial import KDTree

    lattice = lattice_of(structure.cell, structure.pbc)
    atoms, _, positions = images_within(CLOSEST, structure.positions, lattice)
    distances, nearest = KDTree(positions).query(positions, k=2, distance_upper_bound=CLOSEST)
    closest = distances[:, 1].argmin()
    if distances[closest, 1] >= CLOSEST:
        return None
    first, second = sorted(atoms[nearest[closest]] + 1)
    return (
        f"atoms {first} and {second} are {distances[closest, 1]:.2f} Å apart, "
        f"closer than {CLOSEST} Å; correct the geometry"
    )
