"""Adding keys to a structure's own without losing any."""

from collections.abc import Callable
from typing import Any

import numpy as np


def add_keys(
    keys: dict[str, Any],
    added: dict[Any, Any],
    reserved: Callable[[str, Any], bool] = lambda name, value: False,
) -> None:
    """Add each under its name as text or, if that is taken or reserved, as the first free one of
    `input_NAME`, `input_input_NAME` and so on."""
    for given, value in added.items():
        name = str(given)
        if name in keys or reserved(name, value) or (name != given and name in added):
            name = f"input_{name}"
            while name in keys or name in added:
                name = f"input_{name}"
        keys[name] = value


def set_state(keys: dict[str, Any], name: str, value: int) -> None:
    """Set a charge or multiplicity. A value for each atom under that name is kept as well."""
    theirs, keys[name] = keys.get(name), value
    if isinstance(theirs, list | tuple | np.ndarray) and np.array(theirs, object).size > 1:
        add_keys(keys, {name: theirs})
