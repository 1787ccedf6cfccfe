"""`pull` of a process, and of a set's unmanaged cases."""

import os
import re

import pytest

from fakes.service import TOKEN, build_problem_response
from fakes.uip import FakeUip
from suites import SMALL_SUITE
from workspace import HEADER, MANIFEST, PROCESS_KEY_FLAGS

PULL_ARGUMENTS = ("pull", *PROCESS_KEY_FLAGS, "--out", MANIFEST, "--force")
PULL_SET = ("pull", MANIFEST, "--set", "Orders")
CANONICAL_BODY = """
evaluators:
- name: Judge
  description: Compares meaning
  evaluatorTypeId: uipath-llm-judge-output-semantic-similarity
  evaluatorConfig:
    model: m
    prompt: |
      - name: {{ActualOutput}}
      evalSets:

- name: Same
  evaluatorTypeId: uipath-exact-match

evalSets:
- name: Orders
  batchSize: 5
  timeoutMinutes: 15
  evaluatorRefs: [Judge, Same]
  schedule:
    cron: 0 9 * * MON
    paused: true
  evaluations:
  - name: Late parcel
    inputs:
      zip: '01234'
    expectedOutput:
      queue: shipping
    evaluationCriterias:
      Same: null
      Judge: null

- name: Spare
  timeoutMinutes: 15
  evaluatorRefs: []
  evaluations: []
"""


def add_live_case(service, name, **fields):
    set_id = service.get_row("evalSets", "Orders")["id"]
    return service.add_row("evaluations", evalSetId=set_id, name=name, **fields)


def test_pull_writes_names_without_ids_or_defaults(project):
    project.write_file(MANIFEST, HEADER + CANONICAL_BODY)
    project.apply_manifests()
    result = project.run_cli("pull", *PROCESS_KEY_FLAGS)
    assert result.stdout.endswith(f"{PROCESS_KEY_FLAGS[-1]}\n{CANONICAL_BODY}")
    assert "Pulled 2 evaluators, 2 eval sets, 1 evaluation, 1 schedule from" in result.stderr


def test_pull_sorts_naturally_and_duplicate_names_keep_ids(project, service):
    set_ids = [
        service.add_row("evalSets", name="Orders", description=str(index))["id"]
        for index in range(12)
    ]
    for name in ("case 10", "Case 9", "a"):
        service.add_row("evaluations", evalSetId=set_ids[0], name=name)
    project.run_cli(*PULL_ARGUMENTS)
    assert re.findall("  - name: (.*)", project.read_file(MANIFEST)) == ["a", "Case 9", "case 10"]
    project.apply_manifests()
    assert {row["id"]: row["description"] for row in service.list_rows("evalSets")} == {
        set_id: str(index) for index, set_id in enumerate(set_ids)
    }


@pytest.mark.skipif(os.name == "nt", reason="the fake uip is a script with a #! line")
def test_unrecorded_uip_pull_is_incomplete_or_refused(project, service, tmp_path):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    with FakeUip(service, tmp_path / "bin") as uip:
        uip.bypasses_fetch = True
        project.env = uip.build_environment(project.env)
        assert "--backend http" in project.run_failing_cli(*PULL_SET)
        assert "--backend http" in project.run_failing_cli("pull", "--update", "--force")
        project.run_cli(*PULL_ARGUMENTS)
    assert "evaluatorConfig of 2 evaluators could not be read" in project.read_file(MANIFEST)
    assert "incomplete" in project.run_failing_cli("validate")


def test_value_before_blank_line_round_trips(project, service):
    last_values = ["a\n\n", "\n", "a\n", "a\n- name: b", " a\r\n", "NO", 1e21, {}]
    for index, last_value in enumerate(last_values):
        name = f"E{index}"
        config = {"name": name, "last": last_value}
        service.add_row("evaluators", name=name, evaluatorTypeId="own", evaluatorConfig=config)
    project.run_cli(*PULL_ARGUMENTS)
    assert project.list_changes("--prune") == []


def test_pull_repairs_duplicate_names_and_dangling_refs(project, service):
    service.add_row("evalSets", name="Orders", evaluatorRefs=["gone"])
    case_ids = [add_live_case(service, "same", inputs={"n": index})["id"] for index in range(2)]
    stderr = project.run_cli(*PULL_ARGUMENTS).stderr
    assert "it becomes 'same (2)'" in stderr
    assert "gone (no such evaluator): that is dropped" in stderr
    project.apply_manifests()
    assert [service.get_row("evaluations", name)["id"] for name in ("same", "same (2)")] == case_ids


def test_unrepresentable_case_is_not_pruned(project, service):
    service.add_row("evalSets", name="Orders")
    add_live_case(service, "odd", inputs=["a list"])
    assert "'odd'" in project.run_cli(*PULL_ARGUMENTS).stderr
    project.apply_manifests("--prune")
    assert service.list_names("evaluations") == ["odd"]


def test_pull_overwrites_only_with_force_after_successful_read(project, service):
    project.write_manifest(SMALL_SUITE)
    assert "--force" in project.run_failing_cli(*PULL_ARGUMENTS[:-1])
    service.inject_fault("GET", "evalSets", build_problem_response(400))
    project.run_failing_cli(*PULL_ARGUMENTS)
    assert project.read_file(MANIFEST) == HEADER + SMALL_SUITE


def test_repeated_set_pull_keeps_earlier_cases(project, service):
    project.write_manifest(SMALL_SUITE + "prune: true\n")
    project.apply_manifests()
    assert "nothing was written" in project.run_cli(*PULL_SET, "--out", "none.yaml").stderr
    assert not (project.directory / "none.yaml").exists()
    evaluator_id = service.get_row("evaluators", "Same")["externalId"]
    for file_name, name in (("first.yaml", "New"), ("cases/second.yaml", "Late parcel")):
        add_live_case(service, name, inputs={"n": 1}, evaluationCriterias={evaluator_id: None})
        include_line = project.run_cli(*PULL_SET, "--out", file_name).stderr.splitlines()[-1]
        project.replace_text("prune: true", f"{include_line}\nprune: true")
        pulled_text = project.read_file(file_name)
        assert "already exists" in project.run_failing_cli(*PULL_SET, "--out", file_name, "--force")
        assert project.read_file(file_name) == pulled_text
    project.apply_manifests()
    assert service.list_names("evaluations") == [
        "Double charge",
        "Late parcel",
        "Late parcel (2)",
        "New",
    ]


@pytest.mark.parametrize(
    "evaluations", ["", "  evaluations: !include old.csv\n", "  evaluations:\n  - name: Old\n"]
)
def test_suggested_include_can_be_pasted(project, service, evaluations):
    project.write_file("evals/old.csv", "name\nOld\n")
    body = "evalSets:\n- name: Orders\n" + evaluations
    project.write_manifest(body, name="evals/a.evalsync.yaml")
    project.apply_manifests()
    add_live_case(service, "New")
    stderr = project.run_cli("pull", "--set", "Orders", "--out", "evals/new: 1.yaml").stderr
    retained_body = body.replace(evaluations, "") if "Replace" in stderr else body
    suggested_lines = "".join(re.findall(r"^ .*\n", stderr, re.M))
    project.write_manifest(retained_body + suggested_lines, name="evals/a.evalsync.yaml")
    assert '!include "new: 1.yaml"' in suggested_lines
    assert project.list_changes() == []


def test_file_matched_by_glob_needs_no_include(project, service):
    project.write_file("cases/old.yaml", "name: Old")
    project.write_manifest("evalSets: [{name: Orders, evaluations: !include cases/*.yaml }]")
    project.apply_manifests()
    add_live_case(service, "New")
    assert "nothing to add" in project.run_cli(*PULL_SET, "--out", "cases/new.yaml").stderr
    assert project.list_changes() == []


def test_pull_set_follows_pending_rename(project, service):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    add_live_case(service, "New")
    project.replace_text("name: Orders", "name: Sales\n    renamedFrom: Orders")
    assert project.run_cli("pull", "--set", "Sales").stdout == "- name: New\n  inputs: {}\n"


def test_pull_set_matches_decomposed_name(project, service):
    project.write_manifest({"evalSets": [{"name": "Café", "evaluations": [{"name": "Old"}]}]})
    project.apply_manifests()
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "Café")["id"], name="New")
    assert project.run_cli("pull", "--set", "Cafe\u0301").stdout == "- name: New\n  inputs: {}\n"


def test_pull_set_refuses_unknown_set_and_bad_suffix(project):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    assert "did you mean 'Orders'?" in project.run_failing_cli("pull", "--set", "Order")
    for name in ("new.txt", "new.evalsync.yaml"):
        assert "a list to include" in project.run_failing_cli(*PULL_SET, "--out", name)


@pytest.mark.parametrize("output_path", ["pulled.yaml", "pulled/"])
def test_non_mapping_config_is_pulled_with_warning(project, service, output_path):
    configs = {"Text": "text", "List": ["list"], "Number": 3}
    for name, config in configs.items():
        service.add_row("evaluators", name=name, evaluatorTypeId="t", evaluatorConfig=config)

    stderr = project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", output_path).stderr

    for name in configs:
        assert f"no manifest can state evaluatorConfig of evaluator {name!r}" in stderr


@pytest.mark.parametrize(
    "options",
    [
        ("--update", "--out", "x.yaml"),
        ("--update", *PROCESS_KEY_FLAGS),
        ("--prune", *PROCESS_KEY_FLAGS),
    ],
)
def test_pull_refuses_options_of_another_mode(project, options):
    assert "--update" in project.run_failing_cli("pull", *options)


@pytest.mark.parametrize("unbuffered_flag", ["", "1"])
def test_truncated_stdout_is_an_error(synced_project, unbuffered_flag):
    resource = pytest.importorskip("resource")
    synced_project.env |= {"PYTHONUNBUFFERED": unbuffered_flag, "PYTHONDONTWRITEBYTECODE": "1"}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    with (synced_project.directory / "pulled.yaml").open("w") as output_file:
        process = synced_project.start_cli(
            "pull", *PROCESS_KEY_FLAGS, stdout=output_file, preexec_fn=limit_file_size
        )
        _, stderr = process.communicate()

    assert process.returncode == 1
    assert "cannot write to standard output" in stderr


def test_pulled_manifest_cannot_send_redacted_credential(project, service):
    set_id = service.add_row("evalSets", name="Orders")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="Login", inputs={"text": f"use {TOKEN}"})
    project.write_manifest({"evalSets": []})
    assert "inputs of evaluation 'Login'" in project.run_failing_cli(*PULL_SET, "--allow-secrets")

    assert "`incomplete`" in project.run_cli(*PULL_ARGUMENTS, "--allow-secrets").stderr
    assert "inputs of evaluation 'Login' has this run's credential" in project.read_file(MANIFEST)
    assert "incomplete" in project.run_failing_cli("apply", "--yes", "--overwrite-edits")


@pytest.mark.parametrize(("item_count", "is_too_large"), [(80, False), (100, True)])
def test_pull_warns_of_suite_over_value_limit(
    project, service, monkeypatch, item_count, is_too_large
):
    for module in ("sync.pull.adoption", "sources.source"):
        monkeypatch.setattr(f"uip_evalsync.{module}.MAX_PARSED_VALUES", 100)
    set_id = service.add_row("evalSets", name="Orders")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="c", inputs={"items": [0] * item_count})

    assert ("will not load" in project.run_cli(*PULL_ARGUMENTS).stderr) == is_too_large
    project.run_cli("validate", expected_code=int(is_too_large))
