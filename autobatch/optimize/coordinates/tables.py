"""Internal coordinates on the host: lists of chains, and the padded tables made from them."""

from typing import NamedTuple, Self

import numpy as np

from autobatch.core.structures import Bools, Floats, Ints
from autobatch.optimize.layout import Layout

HARMONICS = 3
"""The force constant of an angle q depends on cos q, cos 2q and cos 3q."""

type Counts = tuple[int, int, int]
"""Room for P pairs, A bends and T torsions."""


class PrimitiveList(NamedTuple):
    """Chains of k atoms. Each has the force constant

    K = prefactor · exp(Σ harmonics · cos nq − Σ decay · (length − covalent)).
    """

    atoms: Ints
    """(·, k) Atom i of structure g has the index g R + i."""
    kind: Ints
    """(·,) One of those in `model_hessian`."""
    prefactor: Floats
    """(·,)"""
    covalent: Floats
    """(·, k − 1) Å, the sum of the covalent radii along each link of the chain."""
    decay: Floats
    """(·, k − 1)"""
    harmonics: Floats
    """(·, H) Unused for a pair."""
    limits: Floats
    """(·, 2) The distances or bends between which the chain suits the geometry."""

    def select(self, kept: Bools) -> "PrimitiveList":
        columns: list[np.ndarray] = [column[kept] for column in self]
        return PrimitiveList(*columns)

    @classmethod
    def join(cls, parts: "list[PrimitiveList]") -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Primitives(NamedTuple):
    """The coordinates of G structures of R rows, before they are padded."""

    pairs: PrimitiveList
    bends: PrimitiveList
    torsions: PrimitiveList
    contact: Floats
    """For each pair, the share of its force constant that holds its atoms in every direction."""
    linear: Bools
    """For each bend, whether it is one of the x, y and z of a linear one, which come in turn."""
    counted: Bools
    """For each bend, whether it counts towards the length of a step."""
    held: Floats
    """(G, R) The force constant of each row's Cartesians."""
    reach: Floats
    """(G, R) How many trust radii each row may travel in a step."""


class Placement:
    """Where the chains of a list go in a table that has room for `length` of each structure."""

    def __init__(self, atoms: Ints, shape: tuple[int, ...], length: int) -> None:
        owner = atoms[:, 0] // shape[1]
        filled = np.arange(length) < np.bincount(owner, minlength=shape[0])[:, None]
        self.source = np.full(filled.shape, len(owner))
        """(G, length) The chain in each column. Padding is one past the last."""
        self.source[filled] = owner.argsort(kind="stable")

    def table(self, column: np.ndarray, padding: tuple[float, float] | int = 0) -> np.ndarray:
        """Arrange a column, (·, …), as a table, (G, …, length)."""
        end = np.full((1, *column.shape[1:]), padding, column.dtype)
        table = np.concatenate([column, end]).take(self.source, axis=0)
        return table.transpose(0, *range(2, table.ndim), 1)


class Tables(NamedTuple):
    """The coordinates of G structures, padded to a layout and ordered as `wilson` describes.

    There are Q = P + A + T + 3R of them. Padding has no force constant.
    """

    counts: Counts
    atoms: Ints
    """(G, E)"""
    images: Floats | None
    """(G, 3, L) In a crystal, the cell vectors that are added to each link."""
    prefactor: Floats
    """(G, Q)"""
    covalent: Floats
    """(G, L)"""
    decay: Floats
    """(G, L)"""
    harmonics: Floats
    """(G, H, A + T)"""
    contact: Floats
    """(G, P)"""
    axis: Floats
    """(G, 3, A) x, y and z in turn for the three components of a linear bend."""
    linear: Bools
    """(G, A)"""
    weights: Floats
    """(G, Q) The weight of each coordinate in the length of a step."""
    limits: Floats
    """(G, 2, P + A)"""
    clearance: Floats | None
    """(G, R, R) In a molecule, how close two atoms may come whose distance is no coordinate."""
    hinges: Ints | None
    """(G, A + T) In a molecule, the hinge that each bend or torsion belongs to, from 1; else 0."""

    @classmethod
    def of(
        cls,
        primitives: Primitives,
        layout: Layout,
        clearance: Floats | None = None,
        images: list[Floats] | None = None,
        hinges: list[Ints] | None = None,
    ) -> Self:
        """`images` has a column, (·, k − 1, 3), for each list, and `hinges` for the last two."""
        lists, (rows, n) = primitives[:3], primitives.reach.shape
        places = [
            Placement(x.atoms, (rows, n), room)
            for x, room in zip(lists, layout.counts, strict=True)
        ]
        of_pairs, of_bends, _ = places

        def side_by_side(columns: list[np.ndarray], *axes: int) -> np.ndarray:
            tables = (own.table(column) for own, column in zip(places, columns, strict=True))
            if axes:
                tables = (table.swapaxes(1, 2) for table in tables)
            return joined([table.reshape(rows, *axes, -1) for table in tables])

        def with_cartesians(columns: list[Floats], cartesian: Floats) -> Floats:
            return np.hstack([side_by_side(columns), cartesian.repeat(3, axis=1)])

        axis = np.zeros((len(primitives.linear), 3))
        axis[primitives.linear] = np.tile(np.eye(3), (int(primitives.linear.sum()) // 3, 1))
        ones = [np.ones(len(x.atoms)) for x in lists]
        anywhere = 0, np.inf
        return cls(
            layout.counts,
            side_by_side([x.atoms - x.atoms[:, :1] // n * n for x in lists]),
            None if images is None else side_by_side(images, 3),
            with_cartesians([x.prefactor for x in lists], primitives.held),
            side_by_side([x.covalent for x in lists]),
            side_by_side([x.decay for x in lists]),
            joined([own.table(x.harmonics) for own, x in zip(places[1:], lists[1:], strict=True)]),
            of_pairs.table(primitives.contact),
            of_bends.table(axis).copy(),
            of_bends.table(primitives.linear),
            with_cartesians(
                [ones[0], primitives.counted.astype(np.float64), ones[2]], 1 / primitives.reach
            ),
            joined(
                [own.table(x.limits, anywhere) for own, x in zip(places[:2], lists, strict=False)]
            ),
            clearance,
            None if hinges is None else joined([*map(Placement.table, places[1:], hinges)]),
        )


def joined(tables: list[np.ndarray]) -> np.ndarray:
    """Join tables along the last axis, which is then the one that runs fastest in memory."""
    return np.ascontiguousarray(np.concatenate(tables, axis=-1))
