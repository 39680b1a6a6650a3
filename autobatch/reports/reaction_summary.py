"""The table that `relax reaction --summary` writes: one row for each equation."""

import csv
from collections.abc import Iterable
from pathlib import Path

from autobatch.ensemble.reactions import Reaction
from autobatch.io.files.atomic import replacing
from autobatch.reports.csv_summary import inert

HEADING = (
    "equation,dE_kcal_mol,dH_kcal_mol,dS_cal_mol_K,dG_kcal_mol,K,temperature_K,"
    "standard_state,model,frequencies_model,reason\r\n"
)


def is_reaction_summary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(HEADING)) == HEADING.encode()


def write_reaction_summary(path: Path, rows: Iterable[Reaction | tuple[str, str]]) -> None:
    """A row that is no reaction is an equation and the reason why it was refused."""
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.write(HEADING)
        for row in rows:
            cells = _cells(row) if isinstance(row, Reaction) else [row[0], *[None] * 9, row[1]]
            csv.writer(file, quoting=csv.QUOTE_STRINGS).writerow(map(inert, cells))


def _cells(reaction: Reaction) -> list[object]:
    first, start = reaction.species[0].ensemble, [reaction.equation, round(reaction.energy, 6)]
    if not reaction.has_gibbs:
        return [*start, *[None] * 6, first.level, None, None]
    thermal = [round(each, 6) for each in (reaction.enthalpy, reaction.entropy, reaction.gibbs)]
    conditions = reaction.temperature, reaction.standard_state, first.level
    return [*start, *thermal, reaction.constant, *conditions, first.frequencies_model, None]
