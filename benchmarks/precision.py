"""How many evaluations of a relaxation in mixed precision are precise, on the stand-in card.

PYTHONPATH=tests/support python -m benchmarks.precision [small] [full]

The small network is trained, and is relaxed on as it is. The full-size one has random weights and
no minima, so only its rounding error is used: it is added to a real potential's rough evaluations.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.constraints import FixAtoms, FixBondLengths
from samples import SMALL_ORB
from stand_in import CARD, plugged_in

from autobatch.core.events import drained
from autobatch.core.results import Record, Status
from autobatch.core.settings import Precision, Settings
from autobatch.core.structures import Bools, Structure
from autobatch.device.batch import Batch, Prediction, Rounding
from autobatch.device.memory import memory_of
from autobatch.device.meter import Meter
from autobatch.engine.local import LocalEngine
from autobatch.engine.protocol import Plan
from autobatch.io.atoms import from_atoms
from autobatch.potentials.loading import GraphPotential, Loaded, Potential, load
from autobatch.potentials.models import choose_model
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.fast import FastOrb
from autobatch.potentials.orb.loader import measure_rounding
from autobatch.potentials.orb.message_passing import Products
from autobatch.workflows.job.checks import input_starts
from benchmarks.conformers import drugs, finish
from benchmarks.orb_speed import random_checkpoint

KNOWN = ("H2O", "NH3", "CH4", "H2CO", "CH3OH", "CH3CH2OH")
"""To the small network."""
MODEL = choose_model(Settings(d3=False))


class Case(NamedTuple):
    name: str
    structures: list[Structure]
    settings: dict[str, Any]
    surface: dict[str, str] | None = None
    """The settings of the potential that is relaxed on, if it is not the network."""


def rattled(images: list[Atoms], by: float = 0.05) -> list[Structure]:
    for seed, atoms in enumerate(images):
        atoms.arrays.pop("initial_magmoms", None)
        atoms.rattle(by, seed=seed)
    return [from_atoms(index, atoms) for index, atoms in enumerate(images)]


def constrained(count: int) -> list[Structure]:
    """Alcohols with two atoms fixed, or a bond held, where they are after rattling."""
    images = [molecule(KNOWN[4 + index % 2]) for index in range(count)]
    for index, atoms in enumerate(images):
        atoms.rattle(0.05, seed=index)
        atoms.set_constraint(FixAtoms([0, 1]) if index % 4 < 2 else FixBondLengths([(0, 1)]))
    return [from_atoms(index, atoms) for index, atoms in enumerate(images)]


def alloys(count: int) -> list[Structure]:
    images, rng = [], np.random.default_rng(0)
    for index in range(count):
        atoms = bulk("Cu", a=3.8, cubic=True).repeat((1, 1, 1 + index % 2))
        atoms.numbers[:: 2 + index % 3] = 79
        atoms.set_cell(atoms.cell @ rng.normal(np.eye(3), 0.02), scale_atoms=True)
        images.append(atoms)
    return rattled(images)


def small_cases() -> Iterator[Case]:
    molecules = rattled([molecule(KNOWN[index % 6]) for index in range(120)])
    yield Case("120 small molecules", molecules, {})
    unchecked = {"ensure_minimum": False}
    yield Case("the same, unchecked", molecules, unchecked)
    yield Case("in Cartesians, unchecked", molecules, unchecked | {"coordinates": "cartesian"})
    yield Case("36 of them to 0.001 eV/Å", molecules[:36], {"fmax": 0.001})
    yield Case("60 constrained alcohols", constrained(60), {})
    yield Case("the same, unchecked", constrained(60), unchecked)
    emt = {"calculator": "ase.calculators.emt:EMT"}
    yield Case("24 alloys' cells, on EMT", alloys(24), {"relax_cell": True}, emt)


def full_cases() -> Iterator[Case]:
    emt, xtb = {"calculator": "ase.calculators.emt:EMT"}, {"model": "gfn2-xtb"}
    yield Case("12 alloys' cells, on EMT", alloys(12), {"relax_cell": True}, emt)
    yield Case("drugs12, on GFN2-xTB", drugs(), {}, xtb)


def with_error_of(network: Potential, case: Case) -> Potential:
    settings = Settings.of(case.surface or {})
    surface = drained(load(choose_model(settings), settings, Meter.on_host()), print).potential

    def potential(batch: Batch, rough: Bools | bool = False) -> Prediction:
        exact = surface(batch)
        if not np.any(rough):
            return exact
        found, wanted = network(batch, rough)._asdict(), network(batch)._asdict()
        names = (
            ["energies", "forces", "stresses"] if batch.strained.any() else ["energies", "forces"]
        )
        errors = {name: found[name] - wanted[name] for name in names}
        return exact._replace(**{name: getattr(exact, name) + errors[name] for name in names})

    return potential


def relaxed(
    case: Case, potential: Potential, rounding: Rounding | None
) -> tuple[list[Record], Counter[bool]]:
    """The results, and the evaluations by whether they were rough."""
    counts: Counter[bool] = Counter()

    def counting(batch: Batch, rough: Bools | bool = False) -> Prediction:
        counts.update(np.full(len(batch), rough).tolist())
        return potential(batch, rough)

    settings = Settings.of(
        {"d3": False, "max_scaler": 1e9, "scales_with": "n_atoms"} | case.settings
    )
    engine, plan = LocalEngine(MODEL, settings), Plan(MODEL, settings)
    engine.loaded = Loaded(counting, "fast", Precision.FLOAT32, MODEL.edge_bytes)
    if rounding:
        engine.loaded = replace(engine.loaded, precision=Precision.MIXED, rounding=rounding)
    work = plan.add(list(input_starts(case.structures, MODEL, settings)), engine.size)
    finish(engine.prepare(plan))
    records = [result.record for step in engine.relax(plan, work) for result in step.finished]
    return sorted(records, key=lambda record: record.structure.index), counts


def measure(weights: Path, cases: Callable[[], Iterator[Case]]) -> None:
    checkpoint, meter = (
        OrbCheckpoint.read(replace(MODEL, weights=weights)),
        Meter(CARD, memory_of(CARD)),
    )
    for kind in (Products.TF32, Products.FLOAT16):
        network = GraphPotential(FastOrb(checkpoint, CARD, torch.float32, kind), MODEL, meter)
        force, smooth = rounding = measure_rounding(network, CARD)
        print(f"{kind}: forces off by {1e3 * force:.1f} meV/Å, {smooth:.0%} smooth")
    for case in cases():
        potential = with_error_of(network, case) if case.surface else network
        found, reference = relaxed(case, potential, rounding), relaxed(case, potential, None)[0]
        print(f"  {case.name}: {compared(*found, reference)}", flush=True)


def compared(found: list[Record], counts: Counter[bool], reference: list[Record]) -> str:
    usual = np.mean([record.outcome.evaluations for record in reference])
    total, precise = counts.total() / len(found), counts[False] / len(found)
    gaps = [a.outcome.energy - b.outcome.energy for a, b in zip(found, reference, strict=True)]
    converged = (
        sum(r.outcome.status is Status.CONVERGED for r in run) for run in (found, reference)
    )
    return (
        f"{precise:.2f} precise of {total:.2f}, {total / usual - 1:+.1%} on float32's {usual:.2f}; "
        f"{' and '.join(map(str, converged))} converge, "
        f"{1e3 * np.median(np.abs(gaps)):.3f} meV apart in the median"
    )


if __name__ == "__main__":
    for size in sys.argv[1:] or ("small", "full"):
        print(f"The {size} network")
        weights = SMALL_ORB if size == "small" else random_checkpoint()
        with plugged_in(2**33):
            measure(weights, small_cases if size == "small" else full_cases)
