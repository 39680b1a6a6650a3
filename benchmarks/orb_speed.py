"""One ORB v3 + D3 evaluation of drugs12 as one batch, beside orb-models' own path. CPU, float32.

python -m benchmarks.orb_speed

The weights are random and of the published size: cost does not depend on their values.
"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
import torch

from autobatch import kernels
from autobatch.batch import Batch
from autobatch.job import Job
from autobatch.potentials.models import choose_model
from autobatch.settings import Settings
from benchmarks.conformers import DRUGS, conformers, drugs, finish, machine

REPEATS = 5
MULTIPLY_ADDS = 2 * (5 * (256 + 1024 + 256) + (128 + 1024 + 256)) * 1024
"""Per edge, forward and back, in five rounds and the encoder."""


def random_checkpoint() -> Path:
    path = Path("build/random_orb_v3.ckpt")
    if not path.exists():
        kernels.warp()
        from orb_models.forcefield.pretrained import orb_v3_conservative_architecture

        torch.manual_seed(0)
        path.parent.mkdir(exist_ok=True)
        torch.save(orb_v3_conservative_architecture(device="cpu").state_dict(), path)
    return path


def our_job(**values: object) -> Job:
    settings = Settings.of({"device": "cpu"} | values)
    job = Job(choose_model(settings), random_checkpoint(), settings)
    finish(job.load())
    return job


def ours(job: Job) -> Callable[[int], torch.Tensor]:
    return lambda count: job.loaded.potential(Batch.of(drugs()[:count])).forces


def theirs() -> Callable[[int], torch.Tensor]:
    from orb_models.forcefield.inference.d3_model import AlchemiDFTD3, D3SumModel
    from orb_models.forcefield.pretrained import orb_v3_conservative_inf_omat

    options = {"device": "cpu", "compile": False, "precision": "float32-highest"}
    network, adapter = orb_v3_conservative_inf_omat(str(random_checkpoint()), **options)
    summed, images = D3SumModel(network, AlchemiDFTD3()), ase.io.read(DRUGS, ":")
    return lambda count: summed.predict(adapter.from_ase_atoms_list(images[:count], device="cpu"))[
        "grad_forces"
    ]


def measure(who: str) -> dict:
    """In a process of its own, so that neither inherits the other's heap."""
    job = our_job()
    evaluate = ours(job) if who == "ours" else theirs()
    evaluate(2)
    job.meter.memory.release()
    seconds = []
    with job.meter.aside() as memory:
        for _ in range(REPEATS):
            start = time.perf_counter()
            forces = evaluate(12).detach()
            seconds.append(time.perf_counter() - start)
    return {"seconds": np.median(seconds), "bytes": memory.added_bytes, "forces": forces.tolist()}


def seconds_per_multiply_add() -> float:
    left, right, out = torch.randn(2048, 1024), torch.randn(1024, 1024), torch.empty(2048, 1024)
    seconds = []
    for _ in range(50):
        start = time.perf_counter()
        torch.mm(left, right, out=out)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)) / (2048 * 1024 * 1024)


def shares_of_a_job() -> None:
    job = our_job(max_steps=4)
    work = [
        pair for run, costs in job.scale(conformers(1000)) for pair in zip(run, costs, strict=True)
    ]
    finish(job.probe())
    with job.meter.span("relax") as loop:
        finish(job.relax(work[:24]))
    shares = ", ".join(f"{name} {p.seconds / loop.seconds:.1%}" for name, p in loop.parts.items())
    print(f"in the loop, at the probed budget of {job.budget.limits[False]:,.0f} edges: {shares}")
    print(
        f"the probe, for a job of 1,000 such molecules: {job.meter.passes['probe'].seconds:.1f} s"
    )


def main() -> None:
    command = [sys.executable, "-m", "benchmarks.orb_speed"]
    found = {
        who: json.loads(subprocess.check_output([*command, who])) for who in ("theirs", "ours")
    }
    edges = int(sum(costs.sum() for _, costs in our_job().scale(drugs())))
    floor = MULTIPLY_ADDS * seconds_per_multiply_add() * edges
    print(f"{machine()}; {edges:,} edges; the matrix products alone take {floor:.2f} s")
    for who, label in (("theirs", "orb-models"), ("ours", "relax")):
        seconds, size = found[who]["seconds"], found[who]["bytes"]
        print(
            f"{label:10} {seconds:.2f} s, {1e6 * seconds / edges:.0f} µs and "
            f"{size / edges / 1000:.0f} kB per edge, {floor / seconds:.0%} of the floor's rate"
        )
    stock, fast = found["theirs"], found["ours"]
    print(
        f"{stock['seconds'] / fast['seconds']:.2f} times faster, in "
        f"{fast['bytes'] / stock['bytes']:.2f} of the memory, with forces within "
        f"{np.abs(np.subtract(stock['forces'], fast['forces'])).max():.1e} eV/Å"
    )
    shares_of_a_job()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) > 1:
        with torch.compiler.set_stance("force_eager"):
            print(json.dumps(measure(sys.argv[1])))
    else:
        main()
