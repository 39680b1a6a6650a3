"""Torch's process-wide settings: ours while our code runs, and the caller's again in between."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import torch

from autobatch.device.threads import Load

_CUBLAS = torch.backends.cuda.matmul
_FLOAT16_SUMS = ("allow_fp16_accumulation", "allow_fp16_reduced_precision_reduction")
_OURS: list[tuple[Any, Any, object]] = [
    (torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    (torch.is_grad_enabled, torch.set_grad_enabled, True),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 0),
    *(
        (partial(torch.is_autocast_enabled, on), partial(torch.set_autocast_enabled, on), False)
        for on in ("cpu", "cuda")
    ),
    *((partial(getattr, _CUBLAS, n), partial(setattr, _CUBLAS, n), False) for n in _FLOAT16_SUMS),
]
"""How each setting is read and written, and our value."""


class TorchSettings(ExitStack):
    """A context with our settings. One that is not `active` changes nothing, which is for a
    user's calculator: it may rely on what the user, or its own constructor, has set."""

    def __init__(self, active: bool = True, load: Load | None = None) -> None:
        """With a `load`, the number of threads follows it."""
        super().__init__()
        self._active, self._load = active, load

    def __enter__(self) -> "TorchSettings":
        if not self._active:
            return self
        if torch.is_inference_mode_enabled():
            self.enter_context(torch.inference_mode(False))
        if torch.get_default_device().type != "cpu":
            self.enter_context(torch.device("cpu"))
        for read, write, ours in _OURS:
            if (theirs := read()) != ours:
                self.callback(write, theirs)
                write(ours)
        usual = torch.get_num_threads()
        if self._load is not None and (threads := self._load.threads(usual)) < usual:
            self.callback(torch.set_num_threads, usual)
            torch.set_num_threads(threads)
        self.enter_context(allowing_tf32(False))
        return self

    def during[T, R](self, steps: Generator[T, None, R]) -> Generator[T, None, R]:
        """Our `steps`, with the caller's settings back whenever they yield."""
        with closing(steps):
            while True:
                try:
                    with self:
                        step = next(steps)
                except StopIteration as end:
                    return end.value
                yield step

    def except_for[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yield items within those steps, while the caller's code makes them with its settings."""
        self.close()
        for item in items:
            self.__enter__()
            yield item
            self.close()
        self.__enter__()


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """It applies to every float32 product in the process, so no geometry may be inside.

    Torch has two settings for this, and refuses to read the older one while they disagree.
    """
    backends: list[Any] = [_CUBLAS, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    newer = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, value in zip(backends, newer, strict=True):
            backend.fp32_precision = "none"  # so that a value that was inherited is so again
            if backend.fp32_precision != value:
                backend.fp32_precision = value
