"""The keys that only `run` reads: `agent`, `tags` and `knownFailure`."""

from pathlib import Path

import pytest

import uip_evalsync
from sheets import build_workbook, format_csv
from workspace import PROCESS_KEY_FLAGS

CASES = """
evalSets:
  - name: Smoke
    evaluations:
      - {name: a, inputs: {n: 1}}
      - {name: b, inputs: {n: 2}}
"""
ANNOTATED_CASES = "agent: {project: agent, entrypoint: main}" + CASES.replace(
    "name: a,", "name: a, tags: [shipping], knownFailure: Not built,"
).replace("    evaluations", "    defaults: {tags: quick}\n    evaluations")


def load_manifest(project, path="."):
    with project.enter_environment():
        (manifest,) = uip_evalsync.load(path)
    return manifest


def load_settings(project):
    (eval_set,) = load_manifest(project).suite.eval_sets
    return [(case.tags, case.known_failure) for case in eval_set.evaluations]


def test_case_settings_replace_defaults(project):
    project.write_manifest("""
        evalSets:
          - name: Smoke
            defaults: {tags: [quick], knownFailure: Not built}
            evaluations:
              - {name: a}
              - {name: b, tags: [billing, 1.10, billing], knownFailure: false}
              - {name: c, tags: [], knownFailure: true}
              - {name: d, tags: null, knownFailure: 4711}
    """)
    assert load_settings(project) == [
        (("quick",), "Not built"),
        (("billing", "1.10"), ""),
        ((), "no reason given"),
        ((), "4711"),
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ('"shipping, late parcel ",Asks twice', (("shipping", "late parcel"), "Asks twice")),
        ("shipping; billing;,Yes", (("shipping", "billing"), "no reason given")),
        ('"shipping\nbilling",No', (("shipping", "billing"), "")),
        ('"[shipping, billing]",FALSE', (("shipping", "billing"), "")),
        ('"[""shipping"", ""billing""]",No.', (("shipping", "billing"), "")),
        ("orders[eu],\u2610", (("orders[eu]",), "")),
        ("2027,n/a", (("2027",), "")),
        (",No refund yet", (("quick",), "No refund yet")),
        (",", (("quick",), "Not built")),
    ],
)
def test_table_columns_give_tags_and_known_failures(project, cells, expected):
    project.write_file("cases.csv", f"Name,Tags,Known failure\na,{cells}\n")
    project.write_manifest("""
        evalSets:
          - name: Smoke
            defaults: {tags: [quick], knownFailure: Not built}
            evaluations: !include cases.csv
    """)
    assert load_settings(project) == [expected]


def test_run_keys_are_not_sent_and_keep_a_saved_plan_valid(project, service):
    project.write_manifest(CASES)
    project.run_cli("plan", "--out", "plan.json")
    project.write_manifest(ANNOTATED_CASES)
    project.run_cli("apply", "--plan", "plan.json")
    assert project.list_changes() == []
    snapshot = str(service.take_snapshot())
    assert not any(word in snapshot for word in ("shipping", "Not built", "quick", "tags"))


def test_run_keys_survive_pull_update(project, service):
    project.write_manifest(ANNOTATED_CASES)
    project.commit_files()
    project.apply_manifests()
    service.edit_row(service.get_row("evaluations", "a"), inputs={"n": 3})
    project.run_cli("pull", "--update")
    assert project.read_file("suite.evalsync.yaml").endswith(
        ANNOTATED_CASES.replace("n: 1", "n: 3")
    )


@pytest.mark.parametrize("name", ["cases.csv", "cases.xlsx"])
def test_table_columns_survive_pull_update_of_edited_and_added_cases(project, service, name):
    rows = [["name", "Tags", "inputs.text", "Known failure"], ["a", "x, y", "old", "Not built"]]
    project.write_file(name, build_workbook(rows) if name.endswith("xlsx") else format_csv(rows))
    project.write_manifest(f"evalSets: [{{name: Smoke, evaluations: !include {name}}}]")
    project.commit_files()
    project.apply_manifests()
    service.edit_row(service.get_row("evaluations", "a"), inputs={"text": "new"})
    set_id = service.get_row("evalSets", "Smoke")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="b", inputs={"text": "added"})
    project.run_cli("pull", "--update")
    assert project.list_changes() == []
    assert load_settings(project) == [(("x", "y"), "Not built"), ((), "")]


def test_export_omits_run_keys_and_import_plans_no_change(project):
    project.write_manifest(ANNOTATED_CASES)
    project.write_file("agent/uipath.json", "{}")
    project.apply_manifests()
    project.run_cli("export")
    [file] = project.directory.glob("agent/**/eval-sets/*.json")
    assert not any(word in file.read_text() for word in ("shipping", "Not built", "quick"))
    project.run_cli("import", "agent", *PROCESS_KEY_FLAGS, "--out=imported.yaml")
    assert project.list_changes("imported.yaml") == []


def test_agent_project_is_relative_to_the_manifest(project):
    project.write_manifest("agent: {project: ../agent}", name="evals/a.evalsync.yaml")
    project.commit_files()
    assert load_manifest(project, "evals").agent == (Path("agent"), None, False)


@pytest.mark.parametrize("target", ["../other", "link", "//server/share"])
def test_agent_outside_the_repository_is_refused(project, target):
    project.create_symlink("link", "..")
    project.write_manifest(f"agent: {{project: {target}}}")
    project.commit_files()
    error = project.run_cli("validate", expected_code=1).stderr
    assert f"suite.evalsync.yaml:3:9: error: agent.project {target} lies outside" in error


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("../agent", "agent must be a mapping"),
        ("{entrypoint: main}", "agent has no project"),
        ('{project: ""}', "project must be a path"),
        ("{project: ., entrypoint: --help}", "entrypoint must be the name of an entry point"),
    ],
)
def test_malformed_agent_is_refused(project, agent, message):
    project.write_manifest(f"agent: {agent}")
    assert message in project.run_cli("validate", expected_code=1).stderr
