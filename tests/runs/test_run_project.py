"""`run --project`, on a fake of UiPath's SDK. tests/sdk has the real one."""

import json
import signal
import subprocess
import time
from itertools import pairwise

import pytest

from suites import SMALL_SUITE, build_case, build_suite
from workspace import build_header_by_name

SIMULATED_CASE = build_case("Pays", simulations=[{"componentId": "pay", "componentType": "tool"}])


def get_first_case(record):
    return record["sets"][0]["cases"][0]


def test_case_and_set_scores_are_means(project, agent):
    project.write_manifest(SMALL_SUITE)
    lines = {"Same": [{"score": 1}]}
    agent.write_script({"Late parcel": {"scores": {"Same": 0, "Judge": 0.5}, "lines": lines}})

    [eval_set] = agent.run_json()["sets"]

    assert [case["score"] for case in eval_set["cases"]] == [0.25, 1]
    assert (eval_set["score"], eval_set["scores"]) == (0.625, {"Judge": 0.75, "Same": 0.5})
    assert project.service.requests == []
    assert not list(project.directory.rglob("eval-sets"))


def test_invalid_score_is_an_error_of_its_case(project, agent):
    scripts_and_causes = [
        (None, "no result"),
        ({"execution": {"status": "faulted", "error": {"detail": "Error: no"}}}, "crashed: no"),
        ({"execution": {"status": "suspended"}}, "did not finish: it is suspended"),
        ({"scores": {"Judge": None}}, "no score from 'Judge'"),
        ({"scores": {"Same": {"score": 0, "evaluationTime": None}}}, "could not score it"),
        (
            {"scores": {"Same": {"score": 0, "details": "Exception thrown by evaluator: odd"}}},
            "the evaluator 'Same' failed: odd",
        ),
        (
            {"lines": {"Same": [{"score": 0, "details": "Exception thrown by evaluator: 'key'"}]}},
            "the evaluator 'Same' failed: 'key'",
        ),
        ({"execution": {"output": {"total": float("inf")}}}, "NaN or an infinity"),
        ({"repeats_with": 0.5}, "contradictory scores from"),
        (100, "100 is not a number from 0 to 1"),
        (85, "85 is not a number from 0 to 1"),
        (-1, "-1 is not a number from 0 to 1"),
        (float("nan"), "nan is not a number from 0 to 1"),
    ]
    suite = build_suite(len(scripts_and_causes) + 1)
    suite["evaluators"].append({"name": "Judge", "evaluatorTypeId": "uipath-json-similarity"})
    suite["evalSets"][0]["evaluatorRefs"].append("Judge")
    project.write_manifest(suite)
    scripts, causes = zip(*scripts_and_causes, strict=True)
    agent.write_script({f"case {index}": script for index, script in enumerate(scripts)})

    [eval_set] = agent.run_json(expected_code=1)["sets"]

    *invalid_cases, valid_case = eval_set["cases"]
    for case, cause in zip(invalid_cases, causes, strict=True):
        assert cause in case["error"] and case["score"] is None
    assert valid_case["score"] == 1
    assert eval_set["score"] == pytest.approx(1 / len(eval_set["cases"]))


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ({"exit": 1, "prints": "No module named 'tools'"}, "No module named 'tools'"),
        (
            {"exit": 1, "prints": "Error occurred: x\nTraceback\nKeyError: 1"},
            "the entry point loads",
        ),
        ({"exit": 1, "prints": "Traceback\nImportError: Logger"}, '"opentelemetry-sdk<1.46"'),
        ({"exit": 3}, "failed with exit code 3"),
        ({"writes": "{}", "prints": "Available entrypoints:"}, "--entrypoint"),
        ({"writes": ""}, "wrote no results"),
        ({"writes": '{"evaluationSetResults": [1]}'}, "a form that evalsync does not support"),
    ],
)
def test_missing_results_are_explained(project, agent, behavior, message):
    project.write_manifest(SMALL_SUITE)
    agent.write_script(**behavior)

    assert message in agent.run_cli("--out", "scores.json", expected_code=1).stderr
    assert not (project.directory / "scores.json").exists()


@pytest.mark.parametrize("invalid_set_name", ["Orders", "Returns"])
def test_invalid_set_does_not_fail_other_sets(project, agent, invalid_set_name):
    suite = build_suite(1)
    suite["evalSets"].append({**suite["evalSets"][0], "name": "Returns"})
    project.write_manifest(suite)
    agent.write_script(
        sets={
            invalid_set_name: {"exit": 1, "prints": "\x1b]8;;url\x1b\\Failed to create evaluator"}
        }
    )

    result = agent.run_cli("--out", "run.json", "--out", "run.xml", expected_code=1)

    scores = {
        eval_set["name"]: eval_set["score"]
        for eval_set in json.loads(project.read_file("run.json"))["sets"]
    }
    assert scores == {"Orders": 1, "Returns": 1, invalid_set_name: None}
    for text in (result.stdout, result.stderr, project.read_file("run.xml")):
        assert "  Failed to create evaluator\n" in text


def test_missing_sdk_or_directory_is_named(project, agent):
    project.write_manifest(SMALL_SUITE)
    assert "nowhere is not a directory" in project.run_failing_cli("run", "--project", "nowhere")
    project.env["PATH"] = str(project.directory)
    assert 'pip install uipath "opentelemetry-sdk<1.46"' in agent.run_cli(expected_code=1).stderr


@pytest.mark.parametrize(
    ("set_fields", "flags", "worker_count"),
    [({}, (), "16"), ({"batchSize": 3}, (), "3"), ({"batchSize": 3}, ("--parallelism", 2), "2")],
)
def test_sdk_arguments_set_workers_and_disable_reporting(
    project, agent, set_fields, flags, worker_count
):
    suite = build_suite(1)
    suite["evalSets"][0] |= set_fields
    project.write_manifest(suite)

    agent.run_cli("--entrypoint", "triage", *flags)

    arguments = agent.calls[0]["arguments"]
    assert arguments[:2] == ["eval", "triage"]
    assert dict(pairwise(arguments))["--workers"] == worker_count
    assert {"--no-report", "--verbose"} <= set(arguments)


def test_agent_environment_omits_ci_tokens_and_opentelemetry(project, agent):
    withheld_names = ["GITHUB_TOKEN", "GH_TOKEN", "GITHUB_ENV", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"]
    withheld_names += ["INPUT_TOKEN", "SYSTEM_ACCESSTOKEN", "CI_JOB_TOKEN", "UIPATH_CLIENT_SECRET"]
    withheld_names += ["OTEL_SDK_DISABLED", "OTEL_TRACES_SAMPLER"]
    project.env |= dict.fromkeys([*withheld_names, "OPENAI_API_KEY"], "made-up-value")
    project.write_manifest(build_suite(1))

    agent.run_cli()

    environment = agent.calls[0]["environment"]
    assert [name for name, value in environment.items() if value == "made-up-value"] == [
        "OPENAI_API_KEY"
    ]
    assert environment["UIPATH_TELEMETRY_ENABLED"] == "false"


def test_simulations_are_refused_or_skipped(project, agent):
    suite = build_suite(1)
    suite["evalSets"][0]["evaluations"].append(SIMULATED_CASE)
    project.write_manifest(suite)

    assert "would call real tools" in agent.run_cli(expected_code=1).stderr
    assert agent.calls == []
    assert "left out" in agent.run_cli("--skip-unsupported", "--out", "run.xml").stderr
    assert 'tests="2" failures="0" errors="0" skipped="1"' in project.read_file("run.xml")
    assert [case["name"] for case in agent.calls[0]["set"]["evaluations"]] == ["case 0"]


def test_malformed_project_file_is_refused_before_agent_starts(project, agent):
    project.write_manifest(build_suite(1))
    project.write_file("agent/evaluations/eval-sets/orders.json", "{")

    assert "orders.json:1:" in agent.run_cli(expected_code=1).stderr
    assert agent.calls == []


def test_targets_select_sets(project, agent):
    suite = build_suite(1)
    suite["evalSets"].append(
        {"name": "Paying", "evaluatorRefs": ["Same"], "evaluations": [SIMULATED_CASE]}
    )
    project.write_manifest(suite)

    for flags in (("--target", "evalSet/Ord*"), ("--exclude", "evalSet/Paying")):
        assert [eval_set["name"] for eval_set in agent.run_json(*flags)["sets"]] == ["Orders"]
    assert "matches nothing" in agent.run_cli("--exclude", "evalSet/Payng", expected_code=1).stderr
    assert (
        "no eval set to run" in agent.run_cli("--target", "evaluator/Same", expected_code=1).stderr
    )
    skip_flags = ("--target", "evalSet/Paying", "--skip-unsupported")
    assert "no evaluation to run" in agent.run_cli(*skip_flags, expected_code=1).stderr


@pytest.mark.parametrize(
    ("other_set", "exit_code", "message"),
    [
        ({"evaluatorRefs": ["Same"], "evaluations": []}, 0, "has no evaluations"),
        ({"evaluatorRefs": ["Same"], "evaluations": [], "minScore": 0.5}, 1, "has no evaluations"),
        ({"evaluatorRefs": [], "evaluations": [build_case("x")]}, 1, "has no evaluators"),
        ({"evaluatorRefs": ["Same"]}, 1, "leaves its evaluations to the service"),
        ({"evaluations": [build_case("x")]}, 1, "leaves its evaluatorRefs to the service"),
    ],
)
def test_unscorable_set_does_not_pass_gate(project, agent, other_set, exit_code, message):
    suite = build_suite(1)
    suite["evalSets"].append({"name": "Other", **other_set})
    project.write_manifest(suite)

    assert f"eval set 'Other' {message}" in agent.run_cli(expected_code=exit_code).stderr


def test_project_flag_refuses_several_manifests(project, agent):
    project.write_manifest(SMALL_SUITE)
    project.write_manifest(
        SMALL_SUITE, header=build_header_by_name("other"), name="other.evalsync.yaml"
    )

    assert "--project scores one agent" in agent.run_cli(expected_code=1).stderr
    agent.run_cli("--target", "process/other")


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def wait_until(condition):
    """Fail if `condition` is still false after 30 seconds. The fake blocks for 60."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("`condition` stayed false")


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGHUP"])
def test_signal_leaves_no_process_or_file(project, agent, tmp_path, signal_name):
    project.write_manifest(SMALL_SUITE)
    agent.write_script(hangs=True)
    (temporary_directory := tmp_path / "scratch").mkdir()
    project.env["TMPDIR"] = str(temporary_directory)

    with project.start_cli("run", "--project", "agent") as process:
        wait_until((project.directory / "agent/pids").exists)
        process.send_signal(getattr(signal, signal_name))
        process.communicate()

    assert process.returncode == 130
    wait_until(lambda: not any(map(is_running, project.read_file("agent/pids").split())))
    assert list(temporary_directory.iterdir()) == []


def test_timeout_stops_sdk(project, agent):
    project.write_manifest(SMALL_SUITE)
    agent.write_script(hangs=True)

    assert (
        "did not end within --timeout 0.001"
        in agent.run_cli("--timeout", 0.001, expected_code=1).stderr
    )


def test_contradictory_rows_are_an_error(project, agent):
    project.write_manifest(build_suite(1))
    agent.write_script(surplus=[1])
    agent.run_cli()
    agent.write_script(surplus=[0])

    assert "contradict each other" in agent.run_cli(expected_code=1).stdout


def test_truncated_output_reveals_no_part_of_secret(project, agent):
    project.write_manifest(build_suite(1))
    project.write_file("agent/.env", "API_KEY=made-up-12345678")
    agent.write_script(exit=1, prints="made-up-12345678\n" + "x" * 19_990)

    error = agent.run_cli(expected_code=1).stderr

    assert "xxx" in error and "5678" not in error


def test_entrypoint_cannot_be_an_option(project, agent):
    project.write_manifest(build_suite(1))

    assert (
        "not the name of an entry point"
        in agent.run_cli("--entrypoint=--resume", expected_code=1).stderr
    )


def build_sets(set_count):
    suite = build_suite(1)
    suite["evalSets"] = [suite["evalSets"][0] | {"name": f"S{index}"} for index in range(set_count)]
    return suite


def list_case_names(call):
    return [case["name"] for case in call["set"]["evaluations"]]


def test_sets_with_equal_settings_share_one_start(project, agent):
    suite = build_sets(5)
    suite["evaluators"].append({"name": "Similar", "evaluatorTypeId": "uipath-json-similarity"})
    suite["evalSets"][1]["evaluatorRefs"] = ["Similar"]
    suite["evalSets"][4]["batchSize"] = 2
    project.write_manifest(suite)
    agent.write_script({"case 0": {"scores": {"Similar": 0.5}}})

    record = agent.run_json("--repeat", 2)

    assert [eval_set["score"] for eval_set in record["sets"]] == [1, 0.5, 1, 1, 1]
    assert [len(list_case_names(call)) for call in agent.calls] == [8, 2]
    assert len({case["id"] for case in agent.calls[0]["set"]["evaluations"]}) == 8


def test_broken_agent_is_started_once_for_all_sets(project, agent):
    project.write_manifest(build_sets(5))
    agent.write_script(exit=1, prints="Error occurred: No module named 'tools'")

    agent.run_cli(expected_code=1)

    assert len(agent.calls) == 1


def test_venv_program_takes_precedence_over_path(project, agent):
    project.write_manifest(build_suite(1))
    (project.directory / "agent/.venv/bin").mkdir(parents=True)
    project.create_symlink("agent/.venv/bin/uipath", agent.program)

    agent.run_cli()

    [call] = agent.calls
    assert call["program"] == str(project.directory / "agent/.venv/bin/uipath")
    assert call["environment"]["PATH"].startswith(str(project.directory / "agent/.venv/bin"))


def test_unexecutable_program_gets_install_hint(project, agent):
    project.write_manifest(build_suite(1))
    agent.write_program(project.directory / "removed/python")

    error = agent.run_cli(expected_code=1).stderr

    assert "cannot start" in error and "pip install uipath" in error


def test_case_that_ends_the_process_does_not_affect_other_cases(project, agent):
    project.write_manifest(build_suite(6))
    agent.write_script(journal={}, kills=["case 3"])

    [eval_set] = agent.run_json("--parallelism", 3, expected_code=1)["sets"]

    assert [case["score"] for case in eval_set["cases"]] == [1, 1, 1, None, 1, 1]
    assert "ended the SDK's process, with exit code 9" in eval_set["cases"][3]["error"]
    assert list_case_names(agent.calls[-1]) == ["case 4", "case 5"]


@pytest.mark.parametrize(
    "script",
    [
        {"journal": {"case 1": {"is_timed_out": True, "is_fatal": True}}},
        {"journal": {}, "kills": ["case 1"], "prints": "Timeout (0:02:02)!"},
    ],
    ids=["blocks event loop", "holds GIL"],
)
def test_blocked_case_does_not_affect_other_cases(project, agent, script):
    suite = build_suite(3)
    suite["evalSets"][0]["timeoutMinutes"] = 2
    project.write_manifest(suite)
    agent.write_script(**script)

    [eval_set] = agent.run_json(expected_code=1)["sets"]

    errors = [case["error"] for case in eval_set["cases"]]
    assert errors == [None, "it did not finish within timeoutMinutes: 2", None]
    assert list_case_names(agent.calls[-1]) == ["case 2"]


def test_trial_has_tool_calls_duration_and_log_without_secrets(project, agent):
    project.write_manifest(build_suite(2))
    project.commit_files()
    project.write_file("agent/.env", 'export STRIPE_KEY="made-up-1"\nREGION=eu-west-1\nEMPTY')
    project.env["OPENAI_API_KEY"] = "made-up-2"
    project.write_file(".env", "DATABASE_URL=postgres://app:made-up-3@localhost/orders")
    long_log = "x" * 20_000 + " made-up-1 " + "y" * 9_994
    logs = {"case 0": "made-up-1 made-up-2 made-up-3 eu-west-1", "case 1": long_log}
    spans = [
        {"attributes": {"tool.name": "find", "input.value": '{"id": 1}'}},
        {"attributes": {"tool.name": "pay", "input.value": "{'id': True}"}},
        {"attributes": {"tool.name": "reply", "input.value": "plain text"}},
        {"attributes": {"tool.name": "added", "tool.synthesized": True}},
        {"attributes": {}},
    ]
    agent.write_script(journal={name: {"log": log} for name, log in logs.items()})
    short_log, truncated_log = (
        case["trials"][0]["log"] for case in agent.run_json()["sets"][0]["cases"]
    )
    agent.write_script({"case 0": {"spans": spans}})
    [trial] = get_first_case(agent.run_json())["trials"]

    assert short_log == "[hidden] [hidden] [hidden] eu-west-1"
    assert (
        truncated_log.startswith("...")
        and len(truncated_log) == 10_003
        and "up-1" not in truncated_log
    )
    assert trial["duration"] == 0.25
    assert [tuple(call.values()) for call in trial["toolCalls"]] == [
        ("find", {"id": 1}),
        ("pay", {"id": True}),
        ("reply", "plain text"),
    ]
