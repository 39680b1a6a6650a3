"""`relax export`: inputs for other programs."""

from pathlib import Path
from typing import Annotated

import typer

from autobatch.core.errors import plural, some
from autobatch.ensemble.criteria import EVERY_FLAG, RankingCriteria
from autobatch.io.export import ExportFormat

from .command import command, switch
from .options import Overwrite
from .rank import Results, flags_in
from .views.progress import follow
from .views.terminal import say, wrote

app = typer.Typer()


@command(
    app,
    [
        'relax export ranked.xyz --format orca --keywords "r2SCAN-3c Opt" -o dft/',
        "relax export out/ --format gaussian --top 3 -o dft/",
        "relax export ranked.sdf --template psi4.in.j2 -o psi4/",
    ],
)
def export(
    results: Results,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the files.")
    ],
    format: Annotated[
        ExportFormat | None, typer.Option(metavar="NAME", help=f"{', '.join(ExportFormat)}.")
    ] = None,
    keywords: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Method, basis, job and solvent, as the program has them."
        ),
    ] = None,
    template: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Jinja template, for any other program.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="Only the N lowest conformers of each group.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FLAGS", help=f"Export structures with these flags too, or with {EVERY_FLAG}."
        ),
    ] = None,
    no_solvent: Annotated[bool, switch("--no-solvent", "Leave out the results' solvent.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write an ORCA, Gaussian or other input for each structure."""
    criteria = RankingCriteria(keep=flags_in(keep), top=top)
    from autobatch.workflows.export import export

    done = follow(
        export(results, output, format, template, keywords, criteria, overwrite, not no_solvent)
    )
    files, written = done["files"], done["written"]
    program = {ExportFormat.ORCA: "ORCA input", ExportFormat.GAUSSIAN: "Gaussian input"}
    noun, folder = program.get(format or ExportFormat.XYZ, "file"), f"{output}/"
    listings = (some(files, shown) for shown in range(5, 1, -1))
    say(next((text for text in listings if len(text) <= 80), some(files, 1)))
    rest = f"; {plural(done['left_out'], 'result')} left out" if done["left_out"] else ""
    if written == len(files):
        wrote(f"{plural(written, noun)} to {folder}{rest}")
    elif written:
        kept = len(files) - written
        wrote(f"{plural(written, noun)} to {folder}, beside {kept:,} up to date{rest}")
    else:
        say(f"{folder} is up to date, with {plural(len(files), noun)}{rest}")
