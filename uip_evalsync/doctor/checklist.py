"""Reports the result of each check as soon as it is known."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from uip_evalsync.errors import DoctorHint, EvalsyncError, ManifestError, RunInterruptedError

BUG_REPORT_HINT = "please send this output in a bug report"


class CheckResult(NamedTuple):
    verdict: Literal["ok", "FAIL", "note", "skip"]
    check: str
    text: str
    fix: str = ""
    details: tuple[str, ...] = ()


class Checklist:
    def __init__(self, on_result: Callable[[CheckResult], None]) -> None:
        self._on_result = on_result
        self._last_fix = ""
        self.failure_count = 0
        self.default_fix = BUG_REPORT_HINT
        """The fix for an error that has no hint, or whose hint is to run the doctor."""

    def run_check[*Arguments](
        self, name: str, check: Callable[[*Arguments], str], *arguments: *Arguments
    ) -> bool:
        """Report the text or the error of `check(*arguments)`, and return whether it passed."""
        try:
            text = check(*arguments)
        except EvalsyncError as error:
            self.add_failure(name, error)
            return False
        self.add_pass(name, text)
        return True

    def add_pass(self, name: str, text: str) -> None:
        self._on_result(CheckResult("ok", name, text))

    def add_note(self, name: str, text: str) -> None:
        self._on_result(CheckResult("note", name, text))

    def add_skip(self, name: str, text: str) -> None:
        self._on_result(CheckResult("skip", name, text))

    def add_failure(self, name: str, error: EvalsyncError) -> None:
        """Report `error` as the result of the check `name`. Re-raise it if it is an interrupt."""
        if isinstance(error, RunInterruptedError):
            raise error
        if isinstance(error, ManifestError):
            problem = error.problems[0]
            error = EvalsyncError(f"{problem.place}: {problem.message}", problem.hint)
        has_fix = error.hint and not isinstance(error.hint, DoctorHint)
        fix = error.hint if has_fix else self.default_fix
        displayed_fix = "as above" if fix == self._last_fix else fix
        self._on_result(CheckResult("FAIL", name, error.message, displayed_fix, error.details))
        self._last_fix = fix
        self.failure_count += 1
