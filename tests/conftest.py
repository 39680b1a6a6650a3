import gc
import importlib.metadata
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import quick_kernels  # noqa: F401
import typer

from autobatch.device.sharing import lock_of

TESTS = Path(__file__).parent

# Importing torch and the models makes a million objects, which the collector would visit often.
gc.set_threshold(100_000)


def pytest_runtest_setup():
    """Each release of memory collects garbage. Spare it the objects of earlier imports."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """No test reads or fills the user's caches of weights."""
    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        # Warp's compiled kernels stay where they are: building them is slow.
        kernels = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "warp"
        patch.setenv("WARP_CACHE_PATH", os.environ.get("WARP_CACHE_PATH", str(kernels)))
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.setenv("CACHED_PATH_CACHE_ROOT", str(folder / "cached_path"))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def once_per_process():
    """What a real command does once, and would here do again for each of a thousand commands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        patch.setattr(importlib.metadata, "version", cache(importlib.metadata.version))
        yield


@pytest.fixture(autouse=True)
def no_remembered_budgets(private_caches):
    shutil.rmtree(private_caches / "relax" / "budgets", ignore_errors=True)


@pytest.fixture(autouse=True)
def no_card_held(private_caches):
    """An engine that an earlier test left open would keep later tests' processes waiting."""
    shutil.rmtree(private_caches / "relax" / "cards", ignore_errors=True)
    lock_of.cache_clear()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def relax(capfd):
    """The command, run in this process. Gives the exit status, stdout and stderr."""
    from relax_cli.main import invoke

    def run(*arguments):
        capfd.readouterr()
        status = invoke([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return run


@pytest.fixture
def card():
    """The stand-in for a GPU, which `--device auto` then takes."""
    from stand_in import plugged_in

    with plugged_in() as card:
        yield card


@pytest.fixture
def shell_environment():
    """For real subprocesses: `relax` on the path, and the tests' modules importable."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONPATH": str(TESTS / "support")}


@pytest.fixture(scope="session")
def aimnet2(tmp_path_factory):
    """The options for AIMNet2 with real weights."""
    from aimnet_weights import save

    return "--model", "aimnet2", "--weights", save(tmp_path_factory.mktemp("aimnet") / "aimnet2.pt")


@pytest.fixture(scope="session")
def shared_data():
    folder = TESTS.parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data in ../shared is not beside this checkout")
    return folder
