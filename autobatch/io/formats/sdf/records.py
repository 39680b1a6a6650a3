"""The tags of an SDF record, read and written, and a result as a whole record."""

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
from autobatch.io.files.text import BLANK_BYTE
from autobatch.io.formats.sdf import tables
from autobatch.io.keys.conventions import NO_ORDERS, arrays_as_keys, portable_data, results_as_keys
from autobatch.io.keys.values import (
    ESCAPED,
    as_json,
    fits_a_line,
    format_value,
    is_unicode,
    joined,
    number_or_text,
    parse_value,
    plain,
    take_unfit,
)

_HEADER = re.compile(rf"(?:(?:\A|\n[ \t]*\n)(?:\s|{BLANK_BYTE})*>|\n>(?=[^<\n]*<.*>))(.*)")
_BREAKS_OUT = re.compile(r"(?m)^(\s*$|\$\$\$\$|M  END|>[^<\n]*<.*>|_JSON )|[\r\0]")
ARRAY_PREFIX = "atoms."
"""A tag with this prefix holds an array with a row for each atom."""


def parse_tags(text: str) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    _, *pieces = _HEADER.split(text)
    for header, value in zip(pieces[::2], pieces[1::2], strict=True):
        name = named[1] if (named := re.search("<(.*)>", header)) else header.strip()
        while name in tags:
            name += "_again"
        tags[name] = _typed(value.removeprefix("\n").rstrip("\n"))
    return tags


def _format_tag(name: str, value: Any) -> str:
    if not isinstance(value, str):
        text = format_value("", value.tolist() if isinstance(value, np.ndarray) else value)
    elif value and (_BREAKS_OUT.search(value) or not is_unicode(value) or _typed(value) != value):
        text = as_json(value)
    else:
        text = value
    return f">  <{name}>\n{text}\n\n"


def _typed(text: str) -> Any:
    is_json = text.startswith("_JSON ") and "\n" not in text
    return parse_value(text) if is_json else number_or_text(text)


def is_array(name: str, value: Any, atoms: int) -> bool:
    listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return name.startswith(ARRAY_PREFIX) and listed and len(value) == atoms


def has_no_orders(tags: dict[str, Any]) -> bool:
    return str(tags.get(NO_ORDERS)) == "unknown"


def format_record(record: Record, job: Provenance) -> str:
    structure, outcome = record
    arrays = dict(structure.arrays)
    unfit = take_unfit(arrays, _fits_an_array)
    tags = joined(*map(plain, (record.info(job), portable_data(structure), arrays_as_keys(unfit))))
    block = _block(record, tags)
    if RANK in outcome.keys:  # viewers and docking programs tell conformers apart by their titles
        name = name_of(structure) or formula_of(structure)
        title = ranked_title(name, outcome.keys.get(GROUP), outcome.keys[RANK])
        block = title + block[block.index("\n") :]
    if MASSES in arrays and _states_masses(block, structure):
        del arrays[MASSES]
    ours = results_as_keys(record, f"{ARRAY_PREFIX}forces")
    if record.cell.any() or structure.periodic:
        ours |= {"ase_cell": record.cell, "ase_pbc": structure.pbc}
    ours |= {ARRAY_PREFIX + name: plain(values) for name, values in arrays.items()}
    if unfit := take_unfit(tags, lambda k, v: k not in ours and _fits(k, v, len(structure))):
        ours[ESCAPED] = unfit
    return block + "".join(_format_tag(*tag) for tag in (tags | ours).items()) + "$$$$\n"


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


def _fits_an_array(name: Any, values: np.ndarray) -> bool:
    """The rows of an array of objects may differ in length."""
    regular = values.dtype.kind != "O" or all(np.isscalar(item) for item in values.flat)
    return isinstance(name, str) and name.isprintable() and regular


def _fits(name: str, value: Any, atoms: int) -> bool:
    """RDKit keeps its own properties, such as the title `_Name`, among the tags."""
    reserved = name in ("ase_cell", "_Name", "__computedProps")
    return fits_a_line(name) and not reserved and not is_array(name, value, atoms)
