"""The search for one stereoisomer's conformers, round by round."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from rdkit import Chem

from autobatch.chem.names import name_of
from autobatch.chem.stereo.compounds import Compound
from autobatch.chem.units import KCAL
from autobatch.core.flags import BONDS_CHANGED, OTHER_STEREOISOMERS, SADDLE, SEARCH_INCOMPLETE
from autobatch.core.result_keys import (
    CHANGES,
    COMPLETENESS,
    COPIES,
    DISCARDED,
    GIBBS,
    JOB,
    TOTAL_EVALUATIONS,
)
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.structures import Floats, StopRule, Structure
from autobatch.ensemble.criteria import EVERY_FLAG, RankingCriteria
from autobatch.ensemble.ensembles import percent_found
from autobatch.ensemble.ranking import Ranking
from autobatch.studies.search.flexibility import Flexibility, with_flat_centres
from autobatch.studies.search.force_field import ForceField
from autobatch.studies.search.landscape import CHANGED, START, Basin, Landscape, Origin
from autobatch.studies.search.moves import pyramids, with_methyls_turned
from autobatch.studies.search.options import WINDOW, SearchOptions
from autobatch.studies.search.proposals import Proposer
from autobatch.studies.search.seeds import Seeds

FIRST_ROUND, SMALLEST_ROUND, LARGEST_ROUND = 3, 6, 24
SEEDS_FOR_EACH_DEGREE = 3
"""Starts that come from seeds alone, before any is a move."""
MOST_BARREN = 12
"""Starts without a minimum, after which a search ends."""
ENOUGH_FOR_ONE, TOO_FEW = 30, 8
"""Evaluations that a start is granted at least while any are left, and that are not worth one."""
NOISE = 0.01
"""Å. A start with a symmetry would keep it, and might end on a saddle."""
GIBBS_MARGIN = 1.5
"""kcal/mol by which free energies may reorder conformers."""
LATE = 1 / 3
"""The latest share of the starts, whose finds show how much is still missing."""
NO_GEOMETRY = (
    "RDKit finds no geometry for {}, whose configurations may be impossible; "
    "check them, or give it as a 3D structure"
)


class ConformerSearch:
    def __init__(
        self,
        compound: Compound,
        options: SearchOptions,
        criteria: RankingCriteria,
        settings: Settings,
    ) -> None:
        # As it will be once it has been to another process.
        molecule = Chem.Mol(with_flat_centres(compound.molecule).ToBinary())
        self._compound = compound._replace(molecule=molecule)
        self._seed, self._goal, self._criteria = options.seed, options.goal, criteria
        self._solvated = settings.solvent is not None
        self._refines = bool(settings.thermo or settings.ensure_minimum)
        window = WINDOW if criteria.window is None else criteria.window
        self._kept = window + GIBBS_MARGIN * criteria.by_gibbs
        self._window = max(self._kept, WINDOW)
        """kcal/mol. Moves need higher minima to begin from than a narrow window has."""
        self._refined: list[Record] | None = None
        self._seeds: Seeds | None = None
        self._is_exhausted = self._is_refining = False

    @cached_property
    def _landscape(self) -> Landscape:
        return Landscape(Flexibility(self._compound.molecule))

    def learn(self, records: list[Record]) -> None:
        if START not in records[0].structure.data:
            self._refined = records
            return
        for record in records:
            self._landscape.add(record)

    def propose(self) -> list[Structure]:
        if starts := self._next_starts():
            return starts
        if not self._refines or self._refined is not None:
            return []
        self._is_refining = True
        return [self._structure(b.record.positions) for b in self._worth_refining() if b.record]

    def _next_starts(self) -> list[Structure]:
        landscape = self._landscape
        left = self._goal.evaluations - landscape.evaluations
        is_barren = landscape.starts >= MOST_BARREN and not landscape.minima
        if self._is_complete or is_barren or left < (TOO_FEW if landscape.starts else 1):
            return []
        usual = np.clip(landscape.starts // 4, SMALLEST_ROUND, LARGEST_ROUND)
        count = int(min(usual if landscape.starts else FIRST_ROUND, max(left // ENOUGH_FOR_ONE, 1)))
        random = np.random.default_rng([self._seed, landscape.starts])
        field = ForceField(self._compound.molecule, self._solvated)
        origins = [
            origin._replace(positions=positions)
            for origin in self._origins(count, field, random)
            for positions in pyramids(landscape.flexibility, origin.positions)
        ][:left]
        self._is_exhausted = not origins
        rule = self._rule(left // max(len(origins), 1), field)
        return [self._start(origin, rule, field, random) for origin in origins]

    def _origins(self, count: int, field: ForceField, random: np.random.Generator) -> list[Origin]:
        landscape, seeds = self._landscape, self._seeds_by(field)
        if not seeds.origins:
            return []
        proposer = Proposer(landscape, field, seeds, self._window, random)
        if not landscape.trials:
            return proposer.first(count)
        degrees = landscape.flexibility.degrees_of_freedom
        return proposer.best(count, from_seeds=landscape.starts < SEEDS_FOR_EACH_DEGREE * degrees)

    def _seeds_by(self, field: ForceField) -> Seeds:
        if self._seeds is None:
            seed = int(np.random.default_rng(self._seed).integers(1, 2**20))
            self._seeds = Seeds(self._landscape.flexibility, field, self._compound.geometry, seed)
        return self._seeds

    def _rule(self, evaluations: int, field: ForceField) -> StopRule:
        if not (minima := self._landscape.minima):
            return StopRule(evaluations)
        ceiling = minima[0].energy + self._window
        known = self._landscape.known_minima(ceiling + 1)
        return StopRule(evaluations, np.inf if field.is_crude else ceiling * KCAL, known)

    def _start(
        self, origin: Origin, rule: StopRule, field: ForceField, random: np.random.Generator
    ) -> Structure:
        positions = origin.positions
        if field.is_crude:
            positions = with_methyls_turned(self._landscape.flexibility, positions)
        start = self._structure(positions + random.normal(0, NOISE, positions.shape))
        start.data[START], start.stop = list(origin), rule
        return start

    def _structure(self, positions: Floats) -> Structure:
        template = self._compound.template
        info, arrays, data = dict(template.info), dict(template.arrays), dict(template.data)
        return replace(template, positions=positions.copy(), info=info, arrays=arrays, data=data)

    def _worth_refining(self) -> list[Basin]:
        minima = self._landscape.minima
        return [basin for basin in minima if basin.energy <= minima[0].energy + self._kept]

    @property
    def _completeness(self) -> float:
        """What the latest starts still added is taken for what is missing."""
        landscape = self._landscape
        if self._is_exhausted:
            return 1.0
        starts = landscape.starts
        late = min(max(LATE * starts, self._patience), starts / 2)
        known = landscape.share_known_before(starts - late, self._criteria.temperature)
        # Fewer starts than it takes to come upon another family of conformers prove less.
        return known * min(late / self._patience, 1) ** 0.5

    @property
    def _patience(self) -> float:
        """The fewest late starts that are trusted."""
        return self._goal.patience * max(self._landscape.flexibility.degrees_of_freedom, 3) ** 2

    @property
    def _is_complete(self) -> bool:
        return self._completeness >= self._goal.completeness

    def summary(self) -> str:
        landscape, name = self._landscape, name_of(self._compound.template)
        count = len(self._worth_refining())
        spent = landscape.evaluations
        found = (
            f"{count:,} conformer{'s' * (count != 1)} in {spent:,} evaluation{'s' * (spent != 1)}"
        )
        share = f", about {percent_found(self._completeness)}% of the population" * bool(count)
        name = name if len(name) <= 30 else name[:29] + "…"
        if self._is_refining and self._refined is None:
            return f"{name}: frequencies of {count:,} conformer{'s' * (count != 1)}"
        return f"{name}: {found}{share}"

    def results(self) -> list[Record]:
        landscape = self._landscape
        spent = landscape.evaluations + sum(o.evaluations for _, o in self._refined or ())
        records, lost = self._conformers()
        keys = {TOTAL_EVALUATIONS: spent, DISCARDED: landscape.discarded}
        ranked = list(self._ranked(records)) or [self._failure()]
        flags = (SEARCH_INCOMPLETE,) * (lost or not self._is_complete)
        seeds = self._seeds_by(ForceField(self._compound.molecule, self._solvated))
        flags += (OTHER_STEREOISOMERS,) * seeds.has_other_isomers
        for _, outcome in ranked:
            outcome.keys |= keys
            if outcome.status.is_success:
                outcome.keys[COMPLETENESS] = round(self._completeness, 3)
                outcome.flags += flags
        return ranked

    def _conformers(self) -> tuple[list[Record], bool]:
        """And whether the refinement has lost any."""
        basins = self._landscape.minima if self._refined is None else self._worth_refining()
        records = (
            [basin.record for basin in basins if basin.record]
            if self._refined is None
            else self._refined
        )
        for basin, (_, outcome) in zip(basins, records, strict=True):
            outcome.keys[COPIES] = basin.hits
        sound = [
            r
            for r in records
            if r.outcome.status.is_success and not {SADDLE, *CHANGED} & {*r.flags}
        ]
        if self._criteria.by_gibbs:
            sound = [record for record in sound if GIBBS in record.outcome.keys]
        return sound, len(sound) < len(records)

    def _ranked(self, records: list[Record]) -> Iterator[Record]:
        ranking = Ranking(replace(self._criteria, keep=frozenset([EVERY_FLAG])), io.BytesIO())
        for record in records:
            record.outcome.keys[JOB] = ""  # all are of one model
            ranking.add(Path(), record)
        for group in ranking.groups:
            ranking.remove_duplicates(group)
            for _, record in ranking.records(group):
                del record.outcome.keys[JOB]
                yield record

    def _failure(self) -> Record:
        """For a search without a conformer, the record that best says why."""
        record = self._refined[0] if self._refined else self._landscape.stand_in
        if record is None:
            nothing = self._compound.template.as_far_as_placed()
            return Record(
                nothing, Outcome(Status.FAILED, NO_GEOMETRY.format(self._compound.smiles))
            )
        outcome = record.outcome
        if not CHANGED.isdisjoint(record.flags):
            outcome.status = Status.FAILED
            remedy = "its protonation state, or give a --solvent"
            remedy = remedy if BONDS_CHANGED in record.flags else "its configurations"
            changes = outcome.keys.get(CHANGES)
            outcome.reason = f"no start stayed this molecule ({changes}); check {remedy}"
        elif outcome.status.is_success:
            outcome.status = Status.FAILED
            outcome.reason = "no conformer is a minimum with frequencies; leave out --thermo"
        elif outcome.status is Status.UNCONVERGED:
            outcome.reason = "no start converged; raise --max-evaluations or --max-steps"
        return record
