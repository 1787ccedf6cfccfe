"""Builds the plan for a request: find the processes, fetch, diff, mark edits, and guard."""

from collections.abc import Iterator
from dataclasses import replace

from uip_evalsync.backends.base import Backend
from uip_evalsync.client.session import Session
from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.model.objects import Manifest, PlanRequest, Process
from uip_evalsync.model.plans import Action, Plan, ProcessPlan
from uip_evalsync.sources.git import RepositoryPool
from uip_evalsync.sync.live.bodies import BodyBuilder
from uip_evalsync.sync.live.paging import verify_totals
from uip_evalsync.sync.live.processes import assign_workload_id, check_tenants, find_processes
from uip_evalsync.sync.live.references import collect_external_ids
from uip_evalsync.sync.plan.fetch import fetch_live_suites
from uip_evalsync.sync.plan.guards import apply_guards
from uip_evalsync.sync.plan.ownership.marking import mark_edits
from uip_evalsync.sync.plan.ownership.record import has_unlisted_creates
from uip_evalsync.sync.plan.ownership.store import RecordStore
from uip_evalsync.sync.plan.planner import Planner
from uip_evalsync.sync.plan.restore import complete_restore
from uip_evalsync.sync.plan.selection import Selection, check_selectors
from uip_evalsync.text.wording import format_count


def make_plan(session: Session, request: PlanRequest, *, should_explain_all: bool = False) -> Plan:
    """Return the plan for `request`.

    With `should_explain_all`, edits are also marked on the unmanaged objects, which apply skips.
    """
    backend = session.backend
    check_selectors(request)
    selected_manifests: list[Manifest] = []
    unselected_manifests: list[Manifest] = []
    for manifest in request.manifests:
        is_selected = Selection(request, manifest).is_process_selected
        (selected_manifests if is_selected else unselected_manifests).append(manifest)
    check_tenants(selected_manifests, backend.target)
    processes = find_processes(session, selected_manifests, unselected_manifests)
    manifest_processes = list(zip(selected_manifests, processes, strict=True))

    with RepositoryPool() as repositories:
        stores = {
            process.key: RecordStore(manifest, process, backend.target, repositories)
            for manifest, process in manifest_processes
        }
        # The lists may not show yet what an interrupted apply created.
        for _ in session.poll_for_consistency(session.clock.get_time()):
            plans = _diff_processes(session, request, manifest_processes, stores)
            records = ((plan, stores[plan.process.key].record) for plan in plans if plan.creates)
            if not any(has_unlisted_creates(plan, record) for plan, record in records):
                break
        # A plan without changes can skip this call, unless it must also detect added objects.
        is_pruning = request.prune or any(manifest.prune for manifest in selected_manifests)
        if should_explain_all or is_pruning or any(plan.changes for plan in plans):
            verify_totals(session)
        marked_plans = [
            mark_edits(plan, stores[plan.process.key], should_explain_all=should_explain_all)
            for plan in plans
        ]
    return finish_plan(session, request, marked_plans)


def _diff_processes(
    session: Session,
    request: PlanRequest,
    manifest_processes: list[tuple[Manifest, Process]],
    stores: dict[str, RecordStore],
) -> list[ProcessPlan]:
    """Fetch the live state of `manifest_processes`, and return their plans without holds."""
    plans = []
    live_suites = fetch_live_suites(session, request, manifest_processes, stores)
    for (manifest, process), live_suite in zip(manifest_processes, live_suites, strict=True):
        planner = Planner(request, manifest, live_suite, stores[process.key].get_recorded_name)
        plan = planner.build_plan(assign_workload_id(process, live_suite))
        warnings = (*plan.warnings, *_warn_of_external_criteria_keys(session.backend, plan))
        unchecked_fields = _list_unreadable_fields(session.backend, plan)
        plans.append(replace(plan, unchecked_fields=unchecked_fields, warnings=warnings))
    return plans


def finish_plan(session: Session, request: PlanRequest, plans: list[ProcessPlan]) -> Plan:
    """Combine `plans`, check that the backend can write them, and apply the guards."""
    can_write_all_fields = session.backend.can_write_all_fields
    plans = [complete_restore(plan, can_write_all_fields=can_write_all_fields) for plan in plans]
    if not can_write_all_fields:
        _check_changes_writable(session.backend, plans)
    session.log_expected_duration("Applying this plan", sum(len(plan.changes) for plan in plans))
    return apply_guards(Plan(session.backend.target, request, tuple(plans)))


def _warn_of_external_criteria_keys(backend: Backend, plan: ProcessPlan) -> Iterator[str]:
    """Yield a warning for criteria keyed by externalId, which a run may silently ignore."""
    if backend.criteria_key:
        return
    external_keys = collect_external_ids(
        evaluator.handle.row for evaluator in plan.evaluators.values()
    )
    criteria_maps = (
        live_object.handle.row.get("evaluationCriterias") or () for live_object in plan.live
    )
    case_count = sum(any(key.lower() in external_keys for key in keys) for keys in criteria_maps)
    if case_count:
        count_text = format_count(case_count, "evaluation")
        yield (
            f"the criteria of {count_text} are keyed by externalId, which "
            "runs probably ignore. Run `evalsync doctor --learn api-profile.yaml` at the "
            "repository's root to record the correct id; then "
            "`evalsync apply` rewrites the `evaluationCriterias` keys"
        )


def _list_unreadable_fields(backend: Backend, plan: ProcessPlan) -> tuple[str, ...]:
    """Return the fields that `backend` cannot read, of live objects and of planned creates."""
    if backend.can_read_all_fields:
        return ()
    handles = [(live_object.kind, live_object.handle) for live_object in plan.live]
    created_kinds = {change.kind for change in plan.creates}
    handles += [(kind, backend.build_handle(kind, {"id": ""})) for kind in created_kinds]
    return tuple(
        sorted({f"{kind}.{name}" for kind, handle in handles for name in handle.unreadable_fields})
    )


def _check_changes_writable(backend: Backend, plans: list[ProcessPlan]) -> None:
    """Raise `ManifestError` for each change whose request body `backend` cannot send."""
    problems = []
    for plan in plans:
        body_builder = BodyBuilder(plan, backend.criteria_key)
        body_builder.record_placeholder_ids()
        for change in plan.changes:
            if change.action is Action.DELETE:
                continue
            is_create = change.action is Action.CREATE
            body = body_builder.build_body(change)
            if reason := backend.get_unsupported_reason(change.kind, body, is_create=is_create):
                location = plan.get_location(change.desired, ())
                problems.append(Problem(location, f"{change}: {reason}", "use --backend http"))
    if problems:
        raise ManifestError(*problems)
