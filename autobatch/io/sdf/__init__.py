"""SDF and MOL files, streamed in and out with their bonds and tags."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem, rdBase

from autobatch.chem.drawings import BadDrawing, parse_molblock, smiles_of
from autobatch.chem.hydrogens import NO_HYDROGENS
from autobatch.chem.isotopes import isotope_masses, mass_numbers, set_isotopes
from autobatch.chem.names import formula_of, name_of, ranked_title, title_of
from autobatch.chem.rdkit_atoms import isotopes_of, numbers_of
from autobatch.core.errors import InputError, one_line
from autobatch.core.flags import SPIN_ASSUMED
from autobatch.core.keys import add_keys
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import GROUP, RANK
from autobatch.core.results import Record
from autobatch.core.structures import MASSES, MOLBLOCK, MOST_ATOMS, Ints, Structure
from autobatch.io.conventions import (
    CONSTRAINTS,
    DRAWING,
    NO_ORDERS,
    TAG_CONFLICT,
    arrays_as_keys,
    interpret,
    portable_data,
)
from autobatch.io.keys import ESCAPED, fits_a_line, is_unicode, plain, take_unfit, unescape
from autobatch.io.sdf import molblock, tables
from autobatch.io.structure_file import Damaged, Keys, StructureFile
from autobatch.io.text import BLANK_BYTE, as_laid_out, open_lines, spaced, write_text
from autobatch.io.values import as_json, format_value, number_or_text, parse_value

_END = re.compile(r"^M  END.*\n?", re.MULTILINE)
_HEADER = re.compile(rf"(?:(?:\A|\n[ \t]*\n)(?:\s|{BLANK_BYTE})*>|\n>(?=[^<\n]*<.*>))(.*)")
_BREAKS_OUT = re.compile(r"(?m)^(\s*$|\$\$\$\$|M  END|>[^<\n]*<.*>|_JSON )|[\r\0]")
_LOWER_CASE = re.compile(r"(?m)^((?:[ \d-]{5}\.\d{4}){3} +|M  V30 +\d+ +)([a-z])(?=[a-z]?\b)")
"""The symbol of an atom, as xtb writes it."""
_PER_ATOM = "atoms."
"""The prefix of a tag that holds an array with a row for each atom."""


class SdfFile(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        for index, (line, text) in enumerate(_records(self.path)):
            if len(_END.findall(text)) > 1:
                raise InputError(
                    f"{self.path}:{line}: this record holds two molecules; put $$$$ between"
                )
            try:
                yield _structure(index, text)
            except ValueError as error:
                yield Damaged(index, line, str(error))

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        write_text(self.path, (_format_record(record, job) for record in records), self.compressed)


def _records(path: Path) -> Iterator[tuple[int, str]]:
    """The text of each record, with the number of its first line."""
    record: list[str] = []
    first = 1
    with open_lines(path) as lines:
        for number, line in enumerate(lines, start=1):
            if line.startswith("$$$$"):
                if spaced("".join(record)).strip():
                    yield first, "".join(record)
                record, first = [], number + 1
            else:
                record.append(line)
                if len(record) > 10 * MOST_ATOMS:
                    raise InputError(f"{path}:{first}: this record does not end")
    if spaced("".join(record)).strip():
        yield first, "".join(record)


def _structure(index: int, text: str) -> Structure:
    if (end := _END.search(text)) is None:
        raise ValueError("the record that begins there has no `M  END`")
    block, tags = _realigned(text[: end.end()].rstrip() + "\n"), _tags(text[end.end() :])
    block = _LOWER_CASE.sub(lambda atom: atom[1] + atom[2].upper(), block)
    molecule = _molecule(block)
    numbers = numbers_of(molecule)
    positions = molecule.GetConformer().GetPositions() if len(numbers) else np.zeros((0, 3))
    structure = Structure(index, numbers, positions, info=tags, data={MOLBLOCK: block})
    _read_layout(structure)
    _read_isotopes(structure, molecule)
    unescape(tags)
    title = block.partition("\n")[0].strip()
    if title and str(tags.setdefault("name", title)) != title:
        tags.setdefault("title", title)
    if _has_no_orders(tags):
        return interpret(structure)
    formal = Chem.GetFormalCharge(molecule)
    interpret(structure)
    if structure.charge not in (None, formal):
        structure.rejection = (
            f"{TAG_CONFLICT} charge {structure.charge}, but its atoms' formal charges add up to "
            f"{formal}; correct one of them"
        )
    structure.charge = formal if structure.rejection is None else None
    if structure.spin is None:
        structure.spin = molblock.multiplicity(block)
        structure.flags = (SPIN_ASSUMED,) * ((structure.spin or 0) > 2)
    if unfit := molblock.unfit(molecule, block, open_shell=(structure.spin or 1) > 1):
        _reject_sketch(structure, block, unfit)
    return structure


def _reject_sketch(structure: Structure, block: str, unfit: str) -> None:
    """A search can start from it, unless something else is wrong with it too."""
    fault, structure.rejection = structure.rejection, unfit
    is_flat = unfit.startswith((DRAWING, NO_HYDROGENS)) and not structure.positions[:, 2].any()
    if is_flat and fault is None:
        try:
            structure.smiles = smiles_of(parse_molblock(as_laid_out(block)))
        except BadDrawing as error:
            fault = str(error)
    if fault is not None:
        structure.rejection = f"{DRAWING}, and {fault}" if is_flat else f"{unfit}. Also, {fault}"


def _read_isotopes(structure: Structure, molecule: Chem.Mol) -> None:
    """Our tag of masses may be more exact than the connection table, but never contradicts it."""
    stated = isotopes_of(molecule)
    set_isotopes(structure, np.where(stated == mass_numbers(structure), 0, stated))


def _states_masses(block: str, structure: Structure) -> bool:
    isotopes = isotopes_of(_molecule(block))
    masses = isotope_masses(structure.numbers, isotopes)
    return bool(isotopes.any()) and np.array_equal(masses, structure.arrays[MASSES])


def _has_no_orders(tags: dict[str, Any]) -> bool:
    return str(tags.get(NO_ORDERS)) == "unknown"


def _realigned(block: str) -> str:
    """The header has three lines. Editors and `cat` add blank ones, or strip an empty title."""
    lines = block.lstrip("\ufeff").split("\n")
    # A title may end as the counts line does, so the fourth line is tried first.
    rows = chain(range(len(lines))[3:4], range(len(lines)))
    counts = (row for row in rows if re.search(r"(?i)\d +V[23]000\s*$", spaced(lines[row])))
    surplus = next(counts, 3) - 3
    if surplus > 0 and not spaced("".join(lines[:surplus])).strip():
        return "\n".join(lines[surplus:])
    return "\n" * max(-surplus, 0) + "\n".join(lines)


def _molecule(block: str) -> Chem.Mol:
    claimed = re.search(r"^M  V30 +COUNTS +(\d+)", block, re.MULTILINE)
    if claimed and (len(claimed[1]) > 9 or int(claimed[1]) > block.count("\n")):
        raise ValueError("the record that begins there has fewer atoms than it claims")
    with rdBase.BlockLogs():
        try:
            molecule = Chem.MolFromMolBlock(as_laid_out(block), sanitize=False, removeHs=False)
        except RuntimeError:
            molecule = None
    if molecule is None:
        raise ValueError("RDKit cannot read the atoms and bonds of the record that begins there")
    return molecule


def _tags(text: str) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    _, *pieces = _HEADER.split(text)
    for header, value in zip(pieces[::2], pieces[1::2], strict=True):
        name = named[1] if (named := re.search("<(.*)>", header)) else header.strip()
        while name in tags:
            name += "_again"
        tags[name] = _typed(value.removeprefix("\n").rstrip("\n"))
    return tags


def _typed(text: str) -> Any:
    is_json = text.startswith("_JSON ") and "\n" not in text
    return parse_value(text) if is_json else number_or_text(text)


def _read_layout(structure: Structure) -> None:
    """What an SDF has no place for, and our writer keeps in tags."""
    info = structure.info
    try:
        for name in [name for name in info if name.startswith(_PER_ATOM)]:
            if _is_array(name, info[name], len(structure)):
                structure.arrays[name.removeprefix(_PER_ATOM)] = np.array(info.pop(name))
        if "ase_cell" in info:
            structure.cell = np.array(info.pop("ase_cell"), np.float64).reshape(3, 3)
            structure.pbc = np.array(info.pop("ase_pbc"), bool).reshape(3)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"a tag of the record there cannot be read: {one_line(error)}") from None


def _is_array(name: str, value: Any, atoms: int) -> bool:
    listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return name.startswith(_PER_ATOM) and listed and len(value) == atoms


def _format_record(record: Record, job: Provenance) -> str:
    structure = record.structure
    arrays = dict(structure.arrays)
    unfit = take_unfit(arrays, _fits_an_array)
    tags: dict[str, Any] = {}
    for table in (record.info(job), portable_data(structure), arrays_as_keys(structure, unfit)):
        add_keys(tags, plain(table))
    block = _with_own_title(_block(record, tags), record)
    if MASSES in arrays and _states_masses(block, structure):
        del arrays[MASSES]
    ours = _own_tags(record) | {
        f"{_PER_ATOM}{name}": plain(values) for name, values in arrays.items()
    }
    if unfit := take_unfit(tags, lambda k, v: k not in ours and _fits(k, v, len(structure))):
        ours[ESCAPED] = unfit
    return block + "".join(_format_tag(*tag) for tag in (tags | ours).items()) + "$$$$\n"


def _block(record: Record, tags: dict[str, Any]) -> str:
    """The connection table. If its bonds are only contacts, `tags` is made to say so."""
    structure = record.structure
    if MOLBLOCK in structure.data:
        block = structure.data[MOLBLOCK]
        table = _table_of(block, structure)
        contacts = _has_no_orders(tags) and record.outcome.energy is not None
        if table is not None and not contacts and tables.describes(table, record):
            return tables.moved(block, record.positions)
        if table is None or not contacts:
            add_keys(tags, {MOLBLOCK: plain(block)})
    title = title_of(str(tags.get("name", tags.get("comment", ""))))
    block, ordered = tables.perceived(record, title)
    if _has_no_orders(tags):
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
        table = _molecule(block)
    except ValueError:
        return None
    return table if np.array_equal(numbers_of(table), structure.numbers) else None


def _own_tags(record: Record) -> dict[str, Any]:
    structure, outcome = record
    tags: dict[str, Any] = {
        "energy": outcome.energy,
        "stress": outcome.stress,
        f"{_PER_ATOM}forces": None if outcome.forces is None else outcome.forces.round(8),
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
    return fits_a_line(name) and not reserved and not _is_array(name, value, atoms)


def _format_tag(name: str, value: Any) -> str:
    if not isinstance(value, str):
        text = format_value("", value.tolist() if isinstance(value, np.ndarray) else value)
    elif value and (_BREAKS_OUT.search(value) or not is_unicode(value) or _typed(value) != value):
        text = as_json(value)
    else:
        text = value
    return f">  <{name}>\n{text}\n\n"
