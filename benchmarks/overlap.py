"""How long a card would wait for the host, measured with a stand-in for the card.

python -m benchmarks.overlap [STRUCTURES] [SUFFIX]

The real command relaxes drug molecules from a file to a file, in internal coordinates. The stand-in
takes 0.3 ms per structure and evaluation without using the processor. As with CUDA, the call
returns at once, and the first copy to the host waits for it. Takes about six minutes.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from relax_cli.main import invoke

from autobatch.core.events import Event
from autobatch.core.settings import Precision
from autobatch.device.batch import Batch, Prediction
from autobatch.engine import local
from autobatch.optimize import Optimizer
from autobatch.optimize.phases.minimisation import Minimisation
from autobatch.potentials.loading import Loaded
from autobatch.workflows.job import checks, output
from benchmarks.conformers import machine
from benchmarks.scale import BUDGET, frame, reference_job

SECONDS_EACH = 0.3e-3


class StandIn:
    """Each structure goes downhill until it is at rest, after 6 to 16 evaluations."""

    def __init__(self, structures: int) -> None:
        self.first_batch = self.free_at = 0.0
        self.seconds = Counter[str]()
        self._doing = "the rest", 0.0
        self._left = np.random.default_rng(0).integers(6, 17, structures)

    def __call__(self, batch: Batch, rough: object = False) -> Prediction:
        self.turn_to(self._doing[0])
        self.first_batch = self.first_batch or time.perf_counter()
        self._left[batch.tickets] -= 1
        left = batch.upload(self._left[batch.tickets])
        forces = 0.02 * torch.sin(50 * batch.positions) * (left > 0)[batch.owner, None]
        self.seconds["evaluations"] += SECONDS_EACH * len(batch)
        self.free_at = max(time.perf_counter(), self.free_at) + SECONDS_EACH * len(batch)
        return Prediction(1e-3 * left.double(), forces)

    def load(self, *_: object) -> Generator[Event, None, Loaded]:
        yield from ()
        return Loaded(self, "fast", Precision.FLOAT32, edge_bytes=70_000)

    def to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        time.sleep(max(self.free_at - time.perf_counter(), 0))
        return tensor

    def timed(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def timing(*arguments: Any) -> Any:
            outer = self.turn_to(name)
            try:
                return method(*arguments)
            finally:
                self.turn_to(outer)

        return timing

    def turn_to(self, name: str) -> str:
        """Book the time so far to what was being done, and return that."""
        (was, since), now = self._doing, time.perf_counter()
        self.seconds[was] += (now - since) * bool(self.first_batch)
        self._doing = name, now
        return was


def measure(source: Path, structures: int, suffix: str, overlapping: bool) -> str:
    card, result = StandIn(structures), source.with_name(f"{overlapping}{suffix}")
    with ExitStack() as patches:
        for owner, name, value in [
            (local, "load", card.load),
            (local, "evaluates_unattended", lambda *_: overlapping),
            (output, "WRITE_AHEAD_FROM", output.WRITE_AHEAD_FROM if overlapping else 10**9),
            (torch.Tensor, "cpu", card.timed("asleep", card.to_host)),
            (Optimizer, "step", card.timed("tensors", Optimizer.step)),
            (Minimisation, "join", staticmethod(card.timed("tensors", Minimisation.join))),
            (Optimizer, "admit", card.timed("coordinates", Optimizer.admit)),
            (Optimizer, "prepare", card.timed("coordinates", Optimizer.prepare)),
            (checks, "flag_changes", card.timed("flags", checks.flag_changes)),
            (output.Output, "add", card.timed("journal", output.Output.add)),
            (output.Output, "write_ahead", card.timed("write", output.Output.write_ahead)),
            (output.Output, "finish", card.timed("write", output.Output.finish)),
            (Minimisation, "route", card.timed("outcomes", Minimisation.route)),
        ]:
            patches.enter_context(patch.object(owner, name, value))
        command = ["run", source, "-o", result, "--weights", __file__, "--max-scaler", BUDGET, "-q"]
        assert invoke([*map(str, command), "--device", "cpu", "--no-ensure-minimum"]) == 0
    card.turn_to("")
    whole = time.perf_counter() - card.first_batch
    evaluating, tensors, _ = map(card.seconds.pop, ("evaluations", "tensors", "asleep"))
    parts = ", ".join(
        f"{name} {1000 * each / structures:.2f}" for name, each in card.seconds.items()
    )
    idle = whole - evaluating - tensors
    return (
        f"waits {1000 * idle / structures:.2f} ms per structure; busy {1 - idle / whole:.1%}, "
        f"or {evaluating / (evaluating + idle):.1%} if the optimiser's tensor work took no time\n"
        f"{'':12} the host's ms per structure: {parts}"
    )


def main(structures: str = "4000", suffix: str = ".xyz") -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "conformers.xyz")
        source.write_text("".join(map(frame, reference_job(int(structures)))))
        for name, overlapping in {"overlapping": True, "in turn": False}.items():
            print(f"{name:12}", measure(source, int(structures), suffix, overlapping), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
