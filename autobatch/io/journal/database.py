"""A journal as a SQLite file: opening it, and telling damage from a fault of the disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autobatch.core.errors import OutputError
from autobatch.core.provenance import require_known_format
from autobatch.io.files.atomic import writing

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"RLAX")
PAGE_SIZE = 16384
_HEADER = b"SQLite format 3\0" + PAGE_SIZE.to_bytes(2) + b"\1\1\0"
"""The last three say: writable, not WAL, no reserved bytes. SQLite trusts other values there."""


class DamagedJournal(OutputError):
    def __str__(self) -> str:
        path, cause = self.args
        return f"{path} is damaged ({cause}); run the job's command again to mend it"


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
