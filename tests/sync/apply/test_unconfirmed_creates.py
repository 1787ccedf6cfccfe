"""Creates that get no conclusive response, and so may or may not have taken effect."""

import threading

import pytest

from fakes.server import DISCONNECT, Response
from fakes.service import build_problem_response
from fakes.store import PROCESS
from suites import SMALL_SUITE, build_suite
from uip_evalsync import api
from uip_evalsync.backends.base import Collection
from uip_evalsync.client.retry import MAX_ATTEMPTS
from uip_evalsync.client.session import Session
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired
from uip_evalsync.model.plans import Action, Change
from uip_evalsync.sync.apply.writes import Write, resolve_creates

DAILY_SCHEDULE = {"cron": "0 9 * * *"}


@pytest.mark.parametrize(
    ("response", "takes_effect"),
    [(DISCONNECT, True), (Response(201, b"<html>"), True), (504, False)],
)
def test_create_is_looked_up_before_resend(project, service, response, takes_effect):
    kinds = ("evaluators", "evalSets", "evaluations", "schedules")
    for kind in kinds:
        service.inject_fault("POST", f"{kind}$", response, takes_effect=takes_effect)
    project.write_manifest(SMALL_SUITE + "    schedule: {cron: 0 9 * * *, paused: true}\n")

    project.apply_manifests()
    assert [len(service.list_rows(kind)) for kind in kinds] == [2, 1, 2, 1]


def test_create_is_not_resent_if_lookup_fails(project, service):
    service.drop_response("POST", "evaluations")
    service.inject_fault("GET", "evaluations", 503, times=MAX_ATTEMPTS)
    project.write_manifest(build_suite(1))

    assert (
        "may or may not have been created"
        in project.run_cli("apply", "--yes", expected_code=1).stderr
    )
    assert project.list_changes() == []


def test_create_attempts_are_bounded(project, service):
    service.inject_fault("POST", "evaluations", 504, times=99)
    project.write_manifest(build_suite(1))

    project.run_cli("apply", "--yes", expected_code=1)
    assert len(service.list_requests("POST", "evaluations")) == MAX_ATTEMPTS


def test_successful_lookups_do_not_trip_breaker(project, service):
    for number in range(2 * MAX_ATTEMPTS):
        service.inject_fault("POST", "schedules$", 504, body_substring=f'"{number} 9 ')
    schedules = [{"cron": f"{number} 9 * * *"} for number in range(2 * MAX_ATTEMPTS)]
    project.write_manifest({"evalSets": [{"name": "S", "schedule": schedules}]})

    project.apply_manifests()
    assert len(service.list_requests("POST", "schedules")) == 2 * len(schedules)


@pytest.mark.parametrize(("retry_after", "expected_delay"), [("", 10), ("7", 10), ("30", 30)])
def test_create_is_resent_after_replication_timeout_or_retry_after(
    project, service, clock, retry_after, expected_delay
):
    service.inject_fault(
        "POST", "evalSets", build_problem_response(503, headers={"Retry-After": retry_after})
    )
    project.write_manifest(build_suite(0))

    project.apply_manifests()
    assert clock.get_time() == expected_delay


def test_lookups_of_creates_without_id_are_batched(project, service):
    service.inject_fault("POST", "evaluations", Response(201), times=999, takes_effect=True)
    project.write_manifest(build_suite(99))

    project.run_cli("apply", "--yes")
    assert len(service.list_rows("evaluations")) == 99
    assert len(service.list_requests("GET", "evaluations")) <= 6


def test_lookup_waits_for_writes_in_flight(project, service):
    lookup_event, wait_results = threading.Event(), []

    def delay_second_create(request, proceed):
        if request.method == "GET" and "evaluations" in request.path:
            lookup_event.set()
        elif "case 1" in request.text:
            wait_results.append(lookup_event.wait(0.2))
        return proceed()

    service.drop_response("POST", "evaluations", body_substring="case 0")
    service.interceptors.append(delay_second_create)
    project.write_manifest(build_suite(2))

    project.apply_manifests()
    assert wait_results == [False]


@pytest.mark.parametrize("existing_count", [0, 1])
def test_lookup_ignores_known_equal_schedule(project, service, existing_count):
    set_id = service.add_row("evalSets", name="S")["id"]
    if existing_count:
        service.add_row("schedules", evalSetId=set_id, cronExpression=DAILY_SCHEDULE["cron"])
    service.inject_fault("POST", "schedules$", 504, skip_count=1 - existing_count)
    project.write_manifest(
        {"evalSets": [{"name": "S", "schedule": [DAILY_SCHEDULE, DAILY_SCHEDULE]}]}
    )

    project.apply_manifests()
    assert len(service.list_rows("schedules")) == 2


def test_lookup_ignores_schedule_of_another_set(project, service):
    set_ids = [service.add_row("evalSets", name=name)["id"] for name in "AB"]
    service.inject_fault("POST", "schedules$", 504, body_substring=set_ids[0])
    service.drop_response("POST", "schedules$", body_substring=set_ids[1])
    project.write_manifest(
        {"evalSets": [{"name": name, "schedule": DAILY_SCHEDULE} for name in "AB"]}
    )

    project.apply_manifests("--parallelism", "1")
    assert sorted(row["evalSetId"] for row in service.list_rows("schedules")) == sorted(set_ids)


def test_lookup_ignores_schedule_with_another_cron(project, service):
    def create_other_schedule(request, proceed):
        if request.method != "POST" or service.list_rows("schedules"):
            return proceed()
        service.add_row("schedules", evalSetId=set_id, cronExpression="0 7 * * *")
        return DISCONNECT

    set_id = service.add_row("evalSets", name="S")["id"]
    service.interceptors.append(create_other_schedule)
    project.write_manifest({"evalSets": [{"name": "S", "schedule": DAILY_SCHEDULE}]})

    assert (
        "it differs, so compare the two"
        in project.run_cli("apply", "--yes", expected_code=1).stderr
    )
    assert [row["cronExpression"] for row in service.list_rows("schedules")] == [
        "0 7 * * *",
        "0 9 * * *",
    ]


def test_one_row_resolves_only_one_create(project, service, clock):
    collection = Collection(PROCESS, Kind.EVAL_SET)
    change = Change(Action.CREATE, None, Desired(Kind.EVAL_SET, "S", {}))
    writes = [Write(change, collection, {"name": "S"}) for _ in "ab"]
    row = service.add_row("evalSets", name="S")
    with project.enter_environment(), api.connect() as backend, Session(backend) as session:
        resolve_creates(session, writes, known_ids=(), sent_at=clock.get_time())

    assert [write.row for write in writes] == [row, None]
