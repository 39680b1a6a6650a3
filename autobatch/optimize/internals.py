"""Redundant internal coordinates: every distance, the bends, the torsions and the Cartesians."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from autobatch.optimize import primitives
from autobatch.optimize.chart import Arrival, Chart, Tangent, largest_norm
from autobatch.optimize.layout import Layout, internal_layout
from autobatch.optimize.lbfgs import History
from autobatch.optimize.rows import Rows, padded, upload, where_rows
from autobatch.optimize.stiffness import (
    CARTESIAN,
    GRIP,
    Springs,
    bend_springs,
    pair_springs,
    torsion_springs,
)
from autobatch.optimize.topology import BONDED, Topology, all_pairs
from autobatch.optimize.wilson import Wilson, at_atoms
from autobatch.structures import Bools, Floats, Ints

GAUSS_NEWTON_ITERATIONS = 2
DAMPING = 0.05
"""eV/Å². Keeps those iterations from chasing a small residual far along a soft mode."""
SHORTEST_LINK = -0.3
"""Å from the covalent length. A link squeezed further gets no stiffer."""
STRAIGHT_STEP = 0.05
"""Å. The longest step taken when the curved one fails."""
CARTESIAN_REACH = 4.0
"""An atom may travel this many trust radii, as at the far end of a turning chain."""

# Wider than the thresholds that built the coordinates, so that they do not flicker.
BOND_FORMED, BOND_BROKEN = BONDED - 0.15, BONDED + 0.3
STRAIGHTENED, BENT = math.radians(5), math.radians(25)


class Blueprint(NamedTuple):
    """One molecule's coordinates, on the host."""

    pairs: Springs
    bends: Springs
    torsions: Springs
    bonded: Bools
    """For each pair."""
    apart: Bools
    """For each pair, whether its atoms belong to different fragments."""
    axis: Floats
    """(·, 3) For each bend: zero for an angle, and x, y and z in turn for a linear one."""
    layout: Layout | None

    @classmethod
    def of(cls, numbers: Ints, positions: Floats) -> Self:
        topology = Topology.of(numbers, positions)
        bends, torsions = bend_springs(numbers, topology), torsion_springs(numbers, topology)
        axis = np.zeros((len(bends.atoms), 3))
        axis[len(topology.angles) :].reshape(-1, 3, 3)[:] = np.eye(3)
        i, j = all_pairs(len(numbers)).T
        layout = internal_layout(len(numbers), len(bends.atoms), len(torsions.atoms))
        pairs = pair_springs(numbers, topology)
        return cls(
            pairs,
            bends,
            torsions,
            topology.bonded[i, j],
            topology.fragment[i] != topology.fragment[j],
            axis,
            layout,
        )


@dataclass
class Family(Rows):
    """`Springs` for a bucket, with a batch axis in front. Padding has no stiffness."""

    atoms: Tensor
    stiffness: Tensor
    covalent: Tensor
    decay: Tensor

    @classmethod
    def of(cls, springs: Sequence[Springs], length: int, device: torch.device) -> Self:
        return cls(*(upload(padded(x, length), device) for x in zip(*springs, strict=True)))

    def links(self, positions: Tensor) -> Tensor:
        return at_atoms(positions, self.atoms).diff(dim=2)

    def force_constants(self, links: Tensor) -> Tensor:
        stretch = (vector_norm(links, dim=-1) - self.covalent).clamp(min=SHORTEST_LINK)
        return self.stiffness * torch.exp(-vecdot(self.decay, stretch))


@dataclass
class Internals(Chart):
    """The fields of `Blueprint`, for a bucket."""

    pairs: Family
    bends: Family
    torsions: Family
    bonded: Tensor
    apart: Tensor
    axis: Tensor
    linear: Tensor

    @classmethod
    def of(cls, blueprints: Sequence[Blueprint], layout: Layout, free: Tensor) -> Self:
        axis = upload(padded([b.axis for b in blueprints], layout.bends), free.device)
        return cls(
            free,
            Family.of([b.pairs for b in blueprints], layout.pairs, free.device),
            Family.of([b.bends for b in blueprints], layout.bends, free.device),
            Family.of([b.torsions for b in blueprints], layout.torsions, free.device),
            upload(padded([b.bonded for b in blueprints], layout.pairs), free.device),
            upload(padded([b.apart for b in blueprints], layout.pairs), free.device),
            axis,
            axis.any(dim=-1),
        )

    @property
    def families(self) -> tuple[Family, Family, Family]:
        return self.pairs, self.bends, self.torsions

    @property
    def width(self) -> int:
        return sum(family.atoms.shape[1] for family in self.families) + 3 * self.free.shape[1]

    def at(self, positions: Tensor) -> "InternalTangent":
        return InternalTangent(self, positions)

    def measure(self, positions: Tensor) -> tuple[Tensor, Wilson]:
        """q and B."""
        values, derivatives = zip(
            primitives.distances(self.pairs.links(positions)),
            primitives.bends(self.bends.links(positions), self.axis, self.linear),
            primitives.torsions(self.torsions.links(positions)),
            strict=True,
        )
        wilson = Wilson([family.atoms for family in self.families], derivatives, self.free)
        return torch.cat([*values, positions.flatten(1)], dim=1), wilson

    def force_constants(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """K, and the weight of each coordinate in a step's length; both (B, Q)."""
        links = [family.links(positions) for family in self.families]
        pairs, bends, torsions = map(Family.force_constants, self.families, links)
        # A torsion loses its meaning, and its derivatives diverge, as three of its atoms line up.
        defined = (2 * primitives.squared_sines(links[2])).clamp(max=1.0).prod(dim=-1)
        held = self.cartesian_constants(pairs)
        stiffness = torch.cat([pairs, bends, torsions * defined, held], dim=1)

        # A distance may change by more, the further its atoms are from touching.
        gap = vector_norm(links[0][:, :, 0], dim=-1) - self.pairs.covalent[..., 0]
        travel = torch.full_like(held, 1 / CARTESIAN_REACH)
        weights = [gap.clamp(min=1.0).reciprocal(), torch.ones_like(bends), defined, travel]
        return stiffness, torch.cat(weights, dim=1)

    def cartesian_constants(self, pair_constants: Tensor) -> Tensor:
        """(B, 3N) Distances alone would leave a flat or straight complex free to fold."""
        contacts = (GRIP * pair_constants * self.apart).repeat_interleave(2, dim=1)
        constants = contacts.new_full(self.free.shape[:2], CARTESIAN)
        constants.scatter_add_(1, self.pairs.atoms.flatten(1), contacts)
        return constants.repeat_interleave(3, dim=1)

    def outgrown(self, distances: Tensor, bends: Tensor) -> Tensor:
        """(B,) True where a bond has formed or broken, or an angle has straightened or bent."""
        stretch = distances / self.pairs.covalent[..., 0]
        rebonded = torch.where(self.bonded, stretch > BOND_BROKEN, stretch < BOND_FORMED)
        reshaped = torch.where(self.linear, bends.abs() > BENT, bends < STRAIGHTENED)
        return rebonded.any(dim=1) | (reshaped & (self.bends.stiffness > 0)).any(dim=1)


class InternalTangent(Tangent):
    stiffness: Tensor

    def __init__(self, chart: Internals, positions: Tensor) -> None:
        self.chart, self.positions = chart, positions
        self.values, self.wilson = chart.measure(positions)
        self.stiffness, self.weights = chart.force_constants(positions)
        self.factor = self.wilson.factorised(self.stiffness)

    def since(self, values: Tensor) -> Tensor:
        return self.wrapped(self.values - values)

    def gradient(self, forces: Tensor) -> Tensor:
        """K B P⁻¹ g: of all that give these forces, the one that strains the model least."""
        return -self.stiffness * self.wilson.times(self.factor.solve(forces))

    def compliance(self, vector: Tensor, history: History | None = None) -> Tensor:
        """B P⁻¹ Bᵀ v"""
        return self.wilson.times(self.factor.solve(self.wilson.transposed_times(vector)))

    def reachable(self, step: Tensor) -> Tensor:
        return self.compliance(self.stiffness * step)

    def length(self, step: Tensor) -> Tensor:
        return (self.weights * step).abs().amax(dim=1)

    def follow(self, step: Tensor) -> Arrival:
        """The geometry nearest to q + step in the K-weighted norm, by Gauss-Newton iterations."""
        target = self.values + step
        straight = self.wilson.split(step)[-1].reshape_as(self.positions)
        positions = self.positions + straight
        for _ in range(GAUSS_NEWTON_ITERATIONS):
            values, wilson = self.chart.measure(positions)
            pull = wilson.transposed_times(self.stiffness * self.wrapped(target - values))
            positions = positions + wilson.factorised(self.stiffness, DAMPING).solve(pull)

        values, _ = self.chart.measure(positions)
        arrived = self.strain(self.wrapped(target - values)) <= self.strain(step) + 1e-14
        shortened = (
            straight * (STRAIGHT_STEP / largest_norm(straight)).clamp(max=1.0)[:, None, None]
        )
        positions = where_rows(arrived, positions, self.positions + shortened)
        return Arrival(positions, ~arrived, self.chart.outgrown(*self.wilson.split(values)[:2]))

    def strain(self, change: Tensor) -> Tensor:
        return vecdot(change, self.stiffness * change)

    def wrapped(self, change: Tensor) -> Tensor:
        """The same change, with each torsion taking the short way round. Works in place."""
        torsions = self.wilson.split(change)[2]
        torsions.add_(math.pi).remainder_(2 * math.pi).sub_(math.pi)
        return change
