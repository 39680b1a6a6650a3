"""What a single point takes over from the result that was its input."""

from typing import Any

import numpy as np

from autobatch.core import flags
from autobatch.core import result_keys as key
from autobatch.core.results import Record
from autobatch.core.settings import Settings
from autobatch.ensemble.thermochemistry import fingerprint

SAME_FINGERPRINT = 0.004
"""Å and u. A PDB file's rounding moves a fingerprint by a tenth of that."""
_LASTING = {flags.SADDLE, flags.IMAGINARY, flags.FREQUENCIES_UNCERTAIN, flags.SCAN_JUMP}
_LASTING |= {flags.OUT_OF_REACH, flags.BONDS_CHANGED, flags.SEPARATED, flags.STEREO_CHANGED}


def carry_over(record: Record, settings: Settings) -> None:
    """Give a result whose geometry was kept the free energy and the flags that still hold."""
    outcome, earlier = record.outcome, record.structure.earlier
    if not (earlier and settings.keeps_geometry) or outcome.energy is None:
        return
    its_flags = str(earlier.get(key.FLAGS, "")).split(",")
    has_its_own = settings.thermo or settings.ensure_minimum
    was_neutral = flags.CHARGE_IGNORED in its_flags
    composite = {} if has_its_own or was_neutral else _composite(record, earlier)
    if composite or key.SCAN in earlier:
        outcome.flags += tuple(flag for flag in its_flags if flag in _LASTING)
        outcome.keys |= composite
        if key.CHANGES in earlier:
            outcome.keys[key.CHANGES] = earlier[key.CHANGES]


def _composite(record: Record, earlier: dict[str, Any]) -> dict[str, Any]:
    """The keys of its free energy. There are none if the input was edited, or never had one."""
    keys = {name: earlier[name] for name in key.THERMO_KEYS if name in earlier}
    own = fingerprint(record)
    try:
        stated = np.array(keys.setdefault(key.FINGERPRINT, own), float)
        shift = (record.outcome.energy or 0.0) - float(earlier["energy"])
        keys |= {name: float(keys[name]) + shift for name in (key.GIBBS, key.ENTHALPY)}
        return keys if np.abs(stated - own).max() <= SAME_FINGERPRINT else {}
    except (KeyError, TypeError, ValueError):
        return {}
