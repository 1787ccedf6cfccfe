"""Unsupported objects are errors or, with --skip-unsupported, are named and counted."""

import errno
import os

import pytest

from project.project_files import (
    IMPORT_ARGUMENTS,
    build_eval_set,
    build_evaluation,
    build_evaluator,
    build_legacy_evaluator,
    get_live_criteria,
    get_live_refs,
    write_project,
)
from workspace import MANIFEST

EXACT_EVALUATOR = build_evaluator("e-1", "Same")
JUDGE_TYPE = "llm-judge-output-semantic-similarity"


def assert_refused_then_skipped(project, *phrases):
    """Expect `phrases` without and with --skip-unsupported. Return the last line of stderr."""
    error = project.run_failing_cli(*IMPORT_ARGUMENTS)
    assert "--skip-unsupported" in error
    assert not (project.directory / MANIFEST).exists()
    warnings = project.run_cli(*IMPORT_ARGUMENTS, "--skip-unsupported").stderr
    assert all(phrase in error and phrase in warnings for phrase in phrases)
    project.apply_manifests()
    return warnings.splitlines()[-1]


def test_unsupported_evaluations_are_refused_or_skipped(project, service):
    unsupported_fields = [
        ("mockingStrategy", {"type": "llm", "prompt": "Say yes"}),
        ("mocking_strategy", {"type": "mockito"}),
        ("inputMockingStrategy", {"prompt": "Make one up"}),
        ("simulateTools", True),
        ("simulateInput", True),
        ("simulations", [{"componentId": "mail", "componentType": "connector"}]),
        ("conversationalInputs", {"currentUserPrompt": {"text": "Hi"}}),
        ("inputs", ["a list"]),
        ("evaluationCriterias", {"e-1": "text"}),
        ("expectedAgentBehavior", ["a list"]),
        ("expectedBehavior", ["a list"]),
    ]
    cases = [
        build_evaluation(key, {"e-1": None}, **{key: value}) for key, value in unsupported_fields
    ]
    eval_set = build_eval_set("S", ["e-1"], *cases, build_evaluation("valid", {"e-1": None}))
    write_project(project, [EXACT_EVALUATOR], {"orders": eval_set})

    names = [repr(case["name"]) for case in cases]
    summary = assert_refused_then_skipped(project, "orders.json:", *names)

    assert summary.endswith("Left out: 11 evaluations.")
    assert service.list_names("evaluations") == ["valid"]


def test_node_set_is_imported_without_cases(project, service):
    cases = (build_evaluation(f"case {index}", {"e-1": None}) for index in range(30))
    write_project(project, [EXACT_EVALUATOR], [build_eval_set("S", ["e-1"], *cases, nodeEval=True)])
    assert assert_refused_then_skipped(project, "30 evaluations (").endswith("out: 30 evaluations.")
    assert (service.list_names("evalSets"), service.list_names("evaluations")) == (["S"], [])


def test_unsupported_evaluators_are_refused_or_skipped(project, service):
    custom_code = "it is custom code"
    agent_model = "the model 'same-as-agent'"
    evaluators_and_causes = [
        (build_evaluator("a", "a") | {"evaluatorSchema": "file://mine.py:Mine"}, custom_code),
        (build_evaluator("b", "b") | {"evaluatorTypeId": "file://types/mine.json"}, custom_code),
        (build_evaluator("c", "c", JUDGE_TYPE, model="same-as-agent"), agent_model),
        (build_legacy_evaluator("d", "d", 1, 5, prompt="Judge"), agent_model),
        (build_legacy_evaluator("e", "e", 0, 10), "the legacy category/type 0/10"),
        (build_legacy_evaluator("f", "f", 1, 9), "the legacy category/type 1/9"),
        (build_legacy_evaluator("g", "g", 2, 4), "the legacy category/type 2/4"),
        ({"id": "h", "name": "h"}, "it has neither evaluatorTypeId"),
        (build_evaluator("i", "i") | {"evaluatorTypeId": ["x"]}, "evaluatorTypeId is not text"),
    ]
    evaluators = {evaluator["id"]: evaluator for evaluator, _ in evaluators_and_causes}
    case = build_evaluation("a", {"e-1": None} | {ref: {"x": 1} for ref in evaluators})
    eval_set = build_eval_set("S", ["e-1", *evaluators], case)
    write_project(project, {"same": EXACT_EVALUATOR, **evaluators}, [eval_set])

    messages = [f"{evaluator['id']!r}: {cause}" for evaluator, cause in evaluators_and_causes]
    summary = assert_refused_then_skipped(project, "a.json:", *messages)

    assert summary.endswith("Left out: 9 evaluators.")
    assert get_live_refs(service, "S") == ["Same"]
    assert get_live_criteria(service, "a") == {"Same": None}


def test_dangling_refs_and_criteria_are_refused_or_skipped(project, service):
    case = build_evaluation("a", {"e-1": None, "gone": None, "typo": {"searchText": "x"}})
    write_project(project, [EXACT_EVALUATOR], [build_eval_set("S", ["e-1", "gone"], case)])
    last_line = assert_refused_then_skipped(
        project, "'gone' in evaluatorRefs", "'typo' in evaluationCriterias"
    )
    assert last_line.endswith("Left out: 1 dangling ref, 1 dangling criteria key.")
    stderr = project.run_cli(*IMPORT_ARGUMENTS, "--skip-unsupported", "--force").stderr
    assert "left out a dangling ref of eval set 'S'" in stderr
    assert get_live_criteria(service, "a") == {"Same": None}


@pytest.mark.parametrize("criteria", [{}, None, {"odd": None}])
def test_import_warns_when_scoring_changes(project, criteria):
    unsupported_evaluator = build_legacy_evaluator("odd", "Odd", 0, 10)
    write_project(
        project,
        [EXACT_EVALUATOR, unsupported_evaluator],
        [build_eval_set("S", ["e-1", "odd"], build_evaluation("a", criteria))],
    )
    stderr = project.run_cli(*IMPORT_ARGUMENTS, "--skip-unsupported").stderr
    assert "eval set 'S': it is no longer scored by 'Odd'" in stderr
    assert "evaluation 'a': evaluationCriterias names none" in stderr


def test_unknown_non_empty_fields_are_reported(project):
    case = build_evaluation("a", {"e-1": None}, tags=["slow"], mockingStrategy=None, simulations=[])
    case |= {"expectedAgentBehavior": "Asks first", "expectedBehavior": ["a list"]}
    extra_fields = {"modelSettings": [{"id": "m"}], "agentMemoryEnabled": False, "batchSize": 0}
    write_project(project, [EXACT_EVALUATOR], [build_eval_set("S", ["e-1"], case, **extra_fields)])
    *warnings, _ = project.run_cli(*IMPORT_ARGUMENTS).stderr.splitlines()
    keys = [line.partition(" is not carried over")[0].split()[-1] for line in warnings]
    assert sorted(keys) == ["'expectedBehavior'", "'modelSettings'", "'tags'", "batchSize"]
    project.apply_manifests()


def test_judge_model_fills_only_unspecified_models(project, service):
    models = {"A": {"model": "same-as-agent"}, "B": {}, "C": {"model": "own"}}
    write_project(
        project, [build_evaluator(name, name, JUDGE_TYPE, **models[name]) for name in models], []
    )
    assert "name a model with --judge-model" in project.run_failing_cli(*IMPORT_ARGUMENTS)
    assert "--judge-model" in project.run_failing_cli(
        *IMPORT_ARGUMENTS, "--judge-model", "same-as-agent"
    )
    project.run_cli(*IMPORT_ARGUMENTS, "--judge-model", "chosen")
    project.apply_manifests()
    actual_models = [
        service.get_row("evaluators", name)["evaluatorConfig"]["model"] for name in models
    ]
    assert actual_models == ["chosen", "chosen", "own"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"name": "S"\n"id": "s"}', "bad.json:3:1: error: not valid JSON"),
        (b'{"name": "S", "name": "T"}', "the key 'name' is repeated"),
        (b'{"n": NaN}', "NaN is not a JSON value"),
        ('{"name": "K\xf6ln"}'.encode("cp1252"), "is not UTF-8"),
        (b"", "is empty"),
        (b"[" * 5000 + b"]" * 5000, "nested more than"),
    ],
    ids=["comma", "repeated", "nan", "cp1252", "empty", "deep"],
)
def test_malformed_file_is_never_skipped(project, content, message):
    project.write_file("agent/evals/eval-sets/bad.json", content)
    assert message in project.run_failing_cli(*IMPORT_ARGUMENTS, "--skip-unsupported")


@pytest.mark.parametrize("content", ["[]", "null", '{"results": 1}', '{"evaluations": 1}'])
def test_json_of_wrong_shape_is_refused_or_skipped(project, content):
    project.write_file("agent/evals/eval-sets/bad.json", content)
    assert assert_refused_then_skipped(project, "bad.json:1:").endswith("Left out: 1 eval set.")


def test_evaluation_that_is_not_an_object_is_skipped_without_its_set(project, service):
    eval_set = build_eval_set("S", ["e-1"], None, build_evaluation("valid", {"e-1": None}))
    write_project(project, [EXACT_EVALUATOR], [eval_set])

    summary = assert_refused_then_skipped(project, "0.json:9:5:", "not a JSON object")

    assert summary.endswith("Left out: 1 evaluation.")
    assert service.list_names("evaluations") == ["valid"]


def test_directory_without_project_files_is_refused(project):
    project.write_file("agent/main.py", "")
    assert "no eval-sets/*.json" in project.run_failing_cli(*IMPORT_ARGUMENTS)


def test_unreadable_set_directory_is_not_treated_as_empty(project, monkeypatch):
    write_project(project, [EXACT_EVALUATOR], [build_eval_set("S", ["e-1"])])
    original_scandir = os.scandir

    # File modes would not stop root.
    def deny_eval_sets(path):
        if str(path).rstrip(os.sep).endswith("eval-sets"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", deny_eval_sets)
    assert "eval-sets: Permission denied" in project.run_failing_cli(
        *IMPORT_ARGUMENTS, "--skip-unsupported"
    )
