"""A text file's lines, whatever its encoding, and compressed or not."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from autobatch.errors import InputError

LONGEST_LINE = 10_000_000
"""Characters."""


def _as_latin_1(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("relax-latin-1", _as_latin_1)


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    with path.open("rb") as file:
        try:
            raw: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "relax-latin-1") as text:
                yield text
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path}: the compressed data is damaged ({error})") from None


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Refuses a line beyond the limit before it fills the memory."""

    def pages(text: io.TextIOWrapper) -> Iterator[list[str]]:
        count = 0
        while page := text.read(2**16):
            lines = io.StringIO(page + text.readline(LONGEST_LINE + 1)).readlines()
            count += len(lines)
            if len(lines[-1]) > LONGEST_LINE:
                raise InputError(
                    f"{path}:{count}: the line is longer than the limit of "
                    f"{LONGEST_LINE:,} characters"
                )
            yield lines

    with open_text(path) as text:
        yield chain.from_iterable(pages(text))
