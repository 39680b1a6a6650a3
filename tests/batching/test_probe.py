"""The probe, on a card with a capped allocator and on a host with a stopped clock."""

import gc
import weakref

import pytest
import torch
from samples import CappedMemory

from autobatch.batching import probe as probing
from autobatch.batching.probe import Bounds, Probe, Stop, budget_from, grow
from autobatch.device.memory import cgroup_limits, is_out_of_memory

MB = 2**20


def probed(card, trial, copies=10**6, limit=None, work=1e12):
    probe = Probe("molecules", "smallest", 0, cost=100.0)
    grow(probe, trial, Bounds(copies, limit or card.capacity, work), card.meter())
    return probe


def layers(card, then=None):
    """A network that holds 1 MB per copy, in two layers, and raises `then` on its third call."""
    calls, alive = [], []

    def trial(copies):
        calls.append(copies)
        first = card.allocate(copies * MB // 2)
        alive.append(weakref.ref(first))

        def second_layer():
            if then is not None and len(calls) == 3:
                try:
                    raise KeyError("what caused it")
                except KeyError as cause:
                    raise then from cause
            return first, card.allocate(copies * MB // 2)

        second_layer()

    return trial, calls, alive


@pytest.fixture(autouse=True)
def no_collector():
    """So that a tensor dies only when the probe has really let go of it."""
    gc.disable()
    yield
    gc.enable()


def test_batches_grow_geometrically_and_back_off_from_the_trial_that_fails():
    card = CappedMemory(100 * MB)
    trial, calls, _ = layers(card)
    probe = probed(card, trial)
    assert calls == [1, 2, 3, 5, 8, 13, 21, 34, 54, 86, 138]
    assert [rung.fits for rung in probe.rungs] == [True] * 10 + [False]
    assert probe.stopped_by is Stop.OUT_OF_MEMORY
    assert 54 * 100 < budget_from([probe]) < 86 * 100


WARP = RuntimeError("Failed to allocate 72 bytes on device 'cuda:0'")
EXITS = {
    "completion": ({"copies": 20}, None, None),
    "torch out of memory": ({}, None, None),
    "Warp out of memory": ({}, WARP, None),
    "other error": ({}, RuntimeError("shapes cannot be multiplied"), RuntimeError),
    "interrupt": ({}, KeyboardInterrupt(), KeyboardInterrupt),
}


@pytest.mark.parametrize(("bounds", "raised", "escapes"), EXITS.values(), ids=EXITS)
def test_every_exit_releases_after_the_tensors_are_dead(bounds, raised, escapes):
    card = CappedMemory(86 * MB)
    trial, _, alive = layers(card, raised)
    dead_at_release, release = [], card.release
    card.release = lambda: (dead_at_release.append(all(ref() is None for ref in alive)), release())
    probe = Probe("molecules", "smallest", 0, cost=100.0)
    arguments = probe, trial, Bounds(bounds.get("copies", 10**6), card.capacity, 1e12), card.meter()
    if escapes:
        with pytest.raises(escapes) as caught:
            grow(*arguments)
        assert caught.value is raised
        assert "second_layer" in caught.value.__notes__[-1]
    else:
        grow(*arguments)
    assert dead_at_release == [True]
    assert (probe.reserved_bytes_after, probe.free_bytes_after) == (0, card.capacity)
    card.allocate_outside_torch(72)


def test_releasing_does_not_change_the_answer_but_lets_warp_allocate():
    releasing, hoarding = CappedMemory(86 * MB), CappedMemory(86 * MB)
    hoarding.release = lambda: None
    budgets = [budget_from([probed(card, layers(card)[0])]) for card in (releasing, hoarding)]
    assert budgets[0] == budgets[1]
    releasing.allocate_outside_torch(72)
    with pytest.raises(RuntimeError, match="Failed to allocate 72 bytes"):
        hoarding.allocate_outside_torch(72)


def test_it_never_grows_past_the_job():
    card = CappedMemory(1000 * MB)
    trial, calls, _ = layers(card)
    probe = probed(card, trial, copies=10)
    assert (calls, probe.stopped_by) == ([1, 2, 3, 5, 8, 10], Stop.JOB)
    assert budget_from([probe]) >= 10 * 100


def test_a_memory_limit_on_a_card():
    card = CappedMemory(1000 * MB)
    assert budget_from([probed(card, layers(card)[0], limit=30 * MB)]) <= 30 * 100


def test_a_first_rung_that_fails_gives_no_budget():
    card = CappedMemory(MB // 2)
    assert budget_from([probed(card, layers(card)[0])]) is None


def on_host(monkeypatch, seconds_for, **bounds):
    host, now = CappedMemory(10_000 * MB), [0.0]
    host.recovers = False
    trial, calls, _ = layers(host)
    monkeypatch.setattr(probing.time, "perf_counter", lambda: now[0])

    def timed(copies):
        trial(copies)
        now[0] += seconds_for(copies)

    return probed(host, timed, **bounds), calls


def test_the_host_stops_before_the_trial_that_would_pass_its_limit(monkeypatch):
    probe, calls = on_host(monkeypatch, lambda copies: 0.1, limit=30 * MB)
    assert (calls[-1], probe.stopped_by) == (21, Stop.LIMIT)
    assert budget_from([probe]) <= 30 * 100


def test_the_host_stops_when_throughput_stops_rising(monkeypatch):
    probe, calls = on_host(monkeypatch, lambda copies: 0.01 * max(copies, 5))
    assert (calls, probe.stopped_by) == ([1, 2, 3, 5, 8, 13], Stop.THROUGHPUT)


def test_the_host_spends_a_small_share_of_the_job(monkeypatch):
    job_seconds = 100
    probe, _ = on_host(monkeypatch, lambda copies: 0.1 * (1 + copies), work=job_seconds * 1000)
    assert probe.stopped_by is Stop.TIME
    assert sum(rung.seconds for rung in probe.rungs) < 0.025 * job_seconds


def test_only_out_of_memory_errors_are_recognised():
    assert is_out_of_memory(torch.OutOfMemoryError("x"))
    assert is_out_of_memory(WARP)
    assert not is_out_of_memory(RuntimeError("CUDA error: device-side assert triggered"))
    assert not is_out_of_memory(ValueError("out of memory"))
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(caught.value)


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/slurm/job/step", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/slurm/job/step",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_limit_on_a_parent_cgroup_counts(line, folder, names, tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"7:cpu:/elsewhere\n{line}\n")
    job = tmp_path / "sys/fs/cgroup" / folder / "slurm/job"
    (job / "step").mkdir(parents=True)
    for group, limit in ((job, "1000"), (job / "step", "max")):
        (group / names[0]).write_text(limit)
        (group / names[1]).write_text("700")
        (group / "memory.stat").write_text(f"anon 600\n{names[2]} 100\n")
    assert cgroup_limits(tmp_path) == [(1000, 400)]
