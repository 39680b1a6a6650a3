"""PDB files in and out, and AutoDock's PDBQT in."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain

import numpy as np

from autobatch.chem.elements import ATOMIC_NUMBERS, HYDROGEN_ISOTOPES, set_isotopes
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.core.structures import ConnectionTable, Structure
from autobatch.io.files.text import BYTE, BadLine, Line, numbered, real, write_text
from autobatch.io.formats.ligands import elements_from, set_cell
from autobatch.io.formats.pdb.records import (
    KEY,
    Atom,
    arrays_of,
    format_model,
    is_glue,
    is_ours,
    parse_atom,
    parse_remarks,
    with_remarks,
)
from autobatch.io.formats.structure_file import Damaged, Keys, StructureFile, each_read
from autobatch.io.keys.conventions import DISORDERED, interpret, whole_sum

MIN_VOLUME_PER_ATOM = 35
"""With fewer Å³ than this, the atoms may be the whole cell and not a part of it."""

_ATOM = re.compile(r"ATOM|HETATM|\W.{0,8}(?:ATOM|HETATM) *\d")
"""An atom's record, even one out of its columns, which is damage and must not pass unseen."""
_MODEL_ENDS = re.compile(r"END(MDL)?\b")


@dataclass
class PdbModel:
    crystal: Line | None = None
    atoms: list[Line] = field(default_factory=list)
    connections: list[str] = field(default_factory=list)
    our_remarks: list[Line] = field(default_factory=list)
    keys: Keys = field(default_factory=dict)
    ended: bool = False

    def remarks(self) -> list[str]:
        if not self.ended:
            raise ValueError("this model has no ENDMDL; is the file cut short?")
        return [line.text for line in self.our_remarks]


class PdbFile(StructureFile):
    def read(self) -> Iterator[Structure | Damaged]:
        return each_read(self._models(), partial(_structures, shared=cache(self._last_connections)))

    def read_keys(self) -> Iterator[Keys]:
        return (parse_remarks(m.remarks())[KEY] if m.our_remarks else {} for m in self._models())

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        models = (format_model(record, job, n) for n, record in enumerate(records, 1))
        write_text(self.path, chain(models, ["END\n"]), self.compressed)

    def _models(self) -> Iterator[PdbModel]:
        """Each ends with END, ENDMDL, the next MODEL or the file. A cell holds until the next."""
        model = PdbModel()
        for line in map(_in_columns, numbered(self.path)):
            if _ATOM.match(line.text):
                if not is_glue(line.text):
                    model.atoms.append(line)
            elif _MODEL_ENDS.match(line.text) or line.text.startswith("MODEL"):
                if model.atoms or model.our_remarks:
                    model.ended = line.text.startswith("END")
                    yield model
                    model = PdbModel(model.crystal)
                model.connections = []
            else:
                _read_record(model, line)
        if model.atoms or model.our_remarks:
            yield model

    def _last_connections(self) -> list[str]:
        """The standard puts one set of CONECT records after all the models."""
        connections: list[str] = []
        for _, text in numbered(self.path):
            if text.startswith("CONECT"):
                connections.append(text)
            elif connections and text.startswith(("ATOM", "HETATM")):
                return []
        return connections


def _in_columns(line: Line) -> Line:
    """A name in a fixed column has no room to show an undecoded byte, and gets `?` for it."""
    if "\\x" in line.text and line.text.startswith(("ATOM", "HETATM")):
        return line._replace(text=re.sub(BYTE, "?", line.text))
    return line


def _read_record(model: PdbModel, line: Line) -> None:
    if line.text.startswith("CRYST1"):
        model.crystal = line
    elif line.text.startswith("CONECT"):
        model.connections.append(line.text)
    elif is_ours(line.text):
        model.our_remarks.append(line)
    elif name := re.match(r"(?:COMPND {4}(?!MOL_ID:)|REMARK +Name = )(.+)", line.text):
        model.keys["name"] = name[1].strip()
    elif score := re.match(r"REMARK VINA RESULT: +(-?\d+\.\d+)", line.text):
        model.keys["vina_score"] = float(score[1])


def _structures(model: PdbModel, shared: Callable[[], list[str]]) -> Iterator[Structure]:
    """Yield one for each letter of alternate locations, if they all have the same elements."""
    atoms = []
    for line in model.atoms:
        with line.blamed():
            atoms.append(parse_atom(line.text))
    if model.our_remarks:
        with model.our_remarks[0].blamed():
            yield interpret(with_remarks(_bare(atoms), model.remarks()))
        return
    connections = model.connections or shared()
    letters = sorted({atom.alternate_location for atom in atoms} - {""})
    if len(letters) < 2:
        yield _structure(model, atoms, connections)
        return
    each = [
        _structure(
            model, [atom for atom in atoms if atom.alternate_location in ("", letter)], connections
        )
        for letter in letters
    ]
    if len({tuple(np.sort(structure.numbers)) for structure in each}) > 1:
        each = [_structure(model, atoms, connections)]
        each[0].rejection = DISORDERED
    else:
        for structure, letter in zip(each, letters, strict=True):
            structure.info["alternate_location"] = letter
    yield from each


def _bare(atoms: list[Atom]) -> Structure:
    numbers = np.array([ATOMIC_NUMBERS.get(atom.symbol, 0) for atom in atoms], np.int64)
    positions = np.array([atom.position for atom in atoms]).reshape(-1, 3)
    return Structure(0, numbers, positions, arrays=arrays_of(atoms))


def _structure(model: PdbModel, atoms: list[Atom], connections: list[str]) -> Structure:
    structure = _bare(atoms)
    structure.info = dict(model.keys)
    if model.crystal:
        with model.crystal.blamed():
            _read_crystal(structure, model.crystal.text)
    names, lattice = [atom.name for atom in atoms], lattice_of(structure.cell, structure.pbc)
    structure.numbers = elements_from(names, structure.numbers, structure.positions, lattice)
    if not structure.numbers.all():
        name = names[structure.numbers.argmin()]
        line = next(number for number, text in model.atoms if text[12:16].strip() == name)
        raise BadLine(line, f"the name {name!r} gives no element; write one in columns 77 and 78")
    set_isotopes(structure, np.array([HYDROGEN_ISOTOPES.get(atom.symbol, 0) for atom in atoms]))
    charges = np.array([atom.charge for atom in atoms])
    structure.table = _table(atoms, connections, charges)
    total = int(charges.sum()) if charges.any() else None
    total = whole_sum(structure.arrays.get("partial_charges")) or total
    return interpret(structure, [] if total is None else [("charge", total)])


def _read_crystal(structure: Structure, text: str) -> None:
    """Structures that have no crystal get a cube of 1 Å, or of none."""
    lengths = [real(text[start : start + 9].strip() or "0") for start in (6, 15, 24)]
    if max(lengths) <= 1:
        return
    angles = [real(text[start : start + 7]) for start in (33, 40, 47)]
    group = re.sub(r"^1$|^P ?1( +\d+)?$", "", text[54:66].strip())
    set_cell(structure, lengths + angles, group)
    if group and abs(np.linalg.det(structure.cell)) < MIN_VOLUME_PER_ATOM * len(structure):
        structure.rejection = (
            f"its CRYST1 has the space group {group}, so its atoms may be all of the cell or a "
            "part; write P 1 there if they are all, or delete the line to relax a molecule"
        )


def _table(atoms: list[Atom], connections: list[str], charges: np.ndarray) -> ConnectionTable:
    """A bond that one atom lists several times is multiple."""
    rows = {atom.serial: row for row, atom in enumerate(atoms)}
    listed: Counter[tuple[int, int]] = Counter()
    for text in connections if len(rows) == len(atoms) else ():
        first, *others = (rows.get(text[k : k + 5].strip(), -1) for k in range(6, 31, 5))
        listed.update((first, other) for other in others if min(first, other) >= 0)
    orders = listed | Counter({pair[::-1]: count for pair, count in listed.items()})
    pairs = sorted(pair for pair in orders if pair[0] < pair[1])
    counts = np.array([orders[pair] for pair in pairs], float)
    bonds = np.array(pairs, np.int64).reshape(-1, 2).T
    return ConnectionTable(bonds, counts if (counts > 1).any() else None, charges)
