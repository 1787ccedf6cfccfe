"""Reads the live state that an undo needs, and builds its plan."""

from collections.abc import Iterator
from itertools import chain

from uip_evalsync.backends.base import Collection
from uip_evalsync.client.session import Session
from uip_evalsync.errors import Refused
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import PlanRequest, Target
from uip_evalsync.model.plans import Action, Plan, ProcessPlan
from uip_evalsync.sync.apply.undo.record import UndoRecord, read_undo_record
from uip_evalsync.sync.apply.undo.reversal import ReversalPlanner
from uip_evalsync.sync.live.paging import Rows, read_collections
from uip_evalsync.sync.live.suite import build_live_suite, get_collection, list_top_collections
from uip_evalsync.sync.plan.make_plan import finish_plan


def make_undo_plan(session: Session, request: PlanRequest) -> Plan:
    """Return the plan that reverses the applies that wrote `request.undo_backups`."""
    backend = session.backend
    # A shell glob such as `TIME*` expands to both files of a backup.
    backup_paths = {(path.parent, path.stem): path for path in request.undo_backups}
    records = [read_undo_record(path) for path in backup_paths.values()]
    keys = [record.process.key for record in records]
    if len(set(keys)) < len(keys):
        hint = "undo one apply at a time, the newest first"
        raise Refused("two of these backups are of the same process", hint)
    _check_target(records, backend.target)
    for record in records:
        backend.register_process(record.process)
    actions = [change.action for record in records for change in record.changes]
    # The lists may not show yet what an interrupted apply created.
    for _ in session.poll_for_consistency(session.clock.get_time()):
        plans = _plan_reversals(session, records)
        if sum(len(plan.deletes) for plan in plans) >= actions.count(Action.CREATE):
            break
    return finish_plan(session, request, plans)


def _plan_reversals(session: Session, records: list[UndoRecord]) -> list[ProcessPlan]:
    """Fetch the live state of each of `records`, and return the plans that reverse them."""
    backend = session.backend
    process_keys = [record.process.key for record in records]
    rows = read_collections(session, chain.from_iterable(map(list_top_collections, process_keys)))
    _check_target(records, backend.target)  # uip may report its host only after a request
    if not backend.can_read_all_fields:
        raise Refused(
            f"{backend.target.backend} does not show every field, "
            "so undo cannot tell what has changed since",
            "use --backend http",
        )
    child_collections = (_list_child_collections(record, rows) for record in records)
    rows |= read_collections(session, chain.from_iterable(child_collections))
    return [
        ReversalPlanner(record, build_live_suite(backend, record.process.key, rows)).build_plan()
        for record in records
    ]


def _check_target(records: list[UndoRecord], target: Target) -> None:
    """Raise Refused if one of `records` was saved for a location other than `target`."""
    for record in records:
        if not target.matches_location(record.location):
            raise Refused(
                f"{record.path} is a backup of {record.location}, but the run is against {target}",
                "use the same connection as its apply",
            )


def _list_child_collections(record: UndoRecord, rows: Rows) -> Iterator[Collection]:
    """Yield the child collections of the sets in `rows` that `record` changed or lacks."""
    key = record.process.key
    changed_ids = {change.parent[1] if change.parent else change.id for change in record.changes}
    for row in rows[get_collection(key, Kind.EVAL_SET)]:
        if row["id"] in changed_ids or row["id"] not in record.rows:
            yield get_collection(key, Kind.EVALUATION, row["id"])
    if any(change.kind in (Kind.EVAL_SET, Kind.SCHEDULE) for change in record.changes):
        yield get_collection(key, Kind.SCHEDULE)
