"""Whether a connection table states the charges that its bonds imply."""

import numpy as np
from ase.data import atomic_numbers

from autobatch.chem.elements import IONIC, METAL
from autobatch.chem.graph.bonds import fragments
from autobatch.chem.names import atom_label
from autobatch.core.structures import Floats, Ints

UNSTATED_CHARGE = "its bonds imply a charge that it does not state"
"""How the reason begins. Stored outputs rely on the words."""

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
"""By atomic number and valence, for the valences that no neutral closed-shell atom has."""


def unstated_charge(
    numbers: Ints, bonds: Ints, orders: Floats, charges: Ints, open_shell: bool = False
) -> str | None:
    """Why a table with these formal charges cannot be meant, with the remedy.

    `bonds` is (2, B). An order is 1.5 if aromatic or unknown, and 0 for a dative bond. The
    hydrogens must be complete. A stated `open_shell` may have any valences.
    """
    if open_shell:
        return None
    cause = _ionic_valence(numbers, bonds, orders, charges)
    if cause is None and (orders % 1).any():
        cause = no_closed_shell(numbers, bonds[:, orders > 0], int(charges.sum()))
    return cause and f"{UNSTATED_CHARGE}: {cause}; mark the formal charges, or correct the bonds"


def _ionic_valence(numbers: Ints, bonds: Ints, orders: Floats, charges: Ints) -> str | None:
    """Charges that cancel need no mark, as in an amine's adduct with borane."""
    valences = np.bincount(bonds.ravel(), np.tile(np.floor(orders), 2), len(numbers)).astype(int)
    atoms = zip(numbers.tolist(), valences.tolist(), strict=True)
    implied = np.array([IMPLIED_CHARGE.get(atom, 0) for atom in atoms], int)
    if charges.sum() < 0:  # a salt whose anion alone is marked
        implied = implied + (IONIC[numbers] & (valences == 0))
    implied = implied * (charges == 0)
    if not implied.any():
        return None
    implied *= _follows_valence_rules(numbers, bonds, valences)
    if not implied.sum():
        return None
    atom = np.flatnonzero(implied * implied.sum() > 0)[0]
    return f"{atom_label(numbers, atom)} has {valences[atom]} bonds and no charge"


def no_closed_shell(numbers: Ints, bonds: Ints, charge: int) -> str | None:
    """As for a pyridinium ion or a carboxylate that is drawn with aromatic bonds."""
    if METAL[numbers].any():
        return None
    from autobatch.chem.graph.lewis import is_closed_shell
    from autobatch.chem.graph.molecules import Molecule

    constitution, _ = Molecule.of(numbers, bonds, charge)
    if is_closed_shell(constitution.lewis, charge):
        return None
    return f"with a total charge of {charge}, no choice of double bonds pairs all its electrons"


def _follows_valence_rules(numbers: Ints, bonds: Ints, valences: Ints) -> Ints:
    """1 for each atom, unless its molecule is a metal complex or has bonds of three centres."""
    bridging = ((numbers == 1) & (valences > 1)) | ((numbers == 5) & (valences > 4))
    bound = np.bincount(bonds.ravel(), minlength=len(numbers)) > 0
    fragment = fragments(bonds, len(numbers))
    return np.isin(fragment, fragment[bridging | (METAL[numbers] & bound)], invert=True).astype(int)
