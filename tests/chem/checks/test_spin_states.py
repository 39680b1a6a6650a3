"""An input that cannot state its spin gets the known ground state, or is asked for it."""

import ase.io
import pytest
from ase import Atoms
from ase.collections import g2
from chemistry import embedded
from rdkit import Chem
from round_trips import checked, read_as
from samples import ROOT

from autobatch.chem.stereo.compounds import stereoisomers
from autobatch.core.settings import Settings
from autobatch.core.study import Unsuitable
from autobatch.io.atoms import from_atoms

GROUND_STATES = {
    1: "F[C]F Cl[C]Cl CN1C=CN(C)[C]1 CO[C]OC C[Si]C [C]=C [C-]#[O+] [O-][O-] N#[O+] O=[O+][O-]",
    2: "[H] [F] [B] [CH] [OH] [N]=O [O][O-] [CH3]",
    3: "O=O [O][O] S=O S=S [C] [O] [S] [Si] [NH] [CH2] [OH+] [N+] [N]F",
    4: "[N] [P] [O+]",
}
OPEN = "[CH2]C[CH2] C[CH] c1ccccc1[CH] c1ccccc1[N] [c]1cc[c]cc1 [CH2]C(=C)[CH2]"


def searched_spin(text, name="a.smi", **settings):
    (structure,) = read_as(name, text)
    return stereoisomers(structure, Settings(**settings))[0].template.spin


@pytest.mark.parametrize("spin", GROUND_STATES)
def test_a_smiles_gets_its_known_ground_state(spin):
    smiles = GROUND_STATES[spin].split()
    assert {each: searched_spin(each) for each in smiles} == dict.fromkeys(smiles, spin)


@pytest.mark.parametrize("smiles", OPEN.split())
def test_any_other_coupling_is_asked_for(smiles):
    with pytest.raises(Unsuitable, match=r"how they couple.*--spin"):
        searched_spin(smiles)
    assert searched_spin(smiles, spin=1) == 1
    assert searched_spin(f"smiles,spin\n{smiles},3\n", "a.csv", spin=1) == 3


def test_a_geometry_gets_the_ground_state_that_the_g2_set_has():
    for atoms in (atoms for atoms in g2 if len(atoms) < 3):
        bare = from_atoms(0, Atoms(atoms.numbers, atoms.positions))
        unpaired = round(atoms.get_initial_magnetic_moments().sum())
        assert checked(bare, charge=0).spin == unpaired + 1, atoms


@pytest.mark.parametrize(
    ("smiles", "spin"),
    [("O=O", 3), ("[N]", 4), ("C[CH]", 3), ("F[C]F", None), ("[CH2]C[CH2]", None)],
)
def test_an_sdf_is_believed_unless_its_marks_are_in_doubt(smiles, spin):
    """RDKit marks every carbene as a triplet."""
    block = Chem.MolToMolBlock(embedded(smiles))
    found = checked(read_as("a.sdf", block)[0])
    assert (found.spin, "how they couple" in str(found.rejection)) == (spin, spin is None)
    if spin is None:
        assert checked(read_as("a.sdf", block)[0], spin=1).rejection is None


def test_a_search_writes_triplet_oxygen_and_singlet_carbenes(relax):
    smiles = ROOT / "tests" / "fixtures" / "faults" / "open_shells.smi"
    assert relax("search", smiles, "--model", "gfn2-xtb", "-o", "out.xyz").returncode == 0
    assert [atoms.info["spin"] for atoms in ase.io.read("out.xyz", ":")] == [3, 3, 1, 1]
