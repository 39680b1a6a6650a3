"""The table of a ranking's groups."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from .terminal import plural, say, stdout

if TYPE_CHECKING:
    from autobatch.ensemble.ranking import Group

MOST_GROUPS = 40
"""Shown for each model; the output and the summary have them all."""


def show_groups(groups: Sequence["Group"], key: str | None) -> None:
    levels = dict.fromkeys(group.level for group in groups)
    for level in levels:
        own = [group for group in groups if group.level == level]
        if len(levels) > 1:
            say(_printable(level), stdout)
        stdout.print(_table(own[:MOST_GROUPS], key or "Molecule"))
        if len(own) > MOST_GROUPS:
            say(f"and {len(own) - MOST_GROUPS:,} more; --summary lists them all", stdout)
    found, distinct, kept = (
        sum(getattr(group, name) for group in groups) for name in ("found", "distinct", "kept")
    )
    say(
        f"{plural(found, 'structure')} in {plural(len(groups), 'group')}: "
        f"{plural(found - distinct, 'duplicate')}, {distinct:,} distinct, {kept:,} kept",
        stdout,
    )


def _table(groups: Sequence["Group"], heading: str) -> Table:
    from autobatch.ensemble.names import with_state

    formulas = [with_state(group.formula, group.charge, group.spin) for group in groups]
    room = max(stdout.width - 45 - max(7, *map(len, formulas)), 16)
    lowest = min(max(6, *(len(group.lowest) for group in groups)), room * 2 // 5)
    table = Table(
        Column("Group", justify="right"),
        Column(heading, no_wrap=True, max_width=room - lowest),
        Column("Formula", no_wrap=True),
        *(Column(name, justify="right") for name in ("Found", "Distinct", "Kept")),
        Column("Lowest", no_wrap=True, max_width=lowest),
        Column("Gap, kcal/mol", justify="right", width=8),
        box=box.SIMPLE_HEAD if stdout.is_terminal else None,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for group, formula in zip(groups, formulas, strict=True):
        counts = (f"{count:,}" for count in (group.found, group.distinct, group.kept))
        gap = "" if group.gap is None else f"{group.gap:.2f}"
        label, name = _printable(group.label), _printable(group.lowest)
        # Conformers' names mostly differ in their ends.
        name = name if len(name) <= lowest else "…" + name[1 - lowest :]
        table.add_row(str(group.number), label, formula, *counts, name, gap)
    return table


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
