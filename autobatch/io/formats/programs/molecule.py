"""A molecule as another program's file states it, on its way to becoming a `Structure`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian, FixInternals
from ase.data import atomic_numbers, chemical_symbols
from ase.io.zmatrix import parse_zmatrix

from autobatch.chem.constraints.held import UNSUPPORTED
from autobatch.chem.constraints.internal_coordinates import either_way
from autobatch.chem.elements import ATOMIC_NUMBERS, HYDROGEN_ISOTOPES, isotope_masses
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.bonds import find_bonds
from autobatch.core.flags import CONVERTED
from autobatch.core.structures import Floats, Structure
from autobatch.io.atoms import as_read
from autobatch.io.keys.stated_job import REACTION_COORDINATE, JobType, StatedJob

DUMMY, GHOST = -1, 0
"""These stand in place of an atomic number. A dummy atom only helps to place others, and is left
out. A ghost atom or a point charge acts on the molecule in a way that no model here knows."""

type Chain = tuple[int, ...]


@dataclass
class StatedMolecule:
    """A molecule as a file states it. Its atoms count from 0, the dummy atoms among them."""

    numbers: list[int] = field(default_factory=list)
    positions: Any = field(default_factory=list)
    cell: Any = ()
    """A vector for each periodic axis."""
    stated: list[tuple[str, Any]] = field(default_factory=list)
    isotopes: dict[int, float] = field(default_factory=dict)
    fixed: set[tuple[int, int]] = field(default_factory=set)
    """Each entry is an atom and an axis."""
    held: dict[Chain, float | None] = field(default_factory=dict)
    """The values are in Å or degrees, and None stands for that at the start."""
    unsupported: list[str] = field(default_factory=list)
    """The constraints that cannot be kept, in the file's words."""
    job: StatedJob = field(default_factory=StatedJob)
    info: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    rows: list[tuple[list[int], list[float]]] = field(default_factory=list)
    """The Z-matrix, in which a row without references may give x, y and z."""

    def add(self, label: str) -> int:
        """Add an atom by its symbol in any case, its atomic number or a label such as C12."""
        letters = re.match("[A-Za-z]*", label)[0].capitalize()  # type: ignore[index]
        if letters in HYDROGEN_ISOTOPES:
            self.isotopes[len(self.numbers)] = HYDROGEN_ISOTOPES[letters]
        if re.fullmatch(r"\d{1,3}(\.0*)?", label) and float(label) < len(chemical_symbols):
            self.numbers.append(int(float(label)))
        elif letters in ("X", "Xx", "Da"):
            self.numbers.append(DUMMY)
        elif letters in ("Bq", "Q") or label.endswith(":") or label.lower().endswith("-bq"):
            self.numbers.append(GHOST)
        elif letters in ATOMIC_NUMBERS:
            self.numbers.append(ATOMIC_NUMBERS[letters])
        else:
            raise ValueError(f"{label[:40]!r} is not an element")
        return len(self.numbers) - 1

    def place(self, references: list[int], values: list[float]) -> None:
        """Add a row to the Z-matrix, with its angles in degrees."""
        if len(values) == len(references):
            n = min(len(self.rows), 3)
            if len(values) != n or len({k for k in references if 0 <= k < len(self.rows)}) < n:
                raise ValueError(f"expected x, y and z, or references to {n} of the atoms above")
            if n < 3 and any(len(row[1]) > len(row[0]) for row in self.rows):
                raise ValueError("this row does not fix its atom among the Cartesian ones")
        self.rows.append((references, values))

    def build(self, unit: float) -> None:
        """Make the positions from the Z-matrix, whose unit of length is so many Å."""
        if all(len(values) > len(references) for references, values in self.rows):
            positions = np.reshape([values for _, values in self.rows], (-1, 3))
        else:
            with np.errstate(all="ignore"):  # a dihedral about three atoms in line gives NaN
                positions = parse_zmatrix([_zmatrix_line(*row) for row in self.rows]).positions
        self.positions, self.cell = positions * unit, np.multiply(self.cell, unit)
        if unit != 1:
            self.flags += (CONVERTED,)

    def fix(self, atoms: Iterable[int], axes: Iterable[int] = range(3)) -> None:
        self.fixed |= {(self._existing(atom), axis) for atom in atoms for axis in axes}

    def hold(self, pattern: Sequence[int | None], value: float | None = None) -> None:
        """Hold an atom, distance, angle or dihedral. None stands for any bonded atom."""
        for chain in self._matching(pattern):
            if len(chain) == 1:
                self.fix(chain)
            elif value is not None or chain not in self.held:
                self.held[chain] = value

    def release(self, pattern: Sequence[int | None]) -> None:
        for chain in self._matching(pattern):
            self.held.pop(chain, None)
            self.fixed -= {(*chain, axis) for axis in range(3)}

    def name_reacting(self, bonds: Iterable[tuple[str, str]], first: int) -> None:
        """Note the bonds that a job for a saddle names, with atoms that count from `first`."""
        named = dict.fromkeys(f"{int(a) + 1 - first},{int(b) + 1 - first}" for a, b in bonds)
        if named and self.job.type is JobType.TRANSITION_STATE and DUMMY not in self.numbers:
            self.info[REACTION_COORDINATE] = ";".join(named)

    def listed(self, text: str) -> set[int]:
        """Return the atoms of a list such as `1-3,7,H`, which counts from 1."""
        atoms: set[int] = set()
        for word in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
            if span := re.fullmatch(r"(\d+)(?:-(\d+))?", word):
                first, last = (self._existing(int(end or span[1]) - 1) for end in span.groups())
                atoms.update(range(first, last + 1))
            elif number := atomic_numbers.get(word.capitalize()):
                atoms.update(np.flatnonzero(np.equal(self.numbers, number)).tolist())
            else:
                raise ValueError(f"{word[:40]!r} is neither an atom's number nor an element")
        return atoms

    def structure(self) -> Structure:
        kept = [atom for atom, number in enumerate(self.numbers) if number != DUMMY]
        place = {atom: row for row, atom in enumerate(kept)}
        cell = np.zeros((3, 3))
        cell[: len(self.cell)] = np.reshape(self.cell, (-1, 3))
        positions = np.reshape(self.positions, (-1, 3))[kept]
        atoms = Atoms([self.numbers[k] for k in kept], positions, cell=cell, pbc=cell.any(axis=1))
        atoms.constraints = [*self._cartesians(place), *self._internals(place)]
        atoms.info = self.info | self.job.as_keys()
        chains = ([str(k + 1) for k in chain] for chain in self.held if set(chain) - place.keys())
        on_dummies = [f"{'-'.join(chain)}, with a dummy atom" for chain in chains]
        if unsupported := self.unsupported + on_dummies:
            atoms.info[UNSUPPORTED] = " ".join(unsupported[0].split())
        if self.isotopes:
            atoms.set_masses(self._masses()[kept])
        if self.results:
            atoms.calc = SinglePointCalculator(atoms, **self.results)
        structure = as_read(0, atoms, stated=self.stated)
        structure.flags += self.flags
        if GHOST in self.numbers:
            structure.rejection = (
                f"its atom {self.numbers.index(GHOST) + 1} is a ghost atom or a point charge, "
                "which no model here can treat; remove it"
            )
        return structure

    def _masses(self) -> Floats:
        """A whole number is a mass number, and anything else the mass itself."""
        stated = np.array([self.isotopes.get(atom, 0) for atom in range(len(self.numbers))], float)
        is_number, numbers = np.isin(stated, range(300)), np.clip(self.numbers, 0, None)
        masses = isotope_masses(numbers, np.where(is_number, stated, 0).astype(int))
        return np.where(is_number, masses, stated)

    def _existing(self, atom: int) -> int:
        if not 0 <= atom < len(self.numbers):
            raise ValueError(f"a constraint names an atom beyond the {len(self.numbers)} there are")
        return atom

    def _matching(self, pattern: Sequence[int | None]) -> set[Chain]:
        """Return the chains of atoms that fit the pattern, each in one direction only."""
        chains = [tuple(self._existing(atom) for atom in pattern if atom is not None)]
        if None in pattern:
            chains = [
                chain
                for chain in self._bonded_chains(len(pattern))
                if all(wanted in (None, atom) for wanted, atom in zip(pattern, chain, strict=True))
            ]
        return set(map(either_way, chains))

    def _bonded_chains(self, length: int) -> list[Chain]:
        atoms = np.flatnonzero(np.greater(self.numbers, GHOST))
        bonds = find_bonds(np.array(self.numbers)[atoms], np.array(self.positions)[atoms])
        neighbours = BondGraph.of(len(self.numbers), atoms[bonds]).neighbours
        chains: list[Chain] = [(atom,) for atom in atoms.tolist()]
        for _ in range(length - 1):
            chains = [(*c, atom) for c in chains for atom in neighbours[c[-1]] if atom not in c]
        return chains

    def _cartesians(self, place: dict[int, int]) -> list[Any]:
        by_mask: dict[tuple[bool, ...], list[int]] = {}
        for atom in sorted({atom for atom, _ in self.fixed} & place.keys()):
            mask = tuple((atom, axis) in self.fixed for axis in range(3))
            by_mask.setdefault(mask, []).append(place[atom])
        return [FixAtoms(a) if all(mask) else FixCartesian(a, mask) for mask, a in by_mask.items()]

    def _internals(self, place: dict[int, int]) -> list[Any]:
        entries: dict[int, list[Any]] = {2: [], 3: [], 4: []}
        for chain, value in sorted(self.held.items()):
            still = all((atom, axis) in self.fixed for atom in chain for axis in range(3))
            if place.keys() >= set(chain) and not (still and value is None):
                entries[len(chain)].append([value, [place[atom] for atom in chain]])
        if not any(entries.values()):
            return []
        bonds, angles, dihedrals = entries.values()
        periodic = bool(len(self.cell))
        return [FixInternals(bonds, angles_deg=angles, dihedrals_deg=dihedrals, mic=periodic)]


def _zmatrix_line(references: list[int], values: list[float]) -> str:
    if len(values) > len(references):
        return "X 0 {} {} {}".format(*values)
    return " ".join(["X", *(f"{k + 1} {v}" for k, v in zip(references, values, strict=True))])
