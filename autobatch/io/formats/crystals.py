"""A cell that a file gives by its lengths and angles, and whose atoms may be only a part of it."""

from collections.abc import Sequence

import numpy as np

from autobatch.core.flags import ASYMMETRIC_UNIT
from autobatch.core.structures import Floats, Structure

SMALLEST_PROTEIN_CELL = 10_000
"""Å³."""


def cell_of(parameters: Sequence[float]) -> Floats:
    """From three lengths and three angles."""
    from ase.geometry import cellpar_to_cell

    try:
        with np.errstate(all="raise"):
            return np.asarray(cellpar_to_cell(parameters))
    except (AssertionError, ArithmeticError):
        raise ValueError("no cell has these lengths and angles") from None


def set_cell(structure: Structure, parameters: Sequence[float], space_group: str) -> None:
    """Of a PDB or MOL2 file. The space group is empty for P1.

    With any other, the atoms are no crystal by themselves: mostly a ligand cut from its protein.
    """
    structure.cell = cell_of(parameters)
    structure.pbc[:] = not space_group
    if space_group:
        structure.info["space_group"] = space_group
        structure.flags += (ASYMMETRIC_UNIT,)
        is_small = abs(np.linalg.det(structure.cell)) < SMALLEST_PROTEIN_CELL
        if is_small and 6 not in structure.numbers:
            structure.rejection = (
                f"its atoms are only a part of an inorganic crystal of space group {space_group}; "
                "expand it to P1 or give its CIF, or delete its cell to relax a molecule"
            )
