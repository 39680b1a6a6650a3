"""The table of a ranking's groups, and that of its conformers."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from autobatch.core.errors import plural

from .columns import Cells, figures, joined, texts
from .terminal import say, stdout

if TYPE_CHECKING:
    from autobatch.ensemble.criteria import RankingCriteria
    from autobatch.ensemble.free_energies import Ensemble
    from autobatch.ensemble.groups import ConformerGroup
    from autobatch.reports.energy_diagrams import EnergyLevel
    from autobatch.workflows.search import SearchedGroup

MOST_GROUPS = 40
"""Shown for each model; the output and the summary have them all."""
FEW_GROUPS, LOWEST = 4, 8
"""A search of so few stereoisomers lists so many conformers of each."""


def show_groups(groups: Sequence["ConformerGroup"], key: str | None) -> None:
    levels = dict.fromkeys(group.level for group in groups)
    for level in levels:
        own = [group for group in groups if group.level == level]
        if len(levels) > 1:
            say(level, stdout)
        stdout.print(_table(own[:MOST_GROUPS], key))
        if len(own) > MOST_GROUPS:
            say(f"and {len(own) - MOST_GROUPS:,} more; --summary lists them all", stdout)
    say(Text("Gap: kcal/mol from the lowest to the next.", "dim"), stdout)
    molecules = [(g.label, g.level, g.charge, g.spin) for g in groups if g.label != "periodic"]
    if key is None and len(set(molecules)) < len(molecules):
        note = "Groups with one SMILES are stereoisomers, such as at an axis, spiro atom or metal."
        say(Text(note, "dim"), stdout)


def show_searches(searched: Iterator["SearchedGroup"], criteria: "RankingCriteria") -> None:
    from autobatch.core.flags import OTHER_STEREOISOMERS, SEARCH_INCOMPLETE, STEREO_ENUMERATED
    from autobatch.ensemble.groups import percent_found

    if not (groups := list(islice(searched, MOST_GROUPS))):
        return
    gaps = [f"{g.conformers[1].energy:.2f}" if g.conformers[1:] else "" for g in groups]
    found = [
        f"{percent_found(group.completeness)}%{'!' if SEARCH_INCOMPLETE in group.flags else ' '}"
        for group in groups
    ]
    columns = [
        figures("Group", [str(group.number) for group in groups]),
        texts("Name", [g.formula if g.name == g.smiles else g.name for g in groups], 18),
        figures("Conformers", [f"{len(group.conformers):,}" for group in groups]),
        figures("Gap", gaps),
        figures("Found", found),
        figures("Evaluations", [f"{group.evaluations:,}" for group in groups]),
    ]
    if any(group.discarded for group in groups):
        columns.append(figures("Discarded", [f"{group.discarded:,}" for group in groups]))
    stdout.print(joined(_with_smiles(columns, [group.smiles for group in groups])))
    if next(searched, None):
        say("and more; --summary lists them all", stdout)
    say(
        Text(
            "Gap: kcal/mol from the lowest to the next. Found: estimated share of the population.",
            "dim",
        ),
        stdout,
    )
    notes = {
        SEARCH_INCOMPLETE: "! stopped short; repeat with --overwrite and a higher --effort.",
        STEREO_ENUMERATED: "Open configurations are enumerated, one of each mirror pair.",
        OTHER_STEREOISOMERS: "An axis allows more stereoisomers; give each as a 3D structure.",
    }
    for flag, note in notes.items():
        if any(flag in group.flags for group in groups):
            say(Text(note, "yellow"), stdout)
    if any(group.discarded for group in groups):
        say(Text("Discarded: starts that ended as another molecule.", "dim"), stdout)
    if len(groups) <= FEW_GROUPS:
        several = (group for group in groups if group.conformers[1:])
        show_conformers({g.number: g.conformers[:LOWEST] for g in several}, criteria, named=False)
    show_ensembles({group.number: group.conformers[0].ensemble for group in groups})


def show_conformers(
    by_group: dict[int, list["EnergyLevel"]], criteria: "RankingCriteria", named: bool = True
) -> None:
    if not (rows := [(group, each) for group, own in by_group.items() for each in own]):
        return
    columns = [
        figures("Group", [str(group) for group, _ in rows]),
        figures("Rank", [str(each.rank) for _, each in rows]),
        figures("kcal/mol", [f"{each.energy:.2f}" for _, each in rows]),
        figures("Degeneracy", [each.counts for _, each in rows]),
        figures("Population", [each.population for _, each in rows]),
        texts("Structure", [each.name or f"index {each.position}" for _, each in rows]),
    ]
    stdout.print()
    stdout.print(joined(columns if named else columns[:-1]))
    symmetry = "; symmetry is in G" if criteria.by_gibbs else " over symmetry number"
    note = f"Populations at {criteria.temperature:g} K. Degeneracy: mirror images{symmetry}."
    say(Text(note, "dim"), stdout)


def show_ensembles(by_group: dict[int, "Ensemble | None"]) -> None:
    rows = [(number, each) for number, each in islice(by_group.items(), MOST_GROUPS) if each]
    if not rows:
        return
    entropies = [f"{ensemble.entropy_in_calories:.2f}" for _, ensemble in rows]
    columns = [
        figures("Group", [str(number) for number, _ in rows]),
        figures("Ensemble G, eV", [f"{ensemble.gibbs:.4f}" for _, ensemble in rows]),
        figures("Conformational entropy, cal/(mol K)", entropies),
    ]
    stdout.print()
    stdout.print(joined(columns))
    state = f"{rows[0][1].temperature:g} K and 1 atm"
    say(Text(f"Ranked by G, the free energy of the ideal gas at {state}.", "dim"), stdout)


def show_totals(groups: Sequence["ConformerGroup"]) -> None:
    found, distinct, kept = (
        sum(getattr(group, name) for group in groups) for name in ("found", "distinct", "kept")
    )
    say(
        f"{plural(found, 'structure')} in {plural(len(groups), 'group')}: "
        f"{plural(found - distinct, 'duplicate')}, {distinct:,} distinct, {kept:,} kept",
        stdout,
    )


def _table(groups: Sequence["ConformerGroup"], key: str | None) -> Table:
    from autobatch.chem.names import with_state

    columns = [
        figures("Group", [str(group.number) for group in groups]),
        texts(
            "Formula",
            [with_state(g.formula, g.charge, 1 if g.mixed_spins else g.spin) for g in groups],
        ),
        figures("Found", [f"{group.found:,}" for group in groups]),
        figures("Distinct", [f"{group.distinct:,}" for group in groups]),
        figures("Kept", [f"{group.kept:,}" for group in groups]),
        figures("Gap", ["" if group.gap is None else f"{group.gap:.2f}" for group in groups]),
        texts("Lowest", [group.lowest for group in groups]),
    ]
    if all(group.kept == group.distinct for group in groups):
        del columns[4]
    labels = [group.label for group in groups]
    if key is not None:
        columns.insert(1, texts(key, labels))
    return joined(_with_smiles(columns, labels) if key is None else columns)


def _with_smiles(columns: list[Cells], smiles: list[str]) -> list[Cells]:
    """A SMILES takes the room that is left, which may be none."""
    room = stdout.width - sum((column.width or 0) + 2 for column, _ in columns) - 2
    return [*columns, texts("SMILES", smiles, room)] if room >= len("SMILES") else columns
