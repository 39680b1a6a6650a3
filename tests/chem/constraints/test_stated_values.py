"""`--freeze ATOMS=VALUE`, and the lowest minimum of a twist that it holds."""

import ase.io
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixBondLengths, FixInternals
from chemistry import column, structure_of
from samples import ROOT

import autobatch
from autobatch.chem.units import KCAL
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
    assert "freeze:1,2,3,4=-90" in job.split(";")


@pytest.mark.parametrize("text", ["5=1", "1,2=", "1,2=1,5", "1,2=nan", "1,2=90°", "=3", "1,2=1=2"])
def test_a_value_that_means_nothing_is_refused(text):
    with pytest.raises(SettingsError, match="--freeze"):
        Settings.of({"freeze": text})


def test_a_twisted_amide_and_its_mirror_image_get_the_lower_of_two_minima():
    """The other is 18.8 kcal/mol above the flat amide."""
    images = [ase.io.read(ROOT / "tests/fixtures/faults/methylacetamide.xyz") for _ in range(3)]
    images[1].info["freeze"], images[2].info["freeze"] = "1,2,4,5=75", "1,2,4,5=285"
    flat, *twisted = autobatch.relax(images, "gfn2-xtb")
    heights = [(a.get_potential_energy() - flat.get_potential_energy()) / KCAL for a in twisted]
    assert heights == pytest.approx([8.8, 8.8], abs=0.1)
    assert [a.get_dihedral(0, 1, 3, 4) for a in twisted] == pytest.approx([75, 285], abs=0.03)
    assert column(twisted, "flags") == [None, None]
    assert column(list(autobatch.relax(twisted, "gfn2-xtb")), "evaluations") == [1, 1]


def test_a_nitrogen_in_a_ring_is_inverted_too():
    start = structure_of("O=CN1CCC1")
    images = [
        Atoms(start.numbers, start.positions, info={"freeze": f"1,2,3,4={degrees}"})
        for degrees in (70, -70, 110, -110)
    ]
    energies = [a.get_potential_energy() for a in autobatch.relax(images, "gfn2-xtb")]
    assert energies[::2] == pytest.approx(energies[1::2], abs=0.003)


def test_a_fault_in_the_further_starts_of_a_twist_costs_only_its_structure(monkeypatch):
    monkeypatch.setattr("autobatch.studies.held_twists.pyramidal_ends", lambda *_: 1 / 0)
    twisted, free = molecule("H2O2"), molecule("H2O2")
    twisted.info["freeze"] = "3,1,2,4=90"
    results = list(autobatch.relax([twisted, free], "gfn2-xtb"))
    assert column(results, "status") == ["failed", "converged"]
    assert "ZeroDivisionError" in results[0].info["relax_reason"]
