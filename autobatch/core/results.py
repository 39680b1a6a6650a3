"""How the work on one structure ended."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from autobatch.core.keys import set_state
from autobatch.core.provenance import Provenance
from autobatch.core.structures import Floats, Structure

LOWEST_FREQUENCY = "relax_lowest_frequency"
FREQUENCIES = "relax_frequencies"
"""The keys for them in cm⁻¹, negative if imaginary."""
NOISE = 20.0
"""cm⁻¹. An imaginary frequency under this is no saddle."""
ZPE, ENTHALPY, GIBBS = "relax_zpe", "relax_enthalpy", "relax_gibbs"
ENTROPY, SYMMETRY_NUMBER = "relax_entropy", "relax_symmetry_number"
TEMPERATURE = "relax_temperature"
ENSEMBLE_GIBBS, CONFORMATIONAL_ENTROPY = "relax_ensemble_gibbs", "relax_conformational_entropy"
"""The keys of thermochemistry, in eV, eV/K and K. The last two are of a ranked group."""
PREVIOUS_ENERGY, PREVIOUS_MODEL = "relax_previous_energy", "relax_previous_model"
"""The keys for those of the result that was the input."""
GROUP, PARENT, TOTAL_EVALUATIONS = "relax_group", "relax_parent", "relax_total_evaluations"
"""The keys of a study's results: which belong together, the index of the input structure that
they came from, and all that their search or scan spent."""
SCAN, SCAN_VALUE = "relax_scan", "relax_scan_value"
"""The keys of a scan's point: the scanned atoms, and their value in Å or degrees."""
COMPLETENESS, DISCARDED = "relax_completeness", "relax_discarded"
"""The keys of a search: the estimated share of the population that it found, and how many of its
starts ended as another molecule."""
TOO_HIGH, NEAR_KNOWN = "given up, as too high", "given up, as near a known minimum"
OUT_OF_EVALUATIONS = "out of evaluations"
"""The reasons for which a `StopRule` ends a start."""


class Status(StrEnum):
    CONVERGED = "converged"
    UNCONVERGED = "unconverged"
    """Out of steps."""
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
    """One evaluated geometry on a structure's path."""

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
    """For `--trajectory`. The journal does not keep it."""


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
        """The input's own keys, the electronic state, and the result keys."""
        structure, outcome = self
        info = dict(structure.info)
        for name, value in (("charge", structure.charge), ("spin", structure.spin)):
            if value is not None:
                set_state(info, name, value)
        added = {
            "relax_index": structure.index,
            "relax_status": outcome.status.value,
            "relax_reason": outcome.reason,
            "relax_flags": ",".join(self.flags) or None,
            "relax_evaluations": outcome.evaluations,
            "relax_fmax": math.nan if outcome.fmax is None else outcome.fmax,
            "relax_model": job.model,
            "relax_job": str(job),
        } | outcome.keys
        return info | {key: value for key, value in added.items() if value is not None}
