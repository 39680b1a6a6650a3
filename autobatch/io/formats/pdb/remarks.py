"""What a PDB file has no place for, as JSON in the REMARK records of each model."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from autobatch.io.keys.values import as_array, as_json

PREFIX = "REMARK 990 "
KEY, ARRAY, CELL, CONTINUED = "KEY ", "ARRAY ", "CELL ", "+"
_WIDTH = 80 - len(PREFIX) - len(CONTINUED)

type Tables = dict[str, dict[str, Any]]
"""By `KEY`, `ARRAY` and `CELL`."""


def is_ours(line: str) -> bool:
    return line.startswith(PREFIX) and line[len(PREFIX) :].startswith((KEY, ARRAY, CELL, CONTINUED))


def format_remarks(tables: Tables) -> Iterator[str]:
    for kind, table in tables.items():
        for name, value in table.items():
            text = kind + as_json({name: value}).removeprefix("_JSON ")[1:-1]
            for start in range(0, len(text), _WIDTH):
                yield PREFIX + CONTINUED * bool(start) + text[start : start + _WIDTH]


def parse_remarks(lines: Iterable[str]) -> Tables:
    entries: list[list[str]] = []
    for line in lines:
        text = line.removeprefix(PREFIX)
        if not (text.startswith(CONTINUED) and entries):
            entries.append([])
        # A line may have lost the spaces at its end.
        entries[-1].append(text.removeprefix(CONTINUED).ljust(_WIDTH))
    tables: Tables = {KEY: {}, ARRAY: {}, CELL: {}}
    for entry in entries:
        kind, _, text = "".join(entry).partition(" ")
        try:
            tables[kind + " "] |= {k: as_array(v) for k, v in json.loads(f"{{{text}}}").items()}
        except (KeyError, ValueError, RecursionError):
            raise ValueError(f"the remark {entry[0].strip()[:40]!r} is damaged") from None
    return tables
