"""What a folder or a pattern means, when it holds what relax wrote."""

import os
from pathlib import Path

import ase.io
import pytest
from samples import conformers

EMT = ["--calculator", "samples:emt", "--scales-with", "n_atoms", "--single-point"]


@pytest.fixture(autouse=True)
def molecules():
    ase.io.write("a.xyz", conformers(4))


def everything():
    return sorted(map(str, Path().rglob("*")))


@pytest.mark.parametrize(
    ("pattern", "options"), [("*", "-o out/ --trajectory t"), ("*.xyz", "--trajectory .")]
)
def test_the_same_command_again_does_not_relax_its_own_trajectories(pattern, options, relax):
    listings = []
    for _ in range(2):
        assert relax("run", *Path().glob(pattern), *options.split(), *EMT).returncode == 0
        listings.append(everything())
    assert listings[0] == listings[1]


def test_a_pattern_does_not_relax_an_earlier_output_folder(relax):
    for folder in ("first/", "second/"):
        relax("run", *os.listdir(), "-o", folder, *EMT)
    assert os.listdir("second") == ["a.relaxed.xyz"]
    named = relax("run", "a.xyz", "first/a.relaxed.xyz", "-o", "third", *EMT)
    assert "Relaxing these results again: first/a.relaxed.xyz" in named.stderr


def test_shards_share_a_folder_of_trajectories_and_count_once_beside_their_merge(relax):
    for shard in ("1/2", "2/2"):
        Path(shard[0]).mkdir()
        options = "--shard", shard, "-o", f"{shard[0]}/o.xyz", "--trajectory", "t"
        assert relax("run", "a.xyz", *options, *EMT).returncode == 0
    assert len(os.listdir("t")) == 4
    Path("2/o.xyz").rename("1/p.xyz")
    assert "4 structures" in relax("rank", "1", "-o", "before.xyz").stdout
    relax("merge", "1/o.xyz", "1/p.xyz", "-o", "1/whole.xyz")
    assert "4 structures" in relax("rank", "1", "-o", "after.xyz").stdout


def test_a_ranking_warns_of_an_output_that_was_cut_off(relax):
    relax("run", "a.xyz", "-o", "out/", *EMT)
    output = Path("out/a.relaxed.xyz")
    output.write_text("".join(output.read_text().splitlines(keepends=True)[:5]))
    assert "results may be missing: out/a.relaxed.xyz" in relax("rank", "out", "-q").stderr


def test_a_ranking_warns_of_single_points_among_minima(relax):
    relax("run", "a.xyz", "-o", "points.xyz", *EMT)
    relax("run", "a.xyz", "-o", "minima.xyz", *EMT[:-1], "--fmax", 100)
    assert "4 single points need not" in relax("rank", "points.xyz", "minima.xyz").stderr
    assert relax("run", "a.xyz", *EMT, "--ensure-minimum").returncode == 2


def test_not_even_overwrite_replaces_the_config_or_the_calculator(relax, monkeypatch):
    Path("c.toml").write_text("fmax = 1")
    Path("own.py").write_text("from samples import emt")
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("c.toml", "own.py"):
        command = "run a.xyz --calculator own:emt --config c.toml --overwrite --report"
        assert relax(*command.split(), name).returncode == 2
    assert (
        Path("c.toml").read_text() + Path("own.py").read_text() == "fmax = 1from samples import emt"
    )
