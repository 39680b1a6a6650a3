"""Finished records, kept in SQLite beside the output until the output is complete.

Each row is a whole record, so finished work can be exported whatever becomes of the input.
Whatever is read is checked first: a journal gives what was written, or raises `DamagedJournal`.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from autobatch.core.errors import OutputError
from autobatch.core.provenance import FORMAT, Provenance, require_known_format
from autobatch.core.results import Record, Status
from autobatch.core.structures import Ints
from autobatch.io.files.atomic import writing
from autobatch.io.journal.plausibility import plausible_record
from autobatch.io.journal.rows import (
    SqlRow,
    encode,
    is_intact,
    named_job,
    read_fact,
    to_record,
    to_row,
    with_checksum,
)

APPLICATION_ID = int.from_bytes(b"RLAX")
PAGE_SIZE = 16384

_TABLES = """
CREATE TABLE job (name TEXT PRIMARY KEY, value TEXT NOT NULL{checksum});
CREATE TABLE records (
    position INTEGER PRIMARY KEY, status TEXT NOT NULL, evaluations INTEGER NOT NULL,
    details TEXT NOT NULL, numbers BLOB NOT NULL, positions BLOB NOT NULL, forces BLOB{checksum}
);
"""
_WITH_CHECKSUMS = _TABLES.format(checksum=", checksum INTEGER NOT NULL")
_WITHOUT_CHECKSUMS = _TABLES.format(checksum="")
_BEGIN = f"""
PRAGMA page_size = {PAGE_SIZE};
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
{_WITH_CHECKSUMS}
"""
_TEXT = "CAST(? AS TEXT)"
_ADD_FACT = f"REPLACE INTO job VALUES ({_TEXT}, {_TEXT}, ?)"
_ADD_RECORD = f"INSERT INTO records VALUES (?, {_TEXT}, ?, {_TEXT}, ?, ?, ?, ?)"
_IN_RANGE, _BEYOND = "WHERE position >= ? AND position < ?", 2**63 - 1
_HEADER = b"SQLite format 3\0" + PAGE_SIZE.to_bytes(2) + b"\1\1\0"
"""Then: writable, not WAL, no reserved bytes. SQLite takes other values here at their word."""


class DamagedJournal(OutputError):
    pass


class NewerJournal(OutputError):
    pass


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
        self._database.text_factory = bytes
        try:
            with self._guarded():
                self._prepare(create)
        except OutputError:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        # Or a later salvage could bring back what was deleted.
        self._database.execute("PRAGMA secure_delete = ON")
        empty = self._one("PRAGMA page_count") == 0
        self.begun, self.has_checksums = create or not empty, True
        if empty and create:
            with self._database:
                self._database.executescript(_BEGIN)
                self._note(records=0)
        elif not empty:
            self._recognise()

    def _recognise(self) -> None:
        _require(self._one("PRAGMA application_id") == APPLICATION_ID, "it lacks a journal's mark")
        try:
            require_known_format(self._one("PRAGMA user_version"), self.path)
        except OutputError as error:
            raise NewerJournal(str(error)) from None
        with self.path.open("rb") as file:
            _require(file.read(len(_HEADER)) == _HEADER, "its header is broken")
        statements = self._database.execute("SELECT sql FROM sqlite_master WHERE type = 'table'")
        found = b" ".join(b"%s;" % sql for (sql,) in statements if isinstance(sql, bytes)).split()
        self.has_checksums = found == _WITH_CHECKSUMS.encode().split()
        known = self.has_checksums or found == _WITHOUT_CHECKSUMS.encode().split()
        _require(known, "its tables are not a journal's")
        with self._database:  # so that a running job cannot commit in between
            self._database.execute("BEGIN")
            whole = self._one("PRAGMA page_count") * PAGE_SIZE <= self.path.stat().st_size
        _require(whole, "it is cut short")
        if not self.has_checksums:  # nor has it a count, by which to miss a record
            self._verify_pages()

    def close(self) -> None:
        self._database.close()

    def remove(self) -> None:
        self.close()
        remove_journal(self.path)

    def verify(self) -> None:
        """Of all that is in the file, before more is added to it."""
        with self._guarded():
            self._verify_pages()
            _require(sum(self.counts().values()) == len(self), "it has miscounted its records")
            _ = self.job, self["seconds_left"]

    def _verify_pages(self) -> None:
        _require(self._one("PRAGMA integrity_check(1)") == b"ok", "a page is broken")

    def __len__(self) -> int:
        with self._guarded():
            count = self["records"] if self.has_checksums else self._count()
            _require(count is not None, "its count of records is missing")
            return int(count)

    def _count(self) -> int:
        return int(self._one("SELECT count(*) FROM records"))

    def __getitem__(self, name: str) -> Any:
        """A fact about the job; None if it has not been noted."""
        with self._guarded():
            rows = self._database.execute("SELECT * FROM job WHERE name = ?", (name,)).fetchall()
            if not rows:
                return None
            try:
                return read_fact(name, rows[0])
            except ValueError as error:
                raise sqlite3.DatabaseError(error) from None

    def note(self, **facts: Any) -> None:
        with self._guarded(), self._database:
            self._note(**facts)

    def _note(self, **facts: Any) -> None:
        rows = [with_checksum((name.encode(), encode(value))) for name, value in facts.items()]
        self._database.executemany(_ADD_FACT, rows)

    @property
    def job(self) -> Provenance | None:
        with self._guarded():
            finished = len(self)  # first, since a running job notes its facts before any record
            if (text := self["job"]) is None:
                _require(not finished, "it names no job")
                return None
            job = named_job(text)
            _require(job and None not in (self["input"], self["metadata"]), "its job is garbled")
            return job

    def add(self, records: Iterable[Record]) -> None:
        self.add_rows(with_checksum(to_row(record)) for record in records)

    def add_rows(self, rows: Iterable[SqlRow], skip_repeats: bool = False) -> None:
        statement = _ADD_RECORD + " ON CONFLICT DO NOTHING" * skip_repeats
        with self._guarded(), self._database:
            added = self._database.executemany(statement, rows).rowcount
            self._note(records=len(self) + added)

    def discard(self, indices: Iterable[int]) -> None:
        with self._guarded(), self._database:
            self._database.executemany("DELETE FROM records WHERE position = ?", zip(indices))
            self._note(records=self._count())

    def exchange(self, first: int, end: int, records: Iterable[Record]) -> None:
        """Put these records in place of all with indices in that range, in one step."""
        rows = (with_checksum(to_row(record)) for record in records)
        with self._guarded(), self._database:
            gone = self._database.execute(f"DELETE FROM records {_IN_RANGE}", (first, end)).rowcount
            added = self._database.executemany(_ADD_RECORD, rows).rowcount
            self._note(records=len(self) - gone + added)

    def indices(self) -> Ints:
        return np.fromiter((row[0] for row in self.rows()), np.int64)

    def counts(self) -> Counter[Status]:
        counts = Counter(row[1] for row in self.rows())
        return Counter({Status(status.decode()): count for status, count in counts.items()})

    def records(self, first: int = 0, end: int = _BEYOND) -> Iterator[Record]:
        return (to_record(*row) for row in self.rows(first, end))

    def run_of(self, indices: Sequence[int]) -> list[Record]:
        """The records with these ascending indices, up to the first that is not there yet."""
        query, run = "SELECT * FROM records WHERE position >= ? ORDER BY position", []
        with self._guarded(), closing(self._database.cursor()) as cursor:
            rows = cursor.execute(query, (indices[0],)) if indices else ()
            for index, row in zip(indices, rows, strict=False):
                if row[0] != index:
                    break
                _require(is_intact(row), "a record is not as it was written")
                run.append(to_record(*row[:7]))
        return run

    def rows(self, first: int = 0, end: int = _BEYOND, at_once: int = 500) -> Iterator[SqlRow]:
        """In input order, a few at a time, so that a running job is never kept from writing."""
        query = f"SELECT * FROM records {_IN_RANGE} ORDER BY position LIMIT {at_once}"
        last, missing = first - 1, len(self) if (first, end) == (0, _BEYOND) else 0
        with self._guarded():
            while rows := self._database.execute(query, (last + 1, end)).fetchall():
                for row in rows:
                    sound = is_intact(row) if self.has_checksums else plausible_record(row)
                    _require(sound and row[0] > last, "a record is not as it was written")
                    last, missing = row[0], missing - 1
                    yield row[:7]
            _require(missing <= 0, "records are missing")

    def _one(self, query: str) -> Any:
        return self._database.execute(query).fetchall()[0][0]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with writing(self.path):
            try:
                yield
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                # The second comes of SQLite quoting a broken schema in its message.
                code = getattr(error, "sqlite_errorcode", None)
                if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                    raise  # the disk, a lock or a permission
                cause = "SQLite cannot read it" if code or isinstance(error, ValueError) else error
                raise DamagedJournal(
                    f"{self.path} is damaged ({cause}); run the job's command again to mend it"
                ) from None


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise sqlite3.DatabaseError(fault)


def remove_journal(path: Path) -> None:
    # SQLite's own file first: left behind, it could be rolled into a later journal.
    for file in (rollback_path(path), path):
        file.unlink(missing_ok=True)


def rollback_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")
