"""The history of each set, accumulated newest run first so that no older run stays in memory."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple

import msgspec

from uip_evalsync.model.objects import parse_time
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.run_file import serialize_run
from uip_evalsync.runs.scores import SetResult
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import Json, is_json_equal

RECENT_RUN_COUNT = 30
# Two transitions between passing and failing are an ordinary regression and its fix.
_MIN_FLAKY_TRANSITIONS = 3


class TestSummary(msgspec.Struct, rename="camel", gc=False):
    """A case, or an evaluator, which has only the first two fields."""

    name: str
    fingerprint: str
    """Empty if unknown."""
    inputs: Json = None
    expected: dict[str, Json] = {}
    has_failed: bool = msgspec.field(default=False, name="failed")
    is_flaky: bool = msgspec.field(default=False, name="flaky")
    known_failure: str = ""

    def is_same_test(self, other_test: TestSummary) -> bool:
        """Return whether `other_test` is the same test, ignoring evaluators that only one has."""
        names = self.expected.keys() & other_test.expected.keys()
        return (
            len({self.fingerprint, other_test.fingerprint} - {""}) <= 1
            and bool(self.known_failure) == bool(other_test.known_failure)
            and is_json_equal(self.inputs, other_test.inputs)
            and all(is_json_equal(self.expected[name], other_test.expected[name]) for name in names)
        )


class SetSummary(msgspec.Struct, rename="camel"):
    name: str
    process: str
    environment: str | None
    error: str | None
    is_partial: bool = msgspec.field(name="partial")
    score: float | None
    scores: dict[str, float]
    is_below_min_score: bool = msgspec.field(name="belowMinScore")
    evaluators: list[TestSummary]
    excluded_evaluators: list[str]
    cases: list[TestSummary]


class RunHeader(msgspec.Struct, rename="camel"):
    kind: Literal["run"]
    format_version: Literal[2]
    started_at: str | None


class RunSummary(RunHeader, rename="camel"):
    """The part of a run's JSON that a history needs, with the scores as they were stored.

    Skipping the trials, and deriving no score, makes a file about ten times faster to read.
    """

    engine: str
    location: str
    commit: str | None
    is_interrupted: bool = msgspec.field(name="interrupted")
    sets: list[SetSummary]
    is_uncommitted: bool = msgspec.field(default=False, name="uncommitted")


def summarize_run(run: Run) -> RunSummary:
    return msgspec.convert(serialize_run(run), RunSummary)


class RunPoint(NamedTuple):
    """One run of a whole set."""

    started_at: datetime | None
    source: str
    """The file that has the run, or its id on the service."""
    commit: str | None
    is_uncommitted: bool
    score: float | None
    scores: Mapping[str, float]
    case_count: int
    failed_count: int
    is_below_min_score: bool
    error: str
    changes: tuple[str, ...] = ()
    """How its tests differ from those of the run before it."""


@dataclass
class CaseHistory:
    """The results of one case over the runs of its set."""

    recent_failures: list[bool] = field(default_factory=list)
    """Whether it failed, newest first, in each of its last `RECENT_RUN_COUNT` runs."""
    failing_since: RunPoint | None = None
    failing_run_count: int = 0
    """The number of consecutive runs, ending with the latest, in which it failed."""
    has_passed: bool = False
    has_flaky_trials: bool = False
    fails_in_later_run: bool | None = None
    """Its result in the newest partial run after the latest, or None if there is no such run."""

    @property
    def is_flaky(self) -> bool:
        result_pairs = pairwise(self.recent_failures)
        transition_count = sum(
            newer_result != older_result for newer_result, older_result in result_pairs
        )
        return self.has_flaky_trials or transition_count >= _MIN_FLAKY_TRANSITIONS

    def add_older_result(self, case: TestSummary, point: RunPoint) -> None:
        """Add the result of `case` in the run `point`, which precedes all runs added so far."""
        if len(self.recent_failures) < RECENT_RUN_COUNT:
            self.recent_failures.append(case.has_failed)
            self.has_flaky_trials |= case.is_flaky
        if not case.has_failed:
            self.has_passed = True
        elif not self.has_passed:
            self.failing_since = point
            self.failing_run_count += 1


@dataclass
class SetHistory:
    """The runs of one set, for one process, environment and tenant."""

    name: str
    process: str
    environment: str | None
    tenant: str
    """Empty for runs of the agent's code."""
    latest_result: SetResult | None = None
    """Its newest finished run that has each of its cases."""
    runs: list[RunPoint] = field(default_factory=list)
    """Oldest first. Partial runs are only counted."""
    partial_run_count: int = 0
    cases: dict[str, CaseHistory] = field(default_factory=dict)
    """By name, for the cases of `latest_result` and of later partial runs."""
    _oldest_summary: SetSummary | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        result = self.latest_result
        return not (result and (result.has_errors or result.is_below_min_score))

    def add_older_run(
        self, run: RunSummary, index: int, source: str, load_run: Callable[[], Run]
    ) -> None:
        """Add the set at `index` of `run`. `load_run` is called only if that is the latest run."""
        summary = run.sets[index]
        if summary.is_partial or summary.excluded_evaluators or run.is_interrupted:
            self.partial_run_count += 1
            if self.latest_result is None and summary.score is not None:
                for case in summary.cases:
                    history = CaseHistory(fails_in_later_run=case.has_failed)
                    self.cases.setdefault(case.name, history)
            return
        if self.latest_result is None:
            self.latest_result = load_run().sets[index]
            self.cases = {case.name: CaseHistory() for case in summary.cases} | self.cases
        if successor := self._oldest_summary:
            changes = list(_describe_changes("case", summary.cases, successor.cases))
            # A run without results may not show its evaluators.
            if summary.evaluators and successor.evaluators:
                changes += _describe_changes("evaluator", summary.evaluators, successor.evaluators)
            self.runs[0] = self.runs[0]._replace(changes=tuple(changes))
        point = RunPoint(
            started_at=parse_time(run.started_at),
            source=source,
            commit=run.commit,
            is_uncommitted=run.is_uncommitted,
            score=summary.score,
            scores=summary.scores,
            case_count=len(summary.cases),
            failed_count=sum([case.has_failed for case in summary.cases]),
            is_below_min_score=summary.is_below_min_score,
            error=summary.error or "",
        )
        self.runs.insert(0, point)
        self._oldest_summary = summary
        if summary.score is None and summary.error:
            return  # the run itself failed, so no case has a result
        for case in summary.cases:
            if not case.known_failure and case.name in self.cases:
                self.cases[case.name].add_older_result(case, point)


@dataclass
class History:
    """The score history of each set, and the warnings from reading the runs."""

    sets: list[SetHistory] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _sets_by_key: dict[Hashable, list[SetHistory]] = field(default_factory=dict, repr=False)

    @property
    def latest_results(self) -> list[SetResult]:
        return [history.latest_result for history in self.sets if history.latest_result]

    @property
    def has_errors(self) -> bool:
        return any(result.has_errors for result in self.latest_results)

    @property
    def is_below_min_score(self) -> bool:
        return any(result.is_below_min_score for result in self.latest_results)

    @property
    def ok(self) -> bool:
        return all(history.ok for history in self.sets)

    def get_set(self, name: str, process: str, environment: str | None, tenant: str) -> SetHistory:
        """Get or create the history of the set `name`. An `environment` of None matches any."""
        candidates = self._sets_by_key.setdefault((name, process, tenant), [])
        for history in candidates:
            if environment in (None, history.environment):
                return history
        candidates.append(SetHistory(name, process, environment, tenant))
        self.sets.append(candidates[-1])
        return candidates[-1]


def get_tenant(run: Run | RunSummary) -> str:
    """Return the tenant that executed `run`, or "" for a run of the agent's code."""
    return "" if run.engine == "sdk" else run.location


def _describe_changes(
    noun: str, old_tests: list[TestSummary], new_tests: list[TestSummary]
) -> Iterator[str]:
    """Yield phrases such as "2 cases added" for the differences of `new_tests` from `old_tests`."""
    removed_tests = {test.name: test for test in old_tests}
    changed_count = added_count = 0
    for test in new_tests:
        if (old_test := removed_tests.pop(test.name, None)) is None:
            added_count += 1
        elif old_test != test and not old_test.is_same_test(test):
            changed_count += 1
    counts = {"changed": changed_count, "added": added_count, "removed": len(removed_tests)}
    return (f"{format_count(count, noun)} {verb}" for verb, count in counts.items() if count)
