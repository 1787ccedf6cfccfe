"""API profiles, which override the inferred routes."""

from pkgutil import get_data

import pytest

from suites import SMALL_SUITE, build_suite
from uip_evalsync import api


def test_profile_overrides_prefix_paging_and_envelope(project, service):
    service.prefix, service.paging = "agentsruntime_/v2", ("$top", "$skip")
    service.max_page_size = 2
    service.envelope = lambda rows, total: {"items": rows, "@odata.count": total}
    project.write_manifest(build_suite(5))
    assert "hint: run `evalsync doctor --learn api-profile.yaml`" in project.run_failing_cli("plan")

    project.env["EVALSYNC_API_PROFILE"] = "api.yaml"
    project.write_file("api.yaml", "prefix: /agentsruntime_/v2/")
    assert "with the keys 'items', '@odata.count'" in project.run_failing_cli("plan")

    project.write_file(
        "api.yaml",
        """
        prefix: agentsruntime_/v2
        paging: {limit: $top, offset: $skip}
        envelope: {items: items, total: "@odata.count"}
        """,
    )
    project.apply_manifests()
    assert len(service.list_rows("evaluations")) == 5


def test_route_override_keeps_the_other_routes(project, service):
    project.write_file("api.yaml", "routes: {evaluators: 'processes/{processKey}/judges'}")
    project.write_manifest(SMALL_SUITE)
    assert "/judges?" in project.run_failing_cli("plan", "--api-profile", "api.yaml")


@pytest.mark.parametrize("criteria_key", ["id", "externalId"])
def test_criteria_key_selects_the_id_that_is_written(project, service, criteria_key):
    project.write_file("api.yaml", f"criteriaKey: {criteria_key}")
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests("--api-profile", "api.yaml")

    criteria = service.get_row("evaluations", "Late parcel")["evaluationCriterias"]
    assert criteria.keys() == {row[criteria_key] for row in service.list_rows("evaluators")}


def test_uip_backend_reads_the_criteria_key(project, uip):
    project.write_file("api.yaml", "criteriaKey: externalId")
    with project.enter_environment(), api.connect(api_profile="api.yaml") as backend:
        assert (backend.target.backend, backend.criteria_key) == ("uip", "externalId")


def test_default_profile_is_a_valid_override(project):
    project.write_file("api.yaml", get_data("uip_evalsync.backends.http", "profile.yaml"))
    project.write_manifest(build_suite(1))
    project.apply_manifests("--api-profile", "api.yaml")


def test_other_prefixes_key_is_ignored(project, service):
    project.write_file("api.yaml", "otherPrefixes: [agentsruntime_/api/other]")
    project.write_manifest(build_suite(1))
    project.apply_manifests("--api-profile", "api.yaml")


def test_per_page_total_does_not_truncate_a_list(project, service):
    project.write_manifest(build_suite(3))
    project.apply_manifests()
    service.envelope = lambda rows, total: {"value": rows, "count": len(rows)}

    project.write_file("api.yaml", "paging: {pageSize: 2}")
    assert "total: null" in project.run_failing_cli("apply", "--yes", "--api-profile", "api.yaml")
    project.write_file("api.yaml", "paging: {pageSize: 2}\nenvelope: {total: null}")
    assert project.list_changes("--api-profile", "api.yaml") == []


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("prefix: https://HOST/x", "1:1: error: prefix: this is not a usable path"),
        ("prefix: //HOST/x", "cannot name a host"),
        ("prefix: ../../other/Tenant/x", "not a usable path"),
        ("prefix: '%2e%2e/x'", "not a usable path"),
        ("prefix: |\n  x\n", "not a usable path"),
        ("releases: '@HOST'", "not a usable path"),
        ("otherPrefixes: [https://HOST]", "not a usable path"),
        ("prefix: orchestrator_/odata", "begins with agentsruntime_"),
        ("prefix: agentsruntime_/../identity_", "not a usable path"),
        ("prefix: agentsruntime_x", "not a usable path"),
        ("otherPrefixes: [identity_]", "not a usable path"),
        ("releases: orchestrator_/odata/Assets", "reaches nothing else"),
        ("requests: {runs.get: {path: '../../x/{id}'}}", "1:23: error: requests.runs.get.path"),
        ("requests: {runs.get: {path: 'a/%2e%2e/{id}'}}", "not a usable path"),
        ("requests: {runs.get: {path: 'a/..;/{id}'}}", "not a usable path"),
        ("requests: {evaluators.list: {method: DELETE}}", "is not one of ['GET']"),
        ("requests: {evaluators.list: {path: evaluators}}", "does not hold {processKey}"),
        ("requests: {evalSets.delete: {path: '{processKey}'}}", "does not hold {id}"),
        ("requests: {evaluations.create: {path: '{processKey}'}}", "does not hold {evalSetId}"),
        ("requests: {evalSets.lst: {}}", "did you mean 'evalSets.list'"),
        ("requests: {evalSets.create: {body: {a: '{nmae}'}}}", "did you mean 'name'"),
        ("query: {a: '{inputs}'}", "unknown placeholder {inputs}"),
        ("requests: {runs.start: {body: {a: '{workloadId}', b: {$each: x}}}}", "$each takes"),
        ("requests: {runs.start: {body: {a: '{workloadId}', ...: x}}}", "in a create or an update"),
        ("host: HOST", "1:1: error: unknown key 'host'"),
        (
            "paging:\n  ofset: skip",
            "2:3: error: unknown key 'ofset'\n  hint: did you mean 'offset'",
        ),
        ("paging:\n  pageSize: 0", "2:3: error: paging.pageSize"),
        ("routes: {evalSets: evalSets}", "with {processKey} as one of its steps"),
        ("routes: {evaluations: '{evalSetId}/{other}'}", "not a usable path"),
        (
            "prefix: a\nprefix: b",
            "2:1: error: the key 'prefix' is repeated (first at api.yaml:1:1)",
        ),
        ("criteriaKey: name", "1:1: error: criteriaKey"),
        ("paging: [", "not valid YAML"),
        ("- prefix", "1:1: error: the profile"),
        ("# nothing", "is empty"),
        ("prefix: &a [x]\nreleases: *a", "2:11: error: "),
        pytest.param("[" * 500, "levels deep", id="deep"),
        pytest.param("#" * 200_000, "too large", id="large"),
        (b"prefix: \xe9", "is not UTF-8"),
    ],
)
def test_invalid_profile_error_has_a_location(project, service, text, expected_message):
    service_host = service.server.origin.removeprefix("http://")
    project.write_file(
        "api.yaml", text.replace("HOST", service_host) if isinstance(text, str) else text
    )
    project.write_manifest(build_suite(0))
    assert expected_message in project.run_failing_cli("plan", "--api-profile", "api.yaml")
    assert service.requests == []
