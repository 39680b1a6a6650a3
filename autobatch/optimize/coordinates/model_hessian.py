"""The simple model Hessian: a force constant for each coordinate, from its atoms and its lengths.

As in Fischer and Almlöf's, each falls exponentially with the lengths' excess over covalent radii.
The constants are rounded from a fit to GFN2-xTB Hessians, and `environments` corrects them.
Prefactors are in eV/Å² or eV/rad², and decays in 1/Å.
"""

import math
from functools import cache

import numpy as np
from ase.data import covalent_radii
from numpy.typing import NDArray

from autobatch.chem.graph.bond_graph import cosines
from autobatch.chem.graph.bonds import BONDED
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.optimize.coordinates.tables import HARMONICS, PrimitiveList
from autobatch.optimize.coordinates.topology import STRAIGHT, Topology

type Relations = NDArray[np.uint8]

CARTESIAN = 0.002
"""The constant that keeps the model positive definite where nothing else resists."""
CONTACT_SHARE = 0.2
"""The share of its contacts with other fragments that holds an atom in every direction."""

ELEMENTS = 6
HYDROGEN, CARBON, NITROGEN, OXYGEN, HEAVY, IONIC = range(ELEMENTS)
ELEMENT = np.full(len(covalent_radii), HEAVY)
"""The class whose constants each atomic number takes."""
ELEMENT[[1, 5, 6, 7, 8, 9]] = HYDROGEN, CARBON, CARBON, NITROGEN, OXYGEN, OXYGEN
ELEMENT[[3, 11, 12, 19, 20, 37, 38, 55, 56]] = IONIC

# Factors by ELEMENT.
BOND_END = np.array([1.0, 0.92, 1.03, 1.2, 0.6, 0.12])
BEND_END = np.array([0.8, 0.9, 1.1, 1.25, 0.6, 0.15])
BEND_CENTRE = np.array([1.0, 1.25, 1.0, 0.95, 0.75, 0.05])
TORSION_AXIS = np.array([1.0, 1.0, 1.0, 1.0, 1.0, 0.05])

BOND, ACROSS_ANGLE, ACROSS_DIHEDRAL, CONTACT, HYDROGEN_BOND = range(5)
PAIR = np.array([[21, 33, 33], [12, 8, 11], [0.45, 0.15, 1.6], [42, 16, 87], [26, 26, 26]])
"""The prefactors, by the kind of pair and by how many of the two atoms are hydrogen."""
PAIR_DECAY = np.array([5.1, 1.2, 1.15, 3.6, 3.35])

TETRAHEDRAL, TRIGONAL, PYRAMIDAL, DIVALENT = range(4)
BEND = np.array([2.9, 2.0, 2.8, 4.2])
"""The prefactors, by the shape of the centre."""
BEND_DECAY = 0.9
LINEAR_BEND = 1.1

TORSION = np.array(
    [
        [0.26, 0.045, 0.15, 0.17],
        [0.045, 0.47, 0.34, 0.47],
        [0.15, 0.34, 0.56, 0.72],
        [0.17, 0.47, 0.72, 0.45],
    ]
)
"""The prefactors of all the dihedrals about a bond together, by the shapes of its two atoms."""
TORSION_DECAY = 9.0
CHAIN_TORSION, CHAIN_DECAY = 25.0, 2.0
"""The factor and decay about a linear chain: stiff for an allene, loose for an alkyne."""
IMPROPER = np.array([0.1, 0.09, 0.035, 0.035, 0.15, 0.02])
"""The prefactors, by the ELEMENT of the centre."""
IMPROPER_DECAY = 14.0

ANGLE, LINEAR, DONOR_ANGLE, DONOR_LINEAR, ACCEPTOR_ANGLE = range(5)
"""The kinds of bend. The last three are D–H···A and H···A–X in a hydrogen bond."""
HYDROGEN_BEND, HYDROGEN_BEND_DECAY = 3.0, 2.5
MAX_HYDROGEN_BOND_LENGTH = 2.9
"""Å from the hydrogen to the acceptor."""
MAX_DONOR_BEND, DONOR_STRAIGHT = np.radians(90.0), np.radians(40.0)
"""A hydrogen bond that bends by less than the second at its hydrogen is treated as linear."""
FADING = -0.7, -0.7, -0.4
"""The harmonics that weaken a hydrogen bond's angle near 180°, where it has a cusp."""
OPEN, IN_SMALL_RING, IN_SIX_RING, ABOUT_CHAIN, IMPROPER_FOLD = range(5)
"""The kinds of torsion."""

# Wider than the thresholds that built the coordinates, so that they do not flicker.
BOND_FORMED, BOND_BROKEN = BONDED - 0.15, BONDED + 0.3
BEND_MARGIN = math.radians(10)


def listed(
    topology: Topology, atoms: Ints, kind: Ints, prefactor: Floats, decay: Floats
) -> PrimitiveList:
    """Chains without harmonics or limits."""
    radii, limits = covalent_radii[topology.numbers].take(atoms), np.zeros((len(atoms), 2))
    limits[:, 1] = np.inf
    covalent, harmonics = radii[:, 1:] + radii[:, :-1], np.zeros((len(atoms), HARMONICS))
    return PrimitiveList(atoms, kind, prefactor, covalent, decay, harmonics, limits)


def list_pairs(topology: Topology, relations: Relations, i: Ints, j: Ints) -> PrimitiveList:
    element, kind = ELEMENT[topology.numbers], relations[topology.cell_of(i, j)].astype(np.int64)
    prefactor = pair_table().take((kind * ELEMENTS + element.take(i)) * ELEMENTS + element.take(j))
    pairs = listed(topology, np.array([i, j]).T, kind, prefactor, PAIR_DECAY.take(kind)[:, None])
    pairs.limits[:] = pair_limits(kind == BOND, pairs.covalent)
    return pairs


def pair_limits(bonded: Bools, covalent: Floats) -> Floats:
    shares = np.array([[BOND_FORMED, np.inf], [0, BOND_BROKEN]])
    return np.asarray(shares.take(bonded, axis=0) * covalent)


@cache
def pair_table() -> Floats:
    """The prefactor of a pair, by its kind and the ELEMENT of each atom."""
    hydrogen = (np.arange(ELEMENTS) == HYDROGEN).astype(np.int64)
    table = PAIR[:, hydrogen[:, None] + hydrogen].copy()
    table[BOND] *= BOND_END[:, None] * BOND_END
    return table


def relations_of(topology: Topology) -> Relations:
    """(G N N,) The kind of pair that each two atoms make."""
    element = ELEMENT[topology.numbers].reshape(topology.real.shape)
    polar = ((element == NITROGEN) | (element == OXYGEN))[:, None]
    donated = (element == HYDROGEN) & (topology.bonded & polar).any(axis=2)
    attracted = donated[..., None] & polar
    kinds = np.full(topology.bonded.size, CONTACT, np.uint8)
    kinds[(attracted | attracted.mT).ravel()] = HYDROGEN_BOND
    for kind, chains in (ACROSS_DIHEDRAL, topology.dihedrals), (ACROSS_ANGLE, topology.angles):
        # Ligands slide freely around an ion, as if they were merely in contact.
        covalent = element.take(chains[:, 1]) != IONIC
        first, last = chains[covalent, 0], chains[covalent, -1]
        kinds[topology.cell_of(first, last)] = kinds[topology.cell_of(last, first)] = kind
    kinds[topology.bonded.ravel()] = BOND
    return kinds


def list_bends(topology: Topology) -> PrimitiveList:
    """The angles, then three components for each linear bend."""
    element = ELEMENT[topology.numbers]
    atoms = np.concatenate([topology.angles, topology.linear.repeat(3, axis=0)])
    i, j, k = atoms.T
    linear, end = np.arange(len(atoms)) >= len(topology.angles), BEND_END[element]
    prefactor = np.where(linear, LINEAR_BEND, end[i] * BEND[shapes(topology)][j] * end[k])
    prefactor *= BEND_CENTRE[element][j]
    kind, decay = np.where(linear, LINEAR, ANGLE), np.full((len(atoms), 2), BEND_DECAY)
    bends = listed(topology, atoms, kind, prefactor, decay)
    bends.limits[~linear, 0] = STRAIGHT - BEND_MARGIN
    bends.limits[linear, 1] = topology.straight[j[linear]] + BEND_MARGIN
    return bends


def list_hydrogen_bends(topology: Topology, positions: Floats, near: Ints) -> PrimitiveList:
    """The bends D–H···A and H···A–X, for pairs (·, 2) of a polar hydrogen and an acceptor in either
    order. Distances hardly feel such a bend, which is about as stiff as the stretch."""
    pairs = np.where(topology.numbers[near[:, :1]] != 1, near[:, ::-1], near)
    chains = np.column_stack([topology.neighbours[pairs[:, 0], 0], pairs])
    chains = chains[topology.degree[pairs[:, 0]] == 1]
    cosine = cosines(positions, chains)[:, 0]
    straight, kept = cosine > np.cos(DONOR_STRAIGHT), cosine > np.cos(MAX_DONOR_BEND)
    pairs = chains[kept, 1:]
    beyond = topology.neighbours[pairs[:, 1]]
    at_acceptor = np.column_stack([pairs[(beyond >= 0).nonzero()[0]], beyond[beyond >= 0]])
    parts = chains[kept & ~straight], chains[straight].repeat(3, axis=0), at_acceptor
    kind = np.repeat((DONOR_ANGLE, DONOR_LINEAR, ACCEPTOR_ANGLE), [len(part) for part in parts])
    long_link = np.eye(2)[(kind != ACCEPTOR_ANGLE).astype(np.int64)]
    prefactor = np.where(kind == ACCEPTOR_ANGLE, HYDROGEN_BEND / 8, HYDROGEN_BEND)
    bends = listed(
        topology, np.concatenate(parts), kind, prefactor, HYDROGEN_BEND_DECAY * long_link
    )
    bends.harmonics[kind != DONOR_LINEAR] = FADING
    return bends


def list_torsions(topology: Topology) -> PrimitiveList:
    """The dihedrals, then the impropers."""
    element = ELEMENT[topology.numbers]
    shape, factor = shapes(topology), TORSION_AXIS[element]
    _, j, k, _ = topology.dihedrals.T
    axis = topology.cell_of(j, k)
    about_bond = topology.bonded.take(axis)
    whole = TORSION[shape[j], shape[k]] * factor[j] * factor[k]
    proper = np.where(about_bond, whole, CHAIN_TORSION * whole) / np.bincount(axis)[axis]

    atoms = np.concatenate([topology.dihedrals, topology.impropers])
    prefactor = np.concatenate([proper, IMPROPER[element[topology.impropers[:, 1]]]])
    kind = np.full(len(atoms), IMPROPER_FOLD)
    kind[: len(proper)] = np.where(about_bond, OPEN, ABOUT_CHAIN)
    decay = np.zeros((len(atoms), 3))
    decay[: len(proper), 1] = np.where(about_bond, TORSION_DECAY, CHAIN_DECAY)
    decay[len(proper) :, 1] = IMPROPER_DECAY
    return listed(topology, atoms, kind, prefactor, decay)


def shapes(topology: Topology) -> Ints:
    three = np.where(ELEMENT[topology.numbers] == CARBON, TRIGONAL, PYRAMIDAL)
    return np.select([topology.degree > 3, topology.degree < 3], [TETRAHEDRAL, DIVALENT], three)
