"""What a template is told of one result. Atoms count from 1, and lengths are in Å."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from ase.data import chemical_symbols

from autobatch.chem.checks.electronic_state import lowest_spin
from autobatch.chem.constraints.held import constrained
from autobatch.chem.isotopes import mass_numbers
from autobatch.chem.names import formula_of, name_of, on_one_line
from autobatch.core.provenance import ANY_JOB
from autobatch.core.result_keys import MODEL
from autobatch.core.results import Record
from autobatch.core.stated_job import StatedJob, solvent_in
from autobatch.core.structures import FixedInternal, Structure
from autobatch.io.keys.conventions import portable_data


class ExportedAtom(NamedTuple):
    symbol: str
    number: int
    x: float
    y: float
    z: float
    mass: float
    isotope: int
    """Its mass number, or 0 for the element as it occurs in nature."""

    @property
    def xyz(self) -> str:
        return f"{self.x:15.8f} {self.y:15.8f} {self.z:15.8f}"


class ExportedInternal(NamedTuple):
    kind: str
    """B, A or D, as both ORCA and Gaussian call a distance, an angle and a dihedral."""
    atoms: list[int]
    value: float
    """Å or degrees."""

    @classmethod
    def of(cls, held: FixedInternal) -> Self:
        value = held.value if len(held.atoms) == 2 else math.degrees(held.value)
        return cls("BAD"[len(held.atoms) - 2], [atom + 1 for atom in held.atoms], value)


class TemplateVariables(NamedTuple):
    title: str
    """Its file's name without the suffix, which is safe in any program's title or comment."""
    name: str
    formula: str
    charge: int
    multiplicity: int
    keywords: str
    solvent: str
    """Empty for the gas phase."""
    atoms: list[ExportedAtom]
    frozen_atoms: list[int]
    frozen_axes: list[tuple[int, str]]
    """Of the atoms that are frozen only along some."""
    frozen_internals: list[ExportedInternal]
    cell: list[list[float]]
    """Empty for a molecule."""
    pbc: list[bool]
    keys: dict[str, Any]

    @classmethod
    def of(cls, record: Record, title: str, keywords: str, with_solvent: bool) -> Self:
        structure = constrained(record.structure)
        fixed = np.zeros((0, 3), bool) if structure.fixed is None else structure.fixed
        whole = fixed.all(axis=1)
        axes = np.argwhere(fixed & ~whole[:, None]).tolist()
        keys = portable_data(structure) | record.info(ANY_JOB)
        solvent = solvent_in(keys.get(MODEL)) or StatedJob.from_keys(keys).solvent
        return cls(
            title=title,
            name=on_one_line(name_of(structure)) or formula_of(structure),
            formula=formula_of(structure),
            charge=structure.charge or 0,
            multiplicity=structure.spin or lowest_spin(structure),
            keywords=keywords,
            solvent=on_one_line(solvent) if solvent and with_solvent else "",
            atoms=_atoms(structure, record.positions.tolist()),
            frozen_atoms=(np.flatnonzero(whole) + 1).tolist(),
            frozen_axes=[(atom + 1, "xyz"[axis]) for atom, axis in axes],
            frozen_internals=[ExportedInternal.of(held) for held in structure.fixed_internals],
            cell=record.cell.tolist() if structure.periodic else [],
            pbc=structure.pbc.tolist(),
            keys=_on_one_line(keys | {"energy": record.outcome.energy}),
        )

    @property
    def essentials(self) -> dict[str, list[str]]:
        """What makes it more than a free, neutral singlet, each with the names that state it."""
        facts = [
            (self.charge, "charge", ["charge"]),
            (self.multiplicity != 1, "multiplicity", ["multiplicity"]),
            (any(atom.isotope for atom in self.atoms), "isotopes", ["isotope", "mass"]),
            (self.frozen_atoms, "frozen atoms", ["frozen_atoms"]),
            (self.frozen_axes, "atoms frozen along some axes", ["frozen_axes"]),
            (self.frozen_internals, "frozen distances, angles or dihedrals", ["frozen_internals"]),
        ]
        return {what: names for applies, what, names in facts if applies}


def _atoms(structure: Structure, positions: list[list[float]]) -> list[ExportedAtom]:
    columns = structure.numbers, structure.masses, mass_numbers(structure)
    rows = zip(positions, *(column.tolist() for column in columns), strict=True)
    return [
        ExportedAtom(chemical_symbols[number], number, x, y, z, mass, isotope)
        for (x, y, z), number, mass, isotope in rows
    ]


def _on_one_line(value: Any) -> Any:
    """So that no key can add a line to an input."""
    if isinstance(value, dict):
        return {_on_one_line(name): _on_one_line(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        return [_on_one_line(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return on_one_line(value) if isinstance(value, str) else value
