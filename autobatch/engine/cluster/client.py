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
from dataclasses import replace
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
from autobatch.engine.cluster.chunks import Chunk, Chunker
from autobatch.engine.cluster.spec import WorkerSpec
from autobatch.engine.cluster.stats import WorkerStats
from autobatch.engine.cluster.worker import JobSpec, Reply, forget, relax_chunk
from autobatch.engine.local import LocalEngine
from autobatch.engine.plan import Plan
from autobatch.engine.protocol import Wait, Work
from autobatch.engine.versions import software
from autobatch.potentials.entry import Model

PIECES = 8
"""A chunk that has killed its workers is cut into so many. Each cut costs them a restart."""
MAX_DEATHS_IN_A_ROW = 3
"""After so many chunks have killed their workers, the workers themselves are tested."""
CRASHED = (
    "the potential crashed its worker's process on it, so it keeps its input geometry; "
    "check it, or try another model"
)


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
        self._chunker, self._stats = Chunker(0.0), WorkerStats()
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
        return self._stats.amend(own) if self._job_spec else own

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
        self._stats.add(reply)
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
