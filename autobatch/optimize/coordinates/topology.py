"""The bonds of molecules, and the bends and torsions that follow from them.

Runs on the host, for G molecules padded to N atoms at once: NumPy's cost is in its calls. Atom i of
molecule g has the index g N + i.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from autobatch.chem.graph.bonds import BONDED, bond_matrix, fragments, reach_of
from autobatch.core.structures import Bools, Floats, Ints

STRAIGHT = np.radians(15.0)
"""A chain that bends by less is treated as linear."""
STRAIGHT_AT_CARBON = np.radians(45.0)
"""The same at a carbon with two neighbours, which is nearly always on its way to linear."""
MOST_NEIGHBOURS = 8
"""An atom with more is held by its distances alone: angles about it would add only their number."""


@dataclass(frozen=True)
class Topology:
    """Each coordinate is a row of atom indices, in the order of the chain that defines it."""

    numbers: Ints
    """(G N,)"""
    real: Bools
    """(G, N) False for padding."""
    bonded: Bools
    """(G, N, N)"""
    degree: Ints
    """(G N,) Bonds of each atom."""
    neighbours: Ints
    """(G N, ·) Each atom's, then −1."""
    fragment: Ints
    """(G N,) The lowest atom that each is connected to."""
    straight: Floats
    """(G N,) The bend under which a chain through each atom counts as linear."""
    angles: Ints
    """(·, 3) Those that are not linear."""
    linear: Ints
    """(·, 3)"""
    dihedrals: Ints
    """(·, 4) About a bond, or about a whole linear chain such as an allene's."""
    impropers: Ints
    """(·, 4) Three at each three-coordinate atom, which comes second."""

    @classmethod
    def of(cls, numbers: Ints, positions: Floats, real: Bools) -> Self:
        """From numbers (G, N) and positions (G, N, 3)."""
        bonded = bond_matrix(reach_of(numbers, scale=BONDED, among=real), positions)
        bonds = directed_bonds(bonded)
        numbers, positions = numbers.ravel(), positions.reshape(-1, 3)
        degree = np.bincount(bonds[0], minlength=len(numbers))
        neighbours = neighbour_table(bonds, degree)

        triples = bonded_triples(neighbours)
        straight = np.where((numbers == 6) & (degree == 2), STRAIGHT_AT_CARBON, STRAIGHT)
        is_linear = cosines(positions, triples)[:, 0] > np.cos(straight)[triples[:, 1]]
        angles, linear = triples[~is_linear], triples[is_linear]
        in_line = np.bincount(linear[:, 1], minlength=len(numbers)) > 0

        axes = torsion_axes(bonds, neighbours, middle=in_line & (degree == 2))
        dihedrals = well_defined(dihedrals_about(axes, neighbours), positions, in_line)
        impropers = well_defined(impropers_at(degree == 3, neighbours), positions, in_line)
        fragment = fragments(bonds, len(numbers))
        chains = angles, linear, dihedrals, impropers
        return cls(numbers, real, bonded, degree, neighbours, fragment, straight, *chains)

    def cell_of(self, i: Ints, j: Ints) -> Ints:
        """Where two atoms of one molecule meet in a flattened (G, N, N) array."""
        n = self.real.shape[1]
        return np.asarray(i * n + j % n)


@lru_cache(maxsize=32)
def index_pairs(n: int) -> Ints:
    """(2, n (n − 1) / 2)"""
    return np.array(np.tril_indices(n, -1))


def directed_bonds(bonded: Bools) -> Ints:
    """(2, ·) Every bond in both directions, sorted by its first atom."""
    n = bonded.shape[1]
    first, second = np.divmod(np.flatnonzero(bonded), n)
    return np.array([first, first - first % n + second])


def neighbour_table(bonds: Ints, degree: Ints) -> Ints:
    """(G N, width) Each atom's neighbours, then −1. An overcrowded atom has none."""
    listed = degree * (degree <= MOST_NEIGHBOURS)
    filled = np.arange(int(listed.max(initial=3))) < listed[:, None]
    table = np.full(filled.shape, -1)
    table[filled] = bonds[1, listed[bonds[0]] > 0]
    return table


def bonded_triples(neighbours: Ints) -> Ints:
    later, earlier = index_pairs(neighbours.shape[1])
    centre, slot = np.nonzero(neighbours[:, later] >= 0)
    return np.array([neighbours[centre, earlier[slot]], centre, neighbours[centre, later[slot]]]).T


def cosines(positions: Floats, chains: Ints) -> Floats:
    """(·, k − 2) Of the bends along chains of k atoms: 1 where straight."""
    links = np.diff(positions.T.take(chains.T, axis=1), axis=1)
    links /= np.sqrt((links * links).sum(axis=0)).clip(min=1e-12)
    return np.asarray((links[:, 1:] * links[:, :-1]).sum(axis=0).T)


def torsion_axes(bonds: Ints, neighbours: Ints, middle: Bools) -> Ints:
    """(4, ·) Each bond, followed on through any `middle` atoms of a linear chain.

    The rows are the start, the atom after it, the atom before the end, and the end.
    """
    start, after = bonds[:, ~middle[bonds[0]]]
    before, end = start, after
    while (inside := middle[end]).any():
        onward = neighbours[end, 0] + neighbours[end, 1] - before
        before, end = np.where(inside, end, before), np.where(inside, onward, end)
    branched = neighbours[:, 1] >= 0
    return np.array([start, after, before, end])[:, (start < end) & branched[start] & branched[end]]


def dihedrals_about(axes: Ints, neighbours: Ints) -> Ints:
    start, after, before, end = axes
    left, right = neighbours[start], neighbours[end]
    on_left = (left >= 0) & (left != after[:, None])
    on_right = (right >= 0) & (right != before[:, None])
    distinct = left[:, :, None] != right[:, None]
    axis, a, b = np.nonzero(on_left[:, :, None] & on_right[:, None] & distinct)
    return np.array([left[axis, a], start[axis], end[axis], right[axis, b]]).T


def impropers_at(centres: Bools, neighbours: Ints) -> Ints:
    """The fold about each of a centre's three bonds, so that no neighbour is singled out."""
    atoms = np.column_stack([neighbours[centres, :3], np.flatnonzero(centres)])
    return atoms[:, [0, 3, 1, 2, 1, 3, 2, 0, 2, 3, 0, 1]].reshape(-1, 4)


def well_defined(torsions: Ints, positions: Floats, in_line: Bools) -> Ints:
    """Without those that have three atoms in a line, as across an octahedral centre."""
    suspects = np.flatnonzero(in_line[torsions[:, 1]] | in_line[torsions[:, 2]])
    lined_up = (np.abs(cosines(positions, torsions[suspects])) > np.cos(STRAIGHT)).any(axis=1)
    return np.delete(torsions, suspects[lined_up], axis=0)
