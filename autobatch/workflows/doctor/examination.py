"""The doctor's report. Importing torch is one of its checks, so this module does without."""

import importlib.metadata
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from autobatch.core.events import Done, Event, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.io.files.atomic import check_destination
from autobatch.potentials.entry import Model
from autobatch.potentials.models import choose_model
from autobatch.potentials.weights import calculator_source
from autobatch.reports import json_report
from autobatch.workflows.doctor.rows import Failed, Row, row_of

_OF_THE_MODEL = ("model", "weights", "calculator", "d3", "solvent", "precision", "fmax")
_SETTINGS = (*_OF_THE_MODEL, "device", "memory_limit", "scales_with")
"""A config's other settings, such as frozen atoms, are about its own structures."""


def examine(
    settings: Settings, path: Path | None = None, overwrite: bool = False
) -> Iterator[Event]:
    """Run the checks, and end with the report, which goes to `path` too."""
    settings = Settings(**{name: getattr(settings, name) for name in _SETTINGS})
    model = choose_model(settings)
    if path is not None:
        others = [settings.weights, calculator_source(settings.calculator)]
        check_destination(path, others, overwrite, json_report.is_report)
    rows, facts = yield from _rows(model, settings)
    counts = Counter(row.verdict for row in rows)
    outline = json_report.outline([], model.label, settings)
    whole = {key: outline[key] for key in ("format", "model", "settings", "versions")} | facts
    whole["counts"] = {verdict: counts[verdict] for verdict in ("passed", "failed", "skipped")}
    whole["checks"] = [asdict(row) for row in rows]
    if path is not None:
        json_report.write_report(path, whole)
    yield Done(whole)


def _rows(model: Model, settings: Settings) -> Stage[tuple[list[Row], dict[str, Any]]]:
    first = row_of("versions", _versions, "reinstall relax")
    yield Waiting("Starting torch")
    checks = "autobatch.workflows.doctor.checks"
    started = row_of(
        "torch", lambda: importlib.import_module(checks).__name__, "reinstall torch, and then relax"
    )
    if started.verdict == "failed":
        return [first, started, Row("all others", "skipped", "torch failed")], {}
    from autobatch.workflows.doctor.checks import Subject, run_checks

    subject = Subject(model, settings)
    return [first, *(yield from run_checks(subject))], subject.facts


def _versions() -> str:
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
