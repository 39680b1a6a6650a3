"""`relax doctor`, and its table."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import typer
from rich.text import Text

from autobatch.core.settings import Settings

from .command import command
from .options import MODEL_OPTIONS, Overwrite, ReportPath, with_options
from .views.progress import follow
from .views.terminal import complain, say, stdout, wrote

app = typer.Typer()

WIDTH = 80
_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim"}


@command(
    app,
    examples=["relax doctor", "relax doctor --model orbmol-v2 --report doctor.json"],
    exits="0 no check failed, 2 some did.",
)
@with_options(MODEL_OPTIONS)
def doctor(settings: Settings, report: ReportPath = None, overwrite: Overwrite = False) -> None:
    """Check this machine and model against known answers."""
    from autobatch.engine.warm.connection import Address
    from autobatch.workflows.doctor.examination import examine

    if Address.inherited():
        say("The doctor checks a model of its own, so this call runs by itself")
    findings = follow(examine(settings, report, overwrite))
    for line in _table(findings["checks"]):
        say(line, stdout)
    counts = findings["counts"]
    say("", stdout)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()), stdout)
    for row in findings["checks"] if stdout.quiet else ():
        if row["verdict"] == "failed":
            complain(f"{row['check']}: {row['finding']}. Remedy: {row['remedy']}")
    if report is not None:
        wrote(report)
    if counts["failed"]:
        raise typer.Exit(2)


def _table(rows: list[Mapping[str, Any]]) -> Iterator[Text]:
    """Lines wrap between words only, so that a path or an address can be copied."""
    names = max(len(row["check"]) for row in rows) + 2
    indent = names + max(map(len, _STYLES)) + 2
    wrapper = textwrap.TextWrapper(
        max(min(stdout.width, WIDTH) - indent, 20), break_long_words=False, break_on_hyphens=False
    )
    for row in rows:
        first, *rest = wrapper.wrap(row["finding"]) or [""]
        verdict = (row["verdict"].ljust(indent - names), _STYLES[row["verdict"]])
        yield Text.assemble(row["check"].ljust(names), verdict, first)
        for line in rest + wrapper.wrap(f"Remedy: {row['remedy']}" if row["remedy"] else ""):
            yield Text(line.rjust(min(indent + len(line), WIDTH)))
