"""What passes between a call and the engine, besides the engine's methods and their events."""

import os
from typing import Any, NamedTuple

CARDS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_TF32_OVERRIDE")
"""The variables that decide which card computes, and how."""


class Returned(NamedTuple):
    """The message that ends a method's events."""

    value: Any
    statistics: dict[str, Any] | None
    """The call's figures so far, so that its report needs no engine that may have died."""


class EngineLost(Exception):
    """The engine cannot serve a call, or can no longer. The message says why."""


def variables(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ.get(name, "unset") for name in names}
