"""The commands of a job: `run`, `plan`, `status` and `merge`. Other jobs share their options."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autobatch.core.settings import Settings

from .command import Handler, argument, command, destination, in_place_of, option, switch
from .options import Inputs, Overwrite, ReportPath, Select, output_option, with_settings
from .process.signals import interruptions
from .views import jobs
from .views.progress import follow
from .views.terminal import say, wrote

if TYPE_CHECKING:
    from autobatch.core.study import Method

app = typer.Typer()

PARTIAL = 3
EXITS = "0 all converged, 3 some did not, 2 unusable, 130/143 interrupted."
_scaling = partial(option, panel="Scaling out")
Output = Annotated[str | None, output_option("relaxed")]


@dataclass(frozen=True)
class JobOptions:
    report: ReportPath
    summary: Annotated[Path | None, option("FILE", "Write a CSV row for each structure.")]
    select: Select
    overwrite: Annotated[
        bool, switch("--overwrite", "Replace files in the way; reuse unchanged results.")
    ]
    allow_partial: Annotated[
        bool, switch("--allow-partial", "Exit 0 even if some did not converge.")
    ]
    devices: Annotated[str | None, _scaling("LIST", "A worker on each: all, or cuda:0,cuda:1.")]
    workers: Annotated[int | None, _scaling("N", "That many workers on the CPU's cores.")]
    scheduler: Annotated[str | None, _scaling("ADDRESS", "Join a running Dask cluster.")]
    shard: Annotated[str | None, _scaling("I/N", "Relax share I of N, for `relax merge`.")]

    def run(
        self,
        inputs: Sequence[Path | str],
        output: str | None,
        settings: Settings,
        method: "Method | None" = None,
        smiles: bool = False,
        **own: Any,
    ) -> dict[str, Any]:
        """Show the job's progress, and return its report. `own` goes into its `Request`."""
        from autobatch.engine.cluster.spec import WorkerSpec
        from autobatch.workflows.job.request import Request
        from autobatch.workflows.job.run import Job
        from autobatch.workflows.job.shards import Shard

        request = Request(
            inputs=inputs,
            settings=settings,
            method=method,
            smiles=smiles,
            output=output,
            select=self.select,
            shard=None if self.shard is None else Shard.parse(self.shard),
            workers=WorkerSpec.of(self.devices, self.workers, self.scheduler, settings),
            overwrite=bool(self.overwrite),
            report=self.report,
            summary=self.summary,
            **own,
        )
        job = Job(request)
        interruptions.journals = job.journals
        return follow(job.run())

    def end(self, report: dict[str, Any]) -> None:
        if jobs.shortfall(report) and not self.allow_partial:
            raise typer.Exit(PARTIAL)


def with_job_options(handler: Handler) -> Handler:
    """Give a command these options, and hand them to it as its one argument `job`."""
    shared = {field.name: field.type for field in fields(JobOptions)}

    def expanded(**arguments: Any) -> None:
        handler(job=JobOptions(**{name: arguments.pop(name) for name in shared}), **arguments)

    return in_place_of(handler, expanded, shared, without="job")


@command(
    app,
    [
        "relax run molecules.xyz --model orb-v3 --scales-with n_edges",
        "relax run conformers/ -o out/ --model gfn2-xtb --solvent water",
        "relax run ranked.xyz --single-point --model orbmol-v2 -o energies.xyz",
    ],
    exits=EXITS,
)
@with_settings
@with_job_options
def run(inputs: Inputs, settings: Settings, job: JobOptions, output: Output = None) -> None:
    """Relax every structure. The same command resumes an interrupted job."""
    report = job.run(inputs, output, settings)
    jobs.show_run(report)
    job.end(report)


@command(app, ["relax plan molecules.xyz --model orb-v3 --report plan.json"])
@with_settings
def plan(
    inputs: Inputs,
    settings: Settings,
    report: ReportPath = None,
    select: Select = None,
    overwrite: Overwrite = False,
) -> None:
    """Read, check, scale and probe, and estimate the time. Relaxes nothing."""
    from autobatch.workflows.job.request import Request
    from autobatch.workflows.job.run import Job

    request = Request(
        inputs=inputs, settings=settings, select=select, report=report, overwrite=overwrite
    )
    jobs.show_plan(follow(Job(request).estimate()))


@command(app, ["relax status out/", "relax status molecules.relaxed.xyz --export so-far.xyz"])
def status(
    output: Annotated[Path, argument("OUTPUT", "The job's output file or folder.")],
    export: Annotated[Path | None, option("PATH", "Write what is finished so far.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Show how far a running or interrupted job is."""
    from autobatch.workflows.status import export_finished, statuses

    for path, found in statuses(output).items():
        jobs.show_status(path, found)
    if export is not None:
        count = export_finished(output, export, overwrite)
        say(f"Exported {count:,} finished records to {export}")


@command(app, ["relax merge molecules.relaxed.*-of-8.xyz -o molecules.relaxed.xyz"])
def merge(
    shards: Annotated[list[Path], argument("SHARDS", "The outputs of a job with --shard.")],
    output: Annotated[Path, destination("PATH", "Its suffix gives the format.")],
    overwrite: Overwrite = False,
) -> None:
    """Join the shards of a job array into one output, in input order."""
    from autobatch.reports.json_report import summed
    from autobatch.workflows.merge import merge

    jobs.show_outcome(summed([merge(shards, output, overwrite)]), str(output))
    wrote(output)
