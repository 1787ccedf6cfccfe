"""Renders a report for a reviewer: totals, deletes, notices, then the rest collapsed by set."""

import html
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum

from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.model.plans import Action, ProcessPlan
from uip_evalsync.report.grouping import REVIEW_LIMIT, Block, arrange_blocks, build_blocks
from uip_evalsync.report.lines import format_block, format_set_heading
from uip_evalsync.report.markdown.fitting import Container, Fragment, fit_page, measure_size
from uip_evalsync.report.markdown.syntax import (
    OMISSION_TEMPLATE,
    build_code_fence,
    format_code_span,
    render_diff_lines,
)
from uip_evalsync.report.notices import list_notices, list_plan_warnings, summarize_lint
from uip_evalsync.report.report import Category, Notice, Report, format_held_count, format_totals
from uip_evalsync.report.results import format_failures, summarize_result
from uip_evalsync.text.escaping import escape_text, truncate_text
from uip_evalsync.text.wording import format_count

# A comment is limited to 65,536 characters, including the omission note and the Action's footer.
_SIZE_BUDGET = 64_000
_PRIORITY_MESSAGE_COUNT = 5
_MAX_MESSAGE_LENGTH = 4000
_MAX_RARE_BLOCKS = 60
_OMISSION_NOTE = (
    "> [!IMPORTANT]\n> **Left out to fit a comment:** {}. "
    "`--full` and the JSON form list everything."
)

Rank = IntEnum("Rank", "NOTICE LARGE_DELETE RARE DELETE FAILURE SERVICE_EDIT UPDATE CREATE OTHER")
"""The order in which the size budget is allocated."""


def render_markdown(report: Report) -> str:
    """Return `report` as Markdown. Unless it `is_full`, it is shortened to fit a comment."""
    fragments = _build_block_fragments(report)
    containers = [
        _build_failures(report),
        _build_deletes(report, fragments),
        Container("> [!WARNING]\n", "\n", _build_notices(report)),
        *_build_sections(report, fragments),
    ]
    header, page = _render_header(report), Container("", "", containers)
    fit_page(page, sys.maxsize if report.is_full else _SIZE_BUDGET - measure_size(header))
    return (header + page.render_content() + _describe_omissions(page, fragments)).rstrip() + "\n"


def render_log(title: str, lines: Sequence[str]) -> str:
    """Render the output `lines` of a run that has no report, under `title`."""
    fragments = [Fragment([f"    {escape_text(line)}\n"], Rank.NOTICE) for line in lines]
    page = build_code_fence(fragments, language="text")
    fit_page(page, _SIZE_BUDGET)
    return f"### {title}\n\n{page.render_content()}"


def _render_header(report: Report) -> str:
    plans, target = report.plan.processes, report.plan.target
    title, subtitle = report.format_summary(), ""
    if report.result and report.result.outcomes:
        title, subtitle = summarize_result(report.result), f"{title}\n\n"
    line = f"**Target:** {format_code_span(target.location)} ({target.backend})"
    if environment := max((plan.environment for plan in plans), default=""):
        line += f" · **Environment:** {format_code_span(environment)}"
    if len(plans) > 1:
        differing_count = sum(bool(plan.changes or plan.unmanaged) for plan in plans)
        line += f" · **Processes:** {len(plans):,}, {differing_count:,} with differences"
    return f"### {title.removesuffix('.')}\n\n{subtitle}{line}\n\n"


def _build_block_fragments(report: Report) -> dict[Block, Fragment]:
    fragments = {}
    for block in build_blocks(report):
        lines = render_diff_lines(format_block(report, block))
        fragments[block] = Fragment(lines, _get_rank(block), block.frequency)
    rare_fragments = [fragments[block] for block in fragments if block.frequency <= REVIEW_LIMIT]
    rare_fragments.sort(key=lambda fragment: (fragment.rank, fragment.frequency))
    for fragment in rare_fragments[:_MAX_RARE_BLOCKS]:
        fragment.rank = min(fragment.rank, Rank.RARE)
    return fragments


def _is_delete(block: Block) -> bool:
    return block.first_entry.category is Category.DELETE


def _get_rank(block: Block) -> Rank:
    """Return the rank of `block`, disregarding its rarity."""
    entry = block.first_entry
    if _is_delete(block):
        return Rank.DELETE if entry.change.kind is Kind.EVALUATION else Rank.LARGE_DELETE
    if entry.is_flagged:
        return Rank.SERVICE_EDIT
    if entry.action in (Action.UPDATE, None):
        return Rank.UPDATE
    return Rank.CREATE if entry.is_whole_object else Rank.OTHER


def _build_failures(report: Report) -> Container:
    lines = format_failures(report.result, report.is_full) if report.result else ()
    fragments = []
    for index, line in enumerate(lines):
        rank = Rank.NOTICE if index < _PRIORITY_MESSAGE_COUNT else Rank.FAILURE
        fragments.append(Fragment(render_diff_lines([line]), rank))
    opening = "> [!CAUTION]\n> **The service may not match the manifests.**\n\n"
    return Container(opening, "", [build_code_fence(fragments)])


def _build_notices(report: Report) -> Iterator[Fragment]:
    plan, notices = report.plan, list(list_notices(report))
    warnings = [*list_plan_warnings(plan), *(report.result.warnings if report.result else ())]
    if not report.is_full and (lint_summary := summarize_lint(plan)):
        notices.append(Notice(f"Warning: {lint_summary}."))
    else:
        lint_warnings = (*manifest.warnings for manifest in plan.request.manifests)
        warnings += map(str, dict.fromkeys(lint_warnings))
    priority_count = len(notices) + _PRIORITY_MESSAGE_COUNT
    notices += (Notice("Warning:", warning) for warning in warnings)
    for index, (text, quote) in enumerate(notices):
        quote = report.truncate_text(quote, _MAX_MESSAGE_LENGTH)
        line = f"> - {text} {format_code_span(quote, len(quote))}\n" if quote else f"> - {text}\n"
        yield Fragment([line], Rank.NOTICE if index < priority_count else Rank.OTHER)


def _build_deletes(report: Report, fragments: dict[Block, Fragment]) -> Container:
    deleted_blocks = list(filter(_is_delete, fragments))
    entries, sections = [block.first_entry for block in deleted_blocks], []
    for plan, groups in arrange_blocks(report, deleted_blocks):
        containers = []
        for blocks in groups:
            children = [fragments[block] for block in blocks]
            heading = _render_set_heading(report, blocks)
            containers.append(Container(heading, "", children, OMISSION_TEMPLATE))
        opening = f"Deleted from {_format_title(plan)}:\n\n"
        sections.append(Container(opening, "", [build_code_fence(containers)]))
    counts = Counter(entry.change.kind for entry in entries)
    totals = ", ".join(
        format_count(counts[kind], KINDS[kind].noun) for kind in filter(counts.get, Kind)
    )
    sentence = f"**This plan deletes {format_count(len(entries), 'object')}:** {totals}"
    return Container(f"> [!CAUTION]\n> {sentence}{format_held_count(entries)}.\n\n", "", sections)


def _build_sections(report: Report, fragments: dict[Block, Fragment]) -> Iterator[Container]:
    """Yield a section for each process in `fragments`, with a collapsible diff for each set."""
    other_blocks = [block for block in fragments if not _is_delete(block)]
    tag = "<details open>" if len(other_blocks) <= REVIEW_LIMIT else "<details>"
    for plan, groups in arrange_blocks(report, other_blocks):
        containers = []
        for blocks in groups:
            entries = {*block.entries for block in blocks}
            totals = format_totals(entries)
            if not report.is_drift:
                totals += format_held_count(entries)
            if eval_set := blocks[0].eval_set:  # Markdown is not parsed inside <summary>
                name = html.escape(escape_text(truncate_text(eval_set.name, 300)))
                title = f"Eval set <code>{name}</code>"
            elif all(entry.change.kind is Kind.EVALUATOR for entry in entries):
                title = "Evaluators"
            else:
                title = "In several sets" if plan else "Repeated changes"
            opening = f"{tag}<summary><b>{title}</b>: {totals}</summary>\n\n"
            children = [fragments[block] for block in blocks]
            fence = build_code_fence(children, _render_set_heading(report, blocks))
            containers.append(Container(opening, "</details>\n\n", [fence]))
        yield Container(f"#### {_format_title(plan)}\n\n", "", containers)


def _render_set_heading(report: Report, blocks: list[Block]) -> str:
    return "".join(render_diff_lines(format_set_heading(report, blocks[0])))


def _format_title(plan: ProcessPlan | None) -> str:
    if plan is None:
        return "In several processes"
    return f"{format_code_span(str(plan.process))} ({format_code_span(plan.path.as_posix())})"


def _describe_omissions(page: Container, fragments: dict[Block, Fragment]) -> str:
    """Return the note that counts the omitted `fragments` of `page`, or "" if there is none."""
    all_fragments = (slot.fragment for slot in page.walk_slots())
    partial_fragments = {fragment for fragment in all_fragments if not fragment.is_complete}
    omitted_fragments = {fragment for fragment in partial_fragments if not fragment.visible_lines}
    clauses = []
    if entries := {*block.entries for block in fragments if fragments[block] in omitted_fragments}:
        clauses.append(f"{format_count(len(entries), 'object')} ({format_totals(entries)})")
    if note_count := len(omitted_fragments.difference(fragments.values())):
        clauses.append(format_count(note_count, "note"))
    if truncated_count := len(partial_fragments - omitted_fragments):
        clauses.append(f"the end of {format_count(truncated_count, 'diff')}")
    return _OMISSION_NOTE.format("; ".join(clauses)) if clauses else ""
