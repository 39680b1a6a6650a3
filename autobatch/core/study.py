"""Work in rounds of starts, such as a conformer search, and the commands that are made of it."""

from collections.abc import Callable, Generator
from typing import Protocol

from autobatch.core.results import Record
from autobatch.core.start import Start

type Rounds[T] = Generator[list[Start], list[Record], T]
"""It reads `results = yield starts`, and calls another with `yield from`. The results come in the
order of the starts, each with the structure of its start as the checks left it."""


class Study(Protocol):
    """It can be pickled until its rounds begin, and then stays in one process."""

    def rounds(self) -> Rounds[list[Record]]:
        """Return what goes into the output: at least one record, if only to say why it is alone.

        A round may depend only on the seed and on earlier results, since a resumed job runs the
        rounds again and answers them from its journal.
        """

    def summary(self) -> str:
        """Say in a line how far it is."""


def run_rounds[T](rounds: Rounds[T], relax: Callable[[list[Start]], list[Record]]) -> T:
    """Run a study in memory, with any function in place of the engine."""
    try:
        starts = next(rounds)
        while True:
            starts = rounds.send(relax(starts))
    except StopIteration as end:
        return end.value
