"""The lowest frequency of converged structures, by Davidson's method on differences of forces.

Each evaluation displaces along one direction and gives the Hessian H times it. The directions are
orthonormal in the model Hessian P, so that an error of the differences is as small beside a soft
mode as beside a stiff one. Directions and products are flat, (B, 3R).

These differences are one-sided, and anharmonicity can give a soft mode the wrong sign. So the mode
that they find is displaced to both sides, and only that central difference is reported.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from ase import units
from torch import Tensor
from torch.linalg import solve_triangular, vecdot, vector_norm
from torch.nn.functional import normalize

from autobatch.core.results import NOISE
from autobatch.core.structures import Floats
from autobatch.device.rows import Rows, finite_rows, upload, where_rows
from autobatch.optimize.coordinates.lattice import symmetric
from autobatch.optimize.coordinates.system import CoordinateSystem, Linearisation
from autobatch.optimize.coordinates.wilson import cholesky
from autobatch.optimize.steps.iterate import Iterate

WAVENUMBERS = units._hbar * 1e10 / (units._e * units._amu) ** 0.5 / units.invcm
"""cm⁻¹ for a curvature of 1 eV/Å² per atomic mass unit."""
LEAST_CURVATURE = (NOISE / WAVENUMBERS) ** 2
"""eV/Å² per atomic mass unit. A smaller one is noise."""
DOUBTFUL_CURVATURE = (100 / WAVENUMBERS) ** 2
"""A smaller one may have the wrong sign in a molecule of so few atoms that its directions run out,
since each then has much of a stretch in it."""

KRYLOV_STEPS = 12
"""Steps from a random start, in which a direction that curves down stands out from all others."""
MOST_DISPLACEMENTS = 64
TOLERANCE, LOOSE_TOLERANCE = 0.003, 0.1
"""The estimated error of the curvature at which the search ends, relative to it or to the noise.
The second is for when only its sign is wanted."""
EXHAUSTED = 1e-4
"""The share of a new direction that must lie outside those already taken."""

STIFFEST = 1e3
"""eV/Å² per atomic mass unit, above any bond's. Stands in for the directions still to come."""

SQUARINGS = 7, 6
"""Rounds, and squarings in each. They part eigenvalues that differ by 10⁻¹¹ of the largest."""

DISPLACEMENT_LENGTH = 0.02
"""Å or rad."""
DISPLACEMENT_STRAIN = 0.03
"""√eV. Limits a displacement along stiff modes: the model expects half its square in energy."""
PUSH_LENGTH = 0.35
"""Å or rad."""


class SuspectStep(NamedTuple):
    step: Tensor
    """(B, Q) One along which the surface was found soft, or zeros."""
    everywhere: Tensor
    """(B,) Whether any other direction may curve down too."""


@dataclass
class ModeReadback(Rows):
    done: Any
    settled: Any
    """Whether it is done because the lowest mode was found."""
    frequency: Any
    """cm⁻¹, negative if imaginary; NaN until known, or if nothing can vibrate."""


@dataclass
class Davidson(Rows):
    system: CoordinateSystem
    masses: Tensor
    measures: bool
    """Whether the frequency is wanted even if it is real."""
    krylov_steps: Tensor
    """(B,)"""
    rigid: Tensor
    """(B, 6, 3R) The motions that cost nothing, orthonormal in the masses; else zeros."""
    directions: Tensor
    """(B, M, 3R) The latest first, then zeros."""
    products: Tensor
    displacements: Tensor
    """(B,) How many directions there are."""
    direction: Tensor
    """The one to displace along next."""
    amplitude: Tensor
    """(B,) How much of it."""
    mode: Tensor
    """The softest combination of the directions, of unit size in P."""
    sides: Tensor
    """(B,) To how many sides the mode is still to be displaced; zero until it is found."""
    central: Tensor
    """(B,) The sum of the curvatures on the sides that have been."""
    found: Tensor
    """(B,) Whether the search settled, rather than ran out of displacements."""
    valid: Tensor
    """(B,) False once an evaluation or a factorisation has failed, after which nothing is known."""

    @classmethod
    def starting(
        cls,
        system: CoordinateSystem,
        positions: Tensor,
        masses: Tensor,
        rigid: Tensor,
        suspect: SuspectStep | None = None,
    ) -> Self:
        """With a `suspect` step, it begins there, and asks only whether it is on a saddle."""
        zero = torch.zeros_like(masses)
        nothing = zero[:, None].expand(-1, MOST_DISPLACEMENTS, -1)
        none = zero[:, 0]
        searching = nothing, nothing, none, zero, none, zero
        everywhere = none + 1 if suspect is None else none + suspect.everywhere
        goal = suspect is None, KRYLOV_STEPS * everywhere
        davidson = cls(
            system, masses, *goal, rigid, *searching, none, none, none.bool(), none.bool()
        )
        local = system.at(positions)
        # White in the model's metric, so that every mode has the same share, whatever its symmetry.
        start = upload(white_noise(system.width), positions.device) * everywhere[:, None]
        if suspect is not None:
            start = start + normalize(local.force_constants**0.5 * suspect.step)
        residual = local.to_cartesian(local.force_constants**0.5 * start).flatten(1)
        davidson.valid = davidson.choose_direction(local, residual, 1.0).isfinite()
        return davidson

    def displaced(self, positions: Tensor) -> Tensor:
        """The geometry to evaluate. Its path is curved, so that a torsion stretches no bond."""
        local = self.system.at(positions)
        step = local.to_internal(self.direction.view_as(positions))
        self.amplitude = (DISPLACEMENT_LENGTH / local.length(step)).clamp(max=DISPLACEMENT_STRAIN)
        back = local.back_transform(self.amplitude[:, None] * step)
        self.valid = self.valid & ~back.failed & finite_rows(back.positions)
        return self.system.dof.safeguarded(positions, back.positions)

    def judge(self, iterate: Iterate, energies: Tensor, forces: Tensor, most: int) -> ModeReadback:
        """Take in a displacement, of which no row has had more than `most`."""
        local = self.system.at(iterate.positions)
        product = self.product(local, iterate, forces)
        finite = (energies + product.sum(dim=1)).isfinite()
        confirming, mode, direction = self.sides > 0, self.mode, self.direction
        curvature = vecdot(direction, product) / vecdot(direction, self.masses * direction)
        self.central = self.central + torch.where(confirming, curvature, 0.0)

        self.direction = where_rows(~confirming, direction, 0.0)
        lowest, found, solved = self.extend(
            local, where_rows(finite & ~confirming, product, 0.0), most
        )
        self.valid = self.valid & finite & torch.where(confirming, curvature.isfinite(), solved)
        over = found | (self.displacements >= MOST_DISPLACEMENTS)
        self.found = torch.where(confirming, self.found, found)
        self.sides = torch.where(confirming, self.sides - 1, 2.0 * over)
        self.mode = where_rows(confirming, mode, self.mode)
        self.direction = where_rows(confirming, -mode, where_rows(over, self.mode, self.direction))

        confirmed = confirming & (self.sides == 0)
        rigid = (self.sides > 0) & ~self.mode.any(dim=1)
        exhausted = self.displacements < self.krylov_steps
        is_safe = (lowest > -LEAST_CURVATURE / 2) & ~(exhausted & (lowest < DOUBTFUL_CURVATURE))
        cleared = over & ~confirming & is_safe & (not self.measures)
        frequency = WAVENUMBERS * self.central.sign() * (self.central.abs() / 2).sqrt()
        return ModeReadback(
            done=confirmed | cleared | rigid | ~self.valid,
            settled=self.found & self.valid,
            frequency=torch.where(self.valid & confirmed, frequency, torch.nan),
        )

    def extend(self, local: Linearisation, product: Tensor, most: int) -> tuple[Tensor, ...]:
        """One step of the search. Returns the lowest curvature so far, where that is the mode's,
        and where it is finite."""
        self.record(product)
        curvature, residual = self.rayleigh_ritz(most)
        in_krylov = (self.displacements < self.krylov_steps) & (curvature > -LEAST_CURVATURE)
        correction = self.choose_direction(
            local, where_rows(in_krylov, self.products[:, 0], residual)
        )
        tolerance = TOLERANCE if self.measures else LOOSE_TOLERANCE
        allowed = tolerance * curvature.abs().clamp(min=LEAST_CURVATURE)
        settled = ~in_krylov & (correction.square() < allowed)
        return curvature, settled | ~self.direction.any(dim=1), (curvature + correction).isfinite()

    def product(self, local: Linearisation, iterate: Iterate, forces: Tensor) -> Tensor:
        """H times the direction.

        What was left of the forces turns with the bonds during a displacement. Counted as a
        change, it would outweigh the curvature of a soft torsion.
        """
        dof = self.system.dof
        left = local.slope(dof.projected_forces(iterate.positions, iterate.forces)).gradient
        carried = self.system.at(iterate.trial).to_cartesian(left)
        change = -(dof.projected_forces(iterate.trial, forces) + carried) * dof.free
        return change.flatten(1) / self.amplitude[:, None]

    def record(self, product: Tensor) -> None:
        self.directions = torch.cat([self.direction[:, None], self.directions[:, :-1]], dim=1)
        self.products = torch.cat([product[:, None], self.products[:, :-1]], dim=1)
        self.displacements = self.displacements + 1

    def rayleigh_ritz(self, most: int) -> tuple[Tensor, Tensor]:
        """Rayleigh-Ritz for H x = λ M x. Sets the mode; returns λ and the residual, or NaN."""
        directions, products = self.directions[:, :most], self.products[:, :most]
        empty = torch.diag_embed(~directions.any(dim=2))
        hessian = directions @ products.mT
        inertia = directions * self.masses[:, None] @ directions.mT
        lower = cholesky(inertia + empty)
        half = solve_triangular(lower, symmetric(hessian) + STIFFEST * empty, upper=False)
        weighted = solve_triangular(lower, half.mT, upper=False)
        vector = lowest_eigenvector(symmetric(weighted))
        shares = solve_triangular(lower.mT, vector, upper=True).mT
        mode, curvature = (shares @ directions)[:, 0], (vector.mT @ weighted @ vector)[:, 0, 0]
        self.mode = mode / vector_norm(shares, dim=2)
        return curvature, (shares @ products)[:, 0] - curvature[:, None] * self.masses * mode

    def choose_direction(
        self, local: Linearisation, residual: Tensor, usual: float | None = None
    ) -> Tensor:
        """Make the next direction from what is new in P⁻¹ `residual`, and return the size of that.

        It is zero when that is negligible beside the whole, or beside the `usual` size.
        """

        def model_hessian(move: Tensor) -> Tensor:
            step = local.to_internal(move.view_as(local.positions))
            return local.to_cartesian(local.force_constants * step).flatten(1)

        def vibrational(move: Tensor) -> Tensor:
            return local.projector.project(move - along(self.rigid, self.masses * move))

        residual = residual - self.masses * along(self.rigid, residual)
        move = vibrational(local.solve(residual.view_as(local.positions)).flatten(1))
        whole = usual or vecdot(move, residual).abs().sqrt()
        # Twice, and projected each time, or rounding grows from one direction to the next.
        for _ in range(2):
            move = vibrational(move - along(self.directions, model_hessian(move)))
        size = vecdot(move, model_hessian(move)).abs().sqrt()
        self.direction = where_rows(size > EXHAUSTED * whole, move / size[:, None], 0.0)
        return size


def lowest_eigenvector(matrices: Tensor) -> Tensor:
    """(B, M, 1) Of symmetric matrices, by a high power of each, shifted and negated.

    `eigh` would wait for a card, and fails there on a large batch.
    """
    size, (rounds, squarings) = matrices.shape[1], SQUARINGS
    shift = 1 + vector_norm(matrices, dim=(1, 2))
    power = torch.diag_embed(shift[:, None].expand(-1, size)) - matrices
    for _ in range(rounds):
        power = power / vector_norm(power, dim=(1, 2), keepdim=True)
        power = torch.linalg.matrix_power(power, 2**squarings)
    vector = power @ upload(white_noise(size), power.device).mT
    return vector / vector_norm(vector, dim=1, keepdim=True)


def pushed_along(mode: Tensor, system: CoordinateSystem, iterate: Iterate) -> Tensor:
    """A geometry some way along a mode, on the side that slopes down."""
    local = system.at(iterate.positions)
    mode = mode.view_as(iterate.positions)
    forces = system.dof.projected_forces(iterate.positions, iterate.forces)
    sense = torch.where((forces * mode).sum(dim=(1, 2)) < 0, -PUSH_LENGTH, PUSH_LENGTH)
    step = local.to_internal(mode)
    back = local.back_transform((sense / local.length(step))[:, None] * step)
    return system.dof.safeguarded(iterate.positions, back.positions)


def along(basis: Tensor, vector: Tensor) -> Tensor:
    """Σ b (b · vector) over the rows b of a basis, (B, M, 3R)."""
    return (basis.mT @ (basis @ vector[..., None]))[..., 0]


@lru_cache(maxsize=32)
def white_noise(width: int) -> Floats:
    """The same for every structure, which makes a run repeatable."""
    return np.random.default_rng(0).normal(size=(1, width))
