"""What L-BFGS asks of a set of Q generalised coordinates, and the plainest such set."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from autobatch.optimize.lbfgs import History
from autobatch.optimize.rows import Rows

TYPICAL_STIFFNESS = 70.0
"""eV/Å², for a Cartesian step with no history."""
SOFTEST = 0.05
"""eV/Å². Cartesians have no model, so only a direction about this flat is damped."""


class Arrival(NamedTuple):
    positions: Tensor
    """(B, N, 3)"""
    astray: Tensor
    """(B,) True where the step could not be followed, and a short straight one took its place."""
    outgrown: Tensor
    """(B,) True where the coordinates no longer suit the geometry."""


class Tangent(ABC):
    """The coordinates around one geometry. Vectors are (B, Q)."""

    values: Tensor
    stiffness: Tensor | float
    """The model Hessian, which is diagonal."""

    @abstractmethod
    def since(self, values: Tensor) -> Tensor:
        """The step that leads here from `values`."""

    @abstractmethod
    def gradient(self, forces: Tensor) -> Tensor:
        """The energy's gradient in these coordinates, from forces (B, N, 3)."""

    @abstractmethod
    def compliance(self, vector: Tensor, history: History) -> Tensor:
        """The inverse Hessian that L-BFGS starts from, times a vector."""

    @abstractmethod
    def reachable(self, step: Tensor) -> Tensor:
        """The part of a step that the atoms can follow from here."""

    @abstractmethod
    def length(self, step: Tensor) -> Tensor:
        """(B,) The size of a step, as the trust radius counts it."""

    @abstractmethod
    def follow(self, step: Tensor) -> Arrival: ...


@dataclass
class Chart(Rows, ABC):
    """The coordinates of each structure in a bucket."""

    free: Tensor
    """(B, N, 3) False for padding and for what the input fixes."""

    @property
    @abstractmethod
    def width(self) -> int:
        """Q"""

    @abstractmethod
    def at(self, positions: Tensor) -> Tangent: ...


@dataclass
class Cartesians(Chart):
    @property
    def width(self) -> int:
        return 3 * self.free.shape[1]

    def at(self, positions: Tensor) -> Tangent:
        return CartesianTangent(positions.flatten(1), self.free)


@dataclass
class CartesianTangent(Tangent):
    values: Tensor
    free: Tensor
    stiffness: float = SOFTEST

    def since(self, values: Tensor) -> Tensor:
        return self.values - values

    def gradient(self, forces: Tensor) -> Tensor:
        return -forces.flatten(1)

    def compliance(self, vector: Tensor, history: History) -> Tensor:
        s, y = history.steps[:, -1], history.responses[:, -1]
        return vector * (vecdot(s, y) / vecdot(y, y)).nan_to_num(1 / TYPICAL_STIFFNESS)[:, None]

    def reachable(self, step: Tensor) -> Tensor:
        return step

    def length(self, step: Tensor) -> Tensor:
        return 2 * largest_norm(step.view_as(self.free))  # Two atoms may move towards each other.

    def follow(self, step: Tensor) -> Arrival:
        positions = (self.values + step).view_as(self.free)
        never = torch.zeros_like(self.free[:, 0, 0])
        return Arrival(positions, never, never)


def largest_norm(vectors: Tensor) -> Tensor:
    """(B,) from (B, N, 3)."""
    return vector_norm(vectors, dim=-1).amax(dim=1)
