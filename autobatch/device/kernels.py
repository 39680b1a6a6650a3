"""The one door to alchemiops' Warp kernels, opened on first use so that the rest needs no Warp.

The kernels are called directly, on buffers that torch owns. alchemiops' torch bindings would add
seconds of compiler imports to every start, and Warp allocating for itself competes with torch's
cache for the card.
"""

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from autobatch.core.cache import cache_folder
from autobatch.core.errors import ModelError, one_line
from autobatch.device.cards import CPU, DRIVERS

D3, PAIR_SEARCH = "interactions.dispersion._dftd3", "neighbors.batch_naive"
_SELF_CONTAINED = {D3: (), PAIR_SEARCH: ("neighbors.neighbor_utils",)}
"""Modules of alchemiops, each with the only others that it imports."""
_importing = threading.Lock()


@cache
def warp() -> Any:
    """Warp, started without its banner and its complaint about a machine with no GPU."""
    try:
        wp = importlib.import_module("warp")
        wp.config.log_level = wp.LOG_WARNING
        _ensure_kernel_cache(wp)
        with _silenced_stderr(), warnings.catch_warnings(action="ignore"):
            importlib.import_module("nvalchemiops")
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(
            f"nvalchemi-toolkit-ops cannot start ({one_line(error)}); reinstall it and warp-lang"
        ) from error
    return wp


def _ensure_kernel_cache(wp: Any) -> None:
    """If Warp's cache cannot be written, make one for this process that links to its kernels."""
    usual = os.environ.get("WARP_CACHE_PATH") or cache_folder().with_name("warp")
    kept = Path(usual, wp.config.version)
    with suppress(OSError):
        if wp.config.kernel_cache_dir is None:
            kept.mkdir(parents=True, exist_ok=True)
    if wp.config.kernel_cache_dir or os.access(kept, os.W_OK | os.X_OK):
        return
    wp.config.kernel_cache_dir = folder = tempfile.mkdtemp(prefix="relax-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (own := Path(folder, kept.name)).mkdir()
    with suppress(OSError):
        for module in kept.iterdir():
            (own / module.name).symlink_to(module.absolute())


def obstacle(device: torch.device) -> str | None:
    """Why Warp cannot compute on a device that torch can. Each brings its own CUDA."""
    wp = warp()
    if device.type != "cuda":
        return None
    cards, toolkit = wp.get_cuda_devices(), wp.get_cuda_toolkit_version()
    oldest = min(wp.get_cuda_supported_archs(), default=0)
    if device.index < len(cards) and cards[device.index].arch >= oldest:
        return None
    build = f"for CUDA {toolkit[0]}" if toolkit else "without CUDA"
    driver = "CUDA {}.{}".format(*(wp.get_cuda_driver_version() or "??"))
    return (
        f"Warp {wp.__version__}, built {build}, has no code for {device} on a driver for "
        f"{driver}; pip install warp-lang==1.17.0, which is for CUDA 12 and older cards; "
        f"or update the driver to R{max(DRIVERS.values())} or later and reinstall warp-lang"
    )


@cache
def require(device: torch.device) -> None:
    if found := obstacle(device):
        raise ModelError(found)


def on(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which kernels run in step with torch's work on `device`."""
    require(device)
    # Warp's own stream keeps in step with torch's default one, but with no other.
    if device == CPU or torch.cuda.current_stream(device) == torch.cuda.default_stream(device):
        return warp().ScopedStream(None)
    return warp().ScopedStream(warp().stream_from_torch(device))


def alchemiops(module: str) -> Any:
    warp()
    with warnings.catch_warnings(action="ignore"), _importing:
        if module in _SELF_CONTAINED:
            for needed in (*_SELF_CONTAINED[module], module):
                _import_without_packages(needed)
        return importlib.import_module(f"nvalchemiops.{module}")


def _import_without_packages(module: str) -> None:
    """Its packages would import all their kernels, and Warp parses each: seconds for nothing."""
    if (name := f"nvalchemiops.{module}") in sys.modules:
        return
    folder = Path(sys.modules["nvalchemiops"].__path__[0], *module.split(".")[:-1])
    spec = PathFinder.find_spec(name, [str(folder)])
    if spec is None or spec.loader is None:
        raise ModelError(f"nvalchemi-toolkit-ops has no {module}; reinstall it")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise


def view(tensor: Tensor, dtype: str) -> Any:
    """`tensor` as a Warp array of `dtype`, such as "vec3d", sharing its memory."""
    require(tensor.device)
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
