"""Retries of transient failures."""

import threading
from functools import partial
from itertools import count
from unittest.mock import Mock

import pytest

from fakes.service import build_problem_response
from suites import SMALL_SUITE, build_suite
from uip_evalsync import api
from uip_evalsync.client.retry import MAX_ATTEMPTS, MAX_THROTTLED_ATTEMPTS
from uip_evalsync.client.session import Session
from uip_evalsync.errors import TransientError


def test_error_names_object_reason_and_trace_id(project, service):
    service.inject_fault(
        "POST",
        "evaluators",
        build_problem_response(400, errors={"model": ["No."]}),
        body_substring="Judge",
    )
    project.write_manifest(SMALL_SUITE)

    error = project.run_cli("apply", "--yes", expected_code=1).stderr
    assert all(part in error for part in ("'Judge'", "model: No.", "00-fake-trace-00"))
    assert len(service.list_requests("POST", "evaluators")) == 2


@pytest.mark.parametrize(
    ("status", "expected_count"), [(503, MAX_ATTEMPTS), (429, MAX_THROTTLED_ATTEMPTS), (400, 1)]
)
def test_attempts_are_bounded(project, service, status, expected_count):
    service.inject_fault("GET", "", status, times=99)
    project.write_manifest(SMALL_SUITE)
    assert f"HTTP {status}" in project.run_failing_cli("plan")
    assert (
        max(len(service.list_requests("GET", kind)) for kind in ("evaluators", "evalSets"))
        == expected_count
    )


def raise_transient_error(**attributes):
    raise TransientError("transient failure", **attributes)


def make_throttled_call(session, retry_after):
    """Make one call on `session` that is throttled with `retry_after`, and is not retried."""
    call = partial(raise_transient_error, is_throttled=True, retry_after=retry_after)
    with pytest.raises(TransientError):
        session.call_with_retries(call, is_idempotent=False)


def test_backoff_doubles_with_jitter(backend, clock):
    with pytest.raises(TransientError):
        Session(backend).call_with_retries(raise_transient_error)

    jitters = [seconds - 0.3 * 2**index for index, seconds in enumerate(clock.sleeps)]
    assert len(jitters) == MAX_ATTEMPTS - 1 and all(0 < jitter <= 0.3 for jitter in jitters)


def test_isolated_retry_after_delays_no_other_request(backend, clock):
    session = Session(backend)
    make_throttled_call(session, retry_after=5)
    assert session.call_with_retries(clock.get_time) == 0


@pytest.mark.parametrize(("retry_after", "expected_delay"), [(5, 5), (0, 0.3)])
def test_consecutive_429s_delay_every_request(backend, clock, retry_after, expected_delay):
    session = Session(backend)
    for _ in range(3):
        make_throttled_call(session, retry_after)
    assert session.call_with_retries(clock.get_time) == expected_delay


def test_cooldown_between_a_read_and_its_write_repeats_the_read(backend, clock):
    def read_then_write(permit):
        read_times.append(permit.send_request(clock.get_time))
        for _ in range(3 if len(read_times) == 1 else 0):
            error = TransientError("transient failure", is_throttled=True, retry_after=60)
            session.limiter.finish_request(session.limiter.start_request(), error)
        return permit.send_request(clock.get_time)

    session, read_times = Session(backend), []
    write_time = session.retry_requests(read_then_write)
    first_read_time, second_read_time = read_times
    assert first_read_time == 0 and 60 <= second_read_time <= write_time <= second_read_time + 1.5


def test_throttled_call_is_retried_while_others_succeed(backend):
    session, attempts = Session(backend), count(1)

    def throttle_first_attempts():
        # Not a real call, which would wait for this one at a concurrency of 1.
        session.limiter.completed_permit_count += 1
        if (attempt := next(attempts)) <= MAX_THROTTLED_ATTEMPTS:
            raise_transient_error(is_throttled=True)
        return attempt

    assert session.call_with_retries(throttle_first_attempts) == MAX_THROTTLED_ATTEMPTS + 1


@pytest.mark.parametrize(
    ("retry_after", "expected_sleeps", "exit_code"), [("7", [7], 0), ("3600", [], 1)]
)
def test_503_retry_after_is_honored_up_to_the_maximum(
    project, service, clock, retry_after, expected_sleeps, exit_code
):
    service.inject_fault(
        "GET", "evalSets", build_problem_response(503, headers={"Retry-After": retry_after})
    )
    project.write_manifest(SMALL_SUITE)

    project.run_cli("plan", expected_code=exit_code)
    assert clock.sleeps == expected_sleeps


@pytest.mark.parametrize(("status", "case_count"), [(429, 5), (503, 1)])
def test_excessive_retry_after_stops_the_apply(project, service, status, case_count):
    service.inject_fault(
        "POST", "evaluations", build_problem_response(status, headers={"Retry-After": "3600"})
    )
    project.write_manifest(build_suite(case_count))

    error = project.run_cli("apply", "--yes", "--parallelism", "1", expected_code=1).stderr
    assert "stopped early" in error and "a pause of 3,600 s" in error
    assert len(service.list_requests("POST", "evaluations")) == 1
    assert service.requests[-1].method == "POST"


def test_delete_of_missing_object_succeeds(project, service):
    service.add_row("evalSets", name="Old")
    project.record_live_state()
    service.drop_response("DELETE", "evalSets")
    project.write_manifest("evalSets: []")
    project.apply_manifests("--prune", flags=("--max-deletes", "1"))


@pytest.mark.parametrize("method", ["POST", "GET"], ids=["writing", "reading back"])
def test_stop_interrupts_backoff(project, service, method):
    def throttle_and_stop(request, proceed):
        if request.method != method or not service.writes:
            return proceed()
        stop_event.set()
        return build_problem_response(429, headers={"Retry-After": "100"})

    stop_event = threading.Event()
    service.interceptors.append(throttle_and_stop)
    project.write_manifest("evalSets: [{name: S}]")
    with project.enter_environment(), api.connect() as backend:
        result = api.apply(api.plan(api.load(), backend), backend, stop=stop_event)

    assert result.interrupted and not result.ok
    assert len(service.writes) == 1


def test_task_runs_on_existing_workers_if_a_thread_cannot_start(backend, monkeypatch):
    with Session(backend) as session:
        release_event = threading.Event()
        session.submit_task(partial(release_event.wait, 30))
        monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("no memory")))
        task = session.submit_task(lambda: "done")
        release_event.set()
        assert task.result(30) == "done"
