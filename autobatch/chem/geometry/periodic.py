"""Periodic images, and the minimum image convention.

A lattice is a (3, 3) cell with zeros for the vectors of its open axes, and None for a molecule.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from autobatch.core.structures import Bools, Floats, Ints


class Images(NamedTuple):
    """The atoms wrapped into the cell, in their order, and then their images around it."""

    atoms: Ints
    """(M,) The atom that each is an image of."""
    shifts: Floats
    """(M, 3) The whole cell vectors that lead there from that atom."""
    positions: Floats


def lattice_of(cell: Floats, pbc: Bools) -> Floats | None:
    return cell * pbc[:, None] if pbc.any() else None


def images_within(margin: float, positions: Floats, lattice: Floats | None) -> Images:
    """List the atoms and their images up to `margin` Å outside the cell."""
    if lattice is None:
        return Images(np.arange(len(positions)), np.zeros_like(positions), positions)
    reciprocal = np.linalg.pinv(lattice) * lattice.any(axis=1)
    fractions, beyond = positions @ reciprocal, margin * np.linalg.norm(reciprocal, axis=0)
    spans = [sorted(range(-n, n + 1), key=abs) for n in np.ceil(beyond).astype(int)]
    cells, home = np.array(list(product(*spans))), np.floor(fractions)
    inside = np.abs(fractions - home + cells[:, None] - 0.5) <= 0.5 + beyond
    cell, atoms = inside.all(axis=2).nonzero()
    shifts = cells[cell] - home[atoms]
    return Images(atoms, shifts, positions[atoms] + shifts @ lattice)


def minimum_image(vectors: Floats, lattice: Floats | None) -> Floats:
    """Redirect each of (..., 3) vectors to the nearest image of its end."""
    if lattice is None or not vectors.size:
        return vectors
    from ase.geometry import find_mic

    nearest, _ = find_mic(vectors.reshape(-1, 3), lattice, lattice.any(axis=1))
    return np.reshape(nearest, vectors.shape)
