"""What every command has: examples, `--quiet`, a look at its paths, and readable help."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.markup import escape

from autobatch.core.errors import SettingsError
from autobatch.core.settings import Settings
from autobatch.io.formats.smiles.spelling import is_meant_as_smiles

from .views.terminal import be_quiet

type Handler = Callable[..., None]


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


def option(metavar: str, text: str, *names: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **more)


def destination(metavar: str, text: str) -> Any:
    return option(metavar, text, "--output", "-o")


def switch(name: str, text: str, *short: str, **more: Any) -> Any:
    return option("", text, name, *short, **more)


Quiet = Annotated[bool | None, switch("--quiet", "Only warnings and errors.", "-q")]


def command(
    app: typer.Typer, examples: Sequence[str], exits: str = "0 done, 2 unusable.", **parsing: bool
) -> Callable[[Handler], Handler]:
    """Register a command with what all have: examples, `--quiet`, and a look at their paths."""
    epilog = "\n".join(["Examples:", *(f"  {escape(example)}" for example in examples)])

    def decorate(handler: Handler) -> Handler:
        def checked(quiet: bool | None, **arguments: Any) -> None:
            if quiet:
                be_quiet(True)
            for path in paths_in(arguments):
                _require_usable(path)
            handler(**arguments)

        ending = f"{epilog}\n\nExit status: {exits}"
        register = app.command(epilog=ending, context_settings=parsing)
        return register(in_place_of(handler, checked, {"quiet": Quiet}))

    return decorate


def paths_in(arguments: dict[str, Any]) -> Iterator[Path]:
    for name, value in arguments.items():
        if isinstance(value, Settings):
            yield from paths_in(vars(value))
        elif isinstance(value, list):
            yield from (item for item in value if isinstance(item, Path))
        elif isinstance(value, Path) or (name == "output" and value is not None):
            yield Path(value)


def _require_usable(path: Path) -> None:
    if str(path) == "-":
        raise SettingsError("- does not stand for standard input or output here; name a file")
    if is_meant_as_smiles(str(path)):  # it may be too long for a file's name
        return
    # Any other error, such as a loop of links, would come back at every use of the path.
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()


def in_place_of(
    handler: Handler, wrapper: Handler, added: dict[str, Any], without: str = ""
) -> Handler:
    """Show Typer the handler's parameters and the `added` ones as the wrapper's."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [p for p in inspect.signature(handler).parameters.values() if p.name != without]
    parameters += [
        inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in added.items()
    ]
    functools.update_wrapper(wrapper, handler)
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
