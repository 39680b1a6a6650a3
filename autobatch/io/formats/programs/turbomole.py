"""Turbomole's `coord` files, with the groups that xtb reads in them."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols
from ase.units import Bohr

from autobatch.core.structures import Structure
from autobatch.io.files.text import BadLine, Line, numbered, real, split_before, whole
from autobatch.io.formats.ligands import cell_of
from autobatch.io.formats.programs.molecule import StatedMolecule
from autobatch.io.formats.structure_file import Damaged, StructureFile, each_read
from autobatch.io.keys.stated_job import JobType, StatedJob

_INTERNALS = {"distance": 2, "angle": 3, "dihedral": 4, "stre": 2, "bend": 3, "tors": 4}
_STATE = re.compile(r"\b(charge|chrg|unpaired|uhf|spin)[\s=]+(\S+)")
_DEGENERACIES = {"e": 2, "t": 3, "g": 4, "h": 5}
_UNSUPPORTED = re.compile(
    r"electrostatic field|point_charges|embed(?:ding)?\b|exopt|hess\b.*?\b(?:isotope|mass)\b"
)


class Group(NamedTuple):
    """A group runs from a line that begins with `$` to the next."""

    head: Line
    lines: list[Line]

    @property
    def name(self) -> str:
        return self.head.text.split()[0][1:]

    @property
    def text(self) -> str:
        return " ".join(" ".join(line.text for line in (self.head, *self.lines)).split())[1:]

    @property
    def unit(self) -> float:
        return 1 if "angs" in self.head.text else Bohr


class CoordFile(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        control = self._control()
        return each_read(self._frames(), lambda groups: [_molecule(groups + control).structure()])

    def companions(self) -> list[Path]:
        return [self.path.with_name("control")] if self._control() else []

    def _frames(self) -> Iterator[list[Group]]:
        """A second `$coord` begins another structure."""
        runs = split_before(_groups(self.path), lambda group: group.name == "coord")
        leading = next(runs)
        return (run if number else leading + run for number, run in enumerate(runs))

    def _control(self) -> list[Group]:
        """Return the groups that change the result, if the `control` beside this file names it."""
        path = self.path.with_name("control")
        groups = list(_groups(path)) if path.is_file() else []
        named = [word for group in groups if group.name == "coord" for word in group.text.split()]
        return list(filter(_matters, groups)) if f"file={self.path.name.lower()}" in named else []


def _groups(path: Path) -> Iterator[Group]:
    bare = (Line(n, text.partition("#")[0].strip().lower()) for n, text in numbered(path))
    runs = split_before((line for line in bare if line.text), lambda line: line.text[0] == "$")
    return (Group(head, lines) for head, *lines in islice(runs, 1, None))


def _matters(group: Group) -> bool:
    is_ion_or_open_shell = any(text.strip("+-0.") for _, text in _state(group))
    others = ("alpha", "beta", "isosub", "periodic", "cell", "lattice")
    return is_ion_or_open_shell or any(_job(group)) or group.name in others


def _molecule(groups: list[Group]) -> StatedMolecule:
    molecule, named = StatedMolecule(), {group.name: group for group in groups}
    coord = named["coord"]
    for line in coord.lines:
        with line.blamed():
            _read_atom(molecule, line.text.split())
    if not coord.lines:
        raise BadLine(coord.head.number, "$coord has no atoms")
    with named.get("periodic", coord).head.blamed():
        molecule.cell = _cell(named)
        if "frac" in coord.head.text:
            if len(molecule.cell) != 3:
                raise ValueError("fractional coordinates need `$periodic 3`")
            molecule.positions = molecule.positions @ molecule.cell
        else:
            molecule.positions = np.multiply(molecule.positions, coord.unit)
    for group in groups:
        molecule.stated += _state(group)
        molecule.job = molecule.job.completed_by(_job(group))
        for line in group.lines:
            with line.blamed():
                if not _read_entry(molecule, group.name, line.text):
                    molecule.unsupported.append(f"${group.name} {line.text}")
    if "alpha" in named:
        paired = _electrons(named["beta"]) if "beta" in named else 0
        molecule.stated.append(("uhf", abs(_electrons(named["alpha"]) - paired)))
    return molecule


def _read_atom(molecule: StatedMolecule, words: list[str]) -> None:
    if len(words) < 4:
        raise ValueError("expected x, y, z and an element")
    atom = molecule.add(words[3])
    molecule.positions.append([real(word) for word in words[:3]])
    if words[4:] == ["f"]:
        molecule.fix([atom])
    elif re.fullmatch("f?[xyz]+", marks := "".join(words[4:])):
        molecule.fix([atom], ["xyz".index(axis) for axis in marks.lstrip("f")])


def _cell(named: dict[str, Group]) -> np.ndarray:
    """Return a vector in Å for each periodic axis."""
    axes = whole("".join(named["periodic"].text.split()[1:2])) if "periodic" in named else 0
    if not axes:
        return np.zeros((0, 3))
    group = named.get("lattice") or named.get("cell")
    values = [real(word) for line in group.lines for word in line.text.split()] if group else []
    if group and group.name == "lattice" and axes <= 3 and len(values) in (axes**2, 3 * axes):
        vectors = np.reshape(values, (axes, -1))
        return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1]))) * group.unit
    if group and group.name == "cell" and axes <= 3 and len(values) == axes * (axes + 1) // 2:
        lengths, angles = [*values[:axes], 1, 1][:3], [90, 90, 90, *values[axes:]][-3:]
        return cell_of(lengths + angles)[:axes] * group.unit
    raise ValueError(f"`$periodic {axes}` needs a $lattice or $cell of that many axes")


def _state(group: Group) -> list[tuple[str, str]]:
    """A finished job leaves its charge in a line under `$charge from ridft`."""
    if group.name == "charge":
        return [("charge", line.text.split()[0]) for line in group.lines[:1]]
    found = _STATE.findall(group.text) if group.name in ("eht", "chrg", "spin", "set") else []
    return [("charge" if key[0] == "c" else "uhf", text) for key, text in found]


def _electrons(shells: Group) -> int:
    """Count those of one spin, from lines such as `e 1-3 ( 1 )`. Some irreps are degenerate."""
    count = 0
    for line in shells.lines:
        irrep, orbitals = [*line.text.partition("(")[0].split(maxsplit=1), "", ""][:2]
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", orbitals):
            count += (int(last or first) - int(first) + 1) * _DEGENERACIES.get(irrep[0], 1)
    return count


def _job(group: Group) -> StatedJob:
    if re.match(r"statpt\b.*\bitrvec[\s=]+[1-9]|opt\b.*\bts ?= ?(?:1|t|on|y)", group.text):
        return StatedJob(JobType.TRANSITION_STATE)
    if group.name in ("path", "woelfling"):
        return StatedJob(JobType.REACTION_PATH)
    if group.name in ("cosmo", "dcosmo_rs", "gbsa", "alpb"):
        named = re.search(r"\bsolvent[\s=]+(\S+)|\b(epsilon[\s=]+\S+)", group.text)
        return StatedJob(solvent=named[1] or named[2] if named else f"${group.name}")
    unsupported = _UNSUPPORTED.match(group.text)
    return StatedJob(unsupported=f"${unsupported[0]}" if unsupported else None)


def _read_entry(molecule: StatedMolecule, group: str, text: str) -> bool:
    """Return False for a constraint that cannot be kept. xtb's springs are held exactly here."""
    key, _, value = (part.strip() for part in text.replace("=", ":", 1).partition(":"))
    if group == "fix" and key in ("atoms", "elements"):
        if key == "elements":  # which may be given by atomic number
            symbols = dict(enumerate(chemical_symbols))
            value = re.sub(r"\d+", lambda number: symbols.get(int(number[0]), "?"), value)
        molecule.fix(molecule.listed(value))
    elif group == "constrain" and key in _INTERNALS:
        *atoms, held = value.replace(",", " ").split()[: _INTERNALS[key] + 1] or [""]
        if len(atoms) != _INTERNALS[key]:
            raise ValueError(f"expected {_INTERNALS[key]} atoms, and a value or `auto`")
        molecule.hold([whole(atom) - 1 for atom in atoms], None if held == "auto" else real(held))
    elif group == "intdef" and (frozen := re.match(r"\d+\s+f\s+(\S+)\s+(\w+)([\d\s]+)", text)):
        chain = [int(atom) - 1 for atom in frozen[3].split()]
        if len(chain) != _INTERNALS.get(frozen[2]) or abs(real(frozen[1])) != 1:
            return False
        # Turbomole names the apex of a bend last.
        molecule.hold([chain[0], chain[2], chain[1]] if len(chain) == 3 else chain)
    elif group == "isosub":
        atom, mass = [*text.split(), ""][:2]
        molecule.isotopes |= dict.fromkeys(molecule.listed(atom), real(mass))
    elif group == "set":
        return not re.match("fix|constr|scan", text)
    elif group in ("fix", "constrain", "scan", "wall", "metadyn"):
        return key == "force constant"
    return True
