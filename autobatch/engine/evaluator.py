"""The one call to the potential, made so that a fault costs only the structure that has it."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from autobatch.batching.budget import Budget
from autobatch.core.errors import ModelError, NoStressError, one_line
from autobatch.core.events import drained
from autobatch.core.results import Outcome
from autobatch.core.structures import Bools, Ints, Structure, water
from autobatch.device.batch import Batch, Prediction
from autobatch.device.memory import Memory, is_out_of_memory, unpin
from autobatch.potentials.loading import Potential, sum_by

NO_MEMORY_LEFT = "the device has no memory left, even for a structure that fitted before"

type Launches[T] = Generator[None, None, T]
"""It pauses each time a card has been given work, before it waits for the answer."""


@dataclass(frozen=True)
class Fault:
    text: str
    out_of_memory: bool = False

    def explain(self, outcome: Outcome) -> None:
        """Give the failure that this fault led to its cause and remedy."""
        kept = "its input" if outcome.positions is None else "its last good"
        remedy = (
            "use a device with more" if self.out_of_memory else "check it, or try another model"
        )
        outcome.reason = f"{self.text}, so it keeps {kept} geometry; {remedy}"
        outcome.out_of_memory = self.out_of_memory


_NOT_FINITE = Fault("the potential gave an energy, force or stress that is not finite")


class Evaluator:
    """Evaluates a batch in pieces that fit the budget, and halves any piece that fails.

    A structure that fails alone, twice, gets NaN and an entry in `faults`, but only if the
    potential still works for something else. If it works for nothing, the job stops.
    """

    def __init__(
        self,
        potential: Potential,
        budget: Budget,
        memory: Memory,
        references: Callable[[], Iterable[Structure]] = tuple,
    ) -> None:
        """`references` gives structures on which to try a potential that has only ever failed."""
        self.faults: dict[int, Fault] = {}
        """The faults of the last call, by ticket."""
        self._potential, self._budget, self._memory = potential, budget, memory
        self._references = references
        self._control: Batch | None = None
        self._control_share = -1.0

    def __call__(self, batch: Batch) -> Prediction:
        return drained(self.launches(batch))

    def launches(self, batch: Batch) -> Launches[Prediction]:
        self.faults = {}
        whole = Prediction.unknown(batch)
        for rows in self._budget.pieces(batch.tickets, np.argsort(~batch.rough, kind="stable")):
            yield from self._settle(batch, rows, whole)
        return whole

    def _settle(self, batch: Batch, rows: Ints, whole: Prediction) -> Launches[None]:
        pending, rough = [(rows, False)], batch.rough.copy()
        while pending:
            rows, last_try = pending.pop()
            fault, failed = yield from self._fill(batch, rows, whole, rough[rows])
            if fault and len(rows) > 1:
                if fault.out_of_memory:
                    self._budget.shrink(batch.tickets[rows])
                halves = np.array_split(rows, 2)
                parts = [part for h in halves for part in self._budget.pieces(batch.tickets, h)]
                pending += [(part, False) for part in reversed(parts)]
            elif rough[failed].any():  # they may have left float16's range
                rough[failed] = False
                pending.append((failed, False))
            elif not last_try:
                pending += [(row, True) for row in failed[::-1, None]]
            elif len(failed):
                whole.energies[int(rows[0])] = torch.nan
                self._blame(int(batch.tickets[rows[0]]), fault or _NOT_FINITE, batch.device)

    def _fill(
        self, batch: Batch, rows: Ints, whole: Prediction, rough: Bools
    ) -> Launches[tuple[Fault | None, Ints]]:
        """Return the fault, if the call had one, and the rows that are left without an answer."""
        answer = yield from self._attempt(part := batch.part(rows), rough)
        if isinstance(answer, Fault):
            return answer, rows
        prediction, finite = answer
        whole.fill(batch, rows, prediction)
        if len(sound := np.flatnonzero(finite)):
            edges = 0 if prediction.edges is None else prediction.edges
            self._budget.observe(part.tickets[sound], (edges + part.sizes)[sound].astype(float))
            self._remember(part, sound)
        return None, rows[~finite]

    def _attempt(
        self, part: Batch, rough: Bools | bool
    ) -> Launches[tuple[Prediction, Bools] | Fault]:
        try:
            prediction = self._potential(part, rough)
            yield
            return prediction, _are_finite(part, prediction)
        except NoStressError:
            raise
        except (Exception, SystemExit) as error:
            unpin(error)
            if not is_out_of_memory(error):
                return Fault(f"the potential raised {one_line(error)}")
        self._memory.release()
        return Fault("it ran out of memory even alone", out_of_memory=True)

    def _remember(self, part: Batch, sound: Ints) -> None:
        """Keep the costliest geometry that has worked, as the control for later failures."""
        shares = self._budget.shares(part.tickets[sound])
        if shares.max() > self._control_share:
            self._control = part.select(sound[shares.argmax(), None])
            self._control_share = float(shares.max())

    def _blame(self, ticket: int, fault: Fault, device: torch.device) -> None:
        self.faults[ticket] = fault
        if self._control is not None:
            if self._works(self._control):
                return
            if fault.out_of_memory:
                raise ModelError(NO_MEMORY_LEFT)
        for structure in (water(), *self._references()):
            control = Batch.of([structure], device, tickets=[-1])
            if self._works(control):
                self._control, self._control_share = control, -1.0
                return
        raise ModelError(f"every structure fails: {fault.text}")

    def _works(self, control: Batch) -> bool:
        answer = drained(self._attempt(control, rough=False))
        return not isinstance(answer, Fault) and bool(answer[1].all())


def _are_finite(part: Batch, prediction: Prediction) -> Bools:
    """Return (B,) whether all of a structure's energy, forces and stress are finite."""
    sums = prediction.energies + sum_by(part.owner, prediction.forces.norm(dim=1), len(part))
    if prediction.stresses is not None:
        sums += prediction.stresses.sum(dim=(1, 2))
    return sums.isfinite().cpu().numpy()
