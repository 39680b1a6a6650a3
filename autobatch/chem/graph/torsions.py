"""The torsions of a bond graph."""

import math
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
