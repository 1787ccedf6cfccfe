"""The formats in which the service and `uip` are known or assumed to return a result."""

import json

import pytest

from uip_evalsync.runs.metrics import Prediction
from uip_evalsync.runs.service.rows import get_evaluation_identity, parse_trial

NAMES = {"a1": "Same"}


def build_typed_row(score_type, value, **extra_fields):
    result = {"score": {"type": score_type, "value": value}, **extra_fields}
    return {"status": 2, "evaluatorRuns": [{"evaluatorId": "a1", "result": result}]}


@pytest.mark.parametrize(
    ("row", "scores", "overall_score"),
    [
        ({"Status": "Completed", "Result": {"score": 0.92}}, {}, 0.92),
        ({"Result": {"Scores": [{"EvaluatorId": "A1", "Value": 0}]}}, {"Same": 0}, None),
        (build_typed_row(0, True), {"Same": True}, None),
        (build_typed_row(1, 0.5), {"Same": 0.5}, None),
        ({"status": "completed", "result": None}, {}, None),
    ],
)
def test_score_formats(row, scores, overall_score):
    trial = parse_trial(row, NAMES)

    assert (trial.scores, trial.overall_score, trial.error) == (scores, overall_score, "")


@pytest.mark.parametrize(
    ("row", "error"),
    [
        (build_typed_row(2, 0, justification="no model"), "the evaluator 'Same' failed: no model"),
        ({"status": "running", "result": {"score": 1}}, "has the status running"),
        ({"status": 4, "result": {"score": 1}}, "has the status failed"),
        ({"error": {"message": "out of units"}, "result": {"score": 1}}, "out of units"),
        ({"result": {"scores": [{"evaluatorId": "b2", "value": 1}]}}, "no evaluator of the set"),
        (build_typed_row(1, 1) | {"result": {"score": 0.5}}, "its score is 0.5, but"),
        (
            build_typed_row(1, 1) | {"result": {"scores": [{"evaluatorId": "a1", "value": 0}]}},
            "contradict",
        ),
        (
            build_typed_row(1, 1) | {"result": {"scores": [{"evaluatorId": "a1", "value": "1"}]}},
            "contradict",
        ),
    ],
)
def test_error_formats(row, error):
    assert error in parse_trial(row, NAMES).error


@pytest.mark.parametrize("encode_value", [dict, json.dumps])
def test_prediction_is_read_from_object_or_json_text(encode_value):
    row = build_typed_row(1, 0, details=encode_value({"Expected": "a", "Actual": "b"}))

    assert parse_trial(row, NAMES).predictions == {"Same": Prediction("a", "b")}


def test_excluded_evaluator_counts_in_no_score():
    row = build_typed_row(2, 0) | {"result": {"score": 0.5}}

    trial = parse_trial(row, {"a1": None})
    assert (trial.scores, trial.overall_score, trial.error) == ({}, None, "")


def test_evaluation_identity_in_both_formats():
    assert get_evaluation_identity({"evalSnapshot": {"id": "E1", "name": "One"}}) == ("e1", "One")
    assert get_evaluation_identity({"DataPoint": "One "}) == ("", "One")
