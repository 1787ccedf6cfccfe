"""UiPath's SDK accepts what import, init and the examples produce, and scores it as before."""

import pytest

from project.project_files import (
    IMPORT_ARGUMENTS,
    OUTPUT_PROMPT,
    TRAJECTORY_PROMPT,
    build_eval_set,
    build_evaluation,
    build_evaluator,
    build_legacy_evaluation,
    build_legacy_evaluator,
    build_legacy_set,
    write_project,
)
from uip_evalsync.manifest.evaluator_types import load_evaluator_types
from workspace import MANIFEST, REPOSITORY

EXAMPLES = sorted((REPOSITORY / "examples").rglob("*.evalsync.yaml"))


@pytest.fixture
def assert_accepted(sdk, export_manifest):
    """Return a function that asserts that the SDK loads a manifest and ignores no criteria key."""

    def check_manifest(manifest_path):
        eval_sets = [sdk("load", path) for path in export_manifest(manifest_path)]
        assert any(eval_set["cases"] for eval_set in eval_sets)
        for eval_set in eval_sets:
            for declared_criteria, parsed_criteria in eval_set["criteria"]:
                assert parsed_criteria.keys() == declared_criteria.keys()

    return check_manifest


@pytest.mark.parametrize("example_path", EXAMPLES, ids=lambda path: path.name)
def test_sdk_accepts_example(assert_accepted, example_path):
    assert_accepted(example_path)


def test_sdk_accepts_starter(project, assert_accepted):
    project.run_cli("init", "--out", MANIFEST)
    assert_accepted(project.directory / MANIFEST)


def test_sdk_accepts_imported_legacy_judges(project, assert_accepted):
    judges = [
        build_legacy_evaluator("a", "Meaning", 1, 5, prompt=OUTPUT_PROMPT, model="same-as-agent"),
        build_legacy_evaluator("b", "Path", 3, 7, prompt=TRAJECTORY_PROMPT, model="m", maxTokens=9),
    ]
    case = build_legacy_evaluation("x", {"n": 1}, expectedAgentBehavior="Asks first")
    write_project(project, judges, [build_legacy_set("S", ["a", "b"], case)])
    project.run_cli(*IMPORT_ARGUMENTS, "--judge-model", "m")
    assert_accepted(project.directory / MANIFEST)


LEGACY_PROJECT = (
    [
        build_legacy_evaluator("a", "Whole", 0, 1),
        build_legacy_evaluator("b", "Queue", 0, 1, targetOutputKey="queue"),
        build_legacy_evaluator("c", "Alike", 0, 6),
    ],
    build_legacy_set(
        "S",
        list("abc"),
        *(
            build_legacy_evaluation(text, {"queue": text})
            for text in ("billing", "BILLING", "bill")
        ),
    ),
)
CURRENT_PROJECT = (
    [
        build_evaluator(
            "a", "Same", defaultEvaluationCriteria={"expectedOutput": {"queue": "billing"}}
        ),
        build_evaluator("b", "Mentions", "contains"),
    ],
    build_eval_set(
        "S",
        ["a", "b"],
        build_evaluation("default", {"a": None}),
        build_evaluation("empty", {"a": None}, expectedOutput={}),
        build_evaluation(
            "own", {"a": None, "b": {"searchText": "bill"}}, expectedOutput={"queue": "x"}
        ),
    ),
)


@pytest.mark.parametrize(
    ("evaluators", "eval_set"), [LEGACY_PROJECT, CURRENT_PROJECT], ids=["legacy", "current"]
)
def test_import_preserves_scores(project, export_manifest, score_set, evaluators, eval_set):
    [original_path] = write_project(project, evaluators, [eval_set])
    project.run_cli(*IMPORT_ARGUMENTS)
    original_scores = score_set(original_path)
    assert len(set(original_scores.values())) > 1
    max_score = 1 if "version" in eval_set else 100
    scaled_scores = {key: score / max_score for key, score in original_scores.items()}
    assert score_set(*export_manifest(project.directory / MANIFEST)) == pytest.approx(scaled_scores)


@pytest.mark.parametrize("type_id", load_evaluator_types())
def test_evaluator_type_has_sdk_keys(project, sdk, export_manifest, type_id):
    config = {"positiveClass": "a", "classes": ["a"]}
    suite = {
        "evaluators": [{"name": "E", "evaluatorTypeId": type_id, "evaluatorConfig": config}],
        "evalSets": [{"name": "S", "evaluatorRefs": ["E"], "evaluations": []}],
    }
    sdk_keys = sdk("load", *export_manifest(project.write_manifest(suite)))["evaluators"]["E"]
    evaluator_type = load_evaluator_types()[type_id]
    assert set(sdk_keys["config"]) == evaluator_type.settings.keys()
    assert sdk_keys["criteria"] == [evaluator_type.criteria_key]
