"""`doctor --write`, against a service that violates each assumption in turn."""

import json

import pytest

from doctor_output import list_checks
from fakes.server import Response
from uip_evalsync.doctor import scratch
from workspace import PROCESS_KEY_FLAGS


@pytest.fixture(autouse=True)
def unchanged_service(service):
    service.add_row(
        "evaluations", name="Mine", evalSetId=service.add_row("evalSets", name="Mine")["id"]
    )
    service.expected_snapshot = service.take_snapshot()
    yield
    assert service.expected_snapshot in (None, service.take_snapshot())
    assert not any("schedules" in request.path for request in service.writes)


def run_doctor(project, expected_code=1):
    return project.run_cli("doctor", "--write", *PROCESS_KEY_FLAGS, expected_code=expected_code)


def transform_saved_body(transform):
    return lambda service: setattr(service, "on_save", lambda kind, body: transform(body))


def drop_fields(*names):
    return transform_saved_body(lambda body: {key: body[key] for key in body if key not in names})


def override_envelope(build_envelope):
    return lambda service: setattr(service, "envelope", build_envelope)


def merge_on_put(select_fields):
    def configure_service(service):
        service.replace_row = lambda kind, row, body: service.edit_row(row, **select_fields(body))

    return configure_service


def list_evaluations_of_all_sets(service):
    def intercept_request(request, proceed):
        response = proceed()
        if request.path.endswith("evaluations") and response.body == {"value": [], "count": 0}:
            return Response(200, {"value": service.list_rows("evaluations")[:1], "count": 1})
        return response

    service.interceptors.append(intercept_request)


def return_wrong_inputs(service):
    def intercept_request(request, proceed):
        response = proceed()
        if request.method == "GET" and "inputs" in response.body:
            response.body["inputs"] = {}
        return response

    service.interceptors.append(intercept_request)


def replace_in_inputs(old_text, new_text):
    return transform_saved_body(
        lambda body: json.loads(json.dumps(body).replace(old_text, new_text))
    )


SERVICE_FAULTS = {
    "externalId": (drop_fields("externalId"), ["ids", "evaluator update", "eval set update"]),
    "inputs": (replace_in_inputs("kebab-key", "kebabKey"), ["evaluation fields"]),
    "createdAt": (
        override_envelope(lambda rows, total: [{**row, "createdAt": None} for row in rows]),
        ["ids"],
    ),
    "limit of 1": (lambda service: setattr(service, "paging", ("top", "offset")), ["paging"]),
    "total as 1": (
        override_envelope(lambda rows, total: {"value": rows, "count": len(rows)}),
        ["paging"],
    ),
    "other sets": (list_evaluations_of_all_sets, ["set scope"]),
    "HTTP 404": (lambda service: service.inject_fault("GET", "evaluators/", 404), ["get"]),
    "differs from its list in": (return_wrong_inputs, ["get"]),
    "merges": (merge_on_put(dict), ["whole-object PUT"]),
    "kept its value": (
        merge_on_put(lambda body: {key: value for key, value in body.items() if value}),
        ["eval set clearing", "evaluation clearing", "whole-object PUT"],
    ),
    "name did not change": (
        lambda service: service.inject_fault("PUT", "evaluators", Response(200)),
        ["evaluator update"],
    ),
    "also changed version": (
        transform_saved_body(
            lambda body: body | {"version": "2"} if "id" in body and "version" in body else body
        ),
        ["evaluator update"],
    ),
    "still listed": (lambda service: service.inject_fault("DELETE", "", Response(204)), ["delete"]),
    "HTTP 400": (
        lambda service: service.inject_fault("POST", "evaluations", 400, skip_count=1),
        ["create"],
    ),
    "no response": (lambda service: service.drop_response("POST", "evalSets"), ["create"]),
}


def test_conforming_service_passes_and_lists_untested_checks(project):
    output = run_doctor(project, expected_code=0).stdout
    assert "cannot test which id keys evaluationCriterias" in output
    assert "no scratch object is left" in output and "integers" not in output


@pytest.mark.parametrize("expected_message", SERVICE_FAULTS)
def test_service_fault_fails_its_check(project, service, expected_message):
    inject_fault, expected_checks = SERVICE_FAULTS[expected_message]
    inject_fault(service)
    result = run_doctor(project)

    assert list_checks(result, "FAIL") == expected_checks
    assert any(
        expected_message in line for line in result.stdout.splitlines() if line.startswith("FAIL")
    )


def test_dropped_field_of_each_kind_fails_its_check(project, service):
    field_names = ("evaluatorConfig", "timeoutMinutes", "simulations")
    drop_fields(*field_names)(service)
    result = run_doctor(project)

    expected_checks = ["evaluator fields", "eval set fields", "evaluation fields"]
    assert list_checks(result, "FAIL") == expected_checks
    assert all(f"did not come back as sent: {name}" in result.stdout for name in field_names)


def test_stale_lists_are_polled(project, service, clock):
    cache = {}

    def intercept_request(request, proceed):
        """Serve cached lists for two seconds after a write."""
        response, cache_key = proceed(), (request.path, *request.query.values())
        if request.method != "GET":
            cache["until"] = clock.get_time() + 2
        elif "limit" in request.query:
            if clock.get_time() >= cache.get("until", 0):
                cache[cache_key] = response
            return cache.get(cache_key, Response(200, {"value": [], "count": 0}))
        return response

    service.interceptors.append(intercept_request)
    run_doctor(project, expected_code=0)


def test_ignored_offset_is_reported(project, service):
    service.paging = ("limit", "skip")
    assert "the offset is ignored" in run_doctor(project).stdout


def test_assumptions_absent_from_profile_are_not_checked(project, service):
    service.paging = None
    merge_on_put(dict)(service)
    project.write_file("api.yaml", "paging: null\nrequests: {evalSets.update: {method: PATCH}}")
    project.env["EVALSYNC_API_PROFILE"] = "api.yaml"
    run_doctor(project, expected_code=0)


def test_rounded_integers_are_reported(project, service):
    replace_in_inputs(str(2**53 + 1), str(2**53))(service)
    assert "beyond 2^53" in run_doctor(project, expected_code=0).stdout


def test_interrupt_cleans_up(project, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scratch.ScratchStore, "update_object", raise_interrupt)
    assert "no scratch object is left" in run_doctor(project, expected_code=130).stdout


def test_failed_cleanup_names_prefix(project, service):
    service.expected_snapshot = None
    service.inject_fault("DELETE", "evaluators", 403)
    result = run_doctor(project)

    [remaining_name] = service.list_names("evaluators")
    assert (
        list_checks(result, "FAIL") == ["clean-up"]
        and f"starts with {remaining_name[:24]}" in result.stdout
    )


def test_uip_backend_reports_unprinted_and_recased_fields(project, uip):
    uip.recases_keys = uip.bypasses_fetch = True
    uip.printed_fields["eval-set"].add("timeoutMinutes")
    uip.printed_fields["evaluation"].remove("expectedBehavior")
    result = run_doctor(project)

    assert (
        list_checks(result, "FAIL") == ["evaluation fields"]
        and "as sent: expectedBehavior" in result.stdout
    )
    assert "not checked: evaluatorConfig, evaluationCriterias" in result.stdout
    assert "are re-cased" in result.stdout


def test_local_backend_passes(project):
    project.env["EVALSYNC_BACKEND"] = "local"
    assert "no scratch object is left" in run_doctor(project, expected_code=0).stdout
