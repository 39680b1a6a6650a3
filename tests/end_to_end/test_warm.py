"""`relax warm` with real processes: what a call costs, and how everything ends."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import ase.io
import psutil
import pytest
from samples import SMALL_ORB, assert_same_results, conformers

from autobatch.core.errors import ModelError
from autobatch.core.events import Notice, Progress
from autobatch.core.settings import Settings
from autobatch.engine.warm.connection import VARIABLE, Address
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.run import Job

RELAX = Path(sys.executable).with_name("relax")
XTB = {"model": "gfn2-xtb", "scales_with": "n_atoms"}
ORB = {"weights": SMALL_ORB, "d3": False, "scales_with": "n_atoms", "max_scaler": 4}
HOLD = f'echo "${VARIABLE}"; exec cat'


@contextmanager
def warm(*command):
    """The process, and the first line that its command prints."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    arguments = [RELAX, "warm", "--", *command]
    # Tests that were started with & would hand down their deafness to Ctrl-C.
    hearing = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(
        arguments, text=True, start_new_session=True, **pipes, **hearing
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def workers(process):
    (server,) = psutil.Process(process.pid).children()
    return list(filter(is_alive, server.children()))


def assert_all_end(processes):
    deadline = time.monotonic() + 20
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def job(name, count, settings):
    ase.io.write(f"{name}.xyz", conformers(count))
    return Job(Request(inputs=[Path(f"{name}.xyz")], settings=Settings.of(settings))).run()


def until_one_is_done(events):
    return next(e for e in events if isinstance(e, Progress) and e.counts)


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def results(name):
    return ase.io.read(f"{name}.relaxed.xyz", ":")


def test_the_life_of_an_engine(monkeypatch):
    """In one test, since each engine costs an import of torch."""
    list(job("cold_xtb", 2, XTB))
    list(job("cold_orb", 4, ORB))
    with warm("sh", "-c", f"trap '' INT; {HOLD}") as (process, address):
        monkeypatch.setenv(VARIABLE, address)
        os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C in a shell inside

        # A call imports no torch, and its relative paths are its own.
        Path("sub").mkdir()
        Path("sub/w.ckpt").symlink_to(SMALL_ORB)
        ase.io.write("sub/in.xyz", conformers(4))
        flags = ["--weights", "w.ckpt", "--no-d3", "--scales-with", "n_atoms", "--max-scaler", "4"]
        command = [sys.executable, "-X", "importtime", RELAX, "run", "in.xyz", *flags]
        done = subprocess.run(command, cwd="sub", capture_output=True, text=True, check=True)
        imported = {line.split()[-1] for line in done.stderr.splitlines() if "import time" in line}
        assert "numpy" in imported and not imported & {"torch", "warp", "distributed"}
        assert_same_results(results("sub/in"), results("cold_orb"), 1e-4)

        # Calls for a serial model work side by side, and take their processes with them.
        (shared,), serial = workers(process), [job(name, 2, XTB) for name in "ab"]
        list(map(until_one_is_done, serial))
        own = set(workers(process)) - {shared}
        assert len(own) == 2
        for name, events in zip("ab", serial, strict=True):
            assert notices(events) == []
            assert_same_results(results(name), results("cold_xtb"))
        assert_all_end(own)

        # A lost engine loses no finished work, and the next call gets a new one.
        until_one_is_done(events := job("orphan", 4, ORB))
        shared.kill()
        with pytest.raises(ModelError, match="the warm engine has died; run this again"):
            list(events)
        assert "Resuming" in notices(job("orphan", 4, ORB))[0]
        assert_same_results(results("orphan"), results("cold_orb"), 1e-4)
        assert notices(job("next", 1, ORB)) == []

        until_one_is_done(events := job("last", 2, XTB))
        assert len(workers(process)) == 2
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert_all_end(family)
        events.close()
    for batched in (True, False):
        with pytest.raises(ConnectionError):
            Address.inherited().connect(batched)


def test_ctrl_c_reaches_the_command_and_nested_engines_end():
    with warm(RELAX, "warm", "sh", "-c", HOLD) as (process, _):
        engines = psutil.Process(process.pid).children()
        assert len(engines) == 2
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
        assert_all_end(engines)


def test_the_status_is_the_commands_and_it_ignores_only_what_the_caller_did():
    show = ["sh", "-c", "grep SigIgn /proc/$$/status; exit 7"]
    for before in ([], ["nohup"]):
        plain, inside = (
            subprocess.run([*before, *between, *show], capture_output=True)
            for between in ([], [RELAX, "warm", "--"])
        )
        assert (inside.returncode, inside.stdout) == (7, plain.stdout)


def test_a_missing_command_is_named():
    done = subprocess.run([RELAX, "warm", "--", "no-such-program"], capture_output=True, text=True)
    assert (done.returncode, "no-such-program: no such command" in done.stderr) == (2, True)
