"""Pairs what a case expected with what the agent did, and marks the words that differ."""

import json
import re
from difflib import SequenceMatcher
from typing import NamedTuple

from uip_evalsync.report.diffs import measure_affixes, truncate_unless_full
from uip_evalsync.report.scores.cases import is_tool_call_expectation
from uip_evalsync.runs.scores import CaseResult, Trial, is_greater
from uip_evalsync.text.redaction import hide_secrets, mask_text
from uip_evalsync.values import Json, freeze_value, group_by, is_json_equal

_MAX_VALUE_LENGTH = 10_000
# SequenceMatcher is quadratic. Above this product of token counts, the whole middle is marked.
_MAX_DIFF_COST = 40_000
_TOKEN = re.compile(r"\w+|\s+|.")

type MarkedText = list[tuple[str, bool]]
"""Consecutive segments, each with whether it differs from the other side."""


class Expectation(NamedTuple):
    evaluators: list[str]
    """The evaluators that have this expectation."""
    expected: MarkedText
    actual: MarkedText
    is_about_tools: bool


def format_json(value: Json, is_full: bool) -> str:
    """Return `value` as indented JSON without secrets. A string is returned without quotes."""
    value = hide_secrets(value)
    if type(value) is not str:
        value = json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)
    # Masked as a whole, because a secret that spans two segments would not be recognized.
    return truncate_unless_full(mask_text(value), _MAX_VALUE_LENGTH, is_full)


def list_expectations(case: CaseResult, is_full: bool) -> list[Expectation]:
    """Return the distinct expectations of `case`, the lowest scored first."""
    trial, expectations = case.worst_trial, []
    names = sorted(case.expected, key=trial.get_score)
    for evaluators in group_by(names, lambda name: freeze_value(case.expected[name])).values():
        expected = case.expected[evaluators[0]]
        tool_values = _pair_tool_values(expected, trial)
        expected, actual = tool_values or (expected, trial.output)
        if is_greater(1, trial.get_score(evaluators[0])) and _is_comparable(expected, actual):
            expected_text, actual_text = _compare_values(expected, actual, is_full)
        else:
            expected_text, actual_text = (
                [] if value is None else [(format_json(value, is_full), False)]
                for value in (expected, actual)
            )
        expectations.append(Expectation(evaluators, expected_text, actual_text, bool(tool_values)))
    return expectations


def _compare_values(expected: Json, actual: Json, is_full: bool) -> list[MarkedText]:
    """Return `expected` and `actual` as marked text, extra keys only if nothing else differs.

    An evaluator with a `targetOutputKey` ignores such keys, so they would distract from the cause.
    """
    extra_values = {}
    if type(expected) is dict:
        shared_values = {key: value for key, value in actual.items() if key in expected}
        if not is_json_equal(shared_values, expected):
            extra_values = {key: value for key, value in actual.items() if key not in expected}
            actual = shared_values
    texts = format_json(expected, is_full), format_json(actual, is_full)
    expected_text, actual_text = _mark_differences(*texts)
    if extra_values:
        text, is_different = actual_text.pop()
        actual_text.append((text.removesuffix("\n}"), is_different))
        actual_text.append(("," + format_json(extra_values, is_full).removeprefix("{"), False))
    return [expected_text, actual_text]


def _pair_tool_values(criteria: Json, trial: Trial) -> tuple[Json, Json] | None:
    """Return the tool calls of `criteria` and of `trial` in one form, if it expects any."""
    if trial.tool_calls is None or not is_tool_call_expectation(criteria):
        return None
    names = [call.name for call in trial.tool_calls]
    calls = [{"name": call.name, "args": call.arguments} for call in trial.tool_calls]
    match criteria:
        case {"toolCallsOrder": expected}:
            return expected, names
        case {"toolCalls": expected}:
            return expected, calls
    return criteria, calls


def _is_comparable(expected: Json, actual: Json) -> bool:
    """Return whether `expected` has the form of `actual`, unlike a rule such as `searchText`."""
    if type(expected) is dict and type(actual) is dict:
        return not expected.keys().isdisjoint(actual)
    return expected is not None and type(expected) is type(actual)


def _mark_differences(expected: str, actual: str) -> list[MarkedText]:
    """Split `expected` and `actual` into segments, and mark those that only one of them has."""
    sides = [_TOKEN.findall(expected), _TOKEN.findall(actual)]
    start, suffix_length = measure_affixes(*sides)
    left, right = (tokens[start : len(tokens) - suffix_length] for tokens in sides)
    matches = []
    if len(left) * len(right) <= _MAX_DIFF_COST:
        matches = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    marked_texts = []
    for side, tokens in enumerate(sides):
        # A match of one token, such as a space, would only fragment the highlighting.
        spans = [(start + match[side], match.size) for match in matches if match.size > 1]
        segments, position = [], 0
        for offset, size in ((0, start), *spans, (len(tokens) - suffix_length, suffix_length)):
            segments.append(("".join(tokens[position:offset]), True))
            position = offset + size
            segments.append(("".join(tokens[offset:position]), False))
        marked_texts.append([segment for segment in segments if segment[0]])
    return marked_texts
