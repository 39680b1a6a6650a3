"""A structure for each row of a list or table of SMILES. It has no positions until embedded."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rdkit import Chem

from autobatch.chem.graph.drawings import BadDrawing, is_smiles, parse_smiles
from autobatch.chem.graph.rdkit_atoms import numbers_of, unpaired_electrons
from autobatch.core.errors import InputError
from autobatch.core.keys import add_keys
from autobatch.core.structures import Structure
from autobatch.io.files.text import Line, numbered
from autobatch.io.formats.registry import SMILES_TABLE, by_name
from autobatch.io.formats.smiles import headings
from autobatch.io.formats.smiles.spelling import looks_like_smiles
from autobatch.io.formats.structure_file import Keys, StructureFile
from autobatch.io.keys.conventions import interpret, take_formal_charge
from autobatch.io.keys.values import number_or_text

NO_GEOMETRY = "it is a SMILES, which has no geometry; give it to `relax search`"
SAMPLED_LINES = 50
BLANKS = " "
DELIMITERS = ("\t", ";", ",", BLANKS, "|")
"""Of two that find as many SMILES, the earlier is taken."""
_WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+(?:\s+\|[^|]*\|(?!\S))?)')
"""A word may be in quotes, or have the extension of a CXSMILES."""
_COMMENT = re.compile(r"\s*(#(?!N/A|NAME\?|REF!|VALUE!|\d+[,;\t])|//|sep=.$|[\s,;\x1a]*$)")
"""An empty row counts as one. A spreadsheet's failed formula does not, nor a label like #12."""
_LABEL = re.compile(r"\s*#[^\s#]")


class SmilesRow(NamedTuple):
    line: int
    smiles: str
    keys: Keys
    fault: str | None = None


class Columns(NamedTuple):
    delimiter: str
    titles: list[str]
    smiles: int
    name: int | None
    header_line: int = 0

    def row(self, line: int, cells: list[str]) -> SmilesRow:
        cells, fault = self._with_whole_name(cells), None
        if any(cells[len(self.titles) :]) and self.header_line:
            fault = (
                f"its row has {len(cells)} cells, and the header {len(self.titles)}; "
                f"put quotes around a cell that has {self.delimiter!r} in it"
            )
        titles = self.titles + [""] * (len(cells) - len(self.titles))
        given = {column: cell.strip() for column, cell in enumerate(cells) if cell.strip()}
        keys: Keys = {"name": given[self.name]} if self.name in given else {}
        for column, cell in given.items():
            if column != self.name or titles[column].lower() != "name":
                value = cell if column == self.name or cell.isalpha() else number_or_text(cell)
                add_keys(keys, {titles[column] or f"column_{column + 1}": value})
        return SmilesRow(line, given.get(self.smiles, ""), keys, fault)

    def _with_whole_name(self, cells: list[str]) -> list[str]:
        """Unquoted, `ethyl acetate` or `1,4-dioxane` has fallen into several cells."""
        width = len(self.titles)
        is_last_word = self.delimiter == BLANKS and self.name == width - 1
        if self.name is None or len(cells) <= width or not (width == 2 or is_last_word):
            return cells
        end = self.name + 1 + len(cells) - width
        return [*cells[: self.name], self.delimiter.join(cells[self.name : end]), *cells[end:]]


class SmilesFile(StructureFile):
    def read(self) -> Iterator[Structure]:
        for index, row in enumerate(_rows(self.path)):
            yield _structure(index, row, f"on line {row.line}")

    def read_keys(self) -> Iterator[Keys]:
        """It is never a result, whatever its columns are called."""
        return iter(())


def typed_structure(index: int, text: str, place: str = "on the command line") -> Structure:
    return _structure(index, _unheaded(BLANKS, 2, 0, 1).row(0, _cells(text, BLANKS)), place)


def _structure(index: int, row: SmilesRow, place: str) -> Structure:
    structure = Structure(index, np.zeros(0, np.int64), np.zeros((0, 3)), info=row.keys)
    if row.smiles:
        structure.info.setdefault("name", row.smiles)
    try:
        if row.fault:
            raise BadDrawing(row.fault)
        molecule = parse_smiles(row.smiles)
    except BadDrawing as error:
        shown = row.smiles if len(row.smiles) <= 80 else f"{row.smiles[:80]}..."
        structure.rejection = f"the SMILES '{shown}' {place} cannot be read: {error}"
        return structure
    structure.numbers = numbers_of(molecule)
    structure.positions = np.zeros((len(structure), 3))
    _read_state(interpret(structure), molecule, place)
    if structure.rejection is None:
        structure.smiles, structure.rejection = row.smiles, NO_GEOMETRY
    return structure


def _read_state(structure: Structure, molecule: Chem.Mol, place: str) -> None:
    """How several unpaired electrons couple is left open, as a SMILES cannot say it."""
    stated = f"the column of charges says {structure.charge} {place}"
    conflict = f"{stated}, but the formal charges of the SMILES"
    take_formal_charge(structure, Chem.GetFormalCharge(molecule), conflict)
    if structure.spin is None and unpaired_electrons(molecule) == 1:
        structure.spin = 2


def _rows(path: Path) -> Iterator[SmilesRow]:
    start = list(islice(filter(_is_data, numbered(path)), SAMPLED_LINES))
    if not any(_has_smiles(line.text) for line in start):  # every name may begin with #
        labelled = (line for line in numbered(path) if _LABEL.match(line.text))
        start += islice((line for line in labelled if _has_smiles(line.text)), SAMPLED_LINES)
    if not start:
        return
    columns = _columns(path, start)
    lines = (line for line in numbered(path) if line.number > columns.header_line)
    titles = [title.strip("#") for title in columns.titles]
    for line in (line for line in lines if _is_row(line, columns)):
        opens_a_name = columns.smiles and re.fullmatch('"[^"]*', line.text)
        is_plain = not (columns.header_line or columns.delimiter in line.text or opens_a_name)
        delimiter = BLANKS if is_plain else columns.delimiter
        cells = _cells(line.text, delimiter, _continuation(path, line, lines, columns))
        is_header_again = [cell.strip("# \t") for cell in cells] == titles
        if any(cells) and not is_header_again:  # as `cat` leaves
            yield columns.row(line.number, cells)


def _is_data(line: Line) -> bool:
    return not _COMMENT.match(line.text)


def _has_smiles(text: str) -> bool:
    return any(looks_like_smiles(word) and is_smiles(word) for word in re.split(r'[\s,;"]+', text))


def _is_row(line: Line, columns: Columns) -> bool:
    """A name in front of the SMILES may begin with #, as a comment does."""
    if _is_data(line):
        return True
    if not columns.smiles:
        return False
    is_label = bool(_LABEL.match(line.text))
    if columns.delimiter != BLANKS and is_label:
        return line.text.count(columns.delimiter) >= columns.smiles
    smiles = columns.row(line.number, _cells(line.text, columns.delimiter)).smiles
    return (is_label or columns.delimiter != BLANKS) and looks_like_smiles(smiles)


def _continuation(path: Path, first: Line, rest: Iterator[Line], columns: Columns) -> Iterator[str]:
    """Yield the further lines of a quoted cell. A stray quote must not swallow later molecules."""
    for line in rest:
        cells = line.text.split(columns.delimiter)
        is_closed = "".join(cells[: columns.smiles]).count('"') % 2
        if not is_closed and any(map(is_smiles, cells[columns.smiles :][:1])):
            break
        yield f"\n{line.text}"
    raise InputError(f"{path}:{first.number}: a quote is not closed; close it, or remove it")


def _cells(text: str, delimiter: str, more: Iterable[str] = ()) -> list[str]:
    if delimiter == BLANKS:
        return [quoted or word for quoted, word in _WORD.findall(text)]
    cells = text.split(delimiter)
    with suppress(csv.Error):  # a cell beyond its limit of length, which is no SMILES either
        cells = next(csv.reader(chain([text], more), delimiter=delimiter, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return _with_extensions(cells, delimiter)


def _with_extensions(cells: list[str], delimiter: str) -> list[str]:
    """Rejoin the extension of a CXSMILES, which has commas and semicolons, and often no quotes."""
    joined: list[str] = []
    for cell in cells:
        if joined and re.fullmatch(r"\S+ \|[^|]+", joined[-1]) and looks_like_smiles(joined[-1]):
            joined[-1] += delimiter + cell
        elif joined and re.fullmatch(r"\|.+\|", cell) and is_smiles(f"{joined[-1]} {cell}"):
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined


def _columns(path: Path, start: list[Line]) -> Columns:
    is_table = by_name(path) is SMILES_TABLE
    present = [d for d in DELIMITERS if d == BLANKS or any(d in line.text for line in start)]
    tables = {d: [_cells(line.text, d) for line in start] for d in present}
    scores = {d: _scores(rows, d == BLANKS, is_table) for d, rows in tables.items()}
    delimiter = max(present, key=lambda d: max(scores[d].values(), default=0))
    rows, ranked = tables[delimiter], scores[delimiter].most_common(2)
    column = ranked[0][0] if ranked else 0
    first = next((n for n, row in enumerate(rows) if _is_like_smiles(row, column)), len(rows))
    above = start[first].number if first < len(rows) else start[-1].number + 1
    if header := _header(path, above, delimiter, rows[first:], is_table):
        return header
    if is_table and not ranked:
        raise InputError(f"{path}: no column holds SMILES; give theirs the heading `smiles`")
    if len(ranked) > 1 and ranked[0][1] == ranked[1][1] and delimiter != BLANKS and is_table:
        both = " and ".join(str(column + 1) for column, _ in ranked)
        raise InputError(f"{path}: columns {both} both hold SMILES; head the right one `smiles`")
    if delimiter == BLANKS and column in (0, -1):
        rest = [" ".join(row[:-1] if column else row[1:]) for row in rows if len(row) > 1]
        return _unheaded(BLANKS, 2, -column, None if headings.are_values(rest) else 1 + column)
    widths = sorted(map(len, rows))
    is_rectangle = len({line.text.count(delimiter) for line in start}) == 1  # with its empty cells
    width = max(widths[-1] if is_rectangle else Counter(widths).most_common(1)[0][0], column + 1, 2)
    return _unheaded(delimiter, width, column, headings.of_unheaded_names(column, width, rows))


def _scores(rows: list[list[str]], from_end: bool, is_table: bool) -> Counter[int]:
    """Score how much each column is like one of SMILES. A name with blanks may go before the last,
    and outside a table the first has custom on its side."""
    scores: Counter[int] = Counter()
    for row in rows:
        last = [-1] if from_end and len(row) > 1 else []
        for column in [*range(len(row)), *last]:
            if _is_like_smiles(row, column):
                scores[column] += 3 if is_smiles(row[column].strip()) else 1
                if column == 0 and not is_table:
                    scores[column] += 1
    return scores


def _is_like_smiles(row: list[str], column: int) -> bool:
    """A heading such as `IC50` is spelt like one too."""
    cell = "".join(row[column:][:1]).strip()
    if not (looks_like_smiles(cell) and re.fullmatch(r"[^\s,;|]+(\s+\|.*\|)?", cell)):
        return False
    return is_smiles(cell) or not any(map(headings.is_of_smiles, row))


def _header(
    path: Path, above: int, delimiter: str, rows: list[list[str]], is_table: bool
) -> Columns | None:
    """Look for it among the lines above the first molecule, where a title may stand too."""
    widths = set(map(len, rows))
    for line in islice(numbered(path), above - 1):
        titles = [cell.strip() for cell in _cells(line.text.lstrip("#"), delimiter)]
        if not _is_data(line) and not (len(titles) in widths and headings.are_usual(titles)):
            continue
        if widths == {1} and delimiter == BLANKS and headings.is_of_smiles(line.text):
            titles = [line.text.strip('" ')]
        elif len(titles) == 1 < min(widths, default=1) and delimiter != BLANKS:
            continue
        found = headings.of_smiles(titles, loosely=is_table)
        if len(found) > 1:
            both = " and ".join(repr(titles[column]) for column in found)
            raise InputError(f"{path}: {both} could both be meant; head the right one `smiles`")
        if found:
            name = headings.of_names(titles, found[0], rows)
            if len(titles) == 1 and delimiter == BLANKS:
                titles, name = [*titles, "name"], 1
            return Columns(delimiter, titles, found[0], name, line.number)
    return None


def _unheaded(delimiter: str, width: int, smiles: int, name: int | None) -> Columns:
    titles = [{smiles: "smiles", name: "name"}.get(column, "") for column in range(width)]
    return Columns(delimiter, titles, smiles, name)
