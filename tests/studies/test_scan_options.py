"""Grids, rotatable bonds and symmetries, which need no potential."""

import math

import numpy as np
import pytest
from chemistry import disguised, embedded, structure_of
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

from autobatch.chem.graph.perception import rotatable_dihedrals
from autobatch.core.errors import SettingsError
from autobatch.core.settings import Settings
from autobatch.studies.scan.coordinate import ScannedCoordinate
from autobatch.studies.scan.envelope import ScanSymmetry
from autobatch.studies.scan.options import ScanOptions


@pytest.mark.parametrize(
    ("along", "step", "first", "last", "values"),
    [
        ("1,2,3,4", None, None, None, range(0, 360, 15)),
        ("rotatable", 100, None, None, [0, 100, 200, 300]),
        ("1,2,3,4", 90, -180, 180, [-180, -90, 0, 90]),
        ("1,2,3,4", 30, 150, -150, [150, 180, 210]),
        ("1,2,3,4", 60, 60, -60, [60, 0, -60]),
        ("1,2,3,4", None, 10, 50, [15, 30, 45]),
        ("1,2", 0.3, 1, 2, [1, 1.3, 1.6, 1.9, 2]),
        ("1,2", None, 1.2, 1, [1.2, 1.1, 1]),
        ("1,2", None, None, 1.8, [1.5, 1.6, 1.7, 1.8]),
        ("1,2,3", None, 170, 180, [170, 175, 180]),
    ],
)
def test_the_grid(along, step, first, last, values):
    assert ScanOptions.of([along], step, first, last).grid(own=1.53).values.tolist() == list(values)


@pytest.mark.parametrize(
    ("along", "numbers", "cause"),
    [
        (["1"], (None, None, None), "two to four"),
        (["0,1,2,3"], (None, None, None), "counted from 1"),
        (["1,2,3,4=90"], (None, None, None), "two to four"),
        (["1,2", "rotatable"], (None, 1, 2), "only distances"),
        (["1,2"], (None, None, None), "needs --from"),
        (["1,2,3"], (None, 100, 200), "--to must be between"),
        (["1,2,3,4"], (0, None, None), "--step"),
        (["1,2,3,4"], (math.nan, None, None), "--step"),
        (["1,2,3,4"], (0.01, None, None), "limit is 1,000"),
        (["1,2,3,4"], (None, 1, 14), "multiples"),
    ],
)
def test_what_cannot_be_a_grid_is_refused(along, numbers, cause):
    with pytest.raises(SettingsError, match=cause):
        ScanOptions.of(along, *numbers)


@pytest.mark.parametrize(
    "smiles", ["CCCC", "CC(=O)Nc1ccc(O)cc1", "CCC#CCC=CC", "C1CCCCC1CC(=O)[O-]", "CCO"]
)
def test_rotatable_bonds_are_rdkits_in_any_order_of_atoms(smiles):
    def found(structure):
        return rotatable_dihedrals(structure.numbers, structure.positions, structure.charge, 1)

    pattern = Chem.MolFromSmarts("[!$(*#*)&!D1]-&!@[!$(*#*)&!D1]")
    expected = sorted(Chem.MolFromSmiles(smiles).GetSubstructMatches(pattern))
    plain, shuffled = structure_of(smiles), disguised(smiles, seed=2)
    assert [atoms[1:3] for atoms in found(plain)] == expected
    own, other = (
        sorted(min(z := s.numbers[list(atoms)].tolist(), z[::-1]) for atoms in found(s))
        for s in (plain, shuffled)
    )
    assert own == other


@pytest.mark.parametrize(
    ("smiles", "atoms", "has_mirror"),
    [
        ("CCCC", (0, 1, 2, 3), True),
        ("CC(C)CCO", (1, 3, 4, 5), True),
        ("C/C=C/C", (0, 1, 2, 3), True),
        ("C[C@H](O)CC", (0, 1, 3, 4), False),
        ("CC(C)CO", (0, 1, 3, 4), False),  # one of two methyl groups measures it
        ("CCO", (6, 1, 2, 8), False),
        ("C[S@](=O)CCC", (1, 3, 4, 5), False),
    ],
)
def test_a_mirror_image_has_the_opposite_dihedral_and_every_centre_as_it_was(
    smiles, atoms, has_mirror
):
    molecule, structure = embedded(smiles), structure_of(smiles)
    symmetry = ScanSymmetry(coordinate := ScannedCoordinate(structure, atoms, Settings()))
    assert (symmetry.mirror is not None) == has_mirror
    if has_mirror:
        own = rdMolTransforms.GetDihedralRad(molecule.GetConformer(), *atoms)
        value = coordinate.value_in(symmetry.mirror.image(structure.positions))
        assert math.remainder(own + value, math.tau) == pytest.approx(0, abs=1e-6)
    around = [[n.GetIdx() for n in a.GetNeighbors()] for a in molecule.GetAtoms()]
    centres = np.array([each for each in around if len(each) == 4])
    for operation in filter(None, [symmetry.mirror, *symmetry.exchanges]):
        before, after = (
            np.linalg.det(x[centres[:, 1:]] - x[centres[:, :1]])
            for x in (structure.positions, operation.image(structure.positions))
        )
        assert (before * after > 0).all()
