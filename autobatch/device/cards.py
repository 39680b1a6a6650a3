"""Which device a job takes, what the driver and torch see, and why a card cannot be used.

An obstacle is a message with the cause and the remedy.
"""

import os
import platform
import re
import subprocess
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from autobatch.core.errors import SettingsError, one_line

CPU = torch.device("cpu")
DRIVERS = {11: 450, 12: 525, 13: 580}
"""The oldest driver branch that runs each major version of CUDA."""
CUDA_12 = "install a CUDA 12 build of torch and warp-lang==1.17.0"


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    bytes: int


@dataclass(frozen=True)
class Driver:
    version: str | None = None
    cards: tuple[str, ...] = ()
    fault: str | None = None
    """Why it does not answer, on a machine that has a card."""

    def obstacle(self, cuda: str | None) -> str | None:
        """`cuda` is the version that torch was built for."""
        if self.fault:
            return f"{self.fault}; install NVIDIA's driver, or reboot if it was just updated"
        needed = DRIVERS.get(int(cuda.split(".")[0]), 0) if cuda else 0
        if self.version is None or (branch := int(self.version.split(".")[0])) >= needed:
            return None
        return (
            f"driver {self.version} is too old for this torch, which is built for CUDA {cuda}; "
            f"update it to R{needed} or later{f', or {CUDA_12}' if branch >= DRIVERS[12] else ''}"
        )


@dataclass(frozen=True)
class TorchView:
    cuda: str | None = None
    """The version that this torch was built for; None for a build without CUDA."""
    architectures: tuple[str, ...] = ()
    """Names such as sm_80 for machine code, or compute_90 for code that the driver compiles."""
    cards: tuple[Card, ...] = ()
    complaint: str | None = None
    """What torch said when CUDA did not start."""


@cache
def seen_by_torch() -> TorchView:
    # Torch warns of a bad driver once, at whatever first counts cards, a CPU's backward pass too.
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            each = [torch.cuda.get_device_properties(index) for index in range(count)]
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            return TorchView(torch.version.cuda, complaint=one_line(error))
        architectures = tuple(torch.cuda.get_arch_list())
    cards = tuple(Card(p.name, (p.major, p.minor), p.total_memory) for p in each)
    complaint = str(said[0].message).split(". ")[0] if said and not cards else None
    return TorchView(torch.version.cuda, architectures, cards, complaint)


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def identity(device: torch.device) -> str:
    """Name a card whatever its number, and differently on machines that share a home."""
    if device == CPU:
        return f"cpu-{platform.node()}"
    return str(torch.cuda.get_device_properties(device).uuid)


def seen_by_driver(root: Path = Path("/")) -> Driver:
    """Ask nvidia-smi, which comes with the driver. That can take a second, so jobs seldom do."""
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=20)
    except subprocess.TimeoutExpired:
        return Driver(fault="nvidia-smi does not answer")
    except OSError:
        # With the driver loaded, this is a container that was not given the card.
        missing = _has_card(root) and not (root / "proc/driver/nvidia").exists()
        return Driver(fault="NVIDIA's driver is not installed" if missing else None)
    if rows := re.findall(r"^(\d+\.[\d.]+), (.+)$", answer.stdout, re.MULTILINE):
        return Driver(rows[0][0], tuple(name for _, name in rows))
    said = (answer.stdout + answer.stderr).strip().partition("\n")[0].split(". ")[0]
    withheld = said.startswith("No devices")  # as in a queue's job that asked for none
    return Driver(fault=f"nvidia-smi says: {said}" if _has_card(root) and not withheld else None)


def _has_card(root: Path) -> bool:
    """Whether a display controller of NVIDIA's is on the PCI bus, whatever its driver."""
    return any(
        vendor.read_text().startswith("0x10de")
        and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in root.glob("sys/bus/pci/devices/*/vendor")
    )


def hidden() -> bool:
    """Whether CUDA_VISIBLE_DEVICES, by being empty or such as -1, asks for no card."""
    return not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


def why_no_card() -> str | None:
    """Why torch lists no card; None if the machine has none, or the user has hidden them."""
    if hidden():
        return None
    view, driver = seen_by_torch(), seen_by_driver()
    if (obstacle := driver.obstacle(view.cuda)) or not driver.cards:
        return obstacle
    card, said = driver.cards[0], f" ({view.complaint})" if view.complaint else ""
    if view.cuda is None:
        return f"this torch is built without CUDA, which the {card} needs; install a CUDA build"
    if not said and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        return f"CUDA_VISIBLE_DEVICES={visible} names no card; correct it or unset it"
    return f"torch cannot start CUDA on the {card}{said}; reboot, or reload the nvidia_uvm module"


def why_not(index: int) -> str | None:
    """Why torch cannot compute on a card that it lists."""
    view = seen_by_torch()
    name, capability, _ = view.cards[index]
    built = [
        (kind, divmod(int(number), 10))
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(view.architectures))
    ]
    # Machine code runs on later cards of its own generation only.
    if not built or any(
        own <= capability and (kind == "compute" or own[0] == capability[0]) for kind, own in built
    ):
        return None
    level = "compute capability {}.{}".format(*capability)
    cause = f"this torch has no code for cuda:{index}, a {name} of {level}"
    if capability < min(own for _, own in built):
        return f"{cause}; install torch's CUDA 12.6 build and warp-lang==1.17.0"
    return f"{cause}; install a build of torch for a later CUDA"


def first_usable() -> tuple[torch.device, str | None]:
    """What `auto` takes, and what made it pass over a card."""
    obstacles = [why_not(index) for index in range(len(seen_by_torch().cards))]
    if not obstacles:
        return CPU, why_no_card()
    return torch.device("cuda", obstacles.index(None)) if None in obstacles else CPU, obstacles[0]


def choose_device(name: str, option: str = "--device") -> torch.device:
    cards = len(seen_by_torch().cards)
    if name in ("auto", "cpu"):
        return first_usable()[0] if name == "auto" else CPU
    index = int(name.partition(":")[2] or 0)
    if index >= cards:
        found = f"only cuda:0 to cuda:{cards - 1}" if cards else "no CUDA device"
        cause = "CUDA_VISIBLE_DEVICES hides any" if hidden() else not cards and why_no_card()
        because = f": {cause}" if cause else ""
        raise SettingsError(f"{option} {name}: torch finds {found} on this machine{because}")
    if obstacle := why_not(index):
        raise SettingsError(f"{option} {name}: {obstacle}")
    return torch.device("cuda", index)
