"""The order of an apply's requests."""

import threading
from itertools import groupby

from suites import build_suite

KINDS = ("evaluators", "evalSets", "evaluations", "schedules")


def list_stages(service):
    def get_stage(write):
        kind = next(segment for segment in reversed(write.path.split("/")) if segment in KINDS)
        return f"{write.method} {kind}"

    return [name for name, _ in groupby(service.writes, get_stage)]


def build_scheduled_suite(evaluator_name, set_name):
    suite = build_suite(3, prune=True)
    suite["evaluators"][0]["name"] = evaluator_name
    suite["evalSets"][0] |= {"name": set_name, "evaluatorRefs": [evaluator_name]}
    suite["evalSets"][0]["schedule"] = {"cron": "0 9 * * *"}
    return suite


def test_creates_run_in_dependency_order_and_deletes_in_reverse(project, service):
    project.write_manifest(build_scheduled_suite("Old", "Old"))
    project.apply_manifests()
    service.requests.clear()
    project.write_manifest(build_scheduled_suite("New", "New"))
    project.apply_manifests(flags=["--max-deletes", "6"])

    assert list_stages(service) == [
        *(f"POST {kind}" for kind in KINDS),
        *(f"DELETE {kind}" for kind in reversed(KINDS)),
    ]


def test_set_is_updated_before_its_old_evaluator_is_deleted(project, service):
    project.write_manifest(build_scheduled_suite("Old", "Orders"))
    project.apply_manifests()
    service.requests.clear()
    project.write_manifest(build_scheduled_suite("New", "Orders"))
    project.apply_manifests()

    assert list_stages(service) == ["POST evaluators", "PUT evalSets", "DELETE evaluators"]


def test_independent_requests_run_concurrently_up_to_parallelism(project, service):
    barrier = threading.Barrier(4, timeout=10)
    active_requests, in_flight_counts = [], []

    def wait_at_barrier(request, proceed):
        if request.method == "POST" and request.path.endswith("/evaluations"):
            active_requests.append(request)
            in_flight_counts.append(len(active_requests))
            barrier.wait()
            active_requests.pop()
        return proceed()

    service.interceptors.append(wait_at_barrier)
    project.write_manifest(build_suite(12))
    project.apply_manifests("--parallelism", "4")

    assert max(in_flight_counts) == 4
    assert not barrier.broken


def test_evaluation_depends_on_evaluators_of_its_criteria(project, service):
    service.add_row("evalSets", name="S")
    service.inject_fault("POST", "evaluators", 400)
    project.write_manifest("""
        evaluators: [{name: New, evaluatorTypeId: custom}]
        evalSets: [{name: S, evaluations: [{name: c, evaluationCriterias: {New: null}}]}]
    """)

    assert "1 failed, 1 skipped" in project.run_cli("apply", "--yes", expected_code=1).stdout
