"""The `relax` command: parse, call the library, render."""

import os

# An idle thread of OpenMP or OpenBLAS spins for milliseconds, on a core that other work may need.
# These shorten that to about 0.2 ms. The libraries read them as they load, so they come first.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "19")
