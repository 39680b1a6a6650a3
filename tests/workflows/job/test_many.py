"""Several inputs in one job, and one input in several."""

import json
import os
import re
import shutil
from pathlib import Path

import ase.db
import ase.io
import pytest
from faulty import counted_springs, install
from folders import FILES, IMAGES, TOY, assert_as_if_alone, listed, write_folder
from samples import assert_same_results, conformers, springs, structures

from autobatch.workflows.job import run
from autobatch.workflows.job.shards import Shard, expected_cost


@pytest.fixture(autouse=True)
def evaluated(monkeypatch):
    write_folder()
    return counted_springs(monkeypatch)


def test_a_folder_shares_batches_and_gets_an_output_for_each_input(relax, evaluated):
    Path("in/README.md").write_text("# notes")
    done = relax("run", "in", "-o", "out/new", "--report", "r.json", *TOY)
    assert (done.returncode, done.stderr.count("Starting torch")) == (0, 1)
    assert "README.md" in done.stderr
    assert evaluated[0] > len(FILES["a.xyz"] + FILES["b.xyz"])
    report = json.loads(Path("r.json").read_text())
    assert (report["structures"], report["output"]) == (14, "out/new")
    assert [each["structures"] for each in report["outputs"]] == [1, 5, 2, 6]
    assert relax("status", "out/new").stdout.count(": complete") == 4
    assert_as_if_alone(relax, "out/new")


def test_the_same_pattern_again_skips_outputs_and_does_only_what_is_new(relax, evaluated):
    assert relax("run", *sorted(Path("in").glob("*.xyz")), *TOY).returncode == 0
    evaluated.clear()
    again = relax("run", *sorted(Path("in").glob("*.xyz")), *TOY)
    assert (again.returncode, evaluated, "up to date" in again.stderr) == (0, [], True)
    assert "Skipping what relax wrote earlier: in/a.relaxed.xyz" in again.stderr
    assert relax("run", "in", *TOY).returncode == 0
    assert (max(evaluated), len(listed("in"))) == (2, 8)
    only_outputs = relax("run", *Path("in").glob("*.relaxed.*"), "-o", "more", *TOY)
    assert (only_outputs.returncode, len(listed("more"))) == (0, 4)


def test_results_pooled_with_new_structures_are_an_input(relax):
    relax("run", "in/a.xyz", "-o", "done.xyz", *TOY)
    Path("pool.xyz").write_text(Path("done.xyz").read_text() + Path("in/a.xyz").read_text())
    Path("out").mkdir()
    assert relax("run", "done.xyz", "pool.xyz", "out", "-o", "out", *TOY).returncode == 0
    assert listed("out") == ["done.relaxed.xyz", "pool.relaxed.xyz"]


@pytest.mark.parametrize("result", ["done.xyz", "old/b.relaxed.xyz", "old/"])
def test_a_result_that_is_named_beside_fresh_inputs_is_relaxed(result, relax):
    relax("run", "in/a.xyz", "-o", "old/", *TOY)
    os.rename("old/a.relaxed.xyz", "old/b.relaxed.xyz" if result == "old/" else result)  # noqa: PTH104
    done = relax("run", result, "in/b.xyz", "-o", "out", *TOY)
    assert (done.returncode, len(listed("out")), "Skipping" in done.stderr) == (0, 2, False)


def test_a_folder_hides_its_outputs_unless_they_are_named_too(relax):
    relax("run", "in/a.xyz", "-o", "in/done.xyz", *TOY)
    assert "wrote earlier: in/done.xyz" in relax("run", "in", "-o", "out", *TOY).stderr
    assert len(listed("out")) == len(FILES)
    assert relax("run", "in", "in/done.xyz", "-o", "out", *TOY).returncode == 0
    assert "done.relaxed.xyz" in listed("out")


def test_a_changed_input_in_a_folder_is_the_only_one_redone(relax, evaluated):
    relax("run", "in", "-o", "out", *TOY)
    moved = [atoms.copy() for atoms in IMAGES[:2]]
    for atoms in moved:
        atoms.translate([1, 0, 0])
    ase.io.write("in/b.xyz", moved)
    refused = relax("run", "in", "-o", "out", "-q", *TOY)
    assert refused.returncode == 2
    assert "--overwrite redoes only that file, in/b.xyz" in refused.stderr
    evaluated.clear()
    assert relax("run", "in", "-o", "out", "--overwrite", *TOY).returncode == 0
    assert evaluated == [2, 2, 2]


def test_rank_and_report_take_the_folder_that_run_made(relax):
    relax("run", "in", "-o", "out", "--summary", "out/all.csv", "--single-point", *TOY[:6])
    one_by_one = relax("rank", *sorted(Path("out").glob("*.relaxed.*")), "--keep", "all")
    for _ in range(2):  # the second time, the folder holds a ranking too
        whole = relax("rank", "out", "-o", "out/ranked.xyz", "--overwrite", "--keep", "all")
        assert (whole.returncode, whole.stdout) == (0, one_by_one.stdout)
    assert "14 structures" in whole.stdout
    Path("out/e.relaxed.xyz.journal").touch()
    Path("out/f.relaxed.xyz").write_text("garbled")
    page = relax("report", "out", "-q")
    assert (page.returncode, "14 structures" in Path("report.html").read_text()) == (0, True)
    assert "may be missing: out/e.relaxed.xyz, out/f.relaxed.xyz" in page.stderr
    assert "holds no results" in relax("rank", "in", "-o", "none.xyz").stderr


def test_new_structures_in_the_output_folder_are_relaxed_when_it_is_named(relax):
    ase.io.write("extra.xyz", IMAGES[:1])
    for _ in range(2):
        assert relax("run", "extra.xyz", "in", "-o", "in", *TOY).returncode == 0
        assert len(list(Path("in").glob("*.relaxed.*"))) == len(FILES) + 1


def test_shards_that_share_an_output_do_not_replace_each_other(relax):
    command = ["run", "in/b.xyz", "-o", "out.xyz", "--overwrite", *TOY, "--shard"]
    first, second = relax(*command, "1/2"), relax(*command, "2/2")
    assert (first.returncode, second.returncode, "its own -o" in second.stderr) == (0, 2, True)


def test_equal_stems_do_not_collide(relax):
    names = {"p/x.xyz": 1, "q/x.xyz": 2, "q/x.log": 3, "q/x.db": 4, "q/y.xyz": 5}
    for name, count in names.items():
        Path(name).parent.mkdir(exist_ok=True)
        ase.io.write(name, IMAGES[:count], "db" if name.endswith("db") else "extxyz")
    relax("run", *names, "q/../q/y.xyz", "-o", "out", *TOY)
    assert {name: len(ase.io.read(f"out/{name}", ":")) for name in listed("out")} == {
        "p-x.relaxed.xyz": 1,
        "x.xyz.relaxed.xyz": 2,
        "x.log.relaxed.xyz": 3,
        "x.relaxed.db": 4,
        "y.relaxed.xyz": 5,
    }


def test_a_pattern_that_matches_one_file_still_writes_into_the_folder(relax):
    assert relax("run", "in/a.xyz", "-o", "out/", *TOY).returncode == 0
    assert listed("out") == ["a.relaxed.xyz"]


def test_an_output_that_another_run_made_meanwhile_stops_the_job(relax, monkeypatch):
    relax("run", "in/d.xyz", "-o", "theirs.xyz", *TOY)
    monkeypatch.setattr(run, "LOCKED_THROUGHOUT", 0)

    def potential(batch, rough=False):
        shutil.copy("theirs.xyz", "out/d.relaxed.xyz")
        return springs(batch)

    install(potential, monkeypatch.setattr)
    done = relax("run", "in", "-o", "out", *TOY)
    assert (done.returncode, "another run" in done.stderr) == (2, True)


def test_one_foreign_output_stops_the_job_before_any_work(relax, evaluated):
    Path("in/d.relaxed.xyz").write_text("mine")
    done = relax("run", *(f"in/{name}" for name in FILES), *TOY)
    assert (done.returncode, "--overwrite" in done.stderr, evaluated) == (2, True, [])
    assert listed("in") == sorted([*FILES, "d.relaxed.xyz"])


def test_select_is_part_of_the_job(relax):
    command = ["run", "in/c.db", *TOY, "--select"]
    assert [relax(*command, "C>0, O").returncode for _ in range(2)] == [0, 0]
    (row,) = ase.db.connect("in/c.relaxed.db").select()
    assert (row.formula, row.relax_index) == ("CH4O", 1)
    assert "--select changed" in relax(*command, "N").stderr
    assert "no row of in/c.db matches" in relax(*command, "Xe", "-o", "none.db").stderr
    assert "needs an ASE database" in relax("run", "in/a.xyz", *TOY, "--select", "N").stderr
    assert listed(".") == ["in", "w"]


def sharded(relax, source, of, suffix="xyz"):
    for number in range(1, of + 1):
        done = relax("run", source, "--shard", f"{number}/{of}", "-o", "shards/", *TOY)
        assert done.returncode == 0, done.stderr
    return sorted(Path("shards").glob(f"{Path(source).stem}*-of-{of}.{suffix}"))


@pytest.mark.parametrize(("name", "of"), [("d.xyz", 3), ("c.db", 3), ("a.xyz", 2)])
def test_merged_shards_are_the_output_of_one_run(name, of, relax):
    suffix = name.partition(".")[2]
    shards = sharded(relax, f"in/{name}", of, suffix=suffix)
    assert sharded(relax, f"in/{name}", of, suffix=suffix) == shards
    assert relax("merge", *reversed(shards), "-o", f"merged.{suffix}").returncode == 0
    assert "up to date" in relax("run", f"in/{name}", "-o", f"merged.{suffix}", *TOY).stderr
    if suffix == "xyz":
        relax("run", f"in/{name}", "-o", "whole.xyz", *TOY)
        assert_same_results(ase.io.read("merged.xyz", ":"), ase.io.read("whole.xyz", ":"))


def test_merge_names_a_missing_repeated_or_foreign_shard(relax):
    first, second, third = sharded(relax, "in/d.xyz", 3)
    other_input = sharded(relax, "in/b.xyz", 3)[0]
    other_count = sharded(relax, "in/d.xyz", 2)[0]
    shutil.copy(second, "copy.xyz")
    Path("cut.xyz").write_text(third.read_text()[:-30])
    for shards, cause in {
        (first, third): "missing shard: 2/3",
        (first, second, "copy.xyz", third): "shard 2/3 is repeated",
        (other_input, second, third): f"{other_input} is from another job",
        (other_count, second, third): "one of 2 shards, not of 3",
        (first, second, "cut.xyz"): "cut.xyz is not a complete output",
        (first, second, "in/d.xyz"): "in/d.xyz is not a complete output",
        (first, second, "none.xyz"): "none.xyz: no such file",
    }.items():
        done = relax("merge", *shards, "-o", "merged.xyz")
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not Path("merged.xyz").exists()


def test_merge_counts_a_structure_that_is_in_two_shards_from_one(relax):
    shards = sharded(relax, "in/d.xyz", 2)
    (later,) = (path for path in shards if "relax_index=0 " not in path.read_text())
    later.write_text(re.sub(r"relax_index=\d+", "relax_index=0", later.read_text(), count=1))
    done = relax("merge", *shards, "-o", "merged.xyz")
    assert (done.returncode, "the 1st structure is repeated" in done.stderr) == (2, True)


def test_shards_cost_about_the_same_even_where_sizes_repeat_in_step_with_them():
    work = [
        (s, expected_cost(s)) for s in structures(conformers(200, ("H2", "C60", "CH4", "C6H6")))
    ]
    shares = [list(Shard(number, 4).share(work)) for number in range(1, 5)]
    assert sorted(s.index for share in shares for s in share) == list(range(200))
    atoms = [sum(map(len, share)) for share in shares]
    assert max(atoms) < 1.25 * min(atoms)


def test_several_inputs_are_sharded_whole(relax):
    for number in (1, 2):
        assert relax("run", "in", "-o", "out", "--shard", f"{number}/2", *TOY).returncode == 0
        assert number == 2 or 0 < len(listed("out")) < 4
    assert_as_if_alone(relax, "out")
