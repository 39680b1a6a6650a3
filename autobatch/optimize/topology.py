"""The bonds of a molecule, and the bends and torsions that follow from them. Runs on the host."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from ase.data import covalent_radii
from scipy.spatial.distance import cdist

from autobatch.structures import Bools, Floats, Ints

BONDED = 1.3
"""Atoms are bonded under this multiple of the sum of their covalent radii."""
STRAIGHT = np.radians(165.0)
"""A wider angle is treated as linear."""
MOST_NEIGHBOURS = 8
"""An atom with more is held by its distances alone: angles about it would add only their number."""


@dataclass(frozen=True)
class Topology:
    """Each coordinate is a row of atom indices, in the order of the chain that defines it."""

    bonded: Bools
    """(N, N)"""
    degree: Ints
    """(N,) Bonds of each atom."""
    fragment: Ints
    """(N,) The lowest atom that each is connected to."""
    angles: Ints
    """(·, 3) Those that are not linear."""
    linear: Ints
    """(·, 3)"""
    dihedrals: Ints
    """(·, 4) About a bond, or about a whole linear chain such as an allene's."""
    impropers: Ints
    """(·, 4) Three at each three-coordinate atom, which comes second."""

    @classmethod
    def of(cls, numbers: Ints, positions: Floats) -> Self:
        radii = covalent_radii[numbers]
        bonded = cdist(positions, positions) < BONDED * (radii[:, None] + radii)
        np.fill_diagonal(bonded, False)
        degree = bonded.sum(axis=1)
        neighbours = neighbour_table(bonded, degree)
        triples = bonded_triples(neighbours)
        is_linear = are_linear(positions, triples)
        linear = triples[is_linear]
        dihedrals = dihedrals_about(torsion_axes(bonded, degree, linear), neighbours)
        impropers = impropers_at(np.flatnonzero(degree == 3), neighbours)
        if len(linear):
            dihedrals, impropers = (well_defined(positions, t) for t in (dihedrals, impropers))
        return cls(
            bonded, degree, fragments(bonded), triples[~is_linear], linear, dihedrals, impropers
        )


@lru_cache(maxsize=128)
def all_pairs(n: int) -> Ints:
    """(n (n − 1) / 2, 2)"""
    return np.stack(np.tril_indices(n, -1), axis=1)


def neighbour_table(bonded: Bools, degree: Ints) -> Ints:
    """(N, width) Each atom's neighbours, then −1. An overcrowded atom has none."""
    listed = degree * (degree <= MOST_NEIGHBOURS)
    filled = np.arange(int(listed.max(initial=3))) < listed[:, None]
    table = np.full(filled.shape, -1)
    table[filled] = np.nonzero(bonded & (listed > 0)[:, None])[1]
    return table


def fragments(bonded: Bools) -> Ints:
    i, j = np.nonzero(bonded)
    label = np.arange(len(bonded))
    while (label[i] != label[j]).any():
        np.minimum.at(label, label[i], label[j])
        label = label[label[label]]
    return label


def bonded_triples(neighbours: Ints) -> Ints:
    later, earlier = all_pairs(neighbours.shape[1]).T
    centre, slot = np.nonzero(neighbours[:, later] >= 0)
    return np.array([neighbours[centre, earlier[slot]], centre, neighbours[centre, later[slot]]]).T


def are_linear(positions: Floats, triples: Ints) -> Bools:
    points = positions[triples]
    u, v = points[:, 0] - points[:, 1], points[:, 2] - points[:, 1]
    lengths = np.sqrt(np.vecdot(u, u) * np.vecdot(v, v))
    return np.asarray(np.vecdot(u, v) < np.cos(STRAIGHT) * lengths)


def torsion_axes(bonded: Bools, degree: Ints, linear: Ints) -> Ints:
    """(·, 2) The bonds, and the two ends of each linear chain, that have atoms on both sides."""
    joined = bonded.copy()
    for middle in linear[degree[linear[:, 1]] == 2, 1]:
        # Short-circuit the middle atom: whatever it joins by now, it joins directly.
        ends = np.flatnonzero(joined[middle])
        joined[middle] = joined[:, middle] = False
        if len(ends) == 2:
            joined[ends[0], ends[1]] = joined[ends[1], ends[0]] = True
    axes = np.array(np.nonzero(joined & (degree > 1) & (degree > 1)[:, None])).T
    return axes[axes[:, 0] < axes[:, 1]]


def dihedrals_about(axes: Ints, neighbours: Ints) -> Ints:
    j, k = axes.T
    left, right = neighbours[j], neighbours[k]
    on_left, on_right = (left >= 0) & (left != k[:, None]), (right >= 0) & (right != j[:, None])
    distinct = left[:, :, None] != right[:, None]
    axis, a, b = np.nonzero(on_left[:, :, None] & on_right[:, None] & distinct)
    return np.array([left[axis, a], j[axis], k[axis], right[axis, b]]).T


def impropers_at(centres: Ints, neighbours: Ints) -> Ints:
    """The fold about each of a centre's three bonds, so that no neighbour is singled out."""
    atoms = np.column_stack([neighbours[centres, :3], centres])
    return atoms[:, [0, 3, 1, 2, 1, 3, 2, 0, 2, 3, 0, 1]].reshape(-1, 4)


def well_defined(positions: Floats, torsions: Ints) -> Ints:
    """The torsions that have no three atoms in a line."""
    arms = np.diff(positions[torsions], axis=1)
    squares = np.vecdot(arms, arms)
    products = np.vecdot(arms[:, 1:], arms[:, :-1]) ** 2
    bent = products < np.cos(STRAIGHT) ** 2 * squares[:, 1:] * squares[:, :-1]
    return torsions[bent.all(axis=1)]
