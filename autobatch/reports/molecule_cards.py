"""Each molecule with its conformers, gathered from ranked records for the page."""

import base64
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from autobatch.chem.geometry.superposition import kabsch
from autobatch.chem.units import KCAL
from autobatch.core.result_keys import GROUP
from autobatch.core.results import Record
from autobatch.core.structures import Floats, Ints
from autobatch.ensemble.conformers import LevelOfTheory
from autobatch.ensemble.ensembles import Ensemble, RankedConformer

MAX_LISTED_CONFORMERS = 50_000
"""The most on one page, which then still opens quickly."""
USUAL_ATOMS = 40
"""A conformer with more counts for as much more."""
MAX_VIEWED_ATOMS = 10_000
RESOLUTION = 0.01
"""Å. With 16 bits that reaches 327 Å from the centre."""


@dataclass(slots=True)
class MoleculeCard(Ensemble):
    """An ensemble with the elements and positions of its conformers, as the viewer takes them."""

    geometries: list[tuple[str, str]] = field(default_factory=list)
    pose: Floats | None = None
    """The positions of the lowest, on which the others are laid."""
    size: float = 1
    """What each of its conformers counts for on the page."""

    def add_geometry(self, record: Record) -> None:
        numbers = record.structure.numbers
        # Interned, since a molecule's conformers share them.
        elements = sys.intern(" ".join(chemical_symbols[z] for z in numbers.tolist()))
        if not self.geometries:
            self.pose = posed(numbers, record.positions)
            self.size = max(1, len(numbers) / USUAL_ATOMS)
        onto = self.pose if not self.geometries or elements == self.geometries[0][0] else None
        self.geometries.append((elements, packed(posed(numbers, record.positions, onto))))

    def keep_lowest(self, count: int) -> None:
        del self.conformers[count:], self.geometries[count:]

    @property
    def energy_columns(self) -> dict[str, list[float | None]]:
        """The table's energies in kcal/mol, beginning with what it was ranked by."""
        rows, first = self.conformers, self.conformers[0]
        columns: dict[str, list[float | None]] = {}
        columns["ΔE" if self.gibbs is None else "ΔG"] = [row.energy for row in rows]
        if self.gibbs is not None:
            columns["ΔE"] = [(row.electronic - first.electronic) / KCAL for row in rows]
        elif first.gibbs is not None and self.temperature:
            alike = (row.gibbs if row.correction == first.correction else None for row in rows)
            columns["ΔG"] = [
                None if each is None else (each - first.gibbs) / KCAL for each in alike
            ]
        before = [row.previous for row in rows if row.previous is not None]
        if len(before) == len(rows) and len({row.previous_model for row in rows}) == 1:
            lowest = min(before)
            columns["Before"] = [(energy - lowest) / KCAL for energy in before]
        return columns

    @property
    def unlisted(self) -> int:
        return self.distinct - len(self.conformers)

    @property
    def missing_share(self) -> float:
        """The population of the conformers that its ranking or the page has cut."""
        weights = [row.weight for row in self.conformers if row.weight is not None]
        return 1 - sum(weights) if weights else 0.0


class MoleculeCards:
    """Counts every group, and holds the first few. On a full page the longest lists give way."""

    def __init__(self, most: int) -> None:
        self.most, self.count = most, 0
        self.shown: list[MoleculeCard] = []
        self._place: tuple[object, ...] = ()
        self._rank, self._size, self._longest = 0, 0.0, sys.maxsize

    def add(self, source: Path, record: Record) -> None:
        conformer = RankedConformer.of(record, source)
        place = source, record.outcome.keys.get(GROUP), LevelOfTheory.of(record, source)
        if place != self._place or conformer.rank <= self._rank:
            self.count += 1
            if self.count <= self.most:
                self.shown.append(MoleculeCard.headed_by(record, source))
        self._place, self._rank = place, conformer.rank
        if self.count <= self.most:
            card = self.shown[-1]
            card.add(conformer)
            card.keep_lowest(self._longest)
            if len(card.geometries) < self._longest:
                card.add_geometry(record)
                self._size += card.size
                self._make_room()

    def _make_room(self) -> None:
        while self._size > MAX_LISTED_CONFORMERS and self._longest > 1:
            self._longest = max(1, max(len(card.conformers) for card in self.shown) * 19 // 20)
            for card in self.shown:
                card.keep_lowest(self._longest)
            self._size = sum(card.size * len(card.conformers) for card in self.shown)

    def cautions(self) -> Iterator[str]:
        if unlisted := sum(card.unlisted for card in self.shown):
            yield (
                f"the page lists the lowest {self._longest:,} conformers of each molecule, and has "
                f"no room for {unlisted:,} more; lower --molecules, or rank with a --window first"
            )


def posed(numbers: Ints, positions: Floats, onto: Floats | None = None) -> Floats:
    """Centred, and turned onto a conformer with the same atoms, or else to lie flat on the screen.

    It is never mirrored, which would show the other enantiomer.
    """
    weights = np.where(numbers > 1, 1.0, 0.1)
    centred = positions - weights @ positions / weights.sum()
    if onto is not None:
        return np.asarray(centred @ kabsch(centred.T * weights @ onto))
    axes = np.linalg.svd(centred.T * weights @ centred).U
    axes[:, 2] *= np.sign(np.linalg.det(axes))
    return np.asarray(centred @ axes)


def packed(positions: Floats) -> str:
    """The positions as text for the viewer, which is empty for what is too large."""
    steps = (positions / RESOLUTION).round()
    fits = len(steps) <= MAX_VIEWED_ATOMS and np.abs(steps).max() < 2**15
    return base64.b64encode(steps.astype("<i2").tobytes()).decode() if fits else ""
