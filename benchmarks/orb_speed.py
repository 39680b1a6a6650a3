"""One ORB v3 + D3 evaluation of drugs12 as one batch, beside orb-models' own path. One thread.

python -m benchmarks.orb_speed

The weights are random and of the published size: cost does not depend on their values.
"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import torch

from autobatch.core.settings import Settings
from autobatch.device import kernels
from autobatch.device.batch import Batch
from autobatch.device.memory import HostMemory
from autobatch.device.meter import Meter
from autobatch.device.neighbours import count_edges
from autobatch.engine.local import LocalEngine
from autobatch.engine.protocol import Plan
from autobatch.potentials.models import choose_model
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.fast import CUTOFF
from autobatch.workflows.job.checks import input_starts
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


def our_engine(**values: object) -> LocalEngine:
    settings = Settings.of({"device": "cpu"} | values)
    engine = LocalEngine(replace(choose_model(settings), weights=random_checkpoint()), settings)
    finish(engine.load())
    return engine


def ours(engine: LocalEngine) -> Callable[[int], torch.Tensor]:
    return lambda count: engine.loaded.potential(Batch.of(drugs()[:count])).forces


def orb_models_own(weights: Path, device: str, precision: str) -> tuple[Any, Any]:
    """Its network with D3, uncompiled, and its adapter."""
    kernels.warp()
    from orb_models.forcefield import pretrained
    from orb_models.forcefield.inference.d3_model import AlchemiDFTD3, D3SumModel

    sizes = OrbCheckpoint.read(replace(choose_model(Settings()), weights=weights)).sizes
    build = pretrained.orb_v3_conservative_architecture
    pretrained.orb_v3_conservative_architecture = partial(build, **sizes)
    options = {"device": device, "compile": False, "precision": precision}
    network, adapter = pretrained.orb_v3_conservative_inf_omat(str(weights), **options)
    return D3SumModel(network, AlchemiDFTD3().to(device)), adapter


def theirs() -> Callable[[int], torch.Tensor]:
    summed, adapter = orb_models_own(random_checkpoint(), "cpu", "float32-highest")
    images = ase.io.read(DRUGS, ":")
    for atoms in images:
        atoms.info.clear()  # the adapter refuses the NumPy integers that ASE reads charges as
    return lambda count: summed.predict(adapter.from_ase_atoms_list(images[:count], device="cpu"))[
        "grad_forces"
    ]


def serve(who: str) -> None:
    """One evaluation per line of input, in a process that does not share the other's heap."""
    kernels.warp()
    evaluate = ours(our_engine()) if who == "ours" else theirs()
    meter = Meter(torch.device("cpu"), HostMemory())
    evaluate(2)
    meter.memory.release()
    baseline = meter.memory.used()
    print("{}", flush=True)
    for _ in sys.stdin:
        floor, start = seconds_per_multiply_add(), time.process_time()
        with meter.aside() as spent:
            forces = evaluate(12).detach().tolist()
        found = {"seconds": time.process_time() - start, "bytes": spent.peak_bytes - baseline}
        found["multiply_adds"] = 2 * found["seconds"] / (floor + seconds_per_multiply_add())
        print(json.dumps(found | {"forces": forces}), flush=True)


def in_turns() -> dict[str, dict]:
    """Each side's figures. They take turns, because a machine's speed drifts."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command, sides = [sys.executable, "-m", "benchmarks.orb_speed"], {}
    for who in ("theirs", "ours"):
        sides[who] = subprocess.Popen([*command, who], **pipes)
        json.loads(sides[who].stdout.readline())
    rounds: dict[str, list[dict]] = {who: [] for who in sides}
    for _ in range(REPEATS):
        for who, process in sides.items():
            process.stdin.write("\n")
            rounds[who].append(json.loads(process.stdout.readline()))
    for process in sides.values():
        process.communicate()
    return {
        who: runs[-1]
        | {key: np.median([run[key] for run in runs]) for key in ("seconds", "multiply_adds")}
        for who, runs in rounds.items()
    }


def seconds_per_multiply_add() -> float:
    left, right, out = torch.randn(2048, 1024), torch.randn(1024, 1024), torch.zeros(2048, 1024)
    start = time.process_time()
    for _ in range(20):
        torch.mm(left, right, out=out)
    return (time.process_time() - start) / (20 * 2048 * 1024 * 1024)


def shares_of_a_job() -> None:
    engine = our_engine(max_steps=2)
    plan = Plan(engine.model, engine.settings)
    work = plan.add(list(input_starts(conformers(1000), plan.model, plan.settings)), engine.size)
    finish(engine.prepare(plan))
    with engine.meter.span("relax") as loop:
        finish(engine.relax(plan, work[:24]))
    shares = ", ".join(f"{name} {p.seconds / loop.seconds:.1%}" for name, p in loop.parts.items())
    print(f"in the loop, at the probed budget of {plan.budget.limits[False]:,.0f} edges: {shares}")
    print(f"the probe, for 1,000 such molecules: {engine.meter.passes['probe'].seconds:.1f} s")


def main() -> None:
    found, edges = in_turns(), int(count_edges(Batch.of(drugs()), CUTOFF).sum())
    print(f"{machine()}; {edges:,} edges; CPU time")
    for who, label in (("theirs", "orb-models"), ("ours", "relax")):
        seconds, size = found[who]["seconds"], found[who]["bytes"]
        share = MULTIPLY_ADDS * edges / found[who]["multiply_adds"]
        print(
            f"{label:10} {seconds:.2f} s, {1e6 * seconds / edges:.0f} µs and "
            f"{size / edges / 1000:.0f} kB per edge, {share:.0%} of the floor's rate"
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
    torch.set_num_threads(1)  # a thread that waits for another spins, which counts as CPU time
    if len(sys.argv) > 1:
        with torch.compiler.set_stance("force_eager"):
            serve(sys.argv[1])
    else:
        main()
