"""A table, built column by column."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from .terminal import printable, say, stdout

type Cells = tuple[Column, list[str]]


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
