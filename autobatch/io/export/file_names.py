"""The names of exported files, such as `aspirin_1`. None repeats, even where case is ignored."""

import re
import unicodedata
from collections import Counter
from numbers import Real
from pathlib import Path

from autobatch.chem.names import formula_of, name_of
from autobatch.core.result_keys import GROUP, RANK, SCAN, SCAN_VALUE
from autobatch.core.results import Record

MAX_NAME_BYTES = 60
"""The limit leaves room for the longer names of ORCA's and Gaussian's scratch files."""
_JOINERS = re.compile("[\u00ad\u200c\u200d\ufe00-\ufe0f]")
"""The invisible characters that stand inside a word."""


class FileNames:
    def __init__(self, several_sources: bool) -> None:
        self._several_sources = several_sources
        self._stems: dict[tuple[object, ...], str] = {}
        self._taken: set[str] = set()
        self._places: set[tuple[str, str]] = set()
        self._repeats: Counter[str] = Counter()

    def title_for(self, source: Path | None, record: Record) -> str:
        """Name a file, without its suffix. A group ranked across sources has no `source`."""
        group = record.outcome.keys.get(GROUP)
        name = _safe(name_of(record.structure)) or formula_of(record.structure)[:MAX_NAME_BYTES]
        if source and group is None and self._several_sources:
            name = "_".join(filter(None, (_safe(source.name.partition(".")[0]), name)))
        if (scanned := record.outcome.keys.get(SCAN)) is not None:
            name += "_" + _safe(str(scanned).replace(",", "-"))
        series, place = (source, group, name), _place(record)
        # Files that were joined can hold one place twice.
        if series not in self._stems or (self._stems[series], place) in self._places:
            self._stems[series] = self._new_stem(name, group)
        self._places.add((self._stems[series], place))
        return f"{self._stems[series]}_{place}"

    def _new_stem(self, name: str, group: object) -> str:
        """Stereoisomers share a name, so each later one gets its group's number too."""
        stem = name
        if group is not None and name.casefold() in self._taken:
            stem = name = f"{name}_g{_safe(str(group))}"
        while stem.casefold() in self._taken:
            self._repeats[name] += 1
            stem = f"{name}-{self._repeats[name] + 1}"
        self._taken.add(stem.casefold())
        return stem


def _place(record: Record) -> str:
    """Return the end of a title. It has no `_`, so two stems cannot give one title."""
    keys = record.outcome.keys
    if isinstance(value := keys.get(SCAN_VALUE), Real):
        return f"at{float(value):zg}".replace(".", "p")
    return str(keys.get(RANK, f"index{record.structure.index}"))


def _safe(name: str) -> str:
    """Keep letters and digits of any script, with one `-` or `_` for what stands between them."""
    # NFKC turns H₂O into H2O, but would respell a vowel of Thai and Lao.
    plain = re.sub("[^\u0e00-\u0eff]+", lambda run: unicodedata.normalize("NFKC", run[0]), name)
    kept: list[str] = []
    for character in _JOINERS.sub("", plain):
        is_mark = unicodedata.category(character) in ("Mn", "Mc")
        if character.isalnum() or character == "-" or (is_mark and kept and kept[-1] not in "-_"):
            kept.append(character)
        else:
            kept.append("_")
    words = re.sub("[-_]+", lambda gap: "-" if "-" in gap[0] else "_", "".join(kept)).lstrip("-_")
    return words.encode()[:MAX_NAME_BYTES].decode(errors="ignore").rstrip("-_")
