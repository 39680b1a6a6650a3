"""What every format offers. Each has a subclass of `StructureFile`, and a row in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from autobatch.core.errors import InputError, OutputError, one_line
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.core.structures import Structure
from autobatch.io.files.text import BadLine

type Keys = dict[str, Any]


class Damaged(NamedTuple):
    """A frame that cannot be read, in a file that goes on after it."""

    position: int
    line: int
    cause: str

    def rejected(self) -> Structure:
        reason = f"line {self.line} of its input is damaged ({self.cause}); correct the file"
        return Structure(self.position, np.zeros(0, np.int64), np.zeros((0, 3)), rejection=reason)

    def error(self, path: Path) -> InputError:
        return InputError(f"{path}:{self.line}: {self.cause}")


@dataclass(frozen=True)
class StructureFile(ABC):
    path: Path
    compressed: bool = field(default=False, kw_only=True)
    """Whether it is written with gzip. A reader goes by the content."""

    @abstractmethod
    def read(self) -> Iterator[Structure | Damaged]:
        """Yield the structures in order, each completed by `conventions.interpret`."""

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        """Write so that `read` gives back every key. Only a database has room for `metadata`."""
        raise OutputError(f"{self.path}: this format can only be read")

    def read_keys(self) -> Iterator[Keys]:
        """Yield each structure's keys. A format may have a quicker way than reading its atoms."""
        return ({} if isinstance(item, Damaged) else item.info for item in self.read())

    def read_metadata(self) -> Keys:
        return {}

    def companions(self) -> list[Path]:
        return []

    def select(self, query: str) -> Self:
        """Return the same file, of which `read` gives only the structures that match."""
        raise InputError(f"{self.path}: --select needs an ASE database, and this is not one")

    def require_library(self) -> None:  # noqa: B027
        """Raise if the format needs an extra that is not installed."""

    def _unreadable(self, what: str, error: Exception, how: str = "") -> InputError:
        return InputError(f"{self.path}: {what} cannot be read{how} ({one_line(error)})")


def each_read[T](
    parts: Iterable[T], read: Callable[[T], Iterable[Structure]]
) -> Iterator[Structure | Damaged]:
    """Read and number the structures of all a file's parts. A bad line costs only its part."""
    indices = count()
    for part in parts:
        try:
            structures = list(read(part))
        except BadLine as bad:
            yield Damaged(next(indices), bad.number, str(bad))
            continue
        for structure in structures:
            structure.index = next(indices)
            yield structure
