"""The table that `--summary` writes: one row per structure, for a spreadsheet."""

import csv
import json
import pickle
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from autobatch.chem.names import NAME_KEYS, formula_of, name_of
from autobatch.core.keys import add_keys
from autobatch.core.result_keys import (
    CHANGES,
    CONFORMATIONAL_ENTROPY,
    COPIES,
    DEGENERACY,
    ENSEMBLE_GIBBS,
    ENTHALPY,
    ENTROPY,
    EVALUATIONS,
    FLAGS,
    FMAX,
    FREQUENCIES,
    GIBBS,
    GROUP,
    INDEX,
    JOB,
    LOWEST_FREQUENCY,
    MODEL,
    PREVIOUS_ENERGY,
    PREVIOUS_MODEL,
    RANK,
    REASON,
    RELATIVE_ENERGY,
    RESULT_KEYS,
    ROTOR_SHARES,
    ROTORS,
    SMILES,
    STATUS,
    SYMMETRY_NUMBER,
    TEMPERATURE,
    WEIGHT,
    ZPE,
)
from autobatch.core.results import Record
from autobatch.core.structures import MOLBLOCK, Structure
from autobatch.io.files.atomic import replacing
from autobatch.io.keys.conventions import NO_ORDERS, portable_data
from autobatch.io.keys.storable import plain
from autobatch.io.keys.values import format_value

_FIRST = (
    *("file", INDEX, "name", "formula", "charge", "spin", STATUS, "energy"),
    *(FMAX, EVALUATIONS, LOWEST_FREQUENCY, MODEL, FLAGS, CHANGES, REASON),
)
_RANKED_FIRST = (GROUP, RANK, RELATIVE_ENERGY, WEIGHT, COPIES, SMILES, *_FIRST)
_THERMO = GIBBS, ENTHALPY, ENTROPY, ZPE, SYMMETRY_NUMBER, TEMPERATURE, FREQUENCIES
_LATER = PREVIOUS_ENERGY, PREVIOUS_MODEL, *_THERMO
COLUMNS = (*_FIRST, *_LATER)
RANKED_COLUMNS = (*_RANKED_FIRST, DEGENERACY, *_LATER, ENSEMBLE_GIBBS, CONFORMATIONAL_ENTROPY)
"""A new column goes last, so that the others keep their places."""
MOST_KEYS = 1000
"""That get a column of their own. Any others share the last, as JSON."""
_OTHERS = "other_keys"
_QUOTED_HEADINGS = re.compile(rb'(?:,"(?:[^"]|"")*+")*+(?:\r?\n|\Z)')


def is_summary(path: Path) -> bool:
    """Our further headings are in quotes, and one that was added in a spreadsheet is not."""
    with path.open("rb") as file:
        start = file.read(2**20)
    headings = (
        ",".join(each).encode() for each in (_FIRST, _RANKED_FIRST, COLUMNS, RANKED_COLUMNS)
    )
    return any(start.startswith(h) and _QUOTED_HEADINGS.match(start, len(h)) for h in headings)


def write_summary(path: Path, rows: Iterable[tuple[Path, Record]]) -> None:
    """Each row is a record and the file of results that it came from.

    The rows wait in a scratch file, since the last of them may bring a new key.
    """
    with replacing(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as scratch:
        count, names = 0, dict[str, None]()
        for source, record in rows:
            cells = _cells(source, record)
            pickle.dump(cells, scratch)
            names |= dict.fromkeys(cells)
            count += 1
        fixed = RANKED_COLUMNS if RANK in names else COLUMNS
        further = [name for name in names if name not in fixed]
        further.sort(key=lambda name: name not in RESULT_KEYS)
        scratch.seek(0)
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            _write(file, fixed, further, (pickle.load(scratch) for _ in range(count)))


def _write(
    file: TextIO, fixed: Sequence[str], further: list[str], rows: Iterable[dict[str, object]]
) -> None:
    columns, crowded = [*fixed, *further[:MOST_KEYS]], len(further) > MOST_KEYS
    writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
    headings = [_inert(name) or "" for name in columns[len(fixed) :]] + [_OTHERS] * crowded
    file.write(",".join(fixed) + "," * bool(headings))
    writer.writerow(headings)
    for cells in rows:
        row = [_inert(cells.pop(column, None)) for column in columns]
        writer.writerow([*row, json.dumps(cells, default=str)] if crowded else row)


def _cells(source: Path, record: Record) -> dict[str, object]:
    structure, outcome = record
    cells = outcome.keys | {
        "file": str(source),
        INDEX: structure.index,
        "name": name_of(structure),
        "formula": formula_of(structure),
        "charge": structure.charge,
        "spin": structure.spin,
        STATUS: outcome.status.value,
        "energy": outcome.energy,
        FMAX: outcome.fmax,
        EVALUATIONS: outcome.evaluations,
        FLAGS: ",".join(record.flags),
        REASON: outcome.reason,
    }
    for name in outcome.keys.keys() & {FREQUENCIES, ROTORS, ROTOR_SHARES}:
        cells[name] = " ".join(map(str, np.ravel(outcome.keys[name])))
    cells.pop(JOB, None)
    add_keys(cells, _users_keys(structure), lambda name, _: name == _OTHERS)
    return cells


def _users_keys(structure: Structure) -> dict[str, object]:
    """Without those that have a column already, and those that only an SDF needs."""
    keys = dict(structure.info)
    add_keys(keys, portable_data(structure))
    name = next((key for key in NAME_KEYS if keys.get(key) is not None), "name")
    for key in (name, "charge", "spin", MOLBLOCK, NO_ORDERS):
        keys.pop(key, None)
    return {key: _as_cell(plain(value)) for key, value in keys.items()}


def _as_cell(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    return format_value("", value).removeprefix("_JSON ")


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula. Quotes alone do not."""
    if not isinstance(cell, str):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell or None
