"""No command loses or garbles a file, and no path ends in a traceback."""

import os
import shutil
import stat
from pathlib import Path

import ase.io
import pytest
from samples import conformers

import autobatch
from autobatch.io.files.atomic import replacing

TOY = "--calculator samples:Springs --scales-with n_atoms --single-point"
WRITERS = {
    "x.xyz": [
        f"run in.xyz {TOY} -o",
        f"run in.xyz {TOY} --summary",
        f"run in.xyz {TOY} --report",
        f"plan in.xyz {TOY} --report",
        "rank done.xyz -o",
        "rank done.xyz --summary",
        "merge shard.xyz -o",
    ],
    "x.html": ["report done.xyz -o"],
    "x.db": [f"run in.xyz {TOY} -o"],
    "x.traj": ["rank done.xyz -o"],
    "x.aselmdb": ["rank done.xyz -o"],
}
CASES = [(command.split(), name) for name, commands in WRITERS.items() for command in commands]
each_writer = pytest.mark.parametrize(
    ("command", "name"), CASES, ids=[f"{c[0]} {c[-1]} {name}" for c, name in CASES]
)


_results = {}


@pytest.fixture(autouse=True)
def results(relax):
    if not _results:
        ase.io.write("in.xyz", conformers(2))
        relax("run", "in.xyz", *TOY.split(), "-o", "done.xyz")
        relax("run", "in.xyz", *TOY.split(), "-o", "shard.xyz", "--shard", "1/1")
        _results.update((path, path.read_bytes()) for path in Path().iterdir())
    for path, content in _results.items():
        path.write_bytes(content)


@each_writer
def test_a_file_in_the_way_goes_only_with_overwrite_and_its_mode_stays(command, name, relax):
    Path(name).write_text("my thesis")
    Path(name).chmod(0o640)
    before = sorted(os.listdir())
    refused = relax(*command, name)
    assert (refused.returncode, "--overwrite" in refused.stderr) == (2, True)
    assert (Path(name).read_text(), sorted(os.listdir())) == ("my thesis", before)
    assert relax(*command, name, "--overwrite").returncode == 0
    assert Path(name).read_bytes() != b"my thesis"
    assert stat.S_IMODE(Path(name).stat().st_mode) == 0o640


@each_writer
def test_an_empty_file_is_not_in_the_way(command, name, relax):
    Path(name).touch()
    assert (relax(*command, name).returncode, Path(name).stat().st_size > 0) == (0, True)


@each_writer
def test_a_path_that_cannot_be_used_is_named(command, name, relax):
    Path(name).symlink_to(name)
    os.mkfifo(f"pipe-{name}")
    before = sorted(os.listdir())
    for path, cause in {
        name: "symbolic links",
        f"{name}/{name}": "symbolic links",
        "x" * 300 + name: "too long",
        "x" * 245 + name: "too long",
        f"pipe-{name}": "not a file",
        "-": "standard input or output",
    }.items():
        done = relax(*command, path, "--overwrite")
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("command", ["run", "plan", "status", "rank", "report", "merge -o m.xyz"])
def test_an_input_that_cannot_be_read_is_named(command, relax):
    Path("loop.xyz").symlink_to("loop.xyz")
    os.mkfifo("pipe.xyz")
    for path in ("loop.xyz", "x" * 300 + ".xyz", "pipe.xyz", "-"):
        done = relax(*command.split(), path)
        assert (done.returncode, f"error: {path}" in done.stderr) == (2, True), done.stderr


def test_our_own_report_and_summary_are_replaced_but_not_by_each_other(relax):
    command = ["run", "in.xyz", *TOY.split()]
    for name in ("a.xyz", "b.xyz"):
        done = relax(*command, "-o", name, "--report", "r.json", "--summary", "s.csv")
        assert done.returncode == 0
        assert all(name in Path(each).read_text() for each in ("r.json", "s.csv"))
    Path("other.json").write_text('{"format": 1, "versions": 2}')
    for more in ("--report s.csv", "--summary r.json", "--report other.json", "--report a.xyz"):
        assert relax(*command, *more.split()).returncode == 2


def test_trajectories_replace_only_those_of_their_own_job(relax):
    command = ["run", "in.xyz", *TOY.split(), "-o", "out.xyz", "--trajectory", "."]
    for more, status in (
        ([], 0),
        ([], 0),
        (["--charge", 2], 2),
        (["--charge=2", "--overwrite"], 0),
    ):
        Path("out.xyz").unlink(missing_ok=True)
        assert relax(*command, *more).returncode == status
    shutil.copy("in.xyz", "out.0.xyz")
    command[1] = "out.0.xyz"
    assert "also uses this file" in relax(*command, "--overwrite").stderr

    def from_python():
        settings = {"calculator": "samples:Springs", "scales_with": "n_atoms", "trajectory": "."}
        return list(autobatch.relax(conformers(1), single_point=True, **settings))

    assert from_python() == from_python()
    shutil.copy("in.xyz", "structure.0.xyz")
    with pytest.raises(autobatch.RelaxError, match=r"structure\.0\.xyz exists"):
        from_python()


def test_two_writers_never_share_a_partial_file():
    with replacing(Path("x")) as first:
        first.write_text("first")
        with replacing(Path("x")) as second:
            second.write_text("second")
        assert Path("x").read_text() == "second"
    assert Path("x").read_text() == "first"


def test_a_calculator_may_change_its_folder_and_no_path_moves(relax, monkeypatch):
    Path("scratch/deeper").mkdir(parents=True)
    Path("wanderer.py").write_text(
        "import os, samples\n"
        "class Wanderer(samples.Springs):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        os.chdir('scratch')\n"
        "    def calculate(self, *arguments):\n"
        "        open('log', 'a').close()\n"
        "        os.chdir('deeper' if os.path.exists('deeper') else '.')\n"
        "        super().calculate(*arguments)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    command = ["run", "in.xyz", "--calculator", "wanderer:Wanderer", "--scales-with", "n_atoms"]
    assert relax(*command, "--report", "r.json", "--trajectory", "paths").returncode == 0
    assert {"in.relaxed.xyz", "r.json", "paths"} < set(os.listdir())
    assert sorted(map(str, Path("scratch").rglob("log"))) == ["scratch/deeper/log", "scratch/log"]


def test_escapes_in_names_never_reach_the_terminal(relax):
    name = "a\x1b]0;title\x07\nerror: b\x9b\udcff.xyz"
    atoms = conformers(1)[0]
    atoms.info["name"] = "\x1b[2J"
    ase.io.write(name, atoms)
    output = name.replace(".xyz", ".relaxed.xyz")
    for command in (
        ["run", name, *TOY.split()],
        ["status", output],
        ["rank", output],
        ["rank", name],
    ):
        done = relax(*command, *["--overwrite"])
        shown = done.stdout + done.stderr
        assert all(line.isprintable() for line in shown.split("\n")), shown
        assert "\\x1b" in shown
        assert "\nerror: b" not in shown
