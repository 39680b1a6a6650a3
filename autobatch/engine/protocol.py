"""What a workflow may ask of an engine, wherever its model runs."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, Protocol

from autobatch.batching.kinds import Candidate
from autobatch.core.events import Event
from autobatch.core.settings import Settings
from autobatch.core.start import Start
from autobatch.core.structures import Floats
from autobatch.device.meter import Meter
from autobatch.engine.plan import Plan
from autobatch.potentials.entry import Model

PASS_ORDER = ("read", "scale", "load", "probe", "estimate", "relax", "write")


class Wait(Enum):
    FOR_RESULTS = auto()


WAIT = Wait.FOR_RESULTS
"""Stands in the work where no start is ready. The engine asks again after its next step."""

type Work = Iterable[Candidate | Wait]


class Engine(Protocol):
    """A model on a device. It outlives any one input: what an input needs is in its `Plan`."""

    model: Model
    """With the cutoff and the elements of its checkpoint."""
    meter: Meter
    host_meter: Meter
    """For reading and writing. It is `meter` too, unless that is a card's."""

    def size(self, starts: Sequence[Start], settings: Settings) -> tuple[Floats, Floats]:
        """Return the scaler of each start, and its cost in a batch."""

    def prepare(self, plan: Plan) -> Iterator[Event]:
        """Load the model and find batch budgets, as far as the plan's structures still need it."""

    def relax(self, plan: Plan, work: Work) -> Iterator[Event]:
        """Yield steps and notices, until all starts have their results and no more are ready."""

    def statistics(self, plan: Plan) -> dict[str, Any]:
        """Say what ran and how long it took, under the keys of the JSON report."""

    def close(self) -> None: ...
