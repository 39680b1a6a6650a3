"""What the optimiser's own work costs on drugs12: processor time, and kernel launches.

python -m benchmarks.step_cost
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import ase.io
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from autobatch.io.atoms import from_atoms
from autobatch.optimize import Optimizer

DRUGS = Path(__file__).with_name("drugs12.xyz")
STEPS, COPIES = 10, 10
"""Every structure gets so many steps, so that only the cost of one is compared."""
NO_KERNEL = {"empty", "empty_like", "new_empty", "lift_fresh", "_unsafe_view", "unsafe_split"}

type Meter = Callable[[str], AbstractContextManager]


class Launches(TorchDispatchMode):
    """Counts the operations that compute or copy something. A view launches no kernel."""

    def __init__(self, counts: Counter, part: str) -> None:
        super().__init__()
        self.counts, self.part = counts, part

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        idle = function.is_view or function.overloadpacket.__name__ in NO_KERNEL
        self.counts[self.part] += not idle
        return function(*args, **(kwargs or {}))


def run(copies: int, staggered: bool, meter: Meter) -> Counter:
    """Steps on made-up forces. If `staggered`, some structures come and go at every step."""
    drugs = [from_atoms(index, atoms) for index, atoms in enumerate(ase.io.read(DRUGS, ":"))]
    optimizer, done = Optimizer(fmax=1e-9, max_steps=STEPS), Counter()
    arrivals = [drugs] * 2 * copies if staggered else [drugs * copies]
    while arrivals or len(optimizer):
        full = not staggered or (arrivals and len(arrivals) < copies)
        with meter("admit" if full else "other"):
            structures = arrivals.pop() if arrivals else []
            optimizer.admit(structures, range(len(structures)))
        with meter("step" if full else "other"):
            batch = optimizer.batch
        forces = 0.01 * (40 * batch.positions).sin()
        energies = forces.new_zeros(len(batch))
        with meter("step" if full else "other"):
            optimizer.step(energies, forces)
        if full:
            done.update(steps=1, evaluations=len(batch), structures=len(structures))
    return done


def measured(copies: int, staggered: bool) -> dict[str, float]:
    seconds, launches = Counter(), Counter()

    @contextmanager
    def timed(part: str) -> Iterator[None]:
        start = time.process_time()
        yield
        seconds[part] += time.process_time() - start

    run(copies, staggered, lambda part: Launches(launches, part))
    done = run(copies, staggered, timed)
    return {
        "ms for each structure and step": 1000 * seconds["step"] / done["evaluations"],
        "launches in a step": launches["step"] / done["steps"],
        "ms to admit a structure": 1000 * seconds["admit"] / done["structures"],
    }


def figures() -> dict[str, float]:
    torch.set_num_threads(1)
    cases = {"12 together": (1, False), "120 coming and going": (COPIES, True)}
    return {
        f"{case}: {name}": value
        for case, arguments in cases.items()
        for name, value in measured(*arguments).items()
    }


def main() -> None:
    for name, value in figures().items():
        print(f"{name:55} {value:7.2f}")


if __name__ == "__main__":
    main()
