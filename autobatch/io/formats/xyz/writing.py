"""Results and their paths as frames of extended XYZ, which ASE reads back too."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress
from numpy.typing import NDArray

from autobatch.chem.constraints.held import fixes_cartesians
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import INDEX, JOB, MODEL
from autobatch.core.results import Record
from autobatch.core.structures import Floats, Structure
from autobatch.io.files.atomic import replacing
from autobatch.io.formats.structure_file import Keys
from autobatch.io.formats.xyz.columns import Arrays
from autobatch.io.formats.xyz.comment import LAYOUT, format_comment
from autobatch.io.keys.conventions import CONSTRAINTS, arrays_as_keys, portable_data
from autobatch.io.keys.storable import ESCAPED, fits_32_bits, fits_a_line, joined, plain, take_unfit

_SYMBOLS = np.array(chemical_symbols)
_RESERVED = ("Z", "numbers", "positions", "symbols", "move_mask")
_NUMERIC = ("charge", "initial_charges", "born_effective_charges")
"""ASE refuses these columns as text."""
MAX_COLUMNS = 9999


def format_frame(record: Record, job: Provenance) -> str:
    structure, outcome = record
    info = record.info(job)
    if outcome.energy is not None:
        info["energy"] = outcome.energy
    if outcome.stress is not None:
        info["stress"] = voigt_6_to_full_3x3_stress(outcome.stress).ravel()
    return _format_geometry(structure, info, record.positions, record.cell, outcome.forces)


def write_trajectory(folder: Path, label: str, record: Record, job: Provenance) -> None:
    """Write LABEL.INDEX.xyz. A structure that was never evaluated has no path, and gets no file."""
    if not (path := record.outcome.path):
        return
    structure = replace(record.structure, data={})
    keys = {"charge": structure.charge, "spin": structure.spin, INDEX: structure.index}
    info = structure.info | keys | {MODEL: job.model, JOB: str(job)}
    frames = (
        _format_geometry(structure, info | {"energy": energy}, positions, cell, forces)
        for positions, cell, energy, forces in path
    )
    with replacing(folder / f"{label}.{structure.index}.xyz") as partial:
        partial.write_text("".join(frames), encoding="utf-8", newline="\n")


def _format_geometry(
    structure: Structure, keys: Keys, positions: Floats, cell: Floats, forces: Floats | None
) -> str:
    arrays: Arrays = {"species": _SYMBOLS[structure.numbers], "pos": positions}
    if (fixed := structure.fixed) is not None and fixed.any():
        arrays["move_mask"] = ~fixed[:, 0] if (fixed == fixed[:, :1]).all() else ~fixed
    if forces is not None:
        arrays["forces"] = forces
    unfit = arrays_as_keys(structure, _add_columns(arrays, structure.arrays))
    info = _comment_keys(structure, keys, unfit, _add_columns(arrays, portable_data(structure)))
    properties, lines = _format_atoms(arrays)
    lattice = {"Lattice": cell.ravel()} if cell.any() else {}
    comment = format_comment(lattice | {"Properties": properties} | info)
    pbc = " ".join(["T" if periodic else "F" for periodic in structure.pbc.tolist()])
    return f'{len(structure)}\n{comment} pbc="{pbc}"\n{lines}'


def _add_columns(arrays: Arrays, added: Keys) -> Keys:
    """Add the arrays that fit a column, and return the others."""
    unfit: Keys = {}
    for name, values in added.items():
        (arrays if _fits_a_column(name, values, arrays) else unfit)[name] = values
    return unfit


def _comment_keys(structure: Structure, *tables: Keys) -> Keys:
    others = [c.todict() for c in structure.constraints if not fixes_cartesians(c)]
    reserved = {CONSTRAINTS: others} if others else {}
    keys = joined(*tables, reserved=lambda name, _: name.lower() in LAYOUT or name in reserved)
    info = {name: plain(value) for name, value in keys.items()}
    if unfit := take_unfit(info, lambda name, _: fits_a_line(name) and "\u2212" not in name):
        info[ESCAPED] = unfit
    return info | reserved


def _fits_a_column(name: Any, values: Any, others: Arrays) -> bool:
    """Say whether both this reader and ASE's would read it back, beside the `others`."""
    if not isinstance(values, np.ndarray) or not 0 < values.ndim < 3:
        return False
    if len(values) != len(others["pos"]) or not all(0 < n <= MAX_COLUMNS for n in values.shape[1:]):
        return False
    return _is_free(name, values, others) and _fits_its_type(name, values)


def _is_free(name: Any, values: NDArray[Any], others: Arrays) -> bool:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name) or name in _RESERVED:
        return False
    taken = chain(others, *(_fields(*other) for other in others.items()))
    return {name, *_fields(name, values)}.isdisjoint(taken)


def _fields(name: str, values: NDArray[Any]) -> list[str]:
    """ASE reads `pos` as `pos0`, `pos1` and `pos2`, and refuses a name that comes twice."""
    return [f"{name}{column}" for column in range(values.shape[1])] if values.ndim == 2 else []


def _fits_its_type(name: str, values: NDArray[Any]) -> bool:
    kind = values.dtype.kind
    if name == "initial_charges" and values.shape[1:] not in ((), (1,)):
        return False
    if kind == "U":
        words = all(word.isprintable() and word.split() == [word] for word in values.flat)
        return words and name not in _NUMERIC
    if kind == "f" and name.startswith("initial_") and np.isnan(values).any():
        return False  # ASE would drop the energy, as that of other atoms
    return fits_32_bits(values) if kind in "iu" else kind in "bf"


def _format_atoms(arrays: Arrays) -> tuple[str, str]:
    """Return the value of `Properties`, and the atom lines."""
    properties, formats, cells = [], [], []
    for name, values in arrays.items():
        kind = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S"}[values.dtype.kind]
        width = values.shape[1] if values.ndim == 2 else 1
        properties.append(f"{name}:{kind}:{width}")
        style = {"species": "%-2s", "pos": "%16.10f", "forces": "%14.8f"}.get(name, "%8s")
        formats += [style] * width
        shown = np.where(values, "T", "F") if kind == "L" else values
        cells += shown.reshape(len(values), width).T.tolist()
    line = " ".join(formats) + "\n"
    return ":".join(properties), "".join(map(line.__mod__, zip(*cells, strict=True)))
