"""Gaussian's input files."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ase.data import atomic_numbers
from ase.units import Bohr

from autobatch.core.structures import Structure
from autobatch.io.files.text import BadLine, Line, numbered, real, split_at, whole
from autobatch.io.formats.programs import modredundant
from autobatch.io.formats.programs.keywords import OPT, Route
from autobatch.io.formats.programs.molecule import DUMMY, StatedMolecule
from autobatch.io.formats.structure_file import Damaged, StructureFile, each_read
from autobatch.io.keys.stated_job import ROLE

type Section = list[Line]

_LINK = re.compile(r"(?i)\s*--link1--")
_CHECKPOINT = "geom(?:etry)?", "(?:all)?ch"
_STATE = re.compile(r"\s*([-+]?\d+)[\s,]+(\d+)(?:[\s,]+[-+]?\d+)*[\s,]*$")
_HEADING = re.compile(r"(?i)\s*(variables|constants)\s*:?$")
_DEFINITION = re.compile(r"\s*([A-Za-z]\w*)[\s=,]+([^\s=,]+)[\s,]*(.*)")
_LABEL = re.compile(r"\s*([^\s,(]*)\s*(?:\((.*?)\))?(.*)")
_CARTESIAN = re.compile(r"\s*\w+(?:[\s,]+[-+]?\d*\.\d*){3}")
_NAME = re.compile(r"[-+]?([A-Za-z]\w*)")


class GaussianJob(NamedTuple):
    first_line: int
    sections: list[Section]
    route: Route
    sequels: list[Route]
    """The routes of the later jobs that take its geometry from the checkpoint."""


class GaussianInput(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        return each_read(self._jobs(), _structures)

    def _jobs(self) -> Iterator[GaussianJob]:
        waiting = None
        for lines in split_at(numbered(self.path), _LINK.match):
            bare = [line for line in lines if not line.text.lstrip().startswith("!")]
            sections = list(split_at(bare, lambda text: not text.strip()))
            job = GaussianJob(lines[0].number, sections, _route(sections), [])
            has_atoms = _starts(sections) or any(_CARTESIAN.match(line.text) for line in bare)
            if waiting and (job.route.find(*_CHECKPOINT) or not has_atoms):
                waiting.sequels.append(job.route)
                continue
            if waiting:
                yield waiting
            waiting = job
        if waiting:
            yield waiting


def _structures(job: GaussianJob) -> Iterator[Structure]:
    """QST2 and QST3 have a molecule for each end of the reaction."""
    sections, route = job.sections, job.route
    if route.find(*_CHECKPOINT):
        raise BadLine(job.first_line, "the geometry is in a checkpoint; give the job's log")
    if not (starts := _starts(sections)):
        raise BadLine(job.first_line, "this job has no line of charge and multiplicity with atoms")
    starts = starts if route.find(OPT, "qst") else starts[:1]
    for (first, row), (last, _) in zip(starts, [*starts[1:], (len(sections), 0)], strict=False):
        state, *atoms = map(_uncommented, sections[first][row:])
        later = [[*map(_uncommented, section)] for section in sections[first + 1 : last]]
        molecule = _molecule(route, atoms, later)
        charge, spin = _STATE.match(state.text).groups()  # type: ignore[union-attr]
        molecule.stated = [("charge", charge), ("spin", spin)]
        if first > 1 and not row:
            molecule.info["title"] = " ".join(line.text.strip() for line in sections[first - 1])
        if role := dict(zip(starts, ("reactant", "product"), strict=False)).get((first, row)):
            molecule.info |= {ROLE: role} if len(starts) > 1 else {}
        for sequel in job.sequels:
            molecule.job = molecule.job.completed_by(sequel.job)
            if sequel.asks_for_constraints and not route.moves_atoms:
                molecule.unsupported.append("those of a later job, which reads the checkpoint")
        yield molecule.structure()


def _starts(sections: list[Section]) -> list[tuple[int, int]]:
    """Find the section and the row of each line of charge and multiplicity. A title may look like
    one, but no atom follows it."""
    found: dict[int, int] = {}
    for number, section in enumerate(sections):
        for row, line in enumerate(section[:-1]):
            if _STATE.match(_uncommented(line).text):
                found.setdefault(number, row)
    return list(found.items())


def _uncommented(line: Line) -> Line:
    return line._replace(text=line.text.partition("!")[0].strip().replace("\u2212", "-"))


def _route(sections: list[Section]) -> Route:
    for section in sections:
        for row, line in enumerate(section):
            if line.text.lstrip().startswith("#"):
                return Route(" ".join(_uncommented(each).text for each in section[row:]))
    return Route("")


@dataclass
class _Variables:
    values: dict[str, float] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)
    scanned: list[str] = field(default_factory=list)

    def define(self, line: Line, constant: bool) -> None:
        if not (definition := _DEFINITION.match(line.text)):
            raise ValueError("expected a variable of the Z-matrix and its value")
        name, value, rest = definition[1].lower(), definition[2], definition[3].lower()
        self.values[name] = self.value_of(value)
        if constant or rest == "f":
            self.constants.add(name)
        elif re.match(r"s\b|\d+[\s,]", rest):
            self.scanned.append(f"the scan {line.text}")

    def value_of(self, word: str) -> float:
        if not (name := _NAME.fullmatch(word.lower())):
            return real(word)
        if name[1] not in self.values:
            raise ValueError(f"the variable {word.lstrip('+-')[:40]} has no value")
        return -self.values[name[1]] if word.startswith("-") else self.values[name[1]]


def _take_variables(atoms: Section, later: list[Section]) -> tuple[Section, _Variables]:
    """The variables follow the atoms, after a heading or a blank line, and then the constants."""
    rows = list(takewhile(lambda line: not _HEADING.match(line.text), atoms))
    used = {word for line in rows for word in _NAME.findall(" ".join(_label(line)[2]).lower())}
    blocks = [atoms[len(rows) :]] if atoms[len(rows) :] else []
    while later and (_HEADING.match(later[0][0].text) or _defines(later[0][0].text, used)):
        blocks.append(later.pop(0))
    variables = _Variables()
    for position, block in enumerate(blocks):
        constant = position > 0
        for line in block:
            if heading := _HEADING.match(line.text):
                constant = heading[1].lower() == "constants"
            else:
                with line.blamed():
                    variables.define(line, constant)
    return rows, variables


def _defines(text: str, used: set[str]) -> bool:
    """`H 0` may begin a basis set, and `D 1 2 3 4 F` the constraints."""
    definition = _DEFINITION.match(text)
    if not definition or definition[1].lower() not in used:
        return False
    return len(definition[1]) > 1 or "=" in text or "." in definition[2]


def _label(line: Line) -> tuple[str, str, list[str]]:
    """Split an atom's line into its label, its properties in brackets and the other words."""
    label, properties, rest = _LABEL.match(line.text).groups("")  # type: ignore[union-attr]
    return label, properties, re.findall(r"[^\s,/]+", rest)


def _molecule(route: Route, atoms: Section, later: list[Section]) -> StatedMolecule:
    lines, variables = _take_variables(atoms, later)
    reader = _AtomReader(route, variables, bool(lines) and len(_label(lines[0])[2]) < 2)
    for line in lines:
        with line.blamed():
            reader.read(line)
    molecule = reader.molecule
    molecule.build(Bohr if route.find("units?", "au|bohr") else 1)
    molecule.unsupported += variables.scanned
    if route.find("freq(?:uency)?", "readiso"):
        _read_isotopes(molecule, later)
    molecule.job = route.job
    modredundant.read(molecule, later, route)
    return molecule


class _AtomReader:
    def __init__(self, route: Route, variables: _Variables, is_zmatrix: bool) -> None:
        self.molecule = StatedMolecule(cell=[])
        self._variables, self._is_zmatrix = variables, is_zmatrix
        self._labels: dict[str, int] = {}
        self._in_radians = bool(route.find("units?", "rad"))
        partial = route.find(OPT, "z-?mat") or route.find("popt")
        self._numbers_are_constant = bool(partial and variables.values)

    def read(self, line: Line) -> None:
        label, properties, words = _label(line)
        if label.startswith("@"):
            raise ValueError(f"the atoms are in {label[1:41]}; paste them in")
        code, words = self._code_and_coordinates(words)
        if label.lower() == "tv":
            if len(words) != 3 or len(self.molecule.cell) == 3:
                raise ValueError("there may be three vectors Tv, each with x, y and z")
            self.molecule.cell.append([*map(self._variables.value_of, words)])
            return
        atom = self.molecule.add(_element_in(label))
        self._place(atom, words)
        self._labels[label.lower()] = -1 if label.lower() in self._labels else atom
        if isotope := re.search(r"(?i)\biso\s*=\s*([^\s,]+)", properties):
            self.molecule.isotopes[atom] = real(isotope[1])
        if code == -1:
            self.molecule.fix([atom])
        elif code:
            self.molecule.unsupported.append(f"the rigid fragment {code}")

    def _code_and_coordinates(self, words: list[str]) -> tuple[int, list[str]]:
        """Return the freeze code, and the coordinates without ONIOM's layer and link atom."""
        for end in () if self._is_zmatrix else (3, 4):
            layer = "".join(words[end : end + 1]).lower()
            if layer in ("h", "m", "l") and layer not in self._variables.values:
                words = words[:end]
        could_be_code = bool(words and re.fullmatch(r"0|-\d+", words[0]))
        is_x = len(words) == 3 and not (self._is_zmatrix and len(self.molecule.rows) == 1)
        return (int(words[0]), words[1:]) if could_be_code and not is_x else (0, words)

    def _place(self, atom: int, words: list[str]) -> None:
        if len(words) == 7 and whole(words.pop()):
            raise ValueError("an atom placed by two bond angles cannot be read; give a dihedral")
        if len(words) not in (0, 2, 3, 4, 6):
            raise ValueError("expected x, y and z, or a row of a Z-matrix")
        references = [] if len(words) == 3 else [self._atom_named(word) for word in words[::2]]
        coordinates = words[1::2] if references else words
        values = [self._variables.value_of(word) for word in coordinates]
        if references and self._in_radians:
            values[1:] = map(math.degrees, values[1:])
        self.molecule.place(references, values)
        for axis, word in enumerate(coordinates):
            if self._is_constant(word, atom):
                if references:
                    self.molecule.hold([atom, *references[: axis + 1]])
                else:
                    self.molecule.fix([atom], [axis])

    def _is_constant(self, word: str, atom: int) -> bool:
        if name := _NAME.fullmatch(word.lower()):
            return name[1] in self._variables.constants
        return self._numbers_are_constant and self.molecule.numbers[atom] != DUMMY

    def _atom_named(self, word: str) -> int:
        return self._labels[word.lower()] if word.lower() in self._labels else whole(word) - 1


def _element_in(label: str) -> str:
    """Any letters may follow the symbol, and a force field's type and charge after a hyphen."""
    if label.lower().endswith("-bq"):
        return label
    if not label[:1].isalpha():
        return label.partition("-")[0]
    two = label[:2].capitalize()
    return two if two in atomic_numbers or two == "Bq" else label[0]


def _read_isotopes(molecule: StatedMolecule, later: list[Section]) -> None:
    """Their section has the temperature and pressure, and then a line for each atom."""
    atoms = [atom for atom, number in enumerate(molecule.numbers) if number != DUMMY]
    for _, *lines in reversed(later):
        if lines and all(re.fullmatch(r"[\d.]+", line.text) for line in lines):
            if len(lines) > len(atoms):
                raise BadLine(lines[-1].number, "ReadIsotopes lists more masses than atoms")
            for atom, line in zip(atoms, lines, strict=False):
                with line.blamed():
                    molecule.isotopes[atom] = real(line.text)
            return
