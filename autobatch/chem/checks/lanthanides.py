"""The electrons of a structure on a model that keeps the 4f shell in the core, as GFN2-xTB does.

To such a model every lanthanide is trivalent, from cerium's f¹ to lutetium's f¹⁴.
"""

import numpy as np

from autobatch.chem.elements import IONIC, METAL
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.core.structures import Ints, Structure

_LANTHANUM, _FULL_SHELL = 57, 14
_OFTEN_DIVALENT, _CERIUM = (62, 63, 69, 70), 58
"""Sm, Eu, Tm and Yb have many divalent compounds, and Ce many tetravalent ones."""


def f_electrons(numbers: Ints) -> Ints:
    """Return those of each lanthanide among the atoms."""
    return numbers[(numbers > _LANTHANUM) & (numbers <= _LANTHANUM + _FULL_SHELL)] - _LANTHANUM


def unpaired_f_electrons(numbers: Ints) -> int:
    """Count them by Hund's rule."""
    return sum(min(count, _FULL_SHELL - count) for count in f_electrons(numbers).tolist())


def valence_multiplicity(numbers: Ints, charge: int, spin: int) -> int:
    """Return what is left of the multiplicity once the f shells have taken all that they can."""
    if not (in_core := unpaired_f_electrons(numbers)):
        return spin
    lowest = 1 + int(numbers.sum() - f_electrons(numbers).sum() - charge) % 2
    return max(spin - in_core, lowest)


def is_trivalent(structure: Structure) -> bool:
    """Say whether its lanthanides can all be trivalent, given its charge and spin.

    One ion that is not leaves an electron unpaired. Two pair theirs, and show only in the ligands.
    """
    numbers, charge = structure.numbers, structure.charge or 0
    if not unpaired_f_electrons(numbers):
        return True
    if valence_multiplicity(numbers, charge, structure.spin or 1) > 1:
        return False
    divalent, tetravalent = np.isin(numbers, _OFTEN_DIVALENT).sum(), (numbers == _CERIUM).sum()
    shifts = [*range(2, divalent + 1, 2), *range(-2, -tetravalent - 1, -2)]
    is_lanthanide = (numbers >= _LANTHANUM) & (numbers <= _LANTHANUM + _FULL_SHELL)
    if not shifts or (METAL[numbers] & ~IONIC[numbers] & ~is_lanthanide).any():
        return True  # another metal could take up any charge
    from rdkit.Chem import GetPeriodicTable

    cations = sum(map(GetPeriodicTable().GetNOuterElecs, numbers[IONIC[numbers]].tolist()))
    on_ligands = charge - cations - 3 * int(is_lanthanide.sum())
    trivalent = _misfit(structure, on_ligands)
    return all(_misfit(structure, on_ligands + shift) >= trivalent for shift in shifts)


def _misfit(structure: Structure, charge: int) -> float:
    """Count the carbons that the ligands must charge to carry this charge in a closed shell.

    Ligands that can be reduced on oxygen or nitrogen, such as quinones, fit either charge.
    """
    from autobatch.chem.graph.lewis import is_closed_shell
    from autobatch.chem.graph.molecules import Molecule
    from autobatch.chem.graph.rdkit_atoms import charges_of

    if not len(atoms := np.flatnonzero(~METAL[structure.numbers])):
        return np.inf if charge else 0
    pairs = BondGraph.of_structure(structure).pairs
    bonds = atoms.searchsorted(pairs[:, np.isin(pairs, atoms).all(axis=0)])
    ligands, _ = Molecule.of(structure.numbers[atoms], bonds, charge)
    if not is_closed_shell(ligands.lewis, charge):
        return np.inf
    return float(np.count_nonzero(charges_of(ligands.lewis)[ligands.numbers == 6]))
