"""What a call costs beside its work: cold, and inside `relax warm`.

python -m benchmarks.start_up [--weights FILE]

Small molecules, one to a file, on ORB v3 + D3 with random weights of the published size. Those
never converge, so each molecule gets five evaluations. Takes about four minutes.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import ase.io
import psutil
from ase.build import molecule

from autobatch.engine.warm.connection import VARIABLE
from benchmarks.conformers import machine

MOLECULES = ("H2O", "NH3", "CH3OH")
RUN = "relax run --weights w.ckpt --max-steps 4 --device cpu --allow-partial"
LOOP = f'for file in in/*.xyz; do {RUN} "$file" -o "out/${{file##*/}}" || exit; done'
MAKEFILE = f"all: $(patsubst in/%,out/%,$(wildcard in/*.xyz))\nout/%: in/%\n\t{RUN} $< -o $@\n"
WAYS = {"loop": "sh loop.sh", "make -j2": "make -j2"}


class Folder:
    """A folder to work in, with the weights, a shell loop and a Makefile."""

    def __init__(self, folder: Path, weights: Path) -> None:
        self.folder = folder
        (folder / "w.ckpt").symlink_to(weights.resolve())
        (folder / "loop.sh").write_text(LOOP)
        (folder / "Makefile").write_text(MAKEFILE)
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "",  # as after pip install
            "OMP_NUM_THREADS": "1",
            VARIABLE: "",
        }
        self.cost(f"{RUN} in/ -o out/")  # fills the caches

    def cost(self, command: str, files: int = 1, **variables: str) -> tuple[float, float]:
        """Seconds on the clock and of CPU, on fresh inputs."""
        for name in ("in", "out"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
            (self.folder / name).mkdir()
        for index in range(files):
            atoms = molecule(MOLECULES[index % len(MOLECULES)])
            atoms.rattle(0.03, seed=index)
            ase.io.write(self.folder / "in" / f"{index:02}.xyz", atoms)
        options = {"cwd": self.folder, "env": self.environment | variables, "text": True}
        start, used = time.perf_counter(), children_seconds()
        done = subprocess.run(command, shell=True, capture_output=True, **options)
        if done.returncode or "by itself" in done.stderr:
            sys.exit(done.stderr)
        return time.perf_counter() - start, children_seconds() - used


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def single_calls(ours: Folder, repeats: int) -> None:
    call, hold = f"{RUN} in/00.xyz -o out/00.xyz", ["sh", "-c", f"echo ${VARIABLE}; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["relax", "warm", *hold], env=ours.environment, **pipes) as warm:
        address = {VARIABLE: warm.stdout.readline().decode().strip()}

        def warm_call() -> float:
            engine = psutil.Process(warm.pid).children(recursive=True)
            before = sum(sum(process.cpu_times()[:2]) for process in engine)
            own = ours.cost(call, **address)[1]
            return own + sum(sum(process.cpu_times()[:2]) for process in engine) - before

        warm_call()
        trials: dict[str, Callable[[], float]] = {
            "import torch": lambda: ours.cost("python -c 'import torch'")[1],
            "a cold call": lambda: ours.cost(call)[1],
            "a warm call, with the engine's part": warm_call,
        }
        rounds = [[trial() for trial in trials.values()] for _ in range(repeats)]
    print("\nOne water molecule: CPU seconds, and relative to import torch")
    for column, name in enumerate(trials):
        seconds = median(each[column] for each in rounds)
        print(f"{name:36} {seconds:5.2f} s {median(e[column] / e[0] for e in rounds):5.2f}")


def many_files(ours: Folder, files: int, timed: int) -> None:
    print(f"\n{files} files: seconds on the clock, and times faster than the first row")
    for way, command in WAYS.items():
        seconds = {"cold": ours.cost(command, timed)[0] * files / timed}
        seconds["warm"] = ours.cost(f"relax warm -- {command}", files)[0]
        seconds["one folder call"] = ours.cost(f"{RUN} in/ -o out/", files)[0]
        first = next(iter(seconds.values()))
        for name, taken in seconds.items():
            print(f"{way:9} {name:16} {taken:6.1f} s {first / taken:5.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, help="a full-size checkpoint, instead of a new one")
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument(
        "--cold-files", type=int, default=6, help="cold calls are timed on so many, and scaled up"
    )
    parser.add_argument("--repeats", type=int, default=3, help="of each single call")
    options = parser.parse_args()
    if (weights := options.weights) is None:
        from benchmarks.orb_speed import random_checkpoint

        weights = random_checkpoint()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        ours = Folder(Path(scratch), weights)
        single_calls(ours, options.repeats)
        many_files(ours, options.files, min(options.cold_files, options.files))


if __name__ == "__main__":
    main()
