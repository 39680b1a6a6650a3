"""The places where a molecule may have a configuration, and which way each points.

This is geometry alone. Whether a place is truly stereogenic is left to `stereogenic`.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.elements import METAL, PYRAMIDAL, TETRAHEDRAL
from autobatch.chem.geometry.periodic import minimum_image
from autobatch.chem.graph.bond_graph import Axes, BondGraph
from autobatch.core.structures import Bools, Floats, Ints

FLAT = 0.15
"""A centre's volume in unit bonds, or a twist's cosine or sine, below which it has no side."""
TRANS = np.cos(np.radians(140))
"""Two ligands at a wider angle are opposite each other."""
MAX_CUMULENE_BONDS = 4


def _pairings(items: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if not items:
        yield ()
    for k in range(1, len(items)):
        yield from ((items[0], items[k], *rest) for rest in _pairings(items[1:k] + items[k + 1 :]))


PAIRINGS = {count: np.array([*_pairings(tuple(range(count)))]) for count in (4, 6)}
"""Every order of that many ligands that puts other ones in pairs. The first changes nothing."""


class Sites(NamedTuple):
    """Each row is the atom or two of a site, and then its ligands in rising order.

    An atom stands in for its own lone pair.
    """

    centres: Ints
    """(·, 5) Tetrahedral or pyramidal."""
    double_bonds: Ints
    """(·, 6) The ends of what could be one double bond, or three in a row, and two ligands each."""
    axes: Ints
    """(·, 6) Likewise for an allene, or for a crowded single bond between flat atoms."""
    squares: Ints
    """(·, 5) Metals with four ligands."""
    octahedra: Ints
    """(·, 7) Any atom with six."""

    @classmethod
    def of(cls, numbers: Ints, bonds: Ints, labelled: Bools) -> Self:
        """A `labelled` hydrogen is unlike the others, so CHD can be a centre."""
        metal = METAL[numbers]
        bonds = bonds[:, ~metal[bonds].all(axis=0)] if metal.any() else bonds
        graph = BondGraph.of(len(numbers), bonds)
        degree, hydrogens = graph.degree, graph.tally(numbers == 1)
        alike = graph.tally((numbers == 1) & ~labelled) if labelled.any() else hydrogens
        shaped = (TETRAHEDRAL[numbers] & (degree == 4)) | (PYRAMIDAL[numbers] & (degree == 3))

        # The hydrogen of an imine changes sides as easily as that of an alcohol.
        trigonal = ((numbers == 6) | (numbers == 7)) & (degree == 3) & (alike < 2)
        trigonal |= (numbers == 7) & (degree == 2) & (hydrogens == 0)
        chains, lengths = _chains(graph, trigonal, straight=(numbers == 6) & (degree == 2))

        (near, far), branched = chains.T[:2], degree - hydrogens > 2
        crowded = branched[near] & branched[far] & (branched[chains.T[2:]].sum(axis=0) > 1)
        allene = (lengths % 2 == 0) & (degree[near] + degree[far] == 6)
        return cls(
            graph.around(np.flatnonzero(shaped & (alike < 2)), 4),
            chains[lengths % 2 == 1],
            chains[allene | (crowded & (lengths == 1))],
            graph.around(np.flatnonzero(metal & ~shaped & (degree == 4)), 4),
            graph.around(np.flatnonzero((numbers != 6) & (degree == 6)), 6),
        )

    def signs(self, positions: Floats, lattice: Floats | None = None) -> Ints:
        """Return one sign for each site, kind after kind; 0 where it has no such arrangement.

        1 is a centre that is anticlockwise from its first ligand, a double bond whose first
        ligands are cis, or an axis on which they make a positive dihedral; −1 is the other way.
        For a metal, the size counts from 1 in `PAIRINGS`, and says which ligands are trans.
        Positions of (..., N, 3) give the signs of many geometries.
        """
        arms = _arms(self.centres, positions, lattice)
        volumes = np.linalg.det(arms[..., :3, :] - arms[..., 3:, :])
        measures = np.concatenate([volumes, self._twists(positions, lattice)], axis=-1)
        sides = (measures > FLAT).astype(np.int64) - (measures < -FLAT)
        complexes = (_arms(r, positions, lattice) for r in (self.squares, self.octahedra) if len(r))
        return np.concatenate([sides, *map(_trans, complexes)], axis=-1)

    def _twists(self, positions: Floats, lattice: Floats | None) -> Floats:
        """Measure the angle between two ends: a double bond's cosine, and an axis's sine."""
        rows, doubles = np.concatenate([self.double_bonds, self.axes]), len(self.double_bonds)
        links = positions.take(rows[:, [1, 2, 4]], -2) - positions.take(rows[:, [0, 3, 5]], -2)
        links = _unit(minimum_image(links, lattice))
        axis, near, far = (links[..., :doubles, k, :] for k in range(3))
        cosines = np.vecdot(near, far) - np.vecdot(near, axis) * np.vecdot(axis, far)
        return np.concatenate([cosines, np.linalg.det(links[..., doubles:, :, :])], axis=-1)

    def by_kind(self, signs: Ints) -> list[Ints]:
        return np.split(signs, np.cumsum([len(rows) for rows in self])[:-1])

    def mirrored(self, signs: Ints) -> Ints:
        """Return the signs of the mirror image. A double bond and a square are flat."""
        return signs * np.repeat([-1, 1, -1, 1, -1], [len(rows) for rows in self])

    def atoms(self) -> list[list[int]]:
        """List each site's atoms without its ligands, in the order of the signs."""
        return [row for rows in self for row in split(rows)[0].tolist()]


def _chains(graph: BondGraph, ends: Bools, straight: Bools) -> tuple[Ints, Ints]:
    """Return the axes between these ends as (·, 6) rows of `Sites`, and their numbers of bonds."""
    axes = Axes.of(graph, ends, straight)
    start, after, before, end, lengths = axes.select(axes.length <= MAX_CUMULENE_BONDS)
    tips, inner = np.array([[start, end], [after, before]]).mT
    ligands = graph.around(tips.ravel(), 3)[:, 1:]
    outer = ligands[ligands != inner.reshape(-1, 1)].reshape(-1, 4)
    return np.hstack([tips, outer]), lengths


def split(rows: Ints) -> tuple[Ints, Ints]:
    """Return the sites' own atoms, and their ligands."""
    own = 2 if rows.shape[1] == 6 else 1
    return rows[:, :own], rows[:, own:]


def arranged(ligands: Ints, signs: Ints) -> Ints:
    """Put the ligands in an order in which the sign of each site would be 1."""
    orders = PAIRINGS[ligands.shape[1]][np.abs(signs) - 1]
    orders[signs < 0, :2] = orders[signs < 0, 1::-1]
    return np.take_along_axis(ligands, orders, axis=1)


def _arms(rows: Ints, positions: Floats, lattice: Floats | None) -> Floats:
    arms = positions.take(rows[:, 1:], -2) - positions.take(rows[:, :1], -2)
    return _unit(minimum_image(arms, lattice))


def _trans(arms: Floats) -> Ints:
    """Say which pairing has all its pairs opposite, with an octahedron's hand for a sign."""
    paired = arms.take(PAIRINGS[arms.shape[-2]], -2)
    ends, opposite = paired[..., ::2, :], paired[..., 1::2, :]
    narrowest = np.vecdot(ends, opposite).max(axis=-1)
    best = narrowest.argmin(axis=-1)
    diagonals = (ends - opposite)[*np.indices(best.shape), best]
    hand = np.sign(np.linalg.det(diagonals)).astype(np.int64) if arms.shape[-2] == 6 else 1
    return np.where(narrowest.min(axis=-1) < TRANS, hand * (best + 1), 0)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)[..., None])
