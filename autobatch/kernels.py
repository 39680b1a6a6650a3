"""The one door to alchemiops' Warp kernels, opened on first use so that the rest needs no Warp.

The kernels are called directly, on buffers that torch owns. alchemiops' torch bindings would add
seconds of compiler imports to every start, and Warp allocating for itself competes with torch's
cache for the card.
"""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from torch import Tensor

from autobatch.errors import ModelError, one_line


@cache
def warp() -> Any:
    """Warp, started without its banner and its complaint about a machine with no GPU."""
    try:
        wp = importlib.import_module("warp")
        wp.config.log_level = wp.LOG_WARNING
        with _silenced_stderr(), warnings.catch_warnings(action="ignore"):
            importlib.import_module("nvalchemiops")
    except (ImportError, RuntimeError) as error:
        raise ModelError(f"nvalchemi-toolkit-ops cannot start ({one_line(error)})") from error
    return wp


def alchemiops(module: str) -> Any:
    warp()
    with warnings.catch_warnings(action="ignore"):
        return importlib.import_module(f"nvalchemiops.{module}")


def view(tensor: Tensor, dtype: str) -> Any:
    """`tensor` as a Warp array of `dtype`, such as "vec3d", sharing its memory."""
    return warp().from_torch(tensor.contiguous(), getattr(warp(), dtype), requires_grad=False)


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    # Warp's native library writes to the descriptor, past sys.stderr.
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
