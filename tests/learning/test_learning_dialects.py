"""Profile inference for different API dialects.

The probes run once, in this process, with the http backend instead of `uip`. Each test rewrites
the recorded exchanges into the dialect of another service.
"""

import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

import pytest

from fakes.server import Response
from fakes.service import TOKEN, FakeService
from fakes.store import FOLDER, PROCESS
from uip_evalsync.backends.base import Collection
from uip_evalsync.backends.http.backend import HttpBackend
from uip_evalsync.backends.http_errors import RejectedError
from uip_evalsync.backends.settings import Settings
from uip_evalsync.backends.uip.recorder import Exchange, RequestBlockedError
from uip_evalsync.client.session import Session
from uip_evalsync.errors import ServiceError
from uip_evalsync.kinds import Kind
from uip_evalsync.learning.inference import GUID, InexpressibleError
from uip_evalsync.learning.probes import Prober
from uip_evalsync.learning.profile import build_profile
from uip_evalsync.model.objects import Process

BASE_URL = "http://127.0.0.1/acme/Staging/agentsruntime_/api/unifiedEvals/"
TENANT_ID = "7e4a4700-1111-4222-8333-000000000003"
NIL_GUID = "00000000-0000-0000-0000-000000000000"
UNKNOWN_ID = "57a00000-1111-4222-8333-000000000004"


class RecordingHttpBackend(HttpBackend):
    blocks_writes = False
    unblocked_path = ""
    """Writes to paths that contain this are not blocked."""

    def __init__(self, service):
        super().__init__(
            Settings("http", service.url, "", TENANT_ID, None, None, "", "", "", TOKEN)
        )
        self.exchanges = []
        send_request = self._authenticator.send_request

        def record_request(method, path, headers, content=b""):
            is_blocked = self.blocks_writes and method != "GET" and self.unblocked_path not in path
            url = f"http://127.0.0.1{path}"
            self.exchanges.append(
                Exchange("", method, url, content.decode(), 404, "", "", is_blocked)
            )
            if is_blocked:
                raise RequestBlockedError(self.exchanges[-1])
            response = send_request(method, path, headers, content)
            self.exchanges[-1] = self.exchanges[-1]._replace(
                status=response.status, response_body=response.body.decode()
            )
            return response

        self._authenticator.send_request = record_request

    @contextmanager
    def capture_exchanges(self, should_block_writes=False):
        self.exchanges, self.blocks_writes = [], should_block_writes
        try:
            yield self.exchanges
        finally:
            self.exchanges, self.blocks_writes = [], False


def run_probes(service, unblocked_path="no path"):
    process = Process(key=PROCESS, folder_key=FOLDER, workload_id=str(uuid4()))
    with RecordingHttpBackend(service) as backend, Session(backend, 1) as session:
        backend.unblocked_path, prober = unblocked_path, Prober(backend, session, process)
        try:
            return prober.probe_routes()
        finally:
            prober.delete_all_objects()


@cache
def record_probes():
    with FakeService() as service:
        return run_probes(service)


def get_listed_rows(probes, route):
    return next(probe.rows for probe in probes if probe.route == route)


def learn_dialect(rewrite_call, process="support-agent", **tenant_markers):
    """Return the profile and its guessed routes after `rewrite_call` has mutated each call."""

    def rewrite_exchange(probe, exchange):
        url = urlsplit(exchange.url.removeprefix(BASE_URL))
        call = SimpleNamespace(
            name=probe.route,
            verb=probe.route.split(".")[1],
            markers=probe.markers,
            row=probe.rows[0] if probe.rows else {},
            base=BASE_URL,
            method=exchange.method,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            body=json.loads(exchange.body or "null"),
            response=json.loads(exchange.response_body or "null"),
            times=1,
        )
        rewrite_call(call)
        body = call.body if isinstance(call.body, str) else json.dumps(call.body)
        return call.times * [
            exchange._replace(
                method=call.method,
                url=f"{call.base}{call.path}?{urlencode(call.query)}",
                body="" if call.body is None else body,
                response_body=json.dumps(call.response),
            )
        ]

    def rewrite_probe(probe):
        probe = probe._replace(markers=dict(probe.markers), rows=[dict(row) for row in probe.rows])
        batches = [rewrite_exchange(probe, exchange) for exchange in probe.exchanges]
        return probe._replace(exchanges=[exchange for batch in batches for exchange in batch])

    probes = [rewrite_probe(probe) for probe in record_probes()]
    markers = {"tenant": "Staging", **tenant_markers}
    profile, guessed_routes = build_profile(probes, markers, [process])
    assert set(GUID.findall(json.dumps(profile))) <= {NIL_GUID}
    return profile, guessed_routes


def learn_requests(rewrite_call, **tenant_markers):
    return learn_dialect(rewrite_call, **tenant_markers)[0]["requests"]


def override_parts(pattern, **changes):
    """Return a `rewrite_call` that sets `changes` on the routes that match `pattern`."""

    def rewrite_call(call):
        if re.search(pattern, call.name):
            for part, change in changes.items():
                setattr(call, part, change(call) if callable(change) else change)

    return rewrite_call


def add_body_fields(pattern, **fields):
    def build_body(call):
        return call.body | {
            key: value(call) if callable(value) else value for key, value in fields.items()
        }

    return override_parts(pattern, body=build_body)


def test_built_in_profile_is_learned_from_its_requests():
    profile, guessed_routes = learn_dialect(lambda call: None)
    requests = profile["requests"]

    assert (profile["prefix"], profile["criteriaKey"]) == ("agentsruntime_/api/unifiedEvals", "id")
    assert profile["paging"] == {"limit": "limit", "offset": "offset"}
    assert profile["envelope"] == {"items": "value", "total": "count"}
    assert guessed_routes == []
    with FakeService() as service, RecordingHttpBackend(service) as backend:
        for name, request in backend.requests.items():
            assert (requests[name]["method"], requests[name]["path"]) == (
                request.method,
                request.path,
            )
        assert requests["runs.start"]["body"] == backend.requests["runs.start"].body
    assert requests["evalSets.update"]["body"] == {"...": "{fields}"}


def test_ids_may_be_anywhere_in_url():
    def rewrite_call(call):
        if call.name.startswith("evaluations"):
            _, process, _, eval_set, _, *object_path = call.path.split("/")
            call.path = f"Sets({eval_set})/rows" + (f":{call.verb}" if object_path else "")
            call.query |= {"$filter": f"owner eq '{process}'", "f": FOLDER.upper()}
            call.query |= {"row": object_path[0]} if object_path else {}

    scope = {"$filter": "owner eq '{processKey}'", "f": "{folderKey}"}
    assert learn_requests(rewrite_call)["evaluations.delete"] == {
        "method": "DELETE",
        "path": "Sets({evalSetId})/rows:delete",
        "query": scope | {"row": "{id}"},
    }


def test_nested_envelope_is_found_among_other_keys():
    def build_response(call):
        total, limit = call.response["count"], int(call.query["limit"])
        rows = call.response["value"]
        metadata = {"sheets": -(-total // limit), "here": len(rows), "n": total}
        return {"warnings": [], "about": metadata, "data": {"rows": rows}}

    profile, _ = learn_dialect(override_parts("list", response=build_response))
    assert profile["envelope"] == {"items": ["data", "rows"], "total": ["about", "n"]}
    assert "envelope" not in profile["requests"]["schedules.list"]


def test_per_page_count_is_not_the_total():
    rewrite_call = override_parts(
        "list", response=lambda call: call.response | {"count": len(call.response["value"])}
    )
    assert learn_dialect(rewrite_call)[0]["envelope"]["total"] is None


def test_lists_may_have_different_envelopes():
    requests = learn_requests(
        override_parts("schedules.list", query={}, response={"page": 0, "jobs": []})
    )
    assert requests["schedules.list"]["paging"] is None
    assert requests["schedules.list"]["envelope"] == {"items": "jobs", "total": None}


def test_unmarked_list_uses_paging_of_other_lists():
    requests = learn_requests(override_parts("schedules.list", query={"limit": 100, "offset": 0}))
    assert requests["schedules.list"].keys() == {"method", "path"}


def test_wrapped_objects_and_renamed_or_nested_fields_are_learned():
    def rewrite_call(call):
        if call.verb in ("create", "get"):
            call.response = {"id": "request", "data": call.response}
        if call.name in ("evalSets.create", "evalSets.update"):
            call.body["limits"] = {"atOnce": call.body.pop("batchSize")}

    requests = learn_requests(rewrite_call)
    limits = {"limits": {"atOnce": "{batchSize}"}}
    assert requests["evalSets.create"]["body"].items() >= limits.items()
    assert requests["evalSets.update"]["body"] == {"...": "{fields}"} | limits
    assert requests["evalSets.update"]["omit"] == ["batchSize"]
    assert (
        requests["evaluators.get"]["answer"] == requests["schedules.create"]["answer"] == ["data"]
    )


def test_update_may_wrap_the_object():
    def wrap_body(call):
        return {"id": call.row["id"], "set": call.body, "dryRun": False}

    update_entry = learn_requests(override_parts("evalSets.update", body=wrap_body))[
        "evalSets.update"
    ]
    assert update_entry["body"] == {"id": "{id}", "set": {"...": "{fields}"}, "dryRun": False}


def patch_only_changes(call):
    if call.verb == "update":
        identity_keys = (
            "id",
            "createdAt",
            "updatedAt",
            "externalId",
            "workloadId",
            "folderKey",
            "evalSetId",
        )
        changed_keys = call.body.keys() - {*identity_keys, "processKey"}
        call.method, call.body = "PATCH", {key: call.body[key] for key in changed_keys} | {"v": 2}


def test_update_of_only_changes_is_learned_as_all_managed_fields():
    update_entry = learn_requests(patch_only_changes)["evalSets.update"]
    assert (update_entry["method"], update_entry["body"]) == ("PATCH", {"...": "{fields}", "v": 2})
    assert {"id", "externalId", "createdAt"} <= set(update_entry["omit"])
    assert "batchSize" not in update_entry["omit"]


def test_unrecorded_routes_are_guessed_and_reported():
    def rewrite_call(call):
        patch_only_changes(call)
        if call.verb == "delete":
            call.method, call.path = "POST", f"{call.path}/remove"
        if re.fullmatch(r"schedules.(update|delete|pause)|runs.results", call.name):
            call.method, call.body = "GET", None
            call.path = re.sub("/(remove|pause|evalRuns)$", "", call.path)

    profile, guessed_routes = learn_dialect(rewrite_call)
    requests, object_path = profile["requests"], "processes/{processKey}/schedules/{id}"
    assert set(guessed_routes) == {
        "schedules.update",
        "schedules.delete",
        "schedules.pause",
        "runs.results",
    }
    assert requests["schedules.delete"] == {"method": "POST", "path": f"{object_path}/remove"}
    assert requests["schedules.pause"] == {"method": "POST", "path": f"{object_path}/pause"}
    assert requests["schedules.update"]["body"]["..."] == "{fields}"
    assert requests["runs.results"]["path"].endswith("/evalSetRuns/{id}/evalRuns")


def test_schedule_without_get_request_is_addressed_below_its_list():
    profile, _ = learn_dialect(override_parts(r"schedules\.(get|pause)", times=0))
    requests = profile["requests"]
    assert requests["schedules.get"] is None
    assert requests["schedules.pause"]["path"] == "processes/{processKey}/schedules/{id}/pause"


def test_run_list_is_learned():
    rewrite_call = override_parts(
        "runs.list",
        path=f"processes/{PROCESS}/history",
        query=lambda call: {"take": call.query["limit"], "skip": call.query["offset"]},
        response={"runs": []},
    )
    assert learn_requests(rewrite_call)["runs.list"] == {
        "method": "GET",
        "path": "processes/{processKey}/history",
        "paging": {"limit": "take", "offset": "skip"},
        "envelope": {"items": "runs", "total": None},
    }


@pytest.mark.parametrize("changes", [{"times": 0}, {"response": "no list"}])
def test_unusable_run_list_is_guessed_from_the_route_of_a_run(changes):
    def rewrite_call(call):
        call.path = call.path.replace("evalSetRuns", "executions")
        override_parts("runs.list", **changes)(call)

    profile, guessed_routes = learn_dialect(rewrite_call)
    assert guessed_routes == ["runs.list"]
    assert profile["requests"]["runs.list"]["path"] == "processes/{processKey}/executions"


def test_generated_guid_and_timestamp_become_placeholders():
    rewrite_call = add_body_fields(
        "evaluations.create", key=lambda _: str(uuid4()), at=datetime.now(UTC).isoformat()
    )
    body = learn_requests(rewrite_call)["evaluations.create"]["body"]
    assert (body["key"], body["at"]) == ("{newGuid}", "{now}")


PUBLIC_CONSTANTS = {
    "schemaRevision": 20260801,
    "maxBytes": 2**53 - 1,
    "ratio": 0.123456789,
    "workloadTypeId": 101,
    "timeout": "00:20:00",
    "since": "0001-01-01T00:00:00",
    "client": "cli@1.204.0",
    "engine": "OrchestratorJobEvaluationV2",
    "api-version": "2026-08-01-preview",
    "authorizationMode": "Folder",
    "includeSecrets": "false",
    "sortedBy": "name",
    "createdBy": "cli",
    "parent": None,
    "owner": {"id": NIL_GUID},
    "tags": ["runtime", 1],
    "stage": "Staging",
    "workloadType": "Agents",
}


def test_public_constants_are_kept_even_if_equal_to_a_name():
    def rewrite_call(call):
        call.base = call.base.replace("/api/", "/Agents/Staging/20260801/")
        call.query |= {"depth": "25", "version": "1.1"}
        if call.name == "evalSets.create":
            call.body |= PUBLIC_CONSTANTS
        if call.name == "runs.start":
            del call.body["executionConfig"]["tenantId"]
        if call.verb == "list":
            del call.query["limit"], call.query["offset"]

    profile, _ = learn_dialect(rewrite_call, process="Agents")
    assert profile["requests"]["evalSets.create"]["body"].items() >= PUBLIC_CONSTANTS.items()
    assert profile["prefix"] == "agentsruntime_/Agents/Staging/20260801/unifiedEvals"
    assert (profile["query"], profile["paging"]) == ({"depth": "25", "version": "1.1"}, None)


def test_tenant_name_is_identified_by_key_or_format():
    def rewrite_call(call):
        if call.name == "evalSets.create":
            call.path = f"tenants/Staging/{call.path}"
            call.body |= {"tenant": {"name": "Staging"}, "o": "AcmeLabs"}

    create_entry = learn_requests(rewrite_call, organization="AcmeLabs")["evalSets.create"]
    assert create_entry["path"].startswith("tenants/{tenant}/")
    assert (
        create_entry["body"].items()
        >= {"tenant": {"name": "{tenant}"}, "o": "{organization}"}.items()
    )


def test_constants_that_resemble_ids_or_page_sizes_are_kept():
    query = {"api-version": "2026", "$select": "a&b;ü"}
    profile, _ = learn_dialect(
        override_parts("list", query=query, response=lambda call: call.response | {"next": None})
    )
    assert (profile["query"], profile["paging"]) == (query, None)


def test_stored_constant_stays_constant():
    def rewrite_call(call):
        call.query["kind"] = "Agent"
        if call.name == "runs.start":
            call.body["kind"], call.body["revision"] = "Agent", call.markers["createdAt"]
            call.markers |= {"kind": "Agent", "revision": call.markers["createdAt"]}

    profile, _ = learn_dialect(rewrite_call)
    body = profile["requests"]["runs.start"]["body"]
    assert (profile["query"]["kind"], body["kind"], body["revision"]) == (
        "Agent",
        "Agent",
        "{revision}",
    )


def test_constant_equal_to_marker_stays_constant():
    def rewrite_call(call):
        if call.name == "evalSets.create":
            call.markers["status"] = call.body["mode"] = "active"

    assert learn_requests(rewrite_call)["evalSets.create"]["body"]["mode"] == "active"


def test_ignored_paging_is_none():
    rows = get_listed_rows(record_probes(), "evalSets.list")
    assert (
        learn_requests(override_parts("evalSets.list", response=rows))["evalSets.list"]["paging"]
        is None
    )


def test_results_keep_list_paging():
    requests = learn_requests(override_parts("runs.results", query={"limit": 100, "offset": 0}))
    assert requests["runs.results"]["paging"] == {"limit": "limit", "offset": "offset"}


def test_create_constants_are_defaults_in_updates():
    def rewrite_call(call):
        if call.name == "schedules.update":
            call.method, call.body = "GET", None
        elif call.name in ("evalSets.create", "evalSets.update", "schedules.create"):
            call.body["origin"] = "cli"
            if call.row:
                call.row["origin"] = "cli"

    requests = learn_requests(rewrite_call)
    for name in ("evalSets.update", "schedules.update"):
        assert list(requests[name]["body"].items())[:2] == [("origin", "cli"), ("...", "{fields}")]


def test_tenant_guid_is_identified_by_key_or_environment():
    rewrite_call = add_body_fields("evaluators.create", tenant={"id": TENANT_ID})
    requests = learn_requests(rewrite_call, tenantId=UNKNOWN_ID)
    assert requests["evaluators.create"]["body"]["tenant"] == {"id": "{tenantId}"}

    def rename_tenant_key(call):
        if call.name == "runs.start":
            call.body["executionConfig"]["realm"] = call.body["executionConfig"].pop("tenantId")

    with pytest.raises(InexpressibleError, match="set UIPATH_TENANT_ID"):
        learn_dialect(rename_tenant_key)
    assert "{tenantId}" in str(learn_requests(rename_tenant_key, tenantId=TENANT_ID))


def test_run_start_may_use_external_ids_and_rekey_criteria():
    def build_body(call):
        text = json.dumps(call.body)
        for evaluator in call.markers["evaluators"]:
            text = text.replace(evaluator["id"], evaluator["externalId"])
        return text

    assert (
        learn_dialect(override_parts("runs.start", body=build_body))[0]["criteriaKey"]
        == "externalId"
    )


def test_run_start_without_evaluators_sets_no_criteria_key():
    profile, _ = learn_dialect(override_parts("runs.start", body=lambda call: call.body["context"]))
    assert profile["criteriaKey"] is None


def test_rejected_run_start_is_guessed(service, monkeypatch):
    def reject_run(backend, process, eval_set, *_):
        backend.get_object(Collection(process.key, Kind.EVAL_SET), eval_set["id"])
        raise RejectedError("no evaluator on the first page has that externalId")

    monkeypatch.setattr(RecordingHttpBackend, "start_run", reject_run)
    profile, guessed_routes = build_profile(run_probes(service), {}, [])

    assert (guessed_routes, profile["criteriaKey"]) == (["runs.start"], None)
    assert profile["prefix"] == "agentsruntime_/api/unifiedEvals"
    assert profile["requests"]["runs.start"]["path"] == "workloads/executeAndEvaluate"


@pytest.mark.parametrize(
    ("unblocked_path", "expected_message", "expected_create_count"),
    [("/", "cannot block", 0), ("schedules", "could not", 1)],
)
def test_failed_blocking_stops_probes_and_cleans_up(
    service, unblocked_path, expected_message, expected_create_count
):
    with pytest.raises(ServiceError, match=expected_message):
        run_probes(service, unblocked_path)

    assert len(service.list_requests("POST", "schedules")) == expected_create_count
    assert service.take_snapshot() == {} and service.runs == []


def test_stale_lists_are_polled(service):
    service.inject_fault("GET", "evaluators$", Response(200, []), times=2)
    assert len(get_listed_rows(run_probes(service), "evaluators.list")) == 2


def test_fields_returned_under_other_names_are_refused(service):
    service.on_save = lambda kind, body: {key: body[key] for key in body if key != "simulations"}
    with pytest.raises(InexpressibleError, match="evaluations have no field named simulations"):
        run_probes(service)


def test_shared_cause_is_reported_once():
    with pytest.raises(InexpressibleError) as error_info:
        learn_dialect(override_parts("", query=lambda call: call.query | {"token": "abc"}))
    [detail] = error_info.value.details
    assert detail.startswith("25 requests, such as evaluators.create: token in its query")


def build_page_number_query(call):
    limit, offset = int(call.query["limit"]), int(call.query["offset"])
    return {"size": limit, "page": offset // limit + 1}


def get_parent_external_id(call):
    eval_sets = get_listed_rows(record_probes(), "evalSets.list")
    return next(row["externalId"] for row in eval_sets if row["id"] == call.markers["evalSetId"])


def key_items_by_id(call):
    return call.body | {"items": {item["id"]: {} for item in call.body["items"]}}


REFUSED_DIALECTS = {
    "other than an offset": override_parts("evalSets.list", query=build_page_number_query),
    "a page size": override_parts("list", query={"top": 500}),
    "a link or a cursor": override_parts(
        "list", query={}, response=lambda call: {"value": call.response["value"], "next": None}
    ),
    "one list of objects": override_parts("evalSets.list", response={"value": [{"key": 1}]}),
    "not have the object's fields": override_parts(
        "evalSets.update", body=lambda call: [call.body]
    ),
    "takes 2 requests": override_parts("evaluators.delete", times=2),
    "it takes 3 requests": override_parts("evalSets.list", times=3),
    "no such request": override_parts("evaluations.list", times=0),
    "not JSON": override_parts("evaluators.create", body="name=x"),
    "is not one of ['GET']": override_parts("evaluators.list", method="POST"),
    "does not start with": override_parts("runs.start", base=BASE_URL.replace("/Staging", "")),
    "does not hold {processKey}": override_parts("evaluators.list", path="evaluators"),
    "a segment of its path may contain": override_parts(
        "runs.get", path=lambda call: f"{call.path}/48151623"
    ),
    "an object with the `id`": override_parts(
        "evalSets.create", response=lambda call: call.response["id"]
    ),
    "slug in its body follows no marker": add_body_fields(
        "evalSets.create", slug=lambda call: call.body["name"] + "!"
    ),
    "size in its body follows no marker": add_body_fields(
        "runs.start", size=lambda call: len(call.body["items"])
    ),
    "items in its body has keys": override_parts("runs.start", body=key_items_by_id),
    "tenant.org in its body contains an id": add_body_fields(
        "evaluators.create", tenant={"org": UNKNOWN_ID}
    ),
    "org in its body contains an id": add_body_fields("evalSets.create", org=UNKNOWN_ID),
    "parent in its body contains an id": add_body_fields(
        "evaluations.update", parent=get_parent_external_id
    ),
    "token in its query may contain a credential": override_parts(
        "runs.get", query={"token": "abc"}
    ),
    "code in its query may contain a credential": override_parts(
        "runs.get", query={"code": "[redacted]"}
    ),
    "folderPath in its query may contain": override_parts(
        "runs.get", query={"folderPath": "Shared"}
    ),
    "contains a slash": override_parts("evalSets.get", path=lambda call: f"a%2Fb/{call.path}"),
    "has a key that may be": add_body_fields("evalSets.create", **{"support-agent": 1}),
    "its body was not recorded": override_parts("evaluators.create", body=None),
    "at in its body follows no marker": add_body_fields(
        "evalSets.update", at=lambda call: call.row["createdAt"]
    ),
    "sig in its query may contain": override_parts(
        "runs.get", query={"sig": "aGVsbG8xMjM0NTY3ODkwaGVsbG8x"}
    ),
    "createdBy in its body may contain": add_body_fields("evalSets.create", createdBy="someone"),
    "by in its body may contain": add_body_fields("evalSets.create", by="someone@127.0.0.1"),
    "from in its body may contain": add_body_fields("evalSets.create", **{"from": "127.0.0.1"}),
    "agent in its body may contain": add_body_fields("evalSets.create", agent="support-agent"),
    "unitId in its body may contain": add_body_fields("evalSets.create", unitId=4815),
}


@pytest.mark.parametrize("reason", REFUSED_DIALECTS)
def test_inexpressible_request_is_named_without_its_value(reason):
    with pytest.raises(InexpressibleError, match=re.escape(reason)) as error_info:
        learn_dialect(REFUSED_DIALECTS[reason])
    assert not GUID.search(str(error_info.value)) and "someone@" not in str(error_info.value)
