"""`relax merge`: one output from the shards of a job array."""

from pathlib import Path
from typing import Annotated

import typer

from .command import command
from .options import Overwrite
from .views import jobs

app = typer.Typer()


@command(app, ["relax merge molecules.relaxed.*-of-8.xyz -o molecules.relaxed.xyz"])
def merge(
    shards: Annotated[
        list[Path], typer.Argument(metavar="SHARDS", help="The outputs of a job with --shard.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="Its suffix gives the format.")
    ],
    overwrite: Overwrite = False,
) -> None:
    """Join the shards of a job array into one output, in input order."""
    from autobatch.reports.json_report import summed
    from autobatch.workflows.merge import merge

    jobs.show_merged(summed([merge(shards, output, overwrite)]), output)
