"""Users' keys in a form that an output can hold. As text they have extended XYZ's notation."""

import json
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from autobatch.core.keys import add_keys
from autobatch.core.result_keys import JOB
from autobatch.io.files.text import spaced

_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d{0,17})")
# Without a point or a signed exponent, 1e10 is more often an identifier than a number.
_DECIMAL = re.compile(r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]\d+|nan|inf)")
_TRUTH = {"T": True, "F": False, "True": True, "False": False, "true": True, "false": False}
_TRUTH |= {"TRUE": True, "FALSE": False}
ESCAPED = "relax_escaped"
"""The key that holds, as JSON, those that would not read back under their own names."""
_ASE_MARKS = frozenset(
    f"__{name}__" for name in ("ndarray", "complex", "complex_ndarray", "datetime", "ase_objtype")
)
"""ASE's JSON takes a table with one of these names for an encoded object."""


def unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def parse_value(written: str) -> Any:
    if (value := _scalar(written)) is not None:
        return value
    text = unquoted(written)
    if text.startswith("_JSON "):
        try:
            return as_array(json.loads(text.removeprefix("_JSON ")))
        except (ValueError, RecursionError):
            return text
    listed = written[0] in "[{" and any(mark in text for mark in " ,")
    parted = unquoted(spaced(written)).replace(",", " ")
    words = (re.sub(r"[][{}]", " ", parted) if listed else parted).split()
    values = [_scalar(word) for word in words] if words and _scalar(words[0]) is not None else []
    if not values or None in values or (len(values) == 1 and "," in text):
        return text
    if len({isinstance(value, bool) for value in values}) > 1:
        return text
    if len(values) == 1:
        return values[0]
    rows = text.count("[") - 1 if written.startswith("[[") else 0
    return np.reshape(values, (rows, -1) if rows and len(values) % rows == 0 else -1)


def number_or_text(text: str) -> Any:
    """Read a number only where it would be written back in the very same way."""
    if "\n" in text or text.startswith(("'", '"', "_JSON ")) or not text.strip():
        return text
    value = parse_value(text)
    return value if isinstance(value, int | float) and format_value("", value) == text else text


def _scalar(word: str) -> Any:
    if _INTEGER.fullmatch(word):
        return int(word)
    return float(word) if _DECIMAL.fullmatch(word) else _TRUTH.get(word)


def as_array(value: Any) -> Any:
    """Turn a list of numbers into an array, and leave anything else as it is."""
    if not isinstance(value, list):
        return value
    try:
        array = np.array(value)
    except ValueError:  # ragged
        return value
    return array if array.dtype.kind in "bif" else value


def format_value(key: str, value: Any) -> str:
    if isinstance(value, str):
        # The reader takes a typographic minus for a plain one.
        as_written = "\u2212" not in value and (key == "comment" or not _looks_typed(value))
        if as_written and value.strip() and value.isprintable() and not value.startswith("_JSON"):
            return value
    elif key == "comment" or (isinstance(value, int) and abs(value) >= 10**18):
        return as_json(value)  # or it would be read as text
    elif type(value) is float:
        return repr(value)
    elif isinstance(value, bool | np.bool_):
        return "T" if value else "F"
    elif isinstance(value, Real):
        return str(value) if isinstance(value, int | np.integer) else repr(float(value))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "bif":
        is_vector = value.ndim == 1 and len(value) > 1
        if is_vector:
            return " ".join(format_value(key, item) for item in value.tolist())
    return as_json(value)


def as_json(value: Any) -> str:
    return "_JSON " + json.dumps(value, default=_encodable)


def _looks_typed(text: str) -> bool:
    """Say whether ASE would take this text for numbers or truth values."""
    try:
        for word in text.replace(",", " ").split():
            if word not in _TRUTH:
                float(word)
    except ValueError:
        return False
    return True


def _encodable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.todict() if hasattr(value, "todict") else repr(value)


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


def fits_32_bits(values: np.ndarray) -> bool:
    """ASE's files have no wider integers."""
    return bool((values.astype(np.int32) == values).all())
