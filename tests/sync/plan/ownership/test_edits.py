"""Which live values are edits on the service, and how an apply handles them."""

import pytest

import uip_evalsync as evalsync
from suites import SMALL_SUITE, build_case, build_suite

DAILY_CRON = "0 9 * * *"


def commit_manifest(project, body, date=None):
    project.write_manifest(body if isinstance(body, str) else {"prune": True, **body})
    project.commit_files(date)


def build_orders(*cases, **settings):
    return {"evalSets": [{"name": "Orders", "evaluations": list(cases), **settings}]}


def list_edited_names(project, *arguments):
    changes = project.get_plan(*arguments)["changes"]
    return sorted(change["name"] or change["kind"] for change in changes if change["serviceEdit"])


def list_held_names(project):
    changes = project.get_plan()["changes"]
    return sorted(change["name"] or change["kind"] for change in changes if change["heldBack"])


def edit_case(service, name, **fields):
    service.edit_row(service.get_row("evaluations", name), **fields)


@pytest.fixture
def edited_project(project, service):
    """A project in which `a` is edited on the service, and a commit changes `b` and removes `c`."""
    commit_manifest(project, build_orders(build_case("a"), build_case("b"), build_case("c")))
    project.apply_manifests()
    edit_case(service, "a", expectedOutput={"ok": "expert"})
    commit_manifest(project, build_orders(build_case("a"), build_case("b", expectedBehavior="new")))
    return project


def is_edit_preserved(service):
    return service.get_row("evaluations", "a")["expectedOutput"] == {"ok": "expert"}


def test_edit_is_held_back_and_other_changes_are_applied(edited_project, service):
    assert list_edited_names(edited_project) == ["a"]

    result = edited_project.run_cli("apply", "--yes", expected_code=1)

    assert "pull --update" in result.stderr and "--overwrite-edits" in result.stderr
    assert is_edit_preserved(service) and edited_project.list_changes() == ["update evaluation a"]
    edited_project.apply_manifests(flags=["--overwrite-edits"])
    assert edited_project.run_git("status", "--short") == ""


def test_saved_plan_does_not_release_holds(edited_project, service, tmp_path):
    edited_project.run_cli("plan", "--out", tmp_path / "plan.json")
    edited_project.run_cli("apply", "--plan", tmp_path / "plan.json", expected_code=1)

    assert is_edit_preserved(service)
    edited_project.apply_manifests(flags=["--plan", tmp_path / "plan.json", "--overwrite-edits"])


def test_confirmed_prompt_releases_holds(edited_project, service):
    assert "overwriting 1 edit" in edited_project.run_failing_cli("apply", terminal_input="n")

    edited_project.apply_manifests(terminal_input="y")
    assert not is_edit_preserved(service)


def test_api_holds_back_edits(edited_project, service):
    with edited_project.enter_environment(), evalsync.connect() as backend:
        result = evalsync.apply(evalsync.plan(evalsync.load(), backend), backend)
        assert not result.ok and is_edit_preserved(service)
        assert [outcome.change.name for outcome in result.outcomes if outcome.held_back] == ["a"]
        plan = evalsync.plan(evalsync.load(), backend)
        assert evalsync.apply(plan, backend, overwrite_edits=True).ok
    assert edited_project.list_changes() == []


def test_crlf_checkout_and_uncommitted_changes_keep_the_hold(edited_project, service):
    edited_project.replace_text("\n", "\r\n")
    assert list_held_names(edited_project) == ["a"]
    edited_project.replace_text("new", "newer")

    edited_project.run_cli("apply", "--yes", expected_code=1)
    assert is_edit_preserved(service)
    assert edited_project.list_changes() == ["update evaluation a"]


def test_edit_outside_git_is_held_back(synced_project, service):
    edit_case(service, "Late parcel", inputs={"order_id": "expert"})

    assert list_edited_names(synced_project) == ["Late parcel"]
    assert "pull --update --force" in synced_project.run_failing_cli("apply", "--yes")


def test_field_is_compared_as_one_value(project, service):
    for number in (1, 2, 3):
        commit_manifest(project, build_orders(build_case("a", inputs={"x": number, "y": number})))
    project.apply_manifests()

    edit_case(service, "a", inputs={"x": 1, "y": 2})
    project.delete_records()
    assert list_edited_names(project) == ["a"]


def test_value_of_another_object_is_an_edit(project, service):
    commit_manifest(project, build_orders(build_case("a"), build_case("b")))
    project.apply_manifests()
    edit_case(service, "a", inputs={"about": "b"})

    assert list_edited_names(project) == ["a"]


def test_emptied_value_and_deleted_object_are_edits(project, service):
    commit_manifest(
        project, build_orders(build_case("a", expectedBehavior="Says so."), build_case("b"))
    )
    project.apply_manifests()
    edit_case(service, "a", expectedBehavior="", inputs={})
    service.remove_row("evaluations", service.get_row("evaluations", "b"))

    assert list_edited_names(project) == ["a", "b"]
    project.run_failing_cli("apply", "--yes")
    project.apply_manifests(flags=["--overwrite-edits"])


def test_added_objects_are_kept_and_not_counted_by_the_guard(project, service):
    commit_manifest(project, build_orders(build_case("a"), build_case("old")))
    project.apply_manifests()
    set_id = service.get_row("evalSets", "Orders")["id"]
    for number in range(12):
        service.add_row("evaluations", evalSetId=set_id, name=f"added {number}")
    commit_manifest(project, build_orders(build_case("a")))

    project.run_cli("apply", "--yes", expected_code=1)
    case_names = service.list_names("evaluations")
    assert len(case_names) == 13 and "old" not in case_names
    assert "--max-deletes 12" in project.run_failing_cli("apply", "--yes", "--overwrite-edits")


def test_edited_case_blocks_the_delete_of_its_set(project, service):
    [orders_set] = build_orders(build_case("a"), build_case("b"))["evalSets"]
    commit_manifest(project, {"evalSets": [{"name": "Kept"}, orders_set]})
    project.apply_manifests()
    edit_case(service, "a", expectedBehavior="An expert's words")
    commit_manifest(project, {"evalSets": [{"name": "Kept"}]})

    assert list_held_names(project) == ["Orders", "a"] and list_edited_names(project) == ["a"]
    result = project.run_cli("apply", "--yes", expected_code=1)
    assert "depends on evaluation 'a'" in result.stdout and "after the plan" not in result.stderr
    assert service.list_names("evalSets") == ["Kept", "Orders"]
    assert service.list_names("evaluations") == ["a"]


@pytest.mark.parametrize(
    ("kind", "name", "prune"),
    [
        ("evaluations", "Late parcel", "true"),
        ("evaluations", "Late parcel", "false"),
        ("evalSets", "Orders", "true"),
        ("evaluators", "Same", "false"),
    ],
)
def test_object_renamed_on_the_service_is_not_duplicated(project, service, kind, name, prune):
    commit_manifest(project, f"{SMALL_SUITE}prune: {prune}\n")
    project.apply_manifests()
    service.edit_row(service.get_row(kind, name), name="Better")
    old_rows = service.take_snapshot()

    project.run_failing_cli("apply", "--yes")
    assert service.take_snapshot() == old_rows


def test_case_renamed_in_a_commit_is_created(project, service):
    commit_manifest(project, SMALL_SUITE)
    project.apply_manifests()
    commit_manifest(project, SMALL_SUITE.replace("Late parcel", "Lost parcel"))

    project.apply_manifests()
    assert service.list_names("evaluations") == ["Double charge", "Late parcel", "Lost parcel"]


def test_case_moved_on_the_service_is_not_duplicated(project, service):
    other_set = {"name": "Other", "evaluations": []}
    commit_manifest(project, {"evalSets": [other_set, *build_orders(build_case("a"))["evalSets"]]})
    project.apply_manifests()
    service.remove_row("evaluations", service.get_row("evaluations", "a"))
    service.add_row(
        "evaluations", evalSetId=service.get_row("evalSets", "Other")["id"], **build_case("a")
    )

    project.run_failing_cli("apply", "--yes")


def test_duplicate_of_a_committed_object_is_not_an_edit(project, service):
    commit_manifest(project, build_orders(build_case("a")))
    project.apply_manifests()
    service.add_row(
        "evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], **build_case("a")
    )

    project.apply_manifests()


def test_renames_are_followed_into_criteria_and_sets(project):
    commit_manifest(project, SMALL_SUITE)
    project.apply_manifests()
    renamed_manifest = SMALL_SUITE.replace("Judge]", "Critic]").replace("Judge: {", "Critic: {")
    renamed_manifest = renamed_manifest.replace(
        "name: Judge", "name: Critic\n    renamedFrom: Judge"
    )
    renamed_manifest = renamed_manifest.replace(
        "name: Orders", "name: Sales\n    renamedFrom: Orders"
    )
    commit_manifest(project, renamed_manifest.replace("delivery", "post").replace("[Same, ", "["))

    assert list_edited_names(project) == []
    project.apply_manifests()


def test_broken_reference_is_not_an_edit_but_a_removed_one_is(project, service):
    commit_manifest(project, SMALL_SUITE)
    project.apply_manifests()
    exact_match_row, judge_row = (service.get_row("evaluators", name) for name in ("Same", "Judge"))
    orders_row = service.get_row("evalSets", "Orders")

    service.edit_row(orders_row, evaluatorRefs=[exact_match_row["externalId"]])
    assert list_edited_names(project) == ["Orders"]
    service.edit_row(orders_row, evaluatorRefs=[exact_match_row["id"], judge_row["externalId"]])
    assert list_edited_names(project) == []
    project.apply_manifests()
    service.remove_row("evaluators", judge_row)
    assert list_edited_names(project) == ["Judge"]
    project.delete_records()
    project.apply_manifests()


def test_added_criteria_are_an_edit(project, service):
    commit_manifest(project, SMALL_SUITE.replace("Same: null, ", ""))
    project.apply_manifests()
    row = service.get_row("evaluations", "Late parcel")
    row["evaluationCriterias"][service.get_row("evaluators", "Same")["id"]] = None

    assert list_edited_names(project) == ["Late parcel"]


def test_record_explains_other_environments_and_variables(project, service):
    body = "environments: {one: {q: 1}, two: {q: 2}}\nvars: {r: 0}\nevalSets:\n"
    body += "- {name: S, evaluations: [{name: a, inputs: {q: !var q, r: !var r, s: 0}}]}\n"
    commit_manifest(project, body)
    project.apply_manifests("--env=one", "--var=r=5")

    assert list_edited_names(project, "--env=two", "--var=r=6") == []
    assert list_edited_names(project, "--env=two") == []
    edit_case(service, "a", inputs={"q": 1, "r": 5, "s": 9})
    assert list_edited_names(project, "--env=two", "--var=r=6") == ["a"]


def test_unmanaged_field_is_an_edit_only_if_written_after_it_is_declared(project, service):
    commit_manifest(project, build_orders(), "2026-01-01")
    project.apply_manifests()
    commit_manifest(project, build_orders(timeoutMinutes=7), "2026-06-01")
    assert list_edited_names(project) == []
    project.apply_manifests()

    service.get_row("evalSets", "Orders").update(
        timeoutMinutes=30, updatedAt="2026-06-02T00:00:00Z"
    )
    assert list_edited_names(project) == ["Orders"]


def test_pause_after_the_resuming_commit_is_an_edit(project, service):
    commit_manifest(
        project, build_orders(schedule={"cron": DAILY_CRON, "paused": True}), "2026-01-01"
    )
    project.apply_manifests()
    commit_manifest(
        project, build_orders(schedule={"cron": DAILY_CRON, "paused": False}), "2026-06-01"
    )
    project.apply_manifests()
    commit_manifest(
        project,
        build_orders(schedule={"cron": DAILY_CRON, "paused": False}, description="x"),
        "2026-07-01",
    )

    service.list_rows("schedules")[0].update(status="paused", updatedAt="2026-06-02T00:00:00Z")
    assert list_edited_names(project) == ["schedule"]


def test_resumed_schedule_is_paused_again(project, service):
    commit_manifest(project, build_orders(schedule={"cron": DAILY_CRON, "paused": True}))
    project.apply_manifests()
    service.edit_row(service.list_rows("schedules")[0], status="active")

    project.apply_manifests()


def test_server_defaults_in_a_simulation_are_not_an_edit(project, service):
    simulation = {"componentId": "search", "componentType": "tool", "simulationStrategy": 2}
    commit_manifest(
        project, build_orders(build_case("a", simulations=[simulation]), build_case("b"))
    )
    stored_fields = {
        "simulations": [simulation | {"outputSchema": {"a": 1}, "simulationStrategy": "STATIC"}]
    }
    service.on_save = lambda kind, body: body | stored_fields if body.get("simulations") else body
    project.apply_manifests()

    commit_manifest(project, build_orders(build_case("b")))
    project.apply_manifests()


def test_drift_marks_unmanaged_objects(project, service):
    project.write_manifest(build_suite(3))
    project.commit_files()
    project.apply_manifests()
    project.write_manifest(build_suite(2))
    project.commit_files()
    edit_case(service, "case 0", expectedOutput={})
    service.add_row(
        "evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], name="added"
    )

    with project.enter_environment(), evalsync.connect() as backend:
        plan = evalsync.plan(evalsync.load(), backend, drift=True)
    marks_by_name = {
        change.name: (change.unexplained_paths, change.held_back) for change in plan.drift
    }
    assert marks_by_name == {
        "case 0": ((("expectedOutput",),), True),
        "case 2": ((), False),
        "added": (((),), False),
    }


def test_removed_key_is_an_edit(project, service):
    commit_manifest(project, SMALL_SUITE)
    project.apply_manifests()
    judge_row = service.get_row("evaluators", "Judge")
    del judge_row["evaluatorConfig"]["name"]
    assert list_edited_names(project) == []

    del service.get_row("evaluations", "Late parcel")["evaluationCriterias"][judge_row["id"]]
    assert list_edited_names(project) == ["Late parcel"]
    # Simulates a service that removes all references to a deleted evaluator.
    service.get_row("evalSets", "Orders")["evaluatorRefs"].remove(judge_row["externalId"])
    service.remove_row("evaluators", judge_row)
    assert list_edited_names(project) == ["Judge"]


def test_value_of_another_environment_is_an_edit(project, service):
    body = "environments: {test: {p: true}, live: {p: false}}\n"
    commit_manifest(
        project, body + "evalSets: [{name: S, schedule: {cron: 0 9 * * *, paused: !var p }}]"
    )
    project.apply_manifests("--env=live")
    service.edit_row(service.list_rows("schedules")[0], status="paused")

    assert list_edited_names(project, "--env=live") == ["schedule"]


def test_server_defaults_are_not_edits_without_a_record(project, service):
    commit_manifest(project, {"evalSets": [{"name": "A"}, {"name": "B"}]}, "2026-01-01")
    project.apply_manifests()
    service.edit_row(service.get_row("evalSets", "B"))
    commit_manifest(project, {"evalSets": [{"name": "A", "timeoutMinutes": 7}]})
    project.delete_records()

    project.apply_manifests()


def test_new_set_is_not_a_rename_of_a_set_with_other_cases(project, service):
    added_set = service.add_row("evalSets", name="Expert")
    service.add_row("evaluations", evalSetId=added_set["id"], **build_case("added"))
    commit_manifest(project, build_orders(build_case("declared")))

    assert list_held_names(project) == ["Expert", "added"]


def test_only_an_activating_schedule_depends_on_an_edited_case(edited_project):
    for cron, expected_names in ((DAILY_CRON, ["a", "schedule"]), ("0 7 * * *", ["a"])):
        commit_manifest(edited_project, build_orders(build_case("a"), schedule={"cron": cron}))
        assert list_held_names(edited_project) == expected_names
        edited_project.apply_manifests(flags=["--overwrite-edits"])
        edit_case(edited_project.service, "a", expectedOutput={"ok": "expert"})


def test_history_is_followed_through_an_earlier_rename(project, service):
    commit_manifest(project, build_orders(build_case("old", inputs={"v": 1})))
    project.apply_manifests()
    service.edit_row(service.get_row("evaluations", "old"), name="new")
    commit_manifest(project, build_orders(build_case("new", inputs={"v": 2}, renamedFrom="old")))
    commit_manifest(project, build_orders(build_case("new", inputs={"v": 2})))
    project.delete_records()

    assert list_edited_names(project) == []


@pytest.mark.parametrize("is_duplicate", [False, True])
def test_references_to_a_recreated_evaluator_are_not_edits(project, service, is_duplicate):
    commit_manifest(project, SMALL_SUITE)
    project.apply_manifests()
    old_row = service.get_row("evaluators", "Judge")
    fields = ("name", "description", "evaluatorTypeId", "evaluatorConfig")
    new_row = service.add_row("evaluators", **{name: old_row[name] for name in fields})
    if is_duplicate:
        refs = service.get_row("evalSets", "Orders")["evaluatorRefs"]
        refs[refs.index(old_row["externalId"])] = new_row["externalId"]
    else:
        service.remove_row("evaluators", old_row)

    assert "update evalSet Orders" in project.list_changes() and list_edited_names(project) == []


def test_delete_of_a_resumed_schedule_is_held_back_only_by_the_record(project, service):
    commit_manifest(project, build_orders(schedule={"cron": DAILY_CRON, "paused": True}))
    project.apply_manifests()
    service.edit_row(service.list_rows("schedules")[0], status="active")
    commit_manifest(project, build_orders(schedule=False))

    assert list_edited_names(project) == ["schedule"]
    project.delete_records()
    project.apply_manifests()


def test_undo_ignores_held_back_changes(edited_project, service):
    edited_project.run_cli("apply", "--yes", expected_code=1)
    [backup] = edited_project.directory.glob(".evalsync/backups/*.yaml")
    edit_case(service, "a", expectedOutput={"ok": "edited again"})

    edited_project.run_cli("undo", backup, "--yes")
    assert service.list_names("evaluations") == ["a", "b", "c"]
