"""What the atoms of an RDKit molecule are, in the form that a `Structure` has it."""

import numpy as np
from rdkit import Chem

from autobatch.core.structures import Ints


def numbers_of(molecule: Chem.Mol) -> Ints:
    return np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()], np.int64)


def isotopes_of(molecule: Chem.Mol) -> Ints:
    """Mass numbers, or 0 for the element as it occurs in nature."""
    return np.array([atom.GetIsotope() for atom in molecule.GetAtoms()], np.int64)


def unpaired_electrons(molecule: Chem.Mol) -> int:
    return sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms())
