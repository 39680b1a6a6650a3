"""ASE's databases, in SQLite, JSON or LMDB, streamed in and out."""

import importlib.util
import io
import os
import sqlite3
import warnings
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.data import chemical_symbols
from ase.db.core import now, parse_selection, reserved_keys, str_represents, word
from ase.db.jsondb import JSONDatabase
from ase.db.row import AtomsRow, atoms2dict
from ase.db.sqlite import SQLite3Database
from ase.io.jsonio import encode

from autobatch.core.errors import InputError, SettingsError, one_line
from autobatch.core.keys import add_keys, set_state
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import FMAX
from autobatch.core.results import Record
from autobatch.core.structures import MOLBLOCK, Structure
from autobatch.io.atoms import STORED_ARRAYS, as_read, take_unstored, to_atoms
from autobatch.io.files.text import read_json_text
from autobatch.io.formats.structure_file import Keys, StructureFile
from autobatch.io.keys.conventions import interpret
from autobatch.io.keys.values import (
    escaped_for_ase,
    is_unicode,
    joined,
    plain,
    take_unfit,
    unescape,
)

PAGE = 1000
"""SQLite is read in pages of rows, as ASE's `select` would load them all before it yields one."""
_ALONE = {"use_lock_file": False, "serial": True}
"""ASE's lock file would outlive a killed writer."""
_BEYOND_GEOMETRY = frozenset([*STORED_ARRAYS, *all_properties])


class _ReadOnly(SQLite3Database):
    _allow_reading_old_format = True

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{Path(self.filename).resolve().as_uri()}?mode=ro", uri=True)

    def _get_external_table_names(self) -> list[str]:
        return self.external_tables  # ASE would ask SQLite again for every row

    @cached_property
    def external_tables(self) -> list[str]:
        return list(super()._get_external_table_names())


@dataclass(frozen=True)
class DatabaseFile(StructureFile):
    query: str | None = None

    def select(self, query: str) -> Self:
        return replace(self, query=query)

    def read(self) -> Iterator[Structure]:
        with self._reading() as database:
            tables = getattr(database, "external_tables", [])
            for index, row in _selected(database, self.query):
                try:
                    structure = _structure(index, row, tables)
                except Exception as error:
                    raise self._unreadable(f"row {row.id}", error) from error
                yield structure

    def read_keys(self) -> Iterator[Keys]:
        with self._reading() as database:
            for row in _rows(database, columns=["id", "key_value_pairs"], include_data=False):
                yield row.key_value_pairs

    def read_metadata(self) -> Keys:
        with self._reading() as database:
            return dict(database.metadata or {})

    @abstractmethod
    def _open(self) -> AbstractContextManager[Any]: ...

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            with self._open() as database:
                yield database
        except (InputError, SettingsError):
            raise
        except Exception as error:
            raise self._unreadable("the database", error) from error


class SqliteFile(DatabaseFile):
    @contextmanager
    def _open(self) -> Iterator[Any]:
        with _ReadOnly(str(self.path), **_ALONE) as database:
            tables = database.connection.execute("SELECT name FROM sqlite_master").fetchall()
            if ("systems",) not in tables:
                raise InputError(f"{self.path}: this SQLite file is not an ASE database")
            yield database

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        with SQLite3Database(str(self.path), **_ALONE) as database:
            # The file is moved into place only when complete, so it needs no journal of its own.
            database.connection.execute("PRAGMA journal_mode = OFF")
            database.connection.execute("PRAGMA synchronous = OFF")
            _fill(database, records, job, metadata)


class JsonFile(DatabaseFile):
    def _open(self) -> Any:
        return JSONDatabase(io.StringIO(read_json_text(self.path)), **_ALONE)

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        """ASE's own writer reads and rewrites the whole file for every row."""
        count = 0
        with self.path.open("w", encoding="utf-8") as file:
            file.write("{")
            for count, record in enumerate(records, start=1):
                atoms, keys, data = _row(record, job)
                row = atoms2dict(atoms) | {"key_value_pairs": keys, "data": data}
                row["cell"], row["pbc"] = np.asarray(atoms.cell), atoms.pbc
                file.write(f'"{count}": {encode(row)},\n')
            ending = {"metadata": metadata, "ids": list(range(1, count + 1)), "nextid": count + 1}
            file.write(encode(ending)[1:] + "\n")


class LmdbFile(DatabaseFile):
    def require_library(self) -> None:
        if importlib.util.find_spec("ase_db_backends") is None:
            raise InputError(
                f"{self.path}: this format needs the aselmdb extra: pip install ase-db-backends"
            )

    def _open(self, readonly: bool = True) -> Any:
        self.require_library()
        base = importlib.import_module("ase_db_backends.aselmdb").LMDBDatabase
        # Its finaliser would try a file that failed to open once more, and print the traceback.
        quiet = type(base.__name__, (base,), {"__del__": lambda self: None})
        return quiet(self.path, readonly=readonly, **_ALONE)

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        self.require_library()
        try:
            with self._open(readonly=False) as database:
                database.ids = deque(maxlen=1)  # it searches this list at every row
                _fill(database, records, job, metadata)
        except importlib.import_module("lmdb").Error as error:
            raise OSError(str(error)) from error
        finally:
            self.path.with_name(f"{self.path.name}-lock").unlink(missing_ok=True)


def _rows(database: Any, query: str | None = None, **options: Any) -> Iterator[Any]:
    if not isinstance(database, SQLite3Database):
        yield from database.select(query, **options)
        return
    terms, last = [term.strip() for term in query.split(",")] if query else [], 0
    # Each page has both ends, since ASE's way of sorting makes SQLite read all that matches.
    ending = "SELECT max(id) FROM (SELECT id FROM systems WHERE id > ? ORDER BY id LIMIT ?)"
    while end := database.connection.execute(ending, (last, PAGE)).fetchall()[0][0]:
        page = [*terms, ("id", ">", last), ("id", "<=", end)]
        yield from list(database.select(page, sort="id", **options))
        last = end


def _selected(database: Any, query: str | None) -> Iterator[tuple[int, Any]]:
    """Yield the rows that match, each with its position among all rows."""
    if query is None:
        return enumerate(_rows(database))
    try:
        parse_selection(query)
    except (ValueError, KeyError, IndexError) as error:
        raise SettingsError(f"--select {query!r} is not an ASE query ({one_line(error)})") from None
    if isinstance(database, SQLite3Database):
        ids = [id for (id,) in database.connection.execute("SELECT id FROM systems ORDER BY id")]
    else:
        ids = getattr(database, "ids", None) or [row.id for row in _rows(database)]
    positions = enumerate(ids)  # both go in the same order
    return ((next(i for i, id in positions if id == row.id), row) for row in _rows(database, query))


def _structure(index: int, row: Any, tables: list[str]) -> Structure:
    numbers = np.asarray(row.numbers)
    if not ((numbers >= 0) & (numbers < len(chemical_symbols))).all():
        raise ValueError("an atomic number is not that of any element")
    data = joined(row.data)  # ASE reads the name `7` as a number
    data |= {name: row[name] for name in tables if row.get(name)}
    if _is_only_geometry(row):  # as most are, and an `Atoms` takes longer than all the rest
        geometry = numbers.astype(np.int64), row.positions.astype(float), row.cell.astype(float)
        unescape(info := row.key_value_pairs)
        return interpret(Structure(index, *geometry, row.pbc.astype(bool), info=info, data=data))
    atoms = row.toatoms()
    atoms.info = row.key_value_pairs
    return as_read(index, atoms, data)


def _is_only_geometry(row: Any) -> bool:
    arrays = row.positions, row.cell, row.pbc
    shapes = [array.shape for array in arrays if isinstance(array, np.ndarray)]
    is_regular = shapes == [(*np.shape(row.numbers), 3), (3, 3), (3,)]
    return is_regular and _BEYOND_GEOMETRY.isdisjoint(vars(row)) and not row.constraints


def _fill(database: Any, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
    database.metadata = metadata
    for record in records:
        with warnings.catch_warnings(action="ignore"):  # of keys such as CID
            atoms, keys, data = _row(record, job)
            database.write(_with_our_fmax(atoms), key_value_pairs=keys, data=data)


def _with_our_fmax(atoms: Atoms) -> Any:
    """ASE would project the forces for the column `fmax`, and raises on rigid rings."""
    if not atoms.constraints or atoms.calc is None:
        return atoms
    row = AtomsRow(atoms)
    row.ctime, row.user = now(), os.getenv("USER")
    row._constrained_forces = np.array([[atoms.info[FMAX], 0, 0]])
    return row


def _row(record: Record, job: Provenance) -> tuple[Atoms, Keys, Keys]:
    structure, atoms = record.structure, to_atoms(record, job)
    if structure.charge is not None:
        # ASE accepts a key `charge` and reads it back as 0.
        set_state(atoms.info, "total_charge", atoms.info.pop("charge"))
    keys, data = plain(atoms.info), plain(structure.data)
    refused = take_unfit(keys, lambda name, value: _can_be_key(name) and _can_be_value(value))
    add_keys(data, refused, lambda name, _: name == MOLBLOCK)
    add_keys(data, plain(take_unstored(atoms)))
    return atoms, keys | escaped_for_ase(data), data


@lru_cache(maxsize=1024)
def _can_be_key(name: str) -> bool:
    """ASE refuses some names, and a row's own attributes would hide others when it is read."""
    taken = name in {*reserved_keys, *STORED_ARRAYS, "external_tables"} or hasattr(AtomsRow, name)
    return bool(word.fullmatch(name)) and not taken and not name.startswith("_")


def _can_be_value(value: Any) -> bool:
    if isinstance(value, str):
        typed = any(str_represents(value, kind) for kind in (bool, int, float))
        return not typed and is_unicode(value)
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e300)
