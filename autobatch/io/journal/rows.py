"""A record or a fact about the job as a row of the journal, and the checksum that ends each row."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from autobatch.core.keys import add_keys
from autobatch.core.provenance import FORMAT, Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import Structure
from autobatch.io.keys.storable import plain

type SqlRow = tuple[Any, ...]
"""Text is kept as bytes, since damaged text need not decode."""

_STRUCTURE_DETAILS = ("charge", "spin", "fixed", "info", "arrays", "data")
_OUTCOME_DETAILS = ("reason", "energy", "fmax", "fell_back")
_RARE_DETAILS = ("stress", "keys")
"""Of an outcome; left out when it has none."""
_MARKS = {"__array__", "__complex__", "__relax_table__"}
"""A table with one of these for its only key stands for what JSON has no notation for."""
_FACT_TYPES: dict[str, Any] = {
    "job": str,
    "input": str,
    "metadata": dict,
    "records": int,
    "seconds_left": int | float | None,
}


def checksum(fields: SqlRow) -> int:
    """CRC-32 of a list of the numbers and of the other fields' lengths, then of those fields."""
    outline = [len(field) if isinstance(field, bytes) else field for field in fields]
    contents = [field for field in fields if isinstance(field, bytes)]
    return zlib.crc32(b"".join([repr(outline).encode(), *contents]))


def with_checksum(fields: SqlRow) -> SqlRow:
    return (*fields, checksum(fields))


def is_intact(row: SqlRow) -> bool:
    return bool(row[-1] == checksum(row[:-1]))


def to_row(record: Record) -> SqlRow:
    structure, outcome = record
    details = {name: getattr(structure, name) for name in _STRUCTURE_DETAILS}
    details |= {name: getattr(outcome, name) for name in _OUTCOME_DETAILS}
    details |= {k: v for k in _RARE_DETAILS if (v := getattr(outcome, k)) is not None and len(v)}
    details["flags"] = record.flags
    details["constraints"] = [constraint.todict() for constraint in structure.constraints]
    if structure.cell.any() or structure.periodic:
        details |= {"cell": record.cell, "pbc": structure.pbc}
    return (
        int(structure.index),
        outcome.status.value.encode(),
        int(outcome.evaluations),
        encode(details),
        structure.numbers.astype("u1").tobytes(),
        record.positions.astype("<f8").tobytes(),
        None if outcome.forces is None else outcome.forces.astype("<f8").tobytes(),
    )


def to_record(
    index: int,
    status: bytes,
    evaluations: int,
    text: bytes,
    numbers: bytes,
    positions: bytes,
    forces: bytes | None,
) -> Record:
    details = decode(text)
    outcome = Outcome(Status(status.decode()), evaluations=evaluations)
    for name in details.keys() & {*_OUTCOME_DETAILS, *_RARE_DETAILS}:
        setattr(outcome, name, details.pop(name))
    if forces is not None:
        outcome.forces = np.frombuffer(forces, "<f8").reshape(-1, 3)
    if details["constraints"]:
        from ase.constraints import dict2constraint

        details["constraints"] = [dict2constraint(c) for c in details["constraints"]]
    details["flags"] = tuple(details["flags"])
    elements = np.frombuffer(numbers, "u1").astype(np.int64)
    geometry = np.frombuffer(positions, "<f8").reshape(-1, 3)
    return Record(Structure(index, elements, geometry, **details), outcome)


def read_fact(name: str, row: SqlRow) -> Any:
    """From a row of the table `job`, with a checksum or without. ValueError if it is damaged."""
    try:
        if row[0] == name.encode() and (len(row) == 2 or is_intact(row)):
            value = decode(row[1])
            if isinstance(value, _FACT_TYPES.get(name, object)):
                return value
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValueError(f"its note of {name!r} is not as it was written")


def named_job(text: str) -> Provenance | None:
    """None unless `text` is a job of this format."""
    job = Provenance.parse(text, Path()) if text.startswith(f"{FORMAT};") else None
    return job if job and {"input", "model"} <= job.facts.keys() else None


def encode(value: Any) -> bytes:
    """Arrays keep their type and shape. Other values become what a writer would make of them."""
    return json.dumps(_marked(value), separators=(",", ":")).encode()


def _marked(value: Any) -> Any:
    match value:
        case str() | int() | float() | None:
            return value
        case list() | tuple():
            return [_marked(item) for item in value]
        case dict():
            table: dict[str, Any] = {}
            add_keys(table, {name: _marked(item) for name, item in value.items()})
            like_a_mark = len(table) == 1 and table.keys() <= _MARKS
            return {"__relax_table__": [*table.items()]} if like_a_mark else table
        case np.ndarray():
            dtype = value.dtype.str if value.dtype.kind in "biufcU" else "|O"
            return {"__array__": [_marked(value.ravel().tolist()), dtype, value.shape]}
        case complex():
            return {"__complex__": [value.real, value.imag]}
    return _marked(value.todict() if hasattr(value, "todict") else plain(value))


def decode(text: bytes) -> Any:
    return json.loads(text.decode("ascii"), object_hook=_restored)


def _restored(table: dict[str, Any]) -> Any:
    match table if len(table) == 1 else None:
        case {"__array__": [list(values), "|O", list(shape)]}:
            return np.fromiter(values, object).reshape(shape)
        case {"__array__": [list(values), str(dtype), list(shape)]}:
            return np.array(values, dtype).reshape(shape)
        case {"__complex__": [float(real), float(imaginary)]}:
            return complex(real, imaginary)
        case {"__relax_table__": [[str(name), value]]}:
            return {name: value}
    return table
