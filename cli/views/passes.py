"""The tables of time and memory: by pass, and by worker."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from autobatch.core.errors import plural

from .terminal import duration, new_table, size

type Report = Mapping[str, Any]

MAX_SCALER_PASSES = 50
"""Shown one by one. The JSON report has them all."""


def passes_table(report: Report, with_probes: bool = False) -> Table:
    table = new_table("Pass", "Time", "Peak", "Added", "")
    for column in table.columns[1:4]:
        column.justify, column.no_wrap = "right", True
    table.columns[0].no_wrap = True
    for each in report["passes"]:
        name, parts = each["name"], each["parts"]
        table.add_row(name, *_figures(each), _remark(each, report))
        if name == "probe" and with_probes:
            _add_probes(table, report["probes"])
        elif name == "scale" and len(parts) > 1:
            for part in parts[:MAX_SCALER_PASSES]:
                table.add_row(f"  {part['name']}", *_figures(part), "", style="dim")
            if len(parts) > MAX_SCALER_PASSES:
                table.add_row(
                    f"  {len(parts) - MAX_SCALER_PASSES:,} more", *[""] * 3, "see --report"
                )
        elif name == "relax" and parts:
            own = [part for part in parts if part["name"] not in ("read", "scale", "probe")]
            table.add_row(*[""] * 4, _shares(own, each["seconds"]), style="dim")
    return table


def _shares(parts: list[Report], seconds: float) -> str:
    ordered = sorted(parts, key=lambda part: -part["seconds"])
    shares = (f"{part['seconds'] / seconds:.0%} {part['name']}" for part in ordered)
    return ", ".join(shares).replace("d3", "D3")


def _add_probes(table: Table, probes: list[Report]) -> None:
    for probe in probes:
        table.add_row(f"  {probe['start']}", *[""] * 3, probe["kind"])
        for batch in probe["rungs"]:
            remark = f"{batch['scaler']:,.0f}" + ("" if batch["fits"] else ", failed")
            table.add_row(f"    × {batch['structures']:,}", *_figures(batch), remark, style="dim")
        reserved, free = size(probe["reserved_bytes_after"]), size(probe["free_bytes_after"])
        table.add_row("    stopped", *[""] * 3, str(probe["stopped_by"]), style="dim")
        table.add_row("    released", *[""] * 3, f"{reserved} reserved, {free} free", style="dim")


def _figures(measured: Report) -> list[str]:
    peak, added = size(measured["peak_bytes"]), size(measured["added_bytes"])
    return [duration(measured["seconds"]), peak, added]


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
        case "probe" if report["budgets"]:
            limits = " / ".join(f"{limit:,.0f}" for limit in report["budgets"].values())
            return f"budget {limits}, {_origin(report)}"
        case "probe":
            return "not needed"
        case "relax" if "workers" in report:
            return plural(len(report["workers"]), "worker")
        case "relax":
            code = f"{report['code']} code" if report["code"] in ("fast", "stock") else ""
            shrunk = f"shrank {report['out_of_memory']}×" if report["out_of_memory"] else ""
            return ", ".join(filter(None, [report["device"], report["precision"], code, shrunk]))
    return host.strip()


def _origin(report: Report) -> str:
    """Say where the budgets came from, or what a probe still held after releasing the cache."""
    if kinds := report.get("remembered"):
        return "remembered" if len(kinds) == len(report["budgets"]) else f"{kinds[0]} remembered"
    if report["probes"]:
        return f"{size(report['probes'][-1]['reserved_bytes_after'])} reserved after"
    return "not probed"


def workers_table(rows: list[Report]) -> Table:
    table = new_table("Worker", "Device", "Structures", "Chunks", "Busy", "Peak", "Budget")
    for column in table.columns[2:]:
        column.justify, column.no_wrap = "right", True
    elsewhere = len({row["host"] for row in rows}) > 1
    for row in rows:
        table.add_row(
            row["name"],
            f"{row['host']} {row['device']}" if elsewhere else row["device"],
            f"{row['structures']:,}",
            f"{row['chunks']:,}",
            duration(row["seconds"]),
            size(row["passes"][-1]["peak_bytes"]),
            " / ".join(f"{limit:,.0f}" for limit in row["budgets"].values()),
        )
    return table
