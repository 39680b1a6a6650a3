"""Other Python processes that work for a job: how they start, talk to it, and end with it."""

import ctypes
import fcntl
import importlib
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import fields
from operator import attrgetter
from typing import IO, Any

import numpy as np

from autobatch.core.results import Outcome
from autobatch.core.structures import Structure

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
PIPE_BYTES = 2**20
"""How far one process may get ahead of the other."""

_PR_SET_PDEATHSIG = 1
_FIELDS = {kind: attrgetter(*(f.name for f in fields(kind))) for kind in (Structure, Outcome)}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def end_with(parent: int) -> None:
    """Have the kernel kill this process when the parent's thread that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it has ended already
        os._exit(0)


def _by_fields(value: Structure | Outcome) -> Any:
    return type(value), _FIELDS[type(value)](value)


def _by_bytes(array: np.ndarray) -> Any:
    if array.dtype.kind not in "bif" or not array.dtype.isnative:
        return array.__reduce__()
    return np.ndarray, (array.shape, array.dtype.char, bytearray(array.tobytes()))


class QuickPickler(pickle.Pickler):
    """Makes ordinary pickles of structures and results, in half the usual time."""

    dispatch_table = dict.fromkeys(_FIELDS, _by_fields) | {np.ndarray: _by_bytes}


class Channel:
    """The pipes to another process. Both methods raise `EOFError` once that has ended."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: object) -> None:
        try:
            QuickPickler(self._outgoing, pickle.HIGHEST_PROTOCOL).dump(message)
            self._outgoing.flush()
        except BrokenPipeError:
            raise EOFError from None

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except pickle.UnpicklingError:  # it ended in the middle of a message
            raise EOFError from None


class ChildProcess(Channel):
    """Runs `serve(parent: Channel)` of a module, on one core and out of reach of Ctrl-C.

    The processes of `multiprocessing` would run the caller's script again.
    """

    def __init__(self, module: str) -> None:
        path = os.pathsep.join(map(str, sys.path))
        # A process inherits the blocked signals of its thread, and RDKit cannot unblock them.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(os.getpid()), module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | {"PYTHONPATH": path},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        assert self._process.stdout and self._process.stdin
        super().__init__(self._process.stdout, self._process.stdin)
        with suppress(OSError):  # a user's pipes have a quota
            for pipe in self._incoming, self._outgoing:
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass


if __name__ == "__main__":
    end_with(int(sys.argv[1]))
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library may print
    with suppress(EOFError):
        importlib.import_module(sys.argv[2]).serve(Channel(sys.stdin.buffer, to_parent))
