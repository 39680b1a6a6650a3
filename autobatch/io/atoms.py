"""To and from `ase.Atoms`."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from autobatch.io.conventions import RESULTS, interpret, retire_results
from autobatch.provenance import Provenance
from autobatch.results import Record
from autobatch.structures import Structure

_STORED_ARRAYS = ("initial_magmoms", "initial_charges", "masses", "momenta", "tags")


def from_atoms(index: int, atoms: Atoms) -> Structure:
    """A copy that shares nothing with `atoms`."""
    return retire_results(as_read(index, atoms))


def as_read(
    index: int,
    atoms: Atoms,
    data: dict[str, Any] | None = None,
    stated: Iterable[tuple[str, Any]] = (),
) -> Structure:
    """With its calculator's results still under their own names."""
    structure = Structure(
        index,
        numbers=np.array(atoms.numbers, dtype=np.int64),
        positions=np.array(atoms.positions, dtype=np.float64),
        cell=np.array(atoms.cell),
        pbc=np.array(atoms.pbc),
        constraints=copy.deepcopy(atoms.constraints),
        info=copy.deepcopy(atoms.info),
        arrays={k: v.copy() for k, v in atoms.arrays.items() if k not in ("numbers", "positions")},
        data=data or {},
    )
    if isinstance(atoms.calc, SinglePointCalculator):
        for name, value in atoms.calc.results.items():
            per_atom = np.ndim(value) > 0 and name not in ("stress", "dipole")
            per_atom = per_atom and len(value) == len(atoms)
            kept_as = name if name in RESULTS else f"input_{name}"
            (structure.arrays if per_atom else structure.info)[kept_as] = copy.copy(value)
    return interpret(structure, stated)


def to_atoms(record: Record, job: Provenance) -> Atoms:
    structure, outcome = record
    atoms = Atoms(structure.numbers, record.positions, cell=record.cell, pbc=structure.pbc)
    atoms.arrays.update(structure.arrays)
    atoms.constraints = structure.constraints
    atoms.info = record.info(job)
    if outcome.energy is not None:
        atoms.calc = SinglePointCalculator(
            atoms, energy=outcome.energy, forces=outcome.forces, stress=outcome.stress
        )
    return atoms


def is_stored(name: str, values: np.ndarray) -> bool:
    """Whether ASE's files have a place for this array. They drop the others."""
    shape = (3,) if name == "momenta" else ()
    kinds = "i" if name == "tags" else "if"
    return name in _STORED_ARRAYS and values.shape[1:] == shape and values.dtype.kind in kinds
