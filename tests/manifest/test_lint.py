"""Lint warnings: their codes, locations, grouping and `ignoreWarnings`."""

import json
import re

import pytest

from manifest.lint_cases import LINT_CASE_IDS, LINT_CASES
from suites import SMALL_SUITE, build_case, build_suite
from workspace import REPOSITORY

TRAJECTORY_BODY = """
evaluators:
  - name: Path
    evaluatorTypeId: uipath-llm-judge-trajectory-similarity
    evaluatorConfig: {model: m, prompt: "{{AgentRunHistory}} {{ExpectedAgentBehavior}}"}
evalSets:
  - name: Tools
    evaluatorRefs: [Path]
    evaluations:
      - {name: Refund, expectedBehavior: Asks first}
"""
SIMULATION = "simulations: [{componentId: a, componentType: tool, mockvalue: 1}], name: Refund"
SIMULATIONS_ENTRY = "simulations: [{componentId: a, componentType: tool}]"
EQUAL_INPUTS = """
evalSets:
  - name: S
    schedule: {cron: 0 * * * *}
    evaluations:
      - {name: A, inputs: {q: a, n: 1}, expectedOutput: x,
         evaluationCriterias: {E: {searchText: s}}}
      - {name: B, inputs: {n: 1.0, q: a}, expectedOutput: x,
         evaluationCriterias: {E: {searchText: s}} }
"""
EDITS = [
    ("judge-model", SMALL_SUITE, "gpt-4.1-mini", "same-as-agent"),
    ("judge-model", SMALL_SUITE, "model: gpt-4.1-mini", "temperature: 0"),
    ("unknown-placeholder", SMALL_SUITE, "{{ActualOutput}}", "{{ActualOuput}}"),
    ("unknown-placeholder", SMALL_SUITE, "{{ActualOutput}}", "{{ ActualOutput }}"),
    ("unknown-placeholder", SMALL_SUITE, "{{ActualOutput}}", "{ActualOutput}"),
    ("unknown-placeholder", SMALL_SUITE, "{{ActualOutput}}", "{{AgentRunHistory}}"),
    ("unknown-placeholder", TRAJECTORY_BODY, "{{AgentRunHistory}}", "{{ActualOutput}}"),
    ("", SMALL_SUITE, "{{ActualOutput}}", 'Answer as {{"score": 1}} or {score}'),
    ("unknown-min-score-key", TRAJECTORY_BODY, "[Path]", "[Path]\n    minScore: {Paths: 0.5}"),
    ("", TRAJECTORY_BODY, "[Path]", "[Path]\n    minScore: {Path: 0.5}"),
    ("no-evaluators", TRAJECTORY_BODY, "[Path]", "[]"),
    ("", TRAJECTORY_BODY, "evaluatorRefs: [Path]", "batchSize: 1"),
    ("no-evaluations", TRAJECTORY_BODY, "- {name: Refund, expectedBehavior: Asks first}", "[]"),
    ("scheduled-trajectory", TRAJECTORY_BODY, "[Path]", "[Path]\n    schedule: {cron: 0 9 * * *}"),
    ("", TRAJECTORY_BODY, "[Path]", "[Path]\n    schedule: false"),
    ("nothing-to-compare", TRAJECTORY_BODY, "first}", "first, evaluationCriterias: {Path: null}}"),
    ("unknown-simulation-key", TRAJECTORY_BODY, "name: Refund", SIMULATION),
    ("frequent-schedule", EQUAL_INPUTS, "0 * * * *", "0-59/30 9 * * *"),
    (
        "frequent-schedule",
        EQUAL_INPUTS,
        "{cron: 0 * * * *}",
        "[{cron: 0 9 * * *}, {cron: 0-1 * * * *}]",
    ),
    ("", EQUAL_INPUTS, "0 * * * *", "0-59 * * * *, paused: true"),
    ("", EQUAL_INPUTS, "name: B", "name: B, expectedBehavior: Asks"),
    ("", EQUAL_INPUTS, "{n: 1.0, q: a}, expectedOutput: x", "{n: true, q: a}, expectedOutput: y"),
    ("", EQUAL_INPUTS, "a}, expectedOutput: x", f"a}}, expectedOutput: y, {SIMULATIONS_ENTRY}"),
    ("contradictory-cases", EQUAL_INPUTS, "a}, expectedOutput: x", "a}, expectedOutput: y"),
    ("contradictory-cases", EQUAL_INPUTS, "{searchText: s}} }", "{searchText: t}} }"),
    ("odd-input-key", EQUAL_INPUTS, "{n: 1.0, q: a}", "{N: 1.0, q: a}"),
    ("id-like-number", EQUAL_INPUTS, "{n: 1.0, q: a}", "{n: [1234e56], q: a}"),
    ("", EQUAL_INPUTS, "{n: 1.0, q: a}", "{n: ['1234e56', 1234e+56, 1e6], q: a}"),
    ("", EQUAL_INPUTS, "name: B", "name: 1234e56"),
]


def list_warning_codes(project):
    stderr = project.run_cli("validate").stderr
    codes = re.findall(
        r"^suite.evalsync.yaml:\d+:\d+: warning\[(.+?)\]: .+\n  hint: .", stderr, re.M
    )
    assert len(codes) == stderr.count("warning[")
    return codes


@pytest.mark.parametrize("lint_case", LINT_CASES, ids=LINT_CASE_IDS)
def test_misconfigured_deterministic_evaluator_reports_its_code(project, lint_case):
    project.write_manifest(lint_case.build_suite())
    assert list_warning_codes(project) == ([lint_case.code] if lint_case.code else [])


@pytest.mark.parametrize(
    ("code", "body", "old_text", "new_text"), EDITS, ids=[edit[3] for edit in EDITS]
)
def test_misconfigured_judge_or_set_reports_its_code(project, code, body, old_text, new_text):
    project.write_manifest(body)
    project.replace_text(old_text, new_text)
    assert list_warning_codes(project) == ([code] if code else [])


def test_every_code_is_tested_documented_and_in_schema(project):
    tested_codes = {row[0] for row in (*LINT_CASES, *EDITS)} - {""}
    tested_codes.add("unevaluated-sheet-rule")  # in test_workbooks.py
    page = (REPOSITORY / "docs" / "lint.md").read_text(encoding="utf-8")
    schema = json.loads(project.run_cli("schema").stdout)
    assert tested_codes == set(re.findall(r"^\| `([a-z-]+)` \|", page, re.M))
    assert tested_codes == set(schema["definitions"]["warningCode"]["enum"])


def test_warning_has_location_and_fails_only_under_strict(project):
    project.write_manifest(SMALL_SUITE.replace("model:", "maxToken: 5\n      model:"))
    assert project.run_failing_cli("validate", "--strict").startswith(
        "suite.evalsync.yaml:10:7: warning[unknown-config-key]: evaluator 'Judge': "
        "a run ignores the key 'maxToken'\n  hint: did you mean 'maxTokens'?\n"
    )
    assert "unknown-config-key" in project.apply_manifests().stderr


def test_repeated_warning_is_collapsed_with_count(project):
    suite = build_suite(0)
    config = {"classes": ["a"]}
    suite["evaluators"][0].update(
        evaluatorTypeId="uipath-multiclass-classification", evaluatorConfig=config
    )
    suite["evalSets"][0]["evaluations"] = [
        build_case(
            f"case {index}", evaluationCriterias={"Same": {"expectedClass": f"class {index}"}}
        )
        for index in range(1200)
    ]
    project.write_manifest(suite)
    stderr = project.run_cli("validate").stderr
    assert stderr.count("warning[") == 1
    assert "1,200 evaluations ('case 0'" in stderr
    assert "'class 0'" in stderr


def test_distinct_messages_of_one_code_are_capped(project):
    suite = build_suite(100)
    for index, evaluation in enumerate(suite["evalSets"][0]["evaluations"]):
        evaluation["evaluationCriterias"] = {"Same": {f"key{index}": 1}}
    project.write_manifest(suite)
    assert len(list_warning_codes(project)) == 21
    assert "80 evaluations" in project.run_cli("validate").stderr


def test_table_row_is_reported_and_can_ignore_warnings(project):
    project.write_file("c.csv", 'name,ignoreWarnings:json\nA,"[""nothing-to-compare""]"\nB,\n')
    project.write_manifest(TRAJECTORY_BODY.partition("- {name: Refund")[0] + "!include c.csv")
    stderr = project.run_cli("validate").stderr
    assert stderr.startswith("c.csv:3:1: warning[nothing-to-compare]: evaluation 'B': ")


@pytest.mark.parametrize(("target", "remaining_count"), [("case", 1), ("set", 0), ("evaluator", 0)])
def test_ignore_warnings_has_object_scope_and_is_not_sent(
    project, service, target, remaining_count
):
    suite = build_suite(2)
    [evaluator], [eval_set] = suite["evaluators"], suite["evalSets"]
    evaluator["evaluatorConfig"] = {"targetOutputKey": "absent", "stray": 1}
    objects = {"case": eval_set["evaluations"][0], "set": eval_set, "evaluator": evaluator}
    objects[target]["ignoreWarnings"] = ["missing-target-key"]
    project.write_manifest(suite)
    assert (
        list_warning_codes(project)
        == ["unknown-config-key"] + ["missing-target-key"] * remaining_count
    )
    assert "case 0" not in project.apply_manifests().stderr
    assert "ignoreWarnings" not in json.dumps(service.take_snapshot())


def test_unknown_type_accepts_any_config(project):
    custom_type = (
        "acme-tone\n    ignoreWarnings: [unknown-type]\n    evaluatorConfig: {polite: true}"
    )
    project.write_manifest(SMALL_SUITE.replace("uipath-exact-match", custom_type))
    project.run_cli("validate", "--strict")
    project.replace_text("[unknown-type]", "[unknown-typ]")
    assert "did you mean 'unknown-type'?" in project.run_failing_cli("validate")


@pytest.mark.parametrize(
    ("frequent_key", "other_keys", "is_reported"),
    [
        ("claim", ["cliam"], True),
        ("claim", ["clam"], True),
        ("claim", ["claimm"], True),
        ("claim", ["clain"], True),
        ("order_id", ["orderId"], True),
        ("claim", ["claim "], True),
        ("claim", ["claim,claims", "claims"], False),
        ("claim", ["clams"] * 4 + ["policy"], False),
        ("claim", ["clam"] * 4 + ["policy"], False),
        ("line1", ["line2"], False),
        ("min_amount", ["max_amount"], False),
        ("day", ["pay"], False),
    ],
)
def test_input_key_typo_detection(project, frequent_key, other_keys, is_reported):
    cases = [
        {"name": f"c{index}", "inputs": dict.fromkeys(keys.split(","), index)}
        for index, keys in enumerate([*other_keys, *[frequent_key] * 6])
    ]
    project.write_manifest({"evalSets": [{"name": "S", "evaluations": cases}]})
    stderr = project.run_cli("validate").stderr
    if is_reported:
        assert f"evaluation 'c0': the input {other_keys[0]!r}" in stderr
    else:
        assert stderr == ""


def test_input_key_typo_is_detected_despite_default(project):
    cases = [{"name": "a", "inputs": {"lcoale": "de"}}, {"name": "b"}]
    defaults = {"inputs": {"locale": "en"}}
    project.write_manifest(
        {"evalSets": [{"name": "S", "defaults": defaults, "evaluations": cases}]}
    )
    assert "did you mean 'locale'?" in project.run_cli("validate").stderr


@pytest.mark.parametrize("name", "AB")
def test_either_contradictory_case_can_ignore_warning(project, name):
    project.write_manifest(EQUAL_INPUTS.replace("a}, expectedOutput: x", "a}, expectedOutput: y"))
    assert "'B' and 'A' differ in expectedOutput" in project.run_cli("validate").stderr
    project.replace_text(f"name: {name}", f"name: {name}, ignoreWarnings: [contradictory-cases]")
    project.run_cli("validate", "--strict")


@pytest.mark.parametrize(
    ("configs", "warning_count"),
    [(["{x: 1}"] * 4, 4), (["{x: 1}"] * 5, 1), (["&c {x: 1}", "*c"], 1)],
)
def test_evaluator_warnings_collapse_if_many_or_same_location(project, configs, warning_count):
    entry = "- {{name: E{}, evaluatorTypeId: uipath-contains, evaluatorConfig: {} }}\n"
    project.write_manifest(
        "evaluators:\n" + "".join(entry.format(*pair) for pair in enumerate(configs))
    )
    assert len(list_warning_codes(project)) == warning_count


def test_unknown_key_is_located_at_header_or_nearest_entry(project):
    project.write_file("c.csv", "name,evaluationCriterias.Path.expectedBehavior\nA,Asks\nB,Tells\n")
    prefix = TRAJECTORY_BODY.partition("- {name: Refund")[0]
    project.write_manifest(prefix + "!include c.csv")
    stderr = project.run_cli("validate").stderr
    assert stderr.startswith("c.csv:1:2: warning[unknown-criteria-key]: 2 evaluations")
    project.write_manifest(prefix + "- {name: A, evaluationCriterias: {'Path ': {x: 1}}}")
    assert list_warning_codes(project) == ["unknown-criteria-key"]
    project.replace_text("[Path]", "[]")
    assert list_warning_codes(project) == ["no-evaluators", "unused-criteria"]


def test_warning_redacts_secret_in_quoted_value(project):
    project.write_manifest(
        SMALL_SUITE.replace("model:", "temperature: {apiKey: hunter2}\n      model:")
    )
    stderr = project.run_cli("validate").stderr
    assert "invalid-config" in stderr and "hunter2" not in stderr


def test_cases_without_inputs_are_not_contradictory(project):
    cases = [{"name": name, "expectedOutput": name} for name in "ab"]
    project.write_manifest({"evalSets": [{"name": "S", "evaluations": cases}]})
    project.run_cli("validate", "--strict")


def test_frequent_schedule_is_located_among_several(project):
    project.write_manifest(
        "evalSets:\n- name: S\n  schedule:\n  - cron: 0 9 * * *\n  - cron: 0,5 9 * * *"
    )
    assert project.run_cli("validate").stderr.startswith(
        "suite.evalsync.yaml:7:5: warning[frequent"
    )


def test_contradiction_is_found_among_empty_inputs(project):
    cases = [{"name": name, "inputs": {"q": ""}, "expectedOutput": name} for name in "bc"]
    project.write_manifest({"evalSets": [{"name": "S", "evaluations": [{"name": "a"}, *cases]}]})
    assert list_warning_codes(project) == ["contradictory-cases"]


def test_unknown_key_in_default_criteria_is_reported(project):
    config = {"defaultEvaluationCriteria": {"search_text": "a", "text": "b"}}
    evaluator = {"name": "E", "evaluatorTypeId": "uipath-contains", "evaluatorConfig": config}
    project.write_manifest({"evaluators": [evaluator]})
    assert list_warning_codes(project) == ["unknown-criteria-key"]
