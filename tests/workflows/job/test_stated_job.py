"""An input's solvent and job are honoured, or the structure is rejected until an option decides."""

from pathlib import Path

import ase.io
import pytest
from ase.build import molecule
from samples import ROOT

import autobatch

FAULTS = ROOT / "tests" / "fixtures" / "faults"


@pytest.fixture
def run(relax):
    """Gives the exit status and the one result."""

    def one(source, *options, output="out.xyz", command="run"):
        done = relax(command, source, "-o", output, "--model", "gfn2-xtb", "--overwrite", *options)
        return done.returncode, ase.io.read(output)

    return one


def protons_on_nitrogen(glycine):
    return sum(glycine.get_distances(0, range(5, 10)) < 1.2)


@pytest.mark.parametrize("name", ["hcn_ts.gjf", "hcn_ts.inp"])
def test_a_transition_state_is_evaluated_but_not_relaxed(name, run):
    status, refused = run(FAULTS / name)
    assert (status, refused.info["relax_status"]) == (3, "rejected")
    assert "is for a transition state" in refused.info["relax_reason"]
    status, saddle = run(FAULTS / name, "--single-point", output="saddle.xyz")
    assert (status, saddle.get_angle(1, 0, 2)) == (0, pytest.approx(76.1, abs=0.1))
    assert run("saddle.xyz")[1].info["relax_reason"] == refused.info["relax_reason"]


def test_a_transition_state_has_frequencies_and_may_be_given_up(run):
    _, saddle = run(FAULTS / "hcn_ts.inp", "--max-steps", 0, "--fmax", 5, "--thermo")
    assert saddle.info["relax_lowest_frequency"] < -1000
    status, minimum = run(FAULTS / "hcn_ts.inp", "--ignore-job")
    assert (status, "stated_job" in minimum.info) == (0, False)
    assert minimum.get_angle(1, 0, 2) == pytest.approx(180, abs=1)


@pytest.mark.parametrize("name", ["glycine_in_water.gjf", "glycine_in_water.inp"])
@pytest.mark.parametrize("options", [(), ("--single-point",), ("--ignore-job",)])
def test_a_stated_solvent_is_never_dropped(name, options, run):
    status, refused = run(FAULTS / name, *options)
    assert status == 3 and "give --solvent water, or --no-solvent" in refused.info["relax_reason"]


def test_a_zwitterion_stays_in_water_until_the_gas_phase_is_asked_for(run):
    status, solvated = run(FAULTS / "glycine_in_water.inp", "--solvent", "water", output="w.xyz")
    assert (status, protons_on_nitrogen(solvated)) == (0, 3)
    assert "--solvent water" in run("w.xyz")[1].info["relax_reason"]
    status, in_gas = run("w.xyz", "--single-point")
    assert status == 0 and in_gas.get_potential_energy() > solvated.get_potential_energy() + 1
    status, neutral = run("w.xyz", "--no-solvent")
    assert (status, protons_on_nitrogen(neutral), "stated_solvent" in neutral.info) == (0, 2, False)


@pytest.mark.parametrize(
    ("keywords", "remedy"),
    [
        ("SCRF=(Solvent=n,n-DiMethylFormamide)", "give --solvent dmf,"),
        ("SCRF=(Solvent=Pyridine)", "(pyridine); give --solvent with the most similar"),
        ("Field=X+10", "(field=x+10); remove it there, or go without it by --ignore-job"),
    ],
)
def test_the_reason_names_the_remedy(keywords, remedy, run):
    Path("a.gjf").write_text(f"# HF Opt {keywords}\n\nH2\n\n0 1\nH 0. 0. 0.\nH 0. 0. 0.7\n\n")
    assert remedy in run("a.gjf")[1].info["relax_reason"]


def test_a_search_and_python_refuse_it_too(run):
    status, refused = run(FAULTS / "glycine_in_water.gjf", command="search")
    assert status == 3 and "--solvent water" in refused.info["relax_reason"]
    water = molecule("H2O", info={"stated_job": "transition_state"})
    with pytest.warns(UserWarning, match="rejected"):
        (result,) = autobatch.relax([water], "gfn2-xtb")
    assert "transition state" in result.info["relax_reason"]
