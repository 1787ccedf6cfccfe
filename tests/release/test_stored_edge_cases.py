"""A file that an earlier release wrote has the same effect in this release as in that one.

`write_fixtures.py` describes the files, and recorded each effect with the earlier release.
"""

import json
import re
import shutil

import pytest

from fakes.agent import Agent
from stored_effects import DATABASE, LOCAL_ENV, prepare_scenario, read_state
from uip_evalsync.text.redaction import hide_secrets
from workspace import REPOSITORY

DIRECTORIES = {path.name: path for path in sorted(REPOSITORY.glob("tests/fixtures/edge-cases/*"))}
RECORDS = {
    release: json.loads((directory / "scenarios.json").read_bytes())
    for release, directory in DIRECTORIES.items()
}
SCENARIOS = [
    (release, name)
    for release, record in RECORDS.items()
    for name in record["scenarios"]
    if name != "ambiguous"
]
# The changelog's upgrade step for what used to overwrite edits on the service without a flag.
OVERWRITING_SCENARIOS = {("0.1.0", "plan"), ("0.1.0", "restore"), ("0.2.0", "restore")}


def load_scenario(project, release, name):
    scenario = RECORDS[release]["scenarios"][name]
    prepare_scenario(DIRECTORIES[release], scenario, project.directory)
    project.env |= LOCAL_ENV
    return scenario


def assert_recorded_state(project, release, scenario):
    expected_state = RECORDS[release]["states"][scenario["state"]]
    assert read_state(project.directory / DATABASE) == expected_state


@pytest.mark.parametrize(("release", "name"), SCENARIOS)
def test_stored_file_has_its_recorded_effect(project, release, name):
    scenario = load_scenario(project, release, name)
    command, path, *_ = arguments = scenario["arguments"]
    flags = ["--overwrite-edits"] if (release, name) in OVERWRITING_SCENARIOS else []

    project.run_cli(*arguments, *flags, expected_code=scenario["exitCode"])

    assert_recorded_state(project, release, scenario)
    if command == "apply" and scenario["exitCode"] == 0:
        project.run_cli("plan", path, "--detailed-exitcode")


def test_ambiguous_cells_are_refused_until_they_are_quoted(project):
    scenario = load_scenario(project, "0.2.0", "ambiguous")

    message = project.run_failing_cli(*scenario["arguments"])
    assert "cases.csv:3:2" in message and "cases.csv:5:1" in message and '"quotes"' in message
    for cell in ("#N/A", "# Four"):
        project.replace_text(cell, f'"{cell}"', "ambiguous/cases.csv")
    project.apply_manifests("ambiguous")

    assert_recorded_state(project, "0.2.0", scenario)


@pytest.mark.parametrize("release", DIRECTORIES)
@pytest.mark.parametrize("name", ["moved/old.yml", "moved/old.evalsync.yaml"])
def test_renamed_backup_restores_names_that_differ_only_in_unicode_form(project, release, name):
    scenario = load_scenario(project, release, "restore-from-empty")
    project.write_file(name, (project.directory / "backup.yaml").read_bytes())

    project.apply_manifests(name)

    assert_recorded_state(project, release, scenario)


def test_renamed_backup_is_undone(project):
    scenario = load_scenario(project, "0.2.0", "undo")
    (project.directory / "moved").mkdir()
    for suffix in ("yaml", "json"):
        shutil.move(project.directory / f"backup.{suffix}", project.directory / f"moved/a.{suffix}")

    project.run_cli("undo", "moved/a.yaml", "--yes", "--max-deletes", "9")

    assert_recorded_state(project, "0.2.0", scenario)


@pytest.fixture
def agent(project, tmp_path):
    shutil.copytree(DIRECTORIES["0.2.0"], project.directory, dirs_exist_ok=True)
    return Agent(project, tmp_path)


def list_cases(run):
    return [case for eval_set in run["sets"] for case in eval_set["cases"]]


def test_every_case_of_a_stored_baseline_is_compared(agent):
    arguments = ("first.yaml", "--baseline", "passed.json")
    run = agent.run_json(*arguments)
    assert (run["changedTests"], run["warnings"], run["summary"]["new"]) == ([], [], 0)

    agent.write_script({case["name"]: 0 for case in list_cases(run)})
    run = agent.run_json(*arguments, expected_code=2)
    assert [case["regressed"] for case in list_cases(run)] == [True] * 6


def test_stored_runs_are_read_by_scores(project, agent):
    arguments = ("passed.json", "failed.json", "--out", "scores.html", "--out", "scores.json")
    report = project.run_cli("scores", *arguments, expected_code=1).stdout

    assert "Kept  failing since failed.json" in report and "the agent crashed: no" in report
    for text in (report, project.read_file("scores.html"), project.read_file("scores.json")):
        assert not re.search(r"\b123456\b|made-up-key", text)


def remove_keys_absent_from(value, template):
    """Return `value` with only the keys that `template` has at the same path."""
    if isinstance(template, dict):
        return {key: remove_keys_absent_from(value[key], item) for key, item in template.items()}
    if isinstance(template, list):
        return [remove_keys_absent_from(*pair) for pair in zip(value, template, strict=True)]
    return value


def test_run_json_keeps_the_keys_and_values_of_format_1(project, agent):
    crash = {"execution": {"status": "faulted", "error": {"detail": "Error: no"}}}
    agent.write_script({"Kept": 0, "Last": crash})
    expected = hide_secrets(json.loads(project.read_file("failed.json")))
    del expected["formatVersion"], expected["evalsyncVersion"]
    expected["sets"][2]["baseline"] = None  # its only case crashed, so nothing is compared

    run = agent.run_json("first.yaml", "--baseline", "passed.json", expected_code=1)

    assert remove_keys_absent_from(run, expected) == expected


def test_plan_json_keeps_its_keys_and_values(project):
    load_scenario(project, "0.2.0", "plan")
    expected = hide_secrets(json.loads(project.read_file("plan.json")))
    del expected["checksum"], expected["desired"]

    assert remove_keys_absent_from(project.get_plan("suite.evalsync.yaml"), expected) == expected
