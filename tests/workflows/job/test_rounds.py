"""Studies make their starts from earlier results, and go through the same job as a file."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import ase.io
import psutil
import pytest
from ase import Atoms
from samples import assert_same_results, rattled
from shaking import ROUNDS, WIDTH, Shaken, Shaking, run_method

from autobatch.core.errors import RelaxError
from autobatch.core.events import Waiting
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.start import Goal, Start
from autobatch.core.structures import FixedInternal, water
from autobatch.core.study import run_rounds
from autobatch.io.outputs import read_results
from autobatch.workflows.job.shards import Shard

FIVE = ("H2O", "NH3", "CH4", "CO", "N2")


def keys(results, name):
    return [atoms.info.get(f"relax_{name}") for atoms in results]


def test_a_study_waits_for_its_results_and_resumes_like_a_file(relax):
    report, whole = run_method(Shaking(), "whole.xyz")
    assert report["counts"]["converged"] == ROUNDS * WIDTH
    assert [a.get_chemical_formula() for a in whole] == ["H2O"] * ROUNDS + ["H3N"] * ROUNDS
    assert keys(whole, "index") == list(range(ROUNDS * WIDTH))
    assert keys(whole, "group") == [1] * ROUNDS + [2] * ROUNDS
    assert min(keys(whole, "evaluations")) > 1

    with pytest.raises(KeyboardInterrupt):
        run_method(Shaking(break_after=2), "cut.xyz")
    assert "interrupted" in relax("status", "cut.xyz").stdout
    report, resumed = run_method(Shaking(), "cut.xyz")
    assert report["resumed"] >= 2
    assert_same_results(resumed, whole)
    assert run_method(Shaking(), "cut.xyz")[0]["up_to_date"]


@pytest.mark.parametrize(("stretch", "starts"), [(1.03, 1), (1.05, ROUNDS)])
def test_a_resume_relaxes_only_the_starts_that_its_journal_lacks(monkeypatch, stretch, starts):
    """The results of other starts, such as another release would make, are not theirs."""
    with pytest.raises(KeyboardInterrupt):
        run_method(Shaking(break_after=ROUNDS - 1), "cut.xyz", molecules=[rattled("H2O")])
    monkeypatch.setattr("shaking.STRETCH", stretch)
    report, resumed = run_method(Shaking(), "cut.xyz")
    assert report["atoms"] == 3 * starts
    assert_same_results(resumed, run_method(Shaking(), "whole.xyz")[1])


def test_a_study_runs_in_memory_on_any_function():
    def unmoved(starts):
        return [Record(start.structure, Outcome(Status.CONVERGED)) for start in starts]

    *_, last = run_rounds(Shaken(water(), None).rounds(), unmoved)
    assert last.positions == pytest.approx(1.03**ROUNDS * water().positions)


class Survey(Shaken):
    """It calls another study, and then wants three things of that one's last result at once."""

    def rounds(self):
        *_, last = yield from super().rounds()
        assert (yield []) == []
        relaxed = replace(last.structure, positions=last.positions)
        held = (FixedInternal((0, 1), 1.2),)
        return (
            yield [
                Start(relaxed, Goal.SINGLE_POINT),
                Start(relaxed, Goal.HESSIAN),
                Start(relaxed, held=held),
            ]
        )


def test_a_study_calls_another_and_each_start_gets_what_it_asks_for(monkeypatch):
    monkeypatch.setattr("shaking.Shaken", Survey)
    report, results = run_method(Shaking(), "out.xyz", molecules=[rattled("H2O")])
    assert keys(results, "status") == ["evaluated", "converged", "converged"]
    assert [gibbs is not None for gibbs in keys(results, "gibbs")] == [False, True, False]
    assert results[0].get_potential_energy() == pytest.approx(
        results[1].get_potential_energy(), 1e-4
    )
    assert results[2].get_distance(0, 1) == pytest.approx(1.2, abs=1e-3)
    written = read_results(Path("out.xyz"))
    assert [bool(structure.constraints) for structure, _ in written] == [False, False, True]
    passes = {each["name"]: [part["name"] for part in each["parts"]] for each in report["passes"]}
    assert "load" in passes and "thermochemistry" in passes["relax"]


def test_a_killed_process_of_the_pool_stops_the_job_and_loses_nothing(monkeypatch):
    def kill_the_pool(event):
        if isinstance(event, Waiting) and "1 done" in event.text:
            for child in psutil.Process().children():
                if child.status() != "zombie" and "study_pool" in child.cmdline()[-1]:
                    child.kill()

    molecules = [rattled("H2O"), rattled("NH3")]
    molecules[1].info["name"] = "slow"
    with monkeypatch.context() as patch, pytest.raises(RelaxError, match="same command resumes"):
        patch.setattr(Shaking, "pool_from", 2)
        run_method(Shaking(), "out.xyz", molecules=molecules, watch=kill_the_pool)
    Path("go").touch()
    report, results = run_method(Shaking(), "out.xyz")
    assert report["atoms"] == 4 * ROUNDS and keys(results, "status") == ["converged"] * 2 * ROUNDS


def test_a_structure_that_cannot_be_studied_costs_only_itself(relax):
    faulty = rattled("CH4")
    faulty.info["name"] = "faulty"
    _, results = run_method(Shaking(), "out.xyz", molecules=[Atoms("H"), faulty, rattled("H2O")])
    assert keys(results, "status") == ["rejected", "failed", *["converged"] * ROUNDS]
    assert "nothing to stretch" in results[0].info["relax_reason"]
    assert "ZeroDivisionError" in results[1].info["relax_reason"]


def test_shards_merge_into_what_one_job_with_other_processes_writes(relax, monkeypatch):
    molecules = [rattled(name) for name in FIVE]
    for number in (1, 2):
        run_method(Shaking(), f"{number}.xyz", molecules=molecules, shard=Shard(number, 2))
    assert relax("merge", "2.xyz", "1.xyz", "-o", "merged.xyz").returncode == 0
    monkeypatch.setattr(Shaking, "pool_from", 1)
    _, whole = run_method(Shaking(), "whole.xyz")
    assert_same_results(merged := ase.io.read("merged.xyz", ":"), whole)
    for name in ("index", "group", "parent", "job"):
        assert keys(merged, name) == keys(whole, name)


def test_a_slow_study_is_named_and_holds_up_no_other_even_on_one_core(monkeypatch):
    def release_the_slow_one(event):
        if isinstance(event, Waiting) and event.text.endswith("2 done, preparing starts for slow"):
            Path("go").touch()

    monkeypatch.setattr(Shaking, "pool_from", 2)
    monkeypatch.setattr("autobatch.workflows.job.study_pool.usable_cores", lambda: 1)
    monkeypatch.setattr("autobatch.workflows.job.rounds.SLOW", 0.1)
    molecules = [rattled(name) for name in FIVE[:3]]
    molecules[0].info["name"] = "slow"
    _, results = run_method(Shaking(), "out.xyz", molecules=molecules, watch=release_the_slow_one)
    assert keys(results, "parent") == [0] * ROUNDS + [1] * ROUNDS + [2] * ROUNDS


def test_results_that_lost_a_record_are_made_again(relax, monkeypatch):
    _, whole = run_method(Shaking(), "whole.xyz")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("autobatch.workflows.job.output.write_output", interrupt)
        run_method(Shaking(), "cut.xyz")
    assert relax("status", "cut.xyz", "--export", "so-far.xyz").returncode == 0
    assert_same_results(ase.io.read("so-far.xyz", ":"), whole)
    with closing(sqlite3.connect("cut.xyz.journal")) as database:
        assert database.execute("SELECT count(*) FROM records").fetchone() == (ROUNDS * WIDTH,)
        database.executescript("DELETE FROM records WHERE position = 0 AND start = 1")
    assert_same_results(run_method(Shaking(), "cut.xyz")[1], whole)


def interrupt(*_):
    raise KeyboardInterrupt
