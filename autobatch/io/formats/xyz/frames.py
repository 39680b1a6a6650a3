"""Where each frame of an XYZ file begins and ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

from autobatch.core.errors import InputError
from autobatch.core.structures import MOST_ATOMS
from autobatch.io.files.text import open_lines, spaced
from autobatch.io.formats.xyz.columns import Column, FrameError, parse_properties
from autobatch.io.formats.xyz.comment import parse_comment

BLOCK = 4000
LAYOUT = ("properties", "lattice", "pbc")


@dataclass(slots=True)
class FrameText:
    """With its comment line read, and its atoms still as text."""

    index: int
    line: int
    """The number of its first line."""
    info: dict[str, Any]
    stated: list[tuple[str, str]]
    atoms: list[str]
    layout: dict[str, Any] = field(default_factory=dict)
    declared: tuple[Column, ...] | None = None
    damage: FrameError | None = None
    closed: bool = True
    """Whether another frame, or the file's end, comes where its count says."""

    @property
    def ends_for_certain(self) -> bool:
        """A count among its atoms means that it may have swallowed another frame."""
        return self.closed and not any(map(is_count, self.atoms))

    def line_of(self, damage: FrameError) -> int:
        return self.line + damage.row + 2


def blocks(path: Path) -> Iterator[list[FrameText]]:
    """The frames, about `BLOCK` lines at a time."""
    block: list[FrameText] = []
    line, indices = 0, count()
    try:
        with open_lines(path) as lines:
            for header in lines:
                line += 1
                if (text := _bare(header)).isdecimal():
                    if block and line - block[0].line > BLOCK:
                        yield block
                        block = []
                    block.append(_frame(next(indices), line, _size(text), lines))
                    line += len(block[-1].atoms) + 1
                elif text not in ("", ">"):  # ORCA puts > between frames
                    line += _read_trailer(header, lines, block[-1] if block else None)
    except FrameError as damage:
        yield block  # a fault in there comes first, and is often the cause of this one
        raise InputError(f"{path}:{line}: {damage.cause}") from None
    yield block


def is_count(line: str) -> bool:
    return _bare(line).isdecimal()


def _bare(line: str) -> str:
    return spaced(line).lstrip("\ufeff").strip()  # files joined by `cat` bring their marks along


def _size(text: str) -> int:
    if len(text) > 20 or int(text) > MOST_ATOMS:
        raise FrameError(-2, f"a frame of {text[:20]} atoms is beyond the limit of {MOST_ATOMS:,}")
    return int(text)


def _frame(index: int, line: int, size: int, rest: Iterator[str]) -> FrameText:
    lines = list(islice(rest, size + 1))
    if len(lines) <= size:
        found = max(len(lines) - 1, 0)
        raise FrameError(-2, f"the file ends after {found} of this frame's {size} atoms")
    info, stated = parse_comment(lines[0].replace("\u2212", "-"))
    layout = {key.lower(): info.pop(key) for key in list(info) if key.lower() in LAYOUT}
    frame = FrameText(index, line, info, stated, lines[1:], layout)
    try:
        if "properties" in layout:
            frame.declared = parse_properties(str(layout["properties"]))
    except FrameError as damage:
        frame.damage = damage
    return frame


def _read_trailer(first: str, rest: Iterator[str], previous: FrameText | None) -> int:
    """QM9 ends a frame with its frequencies, SMILES and InChI. Returns the further lines read."""
    cause = f"expected the number of atoms, found {first.strip()[:40]!r}"
    if previous is None:
        raise FrameError(-2, cause)
    smiles, inchi = next(rest, ""), next(rest, "")
    if not inchi.startswith("InChI=") or is_count(smiles) or "qm9_inchi" in previous.info:
        previous.closed = False
        raise FrameError(-2, f"{cause}; is the count on line {previous.line} too small?")
    for name, text in (("frequencies", first), ("smiles", smiles), ("inchi", inchi)):
        previous.info[f"qm9_{name}"] = " ".join(spaced(text).split())
    return 2
