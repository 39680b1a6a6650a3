"""Isotopes. A structure carries them as ASE does, in its array of masses, and nowhere else.

A mass number of 0 stands for the element as it occurs in nature.
"""

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from autobatch.core.structures import MASSES, Floats, Ints, Structure

NATURAL = 0.03
"""u from the standard atomic weight. That spans older tables, and ¹H, ¹²C, ¹⁴N and ¹⁶O."""
HYDROGEN_ISOTOPES = {"D": 2, "T": 3}
ATOMIC_NUMBERS: dict[str, int] = atomic_numbers | dict.fromkeys(HYDROGEN_ISOTOPES, 1)


def mass_numbers(structure: Structure) -> Ints:
    if MASSES not in structure.arrays:
        return np.zeros(len(structure), np.int64)
    masses = structure.masses
    labelled = np.abs(masses - atomic_masses[structure.numbers]) > NATURAL
    return np.where(labelled, masses.round().clip(1, 999), 0).astype(np.int64)


def set_isotopes(structure: Structure, isotopes: Ints) -> None:
    """Set masses from a mass number for each atom. An atom with 0 keeps the mass that it has."""
    if isotopes.any():
        labelled = isotope_masses(structure.numbers, isotopes)
        structure.arrays[MASSES] = np.where(isotopes, labelled, structure.masses)


def isotope_masses(numbers: Ints, isotopes: Ints) -> Floats:
    """Return masses in u. An isotope that the tables lack weighs its mass number."""
    from rdkit.Chem import GetPeriodicTable

    masses, mass_of = atomic_masses[numbers], GetPeriodicTable().GetMassForIsotope
    for atom in np.flatnonzero(isotopes):
        masses[atom] = mass_of(int(numbers[atom]), int(isotopes[atom])) or isotopes[atom]
    return np.asarray(masses)
