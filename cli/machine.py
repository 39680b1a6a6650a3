"""The commands about this machine: `warm`, `models` and `doctor`."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer
from rich.text import Text

from autobatch.core.settings import Settings

from .command import argument, command
from .options import MODEL_OPTIONS, Overwrite, ReportPath, with_options
from .process.signals import interruptions
from .views.progress import follow
from .views.terminal import complain, say, show_table, stdout, texts, wrapped, wrote

app = typer.Typer()

WIDTH = 80
_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim"}


@command(
    app,
    ["relax warm -- make -j8", "relax warm -- bash", "relax warm -- sh loop.sh"],
    exits="that of COMMAND, or 2 if it cannot be run.",
    allow_interspersed_args=False,
)
def warm(words: Annotated[list[str], argument("COMMAND", "With its arguments, after --.")]) -> None:
    """Keep models loaded for every relax call inside COMMAND."""
    from autobatch.workflows.warm import exec_beside_engine

    interruptions.uninstall()
    exec_beside_engine(words)


@command(app, ["relax models"])
def models() -> None:
    """List the models, their level of theory, and whether their weights are at hand."""
    from autobatch.potentials.entry import Model
    from autobatch.potentials.models import ALIASES, MODELS
    from autobatch.potentials.weights import package_folder, weights_at_hand

    def weights(model: Model) -> str:
        if model.extra and package_folder(model.extra) is None:
            return f"{model.extra} extra"
        if model.checkpoint is None:
            return "none"
        return "at hand" if weights_at_hand(model) else "download"

    listed = MODELS.values()
    columns = [
        texts("Model", [model.name for model in listed], 32),
        wrapped("Level of theory", [model.theory for model in listed]),
        texts("Dispersion", ["D3 added" if model.d3 else "built in" for model in listed]),
        texts("Ions", ["yes" if model.sees_charge else "no" for model in listed]),
        texts("Weights", [weights(model) for model in listed]),
    ]
    show_table(columns)
    for alias, name in ALIASES.items():
        say(f"{alias} = {name}", stdout)


@command(
    app,
    ["relax doctor", "relax doctor --model orbmol-v2 --report doctor.json"],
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
