"""A call's side: an engine that hands its work to `relax warm`, or does it here if that is lost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Self

from autobatch.batching.kinds import Candidate
from autobatch.core.errors import one_line
from autobatch.core.events import Event, Notice, Stage, Step, Waiting, drained
from autobatch.core.processes import THREAD_VARIABLES
from autobatch.core.settings import Settings
from autobatch.core.start import Result
from autobatch.core.structures import Floats, Structure
from autobatch.device.meter import Meter
from autobatch.engine.plan import Plan
from autobatch.engine.protocol import PASS_ORDER, WAIT, Wait, Work
from autobatch.engine.versions import software
from autobatch.engine.warm.address import Address
from autobatch.engine.warm.messages import CARDS, EngineLost, Returned, variables
from autobatch.potentials.models import Model

if TYPE_CHECKING:
    from autobatch.engine.local import LocalEngine

BATCHES_AHEAD = 2
"""What the engine holds of a call's structures, so that it never waits for more."""
LEAST_SHARE, SERIAL_SHARE = 2e-5, 1 / 256
"""Of a batch, for one structure."""
DIED = "the warm engine has died"


class WarmEngine:
    def __init__(self, model: Model, settings: Settings, address: Address) -> None:
        self.model, self._settings, self._address = model, settings, address
        self.meter = self.host_meter = Meter.on_host()
        self._connection: Connection | None = None
        self._local: LocalEngine | None = None
        """Once the warm engine is lost."""
        self._statistics: dict[str, Any] = {}
        self._untold: list[Notice] = []

    def started(self) -> Stage[Self]:
        """Raises `EngineLost` for a call that the engine cannot serve."""
        yield Waiting("Joining the warm engine")
        try:
            self._connection = self._address.connect(self.model.batched)
            self._require_alike(self._connection.recv())
        except (OSError, EOFError, AuthenticationError) as error:
            raise EngineLost(f"the warm engine cannot be reached ({one_line(error)})") from None
        model = replace(self.model, weights=self.model.weights and self.model.weights.absolute())
        self.model = yield from self._ask(
            "start", model, self._settings, variables(THREAD_VARIABLES)
        )
        if self._statistics["device"] != "cpu":
            self.host_meter = Meter.on_host()
        return self

    def _require_alike(self, theirs: dict[str, str]) -> None:
        on_host = self._settings.device == "cpu" or (
            self._settings.device == "auto" and not self.model.batched
        )
        for name, ours in (
            software(*self.model.packages) | variables(CARDS * (not on_host))
        ).items():
            if theirs.get(name) != ours:
                raise EngineLost(
                    f"the warm engine has {name} {theirs.get(name)!r}, and this call {ours!r}"
                )

    def size(self, structures: Sequence[Structure], settings: Settings) -> tuple[Floats, Floats]:
        if self._local is None:
            try:
                return drained(self._ask("size", structures, settings), self._untold.append)
            except EngineLost as loss:
                drained(self._go_on_alone(loss), self._untold.append)
        return self._here.size(structures, settings)

    def prepare(self, plan: Plan) -> Iterator[Event]:
        yield from self._anywhere("prepare", plan)

    def estimate(self, plan: Plan) -> Stage[dict[str, Any]]:
        return (yield from self._anywhere("estimate", plan))

    def _anywhere(self, method: str, plan: Plan) -> Stage[Any]:
        while self._untold:
            yield self._untold.pop(0)
        if self._local is None:
            try:
                return (yield from self._ask(method, plan))
            except EngineLost as loss:
                yield from self._go_on_alone(loss)
        return (yield from getattr(self._here, method)(plan))

    def relax(self, plan: Plan, work: Work) -> Iterator[Event]:
        queue, unfinished = iter(work), dict[int, Candidate]()
        try:
            if self._local is None:
                return (yield from self._relax_there(plan, queue, unfinished))
        except EngineLost as loss:
            if self._local is None:
                yield from self._go_on_alone(loss)
            yield from self._here.prepare(plan)
        with self._here.meter.span("relax"):
            yield from self._here.relax(plan, chain(unfinished.values(), queue))

    def _relax_there(
        self, plan: Plan, queue: Iterator[Candidate | Wait], unfinished: dict[int, Candidate]
    ) -> Iterator[Event]:
        numbers, shares, load = count(), dict[int, float](), 0.0
        while True:
            newcomers = []
            while load < BATCHES_AHEAD and (candidate := next(queue, WAIT)) is not WAIT:
                newcomers.append((number := next(numbers), candidate))
                unfinished[number], shares[number] = candidate, self._share(plan, candidate)
                load += shares[number]
            if not unfinished:
                return
            outcomes, in_flight, evaluated = yield from self._ask("relax", newcomers)
            load -= sum(shares.pop(number) for number, _ in outcomes)
            results = [Result(unfinished.pop(n).start, outcome) for n, outcome in outcomes]
            yield Step(results, in_flight, evaluated)

    def _share(self, plan: Plan, candidate: Candidate) -> float:
        limit = self._statistics["budgets"].get(plan.kinds[candidate.structure.periodic].name)
        return max(candidate.cost / limit, LEAST_SHARE) if limit else SERIAL_SHARE

    def statistics(self, plan: Plan) -> dict[str, Any]:
        """The engine's figures for this call, with the passes that ran here."""
        theirs = self._statistics if self._local is None else self._local.statistics(plan)
        own = self.host_meter.passes | self.meter.passes
        passes = {name: each.reported() for name, each in own.items()}
        for each in theirs["passes"]:
            if each["name"] == "relax" and (here := passes.get("relax")):
                each = each | {"seconds": here["seconds"], "parts": each["parts"] + here["parts"]}
            passes[each["name"]] = each
        return theirs | {"passes": [passes[name] for name in PASS_ORDER if name in passes]}

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
        if self._local is not None:
            self._local.close()

    def _ask(self, method: str, *arguments: Any) -> Stage[Any]:
        """The events of a method that runs in the engine, and then its value."""
        message = self._exchange((method, arguments))
        while not isinstance(message, Returned):
            if isinstance(message, Exception):
                raise message
            yield message
            message = self._exchange(None)
        self._statistics = message.statistics or self._statistics
        return message.value

    def _exchange(self, request: object) -> Any:
        if self._connection is None:
            raise EngineLost(DIED)
        try:
            if request is not None:
                self._connection.send(request)
            return self._connection.recv()
        except (OSError, EOFError):
            raise EngineLost(DIED) from None
        except Exception as error:  # an `Atoms` from Python may carry anything
            raise EngineLost(f"the warm engine cannot be sent this ({one_line(error)})") from None

    def _go_on_alone(self, loss: EngineLost) -> Iterator[Event]:
        self.close()
        yield Notice(f"{loss}, so this call finishes by itself")
        yield Waiting("Starting torch")
        from autobatch.engine.local import LocalEngine

        self._local = yield from LocalEngine(self.model, self._settings).started()

    @property
    def _here(self) -> "LocalEngine":
        assert self._local is not None
        return self._local
