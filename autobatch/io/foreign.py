"""The formats that go through ASE: its trajectories in and out, and whatever else it reads."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats
from ase.io.trajectory import TrajectoryWriter

from autobatch.errors import InputError, one_line
from autobatch.io import formats
from autobatch.io.atoms import as_read, is_stored, to_atoms
from autobatch.io.conventions import portable_data
from autobatch.io.text import open_lines
from autobatch.provenance import Provenance
from autobatch.results import Record
from autobatch.structures import Structure

_STATE_LINES = {
    "gaussian-in": r"^\s*(?P<charge>[-+]?\d+)[ ,]+(?P<spin>\d+)(?:[ ,]+[-+]?\d+[ ,]+\d+)*\s*$",
    "gaussian-out": r"^ Charge =\s*(?P<charge>-?\d+) Multiplicity =\s*(?P<spin>\d+)",
    "orca-output": r"^ (?:Total Charge +Charge +\.+ +(?P<charge>-?\d+)"
    r"|Multiplicity +Mult +\.+ +(?P<spin>\d+))",
    "cjson": r'"totalCharge": *(?P<charge>-?\d+)|"totalSpinMultiplicity": *(?P<spin>\d+)',
    "nwchem-in": r"(?i)^\s*(?:charge +(?P<charge>[-+]?\d+)|mult +(?P<spin>\d+))",
}
"""Where a format states the charge and multiplicity, which ASE's readers pass over."""


def read(path: Path) -> Iterator[Structure]:
    if not path.stat().st_size:
        return
    name, index = _format_of(path), 0
    stated = _pdb_charge(path) if name == "proteindatabank" else _stated(path, name)
    try:
        images = ase.io.iread(str(path.absolute()), ":", name, do_not_split_by_at_sign=True)
        while (atoms := _next_quietly(images)) is not None:
            yield as_read(index, atoms, stated=stated)
            index += 1
    except Exception as error:
        raise InputError(
            f"{path}: ASE cannot read structure {index} of it as {name} ({one_line(error)})"
        ) from error


def _next_quietly(images: Iterator[Atoms]) -> Atoms | None:
    with warnings.catch_warnings(action="ignore"):
        return next(images, None)


def _format_of(path: Path) -> str:
    if formats.recognise(path) is formats.TRAJECTORY:
        return "traj"
    try:
        # Absolute, because ASE takes a name that begins with `mysql` for a server's address.
        name = filetype(str(path.absolute()))
    except UnknownFileTypeError:
        name = ""
    if name not in ioformats or not ioformats[name].can_read or "xyz" in name:
        raise InputError(
            f"{path}: this is not XYZ, SDF, an ASE database or another format that ASE reads"
        )
    return str(name)


def _stated(path: Path, name: str) -> list[tuple[str, Any]]:
    if name not in _STATE_LINES:
        return []
    found: dict[str, str] = {}
    with open_lines(path) as lines:
        for match in filter(None, map(re.compile(_STATE_LINES[name]).search, lines)):
            found = {key: value for key, value in match.groupdict().items() if value} | found
            if len(found) == 2:
                break
    return list(found.items())


def _pdb_charge(path: Path) -> list[tuple[str, Any]]:
    """The formal charges of the first model, written as `1+` in columns 79 and 80."""
    charges = []
    with open_lines(path) as lines:
        for line in lines:
            if line.startswith("END"):
                break
            if line.startswith(("ATOM", "HETATM")) and re.fullmatch(r"\d[-+]", line[78:80]):
                charges.append(int(line[79] + line[78]))
    return [("charge", sum(charges))] if charges else []


def write(path: Path, records: Iterable[Record], job: Provenance, *_: Any) -> None:
    with TrajectoryWriter(str(path)) as trajectory:
        for record in records:
            atoms, structure = to_atoms(record, job), record.structure
            # A trajectory drops the arrays that it has no place for.
            extras = {name: a for name, a in structure.arrays.items() if not is_stored(name, a)}
            for name, value in [*extras.items(), *portable_data(structure).items()]:
                text = isinstance(value, np.ndarray) and value.dtype.kind in "UO"
                key = f"input_{name}" if name in atoms.info else name
                atoms.info[key] = value.tolist() if text else value
            for name in extras:
                del atoms.arrays[name]
            trajectory.write(atoms)
