"""The atoms of a bucket's pairs, bends and torsions, laid side by side to be handled at once.

There are P pairs, A bends and T torsions. A table of their E = 2P + 3A + 4T atoms lists the first
atom of every pair, then the second of every pair, then the first of every bend, and so on. One of
their L = P + 2A + 3T links does likewise.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from autobatch.device.rows import Rows, upload
from autobatch.optimize.coordinates.primitives import Links
from autobatch.optimize.coordinates.tables import HARMONICS, Counts


class Pattern(NamedTuple):
    """What is the same for all structures of a layout."""

    chain_of_atom: Tensor
    """(E,)"""
    chain_of_link: Tensor
    """(L,)"""
    ends: Tensor
    """(2L,) The places among the E of each link's tail, and then of its head."""
    couples: Tensor
    """(2W,) The same for every two atoms of one chain."""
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
        """All L of them, which `of_kind` divides."""
        tails, heads = at_atoms(positions, self.ends).chunk(2, dim=2)
        if self.images is None:
            return Links.of(heads - tails)
        return Links.of((heads - tails).baddbmm_(positions[:, -3:].mT, self.images))

    def of_kind(self, links: Links, kind: int) -> Links:
        """Those of the pairs, bends or torsions, which are the kinds 0, 1 and 2."""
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
    """(B, 3, K) from vectors (B, R, 3) and atoms (B, K)."""
    return vectors.mT.gather(2, atoms[:, None].expand(-1, 3, -1))
