"""Writing and restoring backups."""

import json
import os
import re
import shlex

import pytest

from fakes.store import OTHER_PROCESS, PROCESS
from suites import SMALL_SUITE, build_case
from workspace import build_header_by_key, build_header_by_name

pytestmark = pytest.mark.usefixtures("overwrite_edits")


def get_restore_command(result):
    [command] = re.findall(r"evalsync undo (.*)", result.stderr)
    return ["apply", *shlex.split(command), "--yes"]


def test_applying_backup_reverses_renames_updates_and_deletes(project, service):
    project.write_manifest(SMALL_SUITE + "    schedule: {cron: 0 9 * * *, paused: true}\n")
    assert "Backup" not in project.run_cli("apply", "--yes").stderr
    original_manifest = project.read_file("suite.evalsync.yaml")
    judge_id = service.get_row("evaluators", "Judge")["id"]
    project.write_manifest("""
        evaluators: [{name: Critic, renamedFrom: Judge, evaluatorTypeId: custom}]
        evalSets:
          - name: Orders
            timeoutMinutes: 99
            evaluatorRefs: [Critic]
            schedule: false
            evaluations: [{name: Late parcel, expectedBehavior: New}]
    """)

    project.run_cli(*get_restore_command(project.apply_manifests("--prune")))
    project.write_file("suite.evalsync.yaml", original_manifest)
    assert project.list_changes() == []
    assert service.get_row("evaluators", "Judge")["id"] == judge_id
    assert service.get_row("evalSets", "Orders")["timeoutMinutes"] == 15


def test_one_command_restores_every_process_in_its_tenant_only(project, service):
    for name, key in (("a", PROCESS), ("b", OTHER_PROCESS)):
        service.add_row("evalSets", key, name="S")
        header = build_header_by_key(key)
        project.write_manifest(
            "evalSets: [{name: S, batchSize: 3}]", header=header, name=f"{name}.evalsync.yml"
        )
    restore_command = get_restore_command(
        project.apply_manifests(flags=("--backup-dir", "my backups"))
    )

    assert "is for the tenant 'Staging'" in project.run_failing_cli(
        *restore_command, "--tenant", "Production"
    )
    project.run_cli(*restore_command)
    for key in (PROCESS, OTHER_PROCESS):
        assert service.get_row("evalSets", "S", key)["batchSize"] is None


def test_backup_is_complete_private_and_ignored_before_first_write(project, service):
    def record_backup_files(request, proceed):
        if request.method == "PUT":
            backup_paths.extend(sorted(project.directory.glob(".evalsync/backups/*")))
        return proceed()

    backup_paths = []
    service.interceptors.append(record_backup_files)
    row = dict(service.add_row("evalSets", name="S", description="Old", unknown=[1]))
    project.write_manifest("evalSets: [{name: S}]")
    project.apply_manifests()

    json_path, manifest_path = backup_paths
    assert json.loads(json_path.read_bytes())["evalSets"] == [row]
    assert os.name == "nt" or {path.stat().st_mode & 0o777 for path in backup_paths} == {0o600}
    project.run_git("init", "-q")
    project.run_git("check-ignore", "-q", manifest_path)


def test_only_changed_processes_are_backed_up(project, service):
    service.add_row("evalSets", OTHER_PROCESS, name="Old")
    project.write_manifest("evalSets: []", name="a.evalsync.yaml")
    project.write_manifest(
        "evalSets: []", header=build_header_by_key(OTHER_PROCESS), name="b.evalsync.yaml"
    )

    project.run_cli(
        *get_restore_command(project.apply_manifests("--prune", flags=("--max-deletes", 1)))
    )
    assert service.list_names("evalSets", OTHER_PROCESS) == ["Old"]
    assert not list(project.directory.glob(f".evalsync/backups/*{PROCESS}*"))


def test_backup_survives_later_applies_and_process_replacement(project, service):
    row = service.add_row("evalSets", name="S", description="Old")
    project.write_manifest(
        "evalSets: [{name: S, description: New}]", header=build_header_by_name("support-agent")
    )
    restore_command = get_restore_command(project.apply_manifests())
    project.replace_text("New", "Newer")
    project.apply_manifests()
    service.processes = [("Shared/Support", "support-agent", OTHER_PROCESS)]

    project.run_cli(*restore_command)
    assert row["description"] == "Old"


@pytest.mark.parametrize(
    ("manifest_suffix", "flags"),
    [("exclude: [evalSet/Theirs]", ()), ("", ("--exclude=evalSet/Theirs",))],
)
def test_restore_keeps_excluded_objects(project, service, manifest_suffix, flags):
    service.add_row("evalSets", name="Ours", description="Old")
    excluded_set = service.add_row("evalSets", name="Theirs")
    project.write_manifest("evalSets: [{name: Ours}]\n" + manifest_suffix)
    restore_command = get_restore_command(project.apply_manifests(*flags))
    service.edit_row(excluded_set, description="Edited since")

    project.run_cli(*restore_command)
    assert [row["description"] for row in service.list_rows("evalSets")] == ["Old", "Edited since"]


def test_apply_is_refused_if_backup_cannot_be_written(project, service):
    service.add_row("evalSets", name="S", description="Old")
    project.write_manifest("evalSets: [{name: New}, {name: S}]")
    project.write_file(".evalsync", "a file")
    assert "no backup could be made" in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize(
    ("value", "expected_cause"),
    [("\ud83d", "surrogate pair"), (json.loads("[" * 99 + "]" * 99), "100 levels")],
    ids=["surrogate", "depth"],
)
def test_backup_error_names_unserializable_value(project, service, value, expected_cause):
    row = service.add_row("evalSets", name="S", description="Old")
    service.add_row("evaluations", evalSetId=row["id"], name="Odd", inputs={"a": value})
    project.write_manifest("evalSets: [{name: S, evaluations: []}]")

    error = project.run_failing_cli("apply", "--yes")
    assert "a value in 'Odd' in 'S'" in error and expected_cause in error


def test_restore_distinguishes_renamed_evaluator_from_its_duplicate(project, service):
    rows = [
        service.add_row("evaluators", name="E", evaluatorTypeId=f"type-{number}", description="d")
        for number in range(2)
    ]
    project.write_manifest("evaluators: [{name: F, renamedFrom: E, evaluatorTypeId: new}]")

    project.run_cli(*get_restore_command(project.apply_manifests()))
    assert [(row["name"], row["evaluatorTypeId"]) for row in rows] == [
        ("E (2)", "type-0"),
        ("E", "type-1"),
    ]


def test_inexpressible_values_do_not_prevent_restore(project, service):
    row = service.add_row("evalSets", name="S", description="Old", batchSize=0)
    service.add_row("schedules", evalSetId=row["id"], cronExpression="0 9 L * *")
    service.add_row("evaluations", evalSetId=row["id"], name="Odd", inputs=["a list"])
    initial_snapshot = service.take_snapshot()
    project.write_manifest("evalSets: [{name: S, evaluations: [], schedule: []}]")

    result = project.apply_manifests()
    assert "no manifest can state inputs of evaluation 'Odd' in 'S'" in result.stderr
    project.run_cli(*get_restore_command(result), "--prune")
    del row["updatedAt"]
    assert service.take_snapshot() == initial_snapshot


def test_deleted_object_is_saved_raw_and_restored_in_its_workload(project, service):
    workload_id = "ab0de000-1111-4222-8333-000000000003"
    set_id = service.add_row("evalSets", name="S", workloadId=workload_id)["id"]
    row = service.add_row("evaluations", evalSetId=set_id, name="c", unknown=[1])
    project.write_manifest("evalSets: []")
    restore_command = get_restore_command(
        project.apply_manifests("--prune", flags=("--max-deletes", 2))
    )

    [json_path] = project.directory.glob(".evalsync/backups/*.json")
    assert json.loads(json_path.read_bytes())["evaluations"] == [row]
    project.run_cli(*restore_command)
    assert service.get_row("evalSets", "S")["workloadId"] == workload_id
    assert service.get_row("evaluations", "c")["unknown"] == [1]


@pytest.mark.parametrize("json_text", ["[]", "{", None])
def test_backup_restores_without_usable_raw_objects(project, service, json_text):
    service.add_row("evalSets", name="S", unknown=[1])
    project.write_manifest("evalSets: []")
    restore_command = get_restore_command(
        project.apply_manifests("--prune", flags=("--max-deletes", 1))
    )
    [json_path] = project.directory.glob(".evalsync/backups/*.json")
    json_path.unlink()
    if json_text:
        json_path.write_text(json_text, encoding="utf-8")

    assert ("is unreadable" in project.run_cli(*restore_command).stderr) == bool(json_text)
    assert "unknown" not in service.get_row("evalSets", "S")


def test_discoverable_copy_of_backup_sends_no_unknown_fields(project, service):
    service.add_row("evalSets", name="S", unknown=[1])
    project.write_manifest("evalSets: []")
    project.apply_manifests("--prune", flags=("--max-deletes", 1))
    for path in project.directory.glob(".evalsync/backups/*"):
        project.write_file(f"suite.evalsync{path.suffix}", path.read_bytes())

    project.apply_manifests()
    assert "unknown" not in service.get_row("evalSets", "S")


def test_restore_keeps_name_and_values_of_surviving_duplicate(project, service):
    set_id = service.add_row("evalSets", name="S")["id"]
    _, restored_row = (
        service.add_row("evaluations", evalSetId=set_id, **build_case("c", inputs={"n": number}))
        for number in (1, 2)
    )
    project.write_manifest(
        {"evalSets": [{"name": "S", "evaluations": [build_case("c", inputs={"n": 2})]}]}
    )

    project.run_cli(*get_restore_command(project.apply_manifests("--prune")))
    assert (restored_row["name"], restored_row["inputs"]) == ("c", {"n": 2})
    assert service.get_row("evaluations", "c (2)")["inputs"] == {"n": 1}
