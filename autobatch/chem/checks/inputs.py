"""What is decided before any model sees a structure: its state, its flags, its rejection."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from autobatch.chem.checks import geometry
from autobatch.chem.checks.collapse import UNCLEAR_DRAWING, lifted, opened
from autobatch.chem.checks.completeness import incomplete, states_full_valences
from autobatch.chem.checks.electronic_state import (
    complete_state,
    impossible_state,
    open_spin,
    unclear_state,
    unseen_state,
    unstated_radical,
)
from autobatch.chem.checks.geometry import UNKNOWN_UNIT, convert_if_bohr, unit_is_in_doubt
from autobatch.chem.checks.hydrogens import OPEN_VALENCES, lacks_hydrogens
from autobatch.chem.checks.lanthanides import unpaired_f_electrons
from autobatch.chem.checks.scope import (
    ModelScope,
    beyond_model,
    cell_beyond_model,
    state_beyond_model,
)
from autobatch.chem.checks.screening import Screening, screen
from autobatch.chem.checks.stated_bonds import contradiction, stated_bonds
from autobatch.chem.constraints.ase_constraints import fixes_cartesians
from autobatch.chem.constraints.held import carries_constraints, constrain
from autobatch.core.flags import (
    ASYMMETRIC_UNIT,
    CHARGE_IGNORED,
    F_IN_CORE,
    LOOKS_LIKE_BOHR,
    MISSING_HYDROGENS,
    PERIODIC_ON_MOLECULAR,
    SPIN_UNPOLARISED,
)
from autobatch.core.result_keys import PREVIOUS_MODEL
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure, in_passes
from autobatch.core.validators import ROTATABLE

ATOMS_AT_ONCE = 8000
MAX_HESSIAN_ATOMS = 1000
"""Atoms. Its memory grows with their square, to about 2 GB."""


def checked(
    structures: Iterable[Structure], model: ModelScope, settings: Settings, are_inputs: bool = True
) -> Iterator[Structure]:
    """Mend the geometry, settle charge and spin, then set the rejection or the flags.

    Only the geometries of inputs are mended. A study's own may be strained on purpose.
    """
    for some in in_passes(structures, ATOMS_AT_ONCE):
        for structure, screening in zip(some, screen(some), strict=True):
            structure.rejection = structure.rejection or _check(
                structure, screening, model, settings, are_inputs
            )
            yield structure


def checked_subject(structure: Structure, settings: Settings) -> Structure:
    """Return a copy of the input of a scan, with its geometry mended, flagged or rejected.

    Its state and constraints stay open, since each start is checked for those.
    """
    subject, (screening,) = replace(structure, info=dict(structure.info)), screen([structure])
    subject.rejection = (
        subject.rejection
        or _unsound(subject, screening)
        or _mend(subject, screening, settings)
        or _open_valences(subject, screening, settings)
    )
    return subject


def _check(
    structure: Structure,
    screening: Screening,
    model: ModelScope,
    settings: Settings,
    is_input: bool,
) -> str | None:
    # These leave charge and spin open, or the output would pass for a statement of them.
    if reason := (
        unclear_state(structure, settings)
        or beyond_model(structure, model)
        or _unsound(structure, screening)
        or (_mend(structure, screening, settings) if is_input else None)
        or incomplete(structure, settings)
        or open_spin(structure, settings)
    ):
        return reason
    ignores_state = settings.ignore_charge and not model.sees_charge
    radical = unstated_radical(structure, model, settings)
    if radical and not ignores_state:
        return radical
    if is_input and (reason := _open_valences(structure, screening, settings)):
        return reason

    unseen = radical or unseen_state(structure, model, settings)
    complete_state(structure, settings)
    if reason := (
        impossible_state(structure, model)
        or (None if ignores_state else unseen)
        or state_beyond_model(structure, model)
        or cell_beyond_model(structure, model)
        or _beyond_options(structure, settings)
        or constrain(structure, settings)
    ):
        return reason
    if unseen:
        structure.flags += (CHARGE_IGNORED,)
    structure.flags += tuple(_limits_of_model(structure, model))
    return None


def _unsound(structure: Structure, screening: Screening) -> str | None:
    return None if screening.shortest >= geometry.CLOSEST else geometry.fault(structure)


def _mend(structure: Structure, screening: Screening, settings: Settings) -> str | None:
    """Convert bohr and open up collapsed atoms. Return why the start is not the molecule meant."""
    if unit_is_in_doubt(structure, screening.shortest):
        if not convert_if_bohr(structure):
            return _doubt(structure, settings, LOOKS_LIKE_BOHR, UNKNOWN_UNIT)
    elif screening.has_its_hydrogens and not screening.is_flat:
        return None
    if settings.keeps_geometry or structure.periodic:
        return None
    bonds = stated_bonds(structure)
    named = set(settings.freeze) - {ROTATABLE}  # those are measured on the mended geometry
    is_held = named or settings.freeze_element or carries_constraints(structure)
    if (positions := opened(structure.numbers, structure.positions, bonds)) is not None:
        if is_held and not settings.release:
            return "the ligands of an atom lie on one another; relax it without constraints first"
        structure.positions = positions
    if screening.is_flat and not is_held and settings.ensure_minimum is not False:
        if (positions := lifted(structure.numbers, structure.positions)) is None:
            return UNCLEAR_DRAWING
        structure.positions = positions
    return None if bonds is None or is_held else contradiction(structure, bonds)


def _open_valences(structure: Structure, screening: Screening, settings: Settings) -> str | None:
    if screening.has_its_hydrogens or LOOKS_LIKE_BOHR in structure.flags:
        return None
    # A scan or a held distance may have broken a bond of an earlier result on purpose.
    if PREVIOUS_MODEL in structure.info and not all(map(fixes_cartesians, structure.constraints)):
        return None
    complete_state(settled := replace(structure), settings)
    if not lacks_hydrogens(structure, settled.charge or 0, settled.spin or 1):
        return None
    if states_full_valences(structure):
        return None
    return _doubt(structure, settings, MISSING_HYDROGENS, OPEN_VALENCES)


def _doubt(structure: Structure, settings: Settings, flag: str, reason: str) -> str | None:
    """Return the reason, unless the geometry is asked for as it is. Then it only gets the flag."""
    if not settings.keeps_geometry:
        return reason
    structure.flags += (flag,)
    return None


def _limits_of_model(structure: Structure, model: ModelScope) -> Iterator[str]:
    if model.molecular and structure.periodic:
        yield PERIODIC_ON_MOLECULAR
    if model.f_in_core and unpaired_f_electrons(structure.numbers):
        yield F_IN_CORE
    elif (structure.spin or 1) > 2 and not model.spin_polarised:
        yield SPIN_UNPOLARISED


def _beyond_options(structure: Structure, settings: Settings) -> str | None:
    if settings.relax_cell and ASYMMETRIC_UNIT in structure.flags:
        return (
            "its atoms are only a part of its cell, which --relax-cell cannot relax; "
            "expand it to P1, or give its CIF"
        )
    if not settings.thermo or len(structure) <= MAX_HESSIAN_ATOMS:
        return None
    return (
        f"it has {len(structure):,} atoms, and --thermo takes up to {MAX_HESSIAN_ATOMS:,}; "
        "cut out a smaller model, or use --ensure-minimum for the lowest frequency alone"
    )
