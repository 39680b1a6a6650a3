"""Molecules that RDKit does not embed by itself are searched like any other."""

import ase.io
import numpy as np
import pytest
from rdkit import Chem

from autobatch.chem.geometry.embedding import embedded
from autobatch.chem.stereo.configurations import configurations

XTB = "--model", "gfn2-xtb"


@pytest.mark.parametrize(
    ("smiles", "count"),
    [
        ("C12C3C4C5C1C6C7C2C8C3C9C4C%10C5C6C%11C7C8C9C%10%11", 1),  # dodecahedrane
        ("C12C3C4C5C1C6C2C3C4C56", 1),  # pentaprismane
        ("C1C2CC3C4C1C5CC(C4)CC3C5C2", 1),  # diamantane
        ("C1CC2C3CCC(C3)C2C1", 3),  # tetrahydrodicyclopentadiene: endo, exo and trans-fused
        ("C1CC2CCCC3CCCC(C1)C23", 4),  # perhydrophenalene
    ],
)
def test_a_cage_has_only_the_stereoisomers_that_can_exist(smiles, count):
    isomers, _ = configurations(Chem.AddHs(Chem.MolFromSmiles(smiles)))
    assert len(isomers) == count


@pytest.mark.parametrize(
    ("smiles", "opposite"),
    [("F[Xe]F", 1), ("ClI(Cl)C", 1), ("CS(F)(F)F", 1), ("FP(F)(F)(F)C", 1), ("FI(F)(F)(F)F", 2)],
)
def test_a_hypervalent_atom_has_its_halogens_opposite_as_in_vsepr(smiles, opposite):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    (positions,) = embedded(molecule, 1, seed=1)
    ligands = [
        a.GetIdx() for a in molecule.GetAtomWithIdx(1).GetNeighbors() if a.GetSymbol() != "C"
    ]
    arms = positions[ligands] - positions[1]
    arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    assert np.triu(arms @ arms.T < np.cos(np.radians(150))).sum() == opposite


def test_propellane_has_its_inverted_carbons(relax):
    assert relax("search", "C1C23CC12C3", *XTB, "-o", "out.xyz").returncode == 0
    (found,) = ase.io.read("out.xyz", ":")
    assert found.get_distance(1, 3) == pytest.approx(1.59, abs=0.07)  # by electron diffraction


def test_a_cyclic_iodane_is_t_shaped(relax):
    words = "O=C1OI(C(F)(F)F)c2ccccc12", "--max-evaluations", 60, "-o", "out.xyz"
    assert relax("search", *words, *XTB).returncode == 0
    found = ase.io.read("out.xyz", 0)
    assert 2.0 < found.get_distance(2, 3) < 2.3 and found.get_angle(2, 3, 4) > 160
