"""Which files a command means, and where the results of each go."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from autobatch.errors import InputError, OutputError, some
from autobatch.events import Notice, Stage
from autobatch.io import files, formats

_PLAINLY_STRUCTURES = re.compile(r"(?i).*\.(cif|pdb|gjf|com|cjson|vasp|gen|gro|xsf)|POSCAR|CONTCAR")
"""In a folder, ASE's guess by suffix would take README.md for a CASTEP run."""


class Pair(NamedTuple):
    source: files.Input
    output: Path


def find_inputs(
    paths: Sequence[Path], select: str | None, output_folder: Path | None
) -> Stage[list[files.Input]]:
    """The named files and those in the named folders, each once, without our own earlier work."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            entries = [path]
        elif len(paths) > 1 and output_folder and path.resolve() == output_folder.resolve():
            # A pattern such as * catches it. It may be empty, and its outputs are not meant.
            entries = [file for file in (yield from _structure_files(path)) if not _is_ours(file)]
        elif not (entries := (yield from _structure_files(path))):
            raise InputError(f"{path}: this folder holds no files of structures")
        for file in entries:
            found.setdefault(Path(os.path.realpath(file)), file)
    named = list(found.values())
    if len(named) > 1:
        skipped = _earlier_work(named)
        if skipped:
            text = f"Skipping what relax wrote earlier: {some(sorted(skipped))}"
            yield Notice(text, warning=False)
        named = [path for path in named if path not in skipped]
    if not named:
        raise InputError(f"{some(paths)}: there is no file of structures among these")
    return [files.Input(path, select) for path in named]


def _is_ours(path: Path) -> bool:
    return path.suffix == ".journal" or files.is_output(path)


def _earlier_work(paths: list[Path]) -> set[Path]:
    ours = set(filter(_is_ours, paths))
    if len(ours) < len(paths):
        return ours
    # With nothing else, the outputs are meant, to be continued; but not their own continuations.
    continuations = {path.with_suffix(f".relaxed{path.suffix}") for path in ours}
    return {path for path in ours if path.suffix == ".journal" or path in continuations}


def _structure_files(folder: Path) -> Stage[list[Path]]:
    try:
        entries = sorted(p for p in folder.iterdir() if not p.name.startswith("."))
        wanted = {path for path in entries if _holds_structures(path)}
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    if wanted and (others := [path for path in entries if path not in wanted]):
        yield Notice(
            f"Skipping what is not known to hold structures: {some(others)}", warning=False
        )
    return sorted(wanted)


def _holds_structures(path: Path) -> bool:
    if formats.by_name(path) or _PLAINLY_STRUCTURES.fullmatch(formats.uncompressed(path).name):
        return not path.is_dir()
    return path.is_file() and formats.by_content(path) is not None


def pair(sources: Sequence[files.Input], folder: Path | None, mark: str = "") -> list[Pair]:
    """STEM.relaxed.SUFFIX for each, in `folder` or beside it, made longer where two would meet."""
    if folder is not None and folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder}: several inputs need a folder for -o, and this is a file")
    if folder is not None and folder.suffix.lower() in formats.WRITTEN and not folder.is_dir():
        raise OutputError(f"{folder}: several inputs get one output each, so -o names a folder")

    def output(source: files.Input, stem: str) -> Path:
        return (folder or source.path.parent) / f"{stem}.relaxed{mark}{source.output_suffix}"

    outputs = {source: output(source, source.stem) for source in sources}
    for whole_name in (False, True):
        for rivals in _clashes(outputs):
            for source, prefix in zip(rivals, _prefixes(rivals), strict=True):
                name = source.path.name if whole_name else source.stem
                outputs[source] = output(source, prefix + name)
    for rivals in _clashes(outputs):
        raise OutputError(f"{some([s.path for s in rivals])} would share an output; rename one")
    return [Pair(*item) for item in outputs.items()]


def _clashes(outputs: dict[files.Input, Path]) -> list[list[files.Input]]:
    claims = defaultdict(list)
    for source, output in outputs.items():
        claims[os.path.realpath(output)].append(source)
    return [rivals for rivals in claims.values() if len(rivals) > 1]


def _prefixes(rivals: list[files.Input]) -> list[str]:
    """The folders that tell them apart, such as `a-` and `b-` for a/x.xyz and b/x.xyz."""
    folders = [source.path.parent.resolve() for source in rivals]
    common = os.path.commonpath(folders)
    return ["".join(f"{part}-" for part in folder.relative_to(common).parts) for folder in folders]
