"""Serializes a Suite as a manifest, for pull, backups and import."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from jsonschema_rs import Draft7Validator

from uip_evalsync.files import load_schema
from uip_evalsync.kinds import KINDS, FieldType, Kind
from uip_evalsync.manifest.rules import find_cron_error
from uip_evalsync.manifest.write.yaml_writer import check_size, dump_yaml
from uip_evalsync.model.objects import Desired, Live, Process, Suite
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import JsonObject, is_json_equal

API_VERSION = "evalsync/v1"
# If omitted, these fields would be unmanaged, and a change to them would not count as drift.
_ALWAYS_DECLARED = (FieldType.REFS, FieldType.PAUSED)
# A blank line is inserted above each section, and between evaluators and between sets.
_BLANK_LINE_POSITION = re.compile(
    r"\n(?=(incomplete|evaluators|evalSets):|(?<!^evaluators:\n)(?<!^evalSets:\n)- name:)",
    re.MULTILINE,
)


def build_document(
    process: Process,
    suite: Suite[Desired],
    incomplete: Sequence[str] = (),
    *,
    tenant: str = "",
    exclude: Sequence[str] = (),
    include_empty: bool = False,
) -> JsonObject:
    """Return the manifest of `suite` for `process`. `incomplete` lists the unreadable fields.

    With `include_empty`, default values are written too, so that an apply clears those fields.
    """
    header = {
        "apiVersion": API_VERSION,
        "tenant": tenant,
        "process": build_process_declaration(process),
        "exclude": list(exclude),
        "incomplete": list(incomplete),
    }
    document: JsonObject = {key: value for key, value in header.items() if value}
    objects_by_kind = {Kind.EVALUATOR: suite.evaluators, Kind.EVAL_SET: suite.eval_sets}
    for kind, desired_objects in objects_by_kind.items():
        if desired_objects is not None:
            document[KINDS[kind].key] = [
                build_declaration(desired, include_empty) for desired in desired_objects
            ]
    return document


def dump_manifest(document: JsonObject) -> str:
    return check_size(_BLANK_LINE_POSITION.sub("\n\n", dump_yaml(document)))


def format_manifest(process: Process, suite: Suite[Desired], **options: Any) -> str:
    """Return the manifest of `suite` as YAML. `options` are those of `build_document`."""
    return dump_manifest(build_document(process, suite, **options))


def format_evaluations(evaluations: Iterable[Desired]) -> str:
    """Return `evaluations` as a YAML list to `!include`."""
    return dump_yaml([build_declaration(evaluation) for evaluation in evaluations])


def summarize_suite(suite: Suite[Desired]) -> str:
    """Return the object counts of `suite`, as in `2 evaluators, 1 eval set, 30 evaluations`."""
    counts = Counter(desired.kind for desired in suite)
    kinds = [kind for kind in Kind if counts[kind] or kind is not Kind.SCHEDULE]
    return ", ".join(format_count(counts[kind], KINDS[kind].noun) for kind in kinds)


def build_process_declaration(process: Process) -> JsonObject:
    """Return the `process` mapping of a manifest: by name if `process` has one, else by key."""
    if process.name:
        declaration = {"name": process.name, "folder": process.folder}
    else:
        declaration = {"key": process.key, "folderKey": process.folder_key}
    if process.label:
        declaration["label"] = process.label
    if process.workload_id not in ("", process.key):
        declaration["workloadId"] = process.workload_id
    return declaration


def find_invalid_fields(live: Live) -> list[str]:
    """Return the names of the fields of `live` that manifest validation would refuse."""
    validator = _build_validator(live.kind)
    try:
        errors = () if validator.is_valid(live.fields) else validator.iter_errors(live.fields)
        fields = {str(error.instance_path[0]) for error in errors if error.instance_path}
    except ValueError:  # a lone surrogate, which the YAML writer reports
        return []
    if live.kind is Kind.SCHEDULE and not fields and find_cron_error(live.fields["cron"]):
        return ["cron"]
    return sorted(fields)


@cache
def _build_validator(kind: Kind) -> Draft7Validator:
    definitions = load_schema("manifest")["definitions"]
    schema = {"$ref": f"#/definitions/{kind}", "definitions": definitions}
    return Draft7Validator(schema, validate_formats=False)


def build_declaration(desired: Desired, include_empty: bool = False) -> JsonObject:
    """Return the mapping that declares `desired`. Omit default values unless `include_empty`."""
    declaration: JsonObject = {}
    for field in KINDS[desired.kind].fields:
        if field.name not in desired.fields:
            continue
        value = desired.fields[field.name]
        is_mandatory = field.type in _ALWAYS_DECLARED or (field.is_required and not field.default)
        if include_empty or is_mandatory:
            declaration[field.name] = value
        elif not is_json_equal(value, field.get_default(desired.name)):
            is_config = field.type is FieldType.CONFIG and type(value) is dict
            if is_config and value.get("name") == desired.name:
                value = {key: setting for key, setting in value.items() if key != "name"}
            declaration[field.name] = value
        if field.name == "name" and desired.live_id is not None:
            declaration["liveId"] = desired.live_id
        if field.name == "name" and desired.renamed_from is not None:
            declaration["renamedFrom"] = desired.renamed_from
    if desired.prune is not None:
        declaration["prune"] = desired.prune
    if desired.schedules is not None and (desired.schedules or include_empty):
        schedules = [build_declaration(schedule, include_empty) for schedule in desired.schedules]
        declaration["schedule"] = schedules[0] if len(schedules) == 1 else schedules
    if desired.evaluations is not None:
        declaration["evaluations"] = [
            build_declaration(case, include_empty) for case in desired.evaluations
        ]
    return declaration
