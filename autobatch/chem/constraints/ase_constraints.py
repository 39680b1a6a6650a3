"""ASE's constraints on distances, angles and dihedrals: reading them, and writing them."""

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any

from autobatch.chem.constraints.internal_coordinates import (
    ConstraintError,
    coordinate_name,
    either_way,
    minimum_images,
    unit_of,
)
from autobatch.core.structures import FixedInternal, Structure
from autobatch.core.validators import AtomList

SUPPORTED = ("FixAtoms", "FixCartesian", "FixBondLengths", "FixInternals")
_LISTS = {2: "bonds", 3: "angles_deg", 4: "dihedrals_deg"}


def fixes_cartesians(constraint: Any) -> bool:
    return type(constraint).__name__ in ("FixAtoms", "FixCartesian")


def stated_by(constraint: Any, structure: Structure) -> Iterator[FixedInternal]:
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
            yield FixedInternal(atoms, math.nan if value is None else unit_of(atoms) * float(value))
    except (TypeError, ValueError):
        raise ConstraintError(
            f"its {kind} is not in the form that ASE documents; correct it"
        ) from None


def _entries(constraint: Any, kind: str) -> Iterator[tuple[int, Any, Any]]:
    """Yield how many atoms each entry must have, its value in Å or degrees, and its atoms."""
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
        raise ConstraintError(
            f"{coordinate_name(atoms)} in its {kind} names an atom twice; correct it"
        )
    return atoms


def _require_nearest_images(atoms: AtomList, structure: Structure) -> None:
    if minimum_images(structure, atoms).any():
        raise ConstraintError(
            f"{coordinate_name(atoms)} is held between the nearest periodic images, which these "
            "atoms are not; give its FixInternals mic=True"
        )


def restated(constraint: Any, structure: Structure, without: Set[AtomList]) -> Iterator[Any]:
    """Yield what is left of it `without` these coordinates, in a form that ASE can write."""
    kind = type(constraint).__name__
    stated = list(stated_by(constraint, structure))
    kept = [internal for internal in stated if either_way(internal.atoms) not in without]
    # The `todict` of FixBondLengths leaves out its lengths.
    loses_lengths = kind == "FixBondLengths" and constraint.bondlengths is not None
    if len(kept) < len(stated) or loses_lengths:
        yield from stating(kept, structure)
    else:
        yield constraint


def stating(internals: Sequence[FixedInternal], structure: Structure) -> Iterator[Any]:
    """A value of NaN is left out, so that ASE takes it from the geometry."""
    from ase.constraints import FixBondLengths, FixInternals

    pairs, lists = [], dict[str, list[Any]]()
    for atoms, value in internals:
        if len(atoms) == 2 and math.isnan(value):
            pairs.append(list(atoms))
        else:
            stated = None if math.isnan(value) else round(value / unit_of(atoms), 10)
            lists.setdefault(_LISTS[len(atoms)], []).append([stated, list(atoms)])
    if pairs:
        yield FixBondLengths(pairs)
    if lists:
        yield FixInternals(**lists, mic=structure.periodic)
