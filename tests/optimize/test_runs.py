"""Constraints, cells, minima, presets and paths together: in one batch, and through the command."""

import json
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from samples import SMALL_ORB, assert_same_results, rattled
from surfaces import Operations, Watched, case, emt, evaluate, relax, structure, xtb
from torch.profiler import ProfilerActivity, profile

from autobatch.core.results import NOISE, Status
from autobatch.core.settings import Settings
from autobatch.io.journal import Journal
from autobatch.optimize import Optimizer, bytes_needed

EVERYTHING = {"relax_cell": True, "ensure_minimum": True}


def mixture():
    """A free and a held molecule, a saddle, and a free and a held crystal."""
    images = [Atoms("Cu3", [[-2.2, 0, 0], [0, 0, 0], [2.1, 0, 0]]) for _ in range(3)]
    images[0].positions[0] = images[1].positions[0] = 1.2, 2.0, 0.1
    images += [rattled(bulk("Cu", a=3.8, cubic=True), seed) for seed in (1, 2)]
    for atoms in images[1], images[4]:
        atoms.info["freeze"] = "1,2"
    return images


def test_a_path_does_not_depend_on_batch_mates():
    images = mixture()
    together = [Watched(emt(atoms)) for atoms in images]
    optimizer, waiting = Optimizer(**EVERYTHING), list(enumerate(images))
    while waiting or len(optimizer):
        arriving, waiting = waiting[:1], waiting[1:]
        optimizer.admit([structure(atoms) for _, atoms in arriving], [t for t, _ in arriving])
        optimizer.step(*evaluate(optimizer, together))
    for atoms, batched in zip(images, together, strict=True):
        alone = Watched(emt(atoms))
        assert relax(atoms, alone, **EVERYTHING).status is Status.CONVERGED
        np.testing.assert_allclose(batched.path, alone.path, atol=1e-6)


def at_rest_and_not(copies):
    """An optimiser in which half of each kind has converged, and is being inspected."""
    starts = [structure(atoms) for atoms in mixture()] * 2 * copies
    optimizer = Optimizer(**EVERYTHING)
    optimizer.admit(starts, range(len(starts)))
    optimizer.step(*made_up(optimizer.batch, len(starts) // 2))
    return optimizer


def made_up(batch, moving):
    forces = batch.positions.sin() * torch.from_numpy(batch.tickets < moving)[batch.owner, None]
    return torch.zeros(len(batch)).double(), 0.1 * forces, 0 * batch.cell


def test_a_step_has_as_many_operations_for_many_structures_as_for_few():
    counts = []
    for copies in 1, 4:
        optimizer = at_rest_and_not(copies)
        answer = made_up(optimizer.batch, 10 * copies)
        with Operations() as operations:
            optimizer.step(*answer)
        counts.append(operations.counts)
    assert counts[0] == counts[1] and not counts[0]["_linalg_eigh"]
    assert not {"_local_scalar_dense", "nonzero", "masked_select", "equal"} & set(counts[0])


def test_the_numerics_need_no_values_on_the_host():
    """The meta device holds none, and refuses to mix with the CPU, so it stands in for a GPU."""
    for bucket in at_rest_and_not(1).buckets:
        moved = bucket.map(lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x)
        bounded = replace(moved.host.settings, max_energy_change=1e-5, max_displacement=1e-3)
        moved.host.objective = moved.host.objective._replace(settings=bounded)
        iterate, tensors = moved.iterate, []
        moved.judge(iterate.energy, iterate.forces, iterate.forces[:, -3:]).map(tensors.append)
        assert tensors and all(tensor.is_meta for tensor in tensors)
        moved.advance()
        assert moved.iterate.trial.is_meta


def test_the_memory_estimate_bounds_the_peak():
    images = [rattled(bulk("Si").repeat((4, 2, 2))), rattled("C6H6")] * 3
    for atoms in images:
        atoms.info["freeze"] = "1,2;3,4;5,6;7,8;9,10"
    starts, optimizer = [structure(atoms) for atoms in images], Optimizer(**EVERYTHING)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        for tickets in range(4), [4, 5]:
            optimizer.admit([starts[t] for t in tickets], tickets)
            optimizer.step(*made_up(optimizer.batch, len(starts)))
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    peak = max(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]))
    estimate = bytes_needed(starts, Settings(**EVERYTHING)).sum()
    assert estimate / 6 < peak < estimate


@pytest.mark.parametrize("bound", ["max_energy_change", "max_displacement"])
def test_a_bound_on_the_last_step_keeps_it_going(bound):
    atoms, surface = case("CH3CH2OH")
    outcome = relax(atoms, surface, fmax=0.5, trajectory=True, **{bound: 1e-4})
    changes = [
        abs(b.energy - a.energy)
        if bound == "max_energy_change"
        else np.linalg.norm(b.positions - a.positions, axis=1).max()
        for a, b in zip(outcome.path, outcome.path[1:], strict=False)
    ]
    assert outcome.status is Status.CONVERGED and changes[-1] < 1e-4 <= min(changes[:-1])
    short = relax(atoms, surface, fmax=0.5, max_steps=len(changes) - 1, **{bound: 1e-4})
    assert short.status is Status.UNCONVERGED and "settled" in short.reason


def test_the_presets_end_ever_nearer_to_the_minimum():
    atoms, energies = rattled("CH3CH2OH", by=0.1), []
    assert Settings.layered("default", {}) == Settings()
    for preset in "loose", "default", "tight":
        optimizer, surfaces = Optimizer.of(Settings.layered(preset, {}), "cpu"), [xtb(atoms)]
        optimizer.admit([structure(atoms)], [0])
        while not (left := optimizer.step(*evaluate(optimizer, surfaces))):
            pass
        energies.append(left[0][1].energy)
    assert energies[0] > energies[1] > energies[2]
    assert energies[2] == pytest.approx(relax(atoms, xtb(atoms), fmax=1e-4).energy, abs=1e-6)


def test_a_path_has_the_good_evaluations_with_their_cells_and_no_probes():
    atoms = mixture()[3]
    watched = Watched(emt(atoms), {2}, lambda energy, *rest: (np.nan, *rest))
    outcome = relax(atoms, watched, trajectory=True, pressure=3.0, **EVERYTHING)
    good = np.delete(watched.path, 1, axis=0)[: len(outcome.path)]
    assert np.array_equal([frame.positions for frame in outcome.path], good)
    assert np.array_equal(outcome.path[-1].positions, outcome.positions)
    for positions, cell, energy, forces in outcome.path:
        expected = emt(atoms)(positions, cell)
        assert energy == pytest.approx(expected[0], abs=1e-9)
        np.testing.assert_allclose(forces, expected[1], atol=1e-9)
    assert relax(atoms, emt(atoms)).path is None


def test_a_resumed_run_ends_as_an_undisturbed_one(relax, monkeypatch):
    images = mixture()
    ase.io.write("in.xyz", images)
    job = ["run", "in.xyz", "--calculator", "samples:emt", "--scales-with", "n_atoms"]
    job += ["--relax-cell", "--pressure", "2", "--ensure-minimum", "--config", "tight"]
    assert relax(*job, "-o", "calm.xyz", "--report", "report.json").returncode == 0
    assert json.loads(Path("report.json").read_text())["settings"]["pressure"] == 2

    calculate = EMT.calculate

    def interrupted(calculator, atoms, *more):
        if atoms.pbc.any() and np.allclose(atoms.positions, images[4].positions):
            raise KeyboardInterrupt
        calculate(calculator, atoms, *more)

    with monkeypatch.context() as patch:
        patch.setattr("autobatch.batching.budget.SerialBudget.MAX_IN_FLIGHT", 1)
        patch.setattr(EMT, "calculate", interrupted)
        assert relax(*job).returncode == 130
    assert len(Journal(Path("in.relaxed.xyz.journal"), create=False)) == 4
    refusal = relax(*job, "--pressure", "3")
    assert refusal.returncode == 2 and "--pressure changed from 2.0 to 3.0" in refusal.stderr
    assert relax(*job).returncode == 0

    found, expected = ase.io.read("in.relaxed.xyz", ":"), ase.io.read("calm.xyz", ":")
    assert_same_results(found, expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.cell, theirs.cell, atol=1e-6)
        assert ours.info["relax_lowest_frequency"] == theirs.info["relax_lowest_frequency"] > -NOISE
    crystal = found[3].copy()
    crystal.calc = EMT()
    np.testing.assert_allclose(found[3].get_stress(), crystal.get_stress(), atol=1e-6)
    np.testing.assert_allclose(crystal.get_stress()[:3] / ase.units.GPa, -2, atol=0.01)


def test_a_shrinking_cell_keeps_all_its_neighbours(relax):
    ase.io.write("0.xyz", bulk("C", a=4.2))
    model = "--weights", SMALL_ORB, "--scales-with", "n_atoms", "--allow-partial"
    squeeze = "--relax-cell", "--pressure", "300", "--max-steps", "4"
    assert relax("run", "0.xyz", "-o", "1.xyz", *model, *squeeze).returncode == 0
    assert relax("run", "1.xyz", "-o", "2.xyz", *model, "--max-steps", "0").returncode == 0
    start, end, afresh = (ase.io.read(f"{step}.xyz") for step in range(3))
    assert end.get_volume() < 0.7 * start.get_volume()
    assert end.get_potential_energy() == pytest.approx(afresh.get_potential_energy(), abs=1e-4)
