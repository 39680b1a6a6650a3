"""The geometries that a structure may take: fixed atoms, held values, and its cell."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cross, vecdot, vector_norm

from autobatch.chem.constraints.internal_coordinates import is_straight, minimum_images
from autobatch.core.structures import Bools, Floats, Structure
from autobatch.device.rows import Rows, finite_rows, padded
from autobatch.optimize.coordinates.primitives import (
    Bends,
    Distances,
    Links,
    PrimitiveKind,
    Torsions,
)
from autobatch.optimize.coordinates.wilson import Factor, cholesky

STRAIN_PER_RADIUS = 0.25
"""1/Å. The strain that counts as a step of unit length."""
DENSEST = 1.5
"""Å³ for each atom, a quarter of diamond's."""
MAX_SWELLING = 30.0
"""Times the starting volume. A cell that grows more is being pulled apart."""

REGULARISATION = 1e-10
"""The share of the largest at which a combination of constraints only repeats the others."""
DEPENDENT = 0.02
"""An equation with less than this share of its derivatives outside the others' is redundant."""

RESTORING_ITERATIONS = 3
MAX_CORRECTION = 0.3
"""Å. Nearly dependent constraints can ask for far more than their first order is good for."""


def scale_for(atoms: Any) -> Any:
    """Å of move for each unit of strain."""
    return 1.5 * atoms**0.5


@dataclass
class Lattice(Rows):
    """A periodic cell as three more rows after the atoms. In positions they are its vectors. In a
    move they are a strain, which carries the atoms along, and in forces the stress that goes with
    it. Both are scaled to be about as stiff as an atom."""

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
        if not periodic:
            return links
        return links + (self.images.flatten(1, 2) @ positions[:, -3:]).view_as(links)

    def measure(self, links: Tensor) -> tuple[Tensor, Tensor]:
        """How far each falls short of its target, (B, C), and its derivatives, (B, C, 4, 3)."""
        whole = Links.of(links.permute(0, 3, 2, 1))
        one, two = (Links(*(column[:, :, :k] for column in whole)) for k in (1, 2))
        bends = Bends(two, self.axis.mT, self.axis.any(dim=2))
        kinds: list[PrimitiveKind] = [Distances(one), bends, Torsions(whole)]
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


class Projector:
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
        multipliers = Factor(self.lower).solve_columns(missing)
        return move + (self.inverse_metric.mT @ multipliers).view(move.shape)


@dataclass
class DegreesOfFreedom(Rows):
    """Geometries, moves and forces are (B, R, 3): the padded atoms, then any cell."""

    free: Tensor
    """(B, R, 3) False for padding and for what is fixed."""
    lattice: Lattice | None = None
    constraints: ConstraintEquations | None = None

    def moved(self, positions: Tensor, move: Tensor) -> Tensor:
        if self.lattice is None:
            return positions + move
        return self.lattice.moved(positions, move * self.free)

    def between(self, start: Tensor, end: Tensor) -> Tensor:
        return end - start if self.lattice is None else self.lattice.between(start, end)

    def safeguarded(self, start: Tensor, end: Tensor, finite: Tensor | None = None) -> Tensor:
        """`end`, but for the rows that are not `finite` there and the fixed coordinates."""
        finite = (finite_rows(end) if finite is None else finite)[:, None, None]
        return torch.where(self.free & finite if self.lattice is None else finite, end, start)

    def on_atoms(self, vectors: Tensor) -> Tensor:
        return vectors if self.lattice is None else vectors[:, :-3]

    def projected_forces(self, positions: Tensor, forces: Tensor) -> Tensor:
        """The forces that no constraint takes up."""
        forces = forces * self.free
        return forces if self.constraints is None else self.projector(positions).project(forces)

    @property
    def enforced(self) -> Tensor:
        """(B, C) False for the held values that are only checked."""
        assert self.constraints is not None
        return ~self.constraints.redundant

    def deviation(self, positions: Tensor) -> Tensor:
        """(B, C) What each held value lacks of its target."""
        assert self.constraints is not None
        links = self.constraints.links(positions, self.lattice is not None)
        return self.constraints.measure(links)[0]

    def projector(
        self, positions: Tensor, inverse_metric: Callable[[Tensor], Tensor] = lambda rows: rows
    ) -> Projector:
        """`inverse_metric` applies the inverse of the moves' metric to each row of (B, C, 3R)."""
        assert self.constraints is not None
        links = self.constraints.links(positions, self.lattice is not None)
        deviation, derivatives = self.constraints.measure(links)
        jacobian = positions.new_zeros(*deviation.shape, *positions.shape[1:])
        atoms = self.constraints.atoms[..., None].expand_as(derivatives)
        jacobian.scatter_add_(2, atoms, derivatives)
        if self.lattice is not None:
            jacobian[:, :, -3:] = self.lattice.virials(links, derivatives).unflatten(2, (3, 3))
        jacobian = (jacobian * self.free[:, None]).flatten(2) * self.enforced[..., None]
        return Projector(deviation * self.enforced, jacobian, inverse_metric(jacobian))

    def restored(self, positions: Tensor, slack: Tensor | float) -> Tensor:
        """The nearest geometry whose held values fall short by just `slack`, by Newton's method."""
        for _ in range(RESTORING_ITERATIONS if self.constraints is not None else 0):
            move = self.projector(positions).correct(torch.zeros_like(positions), slack)
            share = (MAX_CORRECTION / largest_norm(move)).clamp(max=1.0)
            positions = self.moved(positions, share[:, None, None] * move)
        return positions


def largest_norm(vectors: Tensor) -> Tensor:
    """(B,) The length of the longest of each structure's vectors, (B, R, 3)."""
    return vector_norm(vectors, dim=-1).amax(dim=1)
