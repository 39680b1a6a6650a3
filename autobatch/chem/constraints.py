"""What a structure holds still while it relaxes: from its ASE constraints, its key and the flags.

Whatever the key and the flags add becomes an ASE constraint too, so that the output states it.
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from autobatch.chem.internal_coordinates import (
    ConstraintError,
    checked,
    is_straight,
    minimum_images,
    name_of,
)
from autobatch.core.errors import InputError
from autobatch.core.settings import Settings
from autobatch.core.structures import Bools, FixedInternal, Structure
from autobatch.core.validators import HEAVY, AtomList, atom_lists_in

KEY = "freeze"
UNSUPPORTED = "unsupported_constraint"
"""The key for one that an input states and that cannot be kept, in the input's own words."""
SUPPORTED = ("FixAtoms", "FixCartesian", "FixBondLengths", "FixInternals")


def constrain(structure: Structure, settings: Settings) -> str | None:
    """Settle what is held. Returns why that cannot be done, with the remedy."""
    structure.came_constrained = carries_constraints(structure)
    if settings.release:
        release(structure)
    if stated := structure.info.get(UNSUPPORTED, structure.data.get(UNSUPPORTED)):
        return (
            f"its input has a constraint that cannot be kept ({stated}); remove it there, or "
            "drop all of the input's constraints with --release"
        )
    if structure.came_constrained or settings.freeze or settings.freeze_element:
        try:
            _settle(structure, settings)
        except ConstraintError as error:
            return str(error)
    return None


def carries_constraints(structure: Structure) -> bool:
    keyed = any(key in structure.info or key in structure.data for key in (KEY, UNSUPPORTED))
    return keyed or bool(structure.constraints)


def release(structure: Structure) -> None:
    structure.constraints, structure.fixed = [], None
    for key in (KEY, UNSUPPORTED):
        structure.info.pop(key, None)
        structure.data.pop(key, None)


def constrained(structure: Structure) -> Structure:
    """For one that may not have been through the checks: a copy that has, if that matters."""
    kinds = {type(constraint).__name__ for constraint in structure.constraints}
    unsettled = KEY in structure.info or kinds - {"FixAtoms", "FixCartesian"}
    if not unsettled or structure.fixed_internals or structure.came_constrained:
        return structure
    if reason := constrain(settled := deepcopy(structure), Settings()):
        raise InputError(f"structure {structure.index}: {reason}")
    return settled


def _settle(structure: Structure, settings: Settings) -> None:
    stated = [internal for c in structure.constraints for internal in _stated_by(c, structure)]
    named = _named(structure, settings)
    atoms = _of_elements(structure, settings.freeze_element or ())
    atoms[[listed[0] for listed in named if len(listed) == 1]] = True
    fixed = atoms[:, None] | (np.zeros(3, bool) if structure.fixed is None else structure.fixed)

    wanted = stated + [FixedInternal(listed, math.nan) for listed in named if len(listed) > 1]
    structure.fixed_internals = checked(_distinct(wanted), structure, fixed)
    known = {_either_way(internal.atoms) for internal in stated}
    structure.constraints = [c for old in structure.constraints for c in _restated(old, structure)]
    _state_internals(
        structure, [h for h in structure.fixed_internals if _either_way(h.atoms) not in known]
    )
    _state_straight_angles(structure)
    _state_atoms(structure, atoms)
    structure.fixed = fixed if fixed.any() else None


def _stated_by(constraint: Any, structure: Structure) -> Iterator[FixedInternal]:
    """A value of NaN stands for the one at the start."""
    kind = type(constraint).__name__
    if kind not in SUPPORTED:
        raise ConstraintError(
            f"the constraint {kind} is not supported, only {', '.join(SUPPORTED)}; remove it"
        )
    try:
        for length, value, indices in _entries(constraint, kind):
            atoms = _existing(kind, indices, length, len(structure))
            if kind == "FixInternals" and not constraint.mic:
                _require_nearest_images(atoms, structure)
            unit = 1.0 if length == 2 else math.radians(1)
            yield FixedInternal(atoms, math.nan if value is None else unit * float(value))
    except (TypeError, ValueError):
        raise ConstraintError(
            f"its {kind} is not in the form that ASE documents; correct it"
        ) from None


def _entries(constraint: Any, kind: str) -> Iterator[tuple[int, Any, Any]]:
    """How many atoms each entry must have, its value in Å or degrees, and its atoms."""
    if kind == "FixBondLengths":
        pairs, lengths = constraint.pairs, constraint.bondlengths
        for value, pair in zip(
            [None] * len(pairs) if lengths is None else lengths, pairs, strict=True
        ):
            yield 2, value, pair
    elif kind == "FixInternals":
        if len(constraint.bondcombos):
            raise ConstraintError("the bondcombos of FixInternals are not supported; remove them")
        lists = constraint.bonds, constraint.angles, constraint.dihedrals
        for length, entries in enumerate(lists, 2):
            yield from ((length, value, indices) for value, indices in entries)


def _existing(kind: str, indices: Sequence[Any], length: int, size: int) -> AtomList:
    if len(indices) != length or any(int(i) != i for i in indices):
        raise ValueError(indices)
    if not all(-size <= i < size for i in indices):
        raise ConstraintError(f"{kind} names an atom that does not exist; correct it")
    atoms = tuple(int(i) % size for i in indices)
    if len(set(atoms)) < length:
        raise ConstraintError(f"{name_of(atoms)} in its {kind} names an atom twice; correct it")
    return atoms


def _require_nearest_images(atoms: AtomList, structure: Structure) -> None:
    if minimum_images(structure, atoms).any():
        raise ConstraintError(
            f"{name_of(atoms)} is held between the nearest periodic images, which these atoms "
            "are not; give its FixInternals mic=True"
        )


def _named(structure: Structure, settings: Settings) -> list[AtomList]:
    """The atoms and coordinates of the key and of --freeze, counted from 0."""
    sources = {f"its {KEY} key": _keyed(structure), "--freeze": settings.freeze or ()}
    for source, lists in sources.items():
        if (last := max(map(max, lists), default=0)) > len(structure):
            raise ConstraintError(
                f"{source} names atom {last}, but it has only {len(structure)}; correct the number"
            )
    return [tuple(atom - 1 for atom in listed) for lists in sources.values() for listed in lists]


def _keyed(structure: Structure) -> tuple[AtomList, ...]:
    value = structure.info.get(KEY, structure.data.get(KEY, ""))
    try:
        return atom_lists_in(value)
    except ValueError as wanted:
        raise ConstraintError(f"its key {KEY}={value} must be {wanted}; correct it") from None


def _of_elements(structure: Structure, names: Sequence[str]) -> Bools:
    listed = np.isin(structure.numbers, [atomic_numbers[name] for name in names if name != HEAVY])
    return listed | (structure.numbers > 1) if HEAVY in names else listed


def _either_way(atoms: AtomList) -> AtomList:
    return min(atoms, atoms[::-1])


def _distinct(wanted: list[FixedInternal]) -> list[FixedInternal]:
    """Each coordinate once, with the value that is stated for it if any is."""
    found: dict[AtomList, FixedInternal] = {}
    for internal in wanted:
        first = found.setdefault(_either_way(internal.atoms), internal)
        difference = first.value - internal.value
        if math.isnan(first.value):
            found[_either_way(internal.atoms)] = first._replace(value=internal.value)
        elif abs(np.sin(difference / 2) if len(internal.atoms) == 4 else difference) > 1e-6:
            raise ConstraintError(
                f"{name_of(internal.atoms)} is given two different values; keep one"
            )
    return list(found.values())


def _restated(constraint: Any, structure: Structure) -> Iterator[Any]:
    """In a form that ASE can write and evaluate, unless nothing of it is left."""
    from ase.constraints import FixInternals

    kind = type(constraint).__name__
    if kind == "FixBondLengths" and constraint.bondlengths is not None:
        # Its `todict` leaves out the lengths.
        stated = _stated_by(constraint, structure)
        bonds = [[None if math.isnan(h.value) else h.value, list(h.atoms)] for h in stated]
        yield FixInternals(bonds=bonds, mic=structure.periodic)
    elif kind == "FixInternals" and any(map(is_straight, structure.fixed_internals)):
        straight = {
            _either_way(internal.atoms)
            for internal in structure.fixed_internals
            if is_straight(internal)
        }
        bent = [
            [value, atoms]
            for value, atoms in constraint.angles
            if _either_way(_existing(kind, atoms, 3, len(structure))) not in straight
        ]
        if any(map(len, (constraint.bonds, bent, constraint.dihedrals))):
            yield FixInternals(**constraint.todict()["kwargs"] | {"angles_deg": bent})
    else:
        yield constraint


def _state_internals(structure: Structure, added: list[FixedInternal]) -> None:
    """Without values: the written geometry has them, so editing it cannot contradict them."""
    from ase.constraints import FixBondLengths, FixInternals

    pairs, angles, dihedrals = (
        [list(h.atoms) for h in added if len(h.atoms) == k and not is_straight(h)]
        for k in (2, 3, 4)
    )
    if pairs:
        structure.constraints.append(FixBondLengths(pairs))
    if angles or dihedrals:
        structure.constraints.append(
            FixInternals(
                angles_deg=[[None, atoms] for atoms in angles],
                dihedrals_deg=[[None, atoms] for atoms in dihedrals],
                mic=structure.periodic,
            )
        )


def _state_straight_angles(structure: Structure) -> None:
    """In the key, since ASE raises on one as soon as anyone asks for the forces."""
    keyed = _keyed(structure)
    straight = [
        tuple(atom + 1 for atom in h.atoms) for h in structure.fixed_internals if is_straight(h)
    ]
    if missing := [listed for listed in straight if listed not in keyed]:
        structure.data.pop(KEY, None)
        structure.info[KEY] = ";".join(",".join(map(str, listed)) for listed in [*keyed, *missing])


def _state_atoms(structure: Structure, atoms: Bools) -> None:
    from ase.constraints import FixAtoms

    added = atoms if structure.fixed is None else atoms & ~structure.fixed.all(axis=1)
    if added.any():
        structure.constraints.append(FixAtoms(mask=added))
