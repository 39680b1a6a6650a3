"""All that the manual says of a card, in under eight minutes: `make gpu-check`.

It runs the doctor, times the main command from file to file in each precision, compiled or not,
times orb-models' own forward pass, profiles the loop by kernel, and takes memory from a job.
Each part has a process of its own, so that one that fails or hangs costs no other.
Logs and reports stay in the folder.
"""

import argparse
import json
import math
import multiprocessing
import os
import shutil
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import torch
from ase import Atoms
from relax_cli.main import invoke

from autobatch.engine.local import LocalEngine
from autobatch.optimize import Optimizer
from autobatch.potentials.orb import loader
from benchmarks.conformers import conformers
from benchmarks.orb_speed import orb_models_own, random_checkpoint

SECONDS, SECONDS_EACH = 460, 200
COMPILING = "`mixed`, compiling first"
ROWS = {
    "`mixed`": ("mixed", False, 1.0),
    COMPILING: ("mixed", True, 0.25),
    "`mixed`, compiled earlier": ("mixed", True, 1.0),
    "`float32`": ("float32", False, 0.2),
    "`float32`, compiled": ("float32", True, 0.2),
    "`float64`": ("float64", False, 0.05),
    "`float64`, compiled": ("float64", True, 0.05),
}
"""The precision, whether it is compiled, and the share of the molecules that it is timed on."""
PARTS = ("neighbours", "model", "d3", "optimiser")
STOCK_BYTES = 100 * 2**20
"""What orb-models' forward pass needs for a drug molecule."""


@dataclass
class Check:
    folder: Path
    molecules: int
    weights: Path | None
    max_steps: int
    deadline: float

    def apart(self, name: str, part: Callable[..., Any], *arguments: Any) -> Any:
        """What `part` returns in a process of its own; None, said aloud, if it fails."""
        answer, log = self.folder / f"{name}.json", self.folder / f"{name}.log"

        def logged() -> None:
            with log.open("w", buffering=1) as sys.stdout:
                sys.stderr = sys.stdout
                os.environ["XDG_CACHE_HOME"] = str(self.folder / "cache")
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self.folder / "inductor")
                try:
                    answer.write_text(json.dumps(part(*arguments)))
                except Exception:
                    traceback.print_exc()

        process = multiprocessing.get_context("fork").Process(target=logged)
        process.start()
        process.join(min(self.deadline - time.monotonic(), SECONDS_EACH))
        process.kill()
        process.join()
        if answer.exists():
            return json.loads(answer.read_text())
        print(f"{name} failed or ran out of time: see {log}", flush=True)
        return None

    def prepare(self) -> list[str]:
        weights = self.weights or random_checkpoint()
        return [str(weights), f"{torch.cuda.get_device_name()}, torch {torch.__version__}"]

    def doctor(self) -> int:
        return invoke(["doctor", "--device", "cuda", "--weights", str(self.weights)])

    def images(self, count: int) -> list[Atoms]:
        return [Atoms(each.numbers, each.positions) for each in conformers(count)]

    def command(self, name: str, precision: str, compiled: bool, share: float) -> dict[str, Any]:
        """The report, with the seconds from the command's start to its end."""
        source, report = (self.folder / f"{name}{end}" for end in (".xyz", ".report.json"))
        ase.io.write(source, self.images(math.ceil(share * self.molecules)))
        loader.COMPILE_ABOVE = loader.LOAD_COMPILED_ABOVE = -1 if compiled else math.inf
        words = ["run", source, "--model", "orb-v3", "--scales-with", "n_edges", "--device", "cuda"]
        words += ["--weights", self.weights, "--precision", precision, "--report", report]
        words += ["--max-steps", self.max_steps, "--allow-partial"]
        start = time.perf_counter()
        assert invoke(list(map(str, words))) == 0
        found = json.loads(report.read_text()) | {"seconds": time.perf_counter() - start}
        assert found["compiled"] == compiled and not found["counts"]["failed"]
        assert found["precision"] == precision
        return found

    def crowded(self) -> str:
        """Take all but 2 GiB of the card in mid-run, as another program might."""
        step, taken = Optimizer.step, []

        def crowding(*arguments: Any) -> Any:
            if not taken:
                torch.cuda.empty_cache()
                size = max(torch.cuda.mem_get_info()[0] - 2**31, 0)
                taken.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            return step(*arguments)

        def relax(*arguments: Any, real: Any = LocalEngine.relax) -> Any:
            Optimizer.step = crowding
            return real(*arguments)

        LocalEngine.relax = relax
        report = self.command("crowded-job", "mixed", False, 0.05)
        return f"With all but 2 GiB taken, the batch shrank {report['out_of_memory']} times."

    def stock(self) -> float:
        """Evaluations a second, in TF32 as it is by default, on a batch that is built already."""
        count = min(torch.cuda.mem_get_info()[0] // (2 * STOCK_BYTES) + 1, self.molecules)
        network, adapter = orb_models_own(self.weights, "cuda", "float32-high")
        batch, moments = adapter.from_ase_atoms_list(self.images(count), device="cuda"), []
        for _ in range(5):  # the first is slow
            network.predict(batch)
            torch.cuda.synchronize()
            moments.append(time.perf_counter())
        return 4 * count / (moments[-1] - moments[0])

    def kernels(self, compiled: bool) -> tuple[float, list[tuple[str, float]]]:
        """The waits in a typical step, and the costliest kernels with their shares. Without a
        card's own timer these are operators."""
        profile, waits = torch.profiler.profile(), []
        relax, step = LocalEngine.relax, Optimizer.step

        def profiled(*arguments: Any) -> Iterator[Any]:
            with profile, warnings.catch_warnings(record=True, action="ignore") as said:
                warnings.filterwarnings("always", ".*synchronizing CUDA operation")
                torch.cuda.set_sync_debug_mode("warn")
                Optimizer.step = lambda *given: waits.append(len(said)) or step(*given)
                yield from relax(*arguments)

        LocalEngine.relax = profiled
        self.command(f"profiled-{compiled}", "mixed", compiled, 0.1)
        events = profile.key_averages()
        on_card = [each for each in events if each.device_type == torch.autograd.DeviceType.CUDA]
        times = {e.key: e.self_device_time_total for e in on_card}
        times = times or {e.key: e.self_cpu_time_total for e in events}
        costliest = sorted(times, key=times.get, reverse=True)[:12]
        shares = [(name, times[name] / sum(times.values())) for name in costliest]
        return float(np.median(np.diff(waits))), shares


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def print_speeds(reports: dict[str, Any], stock: float | None) -> None:
    rates = "Molecules/s, file to file", "Molecules/s, relaxing", "Evaluations/s"
    heading("`--precision`", "Molecules", *rates, "Times orb-models' forward pass")
    for name, report in reports.items():
        count, loop = report["structures"], _passes(report)["relax"]["seconds"]
        rate = report["evaluations"] / loop
        each = (f"{value:,.0f}" for value in (count, count / report["seconds"], count / loop, rate))
        row(name, *each, f"{rate / stock:.1f}" if stock else "")


def print_passes(reports: dict[str, Any]) -> None:
    names = ("read", "scale", "load", "probe", "relax", "write")
    heading("Seconds", *names, *(f"in relax: {part}" for part in PARTS), "Peak GiB")
    for name, report in reports.items():
        passes = _passes(report)
        passes |= {part["name"]: part for part in passes["relax"]["parts"]}
        seconds = (f"{passes[each]['seconds']:.1f}" for each in (*names, *PARTS))
        row(name, *seconds, f"{passes['relax']['peak_bytes'] / 2**30:.1f}")


def _passes(report: dict[str, Any]) -> dict[str, Any]:
    return {each["name"]: each for each in report["passes"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=8000)
    parser.add_argument("--weights", type=Path, help="random ones of the published size otherwise")
    parser.add_argument("--max-steps", type=int, default=10, help="as many as a real job takes")
    check = Check(
        Path("build/gpu-check").absolute(),
        **vars(parser.parse_args()),
        deadline=time.monotonic() + SECONDS,
    )
    shutil.rmtree(check.folder, ignore_errors=True)
    check.folder.mkdir(parents=True)
    if not (prepared := check.apart("prepare", check.prepare)):
        sys.exit("This needs a GPU that torch can use; `relax doctor` says why there is none.")
    check.weights, card = prepared
    status = check.apart("doctor", check.doctor)
    print((check.folder / "doctor.log").read_text(), card, sep="\n", flush=True)
    stock, reports, profiles = check.apart("orb-models", check.stock), {}, {}
    for index, (name, (precision, compiled, share)) in enumerate(ROWS.items()):
        part = f"row-{index}"
        if report := check.apart(part, check.command, part, precision, compiled, share):
            reports[name] = report
        if name == COMPILING:  # only what relax keeps itself may spare the next row its compiling
            shutil.rmtree(check.folder / "inductor", ignore_errors=True)
        elif precision == "mixed":
            profiles[name] = check.apart(f"profile-{index}", check.kernels, compiled)
    print(crowded := check.apart("crowded", check.crowded))
    for probe in (probe for report in reports.values() for probe in report["probes"]):
        before, after = (probe[f"reserved_bytes_{when}"] / 2**20 for when in ("before", "after"))
        print(f"A probe found {before:,.0f} MiB reserved, and left {after:,.0f}.")
    print_speeds(reports, stock)
    print_passes(reports)
    for name, profile in profiles.items():
        waits, kernels = profile or (math.nan, ())
        heading(f"Kernel, in {name}, with {waits:g} waits a step", "Share")
        for kernel, share in kernels:
            row(f"`{kernel[:80]}`", f"{share:.0%}")
    sys.exit(not all([status == 0, crowded, stock, len(reports) == len(ROWS), *profiles.values()]))


if __name__ == "__main__":
    main()
