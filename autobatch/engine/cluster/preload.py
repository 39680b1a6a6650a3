"""Loaded by each local worker as it starts, so that it leaves stopping to the command."""

import os
import signal
import threading
from typing import Any

from autobatch.core.processes import end_with


def dask_setup(worker: Any) -> None:
    # Dask's own watch on the parent is a thread, which a calculator in native code holds up.
    end_with(os.getppid())
    # Ctrl-C reaches the whole process group. A worker that died of it would pass for a crash.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
