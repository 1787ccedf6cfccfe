"""The API profile's templates: JSON in which `{name}` is a placeholder."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from uuid import uuid4

from uip_evalsync.backends.base import Row
from uip_evalsync.model.plans import get_value_at
from uip_evalsync.values import Json, JsonObject, walk_json

PLACEHOLDER = re.compile(r"\{(\w+)\}")
SPREAD = "..."
"""The key whose value, `{fields}`, adds all of the object's fields to a mapping."""
EACH, AS = "$each", "$as"
"""The keys of a mapping that expands to a list, with an item for each evaluator or evaluation."""
OMITTED = sentinel("OMITTED")
_DEFAULT_BATCH_SIZE = 5

type Values = Mapping[str, Json]


def render_template(template: Json, values: Values) -> Json:
    """Substitute `values` in `template`. Omit unset placeholders, and the mappings they empty."""
    if isinstance(template, str):
        return _render_string(template, values)
    if isinstance(template, list):
        return _drop_omitted_items(render_template(item, values) for item in template)
    if not isinstance(template, dict):
        return template
    if EACH in template:
        return _drop_omitted_items(
            render_template(template[AS], row) for row in values[template[EACH]]
        )
    rendered_mapping: JsonObject = {}
    for key, child in template.items():
        if key == SPREAD:
            # A key before the spread is a fallback, for objects that have no such value.
            fields = values["fields"]
            fallback_keys = {name for name in rendered_mapping if fields.get(name) is None}
            rendered_mapping |= {name: fields[name] for name in fields if name not in fallback_keys}
        elif (value := render_template(child, values)) is not OMITTED:
            rendered_mapping[key] = value
    return OMITTED if template and not rendered_mapping else rendered_mapping


def _render_string(template: str, values: Values) -> Json:
    """Substitute `values` in `template`. A lone placeholder keeps its value's type."""
    if match := PLACEHOLDER.fullmatch(template):
        return values.get(match[1], OMITTED)
    if any(name not in values for name in PLACEHOLDER.findall(template)):
        return OMITTED
    return PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)


def _drop_omitted_items(items: Iterable[Json]) -> list[Json]:
    return [item for item in items if item is not OMITTED]


def find_placeholders(template: Json) -> set[str]:
    """Return the names of the placeholders in `template`, at any depth."""
    strings = (node for _, node in walk_json(template) if isinstance(node, str))
    return {name for string in strings for name in PLACEHOLDER.findall(string)}


def generate_values() -> JsonObject:
    """Return new values for `{newGuid}` and `{now}`."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"newGuid": str(uuid4()), "now": now}


def build_run_values(
    context: Values, eval_set: Row, evaluators: Sequence[Row], evaluations: Sequence[Row]
) -> JsonObject:
    """Return the placeholder values for the `runs.start` request that runs `eval_set`."""
    workload_id = eval_set.get("workloadId") or context["processKey"]
    shared_values = {**context, "evalSetId": eval_set["id"], "workloadId": workload_id}

    def get_row_values(row: Row) -> JsonObject:
        fields = {key: value for key, value in row.items() if value is not None}
        return shared_values | {"externalId": row["id"]} | fields | generate_values()

    return {
        "batchSize": _DEFAULT_BATCH_SIZE,
        **get_row_values(eval_set),
        **shared_values,
        "evaluators": [get_row_values(row) for row in evaluators],
        "evaluations": [get_row_values(row) for row in evaluations],
    }


def find_evaluator_id_field(start_body: Json) -> str | None:
    """Return `id` or `externalId`, if `start_body` identifies evaluators by one of them."""
    for _, node in walk_json(start_body):
        if isinstance(node, dict) and node.get(EACH) == "evaluators":
            id_template = get_value_at(node[AS], ("id",), None) or node[AS]
            names = find_placeholders(id_template) & {"id", "externalId"}
            if len(names) == 1:
                return names.pop()
    return None
