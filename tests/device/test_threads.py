"""Threads on a busy machine, whose clock and load are imitated."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from faulty import install
from samples import conformers, springs

import autobatch
from autobatch.core.processes import THREAD_VARIABLES
from autobatch.device import threads


@pytest.fixture
def machine(monkeypatch):
    """Four cores of six. `passes(own, others, niced)` is a second with so many cores busy."""
    state = SimpleNamespace(clock=0.0, own=0.0, user=0.0, nice=0.0)

    def passes(own, others, niced=0):
        state.clock, state.own = state.clock + 1, state.own + own
        state.user, state.nice = state.user + (own + others) / 4, state.nice + niced / 4

    def cpu_times(percpu):
        ours = SimpleNamespace(user=state.user, system=0.0, nice=state.nice)
        return [ours] * 4 + [SimpleNamespace(user=state.clock, system=0.0)] * 2

    clocks = SimpleNamespace(monotonic=lambda: state.clock, process_time=lambda: state.own)
    monkeypatch.setattr(threads, "time", clocks)
    monkeypatch.setattr(threads, "psutil", SimpleNamespace(cpu_times=cpu_times))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return passes


def test_the_threads_follow_the_free_cores_unless_the_user_chose_them(machine, monkeypatch):
    load, found = threads.Load(), []
    for second in (4, 0), (2, 2), (0.5, 3.5), (1, 0, 3), (1, 0.2):
        machine(*second)
        found.append(load.threads(4))
    assert found == [4, 2, 1, 4, 4] and load.threads(2) == 2
    machine(0, 4)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert load.threads(4) == 4


def test_workers_share_the_cores_and_give_way_too_unless_the_user_chose(machine, monkeypatch):
    with monkeypatch.context() as in_a_worker:
        for name, count in threads.variables_for(2).items():
            in_a_worker.setenv(name, str(count))
        load = threads.Load()
        machine(0.5, 3.5)
        assert (os.environ["MKL_NUM_THREADS"], load.threads(2)) == ("2", 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.variables_for(2) == {}  # torch would go by MKL's variable, and not the user's


def test_a_job_gives_way_and_leaves_the_caller_its_threads(machine, monkeypatch):
    seen, before = [], torch.get_num_threads()

    def potential(batch, rough=False):
        seen.append(torch.get_num_threads())
        machine(0.5, 3.5)
        return springs(batch)

    install(potential, monkeypatch.setattr)
    torch.set_num_threads(2)
    try:
        list(autobatch.relax(conformers(1), weights=__file__, d3=False, max_steps=3))
        assert (seen[0], seen[-1], torch.get_num_threads()) == (2, 1, 2)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, 5000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_the_command_shortens_spinning_before_openmp_loads(given, spins):
    script = "import relax_cli.main, tblite.library"
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment = plain | given | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr.decode()
