"""Users' keys in a form that an output can hold, whatever their names and values."""

import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from autobatch.core.keys import add_keys
from autobatch.core.result_keys import JOB
from autobatch.io.keys.values import as_array, as_json, parse_value

ESCAPED = "relax_escaped"
"""This key holds, as JSON, the keys that would not read back under their own names."""
_ASE_MARKS = frozenset(
    f"__{name}__" for name in ("ndarray", "complex", "complex_ndarray", "datetime", "ase_objtype")
)
"""ASE's JSON takes a table with one of these names for an encoded object."""


def plain(value: Any) -> Any:
    """Reduce it to numbers, text, lists, tables and numeric arrays, or else to its `repr`."""
    if type(value) in (str, int, float, bool, complex) or value is None:
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return value
    if isinstance(value, np.ndarray | np.generic):
        return float(value) if isinstance(value, np.floating) else plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return joined({name: plain(item) for name, item in value.items()})
    if hasattr(value, "todict"):
        return value if hasattr(value, "ase_objtype") else plain(value.todict())
    if isinstance(value, Real):
        return int(value) if isinstance(value, int) else float(value)
    return str(value) if isinstance(value, str) else repr(value)


def joined(
    *tables: dict[Any, Any], reserved: Callable[[str, Any], bool] = lambda name, value: False
) -> dict[str, Any]:
    """Return the keys of all these tables. One whose name is taken or reserved gets another."""
    keys: dict[str, Any] = {}
    for table in tables:
        add_keys(keys, table, reserved)
    return keys


def take_unfit(keys: dict[str, Any], fits: Callable[[str, Any], bool]) -> dict[str, Any]:
    """Remove and return the keys that belong under `ESCAPED`."""
    unfit = [name for name, value in keys.items() if name == ESCAPED or not fits(name, value)]
    return {name: keys.pop(name) for name in unfit}


def fits_a_line(name: str) -> bool:
    return bool(name) and name.isprintable()


def is_unicode(text: str) -> bool:
    """JSON and Python allow half a surrogate pair, which no encoding can write."""
    return text.isascii() or re.search("[\ud800-\udfff]", text) is None


def _fits_ase_json(name: str, value: Any) -> bool:
    """ASE reads any name that is a whole number as that number, so `007` would come back as 7."""
    try:
        same = str(int(name)) == name
    except ValueError:
        same = True
    return same and name not in _ASE_MARKS and not _is_marked(value)


def _is_marked(value: Any) -> bool:
    if isinstance(value, dict):
        return not _ASE_MARKS.isdisjoint(value) or any(map(_is_marked, value.values()))
    return isinstance(value, list) and any(map(_is_marked, value))


def escaped_for_ase(keys: dict[str, Any]) -> dict[str, str]:
    """Take out the keys that ASE's JSON would change, and return them as text, which it keeps."""
    unfit = take_unfit(keys, _fits_ase_json)
    return {ESCAPED: as_json(unfit)} if unfit else {}


def unescape(info: dict[str, Any]) -> None:
    """Put the keys that our writer kept under `ESCAPED` back under their own names."""
    if ESCAPED in info and JOB in info:
        table = info[ESCAPED]
        table = parse_value(table) if isinstance(table, str) and table else table
        if isinstance(table, dict):
            del info[ESCAPED]
            add_keys(info, {name: as_array(value) for name, value in table.items()})


def named_by_text(keys: dict[Any, Any]) -> dict[str, Any]:
    """ASE's JSON turns the name `7` into a number."""
    return {str(name): value for name, value in keys.items()}


def fits_32_bits(values: np.ndarray) -> bool:
    """ASE's files have no wider integers."""
    return bool((values.astype(np.int32) == values).all())
