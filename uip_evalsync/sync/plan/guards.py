"""The checks that make an unattended apply refuse a plan that would lose data."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from uip_evalsync.errors import Refused
from uip_evalsync.kinds import REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import BrokenReference, list_evaluator_references
from uip_evalsync.model.plans import ABSENT, Change, Difference, Plan, ProcessPlan, get_value_at
from uip_evalsync.text.wording import format_count, format_list, truncate_lines
from uip_evalsync.values import Json, freeze_value, group_by, is_json_equal

MAX_UNATTENDED_DELETES = 10
_CRITERIA = REFERENCE_FIELD[Kind.EVALUATION]


def apply_guards(
    plan: Plan, *, overwrite_edits: bool = False, max_deletes: int | None = None
) -> Plan:
    """Return `plan` with the delete guard's refusals, and without holds if `overwrite_edits`.

    `max_deletes` replaces the guard's rules with a limit on deleted or emptied objects.
    """
    process_plans = (
        tuple(map(_release_holds, plan.processes)) if overwrite_edits else plan.processes
    )
    loss_count = 0
    refusals: list[str] = []
    for process_plan in process_plans:
        moved_ids = {move.delete.id for move in process_plan.moves}
        deletes = [
            change
            for change in process_plan.deletes
            if not (change.held_back or change.id in moved_ids)
        ]
        emptied_evaluations = _list_emptied_evaluations(process_plan)
        loss_count += len(deletes) + len(emptied_evaluations)
        refusals += _find_guard_violations(process_plan, deletes, emptied_evaluations)
    if max_deletes is not None:
        refusals = [f"--max-deletes allows {max_deletes:,}"] if loss_count > max_deletes else []
    return replace(plan, processes=process_plans, refusals=tuple(refusals), loss_count=loss_count)


def check_deletes(plan: Plan, max_deletes: int | None) -> None:
    """Raise `Refused` if `apply_guards` found violations in `plan`."""
    if not plan.refusals:
        return
    verb = "delete or empty" if any(map(_list_emptied_evaluations, plan.processes)) else "delete"
    message = f"refusing to {verb} {format_count(plan.loss_count, 'object')}"
    flag_hint = f"pass --max-deletes {plan.loss_count}"
    if max_deletes is None:
        message, flag_hint = f"{message} unattended", f"confirm it at a terminal, or {flag_hint}"
    raise Refused(
        f"{message}; nothing was changed", f"if that is meant, {flag_hint}", plan.refusals
    )


def _release_holds(plan: ProcessPlan) -> ProcessPlan:
    """Return `plan` without holds, except those on writes of a redacted credential."""
    held_changes = (change for change in plan.changes if change.held_back)
    return plan.replace_changes(
        change._replace(held_back=change.is_redacted) for change in held_changes
    )


def _list_emptied_evaluations(plan: ProcessPlan) -> list[set[str]]:
    """Return the emptied fields of each evaluation in `plan`, or none if within the limit."""
    updates = [
        change for change in plan.changes if change.kind is Kind.EVALUATION and change.differences
    ]
    updates += [move.delete._replace(differences=move.differences) for move in plan.moves]
    updates = [update for update in updates if not update.held_back]
    removed_evaluators = set(_list_removed_evaluators(plan)) if updates else set()
    fields_by_id = {
        change.id: _find_emptied_fields(change, removed_evaluators) for change in updates
    }
    for change, field in _find_resets_to_default(updates):
        fields_by_id[change.id].add(field)
    emptied_evaluations = list(filter(None, fields_by_id.values()))
    return emptied_evaluations if len(emptied_evaluations) > MAX_UNATTENDED_DELETES else []


def _find_resets_to_default(updates: Sequence[Change]) -> Iterator[tuple[Change, str]]:
    """Yield each of `updates`, with the field, that replaces a value with its set's default.

    A blank cell does that. So does a changed default, but there the old value is the same in all
    cases, so the most common old value does not count.
    """
    resets = [
        ((change.parent, path), change, old_value)
        for change in updates
        if change.desired and change.desired.defaults
        for path, old_value, new_value in change.differences
        if _has_content(old_value)
        and _has_content(new_value)
        and is_json_equal(get_value_at(change.desired.defaults, path, None), new_value)
    ]
    for (_, path), group in group_by(resets, itemgetter(0)).items():
        value_counts = Counter(freeze_value(old_value) for *_, old_value in group)
        [(old_default, _)] = value_counts.most_common(1)
        for _, change, old_value in group:
            if freeze_value(old_value) != old_default:
                yield change, str(path[0])


def _list_removed_evaluators(plan: ProcessPlan) -> Iterator[tuple[str | None, str]]:
    """Yield the set id and name of each ref that `plan` removes, with None for a delete."""
    for change in plan.changes:
        if change.kind is Kind.EVALUATOR and change.desired is None:
            yield None, change.name
        elif change.kind is Kind.EVAL_SET and change.before and (new_fields := change.after):
            old_names = set(list_evaluator_references(change.kind, change.before))
            for name in old_names.difference(list_evaluator_references(change.kind, new_fields)):
                yield change.id, name


def _find_emptied_fields(
    change: Change, removed_evaluators: set[tuple[str | None, str]]
) -> set[str]:
    """Return the fields in which `change` blanks or removes a value, as a blank cell does.

    A value that reappears under a new key is not lost, and neither are the criteria of one of
    `removed_evaluators`.
    """
    assert change.live and change.parent
    removals = [
        difference for difference in _split_criteria(change) if not _has_content(difference.after)
    ]
    if not removals:
        return set()
    additions = [
        new_value
        for _, old_value, new_value in change.differences
        if old_value is ABSENT or (_has_content(new_value) and not _has_content(old_value))
    ]
    added_content = set(_iterate_content(additions))
    emptied_fields = set()
    for path, old_value, new_value in removals:
        field = str(path[0])
        # Even a null criteria entry has an effect: that evaluator scores the evaluation.
        is_entry_removed = field == _CRITERIA and len(path) == 2 and new_value is ABSENT
        if is_entry_removed:
            scopes = {(None, path[1]), (change.parent.id, path[1])}
            if isinstance(path[1], BrokenReference) or scopes & removed_evaluators:
                continue
        if new_value is ABSENT:
            is_readded = additions and added_content.issuperset(_iterate_content(old_value))
            # A key that the backend may have re-cased only appears to be removed.
            if is_readded or field in change.live.handle.inexact_fields:
                continue
        if is_entry_removed or _has_content(old_value):
            emptied_fields.add(field)
    return emptied_fields


def _split_criteria(change: Change) -> Iterator[Difference]:
    """Yield the differences of `change`, with cleared criteria as one for each evaluator."""
    for difference in change.differences:
        if difference.path == (_CRITERIA,) and not difference.after:
            for name, criteria in (difference.before or {}).items():
                yield Difference((_CRITERIA, name), criteria, ABSENT)
        else:
            yield difference


def _has_content(value: Json) -> bool:
    return next(_iterate_content(value), None) is not None


def _iterate_content(value: Json) -> Iterator[Hashable]:
    """Yield the scalars in `value` that are neither null nor blank."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iterate_content(child)
    elif isinstance(value, int | float) or (isinstance(value, str) and value.strip()):
        yield freeze_value(value)


def _find_guard_violations(
    plan: ProcessPlan, deletes: list[Change], emptied_evaluations: list[set[str]]
) -> Iterator[str]:
    """Yield the reasons why `plan` is probably accidental, such as a blank column."""
    if emptied_evaluations:
        names = " or ".join(sorted(set().union(*emptied_evaluations)))
        emptied_count = len(emptied_evaluations)
        yield f"it empties values of {names} in {emptied_count:,} evaluations of {plan.process}"
    if not deletes:
        return
    delete_counts = Counter(
        delete.parent.id for delete in deletes if delete.parent and delete.kind is Kind.EVALUATION
    )
    cleared_sets = [
        eval_set.name
        for eval_set in plan.live.eval_sets or ()
        if eval_set.evaluations and delete_counts[eval_set.id] == len(eval_set.evaluations)
    ]
    if len(deletes) == sum(1 for _ in plan.live):
        yield f"it deletes every object of {plan.process}"
    elif len(deletes) > MAX_UNATTENDED_DELETES:
        count_text = format_count(len(deletes), "object")
        yield f"it deletes {count_text} of {plan.process}, more than {MAX_UNATTENDED_DELETES}"
    elif cleared_sets:
        yield f"it deletes every evaluation of {format_list(cleared_sets)}"


def list_unrecoverable_fields(plan: Plan) -> list[str]:
    """Return the fields that `plan` overwrites or deletes but that a backup cannot store."""
    changes = (
        change for change in plan.changes if change.unrecoverable_fields and not change.held_back
    )
    return truncate_lines(
        [f"{change}: {', '.join(change.unrecoverable_fields)}" for change in changes]
    )


def check_fields_recoverable(plan: Plan) -> None:
    """Raise `Refused` if `plan` overwrites or deletes a field that the backend cannot read."""
    if unrecoverable_fields := list_unrecoverable_fields(plan):
        raise Refused(
            f"refusing to overwrite or delete what {plan.target.backend} cannot read, "
            "since no backup can hold it; nothing was changed",
            "confirm it at a terminal, pass --allow-unverified, or use --backend http",
            unrecoverable_fields,
        )
