"""Builds the API profile from the learned routes, and guesses those that were not recorded."""

import re
from collections import defaultdict
from urllib.parse import urlsplit

from uip_evalsync.backends.http.profile import (
    derive_run_list_route,
    find_profile_problems,
    load_profile,
)
from uip_evalsync.backends.http.templates import SPREAD, find_evaluator_id_field
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.learning.inference import GUID, InexpressibleError, TemplateInferrer
from uip_evalsync.learning.probes import Probe
from uip_evalsync.learning.routes import get_constant_fields, learn_route
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.values import JsonObject, group_by

_LITERAL_SEGMENT = re.compile(r"[\w~-][\w.~-]*")
# `uip` may send these only for an existing schedule or run, or for a valid set.
_GUESSABLE_ROUTE = re.compile(r"schedules\.(update|delete|pause|resume)|runs\.(start|list|results)")


def build_profile(
    probes: list[Probe], tenant_markers: JsonObject, private_names: list[str]
) -> tuple[JsonObject, list[str]]:
    """Return the profile for `probes` and its guessed routes, or raise InexpressibleError.

    `tenant_markers` apply to every probe. No constant may contain one of `private_names`.
    """
    hosts = {
        urlsplit(exchange.url).hostname or "" for probe in probes for exchange in probe.exchanges
    }
    private_names, generated_guids = [*private_names, *hosts], _find_generated_guids(probes)
    definitions: JsonObject = {}
    guessed_routes = []
    routes_by_error: dict[str, list[str]] = defaultdict(list)
    for route, route_probes in group_by(probes, lambda probe: probe.route).items():
        inferrer = TemplateInferrer(tenant_markers, private_names, generated_guids[route])
        try:
            definition = learn_route(route_probes, inferrer, definitions)
        except InexpressibleError as error:
            definition = None
            # Only `scores --from-service` lists runs, so a guess is better than no profile.
            if route != "runs.list":
                routes_by_error[error.message].append(route)
                continue
        # `uip` may read the run before its results, and stop since it does not exist.
        run_url = [get_value_at(definitions, ("runs.get", key)) for key in ("path", "query")]
        if (
            route == "runs.results"
            and definition
            and [definition["path"], definition["query"]] == run_url
        ):
            definition = None
        if definition or (route.endswith(".get") and route != "runs.get"):
            definitions[route] = (
                definition  # without a get request, the http backend searches the list
            )
        elif _GUESSABLE_ROUTE.fullmatch(route):
            guessed_routes.append(route)
        else:
            routes_by_error["no such request was recorded"].append(route)

    details = [f"{_format_routes(routes)}: {error}" for error, routes in routes_by_error.items()]
    if not details:
        start_body = get_value_at(definitions, ("runs.start", "body"), None)
        definitions |= {route: _guess_route(route, definitions) for route in guessed_routes}
        profile = _factor_out_defaults(definitions, find_evaluator_id_field(start_body))
        details = [problem.message for problem in find_profile_problems(profile)]
    if details:
        raise InexpressibleError("a profile cannot express what `uip` sends", details=details)
    return profile, guessed_routes


def _find_generated_guids(probes: list[Probe]) -> dict[str, set[str]]:
    """Return, by route, the GUIDs whose first occurrence in `probes` is in a request."""
    generated_guids: dict[str, set[str]] = defaultdict(set)
    seen_guids: set[str] = set()
    for probe in probes:
        for exchange in probe.exchanges:
            sent_guids = set(GUID.findall(f"{exchange.url} {exchange.body}".lower()))
            generated_guids[probe.route] |= sent_guids - seen_guids
            seen_guids.update(sent_guids, GUID.findall(exchange.response_body.lower()))
    return generated_guids


def _format_routes(routes: list[str]) -> str:
    return routes[0] if len(routes) == 1 else f"{len(routes)} requests, such as {routes[0]}"


def _guess_route(route: str, definitions: JsonObject) -> JsonObject:
    """Return a definition for `route`, modeled on `definitions` and the built-in routes."""
    collection, verb = route.split(".")
    if verb in ("start", "list"):
        definition: JsonObject = load_profile(None)["requests"][route]
        root = (
            definitions["evaluators.list"]["path"].partition("/{processKey}")[0].rpartition("/")[0]
        )
        definition["path"] = f"{root}/{definition['path']}"
        return definition | (
            derive_run_list_route(definitions["runs.get"]) if verb == "list" else {}
        )
    path, query = _get_object_url(collection, definitions)
    if verb == "results":
        return {"method": "GET", "path": f"{path}/evalRuns", "query": query, "paging": None}
    if verb in ("pause", "resume"):
        return {"method": "POST", "path": f"{path}/{verb}", "query": query}
    # An update or a delete is that of an eval set, at a schedule's URL.
    set_definition, (set_path, _) = (
        definitions[f"evalSets.{verb}"],
        _get_object_url("evalSets", definitions),
    )
    path += set_definition["path"].partition(set_path)[2]
    definition = {"method": set_definition["method"], "path": path, "query": query}
    if verb == "update":
        set_fields = {field.wire_name for field in KINDS[Kind.EVAL_SET].fields}
        definition["body"] = get_constant_fields(definitions, Kind.SCHEDULE) | {SPREAD: "{fields}"}
        definition["omit"] = [key for key in set_definition["omit"] if key not in set_fields]
    return definition


def _get_object_url(collection: str, definitions: JsonObject) -> tuple[str, JsonObject]:
    """Return the path and the query that address one object of `collection`."""
    if definition := definitions[f"{collection}.get"]:
        return definition["path"], definition["query"]
    definition = definitions[f"{collection}.list"]
    return definition["path"] + "/{id}", definition["query"]


def _factor_out_defaults(definitions: JsonObject, criteria_key: str | None) -> JsonObject:
    """Return the profile of `definitions`, with their common prefix and list settings."""
    parent_paths = [
        definition["path"].split("/")[:-1] for definition in definitions.values() if definition
    ]
    prefix_segments = []
    for segments in zip(*parent_paths, strict=False):
        if len(set(segments)) > 1 or not _LITERAL_SEGMENT.fullmatch(segments[0]):
            break
        prefix_segments.append(segments[0])
    prefix = "/".join(prefix_segments)
    first_list = definitions["evaluators.list"]
    defaults = {key: first_list[key] for key in first_list if key not in ("method", "path")}
    requests: JsonObject = dict.fromkeys(sorted(definitions))
    for route in filter(definitions.get, requests):
        implied_values = {"omit": [], "answer": [], **defaults}
        if route == "runs.results":  # the built-in profile sets its paging
            del implied_values["paging"]
        elif not route.endswith((".create", ".update", ".start")):
            implied_values["body"] = None
        definition = definitions[route] | {
            "path": definitions[route]["path"].removeprefix(f"{prefix}/")
        }
        requests[route] = {
            key: value
            for key, value in definition.items()
            if (key, value) not in implied_values.items()
        }
    return {"prefix": prefix, **defaults, "criteriaKey": criteria_key, "requests": requests}
