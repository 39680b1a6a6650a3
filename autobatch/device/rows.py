"""State with one row per structure, and the selecting and joining that follow from that."""

from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from autobatch.core.structures import Ints

PER_ATOM = {"axis": "atom"}
"""The metadata of a tensor field whose first axis runs over all atoms, not over structures."""


class Rows:
    """A dataclass of tensors, host arrays and other `Rows`, with the batch as their first axis.

    A field of any other type, or None, is the same for all the rows that are ever joined.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        def joined(columns: list[Any]) -> Any:
            if not isinstance(columns[0], Rows | Tensor | np.ndarray):
                return columns[0]
            if isinstance(columns[0], Rows):
                return columns[0].join(columns)
            return torch.cat(columns) if isinstance(columns[0], Tensor) else np.concatenate(columns)

        return cls(**{f.name: joined([getattr(p, f.name) for p in parts]) for f in fields(cls)})

    def select(self, rows: Ints) -> Self:
        """The structures at `rows`, in that order."""

        @cache
        def index(device: torch.device, per_atom: bool) -> Tensor:
            return self.atoms_of(rows) if per_atom else upload(rows, device)

        def selected(column: Any, per_atom: bool) -> Any:
            return column[index(column.device, per_atom) if isinstance(column, Tensor) else rows]

        return self._map(selected)

    def atoms_of(self, rows: Ints) -> Tensor:
        """The atom indices of the structures at `rows`, in a class with `PER_ATOM` fields."""
        raise NotImplementedError

    def map(self, change: Callable[[Any], Any]) -> Self:
        return self._map(lambda column, _: change(column))

    def _map(self, change: Callable[[Any, bool], Any]) -> Self:
        def changed(field: Field[Any]) -> Any:
            column = getattr(self, field.name)
            if isinstance(column, Rows):
                return column._map(change)
            if isinstance(column, Tensor | np.ndarray):
                return change(column, field.metadata == PER_ATOM)
            return column

        return type(self)(**{field.name: changed(field) for field in fields(self)})


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """A host array on the device, without waiting for the device."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":  # a copy from pageable memory may wait for the card's queued work
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)


def download(states: Sequence[Rows]) -> list[Rows]:
    """Copy these states with NumPy arrays in place of the tensors, in one wait for the device."""
    tensors: list[Tensor] = []
    for state in states:
        state.map(tensors.append)
    flat = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu()
    parts = iter(flat.split([tensor.numel() for tensor in tensors]))
    return [state.map(lambda x: next(parts).view(x.shape).to(x.dtype).numpy()) for state in states]


def padded(arrays: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Arrays stacked as rows, each filled up with zeros to `length` along its first axis."""
    stack = np.zeros((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[: len(array)] = array
    return stack


def is_finite(values: Tensor) -> Tensor:
    """`Tensor.isfinite` in half as many kernels."""
    return values.abs() < torch.inf


def finite_rows(values: Tensor) -> Tensor:
    """(B,) True where the whole row is finite."""
    return is_finite(values.flatten(1).sum(dim=1))


def where_rows(condition: Tensor, chosen: Tensor, other: Tensor | float) -> Tensor:
    """`torch.where` with one condition, (B,), for each whole row."""
    return torch.where(condition.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)
