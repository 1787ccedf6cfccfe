"""`validate` reports every problem of an invalid manifest, with location, cause and hint."""

import re

import pytest

from suites import SMALL_SUITE
from workspace import MANIFEST, build_header

ONE_SET = "evalSets:\n- name: S\n  "
ONE_CASE = ONE_SET + "evaluations:\n  - name: e\n    "
EVALUATOR = "evaluators: [{name: Same, evaluatorTypeId: t, renamedFrom: Equal}]\n"


def parse_locations(message):
    return re.findall(r"^(\S+:\d+:\d+): error", message, re.MULTILINE)


@pytest.mark.parametrize(
    ("body", "location", "expected"),
    [
        ("evalsets: []", "3:1", "did you mean 'evalSets'?"),
        ("prune: yes", "3:1", "prune must be true or false"),
        ("tenant: ' '", "3:1", "tenant is empty"),
        ("evaluators:", "3:1", "write [] for none"),
        ("evalSets: null", "3:1", "write [] for none"),
        ("evalSets: [{description: x}]", "3:12", "has no name"),
        ("evalSets: [{nmae: x}]", "3:13", "did you mean 'name'?"),
        ("evalSets: [{name: ' '}]", "3:13", "name is empty"),
        ("evalSets: [*gone]", "3:12", "unknown anchor 'gone'"),
        ("evaluators: [{name: a}]", "3:14", "has no evaluatorTypeId"),
        ("evaluators: [{name: a, evaluatorTypeId: ''}]", "3:24", "evaluatorTypeId is empty"),
        ("x-a: [東京, !var juge]\nvars: {judge: a}", "3:11", "did you mean 'judge'?"),
        ("x-a: {<<: 1}", "3:7", "<< merges only mappings"),
        ("x-a: {{ name }}", "3:7", "quote text that starts with '{'"),
        (ONE_SET + "evaluations:", "5:3", "write [] for none"),
        (ONE_SET + "schedule:", "5:3", "schedule must be a mapping"),
        (ONE_SET + "batchSize: 0", "5:3", "at least 1"),
        (ONE_SET + "timeoutMinutes: 1.5", "5:3", "a whole number"),
        (ONE_SET + "x-note: a", "5:3", "unknown key 'x-note'"),
        (ONE_SET + "description: a: b", "5:17", "quote text that contains ': '"),
        (ONE_SET + "minScore: 80", "5:3", "from 0 to 1, such as 0.8"),
        (ONE_SET + "minScore: {Same: 80}", "5:14", "from 0 to 1, such as 0.8"),
        (ONE_SET + "minScore: -0.1", "5:3", "from 0 to 1"),
        (ONE_SET + "minScore: 80%", "5:3", "minScore must be a number"),
        (ONE_SET + "evaluationCriterias: {}", "5:3", "put it under `defaults`"),
        (ONE_SET + "evaluationCriteria: {}", "5:3", "evaluationCriterias, put it under"),
        (ONE_SET + "evaluation: []", "5:3", "did you mean 'evaluations'?"),
        (ONE_SET + "defaults: {name: a}\n  evaluations: [{name: b}]", "5:14", "unknown key"),
        (ONE_SET + "defaults: {inputs: 1}\n  evaluations: [{name: b}]", "5:14", "a mapping"),
        (ONE_SET + "defaults: [a]\n  evaluations: [{name: b}]", "5:3", "a mapping"),
        ("evalSets: [{name: a}, {name: 'a '}]", "3:24", "spaces around a name do not count"),
        (ONE_CASE + "evaluationCriterias: {A: null, 'A ': null}", "7:36", "'A' twice"),
        (ONE_CASE + "inputs: hello", "7:5", "inputs must be a mapping"),
        (ONE_CASE + "evaluationCriteria: {}", "7:5", "did you mean 'evaluationCriterias'?"),
        (ONE_CASE + "simulations: [{componentId: a, componentType: Tool}]", "7:36", "'tool'?"),
        (EVALUATOR + ONE_SET + "evaluatorRefs: [Same, Sane]", "6:25", "did you mean 'Same'?"),
        (EVALUATOR + ONE_SET + "evaluatorRefs: [Equal]", "6:19", "it is now called 'Same'"),
        (EVALUATOR + ONE_CASE + "evaluationCriterias: {Z: null}", "8:27", "no evaluator 'Z'"),
        ("evaluators: []\n" + ONE_SET + "evaluatorRefs: [Same]", "6:19", "no evaluator 'Same'"),
    ],
)
def test_one_error_reports_one_problem(project, body, location, expected):
    project.write_manifest(body)

    message = project.run_failing_cli("validate")
    assert parse_locations(message) == [f"{MANIFEST}:{location}"]
    assert expected in message


@pytest.mark.parametrize(
    ("process", "expected"),
    [
        ("{name: a}", "needs either name and folder, or key and folderKey"),
        ("{name: a, folder: /}", "folder is empty"),
        ("{name: '', folder: b}", "name is empty"),
        ("{key: support-agent, folderKey: Shared}", "key must be a GUID"),
        ("{name: a, folder: b, workloadId: 00000000-0000-0000-0000-000000000000}", "all zeros"),
    ],
)
def test_invalid_process_is_refused(project, process, expected):
    project.write_manifest("", header=build_header(process))

    assert expected in project.run_failing_cli("validate")


@pytest.mark.parametrize(
    ("body", "first_location", "second_location"),
    [
        ("prune: true\nprune: true", f"{MANIFEST}:3:1", f"{MANIFEST}:4:1"),
        ("x-a: {1: a, '1': b}", f"{MANIFEST}:3:7", f"{MANIFEST}:3:13"),
        ("x-a: !include twice.json", "twice.json:1:2", "twice.json:2:2"),
        ("evalSets:\n- name: 1\n- name: '1'", f"{MANIFEST}:4:3", f"{MANIFEST}:5:3"),
        ("evalSets:\n- &a {name: a}\n- {<<: *a}", f"{MANIFEST}:4:3", f"{MANIFEST}:5:3"),
        ("evalSets: [!include a.yaml, !include a.yaml]", "a.yaml:1:1", f"{MANIFEST}:3:1"),
        (ONE_SET + "evaluations: [!include a.yaml, !include a.jsonl]", "a.yaml:1:1", "a.jsonl:2:2"),
        (
            "evaluators:\n- {name: a, evaluatorTypeId: t}\n- {name: a, evaluatorTypeId: u}",
            f"{MANIFEST}:4:4",
            f"{MANIFEST}:5:4",
        ),
    ],
)
def test_duplicate_error_shows_both_locations(project, body, first_location, second_location):
    project.write_file("twice.json", '{"a": 1,\n "a": 2}')
    project.write_file("a.yaml", "name: a")
    project.write_file("a.jsonl", '{"name": "b"}\n{"name": "a"}')
    project.write_manifest(body)

    message = project.run_failing_cli("validate")
    assert parse_locations(message) == [second_location]
    assert f"(first at {first_location})" in message


def test_name_may_repeat_in_other_set_or_kind(project, service):
    project.write_manifest("""
        evaluators: [{name: a, evaluatorTypeId: t}]
        evalSets: [{name: a, evaluations: [{name: a}]}, {name: A, evaluations: [{name: a}]}]
        """)
    project.apply_manifests()

    assert service.list_names("evaluations") == ["a", "a"]


@pytest.mark.parametrize("command", [["validate"], ["plan"], ["drift"], ["apply", "--yes"]])
def test_problems_of_all_files_are_reported_before_any_request(project, service, command):
    project.write_file("a.json", '[\n  {"name": "é", "input": {}}\n]')
    project.write_file("b.yaml", "- name: b\n  expectedBehavior: !text gone.md\n")
    project.write_file("c.yaml", "- name: c\n - d")
    project.write_manifest(f"""
        {EVALUATOR}
        evalSets:
        - name: S
          batchSize: -1
          evaluatorRefs: [Other]
          evaluations: [!include a.json, !include b.yaml, !include c.yaml]
        """)
    project.write_file("z.evalsync.yaml", "apiVersion: evalsync/v2\nprocess: {name: a, folder: b}")

    assert parse_locations(project.run_failing_cli(*command)) == [
        "a.json:2:17",
        "b.yaml:2:21",
        "c.yaml:2:2",
        f"{MANIFEST}:7:3",
        f"{MANIFEST}:8:19",
        "z.evalsync.yaml:1:1",
    ]
    assert service.requests == []


def test_failed_evaluator_include_suppresses_reference_problems(project):
    project.write_manifest("evaluators: [!include gone.yaml]\n" + ONE_SET + "evaluatorRefs: [Same]")

    assert parse_locations(project.run_failing_cli("validate")) == [f"{MANIFEST}:3:14"]


def test_validate_needs_no_credentials_or_requests(project, service):
    del project.env["UIPATH_ACCESS_TOKEN"]
    project.write_manifest(SMALL_SUITE)

    assert project.run_cli("validate").stdout == "Valid: 1 manifest, 5 objects.\n"
    assert service.requests == []


@pytest.mark.parametrize(
    ("name", "header", "row", "location"),
    [
        ("c.csv", "name,evaluationCriterias.Old.searchText\n", "c#,x", "c.csv:1:2"),
        ("c.csv", "name,inputs:json\n", "c#,#", "c.csv:2:2"),
        ("c.jsonl", "", '{"name": "c#", "input": {}}', "c.jsonl:1:16"),
        ("c.yaml", "", "- {name: c#, expectedBehavior: !var unset}", "c.yaml:1:32"),
    ],
)
def test_problem_on_every_row_is_collapsed(project, name, header, row, location):
    project.write_file(
        name, header + "\n".join(row.replace("#", str(index)) for index in range(200))
    )
    project.write_manifest(f"{EVALUATOR}{ONE_SET}evaluations: !include {name}")

    message = project.run_failing_cli("validate")
    assert parse_locations(message) == [location]
    assert "(200 like this)" in message


def test_duplicate_names_of_copied_file_are_collapsed(project):
    for name in ("a.yaml", "copy of a.yaml"):
        project.write_file(f"cases/{name}", "".join(f"- name: c{index}\n" for index in range(9)))
    project.write_manifest(ONE_SET + "evaluations: !include cases/*.yaml")

    message = project.run_failing_cli("validate")
    assert "(9 like this)" in message and "Found 1 error" in message


@pytest.mark.parametrize(
    ("file_count", "expected"), [(4, "Found 4 errors"), (5, "5 like this, in 5 files")]
)
def test_problems_are_collapsed_from_five_occurrences(project, file_count, expected):
    for index in range(file_count):
        project.write_file(f"cases/{index}.yaml", f"{{name: c{index}, input: 1}}")
    project.write_manifest(ONE_SET + "evaluations: !include cases/*.yaml")

    assert expected in project.run_failing_cli("validate")
