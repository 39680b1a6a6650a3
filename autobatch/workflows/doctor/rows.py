"""A row of the doctor's table, and the ways in which a check ends. Imports no torch."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from autobatch.core.errors import RelaxError, one_line


@dataclass
class CheckRow:
    check: str
    verdict: str
    finding: str
    remedy: str | None = None
    seconds: float = 0.0
    traceback: str | None = None


class Failed(Exception):
    """It takes the finding, and a remedy if that is not the check's usual one."""


class Skipped(Exception):
    """The check means nothing here, for the reason given."""


def row_of(name: str, check: Callable[[], str], remedy: str) -> CheckRow:
    """Run a check, so that whatever goes wrong becomes its row."""
    start = time.perf_counter()
    try:
        row = CheckRow(name, "passed", check())
    except Skipped as reason:
        row = CheckRow(name, "skipped", str(reason))
    except (Failed, RelaxError) as failure:
        finding, *own_remedy = failure.args
        row = CheckRow(name, "failed", finding, own_remedy[0] if own_remedy else remedy)
    except (Exception, SystemExit) as error:
        row = CheckRow(name, "failed", one_line(error), remedy, traceback=traceback.format_exc())
    row.seconds = round(time.perf_counter() - start, 2)
    return row
