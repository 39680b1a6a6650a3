"""A connection table whose bonds imply a charge must state it."""

from pathlib import Path

import pytest
from chemistry import embedded
from rdkit import Chem
from round_trips import through_journal
from samples import ROOT

from autobatch.core.results import Outcome, Record, Status
from autobatch.io.inputs import Input

UNSTATED = "its bonds imply a charge that it does not state"


def as_read(smiles, marked=True, aromatic=False, tags=""):
    """Unless `marked`, its charges are lost, as when a program drops the lines `M  CHG`."""
    lines = Chem.MolToMolBlock(embedded(smiles), kekulize=not aromatic).splitlines(keepends=True)
    if not marked:
        atoms = range(4, 4 + embedded(smiles).GetNumAtoms())
        lines = [f"{line[:34]}\n" if row in atoms else line for row, line in enumerate(lines)]
        lines = [line for line in lines if not line.startswith("M  CHG")]
    Path("in.sdf").write_text("".join(lines) + tags)
    (structure,) = Input(Path("in.sdf"))
    return structure


@pytest.mark.parametrize(
    ("smiles", "cause"),
    [
        ("[NH3+]CC[NH3+]", "N1 has 4 bonds"),
        ("C[n+]1ccccc1", "N2 has 4 bonds"),
        ("NC(N)=[NH2+]", "N4 has 4 bonds"),
        ("C[O+](C)C", "O2 has 3 bonds"),
        ("C[S+](C)C", "S2 has 3 bonds"),
        ("C[P+](C)(C)C", "P2 has 4 bonds"),
        ("F[B-](F)(F)F", "B2 has 4 bonds"),
    ],
)
def test_an_ion_must_have_its_charge(smiles, cause):
    assert as_read(smiles).rejection is None
    assert f"{UNSTATED}: {cause} and no charge" in as_read(smiles, marked=False).rejection


@pytest.mark.parametrize("smiles", ["c1cc[nH+]cc1", "Cn1cc[n+](C)c1", "c1ccc[cH+]cc1"])
def test_aromatic_bonds_do_not_hide_a_charge(smiles):
    assert as_read(smiles, aromatic=True).rejection is None
    assert UNSTATED in as_read(smiles, marked=False, aromatic=True).rejection


@pytest.mark.parametrize("smiles", ["C[NH2+][BH3-]", "c1cc[nH]c1", "CS(C)=O", "Cn1ccccc1=O"])
def test_a_neutral_molecule_needs_no_marks(smiles):
    assert as_read(smiles, marked=False, aromatic=True).rejection is None


def test_a_stated_radical_and_a_ligand_may_have_four_bonds_at_nitrogen():
    assert as_read("[NH4+]", marked=False, tags="> <spin>\n2\n\n").rejection is None
    assert as_read("[NH3+][Pt-2](Cl)(Cl)[NH3+]", marked=False).rejection is None


@pytest.mark.parametrize("suffix", ["sdf", "xyz"])
def test_the_rejection_lasts_when_the_output_is_fed_back(suffix):
    (ammonium,) = Input(ROOT / "tests/fixtures/faults/ammonium_no_charge.sdf")
    rejected = Record(ammonium, Outcome(Status.REJECTED, ammonium.rejection))
    (again,) = through_journal([rejected], f"out.{suffix}")
    assert "N4 has 4 bonds and no charge" in again.rejection
