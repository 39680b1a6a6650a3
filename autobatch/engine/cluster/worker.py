"""A worker's side: load and probe once, then relax one chunk after another."""

import json
import pickle
import socket
import threading
import time
from dataclasses import replace
from typing import Any, NamedTuple

from autobatch.batching.kinds import Candidate
from autobatch.core.errors import RelaxError
from autobatch.core.events import Notice, Step, drained
from autobatch.core.provenance import file_facts
from autobatch.core.results import Outcome
from autobatch.core.start import Start
from autobatch.engine.local import LocalEngine
from autobatch.engine.protocol import Plan
from autobatch.engine.versions import require_same, software
from autobatch.potentials.models import choose_model
from autobatch.potentials.weights import locate


class JobSpec(NamedTuple):
    """All that a worker needs to know of a job. It goes with each chunk: any may be the first."""

    plan: Plan
    files: dict[str, str]
    """The digests of the client's checkpoint or calculator."""
    devices: tuple[str, ...]
    """The devices of the local workers, each of which looks its own up by its name."""


class Reply(NamedTuple):
    outcomes: list[Outcome]
    seconds: float
    """The time spent on relaxing alone."""
    batch: float
    """The cost that fills its card; 0 on a CPU, where a thin batch loses nothing."""
    notices: list[Notice]
    worker: dict[str, Any]
    """Who it is, and what it has measured so far."""


_jobs: dict[str, tuple[LocalEngine, Plan]] = {}
"""It holds at most one job, by its token."""
_cancelled: set[str] = set()
_turn = threading.Lock()
"""A worker may have several threads, but it has one device."""


def relax_chunk(token: str, versions: str, job_spec: bytes, chunk: bytes) -> bytes:
    """Relax a chunk. It is pickled, so that differing versions are named before they garble it."""
    from distributed import get_worker

    name = get_worker().name
    try:
        packages, expected = json.loads(versions)
        require_same(expected, software(*packages), "install the same versions everywhere")
        with _turn:
            notices = _prepare(token, pickle.loads(job_spec), name)
            return pickle.dumps(_relax(token, pickle.loads(chunk), name, notices))
    except RelaxError as error:
        raise type(error)(f"worker {name} on {socket.gethostname()}: {error}") from None
    finally:
        if token in _cancelled:
            forget(token)


def _prepare(token: str, job_spec: JobSpec, name: Any) -> list[Notice]:
    notices: list[Notice] = []
    if token not in _jobs:
        _release()
        settings = job_spec.plan.settings
        if job_spec.devices:
            settings = replace(settings, device=job_spec.devices[name])
        model = drained(locate(choose_model(settings), settings), notices.append)
        remedy = "give every worker the same checkpoint and calculator module"
        require_same(job_spec.files, file_facts(**model.files), remedy)
        started = LocalEngine(model, settings).started()
        _jobs[token] = drained(started, notices.append), job_spec.plan
    engine, plan = _jobs[token]
    plan.kinds = job_spec.plan.kinds  # a source that is read only once may have brought a new one
    drained(engine.prepare(plan), notices.append)
    return notices


def _relax(token: str, chunk: list[Candidate], name: Any, notices: list[Notice]) -> Reply:
    import torch

    (engine, plan), began = _jobs[token], time.perf_counter()
    outcomes: dict[Start, Outcome] = {}
    with engine.meter.span("relax"):
        for event in engine.relax(plan, chunk):
            outcomes.update(event.finished if isinstance(event, Step) else ())
            if token in _cancelled:
                raise RelaxError("the job has ended")
    # Otherwise two jobs on the same cards could each wait for the card that the other has.
    engine.rest()
    measured = engine.statistics(plan)
    batch = 0.0 if measured["device"] == "cpu" else max(measured["budgets"].values(), default=0.0)
    who = {"name": str(name), "host": socket.gethostname(), "threads": torch.get_num_threads()}
    in_order = [outcomes[start] for start, _ in chunk]
    return Reply(in_order, time.perf_counter() - began, batch, notices, who | measured)


def forget(token: str) -> None:
    """Hand the device back, now or when the running chunk has stopped. The cluster lives on."""
    _cancelled.add(token)
    if _turn.acquire(blocking=False):
        try:
            if token in _jobs:
                _release()
        finally:
            _turn.release()


def _release() -> None:
    if _jobs:
        engine, _ = _jobs.popitem()[1]
        engine.close()
        if not engine.meter.memory.recovers:  # a worker lives on, so the host's is worth it too
            engine.meter.memory.release()
