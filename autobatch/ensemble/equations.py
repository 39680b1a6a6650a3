"""Chemical equations as people type them.

A name may hold digits, plus signs and `=`, so the terms are settled only once the names are known.
"""

import re
import unicodedata
from collections.abc import Container, Iterator
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple, Self

from autobatch.core.errors import InputError

MAX_EQUATION_LENGTH, MAX_PLUS_SIGNS = 5000, 100
_TYPOGRAPHY = str.maketrans("\u2010\u2013\u2212\u2044“”\u2018\u2019", "---/\"\"''")
_ARROW = r"<=+>|<-+>|=+>|->|[→⟶⇒⇌⇋⇄⇆↔⟷⇔]"
_ARROWS = rf" (?:{_ARROW}|-+>|>>|=+) ", rf"{_ARROW}|>>", "="
"""The arrows, from the clearest to that which may as well be a double bond."""
_NUMBER = r"[1-9]\d*/[1-9]\d*|\d*[.,]\d*[1-9]\d*|[1-9]\d*(?:\.0+)?"
_COUNTED = re.compile(rf'({_NUMBER})(?: ?[*×] ?| |(?<!^1)(?=[^\W\d_]|[\[("]))(.+)')
"""`2water` is two of water, but `1a` and `2-butanol` are only names."""


class Term(NamedTuple):
    amount: Fraction
    name: str

    def __str__(self) -> str:
        return self.name if self.amount == 1 else f"{self.amount} {self.name}"


class Equation(NamedTuple):
    text: str
    left: list[str]
    """The pieces between plus signs that have a space on each side."""
    right: list[str]

    @classmethod
    def parse(cls, typed: str) -> Self:
        text = plain_name(typed)
        if len(text) > MAX_EQUATION_LENGTH or text.count("+") > MAX_PLUS_SIGNS:
            raise InputError(
                f"an equation may have {MAX_EQUATION_LENGTH:,} characters "
                f"and {MAX_PLUS_SIGNS} plus signs at most"
            )
        sides = next((found for arrow in _ARROWS if len(found := _split(text, arrow)) > 1), [])
        pieces = [_split(side, r" \+ ") for side in sides]
        if len(pieces) != 2 or not all(map(all, pieces)):
            raise InputError(
                f"{text[:60]!r} is no equation; write one arrow between the names, with a space "
                "on each side, as in '2 water -> dimer', or name a file of equations that exists"
            )
        return cls(text, *pieces)

    def possible_names(self) -> Iterator[str]:
        for piece in self.left + self.right:
            parts = _parts(piece)
            for start, end in combinations(range(len(parts) + 1), 2):
                yield from (term.name for term in _readings("+".join(parts[start:end])))

    def terms(self, known: Container[str]) -> tuple[list[Term], list[Term]]:
        """The reactants and the products. What cannot be read is a term with an unknown name."""
        left, right = (
            [term for piece in side for term in _terms(piece, known)]
            for side in (self.left, self.right)
        )
        return left, right


def plain_name(text: str) -> str:
    """Spell it as a keyboard does, so that `H₂O` is `H2O`."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).split())


def without_comment(line: str) -> str:
    """Neither `C#N` nor `compound #3` has one."""
    return _split(line, r"^\s*#|\s#(?!\d)")[0]


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in _parts(text, separator)]


def _parts(text: str, separator: str = r"\+") -> list[str]:
    """Split it, except between double quotes."""
    cuts = [m for m in re.finditer(rf'"[^"]*"|({separator})', text) if m[1] is not None]
    starts, ends = [0, *(m.end() for m in cuts)], [*(m.start() for m in cuts), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _readings(text: str) -> Iterator[Term]:
    """Read all of it as a name, and then as a number and a name."""
    yield Term(Fraction(1), _unquoted(text := text.strip()))
    if counted := _COUNTED.fullmatch(text):
        yield Term(Fraction(counted[1].replace(",", ".")), _unquoted(counted[2]))


def _unquoted(name: str) -> str:
    return name[1:-1] if re.fullmatch('".+"', name) else name


def _terms(piece: str, known: Container[str]) -> list[Term]:
    """Take the longest names that leave a rest which can be read too, as in `Na++Cl-`."""
    parts = _parts(piece)
    from_part: dict[int, list[Term]] = {len(parts): []}
    for start in reversed(range(len(parts))):
        for end in sorted(from_part):
            readings = _readings("+".join(parts[start:end]))
            if term := next((term for term in readings if term.name in known), None):
                from_part[start] = [term, *from_part[end]]
    if 0 in from_part:
        return from_part[0]
    whole, *counted = _readings(piece)
    return counted if counted and " " in piece else [whole]
