"""A fresh journal from the sound records of one that is damaged, or that has no checksums."""

from array import array
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from autobatch.core.provenance import FORMAT
from autobatch.core.results import Record
from autobatch.core.structures import Structure
from autobatch.io.files.atomic import replacing, writing
from autobatch.io.journal import PAGE_SIZE, Journal, rollback_path
from autobatch.io.journal.pages import scan_rows
from autobatch.io.journal.plausibility import matches_input, plausible_record
from autobatch.io.journal.rows import SqlRow, is_intact, named_job, read_fact, with_checksum


class Salvage:
    """Changes nothing until `rebuild`."""

    def __init__(self, path: Path, damaged: bool) -> None:
        self.path, self._damaged = path, damaged
        self._facts: dict[str, Any] = {}
        self._has_checksums, self._broken = False, 0
        self._claims = array("q")  # the index and checksum of each unchecked row
        with writing(path):
            self._read_facts()
        text = self._facts.get("job", "")
        version = text.partition(";")[0]
        self.job = named_job(text)
        self.is_newer = version.isdecimal() and int(version) > FORMAT

    def _read_facts(self) -> None:
        for _, values in filter(None, scan_rows(self.path, PAGE_SIZE)):
            if len(values) in (2, 3) and values[0] in (b"job", b"records"):
                self._has_checksums |= len(values) == 3
                with suppress(ValueError):
                    name = values[0].decode()
                    self._facts[name] = read_fact(name, tuple(values))

    def rebuild(self, facts: dict[str, Any], structures: Iterator[Structure]) -> str | None:
        """Replace the journal in one step. Returns a warning if it was damaged."""
        with replacing(self.path) as partial:
            rollback_path(partial).unlink(missing_ok=True)
            with closing(Journal(partial)) as fresh:
                fresh.note(job=self._facts["job"], **facts)
                fresh.add_rows(self._rows(), skip_repeats=True)
                if not self._has_checksums:
                    unsound = {*_unsound(fresh.records(), structures), *self._contested()}
                    fresh.discard(unsound)
                    self._broken += len(unsound)
                kept = len(fresh)
            rollback_path(self.path).unlink(missing_ok=True)
        return self._warning(kept) if self._damaged or self._broken else None

    def _rows(self) -> Iterator[SqlRow]:
        for found in scan_rows(self.path, PAGE_SIZE):
            if found is not None and len(found[1]) in (2, 3):
                continue  # a fact
            # SQLite stores the row's id in place of its first value.
            row = () if found is None else (found[0], *found[1][1:])
            if self._has_checksums and len(row) == 8 and is_intact(row):
                yield row
            elif not self._has_checksums and plausible_record(row):
                row = with_checksum(row)
                self._claims.extend((row[0], row[-1]))
                yield row
            else:
                self._broken += 1

    def _contested(self) -> list[int]:
        """Indices that different rows claim. Which of them is damaged cannot be told."""
        indices = np.unique(np.reshape(self._claims, (-1, 2)), axis=0)[:, 0]
        return list(indices[1:][indices[1:] == indices[:-1]].tolist())

    def _warning(self, kept: int) -> str:
        if "records" in self._facts:
            lost = f"{max(self._facts['records'] - kept, 0):,}"
        else:
            lost = f"{self._broken:,}" + ", and any that left no trace" * self._damaged
        return f"{self.path} was damaged. Records kept: {kept:,}; to be redone: {lost}"


def _unsound(records: Iterator[Record], structures: Iterator[Structure]) -> Iterator[int]:
    """The indices of records that cannot have come from these structures. Both are in order."""
    given = next(structures, None)
    for record in records:
        while given is not None and given.index < record.structure.index:
            given = next(structures, None)
        if given is None or not matches_input(record, given):
            yield record.structure.index
