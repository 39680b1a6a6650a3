"""What is decided before any model sees a structure: its state, its flags, its rejection."""

import re
from itertools import product

import numpy as np
from ase.data import chemical_symbols

from autobatch.constraints import hold
from autobatch.potentials.models import D3_ELEMENTS, Model
from autobatch.settings import Settings
from autobatch.structures import Floats, Ints, Structure

CLOSEST = 0.5
"""Å. Atoms any closer are a mistake in the input, on which a model's answer means nothing."""
FARTHEST = 1e6
"""Å from the origin."""

CHARGE_IGNORED = "charge_ignored"


def check(structure: Structure, model: Model, settings: Settings) -> Structure:
    """Settle charge and spin, then set the rejection or the flags."""
    structure.rejection = structure.rejection or _unclear_state(structure, settings)
    if structure.rejection is None:
        _complete_state(structure, settings)
        structure.rejection = (
            _bad_geometry(structure)
            or _beyond_model(structure, model)
            or _impossible_state(structure)
            or _contact(structure)
            or hold(structure, settings)
        )
    if structure.rejection is None and not model.sees_charge and _is_ion_or_open_shell(structure):
        structure.flags = (CHARGE_IGNORED,)
    return structure


def _electrons(structure: Structure) -> int:
    return int(structure.numbers.sum()) - (structure.charge or 0)


def _lowest_spin(structure: Structure) -> int:
    return 1 + _electrons(structure) % 2


def _unclear_state(structure: Structure, settings: Settings) -> str | None:
    comment = structure.info.get("comment")
    if structure.charge is None and settings.charge is None and isinstance(comment, str):
        pair = re.fullmatch(r"([-+]?\d)\s+([1-9])", comment)
        if pair and pair.groups() != ("0", "1"):
            return (
                f"its comment {comment!r} may or may not be a charge and multiplicity; "
                f"write charge={pair[1]} spin={pair[2]} there, or give --charge"
            )
    return None


def _complete_state(structure: Structure, settings: Settings) -> None:
    if structure.charge is None:
        structure.charge = settings.charge or 0
    # Data sets of crystals write spin=0 for "not stated".
    if structure.spin is None or (structure.spin == 0 and structure.periodic):
        structure.spin = settings.spin or _lowest_spin(structure)


def _is_ion_or_open_shell(structure: Structure) -> bool:
    # An odd number of electrons per cell makes a metal, not a radical.
    closed = _lowest_spin(structure) if structure.periodic else 1
    return structure.charge != 0 or (structure.spin or 1) > closed


def _bad_geometry(structure: Structure) -> str | None:
    if not len(structure):
        return "it has no atoms; remove it from the input"
    if not np.abs(structure.positions).max() < FARTHEST:
        return "a coordinate is not finite or is absurdly large; correct it in the input"
    if structure.periodic and not _thinnest(structure.cell[structure.pbc]) >= CLOSEST:
        return (
            f"its periodic cell is missing or thinner than {CLOSEST} Å; "
            "give it a proper cell, or turn periodicity off"
        )
    return None


def _thinnest(vectors: Floats) -> float:
    """The least distance between opposite faces of a cell of one to three vectors."""
    if not np.abs(vectors).max() < FARTHEST or np.linalg.matrix_rank(vectors, 1e-6) < len(vectors):
        return 0.0
    return float(1 / np.linalg.norm(np.linalg.pinv(vectors), axis=0).max())


def _beyond_model(structure: Structure, model: Model) -> str | None:
    elements = set(structure.numbers.tolist())
    if missing := elements - model.elements:
        return f"{model.name} does not cover {_symbols(missing)}; choose another --model"
    if model.d3 and (missing := elements - D3_ELEMENTS):
        return f"D3 does not cover {_symbols(missing)}; use --no-d3"
    if not model.slabs and structure.periodic and not structure.pbc.all():
        return (
            f"{model.name} cannot treat a cell that is periodic along only some axes; "
            "add vacuum and make it fully periodic"
        )
    return None


def _symbols(numbers: set[int]) -> str:
    known = range(len(chemical_symbols))
    return ", ".join(chemical_symbols[z] if z in known else f"Z={z}" for z in sorted(numbers))


def _impossible_state(structure: Structure) -> str | None:
    electrons, spin = _electrons(structure), structure.spin or 0
    if 1 <= spin <= electrons + 1 and (structure.periodic or (electrons + spin) % 2):
        return None
    return (
        f"charge {structure.charge} leaves {electrons} electrons, which cannot have multiplicity "
        f"{spin}; correct charge or spin (spin is the multiplicity, 2S + 1)"
    )


def _contact(structure: Structure) -> str | None:
    positions, atoms = structure.positions, np.arange(len(structure))
    if structure.periodic:
        positions, atoms = _with_close_images(positions, structure.cell[structure.pbc])
    elif len(atoms) < 200 and _clearly_apart(positions):
        return None
    from scipy.spatial import KDTree

    distances, nearest = KDTree(positions).query(positions, k=2, distance_upper_bound=CLOSEST)
    closest = distances[:, 1].argmin()
    if distances[closest, 1] >= CLOSEST:
        return None
    first, second = sorted(atoms[nearest[closest]] + 1)
    return (
        f"atoms {first} and {second} are {distances[closest, 1]:.2f} Å apart, "
        f"closer than {CLOSEST} Å; correct the geometry"
    )


def _clearly_apart(positions: Floats) -> bool:
    """A quick test for the usual case, with a margin for its rounding."""
    products = positions @ positions.T
    halves = products.diagonal() - products
    return np.count_nonzero(halves + halves.T < 1.1 * CLOSEST**2) == len(positions)


def _with_close_images(positions: Floats, vectors: Floats) -> tuple[Floats, Ints]:
    """The atoms wrapped into the cell, those of their images just outside it, and who each is."""
    reciprocal = np.linalg.pinv(vectors)
    positions = positions - np.floor(positions @ reciprocal) @ vectors
    fractions, margin = positions @ reciprocal, CLOSEST * np.linalg.norm(reciprocal, axis=0)
    shifts = np.array(list(product((0, -1, 1), repeat=len(vectors))))
    shift, atoms = (np.abs(fractions + shifts[:, None] - 0.5) <= 0.5 + margin).all(2).nonzero()
    return positions[atoms] + shifts[shift] @ vectors, atoms
