"""Detects, right before an update or a delete, that the object changed after the plan was made."""

from collections.abc import Mapping

from uip_evalsync.backends.base import Backend, Collection, Row
from uip_evalsync.client.rate_limiter import Permit
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.kinds import KINDS, FieldType, Kind
from uip_evalsync.model.objects import Desired, Live
from uip_evalsync.model.plans import Action, Change
from uip_evalsync.sync.live.paging import read_collection_sequentially
from uip_evalsync.sync.live.references import LabelResolver, get_evaluator_ids, get_referenced_ids
from uip_evalsync.sync.live.suite import build_live_object, get_collection
from uip_evalsync.sync.plan.compare import find_changed_fields
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import JsonObject, is_json_equal


class ConflictError(EvalsyncError):
    """The object changed after the plan was made, so the write is held back."""


def check_fields(backend: Backend, change: Change, body: Row, current_row: Row) -> set[str]:
    """Return the unmanaged fields in which `current_row` differs from the planned row.

    Raise ConflictError if a field differs that `change` manages or deletes.
    """
    assert change.live is not None
    planned_row = change.live.handle.row
    if is_json_equal(planned_row, current_row):
        return set()
    planned_fields = parse_row(backend, change.kind, planned_row).fields
    current_object = parse_row(backend, change.kind, current_row)
    edited_names = {
        name
        for name, value in current_object.fields.items()
        if not is_json_equal(planned_fields.get(name, value), value)
    }
    # An earlier attempt, whose response was lost, may have written some of them.
    sent_fields = parse_row(backend, change.kind, planned_row | body).fields
    resent_fields = {name: sent_fields[name] for name in edited_names & change.updates.keys()}
    edited_names -= resent_fields.keys() - find_changed_names(resent_fields, current_object)
    managed_names = {*change.desired.fields, *change.updates} if change.desired else edited_names
    if names := ", ".join(sorted(edited_names & managed_names)):
        raise ConflictError(f"its {names} changed on the service after the plan was made")
    return edited_names


def find_changed_names(expected_fields: JsonObject, live_object: Live) -> set[str]:
    """Return the keys of `expected_fields` for which `live_object` has another value."""
    desired_object = Desired(live_object.kind, live_object.name, expected_fields)
    return set(find_changed_fields(desired_object, live_object.fields, live_object.handle))


def parse_row(backend: Backend, kind: Kind, row: Row) -> Live:
    """Return `row` as a `Live` with references left as ids, which a rename does not change."""
    return build_live_object(backend, kind, row, LabelResolver((), None))


def check_object_unused(
    permit: Permit,
    backend: Backend,
    collection: Collection,
    row: Row,
    applied_changes: Mapping[str, Change],
) -> None:
    """Raise ConflictError if `row` is a set that has contents, or an evaluator that a set uses.

    `applied_changes` has this run's updates and deletes by id, which lists may not reflect yet.
    """

    def list_rows(kind: Kind) -> list[Row]:
        listed_collection = get_collection(collection.process_key, kind, row["id"])
        rows = read_collection_sequentially(permit, backend, listed_collection)
        return [
            listed_row
            for listed_row in rows
            if not _is_stale(listed_row, applied_changes.get(listed_row["id"]))
        ]

    if collection.kind is Kind.EVAL_SET:
        set_ids = [str(schedule.get("evalSetId")).lower() for schedule in list_rows(Kind.SCHEDULE)]
        if row["id"].lower() in set_ids:
            raise ConflictError("it gained a schedule after the plan was made")
        if names := [str(evaluation.get("name")) for evaluation in list_rows(Kind.EVALUATION)]:
            raise ConflictError(f"it gained {format_list(names, 3)} after the plan was made")
    elif collection.kind is Kind.EVALUATOR:
        set_names = [
            str(eval_set.get("name"))
            for eval_set in list_rows(Kind.EVAL_SET)
            if get_referenced_ids(Kind.EVAL_SET, eval_set) & get_evaluator_ids(row)
        ]
        if set_names:
            names_text = format_list(set_names, 3)
            raise ConflictError(f"{names_text} started using it after the plan was made")


def _is_stale(listed_row: Row, change: Change | None) -> bool:
    """Return whether `listed_row` still has its state from before `change` was applied."""
    if change is None or change.live is None:
        return False
    return change.action is Action.DELETE or is_json_equal(listed_row, change.live.handle.row)


def build_initial_fields(kind: Kind, created_fields: JsonObject) -> JsonObject:
    """Return the fields of an object created with `created_fields` and not edited since.

    An omitted field is empty, except a number, for which the service has a default.
    """
    fields = (field for field in KINDS[kind].fields if field.type is not FieldType.NUMBER)
    return {field.name: field.empty_value for field in fields} | created_fields
