"""A row of the doctor's table, and the ways in which a check ends. Imports no torch."""

from dataclasses import dataclass
from enum import StrEnum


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
    """Without a remedy of its own it gets the check's usual one."""

    def __init__(self, finding: str, remedy: str | None = None) -> None:
        super().__init__(finding)
        self.remedy = remedy


class Skipped(Exception):
    """The check means nothing here, for the reason given."""


def verify(holds: bool, finding: str, remedy: str | None = None) -> str:
    if not holds:
        raise Failed(finding, remedy)
    return finding
