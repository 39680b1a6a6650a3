"""The host's work during a card's evaluation, and outputs that are written as the job goes."""

from pathlib import Path

import ase.io
import pytest
from faulty import install
from resuming import COUNT, JOB, JOURNAL, OUTPUT, journalled, write_job
from samples import assert_same_results, springs
from shaking import Shaking, run_method

from autobatch.engine import local
from autobatch.io.formats.xyz.file import XyzFile
from autobatch.optimize import Optimizer
from autobatch.workflows.job import output

_in_turn = []


@pytest.fixture
def in_turn(relax, monkeypatch):
    """The results without any overlap. From then on, jobs overlap."""
    write_job()
    install(springs, monkeypatch.setattr)
    if not _in_turn:
        relax(*JOB, "-o", "plain.xyz")
        _in_turn.extend(ase.io.read("plain.xyz", ":"))
    monkeypatch.setattr(local, "evaluates_unattended", lambda *_: True)
    monkeypatch.setattr(output, "WRITE_AHEAD_FROM", 5)
    return _in_turn


def drafts():
    return list(Path().glob(".*.partial"))


def logging(monkeypatch, owner, name, log):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: log.append(name) or method(*given))


def test_host_work_lies_between_an_evaluation_and_its_step(relax, in_turn, monkeypatch):
    log = []
    install(lambda batch, rough: log.append("evaluate") or springs(batch), monkeypatch.setattr)
    for name in ("step", "prepare"):
        logging(monkeypatch, Optimizer, name, log)
    for name in ("add", "write_ahead"):
        logging(monkeypatch, output.Output, name, log)
    assert relax(*JOB).returncode == 0
    assert_same_results(ase.io.read(OUTPUT, ":"), in_turn)
    turns = " ".join(log).split(" step ")
    assert turns.count("evaluate add write_ahead prepare") > COUNT / 4
    assert all("evaluate prepare" in turn or "write_ahead prepare" in turn for turn in turns[:-1])


@pytest.mark.parametrize("suffix", ["xyz.gz", "db"])
def test_an_output_written_ahead_is_the_one_written_at_the_end(suffix, relax, in_turn):
    assert relax(*JOB, "-o", f"ahead.{suffix}").returncode == 0
    assert "up to date" in relax(*JOB, "-o", f"ahead.{suffix}").stderr.lower()
    assert not drafts() and not list(Path().glob("*.journal"))
    found = [atoms.get_potential_energy() for atoms in ase.io.read(f"ahead.{suffix}", ":")]
    assert found == pytest.approx([atoms.get_potential_energy() for atoms in in_turn])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), RuntimeError("CUDA error: Xid 79")])
def test_results_that_wait_for_the_next_evaluation_survive_its_failure(
    error, relax, in_turn, monkeypatch
):
    finished, step = [], Optimizer.step

    def counting(*given):
        finished.extend(leaving := step(*given))
        return leaving

    def dying(batch, rough=False):
        if len(finished) >= COUNT // 2:
            raise error
        return springs(batch)

    monkeypatch.setattr(Optimizer, "step", counting)
    install(dying, monkeypatch.setattr)
    assert relax(*JOB).returncode in (2, 130)
    assert journalled() == {ticket for ticket, _ in finished}
    assert not drafts() and not OUTPUT.exists()
    install(springs, monkeypatch.setattr)
    assert relax(*JOB).returncode == 0
    assert_same_results(ase.io.read(OUTPUT, ":"), in_turn)


def test_a_draft_that_is_deleted_is_written_again(relax, in_turn, monkeypatch):
    deleted = []

    def tidying(batch, rough=False):
        deleted.extend(path.unlink() for path in drafts())
        return springs(batch)

    install(tidying, monkeypatch.setattr)
    assert relax(*JOB).returncode == 0 and deleted
    assert_same_results(ase.io.read(OUTPUT, ":"), in_turn)


def test_a_full_disk_stops_the_writing_and_not_the_work(relax, in_turn, monkeypatch):
    def full(file, records, *_):
        next(records)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(XyzFile, "write", full)
    done = relax(*JOB)
    assert done.returncode == 2 and "No space left" in done.stderr and JOURNAL.name in done.stderr
    assert len(journalled()) == COUNT and not drafts()


def test_a_source_that_waits_for_results_gets_them(monkeypatch):
    expected = run_method(Shaking(), "plain.xyz")[1]
    monkeypatch.setattr(local, "evaluates_unattended", lambda *_: True)
    assert_same_results(run_method(Shaking(), "overlapped.xyz")[1], expected)
