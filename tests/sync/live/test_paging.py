"""A plan fetches every page of the collections that it needs, and rejects inconsistent lists."""

import threading
from random import Random

import pytest

from fakes.server import Response
from fakes.service import build_problem_response
from fakes.store import FOLDER
from suites import SMALL_SUITE, build_case, build_suite
from uip_evalsync.client import session
from uip_evalsync.client.clock import Clock
from uip_evalsync.sync.live import paging
from uip_evalsync.sync.plan.ownership.fingerprints import hash_name
from uip_evalsync.sync.plan.ownership.store import RecordStore
from workspace import PROCESS_KEY_FLAGS

ENVELOPES = {
    "counted": lambda rows, total: {"value": rows, "count": total},
    "uncounted": lambda rows, total: {"value": rows},
    "bare": lambda rows, total: rows,
}
ROW = {"id": "one", "name": "case 0"}


def add_synced_cases(project, service, case_count):
    """Declare `case_count` evaluations, and add them to the service without a request."""
    project.write_manifest(build_suite(case_count, prune=True))
    fields = {"evaluatorTypeId": "uipath-exact-match", "evaluatorConfig": {"name": "Same"}}
    evaluator = service.add_row("evaluators", name="Same", description="Same", **fields)
    set_id = service.add_row("evalSets", name="Orders", evaluatorRefs=[evaluator["externalId"]])[
        "id"
    ]
    for index in range(case_count):
        service.add_row("evaluations", evalSetId=set_id, **build_case(f"case {index}"))


def list_fetched_collections(service):
    """Return the collection of each request, except the one that verifies totals."""
    assert service.writes == []
    pages = [request for request in service.requests if request.query["limit"] != "1"]
    assert len(service.requests) - len(pages) <= 1
    return sorted(request.path.rpartition("/")[2] for request in pages)


def intercept_pages(service, transform):
    """Pass each page of evaluations from `service`, with its offset, through `transform`."""

    def intercept_request(request, proceed):
        response = proceed()
        if request.path.endswith("/evaluations"):
            return Response(200, transform(response.body, int(request.query["offset"])))
        return response

    service.interceptors.append(intercept_request)


@pytest.mark.parametrize("envelope", ENVELOPES)
@pytest.mark.parametrize(
    ("case_count", "max_page_size"),
    [(0, 100), (100, 100), (101, 100), (301, 100), (70, 33), (3, 1)],
)
def test_every_page_is_read(project, service, envelope, case_count, max_page_size):
    service.envelope, service.max_page_size = ENVELOPES[envelope], max_page_size
    add_synced_cases(project, service, case_count)

    assert project.list_changes() == []


def test_short_page_does_not_end_list(project, service):
    add_synced_cases(project, service, 250)
    intercept_pages(service, lambda page, offset: page["value"][: 7 if offset == 99 else None])

    assert project.list_changes() == []


def test_ignored_limit_is_tolerated(project, service):
    add_synced_cases(project, service, 150)
    intercept_pages(service, lambda page, offset: service.list_rows("evaluations")[offset:])

    assert project.list_changes() == []


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_ignored_offset_is_an_error(project, service, envelope):
    service.envelope, service.paging = ENVELOPES[envelope], ("limit", "skip")
    add_synced_cases(project, service, 150)

    assert "repeats a page" in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (lambda page, offset: page | {"count": 151}, "gives its total as 151"),
        (lambda page, offset: page | {"count": 120}, "gives its total as 120"),
        (lambda page, offset: page | {"count": 0}, "gives its total as 0"),
        (lambda page, offset: page | {"count": 150 + offset}, "and then as"),
        (lambda page, offset: page | {"value": []}, "gives its total as 150"),
        (lambda page, offset: page | {"value": []} if offset else page, "gives its total as 150"),
    ],
)
def test_wrong_total_is_an_error(project, service, transform, expected_message):
    add_synced_cases(project, service, 150)
    intercept_pages(service, transform)

    assert expected_message in project.run_failing_cli("apply", "--yes")


def test_rows_after_empty_page_are_an_error(project, service):
    add_synced_cases(project, service, 250)
    overrides = {99: {"value": [], "count": 230}}
    intercept_pages(service, lambda page, offset: page | overrides.get(offset, {"count": 230}))

    assert "gives its total as 230" in project.run_failing_cli("apply", "--yes")


def test_overlapping_pages_must_agree(project, service):
    add_synced_cases(project, service, 250)
    extra_rows = {99: [ROW | {"name": "added meanwhile"}]}
    intercept_pages(
        service, lambda page, offset: page | {"value": page["value"] + extra_rows.get(offset, [])}
    )

    assert "changed its order" in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b"<html>Sign in</html>",
        b'{"value": [',
        {},
        {"items": []},
        {"value": None},
        {"value": [], "count": "0"},
        {"value": ["case 0"], "count": 1},
        {"value": [{"name": "case 0"}], "count": 1},
        {"value": [ROW | {"id": ""}], "count": 1},
        {"value": [{"id": "one", "Name": "case 0"}], "count": 1},
        {"value": [ROW | {"evaluationCriterias": "all"}], "count": 1},
    ],
    ids=str,
)
def test_unknown_response_shape_is_an_error(project, service, body):
    add_synced_cases(project, service, 1)
    service.inject_fault("GET", "/evaluations$", Response(200, body), times=99)

    assert "error: " in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize(
    ("path", "status", "skip_count"),
    [("/evaluators$", 404, 0), ("/evalSets$", 403, 0), ("/evaluations$", 404, 0), ("ns$", 500, 1)],
)
def test_failed_read_is_an_error(project, service, path, status, skip_count):
    add_synced_cases(project, service, 101)
    service.inject_fault("GET", path, status, times=99, skip_count=skip_count)

    assert str(status) in project.run_failing_cli("apply", "--yes")


def test_plan_makes_one_request_per_page(project, service):
    add_synced_cases(project, service, 250)
    project.run_cli("plan")

    assert list_fetched_collections(service) == ["evalSets", *["evaluations"] * 3, "evaluators"]


@pytest.mark.parametrize(
    ("body", "child_collections"),
    [
        ("evalSets: [{name: Orders}]", []),
        ("evalSets: []", []),
        ("evaluators: []", []),
        ("evalSets: [{name: New, evaluations: [{name: e}]}]", []),
        ("evalSets: [{name: Orders, evaluations: []}]", ["evaluations"]),
        ("evalSets: [{name: Orders, schedule: false}]", ["schedules"]),
        ("prune: true\nevalSets: [{name: Orders}]", ["evaluations", "schedules"]),
        ("prune: true\nevalSets: []\nexclude: [evalSet/*]", []),
    ],
)
def test_plan_reads_only_required_collections(project, service, body, child_collections):
    add_synced_cases(project, service, 1)
    service.add_row("evalSets", name="Other")
    project.write_manifest(body)
    project.run_cli("plan")

    assert list_fetched_collections(service) == sorted(
        ["evalSets", "evaluators", *child_collections]
    )


def test_prefetched_pages_are_not_requested_again(project, service):
    add_synced_cases(project, service, 250)
    project.run_cli("apply", "--yes")  # writes the apply record, which has the set's id
    service.requests.clear()

    assert project.list_changes() == []
    requests = service.list_requests("GET", "evaluations")
    assert sorted(int(request.query["offset"]) for request in requests) == [0, 99, 198]


def test_recorded_set_is_read_without_waiting_for_the_list_of_sets(synced_project, service):
    def delay_list_of_sets(request, proceed):
        if request.path.endswith("/evaluations"):
            evaluations_request_event.set()
        elif request.path.endswith("/evalSets"):
            wait_results.append(evaluations_request_event.wait(10))
        return proceed()

    evaluations_request_event, wait_results = threading.Event(), []
    service.interceptors.append(delay_list_of_sets)

    assert synced_project.list_changes() == []
    assert wait_results == [True]


@pytest.mark.parametrize("backend_name", ["http", "uip", "local"])
def test_wrong_recorded_set_ids_do_not_change_the_plan(project, request, monkeypatch, backend_name):
    eval_sets = [{"name": name, "evaluations": [build_case(name)]} for name in "ABCD"]
    project.write_manifest({"evalSets": eval_sets, "prune": True})
    project.env["EVALSYNC_BACKEND"] = "local" if backend_name == "local" else "http"
    project.run_cli("apply", "--yes")
    read_set_ids = RecordStore.read_set_ids

    def read_wrong_ids(store):
        set_ids = read_set_ids(store)
        wrong_ids = [list(set_ids.values())[-1], "../../evaluators", "--help\0", FOLDER]
        return dict(zip(set_ids, wrong_ids, strict=True))

    monkeypatch.setattr(RecordStore, "read_set_ids", read_wrong_ids)
    if backend_name == "uip":
        request.getfixturevalue("uip").bypasses_fetch = False
        project.env["EVALSYNC_BACKEND"] = "uip"
    assert project.list_changes() == []


def test_plan_does_not_wait_for_retries_of_an_unused_prefetch(synced_project, service, monkeypatch):
    def refuse_stale_set(request, proceed):
        if FOLDER in request.path:
            stale_request_event.set()
            return build_problem_response(503, headers={"Retry-After": "20"})
        assert stale_request_event.wait(10)
        return proceed()

    stale_request_event = threading.Event()
    service.interceptors.append(refuse_stale_set)
    monkeypatch.setattr(session, "Clock", Clock)  # the fake clock would skip the backoff
    monkeypatch.setattr(RecordStore, "read_set_ids", lambda _: {hash_name("Orders"): FOLDER})

    assert synced_project.list_changes() == []
    assert len(service.list_requests("GET", FOLDER)) == 1


def test_unpaged_list_is_read_completely(project, service):
    service.paging, service.max_page_size = ("ignored", "also ignored"), 1000
    add_synced_cases(project, service, 249)
    project.write_manifest(build_suite(250))
    project.apply_manifests()

    assert len(service.list_rows("evaluations")) == 250


def test_endless_list_is_refused(project, service, monkeypatch):
    def respond_with_full_page(request, _):
        offset = int(request.query["offset"])
        return Response(
            200, [{"id": f"id {index}", "name": "x"} for index in range(offset, offset + 100)]
        )

    monkeypatch.setattr(paging, "MAX_OBJECTS", 500)
    service.interceptors.append(respond_with_full_page)
    project.write_manifest(SMALL_SUITE)
    assert "limit of 500 objects" in project.run_failing_cli("apply", "--yes")


@pytest.mark.parametrize("envelope", ["counted", "bare"])
@pytest.mark.parametrize(("case_count", "max_page_size"), [(101, 100), (21, 20), (50, 20)])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_shifted_list_is_read_again(
    project, service, envelope, case_count, max_page_size, is_replaced
):
    def delete_after_the_first_page(page, offset):
        if first_row := rows and rows.pop():
            service.remove_row("evaluations", first_row)
            if is_replaced:
                service.add_row("evaluations", evalSetId=first_row["evalSetId"], name="new")
        return page

    service.envelope, service.max_page_size = ENVELOPES[envelope], max_page_size
    add_synced_cases(project, service, case_count)
    rows = service.list_rows("evaluations")[:1]
    intercept_pages(service, delete_after_the_first_page)

    expected_deletes = ["delete evaluation new"] if is_replaced else []
    assert project.list_changes("--parallelism", "1") == [
        "create evaluation case 0",
        *expected_deletes,
    ]


@pytest.mark.parametrize("envelope", ["counted", "bare"])
def test_pages_of_random_length_are_assembled(project, service, envelope):
    def truncate_page(rows, total):
        return ENVELOPES[envelope](rows[: rng.choice((1, 1, 2, 3, 50, 99, 100))], total)

    rng = Random(1)
    add_synced_cases(project, service, 300)
    service.envelope = truncate_page
    assert project.list_changes() == []


def use_per_page_total(service, max_page_size):
    service.envelope = lambda rows, total: {"value": rows, "count": len(rows)}
    service.max_page_size = max_page_size


@pytest.mark.parametrize(("case_count", "max_page_size"), [(101, 100), (50, 20), (2, 1)])
@pytest.mark.parametrize("command", [("pull", *PROCESS_KEY_FLAGS), ("apply", "--yes")])
def test_per_page_total_is_detected(project, service, case_count, max_page_size, command):
    add_synced_cases(project, service, case_count)
    use_per_page_total(service, max_page_size)
    assert "counts one page" in project.run_failing_cli(*command)


def test_per_page_total_is_tolerated_for_single_page(project, service):
    add_synced_cases(project, service, 20)
    use_per_page_total(service, 20)
    assert project.run_cli("pull", *PROCESS_KEY_FLAGS).stdout.count("name: case") == 20


def test_per_page_total_is_reported_when_apply_exceeds_page(project, service):
    use_per_page_total(service, 2)
    project.write_manifest(build_suite(3))
    assert "counts one page" in project.run_cli("apply", "--yes", expected_code=1).stderr


def test_clean_plan_verifies_totals_only_when_pruning(project, service):
    add_synced_cases(project, service, 100)
    project.write_manifest(build_suite(100))
    assert project.list_changes() == [] and len(service.requests) == 3

    service.add_row(
        "evaluations", evalSetId=service.get_row("evalSets", "Orders")["id"], name="extra"
    )
    use_per_page_total(service, 100)
    assert "counts one page" in project.run_failing_cli("plan", "--prune")
