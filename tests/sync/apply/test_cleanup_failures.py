"""Failures after the last planned write: while reading back, and while removing duplicates."""

from suites import build_suite
from test_duplicates import apply_plan_twice


def test_failed_removal_of_duplicates_is_a_problem(project, service):
    project.write_manifest("evalSets: [{name: Orders}]")
    result = apply_plan_twice(
        project, lambda: service.inject_fault("DELETE", "evalSets", 401, times=9)
    )

    assert not result.ok and "duplicates could not be removed" in result.problems[0]
    assert service.list_names("evalSets") == ["Orders", "Orders"]


def test_verification_waits_for_list_of_new_set(project, service):
    service.inject_fault("GET", "evaluations$", 404)
    project.write_manifest(build_suite(1))
    project.apply_manifests()


def test_verification_fails_if_list_of_new_set_never_appears(project, service):
    service.inject_fault("GET", "evaluations$", 404, times=99)
    project.write_manifest(build_suite(1))
    assert "could not be read back" in project.run_cli("apply", "--yes", expected_code=1).stderr
