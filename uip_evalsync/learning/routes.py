"""Learns the profile's request definition for one route from its probes."""

import json
import re
from itertools import product
from urllib.parse import parse_qs, unquote, urlsplit

from uip_evalsync.backends.http.templates import SPREAD, find_placeholders
from uip_evalsync.backends.uip.recorder import Exchange
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.learning.inference import InexpressibleError, Sample, Samples, TemplateInferrer
from uip_evalsync.learning.list_format import index_nodes_by_path, infer_list_format, infer_paging
from uip_evalsync.learning.probes import READ_VERBS, Probe
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.values import Json, JsonObject, is_json_equal

_SERVICE_SEGMENT = "agentsruntime_"


def learn_route(probes: list[Probe], inferrer: TemplateInferrer, definitions: JsonObject) -> Json:
    """Return the definition that reproduces `probes`, or None if one recorded no request.

    `definitions` has the routes that were learned earlier.
    """
    verb = probes[0].route.partition(".")[2]
    requests = []
    for probe in probes:
        if not (exchange := _find_exchange(probe)):
            return None
        requests.append(_parse_request(exchange, probe))
    methods, segments, queries, bodies, responses = zip(*requests, strict=True)
    has_one_method = len({sample.value for sample in methods}) == 1
    has_one_path_length = len({len(sample.value) for sample in segments}) == 1
    if not (has_one_method and has_one_path_length):
        raise InexpressibleError("its method or path differs between requests")
    definition = {"method": methods[0].value, "path": inferrer.infer_path(segments)}

    if verb in ("list", "results"):
        definition["paging"] = paging = infer_paging(queries, definitions)
        if verb == "list":  # the results are of a run that does not exist
            definition |= infer_list_format(queries, responses, probes[0].rows, definitions)
        for (query, _), key in product(queries, (paging or {}).values()):
            query.pop(key, None)
    definition["query"] = inferrer.infer_template(queries, ("query",))

    if verb == "update" and probes[0].rows:
        definition |= _infer_update(probes, bodies, inferrer, definitions)
    elif verb == "create" and bodies[0].value is None:
        raise InexpressibleError("its body was not recorded")
    elif verb not in READ_VERBS:
        definition["body"] = inferrer.infer_template(bodies, ("body",))

    if verb in ("create", "get") and probes[0].rows:
        definition["answer"] = _find_object_path(responses[0].value, probes[0].rows[0]["id"])
    elif verb in ("create", "get", "start"):  # blocked or not found, so assume a set's wrapper
        set_route = "evalSets.get" if verb == "get" else "evalSets.create"
        definition["answer"] = list(get_value_at(definitions, (set_route, "answer"), ()))
    return definition


def get_constant_fields(definitions: JsonObject, kind: Kind) -> JsonObject:
    """Return the fields that the create of `kind` in `definitions` sends for every object."""
    body = get_value_at(definitions, (f"{kind}s.create", "body"))
    variables = {field.wire_name for field in KINDS[kind].fields} | {"externalId", "newGuid", "now"}
    return {
        key: value
        for key, value in (body.items() if isinstance(body, dict) else ())
        if key not in KINDS[kind].identity and find_placeholders(value).isdisjoint(variables)
    }


def _find_exchange(probe: Probe) -> Exchange | None:
    """Return the exchange of `probe` that is neither a failed attempt nor a preparatory read."""
    exchanges = [
        exchange for exchange in probe.exchanges if exchange.is_blocked or exchange.is_success
    ]
    if probe.route.endswith(".list"):
        exchanges = [
            exchange for exchange in exchanges if exchange.path == probe.exchanges[-1].path
        ]
    elif probe.route.endswith(READ_VERBS):  # the object may not exist, so a failed read counts too
        object_id = probe.markers["id"]
        exchanges = [
            exchange for exchange in probe.exchanges if object_id in exchange.url + exchange.body
        ][-1:]
    else:
        exchanges = [exchange for exchange in exchanges if exchange.is_write]
    if len(exchanges) > 1:
        raise InexpressibleError(f"it takes {len(exchanges)} requests, and a profile allows one")
    return exchanges[0] if exchanges else None


def _parse_request(exchange: Exchange, probe: Probe) -> Samples:
    """Return the method, path segments, query, body and response of `exchange`."""
    url, body_text = urlsplit(exchange.url), exchange.body
    segments = [unquote(segment) for segment in url.path.split("/")[3:]]
    if segments[:1] != [_SERVICE_SEGMENT]:
        prefix = f"/ORGANIZATION/TENANT/{_SERVICE_SEGMENT}"
        raise InexpressibleError(f"its path does not start with {prefix}")
    parameters = parse_qs(url.query, keep_blank_values=True)
    query = {key: values[0] if len(values) == 1 else values for key, values in parameters.items()}
    # runs.start may re-key the criteria, which the http backend does without a template.
    for row in probe.markers.get("evaluators", ()):
        body_text = re.sub(rf'"{re.escape(row["externalId"])}"\s*:', f'"{row["id"]}":', body_text)
    try:
        body = json.loads(body_text or "null")
    except ValueError, RecursionError:
        raise InexpressibleError("its body is not JSON") from None
    request_parts = (exchange.method, segments, query, body, exchange.response.parse_json())
    return [Sample(request_part, probe.markers) for request_part in request_parts]


def _find_object_path(response: Json, object_id: str) -> list[str | int]:
    """Return the key path of the outermost object in `response` that has `object_id`."""
    nodes = index_nodes_by_path(response)
    paths = [path for path in nodes if get_value_at(nodes[path], ("id",)) == object_id]
    if not paths:
        raise InexpressibleError("its response does not have an object with the `id`")
    return [*min(paths, key=len)]


def _infer_update(
    probes: list[Probe], bodies: Samples, inferrer: TemplateInferrer, definitions: JsonObject
) -> JsonObject:
    """Return the `body` and `omit` of an update. The fields that `bodies` echo become a spread."""
    rows = [probe.rows[0] for probe in probes]
    nodes = index_nodes_by_path(bodies[0].value)
    object_path = max(nodes, key=lambda path: len(_find_echoed_keys(nodes[path], rows[0])))
    omitted_keys: set[str] = set()
    for (body, _), row in zip(bodies, rows, strict=True):
        sent_object = get_value_at(body, object_path)
        if "name" not in (echoed_keys := _find_echoed_keys(sent_object, row)):
            raise InexpressibleError("its body does not have the object's fields")
        omitted_keys |= row.keys() - echoed_keys
        for key in echoed_keys:
            del sent_object[key]
    # The constants of a create are stored and echoed, but objects made elsewhere may lack them.
    constants = get_constant_fields(definitions, Kind(probes[0].route.removesuffix("s.update")))
    fallbacks = {key: constants[key] for key in constants if key in echoed_keys}
    template = inferrer.infer_template(bodies, ("body",))
    object_template = get_value_at(template, object_path)
    ordered_template = fallbacks | {SPREAD: "{fields}"} | object_template
    object_template.clear()
    object_template |= ordered_template
    return {"body": template, "omit": sorted(omitted_keys)}


def _find_echoed_keys(value: Json, row: JsonObject) -> set[str]:
    """Return the keys of `row` that `value` has with the same values."""
    return {key for key in row if is_json_equal(get_value_at(value, (key,)), row[key])}
