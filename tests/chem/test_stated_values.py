"""`--freeze ATOMS=VALUE`, and the flag of a twist that may have left a substituent behind."""

import ase.io
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixBondLengths, FixInternals
from chemistry import column, structure_of
from samples import ROOT

import autobatch
from autobatch.core.errors import SettingsError
from autobatch.core.provenance import Provenance
from autobatch.core.settings import Settings

XTB = "--model", "gfn2-xtb"


def test_stated_values_are_reached_kept_in_the_output_and_win_over_the_input(relax):
    peroxide = molecule("H2O2")
    peroxide.constraints = [FixBondLengths([[0, 1]]), FixInternals(angles_deg=[[95, [2, 0, 1]]])]
    peroxide.info["freeze"] = "3,1,2,4=10"
    ase.io.write("in.traj", peroxide)
    options = "--freeze", "3,1,2,4=-90", "--freeze", "2,1=1.5"
    assert relax("run", "in.traj", *XTB, *options, "-o", "once.xyz").returncode == 0
    assert relax("run", "once.xyz", *XTB, "--freeze", "4,2,1,3=60", "-o", "2.db").returncode == 0
    for name, degrees in (("once.xyz", 270), ("2.db", 60)):
        found = ase.io.read(name)
        assert found.get_dihedral(2, 0, 1, 3) == pytest.approx(degrees, abs=0.03)
        assert found.get_distance(0, 1) == pytest.approx(1.5, abs=5e-4)
        assert found.get_angle(2, 0, 1) == pytest.approx(95, abs=0.03)
    assert [entry for c in found.constraints for entry in c.dihedrals] == [[60, [3, 1, 0, 2]]]


def test_the_key_states_values_too():
    water = molecule("H2O")
    water.info["freeze"] = "2,1,3=120;1,2=1.1"
    (found,) = autobatch.relax([water], "gfn2-xtb")
    assert (found.get_angle(1, 0, 2), found.get_distance(0, 1)) == pytest.approx((120, 1.1), 1e-3)


def test_every_spelling_of_a_value_is_the_same_job():
    spellings = "1,2,3,4=-90", ["1, 2, 3, 4 = −90.0°"], "1 2 3 4=-90."
    (job,) = {str(Provenance.of("x", "m", Settings.of({"freeze": s}))) for s in spellings}
    assert job.endswith(";freeze:1,2,3,4=-90")


@pytest.mark.parametrize("text", ["5=1", "1,2=", "1,2=1,5", "1,2=nan", "1,2=90°", "=3", "1,2=1=2"])
def test_a_value_that_means_nothing_is_refused(text):
    with pytest.raises(SettingsError, match="--freeze"):
        Settings.of({"freeze": text})


def test_the_twisted_amides_are_flagged_and_told_of_the_remedy(relax):
    done = relax("run", ROOT / "tests/fixtures/faults/amide_75_285.traj", *XTB, "-o", "out.xyz")
    assert column(ase.io.read("out.xyz", ":"), "flags") == ["needs_scan"] * 2
    assert "relax scan" in done.stderr


@pytest.mark.parametrize(
    ("smiles", "degrees", "flagged"),
    [("CC(N)=O", 165, False), ("CC=CF", 60, True), ("CCCO", 90, False), ("C=CC=O", 90, False)],
)
def test_only_a_twist_of_an_amide_or_double_bond_is_flagged(smiles, degrees, flagged):
    start = structure_of(smiles)
    chain = "1,2,3,8" if "N" in smiles else "1,2,3,4"
    atoms = Atoms(start.numbers, start.positions)
    (found,) = autobatch.relax([atoms], "gfn2-xtb", freeze=f"{chain}={degrees}")
    assert ("needs_scan" in found.info.get("relax_flags", "")) == flagged
