"""Validators of settings. Each returns a loose value in its final type, or raises a ValueError
that says what the value must be."""

import math
import os
import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

type Validator = Callable[[Any], Any]
type AtomList = tuple[int, ...]
"""One to four atoms: an atom, a distance, an angle or a dihedral."""

HEAVY = "heavy"
"""Every element but hydrogen."""
ROTATABLE = "rotatable"
"""One dihedral for each rotatable bond."""


class Frozen(NamedTuple):
    """One entry of `--freeze`, or of the key of that name."""

    atoms: AtomList
    """The atoms, from 1. `rotatable` has none, since each structure has its own."""
    value: float | None = None
    """Å or degrees. None keeps the one at the start."""

    def __str__(self) -> str:
        stated = "" if self.value is None else f"={self.value:.12g}"
        return ",".join(map(str, self.atoms)) + stated or ROTATABLE


def matching(pattern: str, wanted: str) -> Validator:
    def check(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(wanted)
        return value

    return check


def name_of(what: str) -> Validator:
    return matching(r".+", f"the name of {what}")


calculator = matching(r"\w[\w.]*:\w[\w.]*", "MODULE:CALLABLE, such as my_dft:calculator")
device = matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu or cuda:N")


def whole(least: int | None = None) -> Validator:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ValueError("a whole number")
        if least is not None and int(value) < least:
            raise ValueError(f"{least} or more")
        return int(value)

    return check


def member(choices: type[StrEnum]) -> Validator:
    def check(value: Any) -> StrEnum:
        if value not in list(choices):
            raise ValueError(f"one of {', '.join(choices)}")
        return choices(value)

    return check


def positive(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError("a positive number")
    return float(value)


def finite(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError("a number")
    return float(value)


def frozen(value: Any) -> tuple[AtomList | str, ...]:
    """Sort the entries of `--freeze`. One with a value stays text, such as `1,2,3,4=90`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and len(value) > 1 and _are_numbers(value):
        raise ValueError("a list of lists, such as [[1, 2]] for a distance or [[1], [2]] for atoms")
    entries = sorted(set(frozen_in(value)), key=lambda each: (each.atoms, str(each)))
    return tuple(each.atoms if each.atoms and each.value is None else str(each) for each in entries)


def elements(value: Any) -> tuple[str, ...]:
    from ase.data import chemical_symbols

    known = {name.lower(): name for name in [*chemical_symbols[1:], HEAVY]}
    text = " ".join(map(str, value)) if isinstance(value, list | tuple | set) else str(value)
    words = set(text.replace(",", " ").lower().split())
    if words - known.keys():
        raise ValueError(f"symbols of elements, such as C,N, or {HEAVY} for all but hydrogen")
    return tuple(sorted(known[word] for word in words))


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("the name of a file")
    return Path(value).expanduser()


def size(value: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match:
        number, prefix, binary = match.groups()
        power = " kmgt".index(prefix or " ")
        count = int(float(number) * (1024 if binary else 1000) ** power)
        # A bare 8 means gigabytes to its author, never eight bytes.
        if count >= (1 if prefix else 2**20):
            return count
    raise ValueError("a size with its unit, such as 8GiB or 500MB")


def frozen_in(value: Any) -> tuple[Frozen, ...]:
    """Parse `5`, `[1, 2]`, `"1,2=1.5;3,4"` or a list of such."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and not _are_numbers(value):
        return tuple(entry for item in value for entry in frozen_in(item))
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return tuple(_entry(part) for part in text.split(";") if part.strip())


def _entry(text: str) -> Frozen:
    if text.strip().lower() == ROTATABLE:
        return Frozen(())
    listed, has_value, value = (part.strip() for part in text.partition("="))
    if "," in listed and re.search(r"\d\s+\d", listed):
        raise ValueError("atoms joined by commas, and sets of them by semicolons, such as 1,2;3,4")
    atoms = tuple(int(word) if word.isdecimal() else 0 for word in re.split(r"\s*,\s*|\s+", listed))
    if min(atoms) < 1 or len(atoms) > 4 or len(set(atoms)) < len(atoms):
        raise ValueError(
            f"one to four different atoms, counted from 1, such as 5 or 1,2,3,4, or {ROTATABLE}"
        )
    if not has_value:
        return Frozen(atoms)
    number = value.removesuffix("Å" if len(atoms) == 2 else "°").strip().replace("−", "-")
    if len(atoms) == 1 or not re.fullmatch(r"[-+]?(\d{1,9}\.?\d*|\.\d+)(e-\d+)?", number):
        raise ValueError("two to four atoms and a value in Å or degrees, as in 1,2,3,4=90")
    return Frozen(atoms, float(number))


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, Integral) for value in values)
