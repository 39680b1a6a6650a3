"""The comment line of an XYZ frame: extended XYZ's keys, or free text that may state a charge.

ASE's parser turns bare words into keys, `007` into 7 and `charge 0` into a cation, and strips
SMILES of brackets and backslashes. Here text stays text, and is written so that ASE agrees.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from autobatch.chem.constraints.held import fixes_cartesians
from autobatch.core.structures import Structure
from autobatch.io.files.text import BLANK_BYTE, BYTE, as_laid_out
from autobatch.io.formats.structure_file import Keys
from autobatch.io.keys.conventions import CONSTRAINTS, MULTIPLETS, SPELLINGS
from autobatch.io.keys.values import (
    ESCAPED,
    fits_a_line,
    format_value,
    joined,
    parse_value,
    plain,
    take_unfit,
    unquoted,
)

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'  # possessive, or a long value takes gigabytes
_VALUE = rf"""({_QUOTED}|'[^']*'|\{{[^{{}}]*\}}|\[[-+\d\s.,eETF\[\]]*\]|\S+)(?!\S)"""
_PAIR = re.compile(rf"(?<!\S)([A-Za-z_][\w.-]*(?:{BYTE}[\w.-]*)*)={_VALUE}")
_BLANK_OUTSIDE_QUOTES = re.compile(rf"""(=\s*(?:{_QUOTED}|'[^']*'))|{BLANK_BYTE}""")
_EXTENDED_PAIR = re.compile(rf'(?<!\S)({_QUOTED}|[^\s="]+)\s*=(?:\s+(?![^\s="]+=))?{_VALUE}')
_EXTENDED = re.compile(r"(?<!\S)(?:Properties|Lattice)\s*=", re.IGNORECASE)
_STATE = re.compile(
    # UHF 6-31G names a method.
    rf"(?<![\w/-])(?!uhf\s+[^:=\s])({'|'.join(SPELLINGS)})['\"]?\s*(?:[:=]\s*)?"
    rf"((?:(?<=[:=])[-+] |(?<=[:=] )[-+] |[-+])?\d+(?:\.\d+)?|(?<=[:= ])(?:{'|'.join(MULTIPLETS)}))"
    r"([-+](?!\d))?(?![\w/])",
    re.IGNORECASE,
)
_BOTH = re.compile(
    r"\b(?:charge|chrg|chg)\s*(?:[/,&]|and)\s*(?:spin|mult|multiplicity)\s*[:=]?\s*"
    r"([-+]?\d+)(?:\s*[/,]\s*|\s+)(\d+)\b",
    re.IGNORECASE,
)
_SMILES = re.compile(
    r"(?:Cl|Br|[BCNOPSFIcnops\d-])+=(?:[BCNOPS]|\[)(?:Cl|Br|[BCNOPSFIHcnops\W\d])*"
)
_NAMES = ("name", "title", "id", "freeze")
_PLAIN = re.compile(r"[\w.+:;,/@-]+")
LAYOUT = ("properties", "lattice", "pbc")


def parse_comment(line: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Return the keys, with any free text under `comment`, and the charge and spin in that text."""
    parted = _BLANK_OUTSIDE_QUOTES.sub(lambda m: m[1] or " ", line) if "\\x" in line else line
    extended = _EXTENDED.search(parted) is not None
    pieces = (_EXTENDED_PAIR if extended else _PAIR).split(parted)
    words = " ".join(" ".join(pieces[::3]).split())
    info: dict[str, Any] = {}
    read = _read_pair if len(line) > 2000 or "_JSON" in line else _remembered_pair
    for key, text in zip(pieces[1::3], pieces[2::3], strict=True):
        name, value = read(key, text, extended)
        if name is None or name in info:
            words += f" {unquoted(key)}={text}"
        else:
            info[name] = value.copy() if type(value) is np.ndarray else value
    if not words:
        return info, []
    text = words.strip() if extended else line.strip()
    info["comment"] = f"{info['comment']} {text}" if extended and "comment" in info else text
    return info, _stated(words)


def _read_pair(key: str, text: str, extended: bool) -> tuple[str | None, Any]:
    """Return the name and the value. What only looks like a key gets no name."""
    key = unquoted(key)
    value = unquoted(text) if key == "comment" and "_JSON" not in text else parse_value(text)
    if key in _NAMES and _would_change(value, text):
        value = unquoted(text)
    is_state = key.lower() in SPELLINGS and isinstance(value, str)
    is_sentence = is_state and _STATE.match(as_laid_out(f"{key}={text}"))  # such as `charge=1,`
    is_list = "=" in text and text[0] not in "'\"" and _STATE.search(as_laid_out(text))  # E=1,chg=0
    is_smiles = not extended and _SMILES.fullmatch(f"{key}={text}")
    return None if is_sentence or is_list or is_smiles else key, value


_remembered_pair = lru_cache(maxsize=256)(_read_pair)  # most repeat from frame to frame


def _would_change(value: Any, written: str) -> bool:
    """Compound 1.10 is not compound 1.1, and "1,2 3,4" is not one list."""
    if isinstance(value, float):
        return repr(value) != unquoted(written)
    return isinstance(value, np.ndarray) and re.search(r",\d+ +\d|\d +\d+,", written) is not None


def _stated(words: str) -> list[tuple[str, str]]:
    words = as_laid_out(words).replace("\u2013", "-")
    stated = [
        pair for both in _BOTH.findall(words) for pair in zip(("charge", "spin"), both, strict=True)
    ]
    for key, number, sign in _STATE.findall(_BOTH.sub(" ", words)):
        if not number.isalpha() or SPELLINGS[key.lower()] == "spin":
            stated.append((key, sign + number.replace(" ", "")))
    return stated


def format_comment(info: dict[str, Any]) -> str:
    pairs = (_known_pair if type(v) in (str, int) else _pair for v in info.values())
    return " ".join([pair(*item) for pair, item in zip(pairs, info.items(), strict=True)])


def _pair(key: str, value: Any) -> str:
    text = _quoted(format_value(key, value))
    if isinstance(value, str) and key.lower() in SPELLINGS and text[0] != '"':
        text = f'"{text}"'  # or `mult=triplet` would be read as a sentence
    return f"{_quoted(key)}={text}"


_known_pair = lru_cache(maxsize=256)(_pair)


def _quoted(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def comment_keys(structure: Structure, *tables: Keys) -> Keys:
    others = [c.todict() for c in structure.constraints if not fixes_cartesians(c)]
    reserved = {CONSTRAINTS: others} if others else {}
    keys = joined(*tables, reserved=lambda name, _: name.lower() in LAYOUT or name in reserved)
    info = {name: plain(value) for name, value in keys.items()}
    if unfit := take_unfit(info, lambda name, _: fits_a_line(name) and "\u2212" not in name):
        info[ESCAPED] = unfit
    return info | reserved
