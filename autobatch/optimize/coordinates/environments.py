"""Corrections to the force constants for the chemical environment of each coordinate's atoms.

A small graph network describes each atom by what lies within two bonds of it, and gives each chain
a few bounded factors. It sees no geometry, so it runs only when the coordinates are built.
`benchmarks.fitting` fits its weights, by passing tensors through the same functions.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from ase.data import atomic_numbers, covalent_radii

from autobatch.optimize.coordinates import model_hessian as model
from autobatch.optimize.coordinates.tables import PrimitiveList, Primitives
from autobatch.optimize.coordinates.topology import Topology

WEIGHTS = Path(__file__).with_name("environments.npz")
FITTED = ("H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Se", "Br", "I")
SPECIES = np.full(len(covalent_radii), -1)
"""Each atomic number's place among the fitted elements."""
SPECIES[[atomic_numbers[symbol] for symbol in FITTED]] = range(len(FITTED))
MAX_FITTED_BONDS = np.array([1, 3, 4, 4, 2, 1, 4, 4, 4, 1, 2, 1, 1])
"""The most bonds that each had in the fit. A chain with any other atom keeps the simple model."""
RING_SIZES = (3, 4, 5, 6)
FEATURES = len(FITTED) + 4 + len(RING_SIZES)

BETWEEN_FRAGMENTS = model.HYDROGEN_BOND + 1
"""One more kind of pair, for the contacts of different molecules."""
USUAL_STRETCH = {
    "pairs": np.array([-0.05, 1.0, 1.7, 1.8, 1.2, 1.8]),
    "bends": np.array([0.0, -0.15, 1.1, 1.1, 1.1]),
    "torsions": np.array([0.0, -0.05, -0.05, 1.5, -0.05]),
}
"""Å, by kind. A corrected decay leaves the force constant as it is at this stretch."""
BOUNDS = np.array([3.0, 1.5, 1.5, 1.5, 1.5])
"""The bounds on the logarithms of the factors for prefactor and decay, and on the harmonics."""

type Weights = Mapping[str, Any]


class Environments(NamedTuple):
    """The network's input for G molecules."""

    features: Any
    """(G, N, ·) One for an atom's element, for its number of bonds and for each size of ring."""
    bonded: Any
    """(G, N, N) The bond matrix, as numbers."""
    known: Any
    """(G N,) Whether the fit has met such an atom."""
    kinds: tuple[Any, Any, Any]
    """The kind of each pair, bend and torsion."""

    @classmethod
    def of(cls, topology: Topology, relations: model.Relations, primitives: Primitives) -> Self:
        species, degree = SPECIES[topology.numbers], topology.degree
        known = (species >= 0) & (degree > 0) & (degree <= MAX_FITTED_BONDS[species])
        atoms, features = np.flatnonzero(known), np.zeros((len(species), FEATURES), np.float32)
        features[atoms, species[atoms]] = features[atoms, len(FITTED) - 1 + degree[atoms]] = 1

        sizes, (_, j, k, _) = ring_sizes(topology, relations), topology.dihedrals.T
        axis, closed = topology.cell_of(j, k), sizes > 0
        ring = FEATURES - len(RING_SIZES) - RING_SIZES[0] + sizes[closed]
        features[j[closed], ring] = features[k[closed], ring] = 1
        smallest = np.zeros(relations.size, np.uint8)
        smallest[axis[closed]] = model.IN_SIX_RING
        smallest[axis[closed & (sizes < 6)]] = model.IN_SMALL_RING
        pairs, bends, torsions = (chains.kind.copy() for chains in primitives[:3])
        torsions[: len(axis)] += smallest[axis] * (torsions[: len(axis)] == model.OPEN)
        pairs[(primitives.contact > 0) & (pairs == model.CONTACT)] = BETWEEN_FRAGMENTS
        features = features.reshape(*topology.real.shape, -1)
        return cls(features, topology.bonded.astype(np.float32), known, (pairs, bends, torsions))


def ring_sizes(topology: Topology, relations: model.Relations) -> np.ndarray:
    """For each dihedral, the size of the ring that it lies in, if that is up to six; else zero."""
    i, j, k, last = topology.dihedrals.T
    ends = topology.cell_of(np.minimum(i, last), np.maximum(i, last))
    relation, bonded = relations[ends], topology.bonded.ravel()
    three = bonded[topology.cell_of(i, k)] | bonded[topology.cell_of(j, last)]
    two_ways = np.bincount(ends)[ends] > 1
    closes = three, relation == model.BOND, relation == model.ACROSS_ANGLE, two_ways
    return np.select(closes, RING_SIZES)


@cache
def fitted_weights() -> Weights:
    with np.load(WEIGHTS) as stored:
        return {k: v.astype(np.float64 if "output" in k else np.float32) for k, v in stored.items()}


def corrected(
    primitives: Primitives,
    environments: Environments,
    weights: Weights,
    xp: ModuleType = np,
    reacts: bool = False,
) -> Primitives:
    """Apply the network to the force constants. `xp` is the library of the arrays.

    The network is in float32 up to its output layer. Those products are taken molecule by molecule,
    so that not even their rounding depends on the others.
    """
    atoms = environments.features @ weights["features"]
    for own, bonded in zip(weights["own"], weights["bonded"], strict=True):
        atoms = atoms + (atoms @ own + environments.bonded @ atoms @ bonded).clip(min=0)

    lists, factors = [], []
    for name, chains, kind in zip(USUAL_STRETCH, primitives[:3], environments.kinds, strict=True):
        bounds = xp.asarray(BOUNDS[: weights[f"{name}.offset"].shape[1]])
        raw = outputs(atoms, chains, kind, weights, name)
        known = environments.known.take(chains.atoms.T).all(0)
        factors.append(xp.tanh(raw * known[:, None]) * bounds)
        if reacts:  # Far from the fitted lengths, a steeper decay makes absurd constants.
            factors[-1][:, 1] = factors[-1][:, 1].clip(max=0)
        lists.append(scaled(chains, factors[-1], xp.asarray(USUAL_STRETCH[name]).take(kind), xp))
    pairs, bends, torsions = lists
    # The components of a linear bend are no angles.
    bent = bends.harmonics + factors[1][:, 2:] * ~primitives.linear[:, None]
    return primitives._replace(
        pairs=pairs,
        bends=bends._replace(harmonics=bent),
        torsions=torsions._replace(harmonics=factors[2][:, 2:]),
        contact=primitives.contact * xp.exp(2 * factors[0][:, 2]),
    )


def outputs(atoms: Any, chains: PrimitiveList, kind: Any, weights: Weights, name: str) -> Any:
    """One hidden layer for each kind of chain, which is the same read from either end."""
    kinds, width = weights[f"{name}.bias"].shape
    first, *inner, last = chains.atoms.T * kinds + kind
    ends = (atoms @ weights[f"{name}.ends"] + weights[f"{name}.bias"].ravel()).reshape(-1, width)
    hidden = rows_of(ends, first)
    hidden += rows_of(ends, last)
    if inner:
        middle = (atoms @ weights[f"{name}.middle"]).reshape(-1, width)
        for place in inner:
            hidden += rows_of(middle, place)
    return hidden.clip(min=0) @ weights[f"{name}.output"] + rows_of(weights[f"{name}.offset"], kind)


def rows_of(table: Any, rows: Any) -> Any:
    """`table[rows]`, which NumPy does several times faster under this name."""
    return table.take(rows, axis=0) if isinstance(table, np.ndarray) else table[rows]


def scaled(chains: PrimitiveList, factors: Any, usual: Any, xp: ModuleType) -> PrimitiveList:
    decay = chains.decay * xp.exp(factors[:, 1:2])
    steeper = sum((decay - chains.decay).T)
    prefactor = chains.prefactor * xp.exp(factors[:, 0] + steeper * usual)
    return chains._replace(prefactor=prefactor, decay=decay)
