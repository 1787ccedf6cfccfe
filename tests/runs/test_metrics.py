"""Classification metrics and aggregators. The expected values follow from the counts below."""

import json

import pytest

from suites import build_case
from uip_evalsync.runs.metrics import Metric, Prediction, compute_metric

# Class a: 2 correct of 3 predicted and 2 expected. b: 1 of 1 and 3. c: 0 of 1 and 0.
PREDICTIONS = [("A", "a"), ("a", "A"), ("b", "a"), ("b", "b"), ("b", "c")]
CLASSES = ("a", "b", "c")


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (Metric("precision", ("a",)), 2 / 3),
        (Metric("recall", ("b",)), 1 / 3),
        (Metric("f-score", ("b",), f_value=2), 5 / 13),
        (Metric("precision", CLASSES), (2 / 3 + 1) / 3),
        (Metric("f-score", CLASSES), (0.8 + 0.5) / 3),
        (Metric("recall", CLASSES, "micro"), 3 / 5),
        (Metric("precision", ("a", "c")), 1 / 2),
    ],
)
def test_metric_values(metric, expected):
    predictions = [Prediction(*classes) for classes in PREDICTIONS]

    assert compute_metric(metric, predictions) == pytest.approx(expected)


def write_classifier(project, type_id, config, min_score=None):
    cases = [
        build_case(f"case {index}", evaluationCriterias={"Class": {"expectedClass": expected}})
        for index, (expected, _) in enumerate(PREDICTIONS)
    ]
    if type_id == "uipath-exact-match":
        cases = [build_case(case["name"]) for case in cases]
    evaluator = {"name": "Class", "evaluatorTypeId": type_id, "evaluatorConfig": config}
    eval_set = {"name": "S", "evaluatorRefs": ["Class"], "evaluations": cases}
    project.write_manifest(
        {"evaluators": [evaluator], "evalSets": [eval_set | {"minScore": min_score}]}
    )


def build_script():
    """Return a script in which the evaluator `Class` reports `PREDICTIONS`."""
    return {
        f"case {index}": {
            "scores": {
                "Class": {
                    "score": int(expected.lower() == actual.lower()),
                    "details": {"expected": expected, "actual": actual},
                }
            }
        }
        for index, (expected, actual) in enumerate(PREDICTIONS)
    }


def test_set_score_is_metric_and_not_accuracy(project, agent):
    config = {"positiveClass": "B", "metric_type": "recall"}
    write_classifier(project, "uipath-binary-classification", config, min_score=0.5)
    agent.write_script(build_script())

    [eval_set] = agent.run_json("--out", "run.txt", expected_code=2)["sets"]

    assert eval_set["scores"] == {"Class": pytest.approx(1 / 3)}
    assert "Class  0.33  recall" in project.read_file("run.txt")


def test_crashed_case_counts_as_false_negative(project, agent):
    config = {"positiveClass": "a", "metricType": "recall"}
    write_classifier(project, "uipath-binary-classification", config)
    agent.write_script(build_script() | {"case 0": None})

    assert agent.run_json(expected_code=1)["sets"][0]["score"] == 0.5


def test_junit_fails_if_metric_is_low_although_every_case_passes(project, agent):
    config = {"classes": ["a", "b", "c"]}
    write_classifier(project, "uipath-multiclass-classification", config, min_score=0.5)
    agent.write_script(dict.fromkeys(build_script(), build_script()["case 0"]))

    [failure] = agent.run_junit(expected_code=2).iter("failure")

    assert failure.text == "scored 0.33, below minScore 0.5"


def test_result_without_prediction_is_error(project, agent):
    write_classifier(project, "uipath-binary-classification", {"positiveClass": "a"})

    assert "its precision cannot be computed" in agent.run_cli(expected_code=1).stdout


def test_baseline_without_predictions_gives_no_previous_metric(project, agent):
    write_classifier(project, "uipath-binary-classification", {"positiveClass": "a"})
    agent.save_baseline(build_script())
    assert agent.run_json("--baseline", "before.json")["sets"][0]["baseline"]["score"] == 2 / 3
    baseline = json.loads(project.read_file("before.json"))
    for case in baseline["sets"][0]["cases"]:
        del case["trials"]
    project.write_file("before.json", json.dumps(baseline))

    assert agent.run_json("--baseline", "before.json")["sets"][0]["baseline"] is None


def test_aggregators_are_reported_and_do_not_change_score(project, agent):
    aggregators = [
        {"type": "recall", "averaging": "micro"},
        {"type": "fscore", "averaging": "macro"},
        {"type": "fscore", "averaging": "micro", "fValue": 2},
        {"type": "confusion_matrix"},
    ]
    write_classifier(
        project, "uipath-exact-match", {"classes": CLASSES, "aggregators": aggregators}
    )
    agent.write_script(build_script())

    [eval_set] = agent.run_json("--out", "run.txt")["sets"]

    assert eval_set["score"] == 0.6
    assert eval_set["aggregators"].pop("Class::confusion_matrix")["b"] == {"a": 1, "b": 1, "c": 1}
    assert eval_set["aggregators"] == {
        "Class::recall": 0.6,
        "Class::fscore.macro.fb1.0": pytest.approx(1.3 / 3),
        "Class::fscore.micro.fb2.0": 0.6,
    }
    assert "Class::fscore.macro.fb1.0  0.43" in project.read_file("run.txt")
