"""The choices of a search, each default once."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from autobatch.core.errors import SettingsError

WINDOW = 3.0
"""kcal/mol."""
MAX_WINDOW = 50.0
MAX_SEARCH_EVALUATIONS = 2_000_000


class Effort(StrEnum):
    QUICK = "quick"
    NORMAL = "normal"
    THOROUGH = "thorough"


class Target(NamedTuple):
    completeness: float
    """The estimated share of the population at which a search ends."""
    patience: float
    """The latest starts that it should be estimated from, per squared degree of freedom."""
    evaluations: int
    """A search ends after so many in any case."""


_TARGETS = {
    Effort.QUICK: Target(0.7, 1.6, 1_000),  # with less patience its estimate would be far too high
    Effort.NORMAL: Target(0.95, 1.6, 4_000),
    Effort.THOROUGH: Target(0.99, 5, 20_000),
}


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    effort: Effort = Effort.NORMAL
    max_evaluations: int | None = None
    """The limit for each stereoisomer, in place of the effort's own."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.effort not in list(Effort):
            raise SettingsError(f"--effort must be {', '.join(Effort)}, not {self.effort!r}")
        most, seed = self.max_evaluations, self.seed
        if most is not None and not (type(most) is int and 1 <= most <= MAX_SEARCH_EVALUATIONS):
            raise SettingsError(
                f"--max-evaluations must be a whole number from 1 to {MAX_SEARCH_EVALUATIONS:,}, "
                f"not {most!r}"
            )
        if type(seed) is not int or seed < 0:
            raise SettingsError(f"--seed must be a whole number, 0 or more, not {seed!r}")

    @property
    def target(self) -> Target:
        usual = _TARGETS[self.effort]
        return usual._replace(evaluations=self.max_evaluations or usual.evaluations)
