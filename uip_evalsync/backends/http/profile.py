"""The API profile: the inferred default routes, merged with a user's overrides."""

from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from pkgutil import get_data
from typing import NamedTuple

import yaml
lazy from jsonschema import Draft7Validator

from uip_evalsync.backends.http.templates import AS, EACH, SPREAD, find_placeholders
from uip_evalsync.errors import EvalsyncError, Location, ManifestError, Problem
from uip_evalsync.files import is_regular_file, load_schema, path_exists
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.sources.yaml_parser import read_plain_yaml
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import Json, JsonObject, KeyPath, walk_json

ID_PLACEHOLDERS = frozenset(
    {"processKey", "folderKey", "workloadId", "evalSetId", "id", "externalId", "tenantId"}
)
"""The placeholders whose value is a GUID."""
URL_PLACEHOLDERS = ID_PLACEHOLDERS | {"organization", "tenant", "newGuid"}
BODY_PLACEHOLDERS = (
    URL_PLACEHOLDERS | {"now"} | {field.wire_name for kind in Kind for field in KINDS[kind].fields}
)
_MAX_BYTES = 100_000
_WHOLE_OBJECT = {SPREAD: "{fields}"}


class RequestSpec(NamedTuple):
    """One request's template, with the settings that it inherits from the profile."""

    method: str
    path: str
    query: JsonObject
    paging: JsonObject | None
    items_path: KeyPath
    total_path: KeyPath
    body: Json
    omitted_keys: Sequence[str]
    sends_only_changes: bool
    response_path: KeyPath
    placeholders: frozenset[str]


class ProfileProblem(NamedTuple):
    key_path: KeyPath
    message: str
    hint: str = ""


def load_profile(path: Path | None) -> JsonObject:
    """Return the built-in profile, merged with the overrides in the file `path` if there is one."""
    return _apply_overrides(_read_overrides(path) if path else {})


def build_requests(profile: JsonObject) -> dict[str, RequestSpec]:
    """Return the non-null requests of `profile` by name, such as `evalSets.update`."""
    definitions = _expand_routes(profile["routes"])
    shared_settings = {key: profile[key] for key in ("query", "paging", "envelope")}
    requests = {}
    for name in definitions | profile["requests"]:
        if (override := profile["requests"].get(name, {})) is not None:
            requests[name] = _build_request(shared_settings | definitions.get(name, {}) | override)
    return requests


def find_profile_problems(overrides: JsonObject) -> list[ProfileProblem]:
    """Return the problems that make `overrides` unusable."""
    if problems := list(_find_schema_problems(overrides)):
        return problems
    for name, request in build_requests(_apply_overrides(overrides)).items():
        for key_path, message, hint in _find_request_problems(name, request):
            key_path = ("requests", name, *key_path)
            problems.append(ProfileProblem(key_path, f"{name}: {message}", hint))
    return problems


def _apply_overrides(overrides: JsonObject) -> JsonObject:
    """Return the built-in profile with `overrides` merged into it."""
    defaults: JsonObject = yaml.load(get_data(__package__, "profile.yaml") or b"", yaml.CSafeLoader)
    profile = dict(defaults)
    for key, value in overrides.items():
        profile[key] = defaults[key] | value if isinstance(value, dict) else value
    requests = profile["requests"]
    for name, definition in defaults["requests"].items():
        requests[name] = definition | requests[name]
    if "runs.list" not in overrides.get("requests", {}):
        requests["runs.list"] |= derive_run_list_route(requests["runs.get"])
    return profile


def derive_run_list_route(run_definition: JsonObject) -> JsonObject:
    """Return the list's path and query for the `runs.get` of `run_definition`, or else {}."""
    route: JsonObject = {
        key: run_definition[key] for key in ("path", "query") if key in run_definition
    }
    route["path"] = route["path"].removesuffix("/{id}")
    names = find_placeholders(route)
    return route if "processKey" in names and names.isdisjoint(("id", "externalId")) else {}


def _build_request(definition: JsonObject) -> RequestSpec:
    """Convert `definition`, one of the profile's `requests`, to a RequestSpec."""
    templates = [definition["path"], definition["query"], definition.get("body")]
    return RequestSpec(
        method=definition["method"],
        path=definition["path"],
        query=definition["query"],
        paging=definition["paging"],
        items_path=_to_key_path(definition["envelope"].get("items")),
        total_path=_to_key_path(definition["envelope"].get("total")),
        body=definition.get("body"),
        omitted_keys=definition.get("omit", ()),
        sends_only_changes=definition.get("onlyChanges", False),
        response_path=_to_key_path(definition.get("answer")),
        placeholders=frozenset(find_placeholders(templates)),
    )


def _to_key_path(keys: str | list[str] | None) -> KeyPath:
    return (keys,) if isinstance(keys, str) else tuple(keys or ())


def _expand_routes(routes: JsonObject) -> dict[str, JsonObject]:
    """Return the default request definitions for the collection paths in `routes`."""
    paths = {name: route.strip("/") for name, route in routes.items()}
    definitions: dict[str, JsonObject] = {
        f"schedules.{verb}": {"method": "POST", "path": paths[verb]} for verb in ("pause", "resume")
    }
    for kind in Kind:
        collection_path = paths[f"{kind}s"]
        object_path = collection_path + "/{id}"
        definitions |= {
            f"{kind}s.list": {"method": "GET", "path": collection_path},
            f"{kind}s.create": {"method": "POST", "path": collection_path, "body": _WHOLE_OBJECT},
            f"{kind}s.get": {"method": "GET", "path": object_path},
            f"{kind}s.update": {"method": "PUT", "path": object_path, "body": _WHOLE_OBJECT},
            f"{kind}s.delete": {"method": "DELETE", "path": object_path},
        }
    return definitions


def _read_overrides(path: Path) -> JsonObject:
    """Return the profile in the file `path`. Raise ManifestError if it is invalid."""
    if is_regular_file(path) and path.stat().st_size > _MAX_BYTES:
        raise EvalsyncError(f"{path} is too large for an API profile")
    if not path_exists(path):
        hint = "correct --api-profile or EVALSYNC_API_PROFILE"
        raise EvalsyncError(f"the API profile {path} does not exist", hint)
    overrides, tree = read_plain_yaml(path)
    if not isinstance(overrides, dict):
        raise ManifestError(Problem(Location(str(path)), "the profile must be a mapping"))
    problems = [
        Problem(tree.locate_path(overrides, key_path), message, hint)
        for key_path, message, hint in find_profile_problems(overrides)
    ]
    if problems:
        raise ManifestError(*problems)
    return overrides


def _find_schema_problems(overrides: JsonObject) -> Iterator[ProfileProblem]:
    """Yield each violation of the API profile's schema in `overrides`."""
    for error in Draft7Validator(load_schema("api-profile")).iter_errors(overrides):
        key_path = tuple(error.absolute_path)
        rules = error.schema if isinstance(error.schema, dict) else {}
        if error.validator == "additionalProperties" and isinstance(error.instance, dict):
            valid_keys = rules["properties"]
            default_hint = f"the keys here: {format_list(valid_keys, max_count=30)}"
            for key in error.instance.keys() - valid_keys.keys():
                hint = suggest_closest(key, valid_keys, default_hint)
                yield ProfileProblem((*key_path, key), f"unknown key {key!r}", hint)
            continue
        # Quote neither the regex, which is unhelpful, nor the value, which may hold a password.
        cause = "this is not a usable path" if error.validator == "pattern" else error.message
        message = f"{'.'.join(map(str, key_path))}: {truncate_text(cause, 200)}"
        yield ProfileProblem(key_path, message, rules.get("description", ""))


def _list_scope_placeholders(request_name: str) -> list[str]:
    """Return the placeholders of which `request_name` needs one, to address only its objects."""
    collection, verb = request_name.split(".")
    if verb not in ("list", "create", "start"):
        return ["id", "externalId"]
    if collection == "evaluations":
        return ["evalSetId"]
    return ["processKey"] if verb == "list" else ["processKey", "workloadId", "evalSetId"]


def _find_request_problems(name: str, request: RequestSpec) -> Iterator[ProfileProblem]:
    """Yield the problems with the placeholders and directives of `request`, called `name`."""
    scope_names, placeholders = _list_scope_placeholders(name), request.placeholders
    if "fields" in placeholders:
        placeholders |= {"id", "workloadId"}
    if placeholders.isdisjoint(scope_names):
        message = f"it does not hold {{{scope_names[0]}}}, so could reach other objects"
        yield ProfileProblem((), message)
    for placeholder in sorted(find_placeholders([request.path, request.query]) - URL_PLACEHOLDERS):
        yield _build_placeholder_problem((), placeholder, URL_PLACEHOLDERS)
    for key_path, node in walk_json(request.body, ("body",)):
        if key_path[-1] == SPREAD:
            if node != "{fields}" or not name.endswith((".create", ".update")):
                rule = f'"{SPREAD}" takes "{{fields}}", in a create or an update'
                yield ProfileProblem(key_path, rule)
        elif isinstance(node, dict) and (EACH in node or AS in node):
            is_complete = node.keys() == {EACH, AS} and node[EACH] in ("evaluators", "evaluations")
            if not is_complete or name != "runs.start" or AS in key_path:
                rule = f"{EACH} takes evaluators or evaluations, beside {AS}, in runs.start"
                yield ProfileProblem(key_path, rule)
        elif isinstance(node, str):
            # A placeholder named like its key sends a service-defined field back unchanged.
            for placeholder in sorted(find_placeholders(node) - BODY_PLACEHOLDERS - {key_path[-1]}):
                yield _build_placeholder_problem(key_path, placeholder, BODY_PLACEHOLDERS)


def _build_placeholder_problem(key_path: KeyPath, name: str, choices: Set[str]) -> ProfileProblem:
    default_hint = f"the placeholders here: {format_list(sorted(choices), max_count=30)}"
    hint = suggest_closest(name, choices, default_hint)
    return ProfileProblem(key_path, f"unknown placeholder {{{name}}}", hint)
