"""Renders the result of `pull --update`: as lines for the console, and as Markdown."""

import os
from collections.abc import Iterator

from uip_evalsync.model.plans import ABSENT
from uip_evalsync.report.diffs import format_path, format_value
from uip_evalsync.report.markdown.fitting import Container, Fragment, fit_page
from uip_evalsync.report.markdown.syntax import OMISSION_TEMPLATE
from uip_evalsync.text.escaping import escape_text, truncate_text
from uip_evalsync.text.redaction import hide_secrets
from uip_evalsync.text.wording import format_count, truncate_lines
lazy from uip_evalsync.sync.pull.update import Conflict, Update

_MAX_LISTED_ITEMS = 50
_MAX_LINE_LENGTH = 2000
# Azure DevOps allows 4,000 characters in a description, GitHub 65,536. Conflicts come first.
_SIZE_BUDGET = 60_000
_CONFLICTS_HEADING = "{} with commits that are not applied yet. The service's value was written:"
_NOTES = (
    ("The next apply changes {} that the same files declare:", "other object"),
    ("The service lacks {}, which --prune removes from the files:", "object"),
    ("Commits that are not applied yet stay as they are: {}.", "object"),
)


def format_update_lines(update: Update) -> Iterator[str]:
    """Yield the console lines for all of `update` but its warnings and its unwritten edits."""
    yield from (f"  {line}" for line in truncate_lines(update.written_lines, _MAX_LISTED_ITEMS))
    if names := truncate_lines([os.path.relpath(path) for path in update.files]):
        yield f"Updated {format_count(len(update.files), 'file')}: {', '.join(names)}."
    elif update.unwritten:
        yield "No file was changed."
    else:
        yield "There are no edits on the service to write."
    if update.conflicts:  # none is omitted, since nothing else names the value that it replaced
        yield _CONFLICTS_HEADING.format(format_count(len(update.conflicts), "conflict"))
        for conflict in update.conflicts:
            yield from (f"  {line}" for line in _format_conflict(conflict))
    for heading, lines in _list_notes(update).items():
        yield heading
        yield from (f"  {line}" for line in truncate_lines(lines, _MAX_LISTED_ITEMS))


def render_pull_markdown(update: Update) -> str:
    """Render `update` for the description of a pull request, conflicts and refusals first."""
    conflict_count = format_count(len(update.conflicts), "conflict")
    notes = {"Written from the service:": update.written_lines, "Warnings:": update.warnings}
    sections = {
        _CONFLICTS_HEADING.format(conflict_count): list(map(_format_conflict, update.conflicts)),
        f"{format_count(len(update.unwritten), 'edit')} must be made by hand:": [
            [f"{problem.place}: {problem.message}", problem.hint] for problem in update.unwritten
        ],
    }
    for heading, lines in (_list_notes(update) | notes).items():
        sections[heading] = [[line] for line in lines]
    containers = []
    for rank, (heading, line_groups) in enumerate(sections.items()):  # an empty one is not rendered
        fragments = [
            Fragment(list(map(_format_line, filter(None, lines))), rank) for lines in line_groups
        ]
        opening = f"{heading}\n\n```text\n"
        containers.append(Container(opening, "```\n\n", fragments, OMISSION_TEMPLATE))
    page = Container("", "", containers)
    fit_page(page, _SIZE_BUDGET)
    title = f"Edits on the service changed {format_count(len(update.files), 'file')}"
    title += f", with {conflict_count}" if update.conflicts else ""
    return f"### {title}\n\n{page.render_content()}".rstrip() + "\n"


def _format_line(line: str) -> str:
    """Return `line` indented, which keeps users' text from closing the fence."""
    return f"    {escape_text(truncate_text(line, _MAX_LINE_LENGTH))}\n"


def _list_notes(update: Update) -> dict[str, list[str]]:
    """Return the lines about the objects that `update` did not write, by their heading."""
    notes = zip(_NOTES, (update.followers, update.missing_lines, update.pending_lines), strict=True)
    return {
        template.format(format_count(len(lines), noun)): lines
        for (template, noun), lines in notes
        if lines
    }


def _format_conflict(conflict: Conflict) -> list[str]:
    change, location, (path, replaced_value, written_value) = conflict
    subject = f"{format_path(path)} of {change}" if path else change
    lines = [f"{location}: {subject}"]
    for label, value in (("replaced:", replaced_value), ("with:    ", written_value)):
        text = "nothing"
        if value is not ABSENT:
            value = hide_secrets(hide_secrets(value, path, change.before), path, change.after)
            text = format_value(value, _MAX_LINE_LENGTH)
        lines.append(f"  {label} {text}")
    return lines
