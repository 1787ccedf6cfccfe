"""`evalsync export`."""

import json

import pytest

from project.project_files import (
    IMPORT_ARGUMENTS,
    build_eval_set,
    build_evaluation,
    build_evaluator,
    build_legacy_evaluator,
    build_legacy_set,
    write_project,
)
from suites import SMALL_SUITE, build_case, build_suite
from workspace import MANIFEST

EXPORT_ARGUMENTS = ("export", MANIFEST, "--project", "agent")
SIMULATIONS = [{"componentId": "pay", "componentType": "tool"}]
CUSTOM_EVALUATOR = build_evaluator("own", "Own") | {"evaluatorSchema": "file://own.py:Own"}


def run_export(project, *flags):
    """Export, and assert that `--check` then finds no changes."""
    result = project.run_cli(*EXPORT_ARGUMENTS, "--force", *flags)
    project.run_cli(*EXPORT_ARGUMENTS, "--check", *flags)
    return result


def read_exported_file(project, name):
    return json.loads(project.read_file(f"agent/evaluations/{name}.json"))


def read_project_files(project):
    scope = project.directory / "agent"
    return {path.relative_to(scope).as_posix(): path.read_bytes() for path in scope.rglob("*.json")}


def list_case_names(project, name="orders"):
    return [
        case["name"] for case in read_exported_file(project, f"eval-sets/{name}")["evaluations"]
    ]


def test_export_creates_sdk_files(project):
    project.write_manifest(SMALL_SUITE)

    assert (
        "+ agent/evaluations/eval-sets/orders.json"
        in project.run_cli(*EXPORT_ARGUMENTS, "--check", expected_code=2).stdout
    )
    assert not (project.directory / "agent").exists()
    project.run_cli(*EXPORT_ARGUMENTS)

    assert read_exported_file(project, "evaluators/same") == {
        "version": "1.0",
        "id": "same",
        "name": "Same",
        "evaluatorTypeId": "uipath-exact-match",
        "evaluatorConfig": {"name": "Same"},
    }
    orders_set = read_exported_file(project, "eval-sets/orders")
    assert (orders_set["version"], orders_set["evaluatorRefs"]) == ("1.0", ["judge", "same"])
    assert [case["evaluationCriterias"] for case in orders_set["evaluations"]] == [
        {"same": None, "judge": {"expectedOutput": {"queue": "delivery"}}},
        {"same": None, "judge": None},
    ]
    assert project.service.requests == []


def test_trajectory_judge_gets_behavior_in_criteria(project):
    suite = build_suite(0)
    trajectory_judge = {"name": "Path", "evaluatorTypeId": "uipath-llm-judge-trajectory-similarity"}
    suite["evaluators"].append(trajectory_judge)
    cases = [build_case("x", expectedBehavior="Asks first")]
    suite["evalSets"][0] |= {"evaluatorRefs": ["Same", "Path"], "evaluations": cases}
    project.write_manifest(suite)

    run_export(project)

    [exported_case] = read_exported_file(project, "eval-sets/orders")["evaluations"]
    assert exported_case["expectedAgentBehavior"] == "Asks first"
    assert exported_case["evaluationCriterias"] == {
        "path": {"expectedAgentBehavior": "Asks first"},
        "same": None,
    }


def test_imported_project_needs_no_export(project):
    snake_case_evaluation = {
        "id": "s",
        "name": "snake",
        "inputs": {},
        "evaluation_criterias": {"b": {}},
    }
    cases = [
        build_evaluation("one", {"b": {"searchText": "x"}, "a": None}, expectedOutput="x"),
        snake_case_evaluation,
    ]
    unnamed_evaluator = {**build_evaluator("c", ""), "evaluatorConfig": {"caseSensitive": True}}
    evaluators = [
        build_evaluator("a", "Same"),
        build_evaluator("b", "Mentions", "contains"),
        unnamed_evaluator,
        CUSTOM_EVALUATOR,
    ]
    weighted_set = build_eval_set("Weighted", [], evaluatorConfigs=[{"ref": "a", "weight": 2}])
    flow_set = build_eval_set(
        "Flow", ["0.json", "own"], build_evaluation("x", {"0.json": None, "own": {"n": 1}})
    )
    write_project(
        project, evaluators, [build_eval_set("Smoke", ["b", "a"], *cases), flow_set, weighted_set]
    )
    project.run_cli(*IMPORT_ARGUMENTS, "--skip-unsupported")

    assert "matches the manifest" in project.run_cli(*EXPORT_ARGUMENTS, "--check").stdout


def test_export_preserves_ids_file_names_unknown_keys_and_formatting(project):
    old_case = build_evaluation("Old", {"e1": None}, id="c1", expectedOutput="x", note="mine")
    write_project(project, {"e": build_evaluator("e1", "Was") | {"owner": "me"}}, {"s": {}})
    content = build_eval_set("Before", ["e1"], old_case, id="s1", modelSettings=[{"id": "fast"}])
    text = json.dumps(content, indent=4).replace("\n", "\r\n")
    path = project.write_file("agent/evaluations/eval-sets/s.json", text.encode())
    suite = build_suite(0)
    suite["evaluators"][0]["renamedFrom"] = "Was"
    cases = [build_case("Newer"), {"name": "Tromsø", "renamedFrom": "Old", "inputs": {"q": 1}}]
    suite["evalSets"][0] |= {"renamedFrom": "Before", "evaluations": cases}
    project.write_manifest(suite)

    run_export(project)

    assert sorted(read_project_files(project)) == [
        "evaluations/eval-sets/s.json",
        "evaluations/evaluators/e.json",
    ]
    assert read_exported_file(project, "evaluators/e") == build_evaluator("e1", "Same") | {
        "owner": "me"
    }
    exported_set = read_exported_file(project, "eval-sets/s")
    assert {**exported_set, "evaluations": []} == {
        **content,
        "name": "Orders",
        "evaluations": [],
    }
    renamed_case = build_evaluation("Tromsø", {"e1": None}, id="c1", inputs={"q": 1}, note="mine")
    assert exported_set["evaluations"][0] == renamed_case
    assert '\r\n            "name": "Tromsø"'.encode() in path.read_bytes()


@pytest.mark.parametrize(
    ("type_id", "retained_config"), [("uipath-contains", {"note": 1}), ("newer", {})]
)
def test_config_keeps_unknown_keys_and_drops_undeclared_settings(project, type_id, retained_config):
    stored_evaluator = build_evaluator(
        "a", "Same", note=1, case_sensitive=True, targetOutputKey="x"
    )
    write_project(project, {"same": stored_evaluator}, {})
    declared_evaluator = {
        "name": "Same",
        "evaluatorTypeId": type_id,
        "evaluatorConfig": {"negated": True},
    }
    project.write_manifest({"evaluators": [declared_evaluator]})

    run_export(project)

    config = read_exported_file(project, "evaluators/same")["evaluatorConfig"]
    assert config == {"name": "Same", "negated": True, **retained_config}


def test_new_object_does_not_reuse_id_of_renamed_one(project):
    suite = build_suite(1)
    project.write_manifest(suite)
    run_export(project)
    suite["evalSets"][0]["evaluations"] = [build_case("First", renamedFrom="case 0")]
    project.write_manifest(suite)
    run_export(project)
    suite["evalSets"][0]["evaluations"] = [build_case("First"), build_case("case 0")]
    project.write_manifest(suite)
    run_export(project)

    assert (
        len({case["id"] for case in read_exported_file(project, "eval-sets/orders")["evaluations"]})
        == 2
    )


def test_new_refs_follow_project_style(project):
    write_project(
        project,
        {"e": build_evaluator("a", "Same")},
        {"orders": build_eval_set("Orders", ["e.json"])},
    )
    project.write_manifest(SMALL_SUITE)

    run_export(project)

    assert read_exported_file(project, "eval-sets/orders")["evaluatorRefs"] == [
        "e.json",
        "judge.json",
    ]


def test_one_ref_covers_files_with_shared_id(project):
    orders_set = build_eval_set(
        "Orders", ["a"], build_evaluation("x", {"a": None}, expectedOutput="x")
    )
    write_project(project, [build_evaluator("a", "One"), build_evaluator("a", "Two")], [orders_set])
    project.run_cli(*IMPORT_ARGUMENTS)

    project.run_cli(*EXPORT_ARGUMENTS, "--check")


def test_file_names_are_portable(project):
    names = ["../../up", "A: b", "a/B", "CON", "?", "x" * 300]
    project.write_manifest({"evalSets": [{"name": name} for name in names]})

    run_export(project)

    stems = ["up", "a-b", "a-b-2", "con_", "unnamed", "x" * 50]
    assert set(read_project_files(project)) == {
        f"evaluations/eval-sets/{stem}.json" for stem in stems
    }


def test_files_are_matched_by_normalized_name_and_not_by_file_name(project):
    evaluators = {"is_same": build_evaluator("is_same", "is_same")}
    write_project(project, evaluators, {"cafe-": build_eval_set("Cafe\u0301", [])})
    evaluator = {"name": "is_same", "evaluatorTypeId": "uipath-contains"}
    project.write_manifest(
        {"evaluators": [evaluator], "evalSets": [{"name": "Café", "batchSize": 2}]}
    )

    run_export(project)

    assert len(read_project_files(project)) == 2
    assert read_exported_file(project, "evaluators/is_same")["evaluatorTypeId"] == "uipath-contains"
    assert read_exported_file(project, "eval-sets/cafe-")["batchSize"] == 2


@pytest.fixture
def project_with_extras(project):
    cases = [
        build_evaluation(name, {"a": None, "b": None, "own": {}}) for name in ("case 0", "Theirs")
    ]
    evaluators = {
        "a": build_evaluator("a", "Same"),
        "b": build_evaluator("b", "Other"),
        "own": CUSTOM_EVALUATOR,
    }
    sets = {
        "orders": build_eval_set("Orders", ["a", "b", "own"], *cases),
        "x": build_eval_set("Extra", ["b"]),
    }
    write_project(project, evaluators, sets)
    project.write_manifest(build_suite(1))
    return project


def test_undeclared_objects_are_retained_unless_pruned(project_with_extras):
    project = project_with_extras
    run_export(project)
    assert len(read_project_files(project)) == 5
    assert list_case_names(project) == ["case 0", "Theirs"]
    assert read_exported_file(project, "eval-sets/orders")["evaluatorRefs"] == ["a", "own"]

    project.run_cli(*EXPORT_ARGUMENTS, "--check", "--prune", expected_code=2)
    run_export(project, "--prune")
    assert len(read_project_files(project)) == 2
    [remaining_case] = read_exported_file(project, "eval-sets/orders")["evaluations"]
    assert (remaining_case["name"], remaining_case["evaluationCriterias"]) == (
        "case 0",
        {"a": None},
    )


def test_prune_keeps_excluded_objects_and_their_evaluators(project_with_extras):
    project = project_with_extras
    suite = build_suite(1, exclude=["evalSet/Extra"])
    suite["evalSets"][0]["prune"] = False
    project.write_manifest(suite)

    assert "- agent/evaluations/evaluators/own.json" in run_export(project, "--prune").stdout

    assert len(read_project_files(project)) == 4
    assert list_case_names(project) == ["case 0", "Theirs"]
    project.write_manifest({"evaluators": suite["evaluators"]})
    assert "matches the manifest" in run_export(project, "--prune").stdout


def test_uncommitted_file_requires_force(project_with_extras):
    project = project_with_extras
    original_files = read_project_files(project)
    assert "--force" in project.run_failing_cli(*EXPORT_ARGUMENTS)
    project.commit_files()
    project.write_file(
        "agent/evaluations/eval-sets/x.json", json.dumps(build_eval_set("Extra", []))
    )
    assert "x.json" in project.run_failing_cli(*EXPORT_ARGUMENTS, "--prune")
    project.run_git("checkout", "-q", ".")
    assert read_project_files(project) == original_files

    project.run_cli(*EXPORT_ARGUMENTS, "--prune")


def test_simulations_are_refused_or_skipped_unless_mocked(project):
    mocked_case = build_evaluation("case 1", {"a": None}, mockingStrategy={"type": "llm"})
    orders_set = build_eval_set(
        "Orders", ["a"], build_evaluation("case 0", {"a": None}), mocked_case
    )
    write_project(project, [build_evaluator("a", "Same")], {"orders": orders_set})
    suite = build_suite(3)
    for case in suite["evalSets"][0]["evaluations"]:
        case["simulations"] = SIMULATIONS
    project.write_manifest(suite)

    assert "--skip-unsupported" in project.run_failing_cli(*EXPORT_ARGUMENTS, "--force")
    assert "left out" in run_export(project, "--skip-unsupported", "--prune").stderr
    assert read_exported_file(project, "eval-sets/orders")["evaluations"] == [mocked_case]


def test_legacy_project_is_refused_and_undeclared_legacy_files_are_retained(project):
    project.write_manifest(build_suite(1))
    write_project(
        project, [build_legacy_evaluator("a", "Old", 0, 1)], [build_legacy_set("Older", ["a"])]
    )
    assert "legacy format" in project.run_failing_cli(*EXPORT_ARGUMENTS, "--force")

    write_project(project, {"same": build_evaluator("same", "Same")}, {})
    run_export(project)
    project.replace_text("Orders", "Older")
    assert "0.json" in project.run_failing_cli(*EXPORT_ARGUMENTS, "--force")


def test_manifest_directory_is_not_an_export_target(project):
    project.write_manifest(build_suite(1))
    project.write_file("agent/evals/cases/orders.yaml", "[]")
    assert "+ agent/evaluations/eval-sets/orders.json" in run_export(project).stdout


def test_export_writes_to_matching_scope(project):
    project.write_manifest(build_suite(1))
    write_project(project, [build_evaluator("a", "Other")], [], scope="agent/evals/1")
    write_project(project, [build_evaluator("a", "Another")], [], scope="agent/evals/2")
    assert "in 2 directories" in project.run_failing_cli(*EXPORT_ARGUMENTS)

    write_project(project, [build_evaluator("a", "Same")], [], scope="agent/evals/2")
    assert "+ agent/evals/2/eval-sets/orders.json" in run_export(project).stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "0.json:1:"),
        ("[]", "not a JSON object"),
        ('{"version": "1.0", "name": "Orders", "evaluations": 3}', "evaluations is not a list"),
        ('{"version": "1.0", "name": "Orders", "evaluations": [3]}', "not a JSON object"),
        ('{"version": "1.0", "name": "Extra", "evaluatorRefs": 3}', "evaluatorRefs is not a list"),
    ],
)
def test_malformed_file_prevents_all_writes(project, content, message):
    project.write_manifest(build_suite(1, exclude=["evalSet/Extra"]))
    project.write_file("agent/evaluations/eval-sets/0.json", content)

    assert message in project.run_failing_cli(*EXPORT_ARGUMENTS, "--force", "--prune")
    assert len(read_project_files(project)) == 1


def test_excluded_evaluator_is_written_only_if_missing(project):
    write_project(project, {"mine": build_evaluator("a", "Same", caseSensitive=True)}, {})
    project.write_manifest(SMALL_SUITE + "exclude: [evaluator/*]\n")

    report = run_export(project).stdout

    assert "judge.json" in report
    assert "mine.json" not in report


def test_export_refuses_to_change_included_file(project):
    stored_evaluator = {"version": "1.0", "name": "Same", "evaluatorTypeId": "uipath-exact-match"}
    write_project(project, {"same": stored_evaluator}, {})
    project.write_manifest("evaluators: [!include agent/evaluations/evaluators/same.json]")

    assert "a file that the manifest reads" in project.run_failing_cli(*EXPORT_ARGUMENTS, "--force")


def test_export_refuses_symlink_out_of_project(project, tmp_path):
    project.write_manifest(build_suite(1))
    (tmp_path / "elsewhere").mkdir()
    (project.directory / "agent").mkdir()
    project.create_symlink("agent/evaluations", tmp_path / "elsewhere")

    assert "remove the link" in project.run_failing_cli(*EXPORT_ARGUMENTS, "--force")
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_excluded_evaluation_is_not_exported_and_keeps_its_set(project_with_extras):
    project = project_with_extras
    project.write_manifest(build_suite(2, exclude=["evaluation/Theirs", "evaluation/case 1"]))
    run_export(project, "--prune")
    assert list_case_names(project) == ["case 0", "Theirs"]

    project.write_manifest({"evalSets": [], "exclude": ["evaluation/Theirs"]})
    run_export(project, "--prune")
    assert "Theirs" in list_case_names(project)


def test_set_without_refs_keeps_its_evaluators_and_custom_criteria(project):
    case = build_evaluation("case 0", {"a": None, "own": {"limit": 3}})
    evaluators = [build_evaluator("a", "Undeclared"), CUSTOM_EVALUATOR]
    write_project(project, evaluators, {"orders": build_eval_set("Orders", ["a", "own"], case)})
    cases = [build_case("case 0"), build_case("New")]
    project.write_manifest({"evalSets": [{"name": "Orders", "evaluations": cases}]})

    run_export(project)

    eval_set = read_exported_file(project, "eval-sets/orders")
    assert eval_set["evaluatorRefs"] == ["a", "own"]
    criteria = [case["evaluationCriterias"] for case in eval_set["evaluations"]]
    assert criteria == [{"a": None, "own": {"limit": 3}}, {"a": None}]
