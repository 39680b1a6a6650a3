"""How many threads are worth having while other work takes some of the cores.

The threads of torch and tblite meet thousands of times a second. If one of them has to wait for a
core, all the others wait for it, and a job is then several times slower than on one thread.
"""

import os
import time

import psutil

from autobatch.core.processes import THREAD_VARIABLES, usable_cores

MIN_SECONDS = 0.5
"""The load is averaged over at least so long."""
_OUR_CHOICE = "RELAX_THREADS"
"""The variable that marks a worker whose numbers of threads are not the user's."""


def variables_for(workers: int) -> dict[str, int]:
    """Return the variables that give each of so many workers its share of the cores."""
    share = max(usable_cores() // workers, 1)
    return {} if _user_has_chosen() else dict.fromkeys((*THREAD_VARIABLES, _OUR_CHOICE), share)


def _user_has_chosen() -> bool:
    return _OUR_CHOICE not in os.environ and any(name in os.environ for name in THREAD_VARIABLES)


def _seconds_of_others() -> float:
    """Return how long other processes have had our cores. Those that are niced give way."""
    cores = os.sched_getaffinity(0)
    ours = (each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
    return float(sum(each.user + each.system for each in ours)) - time.process_time()


class Load:
    """Follows how many of this process's cores other work keeps busy."""

    def __init__(self) -> None:
        self._clock, self._others, self._taken = time.monotonic(), _seconds_of_others(), 0.0

    def threads(self, usual: int) -> int:
        """Lower the usual number to the cores that are free, unless the user has chosen it."""
        if _user_has_chosen():
            return usual
        if (now := time.monotonic()) > self._clock + MIN_SECONDS:
            before, self._others = self._others, _seconds_of_others()
            self._taken, self._clock = (self._others - before) / (now - self._clock), now
        free = round(usable_cores() - self._taken)
        return max(min(free, usual), 1)
