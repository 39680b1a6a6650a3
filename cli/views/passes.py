"""The tables of time and memory: by pass, and by worker."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table
from rich.text import Text

from autobatch.core.errors import plural

from .terminal import duration, new_table, size

type Report = Mapping[str, Any]

MOST_PARTS = 50
"""Scaler passes shown one by one; the JSON report has them all."""

_LABELS = {"d3": "D3"}


def passes_table(report: Report) -> Table:
    table = new_table("Pass", "Time", "Peak", "Added", "")
    for column in table.columns[1:4]:
        column.justify, column.no_wrap = "right", True
    table.columns[0].no_wrap = True
    for each in report["passes"]:
        name, parts = each["name"], each["parts"]
        table.add_row(Text(name, "bold"), *_figures(each), _remark(each, report))
        if name == "probe" and "workers" not in report:
            _add_probes(table, report["probes"])
        elif name == "relax" or len(parts) > 1:
            for part in sorted(parts[:MOST_PARTS], key=_in_order):
                share = f"{part['seconds'] / each['seconds']:.0%}" if name == "relax" else ""
                table.add_row(
                    f"  {_LABELS.get(part['name'], part['name'])}", *_figures(part), share
                )
            if len(parts) > MOST_PARTS:
                table.add_row(f"  {len(parts) - MOST_PARTS:,} more", "", "", "", "see --report")
    return table


def _in_order(part: Report) -> int:
    order = ("neighbours", "model", "d3", "solvent", "optimiser", "changes", "journal", "write")
    return order.index(part["name"]) if part["name"] in order else 0


def _add_probes(table: Table, probes: list[Report]) -> None:
    for probe in probes:
        table.add_row(f"  {probe['start']}", "", "", "", f"{probe['kind']}, index {probe['index']}")
        for rung in probe["rungs"]:
            remark = f"{rung['scaler']:,.0f}" + ("" if rung["fits"] else ", failed")
            table.add_row(f"    × {rung['structures']:,}", *_figures(rung), remark, style="dim")
        reserved, free = size(probe["reserved_bytes_after"]), size(probe["free_bytes_after"])
        table.add_row("    stopped", "", "", "", str(probe["stopped_by"]), style="dim")
        table.add_row("    released", "", "", "", f"{reserved} reserved, {free} free", style="dim")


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
            return f"budget {limits}{_origin(report)}"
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
    """Of the budgets, where no ladder in the table shows it."""
    if not (kinds := report.get("remembered")):
        return "" if report["probes"] else ", not probed"
    return ", remembered" + ("" if len(kinds) == len(report["budgets"]) else f" for {kinds[0]}")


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
