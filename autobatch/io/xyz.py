"""Multi-frame XYZ and extended XYZ, streamed in and out."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import count, groupby, islice, zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols

from autobatch.errors import InputError, one_line
from autobatch.io.columns import (
    Arrays,
    Column,
    Damage,
    fits_a_column,
    format_atoms,
    parse_atoms,
    parse_clean,
    parse_properties,
)
from autobatch.io.comment import format_comment, parse_comment
from autobatch.io.conventions import holds_coordinates, interpret
from autobatch.provenance import Provenance
from autobatch.results import Record
from autobatch.structures import Bools, Structure

BLOCK = 4000

_SYMBOLS = np.array(chemical_symbols)
_LAYOUT = ("properties", "lattice", "pbc")
_OTHER_CONSTRAINTS = "ase_constraints"
"""The key for constraints that `move_mask` cannot express, which ASE would drop."""


def _as_latin_1(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("relax-latin-1", _as_latin_1)


class _Frame(NamedTuple):
    position: int
    line: int
    """The number of its first line."""
    info: dict[str, Any]
    stated: list[tuple[str, str]]
    layout: dict[str, Any]
    declared: tuple[Column, ...] | None
    atoms: list[str]


def read_xyz(path: Path) -> Iterator[Structure]:
    for block in _blocks(path):
        for declared, alike in groupby(block, key=attrgetter("declared")):
            frames = list(alike)
            clean = parse_clean([frame.atoms for frame in frames], declared)
            for frame, arrays in zip_longest(frames, clean or ()):
                try:
                    yield _structure(frame, arrays or parse_atoms(frame.atoms, declared))
                except Damage as damage:
                    raise _located(damage, path, frame.line) from None


def _blocks(path: Path) -> Iterator[list[_Frame]]:
    """Frames with their atoms still as text, about `BLOCK` lines at a time."""
    block: list[_Frame] = []
    line, previous, indices = 0, 0, count()
    try:
        with _open_text(path) as lines:
            for header in lines:
                line += 1
                if header.isspace():
                    continue
                size = _atom_count(header, previous)
                block.append(_frame(next(indices), line, size, list(islice(lines, size + 1))))
                previous, line = line, line + size + 1
                if line - block[0].line > BLOCK:
                    yield block
                    block = []
    except Damage as damage:
        yield block  # a fault in there comes first, and is often the cause of this one
        raise _located(damage, path, line) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}:{line}: the compressed data is damaged ({error})") from None
    yield block


def _located(damage: Damage, path: Path, frame_line: int) -> InputError:
    return InputError(f"{path}:{frame_line + damage.row + 2}: {damage.cause}")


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


def _frame(index: int, line: int, size: int, lines: list[str]) -> _Frame:
    if len(lines) <= size:
        found = max(len(lines) - 1, 0)
        raise Damage(-2, f"the file ends after {found} of this frame's {size} atoms")
    info, stated = parse_comment(lines[0].replace("\u2212", "-"))
    layout = {key.lower(): info.pop(key) for key in list(info) if key.lower() in _LAYOUT}
    declared = parse_properties(str(layout["properties"])) if "properties" in layout else None
    return _Frame(index, line, info, stated, layout, declared, lines[1:])


def _structure(frame: _Frame, arrays: Arrays) -> Structure:
    index, _, info, stated, layout, _, _ = frame
    structure = Structure(index, arrays.pop("numbers"), arrays.pop("pos"), info=info, arrays=arrays)
    if "lattice" in layout:
        structure.cell = _numeric(layout["lattice"], 9, "Lattice needs 9 numbers").reshape(3, 3)
        structure.pbc[:] = True
    if "pbc" in layout:
        pbc = [layout["pbc"]] * 3 if isinstance(layout["pbc"], int) else layout["pbc"]
        structure.pbc = _numeric(pbc, 3, "pbc needs three of T and F").astype(bool)
    if "move_mask" in arrays or _OTHER_CONSTRAINTS in info:
        structure.constraints = _read_constraints(arrays, info)
    return interpret(structure, stated)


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
    info = {
        f"input_{k}" if str(k).lower() in _LAYOUT else k: v for k, v in record.info(job).items()
    }
    for name, values in [*structure.arrays.items(), *structure.data.items()]:
        if name not in arrays and fits_a_column(name, values, len(structure)):
            arrays[name] = values
        else:
            info[f"input_{name}" if name in info or name.lower() in _LAYOUT else name] = values
    if others := [c.todict() for c in structure.constraints if not holds_coordinates(c)]:
        info[_OTHER_CONSTRAINTS] = others
    if outcome.energy is not None:
        info["energy"] = outcome.energy
    if outcome.stress is not None:
        info["stress"] = outcome.stress[[0, 5, 4, 5, 1, 3, 4, 3, 2]]
    properties, lines = format_atoms(arrays)
    lattice = {"Lattice": record.cell.ravel()} if record.cell.any() else {}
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
