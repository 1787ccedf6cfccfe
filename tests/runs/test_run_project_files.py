"""`run` passes the SDK the same files as `export` produces, and calls no mocked tool."""

import json

import pytest

from suites import build_case, build_suite

MOCKITO = {
    "type": "mockito",
    "behaviors": [{"function": "pay", "then": [{"type": "return", "value": None}]}],
}
LLM_STRATEGY = {"type": "llm", "prompt": "Succeed", "toolsToSimulate": [{"name": "pay"}]}
CUSTOM_EVALUATOR = {
    "version": "1.0",
    "id": "rule",
    "evaluatorSchema": "file://rule.py:Rule",
    "evaluatorConfig": {"name": "House rule"},
}
CODE_FILE = "agent/evaluations/evaluators/custom/rule.py"


def write_set(project, *cases, directory="evaluations", **fields):
    content = {"version": "1.0", "name": "Orders", "evaluations": cases} | fields
    project.write_file(f"agent/{directory}/eval-sets/{content['name']}.json", json.dumps(content))


@pytest.fixture
def custom_agent(project, agent):
    """A project whose custom evaluator scores `case 0`, but not `case 1`."""
    project.write_manifest(build_suite(2))
    project.write_file("agent/evaluations/evaluators/rule.json", json.dumps(CUSTOM_EVALUATOR))
    project.write_file(CODE_FILE, "LIMIT = 1\n")
    case = {"name": "case 0", "evaluationCriterias": {"rule": {"limit": 3}}}
    write_set(project, case, evaluatorRefs=["rule"])
    return agent


@pytest.mark.parametrize(("reported_score", "expected"), [(0.5, 0.5), (100, 1)])
def test_custom_evaluator_scores_with_its_criteria(project, custom_agent, reported_score, expected):
    custom_agent.write_script({"case 0": {"scores": {"House rule": reported_score}}})

    result = custom_agent.run_cli("--format", "json")

    assert json.loads(result.stdout)["sets"][0]["scores"] == {"House rule": expected, "Same": 1}
    assert "not scored by 'House rule'" in result.stderr and "'case 1'" in result.stderr
    [call] = custom_agent.calls
    [evaluator] = [content for content in call["evaluators"] if content["name"] == "House rule"]
    assert evaluator["evaluatorSchema"] == f"file://{project.directory / CODE_FILE}:Rule"
    assert call["set"]["evaluations"][0]["evaluationCriterias"][evaluator["id"]] == {"limit": 3}


@pytest.mark.parametrize(
    ("min_score", "exit_code"), [(0.5, 1), ({"House rule": 0.5}, 1), ({"Same": 0.5}, 0)]
)
def test_min_score_is_not_judged_on_mean_of_reducer(project, custom_agent, min_score, exit_code):
    suite = build_suite(2)
    suite["evalSets"][0]["minScore"] = min_score
    project.write_manifest(suite)
    project.write_file(CODE_FILE, "class Rule:\n    def reduce_scores(self, results): ...")

    assert "not its reduce_scores" in custom_agent.run_cli(expected_code=exit_code).stderr
    assert len(custom_agent.calls) == 1 - exit_code


def test_changed_custom_code_is_no_regression(project, custom_agent):
    custom_agent.save_baseline()
    project.write_file(CODE_FILE, "LIMIT = 2\n")
    custom_agent.write_script({"case 0": {"scores": {"House rule": 0}}})

    assert "House rule" in custom_agent.run_cli("--baseline", "before.json").stdout


def test_base_lists_changes_of_project_files(project, custom_agent):
    case = {"name": "case 0", "evaluationCriterias": {"rule": None}, "mockingStrategy": MOCKITO}
    write_set(project, case, evaluatorRefs=["rule"])
    project.commit_files()
    assert "changed" not in custom_agent.run_cli("--base", "main").stdout

    write_set(project, {"name": "case 0"})

    report = custom_agent.run_cli("--base", "main").stdout
    assert "2 changed tests" in report and "House rule" in report and "case 0" in report


def test_excluded_evaluator_is_not_sent(custom_agent):
    custom_agent.run_cli("--exclude", "evaluator/House*")
    result = custom_agent.run_cli("--exclude", "evaluator/Same")

    names = [[evaluator["name"] for evaluator in call["evaluators"]] for call in custom_agent.calls]
    assert names == [["Same"], ["House rule"]]
    assert "not run, for lack of an included evaluator: 'case 1'" in result.stderr
    assert (
        "no evaluation to run"
        in custom_agent.run_cli("--exclude", "evaluator/*", expected_code=1).stderr
    )
    error = custom_agent.run_cli("--exclude", "evaluator/Huose rule", expected_code=1).stderr
    assert "did you mean 'evaluator/House rule'" in error


def test_settings_and_input_mocking_are_preserved(project, agent):
    project.write_manifest(build_suite(2))
    write_set(
        project,
        {"name": "case 0", "input_mocking_strategy": {"prompt": "Be rude"}},
        {"name": "case 1", "simulateInput": True, "inputGenerationInstructions": "Be brief"},
        {"name": "Undeclared"},
        agentMemoryEnabled=True,
        batchSize=2,
    )

    assert "only in the project's file: 'Undeclared'" in agent.run_cli().stderr

    [call] = agent.calls
    assert call["set"]["agentMemoryEnabled"] is True
    assert call["arguments"][call["arguments"].index("--workers") + 1] == "2"
    prompts = [case["inputMockingStrategy"]["prompt"] for case in call["set"]["evaluations"]]
    assert prompts == ["Be rude", "Be brief"]


def test_valid_mocking_is_preserved_for_renamed_cases(project, agent):
    keys = ["mockingStrategy", "mocking_strategy", "MockingStrategy"]
    strategies = [MOCKITO, LLM_STRATEGY, MOCKITO]
    suite = build_suite(1)
    suite["evalSets"][0]["evaluations"] += [
        build_case(f"New {key}", renamedFrom=key) for key in keys
    ]
    project.write_manifest(suite)
    stored_cases = [
        {"name": key, key: strategy, "simulateTools": False}
        for key, strategy in zip(keys, strategies, strict=True)
    ]
    write_set(project, {"name": "case 0"}, *stored_cases)

    agent.run_cli()

    submitted_cases = agent.calls[0]["set"]["evaluations"]
    assert [case.get("mockingStrategy") for case in submitted_cases] == [None, *strategies]


def test_ineffective_mocking_is_refused_or_skipped(project, agent):
    fields_and_messages = [
        ({"simulateTools": True, "toolsToSimulate": []}, "ignore simulateTools"),
        ({"simulateTools": True, "toolsToSimulate": ["pay"]}, "toolsToSimulate[0] is malformed"),
        ({"simulations": [{"componentId": "pay"}]}, "ignore simulations"),
        ({"mockStrategy": MOCKITO}, "ignore mockStrategy"),
        ({"mockingStrategy": {}}, "'type' is a required property"),
        ({"mockingStrategy": "mockito"}, "mockingStrategy is malformed"),
        ({"mockingStrategy": MOCKITO | {"type": "Mockito"}}, "mockingStrategy.type is malformed"),
        ({"mockingStrategy": {"type": "mockito", "behaviours": []}}, "'behaviors' is a required"),
        ({"mockingStrategy": {"type": "mockito", "config": [{"function": "pay"}]}}, "'then'"),
        ({"mockingStrategy": LLM_STRATEGY | {"toolsToSimulate": ["pay"]}}, "toolsToSimulate[0]"),
        (
            {"mockingStrategy": LLM_STRATEGY | {"model": "gpt"}},
            "mockingStrategy.model is malformed",
        ),
    ]
    names = [f"case {index + 1}" for index in range(len(fields_and_messages))]
    all_fields, messages = zip(*fields_and_messages, strict=True)
    project.write_manifest(build_suite(len(names) + 1))
    stored_cases = [{"name": name} | fields for name, fields in zip(names, all_fields, strict=True)]
    write_set(project, {"name": "case 0"}, *stored_cases)

    error_lines = agent.run_cli(expected_code=1).stderr.splitlines()

    for name, message in zip(names, messages, strict=True):
        [line] = [line for line in error_lines if f"{name!r} would call real tools" in line]
        assert "Orders.json:1:" in line and message in line
    assert agent.calls == []
    assert agent.run_json("--skip-unsupported")["sets"][0]["skippedCases"] == names
    assert [case["name"] for case in agent.calls[0]["set"]["evaluations"]] == ["case 0"]


@pytest.mark.parametrize("version", [None, "1.0"])
def test_legacy_mocking_becomes_strategy(project, agent, version):
    project.write_manifest(build_suite(1))
    mocking_fields = {"simulationInstructions": "Succeed", "toolsToSimulate": [{"name": "pay"}]}
    write_set(project, {"name": "case 0", "simulateTools": True, **mocking_fields}, version=version)

    agent.run_cli()

    assert agent.calls[0]["set"]["evaluations"][0]["mockingStrategy"] == LLM_STRATEGY


def test_set_level_mocking_is_refused(project, agent):
    project.write_manifest(build_suite(1))
    write_set(project, {"name": "case 0"}, mockingStrategy=MOCKITO)

    assert "would ignore mockingStrategy" in agent.run_cli(expected_code=1).stderr


@pytest.mark.parametrize(
    ("set_name", "mocked_case", "exit_code"),
    [
        ("Orders", {"name": "Old", "inputs": {"other": 1}}, 1),
        ("Renamed", {"name": "case 0", "inputs": {"other": 1}}, 1),
        ("Renamed", {"name": "Old", "inputs": {"about": "case 0"}}, 1),
        ("Unrelated", {"name": "Old", "inputs": {"other": 1}}, 0),
    ],
)
def test_new_case_that_may_be_mocked_is_refused(project, agent, set_name, mocked_case, exit_code):
    project.write_manifest(build_suite(1))
    write_set(project, mocked_case | {"mockingStrategy": MOCKITO}, name=set_name)
    message = f"could be the mocked {mocked_case['name']!r}"

    assert (message in agent.run_cli(expected_code=exit_code).stderr) == bool(exit_code)
    assert len(agent.calls) == 1 - exit_code

    export_result = project.run_cli("export", "--project", "agent", "--force")
    assert (message in export_result.stderr) == bool(exit_code)
    agent.run_cli()


def test_current_files_take_precedence_over_legacy_copy(project, agent):
    project.write_manifest(build_suite(1))
    write_set(project, {"name": "case 0", "mockingStrategy": MOCKITO})
    write_set(project, {"name": "case 0"}, directory="evals", version=None)

    agent.run_cli()

    assert agent.calls[0]["set"]["evaluations"][0]["mockingStrategy"] == MOCKITO
    write_set(project, {"name": "case 0"}, directory="evals")
    assert "in 2 directories" in agent.run_cli(expected_code=1).stderr
