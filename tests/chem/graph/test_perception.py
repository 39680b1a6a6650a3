"""The RDKit molecule of a geometry, against the SMILES that the geometry was built from."""

import numpy as np
import pytest
from chemistry import disguised, result, structure_of
from rdkit import Chem

from autobatch.chem.graph.perception import perceive
from autobatch.ensemble.conformers import Conformer

AWKWARD = r"""
CSc1ccc(C(C)=O)cc1 CSc1ccc([N+](=O)[O-])cc1 CC(=O)Nc1nnc(S(N)(=O)=O)s1 S=c1cccc[nH]1 CSC#N P#P
C[S@](=O)c1ccc(C=O)cc1 C[S+](C)CCC(=O)[O-] CP(C)c1ccc(C=O)cc1 COP(=S)(OC)OC COP(=O)([O-])[O-]
[O-][n+]1ccccc1 C[N+](C)(C)[O-] C/[N+]([O-])=C/c1ccccc1 [O-]c1ccc([N+](=O)[O-])cc1 CN=[N+]=[N-]
C[n+]1ccc(-c2cc[n+](C)cc2)cc1 C/C=C\[C@@H]([NH3+])C(=O)[O-] F[B-](F)(F)F [C-]#[N+]C
c1ccc([I+]c2ccccc2)cc1 O=C1[N-]S(=O)(=O)c2ccccc21 [O-][n+]1cc[n+]([O-])cc1 CC(=[NH2+])NC
"""


def perceived(structure):
    return perceive(structure.numbers, structure.positions, structure.charge, structure.spin)


@pytest.mark.parametrize("smiles", AWKWARD.split())
def test_a_geometry_gives_the_true_molecule_and_the_one_that_is_ranked(smiles):
    structure = disguised(smiles, seed=3)
    molecule, doubt = perceived(structure)
    assert doubt is None
    assert [atom.GetAtomicNum() for atom in molecule.GetAtoms()] == structure.numbers.tolist()
    np.testing.assert_array_equal(molecule.GetConformer().GetPositions(), structure.positions)
    found, ranked = Chem.MolToSmiles(molecule), Conformer.of(result(structure)).smiles
    assert Chem.CanonSmiles(found) == Chem.CanonSmiles(ranked) == Chem.CanonSmiles(smiles)


@pytest.mark.parametrize(
    ("smiles", "charge", "cause"),
    [
        ("[O-]C(=O)CCC([O-])=O", 0, "no Lewis structure has charge 0"),
        ("[NH3+]CC[NH3+]", 0, "no Lewis structure has charge 0"),
        ("[CH2]CC[CH2]", 0, "no Lewis structure has charge 0"),
        ("Cl[Hg]C", 0, "oxidation state"),
    ],
)
def test_what_fits_no_lewis_structure_is_in_doubt(smiles, charge, cause):
    assert cause in perceived(structure_of(smiles, charge=charge, spin=1)).doubt


def test_a_hydroquinone_without_its_protons_is_no_quinone():
    structure = structure_of("Oc1ccc(O)cc1")
    kept = np.delete(np.arange(14), [8, 11])
    assert "lengths" in perceive(structure.numbers[kept], structure.positions[kept]).doubt


@pytest.mark.parametrize("smiles", ["CC1=C(C)C=CC=CC=C1", "CC1=CC=CC=CC=C1C"])
def test_bond_lengths_tell_the_two_forms_of_a_cyclooctatetraene_apart(smiles):
    molecule, doubt = perceived(structure_of(smiles))
    found = Chem.MolToSmiles(Chem.RemoveHs(molecule), isomericSmiles=False)
    assert (found, doubt) == (Chem.CanonSmiles(smiles), None)


def test_a_radical_has_its_unpaired_electron():
    molecule, doubt = perceived(structure_of("C[CH]C"))
    assert (Chem.CanonSmiles(Chem.MolToSmiles(molecule)), doubt) == ("C[CH]C", None)


def test_a_bond_just_beyond_the_limit_does_not_make_two_ions():
    half = np.array([[0.89, 0, 0], [1.35, 1.1, 0], [1.35, -1.1, 0]])
    dinitrogen_tetroxide = np.array([7, 8, 8] * 2), np.vstack([half, -half])
    assert perceive(*dinitrogen_tetroxide).doubt is not None
