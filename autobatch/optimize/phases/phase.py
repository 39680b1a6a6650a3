"""What the optimiser asks of a phase, and how structures get their coordinates on entering one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from autobatch.core.structures import Bools, Ints
from autobatch.device.rows import Rows, upload
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.constraints.freedom import DegreesOfFreedom
from autobatch.optimize.coordinates.crystal_primitives import CrystalPrimitives
from autobatch.optimize.coordinates.internals import Internals, PeriodicInternals
from autobatch.optimize.coordinates.molecule_primitives import MoleculePrimitives
from autobatch.optimize.coordinates.system import Cartesians, CoordinateSystem
from autobatch.optimize.coordinates.tables import Tables
from autobatch.optimize.objective import Way


class Routing(NamedTuple):
    """Where each row goes after an evaluation; all (B,). A row in none leaves with its outcome."""

    staying: Bools
    passing: Bools
    """The row goes on to the next phase that accepts it, if there is one."""
    restarting: Bools
    """The row goes back to the first phase, in new coordinates."""
    displaced: bool = False
    """Whether those that restart have their next trial geometry already."""


class Phase(Bucket, ABC):
    """A bucket of structures that are all having the same thing done to them.

    For each evaluation the optimiser calls `judge`, `route` and `advance`, in that order.
    """

    system: CoordinateSystem
    moves_cell: ClassVar[bool] = False
    keeps_coordinates: ClassVar[bool] = False
    """Whether the internal coordinates of the phase before will do, which saves building them."""

    @classmethod
    @abstractmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self: ...

    @abstractmethod
    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> Rows:
        """Take in the evaluation, with forces (B, R, 3), and without waiting for the device.

        Returns the tensors that `route` needs.
        """

    @abstractmethod
    def route(self, readback: Any) -> Routing:
        """Decide from the same on the host, and set the outcomes of the rows that are done."""

    @abstractmethod
    def advance(self) -> None:
        """Choose the next trial geometries."""

    @staticmethod
    def accept(host: HostState) -> Bools:
        """Which structures it takes from the phase before. It may flag those that it declines."""
        return np.ones(len(host.tickets), bool)

    @staticmethod
    def in_internals(relaxes_in_them: Bools, sizes: Ints) -> Bools:
        return relaxes_in_them

    @staticmethod
    def extra_floats(rows: Ints) -> Ints | int:
        """Its memory for structures of so many padded rows, beyond what a minimisation takes."""
        return 0

    @classmethod
    def taking_over(cls, before: "Phase", chosen: Bools) -> Iterator["Phase"]:
        layout = before.host.layout
        if cls.keeps_coordinates and layout.internal and not layout.lattice:
            yield cls.starting(before.part(chosen), before.system.select(np.flatnonzero(chosen)))
        else:
            yield from cls.entered_by(before.part(chosen))

    @classmethod
    def entered_by(cls, bucket: Bucket) -> Iterator[Self]:
        """Start a bucket in this phase, in internal coordinates where they are wanted and fit."""
        host, crowding = bucket.host, np.zeros(len(bucket), np.int64)
        possible = host.layout.lattice | ~host.pbc.any(axis=1)
        if (wanted := possible & cls.in_internals(host.internal, host.sizes)).any():
            listed = _primitives(host, wanted)
            crowding[wanted] = listed.crowding()
        for level in np.unique(crowding).tolist():
            part = bucket.part(chosen := crowding == level)
            part.host.layout = replace(host.layout, crowding=level)
            dof = part.host.dof(part.iterate.trial.device, cls.moves_cell)
            if not level:
                yield cls.starting(part, Cartesians(dof))
            else:
                own = listed if (chosen == wanted).all() else _primitives(host, chosen)
                yield cls.starting(part, _internals(own.tables(part.host.layout), dof, part.host))


def _internals(tables: Tables, dof: DegreesOfFreedom, host: HostState) -> Internals:
    if not host.layout.lattice:
        return Internals.of(tables, dof)
    return PeriodicInternals.of(tables, dof, upload(host.positions, dof.free.device))


def _primitives(host: HostState, chosen: Bools) -> MoleculePrimitives | CrystalPrimitives:
    geometry = host.numbers[chosen], host.positions[chosen], host.real[chosen]
    if host.layout.lattice:
        return CrystalPrimitives.of(*geometry, host.pbc[chosen])
    if host.objective.way is Way.DOWN:
        return MoleculePrimitives.of(*geometry)
    reacting = np.zeros((chosen.sum(), host.layout.rows, host.layout.rows), bool)
    for own, start in zip(reacting, host.starts[chosen], strict=True):
        for i, j in start.bonds:
            own[i, j] = own[j, i] = True
    return MoleculePrimitives.of(*geometry, reacting)
