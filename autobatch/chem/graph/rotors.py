"""The threefold tops of a molecule, such as CH₃, CF₃, NH₃⁺ and t-butyl, which turn as rotors."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from autobatch.chem.geometry.dihedrals import dihedrals
from autobatch.chem.graph.bond_graph import IN_LINE, BondGraph
from autobatch.chem.graph.bonds import find_bonds
from autobatch.core.structures import Floats, Ints

EVEN = 0.2
"""Directions are spread evenly about an axis if the mean of their unit vectors is shorter."""
SAME_LENGTH = 0.025
"""Å. It spans the bonds of a substituted benzene, but not those of naphthalene."""


class Top(NamedTuple):
    pivot: int
    base: int
    """The other atom of the axis: the pivot's neighbour, or the end of a straight chain."""
    arms: list[list[int]]
    """The atoms of each of the three, with the one on the pivot first."""
    frame: list[int]
    """The base's neighbours off the axis."""
    wells: int
    """The minima in a whole turn: 3 in ethane, and 6 in toluene."""

    @property
    def atoms(self) -> list[int]:
        return [atom for arm in self.arms for atom in arm]

    def symmetry(self, masses: Floats) -> int:
        """Return 3, or 1 if isotopes tell the arms apart."""
        return 3 if np.ptp([masses[arm].sum() for arm in self.arms]) < 0.1 else 1

    def turns(self, positions: Floats, moves: Floats) -> Floats:
        """(n,) Return how far each of the (n, N, 3) moves turns it, in rad and to first order."""
        chains = product([arm[0] for arm in self.arms], [self.pivot], [self.base], self.frame)
        atoms, step = np.array(list(chains)), 1e-5
        change = dihedrals(positions + step * moves, atoms) - dihedrals(positions, atoms)
        return np.asarray(np.sin(change).mean(axis=1) / step)


def find_tops(numbers: Ints, positions: Floats) -> list[Top]:
    """List one top for each axis, since the two ends of ethane make a single rotor."""
    around = BondGraph.of(len(numbers), find_bonds(numbers, positions)).neighbours
    tops: dict[frozenset[int], Top] = {}
    candidates = sorted(_like_arms(numbers, around), key=lambda top: len(top[2][0]))
    for pivot, neighbour, arms in candidates:
        axis = positions[neighbour] - positions[pivot]
        ends = _off_axis(positions, pivot, [arm[0] for arm in arms], axis)
        base, frame = _frame(positions, around, pivot, neighbour)
        if frame and len(ends) == 3 and _is_even(positions[ends] - positions[pivot], axis):
            bonds = positions[frame] - positions[base]
            kinds = {(numbers[atom], *sorted(numbers[around[atom]])) for atom in frame}
            alike = len(kinds) == 1 and np.ptp(np.linalg.norm(bonds, axis=1)) < SAME_LENGTH
            # Between two other tops, as in hexamethylbenzene, it cannot take every well alone.
            geared = any(other in around[frame[0]] for other, *_ in candidates if other != base)
            is_regular = alike and not geared and _is_even(bonds, axis)
            wells = math.lcm(3, len(frame)) if is_regular else 3
            tops.setdefault(frozenset((pivot, base)), Top(pivot, base, arms, frame, wells))
    return list(tops.values())


def on_their_axes(tops: list[Top], geometries: Floats) -> Floats:
    """(B, N, 3) Move the atoms of these tops to their mean places over a turn."""
    geometries = geometries.copy()
    for top in tops:
        pivots = geometries[:, [top.pivot]]
        axes = geometries[:, [top.base]] - pivots
        geometries[:, top.atoms] -= _across(geometries[:, top.atoms] - pivots, axes)
    return geometries


def _like_arms(
    numbers: Ints, around: list[list[int]]
) -> Iterator[tuple[int, int, list[list[int]]]]:
    """Yield each atom with three like arms, atoms or groups like CH₃, and its fourth neighbour."""
    for pivot in (atom for atom, neighbours in enumerate(around) if len(neighbours) == 4):
        arms = {a: [a, *(b for b in around[a] if b != pivot)] for a in around[pivot]}
        for base in arms:
            own = [arm for atom, arm in arms.items() if atom != base]
            outer = [atom for arm in own for atom in arm[1:]]
            alike = len({tuple(numbers[arm]) for arm in own}) == 1 and len(outer) in (0, 9)
            if alike and len(set(numbers[outer])) < 2 and all(len(around[a]) == 1 for a in outer):
                yield pivot, base, own


def _frame(
    positions: Floats, around: list[list[int]], pivot: int, base: int
) -> tuple[int, list[int]]:
    """Follow a bond to the first atom with neighbours off its line. Return it and any of those."""
    axis, last = positions[base] - positions[pivot], pivot
    while True:
        onward = [atom for atom in around[base] if atom != last]
        if (frame := _off_axis(positions, base, onward, axis)) or len(onward) != 1:
            return base, frame
        last, base = base, onward[0]


def _off_axis(positions: Floats, centre: int, atoms: list[int], axis: Floats) -> list[int]:
    bonds = positions[atoms] - positions[centre]
    cosines = bonds @ axis / np.linalg.norm(bonds, axis=1) / np.linalg.norm(axis)
    return [a for a, cosine in zip(atoms, cosines, strict=True) if abs(cosine) < -math.cos(IN_LINE)]


def _across(vectors: Floats, axis: Floats) -> Floats:
    along = np.vecdot(vectors, axis) / np.vecdot(axis, axis)
    return np.asarray(vectors - along[..., None] * axis)


def _is_even(bonds: Floats, axis: Floats) -> bool:
    across = _across(bonds, axis)
    directions = across / np.linalg.norm(across, axis=1, keepdims=True)
    return bool(np.linalg.norm(directions.mean(axis=0)) < EVEN)
