"""`relax export`: from files of results to a folder with another program's input for each."""

import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from autobatch.chem.names import mention
from autobatch.core.errors import InputError, SettingsError, some
from autobatch.core.events import Done, Event, Notice, Stage, Waiting
from autobatch.core.result_keys import RANK, SCAN
from autobatch.core.results import Record
from autobatch.ensemble.criteria import RankingCriteria
from autobatch.ensemble.ensembles import RankedConformer
from autobatch.ensemble.ranking import Ranking
from autobatch.io.export import USUAL_KEYWORDS, ExportFormat
from autobatch.io.export.file_names import FileNames
from autobatch.io.export.job import ExportedJob
from autobatch.io.export.template import InputTemplate
from autobatch.io.files.atomic import check_destination, identities, make_folder, replacing, writing
from autobatch.io.files.lock import locked
from autobatch.workflows.cautions import cautions
from autobatch.workflows.job.inputs import find_results
from autobatch.workflows.rank import PROGRESS_EVERY, ranking_beside, read, remove_duplicates


def export(
    sources: Sequence[Path],
    folder: Path,
    format: ExportFormat | None,
    template_file: Path | None,
    keywords: str | None,
    criteria: RankingCriteria,
    overwrite: bool,
    with_solvent: bool = True,
) -> Iterator[Event]:
    """Every input is made, and every name is checked, before the first file is written."""
    template = _template(format, template_file)
    keywords = yield from _keywords(keywords, template, None if template_file else format)
    job = ExportedJob(template, format, keywords, with_solvent)
    sources = yield from find_results(sources)
    # A folder that appeared before a failure would pass for made in a Makefile.
    home = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    with writing(folder), tempfile.TemporaryFile(dir=home) as scratch:
        inputs = PendingInputs(job, FileNames(len(sources) > 1), scratch)
        with ranking_beside(home / folder.name, criteria) as ranking:
            selection = Selection(criteria, ranking, inputs)
            yield from read(sources, selection.offer)
            if ranking.groups:
                yield from remove_duplicates(ranking, ranking.groups)
                yield from map(Notice, cautions(ranking))
            for group in ranking.groups:
                for _, record in ranking.records(group):
                    inputs.add(None, record)
        if not inputs.names:
            causes = "; ".join(selection.left_out.lines()) or "there are no results"
            raise InputError(f"nothing is left to export: {causes}")
        yield from (Notice(f"left out {line}") for line in selection.left_out.lines())
        yield from map(Notice, inputs.cautions.lines())
        written = yield from _write(inputs, folder, [*sources, template_file], overwrite)
    left_out = selection.left_out.counts.total()
    yield Done({"files": inputs.names, "written": written, "left_out": left_out})


def _template(format: ExportFormat | None, file: Path | None) -> InputTemplate:
    if file is not None:
        return InputTemplate.read(file, format)
    if format is None:
        raise SettingsError(f"give --format ({', '.join(ExportFormat)}) or --template")
    return InputTemplate.built_in(format)


def _keywords(given: str | None, template: InputTemplate, ours: ExportFormat | None) -> Stage[str]:
    if keywords := (given or "").strip():
        if not template.uses("keywords"):
            raise SettingsError(f"{template.origin} has no place for --keywords; leave them out")
        if ours is ExportFormat.ORCA and keywords.startswith("%") and "!" not in keywords:
            raise SettingsError("--keywords begins with a block; put the method in front of it")
        if ours is ExportFormat.GAUSSIAN and "%chk=" in keywords.lower():
            yield Notice("all inputs get the same checkpoint file; a bare %chk gives each its own")
        return keywords
    if ours in USUAL_KEYWORDS:
        yield Notice(f"Without --keywords, these are single points with {USUAL_KEYWORDS[ours]}")
        return USUAL_KEYWORDS[ours]
    if template.uses("keywords"):
        yield Notice(f"{template.origin} uses keywords, which are empty without --keywords")
    return ""


class NamedCounts:
    """How many structures each remark applies to, and the first few of them."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, remark: str, name: str) -> None:
        self.counts[remark] += 1
        if self.counts[remark] <= 5:
            self._first[remark].append(name)

    def lines(self) -> Iterator[str]:
        for remark, count in self.counts.items():
            first = self._first[remark]
            more = f"; and {count - len(first):,} more" if count > len(first) else ""
            yield f"{count:,} {remark}: {'; '.join(first)}{more}"


class PendingInputs:
    """The text of each file, which waits in a scratch file."""

    def __init__(self, job: ExportedJob, file_names: FileNames, scratch: IO[bytes]) -> None:
        self.template, self._job = job.template, job
        self._file_names, self._scratch = file_names, scratch
        self.names: list[str] = []
        self.cautions = NamedCounts()

    def add(self, source: Path | None, record: Record) -> None:
        title = self._file_names.title_for(source, record)
        variables, changes = self._job.variables(record, title)
        text = self.template.render(variables)
        pickle.dump(text.encode(errors="backslashreplace"), self._scratch)
        self.names.append(name := title + self.template.suffix)
        for change in changes:
            self.cautions.add(change, name)
        origin = self.template.origin
        for what in self.template.leaves_out(variables):
            self.cautions.add(f"written without the {what}, for which {origin} has no place", name)
        for flag in RankingCriteria().barred(record.flags) if source else ():
            self.cautions.add(f"written in spite of the flag {flag}", name)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        self._scratch.seek(0)
        return ((name, pickle.load(self._scratch)) for name in self.names)


@dataclass
class Selection:
    """Decides which results get a file, and which must be ranked first."""

    criteria: RankingCriteria
    ranking: Ranking
    inputs: PendingInputs
    left_out: NamedCounts = field(default_factory=NamedCounts)
    offered: Counter[Path] = field(default_factory=Counter)

    def offer(self, source: Path, record: Record) -> None:
        keys, top = record.outcome.keys, self.criteria.top
        self.offered[source] += 1
        if top and SCAN in keys:
            raise SettingsError(f"{source} holds a scan, and --top picks conformers; leave it out")
        if RANK in keys:
            keys[RANK] = RankedConformer.of(record, source).rank
            if top and keys[RANK] > top:
                return
        if cause := self._obstacle(record):
            # In a shard or a ranking, its own index is not its place in this file.
            placed = replace(record.structure, index=self.offered[source] - 1)
            self.left_out.add(cause, mention(placed, source))
        elif top and RANK not in keys:
            self.ranking.add(source, record)
        else:
            self.inputs.add(source, record)

    def _obstacle(self, record: Record) -> str | None:
        if not record.outcome.status.is_success:
            return record.outcome.status.value
        if record.structure.periodic and not self.inputs.template.uses("cell"):
            return f"periodic, since {self.inputs.template.origin} has no place for a cell"
        if RANK in record.outcome.keys or SCAN in record.outcome.keys:  # chosen already
            return None
        barred = self.criteria.barred(record.flags)
        return f"flagged, which --keep {','.join(barred)} would export" if barred else None


def _write(
    inputs: PendingInputs, folder: Path, used: list[Path | None], overwrite: bool
) -> Stage[int]:
    """Return how many files it wrote. One that is already right is left as it is."""
    yield Waiting(f"Writing {folder}")
    make_folder(folder)
    taken, changed = identities(used), set[str]()
    with locked(folder / "export"):
        for name, content in inputs:
            if not _holds(path := folder / name, content):
                check_destination(path, taken, overwrite)
                changed.add(name)
        for count, (name, content) in enumerate(inputs, 1):
            if name in changed:
                with replacing(folder / name) as partial:
                    partial.write_bytes(content)
            if not count % PROGRESS_EVERY:
                yield Waiting(f"Writing {folder}: {count:,} of {len(inputs.names):,}", repeats=True)
    names, suffix = set(inputs.names), inputs.template.suffix
    alike = (path for path in folder.iterdir() if path.suffix == suffix and path.name not in names)
    if stale := sorted(p.name for p in alike if taken.keys().isdisjoint(identities([p]))):
        yield Notice(
            f"{folder} also holds {suffix} files that are no part of this export, and may be "
            f"left from an earlier one: {some(stale, 5)}"
        )
    return len(changed)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
