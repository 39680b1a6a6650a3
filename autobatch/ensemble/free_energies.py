"""The free energies of stored results: at another temperature, and whether they may be mixed."""

import math
from pathlib import Path

import numpy as np

from autobatch.chem.names import mention
from autobatch.core import result_keys as key
from autobatch.core.errors import InputError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.ensemble.conformers import LevelOfTheory
from autobatch.ensemble.thermochemistry import Thermochemistry, lacks_rotors


class Conventions:
    """Finds free energies with rotors beside those of the first revision, which has none."""

    def __init__(self) -> None:
        self.with_rotors: Path | None = None
        self.earlier: Path | None = None

    def add(self, source: Path, record: Record) -> None:
        if key.ROTORS in record.outcome.keys:
            self.with_rotors = source
        elif self.earlier is None and _is_earlier(source, record):
            self.earlier = source

    @property
    def are_mixed(self) -> bool:
        return bool(self.with_rotors and self.earlier)

    def refuse_mixed(self) -> None:
        if self.are_mixed:
            raise InputError(
                f"{self.earlier} has free energies of an earlier release, with methyl groups as "
                f"vibrations, and in {self.with_rotors} they are rotors; run the command that "
                "made the first again with --overwrite, or give it to `relax run --thermo`"
            )

    def drop_earlier(self, source: Path, record: Record) -> None:
        if self.are_mixed and _is_earlier(source, record):
            record.outcome.keys |= dict.fromkeys((key.GIBBS, key.ENTHALPY, key.ENTROPY))


def _is_earlier(source: Path, record: Record) -> bool:
    keys = record.outcome.keys
    job = Provenance.parse(keys.get(key.JOB), source) if key.GIBBS in keys else None
    may_be = job is not None and (job.revision == 1 or key.FREQUENCIES_MODEL in keys)
    return may_be and lacks_rotors(record)


def frequencies_model(source: Path, record: Record) -> str:
    """The model that its thermal correction comes from."""
    carried = record.outcome.keys.get(key.FREQUENCIES_MODEL)
    return str(carried or LevelOfTheory.of(record, source).name)


def require_thermo(record: Record, source: Path) -> None:
    job = Provenance.parse(record.outcome.keys.get(key.JOB), source)
    if key.GIBBS not in record.outcome.keys and not (job and "thermo" in job.facts):
        raise InputError(
            f"there are no frequencies for {mention(record.structure, source)}, which --by gibbs "
            "needs; give these results to `relax run --thermo` first"
        )


def gibbs_at(temperature: float, record: Record, source: Path) -> float:
    """Return its free energy in eV, and bring its keys to that temperature too."""
    keys = record.outcome.keys
    try:
        keys[key.FREQUENCIES] = np.array(keys[key.FREQUENCIES], float, ndmin=1)
        if 3 * len(record.structure) - keys[key.FREQUENCIES].size not in (3, 5, 6):
            raise ValueError
        found = Thermochemistry.of(record, temperature)
        if not math.isfinite(found.gibbs + keys[key.FREQUENCIES].sum()):
            raise ValueError
    except (ArithmeticError, KeyError, TypeError, ValueError):
        raise InputError(
            f"the frequencies are damaged in {mention(record.structure, source)}; "
            "give it to `relax run --thermo` again"
        ) from None
    keys |= found.keys()
    return found.gibbs
