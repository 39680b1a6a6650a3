"""Each molecule with its conformers, gathered from ranked records for the page."""

import math
import sys
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

from ase.data import chemical_symbols

from autobatch.chem.names import formula_with_state, name_of
from autobatch.chem.units import KCAL
from autobatch.core.errors import InputError
from autobatch.core.flags import SEARCH_INCOMPLETE
from autobatch.core.result_keys import (
    COMPLETENESS,
    DISCARDED,
    GIBBS,
    GROUP,
    SMILES,
    TEMPERATURE,
    TOTAL_EVALUATIONS,
)
from autobatch.core.results import Record
from autobatch.ensemble.conformers import LevelOfTheory
from autobatch.ensemble.free_energies import Ensemble
from autobatch.ensemble.groups import percent_found
from autobatch.reports.energy_diagrams import EnergyLevel
from autobatch.reports.viewer import packed, posed

MOST_CONFORMERS = 50_000
"""On one page, which then still opens quickly."""
USUAL_ATOMS = 40
"""A conformer with more counts for as much more."""


class SearchSummary(NamedTuple):
    completeness: float
    evaluations: int
    discarded: int
    stopped_short: bool

    @classmethod
    def of(cls, record: Record, source: Path) -> Self | None:
        keys = record.outcome.keys
        if COMPLETENESS not in keys:
            return None
        try:
            if not 0 <= (completeness := float(keys[COMPLETENESS])) <= 1:
                raise ValueError
            counts = int(keys[TOTAL_EVALUATIONS]), int(keys.get(DISCARDED, 0))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InputError(f"{source}: the keys of its search are damaged") from None
        return cls(completeness, *counts, SEARCH_INCOMPLETE in record.flags)

    @property
    def percentage(self) -> int:
        return percent_found(self.completeness)


class ConformerRow(NamedTuple):
    level: EnergyLevel
    energy: float
    gibbs: float | None
    """Both in kcal/mol. None without a free energy at the temperature of its card."""
    flags: tuple[str, ...]
    elements: str
    positions: str
    """As the viewer takes them."""


class MoleculeCard:
    """A group, named after its lowest conformer."""

    def __init__(self, source: Path, lowest: Record) -> None:
        structure, keys = lowest.structure, lowest.outcome.keys
        self.name, self.group = name_of(structure), keys.get(GROUP)
        self.formula = formula_with_state(structure)
        self.smiles = str(keys.get(SMILES) or "")
        self.level = LevelOfTheory.of(lowest, source).name
        self.search = SearchSummary.of(lowest, source)
        self.temperature = _number(keys, TEMPERATURE)
        """Of its free energies."""
        self.conformers: list[ConformerRow] = []
        self.distinct = self.found = 0
        self.size = max(1, len(structure) / USUAL_ATOMS)
        """What each of its conformers counts for on the page."""
        self._elements = _elements(lowest)
        self._pose = posed(structure.numbers, lowest.positions)

    def append(self, level: EnergyLevel, record: Record) -> None:
        structure, outcome = record
        elements, gibbs = _elements(record), _number(outcome.keys, GIBBS)
        comparable = self.temperature and _number(outcome.keys, TEMPERATURE) == self.temperature
        onto = self._pose if elements == self._elements else None
        row = ConformerRow(
            level,
            (outcome.energy or 0.0) / KCAL,
            gibbs / KCAL if comparable and gibbs is not None else None,
            record.flags,
            elements,
            packed(posed(structure.numbers, record.positions, onto)),
        )
        self.conformers.append(row)

    @property
    def ensemble(self) -> Ensemble | None:
        return self.conformers[0].level.ensemble

    @property
    def energy_columns(self) -> list[tuple[str, list[float | None]]]:
        """In kcal/mol, with what it was ranked by first."""
        rows, first = self.conformers, self.conformers[0]
        ranked: list[float | None] = [row.level.energy for row in rows]
        if self.ensemble:
            return [("ΔG", ranked), ("ΔE", [row.energy - first.energy for row in rows])]
        if first.gibbs is None:
            return [("ΔE", ranked)]
        free = [None if row.gibbs is None else row.gibbs - first.gibbs for row in rows]
        return [("ΔE", ranked), ("ΔG", free)]

    @property
    def previous(self) -> tuple[str, list[float]] | None:
        """The level before, if all came from one, with its energies above its own lowest."""
        before = [row.level.previous for row in self.conformers if row.level.previous]
        models, energies = {model for model, _ in before}, [energy for _, energy in before]
        if len(models) != 1 or len(before) < len(self.conformers):
            return None
        lowest = min(energies)
        return models.pop(), [energy - lowest for energy in energies]

    @property
    def flags(self) -> list[str]:
        """Those that all its conformers have."""
        rows = self.conformers
        return [flag for flag in rows[0].flags if all(flag in row.flags for row in rows)]

    @property
    def unlisted(self) -> int:
        return self.distinct - len(self.conformers)

    @property
    def missing_share(self) -> float:
        """Of the population: in the conformers that its ranking or the page has cut."""
        weights = [row.level.weight for row in self.conformers if row.level.weight is not None]
        return 1 - sum(weights) if weights else 0.0


class MoleculeCards:
    """Counts every group, and holds the first few. On a full page the longest lists give way."""

    def __init__(self, most: int) -> None:
        self.most, self.count = most, 0
        self.shown: list[MoleculeCard] = []
        self._place: tuple[object, ...] = ()
        self._rank, self._size, self._longest = 0, 0.0, sys.maxsize

    def add(self, source: Path, record: Record) -> None:
        level = EnergyLevel.of(record, source)
        place = source, record.outcome.keys.get(GROUP), LevelOfTheory.of(record, source)
        if place != self._place or level.rank <= self._rank:
            self.count += 1
            if self.count <= self.most:
                self.shown.append(MoleculeCard(source, record))
        self._place, self._rank = place, level.rank
        if self.count <= self.most:
            card = self.shown[-1]
            card.distinct, card.found = card.distinct + 1, card.found + level.copies
            if len(card.conformers) < self._longest:
                card.append(level, record)
                self._size += card.size
                self._make_room()

    def _make_room(self) -> None:
        while self._size > MOST_CONFORMERS and self._longest > 1:
            self._longest = max(1, max(len(card.conformers) for card in self.shown) * 19 // 20)
            for card in self.shown:
                del card.conformers[self._longest :]
            self._size = sum(card.size * len(card.conformers) for card in self.shown)

    def cautions(self) -> Iterator[str]:
        if unlisted := sum(card.unlisted for card in self.shown):
            yield (
                f"the page lists the lowest {self._longest:,} conformers of each molecule, and has "
                f"no room for {unlisted:,} more; lower --molecules, or rank with a --window first"
            )


def _elements(record: Record) -> str:
    """Interned, since a molecule's conformers share them."""
    return sys.intern(" ".join(chemical_symbols[z] for z in record.structure.numbers.tolist()))


def _number(keys: dict[str, Any], name: str) -> float | None:
    value = keys.get(name)
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None
