"""The memory of the device a job runs on, behind an interface narrow enough to imitate in tests."""

import ctypes
import gc
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from autobatch.core.errors import ModelError

if TYPE_CHECKING:
    import torch


_OUT_OF_MEMORY = (
    *("OutOfMemoryError", "out of memory", "Failed to allocate"),
    *("_ALLOC_FAILED", "can't allocate memory"),
)
"""Torch has a class for it; Warp, CUDA's libraries and TorchScript raise plain errors."""
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""The limit, the use and what can be reclaimed, by the controller's name in versions 2 and 1."""

type Memory = CudaMemory | HostMemory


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
    """Running out raises an error. On the host it kills the process instead."""

    def __init__(self, device: "torch.device") -> None:
        from torch import cuda

        self.device, self._cuda = device, cuda

    def free(self) -> int:
        return self._cuda.mem_get_info(self.device)[0]

    def total(self) -> int:
        return self._cuda.mem_get_info(self.device)[1]

    def reserved(self) -> int:
        """Bytes that this process holds, cache included."""
        return self._cuda.memory_reserved(self.device)

    def used(self) -> int:
        return self._allocated("current")

    def take_peak(self) -> int:
        """The most that was in use since the last call."""
        peak = self._allocated("peak")
        self._cuda.reset_peak_memory_stats(self.device)
        return peak

    def release(self) -> None:
        """Hand everything that is cached but unused back to the system."""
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

    def used(self) -> int:
        resident = int(self._process.memory_info().rss)
        self._peak = max(self._peak, resident)
        return resident

    reserved = used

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
        for mount in _CGROUP_FILES.keys() & controllers.split(","):
            limit, usage, reclaimable = _CGROUP_FILES[mount]
            for level in (own := Path(name.lstrip("/")), *own.parents):
                group = root / "sys/fs/cgroup" / mount / level
                with suppress(OSError, ValueError):  # no such group here, or its limit is "max"
                    most, used = (int((group / file).read_text()) for file in (limit, usage))
                    stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                    rooms.append((most, max(most - used + int(stats.get(reclaimable, 0)), 0)))
    return rooms
