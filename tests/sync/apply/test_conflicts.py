"""Edits on the service between the plan and its writes."""

from dataclasses import replace

import pytest

from fakes.service import build_problem_response
from suites import SMALL_SUITE, build_suite
from uip_evalsync import api
from uip_evalsync.model.results import Status

SCHEDULED_SUITE = SMALL_SUITE + "    schedule: {cron: 0 9 * * *}\n"
SIMULATIONS = [{"componentId": "search", "componentType": "tool"}]


def apply_stale_plan(project, edit_service=lambda: None, *, held_names=(), prune=True):
    """Plan, call `edit_service`, and apply with the changes named in `held_names` held back."""

    def mark_held_back(change):
        is_held = (change.name or change.kind) in held_names
        return change._replace(held_back=is_held, service_edit=is_held, hold_reason="it was edited")

    with project.enter_environment(), api.connect() as backend:
        plan = api.plan(api.load(), backend, prune=prune)
        plan = replace(
            plan,
            processes=tuple(
                process_plan.map_changes(mark_held_back) for process_plan in plan.processes
            ),
        )
        edit_service()
        return api.apply(plan, backend, recheck=False, max_deletes=99)


def get_hold_reasons(result):
    """Return the hold reasons of `result` by name, and assert that every other change succeeded."""
    assert result.problems == ()
    assert all(outcome.held_back != (outcome.status is Status.DONE) for outcome in result.outcomes)
    held_outcomes = (outcome for outcome in result.outcomes if outcome.held_back)
    return {outcome.change.name or outcome.change.kind: outcome.reason for outcome in held_outcomes}


def test_edited_managed_field_holds_back_only_its_object(synced_project, service):
    synced_project.replace_text("order_id: 1", "order_id: 2")
    late_case = service.get_row("evaluations", "Late parcel")

    result = apply_stale_plan(
        synced_project, lambda: service.edit_row(late_case, expectedOutput={"queue": "theirs"})
    )
    assert get_hold_reasons(result) == {
        "Late parcel": "its expectedOutput changed on the service after the plan was made"
    }
    assert (late_case["inputs"], late_case["expectedOutput"]) == (
        {"order_id": 17},
        {"queue": "theirs"},
    )
    assert not result.ok


def test_edited_unmanaged_fields_are_preserved(synced_project, service):
    synced_project.replace_text("batchSize: 5", "batchSize: 6")
    eval_set = service.get_row("evalSets", "Orders")

    assert apply_stale_plan(
        synced_project, lambda: service.edit_row(eval_set, timeoutMinutes=99, pinned=True)
    ).ok
    assert (eval_set["batchSize"], eval_set["timeoutMinutes"], eval_set["pinned"]) == (6, 99, True)


def test_edit_to_any_field_holds_back_delete(synced_project, service):
    synced_project.write_manifest(SMALL_SUITE.partition("      - name: Double")[0])
    double_charge_case = service.get_row("evaluations", "Double charge")

    result = apply_stale_plan(
        synced_project, lambda: service.edit_row(double_charge_case, simulations=SIMULATIONS)
    )
    assert list(get_hold_reasons(result)) == ["Double charge"]


def test_missing_object_holds_back_update_and_completes_delete(project, service):
    rows = [service.add_row("evalSets", name=name) for name in ("Updated", "Deleted")]
    project.write_manifest("evalSets: [{name: Updated, batchSize: 2}]")

    result = apply_stale_plan(
        project, lambda: [service.remove_row("evalSets", row) for row in rows]
    )
    assert "was deleted on the service" in get_hold_reasons(result)["Updated"]
    assert service.writes == []


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_retry_rereads_the_object(project, service, method):
    def edit_and_fail(request, proceed):
        if request.method != method:
            return proceed()
        service.edit_row(row, description="Theirs")
        return build_problem_response(500)

    row = service.add_row("evalSets", name="S")
    service.interceptors.append(edit_and_fail)
    project.write_manifest(
        "evalSets: [{name: S, batchSize: 2}]" if method == "PUT" else "evalSets: []"
    )

    assert list(get_hold_reasons(apply_stale_plan(project))) == ["S"]
    assert len(service.writes) == 1


def test_own_write_with_lost_response_is_not_a_conflict(synced_project, service):
    synced_project.replace_text("batchSize: 5", "batchSize: 6")
    service.drop_response("PUT", "evalSets")
    assert apply_stale_plan(synced_project).ok


@pytest.mark.parametrize(
    ("kind", "fields", "expected_reason"),
    [
        ("evaluations", {"name": "Theirs"}, "gained 'Theirs'"),
        ("schedules", {"cronExpression": "0 7 * * *"}, "gained a schedule"),
    ],
)
def test_set_that_gained_contents_is_kept_with_its_evaluators(
    synced_project, service, kind, fields, expected_reason
):
    synced_project.write_manifest("evaluators: []\nevalSets: []")
    set_id = service.get_row("evalSets", "Orders")["id"]

    reasons = get_hold_reasons(
        apply_stale_plan(synced_project, lambda: service.add_row(kind, evalSetId=set_id, **fields))
    )
    assert expected_reason in reasons.pop("Orders") and sorted(reasons) == ["Judge", "Same"]


def test_schedule_of_another_set_does_not_block_delete(project, service):
    kept_set, _ = (service.add_row("evalSets", name=name) for name in ("Kept", "Old"))
    service.add_row("schedules", evalSetId=kept_set["id"], cronExpression="0 7 * * *")
    project.write_manifest("evalSets: [{name: Kept}]")
    assert apply_stale_plan(project).ok


def test_newly_referenced_evaluator_is_kept(project, service):
    old_evaluator = service.add_row("evaluators", name="Old", evaluatorTypeId="custom")
    project.write_manifest("evaluators: []")

    def reference_evaluator():
        service.add_row("evalSets", name="Theirs", evaluatorRefs=[old_evaluator["externalId"]])

    assert (
        "'Theirs' started using it"
        in get_hold_reasons(apply_stale_plan(project, reference_evaluator))["Old"]
    )


def test_held_evaluation_holds_back_active_schedule(synced_project):
    synced_project.write_manifest(SCHEDULED_SUITE.replace("order_id: 1", "order_id: 2"))
    assert get_hold_reasons(apply_stale_plan(synced_project, held_names=["Late parcel"])) == {
        "Late parcel": "it was edited",
        "schedule": "it depends on evaluation 'Late parcel' in 'Orders', which is held back",
    }


def test_held_evaluation_does_not_hold_paused_schedule_or_delete(synced_project, service):
    service.add_row("evalSets", name="Old")
    synced_project.write_manifest(
        SCHEDULED_SUITE.replace(": 17", ": 27").replace("* *}", "* *, paused: true}")
    )
    assert list(get_hold_reasons(apply_stale_plan(synced_project, held_names=["Late parcel"]))) == [
        "Late parcel"
    ]


@pytest.mark.parametrize(
    ("held_name", "remaining_names"),
    [("Double charge", ["Double charge"]), ("Orders", ["Double charge", "Late parcel"])],
)
def test_held_child_keeps_its_set_and_held_set_keeps_its_children(
    synced_project, service, held_name, remaining_names
):
    synced_project.write_manifest("evaluators: []\nevalSets: []")

    assert set(get_hold_reasons(apply_stale_plan(synced_project, held_names=[held_name]))) == {
        *remaining_names,
        "Orders",
        "Same",
        "Judge",
    }
    assert service.list_names("evaluations") == remaining_names


def test_held_evaluation_keeps_evaluators_of_its_criteria(synced_project, service):
    service.edit_row(service.get_row("evalSets", "Orders"), evaluatorRefs=[])
    synced_project.write_manifest("evaluators: []\nevalSets: [{name: Orders, evaluations: []}]")
    assert set(get_hold_reasons(apply_stale_plan(synced_project, held_names=["Late parcel"]))) == {
        "Late parcel",
        "Same",
        "Judge",
    }


def test_held_create_of_move_holds_back_its_delete(project, service):
    project.write_manifest(suite := build_suite(2))
    project.apply_manifests()
    moved_case = suite["evalSets"][0]["evaluations"].pop()
    suite["evalSets"].append({"name": "New", "evaluations": [moved_case]})
    project.write_manifest(suite)

    assert set(get_hold_reasons(apply_stale_plan(project, held_names=["New"]))) == {"New", "case 1"}
    assert service.list_names("evaluations") == ["case 0", "case 1"]
