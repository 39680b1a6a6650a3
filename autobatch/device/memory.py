"""The memory of the device a job runs on, behind an interface narrow enough to imitate in tests."""

import ctypes
import gc
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import psutil

from autobatch.core.errors import ModelError

if TYPE_CHECKING:
    import torch


_OUT_OF_MEMORY = (
    *("OutOfMemoryError", "out of memory", "Failed to allocate"),
    *("_ALLOC_FAILED", "can't allocate memory"),
)
"""Torch has a class for it; Warp, CUDA's libraries and TorchScript raise plain errors."""


class Memory(Protocol):
    recovers: bool
    """Whether running out raises an error. On the host it kills the process instead."""

    def free(self) -> int:
        """Bytes that others could still allocate."""

    def total(self) -> int:
        """Bytes this process could have if it had the device to itself."""

    def reserved(self) -> int:
        """Bytes this process holds, cache included."""

    def used(self) -> int:
        """Bytes this process has in use."""

    def take_peak(self) -> int:
        """The most that was in use since the last call."""

    def release(self) -> None:
        """Hand everything that is cached but unused back to the system."""


def memory_of(device: "torch.device") -> Memory:
    return CudaMemory(device) if device.type == "cuda" else HostMemory()


def is_out_of_memory(error: BaseException) -> bool:
    text = f"{type(error).__name__}: {error}"
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in text for sign in _OUT_OF_MEMORY)
    )


def is_crowded(memory: Memory) -> bool:
    """Whether other programs hold most of the device, so that running out proves nothing."""
    return memory.free() + memory.reserved() < memory.total() / 2


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """End the job if this work, which cannot be split, runs out of memory."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise ModelError(f"there is too little free memory {purpose}") from None


def unpin(error: BaseException) -> None:
    """Turn the traceback of `error` into text, since its frames keep every activation alive."""
    where = "".join(traceback.format_tb(error.__traceback__))
    error.add_note(f"First raised at:\n{where}")
    chain: list[BaseException] = [error]
    for link in chain:
        link.__traceback__ = None
        chain += [e for e in (link.__cause__, link.__context__) if e is not None and e not in chain]


class CudaMemory:
    recovers = True

    def __init__(self, device: "torch.device") -> None:
        from torch import cuda

        self.device, self._cuda = device, cuda

    def free(self) -> int:
        return self._cuda.mem_get_info(self.device)[0]

    def total(self) -> int:
        return self._cuda.mem_get_info(self.device)[1]

    def reserved(self) -> int:
        return self._cuda.memory_reserved(self.device)

    def used(self) -> int:
        return self._allocated("current")

    def take_peak(self) -> int:
        peak = self._allocated("peak")
        self._cuda.reset_peak_memory_stats(self.device)
        return peak

    def release(self) -> None:
        gc.collect()
        with self._cuda.device(self.device):
            self._cuda.empty_cache()

    def _allocated(self, figure: str) -> int:
        self._cuda.init()
        statistics = self._cuda.memory_stats_as_nested_dict(self.device)
        return int(statistics["allocated_bytes"]["all"][figure])


class HostMemory:
    """The resident size of this process, sampled every 10 ms for its peaks."""

    recovers = False

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._peak = 0
        threading.Thread(target=_sample, args=(weakref.ref(self),), daemon=True).start()

    def free(self) -> int:
        return min([int(psutil.virtual_memory().available), *(room for _, room in cgroup_limits())])

    def total(self) -> int:
        return min([int(psutil.virtual_memory().total), *(limit for limit, _ in cgroup_limits())])

    def reserved(self) -> int:
        return self.used()

    def used(self) -> int:
        resident = int(self._process.memory_info().rss)
        self._peak = max(self._peak, resident)
        return resident

    def take_peak(self) -> int:
        self.used()
        peak, self._peak = self._peak, 0
        return peak

    def release(self) -> None:
        gc.collect()
        # glibc keeps freed blocks, as torch does on a card; other C libraries have no such call.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


def cache_host_memory() -> None:
    """Have glibc keep the blocks that one evaluation frees for the next, until `release`.

    Otherwise it hands them to the kernel and faults them in again, a third of ORB's time on a CPU.
    """
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)


def _sample(reference: weakref.ref[HostMemory]) -> None:
    while memory := reference():
        memory.used()
        del memory
        time.sleep(0.01)


def cgroup_limits(root: Path = Path("/")) -> list[tuple[int, int]]:
    """Each limit that a container or a queue has put on this process, and the bytes left of it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    rooms = []
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if controllers == "":
            mount, files = "", ("memory.max", "memory.current", "inactive_file")
        elif "memory" in controllers.split(","):
            mount = "memory"
            files = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
        else:
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            rooms += _room(root / "sys/fs/cgroup" / mount / level, *files)
    return rooms


def _room(group: Path, limit: str, usage: str, reclaimable: str) -> list[tuple[int, int]]:
    try:
        most, used = (int((group / name).read_text()) for name in (limit, usage))
        statistics = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # no such group here, or its limit is "max"
        return []
    return [(most, max(most - used + int(statistics.get(reclaimable, 0)), 0))]
