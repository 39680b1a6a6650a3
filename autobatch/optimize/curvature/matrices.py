"""Functions of symmetric matrices, (B, M, M), from products alone.

`eigh` would wait for a card, and fails there on a large batch.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from autobatch.core.structures import Floats
from autobatch.device.rows import upload

ROUNDS, SQUARINGS = 7, 6
"""Rounds, and squarings in each. They part eigenvalues that differ by 10⁻¹¹ of the largest."""
SIGN_ITERATIONS = 13
"""They find the sign of an eigenvalue down to about 1% of the matrix's norm."""


def lowest_eigenvector(matrices: Tensor, rounds: int = ROUNDS) -> Tensor:
    """(B, M, 1) The lowest eigenvector of each, by the power method."""
    size, shift = matrices.shape[1], 1 + vector_norm(matrices, dim=(1, 2))
    power = torch.diag_embed(shift[:, None].expand(-1, size)) - matrices
    for _ in range(rounds):
        power = power / vector_norm(power, dim=(1, 2), keepdim=True)
        power = torch.linalg.matrix_power(power, 2**SQUARINGS)
    vector = power @ upload(white_noise(size), power.device).mT
    return vector / vector_norm(vector, dim=1, keepdim=True)


def absolute(matrices: Tensor) -> Tensor:
    """Make every eigenvalue positive, by Newton and Schulz's iteration."""
    sign = matrices / vector_norm(matrices, dim=(1, 2), keepdim=True)
    for _ in range(SIGN_ITERATIONS):
        sign = sign.baddbmm(sign @ sign, sign, beta=1.5, alpha=-0.5)
    return sign @ matrices


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def outer(left: Tensor, right: Tensor) -> Tensor:
    return left[..., None] * right[:, None]


def identity_like(matrices: Tensor) -> Tensor:
    return torch.diag_embed(torch.ones_like(matrices[:, 0]))


@lru_cache(maxsize=32)
def white_noise(width: int) -> Floats:
    """Return noise that is the same for every structure, which makes a run repeatable."""
    return np.random.default_rng(0).normal(size=(1, width))
