"""The constraints that a result relaxed under. Results under different ones do not compete."""

import math
from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.constraints.held import KEY, constrained
from autobatch.core.errors import InputError
from autobatch.core.structures import FixedInternal, Ints, Structure

LENGTH, ANGLE = 0.001, math.radians(0.1)
"""Å and rad to which held values are compared. An SDF's coordinates are ten times finer."""


class ConstraintSignature(NamedTuple):
    coordinates: tuple[object, ...] = ()
    """Empty for a free structure."""
    handed: bool = False
    """Whether its mirror image would break the constraints."""

    @classmethod
    def of(cls, structure: Structure, classes: Ints) -> Self:
        """Atoms are named by their `classes`, so that their order does not matter."""
        if not structure.constraints and KEY not in structure.info:
            return cls()
        try:
            settled = constrained(structure)
        except InputError:  # it ended where a held coordinate has no value, and is like no other
            return cls((structure.positions.tobytes(),), handed=True)
        internals = sorted(_internal(each, classes) for each in settled.fixed_internals)
        atoms = _atoms(settled, classes)
        handed = len(atoms) > 3 or any(len(names) == 4 for names, _ in internals)
        return cls((*internals, *atoms), handed)


def _internal(held: FixedInternal, classes: Ints) -> tuple[tuple[int, ...], int]:
    names = tuple(classes[list(held.atoms)].tolist())
    steps = round(held.value / (LENGTH if len(names) == 2 else ANGLE))
    return min(names, names[::-1]), steps % round(math.tau / ANGLE) if len(names) == 4 else steps


def _atoms(structure: Structure, classes: Ints) -> list[tuple[int, int]]:
    """Each with its distance from their centre, along the axes that are fixed."""
    if structure.fixed is None or not (chosen := structure.fixed.any(axis=1)).any():
        return []
    points = (structure.positions * structure.fixed)[chosen]
    radii = np.linalg.norm(points - points.mean(axis=0), axis=1) / LENGTH
    return sorted(zip(classes[chosen].tolist(), radii.round().astype(int).tolist(), strict=True))
