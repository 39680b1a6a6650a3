"""The molecules of a job, or its periodic structures, in memory that does not grow with them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autobatch.core.settings import Coordinates, Settings
from autobatch.core.start import Start
from autobatch.core.structures import Structure

SPARES = 5
"""Structures kept from each end of the range of costs, in case the first ones fail the probe."""
SAMPLE = 8


class Candidate(NamedTuple):
    start: Start
    cost: float
    """The cost in the scaler's unit."""

    @property
    def structure(self) -> Structure:
        return self.start.structure


@dataclass
class Kind:
    name: str
    count: int = 0
    foreseen: int = 0
    """So many may come at once, of which only the first are known when the budget is found."""
    cost: float = 0.0
    smallest: list[Candidate] = field(default_factory=list)
    largest: list[Candidate] = field(default_factory=list)
    sample: list[Candidate] = field(default_factory=list)
    """Structures that are evenly spaced through the input."""
    _stride: int = 1

    def as_foreseen(self) -> "Kind":
        if self.foreseen <= self.count:
            return self
        return replace(self, count=self.foreseen, cost=self.cost * self.foreseen / self.count)

    def add(self, candidates: list[Candidate]) -> None:
        self.sample += candidates[-self.count % self._stride :: self._stride]
        while len(self.sample) >= 2 * SAMPLE:
            self.sample, self._stride = self.sample[::2], 2 * self._stride
        self.count += len(candidates)
        self.cost += sum(candidate.cost for candidate in candidates)
        self.smallest = sorted(self.smallest + candidates, key=lambda c: c.cost)[:SPARES]
        self.largest = sorted(self.largest + candidates, key=lambda c: -c.cost)[:SPARES]

    def typical_evaluations(self, settings: Settings) -> int:
        """Estimate a structure's evaluations from a rough start, such as a force field's."""
        sizes = [len(candidate.structure) for candidate in self.sample]
        atoms = sum(sizes) / max(len(sizes), 1)
        if self.name == "periodic":
            typical = 10 if settings.relax_cell else 10 + 5 * atoms**0.5
        else:
            typical = 6 + 0.14 * atoms
            typical *= 14 if settings.coordinates is Coordinates.CARTESIAN else 1
        steps = 0 if settings.single_point else settings.max_steps
        most = 250 if steps is None else steps + 1
        if settings.thermo:
            return round(min(typical + 6, most) + 3 * atoms)
        usual = 0 if steps == 0 else 2
        return (
            round(min(typical, most)) + {True: 14, None: usual, False: 0}[settings.ensure_minimum]
        )
