"""Which structures may have converged on a saddle, by where they began. All on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from autobatch.chem.geometry.periodic import images_within, lattice_of
from autobatch.core.start import Start
from autobatch.core.structures import Bools, Floats, Ints, Structure
from autobatch.device.rows import Rows

SAME_LENGTH = 0.002
"""Å. Coordinates with three decimals still show their symmetry."""
AT_REST = 0.01
"""Å. A path on which no atom went further shows nothing of the curvature."""
SAME_PLACE, SAME_ENERGY = 0.05, 0.002
"""Å and eV within which a result is the earlier one that was fed back, however it was rounded."""
SURROUNDINGS = 5.0
"""Å within which the neighbours of a crystal's atoms are compared."""
WAVES = np.arange(2.0, 8.0)
"""1/Å. The wavenumbers at which their distances are."""


@dataclass
class Suspicion(Rows):
    start: Floats
    """(B, R, 3)"""
    studied: Bools
    """Whether it is the start of a study, which breaks symmetries in its own way."""
    symmetric: Bools
    earlier_energy: Floats
    """The energy of the minimum that it was found to be in an earlier job; else NaN."""
    soft: Bools
    """Whether a test has found it to curve down, or hardly up."""
    is_complex: Bools
    """Whether it is of several molecules, once it has been tested."""

    @classmethod
    def of(cls, starts: Sequence[Start], numbers: Ints, start: Floats, screened: bool) -> Self:
        structures = [each.structure for each in starts]
        studied = np.array([not each.is_input for each in starts], bool)
        symmetric = np.zeros_like(studied)
        if screened:
            symmetric = symmetric_molecules(numbers, start)
            for row in np.flatnonzero([s.periodic for s in structures]).tolist():
                symmetric[row] = is_symmetric_crystal(structures[row])
        earlier = np.array([_earlier_energy(s) for s in structures], np.float64)
        return cls(start, studied, symmetric, earlier, *np.zeros((2, len(start)), bool))

    def is_known_minimum(self, positions: Floats, energies: Floats) -> Bools:
        """Which are back at their earlier minimum. The same energy shows the model is the same."""
        same_energy = abs(energies - self.earlier_energy) < SAME_ENERGY
        return np.asarray(same_energy & (self._moved(positions) < SAME_PLACE) & ~self.studied)

    def has_unexplored_modes(self, positions: Floats) -> Bools:
        """Which began symmetric or at rest. Forces keep a symmetry, and leave a saddle alone."""
        return (self.symmetric | (self._moved(positions) < AT_REST)) & ~self.studied

    def _moved(self, positions: Floats) -> Floats:
        return np.asarray(np.linalg.norm(positions - self.start, axis=2).max(axis=1))


def _earlier_energy(structure: Structure) -> float:
    """A minimum under constraints may be a saddle without them."""
    earlier = structure.earlier_minimum
    if earlier is None or (earlier.constrained and not structure.is_constrained):
        return np.nan
    return earlier.energy


def symmetric_molecules(numbers: Ints, positions: Floats) -> Bools:
    """(G,) Which have a symmetry. Under any, an atom either has an equivalent one or lies on the
    mirror plane, the axis or the centre. So those without an equivalent lie in one plane."""
    real = numbers > 0
    arms = _centred(positions, real)
    spread = arms.mT @ arms
    spread /= np.trace(spread, axis1=1, axis2=2)[:, None, None].clip(min=1e-12)
    lengths = np.linalg.norm([arms, arms @ spread], axis=3)
    # Elements are set far apart, and padding has the number 0.
    unique = real & ~(_has_twin(lengths + 1e4 * numbers)).all(axis=0)
    arms = _centred(positions, unique)
    thickness, width, _ = np.linalg.eigvalsh(arms.mT @ arms).T
    is_triangle = (unique == real).all(axis=1) & (real.sum(axis=1) == 3)  # its plane hides no mode
    thickness = np.where(is_triangle, width, thickness)
    return np.asarray(thickness <= SAME_LENGTH**2 * unique.sum(axis=1))


def _centred(positions: Floats, chosen: Bools) -> Floats:
    """The positions of the chosen atoms about their centre, and zeros for the others."""
    share = chosen / chosen.sum(axis=1, keepdims=True).clip(min=1)
    return np.asarray((positions - share[:, None] @ positions) * chosen[..., None])


def _has_twin(values: Floats) -> Bools:
    """Whether each has another within `SAME_LENGTH`, along the last axis."""
    order = values.argsort(axis=-1)
    gaps = np.diff(np.take_along_axis(values, order, -1), prepend=-np.inf, append=np.inf)
    found = np.empty(values.shape, bool)
    np.put_along_axis(found, order, np.minimum(gaps[..., 1:], gaps[..., :-1]) < SAME_LENGTH, -1)
    return found


def is_symmetric_crystal(structure: Structure) -> bool:
    """Whether half of the free atoms have the same surroundings as another, or balanced ones as on
    a mirror plane. The fixed layers of a slab are symmetric whatever lies on them."""
    from scipy.spatial import KDTree

    free = np.arange(len(structure))
    free = free if structure.fixed is None else free[~structure.fixed.all(axis=1)]
    lattice = lattice_of(structure.cell, structure.pbc)
    images = images_within(SURROUNDINGS, structure.positions, lattice)
    pairs = KDTree(images.positions[free]).sparse_distance_matrix(
        KDTree(images.positions), SURROUNDINGS, output_type="ndarray"
    )
    atom, distances = pairs["i"], pairs["v"][:, None]
    # Waves that fade out, so that a neighbour at the limit makes no difference.
    waves = np.cos(np.pi / 2 * distances / SURROUNDINGS) ** 2 * np.sin(WAVES * distances) / WAVES
    arms = images.positions[pairs["j"]] - images.positions[free[atom]]
    sums, leanings = np.zeros((len(free), len(WAVES))), np.zeros((len(free), len(WAVES), 3))
    np.add.at(sums, atom, waves)
    np.add.at(leanings, atom, waves[..., None] * arms[:, None])
    marks = np.column_stack([structure.numbers[free], sums])
    has_twin = KDTree(marks).query(marks, k=[2])[0][:, 0] < SAME_LENGTH
    is_balanced = np.linalg.svdvals(leanings)[:, -1] < SAME_LENGTH / 4
    return bool(2 * (has_twin | is_balanced).sum() >= len(free))
