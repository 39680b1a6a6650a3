"""The files that go with an input, the new kinds in a folder, and PDB and gzip as outputs."""

import gzip
import shutil
from pathlib import Path

import ase.io
import pytest
from round_trips import WATER, read_as
from samples import ROOT

from autobatch.core.errors import InputError, OutputError
from autobatch.core.provenance import digest
from autobatch.io.inputs import Input
from autobatch.io.outputs import read_results, read_totals

FAULTS = ROOT / "tests" / "fixtures" / "faults"
XTB = ("--model", "gfn2-xtb")


def test_uhf_gives_a_triplet_and_belongs_to_the_job(relax):
    shutil.copytree(FAULTS / "triplet_oxygen", "o2")
    done = relax("run", "o2/struc.xyz", *XTB)
    assert done.returncode == 0 and "spin=3 from o2/.UHF" in done.stderr
    assert ase.io.read("o2/struc.relaxed.xyz").info["spin"] == 3
    assert "up to date" in relax("run", "o2", *XTB).stderr
    Path("o2/.UHF").write_text("0\n")
    assert relax("run", "o2/struc.xyz", *XTB, "--overwrite").returncode == 0
    assert ase.io.read("o2/struc.relaxed.xyz").info["spin"] == 1
    Path("o2/.UHF").unlink()
    assert ".CHRG, .UHF" in relax("run", "o2/struc.xyz", *XTB).stderr
    assert relax("run", "o2/struc.xyz", *XTB, "--overwrite").returncode == 0
    ((_, outcome),) = read_results(Path("o2/struc.relaxed.xyz"))
    assert f";input:{digest(Path('o2/struc.xyz'))};" in outcome.keys["relax_job"]


def test_chrg_states_what_the_input_leaves_open():
    Path(".CHRG").write_bytes("\ufeff+1\r\n1 0\r\n".encode())
    frames = "".join(f"3\n{comment}\n{WATER}" for comment in ("", "charge=1", "charge=0"))
    silent, agreeing, other = read_as("in.xyz", frames)
    assert [(s.charge, s.rejection) for s in (silent, agreeing)] == [(1, None)] * 2
    assert "charge=0 contradicts charge=1 from the .CHRG" in other.rejection
    Path(".CHRG").write_text("one\n")
    with pytest.raises(InputError, match=r"\.CHRG: 'one' is not a number"):
        Input(Path("in.xyz"))


def test_a_folder_stands_for_the_new_kinds_too(relax):
    Path("in").mkdir()
    atoms = "1 O 0 0 0.1 O.3\n2 H 0 0.76 -0.5 H\n3 H 0 -0.76 -0.5 H\n"
    contents = {
        "a.mol2": f"@<TRIPOS>MOLECULE\nwater\n3\nSMALL\n@<TRIPOS>ATOM\n{atoms}",
        "b.inp": f"! HF\n* xyz 0 1\n{WATER}*\n",
        "b.out": "* O   R   C   A *\n",
        "c.inp": "&GLOBAL\n&END GLOBAL\n",
        "coord": "$coord\n0 0 0 h\n0 0 1.4 h\n$end\n",
        "control": "$title\n$coord file=coord\n$end\n",
        "submit.sh": f"#!/bin/sh\ncat > b.inp <<END\n! HF\n* xyz 0 1\n{WATER}*\nEND\n",
    }
    for name, content in contents.items():
        Path("in", name).write_text(content)
    shutil.copy(FAULTS / "alanine_no_elements.pdb", "in/d.ent")
    assert relax("run", "in", "-o", "out", *XTB, "--single-point").returncode == 0
    found = sorted(path.name for path in Path("out").iterdir())
    assert found == [f"{stem}.relaxed.xyz" for stem in ("a", "b", "coord", "d")]


@pytest.mark.parametrize("suffix", ["pdb", "xyz.gz", "sdf.gz", "pdb.gz"])
def test_an_output_resumes_is_up_to_date_and_ranks(relax, monkeypatch, suffix):
    def refuse(*_):
        raise OutputError("no space")

    Path("out").mkdir()
    output = Path(f"out/water.{suffix}")
    job = ("run", FAULTS / "three_conformers.cjson", "-o", output, *XTB)
    with monkeypatch.context() as patch:
        patch.setattr("autobatch.workflows.job.output.write_output", refuse)
        assert "the same command resumes" in relax(*job).stderr
    assert "Resuming" in relax(*job).stderr
    assert "up to date" in relax(*job).stderr
    assert "complete" in relax("status", "out").stdout.lower()
    assert relax("rank", "out", "-o", f"ranked.{suffix}").returncode == 0
    ((_, best),) = read_results(Path(f"ranked.{suffix}"))
    assert (best.keys["relax_rank"], best.keys["relax_copies"]) == (1, 3)
    assert best.energy == pytest.approx(-137.98, abs=0.01)
    whole = output.read_bytes()
    assert (b"relax_job" in gzip.decompress(whole)) if "gz" in suffix else whole.endswith(b"END\n")
    output.write_bytes(whole[:-20])
    assert read_totals(output) is None
    assert "not a complete output" in relax(*job).stderr
