"""Numbered lines, for the readers that name the one they cannot read."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

from autobatch.core.structures import Structure
from autobatch.io.files.text import open_lines, spaced
from autobatch.io.formats.structure_file import Damaged

_FORTRAN = str.maketrans({"D": "e", "d": "e", "\u2212": "-", "_": "!"})


class BadLine(Exception):
    def __init__(self, number: int, cause: str) -> None:
        self.number, self.cause = number, cause


class Line(NamedTuple):
    number: int
    text: str
    """Without its end."""

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For any `ValueError` meanwhile."""
        try:
            yield
        except ValueError as error:
            raise BadLine(self.number, str(error)) from None


def numbered(path: Path) -> Iterator[Line]:
    with open_lines(path) as lines:
        for number, text in enumerate(lines, 1):
            # `cat` leaves each file's byte-order mark at the start of a line.
            yield Line(number, spaced(text).lstrip("\ufeff").rstrip())


def split_at(lines: Iterable[Line], is_separator: Callable[[str], object]) -> Iterator[list[Line]]:
    """The runs of lines between the separators."""
    runs = groupby(lines, lambda line: not is_separator(line.text))
    return (list(run) for between, run in runs if between)


def each_read[T](
    parts: Iterable[T], read: Callable[[T], Iterable[Structure]]
) -> Iterator[Structure | Damaged]:
    """The structures of all a file's parts, counted through. A bad line costs only its part."""
    indices = count()
    for part in parts:
        try:
            structures = list(read(part))
        except BadLine as bad:
            yield Damaged(next(indices), bad.number, bad.cause)
            continue
        for structure in structures:
            structure.index = next(indices)
            yield structure


def real(word: str) -> float:
    """Also with Fortran's or Mathematica's exponent, or a typographic minus."""
    try:
        return float(word.replace("*^", "e").translate(_FORTRAN))
    except ValueError:
        raise ValueError(f"{word.strip()[:40]!r} is not a number") from None


def whole(word: str) -> int:
    if not (number := real(word)).is_integer() or abs(number) > 1e9:
        raise ValueError(f"{word.strip()[:40]!r} is not a whole number")
    return int(number)
