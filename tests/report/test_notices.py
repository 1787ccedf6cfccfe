"""Notices about scoring, schedule costs and unmanaged schedules, and their deduplication."""

import shlex
from uuid import uuid4

import pytest

import uip_evalsync as evalsync
from fakes.service import build_problem_response
from suites import build_case, build_suite
from uip_evalsync.model.results import Outcome, Result, Status
from uip_evalsync.report.markdown import render_markdown
from uip_evalsync.report.report import Report
from workspace import build_header_by_key

OTHER_EVALUATOR = {"name": "Other", "evaluatorTypeId": "uipath-exact-match"}


@pytest.fixture
def suite(project):
    """An applied body. Same and Other score six cases; the first has criteria only for Same."""
    body = build_suite(6)
    body["evaluators"].append(OTHER_EVALUATOR)
    body["evalSets"][0]["evaluatorRefs"] = ["Same", "Other"]
    body["evalSets"][0]["evaluations"][0]["evaluationCriterias"] = {"Same": None}
    project.write_manifest(body)
    project.run_cli("apply", "--yes")
    return body


def render_plan(project, body, *flags):
    project.write_manifest(body)
    return project.run_cli("plan", *flags).stdout


def test_cases_that_lose_an_evaluator_are_counted(project, suite):
    suite["evalSets"][0]["evaluatorRefs"] = ["Same"]
    assert "\n5 evaluations lose Other\n" in render_plan(project, suite)
    assert "- 5 evaluations lose `Other`\n" in render_plan(project, suite, "--format", "markdown")
    del suite["evalSets"][0]["evaluations"]
    assert "5 evaluations lose Other" in render_plan(project, suite)


def test_criteria_determine_lost_and_gained_evaluators(project, suite):
    suite["evalSets"][0]["evaluations"][0]["evaluationCriterias"] = {"Other": None}
    assert "1 evaluation loses Same\n1 evaluation gains Other\n" in render_plan(project, suite)


def test_renamed_evaluator_is_neither_lost_nor_gained(project, suite):
    suite["evaluators"][1] = {**OTHER_EVALUATOR, "name": "New", "renamedFrom": "Other"}
    suite["evalSets"][0] |= {"evaluatorRefs": ["Same", "New"], "batchSize": 2}
    text = render_plan(project, suite)
    assert "renamed from Other" in text and "lose" not in text and "gain" not in text


def test_moved_case_uses_evaluators_of_destination_set(project, suite):
    moved_case = suite["evalSets"][0]["evaluations"].pop()
    suite["evalSets"].append(
        {"name": "New", "evaluatorRefs": ["Same"], "evaluations": [moved_case]}
    )
    assert "1 evaluation loses Other" in render_plan(project, suite, "--prune")


@pytest.mark.parametrize(
    ("schedule", "jobs"),
    [
        ({"cron": "0 * * * *"}, "start 144 jobs a day (now 0)"),
        ({"cron": "0,30 9 * * SAT"}, "start up to 12 jobs a day (now 0)"),
        ({"cron": "0 * * * *", "paused": True}, None),
    ],
)
def test_daily_jobs_are_counted(project, suite, schedule, jobs):
    suite["evalSets"][0]["schedule"] = schedule
    text = render_plan(project, suite)
    assert jobs in text if jobs else "a day" not in text


def test_held_back_change_does_not_count_in_daily_jobs(project, service, suite):
    suite["evalSets"][0]["schedule"] = {"cron": "0 * * * *"}
    project.write_manifest(suite)
    project.apply_manifests()
    service.remove_row("evaluations", service.get_row("evaluations", "case 5"))
    text = render_plan(project, suite)
    assert "HELD BACK" in text and "jobs a day" not in text
    assert "144 jobs a day (now 120)" in project.run_cli("drift", expected_code=2).stdout


def test_case_count_changes_daily_jobs(project, suite):
    suite["evalSets"][0]["schedule"] = {"cron": "0 * * * *"}
    project.write_manifest(suite)
    project.apply_manifests()
    suite["evalSets"][0]["evaluations"].append(build_case("new"))
    text = render_plan(project, suite)
    assert "168 jobs a day (now 144)" in text and "nmanaged" not in text
    del suite["evalSets"][0]["evaluations"][2:]
    assert "48 jobs a day (now 144)" in render_plan(project, suite, "--prune")
    suite["evalSets"][0]["schedule"] = []
    text = render_plan(project, suite)
    assert "unmanaged active schedule starts billed jobs in 1 set: 'Orders'" in text
    suite["evalSets"][0] = {"name": "Orders", "schedule": {"cron": "0 1,2 * * *"}}
    assert "fire 2 times a day on cases that no manifest lists" in render_plan(project, suite)


def test_undeclared_active_schedules_are_reported(project, service, suite):
    for name, status in (("Orders", "active"), ("Theirs", "active"), ("Idle", "paused")):
        set_id = service.add_row("evalSets", name=name)["id"]
        service.add_row("schedules", evalSetId=set_id, cronExpression="0 9 * * *", status=status)
    text = render_plan(project, suite)
    assert "same name has an active schedule, which is billed: 'Orders'\n" in text
    assert "billed jobs in 1 set: 'Theirs'\n" in text
    assert "nmanaged" not in render_plan(project, suite, "--prune")


def test_empty_plan_summarizes_lint_warnings(project):
    project.write_manifest(
        {"evaluators": [{"name": name, "evaluatorTypeId": "uipath-x"} for name in "AB"]}
    )
    assert "warning[" in project.run_cli("plan", "--format", "markdown").stdout
    project.run_cli("apply", "--yes")
    result = project.run_cli("plan", "--format", "markdown")
    for text in (result.stdout, result.stderr):
        assert text.count("`evalsync validate`") == 1 and "warning[" not in text


def test_failures_with_same_reason_are_grouped(project, service):
    project.write_manifest(build_suite(5))
    for _ in range(5):
        service.inject_fault(
            "POST", "/evaluations$", build_problem_response(400, "Not today", traceId=uuid4().hex)
        )
    result = project.run_cli("apply", "--yes", "--format", "markdown", expected_code=1)
    for text in (result.stdout, result.stderr):
        assert text.count("Not today") == 1 and "and 4 more" in text


def test_warning_is_deduplicated_across_processes(project):
    def write_manifests(name):
        body = {
            "evalSets": [{"name": "Orders", "evaluations": [build_case("same") | {"name": name}]}]
        }
        project.write_manifest(body)
        project.write_manifest(
            body, header=build_header_by_key(other_key), name="other.evalsync.yaml"
        )

    other_key = str(uuid4())
    write_manifests("Old")
    project.run_cli("apply", "--yes")
    write_manifests("New")
    warnings = project.run_cli("plan").stderr
    assert warnings.count("renamedFrom: Old") == 1 and "(in 2 processes)" in warnings


def test_edit_after_plan_has_separate_notice(project, suite):
    suite["evalSets"][0]["description"] = "Ours"
    project.write_manifest(suite)
    with project.enter_environment(), evalsync.connect() as backend:
        plan = evalsync.plan(evalsync.load(), backend)
    outcome = Outcome(plan.changes[0], Status.SKIPPED, reason="it changed", held_back=True)
    text = render_markdown(Report(plan, Result(plan, (outcome,))))
    assert "because the service changed after the plan: 1 change" in text
    assert "held back: eval set 'Orders'  (it changed)" in text


def test_suggested_targets_select_one_edited_case(project, service):
    cases = [build_case("a*"), build_case("ab")]
    project.write_manifest({"evalSets": [{"name": "Smoke [EU]", "evaluations": cases}]})
    project.commit_files()
    project.apply_manifests()
    for row in service.list_rows("evaluations"):
        service.edit_row(row, inputs={"by": "expert"})
    hint = project.run_failing_cli("apply", "--yes").partition("such as:")[2]

    project.apply_manifests(*shlex.split(hint.splitlines()[0]), flags=["--overwrite-edits"])
    assert service.get_row("evaluations", "a*")["inputs"] == {"about": "a*"}
    assert service.get_row("evaluations", "ab")["inputs"] == {"by": "expert"}
    assert "such as:" not in project.run_failing_cli("apply", "--yes")

    project.run_cli("pull", "--update", "--target=evaluation/ab")
    assert project.list_changes() == []
