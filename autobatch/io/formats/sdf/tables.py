"""A connection table: the input's own while it fits the geometry, or else a new one."""

import re
from contextlib import suppress
from itertools import product

import numpy as np
from rdkit import Chem, rdBase

from autobatch.chem.checks.changes import STRETCHED
from autobatch.chem.elements import METAL, mass_numbers
from autobatch.chem.geometry.periodic import lattice_of
from autobatch.chem.graph.bonds import find_bonds, stretches
from autobatch.chem.graph.connectivity import skeleton
from autobatch.chem.graph.perception import perceive
from autobatch.chem.graph.rdkit_atoms import bonds_of, placed
from autobatch.core.flags import BONDS_CHANGED, MISSING_HYDROGENS, STEREO_CHANGED
from autobatch.core.results import Record
from autobatch.core.structures import Floats, Ints
from autobatch.io.files.text import as_laid_out

LOOSE_AT_METAL = 1.2
"""A drawn bond to a metal stands up to so many Å beyond covalent radii: 3.5 Å for Na–O."""
CONTACT = 0.15
"""From so many Å beyond covalent radii, two atoms need not be drawn as bonded."""
PYRAMID = 0.5
"""The bonds of a tetrahedral atom span about 2.5 Å³, and those of a flat one nothing."""

_V3000_ATOM = re.compile(r"^(M  V30 +\d+ +\S+)(?: +\S+){3}", re.MULTILINE)
_WEDGES = ("_MolFileBondStereo", "_MolFileBondCfg")


def parse(block: str) -> Chem.Mol:
    claimed = re.search(r"^M  V30 +COUNTS +(\d+)", block, re.MULTILINE)
    if claimed and (len(claimed[1]) > 9 or int(claimed[1]) > block.count("\n")):
        raise ValueError("the record that begins there has fewer atoms than it claims")
    with rdBase.BlockLogs(), suppress(RuntimeError):
        molecule = Chem.MolFromMolBlock(as_laid_out(block), sanitize=False, removeHs=False)
        if molecule is not None:
            return molecule
    raise ValueError("RDKit cannot read the atoms and bonds of the record that begins there")


def describes(table: Chem.Mol, record: Record) -> bool:
    """Say whether an input's bonds, charges and stereo marks are still true of the result."""
    if record.outcome.energy is None or not len(record.structure):  # as it came, be it a drawing
        return True
    bonds, orders = bonds_of(table)
    if STEREO_CHANGED in record.flags:
        turned = list(range(table.GetNumAtoms()))
    else:  # the marks speak of the table's own coordinates
        turned = _inverted(bonds, table.GetConformer().GetPositions(), record.positions)
    return not (
        record.structure.charge not in (None, Chem.GetFormalCharge(table))
        or _other_bonds(bonds, orders, record)
        or any(_is_marked(table.GetAtomWithIdx(atom)) for atom in turned)
    )


def _other_bonds(drawn: Ints, orders: Floats, record: Record) -> bool:
    """Bonds may differ without a flag too, as the table may be older than the input's geometry. It
    is for the chemist to say which of a metal's neighbours are bonded to it."""
    numbers, lattice = record.structure.numbers, lattice_of(record.cell, record.structure.pbc)
    found, code = find_bonds(numbers, record.positions, lattice), np.array([len(numbers), 1])
    stated = np.sort(code @ np.sort(drawn, axis=0))
    if np.array_equal(code @ found, stated):
        return False
    if BONDS_CHANGED in record.flags:
        return True
    longest = np.where(METAL[numbers[drawn]].any(axis=0), LOOSE_AT_METAL, STRETCHED)
    if (stretches(numbers, record.positions, drawn, lattice) > longest)[orders > 0].any():
        return True
    new = ~np.isin(code @ found, stated) & ~METAL[numbers[found]].any(axis=0)
    return bool((stretches(numbers, record.positions, found[:, new], lattice) < CONTACT).any())


def _inverted(bonds: Ints, before: Floats, after: Floats) -> list[int]:
    """List the atoms whose first three neighbours now go round the other way."""
    first, second = np.hstack([bonds, bonds[::-1]])
    degree = np.bincount(first, minlength=len(before))
    atoms = np.flatnonzero(degree >= 3)[:, None]
    around = second[first.argsort()][(degree.cumsum() - degree)[atoms] + np.arange(3)]
    volumes = np.linalg.det([each[around] - each[atoms] for each in (before, after)])
    return list(atoms[volumes.prod(axis=0) < -(PYRAMID**2), 0].tolist())


def _is_marked(atom: Chem.Atom) -> bool:
    """Say whether it has a parity, or is at either end of a wedge."""
    marks = [(atom, "molParity"), *product(atom.GetBonds(), _WEDGES)]
    return any(each.HasProp(name) and each.GetProp(name) != "0" for each, name in marks)


def moved(block: str, positions: Floats) -> str:
    """Give the record new coordinates, and leave every other character as it was. A passage through
    RDKit would change its wedges, aliases and singlet marks."""
    lines = block.split("\n")
    if "V3000" not in lines[3].upper():
        if len(positions) and not -9999 < positions.min() <= positions.max() < 99999:
            molecule = parse(block)
            molecule.GetConformer().SetPositions(positions)
            return str(Chem.MolToMolBlock(molecule, kekulize=False, forceV3000=True))
        for row, position in enumerate(positions.tolist(), start=4):
            lines[row] = "{:10.4f}{:10.4f}{:10.4f}".format(*position) + lines[row][30:]
        return "\n".join(lines)
    table = re.search(r"(?s)BEGIN ATOM.*?END ATOM", block)
    if table is None:
        return block
    rows = ("{:.6f} {:.6f} {:.6f}".format(*position) for position in positions.tolist())
    atoms = _V3000_ATOM.sub(lambda m: f"{m[1]} {next(rows)}", table[0].replace("-\nM  V30 ", ""))
    return block[: table.start()] + atoms + block[table.end() :]


def perceived(record: Record, title: str) -> tuple[str, bool]:
    """Make a table from the geometry, and say whether it has bond orders."""
    structure, positions = record.structure, record.positions
    numbers, bonds = structure.numbers, np.zeros((2, 0), np.int64)
    molecule = None
    if len(structure) and structure.rejection is None and not structure.periodic:
        molecule = closed_shell(record)
        bonds = find_bonds(numbers, positions) if molecule is None else bonds
    if not (ordered := molecule is not None):
        molecule = placed(skeleton(numbers, bonds, mass_numbers(structure)), positions)
    molecule.SetProp("_Name", title)
    wide = bool(len(positions)) and not np.abs(positions).max() < 9999
    with rdBase.BlockLogs():
        return Chem.MolToMolBlock(molecule, forceV3000=wide), ordered


def closed_shell(record: Record) -> Chem.Mol | None:
    """Return the Lewis structure of a result, unless it is in doubt."""
    structure = record.structure
    if structure.spin != 1 or structure.charge is None or MISSING_HYDROGENS in record.flags:
        return None
    molecule, doubt = perceive(
        structure.numbers, record.positions, structure.charge, isotopes=mass_numbers(structure)
    )
    return None if doubt else molecule
