"""The bond graph: each atom's neighbours, and what stays joined when a bond is cut.

It is made of arrays, so one graph can hold a whole batch of molecules side by side.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bonds import find_bonds, fragments
from autobatch.core.structures import Bools, Floats, Ints, Structure


class BondGraph:
    def __init__(self, size: int, first: Ints, second: Ints) -> None:
        """Take the two atoms of every bond, once from each end, sorted by the first."""
        self.size, self.first, self.second = size, first, second
        self.degree = np.bincount(first, minlength=size)

    @classmethod
    def of(cls, size: int, pairs: Ints) -> Self:
        """Each atom's neighbours come in the order of the (2, B) pairs, so rising if those are."""
        first, second = pairs.T.ravel(), pairs[::-1].T.ravel()
        order = first.argsort(stable=True)
        return cls(size, first[order], second[order])

    @classmethod
    def of_structure(cls, structure: Structure) -> Self:
        lattice = lattice_of(structure.cell, structure.pbc)
        return cls.of(len(structure), find_bonds(structure.numbers, structure.positions, lattice))

    @classmethod
    def of_matrices(cls, bonded: Bools) -> Self:
        """Join the (G, N, N) bond matrices of a padded batch. Atom i of molecule g is g N + i."""
        count, width, _ = bonded.shape
        first, column = np.divmod(np.flatnonzero(bonded), width)
        return cls(count * width, first, first - first % width + column)

    @cached_property
    def pairs(self) -> Ints:
        """(2, B) Each bond stands once, sorted, with the lower atom first."""
        pairs = np.array([self.first, self.second])[:, self.first < self.second]
        return pairs[:, np.lexsort(pairs[::-1])]

    @cached_property
    def table(self) -> Ints:
        """(N, 4 or more) A row has an atom's neighbours, and then −1."""
        filled = np.arange(self.degree.max(initial=4)) < self.degree[:, None]
        table = np.full(filled.shape, -1)
        table[filled] = self.second
        return table

    @cached_property
    def neighbours(self) -> list[list[int]]:
        return [[atom for atom in row if atom >= 0] for row in self.table.tolist()]

    def matrix(self) -> Bools:
        bonded = np.zeros((self.size, self.size), bool)
        bonded[self.first, self.second] = True
        return bonded

    def around(self, atoms: Ints, width: int) -> Ints:
        """(·, 1 + width) List each of these atoms and its neighbours, filled up with itself."""
        found, own = self.table[atoms, :width].reshape(-1, width), atoms[:, None]
        return np.hstack([own, np.where(found < 0, own, found)])

    def total(self, values: Floats | Bools) -> Floats:
        """Sum, for each atom, the values of the bonds that leave it."""
        return np.bincount(self.first, values, self.size).astype(float, copy=False)

    def tally(self, chosen: Bools) -> Ints:
        """Count, for each atom, the neighbours that are `chosen`."""
        return np.bincount(self.first[chosen[self.second]], minlength=self.size)

    def branch(self, base: int, atom: int) -> Bools:
        """Mark what stays joined to an atom when its bond to the base is cut."""
        return self._joined(atom, ((self.pairs == base) | (self.pairs == atom)).all(axis=0))

    def beyond(self, cut: Sequence[int], atom: int) -> Bools:
        """Mark what can be reached from an atom without passing the atoms of the `cut`."""
        return self._joined(atom, np.isin(self.pairs, cut).any(axis=0))

    def farther_than(self, bonds: int) -> Bools:
        """(N, N) Mark the pairs of atoms that more than so many bonds part."""
        return np.asarray(np.linalg.matrix_power(self.matrix() + np.eye(self.size), bonds) == 0)

    def _joined(self, atom: int, cut_bonds: Bools) -> Bools:
        parts = fragments(self.pairs[:, ~cut_bonds], self.size)
        return np.asarray(parts == parts[atom])
