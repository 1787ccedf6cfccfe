"""Renders a history as text, Markdown or JSON. The HTML report shares its phrases."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC

import click

from uip_evalsync import __version__
from uip_evalsync.report.diffs import ReportLine
from uip_evalsync.report.json_report import serialize_record
from uip_evalsync.report.scores import document
from uip_evalsync.report.scores.wording import format_score
from uip_evalsync.runs.history.model import CaseHistory, History, RunPoint, SetHistory
from uip_evalsync.runs.scores import OVERALL
from uip_evalsync.text.escaping import escape_text, truncate_text
from uip_evalsync.text.redaction import mask_text
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import JsonObject, group_by

FORMAT_VERSION = 1
_MAX_LINE_COUNT = 20
_MAX_TEXT_LENGTH = 200
_CASE_GROUPS = {"-": "Failing", "!": "Flaky", "+": "Passing again"}


def render_history(history: History, output_format: str, use_color: bool, is_full: bool) -> str:
    """Render `history` as `text`, `markdown` or `json`. With `is_full`, lists are complete."""
    if output_format == "json":
        return serialize_record(_serialize_history(history))
    verdict, max_count = format_verdict(history), sys.maxsize if is_full else _MAX_LINE_COUNT
    sections = [
        document.Section(eval_set.name, [_format_set(eval_set, max_count)], format_scope(eval_set))
        for eval_set in sorted(history.sets, key=lambda eval_set: eval_set.ok)
    ]
    if output_format == "markdown":
        containers = map(document.build_markdown_section, sections)
        return document.render_markdown(f"### {verdict}\n\n", containers, history.warnings, is_full)
    header = [click.style(verdict, bold=True, fg="green" if history.ok else "red")]
    return document.render_text(header, sections, use_color, is_full)


def format_run(point: RunPoint) -> str:
    """Return the time of `point` and its commit. A file of format 1 has only its name."""
    time = point.started_at
    label = f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if time else point.source
    suffix = ", edited" if point.is_uncommitted else ""
    return f"{label} ({point.commit[:7]}{suffix})" if point.commit else label


def format_scope(history: SetHistory) -> str:
    """Return what distinguishes `history` from other sets of the same name."""
    tenant = history.tenant and f"deployed on {history.tenant}"
    return ", ".join(filter(None, (history.process, history.environment, tenant)))


def format_verdict(history: History) -> str:
    """Return the verdict of `history` in one line that contains no user's text."""
    results = history.latest_results
    if not results:
        return "No finished run of a whole set was found"
    error_count = sum(result.has_errors for result in results)
    below_count = sum(result.is_below_min_score for result in results)
    case_count = sum(eval_set.runs[-1].failed_count for eval_set in history.sets if eval_set.runs)
    findings = [
        history.ok and "no set below minScore",
        error_count and f"{format_count(error_count, 'latest run')} failed",
        below_count and f"{format_count(below_count, 'set')} below minScore",
        format_count(case_count, "failing case") if case_count else "no failing case",
    ]
    summary = ", ".join(finding for finding in findings if finding)
    outcome = "Passed" if history.ok else "Failed"
    return f"{outcome}: {summary} ({format_count(len(results), 'set')})"


def build_run_table(
    runs: Sequence[RunPoint], limit: float | None = None, below_note: str = "BELOW minScore"
) -> tuple[list[str], list[list[str]]]:
    """Return a header and a row for each of `runs`. `limit` is the set's numeric minScore."""
    evaluators = sorted({name for point in runs for name in point.scores})
    rows = []
    for point in runs:
        notes = [
            point.error and "did not complete",
            point.is_below_min_score and below_note,
            point.changes and f"tests changed: {', '.join(point.changes)}",
        ]
        rows.append(
            [
                format_run(point),
                format_score(point.score, limit),
                *(format_score(point.scores.get(name)) for name in evaluators),
                f"{point.failed_count:,} of {point.case_count:,}",
                "; ".join(note for note in notes if note),
            ]
        )
    return ["Run (UTC)", "Score", *evaluators, "Failed", "Notes"], rows


def describe_case(case: CaseHistory) -> Iterator[str]:
    """Yield what is notable about `case`, as clauses."""
    failure_count, run_count = sum(case.recent_failures), len(case.recent_failures)
    if case.failing_since:
        prefix = "since" if case.has_passed else "since its first known run,"
        count_text = format_count(case.failing_run_count, "run")
        yield f"failing {prefix} {format_run(case.failing_since)}, for {count_text}"
    if failure_count > case.failing_run_count:
        yield f"failed {failure_count} of its last {run_count} runs"
    if case.has_flaky_trials:
        yield "its trials disagreed within a run"
    was_passing = not case.failing_since
    if case.fails_in_later_run is was_passing:
        yield f"{'failed' if case.fails_in_later_run else 'passed'} in a later partial run"


def _format_set(history: SetHistory, max_count: int) -> Iterator[ReportLine]:
    """Yield the runs and the notable cases of `history`, at most `max_count` in each list."""
    if earlier_runs := history.runs[:-max_count]:
        count_text = format_count(len(earlier_runs), "earlier run")
        yield ReportLine("", 0, f"{count_text} not listed; --full lists all")
    if latest_result := history.latest_result:
        limit = latest_result.min_scores.get(OVERALL)
        header, rows = build_run_table(history.runs[-max_count:], limit)
        table = [[escape_text(truncate_text(cell, 60)) for cell in header], *rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            yield ReportLine("", 0, "  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
        for name, limit in latest_result.missed_min_scores.items():
            subject = f"{name!r} in the latest run" if name else "The latest run"
            yield ReportLine("-", 0, f"{subject} is below its minScore of {limit:g}")
        if latest_result.error:
            cause = truncate_text(latest_result.error.partition("\n")[0], _MAX_TEXT_LENGTH)
            yield ReportLine("-", 0, f"The latest run did not complete: {cause}")
    elif history.partial_run_count:
        yield ReportLine("", 0, "No finished run has each of its cases")
    else:
        yield ReportLine("", 0, "It has no finished run yet")
    if partial_count := history.partial_run_count:
        yield ReportLine("", 0, f"{format_count(partial_count, 'partial run')} not listed")
    groups = group_by(_format_cases(history), lambda line: line.sign)
    for sign, title in _CASE_GROUPS.items():
        if lines := groups.get(sign):
            yield ReportLine("", 0, f"{title} ({len(lines):,})")
            yield from lines[:max_count]
            if len(lines) > max_count:
                yield ReportLine("", 1, f"and {len(lines) - max_count:,} more; --full lists all")


def _format_cases(history: SetHistory) -> Iterator[ReportLine]:
    """Yield a line for each notable case of `history`, the most recent failure first."""
    latest_cases = history.latest_result.cases if history.latest_result else ()
    errors = {case.name: case.error for case in latest_cases}
    for name, case in sorted(history.cases.items(), key=lambda pair: pair[1].failing_run_count):
        if clauses := list(describe_case(case)):
            is_failing = case.failing_since or case.fails_in_later_run
            if is_failing and case.is_flaky:
                clauses.append("flaky")
            if case.failing_since and errors.get(name):
                clauses.append(truncate_text(errors[name].partition("\n")[0], _MAX_TEXT_LENGTH))
            passing_sign = "!" if case.is_flaky else "+"
            sign = "-" if is_failing else passing_sign
            yield ReportLine(sign, 1, truncate_text(name, _MAX_TEXT_LENGTH), "; ".join(clauses))


def _serialize_history(history: History) -> JsonObject:
    return {
        "kind": "scores",
        "formatVersion": FORMAT_VERSION,
        "evalsyncVersion": __version__,
        "ok": history.ok,
        "warnings": history.warnings,
        "sets": list(map(_serialize_set, history.sets)),
    }


def _serialize_set(history: SetHistory) -> JsonObject:
    return {
        "name": mask_text(history.name),
        "process": mask_text(history.process),
        "environment": history.environment or None,
        "tenant": history.tenant or None,
        "ok": history.ok,
        "minScore": history.latest_result and history.latest_result.min_score,
        "partialRuns": history.partial_run_count,
        "runs": list(map(_serialize_run, history.runs)),
        "cases": [
            {
                "name": mask_text(name),
                "failingSince": case.failing_since and _identify_run(case.failing_since),
                "failingRuns": case.failing_run_count,
                "flaky": case.is_flaky,
                "recentFailures": case.recent_failures[::-1],
                "failsInLaterRun": case.fails_in_later_run,
            }
            for name, case in history.cases.items()
        ],
    }


def _identify_run(point: RunPoint) -> JsonObject:
    started_at = point.started_at and point.started_at.isoformat()
    return {"startedAt": started_at, "commit": point.commit, "source": point.source}


def _serialize_run(point: RunPoint) -> JsonObject:
    return {
        **_identify_run(point),
        "score": point.score,
        "scores": point.scores,
        "cases": point.case_count,
        "failed": point.failed_count,
        "belowMinScore": point.is_below_min_score,
        "error": mask_text(point.error) or None,
        "changedTests": point.changes,
    }
