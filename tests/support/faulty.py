"""The real command on a batched toy potential, with faults that the environment switches on.

    faulty run in.xyz --weights ANY_FILE

SIGNAL_AT=9:12 raises signal 9 in the potential's 12th call, and 9:write in mid-output.
WAIT_AT=12 stops there until a file `go` exists, and DEAF_AT=12 in native code.
FILE_LIMIT caps the size of any file.
"""

import hashlib
import os
import resource
import signal
import time
from itertools import count
from pathlib import Path

from samples import springs

from autobatch.core.settings import Precision
from autobatch.engine import local
from autobatch.io.formats.xyz.file import XyzFile
from autobatch.potentials.loading import Loaded


def install(potential, patch=setattr):
    """Make jobs evaluate `potential` in place of ORB."""

    def load(*_):
        yield from ()
        return Loaded(potential, "fast", Precision.FLOAT32, edge_bytes=70_000)

    patch(local, "load", load)


def main():
    number, _, moment = os.environ.get("SIGNAL_AT", "0:never").partition(":")
    calls, write = count(1), XyzFile.write

    def potential(batch, rough=False):
        call = str(next(calls))
        if call == moment:
            os.kill(os.getpid(), int(number))
        if call == os.environ.get("DEAF_AT"):
            # Minutes inside a native library, which does not return to Python for a signal.
            Path("deaf").touch()
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**30)
        if call == os.environ.get("WAIT_AT"):
            Path("waiting").touch()
            while not Path("go").exists():
                time.sleep(0.02)
        return springs(batch)

    def or_die(record):
        if moment == "write" and record.structure.index == 20:
            os.kill(os.getpid(), int(number))
        return record

    if limit := int(os.environ.get("FILE_LIMIT", 0)):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    install(potential)
    XyzFile.write = lambda file, records, *rest: write(file, map(or_die, records), *rest)
    from relax_cli.main import main

    main()


def counted_springs(monkeypatch):
    """Install springs in this process, and list how many structures each call evaluates."""
    sizes = []
    install(
        lambda batch, rough=False: sizes.append(len(batch)) or springs(batch), monkeypatch.setattr
    )
    return sizes
