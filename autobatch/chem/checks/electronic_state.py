"""Charge and multiplicity: known ground states, and refusing what is unclear or impossible."""

import re
from typing import TYPE_CHECKING

from ase.data import ground_state_magnetic_moments

from autobatch.chem.checks import geometry
from autobatch.chem.checks.hydrogens import lacks_hydrogens
from autobatch.chem.checks.scope import ModelScope, f_electrons
from autobatch.chem.elements import IONIC, METAL, NOBLE_GAS, RADON
from autobatch.core.result_keys import PREVIOUS_MODEL
from autobatch.core.settings import Settings
from autobatch.core.structures import MOLBLOCK, Ints, Structure

if TYPE_CHECKING:
    from rdkit import Chem

OPEN_SPIN = (
    "it has several unpaired electrons, and does not say how they couple; state its multiplicity "
    "with --spin or a tag or column `spin`, and to find the lowest compare them on orbmol-v2"
)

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


def lowest_spin(structure: Structure) -> int:
    return 1 + _electrons(structure) % 2


def complete_state(structure: Structure, settings: Settings) -> None:
    if structure.charge is None:
        structure.charge = settings.charge or 0
    # Data sets of crystals write spin=0 for "not stated".
    if structure.spin is None or (structure.spin == 0 and structure.periodic):
        structure.spin = settings.spin or _known_spin(structure) or lowest_spin(structure)


def open_spin(structure: Structure, settings: Settings) -> str | None:
    """Ask for the multiplicity of an SDF record whose marks of radicals did not settle it."""
    if structure.spin is not None or settings.spin is not None:
        return None
    return OPEN_SPIN if radical_marks(str(structure.data.get(MOLBLOCK))) else None


def unseen_state(structure: Structure, model: ModelScope, settings: Settings) -> str | None:
    """Say why the model is blind to the state that is asked for, before that is completed.

    Such a model has learnt neutral ground states, a radical's and O₂'s among them.
    """
    if model.sees_charge:
        return None
    charge = settings.charge if structure.charge is None else structure.charge
    spin = structure.spin or settings.spin
    if not charge and (spin is None or _is_learnt(structure, spin)):
        return None
    state = f"charge {charge:+}" if charge else f"multiplicity {spin}"
    return (
        f"it has {state}, and {model.name} sees neither charge nor spin; use one that does, "
        "such as --model orbmol-v2, gfn2-xtb or aimnet2 for a molecule, or give --ignore-charge"
    )


def _is_learnt(structure: Structure, spin: int) -> bool:
    """Say whether a model without spin has this state. An earlier result did not ask for it."""
    if (known := _known_spin(structure) or 1) > 2:
        return spin == known and PREVIOUS_MODEL in structure.info
    return spin <= 2


def unclear_state(structure: Structure, settings: Settings) -> str | None:
    comment = structure.info.get("comment")
    if structure.charge is None and settings.charge is None and isinstance(comment, str):
        # The reader spells out a byte that is not UTF-8, such as Latin-1's no-break space.
        comment = comment.replace(r"\xa0", "\xa0").strip()
        pair = re.fullmatch(r"([-+]?\d)(?:\s+|,\s*)([1-9])(\s+[A-Za-z].*)?", comment)
        # With words after it, the pair is more often a count or a label, unless it fits.
        fits = pair and (not pair[3] or (_electrons(structure) + int(pair[1]) + int(pair[2])) % 2)
        if pair and fits and pair.group(1, 2) != ("0", "1"):
            return (
                f"its comment {comment!r} may or may not be a charge and multiplicity; "
                f"write charge={pair[1]} spin={pair[2]} there, or give --charge"
            )
    return None


def unstated_radical(structure: Structure, model: ModelScope, settings: Settings) -> str | None:
    """Refuse an odd electron that nothing states: far more often a charge or hydrogen was lost."""
    if structure.periodic or (model.sees_charge and not model.molecular):
        return None
    if (structure.charge, structure.spin, settings.charge, settings.spin) != (None,) * 4:
        return None
    in_core = _in_core(structure, model)
    if not (electrons := _electrons(structure) - in_core) % 2:
        return None
    if not model.molecular and _is_atom_or_metallic(structure):
        return None
    count = f"{electrons} outside its f shells" if in_core else electrons
    odd = f"as a neutral molecule it has an odd number of electrons, {count}"
    # One open valence may be the ion or the radical itself.
    if not geometry.fault(structure) and lacks_hydrogens(structure, 0, 2):
        return f"it seems to lack hydrogens, and {odd}; add them, as `obabel -h` does"
    return (
        f"{odd}, and states neither charge nor multiplicity; if it is an ion give its charge, "
        "if a radical spin=2, in the input or with --charge or --spin"
    )


def impossible_state(structure: Structure, model: ModelScope) -> str | None:
    electrons, spin = _electrons(structure), structure.spin or 0
    if 1 <= spin <= electrons + 1 and (structure.periodic or (electrons + spin) % 2):
        return None
    if _in_core(structure, model) % 2 and spin in (1, 2):  # of the valence shell, as xtb wants it
        return None
    return (
        f"charge {structure.charge} leaves {electrons} electrons, which cannot have multiplicity "
        f"{spin}; correct charge or spin (spin is the multiplicity, 2S + 1)"
    )


def _known_spin(structure: Structure) -> int | None:
    return None if structure.periodic else ground_state(structure.numbers, structure.charge or 0)


def _is_atom_or_metallic(structure: Structure) -> bool:
    """Say whether it is one of the neutral open shells that models of materials are used for."""
    numbers = structure.numbers.clip(0, len(METAL) - 1)
    return len(numbers) == 1 or bool(METAL[numbers].all() or (METAL & ~IONIC)[numbers].any())


def _electrons(structure: Structure) -> int:
    return sum(structure.numbers.tolist()) - (structure.charge or 0)  # quicker than NumPy's


def _in_core(structure: Structure, model: ModelScope) -> int:
    return int(f_electrons(structure.numbers).sum()) if model.f_in_core else 0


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
    # A non-metal's valence electrons are counted back from the next noble gas.
    electrons = sum(1 if z == 1 else 8 - int(NOBLE_GAS[z:].argmax()) for z in elements) - charge
    return (_HYDRIDES if 1 in elements else _DIATOMICS).get(electrons)


def _of_atom(number: int, charge: int) -> int | None:
    """An ion of a non-metal has the state of the atom with as many electrons."""
    electrons = number - charge
    if charge and (METAL[number] or not 0 < electrons <= RADON or METAL[electrons]):
        return None
    unpaired = int(ground_state_magnetic_moments[electrons])
    return None if (electrons + unpaired) % 2 else unpaired + 1  # ASE has cerium as a doublet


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
