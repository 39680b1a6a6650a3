"""The commands of a job: `run` and `plan`."""

import typer

from autobatch.core.settings import Settings

from .command import command
from .job import EXITS, JobOptions, with_job_options
from .options import Inputs, OutputPath, Overwrite, ReportPath, Select, with_settings
from .views import jobs
from .views.progress import follow

app = typer.Typer()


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
def run(inputs: Inputs, settings: Settings, job: JobOptions, output: OutputPath = None) -> None:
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
