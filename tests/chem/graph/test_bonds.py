"""Bonds, torsions, fragments and periodic images, against ASE, RDKit and SciPy."""

import numpy as np
import pytest
from ase import Atoms
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from rdkit import Chem
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from autobatch.chem.geometry.periodic import images_within, lattice_of
from autobatch.chem.graph.bond_graph import Axes, BondGraph
from autobatch.chem.graph.bonds import (
    bonded_pairs,
    fragments,
    group_by_bonds,
    lower_bond_matrix,
    reach_of,
)
from autobatch.chem.graph.rdkit_atoms import graph_of


def scattered(count, pbc=False):
    """In a skewed cell, and many of them outside it."""
    random = np.random.default_rng(count)
    cell = np.array([[2, 0, 0], [1, 2, 0], [0.5, -1, 2]]) * count ** (1 / 3)
    positions = random.uniform(-0.3, 1.3, (count, 3)) @ cell
    return Atoms(random.choice([1, 6, 16], count), positions, cell=cell, pbc=pbc)


def by_ase(atoms, reach):
    pairs = zip(*neighbor_list("ij", atoms, list(reach)), strict=True)
    return sorted([i, j] for i, j in set(pairs) if i < j)


@pytest.mark.parametrize("count", [20, 210])
@pytest.mark.parametrize("pbc", [False, True, (True, False, True)])
def test_bonds_are_those_of_ase_at_any_threshold(count, pbc):
    atoms = scattered(count, pbc)
    reach = reach_of(atoms.numbers, scale=1.2, slack=0.2)
    pairs = bonded_pairs(reach, atoms.positions, lattice_of(atoms.cell.array, atoms.pbc))
    assert pairs.T.tolist() == by_ase(atoms, 1.2 * covalent_radii[atoms.numbers] + 0.1) != []


def test_padding_in_a_batch_has_no_bonds():
    atoms, real = scattered(20), np.arange(20) < [[20], [12]]
    reach = reach_of(np.array([atoms.numbers] * 2), scale=1.3, among=real)
    whole, part = lower_bond_matrix(reach, np.array([atoms.positions] * 2)).mT
    assert np.argwhere(whole).tolist() == by_ase(atoms, reach[0])
    assert np.argwhere(part).tolist() == by_ase(atoms[:12], reach[0, :12])


def test_a_fragment_is_named_after_its_lowest_atom():
    pairs = np.random.default_rng(0).integers(300, size=(2, 200))
    graph = coo_array((np.ones(200), tuple(pairs)), shape=(300, 300))
    labels = connected_components(graph, directed=False)[1].tolist()
    assert fragments(pairs, 300).tolist() == [labels.index(label) for label in labels]


def test_images_lie_where_their_shifts_say_and_never_along_an_open_axis():
    atoms = scattered(20, (True, False, True))
    images = images_within(7.0, atoms.positions, lattice_of(atoms.cell.array, atoms.pbc))
    assert images.atoms[:20].tolist() == list(range(20)) and not images.shifts[:, 1].any()
    assert np.allclose(images.positions, atoms.positions[images.atoms] + images.shifts @ atoms.cell)


def test_geometries_share_bonds_only_if_a_shared_hydrogen_has_the_same_tightest_one():
    """In F–H···F the hydrogen is within reach of both from 1.12 to 1.18 Å."""
    places = [0.95, 1.14, 1.35, 1.16, 0.97, 1.13, 1.33]
    geometries = np.array([[[0, 0, 0], [x, 0, 0], [2.3, 0, 0]] for x in places])
    groups = list(group_by_bonds(np.array([9, 1, 9]), geometries))
    assert [members.tolist() for _, members in groups] == [[0, 4], [1], [2, 6], [3], [5]]
    for bonds, members in groups:
        assert bonds.T.tolist() == [[0, 1] if places[members[0]] < 1.15 else [1, 2]]


@pytest.mark.parametrize("smiles", ["CC1CC1C(=O)Nc1ccccc1", "C12CC(C1)C2.OO", "FS(F)(F)(F)(F)CC"])
def test_the_graph_has_the_neighbours_rings_and_torsions_of_rdkit(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    graph = graph_of(molecule)
    assert graph.neighbours == [[b.GetIdx() for b in a.GetNeighbors()] for a in molecule.GetAtoms()]
    assert (graph.farther_than(3) == (Chem.GetDistanceMatrix(molecule) > 3)).all()
    for one, other in graph.pairs.T.tolist():
        assert graph.branch(one, other)[one] == molecule.GetBondBetweenAtoms(one, other).IsInRing()
    chains = molecule.GetSubstructMatches(Chem.MolFromSmarts("*~*~*~*"), uniquify=False)
    found = Axes.of(graph, graph.degree > 1, graph.degree < 0).dihedrals(graph)
    assert sorted(found.tolist()) == sorted(list(row) for row in chains if row[1] < row[2])


def test_an_axis_runs_through_a_straight_chain_in_each_molecule_of_a_batch():
    bonded = Chem.GetAdjacencyMatrix(Chem.MolFromSmiles("FC=C=C(F)Cl")) > 0
    graph = BondGraph.of_matrices(np.array([bonded, bonded]))
    axes = Axes.of(graph, graph.degree > 1, np.arange(12) % 6 == 2)
    assert axes.length.tolist() == [2, 2]
    first = np.array([[0, 1, 3, 4], [0, 1, 3, 5]])
    assert axes.dihedrals(graph).tolist() == [*first.tolist(), *(first + 6).tolist()]
