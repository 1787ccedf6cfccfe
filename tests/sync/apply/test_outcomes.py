"""The outcome of each change, and of the run, after a failure or an interrupt."""

import threading

from suites import build_case, build_suite
from uip_evalsync import api
from uip_evalsync.model.results import Status


def apply_manifests(project, **options):
    with project.enter_environment(), api.connect() as backend:
        return api.apply(api.plan(api.load(), backend), backend, **options)


def test_outcomes_have_id_of_failed_update_and_reason_of_each_skip(project, service):
    project.write_manifest("evalSets: [{name: Updated}, {name: Deleted}]")
    project.apply_manifests()
    project.write_manifest("""
        prune: true
        evalSets: [{name: Updated, description: New}, {name: Created, evaluations: [{name: a}]}]
    """)
    for method in ("PUT", "POST"):
        service.inject_fault(method, "evalSets", 400)

    outcomes = {outcome.change.name: outcome for outcome in apply_manifests(project).outcomes}
    assert outcomes["Updated"].id == service.get_row("evalSets", "Updated")["id"]
    assert outcomes["Created"].id is None
    assert outcomes["a"].reason == "it depends on a change that failed"
    assert outcomes["Deleted"].reason.startswith("deletes wait until")


def test_probe_after_repeated_failures_is_the_last_change(project, service):
    def write_sets(**fields):
        eval_sets = [
            {
                "name": name,
                "evaluations": [
                    build_case(f"{name} {index}", **fields) for index in range(case_count)
                ],
            }
            for name, case_count in (("Broken", 8), ("Broken too", 4), ("Valid", 1))
        ]
        project.write_manifest({"evalSets": eval_sets})

    write_sets()
    project.apply_manifests()
    write_sets(expectedBehavior="New")
    service.inject_fault("PUT", "evaluations", 500, body_substring="Broken", times=999)

    assert apply_manifests(project, parallelism=1).outcomes[-1].status is Status.DONE


def test_interrupt_during_verification_is_not_success(project, service):
    stop_event = threading.Event()

    def interrupt_read_back(request, proceed):
        if request.method == "GET" and request.path.endswith("evaluations"):
            stop_event.set()
        return proceed()

    project.write_manifest(build_suite(1))
    service.inject_fault("GET", "evaluations$", 503)
    service.interceptors.append(interrupt_read_back)
    result = apply_manifests(project, stop=stop_event)

    assert {outcome.status for outcome in result.outcomes} == {Status.DONE}
    assert result.interrupted and not result.ok
