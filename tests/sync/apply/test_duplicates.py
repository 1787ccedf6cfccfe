"""Concurrent applies that create the same objects."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from fakes.service import TOKEN
from suites import SMALL_SUITE, build_suite
from uip_evalsync import api

KINDS = ("evaluators", "evalSets", "evaluations", "schedules")
SCHEDULED_SUITE = SMALL_SUITE + "    schedule: {cron: 0 9 * * *}\n"
DAILY_SCHEDULE = {"cron": "0 9 * * *"}


def count_rows(service):
    return [len(service.list_rows(kind)) for kind in KINDS]


def apply_plan_twice(project, on_first_apply=lambda: None):
    """Apply one plan of `project` twice, as concurrent runs do. Return the second result."""
    with project.enter_environment(), api.connect() as backend:
        plan = api.plan(api.load(), backend)
        assert api.apply(plan, backend, recheck=False).ok
        on_first_apply()
        return api.apply(plan, backend, recheck=False)


def call_after_create(service, kind, callback):
    """Call `callback` with each new row of `kind`, before the client gets the response."""

    def intercept_request(request, proceed):
        response = proceed()
        if request.method == "POST" and request.path.endswith(kind):
            callback(service.list_rows(kind)[-1])
        return response

    service.interceptors.append(intercept_request)


@pytest.mark.parametrize("set_exists", [False, True])
def test_later_apply_removes_its_copies_of_every_kind(project, service, set_exists):
    if set_exists:
        service.add_row("evalSets", name="Orders", batchSize=5)
    # Without evaluatorRefs, so that the two applies have no update in common.
    project.write_manifest(SCHEDULED_SUITE.replace("    evaluatorRefs: [Same, Judge]\n", ""))
    first_ids = set()

    result = apply_plan_twice(project, lambda: first_ids.update(service.take_snapshot()))
    assert result.ok and "removed its own, later copy" in result.warnings[0]
    assert service.take_snapshot().keys() == first_ids and count_rows(service) == [2, 1, 2, 1]
    assert {outcome.id for outcome in result.outcomes} <= {*first_ids, None}
    assert project.list_changes() == []


@pytest.mark.parametrize("first_run_kinds", [KINDS[:1], KINDS[1:2]])
def test_interleaved_applies_converge(project, service, first_run_kinds):
    """One run owns the older evaluators, and the other the older set that refers to its own."""
    barrier = threading.Barrier(2, timeout=30)

    def interleave_creates(request, proceed):
        if request.method != "POST":
            return proceed()
        is_first_run = request.headers["Authorization"].endswith(TOKEN)
        is_earlier = is_first_run == (request.path.rpartition("/")[2] in first_run_kinds)
        response = proceed() if is_earlier else None
        barrier.wait()
        response = response or proceed()
        barrier.wait()
        return response

    project.write_manifest(SCHEDULED_SUITE)
    service.tokens.add("token-of-second-run")
    service.interceptors.append(interleave_creates)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        runs = []
        for token in ("token-of-second-run", TOKEN):
            project.env["UIPATH_ACCESS_TOKEN"] = token
            stack.enter_context(project.enter_environment())
            backend = stack.enter_context(api.connect())
            runs.append((api.plan(api.load(), backend), backend))
        tasks = [pool.submit(api.apply, *run, recheck=False, parallelism=1) for run in runs]
        assert all(task.result().warnings for task in tasks)

    assert count_rows(service) == [2, 1, 2, 1]
    assert project.list_changes() == []


def test_schedule_declared_twice_keeps_two_copies(project, service):
    service.add_row("evalSets", name="S")
    schedules = [DAILY_SCHEDULE, DAILY_SCHEDULE, {"cron": "0 7 * * *", "paused": True}]
    project.write_manifest({"evalSets": [{"name": "S", "schedule": schedules}]})

    assert apply_plan_twice(project).ok
    assert len(service.list_rows("schedules")) == 3 and project.list_changes() == []


def test_retried_create_that_took_effect_is_deduplicated(project, service):
    service.inject_fault("POST", "evaluations", 429, takes_effect=True)
    project.write_manifest(build_suite(1))

    assert "was created twice" in project.apply_manifests().stderr
    assert service.list_names("evaluations") == ["case 0"]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("evaluations", {"notes": "Reviewed"}), ("schedules", {"status": "paused"})],
)
def test_edited_copy_is_kept_with_its_set(project, service, kind, fields):
    def edit_new_rows():
        call_after_create(service, kind, lambda row: service.edit_row(row, **fields))

    project.write_manifest(SCHEDULED_SUITE)

    result = apply_plan_twice(project, edit_new_rows)
    assert any("eval set 'Orders' now has a duplicate" in text for text in result.problems)
    assert count_rows(service) == [2, 2, 4, 2]


def test_copy_of_set_is_kept_if_another_client_added_to_it(project, service):
    def add_case(eval_set):
        service.add_row("evaluations", evalSetId=eval_set["id"], name="Added")

    project.write_manifest("evalSets: [{name: S}]")

    assert not apply_plan_twice(
        project, lambda: call_after_create(service, "evalSets", add_case)
    ).ok
    assert count_rows(service) == [0, 2, 1, 0]


def test_duplicate_created_by_another_client_is_reported_by_id(project, service):
    call_after_create(service, "evaluations", lambda row: service.add_row("evaluations", **row))
    project.write_manifest(build_suite(1))

    error = project.run_cli("apply", "--yes", expected_code=1).stderr
    duplicate_id = service.list_rows("evaluations")[1]["id"]
    assert (
        f"'case 0' in 'Orders' now has a duplicate, with the id {duplicate_id}: delete that"
        in error
    )
    assert "--prune" not in error


@pytest.mark.usefixtures("overwrite_edits")
def test_apply_fails_if_the_original_differs_or_is_incomplete(project, service):
    def edit_originals():
        service.remove_row("evaluations", service.get_row("evaluations", "case 0"))
        service.edit_row(service.get_row("evaluations", "case 1"), inputs={"edited": True})

    project.write_manifest(build_suite(2))

    problems = "\n".join(apply_plan_twice(project, edit_originals).problems)
    assert "'case 0' in 'Orders' was in a duplicate set, and the older set lacks it" in problems
    assert "'case 1' in 'Orders': the service stored something else in inputs" in problems
    assert count_rows(service) == [1, 1, 1, 0]
    project.apply_manifests()
