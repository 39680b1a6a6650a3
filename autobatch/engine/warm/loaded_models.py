"""The models that are kept loaded, and which of them a call gets."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from autobatch.core.events import Event, Notice
from autobatch.core.settings import Settings
from autobatch.device.meter import Pass
from autobatch.engine.local import LocalEngine
from autobatch.potentials.entry import Model
from autobatch.potentials.models import FLOAT32_FMAX

MAX_IDLE_MODELS = 3
"""So many stay loaded while no call uses them."""


@dataclass(eq=False)
class LoadedModel:
    engine: LocalEngine
    notices: list[Notice] = field(default_factory=list)
    """What loading had to say. Every call gets them, as it would by itself."""

    def load(self) -> Iterator[Event]:
        if self.engine.loaded is not None:
            with self.engine.meter.span("load"):
                yield from self.notices
            return
        self.notices.clear()
        for event in self.engine.load():
            if isinstance(event, Notice):
                self.notices.append(event)
            yield event

    @contextmanager
    def working_for(self, *accounts: dict[str, Pass]) -> Iterator[None]:
        """Make its card the current one, and add what is measured to each call's passes."""
        meter, device = self.engine.meter, self.engine.device
        meter.passes = {}
        with torch.cuda.device(device if device.type == "cuda" else -1):
            yield
        for passes in accounts:
            _add(meter.passes, passes)


class LoadedModels:
    def __init__(self) -> None:
        self._kept: dict[Hashable, LoadedModel] = {}
        """The one that was asked for last comes last."""

    def find(self, model: Model, settings: Settings, busy: Collection[LoadedModel]) -> LoadedModel:
        key = _identity(model, settings)
        if (shared := self._kept.pop(key, None)) is None:
            self._evict(busy)
            shared = LoadedModel(LocalEngine(model, settings))
        self._kept[key] = shared
        return shared

    def rest(self) -> None:
        """Leave the devices to other programs, and keep the models."""
        self._release()
        for shared in self._kept.values():
            shared.engine.rest()

    def _release(self) -> None:
        engines = [shared.engine for shared in self._kept.values()]
        for memory in {engine.device: engine.meter.memory for engine in engines}.values():
            memory.release()

    def _evict(self, busy: Collection[LoadedModel]) -> None:
        """Make room for another model."""
        self._release()
        idle = [key for key, shared in self._kept.items() if shared not in busy]
        for place, key in enumerate(idle):
            memory = self._kept[key].engine.meter.memory
            if len(idle) - place > MAX_IDLE_MODELS or memory.free() < memory.total() / 2:
                self._kept.pop(key).engine.close()


def _identity(model: Model, settings: Settings) -> Hashable:
    """Return all that a loader looks at. A checkpoint that has been written to is another."""
    file = model.weights and model.weights.stat()
    version = file and (file.st_dev, file.st_ino, file.st_size, file.st_ctime_ns)
    precision = settings.precision, settings.fmax < FLOAT32_FMAX, settings.max_steps == 0
    return replace(model, weights=None), version, settings.device, precision


def _add(measured: dict[str, Pass], totals: dict[str, Pass]) -> None:
    for name, part in measured.items():
        total = totals.setdefault(name, Pass(name, part.memory))
        total.seconds += part.seconds
        total.peak_bytes = max(total.peak_bytes, part.peak_bytes)
        total.added_bytes = max(total.added_bytes, part.added_bytes)
        _add(part.parts, total.parts)
