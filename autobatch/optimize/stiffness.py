"""The model Hessian: a force constant for each coordinate, from its atoms and its lengths.

The form is Fischer and Almlöf's, an exponential in each length's excess over the covalent radii.
The constants are rounded from a fit to GFN2-xTB Hessians, which docs/optimiser.md describes.
Stiffnesses are in eV/Å² or eV/rad², and decays in 1/Å.
"""

from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from autobatch.optimize.topology import Topology, all_pairs
from autobatch.structures import Floats, Ints

CARTESIAN = 0.002
"""Keeps the model positive definite where nothing else resists."""
GRIP = 0.3
"""The share of its contacts with other fragments that holds an atom in every direction."""

HYDROGEN, CARBON, NITROGEN, OXYGEN, HEAVY, IONIC = range(6)
ELEMENT = np.full(len(covalent_radii), HEAVY)
ELEMENT[[1, 5, 6, 7, 8, 9]] = HYDROGEN, CARBON, CARBON, NITROGEN, OXYGEN, OXYGEN
ELEMENT[[3, 11, 12, 19, 20, 37, 38, 55, 56]] = IONIC

# Factors by ELEMENT.
BOND_END = np.array([1.0, 0.92, 1.03, 1.2, 0.6, 0.12])
BEND_END = np.array([0.8, 0.9, 1.1, 1.25, 0.6, 0.15])
BEND_CENTRE = np.array([1.0, 1.25, 1.0, 0.95, 0.75, 0.15])
TORSION_AXIS = np.array([1.0, 1.0, 1.0, 1.0, 1.0, 0.15])

BOND, ACROSS_ANGLE, ACROSS_DIHEDRAL, CONTACT, HYDROGEN_BOND = range(5)
PAIR = np.array([[21, 33, 33], [12, 8, 11], [0.45, 0.15, 1.6], [42, 16, 87], [26, 26, 26]])
"""By the kind of pair, and by how many of the two atoms are hydrogen."""
PAIR_DECAY = np.array([5.1, 1.2, 1.15, 3.6, 3.35])

TETRAHEDRAL, TRIGONAL, PYRAMIDAL, DIVALENT = range(4)
BEND = np.array([2.9, 2.0, 2.8, 4.2])
"""By the shape of the centre."""
BEND_DECAY = 0.9
LINEAR_BEND = 1.35

TORSION = np.array(
    [
        [0.26, 0.045, 0.15, 0.17],
        [0.045, 0.47, 0.34, 0.47],
        [0.15, 0.34, 0.56, 0.72],
        [0.17, 0.47, 0.72, 0.45],
    ]
)
"""For all the dihedrals about a bond together, by the shapes of its two atoms."""
TORSION_DECAY = 9.0
CHAIN_TORSION, CHAIN_DECAY = 25.0, 2.0
"""About a linear chain, as multiples of the above: stiff for an allene, loose for an alkyne."""
IMPROPER = np.array([0.1, 0.09, 0.035, 0.035, 0.15, 0.02])
"""By the ELEMENT of the centre."""
IMPROPER_DECAY = 14.0


class Springs(NamedTuple):
    """T coordinates of k atoms each, with K = stiffness · exp(−Σ decay · (length − covalent))."""

    atoms: Ints
    """(T, k)"""
    stiffness: Floats
    """(T,)"""
    covalent: Floats
    """(T, k − 1) Å, the sum of the covalent radii along each link of the chain."""
    decay: Floats
    """(T, k − 1)"""

    @classmethod
    def of(cls, numbers: Ints, atoms: Ints, stiffness: Floats, decay: Floats) -> "Springs":
        radii = covalent_radii[numbers][atoms]
        return cls(atoms, stiffness, radii[:, 1:] + radii[:, :-1], decay)


def pair_springs(numbers: Ints, topology: Topology) -> Springs:
    element, atoms = ELEMENT[numbers], all_pairs(len(numbers))
    i, j = atoms.T
    kind = pair_kinds(element, topology)[i, j]
    hydrogen, end = (element == HYDROGEN).astype(np.int64), BOND_END[element]
    stiffness = PAIR[kind, hydrogen[i] + hydrogen[j]] * np.where(kind == BOND, end[i] * end[j], 1.0)
    return Springs.of(numbers, atoms, stiffness, PAIR_DECAY[kind, None])


def pair_kinds(element: Ints, topology: Topology) -> Ints:
    """(N, N) The closest relation between each two atoms."""
    polar = (element == NITROGEN) | (element == OXYGEN)
    attracted = ((element == HYDROGEN) & (topology.bonded @ polar))[:, None] & polar
    kinds = np.where(attracted | attracted.T, HYDROGEN_BOND, CONTACT)
    for kind, chains in (ACROSS_DIHEDRAL, topology.dihedrals), (ACROSS_ANGLE, topology.angles):
        kinds[chains[:, 0], chains[:, -1]] = kinds[chains[:, -1], chains[:, 0]] = kind
    kinds[topology.bonded] = BOND
    return kinds


def bend_springs(numbers: Ints, topology: Topology) -> Springs:
    """The angles, then three components for each linear bend."""
    element = ELEMENT[numbers]
    atoms = np.concatenate([topology.angles, topology.linear.repeat(3, axis=0)])
    i, j, k = atoms.T
    end, centre = BEND_END[element], BEND_CENTRE[element] * BEND[shapes(element, topology)]
    stiffness = end[i] * centre[j] * end[k]
    stiffness[len(topology.angles) :] = LINEAR_BEND
    return Springs.of(numbers, atoms, stiffness, np.full((len(atoms), 2), BEND_DECAY))


def torsion_springs(numbers: Ints, topology: Topology) -> Springs:
    """The dihedrals, then the impropers."""
    element = ELEMENT[numbers]
    shape, factor = shapes(element, topology), TORSION_AXIS[element]
    _, j, k, _ = topology.dihedrals.T
    axis, about_bond = j * len(numbers) + k, topology.bonded[j, k]
    whole = TORSION[shape[j], shape[k]] * factor[j] * factor[k]
    proper = np.where(about_bond, whole, CHAIN_TORSION * whole) / np.bincount(axis)[axis]

    atoms = np.concatenate([topology.dihedrals, topology.impropers])
    stiffness = np.concatenate([proper, IMPROPER[element[topology.impropers[:, 1]]]])
    decay = np.zeros((len(atoms), 3))
    decay[: len(proper), 1] = np.where(about_bond, TORSION_DECAY, CHAIN_DECAY)
    decay[len(proper) :, 1] = IMPROPER_DECAY
    return Springs.of(numbers, atoms, stiffness, decay)


def shapes(element: Ints, topology: Topology) -> Ints:
    three = np.where(element == CARBON, TRIGONAL, PYRAMIDAL)
    return np.where(
        topology.degree > 3, TETRAHEDRAL, np.where(topology.degree < 3, DIVALENT, three)
    )
