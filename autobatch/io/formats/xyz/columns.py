"""The atom lines of an XYZ frame, as named per-atom arrays."""

import re
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from numpy.typing import NDArray

from autobatch.io.files.text import real

type Arrays = dict[str, NDArray[Any]]

_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_ATOM_NAMES = re.compile("C[ADEM]|H[EGOS]|N[BDEH]|OS|P[AB]|SG")
"""Force fields' names for light atoms that also spell an element."""
_NUMBER_OF_CODE = np.zeros(2**16, np.uint8)
"""By a symbol's bytes, read as one integer; 0 for what is not an element."""
_NUMBER_OF_CODE[np.array(chemical_symbols, "S4").view("<u4")] = range(len(chemical_symbols))


class FrameError(Exception):
    """What is wrong with a frame, and in which of its atom lines; -1 is the comment line."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


class Column(NamedTuple):
    name: str
    kind: str
    """S, R, I or L: text, real, integer or logical."""
    width: int


PLAIN = (Column("species", "S", 1), Column("pos", "R", 3))


@lru_cache(maxsize=64)
def parse_properties(text: str) -> tuple[Column, ...]:
    if not re.fullmatch(r"(?:[^:]+:[SRIL]:[1-9]\d{0,3}:)+", text + ":"):
        raise FrameError(-1, f"Properties={text[:60]} is not a list of NAME:TYPE:COLUMNS")
    fields = iter(text.split(":"))
    columns = tuple(Column(name, next(fields), int(next(fields))) for name in fields)
    if len({"numbers", *(column.name for column in columns)}) <= len(columns):
        raise FrameError(-1, "Properties names a column twice, or one `numbers`, which is Z here")
    if PLAIN[1] not in columns or not {PLAIN[0], Column("Z", "I", 1)} & set(columns):
        raise FrameError(-1, "Properties must include species:S:1 and pos:R:3")
    return columns


def parse_atoms(lines: list[str], declared: tuple[Column, ...] | None) -> Arrays:
    """The arrays `numbers` and `pos`, and any others that the lines hold."""
    rows = [line.split() for line in lines]
    width = sum(column.width for column in declared or PLAIN)
    for row, words in enumerate(rows):
        if len(words) < width or (declared and len(words) > width):
            wanted = f"{width} columns" if declared else "an element and three coordinates"
            raise FrameError(row, f"expected {wanted}, found {lines[row].strip()[:40]!r}")
    arrays, start = {}, 0
    for column in declared or PLAIN:
        arrays[column.name] = _convert([row[start : start + column.width] for row in rows], column)
        start += column.width
    if any(len(row) > width for row in rows):
        _require_coordinates_first(rows, arrays["pos"])
        arrays["extra_columns"] = _extras([row[width:] for row in rows])
    return _with_numbers(arrays)


def _require_coordinates_first(rows: list[list[str]], positions: NDArray[Any]) -> None:
    """GAMESS, Gaussian and MOPAC put other numbers before or between the coordinates."""
    if min(map(len, rows)) < 5:
        return
    labels, *columns = zip(*rows, strict=False)
    whole = [all(word.lstrip("+-").isdecimal() for word in column) for column in columns]
    decimal = [all("." in word for word in column) for column in columns]
    if (
        (whole[0] and all(decimal[1:4]))
        or (len(columns) >= 6 and all(decimal[0:6:2] + whole[1:6:2]))
        or (len(rows) > 2 and labels == tuple(str(n + 1) for n in range(len(rows))))
        or (len(rows) > 1 and positions[:, 0].tolist() == [_element(*w) for w in enumerate(labels)])
    ):
        raise FrameError(0, "an index, flag or nuclear charge stands among element, x, y and z")


def parse_clean(
    frames: list[list[str]], declared: tuple[Column, ...] | None
) -> list[Arrays] | None:
    """Many frames at once, if they hold only symbols and decimals, as nearly all do."""
    (first, *others), lines = declared or PLAIN, list(chain.from_iterable(frames))
    if first != PLAIN[0] or any(c.kind != "R" for c in others) or not lines or lines[0].isspace():
        return None
    layout = [(name, np.float64, (width,) if width > 1 else ()) for name, _, width in others]
    try:
        table = np.loadtxt(lines, [("species", "S4"), *layout], comments=None, ndmin=1)
    except ValueError:
        return None
    numbers = _NUMBER_OF_CODE.take(table["species"].view("<u4"), mode="clip")
    if len(table) < len(lines) or not numbers.all():
        return None
    whole = {"numbers": numbers.astype(np.int64)} | {c.name: table[c.name].copy() for c in others}
    bounds = pairwise(accumulate(map(len, frames), initial=0))
    return [{name: values[low:high] for name, values in whole.items()} for low, high in bounds]


def _convert(rows: list[list[str]], column: Column) -> NDArray[Any]:
    convert, dtype, wanted = _KINDS[column.kind]
    values = []
    for row, words in enumerate(rows):
        for word in words:
            try:
                values.append(convert(word))
            except (KeyError, ValueError, OverflowError):
                raise FrameError(row, f"{word[:40]!r} is not {wanted}") from None
    return np.array(values, dtype).reshape((-1, column.width) if column.width > 1 else -1)


_KINDS: dict[str, tuple[Any, type, str]] = {
    "S": (str, str, "text"),
    "R": (real, np.float64, "a number"),
    "I": (lambda word: np.int64(int(word)), np.int64, "a whole number"),
    "L": (lambda word: _TRUTH[word.lower()], bool, "T or F"),
}


def _extras(rows: list[list[str]]) -> NDArray[Any]:
    """Columns that a plain XYZ file does not name: numbers if they can be, or else text."""
    if len({len(row) for row in rows}) == 1:
        try:
            return _convert(rows, Column("", "R", len(rows[0])))
        except FrameError:
            pass
    return np.array([",".join(row) or "-" for row in rows])


def _with_numbers(arrays: Arrays) -> Arrays:
    labels = arrays.pop("species" if "species" in arrays else "Z")
    numbers = np.array([_element(row, str(word)) for row, word in enumerate(labels)], np.int64)
    if "Z" in arrays and not np.array_equal(arrays.pop("Z"), numbers):
        raise FrameError(0, "the columns species and Z name different elements")
    if any(str(w).capitalize() not in atomic_numbers and not str(w).isdecimal() for w in labels):
        arrays.setdefault("label", labels)
        for row, word in enumerate(map(str, labels)):
            if _ATOM_NAMES.match(word):
                either = f"{word[0]} or {word[:2].capitalize()}"
                raise FrameError(
                    row, f"the label {word[:40]!r} could be {either}; write the symbol"
                )
    return arrays | {"numbers": numbers}


def _element(row: int, word: str) -> int:
    """From a symbol in any case, an atomic number, or a label such as C12."""
    if word.isdecimal() and len(word) < 4 and int(word) < len(chemical_symbols):
        return int(word)
    label = re.fullmatch(r"([A-Za-z]{1,2})(?:[\d_(:]\S*)?", word)
    symbol = label[1].capitalize() if label else ""
    symbol = {"D": "H", "T": "H"}.get(symbol, symbol)
    if symbol not in atomic_numbers:
        raise FrameError(row, f"{word[:40]!r} is not an element")
    return int(atomic_numbers[symbol])
