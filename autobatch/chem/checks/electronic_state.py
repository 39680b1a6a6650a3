"""Charge and multiplicity: filling in what is unstated, and refusing what is unclear or
impossible."""

import re

from autobatch.chem.checks import geometry
from autobatch.chem.checks.hydrogens import lacks_hydrogens
from autobatch.chem.checks.lanthanides import f_electrons
from autobatch.chem.checks.scope import ModelScope
from autobatch.chem.checks.spin_states import OPEN_SPIN, ground_state, radical_marks
from autobatch.chem.elements import IONIC, METAL
from autobatch.core.result_keys import PREVIOUS_MODEL
from autobatch.core.settings import Settings
from autobatch.core.structures import MOLBLOCK, Structure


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
    remedy = (
        "use a --calculator that does"
        if structure.periodic
        else "use --model orbmol-v2, gfn2-xtb or aimnet2 (aimnet2-nse for an open shell)"
    )
    state = f"charge {charge:+}" if charge else f"multiplicity {spin}"
    return (
        f"it has {state}, and {model.name} sees neither charge nor spin; {remedy}, "
        "or run it as it is with --ignore-charge"
    )


def _is_learnt(structure: Structure, spin: int) -> bool:
    """Whether a model without spin has this state. An earlier result did not ask for its own."""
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
    """Far more often an ion that lost its charge on the way, or a lost hydrogen."""
    if structure.periodic or (model.sees_charge and not model.molecular):
        return None
    if (structure.charge, structure.spin, settings.charge, settings.spin) != (None,) * 4:
        return None
    in_core = _in_core(structure, model)
    if not (electrons := _electrons(structure) - in_core) % 2:
        return None
    if not model.molecular and _is_atom_or_metallic(structure):
        return None
    count = f"{electrons}{' outside its f shells' * bool(in_core)}"
    odd = f"as a neutral molecule it has an odd number of electrons, {count}"
    # One open valence may be the ion or the radical itself.
    if geometry.is_sound(structure) and lacks_hydrogens(structure, 0, 2):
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
    """Whether it is one of the neutral open shells that models of materials are used for."""
    numbers = structure.numbers.clip(0, len(METAL) - 1)
    return len(numbers) == 1 or bool(METAL[numbers].all() or (METAL & ~IONIC)[numbers].any())


def _electrons(structure: Structure) -> int:
    return sum(structure.numbers.tolist()) - (structure.charge or 0)  # quicker than NumPy's


def _in_core(structure: Structure, model: ModelScope) -> int:
    return int(f_electrons(structure.numbers).sum()) if model.f_in_core else 0
