"""Several studies side by side, as one."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from autobatch.core.study import Rounds


def together[T](studies: Sequence[Rounds[T]]) -> Rounds[list[T]]:
    """Join a round of each unfinished study into one, and return what each of them returns."""
    returned: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(studies)))
    while answers:
        asked = {}
        for number, answer in answers.items():
            try:
                asked[number] = studies[number].send(answer)
            except StopIteration as end:
                returned[number] = end.value
        results = iter((yield [start for starts in asked.values() for start in starts]))
        answers = {number: list(islice(results, len(starts))) for number, starts in asked.items()}
    return [returned[number] for number in range(len(studies))]
