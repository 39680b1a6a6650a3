"""Gaussian's and ORCA's logs, whether their jobs finished or not. Each step is a structure."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from ase.io import ParseError
from ase.io import orca as ase_orca
from ase.io.gaussian import read_gaussian_out

from autobatch.chem.elements import HYDROGEN_ISOTOPES
from autobatch.core.errors import one_line
from autobatch.core.flags import UNFINISHED
from autobatch.core.structures import Structure
from autobatch.io.files.text import BadLine, Line, numbered, real, split_before
from autobatch.io.formats.programs import orca
from autobatch.io.formats.programs.keywords import OPT, RESTRAINTS, Route
from autobatch.io.formats.programs.molecule import StatedMolecule
from autobatch.io.formats.structure_file import Damaged, StructureFile, each_read

_GAUSSIAN_STATE = re.compile(
    r"(?m)^ Charge =\s*(-?\d+) Multiplicity =\s*(\d+)\b(?!.*(?:fragment|model|middle))"
)
_WHOLE_SO_FAR = re.compile(r"\.\d{6,}\n -{60,}\n|SCF Done:.*cycles\n")
"""The end of a table of coordinates or forces, or of an energy."""
_DUMMY_ROW = re.compile(r"(?m)^ +\d* +-1(?: +\d+)?(?: +-?\d+\.\d{6,}){3}\n")
_FROZEN = re.compile(r"(?m)^ ! \S+ +(\w+)\(([-\d,]+)\) +\S+ +(?:[Ff]rozen|Scan)\b")
_ECHOED_ATOMS = re.compile(r"(?m)^ Symbolic Z-matrix:\n(?: Charge =.*\n)+((?: [A-Za-z\d].*\n)+)")
_ROUTE = re.compile(r"(?m)^ -+\n( #.*\n(?: .*\n){0,20}?) -+\n")
_ROUTE_WIDTH = 70
"""The log cuts a route into lines of this length, in the middle of a word if need be."""
_GAUSSIAN_SOLVENT = re.compile(r"(?m)^ Solvent +: +(\S.*?), Eps")

_ORCA_STATE = re.compile(
    r" Total Charge +Charge +\.+ +(?P<charge>-?\d+)| Multiplicity +Mult +\.+ +(?P<spin>\d+)"
)
_ORCA_GEOMETRY = "CARTESIAN COORDINATES (ANGSTROEM)"


class GaussianLog(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        last: list[StatedMolecule] = []

        def structures(job: Line) -> Iterator[Structure]:
            """A frequency job only repeats the geometry of the job before it."""
            steps = _gaussian_steps(job, self.path)
            yield from (s.structure() for s in steps if not (last and _alike(s, last[0])))
            last[:] = steps[-1:] or last

        return each_read(self._jobs(), structures)

    def _jobs(self) -> Iterator[Line]:
        """Yield each job as one text. ASE would stop at the archive entry that ends the first."""
        first, lines, archived = 1, [], False
        for line in numbered(self.path):
            lines.append(line.text + "\n")
            archived = archived or line.text.lstrip().startswith("1\\1\\GINC")
            if archived and line.text.startswith(" Normal termination"):
                yield Line(first, "".join(lines))
                first, lines, archived = line.number + 1, [], False
        yield Line(first, "".join(lines))


def _gaussian_steps(job: Line, log: Path) -> list[StatedMolecule]:
    text = job.text
    ends = re.findall(r"(Normal|Error) termination", text[-2000:])
    if not ends:  # it was killed, maybe in the middle of a table
        text = text[: max((end.end() for end in _WHOLE_SO_FAR.finditer(text)), default=0)]
    try:
        images = read_gaussian_out(io.StringIO(_DUMMY_ROW.sub("", text)), slice(None))
    except Exception as error:
        raise BadLine(job.number, f"ASE cannot read the job here ({one_line(error)})") from error
    if not images:
        return []
    common = StatedMolecule(images[0].numbers.tolist())
    # A job that starts from a checkpoint may not print its state.
    common.stated = _gaussian_state([text]) or _gaussian_state(t for _, t in numbered(log))
    common.flags = () if ends[-1:] == ["Normal"] else (UNFINISHED,)
    with job.blamed():
        _read_frozen(common, text)
        _read_echo(common, text)
    _read_route(common, text)
    return [
        replace(
            common,
            numbers=atoms.numbers.tolist(),
            positions=atoms.positions,
            cell=atoms.cell[atoms.pbc],
            results=atoms.calc.results,
        )
        for atoms in images
    ]


def _gaussian_state(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Return every charge and multiplicity. If there are several, they contradict each other."""
    states = sorted({state for text in texts for state in _GAUSSIAN_STATE.findall(text)})
    return [pair for state in states for pair in zip(("charge", "spin"), state, strict=True)]


def _read_frozen(molecule: StatedMolecule, text: str) -> None:
    """Read the table of parameters, in which R(3,-1) is the x of atom 3."""
    for kind, listed in dict.fromkeys(_FROZEN.findall(text)):
        *atoms, last = (int(atom) for atom in listed.split(","))
        if kind == "R" and last < 0:
            molecule.fix([atoms[0] - 1], [-last - 1])
        elif kind in ("R", "A", "D"):
            molecule.hold([atom - 1 for atom in (*atoms, last)])
        else:
            molecule.unsupported.append(f"{kind}({listed})")


def _read_route(molecule: StatedMolecule, text: str) -> None:
    """This needs the frozen coordinates. The log also names a solvent from a checkpoint."""
    echo = _ROUTE.search(text)
    lines = echo[1].splitlines() if echo else []
    route = Route("".join(line[1:].ljust(_ROUTE_WIDTH) for line in lines))
    molecule.job = route.job
    if solvent := _GAUSSIAN_SOLVENT.search(text):
        molecule.job = molecule.job._replace(solvent=solvent[1].lower())
    if unread := route.find("scan") or route.find(OPT, RESTRAINTS):
        molecule.unsupported.append(unread[0])
    if route.lists_atoms and not molecule.fixed:
        molecule.unsupported.append("ReadOptimize's list of atoms")
    if re.search(r"(?m)^ +Constants:$", text):
        molecule.unsupported.append("the constants of its Z-matrix")


def _read_echo(molecule: StatedMolecule, text: str) -> None:
    """The input's own lines have its isotopes and freeze codes."""
    echo = _ECHOED_ATOMS.search(text)
    lines = re.findall(r"(?im)^ (?!x[^e]|tv)\S.*", echo[1]) if echo else []
    for atom, line in enumerate(lines[: len(molecule.numbers)]):
        if isotope := re.search(r"(?i)\biso=([\d.]+)", line):
            molecule.isotopes[atom] = real(isotope[1])
        elif heavy := re.match(r" ([DT])\d* ", line):
            molecule.isotopes[atom] = HYDROGEN_ISOTOPES[heavy[1]]
        if re.match(r" \S+ +-1(?: +\S+){3}", line):
            molecule.fix([atom])


def _alike(one: StatedMolecule, other: StatedMolecule) -> bool:
    """Say whether they have the same geometry, however it is turned."""
    if one.numbers != other.numbers:
        return False
    first, second = (
        np.linalg.norm(m.positions - m.positions.mean(axis=0), axis=1) for m in (one, other)
    )
    return bool(np.allclose(first, second, rtol=0, atol=1e-4))


class OrcaLog(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        """ASE would refuse a job that was killed, or drop its last geometry."""
        return each_read(self._steps(), lambda step: _orca_structures(*step))

    def _steps(self) -> Iterator[tuple[list[Line], StatedMolecule, orca.OrcaJob | None]]:
        """A step's job, charge and multiplicity may have been printed before its own lines."""
        marks = ("ORCA TERMINATED NORMALLY", "The optimization did not converge")
        seen = {mark for line in numbered(self.path) for mark in marks if mark in line.text}
        flags = () if seen == {marks[0]} else (UNFINISHED,)
        steps = split_before(numbered(self.path), lambda line: _ORCA_GEOMETRY in line.text)
        start = next(steps)
        echo = (Line(n, t.partition(">")[2]) for n, t in start if re.match(r"\|\s*\d+>", t))
        jobs, job, stated = dict(enumerate(orca.jobs_in(echo), 1)), 1, list[tuple[str, str]]()
        for previous, step in pairwise(chain([start], steps)):
            for line in previous:
                if number := re.search(r"\$ +JOB NUMBER +(\d+)", line.text):
                    job, stated = int(number[1]), []
            states = filter(None, (_ORCA_STATE.match(line.text) for line in step))
            stated = sorted({(str(s.lastgroup), s[str(s.lastgroup)]) for s in states}) or stated
            yield step, StatedMolecule(stated=stated, flags=flags), jobs.get(job)


def _orca_structures(
    step: list[Line], molecule: StatedMolecule, job: orca.OrcaJob | None
) -> Iterator[Structure]:
    """Yield the step's structure, unless the log ends among its atoms."""
    end = next((row for row, line in enumerate(step[:-1]) if not line.text), 0)
    for line in step[2:end]:
        with line.blamed():
            label, *words = line.text.replace(">", ":").split()
            if len(words) < 3:
                raise ValueError("expected an element and three coordinates")
            molecule.add("X" if label == "-" else label)
            molecule.positions.append([real(word) for word in words[:3]])
    if molecule.numbers:
        molecule.results = _orca_results([line.text for line in step], len(molecule.numbers))
        if job is not None:
            with step[0].blamed():
                _read_input(molecule, job)
        yield molecule.structure()


def _orca_results(lines: list[str], atoms: int) -> dict[str, object]:
    results: dict[str, object] = {}
    with suppress(ValueError, IndexError, TypeError, ParseError):
        results["energy"] = results["free_energy"] = ase_orca.read_energy(lines[:-1])
        forces = ase_orca.read_forces([f"Number of atoms ... {atoms}", *lines[:-1]])
        results["forces"] = forces if forces is None or forces[-1].any() else None
        dipole, centre = ase_orca.read_dipole(lines), ase_orca.read_center_of_mass(lines)
        if dipole is not None:
            shift = 0 if centre is None else centre * ase_orca.read_charge(lines)
            results["dipole"] = dipole + shift
    return {name: value for name, value in results.items() if value is not None}


def _read_input(molecule: StatedMolecule, job: orca.OrcaJob) -> None:
    """The log repeats its input, with the constraints and masses."""
    orca.constrain(molecule, job, at_scan_point=True)
    molecule.job = job.stated
    for block in job.geometries[:1]:
        molecule.stated = molecule.stated or list(block.stated)
        lines = block.atoms if block.kind == "xyz" else []
        for atom, line in enumerate(lines[: len(molecule.numbers)]):
            orca.mark_atom(molecule, atom, line.text, [])
