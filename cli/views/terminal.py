"""The two consoles, lines and tables on them, and quantities as people read them."""

import re
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

type Cells = tuple[Column, list[str]]

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""What would move the cursor, begin a line, reverse the text, or fail to encode."""


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class _Plain(Console):
    """Paths, names and reasons come from users' files, so no text is markup or an escape."""

    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        self.has_printed = False

    def print(self, *objects: Any, **options: Any) -> None:
        self.has_printed = True
        super().print(*objects, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


stdout, stderr = _Plain(stderr=False), _Plain(stderr=True)


def be_quiet(quiet: bool) -> None:
    """From now on, only `warn` and `complain` print."""
    stdout.quiet = stderr.quiet = quiet


def say(text: str | Text, console: Console = stderr) -> None:
    """One line. A terminal breaks it between words; a log, or a path that is too long for the
    screen, keeps it whole so that it can be searched or copied."""
    parts = text.render(console) if isinstance(text, Text) else [(text, None, None)]
    line = Text.assemble(*((printable(part), style or "") for part, style, _ in parts))
    words_fit = all(cell_len(word) <= console.width for word in line.plain.split())
    console.print(line, soft_wrap=not (console.is_terminal and words_fit))


def insist(text: str | Text) -> None:
    """A line that `--quiet` lets through."""
    quiet, stderr.quiet = stderr.quiet, False
    try:
        say(text)
    finally:
        stderr.quiet = quiet


def complain(text: str) -> None:
    insist(Text.assemble(("error: ", "bold red"), printable(text)))


def warn(text: str) -> None:
    insist(Text.assemble(("warning: ", "bold yellow"), printable(text)))


def wrote(what: object) -> None:
    say(Text.assemble("Wrote ", (printable(what), "bold")))


def note(text: str, style: str = "dim") -> None:
    say(Text(text, style), stdout)


def show_table(columns: list[Cells], console: Console = stdout) -> None:
    headings, cells = zip(*columns, strict=True)
    table = Table(*headings, box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False)
    table.show_edge, table.collapse_padding = False, True
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    console.print(table)


def figures(heading: str, cells: list[str]) -> Cells:
    return Column(heading, justify="right", width=max(map(len, [heading, *cells]))), cells


def texts(heading: str, cells: list[str], most: int = 28) -> Cells:
    """A column whose cells are cut off at `most` characters."""
    cells = list(map(printable, cells))
    return Column(heading, no_wrap=True, width=min(max(map(len, [heading, *cells])), most)), cells


def wrapped(heading: str, cells: list[str]) -> Cells:
    """A column that takes the room that the others leave, on as many lines as it needs."""
    return Column(heading, overflow="fold"), list(map(printable, cells))


def say_what_is_cut(count: int, shown: int, console: Console = stdout) -> None:
    if count > shown:
        say(f"and {count - shown:,} more; --summary lists them all", console)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours < 72 else f"{hours / 24:.1f} days"


def size(count: float) -> str:
    return f"{count / 2**20:.0f} MiB" if count < 2**30 else f"{count / 2**30:.2f} GiB"


def rate(per_second: float) -> str:
    for unit, seconds in (("s", 1), ("min", 60)):
        if per_second * seconds >= 1:
            return f"{per_second * seconds:,.1f}/{unit}"
    return f"{per_second * 3600:.1f}/h"
