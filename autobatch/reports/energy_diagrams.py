"""A ranked conformer as a rung of its group's energy diagram, for the terminal and the page."""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import NamedTuple, Self

from autobatch.chem.names import name_of
from autobatch.chem.units import KCAL
from autobatch.core.errors import InputError
from autobatch.core.result_keys import (
    COPIES,
    DEGENERACY,
    PREVIOUS_ENERGY,
    PREVIOUS_MODEL,
    RANK,
    RELATIVE_ENERGY,
    WEIGHT,
)
from autobatch.core.results import Record
from autobatch.ensemble.free_energies import Ensemble
from autobatch.reports.profiles import ProfilePoint

MOST_RUNGS = 30


class EnergyLevel(NamedTuple):
    rank: int
    energy: float
    """kcal/mol above the lowest."""
    weight: float | None
    """None under constraints that others in its group do not share."""
    degeneracy: float | None
    """None then too, and in a ranking from before there was one."""
    copies: int
    name: str
    position: int
    """In its input."""
    previous: tuple[str, float] | None
    """The model and the energy, in kcal/mol, of the result that was its input."""
    ensemble: Ensemble | None
    """Of its group, in a ranking by free energy."""

    @classmethod
    def of(cls, record: Record, source: Path) -> Self:
        keys, structure = record.outcome.keys, record.structure
        try:
            energy = float(keys[RELATIVE_ENERGY])
            rank, copies = int(keys[RANK]), int(keys[COPIES])
            ensemble = Ensemble.in_keys(keys)
            weight, degeneracy = (
                None if keys.get(name) is None else float(keys[name])
                for name in (WEIGHT, DEGENERACY)
            )
            if not (
                0 <= energy < math.inf and 0 <= (weight or 0) <= 1 and 0 <= (degeneracy or 0) <= 2
            ):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{source}: its ranking is damaged; run `relax rank` on it") from None
        before = keys.get(PREVIOUS_ENERGY)
        previous = (
            (str(keys.get(PREVIOUS_MODEL)), float(before) / KCAL)
            if isinstance(before, Real)
            else None
        )
        place = name_of(structure), structure.index
        return cls(rank, energy, weight, degeneracy, copies, *place, previous, ensemble)

    @property
    def population(self) -> str:
        return "" if self.weight is None else f"{self.weight:.1%}"

    @property
    def counts(self) -> str:
        """The degeneracy as a fraction, such as 2/3."""
        return str(Fraction(self.degeneracy).limit_denominator(1000)) if self.degeneracy else ""


def axis_height(levels: Sequence[EnergyLevel | ProfilePoint]) -> float:
    """A round energy at or above the highest, and 1 kcal/mol at least."""
    highest = max(1.0, *(level.energy for level in levels))
    decade = 10.0 ** math.floor(math.log10(highest))
    return next(step * decade for step in (1, 2, 3, 4, 6, 8, 10) if step * decade >= highest)
