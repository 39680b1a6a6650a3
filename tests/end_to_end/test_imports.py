"""What a fresh interpreter does without: each of these libraries is slow, or may be broken."""

import subprocess
import sys
from pathlib import Path

import ase.db
import ase.io
import pytest
from ase import Atoms
from samples import (
    conformers,
)


@pytest.mark.parametrize(
    "arguments", ["--help", "run --help", "models", "run none.xyz", "run x --fmax a"]
)
def test_help_and_usage_errors_do_not_import_torch(arguments):
    script = (
        f"import sys; from relax_cli.main import invoke; status = invoke({arguments.split()})\n"
        "sys.exit('torch' in sys.modules or status not in (0, 2))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_the_usual_look_for_changes_needs_neither_rdkit_nor_torch():
    script = """
import sys
from pathlib import Path
from autobatch.chem.checks.changes import flag_changes
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import water
flag_changes([Record(water(), Outcome(Status.CONVERGED, positions=water().positions * 1.01))])
print({"rdkit", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_registry_and_the_hosts_meter_need_no_torch(shell_environment):
    script = """
import sys
sys.modules["torch"] = None
import autobatch.potentials.weights, autobatch.device.meter
with autobatch.device.meter.Meter.on_host().span("read") as span: pass
assert span.peak_bytes > 0
"""
    subprocess.run([sys.executable, "-c", script], env=shell_environment, check=True)


def test_fast_orb_runs_where_warp_cannot_be_imported(shell_environment):
    script = """
import sys
sys.modules.update(warp=None, nvalchemiops=None, orb_models=None)
import autobatch.engine.local, dataclasses, samples, torch
from autobatch.device.neighbours import find_edges
from autobatch.potentials.models import MODELS
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.fast import FastOrb
model = dataclasses.replace(MODELS["orb-v3-conservative-inf-omat"], weights=samples.SMALL_ORB)
checkpoint = OrbCheckpoint.read(model)
edges = find_edges(samples.batch_of(samples.conformers(3)), 6.0, 120)
print(FastOrb(checkpoint, samples.CPU, torch.float32)(edges).forces.isfinite().all().item())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=shell_environment, capture_output=True
    )
    assert done.stdout.strip() == b"True", done.stderr


def test_a_torch_that_does_not_import_is_a_row(shell_environment):
    Path("torch.py").write_text("raise ImportError('libcudnn.so.9: cannot open shared object')")
    environment = shell_environment | {"PYTHONPATH": str(Path.cwd())}
    command = [str(Path(sys.executable).with_name("relax")), "doctor"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "libcudnn" in done.stdout and "Traceback" not in done.stderr


def test_a_single_device_run_imports_no_dask(shell_environment):
    ase.io.write("in.xyz", [*conformers(1), Atoms("H2")])
    job = ["run", "in.xyz", "--calculator", "samples:emt", "--scales-with", "n_atoms"]
    job += ["--max-steps", "3", "--allow-partial"]
    script = (
        f"import sys; from relax_cli.main import invoke; status = invoke({job})\n"
        "sys.exit(status or 'dask' in sys.modules or 'distributed' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], env=shell_environment, text=True)
    assert done.returncode == 0
