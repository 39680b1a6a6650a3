"""Multi-frame XYZ and extended XYZ, streamed in and out."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, groupby, islice, zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import Bohr

from autobatch.chem.isotopes import HYDROGEN_ISOTOPES, set_isotopes
from autobatch.core.errors import InputError
from autobatch.core.flags import CONVERTED
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import JOB
from autobatch.core.results import Record
from autobatch.core.structures import MOST_ATOMS, Structure
from autobatch.io.files.text import as_laid_out, open_lines, spaced, write_text
from autobatch.io.formats.structure_file import Damaged, Keys, StructureFile
from autobatch.io.formats.xyz.columns import (
    Arrays,
    Column,
    FrameError,
    parse_atoms,
    parse_clean,
    parse_properties,
)
from autobatch.io.formats.xyz.comment import LAYOUT, _bare, is_count, parse_comment
from autobatch.io.formats.xyz.writing import format_frame
from autobatch.io.keys.conventions import interpret
from autobatch.io.keys.storable import unescape

_UNITS = {"angstrom": 1.0, "atomic_unit": Bohr, "automatic": Bohr, "bohr": Bohr, "nanometer": 10.0}
_STATED_UNIT = re.compile(r"\b(?:positions|x_centroid)\{(\w+)\}")
BLOCK = 4000


@dataclass(slots=True)
class FrameText:
    """With its comment line read, and its atoms still as text."""

    index: int
    line: int
    """The number of its first line."""
    info: dict[str, Any]
    stated: list[tuple[str, str]]
    atoms: list[str]
    layout: dict[str, Any] = field(default_factory=dict)
    declared: tuple[Column, ...] | None = None
    damage: FrameError | None = None
    closed: bool = True
    """Whether another frame, or the file's end, comes where its count says."""

    @property
    def ends_for_certain(self) -> bool:
        """A count among its atoms means that it may have swallowed another frame."""
        return self.closed and not any(map(is_count, self.atoms))

    def line_of(self, damage: FrameError) -> int:
        return self.line + damage.row + 2


class XyzFile(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        for block in blocks(self.path):
            for declared, alike in groupby(block, key=attrgetter("declared")):
                frames = list(alike)
                clean = parse_clean([frame.atoms for frame in frames], declared)
                for frame, arrays in zip_longest(frames, clean or ()):
                    try:
                        if frame.damage:
                            raise frame.damage
                        yield _structure(frame, arrays or _parsed_atoms(frame))
                    except FrameError as damage:
                        damaged = Damaged(frame.index, frame.line_of(damage), damage.cause)
                        if not frame.ends_for_certain:
                            raise damaged.error(self.path) from None
                        yield damaged

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        write_text(self.path, (format_frame(record, job) for record in records), self.compressed)

    def read_keys(self) -> Iterator[Keys]:
        with open_lines(self.path) as lines:
            for header in lines:
                size = min(int(header), MOST_ATOMS)
                frame = list(islice(lines, size + 1))
                if len(frame) <= size or not frame[-1].endswith("\n"):
                    raise ValueError("the last frame is cut short")
                yield parse_comment(frame[0])[0]


def _parsed_atoms(frame: FrameText) -> Arrays:
    """Our own outputs have no undecoded bytes, so what looks like one there is a label's text."""
    lines = frame.atoms if JOB in frame.info else [spaced(line) for line in frame.atoms]
    return parse_atoms(lines, frame.declared)


def _structure(frame: FrameText, arrays: Arrays) -> Structure:
    info, layout = frame.info, frame.layout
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
    if frame.declared is None and "comment" in info:
        _convert_units(structure)
        _require_elements(frame)
    unescape(info)
    return interpret(structure, frame.stated)


def _read_heavy_hydrogen(structure: Structure) -> None:
    """From labels such as `D` and `T2`, where the file states no other mass."""
    isotopes = np.zeros(len(structure), np.int64)
    for atom in np.flatnonzero((structure.numbers == 1) & (structure.masses < 1.5)):
        if label := re.fullmatch(r"(?i)([DT])([\d_(:].*)?", str(structure.arrays["label"][atom])):
            isotopes[atom] = HYDROGEN_ISOTOPES[label[1].upper()]
    set_isotopes(structure, isotopes)


def _convert_units(structure: Structure) -> None:
    """i-PI names the unit in its comment. Our own output keeps that text, but has `Properties`."""
    if stated := _STATED_UNIT.search(as_laid_out(str(structure.info["comment"]))):
        if (scale := _UNITS.get(stated[1].lower())) is None:
            raise FrameError(-1, f"the unit {stated[1][:40]!r} is not one of {', '.join(_UNITS)}")
        if scale != 1:
            structure.positions = structure.positions * scale
            structure.flags = (CONVERTED,)


def _require_elements(frame: FrameText) -> None:
    from_lammps = spaced(str(frame.info["comment"])).lstrip().startswith("Atoms. Timestep:")
    if from_lammps and frame.atoms and spaced(frame.atoms[0]).split()[0].isdecimal():
        raise FrameError(
            0, "LAMMPS wrote atom types, not elements, for want of `dump_modify element`"
        )


def _numeric(value: Any, size: int, complaint: str) -> np.ndarray:
    try:
        words = value.split() if isinstance(value, str) else value
        return np.array(words, dtype=np.float64).reshape(size)
    except (TypeError, ValueError):
        raise FrameError(-1, complaint) from None


def _fixed_by(free: np.ndarray) -> list[Any]:
    from ase.constraints import FixAtoms, FixCartesian

    if free.dtype.kind not in "bi" or free.shape[1:] not in ((), (3,)):
        raise FrameError(-1, "move_mask must be L:1 or L:3")
    fixed = free == 0
    if fixed.ndim == 1:
        return [FixAtoms(mask=fixed)]
    masks = [mask for mask in np.unique(fixed, axis=0) if mask.any()]
    return [FixCartesian(np.flatnonzero((fixed == m).all(1)), m) for m in masks]


def blocks(path: Path) -> Iterator[list[FrameText]]:
    """The frames, about `BLOCK` lines at a time."""
    block: list[FrameText] = []
    line, indices = 0, count()
    try:
        with open_lines(path) as lines:
            for header in lines:
                line += 1
                if (text := _bare(header)).isdecimal():
                    if block and line - block[0].line > BLOCK:
                        yield block
                        block = []
                    block.append(_frame(next(indices), line, _size(text), lines))
                    line += len(block[-1].atoms) + 1
                elif text not in ("", ">"):  # ORCA puts > between frames
                    line += _read_trailer(header, lines, block[-1] if block else None)
    except FrameError as damage:
        yield block  # a fault in there comes first, and is often the cause of this one
        raise InputError(f"{path}:{line}: {damage.cause}") from None
    yield block


def _size(text: str) -> int:
    if len(text) > 20 or int(text) > MOST_ATOMS:
        raise FrameError(-2, f"a frame of {text[:20]} atoms is beyond the limit of {MOST_ATOMS:,}")
    return int(text)


def _frame(index: int, line: int, size: int, rest: Iterator[str]) -> FrameText:
    lines = list(islice(rest, size + 1))
    if len(lines) <= size:
        found = max(len(lines) - 1, 0)
        raise FrameError(-2, f"the file ends after {found} of this frame's {size} atoms")
    info, stated = parse_comment(lines[0].replace("\u2212", "-"))
    layout = {key.lower(): info.pop(key) for key in list(info) if key.lower() in LAYOUT}
    frame = FrameText(index, line, info, stated, lines[1:], layout)
    try:
        if "properties" in layout:
            frame.declared = parse_properties(str(layout["properties"]))
    except FrameError as damage:
        frame.damage = damage
    return frame


def _read_trailer(first: str, rest: Iterator[str], previous: FrameText | None) -> int:
    """QM9 ends a frame with its frequencies, SMILES and InChI. Returns the further lines read."""
    cause = f"expected the number of atoms, found {first.strip()[:40]!r}"
    if previous is None:
        raise FrameError(-2, cause)
    smiles, inchi = next(rest, ""), next(rest, "")
    if not inchi.startswith("InChI=") or is_count(smiles) or "qm9_inchi" in previous.info:
        previous.closed = False
        raise FrameError(-2, f"{cause}; is the count on line {previous.line} too small?")
    for name, text in (("frequencies", first), ("smiles", smiles), ("inchi", inchi)):
        previous.info[f"qm9_{name}"] = " ".join(spaced(text).split())
    return 2
