"""Translations and rotations of a whole structure, which change no energy."""

import numpy as np
from torch import Tensor
from torch.linalg import cross

from autobatch.core.structures import Bools, Floats
from autobatch.optimize.coordinates.wilson import Factor, cholesky

UNHINDERED = 1e-6
"""Å². A motion that moves the fixed coordinates by less, squared and summed, is allowed."""
LEAST_MOMENT = 1e-3
"""u Å². A molecule with less about an axis is linear, and does not turn about it."""


def rigid_part(forces: Tensor, positions: Tensor, real: Tensor) -> Tensor:
    """The projection of forces, (B, N, 3), on translations and rotations."""
    share = real[:, None] / real.sum(dim=1, dtype=forces.dtype)[:, None, None]
    arms = (positions - share @ positions).mul_(real[..., None])
    inertia = (arms.mT @ arms).neg_()
    moments = inertia.diagonal(dim1=1, dim2=2)
    # The floor stands in for the missing moment of a linear molecule or an atom.
    moments.sub_(moments.sum(dim=1, keepdim=True).sub_(1e-8), alpha=1 + 1e-14)
    spin = Factor(cholesky(inertia)).solve(cross(arms, forces).sum(dim=1, keepdim=True))
    return cross(spin, arms).addcmul_(share @ forces, real[..., None])


def rigid_motions(positions: Floats, masses: Floats, free: Bools, periods: Floats) -> Floats:
    """(G, 6, 3R) The rigid motions that move nothing fixed and turn no periodic cell vector, then
    zeros. They are orthonormal in the masses, which are (G, R, 1) with zeros for padding.
    """

    def flat(vectors: Floats) -> Floats:
        return vectors.reshape(*vectors.shape[:2], -1)

    axes = np.eye(3)[:, None]
    centre = (masses * positions).sum(axis=1, keepdims=True) / masses.sum(axis=1, keepdims=True)
    rotations = np.cross(axes, (positions - centre)[:, None])
    translations = np.broadcast_to(axes, rotations.shape)
    motions = np.concatenate([translations, rotations], axis=1) * (masses > 0)[:, None]

    blocked, turned = flat(motions * ~free[:, None]), flat(np.cross(axes, periods[:, None]))
    resistance = blocked @ blocked.mT
    resistance[:, 3:, 3:] += turned @ turned.mT
    costs, mixtures = np.linalg.eigh(resistance)
    allowed = (costs < UNHINDERED)[..., None] * mixtures.mT @ flat(motions * free[:, None])

    moments, principal = np.linalg.eigh(allowed * masses.repeat(3, axis=1).mT @ allowed.mT)
    scale = (moments > LEAST_MOMENT) / np.sqrt(moments.clip(min=LEAST_MOMENT))
    return np.asarray(scale[..., None] * principal.mT @ allowed)
