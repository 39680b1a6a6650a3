"""The settings as options, which `run` and `plan` share, each defined once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from autobatch.settings import HEAVY, Coordinates, Precision, Scaler, Settings, presets

_USUAL = Settings()


def _option(kind: Any, panel: str, text: str, *names: str, **more: Any) -> Any:
    """Unset options are None, so that a --config file can fill them."""
    default = more.pop("usual", False)
    shown = default if default is False else str(default)
    option = typer.Option(*names, help=text, rich_help_panel=panel, show_default=shown, **more)
    return Annotated[kind | None, option]


def switch(name: str, text: str, **more: Any) -> Any:
    return typer.Option(name, help=text, metavar="", **more)


_POTENTIAL, _RELAXING, _BATCHES = "Potential", "Relaxation", "Batches"
SETTINGS = {
    "model": _option(str, _POTENTIAL, "One of `relax models`.", metavar="NAME", usual=_USUAL.model),
    "weights": _option(Path, _POTENTIAL, "A local or fine-tuned checkpoint.", metavar="FILE"),
    "calculator": _option(
        str, _POTENTIAL, "MODULE:CALLABLE that returns an ASE calculator.", metavar="SPEC"
    ),
    "d3": _option(
        bool, _POTENTIAL, "Add D3(BJ).", "--d3/--no-d3", metavar="", usual="on for PBE models"
    ),
    "solvent": _option(str, _POTENTIAL, "Implicit solvent, for gfn2-xtb.", metavar="NAME"),
    "charge": _option(int, _POTENTIAL, "For structures that state none.", metavar="N", usual=0),
    "spin": _option(int, _POTENTIAL, "Multiplicity, likewise.", metavar="N", usual="lowest"),
    "precision": _option(
        Precision, _POTENTIAL, f"Of ORB: {', '.join(Precision)}.", metavar="KIND", usual="auto"
    ),
    "fmax": _option(
        float, _RELAXING, "Largest force on a free atom, eV/Å.", metavar="F", usual=_USUAL.fmax
    ),
    "max_energy_change": _option(
        float, _RELAXING, "Also bound the last step's energy, eV.", metavar="E"
    ),
    "max_displacement": _option(float, _RELAXING, "Also bound the last step, Å.", metavar="D"),
    "max_steps": _option(
        int,
        _RELAXING,
        "Per structure; 0 only evaluates.",
        metavar="N",
        usual="250; 1000 in Cartesians",
    ),
    "coordinates": _option(
        Coordinates, _RELAXING, f"{', '.join(Coordinates)}.", metavar="KIND", usual="auto"
    ),
    "freeze": _option(
        list[str],
        _RELAXING,
        "Hold an atom (5), distance (1,2), angle or dihedral; from 1; repeatable.",
        metavar="ATOMS",
    ),
    "freeze_element": _option(
        list[str], _RELAXING, f"Hold elements (C,N), or {HEAVY}: all but H.", metavar="NAMES"
    ),
    "relax_cell": _option(
        bool, _RELAXING, "Relax the cells of crystals too.", "--relax-cell", metavar=""
    ),
    "pressure": _option(float, _RELAXING, "On those cells, GPa.", metavar="P", usual=0),
    "ensure_minimum": _option(
        bool, _RELAXING, "Find the lowest mode; leave saddles.", "--ensure-minimum", metavar=""
    ),
    "trajectory": _option(Path, _RELAXING, "Write each structure's path there.", metavar="DIR"),
    "scales_with": _option(
        Scaler, _BATCHES, f"{', '.join(Scaler)}.", metavar="SCALER", usual=_USUAL.scales_with
    ),
    "max_atoms_per_pass": _option(
        int, _BATCHES, "Bound on one scaler pass.", metavar="N", usual=_USUAL.max_atoms_per_pass
    ),
    "max_scaler": _option(float, _BATCHES, "The batch budget.", metavar="N", usual="probe"),
    "memory_limit": _option(
        str, _BATCHES, "For a batch, such as 8GiB.", metavar="SIZE", usual="what is free"
    ),
    "device": _option(str, _BATCHES, "auto, cpu or cuda:N.", metavar="NAME", usual=_USUAL.device),
    "config": _option(
        str,
        "Options",
        f"A TOML file or a preset ({', '.join(presets())}); flags win.",
        metavar="NAME",
    ),
}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and hand them to it as its one argument `settings`."""

    @functools.wraps(command)
    def expanded(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in SETTINGS}
        command(settings=Settings.layered(flags.pop("config"), flags), **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    shared = [
        inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in SETTINGS.items()
    ]
    expanded.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
    return expanded
