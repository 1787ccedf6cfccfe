"""The service as backends/http/profile.yaml describes it, with fault injection.

It shares evalsync's inferred routes, so it shows that evalsync is consistent with them, and not
that they are correct.
"""

import base64
import re
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from urllib.parse import parse_qsl, unquote
from uuid import uuid4

from fakes.server import DISCONNECT, LoopbackServer, Response
from fakes.store import FOLDER, PROCESS, Store

TOKEN = "fake-token-77ab03e1"
CLIENT_ID = "fake-client"
CLIENT_SECRET = "fake-secret-41c9d0f2"

_REQUIRED_FIELDS = {
    "evaluators": ("name", "description", "evaluatorTypeId", "workloadId", "folderKey"),
    "evalSets": ("name", "workloadId", "folderKey"),
    "evaluations": ("name", "inputs", "folderKey"),
    "schedules": ("evalSetId", "cronExpression"),
}


def build_problem_response(status, title="Something went wrong.", headers=None, **extra_fields):
    body = {"title": title, "status": status, "traceId": "00-fake-trace-00", **extra_fields}
    return Response(status, body, headers)


@dataclass
class Dialect:
    """The unpublished details of the API. The fake `uip` uses the same ones."""

    prefix: str = "agentsruntime_/api/unifiedEvals"
    segments: dict = field(default_factory=dict)
    """Replacements for path segments of the default routes, such as {"evalSets": "datasets"}."""
    query: dict = field(default_factory=dict)
    """Query parameters that every request must have."""
    paging: tuple | None = ("limit", "offset")
    items: str | None = "value"
    """The dotted key path of the rows in a list response. None means a bare array."""
    total: str | None = "count"
    constants: dict = field(default_factory=dict)
    """Required in the body of every create and update."""
    has_nested_schedules: bool = False
    evaluator_id_field: str = "id"
    """Which of an evaluator's ids `uip` sends when it starts a run."""

    def split_path(self, path):
        """Return the segments of `path` below the prefix, named as in the default routes."""
        default_names = dict.fromkeys(self.segments, "unknown")
        default_names |= {custom_name: name for name, custom_name in self.segments.items()}
        segments = path.removeprefix(f"{self.prefix}/").split("/")
        return [default_names.get(segment, unquote(segment)) for segment in segments]

    def wrap_rows(self, rows, total):
        if self.items is None:
            return rows
        response_body = {}
        for key_path, value in ((self.items, rows), (self.total, total)):
            if key_path:
                *parent_keys, key = key_path.split(".")
                container = response_body
                for segment in parent_keys:
                    container = container.setdefault(segment, {})
                container[key] = value
        return response_body


def _delegate_to_dialect(name):
    return property(
        lambda service: getattr(service.dialect, name),
        lambda service, value: setattr(service.dialect, name, value),
    )


class FakeService(Store):
    prefix = _delegate_to_dialect("prefix")
    paging = _delegate_to_dialect("paging")

    def __init__(self, latency=0.0, tls=None):
        super().__init__()
        self.latency = latency
        self.dialect = Dialect()
        self.max_page_size = 100
        self.envelope = lambda rows, total: self.dialect.wrap_rows(rows, total)
        self.on_save = lambda kind, body: body
        """Transforms a request body before it is stored."""
        self.tokens = {TOKEN}
        self.processes = [("Shared/Support", "support-agent", PROCESS)]
        self.requests = []
        self.interceptors = []
        """Middleware: each takes the request and the next handler, and returns the Response."""
        self.server = LoopbackServer(self._receive_request, tls)
        self.url = f"{self.server.origin}/acme/Staging"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.close()

    @property
    def writes(self):
        api_requests = (request for request in self.requests if self.prefix in request.path)
        return [request for request in api_requests if request.method != "GET"]

    def list_requests(self, method, path_substring):
        return [
            request
            for request in self.requests
            if request.method == method and path_substring in request.path
        ]

    def inject_fault(
        self,
        method,
        path,
        response,
        *,
        times=1,
        skip_count=0,
        body_substring="",
        takes_effect=False,
    ):
        """Return `response` (or that status) for `times` matching requests, after `skip_count`.

        A request matches `method`, the regular expression `path` and `body_substring`.
        With `takes_effect`, the request is also processed.
        """
        response = build_problem_response(response) if isinstance(response, int) else response
        match_counter = count()

        def intercept_request(request, proceed):
            is_match = request.method == method and re.search(path, request.path)
            if not (
                is_match
                and body_substring in request.text
                and 0 <= next(match_counter) - skip_count < times
            ):
                return proceed()
            if takes_effect:
                proceed()
            return response

        self.interceptors.append(intercept_request)

    def drop_response(self, method, path, **conditions):
        self.inject_fault(method, path, DISCONNECT, takes_effect=True, **conditions)

    def _receive_request(self, request):
        self.requests.append(request)
        time.sleep(self.latency)
        proceed = partial(self._handle_request, request)
        for interceptor in self.interceptors:
            proceed = partial(interceptor, request, proceed)
        return proceed()

    def _handle_request(self, request):
        if request.headers.get("User-Agent", "python-").lower().startswith("python-"):
            return Response(403, b"<html>Blocked</html>")
        if request.path == "/identity_/connect/token":
            return self._issue_token(dict(parse_qsl(request.text)))
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return build_problem_response(401, "Unauthorized")
        relative_path = request.path.split("/", 3)[-1]
        if relative_path == "orchestrator_/odata/Releases":
            return self._list_releases(request)
        if not relative_path.startswith(f"{self.prefix}/"):
            return build_problem_response(404, "Not Found")
        if not request.query.items() >= self.dialect.query.items():
            return build_problem_response(400, "A query parameter is missing.")
        with self.lock:
            match self.dialect.split_path(relative_path):
                case ["workloads", "executeAndEvaluate"] if request.method == "POST":
                    return self._start_run(request.json)
                case ["processes", process, "evalSetRuns"]:
                    return Response(200, self._get_page(self.get_run_table(process), request.query))
                case ["processes", _, "evalSetRuns", run_id]:
                    return self._read_run(run_id, self.poll_run)
                case ["processes", _, "evalSetRuns", run_id, "evalRuns"]:
                    return self._read_run(run_id, self.list_results)
                case ["processes", process, *segments]:
                    return self._route_request(request, process, segments)
        return build_problem_response(404, "Not Found")

    def _start_run(self, body):
        required_keys = ("workloadId", "context", "evaluatorConfigs", "items", "executionConfig")
        if errors := {key: ["Required."] for key in required_keys if not body.get(key)}:
            return build_problem_response(400, "The request is not valid.", errors=errors)
        return Response(200, {"evalSetRunId": self.start_run(body).id})

    def _read_run(self, run_id, read_run):
        for run in self.runs:
            if run.id == run_id:
                return Response(200, read_run(run))
        return build_problem_response(404, "No such run.")

    def _issue_token(self, form):
        if (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
            return Response(400, {"error": "invalid_client"})
        token = f"issued-{uuid4().hex}"
        self.tokens.add(token)
        return Response(200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def _list_releases(self, request):
        folder = request.headers["X-UIPATH-FolderPath"]
        if encoded_folder := request.headers["X-UIPATH-FolderPath-Encoded"]:
            folder = base64.b64decode(encoded_folder).decode("utf-16-le")
        name_filter = re.fullmatch(r"Name eq '((?:[^']|'')*)'", request.query.get("$filter", ""))
        rows = [
            {"Name": name, "Key": key, "FolderKey": FOLDER, "ProcessKey": "Some.Package"}
            for path, name, key in self.processes
            if path == folder and (not name_filter or name == name_filter[1].replace("''", "'"))
        ]
        return Response(200, {"value": rows})

    def _route_request(self, request, process, segments):
        set_id = None
        if segments[2:3] == ["evaluations"]:
            set_id, segments = segments[1], segments[2:]
            if set_id not in self.get_table("evalSets", process=process):
                return build_problem_response(404, "No such eval set.")
        kind, object_id, verb = (*segments, None, None)[:3]
        if kind not in _REQUIRED_FIELDS or verb not in (None, "pause", "resume"):
            return build_problem_response(404, "Not Found")
        table = self.get_table(kind, set_id, process)
        if object_id and object_id not in table:
            return build_problem_response(404, "No such object.")
        row = table.get(object_id)
        if verb:
            self.edit_row(row, status={"pause": "paused", "resume": "active"}[verb])
            return Response(200, dict(row))
        if request.method == "GET":
            return Response(200, dict(row) if row else self._get_page(table, request.query))
        if request.method == "DELETE":
            self.check_removal(process, kind, row)
            self.remove_row(kind, row, process)
            return Response(204)
        return self._save_object(process, kind, set_id, row, request.json)

    def _get_page(self, table, query):
        if self.paging is None:
            return self.envelope([dict(row) for row in table.values()], len(table))
        limit_name, offset_name = self.paging
        start_index = int(query.get(offset_name, 0))
        page_size = min(int(query.get(limit_name, self.max_page_size)), self.max_page_size)
        rows = [dict(row) for row in islice(table.values(), start_index, start_index + page_size)]
        return self.envelope(rows, len(table))

    def _save_object(self, process, kind, set_id, row, body):
        errors = {key: ["Required."] for key in _REQUIRED_FIELDS[kind] if body.get(key) is None}
        required_values = dict(self.dialect.constants)
        if kind == "schedules" and self.dialect.has_nested_schedules:
            required_values["executionConfig"] = {"processKey": process, "folderKey": FOLDER}
        errors |= {
            key: ["Not as expected."]
            for key in required_values
            if body.get(key) != required_values[key]
        }
        if errors:
            return build_problem_response(400, "The request is not valid.", errors=errors)
        self.check_new_references(process, row or {}, body)
        body = self.on_save(kind, {key: body[key] for key in body if key != "status"})
        if row:
            self.replace_row(kind, row, body)
            return Response(200, dict(row))
        parent = {"evalSetId": set_id} if set_id else {}
        return Response(201, dict(self.add_row(kind, process, **{**body, **parent})))
