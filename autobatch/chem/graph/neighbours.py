"""The bonded neighbours of every atom, as arrays."""

from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.graph.bonds import bond_vectors
from autobatch.core.structures import Bools, Floats, Ints

LONGEST_CUMULENE = 4
"""Double bonds."""


class Neighbours(NamedTuple):
    """Every bond in both directions, sorted."""

    first: Ints
    second: Ints
    degree: Ints
    offset: Ints
    vectors: Floats
    """From the first atom to the second. They have no components without a geometry."""

    @classmethod
    def of(cls, atoms: int, bonds: Ints) -> Self:
        first, second = np.concatenate([bonds[::-1], bonds], axis=1)
        return cls._sorted(atoms, first, second, np.empty((len(first), 0)))

    @classmethod
    def within(cls, reach: Floats, positions: Floats, lattice: Floats | None) -> Self:
        """In a crystal, each image of an atom is a neighbour of its own."""
        return cls._sorted(len(reach), *bond_vectors(reach, positions, lattice))

    @classmethod
    def _sorted(cls, atoms: int, first: Ints, second: Ints, vectors: Floats) -> Self:
        order, degree = first.argsort(kind="stable"), np.bincount(first, minlength=atoms)
        return cls(first[order], second[order], degree, degree.cumsum() - degree, vectors[order])

    @property
    def lengths(self) -> Floats:
        return np.asarray(np.sqrt(np.vecdot(self.vectors, self.vectors)))

    def total(self, values: Floats | Bools) -> Floats:
        """Over the bonds of each atom."""
        return np.bincount(self.first, values, len(self.degree)).astype(float, copy=False)

    def tally(self, chosen: Bools) -> Ints:
        """Of each atom's neighbours, those that are `chosen`."""
        return np.bincount(self.first[chosen[self.second]], minlength=len(chosen))

    def around(self, atoms: Ints, width: int) -> Ints:
        """(·, 1 + width) Each atom and its neighbours, filled up with itself."""
        if not len(atoms):
            return np.empty((0, 1 + width), np.int64)
        atoms, slots = atoms[:, None], np.arange(width)
        found = self.second.take(self.offset[atoms] + slots, mode="clip")
        return np.hstack([atoms, np.where(slots < self.degree[atoms], found, atoms)])

    def chains(self, ends: Bools, through: Bools) -> tuple[Ints, Ints]:
        """Paths from one end to another: (·, 6) rows as in `Sites`, and their numbers of bonds."""
        leaving = ends[self.first]
        start, last = self.first[leaving], self.second[leaving]
        step, before, lengths = last.copy(), start.copy(), np.ones_like(start)
        for _ in range(LONGEST_CUMULENE - 1):
            if not len(going := np.flatnonzero(through[last])):
                break
            beyond = self.around(last[going], 2)[:, 1:].sum(axis=1) - before[going]
            before[going], last[going] = last[going], beyond
            lengths[going] += 1
        done = ends[last] & (start < last)
        tips, inner = np.array([[start, last], [step, before]])[..., done].mT
        ligands = self.around(tips.ravel(), 3)[:, 1:]
        outer = ligands[ligands != inner.reshape(-1, 1)].reshape(-1, 4)
        return np.hstack([tips, outer]), lengths[done]
