"""The apply record: attribution of live values, protection of edits, and storage."""

import json
import subprocess
import threading
from pathlib import Path
from uuid import UUID

import pytest

import uip_evalsync as evalsync
from suites import SMALL_SUITE, build_case
from uip_evalsync.sync.plan.ownership.fingerprints import hash_value
from workspace import MANIFEST, PROCESS_KEY_FLAGS, build_header_by_key

SIMULATIONS = [{"componentId": "pay", "componentType": "tool"}]
TWO_SETS = "prune: true\nevalSets: [{name: A, evaluations: [%s]}, {name: B, evaluations: [%s]}]"


def write_cases(project, is_committed=True, **values):
    """Write one set with a case per item of `values`, which maps its name to its `inputs.n`."""
    cases = [build_case(name, inputs={"n": value}) for name, value in values.items()]
    project.write_manifest({"prune": True, "evalSets": [{"name": "S", "evaluations": cases}]})
    if is_committed:
        project.commit_files()


def edit_case(project, case_name, **fields):
    project.service.edit_row(project.service.get_row("evaluations", case_name), **fields)


def get_holds(project):
    """Return the reason for each held-back change, by name."""
    changes = project.get_plan()["changes"]
    return {change["name"]: change["holdReason"] for change in changes if change["heldBack"]}


def read_ref(project):
    """Return the ref name and the commit of the only record in `project`."""
    output = project.run_git("for-each-ref", "--format=%(refname) %(objectname)", "refs/evalsync")
    return output.split()


def apply_without_sharing_record(project):
    """Apply, and reset the record's ref, as after a job that does not push it."""
    ref, commit = read_ref(project)
    project.apply_manifests()
    project.run_git("update-ref", ref, commit)


def apply_and_stop(project, is_last_write, *, is_killed):
    """Stop an apply at `is_last_write`. If `is_killed`, restore the record of pending writes."""
    stop_event, saved_ref = threading.Event(), []

    def stop_at_write(request, proceed):
        if request.method != "GET" and is_last_write(request):
            saved_ref.extend(read_ref(project))
            stop_event.set()
        return proceed()

    project.service.interceptors.append(stop_at_write)
    with project.enter_environment(), evalsync.connect() as backend:
        plan = evalsync.plan(evalsync.load(), backend)
        assert evalsync.apply(plan, backend, parallelism=1, stop=stop_event).interrupted
    project.service.interceptors.remove(stop_at_write)
    if is_killed:
        project.run_git("update-ref", *saved_ref[:2])


def omit_from_lists(service, clock, name):
    """Make the lists of `service` omit the evaluation `name` for five seconds."""
    deadline, build_envelope = clock.get_time() + 5, service.envelope

    def build_lagging_envelope(rows, total):
        visible_rows = [
            row for row in rows if row.get("name") != name or clock.get_time() > deadline
        ]
        return build_envelope(visible_rows, total - len(rows) + len(visible_rows))

    service.envelope = build_lagging_envelope


@pytest.fixture
def applied_project(project):
    write_cases(project, a=1, b=1)
    project.apply_manifests()
    return project


@pytest.mark.parametrize(
    ("record", "expected_reason"),
    [
        ("current", "after the last recorded apply"),
        ("stale", "an earlier 'inputs'"),
        ("missing", "nor a commit explains the live 'inputs'"),
    ],
)
def test_restored_value_is_held_back(applied_project, record, expected_reason):
    write_cases(applied_project, a=2, b=1)
    if record == "stale":
        apply_without_sharing_record(applied_project)
    else:
        applied_project.apply_manifests()
    if record == "missing":
        applied_project.delete_records()
    edit_case(applied_project, "a", inputs={"n": 1})

    assert expected_reason in get_holds(applied_project)["a"]
    assert expected_reason in applied_project.run_cli("plan").stdout


def test_amend_does_not_hide_a_value_restored_under_a_stale_record(applied_project, service):
    write_cases(applied_project, a=2, b=1)
    authored_at = applied_project.run_git("log", "-1", "--format=%cI").strip()
    apply_without_sharing_record(applied_project)
    edit_case(applied_project, "a", inputs={"n": 1})
    applied_project.env["GIT_COMMITTER_DATE"] = service.advance_clock()
    applied_project.run_git("commit", "-q", "--amend", "--no-edit", f"--date={authored_at}")

    assert list(get_holds(applied_project)) == ["a"]


def test_restored_value_is_held_back_without_timestamps(applied_project, service):
    write_cases(applied_project, is_committed=False, a=2, b=1)
    applied_project.apply_manifests()
    write_cases(applied_project, a=3, b=1)
    service.get_row("evaluations", "a").update(inputs={"n": 1}, createdAt=None, updatedAt=None)

    assert list(get_holds(applied_project)) == ["a"]


def test_commits_before_the_last_one_with_the_recorded_value_do_not_count(applied_project, service):
    for value in (2, 1):
        write_cases(applied_project, a=value, b=1)
    service.get_row("evaluations", "a")["inputs"] = {"n": 2}

    assert list(get_holds(applied_project)) == ["a"]


def test_stale_record_is_completed_by_history(applied_project):
    write_cases(applied_project, a=2, b=1)
    apply_without_sharing_record(applied_project)
    write_cases(applied_project, a=3, b=1)
    edit_case(applied_project, "b", expectedBehavior="edited")

    assert applied_project.get_plan()["processes"][0]["record"] == "stale"
    assert list(get_holds(applied_project)) == ["b"]
    assert applied_project.run_cli("plan").stdout.count("record here is stale") == 1


def test_edit_of_another_field_explains_a_late_write(applied_project):
    write_cases(applied_project, a=2, b=1)
    edit_case(applied_project, "a", expectedBehavior="edited")
    [change] = applied_project.get_plan()["changes"]
    assert change["edits"] == [
        {"path": ["expectedBehavior"], "cause": "changed", "conflict": False}
    ]

    applied_project.run_cli("pull", "--update")
    applied_project.commit_files()
    applied_project.run_cli("apply", "--yes", "--target", "evaluation/b")
    applied_project.apply_manifests()


def test_edit_of_a_committed_field_is_a_conflict(applied_project):
    edit_case(applied_project, "a", inputs={"n": "edited"})
    write_cases(applied_project, a=2, b=1)

    assert applied_project.get_plan()["changes"][0]["edits"][0]["conflict"]
    applied_project.delete_records()
    assert applied_project.get_plan()["changes"][0]["edits"][0]["conflict"]


def test_amended_draft_is_not_held_back_and_reads_no_history(applied_project):
    write_cases(applied_project, a=2, b=1, draft=1)
    applied_project.apply_manifests()
    applied_project.run_git("reset", "-q", "HEAD~")
    write_cases(applied_project, a=3, b=1)

    assert applied_project.get_plan()["processes"][0]["history"] == "unread"
    applied_project.apply_manifests()


def test_pulled_value_corrected_on_a_merged_branch_is_not_held_back(applied_project):
    edit_case(applied_project, "a", inputs={"n": 77})
    applied_project.run_git("switch", "-q", "-c", "pulled")
    for value in (77, 78):
        write_cases(applied_project, a=value, b=1)
    applied_project.run_git("switch", "-q", "main")
    applied_project.write_file(MANIFEST, "# A comment.\n" + applied_project.read_file(MANIFEST))
    applied_project.commit_files()
    applied_project.run_git("merge", "-q", "-m", "Merge", "pulled")

    applied_project.apply_manifests()


def test_discarded_pull_adopts_nothing(applied_project):
    edit_case(applied_project, "a", inputs={"n": 77})
    applied_project.service.remove_row(
        "evaluations", applied_project.service.get_row("evaluations", "b")
    )
    write_cases(applied_project, is_committed=False, a=77)
    applied_project.apply_manifests()
    applied_project.run_git("checkout", "-q", ".")

    assert list(get_holds(applied_project)) == ["a", "b"]


def test_committed_delete_allows_the_name_again(applied_project, service):
    service.remove_row("evaluations", service.get_row("evaluations", "b"))
    assert "deleted on the service" in applied_project.run_cli("drift", expected_code=2).stdout
    write_cases(applied_project, a=1)
    applied_project.apply_manifests()

    write_cases(applied_project, a=1, b=2)
    applied_project.apply_manifests()


def test_delete_stays_held_back_across_renames(applied_project, service):
    service.remove_row("evaluations", service.get_row("evaluations", "b"))
    applied_project.replace_text('"name": "S"', '"name": "T", "renamedFrom": "S"')
    applied_project.replace_text('"name": "b"', '"name": "c", "renamedFrom": "b"')
    applied_project.commit_files()

    for _ in range(2):
        applied_project.run_cli("apply", "--yes", expected_code=1)
    assert (service.list_names("evalSets"), service.list_names("evaluations")) == (["T"], ["a"])


def test_record_of_an_emptied_tenant_is_ignored(applied_project, service):
    for kind in ("evaluations", "evalSets"):
        for row in service.list_rows(kind):
            service.remove_row(kind, row)

    applied_project.apply_manifests()


def test_renamed_and_edited_object_is_matched_by_id(applied_project, service):
    edit_case(applied_project, "a", name="better", inputs={"n": "edited"})

    assert get_holds(applied_project) == {"a": "it was renamed to 'better' on the service"}
    applied_project.apply_manifests(flags=["--overwrite-edits"])
    assert not service.list_requests("DELETE", "")


def test_move_copies_simulations_which_remain_an_edit(project, service):
    project.write_manifest(TWO_SETS % ("{name: c}, {name: d}", ""))
    project.apply_manifests()
    edit_case(project, "c", simulations=SIMULATIONS)
    project.write_manifest(TWO_SETS % ("{name: d}", "{name: c}"))
    project.apply_manifests()

    assert service.get_row("evaluations", "c")["simulations"] == SIMULATIONS
    project.write_manifest(TWO_SETS % ("{name: d}", "{name: c, simulations: []}"))
    assert list(get_holds(project)) == ["c"]


@pytest.mark.parametrize("edit", ["delete", "rename"])
def test_move_of_a_deleted_or_renamed_case_stays_held_back(project, service, edit):
    project.write_manifest(TWO_SETS % ("{name: c}, {name: d}", ""))
    project.apply_manifests()
    if edit == "delete":
        service.remove_row("evaluations", service.get_row("evaluations", "c"))
    else:
        edit_case(project, "c", name="better")
    project.write_manifest(TWO_SETS % ("{name: d}", "{name: c}"))

    project.run_cli("apply", "--yes", "--target", "evalSet/A", expected_code=None)
    for _ in range(2):
        project.run_failing_cli("apply", "--yes")
    project.apply_manifests(flags=["--overwrite-edits"])
    assert service.list_names("evaluations") == ["c", "d"]


def test_pulled_delete_of_one_schedule_does_not_hold_back_a_new_one(project, service):
    body = "evalSets: [{name: S, schedule: [{cron: 0 7 * * *}, %s]}]"
    project.write_manifest(body % "{cron: 0 9 * * *}")
    project.apply_manifests()
    service.remove_row("schedules", service.list_rows("schedules")[1])
    project.run_failing_cli("apply", "--yes")
    project.write_manifest(body % "")
    project.apply_manifests()

    project.write_manifest(body % "{cron: 0 5 * * *}")
    project.apply_manifests()


def test_case_of_an_unread_set_is_not_treated_as_deleted(project):
    body = "evalSets: [{name: A, evaluations: [{name: c}]}, {name: B, evaluations: [%s]}]"
    project.write_manifest(body % "")
    project.apply_manifests()
    project.write_manifest(body % "{name: c}")

    project.apply_manifests("--target", "evalSet/B")


def test_names_swapped_on_the_service_are_held_back_and_pulled(project, service):
    write_cases(project, a=1, b=2)
    project.apply_manifests()
    row_a, row_b = (service.get_row("evaluations", name) for name in "ab")
    service.edit_row(row_a, name="b")
    service.edit_row(row_b, name="a")

    assert list(get_holds(project)) == ["a", "b"]
    project.run_cli("pull", "--update")
    assert project.list_changes() == []


@pytest.mark.parametrize("source", ["deleted case", "renamed case", "commit"])
def test_rename_to_another_declared_name_creates_no_duplicate(project, service, source):
    write_cases(project, a=1, **({} if source == "commit" else {"b": 2}))
    project.apply_manifests()
    if source == "deleted case":
        service.remove_row("evaluations", service.get_row("evaluations", "b"))
    elif source == "renamed case":
        edit_case(project, "b", name="c")
    else:
        write_cases(project, a=1, b=2)
    edit_case(project, "a", name="b")

    project.run_failing_cli("apply", "--yes")
    project.run_cli("pull", "--update")
    project.commit_files()
    for _ in range(2):  # the first apply records the new name
        project.run_failing_cli("apply", "--yes")
    project.run_cli("pull", "--update", "--prune")
    assert project.list_changes() == []


def test_rename_to_the_name_of_a_deleted_set_keeps_its_cases(project, service):
    project.write_manifest(TWO_SETS % ("{name: c}", "{name: d}"))
    project.apply_manifests()
    service.remove_row("evaluations", service.get_row("evaluations", "d"))
    service.remove_row("evalSets", service.get_row("evalSets", "B"))
    service.edit_row(service.get_row("evalSets", "A"), name="B")

    for _ in range(2):
        project.run_failing_cli("apply", "--yes")
    project.apply_manifests(flags=["--overwrite-edits"])


@pytest.mark.parametrize("is_swap", [False, True])
def test_references_to_an_evaluator_with_another_declared_name_are_edits(project, service, is_swap):
    project.write_manifest("""
        evaluators: [{name: A, evaluatorTypeId: a}, {name: B, evaluatorTypeId: b}]
        evalSets:
          - {name: S, evaluatorRefs: [A], evaluations: [{name: c, evaluationCriterias: {A: null}}]}
    """)
    project.apply_manifests()
    row_a, row_b = (service.get_row("evaluators", name) for name in "AB")
    service.edit_row(row_a, name="B")
    if is_swap:
        service.edit_row(row_b, name="A")
    else:
        service.remove_row("evaluators", row_b)

    project.run_failing_cli("apply", "--yes")
    project.run_cli("pull", "--update", "--prune", "--force")
    assert project.list_changes() == []


def test_edit_that_head_declares_in_another_set_is_recorded(project, service):
    project.write_manifest(TWO_SETS % ("{name: c}, {name: d}", ""))
    project.commit_files()
    project.apply_manifests()
    edit_case(project, "c", expectedBehavior="edited")
    project.write_manifest(TWO_SETS % ("{name: d}", "{name: c, expectedBehavior: edited}"))
    project.commit_files()
    service.inject_fault("POST", "evaluations", 400)
    project.run_cli("apply", "--yes", expected_code=1)
    project.write_manifest(TWO_SETS % ("{name: d}", ""))
    project.commit_files()

    project.apply_manifests()


def test_delete_of_a_rewritten_object_is_not_reported_as_a_rename(applied_project):
    write_cases(applied_project, a=1)
    edit_case(applied_project, "b")

    assert get_holds(applied_project) == {
        "b": "it was written on the service after a commit had removed it"
    }


def test_record_from_before_git_init_is_used_and_moved_to_a_ref(project):
    write_cases(project, is_committed=False, a=1)
    project.apply_manifests()
    write_cases(project, a=2)

    project.apply_manifests()
    assert read_ref(project)


def test_held_back_schedule_is_still_paused(project, service):
    project.write_manifest("evalSets: [{name: S, schedule: {cron: 0 9 * * *, paused: false}}]")
    project.apply_manifests()
    [schedule] = service.list_rows("schedules")
    service.edit_row(schedule, cronExpression="0 7 * * *")
    project.replace_text("false", "true")

    project.run_cli("apply", "--yes", expected_code=1)
    assert (schedule["cronExpression"], schedule["status"]) == ("0 7 * * *", "paused")


def apply_description(project, description, exit_code):
    """Apply a set with `description` to a service that strips it, and expect no hold."""
    project.service.on_save = lambda _, body: body | {"description": body["description"].strip()}
    project.write_manifest({"evalSets": [{"name": "S", "description": description}]})
    assert "held back" not in project.run_cli("apply", "--yes", expected_code=exit_code).stderr


def test_normalized_value_is_pulled_and_not_held_back(project):
    for description, exit_code in ((" a ", 1), (" b ", 1), ("c", 0), (" d ", 1)):
        apply_description(project, description, exit_code)

    project.run_cli("pull", "--update", "--force")
    assert project.list_changes() == []


def test_value_normalized_through_uip_is_pulled_and_not_held_back(project, uip):
    uip.bypasses_fetch = False
    apply_description(project, " a ", 1)
    project.env = uip.http_env  # each uip call starts a process

    assert not get_holds(project)
    project.run_cli("pull", "--update", "--force")
    assert project.list_changes() == []


@pytest.mark.parametrize("is_killed", [False, True])
def test_writes_of_an_interrupted_apply_are_not_edits(applied_project, is_killed):
    write_cases(applied_project, is_committed=False, a=2, b=2, c=2, d=2)
    apply_and_stop(applied_project, lambda request: '"c"' in request.text, is_killed=is_killed)

    write_cases(applied_project, is_committed=False, a=3, b=3, c=3, d=3)
    applied_project.apply_manifests()


def test_delete_of_a_killed_apply_is_not_an_edit(applied_project):
    write_cases(applied_project, is_committed=False, a=1)
    apply_and_stop(applied_project, lambda request: request.method == "DELETE", is_killed=True)
    applied_project.run_git("checkout", "-q", ".")

    applied_project.apply_manifests()


@pytest.mark.parametrize("is_killed", [False, True])
def test_rerun_waits_for_unlisted_creates(applied_project, service, clock, is_killed):
    write_cases(applied_project, a=1, b=1, c=1)
    apply_and_stop(applied_project, lambda request: True, is_killed=is_killed)
    omit_from_lists(service, clock, "c")
    write_count = len(service.writes)

    applied_project.apply_manifests()
    assert len(service.writes) == write_count


def test_undo_waits_for_unlisted_creates(applied_project, service, clock):
    write_cases(applied_project, a=2, b=1, c=1)
    apply_and_stop(applied_project, lambda request: request.method == "POST", is_killed=True)
    omit_from_lists(service, clock, "c")

    applied_project.run_cli("undo", "--last", "--yes")
    assert service.list_names("evaluations") == ["a", "b"]


@pytest.mark.parametrize("command", ["undo", "apply"])
def test_rollback_is_an_edit(applied_project, command):
    write_cases(applied_project, a=2, b=1)
    applied_project.apply_manifests()
    record = read_ref(applied_project)
    [backup] = applied_project.directory.glob(".evalsync/backups/*.yaml")
    applied_project.run_cli(command, backup, "--yes")

    assert read_ref(applied_project) == record and list(get_holds(applied_project)) == ["a"]
    assert (
        "evalsync apply --overwrite-edits"
        in applied_project.run_cli("drift", expected_code=2).stdout
    )


def test_saved_plan_keeps_its_holds_under_another_record(applied_project, tmp_path):
    write_cases(applied_project, is_committed=False, a=2, b=1)
    applied_project.apply_manifests()
    write_cases(applied_project, a=3, b=1)
    record = read_ref(applied_project)
    applied_project.delete_records()
    applied_project.run_cli("plan", "--out", tmp_path / "plan.json")
    applied_project.run_git("update-ref", *record)

    applied_project.run_failing_cli("apply", "--plan", tmp_path / "plan.json")
    applied_project.apply_manifests()


def test_first_change_outside_git_needs_a_pull_and_an_apply(project, service):
    service.add_row("evalSets", name="S", description="live text")
    project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", MANIFEST)
    project.replace_text("live text", "declared text")
    assert "pull them and apply" in project.run_cli("plan").stdout
    project.replace_text("declared text", "live text")
    project.apply_manifests()

    project.replace_text("live text", "declared text")
    project.apply_manifests()


def test_record_has_no_values_and_does_not_grow(project):
    record_sizes, commit_counts = set(), set()
    for order_id in (170, 171, 172):
        project.write_manifest(SMALL_SUITE.replace("17", str(order_id)))
        project.commit_files()
        project.apply_manifests()
        ref, commit = read_ref(project)
        content = project.run_git("show", f"{ref}:record.json")
        record_sizes.add(len(content))
        commit_counts.add(project.run_git("rev-list", "--count", ref))

    assert len(record_sizes) == 1 and commit_counts == {"1\n"}
    assert not any(text in content for text in ("shipping", "Late parcel", "Judge", "prompt"))
    project.commit_files()
    project.apply_manifests()
    assert read_ref(project) == [ref, commit] and project.run_git("status", "--short") == ""


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is damaged"),
        (json.dumps({"formatVersion": 1, "entries": {"a": [1]}}), "is damaged"),
        (json.dumps({"formatVersion": 2}), "is from a later release"),
    ],
)
def test_unreadable_record_is_reported_once_and_replaced(synced_project, content, cause):
    [path] = synced_project.directory.glob(".evalsync/records/*.json")
    path.write_text(content)

    assert synced_project.apply_manifests().stderr.count(cause) == 1
    assert cause not in synced_project.apply_manifests().stderr
    path.write_text(content)
    synced_project.replace_text("17", "71")
    assert synced_project.run_failing_cli("apply", "--yes").count(cause) == 1


def test_inaccessible_record_is_reported(synced_project, monkeypatch):
    real_stat = Path.stat

    def stat_or_deny(path, **options):
        if path.parent.name == "records":
            raise PermissionError(13, "Permission denied")
        return real_stat(path, **options)

    # As for a real error, `Path.exists` must not find the record either.
    [path] = synced_project.directory.glob(".evalsync/records/*.json")
    path.unlink()
    monkeypatch.setattr(Path, "stat", stat_or_deny)
    synced_project.replace_text("17", "71")

    assert "Permission denied), so it counts as missing" in synced_project.run_cli("plan").stderr


def test_ref_without_a_record_counts_as_missing(applied_project):
    applied_project.run_git("update-ref", read_ref(applied_project)[0], "HEAD")
    write_cases(applied_project, a=2, b=1)

    assert applied_project.apply_manifests().stderr.count("counts as missing") == 1


def test_unwritable_record_is_reported_once_and_does_not_fail_the_apply(applied_project):
    write_cases(applied_project, a=2, b=1)
    is_reftable = (applied_project.directory / ".git/reftable").exists()
    locked_name = "reftable/tables.list" if is_reftable else read_ref(applied_project)[0]
    applied_project.write_file(f".git/{locked_name}.lock", "")

    assert applied_project.apply_manifests().stderr.count("cannot be written") == 1


def test_apply_without_changes_does_not_need_git(applied_project):
    applied_project.env["PATH"] = ""

    assert applied_project.apply_manifests().stderr.count("cannot be written") == 1


def test_fingerprints_follow_json_equality():
    assert hash_value({"a": 1, "b": [1e21]}) == hash_value({"b": [10**21], "a": 1.0})
    values = (1, True, "1", 1.05, 0, False, None, "", [], {})
    assert len(set(map(hash_value, values))) == len(values)


def test_pending_simulation_is_recognized_with_server_defaults(applied_project, service):
    stored_simulations = [SIMULATIONS[0] | {"outputSchema": {"a": 1}, "simulationStrategy": 0}]
    service.on_save = lambda kind, body: body | {"simulations": stored_simulations}
    applied_project.replace_text(
        '"name": "a"', f'"name": "a", "simulations": {json.dumps(SIMULATIONS)}'
    )
    apply_and_stop(applied_project, lambda request: True, is_killed=True)

    applied_project.replace_text("pay", "search")
    assert applied_project.list_changes() == ["update evaluation a"]
    assert not get_holds(applied_project)


def test_recased_keys_are_not_edits(project, service, uip):
    uip.recases_keys = True
    body = "evalSets: [{name: S, evaluations: [{name: a, inputs: {order_id: %s}}]}]"
    for order_id in (1, 2):
        project.write_manifest(body % order_id)
        project.run_cli("apply", "--yes", "--allow-unverified")
    project.write_manifest(body % 3)
    assert project.get_plan()["processes"][0]["unchecked"] and not get_holds(project)

    edit_case(project, "a", inputs={"order_id": "edited"})
    assert list(get_holds(project)) == ["a"]


def test_each_local_database_has_its_own_record(project):
    project.env["EVALSYNC_BACKEND"] = "local"
    for value, database in enumerate(("a.db", "b.db", project.directory / "a.db")):
        project.env["EVALSYNC_LOCAL_DB"] = str(database)
        write_cases(project, is_committed=False, a=value)
        project.apply_manifests()


@pytest.fixture
def child_processes(monkeypatch):
    """The child processes that have been started."""
    started_processes = []

    class RecordedPopen(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started_processes.append(self)

    monkeypatch.setattr(subprocess, "Popen", RecordedPopen)
    return started_processes


def test_git_process_count_is_independent_of_manifest_count(project, child_processes):
    process_counts = []
    for numbers in ([1], [2, 3, 4]):
        for number in numbers:
            header = build_header_by_key(UUID(int=number))
            project.write_manifest(SMALL_SUITE, header=header, name=f"{number}.evalsync.yaml")
        project.commit_files()
        child_processes.clear()
        project.apply_manifests()
        process_counts.append(len(child_processes))

    assert process_counts[0] == process_counts[1]
    assert len(read_ref(project)) == 2 * 4


def test_no_git_process_runs_during_the_writes(project, child_processes):
    running_counts = []

    def count_running_processes(request, proceed):
        if request.method == "POST":
            running_counts.append(sum(process.returncode is None for process in child_processes))
        return proceed()

    write_cases(project, a=1)
    child_processes.clear()
    project.service.interceptors.append(count_running_processes)
    project.apply_manifests()
    assert child_processes and running_counts == [0, 0]
