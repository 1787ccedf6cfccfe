"""Formats why a case failed: what was expected, what the agent did, and how it was scored."""

import sys
from collections.abc import Iterable, Iterator

from uip_evalsync.report.diffs import format_value, truncate_unless_full
from uip_evalsync.report.scores.wording import MAX_NAME_LENGTH, describe_regression, format_score
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.scores import CaseResult, is_greater
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.values import Json, fold_key, group_by

_VALUE_WIDTH = 400
_LINE_WIDTH = 1000
_LABEL_WIDTH = 10
_LAST_ERROR_LINES = 4
_LAST_LOG_LINES = 8


def format_case_details(run: Run, case: CaseResult, is_full: bool) -> Iterator[str]:
    """Yield unescaped lines about the worst trial of `case`, omitting evaluators that scored 1."""
    width, trial = sys.maxsize if is_full else _VALUE_WIDTH, case.worst_trial
    yield from label_lines("trials", describe_regression(run, case))
    yield from format_error_lines(case.error, is_full)
    yield from label_lines("inputs", [format_value(case.inputs, width)])
    expectations = {
        name: value
        for name, value in case.expected.items()
        if value is not None and is_greater(1, case.scores.get(name, 0))
    }
    names_by_text = group_by(expectations, lambda name: format_value(expectations[name], width))
    for text, names in names_by_text.items():
        suffix = f"  ({truncate_text(', '.join(names), MAX_NAME_LENGTH)})"
        yield from label_lines("expected", [text + suffix if len(names_by_text) > 1 else text])
    if trial.output is not None:
        yield from label_lines("got", [format_value(trial.output, width)])
    expects_calls = any(map(is_tool_call_expectation, expectations.values()))
    if trial.tool_calls or (expects_calls and trial.tool_calls is not None):
        calls = (f"{call.name}({format_value(call.arguments, width)})" for call in trial.tool_calls)
        yield from label_lines("called", [truncate_text(", ".join(calls), width) or "no tool"])
    base_scores = case.base_scores.scores if case.base_scores else {}
    for name, score in case.scores.items():
        if is_greater(1, score):
            score_text = format_score(score, base_score=base_scores.get(name))
            reason = truncate_text(trial.reasons.get(name, ""), width)
            yield from label_lines("scored", [f"{score_text} by {name}  {reason}".rstrip()])
    yield from label_lines("log", _shorten_lines(trial.log, 0, _LAST_LOG_LINES, is_full))


def is_tool_call_expectation(expectation: Json) -> bool:
    keys = map(fold_key, expectation) if type(expectation) is dict else ()
    return any(key.startswith(("toolcall", "tooloutput")) for key in keys)


def format_error_lines(error: str, is_full: bool) -> Iterator[str]:
    """Yield the first and the last lines of `error`. A traceback ends in the agent's code."""
    return label_lines("error", _shorten_lines(error, 1, _LAST_ERROR_LINES, is_full))


def label_lines(label: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines` in an aligned column, with `label` before the first."""
    for index, line in enumerate(lines):
        prefix = "" if index else f"{label}:"
        yield prefix.ljust(_LABEL_WIDTH) + line


def _shorten_lines(text: str, first_count: int, last_count: int, is_full: bool) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip(" ^~")]
    if not is_full and len(lines) > first_count + last_count:
        lines[first_count:-last_count] = ["..."]
    return [truncate_unless_full(line, _LINE_WIDTH, is_full) for line in lines]
