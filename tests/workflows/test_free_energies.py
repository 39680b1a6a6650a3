"""`relax run --thermo` and `relax rank --by gibbs`, from files to files."""

import csv
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from chemistry import JOB, column, embedded, result, saved, twisted
from samples import rattled
from scipy.spatial.transform import Rotation

import autobatch
from autobatch.ensemble.thermochemistry import add_free_energies
from autobatch.io.outputs import read_results

XTB = ("--model", "gfn2-xtb")
KCAL = units.kcal / units.mol
KEYS = [f"relax_{name}" for name in ("gibbs", "enthalpy", "entropy", "zpe", "symmetry_number")]


def small_molecules(*more):
    heavy_water = molecule("H2O")
    heavy_water.set_masses([15.999, 2.014, 1.008])
    ase.io.write("in.xyz", [Atoms("Ar"), molecule("N2"), molecule("H2O"), heavy_water, *more])
    return "in.xyz"


def rows_of(name):
    with Path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def butane(degrees, kcal, softest=120.0):
    record = result(twisted(embedded("CCCC"), range(4), degrees), kcal, f"{JOB};thermo:True")
    record.outcome.keys["relax_frequencies"] = np.array([softest, *np.linspace(200, 3000, 35)])
    add_free_energies([record], 298.15)
    return record


def test_every_format_can_be_ranked_at_another_temperature(relax):
    run = ("run", small_molecules(molecule("CH3COCH3")), *XTB, "--thermo")
    assert relax(*run, "-o", "cold.xyz").returncode == 0
    assert relax(*run, "--temperature", 500, "-o", "hot.xyz", "--summary", "s.csv").returncode == 0
    for suffix in ("xyz", "sdf", "db", "json", "traj"):
        assert_ranked_as_if_hot(relax, suffix)


def assert_ranked_as_if_hot(relax, suffix):
    cold = saved(f"again.{suffix}", read_results(Path("cold.xyz")))
    done = relax("rank", cold, "--by", "gibbs", "--temperature", 500, "-o", f"r.{suffix}")
    assert done.returncode == 0, done.stderr
    ranked = [record.outcome.keys for record in read_results(Path(f"r.{suffix}"))]
    assert [len(keys["relax_frequencies"]) for keys in ranked] == [0, 1, 3, 3, 24]
    assert [len(ranked[-1][key]) for key in ("relax_rotors", "relax_rotor_shares")] == [10, 24]
    assert [keys["relax_symmetry_number"] for keys in ranked] == [1, 2, 2, 1, 2]
    for keys, hot, row in zip(ranked, ase.io.read("hot.xyz", ":"), rows_of("s.csv"), strict=True):
        expected = pytest.approx([hot.info[key] for key in KEYS], abs=2e-5)
        assert [keys[key] for key in KEYS] == expected
        assert [float(row[key]) for key in KEYS] == expected
        for name in ("relax_frequencies", "relax_rotors", "relax_rotor_shares"):
            assert list(map(float, row[name].split())) == [*keys.get(name, ())]
        assert keys["relax_temperature"] == hot.info["relax_temperature"] == 500


def test_rotated_copies_agree_on_a_float32_network(aimnet2):
    copies = [rattled(molecule("CH3COCH3"), seed, 0.02) for seed in range(2)]
    copies[1].positions = Rotation.random(rng=1).apply(copies[1].positions)
    first, second = autobatch.relax(copies, "aimnet2", weights=aimnet2[-1], thermo=True)
    assert first.info["relax_gibbs"] == pytest.approx(second.info["relax_gibbs"], abs=0.02 * KCAL)


def test_a_later_job_drops_what_no_longer_holds(relax):
    relax("run", small_molecules(), *XTB, "--thermo", "-o", "first.db")
    assert relax("run", "first.db", *XTB, "-o", "second.xyz").returncode == 0
    assert not {"relax_frequencies", *KEYS} & ase.io.read("second.xyz").info.keys()
    done = relax("rank", "first.db", "second.xyz", "--by", "gibbs")
    assert done.returncode == 2
    assert "second.xyz" in done.stderr and "--thermo" in done.stderr


def test_a_constrained_molecule_has_frequencies_and_no_free_energy(relax):
    molecule("H2O").write("in.xyz")
    assert (
        relax("run", "in.xyz", *XTB, "--thermo", "--freeze", "1,2", "-o", "r.xyz").returncode == 0
    )
    info = ase.io.read("r.xyz").info
    assert (len(info["relax_frequencies"]), set(KEYS) & info.keys()) == (2, set())
    done = relax("rank", "r.xyz", "--by", "gibbs")
    assert done.returncode == 2
    assert "constrained" in done.stderr and "--thermo" in done.stderr


def test_frequencies_that_could_not_be_had_are_a_failure():
    record = result("CO", flags=("curvature_unknown",))
    add_free_energies([record], 298.15)
    assert (record.outcome.status, "relax_gibbs" in record.outcome.keys) == ("failed", False)


def test_a_structure_past_the_limit_is_refused_with_the_remedy():
    lattice = Atoms("He1001", 3.0 * np.argwhere(np.ones((7, 11, 13))))
    with pytest.warns(match="rejected"):
        [refused] = autobatch.relax([lattice], "gfn2-xtb", thermo=True)
    assert refused.info["relax_status"] == "rejected"
    assert "up to 1,000; cut out" in refused.info["relax_reason"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--temperature", 300], "add --thermo"),
        (["--thermo", "--temperature", -5], "a positive number"),
        (["--thermo", "--single-point"], "--max-steps 0"),
    ],
)
def test_options_that_make_no_sense_are_refused(relax, options, remedy):
    done = relax("run", small_molecules(), *XTB, *options)
    assert (done.returncode, remedy in done.stderr) == (2, True)


def test_symmetry_counts_once(ranked):
    """With equal energies and frequencies, butane's three wells are equally full."""
    anti, gauche = butane(180, 0), butane(65, 0)
    frames = ranked([anti, gauche], "--by", "gibbs")
    assert column(frames, "symmetry_number") == [2, 2]
    by_index = {frame.info["relax_index"]: frame.info for frame in frames}
    assert [by_index[k]["relax_degeneracy"] for k in (0, 1)] == [1, 2]
    inertia = [
        Atoms(r.structure.numbers, r.positions).get_moments_of_inertia() for r in (anti, gauche)
    ]
    expected = 2 * np.sqrt(inertia[1].prod() / inertia[0].prod())
    assert by_index[1]["relax_weight"] / by_index[0]["relax_weight"] == pytest.approx(expected)


def test_entropy_changes_the_order_and_the_group_gets_its_sums(ranked, relax):
    records = [butane(180, 0), butane(65, 0.3, softest=20), butane(-65, 0.3, softest=20)]
    frames = ranked(records, "--by", "gibbs", "--temperature", 400, "--summary", "s.csv")
    assert (column(frames, "index"), column(frames, "copies")) == ([1, 0], [2, 1])
    gibbs, kt = np.array(column(frames, "gibbs")), units.kB * 400
    assert column(frames, "relative_energy") == pytest.approx((gibbs - gibbs[0]) / KCAL, abs=1e-6)
    wells = np.exp(-(gibbs[[0, 0, 1]] - gibbs[0]) / kt)
    shares, total = wells / wells.sum(), gibbs[0] - kt * np.log(wells.sum())
    entropy = -units.kB * shares @ np.log(shares)
    assert column(frames, "ensemble_gibbs") == pytest.approx([total] * 2, abs=1e-9)
    assert column(frames, "conformational_entropy") == pytest.approx([entropy] * 2)
    assert float(rows_of("s.csv")[0]["relax_ensemble_gibbs"]) == pytest.approx(total, abs=1e-9)
    assert relax("report", "ranked.xyz").returncode == 0
    for text in (ranked.done.stdout, Path("report.html").read_text()):
        assert f"{total:.4f}" in text and f"{1000 * entropy / KCAL:.2f}" in text

    assert relax("rank", "ranked.xyz", "-o", "again.xyz").returncode == 0
    again = ase.io.read("again.xyz", ":")
    assert (column(again, "index"), column(again, "ensemble_gibbs")) == ([0, 1], [None] * 2)


@pytest.mark.parametrize("frequencies", ["lost", np.ones(7), np.full(36, np.nan)])
def test_damaged_frequencies_are_named(relax, frequencies):
    record = butane(180, 0)
    record.outcome.keys["relax_frequencies"] = frequencies
    done = relax("rank", saved("r.xyz", [record]), "--by", "gibbs")
    assert (done.returncode, "damaged" in done.stderr) == (2, True)
