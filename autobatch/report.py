"""The report of a run or a plan, as the plain data that `--report` writes."""

import importlib.metadata
import json
import platform
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autobatch.io.atomic import replacing
from autobatch.provenance import FORMAT, Provenance
from autobatch.results import Status
from autobatch.settings import Settings

if TYPE_CHECKING:
    from autobatch.job import Job
    from autobatch.meter import Pass

_PACKAGES = ("relax", "torch", "ase", "orb-models", "nvalchemi-toolkit-ops", "sevenn", "tblite")


def outline(source: Path, model: str, settings: Settings) -> dict[str, Any]:
    """Every key of a report, as it stands before any work."""
    values = {k: str(v) if isinstance(v, Path) else v for k, v in asdict(settings).items()}
    return {
        "format": FORMAT,
        "inputs": [str(source)],
        "model": model,
        "counts": counted(Counter()),
        "evaluations": 0,
        "scalers": {"name": settings.scales_with.value, "total": 0, "passes": 0},
        "passes": [],
        "probes": [],
        "settings": values | {"model": None if settings.calculator else settings.model},
        "versions": _versions(),
    }


def counted(counts: Counter[Status]) -> dict[str, int]:
    return {status.value: counts[status] for status in Status}


def totals(job: Provenance, counts: Counter[Status], evaluations: int) -> dict[str, Any]:
    return {
        "job": str(job),
        "counts": counted(counts),
        "structures": counts.total(),
        "evaluations": evaluations,
    }


def measured(job: "Job") -> dict[str, Any]:
    """What a job has found out and how long that took."""
    survey, total = job.survey, job.survey.scaler_total
    return {
        "device": str(job.device),
        "code": job.loaded and job.loaded.code,
        "compiled": getattr(job.loaded and job.loaded.network, "compiled", False),
        "precision": job.loaded.precision.value if job.loaded and job.model.batched else None,
        "atoms": survey.atoms,
        "scalers": {
            "name": job.settings.scales_with.value,
            "total": int(total) if total.is_integer() else total,
            "passes": survey.passes,
        },
        "budgets": {survey.kinds[key].name: limit for key, limit in job.budget.limits.items()},
        "out_of_memory": job.budget.shrinks,
        "passes": [_described(each) for each in job.passes],
        "probes": [asdict(probe) for probe in job.probes],
    }


def _described(measurement: "Pass") -> dict[str, Any]:
    return vars(measurement) | {"parts": [_described(p) for p in measurement.parts.values()]}


def describes(path: Path, job: str) -> bool:
    """Whether `path` already holds the report of that job."""
    try:
        return bool(json.loads(path.read_text(encoding="utf-8"))["job"] == job)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write_report(path: Path, report: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
