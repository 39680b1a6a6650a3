"""The commands that read results: `rank` and `report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from autobatch.core.errors import SettingsError
from autobatch.ensemble.criteria import EVERY_FLAG, RankBy, RankingCriteria

from .command import command, switch
from .options import Overwrite
from .views.groups import show_ranking
from .views.progress import follow
from .views.terminal import wrote

app = typer.Typer()

_USUAL = RankingCriteria()
_GROUPS, _DUPLICATES = "Groups", "Duplicates"

Results = Annotated[
    list[Path],
    typer.Argument(
        metavar="RESULTS", help="Outputs of relax, or folders of them.", show_default=False
    ),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FLAGS",
        help=f"Take structures with these flags too, or with {EVERY_FLAG}.",
        show_default=False,
    ),
]


def _in(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


@command(
    app,
    [
        "relax rank molecules.relaxed.xyz -o ranked.xyz",
        "relax rank out/ --window 3 -o ranked.sdf --summary ranked.csv",
    ],
)
def rank(
    results: Results,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="Format by suffix.")
    ] = Path("ranked.xyz"),
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the ranked structures as CSV too.")
    ] = None,
    keep: Keep = None,
    overwrite: Overwrite = False,
    by: Annotated[
        RankBy, _in(_GROUPS, "KIND", "Order and weigh by energy, or by gibbs after --thermo.")
    ] = _USUAL.by,
    group_by: Annotated[
        str | None, _in(_GROUPS, "KEY", "Group by this key, or by formula, not by molecule.")
    ] = None,
    window: Annotated[
        float | None, _in(_GROUPS, "E", "Write those within E kcal/mol of the lowest.")
    ] = None,
    top: Annotated[int | None, _in(_GROUPS, "N", "Write the N lowest of each group.")] = None,
    temperature: Annotated[
        float, _in(_GROUPS, "T", "Of the weights and the free energies, K.")
    ] = _USUAL.temperature,
    energy_threshold: Annotated[
        float, _in(_DUPLICATES, "E", "Duplicates are this close, kcal/mol.")
    ] = _USUAL.energy_threshold,
    rmsd_threshold: Annotated[
        float, _in(_DUPLICATES, "R", "And this close, Å; 0 keeps all.")
    ] = _USUAL.rmsd_threshold,
    keep_mirror_images: Annotated[
        bool,
        switch("--keep-mirror-images", "Count them as distinct.", rich_help_panel=_DUPLICATES),
    ] = False,
) -> None:
    """Group results by molecule, remove duplicates, and sort by energy."""
    criteria = RankingCriteria(
        by=by,
        group_by=group_by,
        keep=flags_in(keep),
        window=window,
        top=top,
        temperature=temperature,
        energy_threshold=energy_threshold,
        rmsd_threshold=rmsd_threshold,
        keep_mirror_images=keep_mirror_images,
    )
    from autobatch.workflows.rank import rank

    show_ranking(follow(rank(results, output, summary, criteria, overwrite))["groups"], criteria)
    for path in filter(None, (output, summary)):
        wrote(path)


@command(app, ["relax report out/ -o report.html", "relax report ranked.xyz --run-report run.json"])
def report(
    results: Results,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="Ends in .html.")
    ] = Path("report.html"),
    run_report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The JSON of `run --report`, for time and memory."),
    ] = None,
    molecules: Annotated[int, typer.Option(metavar="N", help="Draw the first N molecules.")] = 300,
    keep: Keep = None,
    overwrite: Overwrite = False,
) -> None:
    """Make one web page of each molecule's conformers, in 3D too, and of the outcomes."""
    if molecules < 0:
        raise SettingsError(f"--molecules must be 0 or more, not {molecules}")
    from autobatch.workflows.report import write_page

    criteria = RankingCriteria(keep=flags_in(keep))
    follow(write_page(results, output, run_report, molecules, criteria, overwrite))
    wrote(output)


def flags_in(given: list[str] | None) -> frozenset[str]:
    return frozenset(" ".join(given or ()).replace(",", " ").split())
