"""The two consoles, plain lines on them, and quantities as people read them."""

from rich.console import Console
from rich.text import Text

# Markup and emoji are off because paths and reasons come from users' files.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(text: str | Text, console: Console = stderr) -> None:
    """One line, left to the terminal to wrap so that a path can be copied and a log searched."""
    console.print(text, soft_wrap=True)


def complain(text: str) -> None:
    say(Text.assemble(("error: ", "bold red"), text))


def warn(text: str) -> None:
    say(Text.assemble(("warning: ", "bold yellow"), text))


def wrote(what: object) -> None:
    say(Text.assemble("Wrote ", (str(what), "bold")))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours < 72 else f"{hours / 24:.1f} days"


def size(count: float) -> str:
    return f"{count / 2**20:.0f} MiB" if count < 2**30 else f"{count / 2**30:.2f} GiB"


def rate(per_second: float) -> str:
    for unit, seconds in (("s", 1), ("min", 60)):
        if per_second * seconds >= 1:
            return f"{per_second * seconds:,.1f}/{unit}"
    return f"{per_second * 3600:.1f}/h"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
