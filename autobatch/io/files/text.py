r"""A text file's lines, gzipped or not. A byte that is not valid text shows as, say, `\xc5`."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import webencodings  # type: ignore[import-untyped]
from xopen import xopen

from autobatch.core.errors import InputError, OutputError
from autobatch.core.structures import MOST_ATOMS

LONGEST_LINE = 250 * MOST_ATOMS
"""Characters. One line may hold a value for each atom, even a 3 × 3 tensor."""
CHUNK = 2**16
"""Bytes."""
BYTE = r"\\x[89a-f][0-9a-f]"
BLANK_BYTE = r"(?<!\\)\\x(?:a0|85)"
"""Patterns for a byte that was not decoded, and for one that separates words, as a no-break
space does."""
_FORTRAN = str.maketrans({"D": "e", "d": "e", "\u2212": "-", "_": "!"})


@contextmanager
def open_text(path: Path) -> Iterator[Iterator[str]]:
    """The text in pieces, with every kind of line end as a newline."""
    # Given no name, xopen goes by the content. Two bytes of it tell gzip, and a third would
    # let it take a title that begins with BZh for bzip2. The rarer kinds need their suffix.
    peeked = CHUNK if path.suffix in (".bz2", ".xz") else 2
    with (
        open(os.open(path, os.O_RDONLY), "rb", buffering=peeked) as nameless,  # noqa: PTH123
        xopen(nameless, "rb", threads=0) as content,
    ):
        text, _ = webencodings.iter_decode(_chunks(path, content), "utf-8", "backslashreplace")
        yield _with_newlines(text)


def _chunks(path: Path, content: BinaryIO) -> Iterator[bytes]:
    try:
        while chunk := content.read(CHUNK):
            yield chunk
    except Exception as error:  # each of xopen's decompressors has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{path}: the compressed data is damaged ({error})") from None


def _with_newlines(pieces: Iterable[str]) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, pieces)
    yield newlines.decode("", final=True)


def json_text(path: Path) -> str:
    """The backslash that shows an undecoded byte must be doubled in JSON."""
    with open_text(path) as pieces:
        return re.sub(rf"\\\\|({BYTE})", lambda m: f"\\{m[1]}" if m[1] else m[0], "".join(pieces))


def read_start(path: Path) -> str:
    """Enough to tell the format by."""
    with open_text(path) as pieces:
        return "".join(islice(pieces, 2))[:CHUNK]


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Refuses a line beyond the limit before it fills the memory."""
    with open_text(path) as pieces:
        yield chain.from_iterable(_whole_lines(path, pieces))


def _whole_lines(path: Path, pieces: Iterable[str]) -> Iterator[list[str]]:
    count, unfinished = 0, io.StringIO()
    for piece in filter(None, pieces):
        first, *lines = io.StringIO(piece).readlines()
        unfinished.write(first)
        if unfinished.tell() > LONGEST_LINE:
            raise InputError(
                f"{path}:{count + 1}: the line is longer than the limit of "
                f"{LONGEST_LINE:,} characters"
            )
        if first.endswith("\n"):
            lines, unfinished = [unfinished.getvalue(), *lines], io.StringIO()
            if not piece.endswith("\n"):
                unfinished.write(lines.pop())
            count += len(lines)
            yield lines
    yield [unfinished.getvalue()] if unfinished.tell() else []


def write_text(path: Path, pieces: Iterable[str], compressed: bool = False) -> None:
    """Refuses a line that `open_lines` would refuse."""
    opener = partial(xopen, format="gz", threads=0) if compressed else open
    with opener(path, "wt", encoding="utf-8", newline="\n") as file:
        for piece in pieces:
            if len(piece) > LONGEST_LINE and max(map(len, piece.split("\n"))) >= LONGEST_LINE:
                raise OutputError(
                    f"a structure's keys need a line of over {LONGEST_LINE:,} characters, "
                    "which could not be read back; write a .db file instead"
                )
            file.write(piece)


def as_laid_out(text: str) -> str:
    """With one character again for each byte that was not decoded. This is for finding columns
    and the ends of words, and never for text that is kept."""
    return re.sub(BYTE, lambda byte: chr(int(byte[0][2:], 16)), text) if "\\x" in text else text


def spaced(text: str) -> str:
    """With a space for each `BLANK_BYTE`."""
    return re.sub(BLANK_BYTE, " ", text) if "\\x" in text else text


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
