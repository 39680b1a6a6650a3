"""Transition states on the terminal: a row for each reaction."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from autobatch.core import result_keys as key
from autobatch.core.errors import ordinal

from .terminal import figures, note, say_what_is_cut, show_table, stdout, texts

if TYPE_CHECKING:
    from autobatch.core.results import Record

MAX_PRINTED_REACTIONS = 50
_COLUMNS = {
    key.LOWEST_FREQUENCY: ("cm⁻¹", lambda value: f"{-value:.0f}i" if value < 0 else ""),
    key.BARRIER: ("Barrier", "{:.2f}".format),
    key.REVERSE_BARRIER: ("Reverse", "{:.2f}".format),
    key.GIBBS_BARRIER: ("ΔG‡", "{:.2f}".format),
    key.RATE: ("k, 1/s", "{:.1e}".format),
}


def show_barriers(results: Iterable["Record"], count: int) -> None:
    from autobatch.chem.names import name_of
    from autobatch.ensemble.barriers import RATE_ASSUMES

    records = list(islice(results, MAX_PRINTED_REACTIONS))
    keys = [record.outcome.keys for record in records]
    names = [name_of(structure) or ordinal(structure.index + 1) for structure, _ in records]
    numbers = [
        figures(heading, [shown(own[name]) if name in own else "" for own in keys])
        for name, (heading, shown) in _COLUMNS.items()
        if any(name in own for own in keys)
    ]
    first = texts("Name", names, 16)
    room = stdout.width - sum((column.width or 0) + 2 for column, _ in [first, *numbers])
    show_table([first, texts("Joins", list(map(_joins, records)), max(room, 12)), *numbers])
    say_what_is_cut(count, len(records))
    if any(key.BARRIER in own for own in keys):
        note("Barriers: kcal/mol above the first minimum, and in reverse above the second.")
    for own in islice((own for own in keys if key.RATE in own), 1):
        note(f"At {own[key.TEMPERATURE]:g} K. {RATE_ASSUMES}")


def _joins(record: "Record") -> str:
    status, keys = record.outcome.status, record.outcome.keys
    parts = [] if status.is_success else [status.value]
    if key.REACTANT_SMILES in keys:
        parts.append(f"{keys[key.REACTANT_SMILES]} → {keys.get(key.PRODUCT_SMILES)}")
    return ": ".join(parts)
