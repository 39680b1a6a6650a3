"""How the work on one structure ended."""

from dataclasses import dataclass
from enum import StrEnum

from autobatch.structures import Floats


class Status(StrEnum):
    CONVERGED = "converged"
    UNCONVERGED = "unconverged"
    """Out of steps."""
    FAILED = "failed"
    """The potential could not go on."""
    REJECTED = "rejected"
    """Never started."""


@dataclass(slots=True, eq=False)
class Outcome:
    """A status, and a geometry with the energy and forces that belong to it.

    Positions, energy, forces and `fmax` are all None for a structure that was never evaluated.
    """

    status: Status
    reason: str | None = None
    """Cause and remedy; None when converged."""
    evaluations: int = 0
    positions: Floats | None = None
    energy: float | None = None
    forces: Floats | None = None
    """(N, 3) eV/Å, as the potential gave them, on fixed atoms too."""
    fmax: float | None = None
    """Largest atomic force with the user's constraints projected out, and nothing else."""
    fell_back: bool = False
    """Whether it began in internal coordinates and ended in Cartesians."""
