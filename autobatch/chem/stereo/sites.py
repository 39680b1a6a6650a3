"""The places where a molecule may have a configuration, which way each points, and a code for all.

Whether a place is truly stereogenic is left to `stereogenic`.
"""

import hashlib
from collections.abc import Iterator
from functools import cache
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from autobatch.chem.elements import METAL, PYRAMIDAL, TETRAHEDRAL
from autobatch.chem.geometry.periodic import minimum_image
from autobatch.chem.graph.bond_graph import Axes, BondGraph
from autobatch.core.structures import Bools, Floats, Ints

FLAT = 0.15
"""A centre's volume in unit bonds, or a twist's cosine or sine, below which it has no side."""
TRANS = np.cos(np.radians(140))
"""Two ligands at a wider angle are opposite each other."""
MAX_CUMULENE_BONDS = 4

type Colours = NDArray[np.uint64]


def _pairings(items: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if not items:
        yield ()
    for k in range(1, len(items)):
        yield from ((items[0], items[k], *rest) for rest in _pairings(items[1:k] + items[k + 1 :]))


PAIRINGS = {count: np.array([*_pairings(tuple(range(count)))]) for count in (4, 6)}
"""Every order of that many ligands that puts other ones in pairs. The first changes nothing."""
_POLYHEDRA = {
    "centres": [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)],
    "double_bonds": [(-2, 1, 0), (-2, -1, 0), (2, 1, 0), (2, -1, 0)],
    "axes": [(-3, 2, 1), (-3, -2, -1), (3, 2, -1), (3, -2, 1)],
    "squares": [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)],
    "octahedra": [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)],
}
"""Where the ligands of each kind of site lie, in an order whose sign is 1."""


class Sites(NamedTuple):
    """Each row is the atom or two of a site, and then its ligands in rising order.

    An atom stands in for its own lone pair.
    """

    centres: Ints
    """(·, 5) The tetrahedral and pyramidal atoms."""
    double_bonds: Ints
    """(·, 6) The ends of what could be one double bond, or three in a row, and two ligands each."""
    axes: Ints
    """(·, 6) The same atoms for an allene, or for a crowded single bond between flat atoms."""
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
    own = 2 if rows.shape[1] == 6 else 1
    return rows[:, :own], rows[:, own:]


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


class Views(NamedTuple):
    atoms: Ints
    """(·, 1 or 2)"""
    ligands: Ints
    """(·, rotations, 4 or 6)"""
    places: Colours


def canonical_code(classes: Ints, bonds: Ints, sites: Sites, signs: Ints) -> bytes:
    """Return a code for a stereoisomer that is the same however its symmetric atoms are numbered.

    The canonical `classes` of the atoms are refined by their neighbours' until nothing more is told
    apart. A site colours its ligands as pro-R and pro-S would, through every view that a rotation
    gives. That covers axes, spiro atoms and metals too, which RDKit's canonical SMILES drops.
    """
    views = _all_views(sites, signs)
    colours = _refined(_mixed(classes.astype(np.uint64)), bonds, views)
    # Ligands that are still alike are so by symmetry, as at a spiro atom, and any one will do.
    while len(tied := np.concatenate([_tied(colours, each) for each in views])):
        colours[tied[colours[tied].argmin()]] ^= np.uint64(1)
        colours = _refined(colours, bonds, views)
    return hashlib.blake2b(np.sort(colours).tobytes(), digest_size=16).digest()


def canonical_colours(classes: Ints, bonds: Ints, sites: Sites, signs: Ints) -> Colours:
    """Give each atom a colour of its own. Two numberings with the same set match atom by atom."""
    views = _all_views(sites, signs)
    colours = _refined(_mixed(classes.astype(np.uint64)), bonds, views)
    while len(tied := np.flatnonzero(np.diff(np.sort(colours)) == 0)):
        colours[colours.argsort()[tied[0]]] ^= np.uint64(1)
        colours = _refined(colours, bonds, views)
    return colours


def _all_views(sites: Sites, signs: Ints) -> list[Views]:
    views = []
    for kind, (rows, own) in enumerate(zip(sites, sites.by_kind(signs), strict=True)):
        if own.any():
            atoms, ligands = split(rows[own != 0])
            places = _mixed(np.arange(ligands.shape[1], dtype=np.uint64) + np.uint64(8 * kind))
            orders = PAIRINGS[ligands.shape[1]][np.abs(own) - 1]
            orders[own < 0, :2] = orders[own < 0, 1::-1]
            positive = np.take_along_axis(ligands, orders[own != 0], axis=1)
            views.append(Views(atoms, positive[:, _rotations(Sites._fields[kind])], places))
    return views


@cache
def _rotations(kind: str) -> Ints:
    """List the orders of a polyhedron's corners that keep its distances and its hand."""
    corners = np.array(_POLYHEDRA[kind])
    orders = np.array([*permutations(range(len(corners)))])
    moved = corners[orders]
    congruent = (moved @ moved.mT == corners @ corners.T).all(axis=(1, 2))
    return np.asarray(orders[congruent & (np.linalg.det(moved.mT @ corners) > -0.5)])


def _refined(colours: Colours, bonds: Ints, views: list[Views]) -> Colours:
    while True:
        finer = _mixed(colours)
        np.add.at(finer, bonds, _mixed(~colours)[bonds[::-1]])
        for atoms, ligands, places in views:
            seen = _mixed(_mixed(colours[ligands] ^ places).sum(2, np.uint64, keepdims=True))
            np.add.at(finer, ligands, _mixed(seen ^ places))
            np.add.at(finer, atoms, seen.sum(axis=1).repeat(atoms.shape[1], axis=1))
        if len(np.unique(finer)) == len(np.unique(colours)):
            return finer
        colours = finer


def _tied(colours: Colours, views: Views) -> Ints:
    ligands = views.ligands[:, 0]
    seen = colours[ligands]
    same = (seen[:, :, None] == seen[:, None]) & (ligands[:, :, None] != ligands[:, None])
    return np.asarray(ligands[same.any(axis=2)])


def _mixed(values: Colours) -> Colours:
    """Scramble the values, so that their sum stands for the collection."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = (values + np.uint64(1)) * np.uint64(factor)
        values ^= values >> np.uint64(31)
    return values
