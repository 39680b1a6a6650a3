"""A file of structures in any format, as the source of a job."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched, chain, islice, starmap
from pathlib import Path
from typing import Any, NamedTuple

from autobatch.chem.names import formula_of
from autobatch.core.errors import InputError
from autobatch.core.provenance import COMPANIONS, digest
from autobatch.core.structures import Structure
from autobatch.io.files.text import numbered, whole
from autobatch.io.formats import registry as formats
from autobatch.io.formats.structure_file import Damaged
from autobatch.io.keys.conventions import keep_rejected, retire_results

MAX_DAMAGED_AT_START = 100
"""After so many damaged frames at its start, the file itself is taken to be wrong."""


class StateFile(NamedTuple):
    """xtb's `.CHRG` and `.UHF` give the charge and the spin of every input in their folder."""

    path: Path
    quantity: str
    value: int

    def __str__(self) -> str:
        return f"{self.quantity}={self.value} from {self.path}"

    def apply_to(self, structure: Structure) -> None:
        if (own := getattr(structure, self.quantity)) is None:
            setattr(structure, self.quantity, self.value)
        elif own != self.value:
            if structure.smiles:  # not even a search can take it now
                structure.smiles = structure.rejection = None
            structure.rejection = structure.rejection or (
                f"its {self.quantity}={own} contradicts {self.quantity}={self.value} from the "
                f"{self.path.name} beside it; correct one, or move that file away"
            )


class Input:
    """A file of structures, which is read more than once and must not change meanwhile."""

    def __init__(self, path: Path, select: str | None = None) -> None:
        self.path, self.select = path, select
        with reading(path):
            version_of(path)
            self.format = formats.recognise(path)
            self.states = _state_files(path.parent)
            file = self.format.at(path)
            paths = [path, *file.companions()]
            self._versions = {each: version_of(each) for each in paths}
            self._digests = {each: digest(each) for each in paths}
        self._file = file if select is None else file.select(select)
        own, *others = self._digests.values()
        others += [f"{state.quantity}={state.value}" for state in self.states]
        joint = hashlib.sha256(" ".join(others).encode()).hexdigest()[:8]
        self.digest = own + COMPANIONS + joint if others else own

    def __iter__(self) -> Iterator[Structure]:
        empty = True
        with reading(self.path):
            for structures in batched(self._with_rejections(self._file.read()), 64):
                self._require_unchanged()
                yield from map(self._completed, structures)
                empty = False
            self._require_unchanged()
        if empty and self.select is None:
            raise InputError(f"{self.path}: the file holds no structures")

    def _completed(self, structure: Structure) -> Structure:
        for state in self.states:
            state.apply_to(structure)
        return retire_results(keep_rejected(structure, judged=self.format == formats.SDF))

    def _with_rejections(self, items: Iterator[Structure | Damaged]) -> Iterator[Structure]:
        """A damaged frame becomes a rejected structure, unless the file has nothing better."""
        start = list(islice(items, 1))
        if start and isinstance(first := start[0], Damaged):
            start += islice(items, MAX_DAMAGED_AT_START - 1)
            if all(isinstance(item, Damaged) for item in start):
                raise first.error(self.path)
        return (i.rejected() if isinstance(i, Damaged) else i for i in chain(start, items))

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return read_metadata(self.path)

    @property
    def stem(self) -> str:
        return formats.uncompressed(self.path).stem

    @property
    def output_suffix(self) -> str:
        """A PDB file gets XYZ too, since its three decimals would spoil the forces."""
        if self.format.holds_smiles:
            return formats.SDF.suffixes[0]
        suffix = formats.uncompressed(self.path).suffix
        own = () if self.format is formats.PDB else self.format.suffixes
        return suffix if suffix.lower() in own else (own or formats.XYZ.suffixes)[0]

    def _require_unchanged(self) -> None:
        for path, known in self._versions.items():
            if (version := version_of(path)) != known:
                if digest(path) != self._digests[path]:
                    raise InputError(f"{path}: the file changed while the job was reading it")
                self._versions[path] = version


class TypedSmiles(Input):
    """The SMILES among a command's arguments. Its `path` is only a word for messages."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments, self.path, self.format = list(arguments), Path("SMILES"), formats.SMILES
        self.digest = hashlib.sha256(json.dumps(self.arguments).encode()).hexdigest()[:16]
        self.select, self.states, self.metadata = None, [], {}

    def __iter__(self) -> Iterator[Structure]:
        from autobatch.io.formats.smiles.file import typed_structure

        return starmap(typed_structure, enumerate(self.arguments))

    @property
    def stem(self) -> str:
        return formula_of(next(iter(self))) or "smiles"


def regular(path: Path) -> os.stat_result:
    """Return the status of a regular file. Opening a pipe would wait for its writer."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
        raise InputError(f"{path}: this is {kind}; the input must be a file")
    return status


def version_of(path: Path) -> tuple[int, int]:
    status = regular(path)
    log = path.with_name(f"{path.name}-wal")
    if os.path.exists(log) and log.stat().st_size:  # noqa: PTH110, as its name may be too long
        raise InputError(f"{path}: rows are still in {log.name}; close its writer first")
    return status.st_size, status.st_mtime_ns


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def read_metadata(path: Path) -> dict[str, Any]:
    with reading(path):
        return formats.recognise(path).at(path).read_metadata()


def _state_files(folder: Path) -> list[StateFile]:
    found = []
    for name, quantity, offset in ((".CHRG", "charge", 0), (".UHF", "spin", 1)):
        if (path := folder / name).is_file():
            # A second line may share the charge out among fragments.
            words = next((text.split() for _, text in numbered(path) if text), [""])
            try:
                found.append(StateFile(path, quantity, whole(words[0]) + offset))
            except ValueError as error:
                raise InputError(f"{path}: {error}; correct the file, or remove it") from None
    return found
