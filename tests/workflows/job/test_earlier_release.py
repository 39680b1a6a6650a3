"""Outputs and journals from before minima, stated molecules and rotors became the defaults.

That release wrote the files, by the commands below. They are never regenerated.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import ase.io
import pytest
from chemistry import column
from samples import ROOT

from autobatch.core.errors import OutputError

XTB = "--model gfn2-xtb"
COMMANDS = {
    "small": f"run small.xyz {XTB}",
    "thermo": f"run thermo.xyz {XTB} --thermo",
    "ions": "run ions.xyz --model 7net-0 --no-d3",
    "solvated": f"run solvated.gjf {XTB}",
    "search": f"search molecules.csv {XTB} --max-evaluations 60",
    "scan": f"scan bonds.xyz {XTB} --along 1,2 --from 0.8 --to 1.0",
}
PROFILES = f"scan water.xyz {XTB} --along 1,2 --along 1,3 --from 0.8 --to 1.0"


@pytest.fixture
def job(relax):
    """Runs a command for its complete output, `done`, or its interrupted one, `cut`."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1-revision-1", ".", dirs_exist_ok=True)
    return lambda name, state, *more: relax(
        *COMMANDS[name].split(), "-o", f"{name}.{state}.xyz", *more
    )


def frames(name):
    return ase.io.read(f"{name}.xyz", ":")


def energies(name):
    return [frame.get_potential_energy() for frame in frames(name)]


def refuse(*_):
    raise OutputError("no space")


@pytest.mark.parametrize(
    ("name", "more"),
    [
        *((name, []) for name in COMMANDS),
        ("small", ["--no-ensure-minimum"]),
        ("ions", ["--ignore-charge"]),
        ("solvated", ["--no-solvent"]),
    ],
)
def test_a_complete_output_stays_up_to_date(job, name, more):
    before = Path(f"{name}.done.xyz").read_bytes()
    done = job(name, "done", *more)
    assert (done.returncode, Path(f"{name}.done.xyz").read_bytes()) == (0, before)
    assert "up to date" in done.stderr and "--overwrite checks" in done.stderr


def test_another_setting_is_still_another_job(job):
    done = job("small", "done", "--ensure-minimum")
    assert (done.returncode, "--ensure-minimum changed" in done.stderr) == (2, True)


def test_overwriting_checks_it_again_once_and_survives_an_interruption(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("autobatch.workflows.job.output.write_output", refuse)
        assert job("small", "done", "--overwrite").returncode == 2
    assert "up to date" in job("small", "done").stderr
    assert "Resuming: 5 finished" in job("small", "done", "--overwrite").stderr
    water, _, in_bohr, *_ = energies("small.done")
    assert in_bohr == pytest.approx(water, abs=1e-4)
    again = job("small", "done", "--overwrite").stderr
    assert ("up to date" in again, "earlier release" in again) == (True, False)


def test_a_journal_resumes_and_its_output_can_be_checked_again(job):
    done = job("small", "cut")
    assert (done.returncode, "--overwrite checks" in done.stderr) == (0, True)
    assert energies("small.cut")[3:] == pytest.approx(energies("small.done")[3:], abs=1e-6)
    assert "Resuming: " in done.stderr and "up to date" in job("small", "cut").stderr
    assert "up to date" not in job("small", "cut", "--overwrite").stderr


def test_a_resumed_output_has_one_convention_for_its_free_energies(job, relax):
    done = job("thermo", "cut")
    assert (done.returncode, "Resuming: 1 finished" in done.stderr) == (0, True)
    resumed, earlier = frames("thermo.cut"), frames("thermo.done")
    assert ["relax_rotors" in frame.info for frame in resumed] == [False, True, True]
    assert column(resumed, "gibbs")[0] == pytest.approx(column(earlier, "gibbs")[0], abs=1e-6)


def test_a_ranking_has_one_convention_for_its_free_energies(job, relax):
    assert relax("rank", "thermo.done.xyz", "--by", "gibbs", "-o", "alone.xyz").returncode == 0
    earlier = column(frames("thermo.done"), "gibbs")
    assert column(frames("alone"), "gibbs") == pytest.approx(earlier, abs=1e-6)
    job("thermo", "other", "--shard", "2/2")
    both = ("rank", "thermo.shard.xyz", "thermo.other.xyz", "-o", "both.xyz")
    refused = relax(*both, "--by", "gibbs")
    assert (refused.returncode, "they are rotors" in refused.stderr) == (2, True)
    assert "are not written" in relax(*both).stderr
    written = {frame.info["name"]: "relax_gibbs" in frame.info for frame in frames("both")}
    assert written == {"water": True, "ethane": False, "methanol": True}


def test_shards_of_two_conventions_are_not_merged(job, relax):
    assert job("thermo", "other", "--shard", "2/2").returncode == 0
    merge = ("merge", "thermo.shard.xyz", "thermo.other.xyz", "-o", "whole.xyz")
    refused = relax(*merge)
    assert (refused.returncode, Path("whole.xyz").exists()) == (2, False)
    assert "thermo.shard.xyz has free energies of an earlier release" in refused.stderr
    assert job("thermo", "shard", "--shard", "1/2", "--overwrite").returncode == 0
    assert relax(*merge).returncode == 0
    assert relax(*merge[:-1], "thermo.done.xyz").returncode == 2
    assert relax(*merge[:-1], "thermo.done.xyz", "--overwrite").returncode == 0
    assert "relax_rotors" in frames("thermo.done")[1].info


@pytest.mark.parametrize(
    ("name", "option", "statuses", "kept"),
    [
        ("ions", "--ignore-charge", ["converged", "rejected", "converged"], 2),
        ("solvated", "--no-solvent", ["rejected", "converged"], 1),
    ],
)
def test_what_is_rejected_today_is_kept_only_by_the_option(job, name, option, statuses, kept):
    shutil.copy(f"{name}.cut.xyz.journal", f"{name}.asked.xyz.journal")
    assert job(name, "cut").returncode == 3
    assert column(frames(f"{name}.cut"), "status") == statuses
    asked = job(name, "asked", option)
    assert (asked.returncode, f"Resuming: {kept} finished" in asked.stderr) == (0, True)


def test_shards_of_two_revisions_are_not_merged(job, relax):
    for number in (1, 2):
        job("small", number, "--shard", f"{number}/2")
    first = Path("small.1.xyz")
    first.write_text(first.read_text().replace(";revision:2", ""))
    refused = relax("merge", first, "small.2.xyz", "-o", "whole.xyz")
    assert "the release that made small.1.xyz may have read" in " ".join(refused.stderr.split())
    assert (refused.returncode, Path("whole.xyz").exists()) == (2, False)


@pytest.mark.parametrize(
    ("revision", "name", "command", "finished"),
    [
        (1, "profiles", PROFILES, 3),
        (2, "profiles", PROFILES, 3),
        (2, "search", COMMANDS["search"], 2),
        (2, "small", COMMANDS["small"], 2),
    ],
)
def test_all_finished_work_is_shown_and_kept(relax, revision, name, command, finished):
    folder = ROOT / "tests" / "fixtures" / f"format-1-revision-{revision}"
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    output, journal = f"{name}.cut.xyz", Path(f"{name}.cut.xyz.journal")
    with closing(sqlite3.connect(journal)) as database:
        query = "SELECT details ->> 'energy' FROM records WHERE position % (1 << 24) < 1 << 20"
        stored = [energy for (energy,) in database.execute(query)]
    before = journal.read_bytes()
    assert relax("status", output, "--export", "so-far.xyz").returncode == 0
    assert (energies("so-far"), len(stored), journal.read_bytes()) == (stored, finished, before)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autobatch.workflows.job.run.start_engine", refuse)
        relax(*command.split(), "-o", output)
    assert relax("status", output, "--export", "converted.xyz").returncode == 0
    assert (energies("converted"), journal.read_bytes() == before) == (stored, False)
    assert relax(*command.split(), "-o", output).returncode == 0
    assert set(stored) <= set(energies(f"{name}.cut"))


def test_a_search_keeps_only_the_molecules_that_are_read_as_they_were(job, monkeypatch):
    """Oxygen was a singlet, and the row `#12a` was dropped, which moved ammonia into its place."""
    with monkeypatch.context() as patch:
        patch.setattr("autobatch.workflows.job.output.write_output", refuse)
        assert "3 of its 4 records are redone" in job("search", "cut").stderr
    done = job("search", "cut")
    assert (done.returncode, "redone" in done.stderr) == (0, False)
    found = [
        (f.info["name"], f.get_chemical_formula(), f.info["spin"]) for f in frames("search.cut")
    ]
    assert found == [
        ("water", "H2O", 1),
        ("oxygen", "O2", 3),
        ("#12a", "HF", 1),
        ("ammonia", "H3N", 1),
        ("methanol", "CH4O", 1),
    ]


def test_a_scan_keeps_its_finished_profiles(job):
    done = job("scan", "cut")
    assert (done.returncode, "2 of its 5 records are redone" in done.stderr) == (0, True)
    assert "since they are unfinished work or" in done.stderr
    assert energies("scan.cut") == pytest.approx(energies("scan.done"), abs=1e-4)
