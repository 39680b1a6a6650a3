"""Charge and multiplicity: filling in what is unstated, and refusing what is unclear or
impossible."""

import re

from autobatch.chem import geometry
from autobatch.chem.hydrogens import lacks_hydrogens
from autobatch.chem.lanthanides import f_electrons
from autobatch.chem.scope import ModelScope, beyond_model
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure


def lowest_spin(structure: Structure) -> int:
    return 1 + _electrons(structure) % 2


def complete_state(structure: Structure, settings: Settings) -> None:
    if structure.charge is None:
        structure.charge = settings.charge or 0
    # Data sets of crystals write spin=0 for "not stated".
    if structure.spin is None or (structure.spin == 0 and structure.periodic):
        structure.spin = settings.spin or lowest_spin(structure)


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
    if not model.molecular or structure.periodic:
        return None
    if (structure.charge, structure.spin, settings.charge, settings.spin) != (None,) * 4:
        return None
    in_core = _in_core(structure, model)
    if not (electrons := _electrons(structure) - in_core) % 2:
        return None
    if beyond := beyond_model(structure, model):
        return beyond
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


def _electrons(structure: Structure) -> int:
    return sum(structure.numbers.tolist()) - (structure.charge or 0)  # quicker than NumPy's


def _in_core(structure: Structure, model: ModelScope) -> int:
    return int(f_electrons(structure.numbers).sum()) if model.f_in_core else 0
