"""With the recorder, the uip backend reads every field, in any dialect of the service."""

import json
import threading

import pytest

from fakes.service import Dialect
from fakes.store import FOLDER, PROCESS
from fakes.uip import build_success
from suites import build_suite
from uip_evalsync import api
from uip_evalsync.backends.base import Collection
from uip_evalsync.backends.uip.recorder import Exchange, RequestBlockedError
from uip_evalsync.backends.uip.rows import EvalOutput, RecordingMismatchError
from uip_evalsync.errors import ServiceError, TransientError
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Process
from workspace import PROCESS_KEY_FLAGS

SETS = Collection(PROCESS, Kind.EVAL_SET)
UNSAFE_INTEGER = 9007199254740993
ROW_A, ROW_B, ROW_C = (
    {"id": key, "name": key, "inputs": {"id": "b", "name": "the user's"}} for key in "abc"
)


@pytest.fixture
def uip(uip):
    uip.bypasses_fetch = False
    return uip


@pytest.fixture
def backend(project, uip):
    with project.enter_environment(), api.connect() as connected_backend:
        yield connected_backend


def build_output(responses):
    texts = [body if type(body) is str else json.dumps(body) for body in responses]
    exchanges = [
        Exchange("x", "GET", f"/list?page={number}", "", 200, text, "", False)
        for number, text in enumerate(texts)
    ]
    return EvalOutput("x", None, exchanges)


def get_page(responses, ids, offset=0, limit=100):
    printed_rows = [{"id": key, "name": key, "inputs": {"Id": "b"}} for key in ids]
    return build_output(responses).get_page(printed_rows, offset, limit)


@pytest.mark.parametrize(
    "responses",
    [
        [[ROW_A, ROW_B]],
        [{"id": "request", "result": {"data": {"rows": [ROW_B, ROW_A]}}}],
        [
            {
                "links": [{"id": "a"}, {"id": "b"}],
                "data": {"edges": [{"node": ROW_A}, {"node": ROW_B}]},
            }
        ],
        [{"value": [ROW_A]}, {"value": [ROW_B]}],
        [{"a": ROW_A, "b": ROW_B}],
        [{"value": [ROW_A, ROW_B], "audit": {"before": [ROW_A | {"inputs": {"old": 1}}]}}],
        [{"set": {"id": "s", "inputs": ROW_A | {"mine": 1}}, "data": {"rows": [ROW_A, ROW_B]}}],
    ],
)
def test_rows_are_found_in_any_envelope(responses):
    assert get_page(responses, "aB") == [ROW_A, ROW_B]


def test_uip_may_print_a_slice_of_an_unpaged_response():
    assert get_page([[ROW_A, ROW_B, ROW_C]], "b", offset=1, limit=1) == [ROW_B]
    assert get_page([[ROW_A, ROW_B, ROW_C]], "c", offset=2, limit=2) == [ROW_C]
    assert get_page([[ROW_A, ROW_B, ROW_C]], "", offset=4) == []
    assert get_page([[ROW_A, ROW_B]], "a", offset=7, limit=1) == [ROW_A]
    assert get_page([{"value": [], "warnings": [{"id": "w"}]}], "") == []


@pytest.mark.parametrize(
    ("response", "ids"),
    [
        ([ROW_A], "ab"),
        ([ROW_A, ROW_B], "a"),
        ({"value": [ROW_A]}, ""),
        ([{"id": "a", "name": "a", "input": {}}], "a"),
        (json.dumps([ROW_A, ROW_B])[:-5], "a"),
        ("<html>Sign in</html>", ""),
        pytest.param("[" * 100_000, "", id="nested"),
    ],
)
def test_mismatch_between_recording_and_output_is_an_error(response, ids):
    with pytest.raises(RecordingMismatchError):
        get_page([response], ids)


@pytest.mark.parametrize("total", [{"count": 3}, {"page": {"total_count": 3}}, {"@odata.count": 3}])
def test_unpaged_list_is_complete_or_an_error(total):
    assert build_output([{"value": [ROW_A | {"count": 9}], "count": 1, "totalMs": 9}]).get_list(
        [ROW_A]
    )
    with pytest.raises(ServiceError, match="only 2 of 3"):
        build_output([{"value": [ROW_A, ROW_B], **total}]).get_list([ROW_A, ROW_B])


def test_schedules_beyond_first_page_are_an_error(backend, service):
    for _ in range(2):
        service.add_row("schedules", evalSetId=service.add_row("evalSets", name="S")["id"])
    service.max_page_size = 1
    with pytest.raises(ServiceError, match=r"(?s)only 1 of 2.*--backend http"):
        backend.fetch_page(SETS._replace(kind=Kind.SCHEDULE), 0, 100)


def test_drift_and_pull_read_every_field_of_custom_dialect(project, service, synced_project, uip):
    service.dialect = Dialect(
        prefix="agentsruntime_/v9",
        segments={"evalSets": "suites", "evaluations": "points"},
        query={"kind": "Agents"},
        paging=None,
        items="result.rows",
    )
    uip.recases_keys = True
    service.get_row("evaluators", "Judge")["evaluatorConfig"] |= {"top_k": UNSAFE_INTEGER}
    drift = json.loads(project.run_cli("drift", "--format", "json", expected_code=2).stdout)
    [change] = drift["changes"]
    assert change["before"]["evaluatorConfig"]["top_k"] == UNSAFE_INTEGER
    project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", "pulled.yaml")
    project.run_cli("validate", "pulled.yaml")
    assert f"top_k: {UNSAFE_INTEGER}" in project.read_file("pulled.yaml")


def test_first_call_is_serial_and_later_calls_are_concurrent(backend, uip):
    barrier = threading.Barrier(2, timeout=20)
    recorder_states = []

    def synchronize_calls(call):
        recorder_states.append(backend.can_read_all_fields)
        if backend.can_read_all_fields:
            barrier.wait()

    uip.on_start = synchronize_calls
    readers = [threading.Thread(target=backend.fetch_page, args=(SETS, 0, 9)) for _ in range(3)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert recorder_states == [False, True, True] and not barrier.broken


def test_untrusted_or_inexact_call_fails(backend, service, uip):
    stored_row = service.add_row("evalSets", name="Orders", unknown={"n": UNSAFE_INTEGER})
    with (
        pytest.raises(ServiceError, match="cannot block writes"),
        backend.capture_exchanges(should_block_writes=True),
    ):
        pass
    row = backend.get_object(SETS, stored_row["id"])
    assert row == stored_row

    with pytest.raises(ServiceError, match="would round"):
        backend.update_object(SETS, row, {"name": "New"})
    with (
        backend.capture_exchanges(should_block_writes=True) as exchanges,
        pytest.raises(RequestBlockedError),
    ):
        backend.delete_object(SETS, stored_row["id"])
    assert [(exchange.method, exchange.is_blocked) for exchange in exchanges] == [("DELETE", True)]
    assert service.writes == []

    uip.override_output("eval eval-set list", build_success([]), takes_effect=True)
    with pytest.raises(RecordingMismatchError, match="printed 0 of 1"):
        backend.fetch_page(SETS, 0, 100)
    uip.bypasses_fetch = True
    with pytest.raises(TransientError, match="no request of"):
        backend.fetch_page(SETS, 0, 100)


def test_run_that_would_ignore_criteria_is_not_started(backend, service, uip):
    judge = service.add_row("evaluators", name="Judge", evaluatorTypeId="own")
    eval_set = service.add_row("evalSets", name="Orders", evaluatorRefs=[judge["externalId"]])
    case = service.add_row("evaluations", evalSetId=eval_set["id"], name="Late")
    process = Process("", "", PROCESS, FOLDER)
    backend.get_object(SETS, eval_set["id"])

    def check_run_with_key(key):
        case["evaluationCriterias"] = {judge[key]: {"expectedOutput": 1}}
        backend.check_run(process, eval_set, [case])

    with pytest.raises(ServiceError, match=r"(?s)'Late'.*nothing was run.*doctor --learn"):
        check_run_with_key("externalId")
    case["evaluationCriterias"] = None
    with pytest.raises(ServiceError, match="omits the criteria of 1 evaluation"):
        backend.check_run(process, eval_set, [{"evaluationCriterias": {"a": None}}])
    check_run_with_key("id")
    assert service.runs == []

    service.statuses = [None]
    service.score = lambda case, evaluator: None
    run_id = backend.start_run(process, eval_set, [judge], [case])
    assert [run.id for run in service.runs] == [run_id]
    assert backend.get_run_state(process, run_id)["status"] == "failed"
    [row] = backend.list_run_results(process, run_id)
    assert row["evalSnapshot"]["name"] == "Late"

    case["evaluationCriterias"] = {judge["externalId"]: None}
    with pytest.raises(ServiceError, match="it has started") as error_info:
        backend.start_run(process, eval_set, [judge], [case])
    assert service.runs[-1].id in error_info.value.message
    service.broken_references.clear()


def test_clean_plan_takes_three_rounds_of_calls(project, service, request):
    project.write_manifest(build_suite(40))
    project.run_cli("apply", "--yes")
    service.requests.clear()
    project.run_cli("plan", "--parallelism", 1)
    assert service.requests[0].path.endswith("evalSets")

    uip = request.getfixturevalue("uip")
    # After the login and the first list, each call blocks until all the others have started.
    barrier = threading.Barrier(6, timeout=20)

    def synchronize_calls(call):
        if len(uip.calls) > 2:
            barrier.wait()

    uip.on_start = synchronize_calls
    assert project.list_changes() == []
    assert len(uip.calls) == 2 + barrier.parties and not barrier.broken
