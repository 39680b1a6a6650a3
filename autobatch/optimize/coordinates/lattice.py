"""A periodic cell as three more rows after the atoms of every (B, R, 3) array.

In positions they are the cell vectors. In a move they are a strain, which carries the atoms along,
and in forces the stress that goes with it. Both are scaled to be about as stiff as an atom.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.linalg import cross, vecdot, vector_norm

from autobatch.device.rows import Rows

STRAIN_PER_RADIUS = 0.25
"""1/Å. The strain that counts as a step of unit length."""
DENSEST = 1.5
"""Å³ for each atom, a quarter of diamond's."""
MAX_SWELLING = 30.0
"""Times the starting volume. A cell that grows more is being pulled apart."""


def scale_for(atoms: Any) -> Any:
    """Å of move for each unit of strain."""
    return 1.5 * atoms**0.5


@dataclass
class Lattice(Rows):
    atoms: Tensor
    """(B,) How many, as a float."""
    pressure: Tensor
    """(B,) eV/Å³; zero where the cell is fixed."""
    first_volume: Tensor

    @property
    def scale(self) -> Tensor:
        return scale_for(self.atoms)[:, None, None]

    @property
    def reach(self) -> Tensor:
        """(B, 1) How many trust radii a row of the cell may move in a step."""
        return STRAIN_PER_RADIUS * self.scale[:, 0]

    def moved(self, positions: Tensor, move: Tensor) -> Tensor:
        shifted = torch.cat([positions[:, :-3] + move[:, :-3], positions[:, -3:]], dim=1)
        return shifted + shifted @ (symmetric(move[:, -3:]) / self.scale)

    def between(self, start: Tensor, end: Tensor) -> Tensor:
        """The move that leads from one geometry to the other."""
        change = end[:, -3:] - start[:, -3:]
        unstrained = end - end @ (inverse(end[:, -3:]) @ change)
        strain = symmetric(inverse(start[:, -3:]) @ change)
        return torch.cat([(unstrained - start)[:, :-3], strain * self.scale], dim=1)

    def virials(self, links: Tensor, derivatives: Tensor) -> Tensor:
        """(B, T, 9) How T chains change with the cell's rows, from how they do with their atoms."""
        outer = (links.cumsum(dim=2)[..., None] * derivatives[:, :, 1:, None]).sum(dim=2)
        return symmetric(outer).flatten(2) / self.scale

    def under_pressure(
        self, positions: Tensor, energies: Tensor, forces: Tensor, stresses: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The enthalpies, and the forces with those on the cell filled in."""
        size = volume(positions)
        excess = symmetric(stresses) + torch.diag_embed(self.pressure[:, None].expand(-1, 3))
        on_cell = -size[:, None, None] * excess / self.scale
        return energies + self.pressure * size, torch.cat([forces[:, :-3], on_cell], dim=1)

    def residual_stress(self, forces: Tensor) -> Tensor:
        """(B,) eV. The largest row of the excess stress times the volume of one atom."""
        return vector_norm(forces[:, -3:] * self.scale, dim=2).amax(dim=1) / self.atoms

    def absurd(self, positions: Tensor) -> Tensor:
        size, first = volume(positions), self.first_volume
        crushed = (size < DENSEST * self.atoms) & (size < 0.999 * first)
        return crushed | (size > MAX_SWELLING * first)


def symmetric(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mT) / 2


def volume(positions: Tensor) -> Tensor:
    a, b, c = positions[:, -3:].unbind(1)
    return vecdot(a, cross(b, c)).abs()


def inverse(cell: Tensor) -> Tensor:
    reciprocal = cross(cell.roll(-1, dims=1), cell.roll(-2, dims=1))
    return reciprocal.mT / vecdot(cell[:, 0], reciprocal[:, 0])[:, None, None]
