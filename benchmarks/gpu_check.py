"""What only a CUDA machine can show: parity, the probe against real out-of-memory, throughput.

Needs torch, NumPy, SciPy, ASE and psutil. Without Warp it leaves out D3, crystals and the n_edges
scaler, and says so. Exits 1 if a check fails.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from ase.build import bulk, molecule

from autobatch.batch import Batch
from autobatch.io.atoms import from_atoms
from autobatch.job import Job
from autobatch.potentials.d3 import D3
from autobatch.potentials.interface import Corrected, GraphPotential
from autobatch.potentials.loading import Loaded
from autobatch.potentials.models import choose_model
from autobatch.potentials.orb_checkpoint import OrbCheckpoint
from autobatch.potentials.orb_fast import FastOrb
from autobatch.results import Record
from autobatch.settings import Precision, Settings
from autobatch.structures import Structure
from benchmarks.conformers import conformers, drugs, finish

SMALL_ORB = Path(__file__).parent.parent / "tests/fixtures/small_orb.ckpt"
HAS_WARP = all(map(find_spec, ("warp", "nvalchemiops", "orb_models")))
EVALUATIONS = 20
GIB = 2**30

failures: list[str] = []


def verify(holds: bool, claim: str) -> None:
    print(f"  {'ok    ' if holds else 'FAILED'} {claim}")
    if not holds:
        failures.append(claim)


def full_size(small: OrbCheckpoint) -> OrbCheckpoint:
    """Seeded random weights with the published models' sizes, which cost what theirs cost."""
    torch.manual_seed(0)
    tensors = {k: v for k, v in small.tensors.items() if ".NN-" not in k and "stacks" not in k}

    def add(name: str, *widths: int, norm: bool = True) -> None:
        for index, shape in enumerate(pairwise(widths)):
            tensors.update(torch.nn.Linear(*shape).state_dict(prefix=f"{name}.mlp.NN-{index}."))
        if norm:
            tensors[f"{name}.layer_norm.weight"] = torch.ones(widths[-1])

    tensors["model.atom_emb.embeddings.weight"] = torch.randn(119, 256)
    add("model._encoder._node_fn", 256, 1024, 1024, 256)
    add("model._encoder._edge_fn", 128, 1024, 1024, 256)
    add("heads.energy", 256, 256, 1, norm=False)
    for name in (f"model.gnn_stacks.{index}" for index in range(5)):
        for part in ("node", "edge"):
            add(f"{name}._{part}_mlp", 768, 1024, 1024, 256)
        for gate in ("send", "receive"):
            tensors.update(torch.nn.Linear(256, 1).state_dict(prefix=f"{name}._{gate}_attn."))
    return replace(small, tensors=tensors)


def job_on(device: str, checkpoint: OrbCheckpoint, precision: Precision, **values: object) -> Job:
    scaler = "n_edges" if HAS_WARP else "n_atoms"
    settings = Settings.of({"device": device, "d3": HAS_WARP, "scales_with": scaler} | values)
    job = Job(choose_model(settings), None, settings)
    dtype = torch.float64 if precision is Precision.FLOAT64 else torch.float32
    network = FastOrb(checkpoint, job.device, dtype)
    potential = GraphPotential(network, job.model.cutoff, job.model.nearest, job.meter)
    corrected = Corrected(potential, D3(job.device), job.meter) if HAS_WARP else potential
    job.loaded = Loaded(corrected, "fast", precision, network)
    return job


def sized(job: Job, structures: list[Structure]) -> list[tuple[Structure, float]]:
    work = [pair for run, costs in job.scale(structures) for pair in zip(run, costs, strict=True)]
    finish(job.probe())
    return work


def relaxed(
    job: Job, work: list[tuple[Structure, float]], on_step: Callable[[int], None] = lambda _: None
) -> list[Record]:
    records = []
    with job.meter.span("relax"):
        for number, step in enumerate(job.relax(work)):
            records += step.finished
            on_step(number)
    return sorted(records, key=lambda record: record.structure.index)


def small_molecules(count: int) -> list[Structure]:
    names = ("H2O", "NH3", "CH4", "H2CO", "CH3OH", "CH3CH2OH")
    return list(conformers(count, [from_atoms(0, molecule(name)) for name in names]))


def check_parity(device: str, small: OrbCheckpoint, full: OrbCheckpoint) -> None:
    print("CPU against GPU")
    structures = drugs()[:4] + ([from_atoms(4, bulk("Si", cubic=True))] if HAS_WARP else [])
    for name, checkpoint in (("random full-size", full), ("trained small", small)):
        host, card = (job_on(d, checkpoint, Precision.FLOAT32).loaded for d in ("cpu", device))
        inputs = structures if checkpoint is full else small_molecules(12)
        reference = host.potential(Batch.of(inputs)).forces
        exact, rough = (
            float(
                (card.potential(Batch.of(inputs, device), r).forces.cpu() - reference).abs().max()
            )
            for r in (False, True)
        )
        verify(exact < 1e-4, f"{name} ORB: forces within {exact:.1e} eV/Å (TF32: {rough:.1e})")

    def relax_on(where: str, precision: Precision) -> list[Record]:
        job = job_on(where, small, precision, max_scaler=1e9)
        return relaxed(job, sized(job, small_molecules(60)))

    host = relax_on("cpu", Precision.FLOAT64)
    for precision, tolerance in ((Precision.FLOAT64, 1e-5), (Precision.MIXED, 2e-3)):
        card = relax_on(device, precision)
        gap = max(abs(a.outcome.energy - b.outcome.energy) for a, b in zip(host, card, strict=True))
        counts = [sum(record.outcome.evaluations for record in run) for run in (host, card)]
        converged = all(record.outcome.status == "converged" for record in card)
        claim = f"60 relaxations in {precision}: energies within {gap:.1e} eV"
        verify(converged and gap < tolerance, f"{claim}; {counts[1]} evaluations, CPU {counts[0]}")


def check_probe(job: Job) -> None:
    print("The probe")
    for probe in job.probes:
        before, after = probe.reserved_bytes_before / GIB, probe.reserved_bytes_after / GIB
        peak = max(rung.peak_bytes for rung in probe.rungs) / GIB
        claim = (
            f"from the {probe.start}: {probe.stopped_by} at {probe.rungs[-1].structures} copies; "
            f"reserved {before:.2f} GiB before, {peak:.1f} at the peak, {after:.2f} after"
        )
        verify(probe.stopped_by == "out of memory" and after < before + 0.1, claim)
    seconds, budget = job.meter.passes["probe"].seconds, job.budget.limits[False]
    print(f"         {seconds:.1f} s; budget {budget:,.0f} {job.settings.scales_with}")


def check_throughput(device: str, full: OrbCheckpoint, count: int) -> None:
    limit = None
    for precision, compiled in (("float32", False), ("mixed", False), ("mixed", True)):
        steps = {"max_steps": EVALUATIONS - 1, "max_scaler": limit}
        job = job_on(device, full, Precision(precision), **steps)
        # Enough of the smallest molecule to overflow any card, so that both ladders must fail.
        work = sized(job, list(conformers(count if limit else max(count, 20_000))))[:count]
        if limit is None:
            check_probe(job)
            limit = job.budget.limits[False]
            print(f"{count:,} drug molecules, {EVALUATIONS} evaluations each, random weights")
        start = time.perf_counter()
        if compiled:
            finish(job.compile())
        compiling = time.perf_counter() - start
        evaluations = sum(record.outcome.evaluations for record in relaxed(job, work))
        loop = job.meter.passes["relax"]
        print(
            f"         {precision}{f', compiled in {compiling:.0f} s' if compiled else ''}: "
            f"{evaluations / loop.seconds / EVALUATIONS:.0f} molecules/s; "
            + ", ".join(f"{n} {p.seconds / loop.seconds:.0%}" for n, p in loop.parts.items())
            + f"; peak {loop.peak_bytes / GIB:.1f} GiB, out of memory {job.budget.shrinks} times"
        )
        job.meter.memory.release()


def check_synchronisations(device: str, full: OrbCheckpoint) -> None:
    print("Waits for the device")
    job = job_on(device, full, Precision.MIXED, max_steps=8, max_scaler=1e9)
    work, totals = sized(job, list(conformers(120))), []
    with warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            relaxed(job, work, lambda _: totals.append(len(waits)))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    most = int(np.diff(totals).max())
    verify(most <= 8, f"{np.median(np.diff(totals)):.0f} in a step, {most} at most")


def check_colleague(device: str, full: OrbCheckpoint) -> None:
    print("Another program takes most of the card in mid-run")
    job = job_on(device, full, Precision.FLOAT32, max_steps=4, max_scaler=1e9)
    work, taken = sized(job, list(conformers(120))), []
    calm = relaxed(job, work)

    def intrude(step: int) -> None:
        if step == 1:
            job.meter.memory.release()
            size = job.meter.memory.free() - 2 * GIB
            taken.append(torch.empty(size, dtype=torch.uint8, device=device))

    crowded = relaxed(job, work, intrude)
    taken.clear()
    job.meter.memory.release()
    gaps = [abs(a.outcome.energy - b.outcome.energy) for a, b in zip(calm, crowded, strict=True)]
    claim = f"the budget shrank {job.budget.shrinks} times; energies within {max(gaps):.1e} eV"
    verify(job.budget.shrinks > 0 and max(gaps) < 1e-2, claim)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--molecules", type=int, default=3000)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device, so every check is skipped")
    print(f"{torch.cuda.get_device_name(options.device)}, torch {torch.__version__}")
    if not HAS_WARP:
        print("Skipped, because Warp is not installed: D3, crystals, the n_edges scaler")
    small = OrbCheckpoint.read(SMALL_ORB, choose_model(Settings()))
    full = full_size(small)
    check_parity(options.device, small, full)
    check_synchronisations(options.device, full)
    check_colleague(options.device, full)
    check_throughput(options.device, full, options.molecules)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
