"""Running the checks, so that whatever goes wrong becomes a row. Imports torch as one of them."""

import importlib.metadata
import shlex
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement

from autobatch.core.errors import RelaxError, one_line
from autobatch.core.events import Done, Event, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.io.files.atomic import check_destination
from autobatch.potentials.models import Model, choose_model
from autobatch.potentials.weights import calculator_source
from autobatch.reports import json_report
from autobatch.workflows.doctor.rows import Failed, Row, Skipped, Verdict

if TYPE_CHECKING:
    from autobatch.workflows.doctor.subject import Subject

_MODEL_SETTINGS = ("model", "weights", "calculator", "d3", "solvent", "precision", "fmax")
_MACHINE_SETTINGS = ("device", "memory_limit", "scales_with")
"""A config's other settings, such as frozen atoms, are about its own structures."""


def examine(
    settings: Settings, path: Path | None = None, overwrite: bool = False
) -> Iterator[Event]:
    """Run the checks, and end with the report, which goes to `path` too."""
    settings = Settings(
        **{name: getattr(settings, name) for name in _MODEL_SETTINGS + _MACHINE_SETTINGS}
    )
    model = choose_model(settings)
    if path is not None:
        others = [settings.weights, calculator_source(settings.calculator)]
        check_destination(path, others, overwrite, json_report.is_report)
    rows, facts = yield from _rows(model, settings)
    counts = Counter(row.verdict for row in rows)
    outline = json_report.outline([], model.label, settings)
    whole = {key: outline[key] for key in ("format", "model", "settings", "versions")} | facts
    whole["counts"] = {verdict.value: counts[verdict] for verdict in Verdict}
    whole["checks"] = [asdict(row) for row in rows]
    if path is not None:
        json_report.write_report(path, whole)
    yield Done(whole)


def _rows(model: Model, settings: Settings) -> Stage[tuple[list[Row], dict[str, Any]]]:
    first = yield from _row("versions", _versions, "reinstall relax")
    yield Waiting("Starting torch")
    started = yield from _row("torch", _import_checks, "reinstall torch, and then relax")
    if started.verdict is Verdict.FAILED:
        return [first, started, Row("all others", Verdict.SKIPPED, "torch failed")], {}
    from autobatch.workflows.doctor.subject import Subject

    subject = Subject(model, settings)
    return [first, *(yield from run_checks(subject))], subject.facts


def _versions() -> str:
    """Compare the installed packages with what `relax` asks for."""
    unmet = {}
    for wanted in map(Requirement, importlib.metadata.requires("relax") or ()):
        if wanted.marker is not None:
            continue
        try:
            version = importlib.metadata.version(wanted.name)
            if not wanted.specifier.contains(version, prereleases=True):
                unmet[str(wanted)] = f"{wanted.name} {version} is not {wanted.specifier}"
        except importlib.metadata.PackageNotFoundError:
            unmet[str(wanted)] = f"{wanted.name} is not installed"
    if unmet:
        raise Failed("; ".join(unmet.values()), f"pip install {shlex.join(unmet)}")
    return ", ".join(f"{name} {version}" for name, version in json_report.versions().items())


def _import_checks() -> str:
    return importlib.import_module("autobatch.workflows.doctor.checks").__name__


def run_checks(subject: "Subject") -> Stage[list[Row]]:
    from autobatch.workflows.doctor.checks import CHECKS

    rows: list[Row] = []
    causes: dict[str, str] = {}  # the failed check behind each one that gave no result
    for name, run, needs, remedy in CHECKS:
        if cause := next((causes[need] for need in needs if need in causes), None):
            causes[name] = cause
            rows.append(Row(name, Verdict.SKIPPED, f"needs {cause}, which failed"))
            continue
        yield Waiting(f"Checking {name}")
        rows.append((yield from _row(name, partial(run, subject), remedy)))
        if rows[-1].verdict is Verdict.FAILED:
            causes[name] = name
    subject.facts["notices"] = list(dict.fromkeys(notice.text for notice in subject.notices))
    return rows


def _row(name: str, run: Callable[[], str | Stage[str]], remedy: str) -> Stage[Row]:
    start = time.perf_counter()
    try:
        result = run()
        row = Row(name, Verdict.PASSED, result if isinstance(result, str) else (yield from result))
    except Skipped as reason:
        row = Row(name, Verdict.SKIPPED, str(reason))
    except Failed as failure:
        row = Row(name, Verdict.FAILED, str(failure), failure.remedy or remedy)
    except RelaxError as error:
        row = Row(name, Verdict.FAILED, *_cause_and_remedy(str(error), remedy))
    except (Exception, SystemExit) as error:
        row = Row(name, Verdict.FAILED, one_line(error), remedy, traceback=traceback.format_exc())
    row.seconds = round(time.perf_counter() - start, 2)
    return row


def _cause_and_remedy(message: str, usual: str) -> tuple[str, str]:
    """Our messages give their remedy last, after any other library's words in brackets."""
    start = message.rfind(")") + 1
    for separator in (". ", "; ", " extra: "):
        if (cut := message.find(separator, start)) >= 0:
            return message[: cut + len(separator) - 2], message[cut + len(separator) :]
    return message, usual
