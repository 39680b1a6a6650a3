"""The command, as a chemist or a Makefile calls it."""

import json
import os
from itertools import cycle, islice
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixAtoms, Hookean
from ase.optimize import BFGS
from samples import SMALL_ORB, assert_same_results, conformers, copper, rattled, slab
from tblite.ase import TBLite

import autobatch
from autobatch.core.settings import Settings, presets

ORB = ("--model", "orb-v3", "--weights", SMALL_ORB)
TOY = ("--calculator", "samples:Springs")


def report():
    return json.loads(Path("report.json").read_text())


def test_orb_relaxes_conformers_to_the_minima_it_was_trained_on(relax):
    ase.io.write("molecules.xyz", images := conformers(10))
    done = relax(
        "run", "molecules.xyz", *ORB, "--scales-with", "n_edges", "--report", "report.json"
    )
    assert (done.returncode, done.stdout) == (0, "")
    results = ase.io.read("molecules.relaxed.xyz", ":")
    for index, (atoms, start) in enumerate(zip(results, images, strict=True)):
        assert (atoms.info["relax_index"], atoms.info["name"]) == (index, start.info["name"])
        assert atoms.info["relax_model"] == "orb-v3-conservative-inf-omat+d3"
        assert atoms.info.keys().isdisjoint({"relax_reason", "relax_flags"})
        largest = np.linalg.norm(atoms.get_forces(), axis=1).max()
        assert largest == pytest.approx(atoms.info["relax_fmax"], abs=1e-7)
        assert largest < 0.01
        reference = atoms.copy()
        reference.calc = TBLite(verbosity=0)
        BFGS(reference, logfile=None).run(fmax=0.005)
        bonded = reference.get_all_distances() < 1.6
        assert (
            np.abs(atoms.get_all_distances() - reference.get_all_distances())[bonded].max() < 0.015
        )

    found = report()
    assert found["counts"] == {"converged": 10, "unconverged": 0, "failed": 0, "rejected": 0}
    assert found["evaluations"] == sum(atoms.info["relax_evaluations"] for atoms in results)
    assert found["scalers"]["total"] == sum(len(a) * (len(a) - 1) for a in images)
    assert (found["scalers"]["passes"], found["code"]) == (1, "fast")
    passes = {each["name"]: each for each in found["passes"]}
    assert all(
        passes[name]["peak_bytes"] > 0 for name in ("read", "scale", "probe", "relax", "write")
    )
    assert {"neighbours", "model", "d3", "optimiser"} < {
        p["name"] for p in passes["relax"]["parts"]
    }
    assert [probe["start"] for probe in found["probes"]] == ["smallest", "largest"]
    assert all(probe["rungs"] and probe["reserved_bytes_after"] for probe in found["probes"])
    for word in (
        "neighbours",
        "D3",
        "optimiser",
        "reserved",
        "10 converged",
        "molecules.relaxed.xyz",
    ):
        assert word in done.stderr


def test_energy_and_forces_belong_to_the_written_geometry(relax):
    ase.io.write("in.xyz", conformers(4))
    assert relax("run", "in.xyz", *ORB, "--max-steps", 2, "-o", "short.xyz").returncode == 3
    assert (
        relax(
            "run", "short.xyz", *ORB, "--max-steps", 0, "-o", "same.db", "--allow-partial"
        ).returncode
        == 0
    )
    for short, row in zip(
        ase.io.read("short.xyz", ":"), ase.db.connect("same.db").select(), strict=True
    ):
        assert (short.info["relax_status"], row.relax_evaluations) == ("unconverged", 1)
        assert "--max-steps" in short.info["relax_reason"]
        assert np.array_equal(row.positions, short.positions)
        assert row.energy == pytest.approx(short.get_potential_energy(), abs=1e-5)
        np.testing.assert_allclose(row.forces, short.get_forces(), atol=1e-4)
    assert relax("run", "same.db", *ORB).returncode == 0
    assert all("relax_reason" not in row for row in ase.db.connect("same.relaxed.db").select())


@pytest.mark.parametrize("scaler", ["n_edges", "n_atoms", "n_atoms_x_density"])
def test_results_do_not_depend_on_the_batch(scaler, relax):
    ase.io.write("in.xyz", conformers(6))
    exact = (*ORB, "--no-d3", "--precision", "float64", "--scales-with", scaler)
    relax("run", "in.xyz", *exact, "--max-scaler", 1, "--max-atoms-per-pass", 8, "-o", "alone.xyz")
    relax("run", "in.xyz", *exact, "--max-scaler", 1e6, "-o", "all.xyz", "--report", "report.json")
    assert_same_results(ase.io.read("alone.xyz", ":"), ase.io.read("all.xyz", ":"))
    assert report()["probes"] == []


def test_molecules_crystals_slabs_and_rejects_in_one_database(relax):
    surface, tied = slab(), rattled("H2O")
    surface.set_constraint(FixAtoms(range(4)))
    tied.set_constraint(Hookean(0, 1, k=5.0, rt=1.0))
    across = Atoms("Cu2", [[0.1, 1, 1], [3.9, 1, 1]], cell=[4, 4, 4], pbc=True)
    rejects = {
        "Hookean": tied,
        "atoms 1 and 2 are 0.20 Å apart": across,
        "atoms 1 and 2 are 0.40 Å apart": Atoms("H2", [[0, 0, 0], [0, 0, 0.4]]),
        "D3 does not cover Am": Atoms("Am"),
        "not finite": Atoms("H", [[np.nan, 0, 0]]),
        "periodic cell": Atoms("Cu", pbc=True),
        "no atoms": Atoms(),
    }
    images = [rattled("N2"), copper(), surface, Atoms("Cu"), *rejects.values()]
    ase.io.write("in.db", images)
    assert relax("run", "in.db", "--calculator", "samples:emt", "--d3").returncode == 3
    rows = list(ase.db.connect("in.relaxed.db").select())
    assert [row.relax_status for row in rows] == ["converged"] * 4 + ["rejected"] * 7
    assert np.array_equal(rows[2].positions[:4], surface.positions[:4])
    assert rows[2].fmax == pytest.approx(rows[2].relax_fmax)
    assert all(
        np.array_equal(row.cell, atoms.cell) for row, atoms in zip(rows, images, strict=True)
    )
    for row, (reason, atoms) in zip(rows[4:], rejects.items(), strict=True):
        assert reason in row.relax_reason
        assert ("energy" not in row, row.relax_evaluations) == (True, 0)
        np.testing.assert_array_equal(row.positions, atoms.positions)


def test_molecules_and_crystals_are_probed_apart(relax):
    ase.io.write("in.xyz", [*conformers(4), *(copper(seed=seed) for seed in range(4))])
    relax("run", "in.xyz", *ORB, "--max-steps", 0, "--report", "report.json")
    assert {probe["kind"] for probe in report()["probes"]} == {"molecules", "periodic"}
    assert report()["budgets"].keys() == {"molecules", "periodic"}


@pytest.mark.parametrize(("count", "model"), [(3, ORB), (8, TOY)])
def test_no_probe_for_three_molecules_or_a_serial_potential(count, model, relax):
    ase.io.write("in.xyz", conformers(count))
    relax("run", "in.xyz", *model, "--max-steps", 0, "--report", "report.json")
    assert report()["probes"] == []


def test_a_charge_blind_model_rejects_ions_unless_their_charge_is_ignored(relax):
    images = [rattled("H2O"), rattled("OH"), rattled("OH"), Atoms("Cu", cell=[3] * 3, pbc=True)]
    images[1].info["charge"] = -1
    ase.io.write("in.xyz", [*images, images[1]])
    done = relax("run", "in.xyz", *ORB, "--single-point")
    results = [atoms.info for atoms in ase.io.read("in.relaxed.xyz", ":")]
    assert [info["relax_status"] == "rejected" for info in results] == [0, 1, 1, 0, 1]
    assert done.returncode == 3 and "--model orbmol-v2" in results[1]["relax_reason"]
    assert "2 structures (the 2nd; the 5th) rejected" in done.stderr.split("Loading")[0]

    done = relax("run", "in.xyz", *ORB, "--single-point", "--ignore-charge", "--overwrite")
    results = [atoms.info for atoms in ase.io.read("in.relaxed.xyz", ":")]
    assert [info.get("relax_flags") == "charge_ignored" for info in results] == [0, 1, 1, 0, 1]
    assert [(info["charge"], info["spin"]) for info in results[:3]] == [(0, 1), (-1, 1), (0, 2)]
    assert (done.returncode, done.stderr.count("OrbMol")) == (0, 1)


def test_charge_and_spin_flags_fill_in_only_what_is_not_stated(relax):
    images = [molecule("H2O") for _ in range(3)]
    images[1].info, images[2].info = {"charge": 0, "spin": 3}, {"charge": 0}
    ase.io.write("in.xyz", images)
    relax("run", "in.xyz", *TOY, "--charge", 1, "--spin", 2, "--max-steps", 0)
    cation, triplet, impossible = ase.io.read("in.relaxed.xyz", ":")
    assert cation.get_potential_energy() - triplet.get_potential_energy() == pytest.approx(90)
    assert "10 electrons" in impossible.info["relax_reason"]


def test_a_comment_that_may_be_a_charge_is_not_guessed_at(relax):
    Path("in.xyz").write_text("2\n-1 1\nO 0 0 0\nH 0 0 1\n")
    assert relax("run", "in.xyz", *TOY).returncode == 3
    assert "write charge=-1 spin=1" in Path("in.relaxed.xyz").read_text()
    assert relax("run", "in.xyz", *TOY, "--charge", -1, "--overwrite").returncode == 0


def test_a_calculator_that_follows_ases_convention_gets_the_right_ion():
    ion, triplet = Atoms("OH", [[0, 0, 0], [0, 0, 1]], info={"charge": -1}), molecule("CH2_s3B1d")
    name = "samples:plain_xtb"
    results = autobatch.relax([ion, triplet], calculator=name, max_steps=0)
    for atoms, state in zip(results, ({"charge": -1}, {"multiplicity": 3}), strict=True):
        reference = TBLite(verbosity=0, **state).get_potential_energy(atoms.copy())
        assert atoms.get_potential_energy() == pytest.approx(reference, abs=1e-4)


MISTAKES = {
    "run missing.xyz": "missing.xyz: No such file",
    "run bad.xyz": "bad.xyz:4: 'one' is not a number",
    "run in.xyz bad.xyz": "bad.xyz:4",
    "run in.xyz bad.xyz -o out.xyz": "-o names a folder",
    "run in.xyz --model orb-v4": "unknown model 'orb-v4'",
    "run in.xyz --scales-with edges": "n_edges",
    "run in.xyz --fmax 0": "--fmax must be a positive number",
    "run in.xyz --fmax nan": "--fmax must be a positive number",
    "run in.xyz --max-steps -1": "--max-steps",
    "run in.xyz --memory-limit 8": "8GiB",
    "run in.xyz --device gpu": "--device",
    "run in.xyz --model gfn2-xtb --device cuda:99": "cuda:99",
    "run in.xyz --model gfn2-xtb --d3": "twice",
    "run in.xyz --model gfn2-xtb --calculator a:b": "exclude each other",
    "run in.xyz --weights none.ckpt": "none.ckpt",
    "run in.xyz --config nothing": "the presets are",
    "run in.xyz --config bad.toml": "bad.toml: unknown setting 'fmx'; did you mean fmax?",
    "run in.xyz -o no/folder.xyz": "does not exist",
    "run in.xyz -o /proc/out.xyz": "cannot be written",
    "run in.xyz -o out.pdf": "must end in",
    "run in.xyz -o in.xyz --overwrite": "also uses this file",
    "run in.xyz --report in.xyz": "also uses this file",
    "run in.xyz --frobnicate": "--frobnicate",
    "status .": "folder",
    "status in.xyz": "not a complete output",
}


@pytest.mark.parametrize(("command", "cause"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_gets_one_clear_line_and_leaves_nothing(command, cause, relax):
    ase.io.write("in.xyz", conformers(1))
    Path("bad.xyz").write_text("2\n\nH 0 0 0\nH 0 0 one\n")
    Path("bad.toml").write_text("fmx = 0.1\n")
    done = relax(*command.split())
    (line,) = [line for line in done.stderr.splitlines() if line != "Starting torch"]
    assert (done.returncode, line.startswith("error: "), cause in line) == (2, True, True)
    assert sorted(os.listdir()) == ["bad.toml", "bad.xyz", "in.xyz"]


@pytest.mark.parametrize("name", ["nowhere:calc", "samples:nothing", "samples:copper"])
def test_a_calculator_that_cannot_be_had(name, relax):
    ase.io.write("in.xyz", conformers(1))
    done = relax("run", "in.xyz", "--calculator", name)
    assert (done.returncode, name in done.stderr.splitlines()[-1]) == (2, True)


def test_flags_win_over_a_config_whose_weights_lie_beside_it():
    Path("sub").mkdir()
    Path("sub/my.toml").write_text('fmax = 0.5\nmax-steps = 7\nweights = "w.ckpt"\nd3 = false\n')
    settings = Settings.layered(
        "sub/my.toml", {"fmax": 0.1, "max_steps": None, "memory_limit": "2GiB"}
    )
    wanted = Settings(
        fmax=0.1, max_steps=7, weights=Path("sub/w.ckpt"), d3=False, memory_limit=2**31
    )
    assert settings == wanted
    models = {name: Settings.layered(name, {}).model for name in presets()}
    assert {name: models[name] for name in ("offline", "orb-v3", "orbmol")} == {
        "offline": "7net-0",
        "orb-v3": "orb-v3",
        "orbmol": "orbmol-v2",
    }


def test_plan_estimates_and_writes_no_output(relax):
    ase.io.write("in.xyz", [*conformers(8), Atoms("Po")])
    done = relax("plan", "in.xyz", *ORB, "--max-atoms-per-pass", 20, "--report", "report.json")
    assert (done.returncode, "Estimated time" in done.stdout) == (0, True)
    assert (report()["scalers"]["passes"], report()["counts"]["rejected"]) == (3, 1)
    assert report()["estimate"]["seconds"] > 0
    assert sorted(os.listdir()) == ["in.xyz", "report.json"]


def test_the_python_interface_streams_the_same_results(relax):
    images = conformers(12)
    ase.io.write("in.xyz", images)
    relax("run", "in.xyz", *TOY, "--coordinates", "cartesian")
    before = [atoms.copy() for atoms in images]
    endless = autobatch.relax(
        cycle(images), calculator="samples:Springs", coordinates="cartesian", max_atoms_per_pass=50
    )
    assert_same_results(
        list(islice(endless, 12)), ase.io.read("in.relaxed.xyz", ":"), tolerance=1e-4
    )
    assert images == before
    with pytest.raises(autobatch.RelaxError, match="did you mean fmax"):
        autobatch.relax(images, f_max=0.1)
    with pytest.warns(UserWarning, match="rejected; it has multiplicity 3"):
        next(autobatch.relax([molecule("O2")], model="orb-v3", weights=SMALL_ORB, max_steps=0))
