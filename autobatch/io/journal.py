"""Finished records, kept in SQLite beside the output until the output is complete.

Each row is a whole record, so finished work can be exported whatever becomes of the input.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from autobatch.errors import OutputError
from autobatch.io.atomic import writing
from autobatch.provenance import FORMAT, Provenance, require_known_format
from autobatch.results import Outcome, Record, Status
from autobatch.structures import Ints, Structure

APPLICATION_ID = int.from_bytes(b"RLAX")

_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE job (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE records (
    position INTEGER PRIMARY KEY, status TEXT NOT NULL, evaluations INTEGER NOT NULL,
    details TEXT NOT NULL, numbers BLOB NOT NULL, positions BLOB NOT NULL, forces BLOB
);
COMMIT;
"""
_STRUCTURE_DETAILS = ("charge", "spin", "fixed", "info", "arrays", "data")
_OUTCOME_DETAILS = ("reason", "energy", "fmax", "fell_back")
_RARE_DETAILS = ("stress", "keys")
"""Of an outcome; left out when it has none."""


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


class Journal:
    def __init__(self, path: Path, create: bool = True) -> None:
        """Only the run that holds the output's lock may create its journal."""
        self.path = path
        address = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
        # SQLite's default rollback mode works on the network file systems where WAL does not.
        with writing(path):
            self._database = sqlite3.connect(address, timeout=60, uri=True)
        try:
            with self._guarded():
                self._prepare(create)
        except OutputError:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        self.begun = create or self._one("SELECT count(*) FROM sqlite_master") > 0
        if not self.begun:
            return
        if self._one("SELECT count(*) FROM sqlite_master") == 0:
            self._database.executescript(_SCHEMA)
        if self._one("PRAGMA application_id") != APPLICATION_ID:
            raise sqlite3.DatabaseError("some other program's database")
        require_known_format(self._one("PRAGMA user_version"), self.path)

    def close(self) -> None:
        self._database.close()

    def remove(self) -> None:
        self.close()
        remove_journal(self.path)

    def __len__(self) -> int:
        with self._guarded():
            return int(self._one("SELECT count(*) FROM records"))

    def __getitem__(self, name: str) -> Any:
        """A fact about the job; None if it has not been noted."""
        with self._guarded():
            text = self._one("SELECT (SELECT value FROM job WHERE name = ?)", name)
        return None if text is None else _decode(text)

    def note(self, **facts: Any) -> None:
        rows = [(name, _encode(value)) for name, value in facts.items()]
        with self._guarded(), self._database:
            self._database.executemany("REPLACE INTO job VALUES (?, ?)", rows)

    @property
    def job(self) -> Provenance | None:
        return Provenance.parse(self["job"], self.path)

    def add(self, records: Iterable[Record]) -> None:
        with self._guarded(), self._database:
            rows = map(_row, records)
            self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def indices(self) -> Ints:
        with self._guarded():
            rows = self._database.execute("SELECT position FROM records")
            return np.fromiter((index for (index,) in rows), np.int64)

    def counts(self) -> Counter[Status]:
        with self._guarded():
            rows = self._database.execute("SELECT status, count(*) FROM records GROUP BY status")
            return Counter({Status(status): count for status, count in rows})

    def evaluations(self) -> int:
        with self._guarded():
            return int(self._one("SELECT total(evaluations) FROM records"))

    def records(self) -> Iterator[Record]:
        """In input order, a page at a time, so that a running job is never kept from writing."""
        query = "SELECT * FROM records WHERE position > ? ORDER BY position LIMIT 500"
        last = -1
        with self._guarded():
            while page := self._database.execute(query, (last,)).fetchall():
                yield from (_record(*row) for row in page)
                last = page[-1][0]

    def _one(self, query: str, *parameters: Any) -> Any:
        return self._database.execute(query, parameters).fetchone()[0]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with writing(self.path):
                yield
        except sqlite3.DatabaseError as error:
            raise UnreadableJournal(f"{self.path} cannot be read as a journal ({error})") from None


class UnreadableJournal(OutputError):
    pass


def remove_journal(path: Path) -> None:
    # SQLite's own file first: left behind, it could be rolled into a later journal.
    for file in (path.with_name(f"{path.name}-journal"), path):
        file.unlink(missing_ok=True)


def _row(record: Record) -> tuple[Any, ...]:
    structure, outcome = record
    details = {name: getattr(structure, name) for name in _STRUCTURE_DETAILS}
    details |= {name: getattr(outcome, name) for name in _OUTCOME_DETAILS}
    details |= {k: v for k in _RARE_DETAILS if (v := getattr(outcome, k)) is not None and len(v)}
    details["flags"] = record.flags
    details["constraints"] = [constraint.todict() for constraint in structure.constraints]
    if structure.cell.any() or structure.periodic:
        details |= {"cell": record.cell, "pbc": structure.pbc}
    return (
        structure.index,
        outcome.status.value,
        outcome.evaluations,
        _encode(details),
        structure.numbers.astype("u1").tobytes(),
        record.positions.astype("<f8").tobytes(),
        None if outcome.forces is None else outcome.forces.astype("<f8").tobytes(),
    )


def _record(
    index: int,
    status: str,
    evaluations: int,
    text: str,
    numbers: bytes,
    positions: bytes,
    forces: bytes | None,
) -> Record:
    details = _decode(text)
    outcome = Outcome(Status(status), evaluations=evaluations)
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


def _encode(value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"__array__": [value.ravel().tolist(), value.dtype.str, value.shape]}
        if isinstance(value, complex):
            return {"__complex__": [value.real, value.imag]}
        return value.item() if isinstance(value, np.generic) else value.todict()

    return json.dumps(value, default=plain, separators=(",", ":"))


def _decode(text: str) -> Any:
    def restored(table: dict[str, Any]) -> Any:
        match table:
            case {"__array__": [values, dtype, shape]}:
                return np.array(values, dtype).reshape(shape)
            case {"__complex__": [real, imaginary]}:
                return complex(real, imaginary)
        return table

    return json.loads(text, object_hook=restored)
