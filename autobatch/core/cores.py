"""The cores that this process may use, and what tells the numerical libraries of them."""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))
