"""The frames of an XYZ file, read and written. ASE reads ours back too."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, groupby, islice, zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr

from autobatch.chem.elements import HYDROGEN_ISOTOPES, set_isotopes
from autobatch.core.errors import InputError
from autobatch.core.flags import CONVERTED
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import INDEX, JOB, MODEL
from autobatch.core.results import Record
from autobatch.core.structures import MAX_STRUCTURE_ATOMS, Floats, Structure
from autobatch.io.files.atomic import replacing
from autobatch.io.files.text import (
    BadLine,
    as_laid_out,
    is_count,
    read_lines,
    spaced,
    trimmed,
    write_text,
)
from autobatch.io.formats.structure_file import Damaged, Keys, StructureFile
from autobatch.io.formats.xyz.columns import (
    Arrays,
    add_columns,
    format_atoms,
    parse_atoms,
    parse_clean,
)
from autobatch.io.formats.xyz.comment import LAYOUT, comment_keys, format_comment, parse_comment
from autobatch.io.keys.conventions import arrays_as_keys, interpret, portable_data
from autobatch.io.keys.values import unescape

_UNITS = {"angstrom": 1.0, "atomic_unit": Bohr, "automatic": Bohr, "bohr": Bohr, "nanometer": 10.0}
_STATED_UNIT = re.compile(r"\b(?:positions|x_centroid)\{(\w+)\}")
BLOCK_LINES = 4000
_SYMBOLS = np.array(chemical_symbols)


@dataclass(slots=True)
class FrameText:
    """A frame whose comment line has been read, while its atoms are still text."""

    index: int
    line: int
    info: dict[str, Any]
    stated: list[tuple[str, str]]
    atoms: list[str]
    layout: dict[str, Any]
    properties: str | None
    closed: bool = True
    """Whether another frame, or the file's end, comes where its count says."""


class XyzFile(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        for block in _blocks(self.path):
            for properties, alike in groupby(block, key=attrgetter("properties")):
                frames = list(alike)
                clean = parse_clean([frame.atoms for frame in frames], properties)
                for frame, arrays in zip_longest(frames, clean):
                    try:
                        yield _structure(frame, arrays)
                    except ValueError as error:
                        line = error.number if isinstance(error, BadLine) else frame.line + 1
                        damaged = Damaged(frame.index, line, str(error))
                        # A count among its atoms means that it may have swallowed another frame.
                        if not frame.closed or any(map(is_count, frame.atoms)):
                            raise damaged.error(self.path) from None
                        yield damaged

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        write_text(self.path, (format_frame(record, job) for record in records), self.compressed)

    def read_keys(self) -> Iterator[Keys]:
        for header in (lines := read_lines(self.path)):
            size = min(int(header), MAX_STRUCTURE_ATOMS)
            frame = list(islice(lines, size + 1))
            if len(frame) <= size or not frame[-1].endswith("\n"):
                raise ValueError("the last frame is cut short")
            yield parse_comment(frame[0])[0]


def _blocks(path: Path) -> Iterator[list[FrameText]]:
    """Yield the frames, about `BLOCK_LINES` at a time."""
    block: list[FrameText] = []
    line, indices = 0, count()
    try:
        for header in (lines := read_lines(path)):
            line += 1
            if (text := trimmed(header).lstrip()).isdecimal():
                if block and line - block[0].line > BLOCK_LINES:
                    yield block
                    block = []
                block.append(_frame(next(indices), line, text, lines))
                line += len(block[-1].atoms) + 1
            elif text not in ("", ">"):  # ORCA puts > between frames
                _read_trailer(header, lines, block[-1] if block else None)
                line += 2
    except ValueError as error:
        yield block  # a fault in there comes first, and is often the cause of this one
        raise InputError(f"{path}:{line}: {error}") from None
    yield block


def _frame(index: int, line: int, header: str, rest: Iterator[str]) -> FrameText:
    if len(header) > 20 or (size := int(header)) > MAX_STRUCTURE_ATOMS:
        raise ValueError(
            f"a frame of {header[:20]} atoms is beyond the limit of {MAX_STRUCTURE_ATOMS:,}"
        )
    lines = list(islice(rest, size + 1))
    if len(lines) <= size:
        raise ValueError(f"the file ends after {len(lines[1:])} of this frame's {size} atoms")
    info, stated = parse_comment(lines[0].replace("\u2212", "-"))
    layout = {key.lower(): info.pop(key) for key in list(info) if key.lower() in LAYOUT}
    properties = str(layout["properties"]) if "properties" in layout else None
    return FrameText(index, line, info, stated, lines[1:], layout, properties)


def _read_trailer(first: str, rest: Iterator[str], previous: FrameText | None) -> None:
    """QM9 ends a frame with its frequencies, SMILES and InChI."""
    cause = f"expected the number of atoms, found {first.strip()[:40]!r}"
    if previous is None:
        raise ValueError(cause)
    smiles, inchi = next(rest, ""), next(rest, "")
    if not inchi.startswith("InChI=") or is_count(smiles) or "qm9_inchi" in previous.info:
        previous.closed = False
        raise ValueError(f"{cause}; is the count on line {previous.line} too small?")
    for name, text in (("frequencies", first), ("smiles", smiles), ("inchi", inchi)):
        previous.info[f"qm9_{name}"] = " ".join(spaced(text).split())


def _structure(frame: FrameText, arrays: Arrays | None) -> Structure:
    info, layout = frame.info, frame.layout
    if arrays is None:
        # Our own outputs have no undecoded bytes, so what looks like one is a label's text.
        lines = frame.atoms if JOB in info else list(map(spaced, frame.atoms))
        arrays = parse_atoms(lines, frame.line + 2, frame.properties)
    numbers, positions = arrays.pop("numbers"), arrays.pop("pos")
    structure = Structure(frame.index, numbers, positions, info=info, arrays=arrays)
    if "lattice" in layout:
        structure.cell = _numeric(layout["lattice"], 9, "Lattice needs 9 numbers").reshape(3, 3)
        structure.pbc[:] = True
    if "pbc" in layout:
        pbc = [layout["pbc"]] * 3 if isinstance(layout["pbc"], int) else layout["pbc"]
        structure.pbc = _numeric(pbc, 3, "pbc needs three of T and F").astype(bool)
    if "move_mask" in arrays:
        structure.constraints = _fixed_by(arrays.pop("move_mask"))
    if "label" in arrays:
        _read_heavy_hydrogen(structure)
    if frame.properties is None and "comment" in info:
        _convert_units(structure)
        _require_elements(frame)
    unescape(info)
    return interpret(structure, frame.stated)


def _read_heavy_hydrogen(structure: Structure) -> None:
    """Read labels such as `D` and `T2`, where the file states no other mass."""
    isotopes = np.zeros(len(structure), np.int64)
    for atom in np.flatnonzero((structure.numbers == 1) & (structure.masses < 1.5)):
        if label := re.fullmatch(r"(?i)([DT])([\d_(:].*)?", str(structure.arrays["label"][atom])):
            isotopes[atom] = HYDROGEN_ISOTOPES[label[1].upper()]
    set_isotopes(structure, isotopes)


def _convert_units(structure: Structure) -> None:
    """i-PI names the unit in its comment. Our own output keeps that text, but has `Properties`."""
    if stated := _STATED_UNIT.search(as_laid_out(str(structure.info["comment"]))):
        if (scale := _UNITS.get(stated[1].lower())) is None:
            raise ValueError(f"the unit {stated[1][:40]!r} is not one of {', '.join(_UNITS)}")
        if scale != 1:
            structure.positions = structure.positions * scale
            structure.flags = (CONVERTED,)


def _require_elements(frame: FrameText) -> None:
    from_lammps = spaced(str(frame.info["comment"])).lstrip().startswith("Atoms. Timestep:")
    if from_lammps and frame.atoms and spaced(frame.atoms[0]).split()[0].isdecimal():
        cause = "LAMMPS wrote atom types, not elements, for want of `dump_modify element`"
        raise BadLine(frame.line + 2, cause)


def _numeric(value: Any, size: int, complaint: str) -> np.ndarray:
    try:
        words = value.split() if isinstance(value, str) else value
        return np.array(words, dtype=np.float64).reshape(size)
    except (TypeError, ValueError):
        raise ValueError(complaint) from None


def _fixed_by(free: np.ndarray) -> list[Any]:
    from ase.constraints import FixAtoms, FixCartesian

    if free.dtype.kind not in "bi" or free.shape[1:] not in ((), (3,)):
        raise ValueError("move_mask must be L:1 or L:3")
    fixed = free == 0
    if fixed.ndim == 1:
        return [FixAtoms(mask=fixed)]
    masks = [mask for mask in np.unique(fixed, axis=0) if mask.any()]
    return [FixCartesian(np.flatnonzero((fixed == m).all(1)), m) for m in masks]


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
    unfit = arrays_as_keys(add_columns(arrays, structure.arrays))
    info = comment_keys(structure, keys, unfit, add_columns(arrays, portable_data(structure)))
    properties, lines = format_atoms(arrays)
    lattice = {"Lattice": cell.ravel()} if cell.any() else {}
    comment = format_comment(lattice | {"Properties": properties} | info)
    pbc = " ".join(["T" if periodic else "F" for periodic in structure.pbc.tolist()])
    return f'{len(structure)}\n{comment} pbc="{pbc}"\n{lines}'
