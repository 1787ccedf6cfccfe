"""Builds the request bodies of changes, resolving names to ids, including newly created ones."""

from uuid import UUID, uuid4

from uip_evalsync.backends.base import Collection, Row
from uip_evalsync.kinds import KINDS, Field, FieldType, Kind
from uip_evalsync.model.objects import Process
from uip_evalsync.model.plans import Action, Change, ProcessPlan
from uip_evalsync.sync.live.references import IdResolver
from uip_evalsync.sync.live.suite import get_collection
from uip_evalsync.values import is_empty


class BodyBuilder:
    """Builds the request bodies of one process's plan."""

    def __init__(self, plan: ProcessPlan, criteria_key: str | None) -> None:
        self._plan = plan
        self._new_set_ids: dict[str, str] = {}
        rows = {name: evaluator.handle.row for name, evaluator in plan.evaluators.items()}
        self.evaluators = IdResolver(rows, criteria_key)

    def record_create(self, change: Change, row: Row) -> None:
        """Store the id in `row`, which `change` created, for the bodies that refer to it."""
        if change.kind is Kind.EVALUATOR:
            self.evaluators.rows[change.name] = row
        elif change.kind is Kind.EVAL_SET:
            self._new_set_ids[change.name] = row["id"]

    def record_placeholder_ids(self) -> None:
        """Record a placeholder id for every create, so that bodies can be built at plan time."""
        placeholder = {"id": str(UUID(int=0))}
        for change in self._plan.changes:
            if change.action is Action.CREATE:
                self.record_create(change, placeholder)

    def get_set_id(self, change: Change) -> str | None:
        if change.parent is None:
            return None
        return change.parent.id or self._new_set_ids[change.parent.name]

    def get_collection(self, change: Change) -> Collection:
        return get_collection(self._plan.process.key, change.kind, self.get_set_id(change))

    def build_body(self, change: Change) -> Row:
        """Return the whole body if `change` is a create, or else its changed fields."""
        spec, values = KINDS[change.kind], change.after or {}
        if change.live:
            fields = [field for field in spec.fields if field.name in change.updates]
            return self._serialize_fields(fields, values, change.live.handle.row)
        fields = [
            field
            for field in spec.fields
            if field.is_required or not is_empty(values.get(field.name))
        ]
        body = self._serialize_fields(fields, values, {})
        set_id = self.get_set_id(change)
        return body | build_identity_fields(change.kind, self._plan.process, set_id)

    def _serialize_fields(self, fields: list[Field], values: Row, live_row: Row) -> Row:
        """Return the `values` of `fields` as a body, with criteria keyed as in `live_row`."""
        body = {}
        for field in fields:
            value = values[field.name]
            if field.type is FieldType.REFS:
                value = self.evaluators.resolve_refs(value)
            elif field.type is FieldType.CRITERIA and value:
                value = self.evaluators.resolve_criteria(value, live_row.get(field.wire_name))
            elif field.type is FieldType.PAUSED:
                value = "paused" if value else "active"
            body[field.wire_name] = value
        return body


def build_identity_fields(kind: Kind, process: Process, set_id: str | None = None) -> Row:
    """Return the ids that a create of `kind` in `process` sends besides the object's fields."""
    values = {
        "workloadId": process.workload_id,
        "folderKey": process.folder_key,
        "evalSetId": set_id,
    }
    if "externalId" in KINDS[kind].identity:
        values["externalId"] = str(uuid4())
    return {key: values[key] for key in KINDS[kind].identity}
