"""Held distances, angles and dihedrals on the device, and the moves that respect them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from autobatch.chem.constraints.internal_coordinates import is_straight, minimum_images
from autobatch.core.structures import Bools, Floats, Structure
from autobatch.device.rows import Rows, padded
from autobatch.optimize.coordinates.primitives import Bends, Distances, Links, Torsions
from autobatch.optimize.coordinates.wilson import cholesky

REGULARISATION = 1e-10
"""Relative to the largest. A combination of constraints that is this weak repeats the others."""
DEPENDENT = 0.02
"""An equation with less than this share of its derivatives outside the others' is redundant."""


@dataclass
class ConstraintEquations(Rows):
    """C equations for each structure; NumPy arrays on the host, and tensors once uploaded."""

    atoms: Any
    """(B, C, 4) A shorter chain repeats its last atom."""
    images: Any
    """(B, C, 3, 3) For each link, the cell vectors that are added to it."""
    length: Any
    """(B, C) Atoms in the chain; zero for padding."""
    axis: Any
    """(B, C, 3) x, y and z in turn for the three equations of a straight angle; else zero."""
    target: Any
    """(B, C) The value to hold, as `primitives` measures it."""
    redundant: Any
    """(B, C) True for those that are only checked, since the others should hold them too."""

    @classmethod
    def of(cls, structures: Sequence[Structure], room: int) -> Self:
        tables = [map(np.array, zip(*_equations(s), strict=True)) for s in structures]
        return cls(*(padded(column, room) for column in zip(*tables, strict=True)))

    def links(self, positions: Tensor, periodic: bool) -> Tensor:
        """(B, C, 3, 3) The vector from each atom of a chain to the next."""
        chains = positions.gather(1, self.atoms.flatten(1)[..., None].expand(-1, -1, 3))
        links = chains.unflatten(1, (-1, 4)).diff(dim=2)
        return (
            links + (self.images.flatten(1, 2) @ positions[:, -3:]).view_as(links)
            if periodic
            else links
        )

    def measure(self, links: Tensor) -> tuple[Tensor, Tensor]:
        """How far each falls short of its target, (B, C), and its derivatives, (B, C, 4, 3)."""
        whole = Links.of(links.permute(0, 3, 2, 1))
        one, two = (Links(*(column[:, :, :k] for column in whole)) for k in (1, 2))
        kinds = Distances(one), Bends(two, self.axis.mT, self.axis.any(dim=2)), Torsions(whole)
        deviation, derivatives = self.target, links.new_zeros(*self.atoms.shape, 3)
        for length, kind in enumerate(kinds, 2):
            chosen = self.length == length
            deviation = deviation - chosen * kind.values
            own = torch.stack(kind.derivatives(), dim=1).permute(0, 3, 1, 2)
            derivatives[:, :, :length] += chosen[..., None, None] * own
        short_way = (deviation + math.pi).remainder(math.tau) - math.pi
        return torch.where(self.length == 4, short_way, deviation), derivatives


def _equations(structure: Structure) -> Iterator[tuple[Any, ...]]:
    for held in structure.fixed_internals:
        length = len(held.atoms)
        atoms = held.atoms + held.atoms[-1:] * (4 - length)
        images = np.zeros((3, 3))
        images[: length - 1] = minimum_images(structure, held.atoms)
        if is_straight(held):
            yield from ((atoms, images, length, axis, 0.0, False) for axis in np.eye(3))
        else:
            target = math.pi - held.value if length == 3 else float(held.value)
            yield atoms, images, length, np.zeros(3), target, False


def dependent(jacobian: Floats) -> Bools:
    """(C,) Which of one structure's equations, (C, 3R), all but follow from the others.

    The angles of a flat ring do, and so do its dihedrals. What little they add changes abruptly
    with the geometry, which stalls the steps and spoils the curvature.
    """
    from scipy.linalg import qr

    directions = jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True).clip(min=1e-12)
    upper, order = qr(directions.T, mode="r", pivoting=True)
    return ~np.isin(np.arange(len(order)), order[: (abs(upper.diagonal()) > DEPENDENT).sum()])


class IdentityProjector:
    """What `Projector` does when nothing is held."""

    def project(self, move: Tensor) -> Tensor:
        return move

    def correct(self, move: Tensor, slack: Tensor | float) -> Tensor:
        return move


class Projector(IdentityProjector):
    """The equations to first order about one geometry. Moves have 3R numbers in any shape."""

    def __init__(self, deviation: Tensor, jacobian: Tensor, inverse_metric: Tensor) -> None:
        """Take the Jacobian J, (B, C, 3R), and J P⁻¹ for the metric P of the moves."""
        self.deviation, self.jacobian, self.inverse_metric = deviation, jacobian, inverse_metric
        gram = jacobian @ inverse_metric.mT
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal.add_(REGULARISATION * diagonal.amax(dim=1, keepdim=True) + 1e-14)
        self.lower = cholesky(gram)

    def project(self, move: Tensor) -> Tensor:
        """The nearest move that changes no held value."""
        return self.correct(move, self.deviation)

    def correct(self, move: Tensor, slack: Tensor | float) -> Tensor:
        """The nearest move after which the values fall short of their targets by `slack`."""
        missing = (self.deviation - slack)[..., None] - self.jacobian @ move.flatten(1)[..., None]
        half = solve_triangular(self.lower, missing, upper=False)
        multipliers = solve_triangular(self.lower.mT, half, upper=True)
        return move + (self.inverse_metric.mT @ multipliers).view(move.shape)
