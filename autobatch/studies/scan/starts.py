"""The geometries that a scan's points start from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autobatch.chem.constraints.internal_coordinates import (
    MET,
    axis_of,
    rotated_to_targets,
    turned_about,
)
from autobatch.chem.geometry.dihedrals import dihedrals
from autobatch.chem.geometry.superposition import kabsch
from autobatch.core.structures import FixedInternal, Floats
from autobatch.studies import held_twists
from autobatch.studies.scan.coordinate import ScannedCoordinate, ScanPoint

NOISE = 0.01
"""Å."""
ECLIPSED, TWIST = math.radians(3), math.radians(15)
"""A bond with a dihedral this near to 0° is twisted by the second."""


def turned(coordinate: ScannedCoordinate, positions: Floats, value: float) -> Floats:
    """Turn one side of the bond as far as it can. The optimiser drives whatever is left."""
    held = *coordinate.subject.fixed_internals, FixedInternal(coordinate.atoms, value)
    return rotated_to_targets(
        replace(coordinate.subject, positions=positions, fixed_internals=held)
    )


def unsymmetric(coordinate: ScannedCoordinate, positions: Floats) -> Floats:
    """No force breaks a symmetry, so a flat amine or an eclipsed methyl group would stay so."""
    subject, rows = coordinate.subject, coordinate.torsions
    angles, held = dihedrals(positions, rows), subject.fixed_internals
    twists = {
        axis_of(tuple(row)): FixedInternal(tuple(row), TWIST)
        for row in rows[np.abs(angles) < ECLIPSED].tolist()
    }
    twists.pop(axis_of(coordinate.atoms), None)
    for twist in twists.values():
        start = replace(subject, positions=positions, fixed_internals=(*held, twist))
        positions = rotated_to_targets(start)
    return positions + coordinate.free * np.random.default_rng(0).normal(0, NOISE, positions.shape)


def extrapolated(coordinate: ScannedCoordinate, trail: Sequence[ScanPoint], value: float) -> Floats:
    """Go on from a point and those behind it, with the rest of the molecule yielding as it did."""
    source, *_ = points = list(trail[:1])
    if len(coordinate.atoms) == 3 and source.value > math.pi - ECLIPSED:
        return unsymmetric(coordinate, source.positions)  # a straight angle has no plane to bend in
    for earlier in trail[1:]:
        if earlier.faults != source.faults or not coordinate.is_continuous(earlier, points[-1]):
            break
        points.append(earlier)
    shapes = [turned(coordinate, point.positions, value) for point in points]
    gaps = np.array([coordinate.between(value, point.value) for point in points])
    lacking = np.array([coordinate.between(value, coordinate.value_in(x)) for x in shapes])
    is_clear = np.abs(lacking).max() < MET or np.abs(lacking - gaps).max() < MET  # of clashes
    if len(points) == 1 or not is_clear or np.abs(np.diff(gaps)).min() < abs(gaps[0]) / 2:
        return shapes[0]
    if coordinate.free.all() and not coordinate.subject.periodic:
        shapes = [superposed(shape, shapes[0]) for shape in shapes]
    weights = np.linalg.inv(np.vander(gaps))[-1]
    change = np.tensordot(weights, shapes, 1) - shapes[0]
    return turned(coordinate, shapes[0] + coordinate.free * change, value)


def inverted(coordinate: ScannedCoordinate, positions: Floats) -> Floats | None:
    """Bend each pyramidal end of the bond the other way. Return None if it has no such end."""
    point = replace(coordinate.subject, positions=positions)
    ends = held_twists.pyramidal_ends(point, coordinate.atoms, coordinate.bonds)
    return held_twists.inverted(point, ends, coordinate.bonds)


def with_hydrogens_turned(coordinate: ScannedCoordinate, positions: Floats) -> Iterator[Floats]:
    """Yield each other rotamer of each OH, SH and NH₂, since an input's own is often a guess."""
    numbers, bonds = coordinate.subject.numbers, coordinate.bonds
    for atom in np.flatnonzero(np.isin(numbers, (7, 8, 16))).tolist():
        *hydrogens, base = sorted(bonds.neighbours[atom] or [atom], key=numbers.__getitem__)
        is_rotor = numbers[hydrogens].tolist() == ([1, 1] if numbers[atom] == 7 else [1])
        side = np.isin(np.arange(len(numbers)), hydrogens)
        if is_rotor and coordinate.free[side].all() and not side[list(coordinate.atoms)].any():
            on_flat_atom = [180] if len(hydrogens) == 1 else []
            for degrees in (120, -120) if bonds.degree[base] > 3 else on_flat_atom:
                yield turned_about(positions, side, base, atom, math.radians(degrees))


def superposed(positions: Floats, onto: Floats) -> Floats:
    centred, centre = positions - positions.mean(axis=0), onto.mean(axis=0)
    return np.asarray(centred @ kabsch(centred.T @ (onto - centre)) + centre)
