"""Collects the notices and warnings that accompany a plan's changes, one per cause."""

from collections import Counter
from collections.abc import Iterator

from uip_evalsync.model.plans import Plan, ProcessPlan
from uip_evalsync.report.report import Notice, Report
from uip_evalsync.text.wording import format_count, format_list
lazy from uip_evalsync.report.hints import list_drift_hints, list_hold_hints
lazy from uip_evalsync.report.side_effects import list_cost_notices, list_scoring_notices

_HOLD_CAUSES = {
    True: "since the backup lacks a credential",
    False: "to protect edits on the service",
}


def list_notices(report: Report, *, with_hints: bool = True) -> Iterator[Notice]:
    """Yield the notices of `report`. `with_hints` adds the commands for held-back changes."""
    plan = report.plan
    if field_names := {*process_plan.unchecked_fields for process_plan in plan.processes}:
        fields = ", ".join(sorted(field_names))
        yield Notice(f"Not checked, since {plan.target.backend} does not show them: {fields}.")
    yield from _list_schedule_notices(plan)
    if report.is_drift and report.entries:
        yield from list_drift_hints(report)
        # The suggested apply overwrites the edits.
        yield from list_cost_notices(plan, include_held_back=True)
    elif plan.changes:
        yield from list_scoring_notices(plan)
        yield from list_cost_notices(plan, include_held_back=False)
        yield from _list_edit_notices(plan)
        if with_hints:
            yield from list_hold_hints(report)
    is_apply_pending = bool(plan.drift) if report.is_drift else report.result is None
    if is_apply_pending:
        yield from _list_guard_notices(plan)


def _list_schedule_notices(plan: Plan) -> Iterator[Notice]:
    sets = [*_find_unmanaged_schedules(process_plan) for process_plan in plan.processes]
    if names := [name for name, is_duplicate in sets if is_duplicate]:
        text = "An unmanaged second set of the same name has an active schedule, which is billed:"
        yield Notice(text, format_list(names))
    if names := [name for name, is_duplicate in sets if not is_duplicate]:
        count_text = format_count(len(names), "set")
        text = f"An unmanaged active schedule starts billed jobs in {count_text}:"
        yield Notice(text, format_list(names))


def _find_unmanaged_schedules(plan: ProcessPlan) -> Iterator[tuple[str, bool]]:
    """Yield the name of each set that keeps an undeclared active schedule under `plan`.

    The second value is whether the set is an unmanaged duplicate of a declared one.
    """
    declared_names = {eval_set.name for eval_set in plan.declared_sets}
    scheduled_sets = (eval_set for eval_set in plan.declared_sets if eval_set.schedules is not None)
    scheduled_names = {*(eval_set.name, eval_set.renamed_from) for eval_set in scheduled_sets}
    unmanaged_ids = {change.id for change in plan.unmanaged}
    deleted_ids = {change.id for change in plan.deletes}
    for eval_set in plan.live.eval_sets or ():
        is_extra = eval_set.id in unmanaged_ids
        schedules = eval_set.schedules or ()
        active_ids = {schedule.id for schedule in schedules if not schedule.fields.get("paused")}
        is_managed = eval_set.name in scheduled_names and not is_extra
        remaining_ids = active_ids & unmanaged_ids if is_managed else active_ids - deleted_ids
        if remaining_ids:
            yield eval_set.name, is_extra and eval_set.name in declared_names


def _list_edit_notices(plan: Plan) -> Iterator[Notice]:
    """Yield how many changes of `plan` are held back, and how many overwrite an edit."""
    held_counts = Counter(change.is_redacted for change in plan.changes if change.held_back)
    for is_redacted, cause in _HOLD_CAUSES.items():
        if held_counts[is_redacted]:
            yield Notice(f"Held back, {cause}: {format_count(held_counts[is_redacted], 'change')}.")
    if edit_count := sum(change.service_edit and not change.held_back for change in plan.changes):
        edits = format_count(edit_count, "edit")
        yield Notice(f"This plan overwrites or removes {edits} on the service.")


def _list_guard_notices(plan: Plan) -> Iterator[Notice]:
    """Yield the reasons for which an unattended apply would refuse `plan`."""
    unrecoverable_changes = (change for change in plan.changes if change.unrecoverable_fields)
    if object_count := sum(not change.held_back for change in unrecoverable_changes):
        objects = format_count(object_count, "object")
        yield Notice(
            f"No backup can hold all of {objects} that this plan touches: "
            "unattended, apply needs --allow-unverified."
        )
    if plan.refusals:
        text = f"Unattended, apply needs --max-deletes {plan.loss_count}:"
        yield Notice(text, "; ".join(plan.refusals))


def list_plan_warnings(plan: Plan) -> list[str]:
    """Return the warnings of `plan`, each once even if several processes have it."""
    counts = Counter([*dict.fromkeys(process_plan.warnings) for process_plan in plan.processes])
    return [
        f"{text} (in {count:,} processes)" if count > 1 else text for text, count in counts.items()
    ]


def summarize_lint(plan: Plan) -> str | None:
    """Return one line to print instead of the lint warnings, if `plan` has no changes."""
    warnings = {*manifest.warnings for manifest in plan.request.manifests}
    if plan.changes or not warnings:
        return None
    return f"lint has {format_count(len(warnings), 'warning')}, which `evalsync validate` lists"
