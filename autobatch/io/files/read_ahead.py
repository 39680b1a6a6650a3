"""A large file is parsed in a second process, while this one ranks."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import batched, islice
from pathlib import Path

from autobatch.core.processes import Channel, ChildProcess, usable_cores

LARGE_BYTES = 50e6
"""The size from which a second process repays its start. JSON would be parsed whole in both."""
FIRST = 1024
"""Structures that are read here, so that a look at a file's start needs no process."""


def read_ahead[T](read: Callable[[], Iterator[T]], path: Path) -> Iterator[T]:
    """Yield or raise what `read()` does. Where the other process stops short, this one goes on, and
    so meets any fault of the file itself."""
    here = read()
    if usable_cores() < 2 or path.suffix == ".json" or path.stat().st_size <= LARGE_BYTES:
        yield from here
        return
    yield from islice(here, FIRST)
    passed = 0
    with suppress(OSError, EOFError), closing(ChildProcess(__name__)) as reader:
        reader.send(read)
        while structures := reader.receive():
            yield from structures
            passed += len(structures)
        return
    yield from islice(here, passed, None)


def serve(parent: Channel) -> None:
    with suppress(Exception):  # the parent meets the same fault, and names it
        for structures in batched(islice(parent.receive()(), FIRST, None), 64):
            parent.send(structures)
        parent.send(())
