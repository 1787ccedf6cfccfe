"""The gate with `--base`: both sides are rerun, and the base's manifest shows changed tests."""

import json
import shutil

import pytest

from suites import build_case, build_suite

CRASH_SCRIPT = {"execution": {"status": "faulted", "error": {"detail": "no"}}}
BASE_FLAGS = ("--base", "old")


@pytest.fixture
def write_base_script(project, agent):
    """Return a function that writes the script of the copy of the agent in `old`."""
    project.write_manifest(build_suite(3))

    def write_script(cases=None, **behavior):
        project.write_file("old/script.json", json.dumps({"cases": cases or {}, **behavior}))

    write_script()
    return write_script


def test_regression_is_confirmed_on_both_sides(project, agent, write_base_script):
    agent.write_script({"case 1": 0})

    record = agent.run_json(*BASE_FLAGS, "--out", "run.txt", expected_code=2)

    assert [len(case["trials"]) for case in record["sets"][0]["cases"]] == [2, 16, 2]
    assert len(agent.calls) == 2 * 4
    assert "failed 8 of 8, and passed 8 of 8 on old" in project.read_file("run.txt")


def test_max_reruns_counts_both_sides(agent, write_base_script):
    agent.write_script({"case 1": 0})

    assert agent.run_json(*BASE_FLAGS, "--max-reruns", 3, expected_code=2)["summary"]["reruns"] == 2


def test_crash_on_base_counts_as_zero_with_warning(agent, write_base_script):
    write_base_script({"case 0": CRASH_SCRIPT})

    result = agent.run_cli(*BASE_FLAGS)

    assert "Orders  0.67 -> 1.00" in result.stdout
    assert "the base has an error for 1 case" in result.stderr


def test_known_failure_does_not_run_on_base(project, agent, write_base_script):
    suite = build_suite(1)
    suite["evalSets"][0]["evaluations"].append(build_case("Later", knownFailure="not built"))
    project.write_manifest(suite)
    agent.write_script({"Later": 0})

    assert len(agent.run_json(*BASE_FLAGS)["sets"][0]["cases"][1]["trials"]) == 1


def test_manifest_in_base_directory_shows_changed_tests(project, agent, write_base_script):
    shutil.move(project.directory / "suite.evalsync.yaml", project.directory / "old")
    project.write_manifest(build_suite(2), name="agent/suite.evalsync.yaml")

    assert "Orders / case 2: removed" in agent.run_cli("agent", *BASE_FLAGS).stdout


def test_manifest_at_base_ref_shows_changed_tests_which_are_still_compared(project, agent):
    suite = build_suite(3)
    project.write_manifest(suite)
    project.commit_files()
    assert agent.run_json("--base", "HEAD")["changedTests"] == []
    suite["evalSets"][0]["evaluations"][1:] = [build_case("case 1", inputs={}), build_case("New")]
    project.write_manifest(suite)
    agent.write_script({"case 1": 0})

    record = agent.run_json("--base", "HEAD", "--max-reruns", 0, expected_code=2)

    assert [change["kind"] for change in record["changedTests"]] == ["removedCase", "changedInputs"]
    assert (record["summary"]["regressions"], record["summary"]["new"]) == (1, 1)
    assert record["commit"] == project.run_git("rev-parse", "HEAD").strip()


@pytest.mark.parametrize(("content", "warning"), [(None, "HEAD has no"), ("[", "does not load on")])
def test_unusable_manifest_at_base_ref_is_warning(project, agent, content, warning):
    if content:
        project.write_file("suite.evalsync.yaml", content)
    project.commit_files()
    project.write_manifest(build_suite(1))

    assert warning in agent.run_cli("--base", "HEAD").stderr
