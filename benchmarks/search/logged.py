"""Conformer searches through the real job, with a log of each, for the search's benchmarks."""

import json
import math
import time
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms

from autobatch.chem.stereo.compounds import stereoisomers
from autobatch.core.results import Record
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.core.study import Rounds, Study
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.studies.search.landscape import Landscape
from autobatch.studies.search.options import WINDOW, SearchOptions
from autobatch.studies.search.study import ConformerSearch
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.run import Job
from autobatch.workflows.search import Search

FOLDER = Path("build/search")
XTB = {"model": "gfn2-xtb"}


@dataclass
class LoggedSearch(ConformerSearch):
    """Writes its starts, and a line for each round. It ends once it has reached `enough`."""

    log: Path = Path()
    enough: float = -math.inf

    def rounds(self) -> Rounds[list[Record]]:
        self.resumed_at = time.process_time()
        return super().rounds()

    def _explore(self, landscape: Landscape, *sampling: Any) -> Rounds[float]:
        rounds, seconds, completeness = super()._explore(landscape, *sampling), 0.0, None
        starts = next(rounds)
        while completeness is None:
            seconds += time.process_time() - self.resumed_at
            images = [Atoms(each.structure.numbers, each.structure.positions) for each in starts]
            ase.io.write(self.log.with_suffix(".starts.xyz"), images, append=landscape.starts > 0)
            results = yield starts
            self.resumed_at = time.process_time()
            try:
                starts = rounds.send(results)
            except StopIteration as end:
                completeness = end.value
            line = {
                "starts": [outcome.evaluations for _, outcome in results],
                "minima": [[basin.energy, basin.found_at] for basin in landscape.minima[:200]],
                "summary": self.summary(),
                "host": seconds,
            }
            with self.log.open("a") as file:
                print(json.dumps(line), file=file)
            if line["minima"] and line["minima"][0][0] <= self.enough:
                return 0.0
        return completeness


@dataclass(frozen=True, kw_only=True)
class Logged(Search):
    log: Path
    enough: float

    def studies(self, structure: Structure) -> list[Study]:
        (compound,) = stereoisomers(structure, self.settings)
        choices = self.options, self.criteria, self.settings
        return [LoggedSearch(compound, *choices, log=self.log, enough=self.enough)]


def search(
    smiles: str, output: Path, model: dict[str, Any], enough: float = -math.inf, **options: Any
) -> tuple[list[Atoms], list[dict[str, Any]]]:
    """Return the ensemble and the log. A search that is finished in `output` is not run again."""
    settings, log = Settings.of(model), output.with_suffix(".log")
    output.parent.mkdir(parents=True, exist_ok=True)
    criteria = RankingCriteria(window=WINDOW)
    method = Logged(settings, SearchOptions(**options), criteria, log=log, enough=enough)
    if not output.exists():
        log.unlink(missing_ok=True)  # a resumed search goes through its rounds again
    request = Request(
        inputs=[smiles], smiles=True, settings=settings, method=method, output=str(output)
    )
    list(Job(request).run())
    return ase.io.read(output, ":"), list(map(json.loads, log.read_text().splitlines()))


def descent(log: list[dict[str, Any]]) -> tuple[list[int], list[float]]:
    """Return, after each start, the evaluations so far and the lowest minimum in kcal/mol."""
    starts = [start for line in log for start in line["starts"]]
    found = {number: energy for line in log for energy, number in line["minima"]}
    energies = (found.get(number, math.inf) for number in range(1, len(starts) + 1))
    return list(accumulate(starts)), list(accumulate(energies, min))
