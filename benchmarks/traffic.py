"""The memory traffic of one ORB v3 + D3 evaluation on the stand-in card, compiled or not.

PYTHONPATH=tests/support python -m benchmarks.traffic

The stand-in counts each operator's inputs and outputs. What is compiled is counted by Inductor, as
it compiles for the CPU. The weights are random and of the published size, and are read once.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from stand_in import CARD, plugged_in
from torch._inductor import metrics

from autobatch.device.batch import Batch
from benchmarks.conformers import drugs
from benchmarks.orb_speed import our_engine


class Call(NamedTuple):
    """Of a function that a long job compiles."""

    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    traffic: int


def uncompiled(rough: bool, molecules: int) -> tuple[int, int, list[Call]]:
    """The edges of the first of drugs12, the bytes moved for them, and the calls."""
    calls = []

    def recording(function: Callable[..., Any], *inputs: Any) -> Any:
        before, result = card.work.traffic, function(*inputs)
        calls.append(Call(function, inputs, card.work.traffic - before))
        return result

    with plugged_in(2**33) as card:
        torch.compile = lambda function, **_: partial(recording, function)
        loaded = our_engine(device="cuda").loaded
        loaded.graph.network = loaded.build(loaded.rough, compiled=True)
        batch = Batch.of(drugs()[:molecules], CARD)
        card.take_work()
        return loaded.potential(batch, rough).edges.sum(), card.work.traffic, calls


@torch.no_grad()
def as_inductor_counts(call: Call) -> int:
    torch.compiler.reset()
    metrics.reset()
    torch.compile(call.function, dynamic=True, fullgraph=True)(*call.inputs)
    return metrics.num_bytes_accessed


def main() -> None:
    torch._logging.set_logs(inductor_metrics=True)  # or it counts nothing
    torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
    for rough, molecules in ((True, 3), (False, 3), (True, 12)):
        edges, traffic, calls = uncompiled(rough, molecules)
        name = f"{'Rough' if rough else 'Precise'}, {molecules} molecules"
        counted = {f: as_inductor_counts(c) for f, c in {c.function: c for c in calls}.items()}
        compiled = traffic + sum(counted[call.function] - call.traffic for call in calls)
        print(
            f"{name}: {traffic / edges / 1e3:.0f} kB an edge, {compiled / edges / 1e3:.0f} compiled"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
