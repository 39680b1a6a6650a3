"""The file of `--plot`: its formats, and telling one of ours. None of this needs Matplotlib."""

import hashlib
import re
from pathlib import Path

from autobatch.core.errors import OutputError

MAX_PLOTTED_PROFILES = {".svg": 60, ".png": 60, ".pdf": 1200}
"""Only a PDF has pages."""
_CREATOR = "relax scan, figure "
_AS_WRITTEN = re.compile(rb'%PDF|\x89PNG|<\?xml version="1.0" encoding="utf-8" [^>]*>\n<!DOCTYPE')
"""A drawing program keeps an SVG's metadata, but writes a header of its own."""


def check_plot_format(path: Path) -> None:
    if path.suffix.lower() not in MAX_PLOTTED_PROFILES:
        raise OutputError(
            f"{path}: the name of --plot must end in {', '.join(MAX_PLOTTED_PROFILES)}"
        )


def creator(job: str) -> str:
    """The mark in a figure's metadata by which it is known again."""
    return _CREATOR + hashlib.sha256(job.encode(errors="replace")).hexdigest()[:16]


def is_plot(path: Path, job: str | None = None) -> bool:
    """Whether this is the figure of that job, or of any if none is given."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if not _AS_WRITTEN.match(start := file.read(100)):
            return False
        return (_CREATOR if job is None else creator(job)).encode() in start + file.read(2**28)
