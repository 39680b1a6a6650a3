"""The rotational symmetry number of a geometry, and whether it differs from its mirror image.

An operation is a symmetry if it puts the atoms on their like within an RMSD, and none of them
`STRAY` times as far.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.geometry.superposition import STRAY, AtomMatcher, deviations, near_orders
from autobatch.core.structures import Floats, Ints

TOLERANCE = 0.05
"""Å. Above what a converged relaxation leaves, and below a real distortion such as a pucker."""


class Symmetry(NamedTuple):
    number: int
    """1 for an atom, 1 or 2 for a linear molecule, and else the number of its rotations."""
    chiral: bool

    @classmethod
    def among(cls, candidates: Iterable[Ints], shapes: Floats, rmsd: float) -> list[Self]:
        """Find each centred shape's, from (·, n) orders of the atoms that include them all."""
        rotations: list[dict[tuple[int, ...], float]] = [{} for _ in shapes]
        chiral = np.ones(len(shapes), bool)
        for some in candidates:
            which, orders = near_orders(shapes, some, shapes, rmsd)
            relabelled = shapes[which[:, None], orders]
            squares = deviations(np.array([relabelled, -relabelled]), shapes[which])
            proper, improper = np.maximum(squares.mean(2), squares.max(2) / STRAY**2) / rmsd**2
            for k in np.flatnonzero(proper < 1):
                rotations[which[k]][*orders[k].tolist()] = proper[k]
            chiral[which[improper < 1]] = False
        sizes = (_largest_group(np.array(sorted(each, key=each.__getitem__))) for each in rotations)
        return list(map(cls, sizes, chiral.tolist()))


def symmetry_number(numbers: Ints, positions: Floats, isotopes: Ints | int = 0) -> int:
    """Return the rotational symmetry number of an atom or molecule, for thermochemistry."""
    shape = positions - positions.mean(axis=0)
    matcher = AtomMatcher(numbers + 1000 * isotopes, numbers == 1)
    orders = matcher.orders_for(shape, shape, STRAY * TOLERANCE)
    return Symmetry.among(orders, shape[None], TOLERANCE)[0].number


def is_linear(positions: Floats) -> bool:
    """A single atom counts as linear."""
    spreads = np.linalg.svd(positions - positions.mean(axis=0), compute_uv=False)
    return bool((spreads[1:] ** 2).sum() < len(positions) * (TOLERANCE / 2) ** 2)


def _largest_group(orders: Ints) -> int:
    """Count the first orders that form a group. Near the tolerance only part of one may pass."""
    for count in range(len(orders), 1, -1):
        known = {order.tobytes() for order in orders[:count]}
        if all(a[b].tobytes() in known for a in orders[:count] for b in orders[:count]):
            return count
    return 1
