"""From results in any order to groups of distinct conformers, lowest first.

The records wait in a scratch file. Memory holds a few numbers for each, and a line for each group.
"""

import math
import pickle
from array import array
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import IO

import numpy as np

from autobatch.chem.isotopes import mass_numbers
from autobatch.chem.names import formula_of, name_of
from autobatch.chem.units import KCAL
from autobatch.core.flags import SADDLE
from autobatch.core.provenance import ANY_JOB
from autobatch.core.result_keys import (
    COPIES,
    DEGENERACY,
    GIBBS,
    GROUP,
    LOWEST_FREQUENCY,
    RANK,
    RELATIVE_ENERGY,
    SMILES,
    WEIGHT,
)
from autobatch.core.results import Record, Status
from autobatch.core.structures import Floats, Ints, Structure
from autobatch.ensemble.conformers import Conformer, LevelOfTheory, fingerprint
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.ensemble.duplicates import DuplicateFilter
from autobatch.ensemble.free_energies import Ensemble, ensemble_keys, gibbs_at, require_thermo
from autobatch.ensemble.groups import ConformerGroup, LeftOut
from autobatch.ensemble.populations import (
    NOTABLE,
    boltzmann_weights,
    degeneracy,
    mirror_images,
    near_copies,
)
from autobatch.ensemble.shapes import comparison_for


class Ranking:
    """`add` every result, then `remove_duplicates` a group, and then take its `records`."""

    def __init__(self, criteria: RankingCriteria, scratch: IO[bytes]) -> None:
        self.criteria, self._scratch = criteria, scratch
        self.groups: list[ConformerGroup] = []
        self.left_out = LeftOut()
        self.kept_flags: Counter[str] = Counter()
        self.periodic = self.constrained = self.single_points = 0
        self._by_key: dict[bytes, ConformerGroup] = {}
        self._sources: dict[Path, int] = {}
        self._offsets, self._numbers, self._copies = array("q"), array("q"), array("q")
        self._energies, self._degeneracies = array("d"), array("d")
        self._ranked_by = array("d") if criteria.by_gibbs else self._energies
        """kcal/mol. Duplicates are told by their energies all the same."""
        self._imaginary: set[int] = set()

    def add(self, source: Path, record: Record) -> None:
        if not self._admits(source, record):
            return
        conformer = Conformer.of(record)
        level = LevelOfTheory.of(record, source)
        group = self._group_for(record, conformer, level.name)
        group.found += 1
        group.mixed_spins |= (record.structure.spin or 1) != group.spin
        self.kept_flags.update(record.flags)
        self.single_points += record.outcome.status is Status.EVALUATED
        self.periodic += record.structure.periodic
        self.constrained += bool(conformer.constraints.coordinates)
        if _is_slightly_imaginary(record):
            self._imaginary.add(len(self._offsets))
        self._offsets.append(self._scratch.tell())
        self._numbers.append(group.number)
        self._energies.append(level.enthalpy(record) / KCAL)
        if self.criteria.by_gibbs:
            self._ranked_by.append(gibbs_at(self.criteria.temperature, record, source) / KCAL)
        self._degeneracies.append(math.nan)
        self._copies.append(_earlier_copies(record))
        pickle.dump(conformer, self._scratch)
        pickle.dump((self._sources.setdefault(source, len(self._sources)), record), self._scratch)

    def _admits(self, source: Path, record: Record) -> bool:
        left_out, key = self.left_out, self.criteria.group_by
        if not record.outcome.status.is_success:
            left_out.by_status[record.outcome.status] += 1
        elif barred := self.criteria.barred(record.flags):
            left_out.flagged += 1
            left_out.by_flag.update(barred)
        elif key is not None and _value_of(record, key) is None:
            left_out.without_key += 1
        elif self.criteria.by_gibbs and GIBBS not in record.outcome.keys:
            require_thermo(record, source)
            left_out.without_gibbs += 1
        else:
            return True
        return False

    def _group_for(self, record: Record, conformer: Conformer, level: str) -> ConformerGroup:
        """Whatever a key says, only the same atoms and charge have comparable energies."""
        structure, by = record.structure, self.criteria.group_by
        formula, charge, spin = formula_of(structure), structure.charge or 0, structure.spin or 1
        if by is not None:
            kind: object = (label := str(_value_of(record, by)))
        else:
            label = conformer.smiles or ("periodic" if structure.periodic else formula)
            kind = (spin, _labels(structure)) if structure.periodic else conformer.identity
        key = fingerprint(level, formula, charge, structure.pbc.tobytes(), kind)
        if key not in self._by_key:
            self._by_key[key] = ConformerGroup(
                len(self.groups) + 1, label, formula, charge, spin, level
            )
            self.groups.append(self._by_key[key])
        return self._by_key[key]

    def remove_duplicates(self, group: ConformerGroup) -> None:
        """Count each duplicate as a copy of the lower conformer that it repeats."""
        filters: dict[tuple[bytes, bytes], DuplicateFilter] = {}
        constrained, unperceived = [], set[str]()
        for entry in self._entries(group).tolist():
            conformer = self._conformer(entry)
            if group.found > 1 and self._is_copy(entry, conformer, filters):
                continue
            self._degeneracies[entry] = self._degeneracy(entry, conformer)
            constrained += [entry] if conformer.constraints.coordinates else []
            unperceived.update(conformer.unperceived)
        if len({constraints for _, constraints in filters}) > 1:
            group.unweighted = len(constrained)
            np.asarray(self._degeneracies)[constrained] = math.nan
        group.unperceived = tuple(sorted(unperceived)) if group.found > 1 else ()
        self._summarise(group)

    def _is_copy(
        self, entry: int, conformer: Conformer, filters: dict[tuple[bytes, bytes], DuplicateFilter]
    ) -> bool:
        """Of an entry that passed the `filters` earlier, which then takes over its copies."""
        if (key := (conformer.identity, fingerprint(conformer.constraints))) not in filters:
            comparison = comparison_for(conformer.constitution, self._merges_mirrors(conformer))
            thresholds = self.criteria.energy_threshold, self.criteria.rmsd_threshold
            filters[key] = DuplicateFilter(comparison, *thresholds)
        original = filters[key].original_of(entry, self._energies[entry], conformer.shape)
        if original != entry:
            self._copies[original] += self._copies[entry]
            self._copies[entry] = 0
        return original != entry

    def _degeneracy(self, entry: int, conformer: Conformer) -> float:
        mirrors = self._merges_mirrors(conformer)
        if self.criteria.by_gibbs:
            return mirror_images(conformer, mirrors)
        return degeneracy(conformer, mirrors, partial(self._record, entry))

    def _merges_mirrors(self, conformer: Conformer) -> bool:
        asked = not self.criteria.keep_mirror_images and self.criteria.rmsd_threshold > 0
        return asked and conformer.achiral and not conformer.constraints.handed

    def _summarise(self, group: ConformerGroup) -> None:
        distinct, relative = self._distinct(group)
        ranks = enumerate(distinct.tolist(), 1)
        group.imaginary = tuple(rank for rank, entry in ranks if entry in self._imaginary)
        if len(distinct) > 1 and self.criteria.rmsd_threshold:
            places = np.flatnonzero(self._weights(distinct, relative) >= NOTABLE).tolist()
            notable = {place: self._conformer(distinct[place]) for place in places}
            pairs = near_copies(notable, relative, self._merges_mirrors)
            group.near_copies = next(((low + 1, high + 1) for low, high in pairs), None)
        if self.criteria.by_gibbs:
            gibbs, counts = (np.asarray(x)[distinct] for x in (self._ranked_by, self._degeneracies))
            group.ensemble = Ensemble.of(gibbs, counts, self.criteria.temperature)
        window, top = self.criteria.window, self.criteria.top
        group.distinct = len(distinct)
        group.kept = len(relative[relative <= (np.inf if window is None else window)][:top])
        group.gap = float(relative[1]) if len(relative) > 1 else None
        structure = self._record(distinct[0]).structure
        group.lowest = name_of(structure) or f"index {structure.index}"

    def records(self, group: ConformerGroup) -> Iterator[tuple[Path, Record]]:
        """With the keys of the ranking. The weights are shares of all its distinct conformers."""
        distinct, relative = self._distinct(group)
        weights, sources = self._weights(distinct, relative), list(self._sources)
        for k, entry in enumerate(distinct[: group.kept].tolist()):
            conformer, source, record = self._entry(entry)
            record.outcome.keys |= {
                GROUP: group.number,
                RANK: k + 1,
                RELATIVE_ENERGY: round(float(relative[k]), 6),
                WEIGHT: _written(weights[k]),
                DEGENERACY: _written(self._degeneracies[entry]),
                COPIES: self._copies[entry],
                SMILES: conformer.smiles,
                **ensemble_keys(group.ensemble),
            }
            yield sources[source], record

    def _weights(self, entries: Ints, energies: Floats) -> Floats:
        degeneracies = np.asarray(self._degeneracies)[entries]
        return boltzmann_weights(energies, degeneracies, self.criteria.temperature)

    def _entries(self, group: ConformerGroup) -> Ints:
        """In order of energy, and of appearance where that is equal."""
        order, starts = self._sorted
        return order[starts[group.number - 1] : starts[group.number]]

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        return np.lexsort((self._energies, self._numbers)), np.bincount(self._numbers).cumsum()

    def _distinct(self, group: ConformerGroup) -> tuple[Ints, Floats]:
        entries = self._entries(group)
        distinct = entries[np.asarray(self._copies)[entries] > 0]
        values = np.asarray(self._ranked_by)[distinct]
        order = values.argsort(kind="stable")
        return distinct[order], values[order] - values.min()

    def _conformer(self, entry: int) -> Conformer:
        self._scratch.seek(self._offsets[entry])
        conformer: Conformer = pickle.load(self._scratch)
        return conformer

    def _entry(self, entry: int) -> tuple[Conformer, int, Record]:
        conformer = self._conformer(entry)
        source, record = pickle.load(self._scratch)
        return conformer, source, record

    def _record(self, entry: int) -> Record:
        return self._entry(entry)[-1]


def _written(value: float) -> float | None:
    """None removes the key, and with it the value of an earlier ranking."""
    return None if math.isnan(value) else float(f"{value:.9g}")


def _labels(structure: Structure) -> list[tuple[int, int]]:
    """The element and mass number of each labelled atom, in no order of atoms."""
    isotopes = mass_numbers(structure)
    labelled = np.flatnonzero(isotopes)
    return sorted(
        zip(structure.numbers[labelled].tolist(), isotopes[labelled].tolist(), strict=True)
    )


def _is_slightly_imaginary(record: Record) -> bool:
    frequency = record.outcome.keys.get(LOWEST_FREQUENCY)
    return isinstance(frequency, Real) and frequency < 0 and SADDLE not in record.flags


def _value_of(record: Record, key: str) -> object:
    if key == "formula" and key not in record.structure.info:
        return formula_of(record.structure)
    return (record.structure.data | record.info(ANY_JOB)).get(key)


def _earlier_copies(record: Record) -> int:
    """A record from an earlier ranking stands for the copies that it absorbed then."""
    copies = record.outcome.keys.get(COPIES)
    return int(copies) if isinstance(copies, int | np.integer) and copies > 0 else 1
