"""The outcome of each change of an apply, and their combined result."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import ServiceError
from uip_evalsync.model.plans import Change, Plan


class Status(StrEnum):
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class Outcome(NamedTuple):
    change: Change
    status: Status
    id: str | None = None
    """The id of the live object, including one that was just created."""
    reason: str = ""
    hint: str = ""
    held_back: bool = False
    """The change was skipped to preserve an edit made on the service."""


@dataclass(frozen=True)
class Result:
    plan: Plan
    outcomes: tuple[Outcome, ...]
    """One for each of `plan.changes`, in the same order."""
    backups: tuple[Path, ...] = ()
    problems: tuple[str, ...] = ()
    """The discrepancies found by reading the objects back."""
    warnings: tuple[str, ...] = ()
    halted_by: ServiceError | None = None
    interrupted: bool = False

    @property
    def summary(self) -> dict[str, int]:
        status_counts = Counter(outcome.status for outcome in self.outcomes)
        return {status.value: status_counts[status] for status in Status}

    @property
    def ok(self) -> bool:
        is_complete = all(outcome.status is Status.DONE for outcome in self.outcomes)
        return is_complete and not self.problems and not self.interrupted
