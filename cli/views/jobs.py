"""What stays on the screen: the outcome of a job, or of its plan."""

from collections.abc import Callable, Mapping
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from rich.text import Text

from autobatch.core.errors import ordinal, plural, some

from .passes import Report, passes_table, workers_table
from .terminal import duration, new_table, printable, say, stderr, stdout, warn, wrote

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
        stderr.print(passes_table(report))
    if report.get("workers"):
        stderr.print(workers_table(report["workers"]))
    if not stderr.quiet:
        show_results()
    if not worked:
        _show_outcome(report)
        say(f"{_named(outputs)} {'is' if len(outputs) == 1 else 'are'} up to date")
        return
    _show_outcome(report, f"; {plural(report['evaluations'], 'evaluation')}{mean}")
    if unsound := [each["output"] for each in outputs if shortfall(each)]:
        where = f", in {some(unsound)}," if len(outputs) > 1 else ""
        say(f"The key relax_reason of each of the others{where} gives cause and remedy.")
    wrote(_named([each for each in outputs if not each["up_to_date"]]))


def show_merged(totals: dict[str, Any], output: Path) -> None:
    _show_outcome(totals | {"outputs": [{"output": output}]})
    wrote(output)


def _named(outputs: list[Report]) -> str:
    paths = [each["output"] for each in outputs]
    return str(paths[0]) if len(paths) == 1 else f"{plural(len(paths), 'output')} ({some(paths)})"


def _show_outcome(report: Report, spent: str = "") -> None:
    """Under --quiet, what went wrong becomes a warning."""
    counts = counts_line(report["counts"])
    flags = ", ".join(f"{count:,} {flag}" for flag, count in sorted(report["flags"].items()))
    say(Text.assemble(counts, spent))
    if flags:
        say(Text(f"Flagged: {flags}", "yellow"))
    if stderr.quiet and (flags or shortfall(report)):
        flagged = f"; flagged: {flags}" if flags else ""
        warn(f"{_named(report['outputs'])}: {counts}{flagged}")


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
    has_gibbs = any(GIBBS in record.outcome.keys for _, record in shown)
    last = "G, eV" if has_gibbs else "fmax, eV/Å"
    table = new_table("", "Name", "Formula", "Status", "Energy, eV", last)
    for column in (table.columns[0], *table.columns[4:]):
        column.justify, column.no_wrap = "right", True
    for output, (structure, outcome) in shown:
        name = printable(output.name if len(outputs) > 1 else name_of(structure))
        table.add_row(
            ordinal(structure.index + 1),
            name if len(name) <= 20 else f"{name[:19]}…",
            formula_with_state(structure),
            Text(outcome.status, _STYLES.get(outcome.status, "red")),
            _figure(outcome.energy, 6),
            _figure(outcome.keys.get(GIBBS), 6) if has_gibbs else _figure(outcome.fmax, 4),
        )
    stderr.print(table)
    if more := report["structures"] - len(shown):
        say(Text(f"and {more:,} more; --summary lists them all", "dim"))


def _figure(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def show_plan(report: Report) -> None:
    stderr.print(passes_table(report, with_probes=True))
    say(
        f"{plural(report['structures'], 'structure')}, {report['counts']['rejected']:,} rejected",
        stdout,
    )
    for name, kind in report["estimate"]["kinds"].items():
        each, count = duration(kind["seconds_per_evaluation"]), kind["evaluations_per_structure"]
        say(f"{name}: {each} per evaluation, measured; {count} evaluations each, assumed", stdout)
    say(Text(f"Estimated time: {duration(report['estimate']['seconds'])}", "bold"), stdout)


def counts_line(counts: Mapping[str, int]) -> Text:
    success = "evaluated" if counts.get("evaluated") else "converged"
    shown = {success: counts[success]} | {status: n for status, n in counts.items() if n}
    return Text(", ").join(Text(f"{n:,} {s}", _STYLES.get(s, "red")) for s, n in shown.items())
