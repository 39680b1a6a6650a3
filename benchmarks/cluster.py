"""What a second worker gains, and how many results a second the client can take in.

python -m benchmarks.cluster speedup [--molecules 180]
python -m benchmarks.cluster client [--structures 50000]
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import ase.io
import numpy as np

from autobatch.core.events import Done
from autobatch.core.results import Outcome, Status
from autobatch.core.settings import Settings
from autobatch.engine.cluster.spec import WorkerSpec
from autobatch.engine.cluster.worker import Reply
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.run import Job

DRUGS = Path(__file__).with_name("drugs12.xyz")
CARD = 1_000_000
"""Edges in the batch of the card that the instant workers pose as."""


def speedup(folder: Path, molecules: int) -> None:
    source = folder / "in.xyz"
    ase.io.write(source, list(islice(cycle(ase.io.read(DRUGS, ":")), molecules)))
    ways = {"one process": [], "two workers": ["--workers", "2"], "one worker": ["--workers", "1"]}
    seconds, energies = {}, []
    for name, options in ways.items():
        output, start = folder / f"{name}.xyz", time.perf_counter()
        command = ["run", source, "--model", "gfn2-xtb", "-o", output, *options]
        subprocess.run(
            [Path(sys.executable).with_name("relax"), *command],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            check=True,
        )
        seconds[name] = time.perf_counter() - start
        energies.append([atoms.get_potential_energy() for atoms in ase.io.iread(output)])
    for name, taken in seconds.items():
        print(f"{name}: {taken:.1f} s, {taken / seconds['two workers']:.2f} times two workers'")
    print(f"energies differ by at most {np.ptp(energies, axis=0).max():.1e} eV")


def instantly(token: str, versions: str, briefing: bytes, chunk: bytes) -> bytes:
    """In place of a worker's task: results of the usual size, for no work."""
    outcomes = [
        Outcome(Status.CONVERGED, None, 12, s.positions + 0.01, -1.0, s.positions / 999, 0.009)
        for s, _ in pickle.loads(chunk)
    ]
    unknown = dict.fromkeys(
        ("host", "device", "threads", "precision", "products", "code", "compiled")
    )
    row = {"name": "0", "budgets": {}, "out_of_memory": 0, "passes": [], "probes": []}
    return pickle.dumps(Reply(outcomes, 1.0, CARD, [], unknown | row))


def client(folder: Path, structures: int) -> None:
    from autobatch.engine.cluster import client
    from benchmarks.cluster import instantly  # by a name that the workers can import

    source, copies = folder / "in.xyz", structures // 12
    source.write_text(DRUGS.read_text() * copies)
    client.relax_chunk = instantly
    settings = Settings(model="gfn2-xtb")
    request = Request(inputs=[source], settings=settings, workers=WorkerSpec(("cpu", "cpu")))
    (done,) = [event for event in Job(request).run() if isinstance(event, Done)]
    for each in done.report["passes"]:
        if each["name"] in ("read", "relax", "write"):
            rate, peak = 12 * copies / each["seconds"], each["peak_bytes"] / 2**20
            print(f"{each['name']}: {rate:,.0f} structures a second, peak {peak:,.0f} MiB")
        for part in each["parts"] if each["name"] == "relax" else ():
            print(f"  {part['name']}: {part['seconds'] / each['seconds']:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speedup", "client"])
    parser.add_argument("--molecules", type=int, default=180)
    parser.add_argument("--structures", type=int, default=50_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "speedup":
            speedup(Path(folder), given.molecules)
        else:
            client(Path(folder), given.structures)


if __name__ == "__main__":
    main()
