"""`pull --update`: reads the edits on the service, and saves them into the manifests' files."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from uip_evalsync import garbage_collection
from uip_evalsync.client.session import Session
from uip_evalsync.errors import Location, Problem, Refused
from uip_evalsync.kinds import KIND_ORDER
from uip_evalsync.model.objects import Manifest, PlanRequest
from uip_evalsync.model.plans import ABSENT, Change, Difference, HistoryStatus, split_fields
from uip_evalsync.sources.commit_file_system import list_uncommitted_files
from uip_evalsync.sources.edit.overlay import Overlay
from uip_evalsync.sources.edit.transaction import replace_files
from uip_evalsync.sync.plan.selection import Selection
from uip_evalsync.sync.pull.edit_discovery import plan_with_renames
from uip_evalsync.sync.pull.live_edits import NAME, Drift, LiveEdit
from uip_evalsync.sync.pull.rewriting import Rewriter
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.redaction import hide_secrets
from uip_evalsync.text.wording import format_count, truncate_lines
from uip_evalsync.values import Json, group_by

_MAX_HINT_LENGTH = 1000
_NO_RECORD = "without an apply record, an object that was never applied looks like a deleted one"


class Conflict(NamedTuple):
    """A field, or with an empty path an object, that both a commit and the service changed."""

    change: Change
    location: Location
    difference: Difference
    """From the replaced value to the service's, which was written."""


@dataclass
class Update:
    files: list[Path] = field(default_factory=list)
    """The files that were changed, created or deleted."""
    unwritten: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    written_lines: list[str] = field(default_factory=list)
    """A line for each object that was changed in the files."""
    followers: list[str] = field(default_factory=list)
    """A line for each other object that changed, since it is read from the same file."""
    missing_lines: list[str] = field(default_factory=list)
    """A line for each object that the service lacks, and that `prune` would remove."""
    pending_lines: list[str] = field(default_factory=list)
    """A line for each difference that comes from an unapplied commit."""


def update_files(
    session: Session, request: PlanRequest, *, force: bool, allow_secrets: bool
) -> Update:
    """Write the edits on the service into the files of the manifests of `request`."""
    update = Update()
    live_edits = _read_live_edits(session, request, update, force, allow_secrets)
    garbage_collection.collect_young_generation()  # the requests and plans have reference cycles
    rewriter = Rewriter(request.manifests if live_edits else ())
    rewriter.rewrite_files(live_edits)
    garbage_collection.collect_young_generation()  # as do the manifests loaded for verification
    update.files = _save_overlay(rewriter.overlay, request, force)
    update.followers = rewriter.followers
    update.warnings += rewriter.warnings
    for edit in live_edits:
        if problem := rewriter.refusals.get(edit):
            value_hint = _describe_live_value(edit) + _format_suffix(edit.manifest, request)
            hint = "; ".join(filter(None, (problem.hint, value_hint)))
            message = edit.describe_refusal(problem.message)
            update.unwritten.append(problem._replace(message=message, hint=hint))
        elif edit.is_conflict:
            difference = Difference(edit.path, _get_declared_value(edit), edit.value)
            update.conflicts.append(Conflict(edit.change, edit.location, difference))
    update.unwritten = sorted(set(update.unwritten))
    written_edits = (edit for edit in live_edits if edit not in rewriter.refusals)
    edits_by_object = group_by(written_edits, lambda edit: (edit.manifest.path, edit.change.key))
    for edits in edits_by_object.values():
        suffix = _format_suffix(edits[0].manifest, request)
        update.written_lines += (line + suffix for line in _describe_edits(edits))
    return update


def _read_live_edits(
    session: Session, request: PlanRequest, update: Update, force: bool, allow_secrets: bool
) -> list[LiveEdit]:
    """Return the edits to write, and add the other differences from the service to `update`."""
    live_edits = []
    for probe in plan_with_renames(session, request):
        manifest, plan = probe.manifest, probe.plan
        drift = Drift(probe, Selection(request, manifest) if request.prune else None, allow_secrets)
        is_ambiguous = plan.history is HistoryStatus.SHALLOW and not (plan.has_record or force)
        if is_ambiguous and any(edit.value is not ABSENT for edit in drift.live_edits):
            raise Refused(
                "in a shallow clone with no apply record, an unapplied commit looks like an edit",
                "run `git fetch --unshallow`, or pass --force to take every difference",
            )
        if not plan.has_record and any(edit.is_removal for edit in drift.live_edits):
            update.warnings.append(f"{_NO_RECORD}: review each removal from {manifest.path}")
        suffix = _format_suffix(manifest, request)
        update.unwritten += drift.problems
        update.missing_lines += (f"{change}{suffix}" for change in drift.missing_objects)
        update.pending_lines += (f"{change}{suffix}" for change in drift.pending_changes)
        live_edits += drift.live_edits
    return sorted(live_edits, key=_get_write_order)


def _get_write_order(edit: LiveEdit) -> tuple[bool, int]:
    """Return a sort key by which an object is added before, and removed after, its dependents."""
    return edit.is_removal, KIND_ORDER[edit.change.kind] * (-1 if edit.is_removal else 1)


def _save_overlay(overlay: Overlay, request: PlanRequest, force: bool) -> list[Path]:
    """Save the changed files of `overlay`, and return their paths."""
    files, originals = sorted(overlay.edited_files.items()), overlay.originals
    contents = {path: content for path, content in files if content != originals.get(path)}
    if not force and (paths := list_uncommitted_files(contents)):
        raise Refused(
            f"this would change {format_count(len(paths), 'uncommitted or untracked file')}",
            "commit first, or pass --force",
            truncate_lines([os.path.relpath(path) for path in paths]),
        )
    if contents:
        replace_files(
            contents, originals, [manifest.path.resolve() for manifest in request.manifests]
        )
    return list(contents)


def _format_suffix(manifest: Manifest, request: PlanRequest) -> str:
    """Return the path of `manifest` in parentheses if `request` has several, or else ""."""
    return f" ({os.path.relpath(manifest.path)})" if request.manifests[1:] else ""


def _describe_edits(edits: list[LiveEdit]) -> Iterator[str]:
    """Yield the lines for `edits`, which belong to one object."""
    change = edits[0].change
    yield from (f"renamed {change} to {edit.value!r}" for edit in edits if edit.path == NAME)
    if not edits[0].path:
        yield f"{'removed' if edits[0].is_removal else 'added'} {change}"
    elif names := [".".join(map(str, edit.path)) for edit in edits if edit.path != NAME]:
        yield f"changed {change}: {', '.join(names)}"


def _get_declared_value(edit: LiveEdit) -> Json:
    """Return the manifest's value at the path of `edit`, or ABSENT if it has none."""
    if not (desired_object := edit.change.desired):
        return ABSENT
    return (
        split_fields(desired_object.kind, desired_object.fields).get(edit.path, ABSENT)
        if edit.path
        else desired_object.fields
    )


def _describe_live_value(edit: LiveEdit) -> str:
    """Return a hint with the value that `edit` would have written, for a manual edit."""
    if edit.value is ABSENT:
        return "on the service it was removed"
    text = json.dumps(hide_secrets(edit.value, edit.path, edit.change.before), ensure_ascii=False)
    return f"on the service it is {truncate_text(text, _MAX_HINT_LENGTH)}"
