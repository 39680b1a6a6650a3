"""What looks like a SMILES, be it a mistyped one. This needs no RDKit."""

import re

_ATOM = r"\[[^\][\s]+\]|Cl|Br|[BCNOPSFIbcnops*]"
_TOKEN = re.compile(rf"{_ATOM}|[-=#$:/\\().%@+~<>\d\][H]")
_SUFFIX = re.compile(r"\.([A-Za-z]\w*)$")
MOSTLY = 0.75
"""A mistyped SMILES still has this share of its characters right."""


def looks_like_smiles(text: str) -> bool:
    """Judge its first word. Words such as `conf1`, `POSCAR` or `C6H6.xyz` are no SMILES."""
    word = "".join(text.split()[:1])
    strange = _TOKEN.sub("", word)
    if not re.match(rf"{_ATOM}|\[", word) or _has_suffix(word) or re.fullmatch(r"[a-z/.]+", word):
        return False
    is_marked = re.search(r"[=#(@[]", word) is not None
    if not is_marked and (word.endswith("/") or strange != strange.upper() or "_" in strange):
        return False
    return len(strange) <= (1 - MOSTLY) * len(word)


def is_meant_as_smiles(argument: str) -> bool:
    """Judge an argument that names no file. A name may follow the SMILES, as in a file of them."""
    return looks_like_smiles(argument) and not _has_suffix(argument)


def lists_smiles(start: str) -> bool:
    """Say whether a text begins with a heading for SMILES, or has one in most of its lines."""
    lines = [line for line in start.split("\n") if line.strip() and line[0] != "#"][:20]
    rows = [re.split(r'[\s,;"]+', line.strip()) for line in lines]
    headed = any(word.lower().endswith("smiles") for row in rows[:1] for word in row)
    return headed or 2 * sum(any(map(looks_like_smiles, row)) for row in rows) >= max(len(rows), 1)


def _has_suffix(text: str) -> bool:
    """The `.Cl` of a hydrochloride is none."""
    return bool((suffix := _SUFFIX.search(text)) and _TOKEN.sub("", suffix[1]))
