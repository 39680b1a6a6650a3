"""The multiplicity of a ground state where it is known, and of a drawing that marks radicals."""

import re
from typing import TYPE_CHECKING

from ase.data import ground_state_magnetic_moments

from autobatch.chem.elements import METAL, NOBLE_GAS, RADON
from autobatch.core.structures import Ints

if TYPE_CHECKING:
    from rdkit import Chem

OPEN_SPIN = (
    "it has several unpaired electrons, and does not say how they couple; state its multiplicity "
    "with --spin or a tag or column `spin`, and to find the lowest compare them on orbmol-v2"
)

_CLOSED_SHELLS = (0, 2, 10, 18, 36, 54, RADON)
_TRIPLETS = {(1, 1, 6), (5, 5), (5, 7), (6, 14), (13, 13), (14, 14)}
"""CH₂, B₂, BN, SiC, Al₂ and Si₂, by their sorted atomic numbers."""
_HYDRIDES = {4: 1, 5: 2, 6: 3, 7: 2, 8: 1}
_DIATOMICS = {9: 2, 10: 1, 11: 2, 12: 3, 13: 2, 14: 1}
"""Multiplicities by valence electrons: NH has 6, and O₂, SO and NF have 12."""
_STRONG_DONOR = "$([NX3+0]),$([nX3+0]),$([OX2+0]),F"
_DONOR = f"[{_STRONG_DONOR},$([SX2+0]),Cl,Br]"
_SINGLET_CARBENE = (
    f"[$([#6X2v2+0][{_STRONG_DONOR}]),$([#6X2v2+0]({_DONOR}){_DONOR}),$([#6X1v2+0]=[#6,#7]),"
    "$([#14,#32;X2v2+0]);!$(*[#14])]"
)
"""With π donors, as CF₂ or an imidazolylidene; a vinylidene or isocyanide; a silylene."""


def ground_state(numbers: Ints, charge: int) -> int | None:
    """Return the multiplicity of an atom, of a diatomic of non-metals or of CH₂, if it is known."""
    if not 0 < len(numbers) <= 3 or not 0 < numbers.min() <= numbers.max() <= RADON:
        return None
    elements = tuple(sorted(numbers.tolist()))
    if len(elements) == 1:
        return _of_atom(elements[0], charge)
    if elements in _TRIPLETS and not charge:
        return 3
    if len(elements) > 2 or abs(charge) > 1 or (METAL | NOBLE_GAS)[numbers].any():
        return None
    electrons = sum(map(_valence_electrons, elements)) - charge
    return (_HYDRIDES if 1 in elements else _DIATOMICS).get(electrons)


def _of_atom(number: int, charge: int) -> int | None:
    """An ion of a non-metal has the state of the atom with as many electrons."""
    electrons = number - charge
    if charge and (METAL[number] or not 0 < electrons <= RADON or METAL[electrons]):
        return None
    unpaired = int(ground_state_magnetic_moments[electrons])
    return None if (electrons + unpaired) % 2 else unpaired + 1  # ASE has cerium as a doublet


def _valence_electrons(number: int) -> int:
    """Of a non-metal, counted back from the next noble gas."""
    return 1 if number == 1 else 8 - min(z - number for z in _CLOSED_SHELLS if z >= number)


def radical_marks(block: str) -> list[int]:
    """Return the unpaired electrons of each atom that a molblock marks as a radical or carbene."""
    if "RAD" not in block:
        return []
    lists = re.findall(r"^M  RAD.{3}(.*)", block, re.MULTILINE)
    marks = [mark for pairs in lists for mark in pairs.split()[1::2]]
    marks += re.findall(r"^M  V30 .* RAD=(\d)", block, re.MULTILINE)
    return [int(mark) - 1 for mark in marks if mark in ("1", "2", "3")]


def drawn_spin(molecule: "Chem.Mol", block: str = "") -> int | None:
    """Return the multiplicity of a SMILES or a molblock, or None if it has to be stated.

    A molblock can mark one atom as a triplet. RDKit marks every carbene so, even a known singlet.
    """
    from rdkit import Chem

    from autobatch.chem.graph.rdkit_atoms import numbers_of, unpaired_electrons

    if known := ground_state(numbers_of(molecule), Chem.GetFormalCharge(molecule)):
        return known
    marks = radical_marks(block)
    if (unpaired := sum(marks) or unpaired_electrons(molecule)) < 2:
        return unpaired + 1
    is_singlet = unpaired == 2 and molecule.HasSubstructMatch(Chem.MolFromSmarts(_SINGLET_CARBENE))
    if marks == [2]:
        return None if is_singlet else 3
    return 1 if is_singlet else None
