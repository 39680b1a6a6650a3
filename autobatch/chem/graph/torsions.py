"""The torsions of a bond graph, and one dihedral for each rotatable bond of a molecule."""

import math
from functools import cache
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.core.structures import Bools, Floats, Ints

IN_LINE = math.radians(160)
"""A wider angle is that of a triple bond, a cumulene or two trans ligands, and has no dihedral."""


class Axes(NamedTuple):
    """What torsions turn about: bonds, and straight chains of bonds such as an allene's."""

    start: Ints
    after: Ints
    """The atom that follows the start. On a single bond it is the end."""
    before: Ints
    """The atom that leads to the end."""
    end: Ints
    length: Ints
    """In bonds."""

    @classmethod
    def of(cls, graph: BondGraph, ends: Bools, straight: Bools) -> Self:
        """Find each path between two `ends` that passes only `straight` atoms, from its lower end.

        A straight atom has two neighbours, and is never an end.
        """
        ends = ends & ~straight
        leaving = ends[graph.first]
        start, after = graph.first[leaving], graph.second[leaving]
        before, end, length = start, after, np.ones_like(start)
        while (inside := straight[end]).any():
            onward = graph.table[end, 0] + graph.table[end, 1] - before
            before, end = np.where(inside, end, before), np.where(inside, onward, end)
            length += inside
        return cls(start, after, before, end, length).select(ends[end] & (start < end))

    def select(self, chosen: Bools) -> Self:
        return type(self)(*(column[chosen] for column in self))

    def dihedrals(self, graph: BondGraph) -> Ints:
        """(T, 4) List those about each axis in turn, from every neighbour of its two ends."""
        left, right = graph.table[self.start], graph.table[self.end]
        on_left = (left >= 0) & (left != self.after[:, None])
        on_right = (right >= 0) & (right != self.before[:, None])
        distinct = left[:, :, None] != right[:, None]
        axis, a, d = np.nonzero(on_left[:, :, None] & on_right[:, None] & distinct)
        return np.array([left[axis, a], self.start[axis], self.end[axis], right[axis, d]]).T


def cosines(positions: Floats, chains: Ints) -> Floats:
    """(·, k − 2) Return those of the bends along chains of k atoms, which are 1 where straight."""
    links = np.diff(positions.T.take(chains.T, axis=1), axis=1)
    links /= np.sqrt((links * links).sum(axis=0)).clip(min=1e-12)
    return np.asarray((links[:, 1:] * links[:, :-1]).sum(axis=0).T)


def proper_dihedrals(graph: BondGraph, positions: Floats) -> Ints:
    """(T, 4) List every chain of three bonds that is bent at both of its middle atoms."""
    rows = Axes.of(graph, graph.degree > 1, np.zeros(graph.size, bool)).dihedrals(graph)
    return rows[(cosines(positions, rows) < -math.cos(IN_LINE)).all(axis=1)]


def rotatable_dihedrals(
    numbers: Ints, positions: Floats, charge: int, spin: int
) -> list[tuple[int, ...]]:
    """List one for each single bond outside a ring that has a further heavy atom at both ends.

    Amides count. Each dihedral is measured along the largest branches, which does not depend on
    the order of the atoms.
    """
    from rdkit import Chem

    from autobatch.chem.graph.perception import perceive
    from autobatch.chem.graph.rdkit_atoms import graph_of

    molecule = perceive(numbers, positions, charge, spin).molecule
    graph, classes = graph_of(molecule), list(Chem.CanonicalRankAtoms(molecule, breakTies=False))
    rows = proper_dihedrals(graph, positions)

    @cache
    def priority(atom: int, base: int) -> tuple[int, ...]:
        size = np.count_nonzero(graph.beyond([base], atom) & (numbers > 1))
        return int(size), int(numbers[atom]), classes[atom], -atom

    found = []
    heavy = rows[(numbers[rows] > 1).all(axis=1)].tolist()
    for (near, far), about in groupby(heavy, key=lambda row: row[1:3]):
        bond = molecule.GetBondBetweenAtoms(near, far)
        if bond.GetBondType() == Chem.BondType.SINGLE and not bond.IsInRing():
            found.append(max(about, key=lambda r: (priority(r[0], near), priority(r[3], far))))
    return sorted(map(tuple, found), key=lambda atoms: atoms[1:3])
