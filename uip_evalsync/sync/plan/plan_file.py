"""Serializes a plan as JSON, for `--format json` and for review, and reads a saved one."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from uip_evalsync.errors import Refused
from uip_evalsync.files import read_json_file
from uip_evalsync.kinds import describe_object
from uip_evalsync.model.objects import Desired, Manifest, PlanRequest, list_children
from uip_evalsync.model.plans import Change, Plan, ProcessPlan
from uip_evalsync.text.redaction import mask_value, redact_credentials
from uip_evalsync.values import Json, JsonObject

FORMAT_VERSION = 1
REPLAN_HINT = "plan again, and review the new plan"
_SAVE_HINT = "save one with `evalsync plan --out plan.json`"


def serialize_plan(plan: Plan) -> JsonObject:
    """Return `plan` with its secrets. Only `mask_plan` makes it safe for output."""
    target = plan.target
    return {
        "formatVersion": FORMAT_VERSION,
        "target": {"backend": target.backend, "location": target.location, "tenant": target.tenant},
        "desired": serialize_request(plan.request),
        "summary": plan.summary,
        "refusals": list(plan.refusals),
        "processes": list(map(_serialize_process, plan.processes)),
        "changes": [
            _serialize_change(process_plan.process.key, change)
            for process_plan in plan.processes
            for change in process_plan.changes
        ],
        "unmanaged": [
            _serialize_change(process_plan.process.key, change) | {"drift": not change.is_tolerated}
            for process_plan in plan.processes
            for change in process_plan.unmanaged
        ],
    }


def _serialize_process(plan: ProcessPlan) -> JsonObject:
    """Return the `processes` entry of `plan` in a plan file."""
    return {
        "key": plan.process.key,
        "name": str(plan.process),
        "workloadId": plan.process.workload_id,
        "manifest": plan.path.as_posix(),
        "environment": plan.environment or None,
        "warnings": list(plan.warnings),
        "unchecked": list(plan.unchecked_fields),
        "history": plan.history.value,
        "record": plan.record.value,
    }


def mask_plan(document: JsonObject, request: PlanRequest, *, is_private: bool) -> None:
    """Mask the secrets in `document`, the serialized plan of `request`.

    A short secret can be guessed from any digest that covers it. Only a plan that `is_private`
    has such digests, which `apply --plan` needs to detect a change of a secret.
    """
    for saved_change in (*document["changes"], *document["unmanaged"]):
        states = {side: saved_change[side] for side in ("before", "after") if saved_change[side]}
        saved_change |= {side: mask_value(fields) for side, fields in states.items()}
        digests = {
            name: [compute_digest(state[name]) for state in states.values() if name in state]
            for side, fields in states.items()
            for name, value in fields.items()
            if saved_change[side][name] != value
        }
        if digests:
            saved_change["secretDigests"] = digests if is_private else None
    if not is_private:
        masked_request = serialize_request(request, is_masked=True)
        if masked_request != document["desired"]:
            document["desired"] = masked_request | {"masked": True}


def _serialize_change(process_key: str, change: Change) -> JsonObject:
    """Return `change`, of the process `process_key`, as a plan file stores it."""
    return {
        "action": change.action.value,
        "kind": change.kind.value,
        "process": process_key,
        "evalSet": change.set_name,
        "name": change.name or None,
        "id": change.id,
        "changedAt": (change.live.handle.changed_at or None) if change.live else None,
        "paths": [list(difference.path) for difference in change.differences],
        "unverified": list(change.unverified_fields),
        "serviceEdit": change.service_edit,
        "heldBack": change.held_back,
        "holdReason": change.hold_reason if change.held_back else None,
        "edits": [
            {"path": list(edit.path), "cause": edit.cause.value, "conflict": edit.is_conflict}
            for edit in change.edits
        ],
        "before": change.before,
        "after": change.after,
    }


def serialize_request(request: PlanRequest, *, is_masked: bool = False) -> JsonObject:
    """Return the flags of `request` and its manifests' digests, without secrets if `is_masked`."""
    return {
        "manifests": {
            manifest.process.identity: _compute_manifest_digests(manifest, is_masked)
            for manifest in request.manifests
        },
        "prune": request.prune,
        "target": sorted(set(request.targets)),
        "exclude": sorted(set(request.excludes)),
    }


def add_checksum(document: JsonObject) -> JsonObject:
    """Return `document` with a checksum, which detects corruption and edits.

    No signature is needed: apply takes its writes from the manifests, and a plan only permits them.
    """
    return {**document, "checksum": compute_digest(document)}


def has_valid_checksum(document: JsonObject) -> bool:
    content = {key: value for key, value in document.items() if key != "checksum"}
    return bool(document.get("checksum") == compute_digest(content))


def read_plan_file(path: Path) -> JsonObject:
    """Return the plan saved at `path`. Raise Refused if it is corrupt or of another format."""
    is_report = path.suffix.lower() in (".md", ".markdown", ".txt")
    document = read_json_file(path, "the plan", _SAVE_HINT if is_report else REPLAN_HINT)
    if not isinstance(document, dict) or type(document.get("formatVersion")) is not int:
        raise Refused(f"{path} is not a plan", _SAVE_HINT)
    if document["formatVersion"] != FORMAT_VERSION:
        raise Refused(
            f"{path} is a plan of format {document['formatVersion']}, "
            f"and this evalsync reads format {FORMAT_VERSION}",
            "plan and apply with the same version of evalsync",
        )
    with suppress(RecursionError):
        if has_valid_checksum(document):
            return document
    raise Refused(f"{path} has been edited or damaged since it was saved", REPLAN_HINT)


def _compute_manifest_digests(manifest: Manifest, is_masked: bool) -> dict[str, str]:
    """Return a digest per top-level object of `manifest`, independent of its source layout."""
    suite = manifest.suite
    process = manifest.process
    address = process.name, process.folder, process.key, process.folder_key, process.workload_id
    settings = [address, manifest.tenant, manifest.prune, manifest.exclude]
    digests = {
        "settings": compute_digest([settings, suite.evaluators is None, suite.eval_sets is None])
    }
    for top_level_object in suite.top_level:
        semantics = [
            _extract_semantics(desired_object, is_masked)
            for desired_object in (top_level_object, *list_children(top_level_object))
        ]
        label = describe_object(top_level_object.kind, redact_credentials(top_level_object.name))
        digests[label] = compute_digest(semantics)
    return digests


def _extract_semantics(desired_object: Desired, is_masked: bool) -> Json:
    """Return the values of `desired_object` that affect a plan, masked if `is_masked`."""
    return [
        desired_object.kind,
        mask_value(desired_object.fields) if is_masked else desired_object.fields,
        [name for name in desired_object.fields if name in desired_object.declaration],
        desired_object.renamed_from,
        desired_object.prune,
        desired_object.evaluations is not None,
        desired_object.schedules is not None,
        desired_object.declaration.get("schedule") is False,
    ]


def compute_digest(value: Json) -> str:
    """Return the SHA-256 of `value` as it is saved, that is, without credentials."""
    text = redact_credentials(json.dumps(value, sort_keys=True, check_circular=False))
    return hashlib.sha256(text.encode()).hexdigest()
