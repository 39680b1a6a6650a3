"""Structures of similar size, padded to one layout and stepped together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from autobatch.optimize.blueprint import Blueprint
from autobatch.optimize.chart import Cartesians, Chart
from autobatch.optimize.descent import Descent
from autobatch.optimize.layout import Layout
from autobatch.optimize.progress import Progress
from autobatch.optimize.rows import Rows, padded, upload
from autobatch.structures import Bools, Floats, Ints, Structure


@dataclass
class Roster(Rows):
    """What the host knows of each structure without asking the device."""

    tickets: Ints
    sizes: Ints
    numbers: Ints
    """(B, N)"""
    free: Bools
    """(B, N, 3)"""
    pbc: Bools
    cell: Floats
    charge: Ints
    spin: Ints
    evaluations: Ints
    rebuilds: Ints

    @classmethod
    def of(cls, structures: Sequence[Structure], tickets: Sequence[int], atoms: int) -> Self:
        free = [np.ones((len(s), 3), bool) if s.fixed is None else ~s.fixed for s in structures]
        return cls(
            tickets=np.array(tickets, np.int64),
            sizes=np.array([len(s) for s in structures], np.int64),
            numbers=padded([s.numbers for s in structures], atoms).astype(np.int64),
            free=padded(free, atoms),
            pbc=np.array([s.pbc for s in structures], bool),
            cell=np.array([s.cell for s in structures], np.float64),
            charge=np.array([s.charge or 0 for s in structures], np.int64),
            spin=np.array([s.spin or 1 for s in structures], np.int64),
            evaluations=np.zeros(len(structures), np.int64),
            rebuilds=np.zeros(len(structures), np.int64),
        )

    @property
    def real(self) -> Bools:
        """(B, N) False for padding."""
        return np.arange(self.numbers.shape[1]) < self.sizes[:, None]


class Report(NamedTuple):
    """A bucket's evaluation, as the host sees it."""

    verdict: Floats
    phase: Floats
    strays: Floats
    outgrown: Floats
    energy: Floats
    fmax: Floats
    positions: Floats
    forces: Floats

    @classmethod
    def unpacked(cls, table: Floats) -> Self:
        positions, forces = table[:, 6:].reshape(len(table), 2, -1, 3).swapaxes(0, 1)
        verdict, phase, strays, outgrown, energy, fmax = table[:, :6].T
        return cls(verdict, phase, strays, outgrown, energy, fmax, positions, forces)


@dataclass
class Bucket(Rows):
    roster: Roster
    progress: Progress
    descent: Descent

    @classmethod
    def of(
        cls, roster: Roster, progress: Progress, layout: Layout, blueprint: Blueprint | None
    ) -> Self:
        device = progress.trial.device
        free = upload(roster.free, device)
        chart: Chart = Cartesians(free) if blueprint is None else blueprint.built(layout, free)
        anchored = roster.free.sum(axis=(1, 2)) < 3 * roster.sizes
        turning = upload(anchored | (not layout.internal), device)
        return cls(roster, progress, Descent.starting(chart, turning))

    def __len__(self) -> int:
        return len(self.roster.tickets)

    def judge(self, energies: Tensor, forces: Tensor, tolerance: float) -> Tensor:
        """Take in an evaluation, and pack a `Report` so that one transfer serves every bucket."""
        progress, descent = self.progress, self.descent
        self.roster.evaluations += 1
        verdict = progress.judge(energies, forces, descent.chart.free, tolerance)
        columns = [verdict, progress.phase, descent.strays, descent.outgrown]
        columns += [progress.energy, progress.fmax, progress.positions, progress.forces]
        return torch.cat([column.reshape(len(self), -1).double() for column in columns], dim=1)

    def advance(self) -> None:
        self.progress.trial = self.descent.advance(self.progress)
