"""The hydrogen bonds D–H···A of molecules, as the chains of three atoms that bend in them."""

from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.graph.torsions import cosines
from autobatch.core.structures import Floats, Ints
from autobatch.optimize.coordinates.topology import Topology

LONGEST = 2.9
"""Å from the hydrogen to the acceptor."""
MOST_BENT, STRAIGHT = np.radians(90.0), np.radians(40.0)
"""At the hydrogen. A bond that bends by less than the second is treated as linear."""


class HydrogenBonds(NamedTuple):
    bent: Ints
    """(·, 3) D, H and A."""
    straight: Ints
    at_acceptor: Ints
    """(·, 3) H, A and each neighbour of A."""

    @classmethod
    def of(cls, topology: Topology, positions: Floats, candidates: Ints) -> Self:
        """From positions (G N, 3), and pairs (·, 2) of a polar hydrogen and an acceptor that are
        near enough, in either order."""
        swapped = topology.numbers[candidates[:, :1]] != 1
        pairs = np.where(swapped, candidates[:, ::-1], candidates)
        chains = np.column_stack([topology.neighbours[pairs[:, 0], 0], pairs])
        chains = chains[topology.degree[pairs[:, 0]] == 1]
        cosine = cosines(positions, chains)[:, 0]
        straight, kept = cosine > np.cos(STRAIGHT), cosine > np.cos(MOST_BENT)
        pairs = chains[kept, 1:]
        beyond = topology.neighbours[pairs[:, 1]]
        at_acceptor = np.column_stack([pairs[(beyond >= 0).nonzero()[0]], beyond[beyond >= 0]])
        return cls(chains[kept & ~straight], chains[straight], at_acceptor)
