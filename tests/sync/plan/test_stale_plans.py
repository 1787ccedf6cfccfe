"""Changes after a review that leave every field at its planned or desired value."""

import pytest

from fakes.store import OTHER_PROCESS
from workspace import build_header_by_key

APPLY_SAVED_PLAN = ("apply", "--plan", "plan.json")


def save_plan(project, manifest, *flags):
    project.write_manifest(manifest)
    project.run_cli("plan", "--out", "plan.json", *flags)


@pytest.fixture
def add_case(service):
    set_id = service.add_row("evalSets", name="S")["id"]
    return lambda **inputs: service.add_row(
        "evaluations", evalSetId=set_id, name="c", inputs=inputs
    )


ONE_CASE = "prune: true\nevalSets: [{name: S, evaluations: [{name: c, inputs: {n: 2}}]}]"


def test_reviewed_update_does_not_permit_delete(project, add_case):
    add_case(n=1)
    save_plan(project, ONE_CASE)
    add_case(n=2)

    assert "matches a different object" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_reviewed_create_does_not_permit_deleting_duplicate(project, add_case):
    save_plan(project, ONE_CASE)
    add_case(n=2)
    add_case(n=3)

    assert "'c' in 'S' is not in the plan" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_change_from_one_to_true_makes_plan_stale(project, service, add_case):
    row = add_case(n=1)
    save_plan(project, ONE_CASE)
    service.edit_row(row, inputs={"n": True})

    assert "has changed on the service: inputs" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_swapped_names_make_plan_stale(project, service):
    rows = [service.add_row("evalSets", name=name) for name in "AB"]
    save_plan(project, "evalSets: [{name: A, description: a}, {name: B, description: b}]")
    for row, name in zip(rows, "BA", strict=True):
        service.edit_row(row, name=name)

    assert "matches a different object" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_reviewed_create_permits_one_object(project, service):
    set_id = service.add_row("evalSets", name="S")["id"]
    row = service.add_row("schedules", evalSetId=set_id, cronExpression="0 9 * * *")
    save_plan(project, "evalSets: [{name: S, schedule: [{cron: 0 9 * * *}, {cron: 0 7 * * *}]}]")
    service.remove_row("schedules", row)

    assert "schedule in 'S' is not in the plan" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_reviewed_create_permits_nothing_in_another_set(project, service):
    first_id, second_id = (service.add_row("evalSets", name=name)["id"] for name in "AB")
    row = service.add_row("evaluations", evalSetId=second_id, name="c")
    save_plan(
        project, {"evalSets": [{"name": name, "evaluations": [{"name": "c"}]} for name in "AB"]}
    )
    service.add_row("evaluations", evalSetId=first_id, name="c")
    service.remove_row("evaluations", row)

    assert "'c' in 'B' is not in the plan" in project.run_failing_cli(*APPLY_SAVED_PLAN)


@pytest.mark.parametrize(
    "new_manifest",
    [
        "evalSets: [{name: S}]\nprune: true",
        "evalSets: [{name: S}]\nexclude: [evalSet/S]",
        "evalSets: [{name: S}]\nevaluators: []",
        "evalSets: [{name: S, renamedFrom: Old}]",
        "evalSets: [{name: S, prune: false}]",
        "evalSets: [{name: S, evaluations: []}]",
        "evalSets: [{name: S, schedule: false}]",
    ],
)
def test_changed_manifest_semantics_make_plan_stale(project, new_manifest):
    save_plan(project, "evalSets: [{name: S}]")
    project.write_manifest(new_manifest)

    assert "suite.evalsync.yaml has changed" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_partial_selection_of_saved_plan_is_refused(project):
    project.write_manifest(
        "evalSets: []", header=build_header_by_key(OTHER_PROCESS), name="b.evalsync.yaml"
    )
    save_plan(project, "evalSets: [{name: A}, {name: B}]")

    assert "this run has --target evalSet/A" in project.run_failing_cli(
        *APPLY_SAVED_PLAN, "--target=evalSet/A"
    )
    assert "and this run has none" in project.run_failing_cli(
        *APPLY_SAVED_PLAN, "suite.evalsync.yaml"
    )


def test_added_manifest_is_named_before_any_request(project, service):
    save_plan(project, "evalSets: [{name: A}]")
    project.write_manifest(
        "evalSets: []", header=build_header_by_key(OTHER_PROCESS), name="b.evalsync.yaml"
    )
    service.requests.clear()

    assert "the plan had no manifest for" in project.run_failing_cli(*APPLY_SAVED_PLAN)
    assert service.requests == []


def test_reviewed_create_does_not_permit_resuming_paused_schedule(project, service):
    set_id = service.add_row("evalSets", name="S")["id"]
    save_plan(project, "evalSets: [{name: S, schedule: {cron: 0 9 * * *, paused: false}}]")
    service.add_row("schedules", evalSetId=set_id, cronExpression="0 9 * * *", status="paused")

    assert "has appeared on the service, with other paused" in project.run_failing_cli(
        *APPLY_SAVED_PLAN
    )
