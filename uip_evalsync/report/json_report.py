"""Renders a report as JSON. A saved one is also the input of `apply --plan`."""

import json
from collections.abc import Iterator

from uip_evalsync.errors import Location
from uip_evalsync.model.plans import Change, ProcessPlan
from uip_evalsync.report.report import Report
from uip_evalsync.sync.plan.plan_file import add_checksum, mask_plan, serialize_plan
from uip_evalsync.text.escaping import escape_ci_commands_in_json
from uip_evalsync.text.redaction import mask_text
from uip_evalsync.values import Json, JsonObject
lazy from uip_evalsync.report.diffs import is_line_diff, measure_affixes

_encode_json = json.JSONEncoder(check_circular=False).encode


def render_json(report: Report, *, is_saved: bool = False) -> str:
    """Return `report` as JSON. A plan that `is_saved` to a private file has digests of secrets."""
    record, result = serialize_plan(report.plan), report.result
    mask_plan(record, report.plan.request, is_private=is_saved and not (report.is_drift or result))
    if report.is_drift:
        change_records = iter(record["changes"])
        for plan in report.plan.processes:
            for change in plan.changes:
                next(change_records)["places"] = list(map(str, _locate_differences(plan, change)))
    if result:
        for change_record, outcome in zip(record["changes"], result.outcomes, strict=True):
            change_record["outcome"] = {
                "status": outcome.status.value,
                "id": outcome.id,
                "reason": mask_text(outcome.reason) or None,
            }
        record["result"] = {
            "ok": result.ok,
            **result.summary,
            "interrupted": result.interrupted,
            "problems": list(map(mask_text, result.problems)),
            "backups": [path.as_posix() for path in result.backups],
        }
    return serialize_record(add_checksum(record))


def serialize_record(record: JsonObject) -> str:
    """Return `record` as ASCII JSON, one line per key and list item. `indent` is 10x slower."""
    members = [f"  {_encode_json(key)}: {_serialize_member(record[key])}" for key in record]
    return escape_ci_commands_in_json("{\n" + ",\n".join(members) + "\n}\n")


def _serialize_member(value: Json) -> str:
    if not (isinstance(value, list) and value):
        return _encode_json(value)
    return "[\n    " + ",\n    ".join(map(_encode_json, value)) + "\n  ]"


def _locate_differences(plan: ProcessPlan, change: Change) -> Iterator[Location]:
    """Yield the manifest location to edit in order to keep each live value of `change`."""
    for path, live_value, desired_value in change.differences:
        location = plan.get_location(change.desired, path)
        is_whole_file = location.line == location.column == 1
        if is_whole_file and is_line_diff(live_value, desired_value):
            unchanged_count, _ = measure_affixes(live_value.split("\n"), desired_value.split("\n"))
            location = Location(location.file, unchanged_count + 1)
        yield location
