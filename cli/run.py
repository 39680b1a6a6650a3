"""The commands of a job: `run`, `plan` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

from autobatch.core.settings import Settings

from .command import command, switch
from .options import (
    Devices,
    Inputs,
    Output,
    Overwrite,
    Report,
    Scheduler,
    Select,
    ShardOf,
    Summary,
    Workers,
    with_settings,
)
from .signals import interruptions
from .views import jobs
from .views.progress import follow

PARTIAL = 3

app = typer.Typer()


@command(
    app,
    [
        "relax run molecules.xyz --model orb-v3 --scales-with n_edges",
        "relax run conformers/ -o out/ --model gfn2-xtb --solvent water",
        "relax run ranked.xyz --single-point --model orbmol-v2 -o energies.xyz",
    ],
    exits="0 all converged, 3 some did not, 2 unusable, 130/143 interrupted.",
)
@with_settings
def run(
    inputs: Inputs,
    settings: Settings,
    output: Output = None,
    report: Report = None,
    summary: Summary = None,
    select: Select = None,
    overwrite: Overwrite = False,
    allow_partial: Annotated[
        bool, switch("--allow-partial", "Exit 0 even if some did not converge.")
    ] = False,
    devices: Devices = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: ShardOf = None,
) -> None:
    """Relax every structure. The same command resumes an interrupted job."""
    from autobatch.engine.cluster.spec import WorkerSpec
    from autobatch.workflows.request import Request
    from autobatch.workflows.run import Job
    from autobatch.workflows.shards import Shard

    job = Job(
        Request(
            inputs=inputs,
            settings=settings,
            output=output,
            select=select,
            shard=None if shard is None else Shard.parse(shard),
            workers=WorkerSpec.of(devices, workers, scheduler, settings),
            overwrite=overwrite,
            report=report,
            summary=summary,
        )
    )
    interruptions.journals = job.journals
    findings = follow(job.run())
    jobs.show_run(findings)
    if jobs.shortfall(findings) and not allow_partial:
        raise typer.Exit(PARTIAL)


@command(app, ["relax plan molecules.xyz --model orb-v3 --report plan.json"])
@with_settings
def plan(
    inputs: Inputs,
    settings: Settings,
    report: Report = None,
    select: Select = None,
    overwrite: Overwrite = False,
) -> None:
    """Read, check, scale and probe, and estimate the time. Relaxes nothing."""
    from autobatch.workflows.request import Request
    from autobatch.workflows.run import Job

    request = Request(
        inputs=inputs, settings=settings, select=select, report=report, overwrite=overwrite
    )
    jobs.show_plan(follow(Job(request).estimate()))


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
