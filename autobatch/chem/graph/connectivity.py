"""What a molecule's atoms and bonds say without a geometry: rings, like atoms and bond orders.

RDKit finds those on the skeleton, which is the bond graph as a molecule with single bonds.
"""

from functools import cached_property, lru_cache

import numpy as np
from rdkit import Chem

from autobatch.chem.elements import METAL
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.lewis import lewis_structure
from autobatch.chem.stereo.sites import Sites
from autobatch.core.structures import Ints


class Connectivity:
    def __init__(self, numbers: Ints, isotopes: Ints, bonds: Ints, charge: int) -> None:
        self.numbers, self.isotopes, self.bonds, self.charge = numbers, isotopes, bonds, charge
        self.is_network = is_network(numbers, bonds)

    @cached_property
    def skeleton(self) -> Chem.Mol:
        return skeleton(self.numbers, self.bonds, self.isotopes)

    @cached_property
    def lewis(self) -> Chem.Mol:
        return lewis_structure(self.skeleton, self.charge)

    @cached_property
    def graph(self) -> BondGraph:
        return BondGraph.of(len(self.numbers), self.bonds)

    @cached_property
    def rings(self) -> list[frozenset[int]]:
        return list(map(frozenset, self.skeleton.GetRingInfo().AtomRings()))

    @cached_property
    def classes(self) -> Ints:
        """Atoms that the graph's symmetry exchanges share a class."""
        return np.array(Chem.CanonicalRankAtoms(self.skeleton, breakTies=False))

    @cached_property
    def rmsd_atoms(self) -> Ints:
        """These atoms tell conformers apart: all but the hydrogens on carbon.

        A label among unlike hydrogens stays, since CH₂D has rotamers where CH₃ and CD₃ have none.
        """
        graph, hydrogen = self.graph, self.numbers == 1
        carbons, atoms = graph.first, graph.second
        unlike = graph.tally(hydrogen & (self.isotopes == 0))[carbons] > 0
        labelled = unlike & (self.isotopes[atoms] > 0)
        left_out = atoms[hydrogen[atoms] & (self.numbers[carbons] == 6) & ~labelled]
        return np.delete(np.arange(len(self.numbers)), left_out)

    @cached_property
    def candidate_sites(self) -> Sites:
        bonds = self.bonds[:, :0] if self.is_network else self.bonds
        return Sites.of(self.numbers, bonds, self.isotopes > 0)


def self_matches(numbers: Ints, bonds: Ints, classes: Ints, atoms: Ints, most: int) -> Ints:
    """(·, n) List up to `most` orders of some ascending atoms that keep their classes and bonds."""
    among = atoms.searchsorted(bonds[:, np.isin(bonds, atoms).all(axis=0)])
    graph = skeleton(numbers[atoms], among, classes[atoms] + 1)
    orders = graph.GetSubstructMatches(graph, uniquify=False, maxMatches=most)
    return np.array(orders, np.int64).reshape(len(orders), len(atoms))


def skeleton(numbers: Ints, bonds: Ints, isotopes: Ints | None = None) -> Chem.Mol:
    """Sorted pairs leave each atom's bonds in the order of its neighbours, as the signs assume."""
    molecule = Chem.RWMol()
    for number in numbers.tolist():
        molecule.AddAtom(_bare_atom(number))
    if isotopes is not None:
        for atom in np.flatnonzero(isotopes).tolist():
            molecule.GetAtomWithIdx(atom).SetIsotope(int(isotopes[atom]))
    ligand_first = np.where(METAL[numbers[bonds[0]]], bonds[::-1], bonds)
    for first, second in ligand_first.T.tolist():
        molecule.AddBond(first, second, Chem.BondType.SINGLE)
    molecule.UpdatePropertyCache(strict=False)
    (Chem.FastFindRings if is_network(numbers, bonds) else Chem.GetSymmSSSR)(molecule)
    return molecule


def is_network(numbers: Ints, bonds: Ints) -> bool:
    """A network, such as diamond, has no stereoisomers, and its smallest rings take minutes."""
    return bonds.shape[1] - len(numbers) >= max(40, len(numbers) // 5)


@lru_cache
def _bare_atom(number: int) -> Chem.Atom:
    atom = Chem.Atom(number)
    atom.SetNoImplicit(True)
    return atom
