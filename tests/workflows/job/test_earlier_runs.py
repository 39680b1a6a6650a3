"""What a command makes of the journal or the output that an earlier one left."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import ase.io
import pytest
from faulty import counted_springs
from resuming import COUNT, JOB, JOURNAL, OUTPUT, journalled, write_job
from samples import ROOT, conformers

from autobatch.core.errors import OutputError
from autobatch.engine import local
from autobatch.potentials import loading


@pytest.fixture(autouse=True)
def evaluated(monkeypatch):
    write_job()
    return counted_springs(monkeypatch)


def refuse(*_):
    raise OutputError("no space")


@pytest.fixture
def interrupted(relax, monkeypatch):
    """A journal with every record in it, and no output."""
    with monkeypatch.context() as patch:
        patch.setattr("autobatch.workflows.job.output.write_output", refuse)
        assert "the same command resumes" in relax(*JOB, "--max-steps", 1).stderr
    return [*JOB, "--max-steps", 1]


@pytest.fixture
def completed(relax):
    assert relax(*JOB, "--max-steps", 1).returncode == 3
    return [*JOB, "--max-steps", 1]


CHANGES = {
    "the input changed": lambda: ase.io.write("in.xyz", conformers(2)) or [],
    "the checkpoint changed": lambda: Path("w").write_text("tuned") and [],
    "--model changed": lambda: ["--no-d3"],
    "--fmax changed from 0.01 to 0.02": lambda: ["--fmax", 0.02],
    "--charge changed from unset to 2": lambda: ["--charge", 2],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("earlier", ["interrupted", "completed"])
def test_a_change_is_named_and_refused_unless_overwriting(earlier, change, relax, request):
    command = request.getfixturevalue(earlier)
    kept = JOURNAL if earlier == "interrupted" else OUTPUT
    before = kept.read_bytes()
    command = [*command, *CHANGES[change]()]
    refused = relax(*command)
    assert (refused.returncode, change in refused.stderr, kept.read_bytes()) == (2, True, before)
    done = relax(*command, "--overwrite")
    assert (done.returncode, "Resuming" in done.stderr) == (3, False)


def test_device_budget_and_report_are_no_change(interrupted, relax, evaluated):
    evaluated.clear()
    assert "interrupted" in relax("status", OUTPUT).stdout
    done = relax(
        *interrupted, "--device", "cpu", "--max-scaler", 9, "--report", "r.json", "--overwrite"
    )
    assert (done.returncode, evaluated) == (3, [])
    report = json.loads(Path("r.json").read_text())
    assert (report["resumed"], report["evaluations"]) == (COUNT, 2 * COUNT)


@pytest.mark.parametrize("name", ["out.xyz", "out.db"])
def test_a_complete_output_makes_the_command_a_no_op(name, relax, evaluated):
    command = [*JOB, "--max-steps", 0, "-o", name]
    assert relax(*command).returncode == 3
    before = Path(name).read_bytes()
    os.utime(name, (0, 0))
    evaluated.clear()
    statuses = [
        relax(*command, *more).returncode for more in ([], ["--overwrite"], ["--allow-partial"])
    ]
    assert (statuses, evaluated, Path(name).read_bytes()) == ([3, 3, 0], [], before)
    assert Path(name).stat().st_mtime >= Path("in.xyz").stat().st_mtime


def test_a_no_op_keeps_the_report_of_the_run_that_did_the_work(relax):
    for name in ("first.json", "first.json", "second.json"):
        relax(*JOB, "--max-steps", 0, "--report", name)
    first, second = (json.loads(Path(name).read_text()) for name in ("first.json", "second.json"))
    assert (bool(first["passes"]), second["up_to_date"]) == (True, True)
    assert first["evaluations"] == second["evaluations"] == COUNT


def test_a_command_that_cannot_start_overwrites_no_journal(interrupted, relax, monkeypatch):
    monkeypatch.setattr(local, "load", loading.load)
    assert relax("run", "in.xyz", "--calculator", "samples:typo", "--overwrite").returncode == 2
    assert len(journalled()) == COUNT


def test_an_edited_calculator_outdates_an_output_but_may_finish_a_journal(relax, monkeypatch):
    monkeypatch.setattr(local, "load", loading.load)
    command = ["run", "in.xyz", "--calculator", "edited:Springs", "--max-steps", 0]
    Path("edited.py").write_text("from samples import Springs")
    with monkeypatch.context() as patch:
        patch.setattr("autobatch.workflows.job.output.write_output", refuse)
        relax(*command)
    Path("edited.py").write_text("from samples import Springs  # mended")
    mended = relax(*command)
    assert (mended.returncode, "warning: the calculator's module" in mended.stderr) == (3, True)
    Path("edited.py").write_text("from samples import Springs  # other physics")
    edited = relax(*command)
    assert (edited.returncode, "module changed" in edited.stderr) == (2, True)


def test_a_journal_is_as_private_as_the_output_that_it_replaces(relax, monkeypatch):
    OUTPUT.touch(0o600)
    monkeypatch.setattr("autobatch.workflows.job.output.write_output", refuse)
    relax(*JOB, "--max-steps", 0, "--overwrite")
    assert JOURNAL.stat().st_mode & 0o777 == 0o600


def test_a_named_result_is_skipped_only_if_this_command_writes_it(relax):
    options = [*JOB[2:], "--max-steps", 0]
    relax("run", "in.xyz", *options)
    assert "Skipping" in relax("run", "in.xyz", OUTPUT, *options).stderr
    assert "Skipping" not in relax("run", "in.xyz", OUTPUT, "-o", "out/", *options).stderr
    assert sorted(os.listdir("out")) == ["in.relaxed.relaxed.xyz", "in.relaxed.xyz"]


def test_a_journal_left_beside_its_finished_output_goes(interrupted, relax):
    shutil.copy(JOURNAL, "copy")
    relax(*interrupted)
    shutil.move("copy", JOURNAL)
    assert (relax(*interrupted).returncode, JOURNAL.exists()) == (3, False)


def test_part_of_an_output_or_a_strangers_file_is_not_taken_for_the_result(completed, relax):
    for content in ("".join(OUTPUT.read_text().splitlines(keepends=True)[:5]), "my notes"):
        OUTPUT.write_text(content)
        done = relax(*completed)
        assert (done.returncode, "--overwrite" in done.stderr, OUTPUT.read_text()) == (
            2,
            True,
            content,
        )


def test_a_strangers_file_is_not_taken_for_a_journal(relax):
    JOURNAL.write_text("Dear diary, " * 100)
    assert "--overwrite" in relax(*JOB).stderr
    assert JOURNAL.read_text().startswith("Dear diary")


def test_newer_formats_are_refused(interrupted, relax):
    shutil.copy(JOURNAL, "copy")
    relax(*interrupted)
    OUTPUT.write_text(OUTPUT.read_text().replace("relax_job=1;", "relax_job=2;"))
    assert "format version 2" in relax(*interrupted).stderr
    OUTPUT.unlink()
    shutil.move("copy", JOURNAL)
    with closing(sqlite3.connect(JOURNAL)) as journal:
        journal.execute("PRAGMA user_version = 3")
    for command in (interrupted, ["status", OUTPUT]):
        done = relax(*command)
        assert (done.returncode, "format version 3" in done.stderr) == (2, True)


def test_files_of_format_1_still_open(relax, monkeypatch):
    """These files were written once and are never regenerated: users have such files."""
    shutil.copytree(
        ROOT / "tests" / "fixtures" / "format-1-without-checksums", ".", dirs_exist_ok=True
    )
    monkeypatch.setattr(local, "load", loading.load)
    command = ["run", "input.xyz", "--calculator", "frozen:calculator", "-o"]
    for output in ("complete.xyz", "complete.db"):
        done = relax(*command, output)
        assert (done.returncode, "up to date" in done.stderr) == (3, True)
    assert "Resuming: 3 finished" in relax(*command, "interrupted.xyz").stderr
    resumed, complete = (
        Path(name).read_text().splitlines() for name in ("interrupted.xyz", "complete.xyz")
    )
    assert (resumed[:-4], len(resumed)) == (complete[:-4], len(complete))
