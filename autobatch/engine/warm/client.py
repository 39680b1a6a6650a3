"""A call's side: an engine that hands its work to `relax warm`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection
from typing import Any, Self

from autobatch.batching.kinds import Candidate
from autobatch.core.errors import ModelError, one_line
from autobatch.core.events import Event, Stage, Step, Waiting, drained
from autobatch.core.processes import THREAD_VARIABLES
from autobatch.core.settings import Settings
from autobatch.core.start import Result, Start
from autobatch.core.structures import Floats
from autobatch.device.meter import Meter
from autobatch.engine.protocol import PASS_ORDER, WAIT, Plan, Work
from autobatch.engine.versions import software
from autobatch.engine.warm.connection import CARDS, Address, EngineLost, Returned, variables
from autobatch.potentials.entry import Model

BATCHES_AHEAD = 2
"""The engine holds so much of a call's work, so that it never waits for more."""
MIN_SHARE, SERIAL_SHARE = 2e-5, 1 / 256
"""One structure counts as at least that part of a batch, and as this part for a serial model."""


class WarmEngine:
    def __init__(self, model: Model, settings: Settings, address: Address) -> None:
        self.model, self._settings, self._address = model, settings, address
        self.meter = self.host_meter = Meter.on_host()
        self._connection: Connection
        self._statistics: dict[str, Any] = {}

    def started(self) -> Stage[Self]:
        """Join the engine, or raise `EngineLost` for a call that it cannot serve."""
        yield Waiting("Joining the warm engine")
        try:
            self._connection = self._address.connect(self.model.batched)
            self._require_alike(self._connection.recv())
        except (OSError, EOFError, AuthenticationError) as error:
            raise EngineLost(f"the warm engine cannot be reached ({one_line(error)})") from None
        model = replace(self.model, weights=self.model.weights and self.model.weights.absolute())
        threads = variables(THREAD_VARIABLES)
        self.model = yield from self._exchange("start", model, self._settings, threads)
        if self._statistics["device"] != "cpu":
            self.host_meter = Meter.on_host()
        return self

    def _require_alike(self, theirs: dict[str, str]) -> None:
        device, own = self._settings.device, software(*self.model.packages)
        if device != "cpu" and (device != "auto" or self.model.batched):
            own = own | variables(CARDS)
        for name, ours in own.items():
            if theirs.get(name) != ours:
                raise EngineLost(
                    f"the warm engine has {name} {theirs.get(name)!r}, and this call {ours!r}"
                )

    def size(self, starts: Sequence[Start], settings: Settings) -> tuple[Floats, Floats]:
        return drained(self._ask("size", starts, settings))

    def prepare(self, plan: Plan) -> Iterator[Event]:
        return self._ask("prepare", plan)

    def estimate(self, plan: Plan) -> Stage[dict[str, Any]]:
        return self._ask("estimate", plan)

    def relax(self, plan: Plan, work: Work) -> Iterator[Event]:
        queue, numbers, load = iter(work), count(), 0.0
        unfinished: dict[int, Start] = {}
        shares: dict[int, float] = {}
        while True:
            newcomers = []
            while load < BATCHES_AHEAD and (candidate := next(queue, WAIT)) is not WAIT:
                newcomers.append((number := next(numbers), candidate))
                unfinished[number], shares[number] = candidate.start, self._share(plan, candidate)
                load += shares[number]
            if not unfinished:
                return
            outcomes, in_flight, evaluated = yield from self._ask("relax", newcomers)
            load -= sum(shares.pop(number) for number, _ in outcomes)
            results = [Result(unfinished.pop(number), outcome) for number, outcome in outcomes]
            yield Step(results, in_flight, evaluated)

    def _share(self, plan: Plan, candidate: Candidate) -> float:
        limit = self._statistics["budgets"].get(plan.kinds[candidate.structure.periodic].name)
        return max(candidate.cost / limit, MIN_SHARE) if limit else SERIAL_SHARE

    def statistics(self, plan: Plan) -> dict[str, Any]:
        """Return the engine's figures for this call, with the passes that ran here."""
        theirs, own = self._statistics, self.host_meter.passes | self.meter.passes
        passes = {name: each.reported() for name, each in own.items()}
        for each in theirs["passes"]:
            if each["name"] == "relax" and (here := passes.get("relax")):
                each = each | {"seconds": here["seconds"], "parts": each["parts"] + here["parts"]}
            passes[each["name"]] = each
        return theirs | {"passes": [passes[name] for name in PASS_ORDER if name in passes]}

    def close(self) -> None:
        self._connection.close()

    def _ask(self, method: str, *arguments: Any) -> Stage[Any]:
        """Once the call has joined, a lost engine ends it. Its journal has the finished work."""
        try:
            return (yield from self._exchange(method, *arguments))
        except EngineLost as loss:
            raise ModelError(f"{loss}; run this again, outside `relax warm` if it recurs") from None

    def _exchange(self, method: str, *arguments: Any) -> Stage[Any]:
        """Yield the events of a method that runs in the engine, and return its value."""
        try:
            self._connection.send((method, arguments))
            while not isinstance(message := self._connection.recv(), Returned | Exception):
                yield message
        except (OSError, EOFError):
            raise EngineLost("the warm engine has died") from None
        except Exception as error:  # an `Atoms` from Python may carry anything
            raise EngineLost(f"the warm engine cannot be sent this ({one_line(error)})") from None
        if isinstance(message, Exception):
            raise message
        self._statistics = message.statistics or self._statistics
        return message.value
