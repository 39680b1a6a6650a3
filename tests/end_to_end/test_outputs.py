"""Outputs that another process holds, and folders that the user may not enter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import pytest
from samples import conformers

from autobatch.io.files.atomic import locked


@pytest.fixture(autouse=True)
def results(relax):
    ase.io.write("in.xyz", conformers(2))
    toy = "--calculator samples:Springs --scales-with n_atoms --single-point"
    relax("run", "in.xyz", *toy.split(), "-o", "done.xyz")


def test_a_folder_without_permission_is_named():
    Path("closed").mkdir()
    shutil.copy("done.xyz", "closed")
    Path("closed").chmod(0)
    commands = ["run closed", "run closed/done.xyz", "run in.xyz -o closed/", "status closed"]
    commands += ["rank closed", "rank done.xyz -o closed/x.xyz", "run in.xyz --report closed/r"]
    script = f"from relax_cli.main import invoke\nprint([invoke(c.split()) for c in {commands}])"
    # Root may enter any folder, unless it gives that right up.
    mortal = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    done = subprocess.run([*mortal, sys.executable, "-c", script], capture_output=True, text=True)
    Path("closed").chmod(0o700)
    assert done.stdout.strip() == str([2] * len(commands)), done.stderr
    assert done.stderr.count("closed") >= len(commands)


@pytest.mark.parametrize("command", ["rank done.xyz -o x.xyz", "report done.xyz -o x.html"])
def test_a_second_command_on_one_output_is_refused(command, shell_environment):
    output = Path(command.split()[-1])
    with locked(output):
        done = subprocess.run(
            ["relax", *command.split(), "--overwrite"], env=shell_environment, capture_output=True
        )
    assert (done.returncode, b"another run" in done.stderr, output.exists()) == (2, True, False)
