"""Laying one arrangement of atoms on another, when it is not known which atom is which.

A shape is (n, 3) positions about their mean. Two atoms far from the centre anchor a frame in it.
Two shapes are alike only if the frame of one lies on a frame of the other, and there are few.
"""

from collections.abc import Iterator
from itertools import batched, product

import numpy as np

from autobatch.core.structures import Bools, Floats, Ints

STRAY = 4
"""Times the threshold of an RMSD that one atom may stray. In a large molecule, the turn of a
hydroxyl group would vanish in the mean."""
FEW_FRAMES = 8
"""That are quicker to try than to screen."""
ATOMS_AT_ONCE = 100_000

_VOXELS = np.array([*product(range(-3, 4), repeat=3)])
_HASH = np.array([1.0, 40_503, 2_654_435_761])
_NEARBY = (_VOXELS[np.vecdot(_VOXELS, _VOXELS) <= 10] @ _HASH).astype(np.int64)
"""With voxels of half the tolerance, this leaves as much again for the error of a frame."""


class AtomMatcher:
    """For shapes that have these kinds of atoms, in this order."""

    def __init__(self, kinds: Ints, hydrogens: Bools) -> None:
        self._hydrogens = np.flatnonzero(hydrogens)
        # As a fourth coordinate, the kind keeps unlike atoms far from each other.
        self._apart = 1e3 * kinds[:, None]
        # Heavy atoms make steadier anchors, and are fewer.
        self._weights = np.where(hydrogens, 0.5, 1.0)

    def oriented(self, shape: Floats) -> Floats:
        """Put a shape in its own frame: the first anchor along x, and the second towards y."""
        first = shape[(self._weights * _lengths(shape)).argmax()]
        second = shape[(self._weights * _lengths(_cross(shape, first))).argmax()]
        return shape @ _axes(first, second).T

    def orders(
        self, shape: Floats, others: Floats, tolerance: float, mirrors: bool
    ) -> Iterator[tuple[int, Ints]]:
        """Yield each `oriented` other that may fit, with the orders of `shape` that may."""
        frames, heights = self._frames(shape, tolerance, mirrors)
        seconds = (others[..., 1] * self._weights).argmax(axis=1)
        own = others[np.arange(len(others)), seconds, :1]
        fitting = np.abs(own - heights) < tolerance
        if np.count_nonzero(fitting) > FEW_FRAMES and len(self._hydrogens):
            other, frame = _screened(fitting, shape, others, self._hydrogens, frames, tolerance)
        else:
            other, frame = fitting.nonzero()
        if not len(other):
            return
        from scipy.spatial import KDTree  # late, as the engine imports this module

        tree = KDTree(np.hstack([shape, self._apart]))
        for k in np.unique(other).tolist():
            for some in batched(frame[other == k], 1 + ATOMS_AT_ONCE // len(shape)):
                laid = others[k] @ frames[list(some)]
                apart = np.broadcast_to(self._apart, (*laid.shape[:2], 1))
                nearest = tree.query(np.concatenate([laid, apart], axis=2))[1]
                if len(orders := nearest[(np.diff(np.sort(nearest)) > 0).all(axis=1)]):
                    yield k, orders

    def orders_for(self, shape: Floats, other: Floats, tolerance: float) -> Iterator[Ints]:
        """Yield the orders that may lay a shape on one other, or on its mirror image."""
        found = self.orders(shape, self.oriented(other)[None], tolerance, mirrors=True)
        return (orders for _, orders in found)

    def _frames(self, shape: Floats, tolerance: float, mirrors: bool) -> tuple[Floats, Floats]:
        """List the frames that a small change could give it, and x of each second anchor."""
        radii = _lengths(shape)
        firsts = np.flatnonzero(self._weights * radii >= (self._weights * radii).max() - tolerance)
        units = shape[firsts] / radii[firsts, None].clip(min=1e-12)
        heights = units @ shape.T
        widths = self._weights * np.sqrt((radii**2 - heights**2).clip(min=0))
        i, j = np.nonzero(widths >= widths.max(axis=1, keepdims=True) - tolerance)
        axes, height = _axes(units[i], shape[j]), heights[i, j]
        if mirrors:
            return np.vstack([axes, axes * [[1], [1], [-1]]]), np.tile(height, 2)
        return axes, height


class Vicinity:
    """Whether points lie near any of some atoms, by a hashed grid. It errs towards yes."""

    def __init__(self, atoms: Floats, tolerance: float) -> None:
        self._scale = 2 / tolerance
        self._marked = np.zeros(2 ** (16 * len(_NEARBY) * len(atoms)).bit_length(), bool)
        self._marked[(self._voxels(atoms)[:, None] + _NEARBY) % len(self._marked)] = True

    def holds(self, points: Floats) -> Bools:
        return np.asarray(self._marked[self._voxels(points) & (len(self._marked) - 1)])

    def _voxels(self, points: Floats) -> Ints:
        return np.asarray(np.floor(points * self._scale) @ _HASH, np.int64)


def _screened(
    fitting: Bools, shape: Floats, others: Floats, hydrogens: Ints, frames: Floats, tolerance: float
) -> tuple[Ints, Ints]:
    """Keep the pairs of another shape and a frame that put every hydrogen near one of `shape`.

    Isomers of a water cluster differ in nothing else, and most pairs fail at the first few.
    """
    vicinity = Vicinity(shape[hydrogens], tolerance)
    laid = others[:, hydrogens[0]] @ frames.transpose(1, 0, 2).reshape(3, -1)
    other, frame = np.nonzero(fitting & vicinity.holds(laid.reshape(-1, 3)).reshape(fitting.shape))
    done = 1
    while len(other) and done < len(hydrogens):
        some = others[:, hydrogens[done : 2 * done]].take(other, axis=0)
        laid = (some @ frames.take(frame, axis=0)).reshape(-1, 3)
        near = vicinity.holds(laid).reshape(len(other), -1).all(axis=1)
        other, frame, done = other[near], frame[near], 2 * done
    return other, frame


def kabsch(covariances: Floats, mirrors: bool = False) -> Floats:
    """(..., 3, 3) Given Aᵀ B of two shapes, return the rotation R that brings A R nearest to B."""
    left, _, right = np.linalg.svd(covariances)
    if not mirrors:
        right[..., 2, :] *= np.sign(np.linalg.det(left @ right))[..., None]
    return np.asarray(left @ right)


def deviations(shapes: Floats, other: Floats, mirrors: bool = False) -> Floats:
    """(·, n) Return each atom's squared distance from `other` after Kabsch's superposition."""
    gaps = shapes @ kabsch(shapes.mT @ other, mirrors) - other
    return np.asarray(np.vecdot(gaps, gaps))


def near_orders(shapes: Floats, orders: Ints, others: Floats, rmsd: float) -> tuple[Ints, Ints]:
    """Return the pairs of (·, n, 3) shapes, and the orders, that may agree within an RMSD.

    No rotation or mirror moves an atom towards the centre, which rules out most orders cheaply.
    """
    gaps = _lengths(shapes).take(orders, axis=1) - _lengths(others)[:, None]
    pair, order = np.nonzero(np.vecdot(gaps, gaps) < orders.shape[1] * rmsd**2)
    return pair, orders[order]


def _axes(first: Floats, second: Floats) -> Floats:
    """(..., 3, 3) Build right-handed axes along the first vector, with the second in the plane."""
    normal = _cross(first, second)
    axes = np.stack([first, _cross(normal, first), normal], axis=-2)
    return np.asarray(axes / _lengths(axes)[..., None].clip(min=1e-12))


def _cross(first: Floats, second: Floats) -> Floats:
    """NumPy's own takes three times as long on so few."""
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return first[..., ahead] * second[..., behind] - first[..., behind] * second[..., ahead]


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))
