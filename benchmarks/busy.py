"""What the demo costs while other work takes every core, beside its time on a quiet machine.

python -m benchmarks.busy [--model NAME] [--rounds N]

The thread settings of the environment are left out. Each case runs as `relax` sets its threads, and
with the libraries' own way: a thread for each core, which spins while it waits.
The machine must be idle otherwise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.conformers import machine

RELAX = Path(sys.executable).with_name("relax")
DEMO = Path(__file__).parents[1] / "examples" / "conformers.xyz"
CORES = len(os.sched_getaffinity(0))
THREADS = {
    "as relax sets them": {},
    "all, spinning": {
        "OMP_NUM_THREADS": str(CORES),
        "GOMP_SPINCOUNT": "300000",
        "OPENBLAS_THREAD_TIMEOUT": "26",
    },
}
CASES = {"quiet": (1, 0), "every core taken": (1, CORES), "two jobs at once": (2, 0)}
"""The jobs that run side by side, and the busy loops beside them."""


def seconds(model: str, jobs: int, loops: int, variables: dict[str, str]) -> float:
    prefixes = ("OMP_", "GOMP_", "MKL_NUM", "OPENBLAS_NUM", "OPENBLAS_THREAD")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(prefixes)} | variables
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for _ in range(loops):
            loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(loop.kill)
        command = [RELAX, "run", DEMO, "--model", model, "--device", "cpu", "--quiet", "-o"]
        start = time.perf_counter()
        running = [
            subprocess.Popen([*command, f"{folder}/{job}.xyz"], env=environment)
            for job in range(jobs)
        ]
        if sum(abs(job.wait()) for job in running):
            sys.exit("relax failed")
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="7net-0")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    print(machine())
    seconds(options.model, 1, 0, {})  # fills the caches
    quiet = {}
    for case, (jobs, loops) in CASES.items():
        for name, variables in THREADS.items():
            rounds = range(options.rounds)
            taken = median(seconds(options.model, jobs, loops, variables) for _ in rounds)
            ratio = taken / quiet.setdefault(name, taken)
            print(f"{case:17} {name:19} {taken:6.1f} s, {ratio:4.1f} times quiet", flush=True)


if __name__ == "__main__":
    main()
