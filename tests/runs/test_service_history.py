"""`evalsync scores --from-service`."""

import json

import pytest

from fakes.server import Response
from fakes.store import NO_ROW
from suites import build_case

SUITE = """
evaluators:
  - {name: Match, evaluatorTypeId: uipath-exact-match}
evalSets:
  - name: Smoke
    minScore: 0.9
    evaluatorRefs: [Match]
    evaluations:
      - {name: first, inputs: {q: 1}, expectedOutput: {a: 1}}
      - {name: second, inputs: {q: 2}, expectedOutput: {a: 2}}
"""


@pytest.fixture(autouse=True)
def applied_suite(project):
    project.write_manifest(SUITE)
    project.apply_manifests()


def fire_schedule(service, second_score=1.0, **options):
    """Add a run in which the case `second` gets `second_score`."""
    service.score = lambda case, evaluator: second_score if case == "second" else 1.0
    return service.fire_schedule("Smoke", **options)


def read_set(project, *arguments, expected_code=0):
    write_count = len(project.service.writes)
    result = project.run_cli(
        "scores", "--from-service", "--format=json", *arguments, expected_code=expected_code
    )
    assert len(project.service.writes) == write_count
    [eval_set] = json.loads(result.stdout)["sets"]
    return eval_set


def list_scores(eval_set):
    return [run["score"] for run in eval_set["runs"]]


@pytest.mark.parametrize("transport", ["http", "uip", "unrecorded uip"])
def test_latest_run_is_never_partial_repeated_or_unfinished(project, service, request, transport):
    if transport != "http":
        uip = request.getfixturevalue("uip")
        uip.recases_keys, uip.bypasses_fetch = True, transport != "uip"
    fire_schedule(service)
    latest_run = fire_schedule(service, 0.0)
    fire_schedule(service, case_names=["second"])
    fire_schedule(service, case_names=["first", "second", "second"])
    fire_schedule(service, status="Running")

    eval_set = read_set(project, "--out=scores.html", expected_code=2)
    assert (list_scores(eval_set), eval_set["partialRuns"]) == ([1, 0.5], 2)
    [failing_case] = [case for case in eval_set["cases"] if case["failingSince"]]
    assert (failing_case["name"], failing_case["failingSince"]["source"]) == (
        "second",
        latest_run.id,
    )


def test_all_pages_are_listed_and_only_the_last_runs_are_read(project, service):
    service.max_page_size = 5
    for index in range(13):
        fire_schedule(service, index / 16)

    assert list_scores(read_set(project, expected_code=2)) == [
        0.5 + index / 32 for index in range(3, 13)
    ]
    service.requests.clear()
    assert list_scores(read_set(project, "--last=1", expected_code=2)) == [0.875]
    assert len(service.list_requests("GET", "/evalRuns")) == 1


def test_failed_job_is_the_error_of_its_case_as_in_run(project, service):
    fire_schedule(service, None)
    eval_set = read_set(project, "--out=scores.txt", expected_code=1)
    assert (eval_set["runs"][-1]["error"], eval_set["runs"][-1]["failed"]) == (None, 1)
    assert "its job failed" in project.read_file("scores.txt")


def test_failed_latest_run_exits_1(project, service):
    fire_schedule(service)
    fire_schedule(service, case_names=[], status="failed")
    assert "its status is" in read_set(project, expected_code=1)["runs"][-1]["error"]


def test_run_score_that_contradicts_rows_is_error(project, service):
    state = service.poll_run(fire_schedule(service)) | {"score": 0.2}
    service.inject_fault("GET", "evalSetRuns$", Response(200, [state]), times=9)
    assert "its score is 0.2, but" in read_set(project, expected_code=1)["runs"][-1]["error"]


def test_failed_partial_run_is_a_warning(project, service):
    fire_schedule(service)
    run = fire_schedule(service, NO_ROW)
    assert (
        f"run {run.id}, of a part of 'Smoke', failed"
        in project.run_cli("scores", "--from-service").stderr
    )


def test_older_runs_keep_their_scores_when_the_tests_change(project, service):
    def apply_and_run(old_text, new_text, *arguments):
        project.replace_text(old_text, new_text)
        project.apply_manifests(*arguments)
        fire_schedule(service)

    fire_schedule(service)
    apply_and_run(
        "      - {name: first", "      - {name: third, inputs: {q: 3}}\n      - {name: first"
    )
    apply_and_run("{a: 2}", "{a: 22}")
    apply_and_run("exact-match}", "exact-match, evaluatorConfig: {negated: true}}")
    apply_and_run("      - {name: third, inputs: {q: 3}}\n", "", "--prune")
    apply_and_run("Match", "Other", "--prune")

    eval_set = read_set(project)
    assert list_scores(eval_set) == [1] * 6
    assert [run["changedTests"] for run in eval_set["runs"]] == [
        [],
        ["1 case added"],
        ["1 case changed"],
        [],  # that evaluator is deleted now, and its timestamp with it
        ["1 case removed"],
        ["1 evaluator added", "1 evaluator removed"],
    ]


def test_edited_evaluator_is_marked(project, service):
    fire_schedule(service)
    service.edit_row(
        service.get_row("evaluators", "Match"), evaluatorTypeId="uipath-json-similarity"
    )
    fire_schedule(service)
    assert read_set(project)["runs"][1]["changedTests"] == ["1 evaluator changed"]


def test_evaluator_that_scored_nothing_is_an_error(project, service):
    project.replace_text(
        "evalSets:", "  - {name: Other, evaluatorTypeId: uipath-exact-match}\nevalSets:"
    )
    project.replace_text("[Match]", "[Match, Other]")
    project.apply_manifests()
    for row in fire_schedule(service).rows:
        row["result"]["scores"].pop()
    assert (
        "it has no score from"
        in project.run_cli("scores", "--from-service", expected_code=1).stdout
    )


def test_run_that_excludes_evaluator_is_not_latest(project, service):
    project.replace_text(
        "evalSets:", "  - {name: Other, evaluatorTypeId: uipath-exact-match}\nevalSets:"
    )
    project.replace_text("[Match]", "[Match, Other]")
    project.apply_manifests()
    fire_schedule(service, 0.0)
    service.score = lambda case, evaluator: 1.0
    project.run_cli("run", "--yes", "--exclude", "evaluator/Other")

    eval_set = read_set(project, expected_code=2)

    assert (list_scores(eval_set), eval_set["partialRuns"]) == ([0.5], 1)


def test_known_failure_counts_in_no_score(project, service):
    project.replace_text("name: second,", "name: second, knownFailure: Not built,")
    fire_schedule(service, 0.0)
    fire_schedule(service, None)
    assert list_scores(read_set(project)) == [1, 1]


def test_renamed_set_is_read_before_it_is_applied(project, service):
    fire_schedule(service, 0.0)
    project.replace_text("name: Smoke", "name: Quick\n    renamedFrom: Smoke")
    assert read_set(project, expected_code=2)["name"] == "Quick"


def test_set_without_runs_passes(project):
    project.replace_text("evalSets:", "evalSets:\n  - {name: New}")
    result = project.run_cli("scores", "--from-service", "--out=scores.md")
    assert (
        result.stdout.startswith("No finished run")
        and "'New' is not on the service" in result.stderr
    )
    assert "not on the service" in project.read_file("scores.md")
    assert "New" not in project.run_cli("scores", "--from-service", "--target=evalSet/Smoke").stderr


def test_profile_without_the_run_list_derives_it(project, service):
    path = "processes/{processKey}/executions/{id}"
    requests = {"runs.get": {"path": path}, "runs.results": {"path": f"{path}/evalRuns"}}
    project.write_file("old.yaml", json.dumps({"requests": requests}))
    service.dialect.segments = {"evalSetRuns": "executions"}
    fire_schedule(service)
    assert list_scores(read_set(project, "--api-profile=old.yaml")) == [1]


def test_list_that_ignores_paging_is_read_if_it_is_complete(project, service):
    service.inject_fault(
        "GET", "evalSetRuns$", Response(200, [service.poll_run(fire_schedule(service))]), times=9
    )
    assert list_scores(read_set(project)) == [1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([{"id": "a", "status": "completed"}], "no createdAt"),
        (
            [{"id": str(index), "createdAt": "2026-01-01"} for index in range(100)],
            "not paged as expected",
        ),
        ({"value": [{"id": "a", "createdAt": "2026-01-01"}], "count": 9}, "not paged as expected"),
    ],
)
def test_list_that_may_lack_the_latest_run_is_refused(project, service, body, message):
    service.inject_fault("GET", "evalSetRuns$", Response(200, body), times=9)
    assert message in project.run_failing_cli("scores", "--from-service")


def test_wrong_tenant_and_local_backend_are_refused(project):
    assert "has no runs" in project.run_failing_cli("scores", "--from-service", "--backend=local")
    project.write_manifest(f"tenant: Production{SUITE}")
    assert "for the tenant 'Production'" in project.run_failing_cli("scores", "--from-service")


def test_each_of_many_sets_has_its_own_runs(project, service):
    names = [f"set {index}" for index in range(10)]
    eval_sets = [
        {"name": name, "evaluatorRefs": ["Match"], "evaluations": [build_case(name)]}
        for name in names
    ]
    evaluator = {"name": "Match", "evaluatorTypeId": "uipath-exact-match"}
    project.write_manifest({"evaluators": [evaluator], "evalSets": eval_sets})
    project.apply_manifests()
    service.score = lambda case, evaluator: names.index(case) / 10
    for name in names * 3:
        service.fire_schedule(name)

    result = project.run_cli("scores", "--from-service", "--format=json", "--last=2")
    scores = {item["name"]: list_scores(item) for item in json.loads(result.stdout)["sets"]}
    assert scores == {name: [index / 10] * 2 for index, name in enumerate(names)}
