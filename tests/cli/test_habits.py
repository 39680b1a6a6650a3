"""The habits of the shell: quiet, help, single points, inherited constraints and progress."""

import re
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixAtoms, Hookean
from relax_cli.views import progress, terminal
from rich.console import Console
from samples import conformers, rattled
from tblite.ase import TBLite

import autobatch
from autobatch.core.events import Progress

XTB = ("--model", "gfn2-xtb", "--scales-with", "n_atoms")
COMMANDS = ("run", "plan", "status", "merge", "models", "rank", "report", "export", "doctor")
COMMANDS += ("search", "scan", "reaction")


def test_a_single_point_moves_nothing_succeeds_and_can_be_ranked(relax):
    ase.io.write("in.xyz", images := [rattled("CH3OH", seed) for seed in range(3)])
    done = relax("run", "in.xyz", *XTB, "--single-point")
    assert (done.returncode, "3 evaluated" in done.stderr) == (0, True)
    assert not re.search("[1-9] failed|converged", done.stderr)
    energies = [TBLite(verbosity=0).get_potential_energy(atoms) for atoms in images]
    for atoms, start, energy in zip(
        ase.io.read("in.relaxed.xyz", ":"), images, energies, strict=True
    ):
        assert (atoms.info["relax_status"], atoms.info["relax_evaluations"]) == ("evaluated", 1)
        assert "relax_reason" not in atoms.info
        np.testing.assert_allclose(atoms.positions, start.positions, atol=1e-8)
        assert atoms.get_potential_energy() == pytest.approx(energy, abs=1e-4)
        assert f"{atoms.get_potential_energy():.6f}" in done.stderr
    assert relax("rank", "in.relaxed.xyz").returncode == 0
    ranked = [atoms.info["relax_index"] for atoms in ase.io.read("ranked.xyz", ":")]
    assert ranked == np.argsort(energies).tolist()
    assert relax("run", "in.xyz", *XTB, "--single-point").returncode == 0
    assert "--single-point changed" in relax("run", "in.xyz", *XTB).stderr
    assert relax("run", "in.xyz", *XTB, "--max-steps", 0, "-o", "zero.xyz").returncode == 3
    assert relax("run", "in.xyz", *XTB, "--single-point", "--max-steps", 5).returncode == 2


@pytest.mark.parametrize("suffix", ["xyz", "sdf", "db"])
def test_inherited_constraints_are_announced_and_can_be_released(suffix, relax):
    Path("in.xyz").write_text("3\n\nO 0 0 0\nH 1.2 0 0\nH -0.2 0.9 0\n")
    first = relax("run", "in.xyz", *XTB, "--freeze", "1,2", "--freeze", 3, "-o", f"held.{suffix}")
    assert "--release" not in first.stderr
    assert "--release drops them" in relax("run", f"held.{suffix}", *XTB, "-o", "a.db").stderr
    assert "Dropping" in relax("run", f"held.{suffix}", *XTB, "--release", "-o", "b.db").stderr
    held, free = ase.io.read("a.db"), ase.io.read("b.db")
    assert held.get_distance(0, 1) == pytest.approx(1.2, abs=1e-3)
    assert (free.get_distance(0, 1), free.constraints) == (pytest.approx(0.959, abs=2e-3), [])


def test_release_leaves_what_the_flags_freeze():
    water = Atoms("OH2", [[0, 0, 0], [1.2, 0, 0], [0, 1.1, 0]], info={"freeze": "1,2"})
    water.constraints = [FixAtoms([0, 1]), Hookean(0, 1, k=5.0, rt=1.0)]
    (result,) = autobatch.relax([water], "gfn2-xtb", release=True, freeze=["1,3"])
    assert result.get_distances(0, [1, 2]) == pytest.approx([0.96, 1.1], abs=0.01)
    assert ("freeze" in result.info, len(result.constraints)) == (False, 1)


def test_quiet_leaves_only_warnings_and_errors(relax):
    ase.io.write("in.xyz", conformers(2))
    commands = [("run", "in.xyz", *XTB), ("plan", "in.xyz", *XTB), ("models",)]
    commands += [(name, "in.relaxed.xyz") for name in ("status", "rank", "report")]
    for command in commands:
        done = relax(*command, "-q")
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    short = relax("--quiet", "run", "in.xyz", *XTB, "--max-steps", 1, "-o", "short.xyz")
    assert short.stderr == "warning: short.xyz: 0 converged, 2 unconverged\n"
    assert relax("run", "none.xyz", "-q").stderr.startswith("error: none.xyz")
    assert relax("models").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_no_python_types(command, relax):
    shown = relax(command, "--help").stdout
    assert re.search(rf"Examples:\s+relax {command}", shown)
    assert "--quiet" in shown
    assert not re.search(r"<\w+[\[>]", shown + relax("--help").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_example_can_be_copied_as_one_line_at_80_columns(command, relax, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)
    shown = relax(command, "--help").stdout
    *examples, exits = filter(str.strip, shown.partition("Examples:")[2].splitlines())
    assert all(line.startswith("   relax ") for line in examples)
    assert exits.startswith(" Exit status")
    assert ("reuse" in shown) == (command in ("run", "search", "scan"))


@pytest.mark.parametrize(
    ("text", "is_terminal", "lines"),
    [
        ("replace it with --overwrite", True, ["replace it with", "--overwrite"]),
        ("replace it with --overwrite", False, ["replace it with --overwrite"]),
        ("Wrote a/path/wider/than/it.xyz", True, ["Wrote a/path/wider/than/it.xyz"]),
    ],
)
def test_a_terminal_breaks_a_message_only_between_words(text, is_terminal, lines, capfd):
    terminal.say(text, Console(width=20, force_terminal=is_terminal, color_system=None))
    assert [line.rstrip() for line in capfd.readouterr().out.splitlines()] == lines


def test_models_says_which_contain_dispersion(relax):
    rows = {line.split()[0]: line for line in relax("models").stdout.splitlines()}
    assert all("built in" in rows[name] for name in ("gfn2-xtb", "orbmol-v2"))
    assert "D3 added" in rows["7net-0"]


def test_progress_moves_through_a_slow_evaluation(capfd, monkeypatch):
    monkeypatch.setattr(progress, "LOG_EVERY", 0.01)

    def slow():
        yield Progress({}, 5, 1, 7, None, None)
        shown, deadline = "", time.monotonic() + 60
        while shown.count("Relaxing: 0/5 done, 0 failed, 7 evaluations") < 3:
            assert time.monotonic() < deadline
            shown += capfd.readouterr().err
            time.sleep(0.01)

    progress.follow(slow())


def test_a_run_ends_with_its_free_energies_and_says_when_the_list_is_cut(relax):
    ase.io.write("in.xyz", [molecule("H2")] * 13)
    lines = relax("run", "in.xyz", "--model", "gfn2-xtb", "--thermo").stderr.splitlines()
    gibbs = ase.io.read("in.relaxed.xyz").info["relax_gibbs"]
    rows = [line.split() for line in lines if " converged " in line]
    assert [row[0] for row in rows] == ["1st", "2nd", "3rd", *(f"{n}th" for n in range(4, 13))]
    assert [float(row[-1]) for row in rows] == pytest.approx([gibbs] * 12, abs=1e-5)
    assert lines[-3].startswith("and 1 more") and lines[-1] == "Wrote in.relaxed.xyz"
    assert max(map(len, lines)) <= 80
