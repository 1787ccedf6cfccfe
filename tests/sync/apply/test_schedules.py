"""Validation, ordering and reporting of schedules, whose runs are billed."""

import threading
from datetime import datetime
from types import SimpleNamespace

import pytest

from suites import build_suite
from uip_evalsync import api
from uip_evalsync.sync.apply import writes


def build_scheduled_suite(cron="0 9 * * MON-FRI", **fields):
    suite = build_suite(2)
    suite["evalSets"][0]["schedule"] = {"cron": cron, **fields}
    return suite


def list_written_collections(service, method):
    segment_index = -1 if method == "POST" else -2
    return [
        write.path.split("/")[segment_index] for write in service.writes if write.method == method
    ]


@pytest.mark.parametrize(
    "cron", ["0 9 * *", "0 0 9 * * *", "60 9 * * *", "0 9 ? * MON", "0 9 * * 1#2", "@daily"]
)
def test_invalid_cron_is_refused_offline(project, service, cron):
    project.write_manifest(build_scheduled_suite(cron))
    assert "is not a cron expression" in project.run_failing_cli("plan")
    assert service.requests == []


def test_schedule_is_flagged_created_last_and_deleted_first(project, service):
    project.write_manifest(build_scheduled_suite())
    assert "billed" in project.apply_manifests().stdout
    assert list_written_collections(service, "POST")[-2:] == ["evaluations", "schedules"]

    project.write_manifest("evalSets: []\nprune: true")
    project.apply_manifests(flags=["--max-deletes", 5])
    assert list_written_collections(service, "DELETE") == [
        "schedules",
        *["evaluations"] * 2,
        "evalSets",
    ]


def test_lost_create_response_yields_one_paused_schedule(project, service):
    service.drop_response("POST", "schedules$")
    project.write_manifest(build_scheduled_suite(paused=True))
    project.apply_manifests()
    assert [row["status"] for row in service.list_rows("schedules")] == ["paused"]


def test_schedule_is_not_created_while_evaluator_is_outdated(project, service):
    project.write_manifest(build_suite(2))
    project.apply_manifests()
    suite = build_scheduled_suite()
    suite["evaluators"][0]["description"] = "New"
    project.write_manifest(suite)
    service.inject_fault("PUT", "evaluators", 400)

    project.run_cli("apply", "--yes", expected_code=1)
    assert service.list_rows("schedules") == []


@pytest.mark.parametrize("is_paused", [True, False])
def test_schedule_of_incomplete_set_is_paused_but_not_resumed(project, service, is_paused):
    project.write_manifest(build_scheduled_suite(paused=not is_paused))
    project.apply_manifests()
    project.write_manifest(build_scheduled_suite(paused=is_paused))
    project.replace_text("case 0", "case 9")
    service.inject_fault("POST", "evaluations$", 400)

    project.run_cli("apply", "--yes", expected_code=1)
    assert [row["status"] for row in service.list_rows("schedules")] == ["paused"]


@pytest.mark.parametrize(
    ("is_paused", "expected_methods"), [(True, ["POST", "PUT"]), (False, ["PUT", "POST"])]
)
def test_cron_is_updated_while_schedule_is_paused(project, service, is_paused, expected_methods):
    project.write_manifest(build_scheduled_suite(paused=not is_paused))
    project.apply_manifests()
    service.requests.clear()
    project.write_manifest(build_scheduled_suite("0 7 * * *", paused=is_paused))
    project.apply_manifests()

    assert [write.method for write in service.writes] == expected_methods
    assert [request.json["status"] for request in service.list_requests("PUT", "schedules")] == [
        "paused"
    ]


def test_schedules_of_one_set_are_created_sequentially(project, service):
    project.write_manifest(
        "evalSets: [{name: S, schedule: [{cron: 0 9 * * *}, {cron: 0 7 * * *}]}]"
    )
    service.inject_fault("POST", "schedules$", 400, body_substring="0 9")

    project.run_cli("apply", "--yes", expected_code=1)
    assert service.list_rows("schedules") == []


def test_schedule_false_deletes_without_prune(project, service):
    project.write_manifest(build_scheduled_suite())
    project.apply_manifests()
    project.write_manifest("evalSets: [{name: Orders, prune: false, schedule: false}]")

    project.apply_manifests()
    assert service.list_rows("schedules") == []


def test_stop_does_not_leave_new_paused_schedule_active(project, service):
    def stop_on_create(request, proceed):
        if request.method == "POST" and request.path.endswith("/schedules"):
            stop_event.set()
        return proceed()

    stop_event = threading.Event()
    service.interceptors.append(stop_on_create)
    project.write_manifest("evalSets: [{name: S, schedule: {cron: 0 9 * * *, paused: true}}]")
    with project.enter_environment(), api.connect() as backend:
        api.apply(api.plan(api.load(), backend), backend, stop=stop_event)

    assert [row["status"] for row in service.list_rows("schedules")] == ["paused"]


@pytest.mark.parametrize(
    ("current_time", "is_paused", "expected_delay"),
    [("08:59:58", True, 12), ("09:00:03", True, 7), ("08:59:30", True, 0), ("08:59:58", False, 0)],
)
def test_paused_schedule_is_not_created_around_a_firing(
    project, service, clock, monkeypatch, current_time, is_paused, expected_delay
):
    def record_create_time(request, proceed):
        if request.method == "POST" and request.path.endswith("/schedules"):
            create_times.append(clock.get_time())
        return proceed()

    create_times = []
    service.interceptors.append(record_create_time)
    now = datetime.fromisoformat(f"2027-01-08T{current_time}Z")
    monkeypatch.setattr(writes, "datetime", SimpleNamespace(now=lambda _: now))
    project.write_manifest(build_scheduled_suite("0 9 * * *", paused=is_paused))
    project.apply_manifests()

    assert create_times == [expected_delay]


def test_local_backend_does_not_wait_for_a_firing(project, clock, monkeypatch):
    now = datetime.fromisoformat("2027-01-08T09:00:00Z")
    monkeypatch.setattr(writes, "datetime", SimpleNamespace(now=lambda _: now))
    project.write_manifest(build_scheduled_suite("0 9 * * *", paused=True))
    project.apply_manifests("--backend", "local")

    assert clock.sleeps == []
