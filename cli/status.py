"""The commands that only look: `status` and `models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from .command import command
from .options import Overwrite
from .views.jobs import counts_line
from .views.terminal import duration, new_table, say, stdout

if TYPE_CHECKING:
    from autobatch.workflows.status import JobStatus

app = typer.Typer()


@command(app, ["relax status out/", "relax status molecules.relaxed.xyz --export so-far.xyz"])
def status(
    output: Annotated[
        Path, typer.Argument(metavar="OUTPUT", help="The job's output file or folder.")
    ],
    export: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write what is finished so far.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Show how far a running or interrupted job is."""
    from autobatch.workflows import status as jobs

    for path, found in jobs.statuses(output).items():
        _show_status(path, found)
    if export is not None:
        count = jobs.export_finished(output, export, overwrite)
        say(f"Exported {count:,} finished records to {export}")


def _show_status(output: Path, found: "JobStatus") -> None:
    from autobatch.reports.json_report import counted

    job, state = found.job, found.state
    if job is None:
        say(f"{output}: {state}, with nothing finished yet", stdout)
        return
    whole = "" if job.count is None else f" of {job.count:,}"
    line = f"{output}: {state}, {found.counts.total():,}{whole} done with {job.model}"
    if state == "running" and found.seconds_left is not None:
        line += f", {duration(found.seconds_left)} left"
    say(line, stdout)
    say(counts_line(counted(found.counts)), stdout)
    if state == "interrupted":
        say("Run the job's command again to go on.", stdout)


@command(app, ["relax models"])
def models() -> None:
    """List the models, their level of theory, and whether their weights are at hand."""
    from autobatch.potentials.models import ALIASES, MODELS
    from autobatch.potentials.weights import package_folder, weights_at_hand

    table = new_table("Model", "Level of theory", "Dispersion", "Ions", "Weights")
    for model in MODELS.values():
        if model.extra and package_folder(model.extra.package) is None:
            weights = Text(f"{model.extra.package} extra")
        elif model.checkpoint is None or weights_at_hand(model):
            weights = Text("at hand" if model.checkpoint else "none", "green")
        else:
            weights = Text("download")
        dispersion = "D3 added" if model.d3 else "built in"
        ions = "yes" if model.sees_charge else "no"
        table.add_row(model.name, model.theory, dispersion, ions, weights)
    stdout.print(table)
    for alias, name in ALIASES.items():
        say(f"{alias} = {name}", stdout)
