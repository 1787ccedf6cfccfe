"""Renders a run: as text for a terminal, as Markdown that fits a comment, as JSON or as JUnit."""

from collections.abc import Iterator
from typing import NamedTuple

import click

from uip_evalsync.report.diffs import ReportLine
from uip_evalsync.report.json_report import serialize_record
from uip_evalsync.report.markdown.fitting import Container, Fragment
from uip_evalsync.report.markdown.syntax import format_code_span
from uip_evalsync.report.scores import document, wording
from uip_evalsync.report.scores.junit import render_junit
from uip_evalsync.report.scores.sections import SectionBuilder
from uip_evalsync.report.scores.wording import MAX_NAME_LENGTH, format_score, format_verdict
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.run_file import serialize_run
from uip_evalsync.runs.scores import OVERALL, SetResult
from uip_evalsync.text.escaping import escape_text, truncate_text
from uip_evalsync.text.wording import format_count, format_list

_MAX_LEADING_NAMES = 3
_MIN_SHOWN_SETS = 20


class _TableRow(NamedTuple):
    name: str
    score: str
    notes: str = ""
    """Contains no user-supplied text."""


def render_scores(run: Run, output_format: str, use_color: bool, is_full: bool) -> str:
    """Return `run` in `output_format`. With `is_full`, nothing is grouped or truncated."""
    if output_format == "json":
        return serialize_record(serialize_run(run))
    if output_format == "junit":
        return render_junit(run, is_full)
    builder = SectionBuilder(run, is_full)
    eval_sets = sorted(run.sets, key=lambda result: not (result.fails_gate or result.has_errors))
    tables = [list(_build_table_rows(builder, eval_set)) for eval_set in eval_sets]
    names = [builder.format_name(case.name) for _, case in wording.list_regressions(run)]
    if output_format == "text":
        sections = [*map(_build_text_table, tables), *builder.build_sections()]
        return document.render_text(_format_text_header(run, names), sections, use_color, is_full)
    containers = [_build_markdown_table(tables)]
    containers += map(document.build_markdown_section, builder.build_sections())
    header = _format_markdown_header(run, names)
    return document.render_markdown(header, containers, run.warnings, is_full)


def _format_text_header(run: Run, regressed_names: list[str]) -> list[str]:
    color = "green" if run.ok else "red"
    if run.has_unchecked_failures:
        color = "yellow"
    lines = [click.style(format_verdict(run), bold=True, fg=color)]
    if regressed_names:
        names = format_list(regressed_names, _MAX_LEADING_NAMES)
        lines.append(escape_text(f"{_format_regression_label(run)} {names}"))
    origin = f"Scored on: {run.location} ({run.engine})"
    if base_label := wording.format_base_label(run):
        origin += f", compared with {base_label}"
    return [*lines, click.style(escape_text(origin), dim=True)]


def _format_markdown_header(run: Run, regressed_names: list[str]) -> str:
    header = f"### {format_verdict(run)}\n\n"
    if regressed_names:
        text = ", ".join(map(_format_name_span, regressed_names[:_MAX_LEADING_NAMES]))
        if other_names := regressed_names[_MAX_LEADING_NAMES:]:
            text += f" and {len(other_names):,} more"
        header += f"**{_format_regression_label(run)}** {text}\n\n"
    header += f"**Scored on:** {format_code_span(run.location)} ({run.engine})"
    if base_label := wording.format_base_label(run):
        header += f", compared with {format_code_span(base_label)}"
    return f"{header}\n\n"


def _format_regression_label(run: Run) -> str:
    return f"Worse than the {'baseline' if run.comparison and run.comparison.is_file else 'base'}:"


def _build_text_table(rows: list[_TableRow]) -> document.Section:
    """Return the section whose title is the first of `rows`, aligned with the indented others."""
    names = [f"{'  ' if index else ''}{escape_text(row.name)}" for index, row in enumerate(rows)]
    width = min(max(map(len, names)), MAX_NAME_LENGTH)
    title, *texts = (
        f"{name:<{width}}  {row.score}  {row.notes}".rstrip()
        for name, row in zip(names, rows, strict=True)
    )
    return document.Section(title, [[ReportLine("", 0, text[2:]) for text in texts]])


def _build_markdown_table(tables: list[list[_TableRow]]) -> Container:
    """Return one table of `tables`, which is truncated only between sets, from its end."""
    fragments = []
    for index, rows in enumerate(tables):
        cells = [row._replace(name=_format_name_span(row.name).replace("|", "\\|")) for row in rows]
        text = "| {} | | **{}** | {} |\n".format(*cells[0])
        text += "".join(f"| | {name} | {score} | {notes} |\n" for name, score, notes in cells[1:])
        fragments.append(Fragment([text], rank=int(index >= _MIN_SHOWN_SETS)))
    header = "| Eval set | Evaluator | Score | |\n|---|---|---|---|\n"
    return Container(header, "\n", fragments, "| and {:,} more | | | |\n")


def _format_name_span(name: str) -> str:
    return format_code_span(name, MAX_NAME_LENGTH)


def _build_table_rows(builder: SectionBuilder, eval_set: SetResult) -> Iterator[_TableRow]:
    """Yield a row for `eval_set`, and one for each of its evaluators and aggregators."""
    counts = {
        "error": sum(bool(case.error) for case in eval_set.counted_cases),
        "known failure": len(eval_set.cases) - len(eval_set.counted_cases),
    }
    notes = [format_count(len(eval_set.cases), "case")]
    notes += (format_count(count, noun) for noun, count in counts.items() if count)
    path = builder.format_path(eval_set.process, eval_set.name)
    yield _build_score_row(eval_set, OVERALL, path, notes)
    for name in eval_set.scores:
        metric = eval_set.metrics.get(name)
        notes = [metric.type] if metric and metric.type.replace("-", "").isalpha() else []
        yield _build_score_row(eval_set, name, truncate_text(name, MAX_NAME_LENGTH), notes)
    for name, value in eval_set.aggregators.items():
        text = "in the JSON report" if isinstance(value, dict) else format_score(value)
        yield _TableRow(truncate_text(name, MAX_NAME_LENGTH), text)
    for name in eval_set.excluded_evaluators:
        yield _TableRow(truncate_text(name, MAX_NAME_LENGTH), "excluded")


def _build_score_row(eval_set: SetResult, evaluator: str, name: str, notes: list[str]) -> _TableRow:
    """Return the row of `evaluator`, which shows a change only if both sides had the same cases."""
    score = eval_set.current_scores.get_score(evaluator)
    if score is None:
        return _TableRow(name, "no score", ", ".join(notes))
    base_score = compared_score = None
    if comparison := eval_set.comparison:
        base_score, compared_score = (side.get_score(evaluator) for side in comparison)
    limit = eval_set.min_scores.get(evaluator)
    text = format_score(score, limit, base_score if compared_score == score else None)
    notes = [*notes, wording.describe_min_score(eval_set, evaluator)]
    if base_score is not None and compared_score not in (None, score):
        notes.append(f"{format_score(compared_score, base_score=base_score)} on what was compared")
    return _TableRow(name, text, ", ".join(filter(None, notes)))
