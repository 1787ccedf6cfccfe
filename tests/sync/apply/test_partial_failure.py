"""Which changes continue after a failure, which are skipped, and when the run stops."""

import json
import os
import signal
import threading

import pytest

from fakes.store import OTHER_PROCESS, PROCESS
from suites import SMALL_SUITE, build_case, build_suite
from uip_evalsync.client import breaker
from workspace import build_header_by_key

APPLY_ARGUMENTS = ("apply", "--yes", "--format", "json")


def parse_statuses(output):
    return {
        change["name"] or change["kind"]: change["outcome"]["status"]
        for change in json.loads(output)["changes"]
    }


@pytest.mark.usefixtures("overwrite_edits")
def test_failure_skips_only_dependents_and_deletes_of_its_process(project, service):
    service.add_row("evalSets", name="Old")
    service.add_row("evalSets", OTHER_PROCESS, name="Old elsewhere")
    project.write_manifest(
        SMALL_SUITE + "  - {name: Plain, evaluatorRefs: [Same], schedule: {cron: 0 9 * * *}}"
    )
    project.write_manifest(
        "evalSets: []", header=build_header_by_key(OTHER_PROCESS), name="b.evalsync.yaml"
    )
    service.inject_fault("POST", "evaluators", 400, body_substring="Judge")

    assert parse_statuses(
        project.run_cli(*APPLY_ARGUMENTS, "--prune", "--max-deletes", "2", expected_code=1).stdout
    ) == {
        "Judge": "failed",
        **dict.fromkeys(("Same", "Plain", "schedule", "Old elsewhere"), "done"),
        **dict.fromkeys(("Orders", "Late parcel", "Double charge", "Old"), "skipped"),
    }
    project.apply_manifests("--prune")


def test_incomplete_set_gets_no_schedule_and_is_reported(project, service):
    project.write_manifest(SMALL_SUITE + "    schedule: {cron: 0 9 * * *}\n")
    service.inject_fault("POST", "evaluations", 400, body_substring="Late")

    report = project.run_cli("apply", "--yes", expected_code=1).stdout
    assert all(part in report for part in ("Done:", "Skipped:", "4 done, 1 failed, 1 skipped"))
    assert service.list_rows("schedules") == []


@pytest.mark.parametrize("method", ["POST", "PUT"])
@pytest.mark.usefixtures("overwrite_edits")
def test_failing_set_does_not_block_other_sets(project, service, method):
    eval_sets = [
        {
            "name": name,
            "evaluations": [build_case(f"{name} {index}") for index in range(case_count)],
        }
        for name, case_count in (("Broken", 16), ("Valid", 3))
    ]
    for eval_set in eval_sets:
        row = service.add_row("evalSets", name=eval_set["name"])
        for evaluation in eval_set["evaluations"] if method == "PUT" else ():
            service.add_row("evaluations", evalSetId=row["id"], name=evaluation["name"])
    project.write_manifest({"evalSets": eval_sets})
    service.inject_fault(method, "evaluations", 500, body_substring="Broken", times=999)

    result = project.run_cli(*APPLY_ARGUMENTS, "--parallelism", "2", expected_code=1)
    assert [parse_statuses(result.stdout)[f"Valid {index}"] for index in range(3)] == ["done"] * 3
    assert "stopped early" not in result.stderr


@pytest.mark.parametrize(
    ("status", "max_request_count"), [(401, 16), (424, 40), (429, 200), (503, 200)]
)
def test_sign_in_failure_or_outage_stops_run_early(project, service, status, max_request_count):
    cases = [build_case(f"case {index}") for index in range(60)]
    project.write_manifest({"evalSets": [{"name": name, "evaluations": cases} for name in "ABCD"]})
    service.inject_fault("POST", "evaluations", status, times=9999)

    result = json.loads(
        project.run_cli(*APPLY_ARGUMENTS, "--parallelism", "4", expected_code=1).stdout
    )["result"]
    assert result["done"] <= 4 and result["skipped"] > 190
    assert len(service.writes) <= 4 + max_request_count


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.usefixtures("overwrite_edits")
def test_success_resets_the_consecutive_failure_count(project, service, status):
    names = [f"{prefix} {index}" for index in range(10) for prefix in ("Broken", "Valid")]
    for name in names:
        service.add_row("evalSets", name=name)
    project.write_manifest({"evalSets": [{"name": name, "batchSize": 2} for name in names]})
    service.inject_fault("PUT", "evalSets", status, body_substring="Broken", times=999)

    result = json.loads(
        project.run_cli(*APPLY_ARGUMENTS, "--parallelism", "1", expected_code=1).stdout
    )["result"]
    assert (result["done"], result["failed"]) == (10, 10)


@pytest.mark.parametrize(("timeout", "max_failure_count"), [(120, 12), (-1, 6)])
@pytest.mark.usefixtures("overwrite_edits")
def test_failed_probe_after_many_or_slow_failures_stops_run(
    project, service, monkeypatch, timeout, max_failure_count
):
    monkeypatch.setattr(breaker, "MAX_WAIT_SECONDS", timeout)
    eval_sets = [{"name": f"S{index}", "evaluations": [build_case("c")]} for index in range(20)]
    for eval_set in eval_sets:
        set_id = service.add_row("evalSets", name=eval_set["name"])["id"]
        service.add_row("evaluations", evalSetId=set_id, name="c")
    project.write_manifest({"evalSets": eval_sets})
    service.inject_fault("PUT", "evaluations", 500, times=999)

    result = project.run_cli(*APPLY_ARGUMENTS, "--parallelism", "1", expected_code=1)
    assert "stopped early" in result.stderr
    assert json.loads(result.stdout)["result"]["failed"] <= max_failure_count


@pytest.mark.usefixtures("overwrite_edits")
def test_not_found_is_success_only_for_delete(project, service):
    service.add_row("evalSets", name="Edited")
    service.add_row("evalSets", name="Old")
    project.write_manifest("evalSets: [{name: Edited, batchSize: 2}]\nprune: true")

    service.inject_fault("PUT", "evalSets", 404)
    assert parse_statuses(project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stdout) == {
        "Edited": "failed",
        "Old": "skipped",
    }
    service.inject_fault("DELETE", "evalSets", 400)
    assert parse_statuses(project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stdout) == {
        "Edited": "done",
        "Old": "failed",
    }


def test_expired_session_stops_the_run_before_the_last_process(project, service):
    for number in range(20):
        header = build_header_by_key(f"{PROCESS[:-2]}{number:02}")
        eval_sets = [{"name": name} for name in "ABCDEFG"]
        project.write_manifest(
            {"evalSets": eval_sets}, header=header, name=f"{number}.evalsync.yaml"
        )
    service.inject_fault("POST", "evalSets", 424, times=999)

    assert (
        "stopped early"
        in project.run_cli(*APPLY_ARGUMENTS, "--parallelism", "4", expected_code=1).stderr
    )
    assert len(service.writes) < 120


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send SIGTERM to one process")
def test_sigterm_lets_request_in_flight_finish_and_reports(project, service):
    request_event, response_event = threading.Event(), threading.Event()

    def delay_response(request, proceed):
        if "case 2" in request.text:
            request_event.set()
            response_event.wait(30)
        return proceed()

    service.interceptors.append(delay_response)
    project.write_manifest(build_suite(6))
    with project.start_cli(*APPLY_ARGUMENTS, "--parallelism", "1") as process:
        assert request_event.wait(30)
        process.send_signal(signal.SIGTERM)
        assert any(line.startswith("Stopping") for line in process.stderr)
        response_event.set()
        statuses = parse_statuses(process.stdout.read())

    assert process.returncode == 130
    assert [statuses[f"case {index}"] for index in range(6)] == ["done"] * 3 + ["skipped"] * 3
    assert service.list_names("evaluations") == ["case 0", "case 1", "case 2"]
    project.apply_manifests()
