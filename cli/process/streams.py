"""Standard output and error that a job can do without, so that it outlives its terminal."""

import io
import os
import signal
import sys
from typing import Any


class Stream(io.FileIO):
    """Once a write has failed, this descriptor leads to the null device, for libraries too."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            written = super().write(data)
        except OSError as error:
            self.error, written = error, None
            with open(os.devnull, "wb") as null:  # noqa: PTH123
                os.dup2(null.fileno(), self.fileno())
        return len(data) if written is None else written


def outlive_terminal() -> Stream:
    """Survive a hang-up, a closed pipe and a full log. Returns standard output."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # A closed descriptor would be handed to the journal, which would then get the messages.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    output, errors = (Stream(descriptor, "w", closefd=False) for descriptor in (1, 2))
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(raw),
            getattr(old, "encoding", None),
            errors="backslashreplace",
            line_buffering=True,
        )
        for raw, old in ((output, sys.stdout), (errors, sys.stderr))
    )
    return output
