"""Settings that need no flag: EVALSYNC_ENV, the repository's API profile, and `agent` in export."""

import pytest

from suites import SMALL_SUITE
from workspace import build_header_by_name

ENVIRONMENTS = """
environments: {dev: {name: Draft}, production: {name: Release}}
evalSets: [{name: !var name}]
"""
WRONG_PREFIX = "prefix: agentsruntime_/elsewhere"


def test_environment_variable_selects_environment_unless_flag_does(project):
    project.write_manifest(ENVIRONMENTS)
    project.env["EVALSYNC_ENV"] = "dev"
    assert project.list_changes() == ["create evalSet Draft"]
    assert project.list_changes("--env=production") == ["create evalSet Release"]


def test_environment_variable_causes_no_warning_without_environments(project):
    project.write_manifest("evalSets: []")
    project.env["EVALSYNC_ENV"] = "dev"
    assert project.run_cli("plan").stderr == ""


@pytest.mark.parametrize(
    ("value", "message"), [("prod", "'prod' (from EVALSYNC_ENV)"), (" ", "needs an environment")]
)
def test_unusable_environment_variable_is_refused(project, value, message):
    project.write_manifest(ENVIRONMENTS)
    project.env["EVALSYNC_ENV"] = value
    assert message in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize(("directory", "path"), [(".", "."), ("evals", "."), ("..", "project")])
def test_profile_is_found_at_repository_root(project, directory, path):
    project.write_manifest(SMALL_SUITE, name="evals/a.evalsync.yaml")
    project.write_file("api-profile.yaml", WRONG_PREFIX)
    project.write_file("evals/api-profile.yaml", "not: a profile")
    project.commit_files()
    project.directory /= directory
    assert "/agentsruntime_/elsewhere/" in project.run_failing_cli("plan", path)


def test_explicit_profile_takes_precedence_and_doctor_reports_it(project):
    project.write_manifest(SMALL_SUITE)
    assert "has no api-profile.yaml" in project.run_cli("doctor").stdout
    project.write_file("api-profile.yaml", "{}")
    assert "API profile          api-profile.yaml" in project.run_cli("doctor").stdout
    project.write_file("api-profile.yaml", WRONG_PREFIX)
    project.env["EVALSYNC_API_PROFILE"] = project.write_file("other.yaml", "{}").name
    assert "API profile          other.yaml" in project.run_cli("doctor").stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prefix: http://127.0.0.1:9/api", "not a usable path"),
        ("prefix: ../../other", "not a usable path"),
        ("query: !include .env", "api-profile.yaml:1:"),
        ("#" * 100_001, "too large"),
    ],
    ids=["host", "parent", "include", "size"],
)
def test_discovered_profile_is_validated_like_an_explicit_one(project, service, content, message):
    project.write_manifest(SMALL_SUITE)
    project.write_file("api-profile.yaml", content)
    assert message in project.run_failing_cli("plan")
    assert service.requests == []


@pytest.mark.parametrize("target", ["../private.yaml", ".private.yaml"])
def test_discovered_profile_cannot_link_to_a_private_file(project, target):
    project.write_manifest(SMALL_SUITE)
    project.write_file(target, "hunter2: 1")
    project.create_symlink("api-profile.yaml", target)
    error = project.run_failing_cli("plan")
    assert "the target of api-profile.yaml" in error and "hunter2" not in error


def write_agent(project, name, directory):
    project.write_file(f"{directory}/uipath.json", "{}")
    body = f"agent: {{project: ../{directory}}}\nevalSets: [{{name: {name}, evaluations: []}}]"
    header = build_header_by_name(name)
    project.write_manifest(body, header=header, name=f"evals/{name}.evalsync.yaml")


def test_export_writes_each_manifest_to_its_agent(project):
    write_agent(project, "first", "a")
    write_agent(project, "second", "b")
    project.run_cli("export", "--check", expected_code=2)
    project.run_cli("export")
    project.run_cli("export", "--check")
    files = sorted(project.directory.glob("*/**/eval-sets/*.json"))
    assert [(file.relative_to(project.directory).parts[0], file.stem) for file in files] == [
        ("a", "first"),
        ("b", "second"),
    ]


def test_export_refuses_two_manifests_for_one_project(project):
    write_agent(project, "first", "a")
    write_agent(project, "second", "a")
    assert "2 manifests would be exported to a" in project.run_failing_cli("export")
    assert [path.name for path in (project.directory / "a").iterdir()] == ["uipath.json"]


def test_export_refuses_missing_and_outside_agents(project):
    project.write_manifest("evalSets: []")
    assert "names no agent" in project.run_failing_cli("export")
    project.write_manifest("agent: {project: typo}")
    assert "typo is not a directory" in project.run_failing_cli("export")
    write_agent(project, "first", "a")
    project.run_cli("plan", "evals", "--backend=local")
    assert "outside the given directory" in project.run_failing_cli("export", "evals")
