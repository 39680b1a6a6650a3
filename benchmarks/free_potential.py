"""The real command on a potential that costs nearly nothing, to measure everything else.

    python -m benchmarks.free_potential run INPUT --weights ANY_FILE --max-scaler N ...

Each structure is pushed once and then found at rest. With STRAGGLER=1, the first structure is
pushed for as long as any other is in flight.
"""

import os
from collections.abc import Generator

import torch

from autobatch.core.events import Event
from autobatch.core.settings import Precision
from autobatch.device.batch import Batch, Prediction
from autobatch.engine import local
from autobatch.potentials.loading import Loaded


class OnePush:
    def __init__(self, straggler: bool) -> None:
        self._straggler, self._newest = straggler, -1

    def __call__(self, batch: Batch, rough: object = False) -> Prediction:
        pushed = batch.tickets > self._newest
        self._newest = max(self._newest, int(batch.tickets.max()))
        if self._straggler and len(batch) > 1:
            pushed |= batch.tickets == 0
        forces = 0.02 * torch.sin(50 * batch.positions) * batch.upload(pushed)[batch.owner, None]
        return Prediction(forces.new_zeros(len(batch)), forces)


def load(*_: object) -> Generator[Event, None, Loaded]:
    yield from ()
    return Loaded(
        OnePush(os.environ.get("STRAGGLER") == "1"), "fast", Precision.FLOAT32, edge_bytes=70_000
    )


if __name__ == "__main__":
    from relax_cli.main import main

    local.load = load
    main()
