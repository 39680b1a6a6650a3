"""Multi-frame XYZ and extended XYZ, streamed in and out."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from autobatch.errors import InputError, one_line
from autobatch.io.columns import (
    Arrays,
    Damage,
    fits_a_column,
    format_atoms,
    parse_atoms,
    parse_properties,
)
from autobatch.io.comment import format_comment, parse_comment
from autobatch.io.conventions import holds_coordinates, interpret
from autobatch.provenance import Provenance
from autobatch.results import Record
from autobatch.structures import Bools, Structure

_SYMBOLS = np.array(chemical_symbols)
_OTHER_CONSTRAINTS = "ase_constraints"
"""The key for constraints that `move_mask` cannot express, which ASE would drop."""


def _as_latin_1(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("relax-latin-1", _as_latin_1)


def read_xyz(path: Path) -> Iterator[Structure]:
    number, previous = 0, 0  # the last line read, and where the last frame began
    try:
        with _open_text(path) as lines:
            indices = count()
            for header in lines:
                number += 1
                if not header.strip():
                    continue
                size = _atom_count(header, previous)
                frame = list(islice(lines, size + 1))
                yield _parse_frame(next(indices), frame, size)
                previous, number = number, number + len(frame)
    except Damage as damage:
        raise InputError(f"{path}:{number + damage.row + 2}: {damage.cause}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}:{number}: the compressed data is damaged ({error})") from None


def _open_text(path: Path) -> io.TextIOWrapper:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    raw: Any = gzip.open(path) if compressed else path.open("rb")  # noqa: SIM115
    wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", errors="relax-latin-1")


def _atom_count(header: str, previous: int) -> int:
    text = header.strip().lstrip("\ufeff")  # files joined by `cat` bring their marks along
    if text.isdecimal() and len(text) < 10:
        return int(text)
    cause = f"expected the number of atoms, found {text[:40]!r}"
    if previous:
        cause += f"; is the count on line {previous} too small?"
    raise Damage(-2, cause)


def _parse_frame(index: int, frame: list[str], size: int) -> Structure:
    if len(frame) <= size:
        raise Damage(
            -2, f"the file ends after {max(len(frame) - 1, 0)} of this frame's {size} atoms"
        )
    info, stated = parse_comment(frame[0].replace("\u2212", "-"))
    layout = {key.lower(): info.pop(key) for key in list(info) if _is_layout(key)}
    declared = parse_properties(str(layout["properties"])) if "properties" in layout else None
    arrays = parse_atoms(frame[1:], declared)
    structure = Structure(index, arrays.pop("numbers"), arrays.pop("pos"), info=info, arrays=arrays)
    if "lattice" in layout:
        structure.cell = _numeric(layout["lattice"], 9, "Lattice needs 9 numbers").reshape(3, 3)
        structure.pbc[:] = True
    if "pbc" in layout:
        pbc = layout["pbc"] if np.ndim(layout["pbc"]) else [layout["pbc"]] * 3
        structure.pbc = _numeric(pbc, 3, "pbc needs three of T and F").astype(bool)
    if "move_mask" in arrays or _OTHER_CONSTRAINTS in info:
        structure.constraints = _read_constraints(arrays, info)
    return interpret(structure, stated)


def _is_layout(key: str) -> bool:
    return key.lower() in ("properties", "lattice", "pbc")


def _numeric(value: Any, size: int, complaint: str) -> np.ndarray:
    try:
        words = value.split() if isinstance(value, str) else value
        return np.array(words, dtype=np.float64).reshape(size)
    except (TypeError, ValueError):
        raise Damage(-1, complaint) from None


def _read_constraints(arrays: Arrays, info: dict[str, Any]) -> list[Any]:
    from ase.constraints import FixAtoms, FixCartesian, dict2constraint

    try:
        constraints = [dict2constraint(c) for c in info.pop(_OTHER_CONSTRAINTS, [])]
    except Exception as error:
        raise Damage(-1, f"{_OTHER_CONSTRAINTS} cannot be read ({one_line(error)})") from None
    if (free := arrays.pop("move_mask", None)) is None:
        return constraints
    if free.dtype.kind not in "bi" or free.shape[1:] not in ((), (3,)):
        raise Damage(-1, "move_mask must be L:1 or L:3")
    fixed = free == 0
    if fixed.ndim == 1:
        return [*constraints, FixAtoms(mask=fixed)]
    masks = [mask for mask in np.unique(fixed, axis=0) if mask.any()]
    return constraints + [FixCartesian(np.flatnonzero((fixed == m).all(1)), m) for m in masks]


def write_xyz(path: Path, records: Iterable[Record], job: Provenance) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(_format_frame(record, job) for record in records)


def _format_frame(record: Record, job: Provenance) -> str:
    structure, outcome = record
    arrays: Arrays = {"species": _SYMBOLS[structure.numbers], "pos": record.positions}
    if structure.fixed is not None and structure.fixed.any():
        arrays["move_mask"] = _move_mask(structure.fixed)
    if outcome.forces is not None:
        arrays["forces"] = outcome.forces
    info = {f"input_{k}" if _is_layout(k) else k: v for k, v in record.info(job).items()}
    for name, values in [*structure.arrays.items(), *structure.data.items()]:
        if name not in arrays and fits_a_column(name, values, len(structure)):
            arrays[name] = values
        else:
            info[f"input_{name}" if name in info or _is_layout(name) else name] = values
    if others := [c.todict() for c in structure.constraints if not holds_coordinates(c)]:
        info[_OTHER_CONSTRAINTS] = others
    if outcome.energy is not None:
        info["energy"] = outcome.energy
    properties, lines = format_atoms(arrays)
    lattice = {"Lattice": structure.cell.ravel()} if structure.cell.any() else {}
    comment = format_comment(lattice | {"Properties": properties} | info | {"pbc": structure.pbc})
    return f"{len(structure)}\n{comment}\n{lines}"


def _move_mask(fixed: Bools) -> Bools:
    return ~fixed[:, 0] if (fixed == fixed[:, :1]).all() else ~fixed


def read_xyz_keys(path: Path) -> Iterator[dict[str, Any]]:
    """Each frame's keys alone, which is quicker than reading its atoms."""
    with _open_text(path) as lines:
        for header in lines:
            size = int(header)
            frame = list(islice(lines, size + 1))
            if len(frame) <= size or not frame[-1].endswith("\n"):
                raise EOFError
            yield parse_comment(frame[0])[0]
