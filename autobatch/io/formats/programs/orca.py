"""ORCA's input files."""

import re
from collections.abc import Iterable, Iterator
from itertools import product, takewhile
from pathlib import Path
from typing import NamedTuple

from ase.units import Bohr

from autobatch.core.structures import Structure
from autobatch.io.files.text import Line, numbered, real, split_at, whole
from autobatch.io.formats import registry as formats
from autobatch.io.formats.programs.keywords import OrcaKeywords
from autobatch.io.formats.programs.molecule import GHOST, StatedMolecule
from autobatch.io.formats.structure_file import Damaged, StructureFile, each_read
from autobatch.io.keys.stated_job import ROLE, StatedJob

_NEW_JOB = re.compile(r"(?i)\s*\$new_job")
_OPENING = re.compile(r"(?i)\*\s*([a-z]+)\s+([-+]?\d+)\s+([-+]?\d+)\s*(.*)")
_MASS = re.compile(r"(?i)\sM\s*(?:=\s*|\s)([^\s=]+)")
_ATOM = re.compile(r"([A-Za-z]+|\d+)\d*\s*(?:\(\d+\))?\s*([:>]?)\s*(?:\(\d+\))?(.*)")
_BASIS = re.compile(r"(?i)\b(?:new|add)\w+")
_ATOMS = {"c": 1, "x": 1, "y": 1, "z": 1, "b": 2, "a": 3, "d": 4}
_OTHER_CONSTRAINTS = re.compile(
    r"\b(?:(?:constrain|connect)fragments|(?:fix|rigid|relaxh?)frags|potentials|rigidbodyopt"
    r"|activeatoms|optelement|(?:box|sphere|ellipse)pot|(?:con|re)straint\s+add)\b"
)
_ANY_CONSTRAINT = re.compile(r"constraints|(?:optimize|freeze)hydrogens")


class CoordinateBlock(NamedTuple):
    """A block of coordinates, or the line that names their file."""

    opening: Line
    kind: str
    stated: list[tuple[str, str]]
    file: str
    atoms: list[Line]


class OrcaJob(NamedTuple):
    settings: str
    """All but its coordinates, in lower case."""
    geometries: list[CoordinateBlock]
    earlier: str
    """The settings of the jobs before it, which ORCA carries over."""

    @property
    def unit(self) -> float:
        pattern = r"(?m)(?:^!.*\b|^!|\bunits\s+)(bohrs?|angs)\b"
        units = re.findall(pattern, self.earlier + self.settings)
        return Bohr if units and units[-1] != "angs" else 1

    @property
    def stated(self) -> StatedJob:
        carried = OrcaKeywords(self.earlier).job._replace(type=None)
        return OrcaKeywords(self.settings).job.completed_by(carried)


class OrcaInput(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        return each_read(self._blocks(), lambda block: self._structures(*block))

    def companions(self) -> list[Path]:
        blocks = (each for job in jobs_in(numbered(self.path)) for each in job.geometries)
        return [path for each in blocks if (path := self.path.parent / each.file).is_file()]

    def _blocks(self) -> Iterator[tuple[OrcaJob, CoordinateBlock, StatedJob]]:
        """Yield each geometry, with what its job states and those that go on from its result."""
        waiting: list[tuple[OrcaJob, CoordinateBlock]] = []
        stated = StatedJob()
        for job in jobs_in(numbered(self.path)):
            own = [(job, each) for each in job.geometries if not self._is_to_come(job, each)]
            if own:
                yield from ((*each, stated) for each in waiting)
                waiting, stated = own, StatedJob()
            stated = stated.completed_by(job.stated)
        yield from ((*each, stated) for each in waiting)

    def _is_to_come(self, job: OrcaJob, block: CoordinateBlock) -> bool:
        """Say whether an earlier job is to write the file of these coordinates."""
        named = block.kind.endswith("file")
        return bool(named and job.earlier) and not (self.path.parent / block.file).is_file()

    def _structures(
        self, job: OrcaJob, block: CoordinateBlock, stated: StatedJob
    ) -> Iterator[Structure]:
        with block.opening.blamed():
            named = block.kind.endswith("file")
            for molecule in self._named(block) if named else [_molecule(job, block)]:
                molecule.stated, molecule.job = list(block.stated), stated
                constrain(molecule, job)
                yield molecule.structure()

    def _named(self, block: CoordinateBlock) -> Iterator[StatedMolecule]:
        if not (path := self.path.parent / block.file).is_file():
            raise ValueError(f"the coordinates are in {path}, which is no file")
        if (format := formats.recognise(path)) not in (formats.XYZ, formats.PDB):
            raise ValueError(f"the coordinates are in {path}, which is neither XYZ nor PDB")
        for frame in format.at(path).read():
            if isinstance(frame, Damaged):
                raise frame.error(path)
            yield StatedMolecule(frame.numbers.tolist(), frame.positions)


def jobs_in(lines: Iterable[Line]) -> Iterator[OrcaJob]:
    earlier = ""
    for job in split_at(lines, _NEW_JOB.match):
        bare = (line._replace(text=re.sub(r"#[^#]*(#|$)", " ", line.text).strip()) for line in job)
        rest, settings, geometries = (line for line in bare if line.text), "", []
        for line in rest:
            if opening := _OPENING.match(line.text.replace("\u2212", "-")):
                geometries.append(_starred(line, opening, rest))
            elif re.match(r"(?i)%\s*coords\b", line.text):
                block, its_settings = _coords_block(line, rest)
                geometries, settings = [*geometries, block], settings + its_settings
            else:
                settings += line.text.lower().replace("\u2212", "-") + "\n"
        yield OrcaJob(settings, geometries, earlier)
        earlier += settings + "\n"


def _starred(line: Line, opening: re.Match[str], rest: Iterator[Line]) -> CoordinateBlock:
    kind, charge, spin, file = opening.groups()
    block = CoordinateBlock(line, kind.lower(), [("charge", charge), ("spin", spin)], "", [])
    if block.kind.endswith("file"):
        return block._replace(file=file.rstrip("* ").strip('"'))
    for atom in _without_basis_sets(rest):
        text, star, _ = atom.text.partition("*")
        if text.lower() == "end":
            return block
        if text.strip():
            block.atoms.append(atom._replace(text=text))
        if star:
            return block
    return block._replace(kind="unclosed")


def _without_basis_sets(lines: Iterator[Line]) -> Iterator[Line]:
    """An atom may be followed by a basis set of its own, from `newgto` to `end`."""
    for number, text in lines:
        while _BASIS.search(bare := re.sub(rf"{_BASIS.pattern}.*?\bend\b", "", text)):
            text += " " + next(lines, Line(0, "end")).text
        yield Line(number, bare.strip())


def _coords_block(opening: Line, rest: Iterator[Line]) -> tuple[CoordinateBlock, str]:
    before = list(takewhile(lambda line: line.text.lower() != "coords", rest))
    atoms, closed = [], False
    for line in filter(lambda line: line.text, _without_basis_sets(rest)):
        if closed := line.text.lower().startswith("end"):
            break
        atoms.append(line)
    after = takewhile(lambda line: line.text.lower() != "end" and line.text[0] not in "%!*", rest)
    settings = "".join(line.text.lower() + "\n" for line in (opening, *before, *after))
    given = dict(re.findall(r"\b(ctyp|charge|mult)[\s=]+([^\s;]+)", settings))
    kind = given.pop("ctyp", "xyz") if closed else "unclosed"
    return CoordinateBlock(opening, kind, list(given.items()), "", atoms), settings


def _molecule(job: OrcaJob, block: CoordinateBlock) -> StatedMolecule:
    if block.kind == "unclosed":
        raise ValueError("these coordinates have no end; is the file cut short?")
    if not block.kind.startswith(("xyz", "cart", "int", "gzmt")):
        raise ValueError(f"{block.kind[:40]!r} is not xyz, int or gzmt")
    molecule = StatedMolecule()
    parameters = dict(re.findall(r"(?m)(\w+)\s*=\s*([-+.\d]+)\s*(?:;|end|$)", job.settings))
    for line in block.atoms:
        with line.blamed():
            if not (parts := _ATOM.match(line.text)):
                raise ValueError(f"expected an atom, found {line.text[:40]!r}")
            label, mark, rest = parts.groups()
            atom = molecule.add(f"{label}:" if mark else label)
            rest = re.sub(r"\{(\w+)\}", lambda name: parameters.get(name[1], name[0]), rest.lower())
            words = re.split(r"\s[mz]\b", rest)[0].replace("$", " ").split()
            if molecule.numbers[atom] == GHOST and block.kind == "xyz" and len(words) == 4:
                words.pop(0)  # the point charge's value
            references, values = _row(block.kind, words, atom)
            molecule.place(references, values)
            mark_atom(molecule, atom, line.text, references)
    molecule.build(job.unit)
    return molecule


def _row(kind: str, words: list[str], atom: int) -> tuple[list[int], list[float]]:
    if kind.startswith("int") and len(words) == 6:
        references, values = words[: min(atom, 3)], words[3 : 3 + min(atom, 3)]
    elif kind == "gzmt" and len(words) in (0, 2, 4, 6):
        references, values = words[::2], words[1::2]
    elif kind.startswith(("xyz", "cart")) and len(words) == 3:
        references, values = [], words
    else:
        raise ValueError(f"an atom in {kind} coordinates cannot have {len(words)} numbers")
    return [whole(word) - 1 for word in references], [real(word) for word in values]


def mark_atom(molecule: StatedMolecule, atom: int, text: str, references: list[int]) -> None:
    """`M = 2.014` gives the atom's mass, and `$` after a coordinate freezes it."""
    if mass := _MASS.search(text):
        molecule.isotopes[atom] = real(mass[1])
    if re.search(r"(?i)\sZ\s*[=\s]", text):
        raise ValueError("a nuclear charge Z of the atom's own cannot be honoured")
    if "$" in text:
        numbers = re.findall(r"\s[-+\u2212]?[\d.]\S*?(?:\s*(\$)|(?=\s|$))", _MASS.sub("", text))
        if references:
            molecule.unsupported.append(text)
        else:
            molecule.fix([atom], [axis for axis, mark in enumerate(numbers[:3]) if mark])


def constrain(molecule: StatedMolecule, job: OrcaJob, at_scan_point: bool = False) -> None:
    """Read `%geom`. A geometry `at_scan_point` is held there, and a scan to come is refused."""
    settings, keywords = job.settings, OrcaKeywords(job.settings)
    molecule.name_reacting(re.findall(r"\{\s*b\s+(\d+)\s+(\d+)(?![^}]*r)", settings), first=0)
    if keywords.find(r"(?:\w+-)?neb-(?:mmf)?ts"):
        molecule.info[ROLE] = "reactant"
    for listed in re.findall(r"(?s)\bconstraints\b(.*?)(?:\bend\b|\Z)", settings):
        for entry in filter(None, map(str.strip, re.split("[{}]", listed))):
            if not _hold(molecule, entry):
                molecule.unsupported.append(f"{{{entry.upper()}}}")
    for listed in re.findall(r"(?s)%\s*geom\b[^%]*?\bscan\b(.*?)\bend\b", settings):
        if at_scan_point:
            for atoms in re.findall(r"\b[bad]((?:\s+\d+)+)", listed):
                molecule.hold([int(atom) for atom in atoms.split()])
        else:
            molecule.unsupported.append(f"the scan {listed.upper()}")
    if keywords.is_on("invertconstraints"):
        if molecule.held:
            molecule.unsupported.append("invertConstraints on internal coordinates")
        molecule.fixed ^= set(product(range(len(molecule.numbers)), range(3)))
    if keywords.is_on("optimizehydrogens") or keywords.find("(?:l-)?opth"):
        molecule.fix(set(range(len(molecule.numbers))) - molecule.listed("H"))
    if keywords.is_on("freezehydrogens"):
        molecule.fix(molecule.listed("H"))
    molecule.unsupported += _OTHER_CONSTRAINTS.findall(settings)
    if keywords.is_on("rigidbody"):
        molecule.unsupported.append("rigidbody")
    if at_scan_point and re.search(r"%\s*paras\b[^%]*[,\[]", settings):
        molecule.unsupported.append("the scan of %paras")
    is_left_open = _ANY_CONSTRAINT.search(job.earlier) and not _ANY_CONSTRAINT.search(settings)
    if is_left_open and not at_scan_point:
        molecule.unsupported.append("those of an earlier job, which may hold for this one or not")


def _hold(molecule: StatedMolecule, entry: str) -> bool:
    """Read an entry such as `b 0 1 1.2 c`, `d * 1 2 * c` or `c 0:5 c`. ORCA counts from 0."""
    kind, *words = re.sub(r"\s*:\s*", ":", entry).split()
    count = _ATOMS.get(kind, 0)
    lengths = (2,) if count == 1 else (count + 1, count + 2)  # an atom can have no value
    if not count or words[-1:] != ["c"] or len(words) not in lengths:
        return False
    if count == 1:
        first, _, last = words[0].replace("*", f"0:{len(molecule.numbers) - 1}").partition(":")
        atoms = range(whole(first), whole(last or first) + 1)
        molecule.fix(atoms, range(3) if kind == "c" else ["xyz".index(kind)])
    else:
        pattern = [None if word == "*" else whole(word) for word in words[:count]]
        molecule.hold(pattern, real(words[count]) if len(words) > count + 1 else None)
    return True
