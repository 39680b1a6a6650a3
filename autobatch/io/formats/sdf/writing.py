"""A result as one record of an SDF file."""

import re
from typing import Any

import numpy as np
from rdkit import Chem

from autobatch.chem.elements import isotope_masses
from autobatch.chem.graph.rdkit_atoms import isotopes_of, numbers_of
from autobatch.chem.names import formula_of, name_of, ranked_title, title_of
from autobatch.core.keys import add_keys
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import GROUP, RANK
from autobatch.core.results import Record
from autobatch.core.structures import MASSES, MOLBLOCK, Structure
from autobatch.io.formats.sdf import tables
from autobatch.io.formats.sdf.tags import ARRAY_PREFIX, format_tag, has_no_orders, is_array
from autobatch.io.keys.conventions import CONSTRAINTS, NO_ORDERS, arrays_as_keys, portable_data
from autobatch.io.keys.storable import ESCAPED, fits_a_line, is_unicode, joined, plain, take_unfit


def format_record(record: Record, job: Provenance) -> str:
    structure = record.structure
    arrays = dict(structure.arrays)
    unfit = take_unfit(arrays, _fits_an_array)
    keys = record.info(job), portable_data(structure), arrays_as_keys(structure, unfit)
    tags = joined(*map(plain, keys))
    block = _with_own_title(_block(record, tags), record)
    if MASSES in arrays and _states_masses(block, structure):
        del arrays[MASSES]
    ours = _own_tags(record) | {ARRAY_PREFIX + name: plain(arrays[name]) for name in arrays}
    if unfit := take_unfit(tags, lambda k, v: k not in ours and _fits(k, v, len(structure))):
        ours[ESCAPED] = unfit
    return block + "".join(format_tag(*tag) for tag in (tags | ours).items()) + "$$$$\n"


def _block(record: Record, tags: dict[str, Any]) -> str:
    """Return the connection table. If its bonds are only contacts, `tags` is made to say so."""
    structure = record.structure
    if MOLBLOCK in structure.data:
        block = structure.data[MOLBLOCK]
        table = _table_of(block, structure)
        contacts = has_no_orders(tags) and record.outcome.energy is not None
        if table is not None and not contacts and tables.describes(table, record):
            return tables.moved(block, record.positions)
        if table is None or not contacts:
            add_keys(tags, {MOLBLOCK: plain(block)})
    title = title_of(str(tags.get("name", tags.get("comment", ""))))
    block, ordered = tables.perceived(record, title)
    if has_no_orders(tags):
        del tags[NO_ORDERS]
    if not ordered:
        theirs = {NO_ORDERS: tags[NO_ORDERS]} if NO_ORDERS in tags else {}
        tags[NO_ORDERS] = "unknown"
        add_keys(tags, theirs)
    return block


def _with_own_title(block: str, record: Record) -> str:
    """Viewers and docking programs tell a ranking's conformers apart by their titles."""
    structure, keys = record.structure, record.outcome.keys
    if RANK not in keys:
        return block
    name = name_of(structure) or formula_of(structure)
    return ranked_title(name, keys.get(GROUP), keys[RANK]) + block[block.index("\n") :]


def _table_of(block: Any, structure: Structure) -> Chem.Mol | None:
    """A database row's `data` may have been edited, or its atoms, since we stored the block."""
    if not isinstance(block, str) or not is_unicode(block) or not block.endswith("\n"):
        return None
    if re.search(r"(?m)^\$\$\$\$|\r|^M  END.*\n(?s:.)", block):
        return None
    try:
        table = tables.parse(block)
    except ValueError:
        return None
    return table if np.array_equal(numbers_of(table), structure.numbers) else None


def _states_masses(block: str, structure: Structure) -> bool:
    isotopes = isotopes_of(tables.parse(block))
    masses = isotope_masses(structure.numbers, isotopes)
    return bool(isotopes.any()) and np.array_equal(masses, structure.arrays[MASSES])


def _own_tags(record: Record) -> dict[str, Any]:
    structure, outcome = record
    tags: dict[str, Any] = {
        "energy": outcome.energy,
        "stress": outcome.stress,
        f"{ARRAY_PREFIX}forces": None if outcome.forces is None else outcome.forces.round(8),
        CONSTRAINTS: [constraint.todict() for constraint in structure.constraints] or None,
    }
    if record.cell.any() or structure.periodic:
        tags |= {"ase_cell": record.cell, "ase_pbc": structure.pbc}
    return {name: value for name, value in tags.items() if value is not None}


def _fits_an_array(name: Any, values: np.ndarray) -> bool:
    """The rows of an array of objects may differ in length."""
    regular = values.dtype.kind != "O" or all(np.isscalar(item) for item in values.flat)
    return isinstance(name, str) and name.isprintable() and regular


def _fits(name: str, value: Any, atoms: int) -> bool:
    """RDKit keeps its own properties, such as the title `_Name`, among the tags."""
    reserved = name in ("ase_cell", "_Name", "__computedProps")
    return fits_a_line(name) and not reserved and not is_array(name, value, atoms)
