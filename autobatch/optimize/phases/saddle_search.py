"""The way to a saddle, by one step for each evaluation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from ase.data import covalent_radii
from torch import Tensor

from autobatch.chem.graph.bonds import BONDED, squared_distances
from autobatch.core.result_keys import SEARCH_EVALUATIONS
from autobatch.core.start import Start
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import padded, upload
from autobatch.optimize.bucket import Bucket
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.phases.minimisation import Minimisation, StepReadback
from autobatch.optimize.phases.phase import Routing
from autobatch.optimize.steps.climbing import Climbing

MAX_REACTING_BONDS = 8
PARTIAL_BOND = (1.05, 1.2, 1.45, 1.7), (0, 1, 1, 0)
"""Multiples of the covalent length, and how likely a bond that long is to be reacting."""
ACROSS_ANGLE = 1.35
"""Two neighbours of one atom are often no further apart than this multiple without reacting."""


@dataclass
class SaddleSearch(Minimisation):
    quasi_newton: Climbing

    moves_cell = False

    @staticmethod
    def extra_floats(rows: Ints) -> Ints:
        return 20 * (3 * rows) ** 2

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, iterate, device = bucket.host, bucket.iterate, system.dof.free.device
        host.internal[:] = host.layout.internal
        hints = upload(padded([_hints(start) for start in host.starts], host.layout.rows), device)
        guidance = upload(~host.isolated, device), hints.transpose(1, 2).flatten(2)
        return cls(host, iterate, Climbing.guided(system, iterate, *guidance))

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> StepReadback:
        readback = super().judge(energies, forces, stresses)
        self.quasi_newton.observe(self.followed())
        return readback

    def doubts(self) -> Floats:
        """A lower point is no better here, so a search that fails ends on its last."""
        return np.full(len(self), -np.inf)

    def route(self, readback: StepReadback) -> Routing:
        routing = super().route(readback)
        for row in np.flatnonzero(routing.passing).tolist():
            self.host.outcomes[row].keys[SEARCH_EVALUATIONS] = int(self.host.evaluations[row])
        return routing

    def part(self, chosen: Bools) -> Bucket:
        part, rows = super().part(chosen), np.flatnonzero(chosen)
        local = self.system.select(rows).at(part.iterate.positions)
        part.iterate.learnt = self.quasi_newton.estimate.select(rows).in_cartesians(local)
        return part


def _hints(start: Start) -> Floats:
    """(N, H, 3) Its direction, then the stretch of each bond that is likely to be reacting."""
    positions, weights = start.structure.positions, _reacting(start)
    hints = np.zeros((len(positions), 1 + MAX_REACTING_BONDS, 3))
    if start.direction is not None:
        hints[:, 0] = start.direction
    cells = np.argsort(-weights.ravel(), stable=True)[:MAX_REACTING_BONDS]
    for k, (i, j) in enumerate(zip(*np.divmod(cells, len(positions)), strict=True), 1):
        if weights[i, j]:
            bond = positions[i] - positions[j]
            hints[i, k] = bond / np.linalg.norm(bond) * np.sqrt(weights[i, j] / 2)
            hints[j, k] = -hints[i, k]
    return hints


def _reacting(start: Start) -> Floats:
    """(N, N) A weight under the diagonal for each stated bond, or else for each partial one."""
    radii = covalent_radii[start.structure.numbers]
    lengths = np.sqrt(squared_distances(start.structure.positions)) / (radii[:, None] + radii)
    if start.bonds:
        weights = np.zeros_like(lengths)
        weights[tuple(np.transpose(start.bonds))] = 1
        return np.tril(np.maximum(weights, weights.T), -1)
    bonded = (lengths < BONDED) & (lengths > 0)
    is_angle = bonded @ bonded & (lengths > ACROSS_ANGLE)
    return np.tril(np.interp(lengths, *PARTIAL_BOND) * ~is_angle, -1)
