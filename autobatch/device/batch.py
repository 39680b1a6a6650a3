"""Many structures as flat tensors on one device: what a potential reads, and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from autobatch.core.structures import Bools, Floats, Ints, Structure
from autobatch.device.rows import PER_ATOM, Rows, upload


@dataclass(frozen=True)
class Batch(Rows):
    """B structures with A atoms in all, one after another.

    What decides a shape or a branch is a NumPy array on the host, so that reading it never waits
    for the device.
    """

    tickets: Ints
    """(B,) The name of each structure for as long as it is in flight."""
    structures: NDArray[np.object_]
    """(B,) The `Structure` of each row as it came in; its geometry now is in the fields below."""
    sizes: Ints
    """(B,) Atoms in each structure."""
    pbc: Bools
    """(B, 3)"""
    strained: Bools
    """(B,) True where the cell relaxes too, so that the potential must give the stress."""
    rough: Bools
    """(B,) True where the evaluation may trade its last digits for speed."""
    cell: Tensor
    """(B, 3, 3) float64, Å."""
    charge: Tensor
    """(B,) int64."""
    spin: Tensor
    """(B,) int64 multiplicity."""
    numbers: Tensor = field(metadata=PER_ATOM)
    """(A,) int64."""
    positions: Tensor = field(metadata=PER_ATOM)
    """(A, 3) float64, Å."""

    @classmethod
    def of(
        cls,
        structures: Sequence[Structure],
        device: torch.device | str = "cpu",
        tickets: Sequence[int] | None = None,
    ) -> Self:
        def tensor(values: Any, dtype: type) -> Tensor:
            return upload(np.asarray(values, dtype), torch.device(device))

        return cls(
            tickets=np.array(range(len(structures)) if tickets is None else tickets, np.int64),
            structures=np.fromiter(structures, object),
            sizes=np.array([len(s) for s in structures], np.int64),
            pbc=np.array([s.pbc for s in structures], bool),
            strained=np.zeros(len(structures), bool),
            rough=np.zeros(len(structures), bool),
            cell=tensor([s.cell for s in structures], np.float64),
            charge=tensor([s.charge or 0 for s in structures], np.int64),
            spin=tensor([s.spin or 1 for s in structures], np.int64),
            numbers=tensor(np.concatenate([s.numbers for s in structures]), np.int64),
            positions=tensor(np.concatenate([s.positions for s in structures]), np.float64),
        )

    def part(self, rows: Ints) -> Self:
        """`select`, without a copy if that changes nothing."""
        return self if np.array_equal(rows, np.arange(len(self))) else self.select(rows)

    def atoms_of(self, rows: Ints) -> Tensor:
        sizes = self.sizes[rows]
        jumps = self.offsets[rows] - (np.cumsum(sizes) - sizes)
        return self.upload(np.arange(sizes.sum()) + np.repeat(jumps, sizes))

    def upload(self, values: np.ndarray) -> Tensor:
        return upload(values, self.device)

    def by_structure(self, per_atom: Tensor) -> list[np.ndarray]:
        """Each structure's rows of an (A, ...) tensor, on the host."""
        return np.split(per_atom.cpu().numpy(), self.offsets[1:-1])

    def where_strained(self, stresses: Tensor) -> Tensor:
        """(B, 3, 3) `stresses` in float64, and zero for the structures whose cell stays."""
        return torch.where(self.upload(self.strained)[:, None, None], stresses.double(), 0.0)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def device(self) -> torch.device:
        return self.positions.device

    @cached_property
    def periodic(self) -> Bools:
        """(B,) True for crystals, slabs and wires."""
        return np.asarray(self.pbc.any(axis=1))

    @cached_property
    def offsets(self) -> Ints:
        """(B + 1,) Where each structure's atoms begin."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def owner(self) -> Tensor:
        """(A,) The row of the structure that each atom belongs to."""
        return self.upload(np.repeat(np.arange(len(self)), self.sizes))

    @cached_property
    def counted(self) -> dict[float, tuple[Ints, Floats]]:
        """What `count_neighbours` has found so far, by cutoff."""
        return {}


class Prediction(NamedTuple):
    energies: Tensor
    """(B,) float64, eV."""
    forces: Tensor
    """(A, 3) float64, eV/Å."""
    edges: Ints | None = None
    """(B,) The neighbour edges each structure had, where the potential lists them."""
    stresses: Tensor | None = None
    """(B, 3, 3) float64, eV/Å³, with ASE's sign; zero where not `strained`, None if none is."""

    @classmethod
    def unknown(cls, batch: Batch) -> "Prediction":
        """A prediction that is NaN throughout, to be filled part by part."""
        forces = torch.full_like(batch.positions, torch.nan)
        energies = forces.new_full((len(batch),), torch.nan)
        if not batch.strained.any():
            return cls(energies, forces)
        stresses = batch.where_strained(torch.full_like(batch.cell, torch.nan))
        return cls(energies, forces, stresses=stresses)

    def fill(self, batch: Batch, rows: Ints, part: "Prediction") -> None:
        self.energies[batch.upload(rows)] = part.energies
        self.forces[batch.atoms_of(rows)] = part.forces
        if self.stresses is not None and part.stresses is not None:
            self.stresses[batch.upload(rows)] = part.stresses

    def largest_gap(self, other: "Prediction") -> float:
        """The largest difference in an energy or a force, on any devices; NaN if either has one."""
        ours, theirs = (torch.cat([p.energies, p.forces.flatten()]).cpu() for p in (self, other))
        return float((ours - theirs).abs().max())


class Rounding(NamedTuple):
    """How far a potential's rough forces are from its precise ones."""

    force: float
    """eV/Å. The largest error in a typical structure."""
    smooth: float
    """The share of its square that stays the same from one geometry to a nearby one."""
