"""Multi-frame XYZ and extended XYZ, streamed in and out."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from operator import attrgetter
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr

from autobatch.chem.constraints.ase_constraints import fixes_cartesians
from autobatch.chem.isotopes import HYDROGEN_ISOTOPES, set_isotopes
from autobatch.core.flags import CONVERTED
from autobatch.core.keys import add_keys
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import JOB
from autobatch.core.results import Record
from autobatch.core.structures import MOST_ATOMS, Floats, Structure
from autobatch.io.files.text import as_laid_out, open_lines, spaced, write_text
from autobatch.io.formats.structure_file import Damaged, Keys, StructureFile
from autobatch.io.formats.xyz.columns import (
    Arrays,
    FrameError,
    fits_a_column,
    format_atoms,
    parse_atoms,
    parse_clean,
)
from autobatch.io.formats.xyz.comment import format_comment, parse_comment
from autobatch.io.formats.xyz.frames import LAYOUT, FrameText, blocks
from autobatch.io.keys.conventions import CONSTRAINTS, arrays_as_keys, interpret, portable_data
from autobatch.io.keys.storable import ESCAPED, fits_a_line, plain, take_unfit, unescape

_SYMBOLS = np.array(chemical_symbols)
_UNITS = {"angstrom": 1.0, "atomic_unit": Bohr, "automatic": Bohr, "bohr": Bohr, "nanometer": 10.0}
_STATED_UNIT = re.compile(r"\b(?:positions|x_centroid)\{(\w+)\}")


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
        write_text(self.path, (_format_frame(record, job) for record in records), self.compressed)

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


def _format_frame(record: Record, job: Provenance) -> str:
    structure, outcome = record
    info = record.info(job)
    if outcome.energy is not None:
        info["energy"] = outcome.energy
    if outcome.stress is not None:
        info["stress"] = voigt_6_to_full_3x3_stress(outcome.stress).ravel()
    return format_geometry(structure, info, record.positions, record.cell, outcome.forces)


def format_geometry(
    structure: Structure,
    keys: dict[str, Any],
    positions: Floats,
    cell: Floats,
    forces: Floats | None,
) -> str:
    arrays: Arrays = {"species": _SYMBOLS[structure.numbers], "pos": positions}
    if (fixed := structure.fixed) is not None and fixed.any():
        arrays["move_mask"] = ~fixed[:, 0] if (fixed == fixed[:, :1]).all() else ~fixed
    if forces is not None:
        arrays["forces"] = forces
    unfit = arrays_as_keys(structure, _add_columns(arrays, structure.arrays))
    info = _comment_keys(structure, keys, unfit, _add_columns(arrays, portable_data(structure)))
    properties, lines = format_atoms(arrays)
    lattice = {"Lattice": cell.ravel()} if cell.any() else {}
    comment = format_comment(lattice | {"Properties": properties} | info)
    pbc = " ".join(["FT"[periodic] for periodic in structure.pbc.tolist()])
    return f'{len(structure)}\n{comment} pbc="{pbc}"\n{lines}'


def _add_columns(arrays: Arrays, added: dict[str, Any]) -> dict[str, Any]:
    """Returns what does not fit."""
    unfit: dict[str, Any] = {}
    for name, values in added.items():
        (arrays if fits_a_column(name, values, arrays) else unfit)[name] = values
    return unfit


def _comment_keys(structure: Structure, *tables: dict[str, Any]) -> dict[str, Any]:
    others = [c.todict() for c in structure.constraints if not fixes_cartesians(c)]
    reserved = {CONSTRAINTS: others} if others else {}
    info: dict[str, Any] = {}
    for table in tables:
        add_keys(info, table, lambda name, _: name.lower() in LAYOUT or name in reserved)
    info = {name: plain(value) for name, value in info.items()}
    if unfit := take_unfit(info, lambda name, _: fits_a_line(name) and "\u2212" not in name):
        info[ESCAPED] = unfit
    return info | reserved
