"""Converts what the SDK reports, in the hook's journal or in its output file, to Trials."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from pathlib import Path

from uip_evalsync.runs.metrics import Prediction
from uip_evalsync.runs.scores import ToolCall, Trial
from uip_evalsync.runs.sdk.suite import SdkSet
from uip_evalsync.text.redaction import mask_text, register_secrets
from uip_evalsync.values import Json, JsonObject, group_by

# The SDK has no field for an evaluator's exception, and scores it 0 like a wrong output.
_EXCEPTION_PREFIX = "Exception thrown by evaluator:"
# The untimed 0 that the SDK adds when scoring a case raises.
_PADDING_RESULT = {"score": 0, "details": None, "evaluationTime": None}
_SCORING_ERROR = (
    "UiPath's SDK could not score it, as when an evaluator has nothing to compare with or "
    "criteria of the wrong shape; `evalsync validate` finds most causes"
)
_BOOLEAN_TRUE_SCORE = 100
_MAX_LOG_LENGTH = 10_000


def parse_journal_entry(journal_entry: JsonObject, sdk_set: SdkSet) -> Trial:
    """Return the trial in `journal_entry`, the last entry for a case of `sdk_set`."""
    if sdk_set.timeout_minutes and journal_entry.get("is_timed_out"):
        trial = Trial(error=f"it did not finish within timeoutMinutes: {sdk_set.timeout_minutes:g}")
    elif "exception" in journal_entry:
        trial = Trial(error=f"the agent crashed: {journal_entry['exception']}")
    else:
        trial = _parse_row(journal_entry["row"], sdk_set, journal_entry.get("evaluator_errors", {}))
    log = journal_entry["log"]
    if len(log) > _MAX_LOG_LENGTH:
        # A truncated secret would no longer be recognized.
        register_secrets([trial.output, *(call.arguments for call in trial.tool_calls or ())])
        log = "..." + mask_text(log)[-_MAX_LOG_LENGTH:]
    return replace(trial, log=log)


def read_results_file(path: Path, sdk_set: SdkSet) -> dict[str, Trial]:
    """Return the trials in `path` by id. Its rows have the order of `sdk_set.cases`, but no id."""
    try:
        rows = json.loads(path.read_bytes())["evaluationSetResults"]
    except OSError, ValueError, KeyError, TypeError:
        return {}
    rows_by_name = group_by(rows, lambda row: row["evaluationName"])
    trials = {}
    for name, cases in group_by(sdk_set.cases, lambda case: case["name"]).items():
        results = [_parse_row(row, sdk_set, {}) for row in rows_by_name.get(name, ())]
        surplus_outcomes = [(trial.scores, trial.error) for trial in results[len(cases) :]]
        for case, trial in zip(cases, results + [Trial()] * len(cases), strict=False):
            if any(outcome != (trial.scores, trial.error) for outcome in surplus_outcomes):
                trial = replace(trial, error="it has several results that contradict each other")
            trials[case["id"]] = trial
    return trials


def _parse_row(row: JsonObject | None, sdk_set: SdkSet, errors: Mapping[str, str]) -> Trial:
    """Return the trial in `row`. `errors` are those that evaluators returned, by evaluator id."""
    if row is None:
        return Trial()
    execution = row.get("agentExecutionOutput") or {}
    outcome = execution.get("result") or {}
    trial = Trial(
        output=outcome.get("output"),
        tool_calls=_parse_tool_calls(execution["trace"]) if "trace" in execution else None,
        duration=execution.get("execution_time"),
    )
    if error := outcome.get("error"):
        cause = error.get("detail") or error.get("title") if type(error) is dict else error
        cause = str(cause).removeprefix("Error: ").strip()
        return replace(trial, error=f"the agent crashed: {cause}")
    if (status := str(outcome.get("status", "successful")).lower()) != "successful":
        return replace(trial, error=f"the agent did not finish: it is {status}")

    scores: dict[str, Json] = {}
    reasons, predictions = {}, {}
    for evaluator_row in row["evaluationRunResults"]:
        evaluator_id, result = evaluator_row["evaluatorId"], evaluator_row["result"]
        if {"details": None, **result} == _PADDING_RESULT:
            return replace(trial, error=_SCORING_ERROR)
        if is_line_result := evaluator_row.get("isLineResult"):
            evaluator_id = evaluator_id.rpartition("_line_")[0]
        evaluator, details = sdk_set.evaluators[evaluator_id], result.get("details")
        if evaluator_id in errors or str(details).startswith(_EXCEPTION_PREFIX):
            cause = errors.get(evaluator_id, details).removeprefix(_EXCEPTION_PREFIX).strip()
            return replace(trial, error=f"the evaluator {evaluator.name!r} failed: {cause}")
        if is_line_result:
            continue
        is_true = evaluator.is_custom and result["score"] == _BOOLEAN_TRUE_SCORE
        score = 1.0 if is_true else result["score"]
        if evaluator.name in scores and scores[evaluator.name] != score:
            return replace(trial, error=f"it has contradictory scores from {evaluator.name!r}")
        scores[evaluator.name] = score
        if reason := details.get("justification") if type(details) is dict else details:
            reasons[evaluator.name] = str(reason)
        match details:
            case {"expected": expected, "actual": actual} if evaluator.has_classes:
                predictions[evaluator.name] = Prediction(str(expected).lower(), str(actual).lower())
    return replace(trial, scores=scores, reasons=reasons, predictions=predictions)


def _parse_tool_calls(trace: JsonObject) -> tuple[ToolCall, ...]:
    """Return the calls in `trace` that the SDK's tool-call evaluators count."""
    return tuple(
        ToolCall(str(attributes["tool.name"]), _parse_arguments(attributes.get("input.value")))
        for attributes in (span.get("attributes") or {} for span in trace["spans"])
        if attributes.get("tool.name") and not attributes.get("tool.synthesized")
    )


def _parse_arguments(value: Json) -> Json:
    """Parse `value` as JSON or, as LangChain writes it, as a Python literal. Else return it."""
    for parse_text in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return json.loads(json.dumps(parse_text(value)))
    return value
