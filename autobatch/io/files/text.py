r"""A text file's lines, gzipped or not. A byte that is not valid text shows as, say, `\xc5`."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import webencodings  # type: ignore[import-untyped]
from xopen import xopen

from autobatch.core.errors import InputError, OutputError
from autobatch.core.structures import MAX_STRUCTURE_ATOMS

MAX_LINE_LENGTH = 250 * MAX_STRUCTURE_ATOMS
"""One line may hold a value for each atom, even a 3 × 3 tensor."""
CHUNK_BYTES = 2**16
BYTE = r"\\x[89a-f][0-9a-f]"
BLANK_BYTE = r"(?<!\\)\\x(?:a0|85)"
"""A byte that was not decoded, and one that separates words as a space does."""
_FORTRAN = str.maketrans({"D": "e", "d": "e", "\u2212": "-", "_": "!"})


class BadLine(ValueError):
    """A fault that a reader has traced to one line of its file."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


class Line(NamedTuple):
    number: int
    text: str

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Trace any `ValueError` to this line, unless it names one already."""
        try:
            yield
        except ValueError as error:
            raise BadLine(getattr(error, "number", self.number), str(error)) from None


def read_text(path: Path) -> Iterator[str]:
    """Yield the text in pieces, with every kind of line end as a newline."""
    # Given no name, xopen goes by the content. Two bytes of it tell gzip, and a third would
    # let it take a title that begins with BZh for bzip2. The rarer kinds need their suffix.
    peeked = CHUNK_BYTES if path.suffix in (".bz2", ".xz") else 2
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    with (
        open(os.open(path, os.O_RDONLY), "rb", buffering=peeked) as nameless,  # noqa: PTH123
        xopen(nameless, "rb", threads=0) as content,
    ):
        try:
            chunks = iter(partial(content.read, CHUNK_BYTES), b"")
            pieces, _ = webencodings.iter_decode(chunks, "utf-8", "backslashreplace")
            yield from map(newlines.decode, pieces)
        except Exception as error:  # each of xopen's decompressors has errors of its own
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(f"{path}: the compressed data is damaged ({error})") from None
    yield newlines.decode("", final=True)


def read_start(path: Path) -> str:
    """Return enough of the text to tell its format by."""
    return "".join(islice(read_text(path), 2))[:CHUNK_BYTES]


def read_json_text(path: Path) -> str:
    """Double the backslash that shows an undecoded byte, as JSON demands."""
    text = "".join(read_text(path))
    return re.sub(rf"\\\\|({BYTE})", lambda m: f"\\{m[1]}" if m[1] else m[0], text)


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines as they are. One beyond the limit is refused before it fills the memory."""
    return chain.from_iterable(_lines_of_each_piece(path))


def _lines_of_each_piece(path: Path) -> Iterator[list[str]]:
    count, unfinished = 0, io.StringIO()
    for piece in filter(None, read_text(path)):
        first, *lines = io.StringIO(piece).readlines()
        unfinished.write(first)
        if unfinished.tell() > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}:{count + 1}: the line is longer than the limit of "
                f"{MAX_LINE_LENGTH:,} characters"
            )
        if first.endswith("\n"):
            lines, unfinished = [unfinished.getvalue(), *lines], io.StringIO()
            if not piece.endswith("\n"):
                unfinished.write(lines.pop())
            count += len(lines)
            yield lines
    yield [unfinished.getvalue()] if unfinished.tell() else []


def numbered(path: Path) -> Iterator[Line]:
    return (Line(number, trimmed(text)) for number, text in enumerate(read_lines(path), 1))


def split_at(lines: Iterable[Line], is_separator: Callable[[str], object]) -> Iterator[list[Line]]:
    runs = groupby(lines, lambda line: not is_separator(line.text))
    return (list(run) for between, run in runs if between)


def split_before[T](items: Iterable[T], is_head: Callable[[T], object]) -> Iterator[list[T]]:
    """Yield whatever precedes the first head, and then each head with what follows it."""
    run: list[T] = []
    for item in items:
        if is_head(item):
            yield run
            run = []
        run.append(item)
    yield run


def write_text(path: Path, pieces: Iterable[str], compressed: bool = False) -> None:
    """Write UTF-8, and refuse a line that `read_lines` would refuse."""
    opener = partial(xopen, format="gz", threads=0) if compressed else open
    with opener(path, "wt", encoding="utf-8", newline="\n") as file:
        for piece in pieces:
            if len(piece) > MAX_LINE_LENGTH and max(map(len, piece.split("\n"))) >= MAX_LINE_LENGTH:
                raise OutputError(
                    f"a structure's keys need a line of over {MAX_LINE_LENGTH:,} characters, "
                    "which could not be read back; write a .db file instead"
                )
            file.write(piece)


def as_laid_out(text: str) -> str:
    """Give each undecoded byte one character again. This is for finding columns and the ends of
    words, and never for text that is kept."""
    return re.sub(BYTE, lambda byte: chr(int(byte[0][2:], 16)), text) if "\\x" in text else text


def spaced(text: str) -> str:
    return re.sub(BLANK_BYTE, " ", text) if "\\x" in text else text


def trimmed(line: str) -> str:
    """Strip the end of a line, and the byte-order mark that `cat` may have left at its start."""
    return spaced(line).lstrip("\ufeff").rstrip()


def is_count(line: str) -> bool:
    return trimmed(line).lstrip().isdecimal()


def real(word: str) -> float:
    """Read a number, which may have Fortran's or Mathematica's exponent, or a typographic minus."""
    try:
        return float(word.replace("*^", "e").translate(_FORTRAN))
    except ValueError:
        raise ValueError(f"{word.strip()[:40]!r} is not a number") from None


def whole(word: str) -> int:
    if not (number := real(word)).is_integer() or abs(number) > 1e9:
        raise ValueError(f"{word.strip()[:40]!r} is not a whole number")
    return int(number)
