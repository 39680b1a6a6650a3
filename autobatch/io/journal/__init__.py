"""Finished records, kept in SQLite beside the output until the output is complete.

Each row is a whole record, so finished work can be exported whatever becomes of the input.
Whatever is read is checked first: a journal gives what was written, or raises `DamagedJournal`.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from autobatch.core.errors import OutputError
from autobatch.core.provenance import Provenance, require_known_format
from autobatch.core.results import Record
from autobatch.io.files.atomic import writing
from autobatch.io.journal.keys import RESULTS, StartKey, StudyKey
from autobatch.io.journal.rows import (
    Finished,
    Row,
    SqlRow,
    decode,
    encode,
    finished_in,
    is_intact,
    result_rows,
    to_record,
    to_row,
    with_checksum,
)

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"RLAX")
PAGE_SIZE = 16384
_HEADER = b"SQLite format 3\0" + PAGE_SIZE.to_bytes(2) + b"\1\1\0"
"""The last three say: writable, not WAL, no reserved bytes. SQLite trusts other values there."""
_TABLES = """
CREATE TABLE job (name TEXT PRIMARY KEY, value TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE records (
    position INTEGER, study INTEGER, round INTEGER, start INTEGER, mark INTEGER, digest TEXT,
    status TEXT, evaluations INTEGER, details TEXT, numbers BLOB, positions BLOB, forces BLOB,
    checksum INTEGER NOT NULL, UNIQUE (position, study, round, start)
);
"""
_BEGIN = f"""
PRAGMA page_size = {PAGE_SIZE};
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
{_TABLES}
"""
_TEXT = "CAST(? AS TEXT)"
_ADD_FACT = f"REPLACE INTO job VALUES ({_TEXT}, {_TEXT}, ?)"
_ADD_ROW = f"INSERT INTO records VALUES (?, ?, ?, ?, ?, {_TEXT}, {_TEXT}, ?, {_TEXT}, ?, ?, ?, ?)"
_KEY = "position, study, round, start"
_OF_STUDY = "position = ? AND study = ?"


class DamagedJournal(OutputError):
    def __str__(self) -> str:
        path, cause = self.args
        return f"{path} is damaged ({cause}); run the job's command again to mend it"


class Journal:
    def __init__(self, path: Path, create: bool = True) -> None:
        """Only the run that holds the output's lock may create its journal."""
        self.path, self._database = path, connect(path, create)
        try:
            with guarded(path):
                self._prepare(create)
        except OutputError:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        is_empty = self._query("PRAGMA page_count") == [(0,)]
        self.begun = create or not is_empty
        if not is_empty:
            require_whole_file(self._database, self.path)
            schema = self._query("SELECT sql FROM sqlite_master WHERE type = 'table'")
            found = b" ".join(b"%s;" % sql for (sql,) in schema if isinstance(sql, bytes))
            self._require(found.split() == _TABLES.encode().split(), "its tables are broken")
            self._require(self._query("PRAGMA user_version") == [(FORMAT,)], "its header is broken")
        elif create:
            with self._database:
                self._database.executescript(_BEGIN)
                self._note(records=0)

    def close(self) -> None:
        self._database.close()

    def verify(self) -> None:
        self._require(self._query("PRAGMA integrity_check(1)") == [(b"ok",)], "a page is broken")
        self._require(sum(1 for _ in self.rows()) == len(self), "it has miscounted its records")
        _ = self.job, self["seconds_left"], self["reviewed"]

    def __len__(self) -> int:
        self._require((count := self["records"]) is not None, "its count of records is missing")
        return int(count)

    def count_inputs(self) -> int:
        return int(self._query("SELECT count(DISTINCT position) FROM records")[0][0])

    def __getitem__(self, name: str) -> Any:
        """Return a fact about the job; None if it has not been noted."""
        for row in self._query("SELECT * FROM job WHERE name = ?", name):
            is_sound = row[0] == name.encode() and is_intact(row)
            self._require(is_sound, f"its note of {name!r} is not as it was written")
            return decode(row[1])
        return None

    def note(self, **facts: Any) -> None:
        with guarded(self.path), self._database:
            self._note(**facts)

    def _note(self, **facts: Any) -> None:
        rows = [with_checksum((name.encode(), encode(value))) for name, value in facts.items()]
        self._database.executemany(_ADD_FACT, rows)

    @property
    def job(self) -> Provenance | None:
        """Whose work it holds; None until that has been noted."""
        if not self.begun:
            return None
        count = len(self)  # first, since a running job notes its facts before any record
        if (text := self["job"]) is None:
            self._require(not count, "it names no job")
            return None
        self._require(None not in (self["input"], self["metadata"]), "its job is garbled")
        return Provenance.parse(text, self.path)

    def add(self, records: Iterable[tuple[StartKey, Record]]) -> None:
        self.add_rows(to_row(key, record) for key, record in records)

    def add_rows(self, rows: Iterable[Row], skip_repeats: bool = False) -> None:
        with guarded(self.path), self._database:
            self._insert(rows, f"{_ADD_ROW} ON CONFLICT DO NOTHING" if skip_repeats else _ADD_ROW)

    def conclude(self, study: StudyKey, results: list[Record]) -> None:
        """Put a study's results in place of its starts, in one step."""
        with guarded(self.path), self._database:
            self._delete(_OF_STUDY, [(study.position, study.number)])
            self._insert(result_rows(study, results))

    def discard(self, studies: Iterable[StudyKey]) -> None:
        with guarded(self.path), self._database:
            self._delete(_OF_STUDY, ((study.position, study.number) for study in studies))

    def discard_incomplete(self) -> None:
        """Delete the results of the studies that damage has robbed of some."""
        studies = f"SELECT position, study FROM records WHERE round = {RESULTS} GROUP BY 1, 2"
        with guarded(self.path), self._database:
            self._delete(f"(position, study) IN ({studies} HAVING count(*) != max(mark))", [()])

    def _insert(self, rows: Iterable[Row], statement: str = _ADD_ROW) -> None:
        added = self._database.executemany(statement, map(with_checksum, rows)).rowcount
        self._note(records=len(self) + added)

    def _delete(self, condition: str, values: Iterable[SqlRow]) -> None:
        gone = self._database.executemany(f"DELETE FROM records WHERE {condition}", values).rowcount
        self._note(records=len(self) - gone)

    def is_concluded(self, study: StudyKey) -> bool:
        return bool(self._round(study, RESULTS))

    def round(self, study: StudyKey, number: int, mark: int) -> dict[int, Record]:
        """The finished starts of a round. If it was stored with other starts, as another release
        may propose them, it is dropped with the rounds that follow it."""
        rows = self._round(study, number)
        if all(row.mark == mark for row in rows):
            return {row.start: to_record(row) for row in rows}
        with guarded(self.path), self._database:
            self._delete(f"{_OF_STUDY} AND round >= ?", [(study.position, study.number, number)])
        return {}

    def _round(self, study: StudyKey, number: int) -> list[Row]:
        key = study.position, study.number, number
        rows = self._select(f"{_OF_STUDY} AND round = ?", *key)
        self._require(all(row[:3] == key for row in rows), "its index is broken")
        return rows

    def results_of(self, position: int) -> Iterator[Finished]:
        return finished_in(self._select("position = ?", position))

    def results_at(self, positions: Sequence[int]) -> list[Finished]:
        """The relaxed structures at these ascending positions, up to the first that is missing."""
        query = f"SELECT * FROM records WHERE position >= ? ORDER BY {_KEY}"
        found = []
        with guarded(self.path), closing(self._database.cursor()) as cursor:
            rows = cursor.execute(query, (positions[0],)) if positions else ()
            for position, row in zip(positions, rows, strict=False):
                if row[0] != position:
                    break
                found.append(self._checked(row))
        return list(finished_in(found))

    def rows(self) -> Iterator[Row]:
        """All rows in order, a few at a time, so that a running job is never kept from writing."""
        last, count, seen = (-1, 0, 0, 0), len(self), 0
        while rows := self._select(f"({_KEY}) > (?, ?, ?, ?)", *last, limit=500):
            for row in rows:
                self._require(row[:4] > last, "its index is broken")
                last, seen = row[:4], seen + 1
                yield row
        # A running job adds rows meanwhile, and replaces a study's starts by fewer results.
        self._require(seen >= count or len(self) != count, "records are missing")

    def _select(self, condition: str, *values: int, limit: int = -1) -> list[Row]:
        query = f"SELECT * FROM records WHERE {condition} ORDER BY {_KEY} LIMIT {limit}"
        return list(map(self._checked, self._query(query, *values)))

    def _query(self, query: str, *values: object) -> list[SqlRow]:
        with guarded(self.path):
            return self._database.execute(query, values).fetchall()

    def _checked(self, row: SqlRow) -> Row:
        self._require(is_intact(row), "a record is not as it was written")
        return Row(*row[:-1])

    def _require(self, condition: object, fault: str) -> None:
        if not condition:
            raise DamagedJournal(self.path, fault)


def connect(path: Path, create: bool = False) -> sqlite3.Connection:
    """SQLite's default rollback mode works on the network file systems where WAL does not."""
    address = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
    with writing(path):
        database = sqlite3.connect(address, timeout=60, uri=True)
    database.text_factory = bytes
    return database


def format_of(path: Path) -> int | None:
    """The version that a journal's header states; None if it has none. A newer one is refused."""
    with writing(path), path.open("rb") as file:
        header = file.read(72)
    if int.from_bytes(header[68:]) != APPLICATION_ID:
        return None
    require_known_format(version := int.from_bytes(header[60:64]), FORMAT, path)
    return version


def require_whole_file(database: sqlite3.Connection, path: Path) -> None:
    """SQLite takes the missing part of a last page for zeros."""
    with path.open("rb") as file:
        if file.read(len(_HEADER)) != _HEADER:
            raise DamagedJournal(path, "its header is broken")
    with database:  # so that a running job cannot commit in between
        database.execute("BEGIN")
        [(pages,)] = database.execute("PRAGMA page_count")
        if pages * PAGE_SIZE > path.stat().st_size:
            raise DamagedJournal(path, "it is cut short")


@contextmanager
def guarded(path: Path) -> Iterator[None]:
    """Raise `DamagedJournal` for what is wrong inside the file, and `OutputError` for the disk."""
    with writing(path):
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # The second comes of SQLite quoting a broken schema in its message.
            code = getattr(error, "sqlite_errorcode", None)
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise  # the disk, a lock or a permission
            raise DamagedJournal(path, "SQLite cannot read it") from None


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


def rollback_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def remove_journal(path: Path) -> None:
    # SQLite's own file first: left behind, it could be rolled into a later journal.
    for file in (rollback_path(path), path):
        file.unlink(missing_ok=True)
