"""The structures in flight: admit them, step them, and let each go when it is done."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from autobatch.batch import Batch
from autobatch.optimize.blueprint import Blueprint
from autobatch.optimize.bucket import Bucket, Report, Roster
from autobatch.optimize.layout import Layout, capacity, starts_internal
from autobatch.optimize.progress import Phase, Progress, Verdict
from autobatch.optimize.rows import padded, upload
from autobatch.results import Outcome, Status
from autobatch.settings import Settings
from autobatch.structures import Bools, Floats, Ints, Structure

INTERNAL_STEPS, CARTESIAN_STEPS = 250, 1000
MOST_STRAYS, MOST_REBUILDS = 3, 25
"""A structure that needs more falls back to Cartesians."""

FAULTS = {
    Verdict.NOT_FINITE: "The potential gave no finite energy and forces",
    Verdict.RUNAWAY: "The geometry ran away (atoms collapsed, or energy or forces became absurd)",
}


class Optimizer:
    """L-BFGS for many structures at once. Evaluate `batch`, hand the result to `step`, repeat.

    `fmax` is in eV/Å. `max_steps` of None means 250 in internal coordinates and 1000 in Cartesians.
    """

    def __init__(
        self,
        fmax: float = 0.01,
        max_steps: int | None = None,
        coordinates: str = "auto",
        device: torch.device | str = "cpu",
    ) -> None:
        self.fmax, self.max_steps, self.coordinates = fmax, max_steps, coordinates
        self.device = torch.device(device)
        self._buckets: dict[Layout, Bucket] = {}
        self._batch: Batch | None = None

    @classmethod
    def of(cls, settings: Settings, device: torch.device) -> Self:
        return cls(settings.fmax, settings.max_steps, settings.coordinates.value, device)

    def __len__(self) -> int:
        return sum(map(len, self._buckets.values()))

    def admit(self, structures: Sequence[Structure], tickets: Sequence[int]) -> None:
        """Take in more structures. Each comes back from `step` under its ticket."""
        sizes = np.array([len(s) for s in structures], np.int64)
        periodic = np.array([s.periodic for s in structures], bool)
        internal = starts_internal(sizes, periodic, self.coordinates) & (self.max_steps != 0)
        capacities = capacity(sizes)
        for atoms in np.unique(capacities).tolist():
            rows = np.flatnonzero(capacities == atoms).tolist()
            members = [structures[row] for row in rows]
            roster = Roster.of(members, [tickets[row] for row in rows], atoms)
            positions = padded([s.positions for s in members], atoms).astype(np.float64)
            progress = Progress.starting(self._upload(positions), self._upload(roster.real))
            self._place(roster, progress, positions, internal[rows])

    @property
    def batch(self) -> Batch:
        """The geometries to evaluate next: every structure in flight."""
        if self._batch is None:
            self._batch = self._gather()
        return self._batch

    @torch.no_grad()
    def step(self, energies: Tensor, forces: Tensor) -> list[tuple[int, Outcome]]:
        """Take the energies (B,) and forces (A, 3) of `batch`; return the structures that leave."""
        reports = self._judge(energies, forces)
        judged, self._buckets, self._batch = self._buckets, {}, None
        outcomes = []
        for report in reports:
            layout = next(iter(judged))  # Popped one by one, so that only one exists twice.
            outcomes += self._sort_out(layout, judged.pop(layout), report)
        for bucket in self._buckets.values():
            bucket.advance()
        return outcomes

    def _gather(self) -> Batch:
        rosters = [bucket.roster for bucket in self._buckets.values()]
        trials = torch.cat([b.progress.trial.flatten(0, 1) for b in self._buckets.values()])
        return Batch(
            tickets=np.concatenate([r.tickets for r in rosters]),
            sizes=np.concatenate([r.sizes for r in rosters]),
            pbc=np.concatenate([r.pbc for r in rosters]),
            strained=np.zeros(len(self), bool),
            cell=self._upload(np.concatenate([r.cell for r in rosters])),
            charge=self._upload(np.concatenate([r.charge for r in rosters])),
            spin=self._upload(np.concatenate([r.spin for r in rosters])),
            numbers=self._upload(np.concatenate([r.numbers[r.real] for r in rosters])),
            positions=trials[self._slots()],
        )

    def _slots(self) -> Tensor:
        """(A,) Where each atom of the batch lies among the padded atoms of all buckets."""
        real = [bucket.roster.real.ravel() for bucket in self._buckets.values()]
        return self._upload(np.flatnonzero(np.concatenate(real)))

    def _judge(self, energies: Tensor, forces: Tensor) -> list[Report]:
        buckets = self._buckets.values()
        atoms = [bucket.roster.numbers.size for bucket in buckets]
        spread = forces.new_zeros(sum(atoms), 3).index_copy_(0, self._slots(), forces)
        shares = zip(
            buckets, energies.split([*map(len, buckets)]), spread.split(atoms), strict=True
        )
        tables = [b.judge(e, f.view(len(b), -1, 3), self.fmax) for b, e, f in shares]
        # The step's one wait for the device.
        flat = torch.cat([table.flatten() for table in tables]).cpu()
        parts = zip(flat.split([table.numel() for table in tables]), tables, strict=True)
        return [Report.unpacked(part.view(table.shape).numpy()) for part, table in parts]

    def _sort_out(
        self, layout: Layout, bucket: Bucket, report: Report
    ) -> list[tuple[int, Outcome]]:
        """Keep the rows that go on, in new coordinates where they need them; retire the rest."""
        roster = bucket.roster
        done = (report.verdict != Verdict.GOING) | (roster.evaluations > self._step_limit(layout))
        unfit = (report.outgrown > 0) | (report.strays >= MOST_STRAYS)
        moving = unfit & ~done & (report.phase == Phase.RELAXING)
        staying = np.flatnonzero(~done & ~moving)
        if len(staying) == len(bucket):
            self._add(layout, bucket)
        elif len(staying):
            self._add(layout, bucket.select(staying, self.device))
        if moving.any():
            self._rebuild(bucket, report, np.flatnonzero(moving))
        return [
            (int(roster.tickets[r]), outcome(roster, report, r, layout))
            for r in np.flatnonzero(done).tolist()
        ]

    def _rebuild(self, bucket: Bucket, report: Report, rows: Ints) -> None:
        roster = bucket.roster.select(rows, self.device)
        roster.rebuilds += 1
        internal = (report.strays[rows] < MOST_STRAYS) & (roster.rebuilds <= MOST_REBUILDS)
        progress = bucket.progress.select(rows, self.device)
        self._place(roster, progress, report.positions[rows], internal)

    def _place(
        self, roster: Roster, progress: Progress, positions: Floats, internal: Bools
    ) -> None:
        """Give structures of one capacity their coordinates, and add each to its bucket."""
        for layout, rows, blueprint in by_layout(roster, positions, internal):
            members = roster.select(rows, self.device), progress.select(rows, self.device)
            self._add(layout, Bucket.of(*members, layout, blueprint))

    def _add(self, layout: Layout, bucket: Bucket) -> None:
        present = self._buckets.get(layout)
        self._buckets[layout] = bucket if present is None else Bucket.join([present, bucket])
        self._batch = None

    def _step_limit(self, layout: Layout) -> int:
        if self.max_steps is not None:
            return self.max_steps
        return INTERNAL_STEPS if layout.internal else CARTESIAN_STEPS

    def _upload(self, values: np.ndarray) -> Tensor:
        return upload(values, self.device)


def by_layout(
    roster: Roster, positions: Floats, internal: Bools
) -> Iterator[tuple[Layout, Ints, Blueprint | None]]:
    """The rows that need each layout, with their blueprint unless they go in Cartesians."""

    def blueprint_of(rows: Ints) -> Blueprint:
        return Blueprint.of(roster.numbers[rows], positions[rows], roster.real[rows])

    crowding, wanted = np.zeros(len(internal), np.int64), np.flatnonzero(internal)
    if len(wanted):
        blueprint = blueprint_of(wanted)
        crowding[wanted] = blueprint.crowding()
    for level in np.unique(crowding).tolist():
        layout, rows = Layout(positions.shape[1], level), np.flatnonzero(crowding == level)
        if not layout.internal:
            yield layout, rows, None
        else:
            yield layout, rows, blueprint if len(rows) == len(wanted) else blueprint_of(rows)


def outcome(roster: Roster, report: Report, row: int, layout: Layout) -> Outcome:
    status, reason = ending(roster, report, row)
    result = Outcome(status, reason, int(roster.evaluations[row]))
    result.fell_back = bool(roster.rebuilds[row]) and not layout.internal
    if report.phase[row] != Phase.STARTING:
        result.positions = report.positions[row, : roster.sizes[row]].copy()
        result.forces = report.forces[row, : roster.sizes[row]].copy()
        result.energy, result.fmax = float(report.energy[row]), float(report.fmax[row])
    return result


def ending(roster: Roster, report: Report, row: int) -> tuple[Status, str | None]:
    """Every way to stop, with its cause and remedy."""
    verdict = Verdict(int(report.verdict[row]))
    if verdict is Verdict.CONVERGED:
        return Status.CONVERGED, None
    if verdict is Verdict.GOING:
        return Status.UNCONVERGED, (
            f"The largest force is still {report.fmax[row]:.3g} eV/Å at the step limit of "
            f"{roster.evaluations[row] - 1}; feed the output back in or raise --max-steps."
        )
    when = "at the start" if report.phase[row] == Phase.STARTING else "even after a shorter step"
    return Status.FAILED, f"{FAULTS[verdict]} {when}; check the structure or try another model."
