"""ASE's SQLite databases, streamed in and out."""

import sqlite3
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.db.core import reserved_keys, str_represents, word
from ase.db.row import AtomsRow
from ase.db.sqlite import SQLite3Database

from autobatch.errors import InputError, one_line
from autobatch.io.atoms import from_atoms, to_atoms
from autobatch.provenance import Provenance
from autobatch.results import Record
from autobatch.structures import Structure

PAGE = 1000
"""Rows fetched at once. ASE's `select` would load them all before it yields the first."""

_STORED_ARRAYS = ("initial_magmoms", "initial_charges", "masses", "momenta", "tags")


class _ReadOnly(SQLite3Database):
    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{Path(self.filename).resolve().as_uri()}?mode=ro", uri=True)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with _ReadOnly(str(path), use_lock_file=False, serial=True) as database:
        tables = database.connection.execute("SELECT name FROM sqlite_master").fetchall()
        if ("systems",) not in tables:
            raise InputError(f"{path}: this SQLite file is not an ASE database")
        yield database


def _rows(database: Any, **options: Any) -> Iterator[Any]:
    last = 0
    while page := list(database.select([("id", ">", last)], sort="id", limit=PAGE, **options)):
        yield from page
        last = page[-1].id


def read_database(path: Path) -> Iterator[Structure]:
    place = str(path)
    try:
        with _opened(path) as database:
            tables = database._get_external_table_names()
            for index, row in enumerate(_rows(database)):
                place = f"{path}: row {row.id}"
                if not ((row.numbers >= 0) & (row.numbers < len(chemical_symbols))).all():
                    raise InputError(f"{place}: an atomic number is not that of any element")
                atoms = row.toatoms()
                atoms.info = row.key_value_pairs
                data = dict(row.data) | {name: row[name] for name in tables if row.get(name)}
                yield from_atoms(index, atoms, data)
                place = f"{path}: after row {row.id}"
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{place}: the database cannot be read ({one_line(error)})") from error


def read_database_keys(path: Path) -> Iterator[dict[str, Any]]:
    with _opened(path) as database:
        for row in _rows(database, columns=["id", "key_value_pairs"], include_data=False):
            yield row.key_value_pairs


def read_metadata(path: Path) -> dict[str, Any]:
    with _opened(path) as database:
        return dict(database.metadata)


def write_database(
    path: Path, records: Iterable[Record], job: Provenance, metadata: dict[str, Any]
) -> None:
    # ASE's lock file would outlive a killed writer, and it warns of keys such as `CID`.
    database = SQLite3Database(str(path), use_lock_file=False, serial=True)
    with warnings.catch_warnings(action="ignore"), database:
        # The file is moved into place only when complete, so it needs no journal of its own.
        database.connection.execute("PRAGMA journal_mode = OFF")
        database.connection.execute("PRAGMA synchronous = OFF")
        database.metadata = metadata
        for record in records:
            _write_row(database, record, job)


def _write_row(database: Any, record: Record, job: Provenance) -> None:
    structure, atoms = record.structure, to_atoms(record, job)
    keys, data = {}, dict(structure.data)
    if structure.charge is not None:
        # ASE accepts a key `charge` and reads it back as 0.
        atoms.info["total_charge"] = atoms.info.pop("charge")
    extras = {name: a for name, a in structure.arrays.items() if not _is_stored(name, a)}
    for name in extras:
        del atoms.arrays[name]
    for name, value in [*atoms.info.items(), *extras.items()]:
        if _can_be_key(name) and _can_be_value(value):
            keys[name] = value.item() if isinstance(value, np.generic) else value
        else:
            text = isinstance(value, np.ndarray) and value.dtype.kind in "UO"
            data[f"input_{name}" if name in data else name] = value.tolist() if text else value
    database.write(atoms, key_value_pairs=keys, data=data)


def _is_stored(name: str, values: np.ndarray) -> bool:
    """Whether ASE has a column for this array. It drops the others."""
    shape = (3,) if name == "momenta" else ()
    kinds = "i" if name == "tags" else "if"
    return name in _STORED_ARRAYS and values.shape[1:] == shape and values.dtype.kind in kinds


@lru_cache(maxsize=1024)
def _can_be_key(name: str) -> bool:
    """ASE refuses some names, and a row's own attributes would hide others when it is read."""
    taken = name in reserved_keys or hasattr(AtomsRow, name) or name == "external_tables"
    return bool(word.match(name)) and not taken and not name.startswith("_")


def _can_be_value(value: Any) -> bool:
    if isinstance(value, str):
        return not any(str_represents(value, kind) for kind in (bool, int, float))
    return isinstance(value, Real | np.bool_)
