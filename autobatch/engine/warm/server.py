"""The engine's first process. It imports torch once, and forks those that do the work.

One of them serves every call for a batched model. A serial model's calls get one each, or they
would wait for one another on a machine with idle cores. This process computes nothing, since
neither CUDA nor OpenMP survives a fork; so it can also replace one that has crashed.
"""

import gc
import multiprocessing
import os
import socket
import sys
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from autobatch.core.processes import end_with
from autobatch.engine.versions import software
from autobatch.engine.warm.connection import Address, accept
from autobatch.engine.warm.service import Service
from autobatch.potentials import xtb  # noqa: F401  (or each of its calls would import ASE)
from autobatch.potentials.models import MODELS


def main() -> None:
    batched, serial = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    versions = software(*{name for model in MODELS.values() for name in model.packages})
    gc.freeze()  # a fork's collections would copy every page
    shared: BaseProcess | None = None
    while True:
        for ready in wait([serial, batched if shared is None else shared.sentinel]):
            if ready not in (batched, serial):
                shared = None
            elif ready is serial:
                _fork(accept(serial), None, versions)
            else:
                shared = _fork(accept(batched), batched, versions)


def _fork(
    first: Connection | None, listener: socket.socket | None, versions: dict[str, str]
) -> BaseProcess | None:
    if first is None:
        return None
    parent, address = os.getpid(), Address.inherited()

    def serve() -> None:
        assert address is not None
        end_with(parent)
        Service(address, versions).run(first, listener)

    with first:
        process = multiprocessing.get_context("fork").Process(target=serve)
        process.start()  # which also reaps those that have ended
    return process


if __name__ == "__main__":
    main()
