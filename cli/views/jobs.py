"""What stays on the screen: a job's outcome, its plan, or how far it is."""

from collections.abc import Callable, Mapping
from itertools import filterfalse, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from autobatch.core.errors import ordinal, plural, some

from .passes import Report, show_passes, show_workers
from .terminal import (
    duration,
    figures,
    say,
    say_what_is_cut,
    show_table,
    stderr,
    stdout,
    texts,
    warn,
    wrote,
)

if TYPE_CHECKING:
    from autobatch.workflows.status import JobStatus

MAX_ROWS = 12
"""Structures whose energies are shown when a job ends."""

_STYLES = {"converged": "green", "evaluated": "green", "unconverged": "yellow"}


def shortfall(report: Report) -> int:
    """The structures that neither converged nor were evaluated as single points."""
    counts = report["counts"]
    return int(report["structures"] - counts["converged"] - counts.get("evaluated", 0))


def show_run(report: Report) -> None:
    evaluated = report["structures"] - report["counts"]["rejected"]
    mean = f", {report['evaluations'] / evaluated:.1f} per structure" if evaluated else ""
    show_job(report, lambda: _show_energies(report), mean)


def show_job(report: Report, show_results: Callable[[], None], mean: str = "") -> None:
    outputs, worked = report["outputs"], not report.get("up_to_date")
    if not outputs:
        return
    if worked:
        show_passes(report)
    if report.get("workers"):
        show_workers(report["workers"])
    if not stderr.quiet:
        show_results()
    if not worked:
        show_outcome(report, _named(outputs))
        say(f"{_named(outputs)} {'is' if len(outputs) == 1 else 'are'} up to date")
        return
    show_outcome(report, _named(outputs), f"; {plural(report['evaluations'], 'evaluation')}{mean}")
    if unsound := [each["output"] for each in outputs if shortfall(each)]:
        where = f", in {some(unsound)}," if len(outputs) > 1 else ""
        say(f"The key relax_reason of each of the others{where} gives cause and remedy.")
    wrote(_named([each for each in outputs if not each["up_to_date"]]))


def _named(outputs: list[Report]) -> str:
    paths = [each["output"] for each in outputs]
    return str(paths[0]) if len(paths) == 1 else f"{plural(len(paths), 'output')} ({some(paths)})"


def show_outcome(report: Report, files: str, spent: str = "") -> None:
    """Under --quiet, what went wrong becomes a warning."""
    counts = _counts_line(report["counts"])
    flags = ", ".join(f"{count:,} {flag}" for flag, count in sorted(report["flags"].items()))
    say(Text.assemble(counts, spent))
    if flags:
        say(Text(f"Flagged: {flags}", "yellow"))
    if stderr.quiet and (flags or shortfall(report)):
        flagged = f"; flagged: {flags}" if flags else ""
        warn(f"{files}: {counts}{flagged}")


def _show_energies(report: Report) -> None:
    from autobatch.chem.names import formula_with_state, name_of
    from autobatch.core.result_keys import GIBBS
    from autobatch.io.outputs import holds_nothing, read_results

    outputs = [Path(each["output"]) for each in report["outputs"]]
    results = (
        (path, r) for path in filterfalse(holds_nothing, outputs) for r in read_results(path)
    )
    if not (shown := list(islice(results, MAX_ROWS))):
        return
    files, records = zip(*shown, strict=True)
    structures, outcomes = zip(*records, strict=True)
    names = [file.name for file in files] if len(outputs) > 1 else list(map(name_of, structures))
    columns = [
        figures("", [ordinal(each.index + 1) for each in structures]),
        texts("Name", names, 18),
        texts("Formula", list(map(formula_with_state, structures)), 14),
        texts("Status", [each.status for each in outcomes]),
        figures("Energy, eV", [_figure(each.energy, 6) for each in outcomes]),
    ]
    if any(GIBBS in each.keys for each in outcomes):
        columns.append(figures("G, eV", [_figure(each.keys.get(GIBBS), 6) for each in outcomes]))
    else:
        columns.append(figures("fmax, eV/Å", [_figure(each.fmax, 4) for each in outcomes]))
    show_table(columns, stderr)
    say_what_is_cut(report["structures"], len(shown), stderr)


def _figure(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def show_plan(report: Report) -> None:
    show_passes(report, with_probes=True)
    say(
        f"{plural(report['structures'], 'structure')}, {report['counts']['rejected']:,} rejected",
        stdout,
    )
    for name, kind in report["estimate"]["kinds"].items():
        each, count = duration(kind["seconds_per_evaluation"]), kind["evaluations_per_structure"]
        say(f"{name}: {each} per evaluation, measured; {count} evaluations each, assumed", stdout)
    say(Text(f"Estimated time: {duration(report['estimate']['seconds'])}", "bold"), stdout)


def show_status(output: Path, found: "JobStatus") -> None:
    job, state = found.job, found.state
    if job is None:
        say(f"{output}: {state}, with nothing finished yet", stdout)
        return
    whole = "" if job.count is None else f" of {job.count:,}"
    line = f"{output}: {state}, {found.counts.total():,}{whole} done with {job.model}"
    if state == "running" and found.seconds_left is not None:
        line += f", {duration(found.seconds_left)} left"
    say(line, stdout)
    say(_counts_line(found.counts), stdout)
    if state == "interrupted":
        say("Run the job's command again to go on.", stdout)


def _counts_line(counts: Mapping[Any, int]) -> Text:
    success = "evaluated" if counts.get("evaluated") else "converged"
    shown = {success: counts.get(success, 0)} | {status: n for status, n in counts.items() if n}
    return Text(", ").join(Text(f"{n:,} {s}", _STYLES.get(s, "red")) for s, n in shown.items())
