"""Finding `uip`, and checking the address of its login."""

import pytest

from fakes.store import FOLDER
from uip_evalsync import api
from uip_evalsync.backends.uip.executable import find_launcher, find_length_violation
from uip_evalsync.errors import EvalsyncError, NotFoundError

ONE_SET = "evalSets: [{name: Orders}]"


def test_missing_uip_error_has_install_hint(project, tmp_path):
    project.env["PATH"] = str(tmp_path)
    project.write_manifest(ONE_SET)
    assert "npm install -g @uipath/cli" in project.run_failing_cli("plan", "--backend", "uip")


@pytest.mark.parametrize(
    ("login", "expected_hint"),
    [({"Status": "Not logged in"}, "uip login"), ({"Tenant": "N/A"}, "--tenant")],
)
def test_unusable_login_error_has_hint(project, uip, login, expected_hint):
    project.write_manifest(ONE_SET)
    uip.login |= login
    assert expected_hint in project.run_failing_cli("plan") and len(uip.calls) == 1


@pytest.mark.parametrize(
    ("url", "flags", "part"),
    [
        ("http://127.0.0.1:{other_port}/acme/Staging", (), "host"),
        ("{origin}/other", (), "organization"),
        ("{origin}/acme/Production/orchestrator_/", (), "tenant"),
        ("{origin}/acme/Staging", ("--tenant", "Production"), "tenant"),
    ],
)
def test_url_that_differs_from_login_is_refused(project, service, uip, url, flags, part):
    project.env["UIPATH_URL"] = url.format(
        origin=service.server.origin, other_port=service.server.server_port + 1
    )
    project.write_manifest(ONE_SET)

    assert f"UIPATH_URL (or --url) names the {part}" in project.run_failing_cli(
        "apply", "--yes", *flags
    )
    assert service.requests == []


def test_host_missing_from_login_comes_from_recorder(project, service, uip):
    uip.bypasses_fetch = False
    del uip.login["BaseUrl"]
    project.write_manifest(ONE_SET)
    assert f"{service.url} (uip)" in project.run_cli("plan", "--out", "plan.json").stdout
    project.run_cli("apply", "--plan", "plan.json")
    other_origin = f"http://127.0.0.1:{service.server.server_port + 1}"
    assert "names the host" in project.run_failing_cli("apply", "--yes", "--url", other_origin)
    uip.bypasses_fetch = True
    assert "whether its host is" in project.run_cli("plan", "--url", service.url).stderr


def test_every_call_passes_tenant_and_only_the_origin(project, service, uip):
    project.env["UIPATH_URL"] = f"{service.server.origin}/ACME/production/orchestrator_/"
    project.write_manifest(ONE_SET)
    uip.bypasses_fetch = True

    assert "/acme/Production (uip)" in project.run_cli("plan", "--tenant", "Production").stdout
    assert {request.path.split("/")[2] for request in service.requests} == {"Production"}
    assert {call.environment["UIPATH_URL"] for call in uip.calls} == {service.server.origin}


def test_unlisted_folder_is_requested_by_path(project, uip):
    uip.unlisted_folders = {"Shared/Support"}
    with project.enter_environment(), api.connect() as backend:
        assert backend.find_process("support-agent", "Shared/Support").folder_key == FOLDER
        with pytest.raises(NotFoundError):
            backend.find_process("support-agent", "--help")
    assert not any("--help" in call.arguments for call in uip.calls)


def test_manifest_for_another_tenant_is_refused(project, uip):
    project.write_manifest(f"tenant: Production\n{ONE_SET}")
    assert "--tenant" in project.run_failing_cli("apply", "--yes")


@pytest.fixture
def npm_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("uip.cmd", "node.exe", "node_modules/@uipath/cli/index.js"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    return tmp_path


@pytest.mark.parametrize(
    "last_line",
    [
        r'title %COMSPEC% & "%_prog%"  "%dp0%\node_modules\@uipath\cli\index.js" %*',
        r'"%~dp0\node.exe"  "%~dp0\node_modules\@uipath\cli\index.js" %*',
    ],
)
def test_windows_shim_is_bypassed(npm_directory, last_line):
    (npm_directory / "uip.cmd").write_text(f'IF EXIST "%dp0%\\node.exe" (\n)\n{last_line}\n')
    script = npm_directory / "node_modules/@uipath/cli/index.js"
    assert find_launcher("win32") == [str(npm_directory / "node.exe"), str(script)]


def test_unknown_windows_shim_is_not_run(npm_directory):
    (npm_directory / "uip.cmd").write_text("@call something-else %*\n")
    with pytest.raises(EvalsyncError, match="will not pass your text through cmd"):
        find_launcher("win32")


def test_windows_length_counts_quoting_and_utf16():
    assert find_length_violation(["uip", "x" * 32_000], "win32") == ""
    assert "32,766" in find_length_violation(["uip", '"' * 17_000], "win32")
    assert "32,766" in find_length_violation(["uip", "\N{PARTY POPPER}" * 17_000], "win32")
