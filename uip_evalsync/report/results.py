"""Describes the result of an apply."""

import re
from collections import Counter
from collections.abc import Iterator

from uip_evalsync.model.results import Outcome, Result, Status
from uip_evalsync.report.diffs import ReportLine
from uip_evalsync.report.grouping import MIN_GROUP_SIZE
from uip_evalsync.report.lines import SIGNS
from uip_evalsync.text.wording import format_count

_HELD_BACK = "held back"
# Messages with the same cause differ only in the ids of objects and traces.
_ID = re.compile("[0-9a-fA-F-]{16,}")


def has_failed(result: Result) -> bool:
    """Return whether `result` is not `ok` for a reason other than held-back changes."""
    is_done = all(outcome.status is Status.DONE or outcome.held_back for outcome in result.outcomes)
    return not is_done or bool(result.problems) or result.interrupted


def summarize_result(result: Result) -> str:
    """Return the sentence that totals the outcomes of `result`."""
    counts = Counter(map(_get_status, result.outcomes))
    changes, plan = format_count(counts[Status.DONE], "change"), result.plan
    if has_failed(result):
        totals = ", ".join(f"{counts[status]:,} {status}" for status in Status)
        sentence = f"{'Interrupted' if result.interrupted else 'Apply failed'}: {totals}"
    elif any(process_plan.unchecked_fields for process_plan in plan.processes):
        sentence = f"Applied {changes}, and verified the fields that {plan.target.backend} shows"
    else:
        sentence = f"Applied and verified {changes}"
    if counts[_HELD_BACK]:
        sentence += f"; {counts[_HELD_BACK]:,} {_HELD_BACK}"
    if result.problems:
        sentence += f"; reading back found {format_count(len(result.problems), 'problem')}"
    return f"{sentence}."


def _get_status(outcome: Outcome) -> str:
    return _HELD_BACK if outcome.held_back else outcome.status


def format_outcomes(result: Result) -> Iterator[ReportLine]:
    """Yield each change of `result` under its status, unless the plan shows it as held back."""
    statuses = [Status.DONE, Status.SKIPPED, Status.FAILED] if has_failed(result) else []
    for status in (*statuses, _HELD_BACK):
        lines = []
        for label, outcome in _label_outcomes(result, status):
            note = f"({outcome.reason})" if outcome.status is Status.SKIPPED else ""
            if not (outcome.change.held_back and outcome.change.service_edit):
                lines.append(ReportLine(SIGNS[outcome.change.action], 0, label, note))
        if lines:
            yield from (ReportLine("", 0, f"{status.capitalize()}:"), *lines)


def format_failures(result: Result, is_full: bool) -> Iterator[ReportLine]:
    """Yield the unapplied changes of `result` with their reasons, grouped unless `is_full`."""
    if result.halted_by:
        yield ReportLine("!", 0, f"stopped early: {result.halted_by.message}")
    yield from (ReportLine("!", 0, f"reading back: {problem}") for problem in result.problems)
    for status in (Status.FAILED, Status.SKIPPED, _HELD_BACK):
        for label, outcome in group_outcomes(result, status, is_full):
            sign = SIGNS[outcome.change.action]
            yield ReportLine(sign, 0, f"{status}: {label}", f"({outcome.reason})")


def group_outcomes(result: Result, status: str, is_full: bool) -> Iterator[tuple[str, Outcome]]:
    """Yield the outcomes that have `status`, with labels. Unless `is_full`, group equal reasons."""
    groups: dict[tuple[str, str], list[tuple[str, Outcome]]] = {}
    for label, outcome in _label_outcomes(result, status):
        cause = outcome.change.action, _ID.sub("", outcome.reason)
        groups.setdefault(cause, []).append((label, outcome))
    for group in sorted(groups.values(), key=len):
        if is_full or len(group) < MIN_GROUP_SIZE:
            yield from group
        else:
            label, outcome = group[0]
            yield f"{label} and {len(group) - 1:,} more", outcome


def _label_outcomes(result: Result, status: str) -> Iterator[tuple[str, Outcome]]:
    """Yield the outcomes with `status`, labeled by object and, if there are several, by process."""
    plans = result.plan.processes
    processes = (plan.process for plan in plans for _ in plan.changes)
    for process, outcome in zip(processes, result.outcomes, strict=True):
        if _get_status(outcome) == status:
            suffix = f" of {process}" if len(plans) > 1 else ""
            yield f"{outcome.change}{suffix}", outcome
