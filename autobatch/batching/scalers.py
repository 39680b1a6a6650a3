"""Memory scalers: a number per structure that its memory grows with, found in bounded passes."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from autobatch.core.settings import Scaler
from autobatch.core.structures import Floats, Ints, Structure
from autobatch.device.batch import Batch
from autobatch.device.neighbours import LARGE, count_edges

EDGE_BYTES = 65_000
"""About what a network holds per edge. It turns other memory into a scaler's unit."""

_ATOM_BYTES = 100_000
_PAIR_BYTES = 80
_PAIR_SPHERE = 4 / 3 * math.pi * 22.0**3
"""Å³ within which D3 lists a periodic atom's neighbours."""
_EDGES_PER_ATOM = 25


def scalers(
    structures: Sequence[Structure], scaler: Scaler, cutoff: float, device: torch.device
) -> Floats:
    if scaler is Scaler.N_EDGES:
        return count_edges(Batch.of(structures, device), cutoff).astype(np.float64)
    atoms = np.array([len(structure) for structure in structures], np.float64)
    if scaler is Scaler.N_ATOMS:
        return atoms
    return atoms * np.array([1000 * density(structure) for structure in structures])  # per nm³


def density(structure: Structure) -> float:
    """Atoms per Å³. Along an open axis the box is the atoms' extent plus 2 Å."""
    if not structure.periodic:
        return len(structure) / float((np.ptp(structure.positions, axis=0) + 2).prod())
    _, lengths, axes = np.linalg.svd(structure.cell[structure.pbc])
    extents = np.ptp(structure.positions @ axes[len(lengths) :].T, axis=0) + 2
    return len(structure) / float(lengths.prod() * extents.prod())


def units_per_edge(scaler: Scaler, cutoff: float) -> float:
    """How much of a scaler one edge typically accounts for."""
    return {
        Scaler.N_EDGES: 1.0,
        Scaler.N_ATOMS: 1 / _EDGES_PER_ATOM,
        Scaler.N_ATOMS_X_DENSITY: 1000 / (4 / 3 * math.pi * cutoff**3),
    }[scaler]


def least_costs(
    structures: Sequence[Structure], state_bytes: Ints, scaler: Scaler, cutoff: float, d3: bool
) -> Floats:
    """What atoms, pair lists and the optimiser's state take, even without edges, as a scaler."""
    sizes = np.array([len(structure) for structure in structures])
    periodic = np.array([structure.periodic for structure in structures])
    pairs = (sizes - 1.0) * sizes
    for row in np.flatnonzero(periodic | (sizes > LARGE)).tolist():
        pairs[row] = sizes[row] * density(structures[row]) * _PAIR_SPHERE if d3 else 0
    needed = _ATOM_BYTES * sizes + _PAIR_BYTES * pairs + state_bytes
    return np.asarray(needed / EDGE_BYTES * units_per_edge(scaler, cutoff))
