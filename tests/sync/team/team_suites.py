"""One flat representation for declared and live suites, so that the oracle can compare them.

A suite maps each object's key to its fields, and omits empty ones. A key, such as `case7`, stays
the same through renames (`case7-12`) and moves. Each key of `evaluatorConfig`, each reference and
each evaluator's criteria is a field of its own, such as `evaluatorRefs.judge1`.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import yaml

from workspace import HEADER

KINDS = {"judge": "evaluators", "set": "evalSets", "case": "evaluations", "schedule": "schedules"}
SERVICE_FIELDS = ("batchSize", "simulations", "paused")
"""The fields that a manifest leaves to the service by omitting them."""
_PLAIN_FIELDS = (
    *("name", "renamedFrom", "description", "inputs", "expectedOutput", "expectedBehavior"),
    *("batchSize", "simulations", "cron"),
)


class LiveObject(NamedTuple):
    row: dict
    fields: dict


def get_key(name):
    return name.partition("-")[0]


def get_kind(key):
    return key.rstrip("0123456789")


def get_schedule_key(set_key):
    return set_key.replace("set", "schedule")


def list_keys(suite, kind):
    return sorted(key for key in suite if get_kind(key) == kind)


def is_usable(suite):
    """Return whether `suite` has an evaluator and a set, which every action relies on."""
    return bool(list_keys(suite, "judge") and list_keys(suite, "set"))


def is_removable(suite, key):
    return is_usable(suite.keys() - {key})


def describe_difference(author, old_suite, new_suite):
    """Return a log line per object or field that differs in `old_suite` and `new_suite`."""
    lines = []
    for key in sorted(old_suite.keys() | new_suite.keys()):
        old_fields, new_fields = old_suite.get(key), new_suite.get(key)
        if old_fields is None or new_fields is None:
            lines.append(f"    {author}: {key}: {old_fields} -> {new_fields}")
        else:
            lines += [
                f"    {author}: {key}.{field}: {old_fields.get(field)} -> {new_fields.get(field)}"
                for field in old_fields | new_fields
                if old_fields.get(field) != new_fields.get(field)
            ]
    return lines


def set_field(fields, field, value):
    if value is None:
        fields.pop(field, None)
    else:
        fields[field] = value


def remove_orphans(suite):
    """Remove from `suite` the children of missing sets, and references to missing evaluators."""
    for key, fields in list(suite.items()):
        if fields.get("parent", key) not in suite:
            del suite[key]
        for field in list(fields):
            referenced_key = field.partition(".")[2]
            if get_kind(referenced_key) == "judge" and referenced_key not in suite:
                del fields[field]


def replay_change(suite, old_suite, new_suite):
    """Return `suite` with the change from `old_suite` to `new_suite`, which takes precedence."""
    merged_suite = {key: dict(fields) for key, fields in suite.items()}
    for key in old_suite.keys() - new_suite.keys():
        merged_suite.pop(key, None)
    for key, fields in new_suite.items():
        if key not in old_suite:
            merged_suite[key] = dict(fields)
        elif key in merged_suite:
            for field in old_suite[key] | fields:
                if old_suite[key].get(field) != fields.get(field):
                    set_field(merged_suite[key], field, fields.get(field))
    remove_orphans(merged_suite)
    return merged_suite


def _flatten_entry(entry, resolve_reference, parent=None):
    """Return the fields of `entry`, a declaration or a row, without dangling references."""
    fields = {field: entry[field] for field in _PLAIN_FIELDS if entry.get(field)}
    set_field(fields, "parent", parent)
    set_field(fields, "paused", entry.get("paused"))
    for key, value in entry.get("evaluatorConfig", {}).items():
        if key != "name":
            fields[f"evaluatorConfig.{key}"] = value
    for key in filter(None, map(resolve_reference, entry.get("evaluatorRefs") or ())):
        fields[f"evaluatorRefs.{key}"] = True
    for reference, criteria in (entry.get("evaluationCriterias") or {}).items():
        if key := resolve_reference(reference):
            fields[f"evaluationCriterias.{key}"] = criteria
    return fields


def parse_manifest(text):
    document = yaml.load(text, yaml.CSafeLoader)
    suite = {}
    for entry in (*document["evaluators"], *document["evalSets"]):
        key = get_key(entry["name"])
        suite[key] = _flatten_entry(entry, get_key)
        for case in entry.get("evaluations") or ():
            suite[get_key(case["name"])] = _flatten_entry(case, get_key, key)
        schedules = entry.get("schedule") or []
        for schedule in schedules if isinstance(schedules, list) else [schedules]:
            suite[get_schedule_key(key)] = _flatten_entry(schedule, get_key, key)
    return suite


def format_manifest(suite):
    entries = {key: _build_entry(suite, key) for key in sorted(suite)}
    for key, entry in entries.items():
        if get_kind(key) == "case":
            entries[suite[key]["parent"]]["evaluations"].append(entry)
        elif get_kind(key) == "schedule":
            entries[suite[key]["parent"]]["schedule"] = entry
    document = {
        KINDS[kind]: [entries[key] for key in list_keys(suite, kind)] for kind in ("judge", "set")
    }
    body = yaml.dump(json.loads(json.dumps(document)), Dumper=yaml.CSafeDumper, sort_keys=False)
    return f"{HEADER}prune: true\n{body}"


def _build_entry(suite, key):
    entry = {}
    for field, value in sorted(suite[key].items()):
        match field.partition("."):
            case "evaluatorRefs", _, evaluator_key:
                entry.setdefault("evaluatorRefs", []).append(suite[evaluator_key]["name"])
            case "evaluationCriterias", _, evaluator_key:
                entry.setdefault("evaluationCriterias", {})[suite[evaluator_key]["name"]] = value
            case "evaluatorConfig", _, setting:
                entry.setdefault("evaluatorConfig", {})[setting] = value
            case name, _, _ if name != "parent":
                entry[name] = value
    if get_kind(key) == "judge":
        return entry | {"evaluatorTypeId": "custom"}
    if get_kind(key) == "set":
        return {"evaluatorRefs": [], **entry, "evaluations": [], "schedule": False}
    return entry


def read_live_objects(service):
    """Return the objects of `service` by key. A key has several if an apply made a duplicate."""
    rows = service.take_snapshot()
    keys_by_id = {
        row[id_field]: get_key(row["name"])
        for row in rows.values()
        if "externalId" in row
        for id_field in ("id", "externalId")
    }
    objects = defaultdict(list)
    for row in rows.values():
        parent = keys_by_id.get(row.get("evalSetId"))
        if "evalSetId" in row and not parent:
            continue  # its set is deleted, so it is unreachable
        entry = row
        if "cronExpression" in row:
            entry = {"cron": row["cronExpression"], "paused": row["status"] == "paused"}
        key = get_key(row["name"]) if "name" in entry else get_schedule_key(parent)
        objects[key].append(LiveObject(row, _flatten_entry(entry, keys_by_id.get, parent)))
    return dict(objects)


def get_live_suite(objects):
    return {key: duplicates[0].fields for key, duplicates in objects.items()}


def write_live_field(service, objects, key, field, value):
    """Set `field` of the live object `key` to `value`, as the browser does. None empties it."""
    stored_row = objects[key][0].row
    row = service.get_table(KINDS[get_kind(key)], stored_row.get("evalSetId"))[stored_row["id"]]
    match field.partition("."):
        case "evaluatorRefs", _, evaluator_key:
            reference = objects[evaluator_key][0].row["externalId"]
            other_references = [item for item in row["evaluatorRefs"] if item != reference]
            service.edit_row(
                row, evaluatorRefs=[*other_references, reference] if value else other_references
            )
        case "evaluationCriterias", _, evaluator_key:
            criteria = dict(row.get("evaluationCriterias") or {})
            set_field(criteria, objects[evaluator_key][0].row["id"], value)
            service.edit_row(row, evaluationCriterias=criteria or None)
        case "evaluatorConfig", _, setting:
            config = dict(row["evaluatorConfig"])
            set_field(config, setting, value)
            service.edit_row(row, evaluatorConfig=config)
        case "cron", _, _:
            service.edit_row(row, cronExpression=value)
        case "paused", _, _:
            service.edit_row(row, status="paused" if value else "active")
        case _:
            service.edit_row(row, **{field: value})
