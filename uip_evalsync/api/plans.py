"""Plans, applies and undoes changes."""

import threading
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from uip_evalsync import garbage_collection
from uip_evalsync.api.arguments import StrPath, build_request
from uip_evalsync.backends.base import Backend, Progress
from uip_evalsync.client.session import Session
from uip_evalsync.model.objects import Manifest, PlanRequest
from uip_evalsync.model.plans import Plan
from uip_evalsync.model.results import Result
from uip_evalsync.sync.plan.guards import apply_guards, check_deletes, check_fields_recoverable
from uip_evalsync.sync.plan.make_plan import make_plan
from uip_evalsync.values import JsonObject
lazy from uip_evalsync.sync.apply.applier import apply_plan
lazy from uip_evalsync.sync.apply.backup import (
    DEFAULT_BACKUP_DIRECTORY,
    find_last_apply,
    write_backups,
)
lazy from uip_evalsync.sync.apply.undo.make_plan import make_undo_plan
lazy from uip_evalsync.sync.plan.plan_file import read_plan_file, serialize_plan
lazy from uip_evalsync.sync.plan.staleness import check_changes, check_settings, keep_holds


@garbage_collection.pause_collection()
def plan(
    manifests: Iterable[Manifest],
    backend: Backend,
    *,
    prune: bool = False,
    targets: Iterable[str] = (),
    excludes: Iterable[str] = (),
    reviewed: StrPath | None = None,
    drift: bool = False,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Compare `manifests` with the live state. Write nothing.

    With `reviewed`, a saved plan's path, raise Refused for any change that it lacks.
    With `drift`, also mark the edits on unmanaged objects.
    """
    request = build_request(manifests, targets, excludes, prune)
    with Session(backend, parallelism, progress) as session:
        if reviewed is None:
            return make_plan(session, request, should_explain_all=drift)
        return _recheck_plan(session, request, read_plan_file(Path(reviewed)))


def find_last_backups(backup_dir: StrPath | None = None) -> tuple[Path, ...]:
    """Return the backups of the newest apply in `backup_dir`, for `plan_undo`.

    Raise Refused if there is none, or if a later apply only created objects and wrote none.
    """
    return find_last_apply(Path(backup_dir or DEFAULT_BACKUP_DIRECTORY))


@garbage_collection.pause_collection()
def plan_undo(
    backups: Iterable[StrPath],
    backend: Backend,
    *,
    parallelism: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Return the plan that reverses the apply that wrote `backups`. Write nothing."""
    files = (backups,) if isinstance(backups, str | PathLike) else backups
    with Session(backend, parallelism, progress) as session:
        return _make_plan(session, PlanRequest((), undo_backups=tuple(map(Path, files))))


def apply(
    plan: Plan,
    backend: Backend,
    *,
    overwrite_edits: bool = False,
    max_deletes: int | None = None,
    allow_unverified: bool = False,
    backup_dir: StrPath | None = None,
    recheck: bool = True,
    parallelism: int | None = None,
    progress: Progress | None = None,
    on_backup: Callable[[tuple[Path, ...]], None] | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """Write backups, apply the changes of `plan`, and verify them. Check `ok` on the result.

    Raise Refused, before any write, if `plan` is stale or violates a guard. Disable `recheck`
    only for a plan that was just made. Setting `stop` ends the apply after the requests in flight.
    `on_backup` is called with the backups' paths before the first write.
    """
    with Session(backend, parallelism, progress, stop) as session:
        if recheck or backend.target != plan.target:
            plan = _recheck_plan(session, plan.request, serialize_plan(plan))
        plan = apply_guards(plan, overwrite_edits=overwrite_edits, max_deletes=max_deletes)
        check_deletes(plan, max_deletes)
        if not allow_unverified:
            check_fields_recoverable(plan)
        backups = write_backups(plan, Path(backup_dir or DEFAULT_BACKUP_DIRECTORY))
        if on_backup and backups:
            on_backup(backups)
        return apply_plan(session, plan, backups)


def _make_plan(session: Session, request: PlanRequest) -> Plan:
    if request.undo_backups:
        return make_undo_plan(session, request)
    return make_plan(session, request)


def _recheck_plan(session: Session, request: PlanRequest, reviewed_plan: JsonObject) -> Plan:
    check_settings(reviewed_plan, session.backend.target, request)
    fresh_plan = _make_plan(session, request)
    check_changes(reviewed_plan, fresh_plan)
    return keep_holds(reviewed_plan, fresh_plan)
