"""A run and its verdict as plain data, the same from the SDK, the service and a file."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from msgspec import Struct, field

from uip_evalsync.runs.scores import CaseResult, SetResult
from uip_evalsync.runs.settings import DEFAULT_TOLERANCE
from uip_evalsync.values import Json


class SuiteChangeKind(StrEnum):
    REMOVED_SET = "removedSet"
    REMOVED_CASE = "removedCase"
    INPUTS = "changedInputs"
    EXPECTATION = "changedExpectation"
    EVALUATOR = "changedEvaluator"
    REMOVED_EVALUATOR = "removedEvaluator"
    KNOWN_FAILURE = "newKnownFailure"
    MIN_SCORE = "loweredMinScore"


class SuiteChange(Struct, frozen=True, rename={"set_name": "set", "case_name": "case"}):
    """A difference between the current tests and those of the base or baseline."""

    kind: SuiteChangeKind
    process: str
    set_name: str
    case_name: str = ""
    evaluator: str = ""
    before: Json = None
    """The previous value. For a removed set, the names of its cases."""
    after: Json = None


class SuiteRegression(Struct, frozen=True):
    """A confirmed decrease of one evaluator's scores that is spread over many cases."""

    evaluator: str
    worse_count: int = field(name="worse")
    better_count: int = field(name="better")
    """The numbers of paired trials that differ in each direction."""
    set_name: str = field(default="", name="set")
    """Empty if it is spread over the whole run."""


class Comparison(Struct, frozen=True, rename="camel"):
    label: str
    """The value of `--base` or `--baseline`."""
    is_file: bool


class Run(Struct, frozen=True, dict=True, rename="camel"):
    """The results of one `evalsync run`, and its comparison with a base or baseline."""

    engine: str
    """`http`, `uip` or `sdk`."""
    location: str
    """The tenant, or the agents' directories."""
    sets: tuple[SetResult, ...] = ()
    started_at: datetime | None = None
    commit: str | None = None
    is_uncommitted: bool = field(default=False, name="uncommitted")
    """Whether tracked files differed from `commit`."""
    warnings: tuple[str, ...] = ()
    is_interrupted: bool = field(default=False, name="interrupted")
    comparison: Comparison | None = field(default=None, name="comparedWith")
    tolerance: float = DEFAULT_TOLERANCE
    changes: tuple[SuiteChange, ...] = field(default=(), name="changedTests")
    suite_regressions: tuple[SuiteRegression, ...] = ()

    def iter_cases(self) -> Iterator[tuple[SetResult, CaseResult]]:
        return ((eval_set, case) for eval_set in self.sets for case in eval_set.cases)

    @property
    def has_errors(self) -> bool:
        return any(eval_set.has_errors for eval_set in self.sets)

    @property
    def fails_gate(self) -> bool:
        return bool(self.suite_regressions) or any(eval_set.fails_gate for eval_set in self.sets)

    @property
    def ok(self) -> bool:
        return not (self.has_errors or self.fails_gate or self.is_interrupted)

    @property
    def has_unchecked_failures(self) -> bool:
        """Whether it is `ok` although a case failed in a set that was run only in part."""
        return self.ok and any(
            eval_set.is_case_failed(case) and not eval_set.is_complete
            for eval_set, case in self.iter_cases()
        )

    @cached_property
    def summary(self) -> dict[str, int]:
        """The counts that reports show, by their keys in the run's JSON."""
        cases = [case for _, case in self.iter_cases()]
        counted_cases = [case for case in cases if not case.known_failure]
        removed_count = sum(
            len(change.before) if change.kind is SuiteChangeKind.REMOVED_SET else 1
            for change in self.changes
            if change.kind in (SuiteChangeKind.REMOVED_SET, SuiteChangeKind.REMOVED_CASE)
        )
        return {
            "sets": len(self.sets),
            "cases": len(cases),
            "errors": sum(bool(case.error) for case in counted_cases),
            "regressions": sum(case.has_regressed for case in cases),
            "suiteRegressions": len(self.suite_regressions),
            "setsBelowMinScore": sum(eval_set.is_below_min_score for eval_set in self.sets),
            "failed": sum(eval_set.is_case_failed(case) for eval_set, case in self.iter_cases()),
            "improved": sum(case.is_improved(self.tolerance) for case in counted_cases),
            "flaky": sum(case.is_flaky(self.tolerance) for case in cases),
            "knownFailures": len(cases) - len(counted_cases),
            "new": sum(case.is_new for case in cases),
            "removed": removed_count,
            "changedTests": len(self.changes),
            "reruns": sum(trial.is_rerun for case in cases for trial in case.trials),
        }
