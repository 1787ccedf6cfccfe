"""The content of the HTML report. tests/browser has its behavior."""

import html
import re
from copy import replace

import pytest

from scored_runs import build_case, build_run, build_set
from uip_evalsync.report.html import render_page
from uip_evalsync.runs.history.model import History
from uip_evalsync.runs.model import Comparison, SuiteChange, SuiteChangeKind, SuiteRegression
from uip_evalsync.runs.scores import OVERALL, Side, ToolCall, Trial
from uip_evalsync.text.redaction import register_credential

CALLS = (ToolCall("search", {"id": 7}), ToolCall("refund", {}))


def render_cases(*cases, is_full=False, **fields):
    return render_page(History(), build_run(0, build_set(cases), **fields), is_full=is_full)


def extract_text(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.partition("<body>")[2])).split())


def list_marked_texts(page, tag):
    return [html.unescape(text).strip() for text in re.findall(f"(?s)<{tag}>(.*?)</{tag}>", page)]


@pytest.mark.parametrize(
    ("expected", "output", "missing_phrases", "unexpected_phrases"),
    [
        ({"b": "in two days", "a": 1}, {"a": 2, "b": "in ten days"}, ["1", "two"], ["2", "ten"]),
        ({"a": "one"}, {"a": "two", "extra": 1}, ["one"], ["two"]),
        ({"a": 1}, {"a": 1, "extra": 2}, [], [',\n  "extra": 2']),
        ("one two", "one three", ["two"], ["three"]),
        ({"searchText": "today"}, {"reply": "soon"}, [], []),
        ("Asks for the order number", {"reply": "soon"}, [], []),
        ({"toolCallsOrder": ["search", "reply"]}, {}, ["reply"], ["refund"]),
        ({"toolCallsCount": {"refund": ["=", 0]}}, {}, [], []),
        (
            {"toolCalls": [{"name": "search", "args": {"id": 8}}, {"name": "refund", "args": {}}]},
            {},
            ["8"],
            ["7"],
        ),
    ],
)
def test_differing_words_are_marked(expected, output, missing_phrases, unexpected_phrases):
    trial = {"output": output, "tool_calls": CALLS}
    page = render_cases(build_case("a", 0.0, expected={"Match": expected}, trial=trial))
    assert (list_marked_texts(page, "ins"), list_marked_texts(page, "mark")) == (
        missing_phrases,
        unexpected_phrases,
    )


def test_unmarked_extra_keys_are_still_shown():
    case = build_case("a", 0.0, expected={"Match": {"b": 1}}, trial={"output": {"a": 3, "b": 2}})
    assert 'Got{ "b": 2, "a": 3 }' in extract_text(render_cases(case))


def test_difference_is_not_marked_at_full_score():
    assert "<mark>" not in render_cases(build_case("a", 1.0, trial={"output": {"queue": "x"}}))


def test_long_values_are_truncated_unless_full():
    expected, output = (" ".join(f"{side}{index}" for index in range(5000)) for side in "ab")
    case = build_case("a", 0.0, expected={"Match": expected}, trial={"output": output})
    assert "b4999" not in render_cases(case)
    assert list_marked_texts(render_cases(case, is_full=True), "mark") == [output]


def test_secret_is_hidden_before_the_difference_is_marked():
    expected, output = (f"see https://me:{word}-swordfish@127.0.0.1/" for word in ("one", "two"))
    page = render_cases(
        build_case("a", 0.0, expected={"Match": expected}, trial={"output": output})
    )
    assert "swordfish" not in page and "[hidden]" in page


def test_credential_and_nested_secret_are_hidden():
    register_credential("first-second-third")
    case = build_case(
        "a",
        0.0,
        inputs={"credentials": {"user": "swordfish"}},
        expected={"Match": "first-other-third"},
        trial={"output": "first-second-third"},
    )
    page = render_cases(case)
    assert "second" not in extract_text(page) and "swordfish" not in page


def test_comparison_is_described_in_the_page_text():
    failed_trial = Trial(
        {"Match": 0.0}, output={"queue": "general"}, log="looked up 7", duration=2.0
    )
    base_trial = Trial({"Match": 1.0}, output={"queue": "as before"}, side=Side.BASE)
    change = SuiteChange(SuiteChangeKind.REMOVED_CASE, "Shared/agent", "Smoke", "gone")
    page = render_cases(
        build_case("broken", trials=(failed_trial, base_trial), regressions=("Match",)),
        build_case(
            "better",
            trials=(replace(base_trial, side=Side.CURRENT), replace(failed_trial, side=Side.BASE)),
        ),
        build_case("not built", known_failure="Planned"),
        build_case("crashing", None),
        comparison=Comparison("main", False),
        changes=(change,),
        suite_regressions=(SuiteRegression("Match", 9, 1),),
        warnings=("the dependencies differ",),
    )
    for phrase in (
        "Failed 1 case got worse: broken.",
        "Compared withVersion main",
        "9 trials got worse, and 1 got better",
        "1 case ended in an error",
        "the dependencies differ",
        "Smoke / gone: removed",
        "broken 1.00 → 0.00",
        "failed 1 of 1, and passed 1 of 1 on main",
        "as before",
        "What the agent loggedlooked up 7",
        "better ▲ Improved in only one pair of trials, so it may be noise",
        "not built Passes now",
    ):
        assert phrase in extract_text(page)


def test_partial_run_does_not_claim_the_required_score():
    eval_set = build_set([0.5], is_partial=True, min_scores={OVERALL: 0.9})
    text = extract_text(render_page(History(), build_run(0, eval_set)))
    assert "Only part of the set" in text and "no verdict on a whole set" in text
    assert "Meets the required" not in text and "required score is met" not in text
