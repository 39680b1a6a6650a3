"""drugs12 on AIMNet2 + D3 to 0.01 eV/Å, beside Auto3D's batched optimiser on the same weights.

python tests/support/aimnet_weights.py build/aimnet2.pt
OMP_NUM_THREADS=1 python -m benchmarks.auto3d build/aimnet2.pt

Both are timed once they are loaded, in processor time, which on one free core is the wall time.
"""

import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec, module_from_spec
from io import StringIO

import ase.io
import numpy as np
import torch

import autobatch
from autobatch.device.rows import padded
from autobatch.potentials.weights import package_folder
from benchmarks.conformers import DRUGS, machine

FMAX = 0.01
AUTO3D_DEFAULTS = {"opt_steps": 5000, "patience": 1000}


class OneMember(torch.nn.Module):
    """Auto3D would take the mean of four networks, at four times the cost."""

    def __init__(self) -> None:
        super().__init__()
        self.network = torch.jit.load(package_folder("Auto3D") / "models/aimnet2_wb97m-d3_0.jpt")
        self.evaluations = 0
        for parameter in self.network.parameters():
            parameter.requires_grad = False

    def forward(self, molecules: dict) -> dict:
        self.evaluations += len(positions := molecules["coord"])
        energy = self.network(molecules)["energy"]
        return {"energy": energy, "forces": -torch.autograd.grad(energy.sum(), positions)[0]}


def theirs(images: list) -> tuple[float, float, int, np.ndarray]:
    # Its __init__ needs pkg_resources, which setuptools has dropped.
    sys.modules["Auto3D"] = module_from_spec(find_spec("Auto3D"))
    from Auto3D.batch_opt.batchopt import EnForce_ANI, ensemble_opt

    member, most = OneMember(), max(map(len, images))
    columns = (padded([a.arrays[name] for a in images], most) for name in ("positions", "numbers"))
    options, start = AUTO3D_DEFAULTS | {"opttol": FMAX}, time.process_time()
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        network = EnForce_ANI(member, "AIMNET")
        found = ensemble_opt(network, *columns, [0] * len(images), options, "AIMNET", "cpu")
    converged = sum(fmax <= FMAX for fmax in found["fmax"])
    return time.process_time() - start, member.evaluations, converged, np.array(found["energy"])


def ours(images: list, weights: str) -> tuple[float, float, int, np.ndarray]:
    settings = {"model": "aimnet2", "weights": weights, "fmax": FMAX, "device": "cpu"}
    settings["ensure_minimum"] = False  # as the peer checks for no saddle
    list(autobatch.relax(images[:1], max_steps=1, **settings))  # the imports
    start = time.process_time()
    found = list(autobatch.relax(images, reprobe=True, **settings))
    seconds = time.process_time() - start
    evaluations = sum(atoms.info["relax_evaluations"] for atoms in found)
    converged = sum(atoms.info["relax_status"] == "converged" for atoms in found)
    return seconds, evaluations, converged, np.array([a.get_potential_energy() for a in found])


def main(weights: str) -> None:
    images = ase.io.read(DRUGS, ":")
    print(machine())
    rows = {"relax": ours(images, weights), "Auto3D": theirs(images)}
    fastest, *_, lowest = rows["relax"]
    for name, (seconds, evaluations, converged, energies) in rows.items():
        print(
            f"{name:7} {seconds:6.1f} s {seconds / fastest:5.1f} times, "
            f"{evaluations / len(images):6.1f} evaluations each, {converged} converged, "
            f"median {1000 * np.median(energies - lowest):.1f} meV above"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
