"""A row of the doctor's table, and the ways in which a check ends. Imports no torch."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from autobatch.core.errors import RelaxError, one_line
from autobatch.core.events import Stage


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass
class Row:
    check: str
    verdict: Verdict
    finding: str
    """What was seen, or why the check was skipped."""
    remedy: str | None = None
    seconds: float = 0.0
    traceback: str | None = None
    """Where an exception that the check did not expect was raised."""


class Failed(Exception):
    """A check has failed. Without a remedy of its own it gets the check's usual one."""

    def __init__(self, finding: str, remedy: str | None = None) -> None:
        super().__init__(finding)
        self.remedy = remedy


class Skipped(Exception):
    """The check means nothing here, for the reason given."""


def verify(holds: bool, finding: str, remedy: str | None = None) -> str:
    if not holds:
        raise Failed(finding, remedy)
    return finding


def row_of(name: str, run: Callable[[], str | Stage[str]], remedy: str) -> Stage[Row]:
    """Run a check, so that whatever goes wrong becomes its row."""
    start = time.perf_counter()
    try:
        result = run()
        row = Row(name, Verdict.PASSED, result if isinstance(result, str) else (yield from result))
    except Skipped as reason:
        row = Row(name, Verdict.SKIPPED, str(reason))
    except Failed as failure:
        row = Row(name, Verdict.FAILED, str(failure), failure.remedy or remedy)
    except RelaxError as error:
        row = Row(name, Verdict.FAILED, *_cause_and_remedy(str(error), remedy))
    except (Exception, SystemExit) as error:
        row = Row(name, Verdict.FAILED, one_line(error), remedy, traceback=traceback.format_exc())
    row.seconds = round(time.perf_counter() - start, 2)
    return row


def _cause_and_remedy(message: str, usual: str) -> tuple[str, str]:
    """Our messages give their remedy last, after any other library's words in brackets."""
    start = message.rfind(")") + 1
    for separator in (". ", "; ", " extra: "):
        if (cut := message.find(separator, start)) >= 0:
            return message[: cut + len(separator) - 2], message[cut + len(separator) :]
    return message, usual
