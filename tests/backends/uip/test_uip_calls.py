"""Starting `uip`, and parsing its output."""

import json
import os
import signal

import pytest

from fakes.uip import UipOutput, build_failure, build_success
from uip_evalsync.backends.http_errors import RejectedError
from uip_evalsync.backends.uip import runner
from uip_evalsync.backends.uip.output import CompletedCommand, parse_output
from uip_evalsync.backends.uip.recorder import Exchange
from uip_evalsync.errors import (
    AccessDeniedError,
    NotFoundError,
    RunInterruptedError,
    ServiceError,
    SignInError,
    TransientError,
)

SUCCESS_OUTPUT = json.dumps({"Result": "Success", "Data": [{"Result": "inner"}]}, indent=2)
ONE_SET = "evalSets: [{name: Orders}]"


def parse_uip_output(output, *calls):
    """Parse `output`. `calls` are the recorded requests, as (method, status) pairs."""
    exchanges = [
        Exchange("x", method, "/", "", status, "reason", "7", False) for method, status in calls
    ]
    return parse_output(CompletedCommand("x", *output, True, exchanges))


@pytest.mark.parametrize(
    "stdout",
    [
        f"[warn] {{not json\n{{nor this}}\n{SUCCESS_OUTPUT}\nAn update is available\n",
        f'{{"level": "info", "Data": 1}}\n{SUCCESS_OUTPUT}\n{{"level": "done"}}'.replace(
            "\n", "\r\n"
        ),
    ],
)
def test_envelope_is_found_among_log_lines(stdout):
    assert parse_uip_output(UipOutput(0, stdout))["Data"] == [{"Result": "inner"}]


@pytest.mark.parametrize(
    ("output", "error_type", "expected_text"),
    [
        (build_failure(2, "Not logged in"), SignInError, "uip login"),
        (UipOutput(2, "", build_failure(2, "Not logged in").stdout), SignInError, "uip login"),
        (build_failure(2, "HTTP 403: Forbidden"), AccessDeniedError, "role"),
        (build_failure(2, "HTTP 403: <html>no</html>"), ServiceError, "firewall"),
        (build_failure(1, "HTTP 424: Failed Dependency"), AccessDeniedError, "uip login"),
        (build_failure(1, "Unified eval API returned 404: {}"), NotFoundError, "tenant"),
        (build_failure(1, "unexpected failure"), ServiceError, "unexpected failure See --help."),
        (build_failure(0, "a failure that exits with 0"), ServiceError, "exits with 0"),
        (build_failure(3, "unknown command 'eval'"), ServiceError, "uip tools install eval"),
        (build_failure(1, "refused Bearer abc.def-123"), ServiceError, "Bearer [redacted] See"),
        (UipOutput(1, "", "error: unknown command 'eval'"), ServiceError, "1.204"),
        (build_failure(4, "timed out"), TransientError, "later"),
        (
            UipOutput(1, "", "  at main\nTypeError: boom\nNode.js v22"),
            TransientError,
            "TypeError: boom",
        ),
        (UipOutput(0, SUCCESS_OUTPUT[:-9]), TransientError, "no JSON output"),
        (UipOutput(1, SUCCESS_OUTPUT), TransientError, "exit 1"),
    ],
)
def test_failure_maps_to_error_type_and_hint(output, error_type, expected_text):
    with pytest.raises(ServiceError) as error_info:
        parse_uip_output(output)
    assert isinstance(error_info.value, error_type)
    assert isinstance(error_info.value, TransientError) is (error_type is TransientError)
    assert expected_text in str(error_info.value)


@pytest.mark.parametrize(
    ("retry_code", "expected_seconds"),
    [("RetryLater", 0), ("RetryAfter1Second", 1), ("RetryAfter30Seconds", 30)],
)
def test_retry_field_sets_retry_after(retry_code, expected_seconds):
    with pytest.raises(TransientError) as error_info:
        parse_uip_output(build_failure(1, "HTTP 429", retry_code))
    assert (error_info.value.retry_after, error_info.value.is_throttled) == (expected_seconds, True)
    assert error_info.value.is_uncertain


@pytest.mark.parametrize(
    ("calls", "error_type", "attributes"),
    [
        ([("GET", 200), ("PUT", 404)], NotFoundError, {}),
        (
            [("POST", 429)],
            TransientError,
            {"is_throttled": True, "retry_after": 7, "is_uncertain": False},
        ),
        ([("POST", 504)], TransientError, {"is_uncertain": True}),
        ([("POST", 0)], TransientError, {"is_uncertain": True}),
        ([("GET", 503)], TransientError, {"is_uncertain": False}),
        ([("GET", 0)], TransientError, {"is_uncertain": False}),
        ([("POST", 201)], TransientError, {"is_uncertain": True}),
        ([("POST", 201), ("GET", 429)], TransientError, {"is_uncertain": True}),
        ([("GET", 200)], ServiceError, {}),
    ],
)
def test_recorded_status_overrides_message(calls, error_type, attributes):
    with pytest.raises(ServiceError) as error_info:
        parse_uip_output(build_failure(1, "HTTP 401: a misleading message"), *calls)
    assert type(error_info.value) is error_type
    assert attributes.items() <= vars(error_info.value).items()


@pytest.mark.parametrize(
    ("output", "status"),
    [(build_failure(4, "timed out"), 200), (UipOutput(137), 200), (UipOutput(137), 503)],
)
def test_early_exit_is_uncertain(output, status):
    with pytest.raises(TransientError) as error_info:
        parse_uip_output(output, ("GET", status))
    assert error_info.value.is_uncertain


def test_validation_failure_after_read_is_rejected():
    with pytest.raises(RejectedError, match="the set is empty"):
        parse_uip_output(build_failure(3, "the set is empty"), ("GET", 200))


@pytest.fixture
def create_runner(tmp_path, monkeypatch):
    """Return a function that creates a UipRunner whose `uip` is a shell script."""
    if os.name == "nt":
        pytest.skip("this uip is a shell script")

    def create_script_runner(script):
        (tmp_path / "uip").write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        (tmp_path / "uip").chmod(0o755)
        return runner.UipRunner("")

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return create_script_runner


def test_only_first_call_gets_install_timeout(create_runner, monkeypatch):
    monkeypatch.setattr(runner, "TIMEOUT_SECONDS", 0.01)
    slow_runner = create_runner("sleep 0.2; printf '\ufeff%s' $UIPATH_CLI_DISABLE_VERSION_SYNC")
    assert slow_runner.run_command(["eval"]).stdout == "true"
    with pytest.raises(TransientError, match="timed out after") as error_info:
        slow_runner.run_command(["eval"])
    assert error_info.value.is_uncertain


def test_call_after_close_is_interrupted(create_runner):
    closed_runner = create_runner("sleep 1")
    closed_runner.close()
    with pytest.raises(RunInterruptedError):
        closed_runner.run_command(["eval"])


@pytest.mark.parametrize("endless_command", ["yes", "yes >&2"])
def test_output_over_limit_is_refused(create_runner, monkeypatch, endless_command):
    monkeypatch.setattr(runner, "MAX_OUTPUT_BYTES", 2_000_000)
    with pytest.raises(ServiceError, match="more than 2 MB"):
        create_runner(endless_command).run_command(["eval"])


def test_sigint_lets_call_in_flight_finish(project, service, uip):
    def interrupt_call(call):
        if call.verb == "eval eval-set create":
            os.killpg(child.pid, signal.SIGINT)

    uip.on_start = interrupt_call
    project.write_manifest(ONE_SET)
    with project.start_cli("apply", "--yes", "--format=json", start_new_session=True) as child:
        stdout, _ = child.communicate(timeout=60)

    assert child.returncode == 130
    assert service.get_row("evalSets", "Orders")["id"] in stdout


def test_create_with_lost_response_is_not_duplicated(project, service, uip):
    lost_outputs = {
        "eval evaluator get": build_failure(1, "unexpected failure"),
        "eval eval-set create": build_success({}),
        "eval schedule create": UipOutput(137),
    }
    uip.on_start = lambda call: {"output": lost_outputs.pop(call.verb, None)}
    project.write_manifest("""
        evaluators: [{name: Same, evaluatorTypeId: uipath-exact-match}]
        evalSets: [{name: Orders, evaluatorRefs: [Same], schedule: {cron: 0 9 * * *}}]
    """)
    project.run_cli("apply", "--yes")

    [evaluator], [eval_set], [_] = map(service.list_rows, ("evaluators", "evalSets", "schedules"))
    assert eval_set["evaluatorRefs"] == [evaluator["externalId"]] and not lost_outputs


@pytest.mark.parametrize("printed_data", [{"Items": []}, ["text"]])
def test_list_of_unknown_shape_is_an_error(project, uip, printed_data):
    uip.override_output("eval eval-set list", build_success(printed_data))
    project.write_manifest(ONE_SET)
    assert "doctor" in project.run_failing_cli("apply", "--yes")


def test_missing_tool_error_names_minimum_version(project, uip):
    missing_tool_behavior = {
        "output": build_failure(1, "Could not load the tool"),
        "takesEffect": False,
    }
    uip.on_start = lambda call: missing_tool_behavior if call.verb.startswith("eval") else None
    project.write_manifest(ONE_SET)
    message = project.run_failing_cli("plan")
    assert "1.204" in message and "uip tools install eval" in message


def test_printed_token_is_redacted(project, uip):
    project.env["UIPATH_CLI_AUTH_TOKEN"] = "token-of-uip-1234"
    uip.override_output("eval eval-set list", build_failure(1, "refused token-of-uip-1234"))
    project.write_manifest(ONE_SET)
    assert "refused [redacted]" in project.run_failing_cli("plan")
