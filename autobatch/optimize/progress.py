"""Where each structure stands, and the verdict on each evaluation."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import torch
from torch import Tensor

from autobatch.optimize.chart import largest_norm
from autobatch.optimize.layout import LARGEST_AUTO
from autobatch.optimize.rows import Rows, where_rows

COLLAPSED = 0.35
"""Å. No two atoms of a sane structure are this close."""
ABSURD_FORCE = 1000.0
"""eV/Å. A squeezed start may have more, but no step downhill leads to it."""
UNEXPLAINED_ENERGY = 100.0
"""eV. A change this far beyond what the forces can account for is a fault of the potential."""


class Phase(IntEnum):
    STARTING = 0
    """Not yet evaluated, so there is no good geometry."""
    RELAXING = 1
    RETREATING = 2
    """The last evaluation was bad, and the next is a shorter step from the good geometry."""


class Verdict(IntEnum):
    GOING = 0
    CONVERGED = 1
    NOT_FINITE = 2
    RUNAWAY = 3


@dataclass
class Progress(Rows):
    """What a structure keeps when its coordinates are rebuilt."""

    trial: Tensor
    """(B, N, 3) The geometry to evaluate next."""
    real: Tensor
    """(B, N) False for padding."""
    phase: Tensor
    """(B,)"""
    positions: Tensor
    """(B, N, 3) The last good geometry, to which the rest belongs."""
    forces: Tensor
    energy: Tensor
    fmax: Tensor
    rise: Tensor
    """(B,) Its energy above that of the good geometry before."""

    @classmethod
    def starting(cls, positions: Tensor, real: Tensor) -> Self:
        zero = positions.new_zeros(len(positions))
        phase = torch.full_like(zero, Phase.STARTING, dtype=torch.int64)
        return cls(positions, real, phase, positions, torch.zeros_like(positions), zero, zero, zero)

    def judge(self, energy: Tensor, forces: Tensor, free: Tensor, tolerance: float) -> Tensor:
        """Take in the evaluation of the trial geometry where it is good; return the verdicts."""
        fmax = largest_norm(forces * free)
        finite = (energy + fmax).isfinite()
        good = finite & ((self.phase == Phase.STARTING) | ~self.runs_away(energy, forces, fmax))
        verdict = torch.where(good & (fmax < tolerance), Verdict.CONVERGED, Verdict.GOING)
        fault = torch.where(finite, Verdict.RUNAWAY, Verdict.NOT_FINITE)
        verdict = torch.where(good | (self.phase == Phase.RELAXING), verdict, fault)

        retreat = torch.where(self.phase == Phase.STARTING, Phase.STARTING, Phase.RETREATING)
        self.phase = torch.where(good, Phase.RELAXING, retreat)
        self.rise = torch.where(good, energy - self.energy, 0.0)
        self.positions = where_rows(good, self.trial, self.positions)
        self.forces = where_rows(good, forces, self.forces)
        self.energy = torch.where(good, energy, self.energy)
        self.fmax = torch.where(good, fmax, self.fmax)
        return verdict

    def runs_away(self, energy: Tensor, forces: Tensor, fmax: Tensor) -> Tensor:
        moved = (self.trial - self.positions).abs()
        work = ((forces.abs() + self.forces.abs()) * moved).sum(dim=(1, 2))
        unexplained = (energy - self.energy).abs() > work + UNEXPLAINED_ENERGY
        absurd = (fmax > ABSURD_FORCE) & (fmax > self.fmax)
        return unexplained | absurd | self.collapsed()

    def collapsed(self) -> Tensor:
        """Periodic images, and structures too large for all pairs, are left to the other signs."""
        if self.trial.shape[1] > LARGEST_AUTO:
            return torch.zeros_like(self.real[:, 0])
        before = torch.cdist(self.positions, self.positions)
        close = torch.cdist(self.trial, self.trial) < before.clamp(max=COLLAPSED)
        return (close & self.real[:, None] & self.real[..., None]).triu(1).flatten(1).any(dim=1)
