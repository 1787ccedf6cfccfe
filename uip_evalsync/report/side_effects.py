"""Counts a plan's side effects: which evaluators score each case, and the jobs schedules start."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile

lazy from cronsim import CronSim, CronSimError

from uip_evalsync.kinds import REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import Live, list_evaluator_references
from uip_evalsync.model.plans import Action, Change, ChangeKey, Plan, ProcessPlan
from uip_evalsync.report.report import Notice
from uip_evalsync.sync.live.references import get_relabeled_fields
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import JsonObject, group_by

_MAX_LISTED_EVALUATORS = 10
# The search starts just before midnight, so that all firings of the first matching day count.
_BEFORE_MIDNIGHT = datetime(2023, 12, 31, 23, 59, 30, tzinfo=UTC)

type _Schedules = dict[ChangeKey, JsonObject | None]


def list_scoring_notices(plan: Plan) -> Iterator[Notice]:
    """Yield how many evaluations lose or gain each evaluator under `plan`."""
    removal_counts: Counter[str] = Counter()
    addition_counts: Counter[str] = Counter()
    for process_plan in plan.processes:
        for old_names, new_names in _compare_evaluators(process_plan):
            # A broken reference scored nothing, so its removal is not a loss.
            removal_counts.update(sorted((old_names - new_names) & process_plan.evaluators.keys()))
            addition_counts.update(sorted(new_names - old_names))
    for verb, counts in (("lose", removal_counts), ("gain", addition_counts)):
        for name, case_count in counts.most_common(_MAX_LISTED_EVALUATORS):
            suffix = "s" if case_count == 1 else ""
            yield Notice(f"{format_count(case_count, 'evaluation')} {verb}{suffix}", name)
        if len(counts) > _MAX_LISTED_EVALUATORS:
            remainder = format_count(len(counts) - _MAX_LISTED_EVALUATORS, "more evaluator")
            yield Notice(f"Evaluations {verb} {remainder}.")


def _compare_evaluators(plan: ProcessPlan) -> Iterator[tuple[set[str], set[str]]]:
    """Yield the old and new evaluators of each kept or moved evaluation that `plan` may affect."""
    changes = {change.id: change for change in plan.changes}
    changes |= {move.delete.id: move.create for move in plan.moves}
    renames = {evaluator.handle.label: name for name, evaluator in plan.evaluators.items()}
    live_sets = plan.live.eval_sets or ()
    old_sets = {eval_set.id: get_relabeled_fields(eval_set, renames) for eval_set in live_sets}
    changed_sets = {
        change.id or change.name: change.after
        for change in plan.changes
        if change.kind is Kind.EVAL_SET and change.after
    }
    new_sets = old_sets | changed_sets
    for eval_set in live_sets:
        for case in eval_set.evaluations or ():
            change = changes.get(case.id)
            has_new_criteria = change and REFERENCE_FIELD[Kind.EVALUATION] in change.updates
            is_moved = change and change.action is Action.CREATE
            if not (has_new_criteria or is_moved or eval_set.id in changed_sets):
                continue
            old_fields = get_relabeled_fields(case, renames)
            old_evaluators = _resolve_evaluators(old_sets[eval_set.id], old_fields)
            if change is None:
                yield old_evaluators, _resolve_evaluators(new_sets[eval_set.id], old_fields)
            elif change.after and change.parent:
                new_set = new_sets[change.parent.id or change.parent.name]
                yield old_evaluators, _resolve_evaluators(new_set, change.after)


def _resolve_evaluators(eval_set: JsonObject, case: JsonObject) -> set[str]:
    """Return the evaluators of `eval_set` that score `case`: those in its criteria, or else all."""
    references = set(list_evaluator_references(Kind.EVAL_SET, eval_set))
    return references.intersection(list_evaluator_references(Kind.EVALUATION, case) or references)


def list_cost_notices(plan: Plan, *, include_held_back: bool) -> Iterator[Notice]:
    """Yield how `plan` changes the number of billed jobs that schedules start."""
    totals: Counter[str] = Counter()
    for process_plan in plan.processes:
        live_sets = {eval_set.id: eval_set for eval_set in process_plan.live.eval_sets or ()}
        written_changes = (
            change
            for change in process_plan.changes
            if include_held_back or change.is_pause or not change.held_back
        )
        for parent, changes in group_by(written_changes, lambda change: change.parent).items():
            if parent:
                totals.update(_count_scheduled_jobs(live_sets.get(parent.id or ""), changes))
    if totals["written_schedules"]:
        schedules = format_count(totals["written_schedules"], "active schedule")
        yield Notice(f"This plan sets {schedules}: each firing starts billed jobs.")
    prefix = "The schedules of the changed sets will"
    qualifier = "up to " if totals["non_daily_schedules"] else ""
    if totals["new_jobs"] != totals["old_jobs"]:
        jobs = format_count(totals["new_jobs"], "job")
        yield Notice(f"{prefix} start {qualifier}{jobs} a day (now {totals['old_jobs']:,}).")
    if totals["unread_firings"]:
        rate = f"{qualifier}{format_count(totals['unread_firings'], 'time')} a day"
        yield Notice(f"{prefix} fire {rate} on cases that no manifest lists, with a job for each.")


def _count_scheduled_jobs(live_set: Live | None, changes: list[Change]) -> dict[str, int]:
    """Count the schedules and daily jobs of `live_set`, before and after `changes`."""
    cases, schedules = (live_set.evaluations, live_set.schedules) if live_set else ((), ())
    live_fields: _Schedules = {schedule.id: schedule.fields for schedule in schedules or ()}
    new_fields = {change.key: change.after for change in changes if change.kind is Kind.SCHEDULE}
    old_crons, new_crons = _list_crons(live_fields), _list_crons(live_fields | new_fields)
    new_firings, case_count = sum(map(_count_daily_firings, new_crons)), len(cases or ())
    actions = Counter(change.action for change in changes if change.kind is Kind.EVALUATION)
    return {
        "written_schedules": len(_list_crons(new_fields)),
        "non_daily_schedules": sum(cron.split()[2:] != ["*", "*", "*"] for cron in new_crons),
        "old_jobs": case_count * sum(map(_count_daily_firings, old_crons)),
        "new_jobs": (case_count + actions[Action.CREATE] - actions[Action.DELETE]) * new_firings,
        "unread_firings": new_firings if cases is None else 0,
    }


def _list_crons(schedules: _Schedules) -> list[str]:
    """Return the cron expressions of the `schedules` that are neither deleted nor paused."""
    all_fields = filter(None, schedules.values())
    return [str(fields.get("cron")) for fields in all_fields if not fields.get("paused")]


@cache
def _count_daily_firings(cron: str) -> int:
    """Return how often `cron` fires on a day that it matches, or 0 if it is invalid."""
    try:
        firings = CronSim(cron, _BEFORE_MIDNIGHT)
        first_date = next(firings).date()
    except CronSimError, ValueError, StopIteration:
        return 0
    return 1 + sum(1 for _ in takewhile(lambda time: time.date() == first_date, firings))
