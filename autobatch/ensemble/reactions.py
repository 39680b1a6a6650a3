"""Reaction energies from whole ensembles of named molecules."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

from ase import units
from ase.data import chemical_symbols

from autobatch.chem.isotopes import mass_numbers
from autobatch.chem.units import KCAL
from autobatch.core.errors import InputError, plural, some
from autobatch.core.result_keys import ENTHALPY, GIBBS, SCAN, WEIGHT
from autobatch.core.results import Record, Status
from autobatch.core.structures import Structure
from autobatch.ensemble.conformers import ConstraintSignature, LevelOfTheory
from autobatch.ensemble.criteria import RankBy, RankingCriteria
from autobatch.ensemble.ensembles import Ensemble
from autobatch.ensemble.equations import Term
from autobatch.ensemble.free_energies import Conventions, gibbs_at
from autobatch.ensemble.ranking import ensembles_of
from autobatch.ensemble.thermochemistry import PRESSURE

MOLAR = units.mol / 1e27
"""1 mol/L, in molecules per Å³."""
CONSTRAINED = "constrained"

type Results = list[tuple[Path, Record]]


class Species(NamedTuple):
    """A named molecule in the equilibrium of its conformers. Energies are in eV."""

    name: str
    formula: str
    content: Counter[str]
    """What must balance: its atoms of each element or isotope, and its charge."""
    level: str
    solvent: str | None
    conformers: int
    energy: float
    """That of its lowest conformer."""
    cautions: list[str]
    conventions: Conventions
    enthalpy: float = math.nan
    gibbs: float = math.nan
    """In its standard state. Both are NaN without frequencies."""
    frequencies_model: str = ""

    @classmethod
    def of(cls, name: str, results: Results, criteria: RankingCriteria) -> Self:
        """Refuses results that are not those of one molecule, at its minima, on one model."""
        levels = {LevelOfTheory.of(record, source) for source, record in results}
        if len(levels) > 1:
            models = "; ".join(sorted(level.name for level in levels))
            raise InputError(
                f"{name!r} has results of different models or solvents ({models}); "
                "give the files of only one"
            )
        [level], (usable, cautions) = levels, _usable(name, results, criteria)
        records, conventions = [record for _, record in usable], Conventions()
        ensemble = _one_molecule(name, ensembles_of(records, RankingCriteria()))
        lowest = ensemble.records[0]
        what = (
            name,
            ensemble.formula_with_state,
            _content(lowest.structure),
            level.name,
            ensemble.solvent,
        )
        species = cls(*what, ensemble.distinct, level.enthalpy(lowest), cautions, conventions)
        if not (with_gibbs := [each for each in usable if GIBBS in each[1].outcome.keys]):
            return species
        least = min(level.enthalpy(record) for _, record in with_gibbs)
        if least > species.energy + criteria.energy_threshold * KCAL:
            cautions.append(f"the lowest conformer of {name!r} has no frequencies")
            return species
        return species._with_gibbs(with_gibbs, len(usable), criteria.temperature)

    def _with_gibbs(self, results: Results, usable: int, temperature: float) -> Self:
        for source, record in results:
            self.conventions.add(source, record)
            self.conventions.refuse_mixed()
            gibbs_at(temperature, record, source)  # here, a damaged one is named with its file
        criteria = RankingCriteria(by=RankBy.GIBBS, temperature=temperature)
        [ensemble] = ensembles_of((record for _, record in results), criteria)
        if ensemble.distinct < self.conformers and len(results) < usable:
            self.cautions.append(
                f"{self.name!r} has frequencies for {ensemble.distinct:,} of its "
                f"{self.conformers:,} conformers, and only those are in its free energy"
            )
        assert ensemble.gibbs is not None
        kt, keys = units.kB * temperature, [record.outcome.keys for record in ensemble.records]
        # The weights are rounded, so they multiply only the small differences.
        enthalpy = keys[0][ENTHALPY]
        enthalpy += sum(each[WEIGHT] * (each[ENTHALPY] - keys[0][ENTHALPY]) for each in keys)
        compression = kt * math.log(MOLAR * kt / PRESSURE) if self.solvent else 0.0
        gibbs, model = ensemble.gibbs + compression, ensemble.frequencies_model
        return self._replace(enthalpy=enthalpy, gibbs=gibbs, frequencies_model=model)


class Reaction(NamedTuple):
    """Products less reactants, in kcal/mol. What needs frequencies is NaN without them."""

    equation: str
    species: list[Species]
    temperature: float
    energy: float
    enthalpy: float
    gibbs: float

    @classmethod
    def of(
        cls, left: list[Term], right: list[Term], named: Mapping[str, Species], temperature: float
    ) -> Self:
        species = list({term.name: named[term.name] for term in left + right}.values())
        _require_balance(left, right, named)
        _require_alike(
            "results of different models or solvents", {s.name: s.level for s in species}
        )
        amounts = [(-n, named[name]) for n, name in left] + [(n, named[name]) for n, name in right]
        energy, enthalpy, gibbs = (
            math.fsum(n * getattr(each, quantity) for n, each in amounts) / KCAL
            for quantity in ("energy", "enthalpy", "gibbs")
        )
        if not math.isnan(gibbs):
            models = {each.name: each.frequencies_model for each in species}
            _require_alike("frequencies of different models", models)
            _require_alike("free energies of different conventions", _rotors(species))
        equation = " -> ".join(" + ".join(map(str, side)) for side in (left, right))
        return cls(equation, species, temperature, energy, enthalpy, gibbs)

    @property
    def has_gibbs(self) -> bool:
        return not math.isnan(self.gibbs)

    @property
    def entropy(self) -> float:
        """cal/(mol K)."""
        return 1000 * (self.enthalpy - self.gibbs) / self.temperature

    @property
    def constant(self) -> Decimal:
        """K, which for a combustion is beyond any float."""
        digits = Context(6, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
        return digits.exp(Decimal(-self.gibbs * KCAL / (units.kB * self.temperature)))

    @property
    def standard_state(self) -> str:
        return "1 mol/L" if self.species[0].solvent else "1 atm"


def _usable(name: str, results: Results, criteria: RankingCriteria) -> tuple[Results, list[str]]:
    """The results that count, and what must be said of them and of the others."""
    obstacles = [_obstacle(record, criteria) for _, record in results]
    usable = [each for each, obstacle in zip(results, obstacles, strict=True) if not obstacle]
    if not usable:
        reason = results[0][1].outcome.reason
        if obstacles[0] == CONSTRAINED:
            reason = "relax it again with --release"
        raise InputError(
            f"{name!r} has no usable result: {obstacles[0]}" + (f"; {reason}" if reason else "")
        )
    floor = min(record.outcome.energy or 0.0 for _, record in usable)
    floor -= criteria.energy_threshold * KCAL
    for _, (_, outcome) in results:
        if outcome.status is Status.UNCONVERGED and (outcome.energy or math.inf) < floor:
            raise InputError(f"the lowest result of {name!r} is unconverged: {outcome.reason}")
    cautions = [
        f"left out {plural(count, 'result')} of {name!r}: {obstacle}"
        for obstacle, count in Counter(filter(None, obstacles)).items()
    ]
    if flags := sorted({flag for _, record in usable for flag in record.flags}):
        cautions.append(f"{name!r} counts in spite of its flags: {', '.join(flags)}")
    if len({record.outcome.status for _, record in usable}) > 1:
        cautions.append(f"{name!r} has single points among its minima, which are weighed alike")
    return usable, cautions


def _obstacle(record: Record, criteria: RankingCriteria) -> str | None:
    structure, outcome = record
    if not outcome.status.is_success:
        return outcome.status.value
    if SCAN in outcome.keys or ConstraintSignature.of(structure, structure.numbers).coordinates:
        return CONSTRAINED
    barred = replace(criteria, by=RankBy.GIBBS).barred(record.flags)
    return f"flagged, which --keep {','.join(barred)} would accept" if barred else None


def _one_molecule(name: str, ensembles: list[Ensemble]) -> Ensemble:
    if len(ensembles) > 1:
        each = some([f"{each.label} ({each.formula_with_state})" for each in ensembles], 4)
        raise InputError(
            f"{name!r} means {len(ensembles)} molecules: {each}; give each its own name, or "
            "name one by its SMILES in the output of `relax rank` or `relax search`"
        )
    return ensembles[0]


def _content(structure: Structure) -> Counter[str]:
    atoms = zip(mass_numbers(structure).tolist(), structure.numbers.tolist(), strict=True)
    content = Counter(f"{mass or ''}{chemical_symbols[number]}" for mass, number in atoms)
    content["charge"] = structure.charge or 0
    return content


def _require_balance(left: list[Term], right: list[Term], named: Mapping[str, Species]) -> None:
    totals: dict[str, list[Fraction]] = defaultdict(lambda: [Fraction(0), Fraction(0)])
    for side, terms in enumerate((left, right)):
        for amount, name in terms:
            for what, count in named[name].content.items():
                totals[what][side] += amount * count
    if uneven := [f"{what} {a} and {b}" for what, (a, b) in sorted(totals.items()) if a != b]:
        formulas = ", ".join({f"{t.name} is {named[t.name].formula}": 0 for t in left + right})
        raise InputError(
            f"it does not balance, with {', '.join(uneven)} on the left and right; {formulas}"
        )


def _require_alike(what: str, by_name: dict[str, str]) -> None:
    if len(set(by_name.values())) > 1:
        each = "; ".join(f"{name!r}: {value}" for name, value in by_name.items())
        raise InputError(f"it mixes {what} ({each}); compute them all in one way")


def _rotors(species: Sequence[Species]) -> dict[str, str]:
    found = {each.name: "with rotors" for each in species if each.conventions.with_rotors}
    earlier = "an earlier release's, without rotors"
    return found | {each.name: earlier for each in species if each.conventions.earlier}
