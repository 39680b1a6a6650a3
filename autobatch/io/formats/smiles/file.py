"""A structure for each SMILES. It has its atoms, and no positions until a search embeds it."""

from collections.abc import Iterator

import numpy as np
from rdkit import Chem

from autobatch.chem.graph.drawings import BadDrawing, parse_smiles
from autobatch.chem.graph.rdkit_atoms import numbers_of, unpaired_electrons
from autobatch.core.structures import Structure
from autobatch.io.formats.smiles.table import SmilesRow, rows_of, typed_row
from autobatch.io.formats.structure_file import Keys, StructureFile
from autobatch.io.keys.conventions import interpret

NO_GEOMETRY = "it is a SMILES, which has no geometry; give it to `relax search`"


class SmilesFile(StructureFile):
    def read(self) -> Iterator[Structure]:
        for index, row in enumerate(rows_of(self.path)):
            yield _structure(index, row, f"on line {row.line}")

    def read_keys(self) -> Iterator[Keys]:
        """It is never a result, whatever its columns are called."""
        return iter(())


def typed_structure(index: int, text: str, place: str) -> Structure:
    return _structure(index, typed_row(text), place)


def _structure(index: int, row: SmilesRow, place: str) -> Structure:
    structure = Structure(index, np.zeros(0, np.int64), np.zeros((0, 3)), info=row.keys)
    if row.smiles:
        structure.info.setdefault("name", row.smiles)
    try:
        if row.fault:
            raise BadDrawing(row.fault)
        molecule = parse_smiles(row.smiles)
    except BadDrawing as error:
        shown = row.smiles if len(row.smiles) <= 80 else f"{row.smiles[:80]}..."
        structure.rejection = f"the SMILES '{shown}' {place} cannot be read: {error}"
        return structure
    structure.numbers = numbers_of(molecule)
    structure.positions = np.zeros((len(structure), 3))
    _read_state(interpret(structure), molecule, place)
    if structure.rejection is None:
        structure.smiles, structure.rejection = row.smiles, NO_GEOMETRY
    return structure


def _read_state(structure: Structure, molecule: Chem.Mol, place: str) -> None:
    """How several unpaired electrons couple is left open, as a SMILES cannot say it."""
    formal = Chem.GetFormalCharge(molecule)
    if structure.charge not in (None, formal):
        structure.rejection = (
            f"the column of charges says {structure.charge} {place}, but the formal charges of "
            f"the SMILES add up to {formal}; correct one of them"
        )
    structure.charge = formal if structure.rejection is None else None
    if structure.spin is None and unpaired_electrons(molecule) == 1:
        structure.spin = 2
