"""The connection table of an SDF record: what it says of the chemistry."""

import re

import numpy as np
from rdkit import Chem, rdBase

from autobatch.chem.checks.hydrogens import NO_HYDROGENS
from autobatch.chem.checks.valences import IMPLIED_CHARGE, unstated_charge
from autobatch.chem.graph.rdkit_atoms import bonds_of, numbers_of
from autobatch.io.files.text import as_laid_out
from autobatch.io.keys.conventions import DRAWING

_NONMETALS = frozenset((5, 6, 7, 8, 9, 14, 15, 16, 17, 33, 34, 35, 53))
"""The elements whose open valences mean a missing hydrogen."""
_IONS = ",".join(f"#{number}v{valence}" for number, valence in IMPLIED_CHARGE)
_MAY_HIDE_A_CHARGE = [Chem.MolFromSmarts(s) for s in (f"[{_IONS},h,D0;+0]", "*!-!=!#*")]
"""Any other record is spared the time that reading its bonds takes."""


def parse(block: str) -> Chem.Mol:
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


def unfit(molecule: Chem.Mol, block: str, open_shell: bool) -> str | None:
    """Why this record is a sketch of a molecule and not its geometry."""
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
    if not any(map(molecule.HasSubstructMatch, _MAY_HIDE_A_CHARGE)):
        return None
    charges = np.array([atom.GetFormalCharge() for atom in atoms], np.int64)
    return unstated_charge(numbers_of(molecule), *bonds_of(molecule), charges, open_shell)


def _may_lack_hydrogens(atom: Chem.Atom) -> bool:
    """RDKit would make a phosphorane of a phosphonium ion whose charge is not marked."""
    number, valence = atom.GetAtomicNum(), atom.GetValence(Chem.ValenceType.EXPLICIT)
    ion = (number, valence) in IMPLIED_CHARGE and not atom.GetFormalCharge()
    return number in _NONMETALS and not ion
