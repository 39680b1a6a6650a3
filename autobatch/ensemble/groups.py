"""What a ranking found in each group, and what it left out."""

from collections import Counter
from dataclasses import dataclass, field

from autobatch.core.results import Status
from autobatch.ensemble.free_energies import Ensemble


@dataclass(slots=True)
class ConformerGroup:
    """Structures whose energies may be compared."""

    number: int
    """From 1, in the order in which the groups first appear."""
    label: str
    """The value of the key that it was formed by, or else its SMILES."""
    formula: str
    charge: int
    spin: int
    level: str
    mixed_spins: bool = False
    found: int = 0
    distinct: int = 0
    kept: int = 0
    lowest: str = ""
    """The name of its lowest structure."""
    gap: float | None = None
    """kcal/mol to the second lowest."""
    unweighted: int = 0
    """Its distinct structures that get no weight, since their constraints differ."""
    unperceived: tuple[str, ...] = ()
    """The kinds of stereoisomer that it may hold several of."""
    imaginary: tuple[int, ...] = ()
    """The ranks of those whose lowest frequency is imaginary, if too small for a saddle's."""
    near_copies: tuple[int, int] | None = None
    """The first two ranks with a notable weight that are almost duplicates."""
    ensemble: Ensemble | None = None
    """In a ranking by free energy."""


@dataclass
class LeftOut:
    by_status: Counter[Status] = field(default_factory=Counter)
    flagged: int = 0
    by_flag: Counter[str] = field(default_factory=Counter)
    without_key: int = 0
    without_gibbs: int = 0


def percent_found(completeness: float) -> int:
    """Rounded down from the digits that a result keeps, so that 99.6 does not claim everything."""
    return round(1000 * completeness) // 10
