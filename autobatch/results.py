"""How the work on one structure ended."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from autobatch.provenance import Provenance
from autobatch.structures import Floats, Structure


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
    out_of_memory: bool = False
    """Whether it failed for lack of memory, which may be no fault of its own."""


class Record(NamedTuple):
    """A structure as it was read, and what became of it."""

    structure: Structure
    outcome: Outcome

    @property
    def positions(self) -> Floats:
        moved = self.outcome.positions
        return self.structure.positions if moved is None else moved

    def info(self, job: Provenance) -> dict[str, Any]:
        """The input's own keys, the electronic state, and the result keys."""
        structure, outcome = self
        added = {
            "charge": structure.charge,
            "spin": structure.spin,
            "relax_index": structure.index,
            "relax_status": outcome.status.value,
            "relax_reason": outcome.reason,
            "relax_flags": ",".join(structure.flags) or None,
            "relax_evaluations": outcome.evaluations,
            "relax_fmax": math.nan if outcome.fmax is None else outcome.fmax,
            "relax_model": job.model,
            "relax_job": str(job),
        }
        return structure.info | {key: value for key, value in added.items() if value is not None}
