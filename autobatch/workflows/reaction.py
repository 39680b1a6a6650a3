"""`relax reaction`: from equations and files of results to reaction energies."""

import difflib
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from autobatch.chem.names import name_of
from autobatch.core.errors import InputError
from autobatch.core.events import Done, Event, Notice
from autobatch.core.processes import QuickPickler
from autobatch.core.result_keys import SMILES
from autobatch.core.results import Record
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.ensemble.equations import Equation, plain_name, without_comment
from autobatch.ensemble.reactions import Reaction, Species
from autobatch.io.files.atomic import check_destination
from autobatch.io.files.text import numbered
from autobatch.io.inputs import reading
from autobatch.reports.reaction_summary import is_reaction_summary, write_reaction_summary
from autobatch.workflows.job.inputs import find_results
from autobatch.workflows.rank import read

MAX_SUGGESTED_NAMES = 10_000
"""Among so many, the nearest to a missing name are sought."""


def reactions(
    given: str,
    sources: Sequence[Path],
    summary: Path | None,
    criteria: RankingCriteria,
    overwrite: bool,
) -> Iterator[Event]:
    """`given` is an equation or a file of them. One that is refused does not cost the others."""
    file = Path(given) if os.path.isfile(given) else None  # noqa: PTH113  Path's fails on long text
    equations = _equations_in(file) if file else {"": _typed(given)}
    sources = yield from find_results(sources)
    if summary is not None:
        check_destination(summary, [*sources, file], overwrite, is_reaction_summary)
    rows: list[Reaction | tuple[str, str]] = []
    refusals = []
    with tempfile.TemporaryFile() as scratch:
        results = NamedResults({n for e in equations.values() for n in e.possible_names()}, scratch)
        yield from read(sources, results.add)
        for place, equation in equations.items():
            try:
                rows.append(results.reaction(equation, criteria))
            except InputError as error:
                rows.append((equation.text, str(error)))
                refusals.append(f"{place}{equation.text}: {error}")
    found = [row for row in rows if isinstance(row, Reaction)]
    yield from map(Notice, refusals if found else refusals[:-1])
    if not found:
        raise InputError(refusals[-1])
    species = {each.name: each for reaction in found for each in reaction.species}.values()
    yield from (Notice(text) for each in species for text in each.cautions)
    if summary is not None:
        write_reaction_summary(summary, rows)
    yield Done({"reactions": found, "refused": len(refusals)})


def _typed(text: str) -> Equation:
    try:
        return Equation.parse(text)
    except InputError as error:
        raise InputError(f"{error}, or name a file of equations that exists") from None


def _equations_in(path: Path) -> dict[str, Equation]:
    """Each under the place that a message gives for it."""
    equations = {}
    with reading(path):
        for number, line in numbered(path):
            try:
                if text := without_comment(line):
                    equations[f"{path}:{number}: "] = Equation.parse(text)
            except InputError as error:
                raise InputError(f"{path}:{number}: {error}") from None
    if not equations:
        raise InputError(f"{path} holds no equation; write one on each line")
    return equations


class NamedResults:
    """The results that the equations may mean. They wait in a scratch file until they are used."""

    def __init__(self, wanted: set[str], scratch: IO[bytes]) -> None:
        self._wanted, self._scratch = wanted, scratch
        self._offsets: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        """By name, and by its kind: a result's own name, its SMILES, or its file's."""
        self._seen: dict[str, str] = {}
        self._species: dict[str, Species] = {}

    def add(self, source: Path, record: Record) -> None:
        smiles, stem = str(record.outcome.keys.get(SMILES, "")), source.name.partition(".")[0]
        names = [plain_name(name) for name in (name_of(record.structure), smiles, stem)]
        if len(self._seen) < MAX_SUGGESTED_NAMES:
            self._seen[(names[0] or stem).casefold()] = names[0] or stem
        for kind, name in enumerate(names):
            if name and name in self._wanted:
                self._offsets[name][kind].append(self._scratch.tell())
        if not self._wanted.isdisjoint(names):
            QuickPickler(self._scratch, pickle.HIGHEST_PROTOCOL).dump((source, record))

    def reaction(self, equation: Equation, criteria: RankingCriteria) -> Reaction:
        left, right = equation.terms(self._offsets)
        for _, name in left + right:
            if name not in self._species:
                self._species[name] = Species(name, list(self._results(name)), criteria)
        return Reaction.of(left, right, self._species, criteria.temperature)

    def _results(self, name: str) -> Iterator[tuple[Path, Record]]:
        if name not in self._offsets:
            near = difflib.get_close_matches(name.casefold(), self._seen)
            others = ", ".join(repr(self._seen[each]) for each in near or list(self._seen)[:3])
            hint = f"the nearest are {others}" if near else f"the first are {others or 'none'}"
            raise InputError(f"no result is named {name!r}; {hint}")
        for offset in min(self._offsets[name].items())[1]:
            self._scratch.seek(offset)
            yield pickle.load(self._scratch)
