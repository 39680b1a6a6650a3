"""A start that contradicts its own bonds is refused."""

import ase.io
import numpy as np
import pytest
from chemistry import embedded
from rdkit import Chem
from rdkit.Chem import AllChem
from round_trips import as_atoms, checked, read_as
from samples import ROOT

from autobatch.chem.geometry import embedding
from autobatch.io.atoms import from_atoms
from autobatch.io.inputs import Input

COLLAPSED = ROOT / "tests" / "fixtures" / "faults" / "collapsed_starts.sdf"


def least_angle(atoms):
    """At its heaviest atom."""
    centre = int(atoms.numbers.argmax())
    near = np.flatnonzero(atoms.get_distances(centre, range(len(atoms))) < 2.0)
    ligands = near[near != centre]
    return min(atoms.get_angle(a, centre, b) for a in ligands for b in ligands if a < b)


def test_collapsed_starts_are_refused_unless_nothing_moves():
    for options in {}, {"freeze": ["1"]}:
        reasons = [checked(start, **options).rejection for start in Input(COLLAPSED)]
        assert len(reasons) == 3 and all("lie on one another" in reason for reason in reasons)
    assert not any(checked(start, max_steps=0).rejection for start in Input(COLLAPSED))


@pytest.mark.parametrize("smiles", ["CCS(F)(F)(F)(F)F", "COP(OC)(OC)(OC)OC"])
def test_the_geometry_that_a_search_builds_is_not_refused(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    (positions,) = embedding.embedded(molecule, 1, seed=1)
    atoms = ase.Atoms([atom.GetAtomicNum() for atom in molecule.GetAtoms()], positions)
    assert checked(from_atoms(0, atoms)).rejection is None


@pytest.mark.parametrize(
    "smiles", ["F[P-](F)(F)(F)(F)F", "FP(F)(F)(F)F", "CCS(F)(F)(F)(F)F", "F[Si-2](F)(F)(F)(F)F"]
)
@pytest.mark.parametrize("with_bonds", [True, False])
def test_other_embeddings_are_refused_with_or_without_their_bonds(smiles, with_bonds):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    for seed in range(3):
        assert AllChem.EmbedMolecule(molecule, randomSeed=seed + 1) == 0
        (structure,) = read_as("a.sdf", Chem.MolToMolBlock(molecule))
        start = structure if with_bonds else from_atoms(0, as_atoms(structure))
        found = checked(start, charge=structure.charge)
        assert ("lie on one another" in str(found.rejection)) == (least_angle(as_atoms(found)) < 60)


def drawing(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.Compute2DCoords(molecule)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return ase.Atoms(numbers, molecule.GetConformer().GetPositions(), info={"name": smiles})


@pytest.mark.parametrize(
    "options", [{"ensure_minimum": False}, {"max_steps": 0}, {"freeze": ["1"]}]
)
def test_a_drawing_stays_flat_on_request(options):
    assert checked(from_atoms(0, drawing("FC(F)(F)Cl")), **options).rejection is None


@pytest.mark.parametrize("smiles", ["C1CCC1", "C1CC2CCC1C2", "OC=O", "FC(F)(F)Cl"])
def test_a_flat_drawing_is_refused(smiles):
    (tilted := drawing(smiles)).rotate(40, "x")
    assert "flat drawing" in checked(from_atoms(0, tilted)).rejection


@pytest.mark.parametrize(
    ("anchor", "distance", "cause"),
    [(3, 3.5, "C4 and Cl5 are bonded, and 3.50 Å apart"), (0, 1.2, "are not bonded")],
)
def test_a_geometry_that_contradicts_its_bonds_is_refused(anchor, distance, cause):
    molecule = Chem.Mol(embedded("CCCCCl"))
    positions = molecule.GetConformer().GetPositions()
    direction = positions[4] - positions[anchor]
    positions[4] = positions[anchor] + distance * direction / np.linalg.norm(direction)
    molecule.GetConformer().SetPositions(positions)
    assert cause in checked(read_as("a.sdf", Chem.MolToMolBlock(molecule))[0]).rejection
