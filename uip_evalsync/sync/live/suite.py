"""Converts the service's rows to a `Suite` whose references are evaluator names."""

from datetime import UTC, datetime

from uip_evalsync.backends.base import Backend, Collection, Row
from uip_evalsync.kinds import KINDS, Field, FieldType, Kind
from uip_evalsync.model.objects import Live, Suite, parse_time
from uip_evalsync.sync.live.page_assembly import build_shape_error
from uip_evalsync.sync.live.paging import Rows
from uip_evalsync.sync.live.references import LabelResolver, assign_labels
from uip_evalsync.values import Json, JsonObject, fold_key, group_by, is_empty

_CONVERTED_TYPES = (FieldType.REFS, FieldType.CRITERIA, FieldType.PAUSED, FieldType.SIMULATIONS)
# `Llm` is documented, and the others are inferred.
_STRATEGIES = {"llm": 0, "mockito": 1, "static": 2}
# Precomputed, since it is needed for every field of every row.
_WIRE_FIELDS = {
    kind: [(field, field.wire_name, field.type in _CONVERTED_TYPES) for field in spec.fields]
    for kind, spec in KINDS.items()
}
_UNKNOWN_CREATION_TIME = datetime.max.replace(tzinfo=UTC)


def get_collection(process_key: str, kind: Kind, set_id: str | None = None) -> Collection:
    """Return the collection of `kind` in `process_key`. Only evaluations use `set_id`."""
    return Collection(process_key, kind, set_id if kind is Kind.EVALUATION else None)


def list_top_collections(process_key: str) -> list[Collection]:
    return [Collection(process_key, Kind.EVALUATOR), Collection(process_key, Kind.EVAL_SET)]


def build_live_suite(backend: Backend, process_key: str, rows: Rows) -> Suite[Live]:
    """Return the objects of `process_key` in `rows`. A collection that was not fetched is None."""

    def build_objects(
        kind: Kind, labels: LabelResolver, set_id: str | None = None
    ) -> tuple[Live, ...] | None:
        collection_rows = rows.get(get_collection(process_key, kind, set_id))
        if collection_rows is None:
            return None
        sorted_rows = sorted(collection_rows, key=_get_creation_order)
        return tuple([build_live_object(backend, kind, row, labels) for row in sorted_rows])

    evaluators = build_objects(Kind.EVALUATOR, LabelResolver((), None))
    if evaluators is None:
        return Suite()
    evaluators = assign_labels(evaluators)
    labels = LabelResolver(evaluators, backend.criteria_key)
    schedules = build_objects(Kind.SCHEDULE, labels)
    schedules_by_set = group_by(
        schedules or (), lambda schedule: schedule.handle.row["evalSetId"].lower()
    )
    eval_sets = []
    for eval_set in build_objects(Kind.EVAL_SET, labels) or ():
        if schedules is not None:
            set_schedules = tuple(schedules_by_set.get(eval_set.id.lower(), ()))
            eval_set = eval_set._replace(schedules=set_schedules)
        evaluations = build_objects(Kind.EVALUATION, labels, eval_set.id)
        eval_sets.append(eval_set._replace(evaluations=evaluations))
    return Suite(evaluators, tuple(eval_sets))


def _get_creation_order(row: Row) -> tuple[datetime, str]:
    return parse_time(row.get("createdAt")) or _UNKNOWN_CREATION_TIME, row["id"]


def build_live_object(backend: Backend, kind: Kind, row: Row, labels: LabelResolver) -> Live:
    """Return `row` as a `Live`, with its references resolved by `labels`."""
    # Without this key, every object would be planned as new and created a second time.
    identifying_key = "evalSetId" if kind is Kind.SCHEDULE else "name"
    if type(row.get(identifying_key)) is not str:
        raise build_shape_error(KINDS[kind].noun, f"{row['id']} has no {identifying_key}")
    handle = backend.build_handle(kind, row)
    fields: JsonObject = {}
    for field, wire_name, needs_conversion in _WIRE_FIELDS[kind]:
        value = row.get(wire_name)
        if not value and is_empty(value):
            value = field.empty_value
        elif needs_conversion:
            value = _convert_value(kind, field, value, labels)
        fields[field.name] = value
    for name in handle.unreadable_fields:
        del fields[name]
    if "name" in fields:
        fields["name"] = fields["name"].strip()  # names match without their outer whitespace
    return Live(kind, fields.get("name", ""), fields, handle)


def _convert_value(kind: Kind, field: Field, value: Json, labels: LabelResolver) -> Json:
    """Convert `value` of `field` from the service's format. Raise if its shape is unknown."""
    if field.type is FieldType.SIMULATIONS:
        return _convert_strategy_names(value)
    if field.type is FieldType.REFS and type(value) is list:
        return labels.resolve_refs(value)
    if field.type is FieldType.CRITERIA and type(value) is dict:
        return labels.resolve_criteria(value)
    if field.type is FieldType.PAUSED and str(value).lower() in ("active", "paused"):
        return value.lower() == "paused"
    raise build_shape_error(KINDS[kind].noun, f"a row's {field.wire_name} is {value!r}")


def _convert_strategy_names(simulations: Json) -> Json:
    """Return `simulations` with strategy names replaced by numbers. Keys may be re-cased."""
    if type(simulations) is not list:
        return simulations
    return [
        _convert_simulation(simulation) if type(simulation) is dict else simulation
        for simulation in simulations
    ]


def _convert_simulation(simulation: JsonObject) -> JsonObject:
    """Return `simulation` with its own and its children's strategy names as numbers."""
    new_simulation = dict(simulation)
    for key, value in simulation.items():
        if fold_key(key) == "childsimulations":
            new_simulation[key] = _convert_strategy_names(value)
        elif fold_key(key) == "simulationstrategy" and type(value) is str:
            new_simulation[key] = _STRATEGIES.get(value.lower(), value)
    return new_simulation
