"""The reference job, 275,988 conformers and 10.74 million atoms, beside a job a tenth its size.

python -m benchmarks.scale [read] [host] [plan] [run] [estimate]

The inputs, about 1.5 GB, are generated once into build/scale.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import batched, islice, product
from pathlib import Path
from statistics import median

import ase.db
import ase.io
from ase import Atoms
from ase.data import chemical_symbols

from autobatch.chem.checks.changes import flag_changes
from autobatch.chem.checks.inputs import checked
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.io.inputs import Input
from autobatch.io.journal import Journal
from autobatch.io.journal.keys import StartKey, StudyKey, input_digest
from autobatch.io.journal.rows import to_record
from autobatch.io.outputs import write_output
from autobatch.optimize import Optimizer
from autobatch.potentials.models import choose_model
from benchmarks.conformers import DRUGS, conformers, drugs, machine
from benchmarks.orb_speed import random_checkpoint

FOLDER = Path("build/scale")
RELAX = Path(sys.executable).with_name("relax")
STRUCTURES, ATOMS = 275_988, 10_740_000
SIZES = {"tenth": STRUCTURES // 10, "full": STRUCTURES}
BUDGET = 200_000
"""Edges, about what a 24 GB card holds."""


def reference_job(count: int) -> Iterator[Structure]:
    """The drugs in turn, with the smallest standing in whenever the atoms run ahead of the mean."""
    molecules, chosen, atoms = drugs(), [], 0
    smallest = min(molecules, key=len)
    for index in range(count):
        ahead = atoms > index * ATOMS / STRUCTURES + 40
        chosen.append(smallest if ahead else molecules[index % len(molecules)])
        atoms += len(chosen[-1])
    return conformers(count, chosen)


def generated(size: str, suffix: str) -> Path:
    path, partial = FOLDER / f"{size}.{suffix}", FOLDER / f"partial.{suffix}"
    if path.exists():
        return path
    partial.unlink(missing_ok=True)
    if suffix == "db":
        with ase.db.connect(partial, use_lock_file=False) as database:
            for structure in reference_job(SIZES[size]):
                database.write(
                    Atoms(structure.numbers, structure.positions), name=structure.info["name"]
                )
    else:
        with partial.open("w") as file:
            file.writelines(map(frame, reference_job(SIZES[size])))
    return partial.replace(path)


def frame(structure: Structure) -> str:
    rows = zip(structure.numbers.tolist(), structure.positions.tolist(), strict=True)
    lines = [f"{chemical_symbols[n]:2} {x:14.8f} {y:14.8f} {z:14.8f}\n" for n, (x, y, z) in rows]
    comment = f'Properties=species:S:1:pos:R:3 name={structure.info["name"]} pbc="F F F"'
    return f"{len(structure)}\n{comment}\n{''.join(lines)}"


def measure(*command: object, **environment: str) -> tuple[float, float, dict]:
    """Wall seconds, the peak resident MB as the kernel saw it, and the report."""
    report, start = FOLDER / "report.json", time.perf_counter()
    arguments = [*map(str, command), "--device", "cpu", "--report", str(report)]
    with (FOLDER / "log.txt").open("w") as log:
        process = subprocess.Popen(arguments, env=os.environ | environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed; see {log.name}")
    megabytes = usage.ru_maxrss * 1024 / 1e6
    return time.perf_counter() - start, megabytes, json.loads(report.read_text())


def passes_of(report: dict) -> str:
    parts = [part for each in report["passes"] if each["name"] == "relax" for part in each["parts"]]
    return ", ".join(f"{each['name']} {each['seconds']:.1f}" for each in report["passes"] + parts)


def read() -> None:
    path, rates = generated("tenth", "xyz"), []
    for reader in (Input, ase.io.iread) * 5:  # in turns, because a machine's speed drifts
        start = time.perf_counter()
        rates.append(sum(map(len, reader(path))) / (time.perf_counter() - start))
    ours, ases = median(rates[::2]), median(rates[1::2])
    print(f"read: {ours:,.0f} atoms/s, ase.io.iread {ases:,.0f}: {ours / ases:.1f} times")


def host() -> None:
    """What the host does once per structure, whatever the device."""
    settings, count, seconds = Settings(), 2000, {}

    def timed[T](name: str, work: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = work()
        seconds[name] = time.perf_counter() - start
        return result

    model, source = choose_model(settings), Input(generated("tenth", "xyz"))
    read = timed("read", lambda: list(checked(islice(source, count), model, settings)))
    timed("coordinates", lambda: [Optimizer().admit(g, range(len(g))) for g in batched(read, 100)])
    records = [
        Record(
            s, Outcome(Status.CONVERGED, None, 9, s.positions * 0.99, -1 / 3, s.positions, 0.001)
        )
        for s in read
    ]
    timed("changes", lambda: [flag_changes(group) for group in batched(records, 100)])
    journal, job = Journal(FOLDER / "host.journal"), Provenance.of("0", model.label, settings)
    keyed = ((StudyKey(r.structure.index, input_digest(r.structure, False)), r) for r in records)
    rows = ((StartKey(study), record) for study, record in keyed)
    timed("journal", lambda: [journal.add(group) for group in batched(rows, 100)])
    stored = map(to_record, journal.rows())
    timed("write", lambda: write_output(FOLDER / "host.xyz", stored, job, {}))
    journal.path.unlink()
    parts = ", ".join(f"{name} {1000 * s / count:.2f}" for name, s in seconds.items())
    print(f"host: {1000 * sum(seconds.values()) / count:.2f} ms per structure ({parts})")


def plan() -> None:
    weights = random_checkpoint()
    for suffix in ("xyz", "db"):
        seconds, peak, report = measure(
            RELAX, "plan", generated("full", suffix), "--weights", weights
        )
        (scale,) = [each for each in report["passes"] if each["name"] == "scale"]
        added = max(part["added_bytes"] for part in scale["parts"]) / 2**20
        print(
            f"plan {suffix}: {report['structures']:,} structures, {report['atoms']:,} atoms, "
            f"{report['scalers']['passes']} passes adding at most {added:.0f} MiB, "
            f"{seconds:.0f} s, {peak:.0f} MB ({passes_of(report)})"
        )


def run() -> None:
    """With the first structure as the last to finish, which is the harder case."""
    output = FOLDER / "relaxed.xyz"
    for size, count in SIZES.items():
        output.unlink(missing_ok=True)
        seconds, peak, report = measure(
            *(sys.executable, "-m", "benchmarks.free_potential", "run", generated(size, "xyz")),
            *("-o", output, "--weights", __file__, "--max-scaler", BUDGET, "--max-steps", 10**6),
            # Internal coordinates would add 7 ms per step on a CPU, and nothing that accumulates.
            *("--coordinates", "cartesian", "--overwrite", "--no-ensure-minimum"),
            STRAGGLER="1",
        )
        assert report["counts"]["converged"] == count
        print(
            f"run {size}: {seconds:.0f} s, {1000 * seconds / count:.2f} ms each, "
            f"{peak:.0f} MB, {report['evaluations']:,} evaluations ({passes_of(report)})"
        )


def estimate() -> None:
    """What `relax plan` predicts, beside what `relax run` then takes to relax."""
    examples, output = Path("examples/conformers.xyz"), FOLDER / "estimated.xyz"
    for source, model in product((examples, DRUGS), ("gfn2-xtb", "7net-0")):
        output.unlink(missing_ok=True)
        planned = measure(RELAX, "plan", source, "--model", model)[2]["estimate"]["seconds"]
        passes = measure(RELAX, "run", source, "--model", model, "-o", output)[2]["passes"]
        (taken,) = [each["seconds"] for each in passes if each["name"] == "relax"]
        print(f"estimate, {source.name} on {model}: {planned:.1f} s planned, {taken:.1f} s taken")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(machine())
    stages = {"read": read, "host": host, "plan": plan, "run": run, "estimate": estimate}
    for stage in sys.argv[1:] or stages:
        stages[stage]()
