"""Distances, bends and torsions with their analytic derivatives.

Each takes the links of its chains, (B, T, k − 1, 3), from one atom to the next. Padding has links
of zero length, so every divisor has a floor.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cross, vecdot, vector_norm

TINY = 1e-12


class Measured(NamedTuple):
    values: Tensor
    """(B, T)"""
    derivatives: Tensor
    """(B, T, k, 3) With respect to each of the k atoms: the non-zeros of Wilson's B matrix."""


def distances(links: Tensor) -> Measured:
    length = vector_norm(links, dim=-1, keepdim=True)
    direction = links / length.clamp(min=TINY)
    return Measured(length[..., 0, 0], torch.cat([-direction, direction], dim=2))


def bends(links: Tensor, axis: Tensor, linear: Tensor) -> Measured:
    """How far each chain is from straight: π minus the angle.

    That has a cusp at 180°. Where `linear` (B, T), the coordinate is instead the change of
    direction from one link to the next along `axis` (B, T, 3), which passes smoothly through zero.
    """
    length = vector_norm(links, dim=-1, keepdim=True).clamp(min=TINY)
    direction = links / length
    first, second = direction.unbind(2)
    kink = second - first
    chord, span = vector_norm(kink, dim=-1), vector_norm(second + first, dim=-1)
    values = torch.where(linear, vecdot(kink, axis), 2 * torch.atan2(chord, span))

    sine = (chord * span / 2).clamp(min=TINY)
    along = torch.where(linear[..., None], axis, kink / sine[..., None])[:, :, None]
    across = (along - vecdot(along, direction)[..., None] * direction) / length
    start, end = across.unbind(2)
    return Measured(values, torch.stack([start, -start - end, end], dim=2))


def torsions(links: Tensor) -> Measured:
    """Dihedral angles in (−π, π], with the sign of IUPAC."""
    first, axis, last = links.unbind(2)
    normals = cross(links[:, :, :2], links[:, :, 1:])
    length = vector_norm(axis, dim=-1).clamp(min=TINY)
    near, far = normals.unbind(2)
    values = torch.atan2(length * vecdot(first, far), vecdot(near, far))

    scale = length[..., None] / vecdot(normals, normals).clamp(min=TINY)
    start, end = (normals * scale[..., None]).unbind(2)
    lever = vecdot(first, axis)[..., None] * start + vecdot(last, axis)[..., None] * end
    lever = lever / length.square()[..., None]
    return Measured(values, torch.stack([-start, start + lever, -end - lever, end], dim=2))


def squared_sines(links: Tensor) -> Tensor:
    """(B, T, k − 2) Of the angles along each chain."""
    squares = vecdot(links, links)
    products = (squares[..., 1:] * squares[..., :-1]).clamp(min=TINY)
    return 1 - vecdot(links[:, :, 1:], links[:, :, :-1]).square() / products
