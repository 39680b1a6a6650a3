"""Redundant internal coordinates: the distances, the bends, the torsions and the Cartesians."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm
from torch.nn.functional import pad

from autobatch.device.rows import upload, where_rows
from autobatch.optimize.coordinates.primitives import Bends, Distances, Links, Torsions
from autobatch.optimize.coordinates.system import (
    BackTransformation,
    CoordinateSystem,
    Linearisation,
    Slope,
)
from autobatch.optimize.coordinates.tables import Tables
from autobatch.optimize.coordinates.wilson import Chains, Factor, Wilson, taken
from autobatch.optimize.freedom import (
    DegreesOfFreedom,
    Projector,
    largest_norm,
)
from autobatch.optimize.steps.lbfgs import MAX_RADIUS, History

CORRECTIONS = 3
"""How often a straight step is corrected towards the curved one."""
STIFF = 0.7
"""eV/Å² or eV/rad². Only stiffer distances and bends are corrected. Chasing the others would lead
far along soft modes, and stretch the bonds again."""
DIVERGING = 0.2
"""eV. The corrections have failed if the last takes so much more work than the whole step."""
SHORTEST_LINK = -0.3
"""Å from the covalent length. A link squeezed further gets no stiffer."""
WEAKEST = 40.0
"""The largest exponent by which a force constant falls. A CPU is slow at numbers that underflow."""
STRAIGHT_SHARE = 0.1
"""The share of the straight step that is taken when the curved one fails."""
RELISTING_MOVE = 1.0
"""After a move of this length, in the trust radius's measure, the neighbours are listed again."""


class Measurement(NamedTuple):
    values: Tensor
    """(B, Q)"""
    links: Links
    pairs: Distances
    bends: Bends
    torsions: Torsions


@dataclass
class Internals(CoordinateSystem):
    """The internal coordinates of a bucket on its device. The tensors are those of `Tables`."""

    chains: Chains
    prefactor: Tensor
    covalent: Tensor
    decay: Tensor
    harmonics: Tensor
    contact: Tensor
    axis: Tensor
    linear: Tensor
    weights: Tensor
    limits: Tensor
    clearance: Tensor | None
    hinges: Tensor | None

    @classmethod
    def of(cls, tables: Tables, dof: DegreesOfFreedom, *more: Tensor) -> Self:
        counts, *arrays = tables
        tensors: list[Any] = [x if x is None else upload(x, dof.free.device) for x in arrays]
        atoms, images, *rest = tensors
        return cls(dof, Chains(counts, atoms, images), *rest, *more)

    @property
    def width(self) -> int:
        return self.prefactor.shape[1]

    def at(self, positions: Tensor) -> "InternalLinearisation":
        return InternalLinearisation(self, positions)

    def measure(self, positions: Tensor) -> Measurement:
        links = self.chains.links(positions)
        torsions = Torsions(self.chains.of_kind(links, 2))
        kinds = *self.distances_and_bends(links), torsions
        values = torch.cat([*(kind.values for kind in kinds), positions.flatten(1)], dim=1)
        return Measurement(values, links, *kinds)

    def distances_and_bends(self, links: Links) -> tuple[Distances, Bends]:
        pairs, bends = (self.chains.of_kind(links, kind) for kind in (0, 1))
        return Distances(pairs), Bends(bends, self.axis, self.linear)

    def wilson(self, measured: Measurement) -> Wilson:
        derivatives = [part for kind in measured[2:] for part in kind.derivatives()]
        return Wilson(self.chains, torch.cat(derivatives, dim=2), self.dof.free)

    def force_constants(self, measured: Measurement) -> Tensor:
        """K, (B, Q), as `PrimitiveList` defines it."""
        chains, pattern, (pairs, *_) = self.chains, self.chains.pattern, self.chains.counts
        angular = slice(pairs, sum(chains.counts))
        stretch = (measured.links.lengths[:, 0] - self.covalent).clamp_(min=SHORTEST_LINK)
        cosines = (measured.values[:, None, angular] * pattern.multiples).cos_()
        exponent = torch.zeros_like(self.prefactor)
        exponent[:, angular].sub_((self.harmonics * cosines).sum(dim=1))
        exponent.scatter_add_(1, pattern.chain_of_link.expand_as(stretch), self.decay * stretch)
        constants = self.prefactor / exponent.clamp_(max=WEAKEST).exp_()
        of_pairs, of_bends, of_torsions, cartesian = chains.split(constants)

        # Distances alone would leave a flat or straight complex free to fold.
        contacts = (self.contact * of_pairs).repeat(1, 2)
        held = cartesian[:, ::3].scatter_add(1, chains.atoms[:, : 2 * pairs], contacts)
        of_torsions = of_torsions * measured.torsions.defined
        return torch.cat([of_pairs, of_bends, of_torsions, held.repeat_interleave(3, dim=1)], dim=1)

    def length_weights(self, measured: Measurement) -> Tensor:
        """(B, Q) The weight of each coordinate in a step's length."""
        weights = self.weights.clone()
        of_pairs, of_bends, of_torsions, _ = self.chains.split(weights)
        # A distance may change by more, the further its atoms are from touching.
        gaps = measured.pairs.values - self.covalent[:, : of_pairs.shape[1]]
        of_pairs.div_(gaps.clamp_(min=1.0))
        # No step may take an angle through 180°, where it has a cusp.
        room = torch.add(self.linear, measured.bends.angles, alpha=1 / MAX_RADIUS)
        of_bends.div_(room.clamp_(0.1, 1.0))
        of_torsions.mul_(measured.torsions.defined)
        return weights

    def of_hinges(self, step: Tensor, count: int) -> Tensor:
        """(B, H) How far a step bends each hinge, which is the mean of its chains."""
        assert self.hinges is not None
        angles = step[:, self.chains.counts[0] : sum(self.chains.counts)]
        means = step.new_zeros(len(step), count + 1)
        return means.scatter_reduce_(1, self.hinges, angles, "mean", include_self=False)[:, 1:]

    def stale(self, positions: Tensor, pairs: Distances, bends: Bends) -> Tensor:
        """(B,) True where a distance or an angle has left its limits, or atoms have come close
        whose distance is no coordinate."""
        checked = torch.cat([pairs.values, bends.angles], dim=1)
        outside = (checked.clamp(*self.limits.unbind(1)) != checked).any(dim=1)
        if self.clearance is None:
            return outside
        return outside | (torch.cdist(positions, positions) < self.clearance).any(dim=(1, 2))


class InternalLinearisation(Linearisation):
    force_constants: Tensor
    """The `model_constants`, unless others are put in their place before anything is solved."""

    def __init__(self, system: Internals, positions: Tensor) -> None:
        self.system, self.dof, self.positions = system, system.dof, positions
        measured = system.measure(positions)
        self.values, self.wilson = measured.values, system.wilson(measured)
        self.force_constants = self.model_constants = system.force_constants(measured)
        self.weights = system.length_weights(measured)

    @cached_property
    def factor(self) -> Factor:
        return self.wilson.factorised(self.force_constants)

    @cached_property
    def projector(self) -> Projector | None:
        if self.dof.constraints is None:
            return None
        return self.dof.projector(self.positions, self.factor.solve_rows)

    def to_internal(self, move: Tensor) -> Tensor:
        return self.wilson.times(move)

    def to_cartesian(self, gradient: Tensor) -> Tensor:
        return self.wilson.transposed_times(gradient)

    def solve(self, forces: Tensor) -> Tensor:
        return self.allowed(self.factor.solve(forces))

    def step_from(self, values: Tensor) -> Tensor:
        """Each torsion takes the short way round."""
        step = super().step_from(values)
        self.system.chains.split(step)[2].add_(math.pi).remainder_(math.tau).sub_(math.pi)
        return step

    def slope(self, forces: Tensor) -> Slope:
        """The gradient is K B P⁻¹ g: of all that give these forces, it strains the model least."""
        descent = self.to_internal(self.solve(forces))
        return Slope((self.force_constants * descent).neg_(), descent)

    def inverse_hessian(self, vector: Tensor) -> Tensor:
        """B P⁻¹ Bᵀ v"""
        return self.to_internal(self.solve(self.to_cartesian(vector)))

    def scaled(self, step: Tensor, history: History) -> Tensor:
        """A solid's is scaled by what the last step found: solids vary far more than molecules."""
        if self.dof.lattice is None:
            return step
        s, y = history.steps[:, -1], history.gradient_changes[:, -1]
        scale = vecdot(s, y) / vecdot(y, self.inverse_hessian(y))
        return step * scale.nan_to_num(1.0).clamp(0.1, 4.0)[:, None]

    def projected(self, step: Tensor) -> Tensor:
        return self.inverse_hessian(self.force_constants * step)

    def length(self, step: Tensor) -> Tensor:
        return vector_norm(self.weights * step, torch.inf, dim=1)

    def back_transform(self, step: Tensor, slack: Tensor | float = 0.0) -> BackTransformation:
        """The straight move, corrected until the stiff coordinates have changed by `step`.

        This is Newton's method with the B and the factor of the step's start, so that a whole
        step needs one factorisation. Each correction gains an order in the step's length.
        """
        system, dof, constants = self.system, self.dof, self.force_constants
        stiff = constants * (constants * self.weights > STIFF)
        pulls, split = torch.zeros_like(step), system.chains.split
        targets, straight = split(self.values + step), split(step)[-1].view_as(self.positions)
        positions, missing = dof.moved(self.positions, straight), split(pulls)
        for _ in range(CORRECTIONS):
            pairs, bends = system.distances_and_bends(system.chains.links(positions))
            for kind, values in enumerate([pairs.values, bends.values]):
                torch.sub(targets[kind], values, out=missing[kind])
            pull = self.to_cartesian(pulls.mul_(stiff))
            move = self.holding(self.factor.solve(pull), positions, slack)
            positions = dof.moved(positions, move)

        work = (pull * move).sum(dim=(1, 2))
        arrived = work.sub_(vecdot(step, constants * step)) <= DIVERGING
        stale = system.stale(positions, pairs, bends)
        short = dof.moved(self.positions, STRAIGHT_SHARE * straight)
        positions = where_rows(arrived, positions, short)
        if dof.constraints is not None:
            slack = torch.where(arrived[:, None], slack, dof.deviation(self.positions))
            positions = dof.restored(positions, slack)
        return BackTransformation(positions, ~arrived, arrived & stale)

    def hinge_derivatives(self, count: int) -> Tensor:
        """(B, H, 3R) The derivatives of the hinges' angles by the positions."""
        chains, (rows, n, _) = self.system.chains, self.positions.shape
        assert self.system.hinges is not None
        hinges = taken(pad(self.system.hinges, (chains.counts[0], 0)), chains.pattern.chain_of_atom)
        places = (hinges * n + chains.atoms)[..., None].expand(-1, -1, 3)
        sums = self.positions.new_zeros(rows, (count + 1) * n, 3)
        sums.scatter_add_(1, places, self.wilson.derivatives.mT)
        members = sums.new_zeros(rows, count + 1)
        members.scatter_add_(1, self.system.hinges, members.new_ones(self.system.hinges.shape))
        return (sums.view(rows, count + 1, -1) / members.clamp(min=1)[..., None])[:, 1:]

    def holding(self, move: Tensor, positions: Tensor, slack: Tensor | float) -> Tensor:
        """The nearest move from `positions` after which the held values lack `slack`."""
        if (projector := self.projector) is None:
            return move
        gained = projector.deviation - self.dof.deviation(positions) * self.dof.enforced
        return projector.correct(move, slack + gained)


@dataclass
class PeriodicInternals(Internals):
    """The coordinates of crystals, whose chains reach into neighbouring cells."""

    origin: Tensor
    """(B, R, 3) The geometry for which the neighbours were listed."""

    def wilson(self, measured: Measurement) -> Wilson:
        lattice = self.dof.lattice
        assert lattice is not None
        derivatives = super().wilson(measured).derivatives
        sizes = [k * count for k, count in enumerate(self.chains.counts, 2)]
        virials = derivatives.new_zeros(len(derivatives), self.width, 9)
        kinds = zip(derivatives.split(sizes, dim=2), self.chains.split(virials), strict=False)
        for kind, (own, part) in enumerate(kinds):
            directions, lengths = self.chains.of_kind(measured.links, kind)
            links = (directions * lengths).permute(0, 3, 2, 1)
            by_atom = own.unflatten(2, (-1, part.shape[1])).permute(0, 3, 2, 1)
            part[:] = lattice.virials(links, by_atom)
        return Wilson(self.chains, derivatives, self.dof.free, virials)

    def stale(self, positions: Tensor, pairs: Distances, bends: Bends) -> Tensor:
        weights = self.chains.split(self.weights)[-1].view_as(positions)
        travel = self.dof.between(self.origin, positions) * weights
        return super().stale(positions, pairs, bends) | (largest_norm(travel) > RELISTING_MOVE)
