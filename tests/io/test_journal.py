"""However a journal is damaged, no wrong record gets out, and the rest is redone."""

import random
import re
import shutil
import sqlite3
from contextlib import chdir, closing, suppress
from pathlib import Path

import ase.io
import numpy as np
import pytest
from faulty import install
from samples import ROOT, conformers, springs

from autobatch.core.errors import OutputError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.io.inputs import Input
from autobatch.io.journal import PAGE_SIZE, Journal, format_of
from autobatch.io.journal.keys import StudyKey
from autobatch.potentials.models import choose_model
from autobatch.workflows import status
from autobatch.workflows.job.checks import Preparation
from autobatch.workflows.job.output import Output

OUTPUT, JOURNAL = Path("out.xyz"), Path("out.xyz.journal")
RELEASED = ROOT / "tests" / "fixtures" / "format-1-without-checksums"
COUNT = 16


def result(structure):
    generator = np.random.default_rng(structure.index)
    if structure.index == 5:
        return Record(structure, Outcome(Status.REJECTED, "no"))
    move, forces = generator.normal(0, 0.001, (2, len(structure), 3))
    fmax = float(np.linalg.norm(forces, axis=1).max())
    outcome = Outcome(Status.CONVERGED, None, 9, structure.positions + move, -1.5, forces, fmax)
    return Record(structure, outcome)


def resume(overwrite=False, write=True, between=lambda: None):
    """The job without a potential. Returns its warnings and the indices that it worked on."""
    job = Provenance({"input": "abc", "model": "toy"})
    preparation = Preparation(choose_model(Settings()), Settings())
    output = Output(Input(Path("in.xyz")), OUTPUT, "out", job, preparation, overwrite)
    try:
        notices = output.inspect()
        records = list(map(result, output.pending()))
        output.add(records)
        between()
        if write:
            output.finish()
    finally:
        output.release()
    return [notice.text for notice in notices], [r.structure.index for r in records]


@pytest.fixture(scope="module")
def finished_job(tmp_path_factory):
    """A full journal of several pages, with one record overflowing, and the output's text."""
    images = conformers(COUNT)
    for atoms, length in zip(images, [2500] * 9 + [40_000] + [2500] * 6, strict=True):
        atoms.info["note"] = "x" * length
    with chdir(folder := tmp_path_factory.mktemp("job")):
        ase.io.write("in.xyz", images)
        resume()
        text = OUTPUT.read_text()
        OUTPUT.unlink()
        resume(write=False)
    return folder, text


@pytest.fixture
def undisturbed(finished_job):
    folder, text = finished_job
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    return text


def execute(script):
    with closing(sqlite3.connect(JOURNAL)) as database:
        database.executescript(script)


def as_released():
    """Move the rows into the tables of a journal that the first release wrote."""
    JOURNAL.rename("new")
    shutil.copy(RELEASED / "interrupted.xyz.journal", JOURNAL)
    execute("""
        ATTACH 'new' AS new; DELETE FROM main.job; DELETE FROM main.records;
        INSERT INTO main.job SELECT name, value FROM new.job WHERE name != 'records';
        INSERT INTO main.records SELECT
            position, status, evaluations, details, numbers, positions, forces FROM new.records;
    """)


def without_checksums(text):
    """A converted record has none, since its input's digest was not kept."""
    return re.sub(r" relax_checksum=\S+", "", text)


def overwrite(start, data):
    with JOURNAL.open("r+b") as file:
        file.seek(start)
        file.write(data)


def damaged(sound, seed):
    chance, data = random.Random(seed), bytearray(sound)
    page = chance.randrange(len(data) // PAGE_SIZE) * PAGE_SIZE
    # Headers and the cells at a page's end are little of the file, and matter most.
    offsets = chance.randrange(110), chance.randrange(12), PAGE_SIZE - chance.randrange(1, 500)
    start = page + chance.choice([*offsets, chance.randrange(PAGE_SIZE)])
    length = min(chance.choice([1, 8, 300, 4096, 40_000]), len(data) - start)
    match seed % 4:
        case 0:
            del data[start:]
        case 1:
            data[start : start + length] = bytes(length)
        case 2:
            data[start : start + length] = chance.randbytes(length)
        case 3:
            data[start] ^= 1 << chance.randrange(8)
    return bytes(data)


def after_damage(data, undisturbed):
    """Look in, export and resume. Returns what became of the job."""
    JOURNAL.write_bytes(data)
    with suppress(OutputError):
        assert status.status_of(OUTPUT).counts.total() == (COUNT if len(data) > 1 else 0)
    with suppress(OutputError):
        status.export_finished(OUTPUT, Path("export.xyz"), overwrite=True)
        assert Path("export.xyz").read_text() == undisturbed
    assert JOURNAL.read_bytes() == data
    try:
        warnings, redone = resume()
        assert len(warnings) == 1 or not redone or len(data) <= 1
        fate = "mended" if warnings else "unharmed"
    except OutputError as error:
        assert ("--overwrite" in str(error), JOURNAL.read_bytes()) == (True, data)
        resume(overwrite=True)
        fate = "refused"
    assert (OUTPUT.read_text(), JOURNAL.exists()) == (undisturbed, False)
    OUTPUT.unlink()
    return fate


def test_seeded_damage_never_changes_the_output(undisturbed):
    sound = JOURNAL.read_bytes()
    fates = {after_damage(damaged(sound, seed), undisturbed) for seed in range(48)}
    assert fates == {"mended", "unharmed", "refused"}


@pytest.mark.parametrize("page", [3, 5], ids=["index of facts", "index of records"])
def test_a_lost_index_costs_no_record(page, undisturbed):
    overwrite((page - 1) * PAGE_SIZE, bytes(PAGE_SIZE))
    (warning,), redone = resume()
    assert (f"kept: {COUNT}" in warning, redone, OUTPUT.read_text()) == (True, [], undisturbed)


def test_a_lost_page_of_records_costs_none_of_those_behind_it(undisturbed):
    start = JOURNAL.read_bytes().index(b'"m0"')
    overwrite(start - start % PAGE_SIZE, bytes(PAGE_SIZE))
    _, redone = resume()
    assert (0 in redone, max(redone) < 9, OUTPUT.read_text()) == (True, True, undisturbed)


@pytest.mark.parametrize(("released", "lost"), [(False, 1), (True, COUNT)])
def test_a_cut_of_300_bytes_costs_one_record_or_without_checksums_all(released, lost, undisturbed):
    if released:
        as_released()
    JOURNAL.write_bytes(JOURNAL.read_bytes()[:-300])
    (warning,), redone = resume()
    assert (f"kept: {COUNT - lost};" in warning, len(redone)) == (True, lost)
    assert OUTPUT.read_text() == undisturbed


UNREADABLE = [
    "status = 'convergee'",
    "details = substr(details, 2)",
    "details = replace(details, 'energy', 'enerfy')",
    "numbers = substr(numbers, 2)",
    "positions = substr(positions, 25)",
]
ONLY_BY_CHECKSUM = [
    "status = 'rejected'",
    "evaluations = 'many'",
    "details = replace(details, '-1.5', '-1.6')",
    "positions = zeroblob(length(positions))",
    "forces = (SELECT forces FROM records WHERE position = 7)",
    "forces = NULL",
    "position = 1000000000000",
    "digest = 'another'",
    "checksum = 0",
]


@pytest.mark.parametrize(
    ("change", "released"),
    [(change, False) for change in UNREADABLE + ONLY_BY_CHECKSUM]
    + [(change, True) for change in UNREADABLE],
)
def test_a_changed_record_alone_is_redone(change, released, undisturbed):
    if released:
        as_released()
    execute(f"UPDATE records SET {change} WHERE position = 2")
    with pytest.raises(OutputError, match="command again"):
        status.export_finished(OUTPUT, Path("export.xyz"), overwrite=False)
    assert not Path("export.xyz").exists()
    (warning,), redone = resume()
    assert ("kept: 15" in warning, redone) == (True, [2])
    assert without_checksums(OUTPUT.read_text()) == without_checksums(undisturbed)


def test_a_sound_released_journal_resumes_whole_and_is_converted(undisturbed):
    as_released()
    assert (resume(write=False), format_of(JOURNAL)) == (([], []), 2)
    assert (resume(), OUTPUT.read_text()) == (([], []), without_checksums(undisturbed))


def test_a_conversion_that_is_cut_short_leaves_the_journal_as_it_was(undisturbed, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    as_released()
    before = JOURNAL.read_bytes()
    monkeypatch.setattr(Journal, "discard_incomplete", interrupt)
    with pytest.raises(KeyboardInterrupt):
        resume()
    assert (JOURNAL.read_bytes(), list(Path().glob(".*"))) == (before, [])


def test_a_record_that_lost_its_checksum_does_not_pass_for_a_released_one(undisturbed):
    execute("ALTER TABLE records DROP COLUMN checksum")
    assert (len(resume()[1]), OUTPUT.read_text()) == (COUNT, undisturbed)


def test_damaged_metadata_is_not_exported_and_costs_no_record(undisturbed):
    execute("""UPDATE job SET value = '{"a":1}' WHERE name = 'metadata'""")
    with pytest.raises(OutputError, match="metadata"):
        status.export_finished(OUTPUT, Path("export.db"), overwrite=False)
    assert (resume()[1], OUTPUT.read_text()) == ([], undisturbed)


@pytest.mark.parametrize("released", [False, True])
def test_records_of_no_known_job_are_refused(released, undisturbed):
    if released:
        as_released()
    execute("DELETE FROM job WHERE name = 'job'")
    with pytest.raises(OutputError, match="--overwrite"):
        resume()
    assert len(resume(overwrite=True)[1]) == COUNT


def test_not_even_overwrite_clears_the_journal_of_a_newer_release(undisturbed):
    execute("PRAGMA user_version = 3")
    with pytest.raises(OutputError, match=r"upgrade relax$"):
        resume(overwrite=True)


@pytest.mark.parametrize("change", ["DELETE FROM records", "UPDATE records SET evaluations = 1"])
def test_damage_during_the_job_stops_the_final_write(change, undisturbed):
    with pytest.raises(OutputError, match="is damaged"):
        resume(between=lambda: execute(f"{change} WHERE position = 3"))
    assert not OUTPUT.exists()
    assert (resume()[1], OUTPUT.read_text()) == ([3], undisturbed)


def test_an_output_never_lacks_a_record(undisturbed):
    def discard():
        with closing(Journal(JOURNAL)) as journal:
            journal.discard([StudyKey(3, "")])

    with pytest.raises(OutputError, match=f"15 records, and the job has {COUNT}"):
        resume(between=discard)
    assert (OUTPUT.exists(), resume()[1]) == (False, [3])


def test_the_command_mends_what_broke_while_it_ran(relax, monkeypatch):
    install(springs, monkeypatch.setattr)
    ase.io.write("in.xyz", conformers(6))
    Path("w").write_text("weights")
    command = ["run", "in.xyz", "--weights", "w", "--scales-with", "n_atoms", "--max-scaler", 99]
    command += ["--max-steps", 0, "--allow-partial", "-o"]
    relax(*command, "calm.xyz")
    finish = Output.finish

    def break_and_finish(output):
        execute("UPDATE records SET positions = zeroblob(length(positions)) WHERE position = 4")
        finish(output)

    with monkeypatch.context() as patch:
        patch.setattr(Output, "finish", break_and_finish)
        for done in (relax(*command, OUTPUT), relax("status", OUTPUT)):
            assert (done.returncode, "is damaged" in done.stderr) == (2, True)
    done = relax(*command, OUTPUT)
    assert (done.returncode, done.stderr.count("was damaged")) == (0, 1)
    assert OUTPUT.read_text() == Path("calm.xyz").read_text()


def test_the_command_mends_a_cut_journal_of_the_first_release(relax):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    journal = Path("interrupted.xyz.journal")
    journal.write_bytes(journal.read_bytes()[:-300])
    done = relax("run", "input.xyz", "--calculator", "frozen:calculator", "-o", "interrupted.xyz")
    assert ("was damaged" in done.stderr, "Resuming" in done.stderr) == (True, False)
    resumed, complete = (ase.io.read(name, 0) for name in ("interrupted.xyz", "complete.xyz"))
    np.testing.assert_allclose(resumed.positions, complete.positions, atol=1e-3)
