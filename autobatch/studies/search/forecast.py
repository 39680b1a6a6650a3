"""Where a start will end in energy, learnt from the molecule's own starts so far.

A force field misjudges particular torsions and hydrogen bonds by several kcal/mol, but alike in
all conformers. A Bayesian linear model learns those errors, and knows which it has not seen yet.
"""

from typing import NamedTuple

import numpy as np

from autobatch.core.structures import Floats, Ints
from autobatch.studies.search.flexibility import Flexibility

SLOPE, SLOPE_SPREAD = 0.7, 0.25
"""The energy to expect for each kcal/mol of the force field's, before any is known."""
TORSION_SPREAD, CONTACT_SPREAD, HELD_SPREAD = 0.25, 0.15, 0.5
HYDROGEN_BOND_SPREAD, COMMON_SPREAD = 2.0, 0.8
"""kcal/mol. How large each kind of error may be. The last is shared by all hydrogen bonds."""
SCATTER = 0.7
"""kcal/mol that the model cannot explain, until the starts themselves show how much."""
HIGHEST = 10.0
"""kcal/mol above the lowest. Whatever is higher is only known to be high."""


class Descriptors:
    """Numbers that are the same for a geometry's images under the molecule's symmetry."""

    def __init__(self, flexibility: Flexibility) -> None:
        self._flexibility = flexibility
        numbers, classes = flexibility.numbers, flexibility.classes
        chains = classes[flexibility.dihedrals].tolist()
        self._torsion_kinds = _kinds([min(chain, chain[::-1]) for chain in chains])
        self._bond_kinds = _kinds(classes[flexibility.hydrogen_bonds].tolist())
        remote = flexibility.bonds.farther_than(3)
        self._contacts = np.argwhere(np.triu(remote & np.outer(numbers > 1, numbers > 1)))
        spreads = [SLOPE_SPREAD, HELD_SPREAD, CONTACT_SPREAD, COMMON_SPREAD]
        spreads += [HYDROGEN_BOND_SPREAD] * len(set(self._bond_kinds))
        self.spreads = np.array(spreads + [TORSION_SPREAD] * 4 * len(set(self._torsion_kinds)))

    def __call__(self, positions: Floats, strain: float, held: bool) -> Floats:
        """`strain` is the force field's energy."""
        stretch = np.maximum(_lengths(positions, self._flexibility.hydrogen_bonds) - 1.9, 0)
        bonds = np.exp(-((stretch / 0.7) ** 2))
        contacts = np.exp(-((_lengths(positions, self._contacts) / 4.2) ** 6)).sum()
        angles = self._flexibility.angles(positions)
        waves = (np.cos(angles), np.cos(2 * angles), np.cos(3 * angles), np.sin(angles))
        by_kind = [np.bincount(self._torsion_kinds, wave) for wave in waves]
        overall = [strain, held, contacts, bonds.sum()]
        return np.concatenate([overall, np.bincount(self._bond_kinds, bonds), *by_kind])


class Forecast(NamedTuple):
    origin: Floats
    weights: Floats
    covariance: Floats
    scatter: float

    @classmethod
    def fitted(
        cls, descriptors: Floats, energies: Floats, converged: Floats, spreads: Floats
    ) -> "Forecast":
        """Fit it to energies in kcal/mol above the lowest. The low ones count most."""
        origin = descriptors[energies.argmin()]
        rows = np.column_stack([descriptors - origin, np.ones(len(energies))])
        prior = np.zeros(rows.shape[1])
        prior[0] = SLOPE
        excess = np.minimum(energies, HIGHEST) - rows @ prior
        doubts = 1 + (energies / 3) ** 2 + (1 - converged)
        scatter, precision = SCATTER, np.diag(np.append(spreads, 3.0) ** -2)
        for _ in range(2):
            weighted = rows.T / (doubts * scatter**2)
            covariance = np.linalg.inv(precision + weighted @ rows)
            weights = covariance @ (weighted @ excess)
            fitted = np.vecdot(rows @ covariance, weighted.T)
            misses = (excess - rows @ weights) ** 2 / doubts
            scatter = np.sqrt((misses.sum() + 8 * SCATTER**2) / (len(rows) - fitted.sum() + 8))
        return cls(origin, prior + weights, covariance, float(scatter))

    def __call__(self, descriptors: Floats) -> tuple[Floats, Floats]:
        """Return the energies to expect, and their standard deviations."""
        rows = np.column_stack([descriptors - self.origin, np.ones(len(descriptors))])
        means = rows @ self.weights
        unexplained = self.scatter**2 * (1 + (means.clip(0, 4) / 3) ** 2)
        return means, np.sqrt(np.vecdot(rows @ self.covariance, rows) + unexplained)


def _kinds(rows: list[list[int]]) -> Ints:
    numbers: dict[tuple[int, ...], int] = {}
    return np.array([numbers.setdefault(tuple(row), len(numbers)) for row in rows], np.int64)


def _lengths(positions: Floats, pairs: Ints) -> Floats:
    return np.asarray(np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1))
