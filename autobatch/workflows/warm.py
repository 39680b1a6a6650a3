"""Running a command beside an engine that keeps models loaded for every call inside it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from autobatch.core.errors import SettingsError
from autobatch.core.processes import end_with
from autobatch.engine.warm.connection import VARIABLE, Address


def exec_beside_engine(command: Sequence[str]) -> NoReturn:
    """Become the command, so that the exit status, the signals and the terminal are its own.

    The kernel ends the engine with it. Calls may connect at once, and wait until that has started.
    """
    if shutil.which(command[0]) is None:
        raise SettingsError(f"{command[0]}: no such command, or it cannot be run")
    address = Address.new()
    environment = os.environ | {VARIABLE: str(address)}
    with address.listen(batched=True) as batched, address.listen(batched=False) as serial:
        descriptors = batched.fileno(), serial.fileno()
        subprocess.Popen(
            [sys.executable, "-P", "-m", "autobatch.engine.warm.service", *map(str, descriptors)],
            env=environment,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of Ctrl-C and Ctrl-Z
            preexec_fn=partial(end_with, os.getpid()),
        )
    os.execvpe(command[0], list(command), environment)
