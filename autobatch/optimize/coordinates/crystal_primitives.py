"""The internal coordinates of periodic structures, from their neighbour graphs.

A cell with a skin of its images is treated like any molecule. Its chains that begin in the cell
are the crystal's. Metals have only distances, and no bends or torsions.
"""

from typing import NamedTuple, Self

import numpy as np
from ase.data import covalent_radii

from autobatch.chem.elements import METAL
from autobatch.chem.geometry.periodic import Images, images_within, lattice_of
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.optimize.coordinates.model_hessian import (
    CARTESIAN,
    LINEAR,
    list_bends,
    list_pairs,
    list_torsions,
    pair_limits,
    relations_of,
)
from autobatch.optimize.coordinates.molecule_primitives import fragment_radii
from autobatch.optimize.coordinates.tables import PrimitiveList, Primitives, Tables
from autobatch.optimize.coordinates.topology import Topology
from autobatch.optimize.freedom import STRAIN_PER_RADIUS, scale_for
from autobatch.optimize.layout import CRYSTAL_PAIRS_PER_ATOM, Layout, crowding_for

CELL = 0.01
"""eV/Å², a modulus of about 0.4 GPa. Holds the cell where no other coordinate does."""
CUTOFF = 5.5
"""Å"""
WEAKEST = 0.002
"""eV/Å². A pair that is held by less is left out."""

METALLIC, METALLIC_LENGTH, METALLIC_POWER = 2.2, 2.5, 4.5
"""Nearest neighbours that are 2.5 Å apart get 2.2 eV/Å², which falls as this power of that."""
METAL_FACTOR = np.ones(len(covalent_radii))
"""A factor by atomic number. The later transition metals are stiffer than their size suggests."""
METAL_FACTOR[40:48], METAL_FACTOR[72:80] = 1.6, 2.3
METALLIC_DECAY = 6.0
"""The decay for pairs that are further apart, in units of the nearest neighbours' distance."""


class CellPrimitives(NamedTuple):
    lists: list[PrimitiveList]
    """The pairs, bends and torsions."""
    images: list[Floats]
    """For each list, the cell vectors that are added to its links."""
    reach: Floats

    @classmethod
    def of(cls, numbers: Ints, positions: Floats, cell: Floats, pbc: Bools, room: int) -> Self:
        size, supercell = len(numbers), images_within(CUTOFF, positions, lattice_of(cell, pbc))
        numbers = numbers[supercell.atoms]
        topology = Topology.of(numbers[None], supercell.positions[None], ~METAL[numbers][None])
        pairs, force_constants = list_neighbours(topology, supercell, size)
        # Cutting between two shells keeps the symmetry.
        least = 1.001 * np.sort(force_constants)[-room - 1] if len(force_constants) > room else 0.0

        bends, torsions = list_bends(topology), list_torsions(topology)
        _, start, end, _ = torsions.atoms.T
        # A bond that leaves the cell comes back in on the other side, and counts once.
        once = (start < size) & (start <= supercell.atoms[end])
        once[len(topology.dihedrals) :] = topology.impropers[:, 1] < size
        lists = [
            pairs.select(force_constants > max(least, WEAKEST)),
            bends.select(bends.atoms[:, 1] < size),
            torsions.select(once),
        ]
        return cls(
            [chains._replace(atoms=supercell.atoms[chains.atoms]) for chains in lists],
            [1.0 * np.diff(supercell.shifts[chains.atoms], axis=1) for chains in lists],
            fragment_radii(topology)[0, :size],
        )


def list_neighbours(
    topology: Topology, supercell: Images, size: int
) -> tuple[PrimitiveList, Floats]:
    from scipy.spatial import KDTree

    central, everywhere = KDTree(supercell.positions[:size]), KDTree(supercell.positions)
    found = central.sparse_distance_matrix(everywhere, CUTOFF, output_type="ndarray")
    found = found[found["i"] != found["j"]]
    nearest = np.full(size, CUTOFF)
    np.minimum.at(nearest, found["i"], found["v"])
    found = found[found["i"] <= supercell.atoms[found["j"]]]
    i, j, length = found["i"], found["j"], found["v"]

    primitives = list_pairs(topology, relations_of(topology), i, j)
    metallic = METAL[topology.numbers[primitives.atoms]].any(axis=1)
    spacing = np.maximum(nearest[i], nearest[supercell.atoms[j]])[metallic]
    primitives.covalent[metallic, 0] = length[metallic]
    primitives.decay[metallic, 0] = METALLIC_DECAY / spacing
    primitives.prefactor[metallic] = (
        METALLIC
        * METAL_FACTOR[topology.numbers[primitives.atoms[metallic]]].mean(axis=1)
        * (METALLIC_LENGTH / spacing) ** METALLIC_POWER
        * np.exp(METALLIC_DECAY * (1 - length[metallic] / spacing))
    )
    primitives.prefactor[i == supercell.atoms[j]] /= 2  # An atom meets its images both ways.
    force_constants = primitives.prefactor * np.exp(
        primitives.decay[:, 0] * (primitives.covalent[:, 0] - length)
    )
    primitives.limits[:] = pair_limits(topology.bonded[0, i, j] | metallic, primitives.covalent)
    return primitives, force_constants


class CrystalPrimitives(NamedTuple):
    """The coordinates of G periodic structures of one capacity, before they are padded."""

    each: list[CellPrimitives]
    positions: Floats
    """(G, R, 3) The atoms, and then the cell."""

    @classmethod
    def of(cls, numbers: Ints, positions: Floats, real: Bools, pbc: Bools) -> Self:
        room = CRYSTAL_PAIRS_PER_ATOM * (positions.shape[1] - 3)
        rows = zip(numbers, positions, real, pbc, strict=True)
        return cls(
            [CellPrimitives.of(z[r], x[r], x[-3:], p, room) for z, x, r, p in rows], positions
        )

    def crowding(self) -> Ints:
        _, bends, torsions = np.array([[len(x.atoms) for x in own.lists] for own in self.each]).T
        return crowding_for(self.positions.shape[1] - 3, 0, bends, torsions)

    def tables(self, layout: Layout) -> Tables:
        shape, each = self.positions.shape[:2], self.each
        held, reach = np.full(shape, CARTESIAN), np.full(shape, 0.5)
        held[:, -3:] = CELL
        for row, own in zip(reach, each, strict=True):
            row[: len(own.reach)] = own.reach
            row[-3:] = STRAIN_PER_RADIUS * scale_for(len(own.reach))
        numbered = [
            [x._replace(atoms=x.atoms + row * shape[1]) for x in own.lists]
            for row, own in enumerate(each)
        ]
        pairs, bends, torsions = (PrimitiveList.join([*x]) for x in zip(*numbered, strict=True))
        # Contacts on all sides hold a molecule here, and any more would stiffen the long waves.
        contact, linear = np.zeros(len(pairs.atoms)), bends.kind == LINEAR
        whole = Primitives(
            pairs, bends, torsions, contact, linear, np.ones_like(linear), held, reach
        )
        images = [np.concatenate(x) for x in zip(*(own.images for own in each), strict=True)]
        return Tables.of(whole, layout, images=images)
