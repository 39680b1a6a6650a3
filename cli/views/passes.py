"""The tables of time and memory: by pass, and by worker."""

from collections.abc import Iterator, Mapping
from typing import Any

from autobatch.core.errors import plural

from .terminal import duration, figures, show_table, size, stderr, texts, wrapped

type Report = Mapping[str, Any]

MAX_SCALER_PASSES = 50
"""Shown one by one. The JSON report has them all."""


def show_passes(report: Report, with_probes: bool = False) -> None:
    rows = (row for each in report["passes"] for row in _rows(each, report, with_probes))
    names, times, peaks, added, remarks = map(list, zip(*rows, strict=True))
    measured = figures("Time", times), figures("Peak", peaks), figures("Added", added)
    show_table([texts("Pass", names), *measured, wrapped("", remarks)], stderr)


def _rows(each: Report, report: Report, with_probes: bool) -> Iterator[list[str]]:
    name, parts = each["name"], each["parts"]
    yield _measured(name, each, _remark(each, report))
    if name == "scale" and len(parts) > 1:
        yield from (_measured(f"  {part['name']}", part) for part in parts[:MAX_SCALER_PASSES])
        if len(parts) > MAX_SCALER_PASSES:
            yield [f"  {len(parts) - MAX_SCALER_PASSES:,} more", "", "", "", "see --report"]
    elif name == "probe" and with_probes:
        for probe in report["probes"]:
            start = f"{probe['kind']}, {probe['start']}: {probe['stopped_by']}"
            yield ["", "", "", "", start]
            for batch in probe["rungs"]:
                remark = f"{batch['scaler']:,.0f}" + ("" if batch["fits"] else ", failed")
                yield _measured(f"  × {batch['structures']:,}", batch, remark)
    elif name == "relax" and parts:
        own = [part for part in parts if part["name"] not in ("read", "scale", "probe")]
        own.sort(key=lambda part: -part["seconds"])
        shares = (f"{part['seconds'] / each['seconds']:.0%} {part['name']}" for part in own)
        yield ["", "", "", "", ", ".join(shares).replace("d3", "D3")]


def _measured(name: str, span: Report, remark: str = "") -> list[str]:
    peak, added = size(span["peak_bytes"]), size(span["added_bytes"])
    return [name, duration(span["seconds"]), peak, added, remark]


def _remark(each: Report, report: Report) -> str:
    scalers = report["scalers"]
    host = " (host memory)" if each["memory"] == "cpu" != report["device"] else ""
    match each["name"]:
        case "read":
            return plural(report["atoms"], "atom") + host
        case "scale":
            return f"{scalers['total']:,.0f} {scalers['name']}, {plural(scalers['passes'], 'pass')}"
        case "load":
            return str(report["model"])
        case "probe" if report["probes"]:
            reserved = size(report["probes"][-1]["reserved_bytes_after"])
            return f"budget {_budgets(report)}, {reserved} reserved after"
        case "probe" if report["budgets"]:
            origin = "remembered" if report.get("remembered") else "not probed"
            return f"budget {_budgets(report)}, {origin}"
        case "probe":
            return "not needed"
        case "relax" if "workers" in report:
            return plural(len(report["workers"]), "worker")
        case "relax":
            code = f"{report['code']} code" if report["code"] in ("fast", "stock") else ""
            shrunk = f"shrank {report['out_of_memory']}×" if report["out_of_memory"] else ""
            return ", ".join(filter(None, [report["device"], report["precision"], code, shrunk]))
    return host.strip()


def show_workers(rows: list[Report]) -> None:
    columns = [
        texts("Worker", [row["name"] for row in rows]),
        wrapped("Device", [f"{row['host']} {row['device']}" for row in rows]),
        figures("Structures", [f"{row['structures']:,}" for row in rows]),
        figures("Busy", [duration(row["seconds"]) for row in rows]),
        figures("Peak", [size(row["passes"][-1]["peak_bytes"]) for row in rows]),
        figures("Budget", [_budgets(row) for row in rows]),
    ]
    show_table(columns, stderr)


def _budgets(report: Report) -> str:
    return " / ".join(f"{limit:,.0f}" for limit in report["budgets"].values())
