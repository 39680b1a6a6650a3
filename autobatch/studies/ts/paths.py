"""Paths between two geometries that cost no evaluation of the model.

A path is a geodesic in scaled distances between atoms, after Zhu, Thompson and Martínez, J. Chem.
Phys. 150, 164103 (2019). A short distance counts most, so bonds keep their lengths unless they must
change, and atoms pass around each other.
"""

from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

from autobatch.core.structures import Bools, Floats, Ints

HALVINGS = 4
"""They give a path 17 images."""
MIN_CHECKED_IMAGES = 9
"""From so many on, the points between them count too, or atoms might pass through each other."""
DECAY, TAIL = 1.7, 0.05
"""At x times its covalent length, a distance is scaled to exp(DECAY (1 − x)) + TAIL / x."""
CUTOFF = 6.0
"""Å. Atoms that stay farther apart are left out."""
FRICTION = 1e-3
"""A weight per Å² that keeps the images from turning and drifting, which no distance notices."""
NUDGE = 0.1
"""Å. It lets a path leave a plane or a line of symmetry."""
MAX_ITERATIONS = 150


class Geodesic(NamedTuple):
    length: float
    images: Floats
    """(·, N, 3) with both ends."""


def geodesic(
    numbers: Ints, start: Floats, end: Floats, share: float, fixed: Bools | None = None
) -> Geodesic:
    """Grow a path from a middle that begins at this share of the straight line to the end.

    Each share may give another path, such as one that passes an atom on its other side.
    """
    free = np.ones(start.shape, bool) if fixed is None else ~fixed
    nudges = np.random.default_rng(round(100 * share)).normal(0, NUDGE, start.shape)
    images = np.array([start, start + share * (end - start) + nudges * free, end])
    metric = Metric(numbers, _halved(images))
    for _ in range(HALVINGS - 1):
        images = _halved(metric.shortened(images, free))
    images = metric.shortened(images, free)
    return Geodesic(metric.action(_halved(images))[0] ** 0.5, images)


def _halved(images: Floats) -> Floats:
    return np.insert(images, range(1, len(images)), (images[1:] + images[:-1]) / 2, axis=0)


class Metric:
    def __init__(self, numbers: Ints, images: Floats) -> None:
        is_near = np.min([pdist(image) for image in images], axis=0) < CUTOFF
        pairs = np.transpose(np.triu_indices(len(numbers), 1))[is_near]
        self._bonded = covalent_radii[numbers[pairs]].sum(axis=1, keepdims=True)
        entries = np.tile([1.0, -1.0], len(pairs)), pairs.ravel(), range(0, pairs.size + 1, 2)
        self._differences = csr_array(entries, shape=(len(pairs), len(numbers)))

    def shortened(self, images: Floats, free: Bools) -> Floats:
        """Move the inner images until the path is short and they are evenly spaced."""
        images = images.copy()

        def action_at(inner: Floats) -> tuple[float, Floats]:
            images[1:-1, free] = inner.reshape(len(images) - 2, -1)
            if len(images) < MIN_CHECKED_IMAGES:
                action, gradient = self.action(images)
                return action, gradient[1:-1, free].ravel()
            action, gradient = self.action(_halved(images))
            gradient = gradient[2:-1:2] + (gradient[1:-2:2] + gradient[3::2]) / 2
            return action, gradient[:, free].ravel()

        first, options = images[1:-1, free].ravel(), {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
        action_at(minimize(action_at, first, jac=True, method="L-BFGS-B", options=options).x)
        return images

    def action(self, images: Floats) -> tuple[float, Floats]:
        """Return the squared length that the path has if its steps are even, and the gradient."""
        count, atoms, _ = images.shape
        vectors = (self._differences @ np.hstack(list(images))).reshape(-1, count, 3)
        distances = np.sqrt(np.einsum("pik,pik->pi", vectors, vectors)).clip(min=1e-6)
        near, far = np.exp(DECAY * (1 - distances / self._bonded)), TAIL * self._bonded / distances
        steps, moves = np.diff(near + far, axis=1), np.diff(images, axis=0)
        action = np.sum(steps**2) + FRICTION * np.sum(moves**2)

        slopes = DECAY * near / self._bonded + far / distances
        pulls = np.diff(steps, axis=1, prepend=0, append=0) * slopes / distances
        by_atom = self._differences.T @ (pulls[..., None] * vectors).reshape(-1, 3 * count)
        gradient = by_atom.reshape(atoms, count, 3).swapaxes(0, 1)
        gradient -= FRICTION * np.diff(moves, axis=0, prepend=0, append=0)
        return (count - 1) * float(action), 2 * (count - 1) * gradient
