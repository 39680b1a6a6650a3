"""The tags after an SDF record's connection table, read and written."""

import re
from typing import Any

import numpy as np

from autobatch.io.files.text import BLANK_BYTE
from autobatch.io.keys.conventions import NO_ORDERS
from autobatch.io.keys.storable import is_unicode
from autobatch.io.keys.values import as_json, format_value, number_or_text, parse_value

_HEADER = re.compile(rf"(?:(?:\A|\n[ \t]*\n)(?:\s|{BLANK_BYTE})*>|\n>(?=[^<\n]*<.*>))(.*)")
_BREAKS_OUT = re.compile(r"(?m)^(\s*$|\$\$\$\$|M  END|>[^<\n]*<.*>|_JSON )|[\r\0]")
ARRAY_PREFIX = "atoms."
"""A tag with this prefix holds an array with a row for each atom."""


def parse_tags(text: str) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    _, *pieces = _HEADER.split(text)
    for header, value in zip(pieces[::2], pieces[1::2], strict=True):
        name = named[1] if (named := re.search("<(.*)>", header)) else header.strip()
        while name in tags:
            name += "_again"
        tags[name] = _typed(value.removeprefix("\n").rstrip("\n"))
    return tags


def format_tag(name: str, value: Any) -> str:
    if not isinstance(value, str):
        text = format_value("", value.tolist() if isinstance(value, np.ndarray) else value)
    elif value and (_BREAKS_OUT.search(value) or not is_unicode(value) or _typed(value) != value):
        text = as_json(value)
    else:
        text = value
    return f">  <{name}>\n{text}\n\n"


def _typed(text: str) -> Any:
    is_json = text.startswith("_JSON ") and "\n" not in text
    return parse_value(text) if is_json else number_or_text(text)


def is_array(name: str, value: Any, atoms: int) -> bool:
    listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return name.startswith(ARRAY_PREFIX) and listed and len(value) == atoms


def has_no_orders(tags: dict[str, Any]) -> bool:
    return str(tags.get(NO_ORDERS)) == "unknown"
