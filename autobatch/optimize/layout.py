"""Which structures share a bucket, and how much memory each takes there."""

from dataclasses import dataclass

import numpy as np

from autobatch.optimize.lbfgs import MEMORY
from autobatch.structures import Bools, Ints

LARGEST_AUTO = 364
"""Atoms. Past this a dense 3N × 3N factor stops being cheap beside the potential."""

# Each size is 1.5 times the last: drug-like molecules fill three buckets, and padding stays small.
ATOM_CAPACITIES = np.array([8, 16, *(int(32 * 1.5**k) for k in range(48))])
BENDS_PER_ATOM = 2.5
TORSIONS_PER_ATOM = 4.5
CROWDINGS = (1, 4)
"""Multiples of the room above. Cages and metal complexes need the second."""


@dataclass(frozen=True)
class Layout:
    """The padded sizes of a bucket. They follow from a structure alone, never from its mates."""

    atoms: int
    crowding: int = 0
    """Zero in Cartesians, which have no bends or torsions."""

    @property
    def internal(self) -> bool:
        return self.crowding > 0

    @property
    def bends(self) -> int:
        return int(BENDS_PER_ATOM * self.crowding * self.atoms)

    @property
    def torsions(self) -> int:
        return int(TORSIONS_PER_ATOM * self.crowding * self.atoms)


def capacity(n_atoms: Ints) -> Ints:
    return np.asarray(ATOM_CAPACITIES[np.searchsorted(ATOM_CAPACITIES, n_atoms)])


def crowding_for(atoms: int, bends: Ints, torsions: Ints) -> Ints:
    """The least with room for each molecule's coordinates; zero where they are too many for any."""
    layouts = [Layout(atoms, crowding) for crowding in CROWDINGS]
    return np.select([(bends <= x.bends) & (torsions <= x.torsions) for x in layouts], CROWDINGS)


def starts_internal(n_atoms: Ints, periodic: Bools, coordinates: str) -> Bools:
    if coordinates not in ("auto", "internal", "cartesian"):
        raise ValueError(f"coordinates must be auto, internal or cartesian, not {coordinates!r}")
    affordable = (n_atoms <= LARGEST_AUTO) | (coordinates == "internal")
    return ~periodic & affordable & (coordinates != "cartesian")


def state_bytes(n_atoms: Ints, periodic: Bools, coordinates: str) -> Ints:
    """An upper estimate of each structure's peak memory: its state and a step's temporaries."""
    atoms = capacity(n_atoms)
    # The history is two arrays, and both exist twice while a bucket is selected or joined.
    per_coordinate = 4 * MEMORY + 40
    cartesian = 3 * atoms * per_coordinate + 3 * np.minimum(atoms, LARGEST_AUTO) ** 2
    angles = int((BENDS_PER_ATOM + TORSIONS_PER_ATOM) * CROWDINGS[-1]) * atoms
    internal = (atoms**2 // 2 + angles) * per_coordinate + 150 * angles + 6 * (3 * atoms) ** 2
    floats = cartesian + internal * starts_internal(n_atoms, periodic, coordinates)
    return np.asarray(8 * (floats + 4 * MEMORY**2), np.int64)
