"""Which conformers two ensembles of one molecule share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from ase import Atoms, units

from autobatch.chem.units import KCAL
from autobatch.core.results import Outcome, Record, Status
from autobatch.ensemble.conformers import Conformer
from autobatch.ensemble.duplicates import comparison_for
from autobatch.ensemble.populations import boltzmann_weights, degeneracies
from autobatch.io.atoms import from_atoms

ENERGY, RMSD = 0.1, 0.25
"""kcal/mol and Å. Twice those of `relax rank`, since two programs converge differently."""


class Minimum(NamedTuple):
    energy: float
    """kcal/mol."""
    conformer: Conformer
    degeneracy: float

    @classmethod
    def of(cls, atoms: Atoms, energy: float | None = None) -> "Minimum":
        """The energy is in eV, and the atoms' own unless given."""
        bare = from_atoms(0, Atoms(atoms.numbers, atoms.positions))
        conformer = Conformer.of(record := Record(bare, Outcome(Status.CONVERGED)))
        energy = atoms.get_potential_energy() if energy is None else energy
        shapes, mirrors = conformer.shape[None], conformer.achiral
        (count,) = degeneracies(conformer, shapes, [lambda: record], mirrors, by_gibbs=False)
        return cls(energy / KCAL, conformer, count)

    def is_among(self, others: Iterable["Minimum"]) -> bool:
        own = self.conformer
        comparison = comparison_for(own.constitution, own.achiral)
        return any(
            comparison.alike(own.shape, comparison.prepared(other.conformer.shape[None])[1], RMSD)
            for other in others
            if abs(other.energy - self.energy) < ENERGY and other.conformer.identity == own.identity
        )


def distinct(minima: Iterable[Minimum]) -> list[Minimum]:
    kept: list[Minimum] = []
    for minimum in sorted(minima, key=lambda each: each.energy):
        kept += [minimum] * (not minimum.is_among(kept))
    return kept


def share_found(found: list[Minimum], known: list[Minimum]) -> float:
    """Of the population at room temperature of the distinct conformers that are known."""
    energies, counts = np.array([(each.energy, each.degeneracy) for each in known]).T
    weights = boltzmann_weights(energies, counts, 298.15)
    return float(weights @ [each.is_among(found) for each in known])


def hartree(text: str) -> float:
    return float(text.split()[0]) * units.Hartree
