"""With --overwrite only what changed is redone, and the output is that of a fresh run."""

import gzip
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms
from samples import rattled

from autobatch.core.errors import OutputError
from autobatch.io.outputs import read_results
from autobatch.workflows.search import Search

XTB = "--model", "gfn2-xtb"
RUN = "run", "in.xyz", *XTB
QUICK = *RUN, "--single-point"


def molecules(*formulas):
    images = [rattled(formula) for formula in formulas]
    for formula, atoms in zip(formulas, images, strict=True):
        atoms.info = {"name": formula, "note": 1}
    return images


def reused(done):
    match = re.search(r"Reusing the results of (\d+) structure", done.stderr)
    return int(match[1]) if match else 0


def content(name):
    path = Path(name)
    if path.suffix in (".xyz", ".sdf", ".pdb", ".gz"):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_text()
    return [
        repr([s.index, s.info, s.data, s.flags, s.positions.tolist(), end.energy, end.keys])
        for s, end in read_results(path, checksums=True)
    ]


def again(relax, *command, suffix=".xyz"):
    """Redo the job on its old output. Returns the count reused, if a fresh run agrees."""
    done = relax(*command, "-o", f"out{suffix}", "--overwrite")
    assert done.returncode == relax(*command, "-o", f"fresh{suffix}").returncode != 2, done.stderr
    assert content(f"out{suffix}") == content(f"fresh{suffix}")
    Path(f"fresh{suffix}").unlink()
    return reused(done)


@pytest.mark.parametrize("suffix", [".xyz", ".sdf", ".pdb", ".db", ".traj", ".sdf.gz"])
def test_a_run_in_every_format_follows_new_places_names_and_keys(relax, suffix):
    water, hydrogen, gone, new = molecules("H2O", "H2", "HF", "LiH")
    hydrogen.set_constraint(FixAtoms([0]))
    ase.io.write("in.xyz", [water, gone, hydrogen])
    relax(*RUN, "--thermo", "-o", f"out{suffix}")
    renamed = water.copy()
    renamed.info = {"name": "aqua", "batch": "b"}
    ase.io.write("in.xyz", [new, hydrogen, renamed, water])
    assert again(relax, *RUN, "--thermo", suffix=suffix) == 3


def test_coordinates_halfway_between_two_written_digits_are_no_edit(relax):
    (water,) = molecules("H2O")
    water.positions = water.positions.round(4) + 5e-5
    ase.io.write("in.xyz", water)
    relax(*QUICK, "-o", "out.sdf")
    ase.io.write("in.xyz", [water, water])
    assert again(relax, *QUICK, suffix=".sdf") == 2


def test_what_is_reused_is_not_evaluated(relax, monkeypatch):
    ase.io.write("in.xyz", molecules("H2O", "NH3"))
    relax(*RUN, "-o", "out.xyz")
    ase.io.write("in.xyz", molecules("NH3"))
    monkeypatch.setattr("autobatch.engine.local.load", refuse)
    assert relax(*RUN, "-o", "out.xyz", "--overwrite").returncode == 0


CHANGES = {
    "charge": lambda atoms: atoms.info.update(charge=2),
    "spin": lambda atoms: atoms.info.update(spin=3),
    "constraint": lambda atoms: atoms.set_constraint(FixAtoms([1])),
    "freeze": lambda atoms: atoms.info.update(freeze="1,2"),
    "isotope": lambda atoms: atoms.set_masses([16, 2.014, 1.008]),
    "position": lambda atoms: atoms.translate([0, 0, 1e-7]),
    "element": lambda atoms: atoms.set_atomic_numbers([16, 1, 1]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_structure_is_redone(relax, change):
    ase.io.write("in.xyz", images := molecules("H2O", "H2"))
    relax(*QUICK, "-o", "out.xyz")
    CHANGES[change](images[0])
    ase.io.write("in.xyz", images)
    assert again(relax, *QUICK) == 1


def test_a_new_title_is_carried_but_a_changed_bond_table_is_redone(relax):
    ase.io.write("in.xyz", molecules("C2H4", "H2O"))
    relax(*QUICK, "-o", "in.sdf")
    text = re.sub(r"(?s)M  END\n.*?\$\$\$\$", "M  END\n$$$$", Path("in.sdf").read_text())
    command = "run", "in.sdf", *XTB, "--single-point"
    Path("in.sdf").write_text(text)
    relax(*command, "-o", "out.sdf")
    Path("in.sdf").write_text(text.replace("H2O\n", "aqua\n").replace("  1  2  2", "  1  2  1"))
    assert again(relax, *command, suffix=".sdf") == 1


@pytest.mark.parametrize("option", [("--solvent", "water"), ("--charge", 0), ("--fmax", 0.1)])
def test_another_setting_reuses_nothing_even_behind_a_foreign_frame(relax, option):
    ase.io.write("in.xyz", molecules("H2O"))
    relax(*QUICK, "-o", "out.xyz")
    Path("out.xyz").write_text(Path("in.xyz").read_text() + Path("out.xyz").read_text())
    assert again(relax, *QUICK, *option) == 0


def test_a_calculator_may_read_any_key(relax):
    command = "run", "in.xyz", "--calculator", "samples:emt", "--single-point"
    ase.io.write("in.xyz", images := molecules("H2O", "NH3"))
    relax(*command, "-o", "out.xyz")
    images[0].info["note"], images[1].info["name"] = 2, "azane"
    ase.io.write("in.xyz", images)
    assert again(relax, *command) == 1


def frames_of(text):
    return re.split(r"(?m)^(?=\d+$)", text)[1:]


EDITS = {
    "energy": (lambda text: re.sub(r"\benergy=-", "energy=-1", text, count=1), 2),
    "status": (lambda text: text.replace("=evaluated", "=converged", 1), 2),
    "coordinate": (lambda text: re.sub(r"(?m)^(O +-?)0", r"\g<1>1", text), 2),
    "force": (lambda text: re.sub(r"(?m)^(O .* -?)\d", r"\g<1>9", text), 2),
    "name": (lambda text: text.replace("name=H2O", "name=mine"), 3),
    "sorted": (lambda text: "".join(frames_of(text)[::-1]), 3),
    "cut": (lambda text: text[:-30], 2),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_output_gives_only_what_is_as_written(relax, edit):
    ase.io.write("in.xyz", molecules("H2O", "NH3", "H2"))
    relax(*QUICK, "-o", "out.xyz")
    change, intact = EDITS[edit]
    Path("out.xyz").write_text(change(Path("out.xyz").read_text()))
    ase.io.write("in.xyz", molecules("HF", "H2O", "NH3", "H2"))
    assert again(relax, *QUICK) == intact


def refuse(*_):
    raise OutputError("no space")


def test_the_old_output_stays_whole_and_a_journal_is_reused_too(relax, monkeypatch):
    ase.io.write("in.xyz", molecules("H2O", "NH3"))
    relax(*QUICK, "-o", "out.xyz")
    before = content("out.xyz")
    ase.io.write("in.xyz", molecules("H2", "H2O"))
    with monkeypatch.context() as patch:
        patch.setattr("autobatch.workflows.job.output.write_output", refuse)
        assert reused(relax(*QUICK, "-o", "out.xyz", "--overwrite")) == 1
    ase.io.write("in.xyz", molecules("NH3", "HF", "H2"))
    refused = relax(*QUICK, "-o", "out.xyz")
    assert "would reuse the results of 2 structures" in " ".join(refused.stderr.split())
    assert (refused.returncode, content("out.xyz")) == (2, before)
    assert again(relax, *QUICK) == 2
    assert sorted(path.name for path in Path().iterdir()) == ["in.xyz", "out.xyz"]


def test_a_search_is_reused_with_its_new_parent_group_and_name(relax, monkeypatch):
    # Other processes would take longer to start than these searches take.
    monkeypatch.setattr(Search, "pool_from", property(lambda _: 99, lambda *_: None))
    command = "search", "in.smi", *XTB, "--max-evaluations", 40
    Path("in.smi").write_text("O water\nOO peroxide\nN\n")
    relax(*command, "-o", "out.sdf")
    Path("in.smi").write_text("F new\nN azane\nOO\nO water\nO twice\n")
    assert again(relax, *command, suffix=".sdf") == 4


def test_each_point_of_a_scan_keeps_its_own_constraints(relax):
    command = "scan", "in.xyz", *XTB, "--along", "2,1,3", "--from", 160, "--to", 180
    ase.io.write("in.xyz", images := molecules("H2O"))
    relax(*command, "-o", "out.xyz")
    ase.io.write("in.xyz", images * 2)
    assert again(relax, *command) == 2
    assert "freeze=" in content("out.xyz")


def test_a_scan_is_reused_by_whole_profiles(relax):
    command = "scan", "in.xyz", *XTB, "--along", "1,2", "--from", 0.8, "--to", 1.0
    ase.io.write("in.xyz", images := molecules("H2O", "H2"))
    relax(*command, "-o", "out.xyz")
    Path("out.xyz").write_text("".join(np.delete(frames_of(content("out.xyz")), 4)))
    images[0].info["name"] = "aqua"
    ase.io.write("in.xyz", images[::-1])
    assert again(relax, *command) == 1
