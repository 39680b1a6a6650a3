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
from autobatch.chem.units import KCAL
from autobatch.core.results import Record
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.core.study import Study
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.studies.search.options import WINDOW, SearchOptions
from autobatch.studies.search.study import ConformerSearch
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.run import Job
from autobatch.workflows.search import Search

FOLDER = Path("build/search")
XTB = {"model": "gfn2-xtb"}


class LoggedSearch(ConformerSearch):
    """Writes a line for each round, with a row for each start."""

    log: Path
    seconds = 0.0

    def propose(self) -> list[Structure]:
        start = time.process_time()
        starts = super().propose()
        self.seconds += time.process_time() - start
        return starts

    def learn(self, records: list[Record]) -> None:
        start = time.process_time()
        super().learn(records)
        self.seconds += time.process_time() - start
        landscape = self._landscape
        line = {
            "starts": [[o.evaluations, o.energy and o.energy / KCAL, o.reason] for _, o in records],
            "minima": [[basin.energy, basin.found_at] for basin in landscape.minima[:200]],
            "degrees": landscape.flexibility.degrees_of_freedom,
            "summary": self.summary(),
            "host": self.seconds,
            "clock": time.process_time(),
        }
        with self.log.open("a") as file:
            print(json.dumps(line), file=file)


@dataclass(frozen=True)
class Logged(Search):
    log: Path
    study: type[LoggedSearch]

    def studies(self, structure: Structure) -> list[Study]:
        (compound,) = stereoisomers(structure, self.settings)
        study = self.study(compound, self.options, self.criteria, self.settings)
        study.log = self.log
        return [study]


def search(
    smiles: str,
    output: Path,
    model: dict[str, Any],
    study: type[LoggedSearch] = LoggedSearch,
    **options: Any,
) -> tuple[list[Atoms], list[dict[str, Any]]]:
    """The ensemble and the log. A search that is finished in `output` is not run again."""
    settings, log = Settings.of(model), output.with_suffix(".log")
    output.parent.mkdir(parents=True, exist_ok=True)
    criteria = RankingCriteria(window=WINDOW)
    method = Logged(settings, SearchOptions(**options), criteria, log, study)
    if not output.exists():
        log.unlink(missing_ok=True)  # a resumed search learns its rounds again
    request = Request(
        inputs=[smiles], smiles=True, settings=settings, method=method, output=str(output)
    )
    list(Job(request).run())
    return ase.io.read(output, ":"), list(map(json.loads, log.read_text().splitlines()))


def descent(log: list[dict[str, Any]]) -> tuple[list[int], list[float]]:
    """After each start, the evaluations so far and the lowest minimum in kcal/mol."""
    starts = [start for line in log for start in line["starts"]]
    found = {number: energy for line in log for energy, number in line["minima"]}
    energies = (found.get(number, math.inf) for number in range(1, len(starts) + 1))
    return list(accumulate(start[0] for start in starts)), list(accumulate(energies, min))
