"""How the work on one structure ended."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from autobatch.core.keys import set_state
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import EVALUATIONS, FLAGS, FMAX, INDEX, JOB, MODEL, REASON, STATUS
from autobatch.core.structures import Floats, Structure

NOISE = 20.0
"""cm⁻¹. An imaginary frequency under this is no saddle."""
TOO_HIGH, NEAR_KNOWN = "given up, as too high", "given up, as near a known minimum"
OUT_OF_EVALUATIONS = "out of evaluations"
"""The reasons for which a `StopRule` ends a start."""


class Status(StrEnum):
    CONVERGED = "converged"
    UNCONVERGED = "unconverged"
    """Out of steps, or on a saddle that it could not leave."""
    FAILED = "failed"
    """The potential could not go on."""
    REJECTED = "rejected"
    """Never started."""
    EVALUATED = "evaluated"
    """A single point."""

    @property
    def is_success(self) -> bool:
        return self in (Status.CONVERGED, Status.EVALUATED)


class Frame(NamedTuple):
    positions: Floats
    cell: Floats
    energy: float
    forces: Floats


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
    """Whether it was meant for internal coordinates and ended in Cartesians."""
    out_of_memory: bool = False
    """Whether it failed for lack of memory, which may be no fault of its own."""
    cell: Floats | None = None
    """(3, 3) Å, if it was relaxed too."""
    stress: Floats | None = None
    """(6,) eV/Å³ in ASE's order and sign, if the cell was relaxed."""
    flags: tuple[str, ...] = ()
    """Cautions about the result, beside the structure's own about the input."""
    keys: dict[str, Any] = field(default_factory=dict)
    """Further result keys under their full names, such as `relax_lowest_frequency`."""
    path: list[Frame] | None = None
    """The frames for `--trajectory`. The journal does not keep them."""


class Record(NamedTuple):
    """A structure as it was read, and what became of it."""

    structure: Structure
    outcome: Outcome

    @property
    def positions(self) -> Floats:
        moved = self.outcome.positions
        return self.structure.positions if moved is None else moved

    @property
    def cell(self) -> Floats:
        return self.structure.cell if self.outcome.cell is None else self.outcome.cell

    @property
    def flags(self) -> tuple[str, ...]:
        return self.structure.flags + self.outcome.flags

    def info(self, job: Provenance) -> dict[str, Any]:
        """Return the input's own keys, the electronic state, and the result keys."""
        structure, outcome = self
        info = dict(structure.info)
        for name, value in (("charge", structure.charge), ("spin", structure.spin)):
            if value is not None:
                set_state(info, name, value)
        added = {
            INDEX: structure.index,
            STATUS: outcome.status.value,
            REASON: outcome.reason,
            FLAGS: ",".join(self.flags) or None,
            EVALUATIONS: outcome.evaluations,
            FMAX: math.nan if outcome.fmax is None else outcome.fmax,
            MODEL: job.model,
            JOB: str(job),
        } | outcome.keys
        return info | {key: value for key, value in added.items() if value is not None}
