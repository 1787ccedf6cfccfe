"""`doctor` without --write, against a tenant with each kind of misconfiguration."""

import pytest

from doctor_output import list_checks
from fakes.server import Response
from fakes.store import PROCESS
from suites import SMALL_SUITE
from workspace import PROCESS_KEY_FLAGS

PROCESS_NAME_FLAGS = ("--process", "support-agent", "--folder", "Shared/Support")


def test_valid_tenant_passes_without_writes_or_content(project, service):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()
    service.requests.clear()
    result = project.run_cli("doctor")

    passed_checks = list_checks(result, "ok")
    assert passed_checks == [
        "settings",
        "sign-in",
        "evaluators",
        "eval sets",
        "evaluations",
        "schedules",
    ]
    assert service.writes == []
    assert not any(
        word in result.stdout + result.stderr for word in ("Judge", "Orders", "parcel", "order_id")
    )


def test_flags_select_process(project):
    assert f"has the key {PROCESS}" in project.run_cli("doctor", *PROCESS_NAME_FLAGS).stdout


def test_sign_in_is_checked_without_manifest(project):
    result = project.run_cli("doctor", expected_code=1)
    assert list_checks(result, "FAIL") == ["manifests"]
    assert "ok    sign-in" in result.stdout and "--process" in result.stdout


def test_invalid_manifest_is_not_quoted(project):
    project.write_manifest("evaluators: [{name: x, evaluatorTypeId: y, confidential-key: 1}]")
    result = project.run_cli("doctor", expected_code=1)
    assert (
        "evalsync validate" in result.stdout and "confidential" not in result.stdout + result.stderr
    )


@pytest.mark.parametrize(
    ("variables", "expected_check", "expected_fix"),
    [
        ({"UIPATH_URL": ""}, "settings", "ORGANIZATION/TENANT"),
        ({"EVALSYNC_API_PROFILE": "missing.yaml"}, "settings", "missing.yaml"),
        ({"UIPATH_ACCESS_TOKEN": ""}, "sign-in", "UIPATH_CLIENT_ID"),
        ({"UIPATH_ACCESS_TOKEN": "an-expired-token"}, "sign-in", "a fresh one"),
    ],
)
def test_invalid_setting_is_one_failure_with_fix(project, variables, expected_check, expected_fix):
    project.env |= variables
    result = project.run_cli("doctor", *PROCESS_KEY_FLAGS, expected_code=1)
    assert list_checks(result, "FAIL") == [expected_check]
    assert expected_fix in result.stdout and "an-expired-token" not in result.stdout


@pytest.mark.parametrize(
    ("path", "response", "expected_checks", "expected_fix"),
    [
        ("/acme/", 404, ["sign-in"], "the organization and the tenant"),
        ("/acme/", Response(403, b"<html>"), ["sign-in"], "firewall"),
        ("Releases", 403, ["process"], "role"),
        ("agentsruntime_", 401, ["evaluators"], "a fresh one"),
        ("schedules", 424, ["schedules"], "folder"),
        ("evaluations", Response(200, {"data": []}), ["evaluations"], "envelope:"),
        ("evaluators", Response(200, {"value": [{"id": "1"}], "count": 1}), ["evaluators"], "name"),
        ("agentsruntime_", 404, ["evaluators", "eval sets", "schedules"], "doctor --learn"),
    ],
)
def test_error_response_fails_its_check(
    project, service, path, response, expected_checks, expected_fix
):
    service.add_row("evalSets", name="Orders")
    service.inject_fault("GET", path, response, times=99)
    result = project.run_cli("doctor", "--write", *PROCESS_NAME_FLAGS, expected_code=1)

    assert list_checks(result, "FAIL") == expected_checks
    assert result.stdout.count("fix: as above") == len(expected_checks) - 1
    assert expected_fix in result.stdout and "`evalsync doctor`" not in result.stdout
    assert service.writes == []


def test_evaluations_only_token_suffices_with_keys(project, service):
    service.inject_fault("GET", "Releases", 401, times=99)
    assert "not to find a process by name" in project.run_cli("doctor", *PROCESS_KEY_FLAGS).stdout


def test_manifest_for_another_tenant_causes_no_write(project, service):
    project.write_manifest("tenant: Production")
    assert list_checks(project.run_cli("doctor", "--write", expected_code=1), "FAIL") == ["process"]
    assert service.writes == []


def test_signed_out_uip_fails_sign_in(project, uip):
    uip.login["Status"] = "Not logged in"
    result = project.run_cli("doctor", *PROCESS_KEY_FLAGS, expected_code=1)
    assert list_checks(result, "FAIL") == ["sign-in"] and "fix: run `uip login`" in result.stdout


def test_missing_env_error_lists_environments(project):
    project.write_manifest("environments: {staging: {}, production: {}}")
    result = project.run_cli("doctor", expected_code=1)
    assert list_checks(result, "FAIL") == ["manifests"]
    assert "--env: 'staging', 'production'" in result.stdout and "validate" not in result.stdout
