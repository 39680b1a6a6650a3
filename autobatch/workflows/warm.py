"""Running a command beside an engine that keeps models loaded for every call inside it."""

import os
import shutil
from collections.abc import Sequence
from typing import NoReturn

from autobatch.core.errors import SettingsError
from autobatch.engine.warm.address import VARIABLE
from autobatch.engine.warm.lifetime import launch


def exec_beside_engine(command: Sequence[str]) -> NoReturn:
    """By an exec, so that the exit status, the signals and the terminal are the command's own."""
    if shutil.which(command[0]) is None:
        raise SettingsError(f"{command[0]}: no such command, or it cannot be run")
    os.execvpe(command[0], list(command), os.environ | {VARIABLE: str(launch())})
