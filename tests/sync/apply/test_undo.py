"""`evalsync undo`: reversing one apply from its backup."""

import json
import shlex

import pytest

import uip_evalsync as evalsync
from fakes.service import TOKEN
from fakes.store import OTHER_PROCESS
from suites import SMALL_SUITE, build_case, build_suite
from workspace import build_header_by_key, build_header_by_name

DAILY_CRON = "0 9 * * *"


def apply_for_undo(project, body, *flags, expected_code=0):
    """Apply the manifest `body`, and return the undo command that the apply printed."""
    project.write_manifest(body)
    result = project.run_cli("apply", "--yes", *flags, expected_code=expected_code)
    assert expected_code or project.list_changes() == []
    [line] = [line for line in result.stderr.splitlines() if "evalsync undo" in line]
    return shlex.split(line.partition("evalsync ")[2])


def run_undo(project, command, *flags):
    """Run the undo `command`, and assert that a second run has no changes."""
    result = project.run_cli(*command, "--yes", *flags)
    assert "No changes" in project.run_cli(*command, "--yes").stdout
    return result


def build_orders_suite(*cases, **settings):
    return {"prune": True, "evalSets": [{"name": "Orders", "evaluations": list(cases), **settings}]}


def apply_initial_state(project, body):
    project.write_manifest(body)
    project.apply_manifests()


def get_inputs_by_name(service):
    return {row["name"]: row["inputs"] for row in service.list_rows("evaluations")}


def test_undo_reverses_apply_and_keeps_later_edits(project, service):
    schedule = {"cron": DAILY_CRON, "paused": False}
    apply_initial_state(project, build_orders_suite(*map(build_case, "abcd"), schedule=schedule))
    command = apply_for_undo(
        project,
        build_orders_suite(
            build_case("a", inputs={"v": 2}), *map(build_case, "bce"), schedule=schedule
        ),
    )
    service.edit_row(service.get_row("evaluations", "a"), expectedBehavior="Added since")
    service.edit_row(service.get_row("evaluations", "b"), inputs={"by": "expert"})
    service.remove_row("evaluations", service.get_row("evaluations", "c"))
    service.edit_row(service.list_rows("schedules")[0], status="paused")

    assert "--yes" not in command and "--yes" in project.run_failing_cli(*command)
    run_undo(project, command)
    assert get_inputs_by_name(service) == {
        "a": {"about": "a"},
        "b": {"by": "expert"},
        "d": {"about": "d"},
    }
    assert service.get_row("evaluations", "a")["expectedBehavior"] == "Added since"
    assert service.list_rows("schedules")[0]["status"] == "paused"


def test_undo_holds_back_objects_edited_since(project, service):
    apply_initial_state(project, build_orders_suite(*map(build_case, "abcd")))
    changed_cases = [build_case(name, inputs={"v": 2}) for name in "abc"]
    command = apply_for_undo(project, build_orders_suite(*changed_cases, build_case("new")))
    service.edit_row(service.get_row("evaluations", "a"), inputs={"v": 3})
    service.remove_row("evaluations", service.get_row("evaluations", "b"))
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], name="d")
    service.edit_row(service.get_row("evaluations", "new"), simulations=[{"componentId": "x"}])

    assert "--overwrite-edits" in project.run_cli(*command, "--yes", expected_code=1).stderr
    assert get_inputs_by_name(service) == {
        "a": {"v": 3},
        "c": {"about": "c"},
        "d": {},
        "new": {"about": "new"},
    }
    run_undo(project, command, "--overwrite-edits")
    assert get_inputs_by_name(service) == {name: {"about": name} for name in "abcd"}


def test_undo_keeps_new_set_that_gained_an_evaluation(project, service):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    new_set = {"name": "New", "evaluations": [build_case("b")]}
    command = apply_for_undo(
        project, {"evalSets": [{"name": "Orders", "description": "x"}, new_set]}
    )
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "New")["id"], name="added")

    project.run_cli(*command, "--yes", "--max-deletes=2", expected_code=1)
    assert service.list_names("evalSets") == ["New", "Orders"]
    assert service.list_names("evaluations") == ["a", "added"]
    run_undo(project, command, "--overwrite-edits", "--max-deletes=2")
    assert service.list_names("evalSets") == ["Orders"]


def test_undo_restores_references_and_enforces_delete_guard(project, service):
    apply_initial_state(
        project,
        SMALL_SUITE.replace("batchSize: 5", f"schedule: {{cron: '{DAILY_CRON}', paused: true}}"),
    )
    initial_state = project.read_file("suite.evalsync.yaml")
    command = apply_for_undo(
        project,
        build_orders_suite(build_case("z"), name="Other") | {"evaluators": []},
        "--max-deletes=9",
    )

    assert "--max-deletes 2" in project.run_failing_cli(*command, "--yes")
    run_undo(project, command, "--max-deletes=2")
    project.write_manifest(initial_state, header="")
    assert project.list_changes() == []


def test_undo_reverses_renames_by_id(project, service):
    apply_initial_state(project, SMALL_SUITE)
    initial_state = {key: row["name"] for key, row in service.take_snapshot().items()}
    renamed_suite = SMALL_SUITE.replace("Judge]", "Critic]").replace("Judge: {", "Critic: {")
    renamed_suite = renamed_suite.replace("name: Judge", "name: Critic\n    renamedFrom: Judge")
    renamed_suite = renamed_suite.replace("name: Orders", "name: Sales\n    renamedFrom: Orders")

    run_undo(project, apply_for_undo(project, renamed_suite.replace("delivery", "post")))
    assert {key: row["name"] for key, row in service.take_snapshot().items()} == initial_state
    project.write_manifest(SMALL_SUITE)
    assert project.list_changes() == []


def test_undo_skips_changes_that_were_never_applied(project, service):
    apply_initial_state(project, build_orders_suite(*map(build_case, "abc")))
    service.inject_fault("PUT", "evaluations", 400, body_substring='"b"')
    changed_cases = [build_case(name, inputs={"v": 2}) for name in "ab"]
    command = apply_for_undo(project, build_orders_suite(*changed_cases), expected_code=1)
    service.requests.clear()

    run_undo(project, command)
    assert len(service.writes) == 1 and get_inputs_by_name(service) == {
        name: {"about": name} for name in "abc"
    }


def test_undo_of_large_move_passes_guard_and_can_be_undone(project, service):
    moved_cases = [build_case(f"case {number}") for number in range(11)]
    apply_initial_state(
        project, {"evalSets": [{"name": "A", "evaluations": moved_cases}, {"name": "B"}]}
    )
    eval_sets = [{"name": "A", "evaluations": []}, {"name": "B", "evaluations": moved_cases}]

    result = run_undo(project, apply_for_undo(project, {"prune": True, "evalSets": eval_sets}))
    assert len(project.list_changes()) == 22
    run_undo(project, shlex.split(result.stderr.partition("evalsync ")[2].splitlines()[0]))
    assert project.list_changes() == []


def test_undo_covers_process_with_only_creates(project, service):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    project.write_manifest(
        build_suite(1), header=build_header_by_key(OTHER_PROCESS), name="other.evalsync.yaml"
    )

    run_undo(
        project,
        apply_for_undo(project, build_orders_suite(build_case("a", inputs={"v": 2}))),
        "--max-deletes=3",
    )
    assert service.list_rows("evalSets", OTHER_PROCESS) == []


def test_backup_and_undo_plan_name_the_process(project):
    for value in (1, 2):
        project.write_manifest(
            build_orders_suite(build_case("a", inputs={"v": value})),
            header=build_header_by_name("support-agent"),
        )
        project.apply_manifests()
    [backup] = project.directory.glob(".evalsync/backups/*-support-agent-*.yaml")

    assert "Shared/Support/support-agent" in project.run_cli("plan", backup).stdout
    assert "Shared/Support/support-agent" in run_undo(project, ["undo", backup]).stdout


CORRUPTIONS = [
    (lambda backup: backup.pop("undo"), "evalsync apply"),
    (lambda backup: backup["undo"].update(formatVersion=2), "upgrade evalsync"),
    (lambda backup: backup["undo"]["changes"][0].update(name="other"), "damaged"),
    (lambda backup: backup.update(undo=[]), "damaged"),
    (lambda backup: backup.update(process=OTHER_PROCESS), "damaged"),
    (lambda backup: backup["evaluations"][0].update(notes="added"), "damaged"),
    (lambda backup: backup["undo"].pop("backupDigest"), "damaged"),
    (lambda backup: backup.update(target=backup["target"] + "2"), "is a backup of"),
    (lambda backup: backup.clear(), "not a backup"),
]


def test_undo_refuses_invalid_record(project):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    command = apply_for_undo(project, build_orders_suite(build_case("a", inputs={"v": 2})))
    json_path = command[1].replace(".yaml", ".json")
    original_text = project.read_file(json_path)

    for corrupt_backup, expected_message in CORRUPTIONS:
        backup = json.loads(original_text)
        corrupt_backup(backup)
        project.write_file(json_path, json.dumps(backup))
        assert expected_message in project.run_failing_cli(*command, "--yes")


def test_undo_refuses_two_applies_and_a_manifest(project):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    first_command, second_command = (
        apply_for_undo(project, build_orders_suite(build_case("a", inputs={"v": value})))
        for value in (1, 2)
    )

    assert "newest first" in project.run_failing_cli(*first_command, second_command[1], "--yes")
    assert "is no backup" in project.run_failing_cli("undo", "suite.evalsync.yaml", "--yes")
    arguments_with_both_files = [*second_command, second_command[1].replace(".yaml", ".json")]
    assert "Revert the commit too" in run_undo(project, arguments_with_both_files).stderr


@pytest.mark.parametrize("kind", ["evaluators", "evalSets"])
@pytest.mark.usefixtures("overwrite_edits")
def test_backup_of_failed_rename_distinguishes_duplicate_names(project, service, kind):
    extra_fields = (
        {"evaluatorTypeId": "x", "evaluatorConfig": {"name": "Repeated"}}
        if kind == "evaluators"
        else {}
    )
    for text in "AB":
        service.add_row(kind, name="Repeated", description=text, **extra_fields)
    initial_state = {key: row["description"] for key, row in service.take_snapshot().items()}
    service.inject_fault("PUT", kind, 400)
    command = apply_for_undo(
        project,
        {kind: [{"name": "First", "renamedFrom": "Repeated", **extra_fields}]},
        expected_code=1,
    )

    project.apply_manifests(command[1])
    assert {
        key: row["description"] for key, row in service.take_snapshot().items()
    } == initial_state


def test_undo_points_kept_criteria_at_recreated_evaluator(project):
    apply_initial_state(project, SMALL_SUITE)
    evaluator = {"name": "Same", "evaluatorTypeId": "uipath-exact-match"}
    unlisted_sets = [{"name": "Orders", "evaluatorRefs": ["Same"]}]

    run_undo(
        project,
        apply_for_undo(
            project, {"prune": True, "evaluators": [evaluator], "evalSets": unlisted_sets}
        ),
    )
    project.write_manifest(SMALL_SUITE)
    assert project.list_changes() == []


def test_consecutive_undos_follow_changed_ids(project):
    apply_initial_state(project, SMALL_SUITE)
    first_command = apply_for_undo(
        project, SMALL_SUITE.replace("delivery", "post").replace("Same: null, ", "")
    )
    empty_suite = {"prune": True, "evaluators": [], "evalSets": []}

    run_undo(project, apply_for_undo(project, empty_suite, "--max-deletes=9"))
    run_undo(project, first_command)
    project.write_manifest(SMALL_SUITE)
    assert project.list_changes() == []


def test_undo_refuses_to_restore_a_name_in_use(project, service):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    command = apply_for_undo(
        project, build_orders_suite(build_case("b", inputs={"about": "a"}, renamedFrom="a"))
    )
    service.add_row("evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], name="a")

    project.run_failing_cli(*command, "--yes")


def test_undo_does_not_duplicate_moved_and_edited_evaluation(project, service):
    apply_initial_state(
        project, {"evalSets": [{"name": "A", "evaluations": [build_case("a")]}, {"name": "B"}]}
    )
    eval_sets = [{"name": "A", "evaluations": []}, {"name": "B", "evaluations": [build_case("a")]}]
    command = apply_for_undo(project, {"prune": True, "evalSets": eval_sets})
    service.edit_row(service.get_row("evaluations", "a"), expectedBehavior="Added since")

    project.run_failing_cli(*command, "--yes")


def test_undo_keeps_new_evaluator_in_use(project, service):
    apply_initial_state(project, build_orders_suite(build_case("a"), build_case("b")))
    new_evaluators = {"evaluators": [{"name": "New", "evaluatorTypeId": "uipath-exact-match"}]}
    command = apply_for_undo(
        project,
        build_orders_suite(build_case("a", inputs={"v": 2}), build_case("b")) | new_evaluators,
    )
    criteria = {service.get_row("evaluators", "New")["id"]: None}
    service.edit_row(service.get_row("evaluations", "b"), evaluationCriterias=criteria)

    assert "evaluator New  (HELD BACK" in project.run_cli(*command, "--yes", expected_code=1).stdout
    assert service.list_names("evaluators") == ["New"] and get_inputs_by_name(service)["a"] == {
        "about": "a"
    }


def test_undo_deletes_new_schedule_whose_pause_failed(project, service):
    apply_initial_state(project, build_orders_suite())
    service.inject_fault("POST", "pause", 400)
    schedule = {"cron": DAILY_CRON, "paused": True}

    run_undo(
        project,
        apply_for_undo(
            project, build_orders_suite(description="x", schedule=schedule), expected_code=1
        ),
    )
    assert service.list_rows("schedules") == []


def test_undo_keeps_same_named_objects_of_other_clients(project, service):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    command = apply_for_undo(
        project,
        build_orders_suite(build_case("b"), schedule={"cron": DAILY_CRON}),
        "--max-deletes=1",
    )
    set_id = service.get_row("evalSets", "Orders")["id"]
    duplicate = service.add_row("evaluations", evalSetId=set_id, name="b", inputs={"by": "expert"})
    duplicate["createdAt"] = "2020-01-01T00:00:00Z"
    service.remove_row("schedules", service.list_rows("schedules")[0])
    service.add_row("schedules", evalSetId=set_id, cronExpression="0 7 * * *")

    project.run_cli(*command, "--yes")
    assert get_inputs_by_name(service) == {"a": {"about": "a"}, "b": {"by": "expert"}}
    assert len(service.list_rows("schedules")) == 1


@pytest.mark.usefixtures("overwrite_edits")
def test_undo_recreates_deleted_duplicate(project, service):
    apply_initial_state(project, build_orders_suite(build_case("a")))
    service.add_row(
        "evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], **build_case("a")
    )

    run_undo(project, apply_for_undo(project, build_orders_suite(build_case("a"))))
    assert service.list_names("evaluations") == ["a", "a"]


def test_undo_warns_of_a_deleted_set_and_evaluator(project, service):
    apply_initial_state(
        project, SMALL_SUITE + "  - {name: Other, evaluations: [{name: z, inputs: {v: 1}}]}\n"
    )
    eval_sets = [{"name": name, "evaluations": []} for name in ("Orders", "Other")]
    command = apply_for_undo(project, {"prune": True, "evalSets": eval_sets}, "--max-deletes=9")
    service.remove_row("evalSets", service.get_row("evalSets", "Other"))
    service.remove_row("evaluators", service.get_row("evaluators", "Judge"))

    warnings = run_undo(project, command).stderr
    assert "'Other' has been deleted since" in warnings and "'Judge' is gone" in warnings


def test_undo_of_partial_move_deletes_the_copies(project, service):
    apply_initial_state(
        project, {"evalSets": [{"name": "A", "evaluations": [build_case("a")]}, {"name": "B"}]}
    )
    service.inject_fault("DELETE", "evaluations", 400)
    eval_sets = [{"name": "A", "evaluations": []}, {"name": "B", "evaluations": [build_case("a")]}]

    run_undo(
        project,
        apply_for_undo(project, {"prune": True, "evalSets": eval_sets}, expected_code=1),
        "--max-deletes=1",
    )
    assert service.list_names("evaluations") == ["a"]


def test_undo_restores_unknown_fields_of_every_kind(project, service):
    apply_initial_state(project, SMALL_SUITE + f"    schedule: {{cron: '{DAILY_CRON}'}}\n")
    for kind in ("evaluators", "evalSets", "evaluations", "schedules"):
        for row in service.list_rows(kind):
            service.edit_row(row, notes={"kind": kind})
    command = apply_for_undo(
        project, {"prune": True, "evaluators": [], "evalSets": []}, "--max-deletes=9"
    )
    service.requests.clear()

    run_undo(project, command)
    for kind in ("evaluators", "evalSets", "evaluations", "schedules"):
        assert {row["notes"]["kind"] for row in service.list_rows(kind)} == {kind}
    assert not any({"id", "createdAt", "updatedAt"} & write.json.keys() for write in service.writes)


@pytest.mark.parametrize(
    ("subcommand", "flags"), [("undo", ()), ("undo", ("--overwrite-edits",)), ("apply", ())]
)
@pytest.mark.usefixtures("overwrite_edits")
def test_restore_never_writes_redacted_credential(project, service, subcommand, flags):
    apply_initial_state(project, build_orders_suite(*map(build_case, "abc")))
    for name in "ab":
        service.edit_row(service.get_row("evaluations", name), inputs={"header": f"Bearer {TOKEN}"})
    _, backup_path = apply_for_undo(
        project, build_orders_suite(build_case("a"), build_case("c", inputs={"v": 2}))
    )

    result = project.run_cli(subcommand, backup_path, "--yes", *flags, expected_code=1)
    assert result.stdout.index("in place of a credential") < result.stdout.index("Plan: ")
    assert "2 held back" in result.stdout and "service changed" not in result.stderr
    assert get_inputs_by_name(service) == {"a": {"about": "a"}, "c": {"about": "c"}}


@pytest.mark.parametrize("subcommand", ["undo", "apply"])
def test_restore_writes_redaction_marker_that_was_the_live_value(project, service, subcommand):
    apply_initial_state(project, build_orders_suite(build_case("a", inputs={"name": "[redacted]"})))
    _, backup_path = apply_for_undo(project, build_orders_suite(build_case("a")))

    project.run_cli(subcommand, backup_path, "--yes")
    assert get_inputs_by_name(service) == {"a": {"name": "[redacted]"}}


def apply_version(project, version, *flags, case_names="a"):
    cases = [build_case(name, inputs={"v": version}) for name in case_names]
    project.write_manifest(build_orders_suite(*cases))
    project.apply_manifests(flags=flags)


def test_undo_last_reverses_newest_apply_once(project, service):
    flags = ("--backup-dir", "saved")
    assert "there is no backup" in project.run_failing_cli("undo", "--last", "--yes", *flags)
    for version in (1, 2, 3, 3):
        apply_version(project, version, *flags)
    newest_backup = max(project.directory.rglob("*Z-*.yaml"))

    assert newest_backup.name in run_undo(project, ["undo", "--last", *flags]).stderr
    assert get_inputs_by_name(service) == {"a": {"v": 2}}


def test_undo_last_refuses_after_apply_that_only_created(project, service):
    flags = ("--backup-dir", "saved")
    for version in (1, 2):
        apply_version(project, version, *flags)
    apply_version(project, 2, *flags, case_names="ab")
    assert "only created" in project.run_failing_cli("undo", "--last", "--yes", *flags)

    apply_version(project, 2, *flags, case_names="a")
    run_undo(project, ["undo", "--last", *flags])
    assert get_inputs_by_name(service) == {"a": {"v": 2}, "b": {"v": 2}}


def test_undo_last_reverses_all_processes_of_apply(project, service):
    other_manifest = {"header": build_header_by_key(OTHER_PROCESS), "name": "other.evalsync.yaml"}
    for version in (1, 2):
        project.write_manifest(
            build_orders_suite(build_case("b", inputs={"v": version})), **other_manifest
        )
        apply_version(project, version)

    with project.enter_environment():
        assert len(evalsync.find_last_backups()) == 2
    run_undo(project, ["undo", "--last"])
    assert [row["inputs"] for row in service.list_rows("evaluations")] == [{"v": 1}]
    assert service.list_rows("evaluations", OTHER_PROCESS)[0]["inputs"] == {"v": 1}


@pytest.mark.parametrize("arguments", [(), ("--last", "backup.yaml")])
def test_undo_requires_either_backups_or_last(project, arguments):
    assert "either BACKUP or --last" in project.run_failing_cli("undo", "--yes", *arguments)
