"""Other shapes of a ring that a scan bends. Driving one of its dihedrals never leads to them."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from autobatch.chem.constraints.internal_coordinates import turned_about
from autobatch.chem.geometry.dihedrals import dihedrals, largest_turns
from autobatch.chem.graph.bonds import fragments
from autobatch.core.structures import Floats
from autobatch.studies.scan.coordinate import SAME_VALLEY, ScannedCoordinate

LEAST_FOLD = math.radians(25)
"""A flipped corner is at least this far from flat."""


class Ring:
    def __init__(self, coordinate: ScannedCoordinate, atoms: list[int]) -> None:
        """The atoms are in their order round it."""
        self._atoms, self._fixed, bonds = atoms, ~coordinate.free, coordinate.bonds.pairs
        parts = fragments(bonds[:, ~np.isin(bonds, atoms).all(axis=0)], len(coordinate.subject))
        self._branches = {
            atom: branch for atom in atoms if (branch := parts == parts[atom])[atoms].sum() == 1
        }
        """Each atom with its substituents, unless another ring is fused there."""
        held = coordinate.atoms if coordinate.is_torsion else ()
        self._corners = [atom for atom in self._branches if atom not in held]

    def flipped(self, positions: Floats) -> Iterator[Floats]:
        """Yield shapes with one atom on the ring's other side, as from a chair to a boat."""
        for corner in self._corners:
            _, after, *rest, before = np.roll(self._atoms, -self._atoms.index(corner)).tolist()
            points = np.array([positions[rest].mean(axis=0), *positions[[before, after, corner]]])
            fold = float(dihedrals(points, np.arange(4)[None])[0]) % math.tau - math.pi
            turn = -fold - math.copysign(max(abs(fold), LEAST_FOLD), fold)
            side = np.arange(len(positions)) == corner
            shape = turned_about(positions, side, before, after, turn)[self._atoms]
            yield from self._reshaped(positions, shape)

    def pseudorotated(self, positions: Floats) -> Iterator[Floats]:
        """Yield the same shape and its mirror image, with each atom in the place of a later one."""
        own, size = positions[self._atoms], len(self._atoms)
        if len(self._branches) < size:
            return
        rows = (np.arange(size)[:, None] + np.arange(4)) % size
        seen = dihedrals(own, rows)[None]
        for places, hand in product(range(size), (1, -1)):
            shape = hand * np.roll(own, places, axis=0)
            angles = dihedrals(shape, rows)[None]
            if largest_turns(angles, seen).min() > SAME_VALLEY:
                seen = np.vstack([seen, angles])
                yield from self._reshaped(positions, shape)

    def _reshaped(self, positions: Floats, shape: Floats) -> Iterator[Floats]:
        """Carry the substituents along. Yield nothing if that would move a fixed atom."""
        moved = positions.copy()
        for k, atom in enumerate(self._atoms):
            if (branch := self._branches.get(atom)) is not None:
                old, new = (np.roll(x, 1 - k, axis=0)[:3] for x in (positions[self._atoms], shape))
                moved[branch] = new[1] + (positions[branch] - old[1]) @ _axes(old).T @ _axes(new)
        if np.allclose(moved[self._fixed], positions[self._fixed]):
            yield moved


def puckered_rings(coordinate: ScannedCoordinate) -> list[Ring]:
    """Return the rings that hold the scanned bond, or two atoms of a distance or an angle."""
    from rdkit import Chem

    from autobatch.chem.graph.connectivity import skeleton

    if coordinate.subject.periodic:
        return []
    graph = skeleton(coordinate.subject.numbers, coordinate.bonds.pairs)
    inner = set(coordinate.atoms[1:3] if coordinate.is_torsion else coordinate.atoms)
    return [
        Ring(coordinate, atoms)
        for atoms in map(list, Chem.GetSSSR(graph))
        if len(atoms) > 3 and len(inner.intersection(atoms)) > 1
        if len(atoms) > 6 or any(coordinate.bonds.degree[atom] > 3 for atom in atoms)
    ]


def _axes(angle: Floats) -> Floats:
    """Return three axes as rows, in which the middle atom's substituents keep their place."""
    one, other = (arm / np.linalg.norm(arm) for arm in angle[[0, 2]] - angle[1])
    axes = np.array([one + other, one - other, np.cross(one, other)])
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))
