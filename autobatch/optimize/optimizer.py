"""The structures in flight: admit them, step them, and let each go when it is done."""

from collections.abc import Collection, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from autobatch.chem.constraints.held import constrained
from autobatch.core.batch import Batch, Rounding
from autobatch.core.results import Outcome
from autobatch.core.rows import Rows, download, upload
from autobatch.core.settings import Settings
from autobatch.core.structures import Bools, Structure
from autobatch.optimize.bucket import Bucket, HostState, new_buckets
from autobatch.optimize.layout import Layout
from autobatch.optimize.options import OptimizerOptions
from autobatch.optimize.outcomes import final_outcomes
from autobatch.optimize.phases import phases_for
from autobatch.optimize.phases.phase import Phase, Routing


class Optimizer:
    """L-BFGS for many structures at once. Evaluate `batch`, hand the result to `step`, repeat.

    The arguments are the settings of the same names, in their units.
    """

    def __init__(
        self,
        fmax: float = 0.01,
        max_steps: int | None = None,
        coordinates: str = "auto",
        device: torch.device | str = "cpu",
        *,
        max_energy_change: float | None = None,
        max_displacement: float | None = None,
        relax_cell: bool = False,
        pressure: float = 0.0,
        ensure_minimum: bool | None = None,
        trajectory: bool = False,
        single_point: bool = False,
        frequencies: bool = False,
    ) -> None:
        if single_point:
            max_steps, max_energy_change, max_displacement = 0, None, None
        self.options = OptimizerOptions(
            fmax=fmax,
            max_steps=max_steps,
            max_energy_change=max_energy_change,
            max_displacement=max_displacement,
            coordinates=coordinates,
            relax_cell=relax_cell,
            pressure=pressure,
            ensure_minimum=ensure_minimum,
            trajectory=trajectory,
            single_point=single_point,
            frequencies=frequencies,
        )
        self.device, self._phases = torch.device(device), phases_for(self.options)
        self._buckets: dict[tuple[type[Phase], Layout, bool], Phase] = {}
        self._batch: Batch | None = None
        self._prepared: dict[tuple[int, ...], list[Phase]] = {}

    @classmethod
    def of(
        cls, settings: Settings, device: torch.device | str, rounding: Rounding | None = None
    ) -> Self:
        """With the `rounding` of a potential, `batch` marks the rows that may be rough."""
        optimizer = cls(
            settings.fmax,
            settings.max_steps,
            settings.coordinates.value,
            device,
            max_energy_change=settings.max_energy_change,
            max_displacement=settings.max_displacement,
            relax_cell=bool(settings.relax_cell),
            pressure=settings.pressure or 0.0,
            ensure_minimum=settings.ensure_minimum,
            trajectory=settings.trajectory is not None,
            single_point=bool(settings.single_point),
            frequencies=bool(settings.thermo),
        )
        # Without a step the first evaluation is the result, and in a trajectory each one is.
        if optimizer.options.max_steps != 0 and not optimizer.options.trajectory:
            optimizer.options = optimizer.options._replace(rounding=rounding)
            optimizer._phases = phases_for(optimizer.options)
        return optimizer

    def __len__(self) -> int:
        return sum(map(len, self.buckets))

    @property
    def buckets(self) -> list[Phase]:
        """One for each phase and layout in flight, in the order of `batch`."""
        return list(self._buckets.values())

    @property
    def batch(self) -> Batch:
        """The geometries to evaluate next: every structure in flight."""
        if self._batch is None:
            self._batch = self._gather()
        return self._batch

    def admit(self, structures: Sequence[Structure], tickets: Sequence[int]) -> None:
        """Take in more structures. Each comes back from `step` under its ticket."""
        prepared, self._prepared = self._prepared.get(tuple(tickets)), {}
        for bucket in prepared or self._built(structures, tickets):
            self._add(bucket)

    def prepare(self, structures: Sequence[Structure], tickets: Sequence[int]) -> None:
        """Build the coordinates for the next `admit` ahead of it, as while a card evaluates."""
        self._prepared = {tuple(tickets): list(self._built(structures, tickets))} if tickets else {}

    def _built(self, structures: Sequence[Structure], tickets: Sequence[int]) -> Iterator[Phase]:
        structures, names = list(map(constrained, structures)), np.array(tickets, np.int64)
        for bucket in new_buckets(structures, names, self.options, self.device):
            yield from self._phases[0].entered_by(bucket)

    def retire(self, tickets: Collection[int]) -> None:
        """Withdraw those of these structures that are still in flight. They get no outcome."""
        for bucket in self._take_all():
            self._keep(bucket, ~np.isin(bucket.host.tickets, list(tickets)))

    @torch.no_grad()
    def step(
        self, energies: Tensor, forces: Tensor, stresses: Tensor | None = None
    ) -> list[tuple[int, Outcome]]:
        """Take the energies (B,), forces (A, 3) and, if any row is strained, stresses (B, 3, 3) of
        `batch`; return the structures that leave."""
        readbacks = download(self._judge(energies, forces, stresses))  # The step's only wait.
        judged, outcomes, displaced = self._take_all(), [], []
        for readback in readbacks:
            bucket = judged.pop(0)  # One by one, so that only one exists twice.
            routing = _under_stop_rules(bucket.host, bucket.route(readback))
            self._keep(bucket, routing.staying)
            if routing.restarting.any() and routing.displaced:
                displaced.append(bucket.part(routing.restarting))
            elif routing.restarting.any():
                self._enter(self._phases[0], bucket.part(routing.restarting))
            leaving = ~(routing.staying | routing.restarting | self._pass(bucket, routing.passing))
            outcomes += final_outcomes(bucket.host, leaving)
            del bucket
        for bucket in self.buckets:
            bucket.advance()
        for part in displaced:
            self._enter(self._phases[0], part)
        return outcomes

    def _gather(self) -> Batch:
        hosts = [bucket.host for bucket in self.buckets]
        trials = torch.cat([bucket.iterate.trial.flatten(0, 1) for bucket in self.buckets])
        return Batch(
            tickets=np.concatenate([host.tickets for host in hosts]),
            structures=np.concatenate([host.structures for host in hosts]),
            sizes=np.concatenate([host.sizes for host in hosts]),
            pbc=np.concatenate([host.pbc for host in hosts]),
            strained=np.concatenate([b.host.strained & b.moves_cell for b in self.buckets]),
            rough=np.concatenate([host.rough for host in hosts]),
            cell=self._cells(),
            charge=self._upload([host.charge for host in hosts]),
            spin=self._upload([host.spin for host in hosts]),
            numbers=self._upload([host.numbers[host.real] for host in hosts]),
            positions=trials[self._slots()],
        )

    def _cells(self) -> Tensor:
        cells = self._upload([bucket.host.cell for bucket in self.buckets])
        strained = [bucket.host.strained for bucket in self.buckets]
        if not any(rows.any() for rows in strained):
            return cells
        last_rows = torch.cat([bucket.iterate.trial[:, -3:] for bucket in self.buckets])
        return torch.where(self._upload(strained)[:, None, None], last_rows, cells)

    def _slots(self) -> Tensor:
        """(A,) Where each atom of the batch lies among the padded atoms of all buckets."""
        real = np.concatenate([bucket.host.real.ravel() for bucket in self.buckets])
        return upload(np.flatnonzero(real), self.device)

    def _upload(self, columns: list[np.ndarray]) -> Tensor:
        return upload(np.concatenate(columns), self.device)

    def _judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> list[Rows]:
        """Hand each bucket its share of the evaluation."""
        if stresses is None and self.options.relax_cell and self.batch.strained.any():
            raise ValueError("a batch with strained rows needs its stresses")
        buckets = self.buckets
        for bucket in buckets:
            bucket.host.evaluations += 1
        counts, atoms = [*map(len, buckets)], [bucket.host.numbers.size for bucket in buckets]
        spread = forces.new_zeros(sum(atoms), 3).index_copy_(0, self._slots(), forces)
        loads = [None] * len(counts) if stresses is None else stresses.split(counts)
        shares = zip(buckets, energies.split(counts), spread.split(atoms), loads, strict=True)
        return [bucket.judge(e, f.view(len(bucket), -1, 3), s) for bucket, e, f, s in shares]

    def _pass(self, bucket: Phase, passing: Bools) -> Bools:
        """Offer these rows to the later phases in turn; return those that one has accepted."""
        host, taken = bucket.host, np.zeros_like(passing)
        phases = phases_for(host.options)
        for phase in phases[phases.index(type(bucket)) + 1 :]:
            accepted = passing & ~taken
            if len(rows := np.flatnonzero(accepted)):
                accepted[rows] = phase.accept(host.select(rows))
            if accepted.any() and host.stop_rules is not None:
                accepted &= ~host.stop_rules.give_up(host, accepted)
            if accepted.any():
                for part in phase.taking_over(bucket, accepted):
                    self._add(part)
            taken |= accepted
        return taken

    def _take_all(self) -> list[Phase]:
        buckets, self._buckets, self._batch = self.buckets, {}, None
        return buckets

    def _keep(self, bucket: Phase, staying: Bools) -> None:
        if staying.any():
            self._add(bucket if staying.all() else bucket.select(np.flatnonzero(staying)))

    def _enter(self, phase: type[Phase], bucket: Bucket) -> None:
        for part in phase.entered_by(bucket):
            self._add(part)

    def _add(self, bucket: Phase) -> None:
        host = bucket.host
        present = self._buckets.get(key := (type(bucket), host.layout, host.options.gives_up))
        self._buckets[key] = bucket if present is None else bucket.join([present, bucket])
        self._batch = None


def _under_stop_rules(host: HostState, routing: Routing) -> Routing:
    if host.stop_rules is None:
        return routing
    going = ~host.stop_rules.give_up(host, routing.staying | routing.restarting)
    staying, restarting = routing.staying & going, routing.restarting & going
    return routing._replace(staying=staying, restarting=restarting)
