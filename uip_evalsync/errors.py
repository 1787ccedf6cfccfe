"""The exception hierarchy, and problems that carry a source location and a hint."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from uip_evalsync.text.redaction import mask_text
from uip_evalsync.text.wording import format_count


class Location(NamedTuple):
    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class CellLocation(Location):
    """A location in a table, where `line` is the row. It still unpacks to three values."""

    sheet = ""

    @classmethod
    def from_cell(cls, file: str, row: int, column: int, sheet: str) -> Self:
        location = cls(file, row, column)
        location.sheet = sheet
        return location

    def __str__(self) -> str:
        return super().__str__() + (f" (sheet {self.sheet!r})" if self.sheet else "")


class Problem(NamedTuple):
    """An error in a file or, if it has a lint `code`, a warning."""

    place: Location
    message: str
    hint: str = ""
    code: str = ""

    def __str__(self) -> str:
        level = f"warning[{self.code}]" if self.code else "error"
        return f"{self.place}: {level}: {self.message}"


class DoctorHint(str):
    """A hint that suggests `evalsync doctor`. That command replaces it with its own hint."""


class EvalsyncError(Exception):
    """Base class of expected failures: `message` is the cause, and `hint` the next step."""

    def __init__(self, message: str, hint: str = "", details: Iterable[str] = ()) -> None:
        self.message = mask_text(message)
        self.hint = type(hint)(mask_text(hint))
        self.details = tuple(map(mask_text, details))
        super().__init__(self.message)

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.message, *self.details, self.hint)))


class ManifestError(EvalsyncError):
    """Input files are invalid. `problems` lists every error, sorted by location."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(sorted(set(problems)))
        message = f"found {format_count(len(self.problems), 'problem')}"
        super().__init__(message, details=map(str, self.problems))


class Refused(EvalsyncError):
    """A guard stopped the run before its first write."""


class RunInterruptedError(EvalsyncError):
    """The stop event was set, by a signal or by the caller."""


class ServiceError(EvalsyncError):
    """A request failed. Only a TransientError is retried."""


class NotFoundError(ServiceError):
    """The service has no such object or route."""


class AccessDeniedError(ServiceError):
    """The credentials are valid, but lack access to the process or its Orchestrator folder."""


class SignInError(ServiceError):
    """The credentials are missing or invalid, so no request can succeed."""


class TransientError(ServiceError):
    """A retry may succeed. If `is_uncertain`, the failed request may have taken effect."""

    def __init__(
        self,
        message: str,
        hint: str = "",
        *,
        is_uncertain: bool = True,
        is_throttled: bool = False,
        is_overloaded: bool = False,
        retry_after: float = 0.0,
    ) -> None:
        super().__init__(message, hint)
        self.is_uncertain = is_uncertain
        self.is_throttled = is_throttled
        self.is_overloaded = is_overloaded
        """True for a 503 or a timeout, where lower concurrency may help."""
        self.retry_after = retry_after
