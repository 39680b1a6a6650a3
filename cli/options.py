"""The options that commands share, each defined once: the settings, then files and workers."""

from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from autobatch.core import validators
from autobatch.core.errors import SettingsError
from autobatch.core.settings import OPTIONS, Settings, flag, presets

from .command import Handler, in_place_of, paths_in, switch


def _optional(kind: Any, text: str, metavar: str, *names: str, **more: Any) -> Any:
    return Annotated[kind | None, typer.Option(*names, help=text, metavar=metavar, **more)]


def _with_default(text: str, usual: object) -> str:
    return f"{text} [dim]\\[default: {usual}][/]"


def _model_names() -> list[str]:
    from autobatch.potentials.models import ALIASES, MODELS

    return [*ALIASES, *MODELS]


def _solvent_names() -> list[str]:
    from autobatch.potentials.solvents import SOLVENTS

    return list(SOLVENTS)


_COMPLETIONS = {"model": _model_names, "solvent": _solvent_names}


def _option_for(setting: Field[Any]) -> Any:
    """An option that is not given is None, so that a --config file can fill it."""
    option, name, kind = OPTIONS[setting.name], flag(setting.name), setting.type
    usual = setting.default if option.metavar and setting.default != () else None
    usual = option.usual or (f"{usual:g}" if isinstance(usual, float) else usual)
    if kind == bool | None:
        name += f"/--no-{name.removeprefix('--')}"
    elif get_origin(kind) is tuple:
        kind = list[str]
    elif option.validator is validators.size:
        kind = str
    return _optional(
        kind,
        option.help if usual is None else _with_default(option.help, usual),
        option.metavar,
        name,
        rich_help_panel=option.panel,
        autocompletion=_COMPLETIONS.get(setting.name),
    )


SETTINGS = {setting.name: _option_for(setting) for setting in fields(Settings)}
SETTINGS["config"] = _optional(
    str,
    f"A TOML file or a preset ({', '.join(presets())}); flags win.",
    "NAME",
    autocompletion=lambda: list(presets()),
)
MODEL_OPTIONS = (
    *("model", "weights", "calculator", "d3", "solvent", "precision"),
    *("memory_limit", "device", "config"),
)


def with_options(names: Iterable[str]) -> Callable[[Handler], Handler]:
    """Give a command these shared options, and hand them to it as its one argument `settings`."""
    shared = {name: SETTINGS[name] for name in names}

    def decorate(handler: Handler) -> Handler:
        def expanded(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in shared}
            if flags["config"] and (config := Path(flags["config"])).is_file():
                for path in paths_in(arguments):
                    if path.exists() and path.samefile(config):
                        raise SettingsError(f"{path} is this job's --config; choose another name")
            handler(settings=Settings.layered(flags.pop("config"), flags), **arguments)

        return in_place_of(handler, expanded, shared, without="settings")

    return decorate


with_settings = with_options(SETTINGS)

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT",
        help="XYZ, SDF, PDB, MOL2, Gaussian, ORCA, whatever ASE reads, or folders of these.",
        show_default=False,
    ),
]
Molecules = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT",
        help="SMILES, files of them (.smi, .csv), 2D or 3D structures, or folders.",
        show_default=False,
    ),
]


def output_option(word: str) -> Any:
    text = _with_default(
        "A file, whose suffix gives the format, or a folder.", f"STEM.{word}.SUFFIX"
    )
    return typer.Option("--output", "-o", metavar="PATH", help=text)


OutputPath = Annotated[str | None, output_option("relaxed")]
ReportPath = _optional(Path, "Write the JSON report.", "FILE")
Summary = _optional(Path, "Write a CSV row for each structure.", "FILE")
Select = _optional(str, "Only these rows of a database, such as 'N>0,natoms<50'.", "QUERY")
Overwrite = Annotated[bool, switch("--overwrite", "Replace files that are in the way.")]

_SCALING = "Scaling out"
Devices = _optional(
    str, "A worker on each: all, or cuda:0,cuda:1.", "LIST", rich_help_panel=_SCALING
)
Workers = _optional(int, "That many workers on the CPU's cores.", "N", rich_help_panel=_SCALING)
SchedulerAddress = _optional(
    str, "Join a running Dask cluster.", "ADDRESS", rich_help_panel=_SCALING
)
ShardOf = _optional(str, "Relax share I of N, for `relax merge`.", "I/N", rich_help_panel=_SCALING)
