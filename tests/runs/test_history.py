"""`evalsync scores` on saved runs and run files."""

import json
import os
import re

import pytest
from jsonschema import validate

import uip_evalsync as evalsync
from scored_runs import build_case, build_run, build_set, write_saved_run
from suites import SMALL_SUITE
from uip_evalsync.files import load_schema
from uip_evalsync.runs import run_file
from uip_evalsync.runs.run_file import read_run
from uip_evalsync.runs.scores import OVERALL, Evaluator, Trial
from workspace import REPOSITORY

RUN_OF_0_2 = REPOSITORY / "tests/fixtures/0.2.0/run.json"
MIN_SCORE = {OVERALL: 0.9}


def save_daily_runs(project, *sets):
    """Save one run a day, starting on March 1. Each of `sets` may be a list of scores."""
    runs = (
        build_run(day, build_set(eval_set) if type(eval_set) is list else eval_set)
        for day, eval_set in enumerate(sets)
    )
    return [write_saved_run(project.directory, run) for run in runs]


def read_sets(project, *arguments, expected_code=0):
    report = json.loads(
        project.run_cli("scores", "--format=json", *arguments, expected_code=expected_code).stdout
    )
    validate(report, load_schema("scores"))
    return report["sets"]


def list_scores(eval_set):
    return [run["score"] for run in eval_set["runs"]]


def test_only_the_newest_runs_are_saved_and_they_are_private(project, monkeypatch):
    monkeypatch.setattr(run_file, "MAX_SAVED_RUNS", 2)
    project.commit_files()
    with project.enter_environment():
        assert run_file.list_saved_runs() == []
        notes_path = project.write_file(".evalsync/runs/0 notes.json", "{}")
        for score in (0.1, 0.2, 0.3):
            run_file.save_run(build_run(0, build_set([score])))

        assert read_run(run_file.list_saved_runs()[0]).sets[0].score == 0.3
        assert os.name == "nt" or run_file.list_saved_runs()[0].stat().st_mode & 0o077 == 0
    assert list_scores(*read_sets(project)) == [0.2, 0.3]
    assert notes_path.exists() and project.run_git("status", "--short") == ""


def test_report_of_a_run_has_the_saved_runs_of_its_sets(project, agent):
    project.write_manifest(SMALL_SUITE)
    agent.run_cli("--out=first.html")
    project.write_file(".evalsync/runs/damaged.json", "{")
    agent.run_cli("--out=second.html")

    assert 'class="chart"' not in project.read_file("first.html")
    assert "The overall score of 2 runs" in project.read_file("second.html")
    assert len(agent.calls) == 2 * len(read_sets(project))


def test_failure_to_save_a_run_is_only_logged(project, caplog):
    project.write_file(".evalsync", "not a directory")
    with project.enter_environment():
        run_file.save_run(build_run(0, build_set([1])))
    assert "could not be updated" in caplog.text


def test_text_shows_scores_and_first_failing_run_of_each_case(project):
    save_daily_runs(project, [1, 0, 1], [0, 1, 1], [1, 1, 0], [1, 1, 0])
    write_saved_run(project.directory, build_run(4, build_set([0, 1, 0]), commit="abc1234def"))

    assert project.run_cli("scores").stdout == (
        "Passed: no set below minScore, 2 failing cases (1 set)\n\n"
        "Smoke  Shared/agent\n"
        "  Run (UTC)                      Score  Match  Failed  Notes\n"
        "  2026-03-01 02:00:00            0.67   0.67   1 of 3\n"
        "  2026-03-02 02:00:00            0.67   0.67   1 of 3\n"
        "  2026-03-03 02:00:00            0.67   0.67   1 of 3\n"
        "  2026-03-04 02:00:00            0.67   0.67   1 of 3\n"
        "  2026-03-05 02:00:00 (abc1234)  0.33   0.33   2 of 3\n"
        "  Failing (2)\n"
        "    - case 0  failing since 2026-03-05 02:00:00 (abc1234), for 1 run; "
        "failed 2 of its last 5 runs; flaky\n"
        "    - case 2  failing since 2026-03-03 02:00:00, for 3 runs\n"
        "  Passing again (1)\n"
        "    + case 1  failed 1 of its last 5 runs\n"
    )


def test_flaky_requires_repeated_transitions_or_disagreeing_trials(project):
    trials = (Trial({"Match": 1.0}), Trial({"Match": 0.6}))
    noisy_case = build_case("noisy", trials=trials)
    save_daily_runs(project, [0, 1, 1], [1, 0, noisy_case], [0, 1, 1], [1, 1, build_case("noisy")])

    [eval_set] = read_sets(project)
    assert [case["name"] for case in eval_set["cases"] if case["flaky"]] == ["case 0", "noisy"]
    assert "Flaky (2)" in project.run_cli("scores").stdout


@pytest.mark.parametrize(
    ("latest_set", "exit_code", "message"),
    [
        (build_set([1, 1], min_scores=MIN_SCORE), 0, "Passed"),
        (build_set([1, 0], min_scores=MIN_SCORE), 2, "is below its minScore of 0.9"),
        (build_set([1, 0], min_scores={"Match": 0.9}), 2, "'Match' in the latest run is below"),
        (build_set([1, None], min_scores=MIN_SCORE), 1, "it crashed"),
        (build_set([None, None], error="it timed out"), 1, "did not complete: it timed out"),
    ],
)
def test_latest_run_decides_the_exit_code(project, latest_set, exit_code, message):
    save_daily_runs(project, build_set([0, None], min_scores=MIN_SCORE), latest_set)
    assert message in project.run_cli("scores", "--out=scores.html", expected_code=exit_code).stdout
    assert f"<title>{'Failed' if exit_code else 'Passed'}" in project.read_file("scores.html")


@pytest.mark.parametrize(
    "later_run",
    [
        build_run(1, build_set([1], is_partial=True)),
        build_run(1, build_set([1, 1], excluded_evaluators=("Tone",))),
        build_run(1, build_set([1, 1]), is_interrupted=True),
    ],
)
def test_partial_run_is_never_the_score_of_its_set(project, later_run):
    save_daily_runs(project, build_set([0, 1], min_scores=MIN_SCORE))
    write_saved_run(project.directory, later_run)

    [eval_set] = read_sets(project, "--last=1", expected_code=2)
    assert (list_scores(eval_set), eval_set["partialRuns"]) == ([0.5], 1)
    assert "passed in a later partial run" in project.run_cli("scores", expected_code=2).stdout


def test_set_with_only_partial_runs_has_no_verdict(project):
    save_daily_runs(project, build_set([0], is_partial=True, min_scores=MIN_SCORE))
    report = project.run_cli("scores", "--out=scores.html").stdout
    assert report.startswith("No finished run") and "case 0  failed in a later partial" in report
    assert "No runs yet" in project.read_file("scores.html")


def test_run_without_results_does_not_interrupt_a_case_history(project):
    save_daily_runs(project, [0, 1], build_set([None, None], error="no tenant"), [0, 1])

    failing_case, passing_case = read_sets(project)[0]["cases"]
    assert failing_case["failingSince"]["startedAt"].startswith("2026-03-01")
    assert passing_case["recentFailures"] == [False, False]


def test_changed_tests_are_marked_on_the_first_run_that_has_them(project):
    changed_cases = [
        build_case("case 0", expected={"Match": {"queue": "other"}}),
        build_case("case 1", fingerprint="2"),
        build_case("case 2", known_failure="Not built"),
        build_case("new"),
    ]
    changed_set = build_set(
        changed_cases, evaluators=(Evaluator("Match", "2"), Evaluator("Tone", "1"))
    )
    save_daily_runs(project, [1, 1, 1, 1], [1, 0, 1, 1], changed_set, changed_set)

    assert [run["changedTests"] for run in read_sets(project)[0]["runs"]] == [
        [],
        [],
        [
            "3 cases changed",
            "1 case added",
            "1 case removed",
            "1 evaluator changed",
            "1 evaluator added",
        ],
        [],
    ]


def test_agents_environments_and_tenants_have_separate_histories(project):
    sets = [
        build_set([0.1], environment="prod"),
        build_set([0.2], environment="staging"),
        build_set([0.3], environment="prod", process="Shared/other"),
    ]
    write_saved_run(project.directory, build_run(0, *sets))
    write_saved_run(project.directory, build_run(1, sets[0], engine="http", location="acme/Prod"))

    def select_scores(*arguments):
        return sorted(map(list_scores, read_sets(project, *arguments)))

    assert select_scores() == [[0.1], [0.1], [0.2], [0.3]]
    assert select_scores("--env=staging") == [[0.2]]
    assert select_scores("--target=process/other") == [[0.3]]
    assert select_scores("--target=evalSet/Sm*", "--exclude=process/Shared/agent") == [[0.3]]
    assert "Shared/agent, prod, deployed on acme/Prod" in project.run_cli("scores").stdout


def test_files_are_ordered_by_their_time_and_counted_once(project):
    paths = save_daily_runs(project, [0.1], [0.2], [0.3])
    for name, path in zip("bca", paths, strict=True):
        project.write_file(f"artifacts/{name}/run.json", path.read_text().encode("utf-16"))
    project.write_file("artifacts/plan.json", '{"kind": "plan"}')

    assert list_scores(*read_sets(project, "artifacts", "artifacts/b/run.json")) == [0.1, 0.2, 0.3]
    assert list_scores(*read_sets(project, *paths[::-1], "--last=2")) == [0.2, 0.3]
    assert "plan.json is not the JSON of a run" in project.run_cli("scores", "artifacts").stderr


def test_run_file_of_0_2_precedes_newer_runs_of_its_set(project):
    newer_set = build_set(
        [0.5], "Routing", process="Shared/Support/message-router", environment="ci"
    )
    [path] = save_daily_runs(project, newer_set)

    assert list_scores(*read_sets(project, path, RUN_OF_0_2)) == [1, 0.5]
    project.run_cli("scores", path, RUN_OF_0_2, "--out=scores.html")
    assert ">run.json</text>" in project.read_file("scores.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "cannot read the run missing.json"),
        (["damaged.json"], "damaged.json is damaged"),
        (["empty"], "no run could be read"),
        (["run.json", "--out=run.json"], "would overwrite"),
        (["--env=prod"], "no run matches"),
        (["--target=evaluation/case 0"], "scores are of whole sets"),
        (["suite.evalsync.yaml"], "need --from-service"),
        (["--backend=http"], "need --from-service"),
    ],
)
def test_invalid_input_is_refused(project, arguments, message):
    [path] = save_daily_runs(project, [1])
    project.write_file("run.json", path.read_bytes())
    project.write_file("damaged.json", path.read_bytes()[:-9])
    (project.directory / "empty").mkdir()
    assert message in project.run_failing_cli("scores", *arguments)


def test_corrupt_older_run_in_a_directory_is_skipped_with_a_warning(project):
    first_path, *_ = save_daily_runs(project, [0.1], [0.2])
    first_path.write_text(first_path.read_text().replace('"cases": [', '"cases": [7, '))
    result = project.run_cli("scores")
    assert "0.20" in result.stdout and "is damaged at sets/0/cases/0" in result.stderr


def test_no_saved_run_is_an_error_with_a_hint(project):
    assert "`evalsync run` saves its runs there" in project.run_failing_cli("scores")


def test_long_lists_are_truncated_unless_full(project):
    save_daily_runs(project, *[[0] * 25] * 32)
    report = project.run_cli("scores").stdout
    assert "12 earlier runs not listed" in report and "and 5 more" in report
    assert "since its first known run, 2026-03-01 02:00:00, for 32 runs" in report
    assert "--full" not in project.run_cli("scores", "--full").stdout


def test_markdown_is_within_comment_limit(project):
    cases = [build_case(f"{index} {'x' * 150}", 0) for index in range(20)]
    sets = [build_set(cases, f"Set {index}") for index in range(20)]
    write_saved_run(project.directory, build_run(0, *sets))
    report = project.run_cli("scores", "--format=markdown").stdout
    assert len(report) < 65_536 and "Shortened" in report and "`Set 19`" in report


@pytest.mark.parametrize("output_format", ["text", "markdown", "json", "html"])
def test_user_text_is_escaped_and_secrets_are_hidden(project, output_format):
    text = "\x1b[2J\n::error::##[error]``` <img src=x> \ud800 https://me:hunter2secret@127.0.0.1/"
    case = build_case(
        text, None, trial={"error": text, "log": text}, inputs={"apiKey": "hunter2secret"}
    )
    save_daily_runs(project, *[build_set([case], text, error=text, process=text)] * 2)

    report = project.run_cli("scores", f"--format={output_format}", expected_code=1).stdout
    assert not re.search(r"\x1b|\ud800|^\s*::|##\[|hunter2secret", report, re.MULTILINE)
    assert output_format != "html" or "<img" not in report


def test_python_api_returns_the_history(project):
    paths = save_daily_runs(project, [1, 1], build_set([1, 0], min_scores=MIN_SCORE))
    history = evalsync.scores(*paths)

    [smoke_history] = history.sets
    assert not history.ok and [run.score for run in smoke_history.runs] == [1, 0.5]
    assert smoke_history.cases["case 1"].failing_since.source == paths[1].as_posix()
    with pytest.raises(evalsync.EvalsyncError, match="last must be at least 1"):
        evalsync.scores(*paths, last=0)
