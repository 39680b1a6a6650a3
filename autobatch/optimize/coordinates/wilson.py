"""Wilson's B matrix, dq/dx, kept as each coordinate's few non-zeros.

A bucket's P pairs, A bends and T torsions lie side by side, to be handled at once. A table of their
E = 2P + 3A + 4T atoms lists the first atom of every pair, then the second of every pair, then the
first of every bend, and so on. One of their L = P + 2A + 3T links does likewise.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from autobatch.device.rows import Rows, upload
from autobatch.optimize.coordinates.primitives import Links, dot
from autobatch.optimize.coordinates.tables import HARMONICS, Counts

IMMOVABLE = 1e40
"""eV/Å². What gives way to a force by so little is lost in rounding."""


class Pattern(NamedTuple):
    """What is the same for all structures of a layout."""

    chain_of_atom: Tensor
    """(E,)"""
    chain_of_link: Tensor
    """(L,)"""
    ends: Tensor
    """(2L,) The places among the E of each link's tail, and then of its head."""
    couples: Tensor
    """(2W,) Those places for every two atoms of one chain."""
    multiples: Tensor
    """(H, 1) The multiples of an angle whose cosines a force constant depends on."""


@cache
def pattern_of(counts: Counts, device: torch.device) -> Pattern:
    sizes = np.multiply(counts, (2, 3, 4))
    parts = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    places = [part.reshape(k, -1) for k, part in enumerate(parts, 2)]
    chains = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    chain_of_atom = np.concatenate([np.tile(own, k) for k, own in enumerate(chains, 2)])
    ends = np.hstack([[kind[:-1].ravel(), kind[1:].ravel()] for kind in places])
    couples = np.hstack([couple for kind in places for couple in combinations(kind, 2)])
    tables = chain_of_atom, chain_of_atom[ends[0]], ends.ravel(), couples.ravel()
    multiples = np.arange(1.0, HARMONICS + 1)[:, None]
    return Pattern(*(upload(table, device) for table in (*tables, multiples)))


@dataclass
class Chains(Rows):
    counts: Counts
    atoms: Tensor
    """(B, E)"""
    images: Tensor | None = None
    """(B, 3, L) In a crystal, the cell vectors that are added to each link."""

    @property
    def pattern(self) -> Pattern:
        return pattern_of(self.counts, self.atoms.device)

    @cached_property
    def ends(self) -> Tensor:
        """(B, 2L)"""
        return taken(self.atoms, self.pattern.ends)

    def links(self, positions: Tensor) -> Links:
        """All L links, which `of_kind` divides."""
        tails, heads = at_atoms(positions, self.ends).chunk(2, dim=2)
        if self.images is None:
            return Links.of(heads - tails)
        return Links.of((heads - tails).baddbmm_(positions[:, -3:].mT, self.images))

    def of_kind(self, links: Links, kind: int) -> Links:
        """The links of the pairs, bends or torsions, which are the kinds 0, 1 and 2."""
        start = sum(k * count for k, count in enumerate(self.counts[:kind], 1))
        shape = kind + 1, self.counts[kind]
        return Links(*(x.narrow(2, start, math.prod(shape)).unflatten(2, shape) for x in links))

    def split(self, vector: Tensor) -> tuple[Tensor, ...]:
        """(B, Q) as its distances, bends, torsions and Cartesians."""
        return vector.split([*self.counts, vector.shape[1] - sum(self.counts)], dim=1)


def taken(table: Tensor, places: Tensor) -> Tensor:
    """The same places along the last axis of every row. A CPU gathers faster than it indexes."""
    return table.gather(-1, places.expand(*table.shape[:-1], -1))


def at_atoms(vectors: Tensor, atoms: Tensor) -> Tensor:
    """Pick the vectors, (B, R, 3), of some atoms, (B, K), as (B, 3, K)."""
    return vectors.mT.gather(2, atoms[:, None].expand(-1, 3, -1))


@dataclass
class Wilson:
    """The rows of the chains, followed by those of the 3R Cartesians."""

    chains: Chains
    derivatives: Tensor
    """(B, 3, E)"""
    free: Tensor
    """(B, R, 3)"""
    virials: Tensor | None = None
    """(B, Q, 9) In a crystal, the nine columns of the cell. They are zero for the Cartesians."""

    def times(self, displacement: Tensor) -> Tensor:
        """B x: (B, R, 3) to (B, Q)."""
        chains = self.chains
        shares = dot(self.derivatives, at_atoms(displacement, chains.atoms))[:, 0]
        step = pad(displacement.flatten(1), (sum(chains.counts), 0))
        step.scatter_add_(1, chains.pattern.chain_of_atom.expand_as(shares), shares)
        if self.virials is None:
            return step
        return step + (self.virials @ displacement[:, -3:].reshape(-1, 9, 1))[..., 0]

    def transposed_times(self, vector: Tensor) -> Tensor:
        """Bᵀ v: (B, Q) to (B, R, 3)."""
        pulls = self.weighted(vector)
        total = self.chains.split(vector)[-1].unflatten(1, (-1, 3)).clone()
        total.mT.scatter_add_(2, self.chains.atoms[:, None].expand_as(pulls), pulls)
        if self.virials is not None:
            total[:, -3:] += (vector[:, None] @ self.virials).view(-1, 3, 3)
        return total

    def dense(self) -> Tensor:
        """(B, Q, 3R) The whole matrix, without any columns of a cell."""
        (rows, n, _), chains = self.free.shape, self.chains
        places = chains.atoms.add(chains.pattern.chain_of_atom, alpha=n)[..., None]
        matrix = self.derivatives.new_zeros(rows, sum(chains.counts) * n, 3)
        matrix.scatter_add_(1, places.expand(-1, -1, 3), self.derivatives.mT)
        cartesians = torch.diag_embed(matrix.new_ones(rows, 3 * n))
        return torch.cat([matrix.view(rows, -1, 3 * n), cartesians], dim=1)

    def weighted(self, vector: Tensor) -> Tensor:
        """(B, 3, E) The derivatives, each times its chain's entry in a vector."""
        return self.derivatives * taken(vector, self.chains.pattern.chain_of_atom)[:, None]

    def metric(self, force_constants: Tensor) -> Tensor:
        """P = Bᵀ K B, (B, 3R, 3R), in which what is not free is immovable."""
        metric, held = self.internal_metric(force_constants), self.chains.split(force_constants)[-1]
        if self.virials is not None:
            rows = self.cell_rows(self.virials, force_constants)
            metric[:, -9:], metric[:, :, -9:] = rows, rows.mT
        metric.diagonal(dim1=1, dim2=2).add_(held.masked_fill(~self.free.flatten(1), IMMOVABLE))
        return metric

    def internal_metric(self, force_constants: Tensor) -> Tensor:
        rows, n, _ = self.free.shape
        couples = self.chains.pattern.couples
        first, second = taken(self.chains.atoms, couples).chunk(2, dim=1)
        left, right = map(
            taken, (self.weighted(force_constants), self.derivatives), couples.chunk(2)
        )
        outer = (left[:, :, None] * right[:, None]).flatten(1, 2)
        cells = second.add(first, alpha=n)[:, None].expand_as(outer)
        half = outer.new_zeros(rows, 9, n * n).scatter_add_(2, cells, outer).view(rows, 3, 3, n, n)
        metric = half.new_empty(rows, 3 * n, 3 * n)
        blocks = metric.view(rows, n, 3, n, 3)
        torch.add(half.permute(0, 3, 1, 4, 2), half.permute(0, 4, 2, 3, 1), out=blocks)
        # No internal coordinate feels a translation, which fixes each atom's own block.
        blocks.diagonal(dim1=1, dim2=3).sub_(blocks.sum(dim=1).mT)
        return metric

    def cell_rows(self, virials: Tensor, force_constants: Tensor) -> Tensor:
        weighted = virials.mT * force_constants[:, None]
        outer = taken(weighted, self.chains.pattern.chain_of_atom)[:, :, None]
        outer = outer * self.derivatives[:, None]
        rows = outer.new_zeros(len(outer), 9, self.free.shape[1], 3)
        rows.mT.scatter_add_(3, self.chains.atoms[:, None, None].expand_as(outer), outer)
        rows = rows.flatten(2)
        rows[:, :, -9:] += weighted @ virials
        return rows

    def factorised(self, force_constants: Tensor) -> "Factor":
        # P is symmetric, and LAPACK reads columns.
        return Factor(cholesky(self.metric(force_constants).mT))


@dataclass
class Factor:
    lower: Tensor
    """(B, 3N, 3N) The Cholesky factor of P."""

    def solve(self, forces: Tensor) -> Tensor:
        """P⁻¹ f, (B, N, 3)."""
        return self.solve_columns(forces.flatten(1)[..., None]).reshape(forces.shape)

    def solve_rows(self, rows: Tensor) -> Tensor:
        """J P⁻¹, (B, C, 3N)."""
        return self.solve_columns(rows.mT).mT

    def solve_columns(self, columns: Tensor) -> Tensor:
        half = solve_triangular(self.lower, columns, upper=False)
        return solve_triangular(self.lower.mT, half, upper=True)


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factors. One that fails makes NaN of all that is solved with it, in its row only.

    Raising would wait for the device, and the unfinished factor would give finite nonsense.
    """
    lower, failed_at = torch.linalg.cholesky_ex(matrices)
    lower.diagonal(dim1=1, dim2=2).masked_fill_(failed_at[:, None] != 0, torch.nan)
    return lower
