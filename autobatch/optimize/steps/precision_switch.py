"""Which evaluations of a minimisation may be rough, in mixed precision. All on the host.

A structure is evaluated roughly until its next point is expected to converge, or its forces would
drown in the rounding. No result rests on a rough evaluation: that geometry is evaluated again, and
the difference corrects the rough evaluations that follow.

A residual is the largest force that no constraint takes up, or what is left of the stress in the
same unit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.batch import Rounding
from autobatch.device.rows import Rows, upload

FIRST_FACTOR, LEARNING, HARMONIC = 0.42, 0.4, 0.1
"""The next residual is about a factor times the geometric mean of the last one, in eV/Å, and the
last step, in Å. Each structure's factor follows its own steps, once they end below `HARMONIC`."""
WIDEST_MARGIN, MARGIN_STEPS = 1.8, 18
"""A point is expected to converge within so many times `fmax`. The margin narrows as steps add up,
since a repeated evaluation then counts for less."""
CLEAR, CLEARER = 2.0, 4.0
"""Rough forces are followed while they are this many times their error. The second is for an `fmax`
that they cannot reach anyway, where their noise would only spoil the last steps."""
WORTH_CORRECTING = 2.0
"""How far a correction must let the residual fall to repay the evaluation that it costs."""
PATIENCE = 10
"""Rough evaluations without a new lowest residual, after which their error is measured."""
ENERGY_DOUBT = 5e-4
"""eV for each atom. How much lower than a precise energy a rough one must be to count as lower."""


@dataclass
class Correction(Rows):
    """What each structure's repeated evaluations have shown of its rough ones."""

    smooth: float
    """The share of a difference in the forces that lasts."""
    repeats: Ints
    error: Floats
    """eV/Å. What is left in a corrected force."""
    energy: Floats
    forces: Floats
    """(B, R, 3)"""

    @property
    def lasting(self) -> Floats:
        """The share of `error` that another repeat would leave."""
        return np.where(self.repeats > 0, 1.0, (1 - self.smooth**2) ** 0.5)

    def applied(self, rows: Bools, energies: Tensor, forces: Tensor) -> tuple[Tensor, Tensor]:
        if not (rows & (self.repeats > 0)).any():
            return energies, forces
        energies = energies + upload(self.energy * rows, forces.device)
        return energies, forces + upload(self.forces * rows[:, None, None], forces.device)

    def update(self, rows: Bools, energy: Floats, forces: Floats, real: Bools) -> None:
        """Learn from the precise less the rough evaluation of one geometry."""
        largest = (np.linalg.norm(forces, axis=2) * real).max(axis=1)
        self.error = np.where(rows, largest * self.lasting, self.error)
        self.energy = self.energy + rows * energy
        self.forces = self.forces + rows[:, None, None] * self.smooth * forces
        self.repeats = self.repeats + rows


@dataclass
class ResidualForecast(Rows):
    """The residual that is expected after the next step. It is NaN until there has been one."""

    expected: Floats
    factor: Floats
    step: Floats
    least: Floats
    since_least: Ints

    def update(self, residual: Floats, step: Floats) -> None:
        """A step of zero is a repeat."""
        stepped = step > 0
        near = stepped & (residual > 0) & (self.expected > 0) & (self.expected < HARMONIC)
        surprise = np.divide(residual, self.expected, out=np.ones_like(step), where=near)
        self.factor = self.factor * surprise**LEARNING
        self.step = np.where(stepped, step, self.step)
        step = np.where(self.step > 0, self.step, residual)  # before the first
        self.expected = self.factor * np.sqrt(residual * step)
        self.since_least = (self.since_least + 1) * (stepped & (residual >= self.least))
        self.least = np.where(stepped, np.fmin(self.least, residual), residual)


@dataclass
class PrecisionSwitch(Rows):
    rough: Bools
    """(B,) Whether the next evaluation is rough."""
    repeating: Bools
    """Whether that is a precise one of a geometry that has had a rough one."""
    was_rough: Bools
    energy: Floats
    forces: Floats
    correction: Correction
    forecast: ResidualForecast

    @classmethod
    def starting(cls, rounding: Rounding, positions: Floats) -> Self:
        zero, forces = np.zeros(len(positions)), np.zeros_like(positions)
        never, none = zero.astype(bool), zero.astype(np.int64)
        correction = Correction(rounding.smooth, none, zero + rounding.force, zero, forces)
        forecast = ResidualForecast(zero + np.nan, zero + FIRST_FACTOR, zero, zero + np.nan, none)
        return cls(~never, never, never, zero, forces, correction, forecast)

    def doubts(self, sizes: Ints, out_of_steps: Bools) -> Floats:
        """eV. What to add to each energy when the lowest point is chosen. A structure that has gone
        back to its lowest point at the step limit keeps it."""
        return np.where(self.repeating & out_of_steps, -np.inf, self.rough * ENERGY_DOUBT * sizes)

    def learn(self, energy: Floats, forces: Floats, real: Bools) -> None:
        if self.repeating.any():
            self.correction.update(self.repeating, energy - self.energy, forces - self.forces, real)
        self.energy, self.forces = energy, forces

    def plan(
        self, fmax: float, steps: Ints, confirming: Bools, may_repeat: Bools, ending: Bools
    ) -> None:
        """The next evaluation is precise where a result is `confirming` or a structure `ending`."""
        expected, correction = self.forecast.expected, self.correction
        converging = fmax * np.minimum(WIDEST_MARGIN, MARGIN_STEPS / (steps + 1))
        threshold = np.maximum(converging, _clear_of(correction.error, fmax))
        corrected = np.maximum(converging, _clear_of(correction.error * correction.lasting, fmax))
        worthwhile = (expected < threshold) & (expected > WORTH_CORRECTING * corrected)
        stuck = self.forecast.since_least >= PATIENCE * (1 + correction.repeats) ** 2
        self.repeating = confirming | (self.rough & may_repeat & ~ending & (worthwhile | stuck))
        self.was_rough, self.rough = self.rough, ~((expected < threshold) | ending | self.repeating)


def _clear_of(error: Floats, fmax: float) -> Floats:
    return error * np.clip(CLEARER * error / fmax, CLEAR, CLEARER)
