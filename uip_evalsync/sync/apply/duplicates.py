"""Removes the duplicates that this run created, as when two applies run concurrently.

All runs rank copies by creation time and id, and each removes only its own, so the oldest copy
always survives. The removal is an ordinary plan, with dependency order and conflict checks.
"""

from collections.abc import Iterator, Mapping, Sequence

from uip_evalsync.client.session import Session
from uip_evalsync.kinds import REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import (
    Desired,
    Live,
    Suite,
    list_children,
    list_evaluator_references,
)
from uip_evalsync.model.plans import Action, Change, ProcessPlan
from uip_evalsync.model.results import Outcome, Status
from uip_evalsync.sync.apply.conflicts import build_initial_fields, find_changed_names
from uip_evalsync.sync.apply.scheduler import WriteScheduler
from uip_evalsync.sync.apply.verify import AppliedProcess, DuplicateCreateError, verify_changes
from uip_evalsync.sync.live.paging import read_collections
from uip_evalsync.sync.live.references import get_relabeled_fields, repair_references
from uip_evalsync.sync.live.suite import build_live_suite, get_collection
from uip_evalsync.sync.plan.planner import CHILD_KINDS, build_write_change
from uip_evalsync.text.wording import truncate_lines

type ReplacedIds = dict[str | None, str | None]
"""Maps the id of each removed duplicate to that of its original, or to None if that is unknown."""


def verify_and_deduplicate(
    session: Session, processes: list[AppliedProcess], replaced_ids: ReplacedIds
) -> tuple[list[str], list[str]]:
    """Verify `processes`, removing their duplicates, and return the problems and warnings.

    Add each removed object to `replaced_ids`.
    """
    handled_ids: set[str] = set()
    removal_warnings: list[str] = []
    while True:
        try:
            problems, warnings = verify_changes(session, processes, handled_ids)
        except DuplicateCreateError as error:
            handled_ids |= error.duplicate_ids
            index = [process.plan.process for process in processes].index(error.process)
            removal_plan, originals = _plan_removal(session, processes[index])
            scheduler = WriteScheduler(session, [removal_plan])
            outcomes = scheduler.apply_changes()
            if scheduler.halted_by:
                return [f"duplicates could not be removed: {scheduler.halted_by.message}"], []
            removal_warnings += [
                f"{outcome.change} was created twice, so this run removed its own, later copy"
                for outcome in outcomes
                if outcome.id in originals and outcome.status is Status.DONE
            ]
            processes[index] = _adopt_originals(processes[index], outcomes, originals, replaced_ids)
        else:
            return problems, truncate_lines(removal_warnings) + warnings


def _plan_removal(session: Session, process: AppliedProcess) -> tuple[ProcessPlan, dict[str, Live]]:
    """Return the plan that removes the unchanged duplicates of `process`, and their originals.

    The originals are keyed by the id of the duplicate. A set is removed with its contents, and
    only if this run created all of them. References to an evaluator move to its original first.
    """
    process_key = process.plan.process.key
    # Another run may have added to a new set even where this one added nothing.
    collections = process.list_collections()
    for outcome in process.creates:
        if outcome.change.kind is Kind.EVAL_SET:
            collections += [get_collection(process_key, kind, outcome.id) for kind in CHILD_KINDS]
    rows = read_collections(session, collections, "Verifying")
    live_suite = build_live_suite(session.backend, process_key, rows)
    originals = process.find_originals(live_suite)
    unchanged_ids = set(_find_unchanged_creates(process, live_suite))
    applied_ids = {outcome.id for outcome in process.outcomes}
    foreign_references = set()
    for live_object in live_suite:
        if live_object.id not in applied_ids:
            foreign_references.update(
                list_evaluator_references(live_object.kind, live_object.fields)
            )

    deletes = []
    for live_object, eval_set in live_suite.iterate_with_sets():
        is_unchanged = all(
            member.id in unchanged_ids for member in (live_object, *list_children(live_object))
        )
        if (
            live_object.id in originals
            and is_unchanged
            and live_object.handle.label not in foreign_references
        ):
            parent = eval_set and eval_set.as_parent
            deletes.append(Change(Action.DELETE, live_object, None, parent, live_object.fields))
            deletes += [
                Change(Action.DELETE, child, None, live_object.as_parent, child.fields)
                for child in list_children(live_object)
            ]
    plan = ProcessPlan(
        source=process.plan.source,
        process=process.plan.process,
        live=live_suite,
        evaluators={
            live_object.handle.label: live_object for live_object in live_suite.evaluators or ()
        },
        changes=(*_redirect_references(live_suite, deletes, originals), *deletes),
        unmanaged=(),
        warnings=(),
    )
    return plan, originals


def _find_unchanged_creates(process: AppliedProcess, live_suite: Suite[Live]) -> Iterator[str]:
    """Yield the ids of the objects that `process` created and `live_suite` has unmodified."""
    creates = {outcome.id: outcome.change for outcome in process.creates}
    renames = process.build_renames(live_suite)
    for live_object in live_suite:
        is_updated = live_object.handle.changed_at != str(
            live_object.handle.row.get("createdAt") or ""
        )
        # Pausing a new schedule updates it, so only its fields can show an edit.
        if live_object.id in creates and (live_object.kind is Kind.SCHEDULE or not is_updated):
            relabeled_object = live_object._replace(
                fields=get_relabeled_fields(live_object, renames)
            )
            fields = build_initial_fields(live_object.kind, creates[live_object.id].after or {})
            if not find_changed_names(fields, relabeled_object):
                yield live_object.id


def _redirect_references(
    live_suite: Suite[Live], deletes: Sequence[Change], originals: Mapping[str, Live]
) -> Iterator[Change]:
    """Yield the updates that point references to evaluators in `deletes` at their `originals`."""
    deleted_ids = {change.id for change in deletes}
    renames = {
        live_object.handle.label: originals[live_object.id].handle.label
        for live_object in live_suite.evaluators or ()
        if live_object.id in deleted_ids
    }
    for live_object, eval_set in live_suite.iterate_with_sets():
        labels = list_evaluator_references(live_object.kind, live_object.fields)
        if live_object.id not in deleted_ids and not renames.keys().isdisjoint(labels):
            field, parent = REFERENCE_FIELD[live_object.kind], eval_set and eval_set.as_parent
            relabeled_fields = get_relabeled_fields(live_object, renames)
            references = repair_references(live_object.kind, relabeled_fields)[field]
            desired_object = Desired(live_object.kind, live_object.name, {field: references})
            change = build_write_change(desired_object, live_object, live_object.fields, parent)
            if change:
                yield change


def _adopt_originals(
    process: AppliedProcess,
    removal_outcomes: Sequence[Outcome],
    originals: Mapping[str, Live],
    replaced_ids: ReplacedIds,
) -> AppliedProcess:
    """Return `process` with its removed objects replaced by `originals`, and fill `replaced_ids`.

    The contents of a removed set get no id, since the other run may still be creating them.
    """
    for outcome in removal_outcomes:
        if outcome.change.action is Action.DELETE and outcome.status is Status.DONE:
            original = originals.get(outcome.id or "")
            replaced_ids[outcome.id] = original.id if original else None
    for outcome in process.creates:
        if outcome.id in replaced_ids and (original := originals.get(outcome.id or "")):
            process.bodies.record_create(outcome.change, original.handle.row)
    outcomes = replace_outcome_ids(process.outcomes, replaced_ids)
    return process._replace(outcomes=outcomes, adopted_ids=set(replaced_ids.values()))


def replace_outcome_ids(outcomes: Sequence[Outcome], replaced_ids: ReplacedIds) -> list[Outcome]:
    """Return `outcomes` with their ids mapped through `replaced_ids`."""
    return [outcome._replace(id=replaced_ids.get(outcome.id, outcome.id)) for outcome in outcomes]
