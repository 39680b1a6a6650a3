"""The model Hessian: a force constant for each coordinate, from its atoms and its lengths."""

from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from autobatch.optimize.topology import Topology, all_pairs
from autobatch.structures import Floats, Ints

CARTESIAN = 0.002
"""eV/Å². Keeps the model positive definite where nothing else resists."""


class Springs(NamedTuple):
    """T coordinates of k atoms each, with K = stiffness · exp(−Σ decay · (length − covalent))."""

    atoms: Ints
    """(T, k)"""
    stiffness: Floats
    """(T,) eV/Å² or eV/rad²."""
    covalent: Floats
    """(T, k − 1) Å, the sum of the covalent radii along each link of the chain."""
    decay: Floats
    """(T, k − 1) 1/Å."""


def springs(numbers: Ints, atoms: Ints, stiffness: Floats, decay: Floats) -> Springs:
    radii = covalent_radii[numbers][atoms]
    return Springs(atoms, stiffness, radii[:, 1:] + radii[:, :-1], decay)


def pair_springs(numbers: Ints, topology: Topology) -> Springs:
    atoms = all_pairs(len(numbers))
    i, j = atoms.T
    polar = np.isin(numbers, (7, 8, 9))
    donor = (numbers == 1) & topology.bonded[:, polar].any(axis=1)
    kind = np.full(topology.bonded.shape, 3)
    kind[(donor[:, None] & polar) | (polar[:, None] & donor)] = 4
    for k, t in ((2, topology.dihedrals), (1, topology.angles), (1, topology.linear)):
        kind[t[:, 0], t[:, -1]] = kind[t[:, -1], t[:, 0]] = k
    kind[topology.bonded] = 0
    table = np.array([[33, 3.67], [1, 2.5], [1, 2.5], [2.5, 2.5], [10, 2.5]])[kind[i, j]]
    return springs(numbers, atoms, table[:, 0], table[:, 1:])


def bend_springs(numbers: Ints, topology: Topology) -> Springs:
    atoms = np.concatenate([topology.angles, topology.linear.repeat(3, axis=0)])
    hydrogens = (numbers[atoms] == 1).sum(axis=1)
    stiffness = np.array([4.0, 3.0, 2.7, 2.0])[hydrogens]
    stiffness[len(topology.angles) :] = 1.5
    return springs(numbers, atoms, stiffness, np.full((len(atoms), 2), 0.8))


def torsion_springs(numbers: Ints, topology: Topology) -> Springs:
    atoms = np.concatenate([topology.dihedrals, topology.impropers])
    stiffness = np.full(len(atoms), 0.12)
    decay = np.tile([0.0, 10.0, 0.0], (len(atoms), 1))
    decay[len(topology.dihedrals) :] = 0
    return springs(numbers, atoms, stiffness, decay)
