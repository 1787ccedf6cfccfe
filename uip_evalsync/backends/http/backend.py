"""The backend that sends the API profile's requests over HTTP."""

import json
from collections.abc import Iterator
from urllib.parse import quote, urlencode, urlsplit

from uip_evalsync.backends.address import URL_FORM, parse_address
from uip_evalsync.backends.base import Backend, Collection, Page, Row
from uip_evalsync.backends.http.auth import ROUTES_HINT, Authenticator
from uip_evalsync.backends.http.profile import RequestSpec, build_requests, load_profile
from uip_evalsync.backends.http.releases import ReleasesApi
from uip_evalsync.backends.http.templates import (
    OMITTED,
    PLACEHOLDER,
    Values,
    build_run_values,
    find_evaluator_id_field,
    find_placeholders,
    generate_values,
    render_template,
)
from uip_evalsync.backends.http.transport import Transport
from uip_evalsync.backends.http_errors import HttpResponse
from uip_evalsync.backends.settings import Settings
from uip_evalsync.errors import EvalsyncError, NotFoundError, ServiceError, TransientError
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.model.objects import Process, Target
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import Json, JsonObject

_JSON_HEADERS = {"Content-Type": "application/json"}
_SET_PLACEHOLDERS = {"folderKey", "workloadId"}
_OBJECT_PLACEHOLDERS = _SET_PLACEHOLDERS | {"externalId", "evalSetId"}
_MAX_PAGE_COUNT = 5_000


class HttpBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        if not settings.url:
            hint = f"set it, or --url, to {URL_FORM}"
            raise EvalsyncError("UIPATH_URL is empty or not set", hint)
        address = parse_address(settings.url, settings.tenant)
        if not (address.organization and address.tenant):
            url_part = "tenant" if address.organization else "organization"
            raise EvalsyncError(f"UIPATH_URL (or --url) names no {url_part}", f"write {URL_FORM}")
        self.target = Target("http", str(address), address.tenant)
        profile, tenant_path = load_profile(settings.api_profile), urlsplit(str(address)).path
        self.requests = build_requests(profile)
        self.page_size = get_value_at(profile, ("paging", "pageSize"), self.page_size)
        self.criteria_key = profile["criteriaKey"]
        self._base_path = f"{tenant_path}/{profile['prefix'].strip('/')}"
        self._tenant_values = {"organization": address.organization, "tenant": address.tenant}
        if settings.tenant_id:
            self._tenant_values["tenantId"] = settings.tenant_id
        self._folder_keys: dict[str, str] = {}
        self._transport = Transport(address.origin)
        self._authenticator = Authenticator(settings, self._transport)
        releases_path = f"{tenant_path}/{profile['releases'].strip('/')}"
        self._releases = ReleasesApi(self._authenticator, releases_path)

    def find_process(self, name: str, folder: str) -> Process:
        return self._releases.find_process(name, folder)

    def list_processes(self, folder: str) -> list[Process]:
        return self._releases.list_processes(folder)

    def register_process(self, process: Process) -> None:
        self._folder_keys[process.key] = process.folder_key

    def fetch_page(self, collection: Collection, offset: int, limit: int) -> Page:
        request = self._get_request(collection, "list")
        return self._fetch_page(request, self._build_values(request, collection, {}), offset, limit)

    def get_object(self, collection: Collection, object_id: str) -> Row:
        """Fetch `object_id` by the profile's `get` request or, without one, from its list."""
        if f"{collection.kind}s.get" not in self.requests:
            return self._find_row_in_list(collection, object_id)
        row, request_line = self._send_object_request(collection, "get", {"id": object_id})
        if str(row.get("id")).lower() != object_id.lower():
            raise ServiceError(f"{request_line} did not return that object", ROUTES_HINT)
        return row

    def create_object(self, collection: Collection, body: Row) -> Row:
        """Send `body`. A new evaluator is fetched if the response has only its id."""
        row, request_line = self._send_object_request(collection, "create", body)
        if not (isinstance(row.get("id"), str) and row["id"]):
            raise TransientError(f"{request_line} did not return the object's id", ROUTES_HINT)
        if collection.kind is not Kind.EVALUATOR or row.keys() & {"name", "externalId"}:
            return row
        return self._fetch_created_row(collection, row["id"])

    def update_object(self, collection: Collection, row: Row, changes: Row) -> Row | None:
        """Send `row` with `changes`, or only `changes` and the ids if the profile says so."""
        if self._get_request(collection, "update").sends_only_changes:
            field_names = {field.wire_name for field in KINDS[collection.kind].fields}
            row = {key: value for key, value in row.items() if key not in field_names}
        return self._send_object_request(collection, "update", row | changes)[0]

    def set_paused(self, collection: Collection, schedule_id: str, is_paused: bool) -> None:
        self._send_action(collection, "pause" if is_paused else "resume", schedule_id)

    def delete_object(self, collection: Collection, object_id: str) -> None:
        self._send_action(collection, "delete", object_id)

    def start_run(
        self, process: Process, eval_set: Row, evaluators: list[Row], evaluations: list[Row]
    ) -> str:
        """Send the `runs.start` request for `eval_set`, and return the run's id."""
        request, context = self.requests["runs.start"], self._build_run_context(process)
        if id_field := find_evaluator_id_field(request.body):
            evaluations = list(_rekey_criteria(id_field, evaluators, evaluations))
        values = build_run_values(context, eval_set, evaluators, evaluations)
        run, request_line = self._fetch_object(request, values)
        run_id = run.get("evalSetRunId") or run.get("id")
        if not (isinstance(run_id, str) and run_id):
            raise TransientError(f"{request_line} did not return the run's id", ROUTES_HINT)
        return run_id

    def get_run_state(self, process: Process, run_id: str) -> Row:
        values = self._build_run_context(process) | {"id": run_id}
        run, request_line = self._fetch_object(self.requests["runs.get"], values)
        if not run:
            raise ServiceError(f"{request_line} did not return a run", ROUTES_HINT)
        return run

    def list_run_results(self, process: Process, run_id: str) -> list[Row]:
        values = self._build_run_context(process) | {"id": run_id}
        return list(self._iterate_rows(self.requests["runs.results"], values))

    def fetch_run_page(self, process: Process, offset: int, limit: int) -> Page:
        request = self.requests["runs.list"]
        return self._fetch_page(request, self._build_run_context(process), offset, limit)

    def close(self) -> None:
        self._transport.close()

    def check_sign_in(self) -> str:
        self._authenticator.get_token()
        self._releases.check_tenant()
        return f"the tenant accepts {self._authenticator}"

    def _get_request(self, collection: Collection, verb: str) -> RequestSpec:
        return self.requests[f"{collection.kind}s.{verb}"]

    def _build_run_context(self, process: Process) -> JsonObject:
        return self._tenant_values | {"processKey": process.key, "folderKey": process.folder_key}

    def _build_values(self, request: RequestSpec, collection: Collection, row: Row) -> JsonObject:
        """Return the placeholder values for `request` about `row`, which may be partial."""
        # A field of the object must not override the request's destination.
        values = {**row, **self._tenant_values, "processKey": collection.process_key}
        if collection.process_key in self._folder_keys:
            values.setdefault("folderKey", self._folder_keys[collection.process_key])
        values["fields"] = {
            key: value for key, value in row.items() if key not in request.omitted_keys
        }
        if collection.set_id:
            values["evalSetId"] = collection.set_id
        if request.placeholders & {"newGuid", "now"}:
            values |= generate_values()
        missing_names = (request.placeholders & _SET_PLACEHOLDERS) - values.keys()
        if missing_names and collection.kind is not Kind.EVAL_SET and "evalSetId" in values:
            set_collection = Collection(collection.process_key, Kind.EVAL_SET)
            eval_set = self.get_object(set_collection, values["evalSetId"])
            values |= {name: eval_set[name] for name in missing_names if name in eval_set}
        return values

    def _send_object_request(self, collection: Collection, verb: str, row: Row) -> tuple[Row, str]:
        request = self._get_request(collection, verb)
        return self._fetch_object(request, self._build_values(request, collection, row))

    def _fetch_object(self, request: RequestSpec, values: Values) -> tuple[Row, str]:
        """Return the object in the response to `request`, or {}, and the request line."""
        response = self._send_request(request, values)
        body = response.parse_json()
        row = get_value_at(body, request.response_path, None) or body  # it may be unwrapped
        return row if isinstance(row, dict) else {}, response.request_line

    def _send_action(self, collection: Collection, verb: str, object_id: str) -> None:
        """Send `verb` for `object_id`, fetching its row first if the template needs other ids."""
        request = self._get_request(collection, verb)
        values = self._build_values(request, collection, {"id": object_id})
        if (request.placeholders & _OBJECT_PLACEHOLDERS) - values.keys():
            values = self._build_values(request, collection, self.get_object(collection, object_id))
        self._send_request(request, values)

    def _find_row_in_list(self, collection: Collection, object_id: str) -> Row:
        """Return the row of `object_id` by listing `collection`, or raise NotFoundError."""
        request = self._get_request(collection, "list")
        for row in self._iterate_rows(request, self._build_values(request, collection, {})):
            if row.get("id") == object_id:
                return row
        raise NotFoundError("it no longer exists")

    def _iterate_rows(self, request: RequestSpec, values: Values) -> Iterator[Row]:
        """Yield the rows of every page of `request`. Only an empty page ends a paged list."""
        offset, previous_rows = 0, None
        for _ in range(_MAX_PAGE_COUNT):
            rows = self._fetch_page(request, values, offset, self.page_size).rows
            if rows == previous_rows or not all(isinstance(row, dict) for row in rows):
                break
            yield from rows
            if not (rows and request.paging):
                return
            offset, previous_rows = offset + len(rows), rows
        raise ServiceError(f"the list at {request.path} is not paged as expected", ROUTES_HINT)

    def _fetch_page(self, request: RequestSpec, values: Values, offset: int, limit: int) -> Page:
        """Return the page of `request` at `offset`. An unpaged list must be complete."""
        if request.paging:
            page_query = {request.paging["limit"]: limit, request.paging["offset"]: offset}
            page_query.pop(None, None)
            paged_request = request._replace(query=request.query | page_query)
            return _parse_page(self._send_request(paged_request, values), request)
        response = self._send_request(request, values)
        rows, total, size = _parse_page(response, request)
        if total not in (None, len(rows)):
            message = f"{response.request_line} gave {len(rows):,} of {total:,} objects"
            raise ServiceError(f"{message}, but `paging` is null", ROUTES_HINT)
        return Page(rows[offset:], len(rows), size)

    def _send_request(self, request: RequestSpec, values: Values) -> HttpResponse:
        """Render `request` with the placeholder `values`, and send it."""
        url = f"{self._base_path}/{_render_path(request.path, values)}"
        if query := _render_query(request.query, values):
            url += f"?{query}"
        if request.body is None:
            return self._authenticator.send_request(request.method, url, {})
        body = render_template(request.body, values)
        content = json.dumps({} if body is OMITTED else body).encode()
        return self._authenticator.send_request(request.method, url, _JSON_HEADERS, content)


def _rekey_criteria(id_field: str, evaluators: list[Row], evaluations: list[Row]) -> Iterator[Row]:
    """Yield `evaluations` with criteria keyed by `id_field`, since a run ignores other keys."""
    new_keys = {}
    for row in evaluators:
        for evaluator_id in filter(None, (row["id"], row.get("externalId"))):
            new_keys[evaluator_id.lower()] = row.get(id_field) or row["id"]
    for row in evaluations:
        if criteria := row.get("evaluationCriterias"):
            criteria = {new_keys.get(key.lower(), key): value for key, value in criteria.items()}
            row = row | {"evaluationCriterias": criteria}
        yield row


def _render_path(template: str, values: Values) -> str:
    """Return the path `template` with `values` substituted and percent-encoded."""

    def render_segment(name: str) -> str:
        text = str(_require_value(name, values))
        if not text.strip("."):  # as a path segment, `..` would address another object
            raise ServiceError(f"the service gave {text!r} as an id", ROUTES_HINT)
        return quote(text, safe="", errors="replace")

    return PLACEHOLDER.sub(lambda match: render_segment(match[1]), template)


def _render_query(template: JsonObject, values: Values) -> str:
    """Return the query string for `template` and `values`, or "" if it has no parameters."""
    if not template:
        return ""
    for name in find_placeholders(template) - {"tenantId"}:
        _require_value(name, values)
    parameters = render_template(template, values)
    if parameters is OMITTED:
        return ""
    boolean_parameters = {
        key: json.dumps(value) for key, value in parameters.items() if isinstance(value, bool)
    }
    return urlencode(parameters | boolean_parameters, doseq=True, safe="$", errors="replace")


def _require_value(name: str, values: Values) -> Json:
    if values.get(name) is None:
        hint = "set UIPATH_TENANT_ID to the tenant's GUID" if name == "tenantId" else ROUTES_HINT
        raise ServiceError(f"a route of the API profile needs {{{name}}}, which is not known", hint)
    return values[name]


def _parse_page(response: HttpResponse, request: RequestSpec) -> Page:
    """Return the page in `response`. An unknown shape is an error, never an empty list."""
    body = response.parse_json()
    if isinstance(body, list):
        return Page(body, None, len(response.body))
    if not isinstance(body, dict):
        raise ServiceError(f"{response.request_line} returned no JSON list", ROUTES_HINT)
    rows = get_value_at(body, request.items_path, None)
    total = get_value_at(body, request.total_path, None) if request.total_path else None
    if isinstance(rows, list) and (total is None or type(total) is int):
        return Page(rows, total, len(response.body))
    raise ServiceError(
        f"{response.request_line} returned an unknown shape, with the keys {format_list(body)}",
        "`evalsync doctor --learn FILE` writes an API profile (--api-profile) that names those "
        "of the list and its total, as `envelope: {items: KEY, total: KEY}`; or use --backend uip",
    )
