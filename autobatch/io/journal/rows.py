"""A record with its key as a row of the journal, and the checksum that ends each row."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from autobatch.core.keys import add_keys
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import Structure
from autobatch.io.journal.keys import RESULTS, StartKey, StudyKey
from autobatch.io.keys.values import plain

type SqlRow = tuple[Any, ...]
"""Text is kept as bytes, since damaged text need not decode."""

_STRUCTURE_DETAILS = ("charge", "spin", "fixed", "info", "arrays", "data")
_OUTCOME_DETAILS = ("reason", "energy", "fmax", "fell_back")
_RARE_DETAILS = ("stress", "keys")
"""The fields of an outcome that are stored only where it has them."""
_SCALARS = {type(None), bool, int, float, str}
_MARKS = {"__array__", "__complex__", "__relax_table__"}
"""A table with one of these for its only key stands for what JSON has no notation for."""


class Row(NamedTuple):
    """The columns of the table `records`, without the checksum."""

    position: int
    study: int
    round: int
    start: int
    mark: int
    digest: bytes
    status: bytes
    evaluations: int
    details: bytes
    numbers: bytes
    positions: bytes
    forces: bytes | None

    @property
    def study_key(self) -> StudyKey:
        return StudyKey(self.position, self.digest.decode(), self.study)


def checksum(fields: SqlRow) -> int:
    """CRC-32 of a list of the numbers and of the other fields' lengths, then of those fields."""
    outline = [len(field) if type(field) is bytes else field for field in fields]
    contents = [field for field in fields if type(field) is bytes]
    return zlib.crc32(b"".join([repr(outline).encode(), *contents]))


def with_checksum(fields: SqlRow) -> SqlRow:
    return (*fields, checksum(fields))


def is_intact(row: SqlRow) -> bool:
    return bool(row[-1] == checksum(row[:-1]))


def to_row(key: StartKey, record: Record) -> Row:
    structure, outcome = record
    details = {name: getattr(structure, name) for name in _STRUCTURE_DETAILS}
    details |= {name: getattr(outcome, name) for name in _OUTCOME_DETAILS}
    details |= {k: v for k in _RARE_DETAILS if (v := getattr(outcome, k)) is not None and len(v)}
    details["flags"] = record.flags
    details["constraints"] = [constraint.todict() for constraint in structure.constraints]
    if structure.cell.any() or structure.periodic:
        details |= {"cell": record.cell, "pbc": structure.pbc}
    return Row(
        int(key.study.position),
        key.study.number,
        key.round,
        key.start,
        key.mark,
        key.study.digest.encode(),
        outcome.status.value.encode(),
        int(outcome.evaluations),
        encode(details),
        structure.numbers.astype("u1").tobytes(),
        record.positions.astype("<f8").tobytes(),
        None if outcome.forces is None else outcome.forces.astype("<f8").tobytes(),
    )


def result_rows(study: StudyKey, results: list[Record]) -> Iterator[Row]:
    for number, record in enumerate(results):
        yield to_row(StartKey(study, RESULTS, number, len(results)), record)


def to_record(row: Row) -> Record:
    details = decode(row.details)
    outcome = Outcome(status_in(row), evaluations=row.evaluations)
    for name in details.keys() & {*_OUTCOME_DETAILS, *_RARE_DETAILS}:
        setattr(outcome, name, details.pop(name))
    if row.forces is not None:
        outcome.forces = np.frombuffer(row.forces, "<f8").reshape(-1, 3)
    if details["constraints"]:
        from ase.constraints import dict2constraint

        details["constraints"] = [dict2constraint(c) for c in details["constraints"]]
    details["flags"] = tuple(details["flags"])
    elements = np.frombuffer(row.numbers, "u1").astype(np.int64)
    geometry = np.frombuffer(row.positions, "<f8").reshape(-1, 3)
    return Record(Structure(row.position, elements, geometry, **details), outcome)


def status_in(row: Row) -> Status:
    return Status(row.status.decode())


type Finished = tuple[StudyKey, list[Record]]
"""A study with its results. A structure that is only relaxed is a study with one."""


def finished_in(rows: Iterable[Row]) -> Iterator[Finished]:
    """The studies of which these ordered rows hold every result."""
    results = (row for row in rows if row.round == RESULTS)
    for _, group in groupby(results, lambda row: (row.position, row.study)):
        members = list(group)
        if len(members) == members[0].mark:
            yield members[0].study_key, list(map(to_record, members))


def encode(value: Any) -> bytes:
    """Arrays keep their type and shape. Other values become what a writer would make of them."""
    return _ENCODER.encode(_marked(value)).encode()


def _marked(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    match value:
        case list() | tuple():
            return [_marked(item) for item in value]
        case dict():
            table = {k: v if type(v) in _SCALARS else _marked(v) for k, v in value.items()}
            if set(map(type, table)) - {str}:
                given, table = table, {}
                add_keys(table, given)
            like_a_mark = len(table) == 1 and table.keys() <= _MARKS
            return {"__relax_table__": [*table.items()]} if like_a_mark else table
        case np.ndarray():
            dtype = value.dtype.str if value.dtype.kind in "biufcU" else "|O"
            return {"__array__": [_marked(value.ravel().tolist()), dtype, value.shape]}
        case complex():
            return {"__complex__": [value.real, value.imag]}
    return _marked(value.todict() if hasattr(value, "todict") else plain(value))


def decode(text: bytes) -> Any:
    return _DECODER.decode(text.decode("ascii"))


def _restored(table: dict[str, Any]) -> Any:
    if _MARKS.isdisjoint(table) or len(table) > 1:
        return table
    match table:
        case {"__array__": [list(values), "|O", list(shape)]}:
            return np.fromiter(values, object).reshape(shape)
        case {"__array__": [list(values), str(dtype), list(shape)]}:
            return np.array(values, dtype).reshape(shape)
        case {"__complex__": [float(real), float(imaginary)]}:
            return complex(real, imaginary)
        case {"__relax_table__": [[str(name), value]]}:
            return {name: value}
    return table


_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_DECODER = json.JSONDecoder(object_hook=_restored)
