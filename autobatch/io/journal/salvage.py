"""What can still be read of a damaged journal, and a fresh journal to put in its place."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from autobatch.core.provenance import Provenance
from autobatch.io.files.atomic import replacing
from autobatch.io.journal import DamagedJournal, Journal, connect, guarded, rollback_path
from autobatch.io.journal.rows import Row, SqlRow, decode, is_intact


@contextmanager
def fresh_journal(path: Path, facts: dict[str, Any]) -> Iterator[Journal]:
    """A journal to fill, which then replaces the one at `path` in one step."""
    with replacing(path) as partial:
        with closing(Journal(partial)) as fresh:
            fresh.note(**facts)
            yield fresh
        rollback_path(path).unlink(missing_ok=True)


class Salvage:
    """The facts and rows that SQLite can reach and whose checksums hold."""

    def __init__(self, path: Path, is_damaged: bool = True) -> None:
        self.path, self.is_damaged = path, is_damaged
        self._facts: dict[str, Any] = {}
        for row in self._intact("job", columns=2):
            with suppress(AttributeError, ValueError):
                self._facts[row[0].decode()] = decode(row[1])
        self.job = Provenance.parse(self["job"], path)

    def __getitem__(self, name: str) -> Any:
        return self._facts.get(name)

    def rows(self) -> Iterator[Row]:
        return map(Row._make, self._intact("records", len(Row._fields)))

    def rebuild(self, facts: dict[str, Any]) -> str | None:
        """Replace the journal by one with its sound rows. Return a warning if it was damaged."""
        with fresh_journal(self.path, facts | {"job": self["job"]}) as fresh:
            fresh.add_rows(self.rows(), skip_repeats=True)
            fresh.discard_incomplete()
            kept = len(fresh)
        if not self.is_damaged:
            return None
        lost = "the rest" if self["records"] is None else f"{max(self['records'] - kept, 0):,}"
        return f"{self.path} was damaged. Records kept: {kept:,}; to be redone: {lost}"

    def _intact(self, table: str, columns: int) -> Iterator[SqlRow]:
        for row in self._reachable(table):
            if len(row) == columns + 1 and is_intact(row):
                yield row[:-1]
            else:
                self.is_damaged = True

    def _reachable(self, table: str) -> Iterator[SqlRow]:
        """Read row by row, and jump ever further to get past a broken page."""
        query = f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
        due, jump = 0, 1
        with closing(connect(self.path)) as database:
            database.execute("PRAGMA writable_schema = ON")  # or a file that is cut is refused
            while due < 2**62:
                try:
                    with guarded(self.path):
                        found = database.execute(query, (due,)).fetchall()
                except DamagedJournal:
                    found = [(-1,)]
                if not found:
                    return
                if isinstance(rowid := found[0][0], int) and rowid >= due:
                    due, jump = rowid + 1, 1
                    yield found[0][1:]
                else:
                    due, jump, self.is_damaged = due + jump, jump + 1 + jump // 4, True
