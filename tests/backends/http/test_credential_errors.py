"""Credentials that are refused before any request."""

from fakes.service import CLIENT_SECRET, TOKEN
from suites import SMALL_SUITE


def test_token_with_line_break_is_refused(project, service):
    project.write_manifest(SMALL_SUITE)
    project.env["UIPATH_ACCESS_TOKEN"] = f"{TOKEN}\nsecond line"

    assert "copy the token again" in project.run_failing_cli("plan")
    assert service.requests == []


def test_secret_without_client_id_names_the_missing_variable(project, service):
    project.write_manifest(SMALL_SUITE)
    project.sign_in_as_app(CLIENT_SECRET)
    del project.env["UIPATH_CLIENT_ID"]

    assert "UIPATH_CLIENT_ID" in project.run_failing_cli("plan", "--backend=http").splitlines()[0]
    assert service.requests == []
