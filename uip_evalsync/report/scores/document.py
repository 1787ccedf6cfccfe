"""Renders the sections of a run or a history as text, or as Markdown that fits a comment."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import click

from uip_evalsync.report.diffs import ReportLine
from uip_evalsync.report.markdown.fitting import Container, Fragment, fit_page, measure_size
from uip_evalsync.report.markdown.syntax import (
    build_code_fence,
    format_code_span,
    render_diff_lines,
)
from uip_evalsync.text.escaping import escape_text

_MAX_MARKDOWN_SIZE = 63_000  # a comment's limit is 65,536
_MAX_DETAILED_ENTRIES = 20
_COLORS = {"-": "red", "!": "magenta", "+": "green"}

type SectionEntry = Iterable[ReportLine]
"""A heading and its details, which a generator formats only if they are shown."""


class Section(NamedTuple):
    title: str
    entries: list[SectionEntry]
    scope: str | None = None
    """If `title` is the name of a set, its process and environment."""


def render_text(header: list[str], sections: list[Section], use_color: bool, is_full: bool) -> str:
    """Return `header` and `sections`. Unless `is_full`, only the first entries have details."""
    lines = list(header)
    for title, entries, scope in sections:
        lines += ["", click.style(escape_text(title), bold=True) + _format_note(scope)]
        for index, entry in enumerate(entries):
            line_count = None if is_full or index < _MAX_DETAILED_ENTRIES else 1
            for sign, depth, text, note, *_ in islice(entry, line_count):
                text = "  " * (depth + 1) + (sign and f"{sign} ") + escape_text(text)
                lines.append(click.style(text, fg=_COLORS.get(sign)) + _format_note(note))
    text = "".join(f"{line}\n" for line in lines)
    return text if use_color else click.unstyle(text)


def _format_note(note: str | None) -> str:
    return f"  {click.style(escape_text(note), dim=True)}" if note else ""


def render_markdown(
    header: str, containers: Iterable[Container], warnings: Iterable[str], is_full: bool
) -> str:
    """Return `header`, `containers` and `warnings`, shortened to fit a comment unless `is_full`."""
    notes = [Fragment([f"- {format_code_span(warning)}\n"], rank=1) for warning in warnings]
    warning_list = Container("#### Warnings\n\n", "\n", notes, "- and {:,} more\n")
    page = Container("", "", [*containers, warning_list])
    fit_page(page, sys.maxsize if is_full else _MAX_MARKDOWN_SIZE - measure_size(header))
    text = header + page.render_content()
    if not all(slot.fragment.is_complete for slot in page.walk_slots()):
        text += "> [!IMPORTANT]\n> **Shortened to fit a comment.** `--full` lists everything.\n"
    return text.rstrip() + "\n"


def build_markdown_section(section: Section) -> Container:
    """Return `section` as a heading and a code fence with a fragment for each entry."""
    title, entries, scope = section
    if scope is not None:
        title = f"{format_code_span(title)} in {format_code_span(scope)}"
        entries = [map(_flatten_line, entry) for entry in entries]
    fragments = [Fragment(render_diff_lines(entry), rank=1) for entry in entries]
    return Container(f"#### {title}\n\n", "", [build_code_fence(fragments)])


def _flatten_line(line: ReportLine) -> ReportLine:
    return line._replace(sign=line.sign or " ", depth=0)
