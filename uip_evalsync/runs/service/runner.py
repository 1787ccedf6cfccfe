"""Starts the runs of stored sets in parallel, and polls for their results."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

from uip_evalsync.backends.base import Row
from uip_evalsync.client.session import CONSISTENCY_TIMEOUT_SECONDS, Session, wait_for_result
from uip_evalsync.errors import (
    NotFoundError,
    Refused,
    RunInterruptedError,
    ServiceError,
    TransientError,
)
from uip_evalsync.manifest.evaluator_types import CRITERIA
from uip_evalsync.runs.comparison import compare_with_baseline
from uip_evalsync.runs.execution import execute_run
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.runner import CaseIndex, TrialBatch, TrialCounts, TrialLog
from uip_evalsync.runs.scores import SetResult, Side, Trial
from uip_evalsync.runs.service import rows
from uip_evalsync.runs.service.stored_sets import RunPlan, StoredSet, plan_run
from uip_evalsync.runs.settings import RunSettings
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import group_by

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 1.0
_POLL_BACKOFF_FACTOR = 1.5
_MAX_POLL_SECONDS = 15.0


def run_stored_sets(session: Session, plan: RunPlan, settings: RunSettings, recheck: bool) -> Run:
    """Execute `plan`. Once a job may have started, each failure is in the result, with its id."""
    if recheck or session.backend.target != plan.target:
        approved_plan, plan = plan, plan_run(session, plan.request, plan.selected_sets)
        if plan.jobs > approved_plan.jobs or plan.target != approved_plan.target:
            raise Refused(f"nothing was run: it would now be {plan}", "run it again")
    run = Run(plan.target.backend, plan.target.location, warnings=plan.warnings)
    if not plan.sets:
        return run
    manifests, runner = plan.request.manifests, _ServiceRunner(session, plan, settings)
    comparison = compare_with_baseline(manifests, plan.definitions, settings.baseline)
    # No set is billed if the run of any would ignore its criteria.
    complete_sets = [stored_set for stored_set in plan.sets if stored_set.definition.is_complete]
    _call_in_parallel(session, partial(_check_criteria, session), complete_sets)
    log.info("Starting %s.", plan.describe_cost(settings))
    trial_log = TrialLog([[runner]], settings.retries, session.stop_event, session.report_progress)
    settings = replace(settings, max_reruns=plan.get_max_reruns(settings))
    return execute_run(run, manifests, trial_log, comparison, settings)


def _check_criteria(session: Session, stored_set: StoredSet) -> None:
    arguments = (stored_set.process, stored_set.row, stored_set.case_rows)
    session.call_with_retries(session.backend.check_run, *arguments, is_idempotent=False)


def _call_in_parallel[T](
    session: Session, function: Callable[[T], None], arguments: Iterable[T]
) -> None:
    """Call `function` on each of `arguments`. Wait even after a stop, so no run id is lost."""
    for task in [session.submit_task(partial(function, argument)) for argument in arguments]:
        with suppress(RunInterruptedError):
            wait_for_result(task)


class _ServiceRunner:
    """Implements `Runner` for the sets of a plan."""

    def __init__(self, session: Session, plan: RunPlan, settings: RunSettings) -> None:
        self.side = Side.CURRENT
        self.sets: Mapping[int, SetResult] = dict(enumerate(plan.definitions))
        self._session = session
        self._stored_sets = plan.sets
        self._timeout_cause = f"--timeout {settings.timeout:g} passed"
        self._deadline = session.clock.get_time() + settings.timeout * 60
        self._is_first_batch = True

    def can_rerun(self, index: CaseIndex) -> bool:
        """Return whether the case at `index` can run alone, and the timeout has not passed."""
        row = self._stored_sets[index.set_index].case_rows[index.case_index]
        has_time = self._session.clock.get_time() < self._deadline
        return has_time and self._session.backend.can_run_alone(row)

    def run_trials(self, batch: TrialBatch) -> None:
        """Start the runs of `batch`, and poll them until they end, time out or are stopped."""
        session, runs = self._session, list(self._build_runs(batch.counts))
        self._is_first_batch = False
        _call_in_parallel(session, _ServiceRun.start_jobs, runs)
        delay = _FIRST_POLL_SECONDS
        with suppress(RunInterruptedError):
            while pending_runs := [run for run in runs if run.id and run.error is None]:
                if (remaining_seconds := self._deadline - session.clock.get_time()) <= 0:
                    break
                session.sleep(min(delay, remaining_seconds))
                _call_in_parallel(session, _ServiceRun.poll_results, pending_runs)
                batch.report_progress(sum(run.finished_count for run in runs))
                delay = min(delay * _POLL_BACKOFF_FACTOR, _MAX_POLL_SECONDS)
        if not any(run.may_have_started for run in runs):
            failures = (run.start_failure for run in runs if run.start_failure)
            raise next(failures, RunInterruptedError("interrupted"))

        stop_cause = "evalsync was stopped" if batch.stop.is_set() else self._timeout_cause
        for run in runs:
            for case_index, trial in run.trials:
                batch.trials[CaseIndex(run.set_index, case_index)].append(trial)
            if error := run.describe_error(stop_cause):
                batch.set_errors.setdefault(run.set_index, error)
            if run.id:
                batch.run_ids.setdefault(run.set_index, run.id)

    def _build_runs(self, counts: TrialCounts) -> Iterator[_ServiceRun]:
        """Yield the runs for `counts`: of whole sets at first, or else of copies of cases."""
        for set_index, indexes in group_by(counts, lambda index: index.set_index).items():
            stored_set = self._stored_sets[set_index]
            build_run = partial(_ServiceRun, self._session, set_index, stored_set)
            if self._is_first_batch and stored_set.definition.is_complete:
                indexes_by_id = {row["id"]: index for index, row in enumerate(stored_set.case_rows)}
                yield from (build_run(indexes_by_id, True) for _ in range(counts[indexes[0]]))
                continue
            copies = [index.case_index for index in indexes for _ in range(counts[index])]
            max_size = self._session.backend.max_partial_run_size or len(copies)
            for case_indexes in batched(copies, max_size, strict=False):
                yield build_run(dict(_assign_copy_ids(stored_set, case_indexes)), False)


def _assign_copy_ids(stored_set: StoredSet, indexes: Iterable[int]) -> Iterator[tuple[str, int]]:
    """Yield a unique evaluation id with each of `indexes`, in which a case's index may repeat.

    A run of only some cases is evidently partial. Any other that is not the stored set's own,
    such as a rerun, has only derived ids, so that `scores` never selects it as the latest.
    """
    for case_index, copy_count in Counter(indexes).items():
        case_id = stored_set.case_rows[case_index]["id"]
        for copy_index in range(copy_count):
            keeps_id = stored_set.definition.is_partial and not copy_index
            yield case_id if keeps_id else rows.derive_copy_id(case_id, copy_index), case_index


@dataclass
class _ServiceRun:
    """One run on the service: its start, its polls, and the trials in its rows."""

    session: Session
    set_index: int
    stored_set: StoredSet
    case_indexes: Mapping[str, int]
    """By the id of each submitted evaluation."""
    is_whole_set: bool
    id: str = ""
    start_failure: ServiceError | None = None
    may_have_started: bool = False
    finished_count: int = 0
    trials: tuple[tuple[int, Trial], ...] = ()
    """Each with the index of its case."""
    error: str | None = None
    """None until the run has ended, and then empty if it completed."""
    last_poll_failure: str = ""
    missing_since: float | None = None

    def start_jobs(self) -> None:
        """Start the run, and set `id` or else `start_failure`. An unclear start is not retried."""
        stored_set, backend = self.stored_set, self.session.backend
        evaluations = [self._build_evaluation(*pair) for pair in self.case_indexes.items()]
        arguments = (stored_set.process, stored_set.row, stored_set.evaluator_rows, evaluations)
        start_run = backend.start_run if self.is_whole_set else backend.start_partial_run
        try:
            self.id = self.session.call_with_retries(start_run, *arguments, is_idempotent=False)
        except ServiceError as error:
            self.start_failure = error
            self.error = f"it could not be started: {_format_error(error)}"
            if isinstance(error, TransientError) and error.is_uncertain:
                self.may_have_started = True
                self.error = (
                    f"its start got no clear response, and was not sent again: {error.message}. "
                    "Before you run it again, check the set's runs on the service"
                )
        else:
            self.may_have_started = True
            prefix = "" if self.is_whole_set else f"{format_count(len(evaluations), 'job')} of "
            log.info("Started %s%r as run %s.", prefix, stored_set.definition.name, self.id)

    def poll_results(self) -> None:
        """Fetch the run's state and results once, and record a failure instead of raising it."""
        try:
            self._fetch_results()
            self.last_poll_failure = ""
        except TransientError as error:
            # The jobs are billed, so polling continues through an outage until the timeout.
            self.last_poll_failure = f" (the last read failed: {error.message})"
        except ServiceError as error:
            if not (isinstance(error, NotFoundError) and self._may_become_consistent()):
                self.error = f"its results cannot be read: {_format_error(error)}"

    def describe_error(self, stop_cause: str) -> str:
        """Return why the run did not complete, or "". `stop_cause` is why polling ended."""
        if self.error is not None:
            return self.error
        if not self.id:
            return f"{stop_cause} before it was started"
        subject = "it" if self.is_whole_set else f"run {self.id}"
        return (
            f"{stop_cause} before {subject} ended{self.last_poll_failure}; "
            "it may continue, and be billed, on the service"
        )

    def _build_evaluation(self, evaluation_id: str, case_index: int) -> Row:
        """Return the case at `case_index` with `evaluation_id`, and without excluded criteria."""
        row: Row = self.stored_set.case_rows[case_index] | {"id": evaluation_id}
        if criteria := row.get(CRITERIA):
            names = self.stored_set.evaluator_names
            row[CRITERIA] = {key: criteria[key] for key in criteria if names.get(key.lower(), key)}
        return row

    def _fetch_results(self) -> None:
        """Update `finished_count` and, once the run has ended, set `trials` and `error`."""
        session, process, job_count = self.session, self.stored_set.process, len(self.case_indexes)
        state = session.call_with_retries(session.backend.get_run_state, process, self.id)
        status = rows.get_run_status(state)
        executed_count = rows.get_member(state, "numberOfEvalsExecuted", "evalsExecuted")
        self.finished_count = min(executed_count, job_count) if type(executed_count) is int else 0
        if not status.has_ended:
            self.missing_since = None
            return
        results = session.call_with_retries(session.backend.list_run_results, process, self.id)
        is_completed = status is rows.RunStatus.COMPLETED
        if is_completed and len(results) < job_count and self._may_become_consistent():
            return
        self.trials, self.finished_count = tuple(self._parse_results(results)), job_count
        self.error = rows.describe_run_error(
            state,
            [trial for _, trial in self.trials],
            has_all_rows=len(self.trials) == job_count,
            has_metric=bool(self.stored_set.definition.metrics),
        )

    def _may_become_consistent(self) -> bool:
        """Return whether the run or its rows have been missing for less than the timeout."""
        if self.missing_since is None:
            self.missing_since = self.session.clock.get_time()
        return self.session.clock.get_time() - self.missing_since < CONSISTENCY_TIMEOUT_SECONDS

    def _parse_results(self, results: list[Row]) -> Iterator[tuple[int, Trial]]:
        """Yield the case index and the trial of each of `results` that is of a submitted case."""
        indexes_by_id = {key.lower(): case_index for key, case_index in self.case_indexes.items()}
        case_rows = self.stored_set.case_rows
        indexes_by_name = {
            case_rows[index]["name"].strip(): index for index in indexes_by_id.values()
        }
        for row in results:
            evaluation_id, name = rows.get_evaluation_identity(row)
            case_index = indexes_by_id.get(evaluation_id, indexes_by_name.get(name))
            if case_index is not None:
                yield case_index, rows.parse_trial(row, self.stored_set.evaluator_names)


def _format_error(error: ServiceError) -> str:
    return f"{error.message} ({error.hint})" if error.hint else error.message
