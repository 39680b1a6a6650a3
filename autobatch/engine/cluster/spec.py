"""Which workers a job is to run on."""

import importlib.util
import re
from dataclasses import dataclass
from typing import Self

from autobatch.core.errors import SettingsError
from autobatch.core.settings import Settings


@dataclass(frozen=True)
class WorkerSpec:
    devices: tuple[str, ...] = ()
    """One for each worker to be started here; `("all",)` is every card."""
    scheduler: str | None = None
    """Or else the address of a cluster that is running, or its scheduler file."""

    @classmethod
    def of(
        cls, devices: str | None, workers: int | None, scheduler: str | None, settings: Settings
    ) -> Self | None:
        """Return None for a job in this process alone."""
        flags = {"--devices": devices, "--workers": workers, "--scheduler": scheduler}
        given = [name for name, value in flags.items() if value is not None]
        if not given:
            return None
        # On a cluster, --device is what each worker takes of its own machine.
        agrees = settings.device == "auto" or (settings.device == "cpu" and workers is not None)
        if not agrees and scheduler is None:
            given.append("--device")
        if len(given) > 1:
            raise SettingsError(f"{given[0]} and {given[1]} exclude each other; give one")
        # Only a cluster that is started here has a key to make.
        needed = ["distributed", "cryptography"] if scheduler is None else ["distributed"]
        if missing := " ".join(name for name in needed if not importlib.util.find_spec(name)):
            raise SettingsError(f"{given[0]} needs the dask extra: pip install {missing}")
        if scheduler is not None:
            return cls(scheduler=scheduler)
        if workers is not None and workers < 1:
            raise SettingsError(f"--workers must be 1 or more, not {workers}")
        return cls(("cpu",) * workers if workers else _cards(devices or ""))

    def local_devices(self) -> tuple[str, ...]:
        """Return the devices as this machine names them, and refuse one that it lacks."""
        import torch

        from autobatch.device.cards import choose_device

        if self.devices != ("all",):
            return tuple(str(choose_device(name, "--devices")) for name in self.devices)
        choose_device("cuda:0", "--devices")  # names the cause if there is none
        return tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))


def _cards(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if names != ("all",) and not all(re.fullmatch(r"cuda:(0|[1-9]\d*)", name) for name in names):
        raise SettingsError(f"--devices must be all, or a list such as cuda:0,cuda:1, not {text!r}")
    if len(set(names)) < len(names):
        raise SettingsError(f"--devices {text} names a card twice; one worker fills a card")
    return names
