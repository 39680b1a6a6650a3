"""A standard orientation, for the frequencies of a molecule whose energy changes as it turns.

A solvent's surface grid, or a network that is not quite invariant, ripples the energy. That
hardly shows in the energy, but it does in soft modes. On their principal axes, all copies of a
conformer meet the same ripples.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from autobatch.core.results import Outcome
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import Rows, padded, upload
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.phases.minimisation import PATIENCE, RESERVE
from autobatch.optimize.phases.phase import Phase, Routing

LEAST_TORQUE = 2e-4
"""eV/rad. Rounding leaves less."""
ALIGNED = 0.005
"""rad."""
MAX_TURNS = 2
"""The axes move a little as it relaxes after the first."""
DEGENERATE = 0.02
"""Two second moments define no axes if they differ by less than this share of the sum of all."""


@dataclass
class Turned(Rows):
    positions: Any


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
            chosen[row] = feels_torque(outcome) and _misalignment(shape) > ALIGNED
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

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> Turned:
        self.iterate.judge(energies, forces, self.system.dof, self.host.settings)
        return Turned(self.iterate.positions)

    def route(self, readback: Turned) -> Routing:
        self.host.positions = readback.positions
        none = np.zeros(len(self), bool)
        return Routing(staying=none, passing=none, restarting=~none)

    def advance(self) -> None:
        """`starting` has chosen the only geometry."""


def feels_torque(outcome: Outcome) -> bool:
    assert outcome.positions is not None and outcome.forces is not None
    shape = outcome.positions - outcome.positions.mean(axis=0)
    return bool(np.linalg.norm(np.cross(shape, outcome.forces).sum(axis=0)) > LEAST_TORQUE)


def _misalignment(shape: Floats) -> float:
    return float(abs(abs(principal_axes(shape)) - np.eye(3)).max())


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
