"""The way to a saddle, the proof that it is of first order, and the way down from it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import normalize, pad

from autobatch.chem.graph.bonds import partial_bonds
from autobatch.core.result_keys import LOWEST_FREQUENCY, MODE, SEARCH_EVALUATIONS
from autobatch.core.results import NOISE, Outcome
from autobatch.core.start import Start
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import padded, upload
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem, Linearisation, Slope
from autobatch.optimize.outcomes import note_mode
from autobatch.optimize.phases.lowest_mode import LowestMode, ModeReadback
from autobatch.optimize.phases.minimisation import Minimisation, StepReadback
from autobatch.optimize.phases.phase import Routing, masses_and_rigid_motions
from autobatch.optimize.steps.climbing import Climbing
from autobatch.optimize.steps.iterate import Iterate
from autobatch.optimize.steps.quasi_newton import Adaptive

MAX_REACTING_BONDS = 8

FIRST_STEP = 0.15
"""Å or rad."""
ARC = 1.0
"""√u Å. The length of a step down a constant slope. Any curvature shortens it."""
GENTLE = 0.3
"""eV/√u Å. On a gentler slope the springs fade faster, or a loose complex would creep."""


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
    if not start.bonds:
        return partial_bonds(start.structure.numbers, start.structure.positions)
    weights = np.zeros((len(start.structure),) * 2)
    weights[tuple(np.transpose(start.bonds))] = 1
    return np.tril(np.maximum(weights, weights.T), -1)


class ImaginaryMode(LowestMode):
    """Refine the mode that the search has climbed, and measure its frequency."""

    def first_direction(self, local: Linearisation) -> Tensor:
        """The noise takes over where there was no search, since the start was stationary."""
        assert self.iterate.learnt is not None
        step = local.to_internal(self.iterate.learnt.mode.view_as(local.positions))
        return normalize(local.force_constants**0.5 * step) + 1e-3 * super().first_direction(local)

    def route(self, readback: ModeReadback) -> Routing:
        host, done = self.host, readback.done
        for row in np.flatnonzero(done).tolist():
            if np.isfinite(frequency := float(readback.frequency[row])):
                note_mode(host.outcomes[row], frequency, readback.mode[row, : 3 * host.sizes[row]])
        return Routing(staying=~done, passing=done, restarting=np.zeros_like(done))


class SecondMode(LowestMode):
    """Ask whether anything curves down beside the imaginary mode, and push the saddle off that."""

    measures, keeps_coordinates = False, True

    @staticmethod
    def accept(host: HostState) -> Bools:
        return np.array([MODE in outcome.keys for outcome in host.outcomes])

    @staticmethod
    def masses_and_left_out(host: HostState) -> tuple[Floats, Floats]:
        masses, rigid = masses_and_rigid_motions(host)
        modes = padded([outcome.keys[MODE] for outcome in host.outcomes], masses.shape[1])
        modes /= np.sqrt(np.vecdot(modes, masses * modes))[:, None]
        return masses, np.concatenate([rigid, modes[:, None]], axis=1)

    def route(self, readback: ModeReadback) -> Routing:
        """Of two imaginary modes the steeper is kept, unless a hint has led to the first."""
        for row in np.flatnonzero(readback.done & (readback.frequency < -NOISE)).tolist():
            keys, start = self.host.outcomes[row].keys, self.host.starts[row]
            kept, is_hinted = keys[MODE], start.bonds or start.direction is not None
            if not is_hinted and readback.frequency[row] < keys[LOWEST_FREQUENCY]:
                self.mode[row] = upload(padded([kept], self.mode.shape[1])[0], self.mode.device)
                kept = readback.mode[row]
            self.keep_climbing(row, kept)
        return super().route(readback)

    @staticmethod
    def note(outcome: Outcome, frequency: float, settled: bool) -> None:
        """The lowest frequency stays that of the imaginary mode."""
        imaginary = outcome.keys[LOWEST_FREQUENCY]
        LowestMode.note(outcome, frequency, settled)
        outcome.keys[LOWEST_FREQUENCY] = imaginary


@dataclass
class PathFollowing(Adaptive):
    """The reaction path is the steepest descent in mass-weighted coordinates. An implicit Euler
    step along it is Newton's with a spring on each atom in proportion to its mass. The springs
    weaken with the slope, so the descent ends as an ordinary minimisation."""

    masses: Tensor
    """(B, 3R)"""
    springs: Tensor

    def linearised(self, iterate: Iterate) -> Linearisation:
        local = super().linearised(iterate)
        forces = self.system.dof.projected_forces(iterate.positions, iterate.forces).flatten(1)
        slope = vector_norm(forces / self.masses.sqrt(), dim=1, keepdim=True)
        self.springs = self.masses * slope * (slope / GENTLE).clamp(max=1.0) / ARC
        cartesians = pad(self.springs, (sum(self.system.chains.counts), 0))
        local.force_constants = local.force_constants + cartesians
        return local

    def newton_step(self, local: Linearisation, slope: Slope) -> Tensor:
        """The springs resist along the earlier steps too."""
        changes, width = self.history.gradient_changes.clone(), self.masses.shape[1]
        changes[..., -width:] += self.springs[:, None] * self.history.steps[..., -width:]
        held = replace(self, history=replace(self.history, gradient_changes=changes))
        return Adaptive.newton_step(held, local, slope)


class Descent(Minimisation):
    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        phase = super().starting(bucket, system)
        host, iterate, steps = phase.host, phase.iterate, phase.quasi_newton
        device, rows = iterate.trial.device, host.layout.rows
        if isinstance(steps, Adaptive):
            masses = padded([s.masses for s in host.structures], rows).clip(min=1).repeat(3, axis=1)
            own = upload(masses, device)
            phase.quasi_newton = PathFollowing(**vars(steps), masses=own, springs=own)
        if not host.evaluations.any():
            local = system.at(iterate.positions)
            direction = upload(padded([start.direction for start in host.starts], rows), device)
            step = local.to_internal(direction)
            back = local.back_transform(step * (FIRST_STEP / local.length(step))[:, None])
            iterate.trial = system.dof.safeguarded(iterate.positions, back.positions)
        return phase
