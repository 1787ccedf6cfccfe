"""Saves the live state before an apply overwrites or deletes any of it, and finds the newest."""

import json
import logging
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from uip_evalsync.errors import EvalsyncError, Refused
from uip_evalsync.files import (
    STATE_DIRECTORY,
    is_directory,
    make_private_directory,
    path_exists,
    read_json_file,
    write_file,
)
from uip_evalsync.manifest.write.writer import format_manifest
from uip_evalsync.model.objects import Process
from uip_evalsync.model.plans import Plan, ProcessPlan
from uip_evalsync.sources.source import BACKUP_HEADER, UNREDACTED_NOTE
from uip_evalsync.sync.apply.undo.record import PATH_HINT, build_undo_record
from uip_evalsync.sync.live.to_manifest import SuiteConverter
from uip_evalsync.text.escaping import escape_text
from uip_evalsync.text.names import build_slug
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.text.wording import truncate_lines
from uip_evalsync.values import JsonObject, group_by

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DEFAULT_BACKUP_DIRECTORY = STATE_DIRECTORY / "backups"
# Timestamps have a fixed width, so they sort as text. All backups of one apply share theirs.
_BACKUP_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-.+\.yaml")
_MARKER_NAME = ".last-apply-without-backup"
_HEADER = f"""\
{BACKUP_HEADER} `evalsync undo` with this file reverses that apply alone.
# `evalsync apply` with it restores the whole process, but holds back later edits.
"""


def write_backups(plan: Plan, directory: Path) -> tuple[Path, ...]:
    """Back up each process that `plan` changes to `directory`, and return the manifests' paths.

    A backup is a manifest and the raw rows. A `plan` that only creates gets a timestamp marker.
    """
    timestamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    process_plans = [process_plan.drop_held_changes() for process_plan in plan.processes]
    changed_plans = [process_plan for process_plan in process_plans if process_plan.changes]
    if not any(change.live for process_plan in changed_plans for change in process_plan.changes):
        if changed_plans and not plan.request.undo_backups:
            try:
                if is_directory(directory):
                    write_file(directory / _MARKER_NAME, f'"{timestamp}"\n')
            except (EvalsyncError, OSError) as error:
                log.warning("`undo --last` will not detect this apply: %s", error)
        return ()
    paths = []
    for process_plan in changed_plans:
        # Not `*.evalsync.yaml`, so that manifest discovery never finds a backup.
        path = directory / f"{timestamp}-{_build_file_stem(process_plan.process)}.yaml"
        try:
            raw_text = _serialize_rows(plan, process_plan)
            manifest_text = _serialize_manifest(plan, process_plan)
            header = _HEADER + UNREDACTED_NOTE
            if any(redact_credentials(text) != text for text in (raw_text, manifest_text)):
                log.warning("A live object holds this run's credential, which the backup omits.")
                header = _HEADER
            make_private_directory(directory)
            write_file(path.with_suffix(".json"), raw_text, is_private=True)
            write_file(path, header + manifest_text, is_private=True)
        except EvalsyncError as error:
            raise Refused(
                f"no backup could be made, so nothing was changed: {error.message}",
                error.hint or "choose another directory with --backup-dir",
            ) from None
        paths.append(path)
    return tuple(paths)


def find_last_apply(directory: Path) -> tuple[Path, ...]:
    """Return the backups of the newest apply in `directory`, one for each process.

    The backups that an undo wrote are skipped, so that a repeated undo resumes and never redoes.
    Raise Refused if there is no backup, or if a later apply wrote none.
    """
    try:
        paths = sorted(directory.iterdir(), reverse=True) if path_exists(directory) else []
    except OSError as error:
        raise Refused(f"cannot read the backups in {directory}: {error.strerror}") from None
    backups = (path for path in paths if _BACKUP_NAME.fullmatch(path.name))
    marker_path = directory / _MARKER_NAME
    paths_by_timestamp = group_by(backups, lambda path: path.name.partition("-")[0])
    for timestamp, backup_paths in paths_by_timestamp.items():
        backup = read_json_file(backup_paths[0].with_suffix(".json"), "the backup", PATH_HINT)
        if isinstance(backup, dict) and backup.get("command") == "undo":
            continue
        has_marker = path_exists(marker_path)
        if has_marker and str(read_json_file(marker_path, "the marker", PATH_HINT)) > timestamp:
            raise Refused(
                "the last apply only created objects, and so left no backup; nothing was changed",
                "to reverse it, revert its commit and apply with --prune. To undo the apply before "
                "it, pass its backups in place of --last: "
                f"{' '.join(map(Path.as_posix, backup_paths))}",
            )
        return tuple(sorted(backup_paths))
    raise Refused(
        f"there is no backup of an apply in {directory}",
        "an apply that only creates writes none; pass --backup-dir if the apply had that option",
    )


def _build_file_stem(process: Process) -> str:
    """Return the name of `process` and its key, which distinguishes two of the same name."""
    name, key = process.title.rpartition("/")[2], Path(process.key).name
    return f"{build_slug(name)}-{key}" if name else key


def _serialize_manifest(plan: Plan, process_plan: ProcessPlan) -> str:
    """Return the YAML manifest that restores the live state of `process_plan`."""
    converter = SuiteConverter(process_plan.changes)
    suite = converter.convert_suite(process_plan.live)
    for warning in truncate_lines(converter.data_loss_warnings):
        log.warning("In the backup, %s. The .json file beside it has everything.", warning)
    notes = "".join(
        f"# Note: {escape_text(warning)}\n" for warning in truncate_lines(converter.warnings)
    )
    declared_excludes = () if plan.request.undo_backups else process_plan.manifest.exclude
    excludes = dict.fromkeys((*declared_excludes, *plan.request.excludes))
    return f"{notes}backup: true\n" + format_manifest(
        replace(process_plan.process, name="", folder="", label=process_plan.process.title),
        suite,
        tenant=plan.target.tenant,
        exclude=[selector for selector in excludes if not selector.startswith("process/")],
        incomplete=converter.incomplete_fields,
        include_empty=True,
    )


def _serialize_rows(plan: Plan, process_plan: ProcessPlan) -> str:
    """Return the raw JSON backup of `process_plan`, with an undo record if its rows are exact."""
    backup: JsonObject = {
        "formatVersion": FORMAT_VERSION,
        "target": plan.target.location,
        "process": process_plan.process.key,
        "command": "undo" if plan.request.undo_backups else "apply",
    }
    for live_object in process_plan.live:
        backup.setdefault(f"{live_object.kind}s", []).append(live_object.handle.row)
    handles = (live_object.handle for live_object in process_plan.live)
    if not any(handle.unreadable_fields or handle.inexact_fields for handle in handles):
        backup["undo"] = build_undo_record(process_plan, backup)
    return json.dumps(backup) + "\n"
