"""Formats a block as the lines that the text and Markdown reports share."""

from collections.abc import Iterable, Iterator

from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.model.plans import Action, Change, HistoryStatus
from uip_evalsync.report.diffs import ReportLine, format_difference, format_object, format_value
from uip_evalsync.report.grouping import Block
from uip_evalsync.report.report import Category, Entry, Report
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.names import get_natural_sort_key
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import JsonObject, KeyPath, is_empty, is_json_equal

SIGNS = {
    Action.CREATE: "+",
    Action.UPDATE: "~",
    Action.DELETE: "-",
    Action.UNMANAGED: "?",
    Action.UNVERIFIED: "!",
    None: ">",
}
_DRIFT_SIGNS = {**SIGNS, Action.CREATE: "-", Action.DELETE: "+", Action.UNMANAGED: "+"}
# With these, a value that no commit declares may still have come from the manifest.
_INCOMPLETE_HISTORIES = (HistoryStatus.SHALLOW, HistoryStatus.PARTIAL, HistoryStatus.LIMIT)
_MAX_LISTED_NAMES = 8
_SAMPLE_NAME_COUNT = 3
_NAME_PATH = ("name",)
_OTHER_VERSION_NOTE = "applied from another version of the manifest"


def format_set_heading(report: Report, first_block: Block) -> Iterator[ReportLine]:
    """Yield a heading for the set of `first_block`, unless that block is the set's own."""
    if first_block.eval_set and first_block.first_entry.change.parent:
        yield ReportLine(" ", 0, f"eval set {report.truncate_text(first_block.eval_set.name)}")


def format_block(report: Report, block: Block, with_inputs: bool = True) -> Iterator[ReportLine]:
    """Yield the heading and the details of `block`. `with_inputs` previews a new case's inputs."""
    entry, change = block.first_entry, block.first_entry.change
    sign = (_DRIFT_SIGNS if entry.is_drift else SIGNS)[entry.action]
    depth = 1 if block.eval_set and change.parent else 0
    note = _join_notes([_describe_drift(block)] if report.is_drift else _list_notes(report, block))
    is_new_case = entry.action is Action.CREATE and change.kind is Kind.EVALUATION
    if with_inputs and is_new_case and not block.is_expanded:
        note = f"{note} {format_value(_get_fields(change).get('inputs', {}), 60)}".lstrip()
    title, is_warning = _format_title(report, block), entry.is_flagged and not report.is_drift
    yield ReportLine(sign, depth, title, note, is_heading=True, is_warning=is_warning)
    for line in _format_details(report, block):
        yield ReportLine(line.sign, line.depth + depth + 1, *line[2:])


def _format_title(report: Report, block: Block) -> str:
    """Return the title of `block`, such as "evaluator Judge" or "500 evaluations in 3 sets"."""
    change = block.first_entry.change
    noun = KINDS[change.kind].noun
    if not block.is_grouped:
        name = format_value(_get_fields(change)["cron"]) if change.kind is Kind.SCHEDULE else ""
        return f"{noun} {report.truncate_text(name or change.name)}"
    title = format_count(len(block.entries), noun)
    if change.parent and block.set_count > 1:
        title += f" in {block.set_count:,} sets"
    return f"{title} of {block.process_count:,} processes" if block.process_count > 1 else title


def _format_names(entries: list[Entry]) -> str:
    """Return the names of `entries`, or a sample of them. A schedule uses its set's name."""
    changes = (entry.change for entry in entries)
    unique_names = {change.name or (change.parent or change).name for change in changes}
    names = [truncate_text(name, 60) for name in sorted(unique_names, key=get_natural_sort_key)]
    if len(names) <= _MAX_LISTED_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[:_SAMPLE_NAME_COUNT])} and {len(names) - _SAMPLE_NAME_COUNT:,} more"


def _list_notes(report: Report, block: Block) -> Iterator[str]:
    """Yield the notes for the heading of `block` in a plan."""
    entry, change = block.first_entry, block.first_entry.change
    if entry.target_set_name is not None:
        yield f"moved to {report.truncate_text(entry.target_set_name)}"
    if change.action is Action.UNMANAGED:
        yield "unmanaged: kept"
    if change.action is Action.UNVERIFIED:
        yield f"unverified: {', '.join(change.unverified_fields)}"
    if change.kind is Kind.SCHEDULE and change.action is not Action.DELETE:
        is_paused = all(_get_fields(member.change).get("paused") for member in block.entries)
        yield "paused" if is_paused else "BILLED: each firing starts jobs"
    if change.live and any(difference.path == _NAME_PATH for difference in block.differences):
        yield f"renamed from {report.truncate_text(change.live.name)}"
    if change.service_edit:
        edit = _describe_service_edit(entry)
        yield f"HELD BACK: {edit}" if change.held_back else f"OVERWRITES what was {edit}"
    elif change.held_back:
        yield "HELD BACK" if change.is_redacted else "HELD BACK with another change"


def _describe_service_edit(entry: Entry) -> str:
    if entry.change.live is None:
        return "deleted on the service"
    qualifier = "perhaps " if entry.plan.history in _INCOMPLETE_HISTORIES else ""
    verb = "added" if () in entry.change.unexplained_paths else "edited"
    return f"{qualifier}{verb} on the service"


def _describe_drift(block: Block) -> str:
    """Return the note for the heading of `block` in a drift report."""
    entry, change = block.first_entry, block.first_entry.change
    if change.live is None:
        return "deleted on the service" if change.edits else "not on the service"
    match entry.category, entry.action:
        case Category.UNVERIFIED, _:
            return f"unverified: {', '.join(change.unverified_fields)}"
        case Category.UNMANAGED, _:
            return "not drift, since the set has prune: false"
        case Category.DRIFT_BROKEN, _:
            return "a reference is broken, and apply repairs it"
        case Category.DRIFT_NOT_APPLIED, None:
            set_name = truncate_text(entry.target_set_name or "", 200)
            return _describe_pending_change(entry, f"moved to {set_name}")
        case Category.DRIFT_NOT_APPLIED, Action.UPDATE:
            return _describe_pending_change(entry, "changed")
        case Category.DRIFT_NOT_APPLIED, _ if entry.plan.has_record:
            return f"{_OTHER_VERSION_NOTE}, and not in this one"
        case Category.DRIFT_NOT_APPLIED, _:
            return _describe_pending_change(entry, "removed")
    row = change.live.handle.row
    timestamp = row.get("createdAt" if entry.category is Category.DRIFT_ADDED else "updatedAt")
    is_unattributed = entry.plan.history is HistoryStatus.OUTSIDE_GIT and not entry.plan.has_record
    if is_unattributed and change.desired and not timestamp:
        return "differs on the service"
    suffix = f", {truncate_text(str(timestamp), 40)}" if timestamp and not block.is_grouped else ""
    return _describe_service_edit(entry) + suffix


def _describe_pending_change(entry: Entry, verb: str) -> str:
    """Return the note for an `entry` whose live value is not an edit. `verb` names the change."""
    note = f"{verb} in git, and not applied yet"
    # The record also explains values from another branch, an uncommitted draft or another --var.
    return f"{note}; or {_OTHER_VERSION_NOTE}" if entry.plan.has_record else note


def _format_details(report: Report, block: Block) -> Iterator[ReportLine]:
    """Yield the lines below the heading of `block`: names, hold reason, fields, differences."""
    entry, change = block.first_entry, block.first_entry.change
    if block.is_grouped:
        yield ReportLine(" ", 0, "", _format_names(block.entries))
    if change.held_back and change.hold_reason and not report.is_drift:
        is_shared = all(member.change.hold_reason == change.hold_reason for member in block.entries)
        label = "why" if is_shared else f"why, for {_format_names([entry])}"
        suffix = "; apply pauses it regardless" if change.is_pause else ""
        yield ReportLine("!", 0, "", f"{label}: {truncate_text(change.hold_reason, 200)}{suffix}")
    if entry.is_whole_object and block.is_expanded and change.kind is not Kind.SCHEDULE:
        yield from format_object(_omit_default_fields(change), report.is_full)
    for difference in block.differences:
        if report.is_drift or difference.path != _NAME_PATH:  # a plan's heading shows a rename
            lines = format_difference(difference, change, report.is_full)
            if note := _join_notes(_list_difference_notes(report, block, difference.path)):
                yield next(lines)._replace(note=note)
            yield from lines
    if change.unverified_fields and change.action is Action.UPDATE and not report.is_drift:
        yield ReportLine("!", 0, f"{', '.join(change.unverified_fields)}: written unseen")


def _list_difference_notes(report: Report, block: Block, path: KeyPath) -> Iterator[str]:
    entry, edited_paths = block.first_entry, block.first_entry.change.unexplained_paths
    if path in block.example_paths:
        yield f"in {_format_names([entry])}: the old values differ"
    # If all differences have the same origin, the heading already states it.
    if 0 < len(edited_paths) < len(entry.differences):
        if path in edited_paths and (report.is_drift or entry.change.service_edit):
            yield _describe_service_edit(entry)
        elif report.is_drift:
            yield _describe_pending_change(entry, "changed")


def _join_notes(notes: Iterable[str]) -> str:
    text = "; ".join(notes)
    return f"({text})" if text else ""


def _get_fields(change: Change) -> JsonObject:
    return change.after or change.before or {}


def _omit_default_fields(change: Change) -> JsonObject:
    """Return the fields of `change`, without the name and without empty or default values."""
    fields, declared_fields = _get_fields(change), {}
    for field in KINDS[change.kind].fields:
        value = fields.get(field.name)
        if field.default and type(value) is dict and value.get("name") == change.name:
            value = {key: member for key, member in value.items() if key != "name"}
        is_default = is_empty(value) or is_json_equal(value, field.get_default(change.name))
        if field.name != "name" and not is_default:
            declared_fields[field.name] = value
    return declared_fields
