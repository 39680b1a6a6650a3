"""What the atoms and bonds of an RDKit molecule are, in the form that a `Structure` has it."""

from collections.abc import Iterator

import numpy as np
from rdkit import Chem

from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.core.structures import Floats, Ints

_ORDERS: dict[Chem.BondType, float] = {Chem.BondType.values[order]: order for order in (1, 2, 3)}
_ORDERS |= dict.fromkeys((Chem.BondType.AROMATIC, Chem.BondType.UNSPECIFIED), 1.5)


def numbers_of(molecule: Chem.Mol) -> Ints:
    return np.array([atom.GetAtomicNum() for atom in _atoms(molecule)], np.int64)


def isotopes_of(molecule: Chem.Mol) -> Ints:
    """Return mass numbers, or 0 for the element as it occurs in nature."""
    return np.array([atom.GetIsotope() for atom in _atoms(molecule)], np.int64)


def charges_of(molecule: Chem.Mol) -> Ints:
    return np.array([atom.GetFormalCharge() for atom in _atoms(molecule)], np.int64)


def bonds_of(molecule: Chem.Mol) -> tuple[Ints, Floats]:
    """Return the pairs, (2, B), and their orders."""
    bonds = [molecule.GetBondWithIdx(index) for index in range(molecule.GetNumBonds())]
    pairs = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds], np.int64)
    orders = [_ORDERS.get(bond.GetBondType(), 0) for bond in bonds]
    return pairs.reshape(-1, 2).T, np.array(orders, float)


def graph_of(molecule: Chem.Mol) -> BondGraph:
    """Each atom's neighbours keep RDKit's order."""
    return BondGraph.of(molecule.GetNumAtoms(), bonds_of(molecule)[0])


def unpaired_electrons(molecule: Chem.Mol) -> int:
    return sum(atom.GetNumRadicalElectrons() for atom in _atoms(molecule))


def placed(molecule: Chem.Mol, positions: Floats) -> Chem.Mol:
    """Add a conformer to the molecule itself, and return that molecule."""
    conformer = Chem.Conformer(len(positions))
    if len(positions):
        conformer.SetPositions(np.array(positions))
    molecule.AddConformer(conformer)
    return molecule


def _atoms(molecule: Chem.Mol) -> Iterator[Chem.Atom]:
    """RDKit's own `GetAtoms` takes about twice as long."""
    return map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
