"""The sets of elements that the project tells apart, and isotopes. Tables go by atomic number.

A structure carries isotopes only as ASE does, in its masses. Mass number 0 is the natural mixture.
"""

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from autobatch.core.structures import MASSES, Bools, Floats, Ints, Structure


def _table(symbols: str) -> Bools:
    return np.isin(chemical_symbols, symbols.split())


METAL = ~_table("H He B C N O F Ne Si P S Cl Ar Ge As Se Br Kr Sb Te I Xe At Rn")
"""The metalloids are none, since their bonds have directions. The dummy atom counts as one."""
IONIC = _table("Li Na K Rb Cs Fr Mg Ca Sr Ba Ra")
NOBLE_GAS = _table("He Ne Ar Kr Xe Rn")
BRIDGED_BY_HYDROGEN = METAL | _table("B")
HYPERVALENT = _table("Si P S Cl Ge As Se Br Sb Te I Xe")
"""The elements that can have five or more ligands."""
TETRAHEDRAL = _table("B C N Si P S Ge As Se Sn")
"""The elements that can be a stereocentre with four neighbours."""
PYRAMIDAL = _table("P S As Se Sb")
"""Those that can be one with three. Nitrogen cannot: an amine inverts."""

USUAL_VALENCE = np.zeros(len(chemical_symbols), int)
"""The valences of C, N, O and S, in which hydrogens may be missing; 0 for the others."""
USUAL_VALENCE[[6, 7, 8, 16]] = 4, 3, 2, 2

_IONS = {
    "B": {4: -1},
    "Si Ge": {5: -1, 6: -2},
    "N": {4: 1},
    "P As Sb": {4: 1, 6: -1},
    "O": {3: 1},
    "S Se Te": {3: 1, 5: 1},
    "Cl Br I": {2: 1},
}
IMPLIED_CHARGE = {
    (atomic_numbers[symbol], valence): charge
    for symbols, charges in _IONS.items()
    for symbol in symbols.split()
    for valence, charge in charges.items()
}
"""The charges, by atomic number and valence, where no neutral closed-shell atom fits."""

RADON = 86
"""Beyond it, the programs that compute D3 disagree about its parameters."""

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
