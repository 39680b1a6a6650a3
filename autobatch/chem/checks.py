"""What is decided before any model sees a structure: its state, its flags, its rejection."""

import re
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple, Protocol

from ase.data import chemical_symbols

from autobatch.chem import geometry
from autobatch.chem.completeness import incomplete
from autobatch.chem.constraints import constrain
from autobatch.chem.elements import D3_ELEMENTS, RADON
from autobatch.chem.hydrogens import lacks_hydrogens
from autobatch.chem.lanthanides import f_electrons, unpaired_f_electrons, valence_multiplicity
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
from autobatch.core.structures import MOST_ATOMS, Structure, in_passes

ATOMS_AT_ONCE = 8000
LARGEST_HESSIAN = 1000
"""Atoms. Its memory grows with their square, to about 2 GB."""


class ModelScope(Protocol):
    """What a model can treat, as its entry in the registry says."""

    @property
    def name(self) -> str: ...
    @property
    def elements(self) -> Set[int]: ...
    @property
    def sees_charge(self) -> bool: ...
    @property
    def molecular(self) -> bool: ...
    @property
    def d3(self) -> object: ...
    @property
    def solvent(self) -> str | None: ...
    @property
    def slabs(self) -> bool: ...
    @property
    def crystals(self) -> bool: ...
    @property
    def ions(self) -> bool: ...
    @property
    def open_shells(self) -> bool: ...
    @property
    def most_atoms(self) -> int: ...
    @property
    def spin_polarised(self) -> bool: ...
    @property
    def f_in_core(self) -> bool: ...


class MolecularScope(NamedTuple):
    """That of a model for all molecules, for the checks that hold whichever is chosen."""

    name: str = "any model"
    elements: Set[int] = frozenset(range(1, len(chemical_symbols)))
    most_atoms: int = MOST_ATOMS
    d3: object = None
    solvent: str | None = None
    sees_charge: bool = True
    molecular: bool = True
    ions: bool = True
    open_shells: bool = True
    spin_polarised: bool = True
    slabs: bool = False
    crystals: bool = False
    f_in_core: bool = False


ANY_MOLECULE = MolecularScope()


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
        or _unclear_state(structure, settings)
        or incomplete(structure, settings)
        or _unstated_radical(structure, model, settings)
    )
    if structure.rejection is not None:
        return structure
    _complete_state(structure, settings)
    structure.rejection = (
        (None if screening.shortest else geometry.bad_geometry(structure))
        or _beyond_model(structure, model)
        or impossible_state(structure, model)
        or _state_beyond_model(structure, model)
        or geometry.too_dense(structure)
        or _beyond_hessian(structure, settings)
    )
    if structure.rejection is None:
        contact = geometry.contact(structure) if screening.shortest < geometry.CLOSEST else None
        structure.rejection = contact or constrain(structure, settings)
        if structure.rejection is None:
            structure.flags += (
                *_limits_of_model(structure, model),
                *_mistakes(structure, screening),
            )
    return structure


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


def _electrons(structure: Structure) -> int:
    return sum(structure.numbers.tolist()) - (structure.charge or 0)  # quicker than NumPy's


def _lowest_spin(structure: Structure) -> int:
    return 1 + _electrons(structure) % 2


def _unclear_state(structure: Structure, settings: Settings) -> str | None:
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


def _unstated_radical(structure: Structure, model: ModelScope, settings: Settings) -> str | None:
    """Far more often an ion that lost its charge on the way, or a lost hydrogen."""
    if not model.molecular or structure.periodic:
        return None
    if (structure.charge, structure.spin, settings.charge, settings.spin) != (None,) * 4:
        return None
    in_core = _in_core(structure, model)
    if not (electrons := _electrons(structure) - in_core) % 2:
        return None
    if beyond := _beyond_model(structure, model):
        return beyond
    count = f"{electrons}{' outside its f shells' * bool(in_core)}"
    odd = f"as a neutral molecule it has an odd number of electrons, {count}"
    unsound = geometry.bad_geometry(structure) or geometry.too_dense(structure)
    # One open valence may be the ion or the radical itself.
    if not (unsound or geometry.contact(structure)) and lacks_hydrogens(structure, 0, 2):
        return f"it seems to lack hydrogens, and {odd}; add them, as `obabel -h` does"
    return (
        f"{odd}, and states neither charge nor multiplicity; if it is an ion give its charge, "
        "if a radical spin=2, in the input or with --charge or --spin"
    )


def _in_core(structure: Structure, model: ModelScope) -> int:
    return int(f_electrons(structure.numbers).sum()) if model.f_in_core else 0


def _complete_state(structure: Structure, settings: Settings) -> None:
    if structure.charge is None:
        structure.charge = settings.charge or 0
    # Data sets of crystals write spin=0 for "not stated".
    if structure.spin is None or (structure.spin == 0 and structure.periodic):
        structure.spin = settings.spin or _lowest_spin(structure)


def _is_ion_or_open_shell(structure: Structure) -> bool:
    # An odd number of electrons per cell makes a metal, not a radical.
    closed = _lowest_spin(structure) if structure.periodic else 1
    return structure.charge != 0 or (structure.spin or 1) > closed


def _beyond_model(structure: Structure, model: ModelScope) -> str | None:
    elements = set(structure.numbers.tolist())
    if missing := elements - model.elements:
        return f"{model.name} does not cover {_symbols(missing)}; choose another --model"
    if model.d3 and (missing := elements - D3_ELEMENTS):
        return f"D3 does not cover {_symbols(missing)}; use --no-d3"
    if len(structure) > model.most_atoms:
        return f"{model.name} takes up to {model.most_atoms:,} atoms; choose another --model"
    if not model.crystals and structure.periodic:
        return f"{model.name} takes only molecules; turn periodicity off, or choose another --model"
    if model.solvent and (missing := {z for z in elements if z > RADON}):
        return f"the implicit solvent does not cover {_symbols(missing)}; leave out --solvent"
    if model.solvent and structure.periodic:
        return "an implicit solvent cannot surround a periodic structure; leave out --solvent"
    if not model.slabs and structure.periodic and not structure.pbc.all():
        return (
            f"{model.name} cannot treat a cell that is periodic along only some axes; "
            "add vacuum and make it fully periodic"
        )
    return None


def _state_beyond_model(structure: Structure, model: ModelScope) -> str | None:
    if not model.open_shells and (structure.spin or 1) > 1:
        return (
            f"{model.name} has only closed shells, and its multiplicity is {structure.spin}; "
            "use aimnet2-nse, orbmol-v2 or gfn2-xtb"
        )
    if not model.ions and structure.charge:
        return f"this checkpoint of {model.name} has no ions; use another"
    return None


def _beyond_hessian(structure: Structure, settings: Settings) -> str | None:
    if not settings.thermo or len(structure) <= LARGEST_HESSIAN:
        return None
    return (
        f"it has {len(structure):,} atoms, and --thermo takes up to {LARGEST_HESSIAN:,}; "
        "cut out a smaller model, or use --ensure-minimum for the lowest frequency alone"
    )


def _symbols(numbers: Set[int]) -> str:
    known = range(len(chemical_symbols))
    return ", ".join(chemical_symbols[z] if z in known else f"Z={z}" for z in sorted(numbers))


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
