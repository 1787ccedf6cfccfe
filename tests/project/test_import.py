"""`evalsync import`, checked against the live objects after an apply."""

import json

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
    get_live_criteria,
    get_live_refs,
    write_project,
)
from workspace import MANIFEST

EXACT_EVALUATOR = build_evaluator("e-1", "Same")
CONTAINS_EVALUATOR = build_evaluator(
    "e-2", "Mentions", "contains", defaultEvaluationCriteria={"searchText": "ok"}
)
EDGE_VALUES = {"zip": "01234", "<<": [None, 1.0, 2**70, "NO", " a\r\n", "b\n\n"], "": {}, "1": "😀"}


def import_and_apply(project, *flags):
    result = project.run_cli(*IMPORT_ARGUMENTS, *flags)
    project.apply_manifests()
    return result.stderr


def test_import_resolves_ids_and_preserves_values(project, service):
    criteria = {"e-1": None, "e-2": {"searchText": "5"}}
    case = build_evaluation(
        "a: b/c",
        criteria,
        inputs=EDGE_VALUES,
        expectedOutput=EDGE_VALUES,
        expectedAgentBehavior="Adds",
    )
    described_evaluator = EXACT_EVALUATOR | {"name": "Top name", "description": "Equal"}
    write_project(
        project,
        [described_evaluator, CONTAINS_EVALUATOR],
        [build_eval_set("Sums", ["e-1", "e-2"], case)],
    )
    stderr = import_and_apply(project)
    assert stderr == "Imported 2 evaluators, 1 eval set, 1 evaluation. Left out: nothing.\n"
    live_row = service.get_row("evaluations", "a: b/c")
    assert (
        json.dumps(live_row["inputs"])
        == json.dumps(live_row["expectedOutput"])
        == json.dumps(EDGE_VALUES)
    )
    assert live_row["expectedBehavior"] == "Adds"
    assert get_live_refs(service, "Sums") == ["Mentions", "Top name"]
    assert get_live_criteria(service, "a: b/c") == {
        "Top name": None,
        "Mentions": {"searchText": "5"},
    }
    assert service.get_row("evaluators", "Top name")["description"] == "Equal"
    assert (
        service.get_row("evaluators", "Mentions")["evaluatorConfig"]
        == CONTAINS_EVALUATOR["evaluatorConfig"]
    )


def test_partial_criteria_stay_partial(project, service):
    case = build_evaluation("a", {"e-2": None})
    write_project(
        project, [EXACT_EVALUATOR, CONTAINS_EVALUATOR], [build_eval_set("S", ["e-1", "e-2"], case)]
    )
    import_and_apply(project)
    assert get_live_criteria(service, "a") == {"Mentions": None}


def test_duplicate_names_get_unused_suffix(project, service):
    cases = [
        build_evaluation(name, {"e-2": None}, inputs={"n": index})
        for index, name in enumerate("aa")
    ]
    cases.append(build_evaluation("a (2)", {"e-2": None}, inputs={"n": 2}))
    sets = [build_eval_set("S", ["e-2"], *cases), build_eval_set("S", ["e-1"])]
    write_project(project, [EXACT_EVALUATOR, build_evaluator("e-2", "Same", "contains")], sets)
    assert import_and_apply(project).count("the name is repeated") == 3
    numbers = {row["name"]: row["inputs"]["n"] for row in service.list_rows("evaluations")}
    assert numbers == {"a": 0, "a (3)": 1, "a (2)": 2}
    assert (get_live_refs(service, "S"), get_live_refs(service, "S (2)")) == (
        ["Same (2)"],
        ["Same"],
    )


def test_names_equal_in_nfc_are_duplicates(project, service):
    write_project(project, [], [build_eval_set("Café", []), build_eval_set("Cafe\u0301", [])])
    assert "the name is repeated" in import_and_apply(project)
    assert sorted(service.list_names("evalSets")) == ["Cafe\u0301 (2)", "Café"]


def test_nameless_object_is_named_by_id(project, service):
    case = build_evaluation(" ", {"e-1": None}, id=404)
    write_project(
        project, [EXACT_EVALUATOR | {"evaluatorConfig": None}], [build_eval_set("S", ["e-1"], case)]
    )
    import_and_apply(project)
    assert get_live_criteria(service, "404") == {"e-1": None}


def test_evaluator_configs_override_refs(project, service):
    weighted_set = build_eval_set(
        "S", ["gone"], evaluatorConfigs=["e-1", {"ref": "e-2", "weight": 3}]
    )
    write_project(
        project,
        [EXACT_EVALUATOR, CONTAINS_EVALUATOR],
        [weighted_set, build_eval_set("T", ["e-1"], evaluatorConfigs=[])],
    )
    assert "the weight 3 of 'e-2' is not carried over" in import_and_apply(project)
    assert (get_live_refs(service, "S"), get_live_refs(service, "T")) == (
        ["Mentions", "Same"],
        ["Same"],
    )


def test_files_with_shared_id_both_score(project, service):
    case = build_evaluation("a", {"e-1": None})
    write_project(
        project,
        [EXACT_EVALUATOR, CONTAINS_EVALUATOR | {"id": "e-1"}],
        [build_eval_set("S", ["e-1"], case)],
    )
    assert "share the id 'e-1'" in import_and_apply(project)
    assert get_live_criteria(service, "a") == {"Same": None, "Mentions": None}


def test_id_takes_precedence_over_file_name(project, service):
    write_project(
        project,
        {"other": EXACT_EVALUATOR, "e-1": CONTAINS_EVALUATOR},
        [build_eval_set("S", ["e-1"])],
    )
    import_and_apply(project)
    assert get_live_refs(service, "S") == ["Same"]


def test_snake_case_keys_are_read(project, service):
    case = {"name": "a", "expected_output": {"n": 1}, "evaluation_criterias": {"e-1": None}}
    snake_case_set = {
        "version": "1.0",
        "name": "S",
        "evaluator_refs": ["e-1"],
        "evaluations": [case],
    }
    write_project(project, [EXACT_EVALUATOR], [snake_case_set])
    assert "warning" not in import_and_apply(project)
    assert service.get_row("evaluations", "a")["expectedOutput"] == {"n": 1}
    assert get_live_criteria(service, "a") == {"Same": None}


def test_empty_expected_output_overrides_default(project, service):
    evaluator_with_default = build_evaluator(
        "e-1", "Same", defaultEvaluationCriteria={"expectedOutput": {"n": 1}}
    )
    case = build_evaluation("a", {"e-1": None}, expectedOutput={})
    write_project(project, [evaluator_with_default], [build_eval_set("S", ["e-1"], case)])
    import_and_apply(project)
    assert get_live_criteria(service, "a") == {"Same": {"expectedOutput": {}}}


def test_legacy_evaluators_become_current_types(project, service):
    evaluators = [
        build_legacy_evaluator("a", "Equal", 0, 1, targetOutputKey="t", lineByLineEvaluation=True),
        build_legacy_evaluator("b", "Alike", 0, 6),
        build_legacy_evaluator("c", "Meaning", 1, 5, prompt=OUTPUT_PROMPT, model="same-as-agent"),
        build_legacy_evaluator(
            "d", "Path", 3, 7, prompt=TRAJECTORY_PROMPT, model="own", temperature=0
        ),
    ]
    case = build_legacy_evaluation("x", {"t": 1}, expectedAgentBehavior="Asks first")
    write_project(
        project,
        evaluators,
        [build_legacy_set("S", list("abcd"), case, batchSize=4, timeoutMinutes=7)],
        scope="agent/evals",
    )
    assert "warning" not in import_and_apply(project, "--judge-model", "chosen")
    project.run_cli("validate", "--strict")
    actual_settings = {
        row["evaluatorConfig"].pop("name"): (row["evaluatorTypeId"], row["evaluatorConfig"])
        for row in service.list_rows("evaluators")
    }
    assert actual_settings == {
        "Equal": (
            "uipath-exact-match",
            {"caseSensitive": True, "targetOutputKey": "t", "lineByLineEvaluator": True},
        ),
        "Alike": ("uipath-json-similarity", {"targetOutputKey": "*"}),
        "Meaning": (
            "uipath-llm-judge-output-semantic-similarity",
            {"model": "chosen", "prompt": OUTPUT_PROMPT, "targetOutputKey": "*"},
        ),
        "Path": (
            "uipath-llm-judge-trajectory-similarity",
            {"model": "own", "prompt": TRAJECTORY_PROMPT, "temperature": 0},
        ),
    }
    behavior_criteria = {"Path": {"expectedAgentBehavior": "Asks first"}}
    assert get_live_criteria(service, "x") == dict.fromkeys(actual_settings) | behavior_criteria
    live_row = service.get_row("evalSets", "S")
    assert (live_row["batchSize"], live_row["timeoutMinutes"]) == (4, 7)


def test_legacy_set_is_scored_by_all_evaluators(project, service):
    evaluators = [
        build_legacy_evaluator("a", "Equal", 0, 1),
        build_legacy_evaluator("b", "Alike", 0, 6),
    ]
    case_without_criteria = build_legacy_evaluation("x", {"n": 1}, evaluationCriterias={"a": None})
    criteria = {"expectedOutput": {"n": 2}}
    case_with_criteria = build_legacy_evaluation("y", {"n": 1}, evaluationCriterias={"a": criteria})
    write_project(
        project,
        evaluators,
        [build_legacy_set("S", ["a", "b"], case_without_criteria, case_with_criteria)],
    )
    assert "evaluation 'y': its evaluationCriterias now count" in import_and_apply(project)
    assert get_live_criteria(service, "x") is None
    assert get_live_criteria(service, "y") == {"Equal": criteria, "Alike": None}


def test_flow_refs_resolve_by_file_name_within_scope(project, service):
    case = build_evaluation("a", {"same": None, "e-2": {"searchText": "x"}})
    first_set = build_eval_set("One", ["same.json", "mentions"], case)
    write_project(
        project,
        {"same": EXACT_EVALUATOR, "mentions": CONTAINS_EVALUATOR},
        [first_set],
        "agent/evals/1f0c",
    )
    other_evaluators = {"same": build_evaluator("e-1", "Other")}
    write_project(project, other_evaluators, [build_eval_set("Two", ["same"])], "agent/evals/9b2d")
    project.write_file("agent/evals/1f0c/owner.json", "{}")
    import_and_apply(project)
    assert get_live_criteria(service, "a") == {"Same": None, "Mentions": {"searchText": "x"}}
    assert get_live_refs(service, "One") == ["Mentions", "Same"]
    assert get_live_refs(service, "Two") == ["Other"]


@pytest.mark.parametrize("directory", [".", "agent", "agent/evals", "agent/evals/eval-sets"])
def test_import_accepts_any_ancestor_directory(project, directory):
    write_project(project, [EXACT_EVALUATOR], [build_eval_set("S", ["e-1"])], "agent/evals")
    for unrelated_directory in (
        "src/evaluators",
        ".git/evals/evaluators",
        "evals/evaluators/custom/types",
    ):
        project.write_file(f"agent/{unrelated_directory}/stray.json", "[]")
    result = project.run_cli("import", directory)
    assert "no process was given" in result.stderr
    assert "Imported 1 evaluator, 1 eval set" in result.stderr
    project.write_file(MANIFEST, result.stdout.encode())
    project.apply_manifests("--backend", "local")


def test_nested_projects_are_not_merged(project):
    for name in ("billing", "returns"):
        write_project(project, [EXACT_EVALUATOR], [], f"agent/{name}/evals")
    stderr = project.run_failing_cli(*IMPORT_ARGUMENTS)
    assert all(phrase in stderr for phrase in ("2 projects", "billing", "returns"))
    write_project(project, [CONTAINS_EVALUATOR], [])
    stderr = project.run_cli(*IMPORT_ARGUMENTS).stderr
    assert stderr.count("is another project") == 2
    assert "Imported 1 evaluator," in stderr


def test_manifest_is_overwritten_only_with_force(project):
    write_project(project, [EXACT_EVALUATOR], [])
    project.write_file(MANIFEST, "mine")
    assert "--force" in project.run_failing_cli(*IMPORT_ARGUMENTS)
    assert project.read_file(MANIFEST) == "mine"
    project.run_cli(*IMPORT_ARGUMENTS, "--force")
    project.run_cli("validate")
