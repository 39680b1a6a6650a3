"""SDF and MOL files, streamed in and out with their bonds and tags."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from rdkit import Chem

from autobatch.chem.checks.electronic_state import drawn_spin, radical_marks
from autobatch.chem.checks.hydrogens import NO_HYDROGENS
from autobatch.chem.checks.stated_bonds import UNSTATED_CHARGE, hidden_charge
from autobatch.chem.elements import IMPLIED_CHARGE, mass_numbers, set_isotopes
from autobatch.chem.graph.drawings import BadDrawing, parse_molblock, smiles_of
from autobatch.chem.graph.rdkit_atoms import bonds_of, charges_of, isotopes_of, numbers_of
from autobatch.core.errors import InputError, one_line
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.core.structures import MAX_STRUCTURE_ATOMS, MOLBLOCK, Structure
from autobatch.io.files.text import Line, as_laid_out, read_lines, spaced, write_text
from autobatch.io.formats.sdf import tables
from autobatch.io.formats.sdf.records import (
    ARRAY_PREFIX,
    format_record,
    has_no_orders,
    is_array,
    parse_tags,
)
from autobatch.io.formats.structure_file import Damaged, Keys, StructureFile, each_read
from autobatch.io.keys.conventions import DRAWING, TAG_CONFLICT, interpret, take_formal_charge
from autobatch.io.keys.values import unescape

_END = re.compile(r"^M  END.*\n?", re.MULTILINE)
_LOWER_CASE = re.compile(r"(?m)^((?:[ \d-]{5}\.\d{4}){3} +|M  V30 +\d+ +)([a-z])(?=[a-z]?\b)")
"""The symbol of an atom as xtb writes it."""
_NONMETALS = frozenset((5, 6, 7, 8, 9, 14, 15, 16, 17, 33, 34, 35, 53))
"""An open valence of these elements means a missing hydrogen."""
_IONS = ",".join(f"#{number}v{valence}" for number, valence in IMPLIED_CHARGE)
_MAY_HIDE_A_CHARGE = [Chem.MolFromSmarts(s) for s in (f"[{_IONS},h,D0;+0]", "*!-!=!#*")]
"""Any other record is spared the time that reading its bonds takes."""


class SdfFile(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        return each_read(self._records(), self._structures)

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        write_text(self.path, (format_record(record, job) for record in records), self.compressed)

    def _records(self) -> Iterator[Line]:
        """Yield the text of each record, with the number of its first line."""
        record: list[str] = []
        for number, line in enumerate(chain(read_lines(self.path), ["$$$$"]), 1):
            first = number - len(record)
            if line.startswith("$$$$"):
                if spaced(text := "".join(record)).strip():
                    yield Line(first, text)
                record = []
            elif len(record) < 10 * MAX_STRUCTURE_ATOMS:
                record.append(line)
            else:
                raise InputError(f"{self.path}:{first}: this record does not end")

    def _structures(self, record: Line) -> list[Structure]:
        if len(_END.findall(record.text)) > 1:
            place = f"{self.path}:{record.number}"
            raise InputError(f"{place}: this record holds two molecules; put $$$$ between")
        with record.blamed():
            return [_structure(record.text)]


def _structure(text: str) -> Structure:
    if (end := _END.search(text)) is None:
        raise ValueError("the record that begins there has no `M  END`")
    block, tags = _realigned(text[: end.end()].rstrip() + "\n"), parse_tags(text[end.end() :])
    block = _LOWER_CASE.sub(lambda atom: atom[1] + atom[2].upper(), block)
    molecule = tables.parse(block)
    numbers = numbers_of(molecule)
    positions = molecule.GetConformer().GetPositions() if len(numbers) else np.zeros((0, 3))
    structure = Structure(0, numbers, positions, info=tags, data={MOLBLOCK: block})
    _read_layout(structure)
    # Our tag of masses may be more exact than the connection table, but never contradicts it.
    isotopes = isotopes_of(molecule)
    set_isotopes(structure, np.where(isotopes == mass_numbers(structure), 0, isotopes))
    unescape(tags)
    title = block.partition("\n")[0].strip()
    if title and str(tags.setdefault("name", title)) != title:
        tags.setdefault("title", title)
    interpret(structure)
    if not has_no_orders(tags):
        _read_chemistry(structure, molecule, block)
    return structure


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


def _read_layout(structure: Structure) -> None:
    """Read what an SDF has no place for, and our writer keeps in tags."""
    info = structure.info
    try:
        for name in [name for name in info if name.startswith(ARRAY_PREFIX)]:
            if is_array(name, info[name], len(structure)):
                structure.arrays[name.removeprefix(ARRAY_PREFIX)] = np.array(info.pop(name))
        if "ase_cell" in info:
            structure.cell = np.array(info.pop("ase_cell"), np.float64).reshape(3, 3)
            structure.pbc = np.array(info.pop("ase_pbc"), bool).reshape(3)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"a tag of the record there cannot be read: {one_line(error)}") from None


def _read_chemistry(structure: Structure, molecule: Chem.Mol, block: str) -> None:
    conflict = f"{TAG_CONFLICT} charge {structure.charge}, but its atoms' formal charges"
    take_formal_charge(structure, Chem.GetFormalCharge(molecule), conflict)
    marks = radical_marks(block)
    if structure.spin is None and marks:
        structure.spin = _marked_spin(block, sum(marks), len(structure))
    if unfit := _why_unfit(molecule, block, (structure.spin or 1 + sum(marks)) > 1):
        _reject_sketch(structure, block, unfit)


def _marked_spin(block: str, unpaired: int, atoms: int) -> int | None:
    """Return None if it has to be stated. RDKit marks a lone nitrogen atom as a doublet."""
    if unpaired == 0 or (unpaired == 1 and atoms > 1):
        return unpaired + 1
    try:
        return drawn_spin(parse_molblock(block), block)
    except BadDrawing:
        return None


def _why_unfit(molecule: Chem.Mol, block: str, open_shell: bool) -> str | None:
    atoms = list(molecule.GetAtoms())
    if len(atoms) > 1 and not molecule.GetConformer().GetPositions()[:, 2].any():
        flat_carbon = any(atom.GetAtomicNum() == 6 and atom.GetDegree() == 4 for atom in atoms)
        if flat_carbon or "3D" not in block.split("\n", 2)[1].upper():
            return (
                f"{DRAWING}; give its SDF to `relax search`, which adds the hydrogens and "
                "finds its conformers"
            )
    molecule.UpdatePropertyCache(strict=False)
    lacking = [atom for atom in atoms if atom.GetTotalNumHs() and _may_lack_hydrogens(atom)]
    if lacking:
        count, first = sum(atom.GetTotalNumHs() for atom in lacking), lacking[0].GetIdx() + 1
        return (
            f"{NO_HYDROGENS} ({count}, the first on atom {first}); add them, as `obabel -h` "
            "does, or mark the charge or radical that takes their place"
        )
    if open_shell or not any(map(molecule.HasSubstructMatch, _MAY_HIDE_A_CHARGE)):
        return None
    cause = hidden_charge(numbers_of(molecule), *bonds_of(molecule), charges_of(molecule))
    return cause and f"{UNSTATED_CHARGE}: {cause}; mark the formal charges, or correct the bonds"


def _may_lack_hydrogens(atom: Chem.Atom) -> bool:
    """RDKit would make a phosphorane of a phosphonium ion whose charge is not marked."""
    number, valence = atom.GetAtomicNum(), atom.GetValence(Chem.ValenceType.EXPLICIT)
    ion = (number, valence) in IMPLIED_CHARGE and not atom.GetFormalCharge()
    return number in _NONMETALS and not ion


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
