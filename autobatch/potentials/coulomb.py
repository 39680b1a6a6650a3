"""The Coulomb energy of point charges: over all pairs in molecules, by Ewald's sum in crystals."""

from math import sqrt

import numpy as np
import torch
from torch import Tensor

from autobatch.device import kernels
from autobatch.device.batch import Batch, Prediction
from autobatch.device.neighbours import all_pairs, find_edges
from autobatch.potentials.loading import stresses_from, sum_by


def coulomb(batch: Batch, charges: Tensor, constant: float) -> Prediction:
    """`charges` are (A,) float64, and `constant` is in eV Å. The energies can be differentiated
    with respect to the charges; the forces and stresses are those at fixed charges."""
    if not batch.periodic.any():
        return _over_pairs(batch, charges, constant)
    whole = Prediction.unknown(batch)
    # Crystals that shared a call would share a mesh, and so depend on one another.
    for rows in filter(len, [np.flatnonzero(~batch.periodic), *np.argwhere(batch.periodic)]):
        term = _on_a_mesh if batch.periodic[rows[0]] else _over_pairs
        whole.fill(batch, rows, term(batch.select(rows), charges[batch.atoms_of(rows)], constant))
    return whole


def _over_pairs(molecules: Batch, charges: Tensor, constant: float) -> Prediction:
    pairs = all_pairs(molecules)
    vectors = pairs.vectors()
    squares = vectors.square().sum(1)
    shares = charges.index_select(0, pairs.receivers) * (constant * squares.rsqrt())
    potentials = sum_by(pairs.senders, shares, len(charges))
    fields = sum_by(pairs.senders, (shares.detach() / -squares)[:, None] * vectors, len(charges))
    energies = sum_by(molecules.owner, charges * potentials / 2, len(molecules))
    return Prediction(energies, charges.detach()[:, None] * fields)


def _on_a_mesh(crystal: Batch, charges: Tensor, constant: float) -> Prediction:
    """Particle-mesh Ewald, with the mesh and the accuracy that orb-models trains with."""
    ewald = kernels.alchemiops("torch.interactions.electrostatics")
    sizes = ewald.estimate_pme_parameters(crystal.positions, crystal.cell, accuracy=1e-6)
    near = find_edges(crystal, float(sizes.real_space_cutoff))
    with kernels.on(crystal.device):
        energies, forces, virial = ewald.particle_mesh_ewald(
            near.batch.positions,
            charges * sqrt(constant),
            crystal.cell,
            alpha=sizes.alpha,
            mesh_dimensions=tuple(sizes.mesh_dimensions),
            batch_idx=crystal.owner.int(),
            neighbor_list=torch.stack([near.senders, near.receivers]).int(),
            neighbor_ptr=near.starts().int(),
            neighbor_shifts=near.shifts,
            compute_forces=True,
            compute_virial=True,
            hybrid_forces=True,
        )
    stresses = stresses_from(crystal, -virial.detach()) if crystal.strained.any() else None
    return Prediction(energies.sum()[None], forces.detach(), stresses=stresses)
