"""From a located model to a potential that is ready on a device, and what all loaders share."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from autobatch.core.errors import ModelError, one_line
from autobatch.core.events import Event, Stage, Waiting
from autobatch.core.settings import Precision, Settings
from autobatch.core.structures import Structure
from autobatch.device.batch import Batch, Rounding
from autobatch.device.meter import Meter
from autobatch.potentials.entry import Model
from autobatch.potentials.terms import Potential, Sum


@dataclass
class Loaded:
    potential: Potential
    code: str
    """Which code evaluates it, for reports: `fast` or `stock` for ORB, otherwise the library."""
    precision: Precision = Precision.FLOAT64
    edge_bytes: int = 0
    """The registry's guess, for this code and precision."""
    compiled: bool | None = None
    """It is None until compiling has been tried."""
    on_device: Potential | None = None
    """The potential without the terms that the host computes, if it has any. The probe takes it."""
    products: tuple[str, str] | None = None
    """In mixed precision, the names of the rough and the precise matrix products."""
    rounding: Rounding | None = None

    def compile_for(self, seconds: float) -> Iterator[Event]:
        """Spend time now on faster evaluations, if the model can and so much work repays it."""
        yield from ()


def as_trained(model: Model) -> Model:
    """`model` with the cutoff and the elements of a checkpoint that may have been fine-tuned."""
    return resolve_name(model.fine_tuning)(model) if model.fine_tuning else model


def load(model: Model, settings: Settings, meter: Meter) -> Stage[Loaded]:
    yield Waiting(f"Loading {model.label}")
    made = resolve_name(model.loader)(model, settings, meter)
    loaded: Loaded = made if isinstance(made, Loaded) else (yield from made)
    for term in sorted(model.terms, key=lambda term: term.on_host):
        if term.loader is None:
            continue
        if term.on_host and loaded.on_device is None:
            loaded.on_device = loaded.potential
        yield Waiting(f"Loading {term.title}, which takes longest the first time")
        added = resolve_name(term.loader)(model, meter.device)
        loaded.potential = Sum(loaded.potential, term.name, added, meter)
    return loaded


def trial_batch(device: torch.device) -> Batch:
    """A lopsided hydroxylamine cation, squeezed so that the nuclear repulsion counts."""
    positions = [[0, 0, 0], [1.2, 0.1, 0.2], [-0.4, 0.8, 0.3], [-0.3, -0.7, 0.6], [1.6, -0.2, -0.6]]
    molecule = Structure(0, np.array([7, 8, 1, 1, 1]), np.array(positions), charge=1, spin=2)
    return Batch.of([molecule], device)


# SevenNet's checkpoints hold a few NumPy numbers, under NumPy 1's or NumPy 2's module names.
_REBUILDERS: list[Any] = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
_NUMPY: list[Any] = [
    np.ndarray,
    np.dtype,
    *(type(np.dtype(name)) for name in ("f4", "f8", "i4", "i8")),
    *_REBUILDERS,
    *((rebuild, f"numpy.core.multiarray.{rebuild.__name__}") for rebuild in _REBUILDERS),
]


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Its tensors and numbers, without running the code that a pickle can carry."""
    try:
        with torch.serialization.safe_globals(_NUMPY):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ModelError(
            f"{path} is not a checkpoint of plain tensors, and pickled code is never run; "
            "save it with torch.save(model.state_dict(), FILE)"
        ) from None
    except Exception as error:
        raise ModelError(f"{path} cannot be read as a checkpoint ({one_line(error)})") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} holds a {type(content).__name__}, not a model's tensors")
    return content
