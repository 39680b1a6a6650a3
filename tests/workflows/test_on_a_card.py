"""Every command and every model on the stand-in card, against the CPU."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from contract import SMALL, random_checkpoint
from samples import SMALL_ORB, conformers, copper, rattled

import autobatch
from autobatch.potentials.entry import OrbModel
from autobatch.potentials.models import MODELS

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("card")]
ORB = "--weights", SMALL_ORB
ARCHITECTURES = {
    (model.direct, model.sees_charge, model.electrostatics, model.nearest): name
    for name, model in reversed(MODELS.items())
    if isinstance(model, OrbModel)
}
"""One name for each; the others differ only in their weights."""


def report():
    return json.loads(Path("r.json").read_text())


def on_both(relax, *command):
    """The results of the card, and of the CPU."""
    for device in ("cpu", "cuda"):
        done = relax(*command, "--device", device, "-o", f"{device}.xyz", "--report", "r.json")
        assert done.returncode == 0, done.stderr
    assert report()["device"] == "cuda:0"
    return zip(ase.io.read("cuda.xyz", ":"), ase.io.read("cpu.xyz", ":"), strict=True)


def assert_same_energies(pairs, tolerance):
    energies = np.array([[atoms.get_potential_energy() for atoms in pair] for pair in pairs])
    np.testing.assert_allclose(*energies.T, atol=tolerance, rtol=0)


def test_the_main_command_probes_until_the_card_is_full(relax, card):
    ase.io.write("in.xyz", conformers(50))
    card.memory = 8 * 2**20
    command = "run", "in.xyz", "--model", "orb-v3", "--scales-with", "n_edges", *ORB
    assert_same_energies(on_both(relax, *command), 2e-4)
    assert (report()["precision"], report()["products"]) == ("mixed", ["float16", "float32"])
    assert report()["budgets"]["molecules"] < report()["scalers"]["total"]
    assert card.used < 2**20


@pytest.mark.parametrize(
    "name", [*ARCHITECTURES.values(), "aimnet2", "7net-0", "gfn2-xtb", "calculator"]
)
def test_every_model(name, relax, request, monkeypatch):
    images, options = conformers(2), ("--model", name)
    if name in ARCHITECTURES.values():
        random_checkpoint(name, Path("o.ckpt"), pytest.MonkeyPatch(), SMALL)
        options += "--weights", "o.ckpt"
        images += [] if MODELS[name].molecular else [copper()]
    elif name == "aimnet2":
        options = *request.getfixturevalue("aimnet2"), "--solvent", "water"
    elif name == "calculator":
        options = "--calculator", "samples:Springs"
    ase.io.write("in.xyz", images)
    short = "--max-steps", 1, "--max-scaler", 1e5, "--allow-partial"
    assert_same_energies(on_both(relax, "run", "in.xyz", *options, *short), 5e-3)


def test_free_energies_constraints_and_trajectories(relax):
    ase.io.write("in.xyz", [rattled("H2O")])
    job = "run", "in.xyz", *ORB, "--max-scaler", 1e5, "--overwrite"
    ((ours, theirs),) = on_both(relax, *job, "--thermo")
    assert ours.info["relax_gibbs"] == pytest.approx(theirs.info["relax_gibbs"], abs=2e-3)
    ((ours, _),) = on_both(relax, *job, "--freeze", "1,2=1.05", "--trajectory", "path.xyz")
    assert ours.get_distance(0, 1) == pytest.approx(1.05, abs=1e-4)


def test_a_search_and_what_follows_it(relax):
    job = *ORB, "--max-scaler", 1e5, "--max-evaluations", 60
    assert_same_energies(on_both(relax, "search", "CO", *job), 1e-3)
    assert relax("rank", "cuda.xyz", "-o", "ranked.xyz").returncode == 0
    assert relax("export", "ranked.xyz", "--format", "xyz", "-o", "dft/").returncode == 0


def test_a_scan(relax):
    ase.io.write("in.xyz", [rattled("H2O")])
    along = "--along", "1,2", "--from", 0.95, "--to", 1.05, "--step", 0.05
    assert_same_energies(on_both(relax, "scan", "in.xyz", *ORB, "--max-scaler", 1e5, *along), 1e-3)


def test_a_plan(relax):
    ase.io.write("in.xyz", conformers(3))
    assert relax("plan", "in.xyz", *ORB, "--report", "r.json").returncode == 0
    assert report()["device"] == "cuda:0" and report()["estimate"]["seconds"] > 0


def test_the_python_interface():
    (atoms,) = autobatch.relax([rattled("H2O")], weights=SMALL_ORB, device="cuda", max_scaler=1e5)
    assert atoms.info["relax_status"] == "converged"
