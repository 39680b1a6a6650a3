"""The geometry to start from: with one side of a bond turned to a dihedral's stated value.

Driving the dihedral alone takes the cheapest way there. About a double or an amide bond that is to
swing one substituent and leave the other behind, which ends in a wrong and much higher minimum.
"""

import math
from collections.abc import Iterator

import numpy as np
from ase.data import covalent_radii

from autobatch.chem.constraints.internal_coordinates import MET, InternalCoordinate
from autobatch.chem.geometry.dihedrals import rotated
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.bonds import BONDED, bonded_pairs, reach_of
from autobatch.core.structures import Bools, Floats, Structure

CLEARANCE = 0.7
"""Å beyond their covalent radii. A turn brings no two atoms closer."""
BACKING_OFF = math.radians(10)
"""A turn that would is shortened by this much at a time, and the rest of it is driven."""
MAX_TURNED_ATOMS = 1230
"""Atoms. All their pairs are searched for bonds and clashes."""


def rotated_to_targets(structure: Structure) -> Floats:
    """Return positions with each held dihedral turned as far towards its value as it can be."""
    positions = structure.positions
    if not structure.fixed_internals or structure.periodic or len(structure) > MAX_TURNED_ATOMS:
        return positions
    coordinates = [InternalCoordinate(held, structure) for held in structure.fixed_internals]
    for coordinate in coordinates:
        if len(coordinate.atoms) == 4 and abs(coordinate.shortfall(positions)) > MET:
            turns = _turns(structure, positions, coordinate)
            positions = next((x for x in turns if _no_worse(coordinates, positions, x)), positions)
    return positions


def turned_about(positions: Floats, side: Bools, base: int, pivot: int, angle: float) -> Floats:
    """Turn one side clockwise, as seen along the bond from the base to the pivot."""
    axis, moved = positions[pivot] - positions[base], positions.copy()
    moved[side] = rotated(positions[side], positions[pivot], axis, angle)
    return moved


def _turns(
    structure: Structure, positions: Floats, dihedral: InternalCoordinate
) -> Iterator[Floats]:
    """Yield those without a clash, the fullest first."""
    whole, sides = dihedral.shortfall(positions), _sides(structure, dihedral.atoms)
    for angle in math.copysign(1, whole) * np.arange(abs(whole), 0, -BACKING_OFF):
        for side, base, pivot in sides:
            moved = turned_about(positions, side, base, pivot, angle)
            if not _clashes(structure, side, positions, moved):
                yield moved


def _sides(structure: Structure, atoms: list[int]) -> list[tuple[Bools, int, int]]:
    """List the atoms that may turn, the fewer first, each with the bond that points at them."""
    first, near, far, last = atoms
    pairs = bonded_pairs(reach_of(structure.numbers, scale=BONDED), structure.positions)
    graph, sides = BondGraph.of(len(structure), pairs), []
    for base, pivot, outer in (near, far, last), (far, near, first):
        side = graph.branch(base, pivot)
        if base not in graph.neighbours[pivot] or side[base] or not side[outer]:
            return []
        side[pivot] = False
        if structure.fixed is None or not structure.fixed[side].any():
            sides.append((side, base, pivot))
    return sorted(sides, key=lambda entry: entry[0].sum())


def _clashes(structure: Structure, side: Bools, before: Floats, after: Floats) -> bool:
    radii = covalent_radii[structure.numbers]
    old, new = (np.linalg.norm(x[side, None] - x[~side], axis=2) for x in (before, after))
    return bool((new < np.minimum(radii[side, None] + radii[~side] + CLEARANCE, old - MET)).any())


def _no_worse(coordinates: list[InternalCoordinate], before: Floats, after: Floats) -> bool:
    return all(abs(c.shortfall(after)) < abs(c.shortfall(before)) + MET for c in coordinates)
