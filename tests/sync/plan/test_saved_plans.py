"""`apply --plan`, and the same check after a prompt."""

import json

import pytest

from fakes.service import TOKEN
from fakes.store import OTHER_PROCESS
from suites import SMALL_SUITE, build_suite
from workspace import build_header_by_name

APPLY_SAVED_PLAN = ("apply", "--plan", "plan.json")


@pytest.fixture
def planned_project(project):
    """The saved plan updates Late parcel, creates Triple charge and deletes Double charge."""
    project.write_manifest(SMALL_SUITE + "prune: true\n")
    project.run_cli("apply", "--yes")
    project.replace_text("order_id: 17", "order_id: 71")
    project.replace_text("Double charge", "Triple charge")
    project.run_cli("plan", "--out", "plan.json")
    return project


def test_saved_plan_ignores_comments_timestamps_and_unrelated_objects(planned_project, service):
    planned_project.replace_text("evaluators:", "# reviewed\nevaluators:")
    service.edit_row(service.get_row("evaluations", "Late parcel"), unknown="kept")
    service.edit_row(service.get_row("evalSets", "Orders"), timeoutMinutes=99)
    planned_project.write_file(
        "plan.json", planned_project.read_file("plan.json").replace("\n", "\r\n").encode("utf-16")
    )

    planned_project.apply_manifests(flags=APPLY_SAVED_PLAN[1:])
    assert service.get_row("evaluations", "Late parcel")["unknown"] == "kept"
    assert "No changes" in planned_project.run_cli(*APPLY_SAVED_PLAN).stdout


def test_stale_plan_error_names_each_changed_object(planned_project, service):
    set_id = service.get_row("evalSets", "Orders")["id"]
    service.edit_row(service.get_row("evaluations", "Late parcel"), expectedBehavior="Apologises")
    service.edit_row(service.get_row("evaluations", "Double charge"), inputs={"order_id": 19})
    service.edit_row(service.get_row("evaluators", "Same"), description="Edited")
    service.add_row("evaluations", evalSetId=set_id, name="Triple charge", inputs={"theirs": 1})
    service.add_row("evaluations", evalSetId=set_id, name="Added")

    error = planned_project.run_failing_cli(*APPLY_SAVED_PLAN)
    assert "'Late parcel' in 'Orders' has changed on the service: expectedBehavior" in error
    assert "'Double charge' in 'Orders' has changed on the service: inputs" in error
    assert "evaluator 'Same' is not in the plan" in error
    assert "'Triple charge' in 'Orders' has appeared on the service" in error
    assert "'Added' in 'Orders' is not in the plan" in error


def test_saved_update_does_not_permit_recreating_the_object(planned_project, service):
    service.remove_row("evaluations", service.get_row("evaluations", "Late parcel"))
    assert (
        "'Late parcel' in 'Orders' is not in the plan: it is gone"
        in planned_project.run_failing_cli(*APPLY_SAVED_PLAN)
    )


def test_changed_settings_are_named_before_any_request(planned_project, service):
    planned_project.replace_text("order_id: 71", "order_id: 72")
    service.requests.clear()

    error = planned_project.run_failing_cli(
        *APPLY_SAVED_PLAN, "--tenant=Other", "--prune", "--exclude=evaluator/Same"
    )
    assert "/acme/Staging (http), and is now" in error
    assert "made with no --prune, and this run has --prune" in error
    assert "this run has --exclude evaluator/Same" in error
    assert "eval set 'Orders'" in error and "evaluator 'Judge'" not in error
    assert service.requests == []


def test_stale_plan_error_names_the_environment(project):
    environments = "environments: {a: {size: 1}, b: {size: 2}}\n"
    project.write_manifest(environments + "evalSets: [{name: S, batchSize: !var size }]")
    project.run_cli("plan", "--env", "a", "--out", "plan.json")
    assert "made with --env a, not --env b" in project.run_failing_cli(
        *APPLY_SAVED_PLAN, "--env", "b"
    )


def test_saved_plan_is_refused_if_process_key_changed(project, service):
    project.write_manifest(SMALL_SUITE, header=build_header_by_name("support-agent"))
    project.run_cli("plan", "--out", "plan.json")
    service.processes = [("Shared/Support", "support-agent", OTHER_PROCESS)]
    assert "is now another process" in project.run_failing_cli(*APPLY_SAVED_PLAN)


def test_partially_applied_plan_resumes(planned_project, service):
    service.inject_fault("PUT", "evaluations", 400)
    planned_project.run_cli(*APPLY_SAVED_PLAN, expected_code=1)
    assert service.list_names("evaluations") == ["Double charge", "Late parcel", "Triple charge"]

    planned_project.apply_manifests(flags=APPLY_SAVED_PLAN[1:])
    assert service.list_names("evaluations") == ["Late parcel", "Triple charge"]


@pytest.mark.usefixtures("overwrite_edits")
def test_plan_resumes_after_rename_of_evaluator_with_duplicate(project, service):
    older_row, newer_row = (
        service.add_row("evaluators", name="E", evaluatorTypeId="t") for _ in range(2)
    )
    eval_set = service.add_row("evalSets", name="S", evaluatorRefs=[newer_row["externalId"]])
    project.write_manifest("""
        evaluators: [{name: F, renamedFrom: E, evaluatorTypeId: t}]
        evalSets: [{name: S, evaluatorRefs: []}]
    """)
    project.run_cli("plan", "--out", "plan.json")
    service.edit_row(eval_set, evaluatorRefs=[older_row["externalId"]])
    assert "has changed on the service: evaluatorRefs" in project.run_failing_cli(*APPLY_SAVED_PLAN)
    service.edit_row(eval_set, evaluatorRefs=[newer_row["externalId"]])
    service.inject_fault("PUT", "evalSets", 400)
    project.run_cli(*APPLY_SAVED_PLAN, expected_code=1)

    project.apply_manifests(flags=APPLY_SAVED_PLAN[1:])


def test_resumed_plan_pauses_schedule_left_active(project, service):
    project.write_manifest("evalSets: [{name: S, schedule: {cron: 0 9 * * *, paused: true}}]")
    project.run_cli("plan", "--out", "plan.json")
    service.inject_fault("POST", "pause", 400)
    assert (
        "it was created, but is active"
        in project.run_cli(*APPLY_SAVED_PLAN, expected_code=1).stderr
    )

    project.apply_manifests(flags=APPLY_SAVED_PLAN[1:])
    assert [row["status"] for row in service.list_rows("schedules")] == ["paused"]


@pytest.mark.usefixtures("overwrite_edits")
def test_plan_that_removes_pasted_token_applies(planned_project, service):
    service.edit_row(service.get_row("evaluations", "Late parcel"), inputs={"auth": TOKEN})
    planned_project.run_cli("plan", "--out", "plan.json")
    planned_project.apply_manifests(flags=APPLY_SAVED_PLAN[1:])


def test_edit_during_prompt_is_not_overwritten(planned_project, service):
    def edit_and_confirm():
        service.edit_row(service.get_row("evaluations", "Late parcel"), inputs={"theirs": 1})
        return "y"

    assert "has changed on the service: inputs" in planned_project.run_failing_cli(
        "apply", terminal_input=edit_and_confirm
    )


def test_apply_without_terminal_requires_yes_or_plan(project):
    project.write_manifest(build_suite(1))
    assert "--yes" in project.run_failing_cli("apply")


def test_invalid_plan_files_are_refused(project):
    project.write_manifest(build_suite(1))
    plan_text = project.run_cli("plan", "--format", "json").stdout
    for content, cause in (
        (plan_text.replace("case 0", "case 1"), "edited or damaged"),
        (plan_text[:200], "is damaged"),
        ("[" * 100_000, "is damaged"),
        ("[]", "is not a plan"),
        (json.dumps(json.loads(plan_text) | {"formatVersion": 2}), "a plan of format 2"),
    ):
        project.write_file("plan.json", content)
        assert cause in project.run_failing_cli(*APPLY_SAVED_PLAN)
    project.run_cli("plan", "--out", "plan.md")
    assert "plan --out plan.json" in project.run_failing_cli("apply", "--plan", "plan.md")
    assert "cannot read the plan" in project.run_failing_cli("apply", "--plan", "missing.json")


@pytest.mark.usefixtures("overwrite_edits")
def test_saved_plan_detects_only_real_edits_to_a_secret_field(planned_project, service):
    row = service.get_row("evaluations", "Late parcel")
    service.edit_row(row, inputs={"password": "first-passphrase"})
    planned_project.run_cli("plan", "--out", "plan.json")
    service.edit_row(row, inputs={"password": "second-passphrase"})
    assert "has changed on the service: inputs" in planned_project.run_failing_cli(
        *APPLY_SAVED_PLAN
    )

    service.edit_row(row, inputs={"password": "first-passphrase"})
    planned_project.apply_manifests(flags=APPLY_SAVED_PLAN[1:])
