"""A table of results, built column by column."""

from rich import box
from rich.table import Column, Table

from .terminal import printable, stdout

type Cells = tuple[Column, list[str]]


def joined(columns: list[Cells]) -> Table:
    headings, cells = zip(*columns, strict=True)
    table = Table(*headings, box=box.SIMPLE_HEAD if stdout.is_terminal else None, pad_edge=False)
    table.show_edge, table.collapse_padding = False, True
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    return table


def figures(heading: str, cells: list[str]) -> Cells:
    return Column(heading, justify="right", width=max(map(len, [heading, *cells]))), cells


def texts(heading: str, cells: list[str], most: int = 28) -> Cells:
    cells = list(map(printable, cells))
    return Column(heading, no_wrap=True, width=min(max(map(len, [heading, *cells])), most)), cells
