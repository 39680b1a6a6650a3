"""Enthalpy, entropy and free energy of an ideal gas, from a result's frequencies.

Rigid rotor and harmonic oscillator, but with Grimme's quasi-RRHO entropy, in which a soft mode
passes over into a free rotor. All in eV, K and cm⁻¹ unless stated.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from ase import units

from autobatch.chem.isotopes import mass_numbers
from autobatch.chem.symmetry import symmetry_number
from autobatch.core.result_keys import (
    ENTHALPY,
    ENTROPY,
    FREQUENCIES,
    GIBBS,
    SYMMETRY_NUMBER,
    TEMPERATURE,
    ZPE,
)
from autobatch.core.results import NOISE, Record, Status
from autobatch.core.structures import Floats, Structure

PRESSURE = 101_325 * units.Pascal
HBAR = units._hbar * units.J * units.s
ROTOR_FREQUENCY = 100.0
"""Here a mode's entropy is half an oscillator's and half a rotor's."""
LARGEST_MOMENT = 1e-44 * units.kg * units.m**2
"""u Å². Grimme's limit to the moment of inertia of such a rotor."""
LOWEST_COUNTED = 0.01
"""The last digit of a stored frequency."""


class Thermochemistry(NamedTuple):
    zpe: float
    enthalpy: float
    """With the electronic energy."""
    entropy: float
    symmetry_number: int
    temperature: float

    @classmethod
    def of(cls, record: Record, temperature: float) -> Self:
        """For a record that `has_free_energy`."""
        (structure, outcome), kt = record, units.kB * temperature
        frequencies, masses = np.atleast_1d(outcome.keys[FREQUENCIES]), structure.masses
        rotations = 3 * len(structure) - 3 - len(frequencies)
        sigma = outcome.keys.get(SYMMETRY_NUMBER) or symmetry_number(
            structure.numbers, record.positions, mass_numbers(structure)
        )
        quanta = counted(frequencies) * units.invcm
        zpe = float(quanta.sum() / 2)
        thermal = (5 + rotations) / 2 * kt + float(quanta @ occupations(quanta / kt))
        entropy = translational_entropy(masses.sum(), kt) + vibrational_entropy(quanta, kt)
        entropy += rotational_entropy(moments(masses, record.positions)[:rotations], kt)
        entropy += math.log((structure.spin or 1) / sigma)
        enthalpy = (outcome.energy or 0.0) + zpe + thermal
        return cls(zpe, enthalpy, units.kB * entropy, int(sigma), temperature)

    @property
    def gibbs(self) -> float:
        return self.enthalpy - self.temperature * self.entropy

    def keys(self) -> dict[str, float]:
        return {
            ZPE: self.zpe,
            ENTHALPY: self.enthalpy,
            ENTROPY: self.entropy,
            GIBBS: self.gibbs,
            SYMMETRY_NUMBER: self.symmetry_number,
            TEMPERATURE: self.temperature,
        }


def add_free_energies(records: Iterable[Record], temperature: float) -> None:
    for record in records:
        structure, outcome = record
        if len(structure) == 1 and outcome.status is Status.CONVERGED and _is_free(structure):
            outcome.keys[FREQUENCIES] = np.zeros(0)
        if has_free_energy(record):
            outcome.keys |= Thermochemistry.of(record, temperature).keys()


def has_free_energy(record: Record) -> bool:
    return FREQUENCIES in record.outcome.keys and _is_free(record.structure)


def _is_free(structure: Structure) -> bool:
    """Whether it can move and turn as a molecule of a gas does."""
    fixed = structure.fixed is not None and structure.fixed.any()
    return not (structure.periodic or fixed or structure.fixed_internals)


def counted(frequencies: Floats) -> Floats:
    """A saddle's imaginary modes are left out. One that is only slightly imaginary is taken as
    real, since leaving out a nearly free rotor would cost a whole kcal/mol."""
    return np.abs(frequencies[frequencies >= -NOISE]).clip(min=LOWEST_COUNTED)


def moments(masses: Floats, positions: Floats) -> Floats:
    """u Å². The principal moments of inertia, the largest first."""
    arms = positions - masses @ positions / masses.sum()
    spreads = np.linalg.eigvalsh(arms.T * masses @ arms)
    return np.asarray(spreads.sum() - spreads)


def occupations(x: Floats) -> Floats:
    """Of oscillators whose quanta are x kT."""
    return np.asarray(-np.exp(-x) / np.expm1(-x))


# These entropies are in units of Boltzmann's constant.


def translational_entropy(mass: float, kt: float) -> float:
    return 2.5 + 1.5 * math.log(mass * kt / (math.tau * HBAR**2)) + math.log(kt / PRESSURE)


def rotational_entropy(moments: Floats, kt: float) -> float:
    """With no moments for an atom, two for a linear molecule, and else three."""
    about_axes = (1 + np.log(2 * moments * kt / HBAR**2)).sum() / 2
    return float(about_axes + (len(moments) == 3) * math.log(math.pi) / 2)


def vibrational_entropy(quanta: Floats, kt: float) -> float:
    x = quanta / kt
    oscillators = x * occupations(x) - np.log(-np.expm1(-x))
    inertia = 1 / (2 * quanta / HBAR**2 + 1 / LARGEST_MOMENT)
    rotors = (1 + np.log(math.tau * inertia * kt / HBAR**2)) / 2
    shares = 1 / (1 + (ROTOR_FREQUENCY * units.invcm / quanta) ** 4)
    return float(shares @ oscillators + (1 - shares) @ rotors)
