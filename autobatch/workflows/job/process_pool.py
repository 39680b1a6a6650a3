"""Processes that prepare a job's starts. Ctrl-C does not reach them, and they end with the job.

The pools of `multiprocessing` would run the caller's script again, and would leave a quick call
waiting behind slow ones.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from autobatch.core.cores import THREAD_VARIABLES, usable_cores
from autobatch.core.errors import RelaxError
from autobatch.core.lifetime import end_with

SLOW = 2.0
"""Seconds after which a call shares its core with the next."""
MAX_SLOW_CALLS = 4
KILLED = "a process that prepares starts was killed; the same command resumes"

type Process = subprocess.Popen[bytes]


class ProcessPool:
    """A process is started only when a call finds none idle."""

    def __init__(self) -> None:
        self.capacity = usable_cores() + MAX_SLOW_CALLS
        self._cores = threading.Semaphore(usable_cores())
        # A process inherits the blocked signals of its thread, and RDKit cannot unblock them.
        self._threads = ThreadPoolExecutor(
            self.capacity,
            initializer=signal.pthread_sigmask,
            initargs=(signal.SIG_BLOCK, {signal.SIGINT}),
        )
        self._processes: list[Process] = []
        self._idle: list[Process] = []
        self._lock, self._is_closed = threading.Lock(), False

    def submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return self._threads.submit(self._call, pickle.dumps((function, arguments)))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with suppress(BrokenPipeError), process:
                pass

    def _call(self, request: bytes) -> Any:
        try:
            with self._cores:
                process = self._free_process()
                assert process.stdin and process.stdout
                process.stdin.write(request)
                process.stdin.flush()
                (answer := select.poll()).register(process.stdout, select.POLLIN)
                if answer.poll(1000 * SLOW):
                    return self._result(process)
            return self._result(process)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise RelaxError(KILLED) from None

    def _result(self, process: Process) -> Any:
        assert process.stdout
        result = pickle.load(process.stdout)
        self._idle.append(process)
        return result

    def _free_process(self) -> Process:
        with self._lock:
            if self._is_closed:
                raise RelaxError(KILLED)
            if self._idle:
                return self._idle.pop()
            environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
            self._processes.append(process)
            return process


def main() -> None:
    end_with(int(sys.argv[1]))
    pipe, sys.stdout = sys.stdout.buffer, sys.stderr  # a library may print
    with suppress(EOFError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pipe.write(pickle.dumps(function(*arguments)))
            pipe.flush()


if __name__ == "__main__":
    main()
