"""Manifest discovery from command line paths."""

from fakes.store import OTHER_PROCESS
from workspace import build_header_by_name


def write_manifest(project, name, process):
    project.write_manifest("evalSets: [{name: S}]", header=build_header_by_name(process), name=name)


def test_directory_search_is_recursive_and_skips_hidden_paths(project):
    write_manifest(project, "a.evalsync.yaml", "a")
    write_manifest(project, "team/deep/b.evalsync.yml", "b")
    write_manifest(project, "C.EvalSync.YAML", "c")
    for name in (".cache/d.evalsync.yaml", "._a.evalsync.yaml", "e.yaml", "a.evalsync.yaml.bak"):
        project.write_file(name, "not: [a manifest")

    assert "3 manifests" in project.run_cli("validate").stdout
    assert "1 manifest," in project.run_cli("validate", "team").stdout


def test_explicit_file_is_loaded_regardless_of_name(project):
    write_manifest(project, ".hidden/suite.txt", "a")

    assert "1 manifest," in project.run_cli("validate", ".hidden/suite.txt").stdout


def test_file_reached_by_several_paths_loads_once(project):
    write_manifest(project, "team/a.evalsync.yaml", "a")

    paths = (".", "team", "team/../team/a.evalsync.yaml", project.directory)
    assert "1 manifest," in project.run_cli("validate", *paths).stdout


def test_path_without_manifest_is_refused(project, service):
    write_manifest(project, "team/a.evalsync.yaml", "support-agent")
    project.write_file("other/cases.yaml", "[]")

    assert "no *.evalsync.yaml file in other" in project.run_failing_cli("plan", "team", "other")
    assert "gone does not exist" in project.run_failing_cli("plan", "team", "gone")
    assert service.requests == []


def test_empty_path_argument_is_refused(project):
    write_manifest(project, "a.evalsync.yaml", "support-agent")

    assert "the path is empty" in project.run_failing_cli("apply", "", "--yes")


def test_duplicate_process_error_names_both_manifests(project):
    write_manifest(project, "a.evalsync.yaml", "support-agent")
    write_manifest(project, "b.evalsync.yaml", "Support-Agent")

    message = project.run_failing_cli("validate")
    assert "a.evalsync.yaml:2:1" in message
    assert "b.evalsync.yaml:2:1" in message


def test_duplicate_process_is_detected_between_name_and_key(project):
    write_manifest(project, "a.evalsync.yaml", "support-agent")
    project.write_manifest("evalSets: []", name="b.evalsync.yaml")

    assert "already has a manifest" in project.run_failing_cli("apply", "--yes")


def test_each_process_receives_only_its_objects(project, service):
    service.processes.append(("Shared/Support", "other", OTHER_PROCESS))
    write_manifest(project, "a.evalsync.yaml", "support-agent")
    write_manifest(project, "b.evalsync.yaml", "other")
    project.replace_text("name: S}", "name: T}", "b.evalsync.yaml")
    project.apply_manifests()

    assert (service.list_names("evalSets"), service.list_names("evalSets", OTHER_PROCESS)) == (
        ["S"],
        ["T"],
    )


def test_plan_file_is_refused_as_manifest(project):
    project.write_manifest("evalSets: [{name: S}]")
    project.run_cli("plan", "--out", "plan.json")

    message = project.run_failing_cli("apply", "plan.json", "--yes")
    assert "pass a plan with --plan FILE" in message and "Found 1 error" in message
