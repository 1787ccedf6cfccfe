"""Markdown elements. Users' text goes only into code, where it cannot be markup or a mention."""

import re
from collections.abc import Iterable, Iterator

from uip_evalsync.report.diffs import ReportLine
from uip_evalsync.report.markdown.fitting import Container, Fragment
from uip_evalsync.text.escaping import escape_text, truncate_text

OMISSION_TEMPLATE = "      ... and {:,} more\n"


def format_code_span(text: str, width: int = 300) -> str:
    """Return `text` as a code span, truncated to `width`."""
    text = escape_text(truncate_text(text, width))
    delimiter = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(delimiter) > 1 or not text else ""
    return f"{delimiter}{padding}{text}{padding}{delimiter}"


def render_diff_lines(lines: Iterable[ReportLine]) -> Iterator[str]:
    """Render `lines` for a fence. A sign or an indent keeps user text from closing it."""
    for sign, depth, text, note, *_ in lines:
        content = "  ".join(map(escape_text, filter(None, (text, note))))
        yield f"{sign} {'    ' * depth}{content}".rstrip() + "\n"


def build_code_fence(
    children: Iterable[Container | Fragment], opening: str = "", language: str = "diff"
) -> Container:
    return Container(f"```{language}\n{opening}", "```\n\n", children, OMISSION_TEMPLATE)
