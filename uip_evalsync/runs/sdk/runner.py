"""Executes trials with the SDK, in as few starts as possible, and isolates the ones that fail."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import uuid4

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.runs.runner import CaseIndex, TrialBatch
from uip_evalsync.runs.scores import SetResult, Side
from uip_evalsync.runs.sdk import process
from uip_evalsync.runs.sdk.process import Execution
from uip_evalsync.runs.sdk.suite import SdkSet
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import freeze_value, group_by

_DEFAULT_WORKER_COUNT = 16
_INVALID_SET = re.compile(
    "Failed to create evaluator|Invalid evaluation set|Please verify the eval"
)
# The SDK catches the errors of the agent, and prints them after "Error occurred".
_UNCAUGHT_ERROR = re.compile(r"(?!.*Error occurred)(.*\n)?(Traceback|\w+Error:)", re.DOTALL)

type _Requests = dict[str, CaseIndex]
"""The case of each trial, by the trial's unique id."""


@dataclass(eq=False)
class SdkRunner:
    """Implements `Runner` for one version of an agent."""

    sdk_sets: Mapping[int, SdkSet]
    checkout: process.Checkout
    timeout_minutes: float
    side_count: int = 1
    """How many runners share the concurrency limit of a set."""
    base_name: str = ""
    """The value of `--base`, if this runs the base."""

    def __post_init__(self) -> None:
        self.side = Side.BASE if self.base_name else Side.CURRENT
        self.sets: Mapping[int, SetResult] = {
            index: sdk_set.definition for index, sdk_set in self.sdk_sets.items()
        }
        self._deadline = time.monotonic() + self.timeout_minutes * 60

    def can_rerun(self, index: CaseIndex) -> bool:
        return True

    def run_trials(self, batch: TrialBatch) -> None:
        """Execute `batch`. Raise EvalsyncError if the SDK fails and reports no trial."""
        # Sets with equal settings share a start. Starts are sequential, since agent frameworks
        # keep their state in one file in the project.
        keys = {
            index: (freeze_value(sdk_set.settings), sdk_set.max_workers, sdk_set.timeout_minutes)
            for index, sdk_set in self.sdk_sets.items()
        }
        indexes = (index for index, count in batch.counts.items() for _ in range(count))
        errors: dict[int, EvalsyncError] = {}
        for group in group_by(indexes, lambda index: keys[index.set_index]).values():
            errors |= self._run_requests(batch, {str(uuid4()): index for index in group})
        if errors and not batch.trials:
            raise next(iter(errors.values()))
        for set_index, error in errors.items():
            batch.set_errors[set_index] = "\n".join((error.message, *error.details))

    def _run_requests(
        self, batch: TrialBatch, requests: _Requests, *, is_serial: bool = False
    ) -> dict[int, EvalsyncError]:
        """Move the trials of `requests` to `batch`, restarting the SDK. Return errors by set."""
        errors: dict[int, EvalsyncError] = {}
        while requests and not batch.stop.is_set():
            execution = self._start_sdk(batch, requests, is_serial)
            for trial_id, trial in execution.trials.items():
                batch.trials[requests.pop(trial_id)].append(trial)
            batch.report_progress(sum(map(len, batch.trials.values())))
            if not requests or batch.stop.is_set():
                break
            if execution.exit_code is None or not (execution.trials or execution.unfinished_ids):
                return errors | self._isolate_failure(batch, requests, execution)
            # One worker at a time shows which of these trials ended the process.
            serial_requests = {key: requests.pop(key) for key in execution.unfinished_ids}
            errors |= self._run_requests(batch, serial_requests, is_serial=True)
        return errors

    def _start_sdk(self, batch: TrialBatch, requests: _Requests, is_serial: bool) -> Execution:
        """Start the SDK once, on one set that has the trials of `requests`."""
        if time.monotonic() > self._deadline:
            return Execution({}, [], None, "")
        sdk_sets = [self.sdk_sets[set_index] for set_index in _list_set_indexes(requests)]
        first_set, previous_trial_count = sdk_sets[0], sum(map(len, batch.trials.values()))
        worker_count = first_set.max_workers and first_set.max_workers // self.side_count
        names = [sdk_set.definition.name for sdk_set in sdk_sets]
        merged_set = first_set._replace(
            cases=[
                self.sdk_sets[index.set_index].cases[index.case_index] | {"id": trial_id}
                for trial_id, index in requests.items()
            ],
            evaluators={**sdk_set.evaluators for sdk_set in sdk_sets},
            settings=first_set.settings | {"name": ", ".join(names)},
            max_workers=1 if is_serial else worker_count or _DEFAULT_WORKER_COUNT,
        )

        def report_progress(finished_count: int) -> bool:
            batch.report_progress(previous_trial_count + finished_count)
            return not batch.stop.is_set() and time.monotonic() < self._deadline

        return process.execute_set(self.checkout, merged_set, report_progress)

    def _isolate_failure(
        self, batch: TrialBatch, requests: _Requests, execution: Execution
    ) -> dict[int, EvalsyncError]:
        """Return an error for each set of `requests`, or bisect them if one of them is invalid."""
        set_indexes = _list_set_indexes(requests)
        if len(set_indexes) == 1 or not _INVALID_SET.search(execution.output):
            return dict.fromkeys(set_indexes, self._build_error(set_indexes, execution))
        first_half = set(set_indexes[: len(set_indexes) // 2])
        halves = group_by(requests, lambda trial_id: requests[trial_id].set_index in first_half)
        first_requests, other_requests = (
            {trial_id: requests[trial_id] for trial_id in trial_ids}
            for trial_ids in halves.values()
        )
        return self._run_requests(batch, first_requests) | self._run_requests(batch, other_requests)

    def _build_error(self, set_indexes: list[int], execution: Execution) -> EvalsyncError:
        """Return the error for the sets at `set_indexes`, whose `execution` gave no result."""
        subject = f"`uipath eval` of {format_list(self.sets[index].name for index in set_indexes)}"
        if self.base_name:
            subject += f" on the base {self.base_name}"
        cause = f"failed with exit code {execution.exit_code}"
        if execution.exit_code is None:
            cause, hint = f"did not end within --timeout {self.timeout_minutes:g}", ""
        elif execution.exit_code == 0:
            cause = "wrote no results"
            hint = "the project needs one entry point, or --entrypoint to choose among several"
        elif _INVALID_SET.search(execution.output):
            hint = "the SDK rejects an evaluator or a case; `evalsync validate` finds most causes"
        elif _UNCAUGHT_ERROR.match(execution.output):
            cause += f": the SDK itself, {self.checkout.program}, does not start"
            hint = process.INSTALL_HINT
        elif self.base_name:
            hint = "if the base needs other dependencies or files, pass a copy as --base DIRECTORY"
        else:
            hint = f"check that the entry point loads in {self.checkout.directory}: `uipath run`"
        return EvalsyncError(f"{subject} {cause}", hint, process.list_last_lines(execution.output))


def _list_set_indexes(requests: _Requests) -> list[int]:
    return list(dict.fromkeys(index.set_index for index in requests.values()))
