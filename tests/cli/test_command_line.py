"""The behavior of all commands: exit codes, output streams, help, progress and --verbose."""

import json
import os
import re

import pytest

from suites import SMALL_SUITE
from uip_evalsync import __version__
from uip_evalsync.cli import COMMANDS, progress


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [(["validate"], 0), (["plan"], 0), (["plan", "--detailed-exitcode"], 2), (["drift"], 2)],
)
def test_read_only_commands_exit_2_only_on_request_and_write_nothing(
    project, service, command, exit_code
):
    project.write_manifest(SMALL_SUITE)
    project.run_cli(*command, expected_code=exit_code)

    assert service.writes == []
    assert [path.name for path in project.directory.iterdir()] == ["suite.evalsync.yaml"]


def test_no_differences_exit_0(synced_project):
    assert "No changes" in synced_project.run_cli("plan", "--detailed-exitcode").stdout
    synced_project.run_cli("drift")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "Usage:"),
        (["paln"], "paln"),
        (["plan", "--detailed-exitcode", "--prun"], "--prune"),
        (["plan", "--format", "xml"], "xml"),
        (["plan", "--parallelism", "0"], "--parallelism"),
        (["plan", "--var", "judge"], "NAME=VALUE"),
        (["plan", "--var", "judge=x"], "no manifest has a variable"),
        (["drift", "--yes"], "--yes"),
        (["drift", "--api-profile", ""], "the path is empty"),
        (["apply"], "--yes"),
    ],
)
def test_usage_error_exits_1_and_prints_to_stderr(project, service, arguments, expected):
    project.write_manifest(SMALL_SUITE)
    result = project.run_cli(*arguments, expected_code=1)

    assert expected in result.stderr
    assert (result.stdout, service.requests) == ("", [])


def test_ctrl_c_at_prompt_exits_130(project, service):
    def raise_interrupt():
        raise KeyboardInterrupt

    project.write_manifest(SMALL_SUITE)
    project.run_cli("apply", terminal_input=raise_interrupt, expected_code=130)

    assert service.writes == []


def test_version_option_prints_version(project):
    assert __version__ in project.run_cli("--version").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_examples(project, command):
    assert f"  evalsync {command}" in project.run_cli(command, "-h").stdout.partition("Example")[2]


def test_shell_completion_lists_choices(project):
    project.env |= {
        "_EVALSYNC_COMPLETE": "bash_complete",
        "COMP_WORDS": "evalsync plan --backend l",
        "COMP_CWORD": "3",
    }

    assert project.start_cli().communicate() == ("plain,local\n", "")


def test_verbose_logs_each_request_to_stderr(project, service):
    project.write_manifest(SMALL_SUITE)
    result = project.run_cli("apply", "--yes", "--verbose", "--format", "json")

    logged_methods = re.findall(r"^(GET|POST) \S+ -> 20[01] ", result.stderr, re.MULTILINE)
    assert sorted(logged_methods) == sorted(request.method for request in service.requests)
    assert json.loads(result.stdout)["summary"]["create"] == 5


def test_short_run_shows_no_progress(synced_project, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_DELAY_SECONDS", 3600)

    assert synced_project.run_cli("plan").stderr == ""


def test_progress_lines_are_throttled_without_terminal(synced_project, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 3600)

    assert re.fullmatch(
        r"Reading: 1 of \d\n(Reading: (\d) of \2\n)", synced_project.run_cli("plan").stderr
    )


@pytest.fixture
def terminal_project(project, monkeypatch):
    monkeypatch.setattr(progress, "BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "FIRST_LINE_DELAY_SECONDS", 0)
    project.env["TERM"] = "xterm"
    project.write_manifest(SMALL_SUITE)
    return project


def test_progress_bar_is_drawn_and_cleared_on_terminal(terminal_project):
    result = terminal_project.run_cli("apply", "--yes", terminal_input="unused")

    assert re.search(r"\rApplying +\d+% \|.*\| \d/5", result.stderr)
    assert re.search(r"\r +\r+$", result.stderr)
    assert "\r" not in result.stdout


@pytest.mark.parametrize(("flags", "terminal"), [(["--verbose"], "xterm"), ([], "dumb")])
def test_progress_uses_lines_if_verbose_or_dumb_terminal(terminal_project, flags, terminal):
    terminal_project.env["TERM"] = terminal
    result = terminal_project.run_cli("plan", *flags, terminal_input="unused")

    assert "Reading: 1 of" in result.stderr
    assert "\r" not in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="preexec_fn is POSIX-only")
@pytest.mark.parametrize("descriptor", [1, 2])
def test_closed_stream_does_not_change_exit_code(project, descriptor):
    project.write_manifest(SMALL_SUITE)
    arguments = ("plan", "--detailed-exitcode", "--out", "plan.json")
    process = project.start_cli(*arguments, preexec_fn=lambda: os.close(descriptor))
    process.communicate()

    assert process.returncode == 2
    assert json.loads(project.read_file("plan.json"))["summary"]["create"] == 5
