"""`doctor --learn` through the fake `uip`, on a service that differs from every default."""

import shutil

import pytest
import yaml

from doctor_output import list_checks
from fakes.service import TOKEN, Dialect
from fakes.store import PROCESS
from test_learning_dialects import RecordingHttpBackend
from uip_evalsync import api
from uip_evalsync.backends.settings import API_PROFILE_NAME
from uip_evalsync.learning import learn as learning
from uip_evalsync.learning.inference import GUID, InexpressibleError
from workspace import PROCESS_KEY_FLAGS, REPOSITORY

CUSTOM_DIALECT = {
    "prefix": "agentsruntime_/v3/quality",
    "segments": {
        "evaluators": "judges",
        "evalSets": "suites",
        "evaluations": "rows",
        "schedules": "timers",
        "pause": "halt",
        "evalSetRuns": "trials",
        "executeAndEvaluate": "launch",
    },
    "query": {"workloadType": "Agent"},
    "paging": ("$top", "$skip"),
    "items": "page.entries",
    "total": "page.size",
    "constants": {"origin": {"tool": "cli"}, "workloadType": "Agent"},
    "has_nested_schedules": True,
    "evaluator_id_field": "externalId",
}
STAGING_FLAGS = ("--env", "staging")


def run_learn(project, expected_code):
    return project.run_cli(
        "doctor", *PROCESS_KEY_FLAGS, "--learn", "api.yaml", expected_code=expected_code
    )


@pytest.mark.usefixtures("overwrite_edits")
def test_profile_learned_through_uip_makes_the_example_work_over_http(project, service, uip):
    service.dialect, uip.bypasses_fetch = Dialect(**CUSTOM_DIALECT), False
    shutil.copytree(REPOSITORY / "examples/support-agent", project.directory, dirs_exist_ok=True)
    set_id = service.add_row("evalSets", name="Existing")["id"]
    service.add_row("schedules", evalSetId=set_id, cronExpression="0 9 * * *")

    initial_snapshot = service.take_snapshot()
    service.requests.clear()
    project.env |= {"EVALSYNC_BACKEND": "local", "EVALSYNC_API_PROFILE": "api.yaml"}
    output = run_learn(project, expected_code=0).stdout
    assert output.index("will create") < output.index("no scratch object is left")
    assert "set UIPATH_TENANT_ID" in output
    assert service.take_snapshot() == initial_snapshot and service.runs == []
    assert not [write for write in service.writes if "timers" in write.path]
    text = project.read_file("api.yaml")
    assert yaml.safe_load(text)["criteriaKey"] == "externalId"
    assert not GUID.search(text)
    assert not [word for word in (TOKEN, "127.0.0.1", "acme", "Staging", "doctor-") if word in text]

    project.env = uip.http_env
    assert "doctor --learn" in project.run_failing_cli("plan", *STAGING_FLAGS)
    project.env["EVALSYNC_API_PROFILE"] = "api.yaml"
    for kind in ("schedules", "evalSets"):
        service.remove_row(kind, *service.list_rows(kind))
    service.max_page_size = 3
    project.apply_manifests(*STAGING_FLAGS)
    evaluator = service.get_row("evaluators", "Conduct")
    del evaluator["origin"]  # as if created in the browser
    evaluator["evaluatorConfig"]["prompt"] = "Edited-prompt"
    assert "Edited-prompt" in project.run_cli("drift", *STAGING_FLAGS, expected_code=2).stdout
    assert "Edited-prompt" in project.run_cli("pull", *PROCESS_KEY_FLAGS).stdout
    project.replace_text("0 6 * *", "0 7 * *", "support-agent.evalsync.yaml")
    project.apply_manifests(*STAGING_FLAGS)
    project.run_cli("doctor", "--write", *STAGING_FLAGS)
    project.run_cli("run", "--yes", "--target", "evalSet/Tool use", *STAGING_FLAGS)
    assert len(service.runs) == 1


def test_learning_without_recorder_writes_nothing(project, service, uip):
    uip.bypasses_fetch = True
    result = run_learn(project, expected_code=1)

    assert list_checks(result, "FAIL") == ["learning"] and "cannot be recorded" in result.stdout
    assert service.writes == [] and not (project.directory / "api.yaml").exists()


@pytest.fixture
def substituted_backend(project, monkeypatch):
    """Substitute the http backend for a recorded `uip`, which works until the probes start."""
    monkeypatch.setattr(learning, "UipBackend", object)
    monkeypatch.setattr("uip_evalsync.cli.doctor.connect_for_learning", lambda *_: api.connect())


def test_file_that_is_not_a_profile_is_not_replaced(project, service, substituted_backend):
    project.write_manifest("evaluators: []", name="api.yaml")
    assert "is not an API profile" in run_learn(project, expected_code=1).stdout
    assert "evaluators: []" in project.read_file("api.yaml") and service.writes == []


def test_inexpressible_request_keeps_old_profile(project, substituted_backend, monkeypatch):
    def raise_inexpressible(*_):
        raise InexpressibleError("a profile cannot express it", details=["evalSets.list: a cursor"])

    monkeypatch.setattr(learning, "_run_probes", raise_inexpressible)
    project.write_file("api.yaml", "criteriaKey: id")
    assert "evalSets.list: a cursor" in run_learn(project, expected_code=1).stdout
    assert project.read_file("api.yaml") == "criteriaKey: id"


def test_file_that_is_not_yaml_is_not_replaced(project, substituted_backend):
    project.write_file("api.yaml", "notes: [unclosed")
    assert "is not an API profile" in run_learn(project, expected_code=1).stdout
    assert project.read_file("api.yaml") == "notes: [unclosed"


@pytest.fixture
def recording_backend(service, substituted_backend, monkeypatch):
    """Substitute an http backend that records its exchanges, so that the probes work too."""
    backend = RecordingHttpBackend(service)
    backend.unblocked_path = "no path"
    monkeypatch.setattr("uip_evalsync.cli.doctor.connect_for_learning", lambda *_: backend)


def test_rejected_workload_id_falls_back_to_process_key(project, service, recording_backend):
    service.inject_fault("POST", "evaluators", 400)
    result = project.run_cli("doctor", *PROCESS_KEY_FLAGS, "--learn", API_PROFILE_NAME)

    rejected_request, accepted_request, *_ = service.list_requests("POST", "evaluators")
    assert rejected_request.json["workloadId"] != accepted_request.json["workloadId"] == PROCESS
    assert "every command in this repository uses it" in result.stdout
    assert service.take_snapshot() == {}


def test_rejection_of_later_probe_fails_and_cleans_up(project, service, recording_backend):
    service.inject_fault("POST", "evalSets", 400)

    assert list_checks(run_learn(project, expected_code=1), "FAIL") == ["learning"]
    assert service.take_snapshot() == {} and not (project.directory / "api.yaml").exists()
