"""The softest frequencies on a rippled surface, measured again over a longer way.

Along a very soft mode, ripples such as a solvent's grid makes curve as much as the surface does.
A short displacement can then give any frequency, even an imaginary one. A long one gives the mean.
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
from autobatch.optimize.phases.curvature import Curvature
from autobatch.optimize.phases.hessian import note_or_push
from autobatch.optimize.phases.orientation import feels_torque
from autobatch.optimize.phases.phase import Routing

MAX_SOFT_MODES, SOFT = 4, 60.0
"""So many of the modes under so many cm⁻¹ are displaced, each to both sides."""
LENGTH = 0.12
"""Å or rad."""


@dataclass
class SoftModeSecant(Rows):
    curvature: Any
    """(B,) eV/Å² per atomic mass unit. Its mean over both sides is the mode's."""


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

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> SoftModeSecant:
        self.host.displacements += 1
        trial, (step, amplitude) = self.iterate.trial, self.step()
        gradient = self.system.at(trial).gradient(forces)
        sound = energies.isfinite() & (trial != self.iterate.positions).flatten(1).any(dim=1)
        return SoftModeSecant(torch.where(sound, vecdot(gradient, step) / amplitude**2, torch.nan))

    def route(self, readback: SoftModeSecant) -> Routing:
        self.sums[np.arange(len(self)), self.taken // 2] += readback.curvature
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
