"""What is decided before any model sees a structure: its state, its flags, its rejection."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from autobatch.chem import geometry
from autobatch.chem.completeness import incomplete
from autobatch.chem.constraints import constrain
from autobatch.chem.electronic_state import (
    complete_state,
    impossible_state,
    lowest_spin,
    unclear_state,
    unstated_radical,
)
from autobatch.chem.elements import RADON
from autobatch.chem.hydrogens import lacks_hydrogens
from autobatch.chem.lanthanides import unpaired_f_electrons, valence_multiplicity
from autobatch.chem.scope import ModelScope, beyond_model, state_beyond_model
from autobatch.chem.screening import Screening, screen
from autobatch.core.flags import (
    CHARGE_IGNORED,
    D3_UNCERTAIN,
    F_IN_CORE,
    LOOKS_LIKE_BOHR,
    MISSING_HYDROGENS,
    PERIODIC_ON_MOLECULAR,
    SPIN_UNPOLARISED,
)
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure, in_passes

ATOMS_AT_ONCE = 8000
LARGEST_HESSIAN = 1000
"""Atoms. Its memory grows with their square, to about 2 GB."""


def checked(
    structures: Iterable[Structure], model: ModelScope, settings: Settings
) -> Iterator[Structure]:
    """Settle charge and spin, then set the rejection or the flags."""
    for some in in_passes(structures, ATOMS_AT_ONCE):
        for structure, screening in zip(some, screen(some), strict=True):
            yield _check(structure, screening, model, settings)


def _check(
    structure: Structure, screening: Screening, model: ModelScope, settings: Settings
) -> Structure:
    # An unclear state is left open, or the output would pass for a statement of it.
    structure.rejection = (
        structure.rejection
        or unclear_state(structure, settings)
        or incomplete(structure, settings)
        or unstated_radical(structure, model, settings)
    )
    if structure.rejection is not None:
        return structure
    complete_state(structure, settings)
    structure.rejection = (
        (None if screening.shortest else geometry.bad_geometry(structure))
        or beyond_model(structure, model)
        or impossible_state(structure, model)
        or state_beyond_model(structure, model)
        or geometry.too_dense(structure)
        or _beyond_hessian(structure, settings)
    )
    if structure.rejection is None:
        contact = geometry.contact(structure) if screening.shortest < geometry.CLOSEST else None
        structure.rejection = contact or constrain(structure, settings)
        if structure.rejection is None:
            structure.flags += tuple(_limits_of_model(structure, model))
            if structure.parent is None:  # a study's own starts may be strained on purpose
                structure.flags += tuple(_mistakes(structure, screening))
    return structure


def mistakes_in(structure: Structure, settings: Settings) -> tuple[str, ...]:
    """The flags of a sound geometry that is studied, and so is never checked itself."""
    complete_state(settled := replace(structure), settings)
    return tuple(_mistakes(settled, *screen([settled])))


def _limits_of_model(structure: Structure, model: ModelScope) -> Iterator[str]:
    numbers, spin = structure.numbers, structure.spin or 1
    if not model.sees_charge and _is_ion_or_open_shell(structure):
        yield CHARGE_IGNORED
    if model.molecular and structure.periodic:
        yield PERIODIC_ON_MOLECULAR
    if model.f_in_core and unpaired_f_electrons(numbers):
        yield F_IN_CORE
        spin = valence_multiplicity(numbers, structure.charge or 0, spin)
    if spin > 2 and not model.spin_polarised:
        yield SPIN_UNPOLARISED
    if model.d3 and max(numbers.tolist()) > RADON:
        yield D3_UNCERTAIN


def _mistakes(structure: Structure, screening: Screening) -> Iterator[str]:
    """Those that the geometry suggests, and that may yet be meant."""
    in_angstrom = structure.periodic or 0 < screening.shortest < geometry.SHORTEST_IN_BOHR
    if not in_angstrom and geometry.looks_like_bohr(structure):
        yield LOOKS_LIKE_BOHR
    elif not screening.has_its_hydrogens and lacks_hydrogens(
        structure, structure.charge or 0, structure.spin or 1
    ):
        yield MISSING_HYDROGENS


def _is_ion_or_open_shell(structure: Structure) -> bool:
    # An odd number of electrons per cell makes a metal, not a radical.
    closed = lowest_spin(structure) if structure.periodic else 1
    return structure.charge != 0 or (structure.spin or 1) > closed


def _beyond_hessian(structure: Structure, settings: Settings) -> str | None:
    if not settings.thermo or len(structure) <= LARGEST_HESSIAN:
        return None
    return (
        f"it has {len(structure):,} atoms, and --thermo takes up to {LARGEST_HESSIAN:,}; "
        "cut out a smaller model, or use --ensure-minimum for the lowest frequency alone"
    )
