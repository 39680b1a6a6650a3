"""Frequencies where a solvent's grid, or a network that is not quite invariant, ripples the energy.

Ripples hardly show in the energy, but a very soft mode curves no more than they do. On their
principal axes, all copies of a conformer meet the same ones. And where a short displacement can
give any frequency, even an imaginary one, a long one gives the mean.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import Rows, padded, upload, where_rows
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.curvature.normal_modes import NormalModes, wavenumbers
from autobatch.optimize.phases.hessian import feels_torque, note_or_push
from autobatch.optimize.phases.minimisation import PATIENCE, RESERVE
from autobatch.optimize.phases.phase import Curvature, Phase, Routing

ALIGNED = 0.005
"""rad."""
MAX_TURNS = 2
"""The axes move a little as it relaxes after the first."""
DEGENERATE = 0.02
"""Two second moments define no axes if they differ by less than this share of the sum of all."""

MAX_SOFT_MODES, SOFT = 4, 60.0
"""So many of the modes under so many cm⁻¹ are displaced, each to both sides."""
LENGTH = 0.12
"""Å or rad."""


@dataclass
class Readback(Rows):
    values: Any


@dataclass
class Orientation(Phase):
    """One evaluation in the new orientation, from which the minimisation goes on."""

    system: CoordinateSystem

    @staticmethod
    def accept(host: HostState) -> Bools:
        chosen = host.isolated & (host.turns < MAX_TURNS) & ~host.out_of_steps(after=2 * RESERVE)
        chosen &= host.tightenings < PATIENCE  # or its torque is only noise
        for row in np.flatnonzero(chosen):
            outcome = host.outcomes[row]
            shape = outcome.positions - outcome.positions.mean(axis=0)
            misalignment = abs(abs(principal_axes(shape)) - np.eye(3)).max()
            chosen[row] = feels_torque(outcome) and misalignment > ALIGNED
        return chosen

    @staticmethod
    def in_internals(relaxes_in_them: Bools, sizes: Ints) -> Bools:
        return np.zeros_like(relaxes_in_them)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, iterate = bucket.host, bucket.iterate
        host.turns += 1
        turned = [oriented(outcome.positions) for outcome in host.outcomes]
        iterate.trial = upload(padded(turned, host.layout.rows), iterate.trial.device)
        return cls(host, iterate, system)

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> Readback:
        self.iterate.judge(energies, forces, self.system.dof, self.host.settings)
        return Readback(self.iterate.positions)

    def route(self, readback: Readback) -> Routing:
        self.host.positions = readback.values
        none = np.zeros(len(self), bool)
        return Routing(staying=none, passing=none, restarting=~none)

    def advance(self) -> None:
        """`starting` has chosen the only geometry."""


def oriented(positions: Floats) -> Floats:
    centre = positions.mean(axis=0)
    return np.asarray(centre + (positions - centre) @ principal_axes(positions - centre))


def principal_axes(shape: Floats) -> Floats:
    """The axes, as the columns of a rotation. In a symmetric top, the outermost atom decides."""
    spreads, axes = np.linalg.eigh(shape.T @ shape)
    for last in (2, 1):
        alike = np.flatnonzero(spreads[last] - spreads[: last + 1] < DEGENERATE * spreads.sum())
        within = shape @ axes[:, alike]
        outermost = within[np.linalg.norm(within, axis=1).argmax()]
        axes[:, alike] = axes[:, alike] @ np.linalg.eigh(np.outer(outermost, outermost))[1]
    skews = ((shape @ axes) ** 3).sum(axis=0)
    axes *= np.copysign(1, skews)
    axes[:, abs(skews).argmin()] *= np.sign(np.linalg.det(axes))  # the normal of any mirror plane
    return np.asarray(axes)


@dataclass
class SoftModes(Curvature):
    modes: Tensor
    """(B, MAX_SOFT_MODES, 3R) The modes, of unit length in the masses."""
    sums: Floats
    """(B, MAX_SOFT_MODES) The sums of the curvatures."""
    taken: Ints
    wanted: Ints
    """(B,) Displacements."""

    @staticmethod
    def accept(host: HostState) -> Bools:
        each = zip(host.modes, host.outcomes, strict=True)
        soft = [m is not None and _count(m) > 0 and feels_torque(outcome) for m, outcome in each]
        return np.asarray(host.isolated & soft)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, counts = bucket.host, np.array([_count(modes) for modes in bucket.host.modes])
        softest = [list(modes.moves[modes.order :][:MAX_SOFT_MODES]) for modes in host.modes]
        moves = [padded(own, 3 * host.layout.rows) for own in softest]
        modes = upload(padded(moves, MAX_SOFT_MODES), bucket.iterate.positions.device)
        sums = np.zeros((len(bucket), MAX_SOFT_MODES))
        return cls(host, bucket.iterate, system, modes, sums, np.zeros_like(counts), 2 * counts)

    def advance(self) -> None:
        positions, (step, _) = self.iterate.positions, self.step()
        back = self.system.at(positions).back_transform(step)
        curved = where_rows(back.failed, positions, back.positions)
        self.iterate.trial = self.system.dof.safeguarded(positions, curved)

    def step(self) -> tuple[Tensor, Tensor]:
        """The present displacement, and its length in the masses."""
        positions = self.iterate.positions
        which, side = (upload(x, positions.device) for x in divmod(self.taken, 2))
        mode = self.modes.take_along_dim(which[:, None, None], dim=1).view_as(positions)
        local = self.system.at(positions)
        step = local.to_internal(mode)
        amplitude = (1 - 2 * side) * LENGTH / local.length(step)
        return amplitude[:, None] * step, amplitude

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> Readback:
        """Read back the curvature, in eV/Å² per u. Its mean over both sides is the mode's."""
        self.host.displacements += 1
        trial, (step, amplitude) = self.iterate.trial, self.step()
        gradient = self.system.at(trial).gradient(forces)
        sound = energies.isfinite() & (trial != self.iterate.positions).flatten(1).any(dim=1)
        return Readback(torch.where(sound, vecdot(gradient, step) / amplitude**2, torch.nan))

    def route(self, readback: Readback) -> Routing:
        self.sums[np.arange(len(self)), self.taken // 2] += readback.values
        self.taken += 1
        averaged = {}
        for row in np.flatnonzero(done := self.taken == self.wanted).tolist():
            modes, again = self.host.modes[row], wavenumbers(self.sums[row] / 2)
            frequencies = modes.frequencies.copy()
            # Where a displacement failed, the first value stands.
            found = np.flatnonzero(np.isfinite(again[: _count(modes)]))
            frequencies[modes.order + found] = again[found]
            averaged[row] = modes._replace(frequencies=frequencies)
        return note_or_push(self, averaged, done, averaged=True)


def _count(modes: NormalModes) -> int:
    soft = modes.frequencies[modes.order :][:MAX_SOFT_MODES] < SOFT
    return 0 if modes.is_saddle else int(soft.sum())
