"""When Python looks for garbage. At its own pace, that is a fifth of a small call's time."""

import gc
import sys

_USUAL = gc.get_threshold()


def collect_rarely() -> None:
    """Collect rarely during the imports, which make many objects and no garbage."""
    gc.set_threshold(50_000)


def collect_as_usual() -> None:
    """Collect while relaxing, since ASE's calculators are in cycles and may hold much memory."""
    gc.set_threshold(*_USUAL)


def skip_last_collection() -> None:
    """Skip the collection at exit, unless it may close a calculator's files."""
    if "autobatch.potentials.calculator" not in sys.modules:
        gc.freeze()
