"""The client's side: stream chunks to Dask, and turn what comes back into the job's steps."""

import copy
import json
import math
import pickle
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, Self

from distributed import KilledWorker, wait

from autobatch.batching.kinds import Candidate
from autobatch.core.errors import ModelError, one_line, plural
from autobatch.core.events import Event, Notice, Stage, Step, Waiting
from autobatch.core.provenance import file_facts
from autobatch.core.results import Outcome, Status
from autobatch.core.settings import Settings
from autobatch.core.start import Result, Start
from autobatch.core.structures import Floats, water
from autobatch.engine.cluster import connection
from autobatch.engine.cluster.spec import WorkerSpec
from autobatch.engine.cluster.worker import JobSpec, Reply, forget, relax_chunk
from autobatch.engine.local import LocalEngine
from autobatch.engine.protocol import PASS_ORDER, WAIT, Plan, Wait, Work
from autobatch.engine.versions import software
from autobatch.potentials.entry import Model

type Chunk = list[Candidate]

CHUNK_SECONDS = 20.0
"""A chunk holds so much work, which is what a killed worker loses."""
CHUNK_BATCHES = 20
"""A chunk for a card holds so many, since its last few structures leave the card nearly idle."""
MAX_CHUNK_ATOMS = 1_000_000
"""It bounds the client's memory."""
CHUNK_GROWTH = 8

PIECES = 8
"""A chunk that has killed its workers is cut into so many. Each cut costs them a restart."""
MAX_DEATHS_IN_A_ROW = 3
"""After so many chunks have killed their workers, the workers themselves are tested."""
CRASHED = (
    "the potential crashed its worker's process on it, so it keeps its input geometry; "
    "check it, or try another model"
)

_SHOWN_ONCE = ("code", "compiled", "precision", "products", "budgets")
_OWN = ("name", "host", "device", "threads", "precision", "budgets", "out_of_memory", "passes")
_SUMMED = ("chunks", "structures", "evaluations", "seconds")


@dataclass
class Chunker:
    """Chunks start small, grow with what the workers prove able to do, and shrink towards the
    end, so that all finish together."""

    cost_left: float
    _wanted: float = 0.0
    _batch: float = 0.0

    def learn(self, cost: float, seconds: float, batch: float) -> None:
        self._batch = max(self._batch, batch)
        # A chunk of one may have been an easy one.
        self._wanted = min(
            cost * CHUNK_SECONDS / max(seconds, 1e-6), CHUNK_GROWTH * max(cost, self._wanted)
        )

    def size(self, workers: int) -> float:
        fair = self.cost_left / max(workers, 1)
        usual = max(self._wanted, CHUNK_BATCHES * self._batch)
        return max(min(usual, fair / 2), min(self._batch, fair))

    def take(self, work: Iterator[Candidate | Wait], workers: int) -> Chunk:
        """Take at least one start, if any is ready."""
        chunk, room, atoms = [], self.size(workers), 0
        while (candidate := next(work, WAIT)) is not WAIT:
            chunk.append(candidate)
            structure, cost = candidate.structure, candidate.cost
            room, atoms = room - cost, atoms + max(len(structure), 10)
            self.cost_left -= cost
            if room < cost / 2 or atoms >= MAX_CHUNK_ATOMS:
                break
        return chunk


class ClusterEngine:
    """Sizes structures here, and relaxes them on workers. Dask places the chunks and repeats those
    of a worker that is lost; what is left to us is to find a structure that kills them all."""

    def __init__(self, model: Model, settings: Settings, workers: WorkerSpec) -> None:
        self._scheduler, self._devices = workers.scheduler, workers.local_devices()
        self._here = LocalEngine(model, replace(settings, device="cpu"))  # cards are the workers'
        self.model = self._here.model
        self.meter = self.host_meter = self._here.meter
        self._files = file_facts(**model.files)
        self._versions = json.dumps([model.packages, software(*model.packages)])
        self._token, self._job_spec = uuid.uuid4().hex, b""
        self._chunker = Chunker(0.0)
        self._workers: dict[str, dict[str, Any]] = {}
        """They go by name, which a local worker keeps when it is started again."""
        self._open = ExitStack()
        self._client: Any = None
        self._running: dict[Any, Chunk] = {}
        self._pieces: deque[Chunk] = deque()
        self._suspects: deque[Chunk] = deque()
        self._deaths_in_a_row = 0
        self._notified: set[Notice] = set()

    def started(self) -> Stage[Self]:
        yield from self._here.started()
        return self

    def size(self, starts: Sequence[Start], settings: Settings) -> tuple[Floats, Floats]:
        scalers, costs = self._here.size(starts, settings)
        self._chunker.cost_left += float(costs.sum())
        return scalers, costs

    def prepare(self, plan: Plan) -> Iterator[Event]:
        """The workers load and probe when their first chunk comes."""
        theirs, weights = copy.copy(plan), plan.settings.weights
        theirs.settings = replace(plan.settings, weights=weights and weights.absolute())
        self._job_spec = pickle.dumps(JobSpec(theirs, self._files, self._devices))
        count = sum(kind.count for kind in plan.kinds.values())
        devices = self._devices[: count if plan.is_complete else None]
        if self._client is None and self._scheduler is not None:
            yield Waiting(f"Joining {self._scheduler}")
            self._client = self._open.enter_context(connection.joined(self._scheduler))
            self._open.callback(self._dismiss)
        elif self._client is None and devices:
            yield Waiting(f"Starting {plural(len(devices), 'worker')}")
            self._client = self._open.enter_context(connection.started(devices))

    def statistics(self, plan: Plan) -> dict[str, Any]:
        own = self._here.statistics(plan)
        return with_workers(own, [*self._workers.values()]) if self._job_spec else own

    def close(self) -> None:
        self._open.close()

    def _dismiss(self) -> None:
        with suppress(Exception):  # the cluster may be gone, and the next job would free it too
            self._client.run(forget, self._token, on_error="ignore", callback_timeout=5)

    def relax(self, plan: Plan, work: Work) -> Iterator[Event]:
        queue = iter(work)
        try:
            while True:
                if self._deaths_in_a_row >= MAX_DEATHS_IN_A_ROW and not self._running:
                    self._require_sound_workers()
                if self._deaths_in_a_row < MAX_DEATHS_IN_A_ROW:
                    yield from self._feed(queue)
                if self._running:
                    yield from self._collect()
                elif self._suspects:
                    yield from self._try_alone(self._suspects.popleft())
                else:
                    break
        except (OSError, CancelledError) as error:
            raise ModelError(f"the Dask scheduler is lost ({one_line(error)})") from None

    def _feed(self, queue: Iterator[Candidate | Wait]) -> Iterator[Event]:
        """Give each worker one chunk. A second in its queue would be kept from an idle one."""
        workers = connection.workers_of(self._client) if self._client else 1
        if not workers:
            yield from self._once(Notice("Waiting for the cluster to get a worker", warning=False))
        while len(self._running) < max(workers, 1):
            chunk = self._pieces.popleft() if self._pieces else self._chunker.take(queue, workers)
            if not chunk:
                return
            rejected = [start for start, _ in chunk if start.structure.rejection]
            if sound := [each for each in chunk if not each.structure.rejection]:
                self._running[self._submit(sound)] = sound
            yield from self._steps(
                [Result(s, Outcome(Status.REJECTED, s.structure.rejection)) for s in rejected]
            )

    def _submit(self, chunk: Chunk) -> Any:
        arguments = self._token, self._versions, self._job_spec, pickle.dumps(chunk)
        return self._client.submit(relax_chunk, *arguments, key=f"relax-{uuid.uuid4().hex}")

    def _collect(self) -> Iterator[Event]:
        for future in self._finished(list(self._running)):
            chunk = self._running.pop(future)
            if (reply := self._reply(future)) is not None:
                self._chunker.learn(sum(cost for _, cost in chunk), reply.seconds, reply.batch)
                yield from self._received(chunk, reply)
            else:
                yield from self._narrow_down(chunk)

    def _finished(self, futures: list[Any]) -> list[Any]:
        """Wait only briefly for these, so that workers that come and go are noticed."""
        with suppress(TimeoutError):
            wait(futures, timeout=2, return_when="FIRST_COMPLETED")
        connection.workers_of(self._client)
        return [future for future in futures if future.done()]

    def _alone(self, chunk: Chunk) -> Reply | None:
        """Dask blames every task that a dead worker had, so only one that ran alone is guilty."""
        future = self._submit(chunk)
        while not self._finished([future]):
            pass
        return self._reply(future)

    def _require_sound_workers(self) -> None:
        if self._alone([Candidate(Start(water()), 1.0)]) is None:
            raise ModelError(
                "the workers die whatever the structure; run without them to see the cause"
            )

    def _reply(self, future: Any) -> Reply | None:
        """Return None if the chunk killed every worker that Dask gave it to."""
        try:
            reply: Reply = pickle.loads(future.result())
        except KilledWorker:
            self._deaths_in_a_row += 1
            return None
        except ImportError as error:
            raise ModelError(
                f"the cluster cannot run relax ({one_line(error)}); "
                "install the same version on the scheduler and on every worker"
            ) from None
        finally:
            future.release()
        self._deaths_in_a_row = 0
        return reply

    def _narrow_down(self, chunk: Chunk) -> Iterator[Event]:
        yield from self._once(Notice("a chunk kills its workers; looking for the structure"))
        if len(chunk) == 1:
            self._suspects.append(chunk)
        else:
            self._pieces += map(list, batched(chunk, math.ceil(len(chunk) / PIECES)))

    def _try_alone(self, chunk: Chunk) -> Iterator[Event]:
        if (reply := self._alone(chunk)) is not None:
            yield from self._received(chunk, reply)
        else:
            self._require_sound_workers()
            yield from self._steps([Result(chunk[0][0], Outcome(Status.FAILED, CRASHED))])

    def _received(self, chunk: Chunk, reply: Reply) -> Iterator[Event]:
        evaluations = sum(outcome.evaluations for outcome in reply.outcomes)
        before = self._workers.get(name := reply.worker["name"], {})
        amounts = zip(_SUMMED, (1, len(chunk), evaluations, reply.seconds), strict=True)
        self._workers[name] = reply.worker | {key: before.get(key, 0) + n for key, n in amounts}
        for notice in reply.notices:
            yield from self._once(notice)
        results = [Result(s, o) for (s, _), o in zip(chunk, reply.outcomes, strict=True)]
        yield from self._steps(results)

    def _steps(self, results: list[Result]) -> Iterator[Step]:
        if results:
            yield Step(results, 0, sum(outcome.evaluations for _, outcome in results))

    def _once(self, notice: Notice) -> Iterator[Notice]:
        if notice not in self._notified:
            self._notified.add(notice)
            yield notice


def with_workers(report: dict[str, Any], workers: list[dict[str, Any]]) -> dict[str, Any]:
    """The client's report, with the load and the probe of the worker that took longest."""
    workers = sorted(workers, key=lambda worker: (len(worker["name"]), worker["name"]))
    passes = {each["name"]: each for each in report["passes"]}
    for name in ("load", "probe"):
        theirs = [each for w in workers for each in w["passes"] if each["name"] == name]
        passes |= {name: max(theirs, key=lambda each: each["seconds"])} if theirs else {}
    return report | {
        **{key: (workers[0] if workers else report)[key] for key in _SHOWN_ONCE},
        "passes": [passes[name] for name in PASS_ORDER if name in passes],
        "probes": [probe | {"worker": w["name"]} for w in workers for probe in w["probes"]],
        "out_of_memory": sum(worker["out_of_memory"] for worker in workers),
        "workers": [{key: worker[key] for key in (*_OWN, *_SUMMED)} for worker in workers],
    }
