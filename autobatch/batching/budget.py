"""How much may be in flight, how much is, and how that changes when memory runs out."""

from collections.abc import Iterator, Sequence

import numpy as np

from autobatch.core.structures import Floats, Ints

_ROUNDING = 1 + 1e-9


class Budget:
    """Each structure in flight takes a share: its cost over the limit for its kind.

    Molecules and crystals have limits of their own, so shares are what a mixed batch adds up.
    """

    def __init__(self, limits: dict[bool, float] | None = None) -> None:
        self.limits = limits if limits is not None else {}
        """The largest batch in the scaler's unit, by whether the structures are periodic."""
        self.fill = 1.0
        """The sum of shares that one evaluation may hold."""
        self.card_fraction = 0.0
        """The most of a card that the batches can take."""
        self.shrinks = 0
        self._calm_steps = 0
        self._tickets = np.zeros(0, np.int64)
        self._shares = np.zeros(0)
        self._extents = np.zeros(0)

    def share(self, cost: float, periodic: bool) -> float:
        return cost / self.limits[periodic]

    @property
    def load(self) -> float:
        return float(self._shares.sum())

    def admits(self, share: float, load: float) -> bool:
        """Whether a structure may join `load`. A large one joins while there is any room, and
        gets an evaluation of its own: waiting for room would drain the batch."""
        if load + share <= self.fill * _ROUNDING:
            return True
        return share > self.fill / 4 and load * _ROUNDING < self.fill

    def add(self, tickets: Sequence[int], shares: Sequence[float]) -> None:
        """Put these in flight. Their tickets must be higher than those already there."""
        self._tickets = np.append(self._tickets, np.array(tickets, np.int64))
        self._shares = np.append(self._shares, shares)
        self._extents = np.append(self._extents, np.full(len(tickets), np.nan))

    def remove(self, tickets: Sequence[int]) -> None:
        kept = ~np.isin(self._tickets, tickets)
        self._tickets, self._shares = self._tickets[kept], self._shares[kept]
        self._extents = self._extents[kept]

    def shares(self, tickets: Ints | Sequence[int]) -> Floats:
        return self._shares[np.searchsorted(self._tickets, tickets)]

    def observe(self, tickets: Ints, extents: Floats) -> None:
        """Follow each structure's edges plus atoms, which multiply as a molecule folds."""
        rows = np.searchsorted(self._tickets, tickets)
        self._shares[rows] *= np.nan_to_num(extents / self._extents[rows], nan=1.0)
        self._extents[rows] = extents

    def pieces(self, tickets: Ints, rows: Ints) -> Iterator[Ints]:
        """`rows` in runs that each fit. A structure over the budget makes a run by itself."""
        while len(rows):
            running = np.cumsum(self.shares(tickets[rows]))
            count = max(int(np.searchsorted(running, self.fill * _ROUNDING, side="right")), 1)
            yield rows[:count]
            rows = rows[count:]

    def shrink(self, tickets: Ints | Sequence[int]) -> None:
        """Lower the budget, since these structures together ran out of memory."""
        self.fill = 0.6 * min(self.fill, float(self.shares(tickets).sum()))
        self.shrinks += 1
        self._calm_steps = 0

    def after_step(self, evaluating: float, optimising: float) -> None:
        """Grow back by a tenth after a calm spell, which lengthens with every failure."""
        self._calm_steps += 1
        if self._calm_steps >= 5 * min(self.shrinks, 20):
            self.fill, self._calm_steps = min(1.1 * self.fill, 1.0), 0


class SerialBudget(Budget):
    """The budget of a potential that takes one structure at a time, whatever the memory.

    One structure is in flight, so that a costly calculator goes on from its last wavefunction and
    a kill loses least. Only a calculator cheaper than an optimiser step gets more, to share it.
    """

    MAX_IN_FLIGHT = 256

    def share(self, cost: float, periodic: bool) -> float:
        return 1.0

    def observe(self, tickets: Ints, extents: Floats) -> None:
        pass

    def after_step(self, evaluating: float, optimising: float) -> None:
        if evaluating < optimising < 0.1:
            self.fill = min(self.fill + 1, self.MAX_IN_FLIGHT)
        elif evaluating > max(10 * optimising, 0.5):
            self.fill = self.fill / 2
        self.fill = max(self.fill // 1, 1.0)
