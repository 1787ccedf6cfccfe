"""The contract that every backend implements."""

from uuid import uuid4

import pytest

from fakes.store import FOLDER, PROCESS
from suites import SMALL_SUITE
from uip_evalsync import api
from uip_evalsync.backends.base import Collection
from uip_evalsync.client.session import Session
from uip_evalsync.errors import NotFoundError
from uip_evalsync.kinds import Kind
from uip_evalsync.sync.live.paging import read_collections

EVALUATORS, SETS, SCHEDULES = (
    Collection(PROCESS, kind) for kind in (Kind.EVALUATOR, Kind.EVAL_SET, Kind.SCHEDULE)
)


@pytest.fixture(params=["http", "uip", "local"])
def selected_backend(request, project):
    if request.param == "uip":
        request.getfixturevalue("uip")
    project.env["EVALSYNC_BACKEND"] = request.param


@pytest.fixture
def backend(selected_backend, project):
    with project.enter_environment(), api.connect() as connection:
        yield connection


def list_rows(backend, collection):
    with Session(backend) as session:
        return read_collections(session, [collection])[collection]


def build_body(**fields):
    return {"workloadId": PROCESS, "folderKey": FOLDER, "externalId": str(uuid4()), **fields}


def test_created_fields_are_listed_or_reported_as_unreadable(backend):
    config = {"name": "Judge", "prompt": "Rate it"}
    fields = {"name": "Judge", "description": "d", "evaluatorTypeId": "t", "version": "2"}
    created_row = backend.create_object(EVALUATORS, build_body(**fields, evaluatorConfig=config))

    [row] = list_rows(backend, EVALUATORS)
    assert (row["id"], row["externalId"]) == (created_row["id"], created_row["externalId"])
    assert fields.items() <= row.items()
    unreadable_fields = backend.build_handle(Kind.EVALUATOR, row).unreadable_fields
    assert unreadable_fields == (set() if backend.can_read_all_fields else {"evaluatorConfig"})
    assert row.get("evaluatorConfig") == (None if unreadable_fields else config)


def test_update_keeps_other_fields_and_a_delete_removes_one_object(backend, service):
    service.max_page_size = 2
    eval_set, other_set = (backend.create_object(SETS, build_body(name=name)) for name in "AB")
    cases = Collection(PROCESS, Kind.EVALUATION, eval_set["id"])
    for name in "abc":
        backend.create_object(
            cases, {"name": name, "inputs": {"the_name": name}, "folderKey": FOLDER}
        )
    first_row, second_row, _ = sorted(list_rows(backend, cases), key=lambda row: row["name"])

    backend.update_object(cases, first_row, {"name": "renamed"})
    backend.delete_object(cases, second_row["id"])

    inputs_by_name = {row["name"]: row["inputs"] for row in list_rows(backend, cases)}
    assert inputs_by_name == {"renamed": {"the_name": "a"}, "c": {"the_name": "c"}}
    assert list_rows(backend, cases._replace(set_id=other_set["id"])) == []
    with pytest.raises(NotFoundError):
        backend.update_object(cases, second_row, {"name": "gone"})


def test_process_keys_are_stable(backend):
    process = backend.find_process("support-agent", "Shared/Support")

    assert process.key and process.folder_key
    assert backend.find_process("support-agent", "Shared/Support") == process


def test_schedule_is_created_paused_changed_resumed_and_deleted(project, backend):
    for schedule, expected_schedules in [
        ("{cron: 0 9 * * *, paused: true}", [("0 9 * * *", "paused")]),
        ("{cron: 0 6 * * MON}", [("0 6 * * MON", "paused")]),
        ("{cron: 0 6 * * MON, paused: false}", [("0 6 * * MON", "active")]),
        ("false", []),
    ]:
        project.write_manifest(f"evalSets: [{{name: Nightly, schedule: {schedule}}}]")
        project.run_cli("apply", "--yes", "--max-deletes", 1)
        rows = list_rows(backend, SCHEDULES)
        assert [(row["cronExpression"], row["status"]) for row in rows] == expected_schedules
    assert project.list_changes() == []


def test_apply_converges_except_for_unreadable_fields(project, backend):
    project.write_manifest(SMALL_SUITE)
    project.run_cli("apply", "--yes")

    unverified_changes = ["unverified evaluation Late parcel", "unverified evaluator Judge"]
    assert project.list_changes() == ([] if backend.can_read_all_fields else unverified_changes)
