"""What PDB and MOL2 files share: atom names in place of elements, and a crystal's cell."""

import re
from collections.abc import Sequence

import numpy as np
from ase.data import atomic_numbers, covalent_radii

from autobatch.chem.elements import NOBLE_GAS
from autobatch.chem.geometry.periodic import images_within
from autobatch.core.flags import ASYMMETRIC_UNIT
from autobatch.core.structures import Floats, Ints, Structure

UNBOUND = 1.25
"""Beyond this multiple of the covalent radii, the nearest atom is no neighbour."""
SQUEEZED = 0.7
"""No bond is shorter than this multiple."""
USUAL_IN_MOLECULES = {atomic_numbers[symbol] for symbol in ("Cl", "Br", "Si", "Se")}
SHORTEST_USUAL = 0.84
"""A perchlorate's bonds have 0.86, and a chlorine in place of a CH would have 0.82."""
_SEARCH_RADIUS = 3.5
_LAST_ELEMENT = atomic_numbers["Cm"]
"""Beyond it the symbols are only ever names, such as NH1 or SG."""
SMALLEST_PROTEIN_CELL = 10_000  # Å³


def letters_of(name: str) -> str:
    """Return the letters that may be a symbol, such as `Hh` of `1HH3`."""
    return match[1].capitalize() if (match := re.match(r"\d*([A-Za-z]{1,2})", name)) else ""


def elements_from(
    names: Sequence[str], known: Ints, positions: Floats, lattice: Floats | None = None
) -> Ints:
    """Fill in the zeros among the atomic numbers that are `known`, as far as the names tell. Where
    both the first letter and the first two are a symbol, the nearest atoms decide."""
    if known.all():
        return known
    short, long = (
        np.where(known, known, [_number(letters_of(name)[:length]) for name in names])
        for length in (1, 2)
    )
    numbers = np.where(short, short, long)
    doubtful = np.flatnonzero((long != short) & (long > 0))
    if not len(doubtful) or not np.isfinite(positions).all():
        return numbers
    from scipy.spatial import KDTree

    originals, _, points = images_within(_SEARCH_RADIUS, positions, lattice)
    tree, radii = KDTree(points), covalent_radii[numbers[originals]]
    for atom in doubtful:
        distances, near = tree.query(points[atom], range(2, 8), distance_upper_bound=_SEARCH_RADIUS)
        near = near.clip(max=len(points) - 1)  # a missing neighbour is infinitely far
        fits = {
            z: (distances / (radii[near] + covalent_radii[z])).min(initial=np.inf)
            for z in (short[atom], long[atom])
        }
        numbers[atom] = _best(short[atom], long[atom], fits)
    return numbers


def _number(symbol: str) -> int:
    number = atomic_numbers.get(symbol, 0)
    return number if number <= _LAST_ELEMENT else 0


def _best(short: int, long: int, fits: dict[int, float]) -> int:
    """`fits` has the shortest bond of each, as a multiple of covalent radii."""
    if not short:
        return long if fits[long] > SQUEEZED else 0
    if fits[short] > UNBOUND or (long in USUAL_IN_MOLECULES and fits[long] > SHORTEST_USUAL):
        return long
    return short if NOBLE_GAS[long] or abs(fits[short] - 1) < abs(fits[long] - 1) else long


def cell_of(parameters: Sequence[float]) -> Floats:
    from ase.geometry import cellpar_to_cell

    try:
        with np.errstate(all="raise"):
            return np.asarray(cellpar_to_cell(parameters))
    except (AssertionError, ArithmeticError):
        raise ValueError("no cell has these lengths and angles") from None


def set_cell(structure: Structure, parameters: Sequence[float], space_group: str) -> None:
    """Set the cell, whose space group is empty for P1. With any other, the atoms are no crystal by
    themselves, and mostly a ligand that was cut from its protein."""
    structure.cell = cell_of(parameters)
    structure.pbc[:] = not space_group
    if space_group:
        structure.info["space_group"] = space_group
        structure.flags += (ASYMMETRIC_UNIT,)
        is_small = abs(np.linalg.det(structure.cell)) < SMALLEST_PROTEIN_CELL
        if is_small and 6 not in structure.numbers:
            structure.rejection = (
                f"its atoms are only a part of an inorganic crystal of space group {space_group}; "
                "expand it to P1 or give its CIF, or delete its cell to relax a molecule"
            )
