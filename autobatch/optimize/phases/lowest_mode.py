"""The lowest frequency of converged structures, and the push off a saddle."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from autobatch.core.flags import CURVATURE_UNKNOWN, SADDLE
from autobatch.core.result_keys import LOWEST_FREQUENCY
from autobatch.core.results import NOISE, Outcome
from autobatch.core.structures import Bools, Ints
from autobatch.device.rows import upload, where_rows
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.curvature.davidson import (
    MOST_DISPLACEMENTS,
    Davidson,
    ModeReadback,
    SuspectStep,
    pushed_along,
)
from autobatch.optimize.layout import LARGEST_AUTO
from autobatch.optimize.phases.curvature import Curvature, masses_and_rigid_motions
from autobatch.optimize.phases.phase import Routing


@dataclass
class LowestMode(Curvature):
    davidson: Davidson

    @staticmethod
    def extra_floats(rows: Ints) -> Ints:
        return MOST_DISPLACEMENTS * (15 * rows + 8 * MOST_DISPLACEMENTS)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, positions = bucket.host, bucket.iterate.positions
        masses, rigid = (upload(x, positions.device) for x in masses_and_rigid_motions(host))
        return cls(host, bucket.iterate, Davidson.starting(system, positions, masses, rigid))

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> ModeReadback:
        self.host.displacements += 1
        most = min(int(self.host.displacements.max()), MOST_DISPLACEMENTS)
        return self.davidson.judge(self.iterate, energies, forces, most)

    def route(self, readback: ModeReadback) -> Routing:
        host, done = self.host, readback.done
        pushed = done & (readback.frequency < -NOISE) & self.may_move()
        if pushed.any():
            self.push(np.flatnonzero(pushed))
        for row in np.flatnonzero(passing := done & ~pushed):
            frequency = float(readback.frequency[row])
            _note_frequency(host.outcomes[row], frequency, readback.settled[row])
        return Routing(staying=~done, passing=passing, restarting=pushed, displaced=True)

    def advance(self) -> None:
        self.iterate.trial = self.davidson.displaced(self.iterate.positions)

    def push(self, rows: Ints) -> None:
        davidson = self.davidson.select(rows)
        self.move(rows, pushed_along(davidson.mode, davidson.system, self.iterate.select(rows)))


class SuspectMode(LowestMode):
    """Only for the structures on which a saddle is likely, and only to tell whether it is one."""

    keeps_coordinates = True

    @staticmethod
    def accept(host: HostState) -> Bools:
        chosen = (_needs_whole_search(host) | host.suspicion.soft) & ~host.is_known_minimum
        if len(rows := np.flatnonzero(chosen)):
            chosen[rows] = LowestMode.accept(host.select(rows))
        return chosen

    @staticmethod
    def in_internals(relaxes_in_them: Bools, sizes: Ints) -> Bools:
        return relaxes_in_them | (sizes <= LARGEST_AUTO)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, iterate = bucket.host, bucket.iterate
        columns = *masses_and_rigid_motions(host), _needs_whole_search(host), host.suspicion.soft
        masses, rigid, everywhere, soft = (upload(x, iterate.trial.device) for x in columns)
        last_test = system.at(iterate.trial).step_from(system.at(iterate.positions).values)
        suspect = SuspectStep(where_rows(soft, last_test, 0.0), everywhere)
        davidson = Davidson.starting(system, iterate.positions, masses, rigid, suspect)
        return cls(host, iterate, davidson)

    def route(self, readback: ModeReadback) -> Routing:
        """What it has found need not be the lowest frequency, so only a saddle's is kept."""
        readback.frequency[readback.frequency >= -NOISE] = np.nan
        return super().route(readback)


def _needs_whole_search(host: HostState) -> Bools:
    """No hinge moves the molecules of a complex against each other, and a molecule in Cartesians
    has none. A scan has its own restarts for the first."""
    suspicion = host.suspicion
    loose = suspicion.is_complex & ~(suspicion.studied & (host.constraints is not None))
    untested = ~host.internal & ~host.pbc.any(axis=1) & (host.sizes <= LARGEST_AUTO)
    return np.asarray(loose | untested | suspicion.has_unexplored_modes(host.positions))


def _note_frequency(outcome: Outcome, frequency: float, settled: bool) -> None:
    """A search that did not settle gives only a bound from above, which can prove a saddle."""
    if frequency < -NOISE:
        outcome.flags = (SADDLE, *outcome.flags)
    elif not settled:
        outcome.flags = (CURVATURE_UNKNOWN, *outcome.flags)
        return
    if math.isfinite(frequency):
        outcome.keys[LOWEST_FREQUENCY] = round(frequency, 1)
