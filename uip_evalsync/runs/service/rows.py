"""Parses a run's rows, from the service or `uip`. UiPath does not publish most of these formats."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import replace
from enum import StrEnum
from uuid import NAMESPACE_OID, uuid5

from uip_evalsync.backends.base import Row
from uip_evalsync.errors import ServiceError
from uip_evalsync.runs.metrics import Prediction
from uip_evalsync.runs.scores import Trial, is_greater
from uip_evalsync.values import Json, fold_key

_ROUNDING_ERROR = 0.01


class RunStatus(StrEnum):
    """Of a run or a row, in the order of the numbers that the service may send instead."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    PARTIALLY_COMPLETED = "partially completed"
    FAILED = "failed"

    @property
    def has_ended(self) -> bool:
        return self not in (RunStatus.PENDING, RunStatus.RUNNING)


_STATUSES = {fold_key(status.name): status for status in RunStatus}
_STATUSES |= {str(number): status for number, status in enumerate(RunStatus)}


def get_member(container: Json, key: str, *fallback_keys: str) -> Json:
    """Return the value of `key` in `container`, or if that is falsy, of `fallback_keys`.

    Keys match in any letter case, since `uip` may rewrite them.
    """
    if type(container) is not dict:
        return None
    values = (value for name, value in container.items() if fold_key(name) == fold_key(key))
    value = container[key] if key in container else next(values, None)
    return get_member(container, *fallback_keys) if fallback_keys and not value else value


def get_run_status(state: Row) -> RunStatus:
    """Return the status in `state`. Raise ServiceError if it is not a RunStatus."""
    if status := _parse_status(state):
        return status
    value = get_member(state, "status")
    raise ServiceError(f"the run has the status {value!r:.60}, which evalsync does not recognize")


def describe_run_error(
    state: Row, trials: Sequence[Trial], *, has_all_rows: bool, has_metric: bool
) -> str:
    """Return why the finished run in `state`, whose rows gave `trials`, is incomplete, or "".

    With `has_metric` its score is not checked, since that is not an average of its cases' scores.
    """
    status, cause = get_run_status(state), _get_error_text(state)
    if status is RunStatus.COMPLETED:
        return "" if has_metric else _find_score_contradiction(get_member(state, "score"), trials)
    # A failed job is its case's error, which a retry or a knownFailure may cancel.
    if has_all_rows and not cause and any(trial.error for trial in trials):
        return ""
    return f"its status is '{status}'" + (cause and f": {cause}")


def _get_error_text(row: Row) -> str:
    error = get_member(row, "errorMessage", "error")
    text = get_member(error, "message", "detail", "title") if type(error) is dict else error
    return str(text or "")


def get_evaluation_identity(row: Row) -> tuple[str, str]:
    """Return the lowercase id and the name of the evaluation of `row`. `uip` has only the name."""
    snapshot = get_member(row, "evalSnapshot")
    name = get_member(snapshot, "name") or get_member(row, "dataPoint")
    return str(get_member(snapshot, "id") or "").lower(), str(name or "").strip()


def derive_copy_id(evaluation_id: str, copy_index: int = 0) -> str:
    """Return the id under which a copy of `evaluation_id` is run, and later recognized as one."""
    return str(uuid5(NAMESPACE_OID, f"{evaluation_id.lower()}/{copy_index}"))


def list_score_entries(row: Row) -> list[tuple[str, Json]]:
    """Return each evaluator's result in `row`, with the lowercase id of the evaluator."""
    score_entries: list[Json] = []
    scores = get_member(get_member(row, "result"), "scores")
    for value in (scores, get_member(row, "evaluatorRuns")):
        score_entries += value if type(value) is list else ()
    return [
        (str(get_member(score_entry, "evaluatorId")).lower(), score_entry)
        for score_entry in score_entries
    ]


def parse_trial(row: Row, evaluator_names: Mapping[str, str | None]) -> Trial:
    """Return the unvalidated trial in `row`.

    `evaluator_names` maps each lowercase id of the set's evaluators to its name, or to None for
    one whose score is to be ignored.
    """
    scores: dict[str, Json] = {}
    reasons: dict[str, str] = {}
    predictions: dict[str, Prediction] = {}
    errors = [_get_job_error(row)]
    for evaluator_id, score_entry in list_score_entries(row):
        if evaluator_id not in evaluator_names:
            subject = f"it was scored by {evaluator_id!r:.60}"
            errors.append(f"{subject}, which is no evaluator of the set")
        if not (name := evaluator_names.get(evaluator_id)):
            continue
        value, details, has_failed = _parse_score(score_entry)
        if prediction := _parse_prediction(details):
            predictions[name] = prediction
        elif details and type(details) is str:
            reasons[name] = details
        if has_failed:
            cause = _get_error_text(score_entry) or reasons.pop(name, "no cause was reported")
            errors.append(f"the evaluator {name!r} failed: {cause}")
        elif value is not None and _are_different(scores.setdefault(name, value), value):
            values = f"{scores[name]!r:.40} and {value!r:.40}"
            errors.append(f"its results contradict each other: {name!r} scored it {values}")
    result = get_member(row, "result")
    # The single score would include an evaluator that is to be ignored.
    overall_score = get_member(result, "score") if all(evaluator_names.values()) else None
    trial = Trial(scores, overall_score, "", get_member(result, "output"), reasons, predictions)
    errors.append(_find_score_contradiction(overall_score, [trial]))
    return replace(trial, error=next(filter(None, errors), ""))


def _find_score_contradiction(total_score: Json, trials: Sequence[Trial]) -> str:
    """Return an error if `total_score` is not an average of the scores in `trials`, or else "".

    How the service weights them is unknown, but every average lies between their extremes.
    """
    scores = [score for trial in trials for score in trial.scores.values()]
    is_complete = scores and all(trial.scores and not trial.error for trial in trials)
    values = (total_score, *scores)
    is_valid = all(isinstance(value, int | float) and 0 <= value <= 1 for value in values)
    if not (is_complete and is_valid):
        return ""
    if min(scores) - _ROUNDING_ERROR <= total_score <= max(scores) + _ROUNDING_ERROR:
        return ""
    return (
        f"its results contradict each other: its score is {total_score:g}, "
        f"but those of its evaluators are from {min(scores):g} to {max(scores):g}"
    )


def _get_job_error(row: Row) -> str:
    if error := _get_error_text(row):
        return f"its job failed: {error}"
    status = _parse_status(row) or get_member(row, "status")
    return "" if status in (None, RunStatus.COMPLETED) else f"its job has the status {status}"


def _parse_score(score_entry: Json) -> tuple[Json, Json, bool]:
    """Return the value and the details in `score_entry`, and whether its evaluator failed.

    An entry of `scores` contains its value, whereas one of `evaluatorRuns` has it in its result.
    """
    result = get_member(score_entry, "result") or score_entry
    score = get_member(result, "score")
    typed_score = score if type(score) is dict else result
    value = get_member(typed_score, "value")
    if value is None and type(score) is not dict:
        value = score
    is_error = str(get_member(typed_score, "type")).lower() in ("2", "error")
    has_failed = is_error or _parse_status(score_entry) is RunStatus.FAILED
    return value, get_member(result, "justification", "details"), has_failed


def _parse_prediction(details: Json) -> Prediction | None:
    """Return the classes in `details`, which is an object or its JSON text."""
    if type(details) is str:
        with suppress(ValueError, RecursionError):
            details = json.loads(details)
    expected, actual = get_member(details, "expected"), get_member(details, "actual")
    if type(expected) is type(actual) is str and not get_member(details, "justification"):
        return Prediction(expected, actual)
    return None


def _are_different(left: Json, right: Json) -> bool:
    if isinstance(left, int | float) and isinstance(right, int | float):
        return is_greater(abs(left - right), 0)
    return bool(left != right)


def _parse_status(row: Json) -> RunStatus | None:
    return _STATUSES.get(fold_key(str(get_member(row, "status")).replace(" ", "")))
