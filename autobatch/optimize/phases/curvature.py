"""What the phases share that displace converged structures, and push them off saddles."""

from abc import ABC

import numpy as np
from torch import Tensor

from autobatch.core.flags import CURVATURE_UNKNOWN
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import padded, upload
from autobatch.optimize.bucket import HostState
from autobatch.optimize.curvature.rigid import rigid_motions
from autobatch.optimize.layout import LARGEST_MODEL
from autobatch.optimize.objective import leaves_saddles
from autobatch.optimize.phases.phase import Phase

MOST_PUSHES = 5
"""A structure that is on a saddle again after so many stays there."""


class Curvature(Phase, ABC):
    """Only the trial geometry of the iterate changes here."""

    @staticmethod
    def accept(host: HostState) -> Bools:
        chosen = can_vibrate(host)
        if host.constraints is not None:
            # A displacement cannot follow equations that are enforced although they are dependent.
            dependent = chosen & host.dependent_constraints().any(axis=1)
            for outcome in host.outcomes[dependent]:
                outcome.flags = (CURVATURE_UNKNOWN, *outcome.flags)
            chosen &= ~dependent
        return chosen

    @staticmethod
    def in_internals(relaxes_in_them: Bools, sizes: Ints) -> Bools:
        return relaxes_in_them | (sizes <= LARGEST_MODEL)

    def may_move(self) -> Bools:
        host = self.host
        return (host.pushes < MOST_PUSHES) & ~host.out_of_steps() & leaves_saddles(host.settings)

    def move(self, rows: Ints, pushed: Tensor) -> None:
        """Have these rows start again from the `pushed` geometries."""
        self.host.pushes[rows] += 1
        self.host.tightenings[rows] = self.host.turns[rows] = 0
        self.iterate.trial = self.iterate.trial.index_copy(0, upload(rows, pushed.device), pushed)


def can_vibrate(host: HostState) -> Bools:
    return np.asarray((host.sizes > 1) & host.free[:, : host.layout.atoms].any(axis=(1, 2)))


def masses_and_rigid_motions(host: HostState) -> tuple[Floats, Floats]:
    """(B, 3R) and (B, 6, 3R)."""
    masses = padded([s.masses for s in host.structures], host.layout.rows)[..., None]
    rigid = rigid_motions(host.positions, masses, host.free, host.periods)
    return masses.repeat(3, axis=1)[..., 0], rigid
