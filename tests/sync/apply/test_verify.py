"""Verification against a service that accepts one value and stores another."""

from copy import deepcopy

import pytest

from fakes.server import Response
from fakes.store import OTHER_PROCESS
from suites import SMALL_SUITE, build_suite
from uip_evalsync.sync.apply import verify
from workspace import build_header_by_key

APPLY_ARGUMENTS = ("apply", "--yes")


def test_verify_names_fields_stored_differently(project, service):
    service.on_save = lambda kind, body: body | {"expectedOutput": None, "inputs": {"order_id": 17}}
    project.write_manifest(SMALL_SUITE)

    error = project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stderr
    assert "'Late parcel' in 'Orders': the service stored something else in expectedOutput" in error
    assert "stored something else in inputs, expectedOutput" in error


@pytest.mark.usefixtures("overwrite_edits")
def test_verify_detects_loss_of_unmanaged_field(project, service):
    service.add_row("evalSets", name="S", batchSize=5)
    service.on_save = lambda kind, body: body | {"batchSize": None}
    project.write_manifest("evalSets: [{name: S, description: New}]")
    assert (
        "stored something else in batchSize"
        in project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stderr
    )


@pytest.mark.usefixtures("overwrite_edits")
def test_verify_detects_writes_without_effect(project, service):
    service.add_row("evalSets", name="Old")
    service.inject_fault("DELETE", "evalSets", 404)
    service.inject_fault("POST", "evalSets", Response(201, {"id": "never-stored"}))
    project.write_manifest("evalSets: [{name: New}]")

    error = project.run_cli(
        *APPLY_ARGUMENTS, "--prune", "--max-deletes", "1", expected_code=1
    ).stderr
    assert "'Old' is still there" in error and "'New' was written, but is not there" in error


def test_apply_fails_if_verification_read_fails(project, service):
    service.inject_fault("GET", "evaluations", 400)
    project.write_manifest(build_suite(1))
    assert "could not be read back" in project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stderr


@pytest.mark.usefixtures("overwrite_edits")
def test_verify_detects_schedule_of_deleted_set(project, service):
    old_set = service.add_row("evalSets", name="Old")
    service.add_row("schedules", evalSetId=old_set["id"], cronExpression="0 9 * * *")
    service.inject_fault("DELETE", "schedules", 404)
    project.write_manifest("evalSets: []")

    error = project.run_cli(
        *APPLY_ARGUMENTS, "--prune", "--max-deletes", "2", expected_code=1
    ).stderr
    assert "schedule in 'Old' is still there after its delete" in error
    assert service.broken_references.pop() == "Old was deleted while in use"


def test_verify_covers_every_process_after_a_failure(project, service):
    service.on_save = lambda kind, body: body | {"batchSize": 1}
    service.inject_fault("POST", "evalSets", 400, body_substring="Refused")
    project.write_manifest("evalSets: [{name: Refused}, {name: Valid}]", name="a.evalsync.yaml")
    manifest_body = "evalSets: [{name: Altered, batchSize: 5}]"
    project.write_manifest(
        manifest_body, header=build_header_by_key(OTHER_PROCESS), name="b.evalsync.yaml"
    )

    assert (
        "stored something else in batchSize"
        in project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stderr
    )


@pytest.mark.usefixtures("overwrite_edits")
def test_verify_accepts_reference_to_evaluator_whose_rename_failed(project, service):
    service.add_row("evaluators", name="Old", evaluatorTypeId="custom")
    service.inject_fault("PUT", "evaluators", 400)
    project.write_manifest("""
        evaluators: [{name: New, renamedFrom: Old, evaluatorTypeId: custom}]
        evalSets: [{name: S, evaluatorRefs: [New]}]
    """)

    result = project.run_cli(*APPLY_ARGUMENTS, expected_code=1)
    assert "1 done, 1 failed" in result.stdout and "stored something else" not in result.stderr


def delay_lists(service, clock, seconds):
    """Make the lists of `service` omit each write until it is `seconds` old."""
    history = []

    def serve_stale_lists(request, proceed):
        with service.lock:
            if request.method != "GET":
                history.append((clock.get_time(), deepcopy(service._tables)))
            stale_snapshots = [
                tables for written_at, tables in history if written_at + seconds > clock.get_time()
            ]
            if "offset" not in request.query or not stale_snapshots:
                return proceed()
            current_tables, service._tables = service._tables, stale_snapshots[0]
            response = proceed()
            service._tables = current_tables
            return response

    service.interceptors.append(serve_stale_lists)


def test_verify_waits_ten_seconds_for_creates(project, service, clock):
    service.drop_response("POST", "evaluations")
    delay_lists(service, clock, 10)
    project.write_manifest(build_suite(3))

    project.apply_manifests()
    assert len(service.list_rows("evaluations")) == 3


@pytest.mark.usefixtures("overwrite_edits")
def test_verify_waits_ten_seconds_for_updates_and_deletes(synced_project, service, clock):
    old_set = service.add_row("evalSets", name="Old")
    service.add_row("evaluations", evalSetId=old_set["id"], name="Old case")
    delay_lists(service, clock, 10)
    synced_project.write_manifest(build_suite(1))

    synced_project.apply_manifests("--prune", flags=("--max-deletes", "9"))
    assert (service.list_names("evaluators"), service.list_names("evalSets")) == (
        ["Same"],
        ["Orders"],
    )


def test_verify_fails_after_replication_timeout(project, service, clock):
    delay_lists(service, clock, 11)
    project.write_manifest("evalSets: [{name: S}]")
    assert (
        "was written, but is not there" in project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stderr
    )


def test_successful_verification_does_not_wait(synced_project, clock):
    assert clock.get_time() == 0


def test_name_trimmed_by_service_is_matched(project, service):
    service.on_save = lambda kind, body: body | {"name": body["name"].strip()}
    service.drop_response("POST", "evalSets")
    project.write_manifest('evalSets: [{name: " S "}]')

    project.apply_manifests()
    assert service.list_names("evalSets") == ["S"]


def test_name_padded_by_service_is_matched(project, service):
    service.on_save = lambda kind, body: body | {"name": body["name"].ljust(5)}
    service.drop_response("POST", "evalSets")
    project.write_manifest("evalSets: [{name: S}]")

    project.apply_manifests()
    assert len(service.list_rows("evalSets")) == 1


def test_mismatch_shows_sent_and_stored_values_without_secrets(project, service):
    stored_fields = {"description": "word " * 40 + "end", "inputs": {"password": "their-words"}}
    service.on_save = lambda kind, body: body | stored_fields
    case = {"name": "c", "inputs": {"password": "our-words"}}
    eval_set = {
        "name": "S",
        "description": stored_fields["description"] + "\n",
        "evaluations": [case],
    }
    project.write_manifest({"evalSets": [eval_set]})

    error = project.run_cli(*APPLY_ARGUMENTS, expected_code=1).stderr
    assert 'word end\\n", stored ...' in error and 'word end")' in error
    assert "pull --update" in error and "-words" not in error


@pytest.mark.usefixtures("overwrite_edits")
def test_large_apply_is_verified_in_batches(project, service, monkeypatch):
    monkeypatch.setattr(verify, "BATCH_SIZE", 3)
    old_set = service.add_row("evalSets", name="Old")
    for name in "abc":
        service.add_row("evaluations", evalSetId=old_set["id"], name=name)
    service.on_save = lambda kind, body: body | {"inputs": {}}
    cases = [{"name": name, "inputs": {"n": 1}} for name in "ab"]
    project.write_manifest({"evalSets": [{"name": name, "evaluations": cases} for name in "ABCDE"]})

    error = project.run_cli(
        *APPLY_ARGUMENTS, "--prune", "--max-deletes", "4", expected_code=1
    ).stderr
    assert error.count("stored something else in inputs") == error.count("error:") == 10
