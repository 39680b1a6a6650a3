"""Positions from a Z-matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase.io.zmatrix import parse_zmatrix

from autobatch.core.structures import Floats


class ZMatrixRow(NamedTuple):
    """A distance, an angle and a dihedral with the atoms that they refer to; or x, y and z."""

    references: list[int]
    values: list[float]

    @property
    def is_cartesian(self) -> bool:
        return len(self.values) > len(self.references)


def append_row(rows: list[ZMatrixRow], row: ZMatrixRow) -> None:
    wanted = min(len(rows), 3)
    if not row.is_cartesian:
        if len(row.references) != wanted:
            raise ValueError(f"expected x, y and z, or a Z-matrix's row of {wanted} coordinates")
        if len({atom for atom in row.references if 0 <= atom < len(rows)}) < wanted:
            raise ValueError("a row of a Z-matrix must refer to different atoms above it")
        if wanted < 3 and any(earlier.is_cartesian for earlier in rows):
            raise ValueError("this row leaves open where its atom lies beside the Cartesian ones")
    rows.append(row)


def positions_of(rows: Sequence[ZMatrixRow]) -> Floats:
    """Angles are in degrees."""
    if all(row.is_cartesian for row in rows):
        return np.reshape([row.values for row in rows], (-1, 3))
    with np.errstate(all="ignore"):  # a dihedral about three atoms in line gives NaN
        return np.asarray(parse_zmatrix([_as_text(row) for row in rows]).positions)


def _as_text(row: ZMatrixRow) -> str:
    if row.is_cartesian:
        return "X 0 {} {} {}".format(*row.values)
    return " ".join(["X", *(f"{k + 1} {v}" for k, v in zip(*row, strict=True))])
