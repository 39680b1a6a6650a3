"""A result as one model of a PDB file."""

from collections import Counter
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
from ase.cell import Cell
from ase.data import chemical_symbols
from rdkit.Chem import Kekulize

from autobatch.chem.graph.bonds import find_bonds
from autobatch.chem.graph.rdkit_atoms import charges_of
from autobatch.chem.names import mention
from autobatch.core.errors import OutputError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.io.formats.pdb.records import (
    ARRAY,
    CELL,
    KEY,
    Atom,
    Tables,
    arrays_of,
    format_atom,
    format_remarks,
    parse_atom,
)
from autobatch.io.formats.sdf.tables import closed_shell
from autobatch.io.keys.conventions import CONSTRAINTS, portable_data
from autobatch.io.keys.storable import joined, plain

MAX_SERIAL = 99_999
MIN_COORDINATE, MAX_COORDINATE = -999.999, 9999.999
"""No others fit the columns."""

type Bond = tuple[int, int, int]
"""A bond is two atoms and its order."""


def format_model(record: Record, job: Provenance, model: int) -> str:
    finite = record.positions[np.isfinite(record.positions)]
    if finite.size and not MIN_COORDINATE <= finite.min() <= finite.max() <= MAX_COORDINATE:
        raise OutputError(
            f"{mention(record.structure)}: a PDB file has no room for coordinates beyond "
            f"{MIN_COORDINATE} to {MAX_COORDINATE} Å; `relax status --export` saves them in "
            "another format"
        )
    charges, bonds = _lewis_structure(record)
    atoms = [format_atom(atom) for atom in _atoms(record, charges)]
    remarks = format_remarks(_tables(record, job, arrays_of([*map(parse_atom, atoms)])))
    lines = [f"MODEL {model:8}", *remarks, *_crystal(record), *atoms, *_connections(bonds)]
    return "\n".join([*lines, "ENDMDL", ""])


def _lewis_structure(record: Record) -> tuple[list[int], list[Bond]]:
    """Where the orders are in doubt, all bonds are single and no atom has a charge."""
    structure, neutral = record.structure, [0] * len(record.structure)
    if structure.rejection or structure.periodic or not 0 < len(structure) <= MAX_SERIAL:
        return neutral, []
    if (molecule := closed_shell(record)) is None:
        pairs = find_bonds(structure.numbers, record.positions).T.tolist()
        return neutral, [(first, second, 1) for first, second in pairs]
    Kekulize(molecule)
    return charges_of(molecule).tolist(), [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), int(bond.GetBondTypeAsDouble()))
        for bond in molecule.GetBonds()
    ]


def _atoms(record: Record, charges: list[int]) -> Iterator[Atom]:
    arrays, seen = record.structure.arrays, Counter[str]()

    def column(name: str, atom: int, default: Any, width: int) -> Any:
        """Return the array's value if it fits there. If not, the array goes into the remarks."""
        value = arrays[name][atom : atom + 1].tolist()[0] if name in arrays else default
        text = f"{value:.2f}" if isinstance(value, float) else str(value)
        fits = type(value) is type(default) and len(text) <= width
        return value if fits and text.isascii() and text.isprintable() else default

    for atom, number in enumerate(record.structure.numbers.tolist()):
        seen[symbol := chemical_symbols[number]] += 1
        yield Atom(
            str((atom + 1) % (MAX_SERIAL + 1)),
            column("atomtypes", atom, f"{symbol.upper()}{seen[symbol]}"[:4], 4),
            "",
            column("residuenames", atom, "UNL", 4),
            column("chains", atom, "", 1).strip("-"),
            column("residuenumbers", atom, 1, 4),
            tuple(record.positions[atom]),
            column("occupancy", atom, 1.0, 6),
            column("bfactor", atom, 0.0, 6),
            symbol,
            charges[atom],
            None,
        )


def _tables(record: Record, job: Provenance, in_columns: dict[str, Any]) -> Tables:
    structure, outcome = record
    ours = {
        "energy": outcome.energy,
        "stress": outcome.stress,
        CONSTRAINTS: [constraint.todict() for constraint in structure.constraints] or None,
    }
    ours = {name: value for name, value in ours.items() if value is not None}
    forces = {} if outcome.forces is None else {"forces": outcome.forces.round(8)}
    others = {
        k: v for k, v in structure.arrays.items() if not np.array_equal(v, in_columns.get(k, ()))
    }
    has_cell = record.cell.any() or structure.periodic
    return {
        KEY: joined(ours, plain(record.info(job)), plain(portable_data(structure))),
        ARRAY: joined(forces, plain(others)),
        CELL: {"vectors": record.cell, "pbc": structure.pbc} if has_cell else {},
    }


def _crystal(record: Record) -> list[str]:
    """CRYST1 implies that a lies along x and b in the xy plane, and says nothing of open axes."""
    cell = Cell(record.cell)
    if not record.structure.pbc.all() or cell.rank < 3 or cell.lengths().max() > 99_999:
        return []
    if not np.allclose(Cell.fromcellpar(cell.cellpar()), cell, rtol=0, atol=1e-3):
        return []
    return [
        "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1           1".format(*cell.cellpar())
    ]


def _connections(bonds: list[Bond]) -> Iterator[str]:
    """A multiple bond is listed that many times, as RDKit, Open Babel and PyMOL do."""
    partners: dict[int, list[int]] = {}
    for first, second, order in bonds:
        partners.setdefault(first, []).extend([second] * order)
        partners.setdefault(second, []).extend([first] * order)
    for atom in sorted(partners):
        for some in batched(sorted(partners[atom]), 4):
            yield "CONECT" + "".join(f"{each + 1:5}" for each in (atom, *some))
