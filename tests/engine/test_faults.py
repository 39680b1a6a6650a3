"""Faults in flight. Every input has one record, in order, equal to the undisturbed run's."""

import json
import random
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.constraints import FixAtoms
from faulty import install
from samples import CappedMemory, assert_same_results, conformers, rattled, springs

from autobatch.chem.checks import changes
from autobatch.chem.graph.bonds import CHEMICAL_REACH
from autobatch.core.settings import Precision
from autobatch.device.batch import Rounding
from autobatch.engine import local
from autobatch.optimize import Optimizer
from autobatch.potentials.loading import Loaded

MB = 2**20
SULPHUR = 16


in_internals = pytest.mark.parametrize("coordinates", ["auto"])
also_overlapping = pytest.mark.parametrize("overlapping", [False, True])


@pytest.fixture
def overlapping():
    """Whether the host works during evaluations, as it does beside a card."""
    return False


@pytest.fixture
def coordinates():
    """Springs relax ten times as fast in these, and most faults never reach the optimiser."""
    return "cartesian"


@pytest.fixture
def run(relax, monkeypatch, coordinates, overlapping):
    """Relax `images` on a batched potential; gives the process, the records and the report."""

    def run(images, potential, *options, card=None):
        ase.io.write("in.xyz", images)
        Path("w").touch()
        Path("out.xyz").unlink(missing_ok=True)
        install(potential, monkeypatch.setattr)
        monkeypatch.setattr(local, "memory_of", lambda _: card or CappedMemory(1000 * MB))
        monkeypatch.setattr(local, "evaluates_unattended", lambda *_: overlapping)
        options += "--coordinates", coordinates
        done = relax(
            "run", "in.xyz", "-o", "out.xyz", "--weights", "w", "--report", "r.json", *options
        )
        if not Path("out.xyz").exists():
            return done, None, None
        return done, ase.io.read("out.xyz", ":"), json.loads(Path("r.json").read_text())

    return run


_undisturbed = {}


@pytest.fixture
def undisturbed(run, coordinates):
    if coordinates not in _undisturbed:
        _undisturbed[coordinates] = run(conformers(30), springs, "--max-scaler", 1e6)[1]
    return _undisturbed[coordinates]


def on_card(card, loads=None):
    """Holds 0.1 MB per edge, after a neighbour list that allocates outside torch's cache."""

    def potential(batch, rough=False):
        edges = int((batch.sizes * (batch.sizes - 1)).sum())
        card.allocate_outside_torch(72)
        activations = [card.allocate(edges * MB // 20) for _ in range(2)]
        if loads is not None:
            loads.append(edges)
        return activations and springs(batch)

    return potential


@also_overlapping
def test_the_probed_budget_fills_the_card_and_is_refilled(run, undisturbed):
    card, loads = CappedMemory(30 * MB), []
    _, results, report = run(conformers(30), on_card(card, loads), card=card)
    assert_same_results(results, undisturbed)
    assert [probe["reserved_bytes_after"] for probe in report["probes"]] == [0, 0]
    assert report["probes"][1]["stopped_by"] == "out of memory"
    assert report["out_of_memory"] == 0
    budget, rungs = report["budgets"]["molecules"], sum(len(p["rungs"]) for p in report["probes"])
    steady = loads[rungs : len(loads) * 2 // 3]
    assert 0.6 * budget < np.mean(steady) <= max(steady) <= budget <= 300


@in_internals
def test_a_colleague_takes_memory_and_gives_it_back(run, undisturbed):
    card, loads = CappedMemory(60 * MB), []
    potential = on_card(card, loads)

    def shared_card(batch, rough=False):
        card.capacity = (12 if 3 <= len(loads) < 10 else 60) * MB
        return potential(batch)

    _, results, report = run(conformers(45), shared_card, "--max-scaler", 500, card=card)
    assert_same_results(results[:30], undisturbed)
    assert report["out_of_memory"] > 0
    assert set(card.used_at_release) == {0}
    assert max(loads[10:]) > 120


@pytest.mark.parametrize(("seed", "coordinates"), [(0, "auto"), (1, "cartesian"), (2, "cartesian")])
def test_passing_faults_at_seeded_points_change_nothing(seed, run, undisturbed):
    dice, calm = random.Random(seed), [True]
    errors = [
        torch.OutOfMemoryError("x"),
        RuntimeError("Failed to allocate 72 bytes"),
        OSError("x"),
    ]

    def flaky(batch, rough=False):
        calm[0] = not calm[0] or dice.random() > 0.15
        prediction = springs(batch)
        if not calm[0] and dice.random() < 0.7:
            raise dice.choice(errors)
        if not calm[0]:
            prediction.forces[dice.randrange(len(batch.numbers))] = torch.nan
        return prediction

    assert_same_results(run(conformers(15), flaky, "--max-scaler", 300)[1], undisturbed[:15])


@in_internals
@also_overlapping
def test_the_optimiser_running_out_of_memory_changes_nothing(run, undisturbed, monkeypatch):
    calls, step = iter(range(10**6)), Optimizer.step

    def short_of_memory(self, *answer):
        leaving = step(self, *answer)
        if next(calls) in (2, 11):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return leaving

    monkeypatch.setattr(Optimizer, "step", short_of_memory)
    assert_same_results(run(conformers(30), springs, "--max-scaler", 400)[1], undisturbed)


def poisoned(fault, after=0):
    """Fails for any batch with sulphur in it, once that has been evaluated `after` times."""
    seen = [0]

    def potential(batch, rough=False):
        prediction, present = springs(batch), bool((batch.numbers == SULPHUR).any())
        seen[0] += present
        if present and seen[0] > after:
            if isinstance(fault, Exception):
                raise fault
            prediction.forces[batch.numbers == SULPHUR] = fault
        return prediction

    return potential


FAULTS = {
    "exception": (ValueError("SCF did not converge"), "SCF did not converge"),
    "nan": (torch.nan, "not finite"),
    "memory": (torch.OutOfMemoryError("x"), "out of memory even alone"),
}


@pytest.mark.parametrize(("fault", "reason"), FAULTS.values(), ids=FAULTS)
@also_overlapping
def test_a_bad_structure_fails_alone_in_the_probe_and_in_flight(fault, reason, run, undisturbed):
    images = conformers(30)
    images[4] = rattled("C2H6SO")  # the largest, so the probe meets it first
    card = CappedMemory(MB)
    done, results, report = run(images, poisoned(fault), card=card)
    bad = results.pop(4)
    assert (done.returncode, bad.info["relax_status"], bad.calc) == (3, "failed", None)
    assert reason in bad.info["relax_reason"]
    np.testing.assert_allclose(bad.positions, images[4].positions, atol=1e-8)
    assert_same_results(results, undisturbed[:4] + undisturbed[5:])
    assert [probe["index"] for probe in report["probes"]] == [0, 4, 9]
    assert len(card.used_at_release) >= 3


@in_internals
@pytest.mark.parametrize("fault", [ValueError("x"), 1e9], ids=["exception", "runaway"])
def test_a_structure_that_fails_on_the_way_keeps_its_last_good_geometry(fault, run):
    images = [*conformers(3), rattled("C2H6SO")]
    _, results, _ = run(images, poisoned(fault, after=2), "--max-scaler", 1e6)
    assert [atoms.info["relax_status"] for atoms in results] == ["converged"] * 3 + ["failed"]
    _, (again,), _ = run([results[3]], springs, "--max-steps", 0)
    assert results[3].get_potential_energy() == pytest.approx(again.get_potential_energy())
    assert np.abs(results[3].positions - images[3].positions).max() > 1e-3


@in_internals
def test_one_bad_step_is_retreated_from(run):
    start, visited = rattled("CH3OH"), []

    def pothole(batch, rough=False):
        visited.append(batch.positions)
        if (
            len(visited) > 2
            and len(batch.numbers) == 6
            and torch.equal(batch.positions, visited[2])
        ):
            raise ValueError("SCF did not converge")
        return springs(batch)

    assert run([start], pothole)[1][0].info["relax_status"] == "converged"


def test_a_structure_over_the_budget_is_tried_alone(run):
    calls = []
    images = [*conformers(4), rattled("C6H6"), *conformers(4)]
    done, _, _ = run(
        images, lambda b, rough: calls.append(b.sizes.tolist()) or springs(b), "--max-scaler", 60
    )
    assert done.returncode == 0
    assert {len(sizes) for sizes in calls if 12 in sizes} == {1}


def test_the_host_does_not_try_what_would_get_the_job_killed(run, monkeypatch):
    monkeypatch.setattr(local, "SMALL_BYTES", 0)
    host = CappedMemory(8 * MB)
    host.recovers = False
    _, results, _ = run([rattled("H2O"), rattled("C60")], on_card(host), card=host)
    assert [atoms.info["relax_status"] for atoms in results] == ["converged", "failed"]
    assert "more memory than this machine has" in results[1].info["relax_reason"]


@pytest.mark.parametrize("recovers", [True, False], ids=["card", "host"])
@also_overlapping
def test_a_device_that_others_have_filled_fails_nobody(recovers, run, undisturbed, monkeypatch):
    monkeypatch.setattr(local, "SMALL_BYTES", 0)
    card = CappedMemory(60 * MB)
    card.capacity, card.recovers = 4 * MB, recovers  # all but ethanol fit
    done, results, _ = run(conformers(10), on_card(card), card=card)
    assert (done.returncode, results, "2 structures did not fit" in done.stderr) == (2, None, True)
    card.capacity = card.size
    _, results, report = run(conformers(10), on_card(card), card=card)
    assert report["resumed"] == 8
    assert_same_results(results, undisturbed[:10])


def test_an_optimiser_that_finds_no_memory_any_more_stops_the_job(run, monkeypatch):
    calls, admit = iter(range(10**6)), Optimizer.admit

    def short_of_memory(self, *newcomers):
        if next(calls):
            raise torch.OutOfMemoryError("CUDA out of memory")
        admit(self, *newcomers)

    monkeypatch.setattr(Optimizer, "admit", short_of_memory)
    done, results, _ = run(conformers(9, ["H2O"]), springs, "--max-scaler", 1)
    assert (done.returncode, results, "no memory left" in done.stderr) == (2, None, True)


def break_optimiser(monkeypatch, method, afflicted, after=0):
    """`method` does its work and then raises, if `afflicted` holds for the atoms in flight."""
    original = getattr(Optimizer, method)
    is_property = isinstance(original, property)

    def raising(self, *arguments):
        answer = original.fget(self) if is_property else original(self, *arguments)
        hosts = [bucket.host for bucket in self.buckets]
        if any(afflicted(host.numbers[host.evaluations >= after]) for host in hosts):
            raise torch.linalg.LinAlgError("eigh did not converge")
        return answer

    monkeypatch.setattr(Optimizer, method, property(raising) if is_property else raising)


@in_internals
@pytest.mark.parametrize(("method", "after"), [("admit", 0), ("batch", 1), ("step", 2)])
@also_overlapping
def test_a_structure_on_which_the_optimiser_raises_fails_alone(
    method, after, run, undisturbed, monkeypatch
):
    images = conformers(10)
    images[4] = rattled("C2H6SO")
    break_optimiser(monkeypatch, method, lambda numbers: SULPHUR in numbers, after)
    done, results, _ = run(images, springs, "--max-scaler", 1e6)
    bad = results.pop(4)
    assert (done.returncode, bad.info["relax_status"]) == (3, "failed")
    assert "LinAlgError: eigh did not converge" in bad.info["relax_reason"]
    np.testing.assert_allclose(bad.positions, images[4].positions, atol=1e-8)
    assert_same_results(results, undisturbed[:4] + undisturbed[5:10])


@in_internals
def test_the_batch_is_full_again_once_a_fault_of_the_optimiser_is_traced(run, monkeypatch):
    images, sizes = [rattled("SH2"), *conformers(63, ["H2O"])], []
    break_optimiser(monkeypatch, "step", lambda numbers: SULPHUR in numbers, after=1)
    options = "--scales-with", "n_atoms", "--max-scaler", 48, "--max-steps", 3, "--fmax", 1e-9
    _, results, _ = run(images, lambda b, rough: sizes.append(len(b)) or springs(b), *options)
    assert [atoms.info["relax_status"] for atoms in results] == ["failed"] + ["unconverged"] * 63
    # Undisturbed, four batches of 16 take four calls each. Each of the five sizes adds two at most.
    assert len(sizes) <= 16 + 2 * 5 and sizes[-5] == 16


@in_internals
def test_an_optimiser_that_raises_for_everything_stops_the_job(run, monkeypatch):
    break_optimiser(monkeypatch, "step", lambda numbers: True)
    done, results, _ = run(conformers(4), springs, "--max-scaler", 1e6)
    assert (done.returncode, results, "even water" in done.stderr) == (2, None, True)


def test_a_result_that_cannot_be_compared_with_its_input_is_flagged(run, monkeypatch):
    bonded_pairs = changes.bonded_pairs

    def raising(reaches, *geometries):
        if CHEMICAL_REACH[SULPHUR] in reaches:
            raise IndexError("no such atom")
        return bonded_pairs(reaches, *geometries)

    monkeypatch.setattr(changes, "bonded_pairs", raising)
    images = [rattled("SH2"), *conformers(3)]
    _, (bad, *mates), _ = run(images, springs, "--max-scaler", 1e6, "--max-steps", 1)
    assert bad.info["relax_flags"] == "changes_unknown"
    assert "IndexError: no such atom" in bad.info["relax_changes"]
    assert not any("changes_unknown" in atoms.info.get("relax_flags", "") for atoms in mates)


@in_internals
def test_lone_atoms_have_a_cost(run):
    sizes = []
    run([Atoms("He")] * 50, lambda b, rough: sizes.append(len(b)) or springs(b), "--max-scaler", 20)
    assert (sum(sizes), max(sizes) < 20) == (50, True)


DEATHS = {
    "device": RuntimeError("CUDA error: unspecified launch failure"),
    "memory": torch.OutOfMemoryError("CUDA out of memory"),
    "nan": None,
}


@pytest.mark.parametrize("death", DEATHS.values(), ids=DEATHS)
@pytest.mark.parametrize("after", [0, 25])
def test_an_error_that_hits_everything_stops_the_job_resumably(death, after, run, undisturbed):
    calls = iter(range(10**6))

    def dying(batch, rough=False):
        prediction = springs(batch)
        if next(calls) >= after:
            if death is not None:
                raise death
            prediction.energies[:] = torch.nan
        return prediction

    done, results, _ = run(conformers(30), dying, "--max-scaler", 150)
    assert (done.returncode, results) == (2, None)
    assert Path("out.xyz.journal").exists() == bool(after)
    assert_same_results(run(conformers(30), springs, "--max-scaler", 150)[1], undisturbed)


def picky(batch, rough=False):
    if (batch.numbers == 8).any():
        raise KeyError("no parameters for oxygen")
    return springs(batch)


def test_a_long_run_of_failures_at_the_start_is_the_structures_own_if_others_work(run):
    _, results, _ = run(conformers(22, ["H2O"]) + conformers(4, ["CH4"]), picky, "--max-scaler", 1)
    assert [atoms.info["relax_status"] for atoms in results] == ["failed"] * 22 + ["converged"] * 4


def test_a_resumed_job_whose_rest_all_fails_still_finishes(run):
    def interrupted(batch, rough=False):
        if (batch.numbers == 8).any():
            raise KeyboardInterrupt
        return springs(batch)

    images = conformers(2, ["CH4", "H2O"])
    assert run(images, interrupted, "--max-scaler", 1)[1] is None
    _, results, _ = run(images, picky, "--max-scaler", 1)
    assert [atoms.info["relax_status"] for atoms in results] == ["converged", "failed"]


ROUNDING = Rounding(force=0.025, smooth=0.0)


def test_a_single_point_is_never_rough(run, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "faulty.Loaded",
        lambda p, code, _, **more: Loaded(p, code, Precision.MIXED, **more, rounding=ROUNDING),
    )
    run(
        conformers(3),
        lambda b, rough: calls.extend(rough) or springs(b),
        "--max-scaler",
        1e6,
        "--single-point",
    )
    assert calls == [False] * 3


@in_internals
def test_rough_forces_never_decide_convergence(run, monkeypatch):
    """Rough forces here lie: they vanish well before the minimum."""
    calls = []

    def two_speeds(batch, rough=False):
        calls.extend(rough)
        exact = springs(batch)
        hidden = batch.upload(rough)[batch.owner, None] & (exact.forces.abs() <= 0.2)
        return exact._replace(forces=exact.forces.masked_fill(hidden, 0))

    monkeypatch.setattr(
        "faulty.Loaded",
        lambda p, code, _, **more: Loaded(p, code, Precision.MIXED, **more, rounding=ROUNDING),
    )
    images = conformers(10)
    images[3].set_constraint(FixAtoms([0]))
    done, results, _ = run(images, two_speeds, "--max-scaler", 1e6)
    assert (done.returncode, calls[0], calls[-1]) == (0, True, False)
    _, exact, _ = run(results, springs, "--max-steps", 0)
    assert {atoms.info["relax_status"] for atoms in exact} == {"converged"}
