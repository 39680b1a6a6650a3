"""The commands, and how each way of ending becomes an exit status."""

import importlib.metadata
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autobatch.errors import RelaxError, SettingsError
from autobatch.settings import Settings

from . import tables
from .options import Inputs, Output, Report, switch, with_settings
from .progress import follow
from .signals import Interrupted, interruptions
from .terminal import complain, say, stdout

if TYPE_CHECKING:
    from autobatch.run import Run

UNUSABLE, PARTIAL = 2, 3

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        stdout.print(f"relax {importlib.metadata.version('relax')}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool, switch("--version", "Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Relax molecular conformers in batches. Start with: relax run molecules.xyz"""


@app.command(
    epilog="Exit status: 0 all converged, 3 some did not, 2 unusable, 130/143 interrupted."
)
@with_settings
def run(
    inputs: Inputs,
    settings: Settings,
    output: Output = None,
    report: Report = None,
    overwrite: Annotated[
        bool, switch("--overwrite", "Replace an output or journal of another job.")
    ] = False,
    allow_partial: Annotated[
        bool, switch("--allow-partial", "Exit 0 even if some did not converge.")
    ] = False,
) -> None:
    """Relax every structure. The same command resumes an interrupted job."""
    job = _job(inputs, output, settings, overwrite, report)
    interruptions.journal = job.journal_path
    findings = follow(job.relax())
    tables.show_run(findings)
    if findings["counts"]["converged"] < findings["structures"] and not allow_partial:
        raise typer.Exit(PARTIAL)


@app.command()
@with_settings
def plan(
    inputs: Inputs,
    settings: Settings,
    report: Report = None,
) -> None:
    """Read, check, scale and probe, and estimate the time. Relaxes nothing."""
    tables.show_plan(follow(_job(inputs, None, settings, False, report).plan()))


@app.command()
def status(
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The job's output path.")],
    export: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write what is finished so far.")
    ] = None,
    overwrite: Annotated[bool, switch("--overwrite", "Let --export replace a file.")] = False,
) -> None:
    """Show how far a running or interrupted job is."""
    from autobatch import status as job

    tables.show_standing(output, job.standing(output))
    if export is not None:
        say(f"Exported {job.export(output, export, overwrite):,} finished records to {export}")


@app.command()
def models() -> None:
    """List the models, their level of theory, and whether their weights are at hand."""
    tables.show_models()


def _job(
    inputs: list[Path],
    output: Path | None,
    settings: Settings,
    overwrite: bool,
    report: Path | None,
) -> "Run":
    if len(inputs) > 1:
        raise SettingsError(f"{len(inputs)} inputs were given; relax takes one at a time")
    from autobatch.run import Run

    return Run.of(inputs[0], output, settings, overwrite, report)


def invoke(arguments: list[str]) -> int:
    """Run a command and return its exit status."""
    try:
        result: Any = app(arguments or ["--help"], prog_name="relax", standalone_mode=False)
    except RelaxError as error:
        complain(str(error))
        for note in getattr(error, "__notes__", ()):
            say(note)
        return UNUSABLE
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer does not export its usage errors' class
            raise
        complain(" ".join(error.format_message().split()) + " See --help.")
        return UNUSABLE
    return int(result or 0)


def main() -> None:
    interruptions.install()
    try:
        sys.exit(invoke(sys.argv[1:]))
    except Interrupted as signalled:
        sys.exit(interruptions.farewell(signalled.number))
