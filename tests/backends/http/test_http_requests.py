"""The http backend's requests for a profile's templates, and for runs."""

import pytest

from fakes.server import Response
from fakes.store import FOLDER, PROCESS
from suites import SMALL_SUITE, build_suite
from uip_evalsync import api
from uip_evalsync.backends.base import Collection
from uip_evalsync.errors import NotFoundError, ServiceError, TransientError
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Process

OWNER_PROCESS = Process(key=PROCESS, folder_key=FOLDER)
SETS = Collection(PROCESS, Kind.EVAL_SET)
TENANT_ID = "7e4a4700-1111-4222-8333-000000000003"


@pytest.fixture
def connect_backend(project):
    backends = []

    def connect_with_profile(text="query: {}"):
        project.write_file("api.yaml", text)
        with project.enter_environment():
            backends.append(api.connect(api_profile="api.yaml"))
        return backends[-1]

    yield connect_with_profile
    for backend in backends:
        backend.close()


def add_eval_set(service, id_field):
    judge = service.add_row("evaluators", name="Judge", evaluatorTypeId="t")
    eval_set = service.add_row("evalSets", name="Orders")
    criteria = {judge[id_field].upper(): {"expected": 1}}
    case = service.add_row(
        "evaluations", name="Late", evalSetId=eval_set["id"], evaluationCriterias=criteria
    )
    return eval_set, [judge], [case]


@pytest.mark.parametrize("stored_id_field", ["id", "externalId"])
@pytest.mark.parametrize("sent_id_field", ["id", "externalId"])
def test_run_start_keys_criteria_by_the_evaluator_ids_sent(
    service, connect_backend, stored_id_field, sent_id_field
):
    backend = connect_backend()
    body = backend.requests["runs.start"].body
    body["evaluatorConfigs"]["$as"]["id"] = f"{{{sent_id_field}}}"
    run_arguments = add_eval_set(service, stored_id_field)
    run_id = backend.start_run(OWNER_PROCESS, *run_arguments)

    [run] = service.runs
    assert run.id == run_id
    assert run.request["items"][0]["evaluationCriterias"] == {
        run_arguments[1][0][sent_id_field]: {"expected": 1}
    }
    assert run.request["batchSize"] == 5 and "expectedOutput" not in run.request["items"][0]


@pytest.mark.parametrize("tenant_fields", [{}, {"tenantId": TENANT_ID}])
def test_tenant_id_is_substituted_or_omitted(project, service, connect_backend, tenant_fields):
    project.env["UIPATH_TENANT_ID"] = tenant_fields.get("tenantId", "")
    connect_backend("query: {tenantId: '{tenantId}'}").start_run(
        OWNER_PROCESS, *add_eval_set(service, "id")
    )

    [request] = service.requests
    base_config = {"workloadType": "OrchestratorJob", "folderKey": FOLDER, "processKey": PROCESS}
    assert request.json["executionConfig"] == base_config | tenant_fields
    assert request.query == tenant_fields


def test_path_requires_its_tenant_id(service, connect_backend):
    backend = connect_backend("requests: {evalSets.list: {path: '{tenantId}/{processKey}'}}")
    with pytest.raises(ServiceError, match="UIPATH_TENANT_ID"):
        backend.fetch_page(SETS, 0, 1)
    assert service.requests == []


def test_run_state_and_results_are_returned_unchanged(service, connect_backend):
    backend = connect_backend()
    run_id = backend.start_run(OWNER_PROCESS, *add_eval_set(service, "id"))

    statuses = [backend.get_run_state(OWNER_PROCESS, run_id)["status"] for _ in range(2)]
    assert statuses == ["running", "completed"]
    assert backend.list_run_results(OWNER_PROCESS, run_id) == service.list_results(service.runs[0])


def test_run_start_without_id_is_uncertain(service, connect_backend):
    service.inject_fault("POST", "execute", Response(200, {}))
    with pytest.raises(TransientError) as error_info:
        connect_backend().start_run(OWNER_PROCESS, *add_eval_set(service, "id"))
    assert error_info.value.is_uncertain


@pytest.mark.parametrize("profile", ["query: {}", "requests: {evalSets.get: null}"])
def test_get_uses_its_route_or_the_list(service, connect_backend, profile):
    service.max_page_size = 1
    _, second_set = (service.add_row("evalSets", name=name) for name in "AB")
    backend = connect_backend(profile)

    assert backend.get_object(SETS, second_set["id"]) == second_set
    with pytest.raises(NotFoundError):
        backend.get_object(SETS, FOLDER)


def test_get_rejects_a_different_object(service, connect_backend):
    service.inject_fault("GET", "evalSets", Response(200, {"id": "other", "name": "A"}))
    with pytest.raises(ServiceError, match="did not return that object"):
        connect_backend().get_object(SETS, FOLDER)


def test_dot_segment_id_is_rejected(service, connect_backend):
    with pytest.raises(ServiceError, match="as an id"):
        connect_backend().delete_object(SETS, "..")
    assert service.requests == []


def test_create_response_without_external_id_triggers_a_read(project, service):
    def strip_to_id(request, proceed):
        response = proceed()
        return Response(201, {"id": response.body["id"]}) if response.status == 201 else response

    service.interceptors.append(strip_to_id)
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests()


def test_unpaged_list_must_be_complete(project, service):
    project.write_file("api.yaml", "paging: null")
    service.max_page_size = 2
    project.write_manifest(build_suite(3))
    project.apply_manifests()
    assert "gave 2 of 3 objects" in project.run_failing_cli("plan", "--api-profile", "api.yaml")

    service.paging = None
    service.requests.clear()
    assert project.list_changes("--api-profile", "api.yaml") == []
    assert all(request.query == {} for request in service.requests)


def test_update_body_follows_its_template(service, connect_backend):
    row = service.add_row("evalSets", name="A", batchSize=2, sort=None, origin="browser")
    service.inject_fault("PATCH", "evalSets", Response(204), times=2)
    template = "{sort: a, origin: b, ...: '{fields}', limits: {size: '{batchSize}'}}"
    for keys in (
        f"body: {template}, omit: [id, batchSize]",
        f"body: {template}, onlyChanges: true",
    ):
        profile = f"requests: {{evalSets.update: {{method: PATCH, {keys}}}}}"
        connect_backend(profile).update_object(SETS, row, {"name": "B"})

    whole_body, partial_body = (request.json for request in service.requests)
    expected_fields = {key: row[key] for key in row.keys() - {"id", "batchSize"}}
    assert whole_body == expected_fields | {"name": "B", "sort": "a", "limits": {"size": 2}}
    assert partial_body["name"] == "B" and partial_body.keys().isdisjoint(
        {"limits", "timeoutMinutes"}
    )


def test_missing_ids_are_read_from_the_object_or_its_set(service, connect_backend):
    eval_set = service.add_row("evalSets", name="A", workloadId=TENANT_ID)
    backend = connect_backend("""
        requests:
          evalSets.delete: {query: {other: '{externalId}', hard: true}}
          schedules.create: {query: {of: '{workloadId}'}}
    """)
    body = {"evalSetId": eval_set["id"], "cronExpression": "0 9 * * *"}
    schedules = SETS._replace(kind=Kind.SCHEDULE)
    backend.delete_object(schedules, backend.create_object(schedules, body)["id"])
    backend.delete_object(SETS, eval_set["id"])

    create_query, _, delete_query = (request.query for request in service.writes)
    assert create_query == {"of": TENANT_ID}
    assert delete_query == {"other": eval_set["externalId"], "hard": "true"}


def test_wrapped_responses_and_folder_query_are_supported(project, service):
    def wrap_body(request, proceed):
        response = proceed()
        return response._replace(body={"data": response.body})

    service.interceptors.append(wrap_body)
    service.dialect.query = {"in": FOLDER}
    kinds, verbs = ("evaluators", "evalSets", "evaluations"), ("create", "get")
    overrides = ", ".join(f"{kind}.{verb}: {{answer: data}}" for kind in kinds for verb in verbs)
    project.write_file(
        "api.yaml",
        f"""
        query: {{in: '{{folderKey}}'}}
        envelope: {{items: [data, value], total: [data, count]}}
        requests: {{{overrides}}}
        """,
    )
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests("--api-profile", "api.yaml")


def test_query_requires_its_placeholders(service, connect_backend):
    with pytest.raises(ServiceError, match=r"needs \{workloadId\}"):
        connect_backend("query: {of: '{workloadId}'}").fetch_page(SETS, 0, 1)
    assert service.requests == []


def test_ignored_offset_does_not_loop(service, connect_backend):
    service.statuses = [None]
    backend = connect_backend("requests: {runs.results: {paging: {limit: top, offset: skip}}}")
    with pytest.raises(ServiceError, match="not paged as expected"):
        backend.list_run_results(
            OWNER_PROCESS, backend.start_run(OWNER_PROCESS, *add_eval_set(service, "id"))
        )
    assert len(service.list_requests("GET", "evalRuns")) == 2


@pytest.mark.parametrize(("status", "is_overloaded"), [(500, False), (503, True), (504, True)])
def test_only_overload_statuses_set_overloaded(service, connect_backend, status, is_overloaded):
    service.inject_fault("GET", "evalSets", status)
    with pytest.raises(TransientError) as error_info:
        connect_backend().fetch_page(SETS, 0, 1)
    assert error_info.value.is_overloaded is is_overloaded
