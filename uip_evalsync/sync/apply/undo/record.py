"""The undo record: an apply's changes, saved before its first write so that it survives a kill."""

from pathlib import Path
from typing import NamedTuple

from uip_evalsync.errors import Refused
from uip_evalsync.files import is_regular_file, path_exists, read_json_file
from uip_evalsync.kinds import KINDS, REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import Desired, Process
from uip_evalsync.model.plans import Action, Change, ProcessPlan
from uip_evalsync.sync.live.references import (
    build_label_renames,
    get_relabeled_fields,
    repair_references,
)
from uip_evalsync.sync.plan.plan_file import add_checksum, compute_digest, has_valid_checksum
from uip_evalsync.values import JsonObject

FORMAT_VERSION = 1
_RESTORE_HINT = "`evalsync apply` with the backup's .yaml restores the whole process"
PATH_HINT = "pass the backup path that the apply printed"
_CRITERIA = REFERENCE_FIELD[Kind.EVALUATION]


class RecordedChange(NamedTuple):
    """One change of the apply. References use the names that evaluators have after the apply."""

    action: Action
    kind: Kind
    id: str
    """A placeholder for a create, since the record is saved before the object exists."""
    parent: tuple[str, str] | None
    """The name and id of its set."""
    old_fields: JsonObject
    new_fields: JsonObject
    """The fields that the apply wrote."""


class UndoRecord(NamedTuple):
    path: Path
    location: str
    process: Process
    rows: dict[str, JsonObject]
    """By id, every row that the apply read."""
    evaluator_ids: dict[str, str]
    changes: list[RecordedChange]


def build_undo_record(plan: ProcessPlan, backup: JsonObject) -> JsonObject:
    """Return the undo record of `plan`, with a checksum that also covers the raw `backup`."""
    record = {
        "formatVersion": FORMAT_VERSION,
        "label": plan.process.title,
        "folderKey": plan.process.folder_key,
        "workloadId": plan.process.workload_id,
        "backupDigest": _compute_backup_digest(backup),
        "evaluators": {label: evaluator.id for label, evaluator in plan.evaluators.items()},
        "changes": [_serialize_change(change) for change in _add_orphaned_criteria(plan)],
    }
    return add_checksum(record)


def _compute_backup_digest(backup: JsonObject) -> str:
    """Return the digest of `backup`, except `target`, which is checked against the connection."""
    return compute_digest({key: backup[key] for key in backup.keys() - {"target", "undo"}})


def _add_orphaned_criteria(plan: ProcessPlan) -> list[Change]:
    """Return `plan.changes`, plus updates of the criteria that name a deleted evaluator.

    Undo recreates the evaluator with a new id, so it has to rewrite those criteria.
    """
    changes = {change.key: change for change in plan.changes}
    labels = {evaluator.id: label for label, evaluator in plan.evaluators.items()}
    deleted_labels = {labels[change.id] for change in plan.deletes if change.id in labels}
    renames = build_label_renames(plan.live.evaluators or (), labels)
    for live_object, eval_set in plan.live.iterate_with_sets() if deleted_labels else ():
        old_fields = repair_references(live_object.kind, get_relabeled_fields(live_object, renames))
        criteria = old_fields.get(_CRITERIA) or {}
        if not eval_set or deleted_labels.isdisjoint(criteria):
            continue
        empty_update = Change(
            Action.UPDATE,
            live_object,
            Desired(live_object.kind, live_object.name, {}),
            eval_set.as_parent,
        )
        change = changes.get(live_object.id) or empty_update._replace(before=old_fields)
        if change.desired and _CRITERIA not in change.updates:
            criteria = {name: criteria[name] for name in criteria if name not in deleted_labels}
            updates = {**change.updates, _CRITERIA: criteria or None}
            changes[live_object.id] = change._replace(updates=updates)
    return list(changes.values())


def _serialize_change(change: Change) -> JsonObject:
    """Return `change` as the undo record stores it."""
    return {
        "action": change.action.value,
        "kind": change.kind.value,
        "name": change.name,
        "id": change.id,
        "evalSet": change.parent and {"name": change.parent.name, "id": change.parent.id},
        "before": repair_references(change.kind, change.before or {}),
        "written": dict(change.updates) if change.live else change.after,
    }


def read_undo_record(backup_path: Path) -> UndoRecord:
    """Read the record of `backup_path`, which may be either of a backup's two files."""
    if not is_regular_file(backup_path):
        raise Refused(f"there is no backup {backup_path}", PATH_HINT)
    json_path = backup_path.with_suffix(".json")
    if not path_exists(json_path):
        message = f"{backup_path} is no backup, or the {json_path.name} beside it is missing"
        raise Refused(message, _RESTORE_HINT)
    backup = read_json_file(json_path, "the backup", _RESTORE_HINT)
    if type(backup) is not dict or not {"process", "target"} <= backup.keys():
        raise Refused(f"{json_path} is not a backup", PATH_HINT)
    if "undo" not in backup:
        cause = "it is from evalsync 0.1, or from a uip that did not show every field"
        raise Refused(f"{backup_path} has no record of what its apply did: {cause}", _RESTORE_HINT)
    try:
        return _parse_record(backup_path, backup)
    except LookupError, TypeError, ValueError, AttributeError:
        message = f"{json_path} has been edited or damaged since it was saved"
        raise Refused(message, _RESTORE_HINT) from None


def _parse_record(backup_path: Path, backup: JsonObject) -> UndoRecord:
    """Return the undo record in `backup`. Raise ValueError if its checksum is wrong."""
    record = backup["undo"]
    if record["formatVersion"] != FORMAT_VERSION:
        raise Refused(
            f"{backup_path} has an undo record of format {record['formatVersion']}, "
            f"and this evalsync reads format {FORMAT_VERSION}",
            "upgrade evalsync",
        )
    digest = record.get("backupDigest")  # absent in backups of 0.2
    if not has_valid_checksum(record) or (digest and digest != _compute_backup_digest(backup)):
        raise ValueError("checksum mismatch")
    changes, evaluator_ids = [], dict(record["evaluators"])
    for saved_change in record["changes"]:
        action, kind, eval_set = (
            Action(saved_change["action"]),
            Kind(saved_change["kind"]),
            saved_change["evalSet"],
        )
        object_id = _get_recorded_id(kind, saved_change)
        parent = eval_set and (eval_set["name"], _get_recorded_id(Kind.EVAL_SET, eval_set))
        fields = saved_change["before"], saved_change["written"]
        changes.append(RecordedChange(action, kind, object_id, parent, *fields))
        if kind is Kind.EVALUATOR and action is Action.CREATE:
            evaluator_ids[saved_change["name"]] = object_id
    keys = backup["process"].lower(), record["folderKey"], record["workloadId"]
    process = Process("", "", *keys, label=record["label"])
    rows = {row["id"]: row for kind in KINDS for row in backup.get(f"{kind}s", ())}
    location = backup["target"].casefold()
    return UndoRecord(backup_path, location, process, rows, evaluator_ids, changes)


def _get_recorded_id(kind: Kind, saved_object: JsonObject) -> str:
    """Return the id of `saved_object`, or a placeholder if the apply created it."""
    return str(saved_object["id"] or f"new {kind} {saved_object['name']}")
