"""The warm engine on a toy potential, in a thread of this process and behind its real socket."""

import gc
import json
import multiprocessing.connection
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import AuthenticationError
from pathlib import Path

import ase.io
import pytest
from samples import CPU, CappedMemory, assert_same_results, conformers, rattled, springs

import autobatch
from autobatch.core.errors import ModelError, NoStressError
from autobatch.core.events import Notice, Progress
from autobatch.core.settings import Precision, Settings
from autobatch.device.cards import identity
from autobatch.device.sharing import lock_of
from autobatch.engine import local
from autobatch.engine.versions import software
from autobatch.engine.warm import calls, client
from autobatch.engine.warm import connection as addresses
from autobatch.engine.warm import service as services
from autobatch.engine.warm.connection import VARIABLE, Address, accept
from autobatch.engine.warm.service import Service
from autobatch.potentials.loading import Loaded
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.run import Job

TOY = {"weights": "w", "d3": False, "scales_with": "n_atoms", "fmax": 0.1}
FLAGS = ("--weights", "w", "--no-d3", "--scales-with", "n_atoms", "--fmax", 0.1)
SULPHUR = 16


class Toy:
    """Springs, shifted by the number in the checkpoint. It notes what the engine has it do."""

    def __init__(self):
        self.loads, self.batches = [], []
        self.before_evaluation = lambda batch: None

    def load(self, model, settings, meter):
        yield Notice("this checkpoint is a toy")
        if (shift := model.weights.read_text() if model.weights else "0") == "damaged":
            raise ModelError("the checkpoint is damaged")
        self.loads.append(threading.current_thread().name)

        def potential(batch, rough=False):
            if threading.current_thread().name == "engine":
                self.batches.append({s.info.get("call") for s in batch.structures})
                self.before_evaluation(batch)
            with meter.span("model"):
                answer = springs(batch)
            return answer._replace(energies=answer.energies + float(shift))

        return Loaded(potential, "fast", Precision.FLOAT32, edge_bytes=70_000)


@pytest.fixture(scope="module")
def engine():
    address = Address.new()
    service, listener = Service(address, software("orb-models")), address.listen(batched=True)
    threading.Thread(
        target=lambda: service.run(accept(listener), listener), name="engine", daemon=True
    ).start()
    gc.freeze()  # as the server does; releasing memory is slow otherwise
    yield address, service
    gc.unfreeze()


@pytest.fixture
def toy(engine, monkeypatch):
    Path("w").write_text("0")
    monkeypatch.setattr(local, "load", (toy := Toy()).load)
    monkeypatch.setenv(VARIABLE, str(engine[0]))
    return toy


def job(name, images, **settings):
    for atoms in images:
        atoms.info["call"] = name
    ase.io.write(f"{name}.xyz", images)
    settings = Settings.of(TOY | settings)
    return Job(Request(inputs=[Path(f"{name}.xyz")], settings=settings)).run()


def results(name):
    return ase.io.read(f"{name}.relaxed.xyz", ":")


def warnings_of(events):
    return [e.text for e in events if isinstance(e, Notice) and "toy" not in e.text]


def alone(images, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(VARIABLE)
        list(job(name := f"cold{len(os.listdir())}", images, **settings))
    return results(name)


def together(engine, toy, *jobs):
    """Run them so that all have handed over structures before the second step."""
    _, service = engine
    hook, prepared = toy.before_evaluation, threading.Barrier(len(jobs), timeout=60)

    def run(events):
        next(event for event in events if isinstance(event, Progress))
        prepared.wait()
        return list(events)

    def wait_for_the_others(batch):
        toy.before_evaluation = hook
        while sum(c.has_work for c in service._calls.values()) + service._inbox.qsize() < len(jobs):
            time.sleep(0.005)

    toy.batches.clear()
    toy.before_evaluation = wait_for_the_others
    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, jobs))


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    if isinstance(value, list):
        return sorted(str(shape(each)) for each in value)
    return 0 if isinstance(value, int | float) else value


def test_a_warm_call_says_and_writes_what_a_cold_one_does(toy, relax, monkeypatch):
    images = [*conformers(3), rattled("H2")]
    images[-1].positions[1] = images[-1].positions[0]
    ase.io.write("in.xyz", images)

    def call():
        done = relax("run", "in.xyz", *FLAGS, "--max-scaler", 12, "--report", "r.json")
        found, report = results("in"), json.loads(Path("r.json").read_text())
        Path("in.relaxed.xyz").unlink()
        lines = done.stderr.splitlines()
        table = lines[next(i for i, line in enumerate(lines) if line.startswith("Pass")) :]
        said = [line for line in lines if line.startswith("warning")]
        said += [line.split(" ")[0] for line in table if not line.startswith("    ")]
        return found, (done.returncode, said, shape(report), report["evaluations"])

    first, second = call(), call()
    assert toy.loads == ["engine"]
    monkeypatch.delenv(VARIABLE)
    cold = call()
    assert cold[1][0] == 3
    for found, account in (first, second):
        assert_same_results(found, cold[0])
        assert account == cold[1]


def test_concurrent_calls_share_batches_unless_their_settings_differ(engine, toy):
    asked = {"a": {}, "b": {"freeze": ["1"]}, "c": {"fmax": 0.3}}
    said = together(engine, toy, *(job(n, conformers(2), **more) for n, more in asked.items()))
    assert {"a", "b"} in toy.batches
    assert all(batch == {"c"} for batch in toy.batches if "c" in batch)
    assert toy.loads == ["engine"]
    for (name, more), events in zip(asked.items(), said, strict=True):
        assert_same_results(results(name), alone(conformers(2), **more))
        last = [event for event in events if isinstance(event, Progress)][-1]
        assert last.evaluations == sum(a.info["relax_evaluations"] for a in results(name))


def test_a_call_that_ends_frees_its_share_and_resumes(engine, toy):
    _, service = engine
    events, go = job("a", conformers(4), max_scaler=8), threading.Event()
    next(e for e in events if isinstance(e, Progress) and e.counts)
    toy.before_evaluation = lambda batch: go.wait()
    events.close()
    while not service._inbox.qsize() and service._calls:
        time.sleep(0.005)
    go.set()
    toy.batches.clear()
    list(job("b", conformers(1), max_scaler=8))
    assert sum("a" in batch for batch in toy.batches) <= 2
    assert not any(batch == {"a", "b"} for batch in toy.batches)
    assert "Resuming" in warnings_of(job("a", conformers(4), max_scaler=8))[0]
    assert_same_results(results("a"), alone(conformers(4), max_scaler=8))


def test_a_fault_in_a_shared_batch_is_blamed_only_on_a_call_that_is_alone(engine, toy):
    def refuse_sulphur(batch):
        if SULPHUR in batch.numbers:
            raise NoStressError("this network", "use another")

    toy.before_evaluation = refuse_sulphur
    with pytest.raises(ModelError, match=r"the warm engine failed .*; run this again"):
        together(engine, toy, job("a", conformers(2)), job("b", [rattled("SH2")]))
    list(job("a", conformers(2)))
    assert_same_results(results("a"), alone(conformers(2)))
    with pytest.raises(ModelError, match="this network gives no stress"):
        list(job("c", [rattled("SH2")]))
    assert warnings_of(job("d", conformers(1))) == []


def test_each_call_gets_the_checkpoint_that_it_names_as_that_is_now(toy, monkeypatch):
    def energy(name):
        assert warnings_of(job(name, conformers(1))) == []
        return results(name)[0].get_potential_energy()

    first = energy("a")
    Path("w").write_text("1")
    assert energy("b") == pytest.approx(first + 1)
    Path("w").write_text("damaged")
    with pytest.raises(ModelError, match="the checkpoint is damaged"):
        energy("c")


@pytest.mark.parametrize(
    "more",
    [
        {"precision": "float64"},
        {"fmax": 1e-5, "max_steps": 1},
        {"max_steps": 0},
        {"model": "orbmol-v2"},
    ],
)
def test_a_setting_that_a_loader_reads_gets_a_model_of_its_own(toy, more):
    for name, settings in {"a": {}, "b": more, "c": {"max_steps": 5}}.items():
        list(job(name, conformers(1), **settings))
    assert toy.loads == ["engine"] * 2


def test_idle_models_make_room(toy, monkeypatch):
    monkeypatch.setattr(calls, "MAX_IDLE_MODELS", 0)
    for name, precision in zip("abc", ("float32", "float64", "float32"), strict=True):
        list(job(name, conformers(1), precision=precision))
        time.sleep(0.02)
    assert len(toy.loads) == 3


def test_an_idle_engine_leaves_the_card_to_others(toy, monkeypatch):
    monkeypatch.setattr(local, "memory_of", lambda _: card)
    monkeypatch.setattr(services, "IDLE_SECONDS", 0.3)
    card, events = CappedMemory(2**30), job("a", conformers(1))
    next(event for event in events if isinstance(event, Progress))
    card.cached = 2**29
    events.close()
    deadline = time.monotonic() + 20
    while card.cached or lock_of(identity(CPU))._parts:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_plan_and_python_use_the_engine(toy, relax):
    ase.io.write("in.xyz", conformers(2))
    done = relax("plan", "in.xyz", *FLAGS)
    assert (done.returncode, "Estimated time" in done.stdout) == (0, True)
    with pytest.warns(UserWarning, match="a toy"):
        found = list(autobatch.relax(conformers(4), max_atoms_per_pass=8, **TOY))
    assert toy.loads == ["engine"]
    assert_same_results(found, alone(conformers(4)), 1e-4)


def test_atoms_that_cannot_be_pickled_are_refused_with_a_remedy(toy):
    images = conformers(4)
    images[3].info["hook"] = lambda: None
    with pytest.raises(ModelError, match="outside `relax warm`"), pytest.warns(match="a toy"):
        list(autobatch.relax(images, max_atoms_per_pass=4, **TOY))


@pytest.mark.parametrize(
    ("cause", "flags"),
    [
        ("CUDA_VISIBLE_DEVICES", FLAGS),
        ("relax's code", FLAGS),
        ("cannot be reached", FLAGS),
        ("--calculator", ("--calculator", "samples:Springs", "--scales-with", "n_atoms")),
    ],
)
def test_a_call_that_cannot_be_served_runs_by_itself(cause, flags, toy, relax, monkeypatch):
    if cause == "CUDA_VISIBLE_DEVICES":
        monkeypatch.setenv(cause, "-7")
    elif cause == "relax's code":
        monkeypatch.setattr(client, "software", lambda *_: {cause: "edited"})
    elif cause == "cannot be reached":
        monkeypatch.setenv(VARIABLE, str(Address.new()))
    ase.io.write("in.xyz", conformers(1))
    done = relax("run", "in.xyz", *flags)
    (line,) = (line for line in done.stderr.splitlines() if "runs by itself" in line)
    assert (done.returncode, cause in line, toy.batches) == (0, True, [])


def test_only_its_owner_with_the_key_is_served(engine, toy, monkeypatch):
    address, _ = engine
    with pytest.raises(AuthenticationError):
        address._replace(key="wrong").connect(batched=True)
    with multiprocessing.connection.Client(address.path(batched=True)) as keyless:
        keyless.recv_bytes()
        keyless.send(("start", ()))
        assert keyless.recv_bytes() == b"#FAILURE#"
    assert warnings_of(job("a", conformers(1))) == []

    own = Address.new()
    monkeypatch.setattr(addresses.os, "geteuid", lambda: os.getuid() + 1)
    with own.listen(batched=True) as listener:
        with pytest.raises(AuthenticationError, match="another user"):
            own.connect(batched=True)
        assert accept(listener) is None
