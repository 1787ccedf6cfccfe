"""Validates the trials that an engine reports, and hides their secrets."""

import json
from collections.abc import Iterator
from copy import replace

from uip_evalsync.runs.metrics import Prediction
from uip_evalsync.runs.scores import CaseResult, SetResult, ToolCall, Trial, is_greater
from uip_evalsync.text.redaction import mask_text, mask_value, register_secrets
from uip_evalsync.text.wording import format_count, format_list
from uip_evalsync.values import Json

NO_RESULT = "it has no result"
_NON_FINITE_OUTPUT = (
    "its output contains NaN or an infinity, which UiPath's evaluators may score as correct"
)


def drop_surplus_trials(trials: list[Trial], requested_count: int) -> list[Trial]:
    """Return at most `requested_count` of `trials`. Surplus ones are an error unless all agree."""
    results = [(trial.scores, trial.overall_score, trial.error) for trial in trials]
    if len(trials) <= requested_count or all(result == results[0] for result in results):
        return trials[:requested_count]
    counts = f"there are {len(trials):,} for {format_count(requested_count, 'trial')}"
    error = f"its results contradict each other: {counts}, and they differ"
    return [replace(trials[0], error=error)] * requested_count


def validate_trial(trial: Trial, case: CaseResult, eval_set: SetResult) -> Trial:
    """Return `trial` with scores from 0 to 1 or else an error, as valid JSON without secrets."""
    register_secrets([trial.output, *(call.arguments for call in trial.tool_calls or ())])
    output = _quote_non_finite_numbers(trial.output)
    error = trial.error or next(_find_score_errors(trial, case, eval_set), "")
    if output is not trial.output and not trial.error:
        error = _NON_FINITE_OUTPUT
    scores, predictions = ({}, {}) if error else (trial.scores, trial.predictions)
    tool_calls = trial.tool_calls and tuple(
        ToolCall(call.name, mask_value(_quote_non_finite_numbers(call.arguments)))
        for call in trial.tool_calls
    )
    return replace(
        trial,
        # A sum of floats can exceed 1 by a rounding error.
        scores={name: min(float(scores[name]), 1.0) for name in sorted(scores)},
        overall_score=None if error or scores else min(float(trial.overall_score or 0), 1.0),
        error=mask_text(error),
        output=mask_value(output),
        reasons={name: mask_text(reason) for name, reason in trial.reasons.items()},
        predictions={
            name: Prediction(mask_text(prediction.expected), mask_text(prediction.actual))
            for name, prediction in predictions.items()
        },
        tool_calls=tool_calls,
        log=mask_text(trial.log),
    )


def _find_score_errors(trial: Trial, case: CaseResult, eval_set: SetResult) -> Iterator[str]:
    """Yield each reason why the scores of `trial`, of `case` in `eval_set`, are unusable."""
    if not trial.scores and trial.overall_score is None:
        yield NO_RESULT
    # A mean over fewer evaluators than the case has could pass where the whole would not.
    if trial.scores and (missing_evaluators := sorted(case.expected.keys() - trial.scores.keys())):
        yield f"it has no score from {format_list(missing_evaluators)}"
    for score in trial.scores.values() or [trial.overall_score]:
        if not (isinstance(score, int | float) and score >= 0 and not is_greater(score, 1)):
            yield f"its score {score!r:.40} is not a number from 0 to 1"
    for name, metric in eval_set.metrics.items():
        if (name in case.expected or name in trial.scores) and name not in trial.predictions:
            cause = f"the result has no predicted class from {name!r}"
            yield f"{cause}, so its {metric.type} cannot be computed"


def _quote_non_finite_numbers(value: Json) -> Json:
    """Return `value` itself, or if it has NaN or an infinity, a copy with those as text."""
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return json.loads(json.dumps(value), parse_constant=str)
    return value
