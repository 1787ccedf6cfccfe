"""Completes a plan that restores a backup: unknown fields, and holds for redacted credentials."""

import json
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import path_exists, read_json_file
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.manifest.discovery import MANIFEST_SUFFIXES
from uip_evalsync.model.plans import Change, ProcessPlan
from uip_evalsync.pairing import start_pairing
from uip_evalsync.sources.source import BACKUP_HEADER, UNREDACTED_NOTE
from uip_evalsync.sync.plan.order import hold_dependents
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import JsonObject

_MAX_HEADER_LENGTH = 500
_REDACTED = "[redacted]"
_REDACTED_REASON = (
    f"it would write {_REDACTED}, which the backup has in place of a credential: "
    "put the value into the backup's .yaml and apply that"
)
# The service assigns these, or the create request derives them from the process and the set.
_GENERATED_KEYS = {"id", "createdAt", "updatedAt"}.union(
    *(spec.identity for spec in KINDS.values())
)

type _Address = tuple[Kind, str | None, str]
"""An object's kind, its set's name, and its name or cron."""


def complete_restore(plan: ProcessPlan, *, can_write_all_fields: bool) -> ProcessPlan:
    """Return `plan`, unchanged unless it is an undo or applies a backup's YAML."""
    is_undo = isinstance(plan.source, Path)
    header = _read_header(plan.path.with_suffix(".yaml") if is_undo else plan.path)
    if not (is_undo or header.startswith(BACKUP_HEADER)):
        return plan
    # A discoverable manifest is excluded, since a pull request could add unreviewed fields.
    if not (is_undo or plan.path.name.lower().endswith(MANIFEST_SUFFIXES)):
        plan = _add_unknown_fields(plan)
    if not can_write_all_fields:
        plan = _drop_unknown_fields(plan)
    return plan if UNREDACTED_NOTE in header else _hold_redacted_writes(plan)


def extract_unknown_fields(kind: Kind, row: JsonObject) -> JsonObject:
    """Return the fields of `row` that no manifest can declare and a create does not generate."""
    known_keys = _GENERATED_KEYS | {field.wire_name for field in KINDS[kind].fields}
    return {key: value for key, value in row.items() if key not in known_keys}


def _hold_redacted_writes(plan: ProcessPlan) -> ProcessPlan:
    """Return `plan` with a hold on each write of a redacted credential, and on its dependents."""

    def hold_redacted_write(change: Change) -> Change:
        values: object = dict(change.updates)
        if change.desired and not change.live:
            values = [change.desired.fields, dict(change.desired.unknown_fields)]
        is_redacted = _REDACTED in json.dumps(values)
        return change._replace(held_back=is_redacted, hold_reason=_REDACTED_REASON)

    # This copy has only these holds, so that `is_redacted` does not extend to held edits.
    changes = hold_dependents(plan.map_changes(hold_redacted_write)).changes
    return plan.replace_changes(
        change._replace(is_redacted=True) for change in changes if change.held_back
    )


def _set_unknown_fields(change: Change, fields: JsonObject) -> Change:
    return change._replace(
        desired=change.desired and change.desired._replace(unknown_fields=fields)
    )


def _drop_unknown_fields(plan: ProcessPlan) -> ProcessPlan:
    """Return `plan` with a warning instead of its unknown fields, for which uip has no flags."""
    names = {
        name for change in plan.changes if change.desired for name in change.desired.unknown_fields
    }
    if not names:
        return plan
    warning = (
        f"uip cannot restore {format_list(sorted(names))} of deleted objects: use --backend http"
    )
    return plan.map_changes(lambda change: _set_unknown_fields(change, {})).add_warning(warning)


def _add_unknown_fields(plan: ProcessPlan) -> ProcessPlan:
    """Return `plan` with the unknown fields of its creates, from the backup's JSON file."""
    json_path = plan.path.with_suffix(".json")
    if not (plan.creates and path_exists(json_path)):
        return plan
    try:
        rows = list(_list_deleted_rows(plan, read_json_file(json_path, "the backup", "")))
    except EvalsyncError, LookupError, TypeError, AttributeError:
        warning = f"{json_path} is unreadable, so only the fields in the .yaml are restored"
        return plan.add_warning(warning)
    pairing = start_pairing(plan.creates, rows).extend_by_key(_get_address, itemgetter(0))
    return plan.replace_changes(
        _set_unknown_fields(create, extract_unknown_fields(create.kind, addressed_row[1]))
        for create, addressed_row in pairing.pairs
        if addressed_row
    )


def _read_header(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_HEADER_LENGTH)
    except OSError:
        return ""


def _get_address(create: Change) -> _Address:
    return create.kind, create.set_name, create.name or create.subject.fields["cron"]


def _list_deleted_rows(
    plan: ProcessPlan, backup: JsonObject
) -> Iterator[tuple[_Address, JsonObject]]:
    """Yield the rows of `backup` that `plan.live` lacks, each with its address."""
    if backup["process"].lower() != plan.process.key.lower():
        return
    live_ids = {live_object.id for live_object in plan.live}
    set_names = {row["id"].lower(): row["name"].strip() for row in backup.get("evalSets", ())}
    for kind in Kind:
        for row in backup.get(f"{kind}s", ()):
            if row["id"] not in live_ids:
                set_name = set_names.get(str(row.get("evalSetId")).lower())
                name = row["cronExpression" if kind is Kind.SCHEDULE else "name"]
                yield (kind, set_name, name.strip()), row
