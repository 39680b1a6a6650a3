"""A second level of theory keeps the first one's energy, model, copies and free energy."""

import csv
from pathlib import Path

import ase.io
import pytest
from ase import Atoms, units
from ase.build import molecule
from chemistry import embedded, result, saved, structure_of, twisted

import autobatch
from autobatch.io.outputs import read_results


def butanes():
    shapes = [structure_of(twisted(embedded("CCCC"), (0, 1, 2, 3), a)) for a in (180, 65, 175)]
    return [Atoms(shape.numbers, shape.positions) for shape in shapes]


@pytest.mark.parametrize("suffix", ["xyz", "sdf", "db"])
def test_both_levels_stand_side_by_side(suffix, relax, aimnet2):
    ase.io.write("in.xyz", butanes())
    assert relax("run", "in.xyz", "--model", "gfn2-xtb", "-o", "cheap.xyz").returncode == 0
    assert relax("rank", "cheap.xyz", "--window", 3, "-o", f"kept.{suffix}").returncode == 0
    better = f"better.{suffix}"
    assert relax("run", f"kept.{suffix}", *aimnet2, "--single-point", "-o", better).returncode == 0
    assert relax("rank", better, "-o", "final.xyz", "--summary", "final.csv").returncode == 0
    first = [record.outcome.energy for record in read_results(Path(f"kept.{suffix}"))]
    rows = list(csv.DictReader(Path("final.csv").read_text().splitlines()))
    assert [float(row["relax_previous_energy"]) for row in rows] == pytest.approx(first, abs=1e-7)
    assert [(r["relax_previous_model"], r["relax_model"], r["relax_copies"]) for r in rows] == [
        ("gfn2-xtb", "aimnet2+d3", copies) for copies in "21"
    ]
    assert relax("report", "final.xyz", "-o", "page.html").returncode == 0
    page, gap = Path("page.html").read_text(), (first[1] - first[0]) * units.mol / units.kcal
    assert "on gfn2-xtb, which gave the input" in page and f">{gap:.2f}</td>" in page


def test_a_third_level_keeps_the_second(relax):
    ase.io.write("0.xyz", butanes()[0])
    for level, solvent in enumerate(["hexane", "water", "thf"]):
        options = "--model", "gfn2-xtb", "--solvent", solvent, "--single-point"
        relax("run", f"{level}.xyz", *options, "-o", f"{level + 1}.xyz")
    first, second, third = (ase.io.read(f"{level}.xyz") for level in (1, 2, 3))
    assert "relax_previous_energy" not in first.info
    assert third.info["relax_previous_model"] == "gfn2-xtb+alpb-water"
    assert third.info["relax_previous_energy"] == second.get_potential_energy()


XTB = "--model", "gfn2-xtb"
SINGLE_POINT = *XTB, "--solvent", "water", "--single-point"


@pytest.fixture(scope="module")
def with_frequencies():
    """An atom, a labelled molecule and one with a rotor, at 298.15 K."""
    heavy = molecule("H2O")
    heavy.set_masses([15.999, 2.014102, 1.008])
    return list(autobatch.relax([Atoms("Ar"), heavy, molecule("CH3OH")], "gfn2-xtb", thermo=True))


def corrections(path, name="relax_gibbs"):
    return [outcome.keys[name] - outcome.energy for _, outcome in read_results(Path(path))]


@pytest.mark.parametrize("suffix", ["xyz", "sdf", "db", "json", "traj", "pdb", "xyz.gz"])
def test_the_thermal_correction_lasts_through_two_single_points(suffix, relax, with_frequencies):
    ase.io.write("0.traj", with_frequencies)
    assert relax("run", "0.traj", *SINGLE_POINT, "-o", f"1.{suffix}").returncode == 0
    third = *XTB, "--solvent", "thf", "--single-point", "-o", f"2.{suffix}"
    assert relax("run", f"1.{suffix}", *third).returncode == 0
    for name in ("relax_gibbs", "relax_enthalpy"):
        expected = [atoms.info[name] - atoms.get_potential_energy() for atoms in with_frequencies]
        assert corrections(f"2.{suffix}", name) == pytest.approx(expected, abs=1e-7)
    keys = [outcome.keys for _, outcome in read_results(Path(f"2.{suffix}"))]
    assert {each["relax_frequencies_model"] for each in keys} == {"gfn2-xtb"}

    hot = "--by", "gibbs", "--temperature", 500
    relax("rank", "0.traj", *hot, "-o", "first.xyz")
    said = relax("rank", f"2.{suffix}", *hot, "-o", "third.xyz").stdout
    assert corrections("third.xyz") == pytest.approx(corrections("first.xyz"), abs=1e-4)
    assert "G in thf at 500 K" in said and "from gfn2-xtb." in said and "ideal gas" not in said


def test_an_edited_or_relaxed_structure_loses_its_free_energy(relax, with_frequencies):
    frames = [with_frequencies[2].copy() for _ in range(6)]
    frames[0].rotate(40, "x")
    frames[1].positions[1] += 0.03
    frames[2].info["charge"] = 2
    frames[3].info["spin"] = 3
    frames[4].set_masses([None, None, 2.014, None, None, None])
    frames[5].info["relax_flags"] = "charge_ignored"
    for frame in frames:
        frame.info["energy"] = with_frequencies[2].get_potential_energy()
    ase.io.write("0.xyz", frames)
    relax("run", "0.xyz", *XTB, "--max-steps", 0, "-o", "kept.xyz")
    relax("run", "0.xyz", *XTB, "-o", "moved.xyz")
    kept, moved = (ase.io.read(f"{name}.xyz", ":") for name in ("kept", "moved"))
    assert all(frame.calc for frame in kept)
    for name in ("relax_gibbs", "relax_frequencies", "relax_rotors"):
        assert [name in frame.info for frame in kept + moved] == [True] + [False] * 11


def test_corrections_of_different_models_are_not_ranked_together(relax, with_frequencies):
    ase.io.write("0.xyz", with_frequencies[2])
    relax("run", "0.xyz", *SINGLE_POINT, "-o", "composite.xyz")
    relax("run", "0.xyz", *SINGLE_POINT[:-1], "--thermo", "-o", "own.xyz")
    assert "relax_frequencies_model" not in ase.io.read("own.xyz").info
    done = relax("rank", "composite.xyz", "own.xyz", "--by", "gibbs")
    assert done.returncode == 2 and "(gfn2-xtb; gfn2-xtb+alpb-water)" in done.stderr


def test_a_single_point_keeps_a_scans_flags_and_a_saddles(relax, with_frequencies):
    point = result("O", flags=("scan_jump", "bonds_changed", "search_incomplete"))
    point.outcome.keys |= {"relax_scan": "1,2", "relax_scan_value": 1.0, "relax_parent": 0}
    point.outcome.keys["relax_changes"] = "broke O1-H2"
    ase.io.write("0.xyz", with_frequencies[2])
    [saddle] = read_results(Path("0.xyz"))
    saddle.outcome.flags = ("saddle",)
    relax("run", saved("0.xyz", [point, saddle]), *SINGLE_POINT, "-o", "1.xyz")
    first, second = read_results(Path("1.xyz"))
    assert (first.flags, second.flags) == (("scan_jump", "bonds_changed"), ("saddle",))
    assert first.outcome.keys["relax_changes"] == "broke O1-H2"
