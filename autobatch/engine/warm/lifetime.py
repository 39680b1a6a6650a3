"""Starting the engine's processes so that the kernel ends them with the command."""

import os
import subprocess
import sys
from functools import partial

from autobatch.core.processes import end_with
from autobatch.engine.warm.address import VARIABLE, Address


def launch() -> Address:
    """An engine that lives as long as this process, through an exec too. Calls may connect at once,
    and wait until it has started."""
    address = Address.new()
    with address.listen(batched=True) as batched, address.listen(batched=False) as serial:
        descriptors = batched.fileno(), serial.fileno()
        subprocess.Popen(
            [sys.executable, "-P", "-m", "autobatch.engine.warm.server", *map(str, descriptors)],
            env=os.environ | {VARIABLE: str(address)},
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of Ctrl-C and Ctrl-Z
            preexec_fn=partial(end_with, os.getpid()),
        )
    return address
