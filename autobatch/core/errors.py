"""The errors a user can mend. Anything else that escapes the library is a bug."""

from collections.abc import Sequence


class RelaxError(Exception):
    """A setting, input, model or output that cannot be used; the message names cause and remedy."""


class SettingsError(RelaxError, ValueError):
    """An unknown setting, or a value it cannot take."""


class InputError(RelaxError):
    """An input that cannot be read."""


class ModelError(RelaxError):
    """A potential that cannot be loaded, or that has stopped working for every structure."""


class NoStressError(ModelError):
    """The potential has no stress. That stops the job, since no structure is at fault."""

    def __init__(self, name: str, remedy: str) -> None:
        super().__init__(
            f"{name} gives no stress, which --relax-cell needs; {remedy}, or leave out --relax-cell"
        )


class OutputError(RelaxError):
    """An output or journal that cannot be written, or must not be replaced."""


class WouldReplace(OutputError):
    """A file that only `--overwrite` may replace."""

    def __str__(self) -> str:
        return f"{self.args[0]}; replace it with --overwrite, or choose another name"


def one_line(error: BaseException) -> str:
    """Shorten another library's exception for a message or a record."""
    text = " ".join(str(error).split())
    text = text if len(text) <= 200 else text[:200] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def some(items: Sequence[object], shown: int = 3) -> str:
    more = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + more


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def ordinal(number: int) -> str:
    """Write a number as `1st`, `12th` or `1,203rd`."""
    endings = {} if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number:,}{endings.get(number % 10, 'th')}"
