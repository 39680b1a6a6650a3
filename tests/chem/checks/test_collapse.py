"""A start that contradicts its own bonds is opened up or refused."""

import ase.io
import numpy as np
import pytest
from chemistry import embedded
from rdkit import Chem
from rdkit.Chem import AllChem
from round_trips import as_atoms, checked, read_as
from samples import ROOT

from autobatch.io.atoms import from_atoms
from autobatch.io.inputs import Input

COLLAPSED = ROOT / "tests" / "fixtures" / "faults" / "collapsed_starts.sdf"


def ligand_angles(atoms):
    """At its heaviest atom, in ascending order."""
    centre = int(atoms.numbers.argmax())
    near = np.flatnonzero(atoms.get_distances(centre, range(len(atoms))) < 2.0)
    ligands = near[near != centre]
    return sorted(atoms.get_angle(a, centre, b) for a in ligands for b in ligands if a < b)


def test_collapsed_starts_relax_to_the_molecules_as_drawn(relax):
    assert relax("run", COLLAPSED, "--model", "gfn2-xtb", "-o", "out.xyz").returncode == 0
    results = ase.io.read("out.xyz", ":")
    assert not any("relax_flags" in atoms.info for atoms in results)
    hexafluoride, pentafluoride, phosphorane = map(ligand_angles, results)
    assert hexafluoride == pytest.approx([90] * 12 + [180] * 3, abs=0.5)
    assert pentafluoride == pytest.approx([90] * 12 + [180] * 3, abs=8)
    assert len(phosphorane) == 10 and phosphorane[0] > 80


@pytest.mark.parametrize(
    "smiles", ["F[P-](F)(F)(F)(F)F", "FP(F)(F)(F)F", "CCS(F)(F)(F)(F)F", "F[Si-2](F)(F)(F)(F)F"]
)
@pytest.mark.parametrize("with_bonds", [True, False])
def test_other_embeddings_are_opened_with_or_without_their_bonds(smiles, with_bonds):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    for seed in range(3):
        assert AllChem.EmbedMolecule(molecule, randomSeed=seed + 1) == 0
        (structure,) = read_as("a.sdf", Chem.MolToMolBlock(molecule))
        start = structure if with_bonds else from_atoms(0, as_atoms(structure))
        found = checked(start, charge=structure.charge)
        assert found.rejection is None and ligand_angles(as_atoms(found))[0] > 60


def drawing(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.Compute2DCoords(molecule)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return ase.Atoms(numbers, molecule.GetConformer().GetPositions(), info={"name": smiles})


def test_flat_drawings_relax_to_the_molecules_as_drawn(relax):
    (tilted := drawing("C1CCC1")).rotate(40, "x")
    ase.io.write("flat.xyz", [drawing("C1CCOC1"), tilted])
    assert relax("run", "flat.xyz", "--model", "gfn2-xtb", "-o", "out.xyz").returncode == 0
    for atoms in ase.io.read("out.xyz", ":"):
        stated = Chem.GetAdjacencyMatrix(Chem.AddHs(Chem.MolFromSmiles(atoms.info["name"])))
        bonded = atoms.get_all_distances() + 2 * np.eye(len(atoms)) < 1.65
        assert np.array_equal(bonded, stated)


@pytest.mark.parametrize(
    "options", [{"ensure_minimum": False}, {"max_steps": 0}, {"freeze": ["1"]}]
)
def test_a_drawing_stays_flat_on_request(options):
    assert not checked(from_atoms(0, drawing("CC")), **options).positions[:, 2].any()


def test_a_drawing_with_unclear_bonds_is_refused():
    assert "flat drawing" in checked(from_atoms(0, drawing("C1CC2CCC1C2"))).rejection


def test_a_held_geometry_is_never_moved():
    start = next(iter(Input(COLLAPSED))).positions
    assert np.array_equal(checked(next(iter(Input(COLLAPSED))), max_steps=0).positions, start)
    held = checked(next(iter(Input(COLLAPSED))), freeze=["1"])
    assert "lie on one another" in held.rejection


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
