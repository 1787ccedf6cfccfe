"""Infers the paging and envelope of a list. Ambiguity is an error, as it could truncate lists."""

import re

from uip_evalsync.backends.base import Row
from uip_evalsync.learning.inference import InexpressibleError, Samples
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.values import Json, JsonObject, KeyPath, walk_json

# The probed lists have no next page, so only the key can reveal a cursor.
_CURSOR_KEY = re.compile("next|continuation|cursor|more|pages", re.IGNORECASE)
_PAGE_SIZE = re.compile(r"[1-9]\d{1,4}")


def index_nodes_by_path(value: Json) -> dict[KeyPath, Json]:
    """Return the nodes of `value` by key path, outside lists, which a profile cannot address."""
    return {path: node for path, node in walk_json(value) if int not in map(type, path)}


def infer_paging(queries: Samples, definitions: JsonObject) -> JsonObject | None:
    """Return the names of the paging parameters in `queries`, or None if there are none.

    Where `uip` has no paging flags, the names are those of evaluators.list in `definitions`.
    """
    names = {
        name: key
        for key in queries[0].value
        for name in ("limit", "offset")
        if all(query.get(key) == str(markers.get(name)) for query, markers in queries)
    }
    if "offset" in names:
        return {"limit": names.get("limit"), "offset": names["offset"]}
    if names:
        raise InexpressibleError("it is paged by something other than an offset")
    paging: JsonObject = get_value_at(definitions, ("evaluators.list", "paging"), None) or {}
    if queries[0].value.keys() & paging.values():
        return paging
    create_query = get_value_at(definitions, ("evaluators.create", "query"), {})
    for key, value in queries[0].value.items():
        is_unrelated = create_query.get(key) == value or key.lower().endswith("version")
        if _PAGE_SIZE.fullmatch(str(value)) and not is_unrelated:
            raise InexpressibleError("its query seems to have a page size, but no offset")
    return None


def infer_list_format(
    queries: Samples, responses: Samples, rows: list[Row], definitions: JsonObject
) -> JsonObject:
    """Return the `paging` and `envelope` of a list, from two pages of its `rows`.

    The envelope of evaluators.list in `definitions` resolves what too few `rows` leave ambiguous.
    """
    default_envelope = get_value_at(definitions, ("evaluators.list", "envelope"), {})
    default_items, default_total = default_envelope.get("items"), default_envelope.get("total")
    paging, ids = infer_paging(queries, definitions), [row["id"] for row in rows]
    first_nodes, second_nodes = (index_nodes_by_path(response.value) for response in responses)
    list_paths = [
        path
        for path in first_nodes
        if type(first_nodes[path]) is type(second_nodes.get(path)) is list
    ]
    paths = [path for path in list_paths if any(_get_id(row) in ids for row in first_nodes[path])]
    if not paths and len(rows) < 2:
        paths = [path for path in list_paths if _format_path(path) == default_items] or list_paths
    if len(paths) != 1:
        raise InexpressibleError("its response does not have one list of objects with an `id`")
    [items_path] = paths
    page_sizes = {len(first_nodes[items_path]), len(second_nodes[items_path])}
    if rows and page_sizes == {len(rows)} and queries[0].value != queries[1].value:
        paging = None  # the service ignores the offset
    if not items_path:
        return {"paging": paging}
    totals = [
        _format_path(path)
        for path, value in first_nodes.items()
        if type(value) is int and value == second_nodes.get(path) == len(rows)
    ]
    if len(rows) < 2:  # a page count could equal the total
        totals = [total for total in totals if total == default_total]
    envelope_keys = (str(path[-1]) for path in first_nodes if path and path != items_path)
    # With a total, the http backend detects a truncated list when it reads one.
    if any(map(_CURSOR_KEY.search, envelope_keys)) and not (paging or totals):
        raise InexpressibleError("its response seems to be paged by a link or a cursor")
    envelope = {"items": _format_path(items_path), "total": totals[0] if totals else None}
    return {"paging": paging, "envelope": envelope}


def _get_id(row: Json) -> Json:
    return get_value_at(row, ("id",))


def _format_path(key_path: KeyPath) -> Json:
    return key_path[0] if len(key_path) == 1 else list(key_path)
