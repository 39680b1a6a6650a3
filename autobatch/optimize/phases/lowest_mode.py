"""The lowest frequency of converged structures, by Davidson's method on differences of forces.

Each evaluation displaces along one direction and gives the Hessian H times it. The directions are
orthonormal in the model Hessian P, so that an error of the differences is as small beside a soft
mode as beside a stiff one. Directions and products are flat, (B, 3R).

These differences are one-sided, and anharmonicity can give a soft mode the wrong sign. So the mode
that they find is displaced to both sides, and only that central difference is reported.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot, vector_norm
from torch.nn.functional import normalize

from autobatch.core.flags import CURVATURE_UNKNOWN, SADDLE
from autobatch.core.result_keys import LOWEST_FREQUENCY
from autobatch.core.results import NOISE, Outcome
from autobatch.core.structures import Bools, Ints
from autobatch.device.rows import Rows, upload, where_rows
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem, Linearisation
from autobatch.optimize.coordinates.wilson import cholesky
from autobatch.optimize.curvature.matrices import lowest_eigenvector, white_noise
from autobatch.optimize.curvature.normal_modes import WAVENUMBERS
from autobatch.optimize.freedom import symmetric
from autobatch.optimize.layout import MAX_DENSE_ATOMS
from autobatch.optimize.phases.phase import Curvature, Routing, masses_and_rigid_motions

LEAST_CURVATURE = (NOISE / WAVENUMBERS) ** 2
"""eV/Å² per atomic mass unit. A smaller one is noise."""
DOUBTFUL_CURVATURE = (100 / WAVENUMBERS) ** 2
"""A smaller one may have the wrong sign in a molecule of so few atoms that its directions run out,
since each then has much of a stretch in it."""

KRYLOV_STEPS = 12
"""Steps from a random start, in which a direction that curves down stands out from all others."""
MAX_DISPLACEMENTS = 64
TOLERANCE, LOOSE_TOLERANCE = 0.003, 0.1
"""The estimated error of the curvature at which the search ends, relative to it or to the noise.
The second is for when only its sign is wanted."""
EXHAUSTED = 1e-4
"""The share of a new direction that must lie outside those already taken."""

STIFFEST = 1e3
"""eV/Å² per atomic mass unit, above any bond's. Stands in for the directions still to come."""

DISPLACEMENT_LENGTH = 0.02
"""Å or rad."""
DISPLACEMENT_STRAIN = 0.03
"""√eV. Limits a displacement along stiff modes: the model expects half its square in energy."""


@dataclass
class ModeReadback(Rows):
    done: Any
    settled: Any
    """Whether it is done because the lowest mode was found."""
    frequency: Any
    """cm⁻¹, negative if imaginary; NaN until known, or if nothing can vibrate."""
    mode: Any


@dataclass
class LowestMode(Curvature):
    masses: Tensor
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
    """The direction to displace along next."""
    amplitude: Tensor
    """(B,) The length of that displacement."""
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

    measures = True
    """Whether the frequency is wanted even if it is real."""

    @staticmethod
    def extra_floats(rows: Ints) -> Ints:
        return MAX_DISPLACEMENTS * (15 * rows + 8 * MAX_DISPLACEMENTS)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, iterate = bucket.host, bucket.iterate
        masses, rigid = (upload(x, iterate.trial.device) for x in cls.masses_and_left_out(host))
        vector = torch.zeros_like(masses)
        zero, no_vectors = vector[:, 0], vector[:, None].expand(-1, MAX_DISPLACEMENTS, -1)
        search = no_vectors, no_vectors, zero, vector, zero, vector
        verdict = zero, zero, zero.bool(), zero.bool()
        phase = cls(host, iterate, system, masses, zero + KRYLOV_STEPS, rigid, *search, *verdict)
        local = system.at(iterate.positions)
        residual = local.to_cartesian(local.force_constants**0.5 * phase.first_direction(local))
        phase.valid = phase.choose_direction(local, residual.flatten(1), 1.0).isfinite()
        return phase

    masses_and_left_out = staticmethod(masses_and_rigid_motions)

    def first_direction(self, local: Linearisation) -> Tensor:
        """(B, Q) White noise in the model's metric, so that no symmetry hides a mode."""
        return upload(white_noise(self.system.width), self.masses.device).expand_as(local.values)

    def advance(self) -> None:
        local = self.system.at(self.iterate.positions)
        step = local.to_internal(self.direction.view_as(local.positions))
        self.amplitude = (DISPLACEMENT_LENGTH / local.length(step)).clamp(max=DISPLACEMENT_STRAIN)
        self.valid = self.valid & self.displace(local, self.amplitude[:, None] * step)

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> ModeReadback:
        self.host.displacements += 1
        local = self.system.at(self.iterate.positions)
        product = self.product(local, forces)
        finite = (energies + product.sum(dim=1)).isfinite()
        confirming, mode, direction = self.sides > 0, self.mode, self.direction
        curvature = vecdot(direction, product) / vecdot(direction, self.masses * direction)
        self.central = self.central + torch.where(confirming, curvature, 0.0)

        self.direction = where_rows(~confirming, direction, 0.0)
        lowest, found, solved = self.extend(local, where_rows(finite & ~confirming, product, 0.0))
        self.valid = self.valid & finite & torch.where(confirming, curvature.isfinite(), solved)
        over = found | (self.displacements >= MAX_DISPLACEMENTS)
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
            mode=self.mode,
        )

    def route(self, readback: ModeReadback) -> Routing:
        host, done = self.host, readback.done
        pushed = done & (readback.frequency < -NOISE) & self.may_move()
        if pushed.any():
            rows = np.flatnonzero(pushed)
            self.push(rows, self.mode[upload(rows, self.mode.device)])
        for row in np.flatnonzero(passing := done & ~pushed):
            frequency = float(readback.frequency[row])
            self.note(host.outcomes[row], frequency, readback.settled[row])
        return Routing(staying=~done, passing=passing, restarting=pushed, displaced=True)

    @staticmethod
    def note(outcome: Outcome, frequency: float, settled: bool) -> None:
        """A search that did not settle gives only a bound from above, which can prove a saddle."""
        if frequency < -NOISE:
            outcome.flags = (SADDLE, *outcome.flags)
        elif not settled:
            outcome.flags = (CURVATURE_UNKNOWN, *outcome.flags)
            return
        if math.isfinite(frequency):
            outcome.keys[LOWEST_FREQUENCY] = round(frequency, 1)

    def extend(self, local: Linearisation, product: Tensor) -> tuple[Tensor, ...]:
        """Take one step of the search. Return the lowest curvature so far, where that is the
        mode's, and where it is finite."""
        self.directions = torch.cat([self.direction[:, None], self.directions[:, :-1]], dim=1)
        self.products = torch.cat([product[:, None], self.products[:, :-1]], dim=1)
        self.displacements = self.displacements + 1
        curvature, residual = self.rayleigh_ritz()
        in_krylov = (self.displacements < self.krylov_steps) & (curvature > -LEAST_CURVATURE)
        correction = self.choose_direction(
            local, where_rows(in_krylov, self.products[:, 0], residual)
        )
        tolerance = TOLERANCE if self.measures else LOOSE_TOLERANCE
        allowed = tolerance * curvature.abs().clamp(min=LEAST_CURVATURE)
        settled = ~in_krylov & (correction.square() < allowed)
        return curvature, settled | ~self.direction.any(dim=1), (curvature + correction).isfinite()

    def product(self, local: Linearisation, forces: Tensor) -> Tensor:
        """H times the direction.

        What was left of the forces turns with the bonds during a displacement. Counted as a
        change, it would outweigh the curvature of a soft torsion.
        """
        dof, iterate = self.system.dof, self.iterate
        carried = self.system.at(iterate.trial).to_cartesian(local.gradient(iterate.forces))
        change = -(dof.projected_forces(iterate.trial, forces) + carried) * dof.free
        return change.flatten(1) / self.amplitude[:, None]

    def rayleigh_ritz(self) -> tuple[Tensor, Tensor]:
        """Rayleigh-Ritz for H x = λ M x. Sets the mode; returns λ and the residual, or NaN."""
        most = min(int(self.host.displacements.max()), MAX_DISPLACEMENTS)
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
            return local.allowed(move - along(self.rigid, self.masses * move))

        residual = residual - self.masses * along(self.rigid, residual)
        move = vibrational(local.solve(residual.view_as(local.positions)).flatten(1))
        whole = usual or vecdot(move, residual).abs().sqrt()
        # Twice, and projected each time, or rounding grows from one direction to the next.
        for _ in range(2):
            move = vibrational(move - along(self.directions, model_hessian(move)))
        size = vecdot(move, model_hessian(move)).abs().sqrt()
        self.direction = where_rows(size > EXHAUSTED * whole, move / size[:, None], 0.0)
        return size


class SuspectMode(LowestMode):
    """The search where a saddle is likely. It asks only whether the structure is on one."""

    measures, keeps_coordinates = False, True

    @staticmethod
    def accept(host: HostState) -> Bools:
        chosen = (_needs_whole_search(host) | host.suspicion.soft) & ~host.is_known_minimum
        if len(rows := np.flatnonzero(chosen)):
            chosen[rows] = LowestMode.accept(host.select(rows))
        return chosen

    @staticmethod
    def in_internals(relaxes_in_them: Bools, sizes: Ints) -> Bools:
        return relaxes_in_them | (sizes <= MAX_DENSE_ATOMS)

    def first_direction(self, local: Linearisation) -> Tensor:
        """Begin along the last test of the hinges where that was soft, and at random only where
        any other direction may curve down too."""
        columns = _needs_whole_search(self.host), self.host.suspicion.soft
        everywhere, soft = (upload(column, self.masses.device) for column in columns)
        self.krylov_steps = self.krylov_steps * everywhere
        last_test = self.system.at(self.iterate.trial).step_from(local.values)
        suspect = normalize(local.force_constants**0.5 * where_rows(soft, last_test, 0.0))
        return suspect + super().first_direction(local) * everywhere[:, None]

    def route(self, readback: ModeReadback) -> Routing:
        """What it has found need not be the lowest frequency, so only a saddle's is kept."""
        readback.frequency[readback.frequency >= -NOISE] = np.nan
        return super().route(readback)


def _needs_whole_search(host: HostState) -> Bools:
    """No hinge moves the molecules of a complex against each other, and a molecule in Cartesians
    has none. A scan has its own restarts for the first."""
    suspicion = host.suspicion
    loose = suspicion.is_complex & ~(suspicion.studied & (host.constraints is not None))
    untested = ~host.internal & ~host.pbc.any(axis=1) & (host.sizes <= MAX_DENSE_ATOMS)
    return np.asarray(loose | untested | suspicion.has_unexplored_modes(host.positions))


def along(basis: Tensor, vector: Tensor) -> Tensor:
    """Σ b (b · vector) over the rows b of a basis, (B, M, 3R)."""
    return (basis.mT @ (basis @ vector[..., None]))[..., 0]
