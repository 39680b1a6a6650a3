"""The normal modes of one structure, on the host, from its Hessian in a basis of moves."""

from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from ase import units

from autobatch.chem.graph.rotors import Top
from autobatch.chem.units import KCAL
from autobatch.core.results import NOISE
from autobatch.core.settings import ROOM_TEMPERATURE
from autobatch.core.structures import Floats

WAVENUMBERS = units._hbar * 1e10 / (units._e * units._amu) ** 0.5 / units.invcm
"""cm⁻¹ for a curvature of 1 eV/Å² per atomic mass unit."""
KT = units.kB * ROOM_TEMPERATURE
FREE = 0.02
"""eV/rad². A top that curves down by less turns freely: its barrier is under 0.1 kcal/mol."""
LOWEST = 0.1
"""cm⁻¹. A softer mode counts as this where something is divided by its curvature."""


class NormalModes(NamedTuple):
    frequencies: Floats
    """(n,) cm⁻¹, ascending, and negative if imaginary."""
    errors: Floats
    """(n,) cm⁻¹. Their standard errors, from how far the Hessian is from symmetric."""
    moves: Floats
    """(n, 3N) The modes, of unit length in the masses."""
    excess: float
    """eV. What the remaining forces could still gain."""
    tops: list[Top]
    turns: Floats
    """(T, n) rad. How far each move turns each top."""
    order: int = 0
    """How many of the lowest modes are meant to be imaginary. The verdicts are on the others."""

    @classmethod
    def of(cls, basis: Floats, products: Floats, masses: Floats, forces: Floats) -> Self:
        """Diagonalise the Hessian, given as n moves and its product with each, both (n, 3N)."""
        hessian = products @ basis.T
        whitening = np.linalg.inv(np.linalg.cholesky(basis * masses @ basis.T))
        curvatures, vectors = np.linalg.eigh(whitening @ (hessian + hessian.T) @ whitening.T / 2)
        shares = vectors.T @ whitening
        squares = (shares**2).sum(axis=1)
        noise = np.linalg.norm((hessian - hessian.T) @ shares.T, axis=0)
        spread = noise * np.sqrt(squares / (2 * len(basis)))
        frequencies = wavenumbers(curvatures)
        errors = (wavenumbers(curvatures + spread) - wavenumbers(curvatures - spread)) / 2
        moves, softest = shares @ basis, (NOISE / WAVENUMBERS) ** 2
        excess = float(((moves @ forces) ** 2 / abs(curvatures).clip(min=softest)).sum() / 2)
        return cls(frequencies, errors, moves, excess, [], np.zeros((0, len(moves))))

    def with_tops(self, tops: list[Top], positions: Floats) -> Self:
        moves = self.moves.reshape(-1, *positions.shape)
        turns = np.reshape([top.turns(positions, moves) for top in tops], (len(tops), len(moves)))
        return self._replace(tops=tops, turns=turns)

    @property
    def curvatures(self) -> Floats:
        return np.asarray(np.sign(self.frequencies) * (self.frequencies / WAVENUMBERS) ** 2)

    def stiffened(self, spring: float = FREE) -> Floats:
        """(n,) cm⁻¹. The frequencies if such a spring, in eV/rad², held each top."""
        return wavenumbers(self.curvatures + spring * (self.turns**2).sum(axis=0))

    @property
    def curves_down(self) -> bool:
        return bool((self.stiffened()[self.order :] < 0).any())

    @property
    def is_saddle(self) -> bool:
        return bool((self.stiffened()[self.order :] < -NOISE).any())

    @property
    def doubt(self) -> float:
        """eV. Roughly how far off a free energy at room temperature may be."""
        # A rotor's free energy stops following its frequency once its barrier is under about kT.
        steepest = np.abs(self.stiffened(4.5 * KT)).clip(NOISE / 2, KT / units.invcm)
        return float(np.linalg.norm(self.errors * 0.5 * KT / steepest)) + self.excess

    def downhill(self) -> Floats:
        """(3N,) A move along all modes that curve down, since each push costs another Hessian."""
        down = (self.stiffened() < 0) | (self.frequencies < -NOISE)
        moves = self.moves[self.order :][down[self.order :]]
        return np.asarray((moves / abs(moves).max(axis=1, keepdims=True)).sum(axis=0))

    def hindered_rotors(self, masses: Floats) -> tuple[Floats, Floats]:
        """The rows of `relax_rotors`, and the (n,) share of each mode's energy that is theirs.

        A rotor's force constant is that of a relaxed scan. Its moment gives it the mean frequency
        of its shares, so a stiff one changes nothing however it mixes with other modes. A top whose
        turn is a saddle's mode is no rotor.
        """
        down = self.stiffened() < -NOISE
        squares = self.turns**2 / np.abs(self.frequencies).clip(min=NOISE) ** 2
        kept = squares[:, down].sum(axis=1) < squares.sum(axis=1) / 2
        curvatures = np.abs(self.curvatures).clip(min=(LOWEST / WAVENUMBERS) ** 2)
        turns_per_energy = self.turns[kept] * ~down / np.sqrt(curvatures)
        axes, spreads, modes = np.linalg.svd(turns_per_energy, full_matrices=False)
        shares = (axes @ modes) ** 2
        # Geometric means, whose product is the determinant where rotors are coupled.
        springs = np.exp(axes**2 @ np.log(spreads**-2))
        moments = springs / np.exp(shares @ np.log(curvatures))
        springs = np.copysign(springs, shares @ np.sign(self.frequencies)) / KCAL
        rows = [
            (top.pivot + 1, top.symmetry(masses), top.wells, 2 * spring / top.wells**2, moment)
            for top, spring, moment in zip(compress(self.tops, kept), springs, moments, strict=True)
        ]
        return np.array(rows), shares.sum(axis=0)


def wavenumbers(curvatures: Floats) -> Floats:
    return np.asarray(WAVENUMBERS * np.sign(curvatures) * np.sqrt(np.abs(curvatures)))
