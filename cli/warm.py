"""The command `warm`."""

from typing import Annotated

import typer

from .command import command
from .process.signals import interruptions

app = typer.Typer()


@command(
    app,
    ["relax warm -- make -j8", "relax warm -- bash", "relax warm -- sh loop.sh"],
    exits="that of COMMAND, or 2 if it cannot be run.",
    allow_interspersed_args=False,
)
def warm(
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="With its arguments, after --.")
    ],
) -> None:
    """Keep models loaded for every relax call inside COMMAND."""
    from autobatch.workflows.warm import exec_beside_engine

    interruptions.uninstall()
    exec_beside_engine(words)
