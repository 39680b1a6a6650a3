"""To and from `ase.Atoms`."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from autobatch.core.keys import add_keys
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.core.structures import Structure
from autobatch.io.keys.conventions import RESULTS, arrays_as_keys, interpret, retire_results
from autobatch.io.keys.values import fits_32_bits, unescape

STORED_ARRAYS = ("initial_magmoms", "initial_charges", "masses", "momenta", "tags")


def from_atoms(index: int, atoms: Atoms) -> Structure:
    """Return a structure that shares nothing with `atoms`."""
    return retire_results(as_read(index, atoms))


def as_read(
    index: int,
    atoms: Atoms,
    data: dict[str, Any] | None = None,
    stated: Iterable[tuple[str, Any]] = (),
) -> Structure:
    """Copy `atoms`, and leave its calculator's results under their own names."""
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
    unescape(structure.info)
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
    add_keys(atoms.arrays, structure.arrays)  # an XYZ file may have `positions` beside `pos`
    atoms.constraints = structure.constraints
    atoms.info = record.info(job)
    if outcome.energy is not None:
        atoms.calc = SinglePointCalculator(
            atoms, energy=outcome.energy, forces=outcome.forces, stress=outcome.stress
        )
    return atoms


def take_unstored(atoms: Atoms) -> dict[str, Any]:
    """Remove the arrays that ASE's files would drop, and return them as keys."""
    names = [name for name in atoms.arrays if name not in ("numbers", "positions")]
    unstored = [name for name in names if not _is_stored(name, atoms.arrays[name])]
    taken = {name: atoms.arrays.pop(name) for name in unstored}
    if taken and atoms.calc is not None:
        atoms.calc.atoms = atoms.copy()  # or ASE would drop its results as those of other atoms
    return arrays_as_keys(taken)


def _is_stored(name: str, values: np.ndarray) -> bool:
    if name not in STORED_ARRAYS or values.shape[1:] != ((3,) if name == "momenta" else ()):
        return False
    if name == "tags":
        return values.dtype.kind == "i" and fits_32_bits(values)
    return values.dtype.kind in "if" and bool(np.isfinite(values).all())
