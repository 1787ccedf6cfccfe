"""Suggests the commands that keep or revert edits on the service, and states their effects."""

from collections.abc import Iterator, Sequence

from uip_evalsync.kinds import Kind
from uip_evalsync.model.plans import Action, HistoryStatus, RecordStatus
from uip_evalsync.report.commands import format_arguments
from uip_evalsync.report.report import Entry, Notice, Report
from uip_evalsync.sources.git import REF_PREFIX
from uip_evalsync.sync.plan.ownership.history import MAX_COMMITS
from uip_evalsync.sync.plan.selection import format_selector, list_change_selectors
from uip_evalsync.text.wording import format_count

_HISTORY_NOTICES = {
    HistoryStatus.SHALLOW: Notice(
        "This clone or a submodule is shallow or partial, so the commit that gave such a value "
        "may be missing. To fetch more history (in a pipeline, set the fetch depth to 0):",
        "git fetch --unshallow",
    ),
    HistoryStatus.LIMIT: Notice(
        f"History was read up to its limit of {MAX_COMMITS} commits, and an older one may have "
        "given such a value. It does not help to fetch more."
    ),
    HistoryStatus.PARTIAL: Notice(
        "This clone is partial, lacks Git LFS objects, or has grafts or replace refs, so the "
        "commit that gave such a value may be unreadable. Use a clone without them, made without "
        "--filter, and for Git LFS run `git lfs fetch --all`."
    ),
}
_FETCH_COMMAND = f"git fetch origin '+{REF_PREFIX}*:{REF_PREFIX}*'"
_RECORD_NOTICES = {
    RecordStatus.MISSING: Notice(
        "There is no apply record here, so a value from an apply that no commit has looks like an "
        "edit. For a first change to existing objects, pull them and commit. "
        "If your team shares the record, fetch it:",
        _FETCH_COMMAND,
    ),
    RecordStatus.STALE: Notice(
        "The apply record here is stale, so a later apply can look like an edit. To fetch it:",
        _FETCH_COMMAND,
    ),
}
_NO_RECORD_OUTSIDE_GIT = Notice(
    "There is neither an apply record nor git history, so every difference counts as an edit. "
    "For a first change to existing objects, pull them and apply that, which writes the record."
)
_REPLAN_ADVICE = (
    "Plan again to see what is left. Then `pull --update` keeps the edits, "
    "and `apply --overwrite-edits` overwrites them."
)


def list_hold_hints(report: Report) -> Iterator[Notice]:
    """Yield the user's options for the changes that `report` holds back to keep edits."""
    request = report.plan.request
    if any(change.held_back and not change.is_redacted for change in report.plan.changes):
        if backups := [path.as_posix() for path in request.undo_backups]:
            command = report.commands.format_command("undo", *backups, "--overwrite-edits")
            yield Notice("To overwrite the edits:", command)
        else:
            entries = [entry for entry in report.entries if entry.is_flagged]
            yield from _list_evidence_notices(entries)
            if not any(manifest.is_backup for manifest in request.manifests):  # pull would edit it
                yield _suggest_pull(report, entries, prune=any(map(_is_deleted, entries)))
            yield Notice(
                "To overwrite the edits:", _format_apply_command(report, "--overwrite-edits")
            )
            yield from _suggest_case_targets(report, entries)
    outcomes = report.result.outcomes if report.result else ()
    if late_count := sum(
        outcome.held_back and not outcome.change.held_back for outcome in outcomes
    ):
        advice = "The same undo shows what is left." if request.undo_backups else _REPLAN_ADVICE
        changes = format_count(late_count, "change")
        yield Notice(f"Held back because the service changed after the plan: {changes}. {advice}")


def _suggest_case_targets(report: Report, held_entries: Sequence[Entry]) -> Iterator[Notice]:
    """Yield the flags that select the first edited case, if `held_entries` has several edits."""
    edited_entries = [entry for entry in held_entries if entry.change.edits]
    case = next((entry for entry in edited_entries if entry.change.kind is Kind.EVALUATION), None)
    # The suggested commands repeat the run's targets, which would select more.
    if case and len(edited_entries) > 1 and not report.plan.request.targets:
        selectors = list_change_selectors(case.change)
        if len(report.plan.processes) > 1:
            selectors.insert(0, format_selector("process", str(case.plan.manifest.process)))
        flags = format_arguments(*(f"--target={selector}" for selector in selectors))
        yield Notice("To decide one case at a time, add its targets, such as:", flags)


def list_drift_hints(report: Report) -> Iterator[Notice]:
    """Yield the commands that resolve the drift in `report`, in either direction."""
    entries = [entry for entry in report.entries if entry.is_drift]
    if any(entry.differences for entry in entries):
        yield Notice("Each difference reads: manifest -> service.")
    if edited_entries := [entry for entry in entries if entry.change.edits and entry.change.live]:
        yield from _list_evidence_notices(edited_entries)
        yield _suggest_pull(report, edited_entries, prune=False)
    creates = (entry for entry in entries if entry.action is Action.CREATE)
    if missing_entries := [
        entry for entry in creates if entry.change.edits or not entry.plan.has_record
    ]:
        yield _suggest_pull(report, edited_entries + missing_entries, prune=True)
    if any(entry.action is Action.UNMANAGED for entry in entries):
        yield _suggest_apply(report, entries, "--prune")
    if managed_entries := [entry for entry in entries if entry.action is not Action.UNMANAGED]:
        yield _suggest_apply(report, managed_entries)


def _is_deleted(entry: Entry) -> bool:
    return entry.action is Action.CREATE and bool(entry.change.edits)


def _list_evidence_notices(entries: Sequence[Entry]) -> Iterator[Notice]:
    """Yield what the record and the history of `entries` lack, each once."""
    notices = []
    for plan in {entry.plan.process.key: entry.plan for entry in entries}.values():
        if plan.history is not HistoryStatus.OUTSIDE_GIT:
            notices += [_RECORD_NOTICES.get(plan.record), _HISTORY_NOTICES.get(plan.history)]
        elif not (plan.has_record or plan.manifest.is_backup):
            notices.append(_NO_RECORD_OUTSIDE_GIT)
    return filter(None, dict.fromkeys(notices))


def _suggest_pull(report: Report, entries: Sequence[Entry], prune: bool) -> Notice:
    purpose, commands = "To keep the edits in your files", report.commands
    # The scope's --prune deletes from the service, whereas pull's would delete from the files.
    scope = commands.list_scope_arguments(report.plan.request.manifests)
    arguments = [argument for argument in scope if argument != "--prune"]
    if prune:
        purpose = "To keep any edits, and remove from your files what was deleted on the service"
        if not all(entry.plan.has_record for entry in entries):
            purpose += " or never applied"
        arguments.append("--prune")
    if any(entry.plan.history is HistoryStatus.OUTSIDE_GIT for entry in entries):
        purpose += " (outside git, their current content cannot be restored)"
        arguments.append("--force")
    if any(plan.unchecked_fields for plan in report.plan.processes):  # pull refuses such a backend
        commands = commands._replace(connection={**commands.connection, "backend": "http"})
    return Notice(f"{purpose}:", commands.format_command("pull", "--update", *arguments))


def _suggest_apply(report: Report, entries: Sequence[Entry], *flags: str) -> Notice:
    purpose = "To make the service match the manifests"
    if extra_count := sum(entry.action in (Action.DELETE, Action.UNMANAGED) for entry in entries):
        objects = format_count(extra_count, "extra object")
        purpose += f", deleting the {objects} above and anything inside"
    elif report.plan.unmanaged:
        purpose += ", but leave what is unmanaged"
    # Pruning an unmanaged set deletes its cases, whose history has not been read.
    if any(entry.change.edits or entry.action is Action.UNMANAGED for entry in entries):
        flags = (*flags, "--overwrite-edits")
    return Notice(f"{purpose}:", _format_apply_command(report, *flags))


def _format_apply_command(report: Report, *flags: str) -> str:
    scope = report.commands.list_scope_arguments(report.plan.request.manifests)
    return report.commands.format_command("apply", *scope, *flags)
