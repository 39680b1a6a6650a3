"""A large file is parsed in a second process, while this one checks, sizes or relaxes."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path

from autobatch.core.cores import usable_cores
from autobatch.core.pickling import QuickPickler

LARGE_BYTES = 50e6
"""From here a second process repays its start. JSON would be parsed whole in both."""
FIRST = 1024
"""Structures that are read here, so that a look at a file's start needs no process."""
AT_ONCE = 64
PIPE_BYTES = 2**20
"""As far as the reader gets ahead."""


def read_ahead[T](read: Callable[[], Iterator[T]], path: Path) -> Iterator[T]:
    """What `read()` yields or raises. Where the other process stops short, this one goes on, and so
    meets any fault of the file itself."""
    here = read()
    if usable_cores() < 2 or path.suffix == ".json" or path.stat().st_size <= LARGE_BYTES:
        yield from here
        return
    yield from islice(here, FIRST)
    passed = 0
    with (
        suppress(OSError, EOFError, pickle.UnpicklingError),
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=PIPE_BYTES,
            start_new_session=True,  # out of reach of Ctrl-C; it ends when its pipe closes
        ) as reader,
    ):
        assert reader.stdin and reader.stdout
        try:
            pickle.dump(read, reader.stdin)
            reader.stdin.close()
            while structures := pickle.load(reader.stdout):
                yield from structures
                passed += len(structures)
            return
        finally:
            reader.kill()
    yield from islice(here, passed, None)


def main() -> None:
    pipe, sys.stdout = sys.stdout.buffer, sys.stderr  # a library may print
    read = pickle.load(sys.stdin.buffer)
    for structures in batched(islice(read(), FIRST, None), AT_ONCE):
        QuickPickler(pipe, pickle.HIGHEST_PROTOCOL).dump(structures)
    pickle.dump(None, pipe)
    pipe.flush()


if __name__ == "__main__":
    main()
