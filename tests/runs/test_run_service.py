"""`run` on the service."""

import json
import signal
from unittest.mock import patch
from xml.etree import ElementTree

import pytest

import uip_evalsync as evalsync
from fakes.service import FakeService
from fakes.store import NO_ROW
from suites import SMALL_SUITE, build_case, build_suite

RUN_ARGUMENTS = ("run", "--yes")
PLAIN_SET = {"name": "Plain", "evaluatorRefs": ["Same"], "evaluations": [build_case("x")]}


def run_json(project, *arguments, expected_code=0):
    return json.loads(
        project.run_cli(
            *RUN_ARGUMENTS, "--format", "json", *arguments, expected_code=expected_code
        ).stdout
    )


def apply_two_sets(project):
    suite = build_suite(2)
    suite["evalSets"].append({**suite["evalSets"][0], "name": "Returns"})
    project.write_manifest(suite)
    project.apply_manifests()


def test_scores_by_evaluator_and_min_score(synced_project, service):
    service.score = lambda case, evaluator: 0.5 if evaluator == "Judge" else 1.0
    [orders_set] = run_json(synced_project)["sets"]
    assert (orders_set["score"], orders_set["scores"]) == (0.75, {"Judge": 0.5, "Same": 1})
    assert orders_set["runId"] == service.runs[0].id

    synced_project.replace_text("batchSize: 5", "batchSize: 5\n    minScore: 0.8")
    synced_project.run_cli(*RUN_ARGUMENTS, expected_code=2)


@pytest.mark.parametrize("is_unrecorded", [False, True], ids=["recorded", "unrecorded"])
def test_run_through_uip(synced_project, service, uip, is_unrecorded):
    uip.bypasses_fetch = is_unrecorded
    if is_unrecorded:
        assert "cannot tell whether a run" in synced_project.run_failing_cli(*RUN_ARGUMENTS)
        synced_project.replace_text("{expectedOutput: {queue: delivery}}", "null")
        with patch.object(synced_project, "env", uip.http_env):
            synced_project.apply_manifests()
    service.score = lambda case, evaluator: 0.25 if case == "Late parcel" else 1.0

    record = run_json(synced_project)

    assert record["engine"] == "uip"
    assert [case["score"] for case in record["sets"][0]["cases"]] == [0.25, 1]
    assert len(service.runs) == 1


def test_no_set_starts_if_uip_would_ignore_any_criteria(synced_project, service, uip):
    uip.bypasses_fetch = False
    synced_project.replace_text("evalSets:\n", f"evalSets:\n  - {json.dumps(PLAIN_SET)}\n")
    with patch.object(synced_project, "env", uip.http_env):
        synced_project.apply_manifests()
    external_ids = {row["id"]: row["externalId"] for row in service.list_rows("evaluators")}
    late_case = service.get_row("evaluations", "Late parcel")
    criteria = late_case["evaluationCriterias"]
    late_case["evaluationCriterias"] = {external_ids[key]: criteria[key] for key in criteria}

    message = synced_project.run_failing_cli(*RUN_ARGUMENTS)

    assert "would ignore the criteria" in message and "doctor --learn" in message
    assert service.runs == []


def test_billed_jobs_require_confirmation(synced_project, service):
    assert "2 billed jobs for 1 eval set" in synced_project.run_failing_cli("run")
    assert "Start 2 billed jobs" in synced_project.run_failing_cli("run", terminal_input="n")
    assert "need --project" in synced_project.run_failing_cli(
        *RUN_ARGUMENTS, "--entrypoint", "main"
    )
    assert "need --project" in synced_project.run_failing_cli(*RUN_ARGUMENTS, "--base", "main")
    assert "cannot read the baseline" in synced_project.run_failing_cli(
        *RUN_ARGUMENTS, "--baseline", "none.json"
    )
    assert "must end in" in synced_project.run_failing_cli(*RUN_ARGUMENTS, "--out", "scores.pdf")
    assert service.runs == []
    synced_project.run_cli("run", terminal_input="y")
    assert "Starting 2 billed jobs" in synced_project.run_cli(*RUN_ARGUMENTS).stderr


def test_edit_during_prompt_is_refused(synced_project, service):
    def edit_case_and_confirm():
        service.get_row("evaluations", "Late parcel")["inputs"] = {"order_id": 1}
        return "y"

    assert "is different on the service" in synced_project.run_failing_cli(
        "run", terminal_input=edit_case_and_confirm
    )


def test_more_jobs_than_confirmed_are_refused(project, service):
    suite = build_suite(1)
    suite["evalSets"][0]["prune"] = False
    project.write_manifest(suite)
    project.apply_manifests()

    def add_case_and_confirm():
        orders_set = service.get_row("evalSets", "Orders")
        service.add_row("evaluations", evalSetId=orders_set["id"], **build_case("Extra"))
        return "y"

    assert "would now be 2 billed jobs" in project.run_failing_cli(
        "run", terminal_input=add_case_and_confirm
    )
    assert [case["name"] for case in run_json(project)["sets"][0]["cases"]] == ["case 0", "Extra"]


def test_set_that_differs_from_manifest_is_refused(synced_project):
    for old_text, new_text, message in (
        ("order_id: 17", "order_id: 1", "evaluation 'Late parcel' in 'Orders' is different"),
        ("gpt-4.1-mini", "gpt-4.1", "evaluator 'Judge' is different"),
        ("[Same, Judge]", "[Same]", "eval set 'Orders' is different"),
        ("name: Orders", "name: Sales", "eval set 'Sales' is not on the service"),
        ("Double charge", "Twice", "'Double charge' in 'Orders' is only on the service"),
    ):
        synced_project.write_manifest(SMALL_SUITE.replace(old_text, new_text))

        assert message in synced_project.run_failing_cli(*RUN_ARGUMENTS, "--target", "evalSet/*")


def test_differences_unrelated_to_scores_are_ignored(synced_project, service):
    synced_project.replace_text(
        "evalSets:\n", "  - {name: New, evaluatorTypeId: uipath-contains}\nevalSets:\n"
    )
    synced_project.replace_text("evalSets:\n", "evalSets:\n  - {name: Unapplied}\n")
    synced_project.replace_text("batchSize: 5", 'batchSize: 5\n    schedule: {cron: "0 6 * * *"}')
    service.add_row("evalSets", name="Theirs")

    synced_project.run_cli(
        *RUN_ARGUMENTS, "--target", "evalSet/Orders", "--exclude", "evalSet/Theirs"
    )
    assert "matches nothing" in synced_project.run_failing_cli(
        *RUN_ARGUMENTS, "--exclude", "evalSet/Thiers"
    )


def test_unmanaged_cases_and_evaluators_run_as_stored(synced_project):
    synced_project.write_manifest("evalSets: [{name: Orders, batchSize: 5}]")

    [orders_set] = run_json(synced_project)["sets"]

    assert sorted(case["name"] for case in orders_set["cases"]) == ["Double charge", "Late parcel"]
    assert orders_set["scores"] == {"Judge": 1, "Same": 1}


def test_dangling_evaluator_reference_starts_no_job(synced_project, service):
    synced_project.write_manifest("evalSets: [{name: Orders, batchSize: 5}]")
    service.get_row("evalSets", "Orders")["evaluatorRefs"].append("deleted-id")

    assert "refers to 'deleted-id (no such evaluator)'" in synced_project.run_failing_cli(
        *RUN_ARGUMENTS
    )
    assert service.runs == []


def test_set_without_evaluations_is_skipped_with_warning(synced_project, service):
    synced_project.replace_text("evalSets:\n", "evalSets:\n  - {name: Empty, evaluations: []}\n")
    synced_project.apply_manifests()

    assert "'Empty' has no evaluations to run" in synced_project.run_cli(*RUN_ARGUMENTS).stderr
    assert len(service.runs) == 1


@pytest.mark.parametrize("recheck", [True, False])
def test_plan_does_not_run_on_another_tenant(synced_project, service, recheck):
    with FakeService() as other_service, synced_project.enter_environment():
        synced_project.apply_manifests("--url", other_service.url)
        with evalsync.connect() as backend:
            plan = evalsync.plan_run(evalsync.load(), backend)
        expected_refusal = pytest.raises(evalsync.Refused, match=other_service.url)
        with evalsync.connect(url=other_service.url) as backend, expected_refusal:
            evalsync.run(plan, backend, recheck=recheck)

        assert other_service.runs == service.runs == []


def test_manifest_of_another_tenant_starts_no_job(synced_project, service):
    synced_project.replace_text("evaluators:", "tenant: Production\nevaluators:")

    assert "Production" in synced_project.run_failing_cli(*RUN_ARGUMENTS)
    assert service.runs == []


def test_local_backend_suggests_project(project):
    project.write_manifest(SMALL_SUITE)

    assert "--project" in project.run_failing_cli(*RUN_ARGUMENTS, "--backend", "local")


def test_run_status_determines_exit_code(synced_project, service):
    for statuses, exit_code in (
        (["Pending", "RUNNING", "Completed"], 0),
        ([0, 1, 2], 0),
        (["partiallyCompleted"], 1),
        ([3], 1),
        (["failed"], 1),
        ([4], 1),
        (["cancelled"], 1),
    ):
        service.statuses = statuses

        result = synced_project.run_cli(
            *RUN_ARGUMENTS, "--format", "junit", expected_code=exit_code
        )

        assert service.runs[-1].poll_count == len(statuses)
        assert (ElementTree.fromstring(result.stdout).get("errors") != "0") == bool(exit_code)


@pytest.mark.parametrize("outcome", [None, NO_ROW], ids=["failed", "no row"])
def test_case_without_result_is_error(synced_project, service, outcome):
    service.score = lambda case, evaluator: outcome if case == "Late parcel" else 1.0

    [orders_set] = run_json(synced_project, expected_code=1)["sets"]

    assert [case["score"] for case in orders_set["cases"]] == [None, 1]


def test_external_ids_resolve_and_contradictory_rows_are_error(synced_project, service):
    external_ids = [row["externalId"] for row in service.list_rows("evaluators")]
    result = {"scores": [{"evaluatorId": key, "value": 1} for key in external_ids]}
    outcomes = [("Late parcel", "failed"), ("Late parcel", 2), ("Double charge", 2)]
    rows = [{"dataPoint": name, "status": status, "result": result} for name, status in outcomes]
    service.list_results = lambda run: [{"id": str(index), **row} for index, row in enumerate(rows)]
    service.statuses = ["completed"]

    [orders_set] = run_json(synced_project, expected_code=1)["sets"]

    assert [case["score"] for case in orders_set["cases"]] == [None, 1]


def test_run_score_that_contradicts_rows_is_error(synced_project, service):
    poll_run = service.poll_run
    service.poll_run = lambda run: poll_run(run) | {"score": 0.2}

    assert "its score is 0.2, but" in synced_project.run_cli(*RUN_ARGUMENTS, expected_code=1).stderr


def test_min_score_of_evaluator_without_scores_is_error(synced_project, service):
    synced_project.replace_text("batchSize: 5", "batchSize: 5\n    minScore: {Judge: 0.5}")
    names = ("Late parcel", "Double charge")
    rows = [{"id": name, "dataPoint": name, "result": {"score": 1}} for name in names]
    service.list_results = lambda run: rows
    service.poll_run = lambda run: {"status": "completed"}

    assert (
        "minScore cannot be checked"
        in synced_project.run_cli(*RUN_ARGUMENTS, expected_code=1).stderr
    )


def test_duplicate_set_name_runs_declared_set(synced_project, service):
    declared_set = service.get_row("evalSets", "Orders")
    service.add_row("evalSets", name="Orders")

    synced_project.run_cli(*RUN_ARGUMENTS)

    assert service.runs[0].request["context"]["evalSetId"] == declared_set["id"]


def test_wrong_total_stops_run(project, service):
    project.write_manifest(build_suite(2))
    project.apply_manifests()
    service.add_row(
        "evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], **build_case("Extra")
    )
    service.max_page_size = 2
    service.envelope = lambda rows, total: {"value": rows, "count": len(rows)}

    assert "counts one page" in project.run_failing_cli(*RUN_ARGUMENTS)


def test_polling_waits_for_late_rows(synced_project, service):
    service.statuses = ["completed"]
    service.score = lambda case, evaluator: 1.0 if service.runs[0].poll_count > 2 else NO_ROW

    synced_project.run_cli(*RUN_ARGUMENTS)


def test_sets_run_in_parallel_with_polling_backoff(project, service, clock):
    apply_two_sets(project)
    service.statuses = ["running"] * 3 + [None]
    start_time = clock.get_time()

    project.run_cli(*RUN_ARGUMENTS)

    assert [run.poll_count for run in service.runs] == [4, 4]
    assert clock.get_time() - start_time == pytest.approx(1 + 1.5 + 2.25 + 3.375)


def test_timeout_reports_run_id(synced_project, service, clock):
    service.statuses = ["running"]
    start_time = clock.get_time()

    result = synced_project.run_cli(*RUN_ARGUMENTS, "--timeout", 2, expected_code=1)

    assert f"(run {service.runs[0].id}): --timeout 2 passed" in result.stderr
    assert service.runs[0].id in result.stdout
    assert clock.get_time() - start_time == pytest.approx(120)


def test_start_with_lost_response_is_not_retried(project, service):
    apply_two_sets(project)
    service.inject_fault("POST", "executeAndEvaluate", 504, takes_effect=True)

    record = run_json(project, expected_code=1)

    assert len(service.runs) == 2
    [failed_set] = [eval_set for eval_set in record["sets"] if eval_set["error"]]
    assert "was not sent again" in failed_set["error"]
    assert failed_set["score"] is None
    assert record["summary"]["errors"] == 2


def test_rate_limited_start_is_retried(synced_project, service):
    service.inject_fault("POST", "executeAndEvaluate", 429)

    synced_project.run_cli(*RUN_ARGUMENTS)

    assert len(service.runs) == 1


def test_rejected_start_writes_no_report(synced_project, service):
    service.inject_fault("POST", "executeAndEvaluate", 400)

    assert (
        "400"
        in synced_project.run_cli(*RUN_ARGUMENTS, "--out", "scores.json", expected_code=1).stderr
    )
    assert not (synced_project.directory / "scores.json").exists()


@pytest.mark.parametrize(
    ("status", "failure_count", "exit_code"), [(503, 10, 0), (404, 2, 0), (404, 99, 1)]
)
def test_polling_continues_after_outage_and_late_run(
    synced_project, service, status, failure_count, exit_code
):
    service.inject_fault("GET", "evalSetRuns", status, times=failure_count)

    assert (
        "Started 'Orders'" in synced_project.run_cli(*RUN_ARGUMENTS, expected_code=exit_code).stderr
    )


def test_ctrl_c_prints_run_ids(synced_project, service):
    service.statuses = ["running"]

    with synced_project.start_cli(*RUN_ARGUMENTS) as process:
        for line in process.stderr:
            if line.startswith("Started"):
                process.send_signal(signal.SIGINT)
        report = process.stdout.read()

    assert process.returncode == 130
    assert service.runs[0].id in report


def test_run_and_baseline_match_names_in_nfc(synced_project, service):
    synced_project.replace_text("Orders", "B\u00fcro")
    synced_project.replace_text("Late parcel", "R\u00e9siliation")
    synced_project.apply_manifests()
    synced_project.write_file("baseline.json", json.dumps(run_json(synced_project)))
    synced_project.replace_text("B\u00fcro", "Bu\u0308ro")
    synced_project.replace_text("R\u00e9siliation", "Re\u0301siliation")

    [eval_set] = run_json(synced_project, "--baseline", "baseline.json")["sets"]
    assert [bool(result["baseline"]) for result in eval_set["cases"]] == [True, True]
