"""Renders a report for a terminal or a log. An empty plan triggers none of the lazy imports."""

import re
from collections.abc import Iterator

from uip_evalsync.model.results import Result
from uip_evalsync.report.notices import list_notices
from uip_evalsync.report.report import Report
from uip_evalsync.text.escaping import escape_text
lazy from uip_evalsync.report.diffs import ReportLine, measure_affixes
lazy from uip_evalsync.report.grouping import arrange_blocks, build_blocks
lazy from uip_evalsync.report.lines import format_block, format_set_heading
lazy from uip_evalsync.report.results import format_outcomes, has_failed, summarize_result

_BOLD, _DIM, _RED, _GREEN, _YELLOW, _MAGENTA, _CYAN = 1, 2, 31, 32, 33, 35, 36
_COLORS = {"": _BOLD, "+": _GREEN, "-": _RED, "~": _YELLOW, ">": _CYAN, "?": _CYAN, "!": _MAGENTA}
_HIGHLIGHT_ON, _HIGHLIGHT_OFF = "\x1b[1;4m", "\x1b[22;24m"  # bold and underlined
_MAX_PREVIEWED_ENTRIES = 500  # formatting the inputs of more entries is slow


def render_text(report: Report, use_color: bool = False, *, with_hints: bool = True) -> str:
    """Render `report`. Unless `with_hints`, omit the commands that resolve held-back changes."""
    notices = list_notices(report, with_hints=with_hints)
    lines = [
        _style_text(f"Target: {report.plan.target}", _DIM, use_color),
        *(_render_line(line, use_color) for line in _format_entries(report)),
        "",
        *(_style_text(str(notice), _YELLOW, use_color) for notice in notices),
        _style_text(report.format_summary(), _BOLD, use_color),
    ]
    result_text = render_result(report.result, use_color) if report.result else ""
    return "\n".join([*lines, result_text])


def render_result(result: Result, use_color: bool = False) -> str:
    """Return the text for `result`, which an apply prints below its plan."""
    if not result.outcomes:
        return ""
    lines = [_render_line(line, use_color) for line in format_outcomes(result)]
    failure_color = _RED if has_failed(result) else _YELLOW
    color = _GREEN if result.ok else failure_color
    return "\n".join([*lines, _style_text(summarize_result(result), color, use_color), ""])


def _format_entries(report: Report) -> Iterator[ReportLine]:
    if not report.entries:
        return
    blank_line, with_inputs = ReportLine("", 0, ""), len(report.entries) <= _MAX_PREVIEWED_ENTRIES
    for plan, groups in arrange_blocks(report, build_blocks(report)):
        yield blank_line
        if plan:
            source = ", ".join(filter(None, (plan.path.as_posix(), plan.environment)))
            yield ReportLine("", 0, f"Process {plan.process}", f"({source})")
        else:
            yield ReportLine("", 0, "In several processes")
        for blocks in groups:
            yield blank_line
            yield from format_set_heading(report, blocks[0])
            yield from (*format_block(report, block, with_inputs) for block in blocks)


def _render_line(line: ReportLine, use_color: bool) -> str:
    margin = "  " + "    " * line.depth if line.sign else ""
    if line.sign in ("", " "):
        margin += line.sign * 2
        text = _style_text(line.text, _COLORS.get(line.sign), use_color)
    elif use_color and line.counterpart:
        text = f"\x1b[{_COLORS[line.sign]}m{line.sign} {_highlight_edit(line)}\x1b[0m"
    elif use_color and line.sign == "~" and not line.is_heading:
        text = f"{_style_text('~', _YELLOW, use_color)} {escape_text(line.text)}"
    else:
        text = _style_text(f"{line.sign} {line.text}", _COLORS[line.sign], use_color)
    if line.note:
        note = _style_text(line.note, _MAGENTA if line.is_warning else _DIM, use_color)
        text = f"{text}  {note}" if text else note
    return margin + text if text else ""


def _highlight_edit(line: ReportLine) -> str:
    """Return the text of `line`, highlighting the words that differ from its counterpart."""
    words = re.findall(r"\w+|.", escape_text(line.text))
    counterpart_words = re.findall(r"\w+|.", escape_text(line.counterpart))
    prefix_length, suffix_length = measure_affixes(words, counterpart_words)
    if prefix_length or suffix_length:
        words.insert(len(words) - suffix_length, _HIGHLIGHT_OFF)
        words.insert(prefix_length, _HIGHLIGHT_ON)
    return "".join(words)


def _style_text(text: str, sgr_code: int | None, use_color: bool) -> str:
    """Escape `text`, and apply the ANSI `sgr_code` if `use_color` is set."""
    text = escape_text(text)
    return f"\x1b[{sgr_code}m{text}\x1b[0m" if use_color and sgr_code and text else text
