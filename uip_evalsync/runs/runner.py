"""Executes trials on runners (the SDK or the service), and retries crashes."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from uip_evalsync.backends.base import Progress
from uip_evalsync.client.session import wait_for_result
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.runs.scores import CaseResult, SetResult, Side, Trial
from uip_evalsync.runs.trial_sanitizer import NO_RESULT, drop_surplus_trials, validate_trial
from uip_evalsync.text.redaction import mask_text


class CaseIndex(NamedTuple):
    """Identifies `run.sets[set_index].cases[case_index]`."""

    set_index: int
    case_index: int


type TrialCounts = Mapping[CaseIndex, int]


@dataclass
class TrialBatch:
    """A request for trials, which a runner fills with its results."""

    counts: TrialCounts
    stop: threading.Event
    report_progress: Callable[[int], None]
    """To be called regularly with the number of finished trials."""
    trials: dict[CaseIndex, list[Trial]] = field(default_factory=lambda: defaultdict(list))
    """As the engine reported them: not validated, with secrets, and possibly too few."""
    set_errors: dict[int, str] = field(default_factory=dict)
    """By set index, why the engine did not complete the set."""
    run_ids: dict[int, str] = field(default_factory=dict)
    """By set index, the id of the run on the service."""


class Runner(Protocol):
    """Executes the cases of one version of an agent."""

    side: Side
    sets: Mapping[int, SetResult]
    """Its sets without trials, by their index in the run. Both sides have the same."""

    def can_rerun(self, index: CaseIndex) -> bool:
        """Return whether the case at `index` can be executed without the rest of its set."""

    def run_trials(self, batch: TrialBatch) -> None:
        """Execute `batch` in as few engine starts as possible, in a worker thread.

        Return early once `batch.stop` is set. Raise EvalsyncError only if no trial could start.
        """


@dataclass
class TrialLog:
    """The trials of a run. The runners in each of `groups` may run at the same time."""

    groups: Sequence[Sequence[Runner]]
    retries: int
    stop: threading.Event
    progress: Progress

    def __post_init__(self) -> None:
        self._runners = [runner for group in self.groups for runner in group]
        self._runners_by_set = {index: runner for runner in self._runners for index in runner.sets}
        self._incomplete_cases: set[CaseIndex] = set()
        self.sets = [runner.sets[index] for index, runner in self._runners_by_set.items()]
        self.trials: dict[CaseIndex, list[Trial]] = defaultdict(list)
        self.set_errors: dict[int, str] = {}
        self.run_ids: dict[int, str] = {}

    def can_rerun(self, index: CaseIndex) -> bool:
        has_failed = index in self._incomplete_cases or index.set_index in self.set_errors
        return not has_failed and self._runners_by_set[index.set_index].can_rerun(index)

    def build_case(self, index: CaseIndex) -> CaseResult:
        """Return the case at `index` with its trials so far."""
        case = self.sets[index.set_index].cases[index.case_index]
        return replace(case, trials=tuple(self.trials.get(index, ())))

    def run_trials(self, counts: TrialCounts, *, is_rerun: bool) -> None:
        """Add `counts[index]` trials of each case on each side, and retry crashes."""
        pending_counts = {runner: self._select_counts(runner, counts) for runner in self._runners}
        stage = "Confirming" if is_rerun else "Running"
        for attempt in range(self.retries + 1):
            batches = self._run_batches(pending_counts, "Retrying" if attempt else stage)
            may_retry = attempt < self.retries and not self.stop.is_set()
            pending_counts = {
                runner: self._record_batch(runner.side, batch, is_rerun, may_retry)
                for runner, batch in batches.items()
            }
            if not any(pending_counts.values()):
                return

    def _select_counts(self, runner: Runner, counts: TrialCounts) -> TrialCounts:
        """Return the part of `counts` for `runner`. A base does not execute known failures."""
        return {
            index: count
            for index, count in counts.items()
            if index.set_index in runner.sets
            if runner.side is Side.CURRENT or not self.build_case(index).known_failure
        }

    def _run_batches(
        self, counts: Mapping[Runner, TrialCounts], stage: str
    ) -> dict[Runner, TrialBatch]:
        """Execute the `counts` of each runner, and report progress under the label `stage`."""
        finished_counts = dict.fromkeys(counts, 0)
        total_count = sum(sum(runner_counts.values()) for runner_counts in counts.values())
        progress_lock = threading.Lock()

        def report_progress(runner: Runner, finished_count: int) -> None:
            with progress_lock:
                finished_counts[runner] = finished_count
                self.progress(stage, sum(finished_counts.values()), total_count)

        batches = {
            runner: TrialBatch(runner_counts, self.stop, partial(report_progress, runner))
            for runner, runner_counts in counts.items()
            if runner_counts
        }
        with ThreadPoolExecutor(thread_name_prefix="evalsync") as pool:
            try:
                for group in self.groups:
                    jobs = [(runner, batches[runner]) for runner in group if runner in batches]
                    for task in [pool.submit(self._run_batch, *job) for job in jobs]:
                        wait_for_result(task)
            except BaseException:
                self.stop.set()
                raise
        return batches

    def _run_batch(self, runner: Runner, batch: TrialBatch) -> None:
        try:
            runner.run_trials(batch)
        except EvalsyncError as error:
            # The scores of the first trials, and those of other agents, must not be lost.
            if not self.trials and len(runner.sets) == len(self.sets):
                self.stop.set()  # the other side's results would be discarded
                raise
            message = f"a rerun failed: {error}" if self.trials else str(error)
            batch.set_errors = {index.set_index: message for index in batch.counts}

    def _record_batch(
        self, side: Side, batch: TrialBatch, is_rerun: bool, may_retry: bool
    ) -> TrialCounts:
        """Store the results of `batch`, and return the number of trials to retry for each case."""
        self.run_ids = batch.run_ids | self.run_ids
        retry_counts = {}
        for index, requested_count in batch.counts.items():
            case, eval_set = self.build_case(index), self.sets[index.set_index]
            trials = drop_surplus_trials(batch.trials[index], requested_count)
            trials = [validate_trial(trial, case, eval_set) for trial in trials]
            error_count = sum(bool(trial.error) for trial in trials)
            is_retryable = may_retry and index.set_index not in batch.set_errors
            if error_count and is_retryable and not case.known_failure and self.can_rerun(index):
                trials = [replace(trial, is_retried=bool(trial.error)) for trial in trials]
                retry_counts[index] = error_count
            if missing_count := requested_count - len(trials):
                self._incomplete_cases.add(index)
                if side is Side.CURRENT and not is_rerun:
                    trials += [Trial(error=NO_RESULT)] * missing_count
                else:
                    # As a 0, it would hide a regression on the base, or confirm a false one.
                    cause = f"a trial of {case.name!r} has no result"
                    batch.set_errors.setdefault(index.set_index, cause)
            self.trials[index] += (replace(trial, side=side, is_rerun=is_rerun) for trial in trials)
        prefix = "on the base, " if side is Side.BASE else ""
        for set_index, error in batch.set_errors.items():
            self.set_errors.setdefault(set_index, prefix + mask_text(error))
        return retry_counts
