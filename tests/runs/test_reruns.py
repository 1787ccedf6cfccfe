"""Reruns, repeats and retries, on the service, where each is a billed job."""

import json
from collections import Counter
from unittest.mock import patch
from xml.etree import ElementTree

import pytest

from fakes.store import NO_ROW
from suites import build_suite

RUN_ARGUMENTS = ("run", "--yes")
BASELINE_FLAGS = ("--baseline", "before.json")


@pytest.fixture
def gated_project(project, service):
    """A project whose three cases are live, and have passed in `before.json`."""
    project.write_manifest(build_suite(3))
    project.apply_manifests()
    project.run_cli(*RUN_ARGUMENTS, "--out", "before.json")
    service.runs.clear()
    return project


def set_case_scores(service, case_name, *scores):
    """Give `case_name` each of `scores` in order, and then the last. Other cases score 1."""
    remaining_scores = list(scores)
    rows = {}
    build_result = service._build_result

    def draw_score(name):
        if name != case_name:
            return 1.0
        return remaining_scores.pop(0) if len(remaining_scores) > 1 else remaining_scores[0]

    def build_cached_result(run, evaluation):
        if (run.id, evaluation["id"]) not in rows:
            score = draw_score(evaluation["name"])
            service.score = lambda case, evaluator: score
            rows[run.id, evaluation["id"]] = build_result(run, evaluation)
        return rows[run.id, evaluation["id"]]

    service._build_result = build_cached_result


def count_jobs(service):
    return Counter(
        evaluation["name"] for run in service.runs for evaluation in run.request["items"]
    )


def run_json(project, *arguments, expected_code=0):
    return json.loads(
        project.run_cli(
            *RUN_ARGUMENTS, "--format", "json", *arguments, expected_code=expected_code
        ).stdout
    )


def test_regression_is_confirmed_and_reruns_count_in_no_score(gated_project, service):
    set_case_scores(service, "case 1", 0.4, 0.39)

    record = run_json(gated_project, *BASELINE_FLAGS, "--out", "run.txt", expected_code=2)

    assert count_jobs(service) == {"case 0": 1, "case 1": 44, "case 2": 1}
    assert record["sets"][0]["score"] == pytest.approx(0.8)
    assert record["sets"][0]["runId"] == service.runs[0].id
    assert record["summary"]["reruns"] == 43
    assert "scored 0.39 to 0.40 in 44 trials, and passed 1 of 1 in" in gated_project.read_file(
        "run.txt"
    )
    for run in service.runs:
        assert len({evaluation["id"] for evaluation in run.request["items"]}) == len(
            run.request["items"]
        )


def test_single_failed_trial_is_flaky_and_fails_nothing(gated_project, service):
    set_case_scores(service, "case 1", 0, 1)

    report = gated_project.run_cli(*RUN_ARGUMENTS, *BASELINE_FLAGS).stdout

    assert "Flaky cases\n  ~ Orders / case 1: passed 2 of 3" in report


@pytest.mark.parametrize("max_reruns", [0, 5])
def test_max_reruns_limits_billed_jobs(gated_project, service, max_reruns):
    set_case_scores(service, "case 1", 0)

    report = gated_project.run_cli(
        *RUN_ARGUMENTS, *BASELINE_FLAGS, "--max-reruns", max_reruns, expected_code=2
    ).stdout

    assert count_jobs(service).total() == 3 + max_reruns
    assert "not confirmed" in report


def test_default_limit_is_fifty_reruns_and_prompt_shows_it(gated_project, service):
    service.score = lambda case, evaluator: float(case == "case 0")

    assert "up to 50 more to confirm" in gated_project.run_failing_cli("run", *BASELINE_FLAGS)
    prompt = gated_project.run_failing_cli("run", "--repeat", 2, "--retries", 1, terminal_input="n")
    assert "Start 6 billed jobs" in prompt and "up to 1 more for each job that fails" in prompt
    assert "cannot read the baseline" in gated_project.run_failing_cli(
        "run", "--baseline", "none.json"
    )
    assert service.runs == []

    gated_project.run_cli(*RUN_ARGUMENTS, *BASELINE_FLAGS, expected_code=2)
    assert count_jobs(service).total() == 3 + 50


def test_failed_rerun_start_keeps_first_scores(gated_project, service):
    def fail_next_start(case, evaluator):
        service.inject_fault("POST", "executeAndEvaluate", 400)
        return float(case != "case 1")

    service.score = fail_next_start

    [orders_set] = run_json(gated_project, *BASELINE_FLAGS, expected_code=1)["sets"]

    assert orders_set["error"].startswith("a rerun failed")
    assert [case["score"] for case in orders_set["cases"]] == [1, 0, 1]


def test_rerun_without_result_is_error_and_is_not_repeated(gated_project, service):
    set_case_scores(service, "case 1", 0, NO_ROW)
    service.statuses = ["completed"]

    assert (
        "has no result"
        in gated_project.run_cli(*RUN_ARGUMENTS, *BASELINE_FLAGS, expected_code=1).stderr
    )
    assert len(service.runs) == 2


def test_repeat_averages_trials_and_shows_flaky_case(gated_project, service):
    set_case_scores(service, "case 1", 1, 0, 1, 0)

    record = run_json(gated_project, "--repeat", 4)

    assert count_jobs(service) == {"case 0": 4, "case 1": 4, "case 2": 4}
    cases = record["sets"][0]["cases"]
    assert [(case["score"], case.get("flaky")) for case in cases[:2]] == [(1, None), (0.5, True)]


@pytest.mark.parametrize(("retries", "exit_code", "job_count"), [(0, 1, 1), (1, 1, 2), (5, 0, 3)])
def test_retries_replace_crashed_trials(gated_project, service, retries, exit_code, job_count):
    set_case_scores(service, "case 1", None, None, 1)

    record = run_json(
        gated_project, "--retries", retries, "--out", "run.txt", expected_code=exit_code
    )

    assert count_jobs(service) == {"case 0": 1, "case 1": job_count, "case 2": 1}
    assert len(record["sets"][0]["cases"][1]["trials"]) == job_count
    assert ("with 2 crashed trials retried" in gated_project.read_file("run.txt")) == (
        exit_code == 0
    )


def test_missing_result_is_never_retried(gated_project, service):
    set_case_scores(service, "case 1", NO_ROW)

    gated_project.run_cli(*RUN_ARGUMENTS, "--retries", 3, expected_code=1)

    assert len(service.runs) == 1


def test_decrease_spread_over_cases_fails_run_and_junit(project, service):
    project.write_manifest(build_suite(12))
    project.apply_manifests()
    project.run_cli(*RUN_ARGUMENTS, "--out", "before.json")
    service.score = lambda case, evaluator: float(len(service.runs) > 2)

    report = project.run_cli(
        *RUN_ARGUMENTS, *BASELINE_FLAGS, "--out", "run.xml", expected_code=2
    ).stdout

    assert report.startswith("Failed: 1 score got worse overall")
    assert "Same: lower than before.json in 12 trials and higher in 0" in report
    assert "Orders / case 0: passed 2 of 3" in report and "and 2 more cases" in report
    assert ElementTree.fromstring(project.read_file("run.xml")).get("failures") == "1"


def test_uip_reruns_case_inline(gated_project, service, uip):
    uip.bypasses_fetch = False
    set_case_scores(service, "case 1", 0, 1)

    gated_project.run_cli(*RUN_ARGUMENTS, *BASELINE_FLAGS)

    assert count_jobs(service) == {"case 0": 1, "case 1": 3, "case 2": 1}
    assert service.runs[1].request["items"][0]["inputs"] == {"about": "case 1"}


def test_unrecorded_uip_reruns_nothing(gated_project, service, uip):
    uip.bypasses_fetch = True
    set_case_scores(service, "case 1", 0, 1)

    assert (
        "not confirmed"
        in gated_project.run_cli(*RUN_ARGUMENTS, *BASELINE_FLAGS, expected_code=2).stdout
    )
    assert len(service.runs) == 1


def test_uip_does_not_run_case_with_criteria_alone(synced_project, service, uip):
    uip.bypasses_fetch = False
    with patch.object(synced_project, "env", uip.http_env):
        synced_project.run_cli(*RUN_ARGUMENTS, "--out", "before.json")
    service.score = lambda case, evaluator: float(case != "Late parcel")

    assert (
        "not confirmed"
        in synced_project.run_cli(*RUN_ARGUMENTS, *BASELINE_FLAGS, expected_code=2).stdout
    )
    assert "cannot run a part" in synced_project.run_failing_cli(
        *RUN_ARGUMENTS, "--target", "evaluation/Late*"
    )
    assert len(service.runs) == 2


def test_partial_run_sends_only_selected_cases_and_evaluators(synced_project, service):
    synced_project.replace_text("batchSize: 5", "batchSize: 5\n    minScore: 0.9")
    synced_project.replace_text("order_id: 18", "order_id: 1")
    service.score = lambda case, evaluator: 0.0

    report = synced_project.run_cli(
        *RUN_ARGUMENTS, "--target", "evaluation/Late*", "--exclude", "evaluator/Judge"
    ).stdout

    [run] = service.runs
    [evaluation], [evaluator] = run.request["items"], run.request["evaluatorConfigs"]
    assert (evaluation["name"], list(evaluation["evaluationCriterias"])) == (
        "Late parcel",
        [evaluator["id"]],
    )
    assert "minScore 0.9 is not judged on a part of a set" in report


def test_case_whose_evaluators_are_all_excluded_is_not_billed(synced_project, service):
    synced_project.replace_text("{Same: null, Judge:", "{Judge:")
    synced_project.apply_manifests()

    stderr = synced_project.run_cli(*RUN_ARGUMENTS, "--exclude", "evaluator/Judge").stderr

    assert "for lack of an included evaluator: 'Late parcel'" in stderr
    assert count_jobs(service) == {"Double charge": 1}
    assert "no evaluation to run" in synced_project.run_failing_cli(
        *RUN_ARGUMENTS, "--exclude", "evaluator/*"
    )


@pytest.mark.parametrize(
    ("score", "text"), [(0, "not built"), (None, "not built"), (1, "passes now")]
)
def test_known_failure_counts_in_no_score_and_fails_nothing(gated_project, service, score, text):
    suite = build_suite(3)
    suite["evalSets"][0]["minScore"] = 1
    suite["evalSets"][0]["evaluations"][1]["knownFailure"] = "not built"
    gated_project.write_manifest(suite)
    set_case_scores(service, "case 1", score)

    report = gated_project.run_cli(
        *RUN_ARGUMENTS, *BASELINE_FLAGS, "--retries", 2, "--out", "run.xml"
    ).stdout

    assert count_jobs(service).total() == 3
    assert "Orders  1.00  3 cases, 1 known failure, meets minScore 1" in report
    assert "case 1: now a known failure: not built" in report
    assert text in report.partition("Known failures")[2]
    totals = ElementTree.fromstring(gated_project.read_file("run.xml")).attrib
    assert (totals["failures"], totals["errors"], totals["skipped"]) == ("0", "0", "1")
