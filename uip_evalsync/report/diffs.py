"""Formats values with their secrets hidden: in full, as `old -> new`, or as a line diff."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import chain, compress, count, islice, repeat
from operator import ne
from typing import NamedTuple

from uip_evalsync.model.plans import ABSENT, Change, Difference
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.redaction import hide_secrets, mask_text
from uip_evalsync.values import Json, JsonObject, KeyPath

_WIDTH = 160
_INLINE_WIDTH = 80
_CONTEXT_LINES = 2
_CONTEXT_CHARACTERS = 40
_MAX_ALIGNED_LINES = 1000  # aligning differing lines takes quadratic time
_SIMPLE_KEY = re.compile(r"[\w -]+")
_encode_json = json.JSONEncoder(ensure_ascii=False).encode


class ReportLine(NamedTuple):
    sign: str
    depth: int
    text: str
    note: str = ""
    """Printed after `text`, dimmed."""
    counterpart: str = ""
    """The line that this one replaces, or that replaces it."""
    is_heading: bool = False
    is_warning: bool = False
    """Highlight `note`."""


def truncate_unless_full(text: str, width: int, is_full: bool) -> str:
    """Truncate `text` to `width`, unless `is_full`."""
    return text if is_full else truncate_text(text, width)


def format_value(value: Json, width: int = _WIDTH) -> str:
    """Return `value` as JSON without secrets, truncated to `width`."""
    return truncate_text(_encode_json(hide_secrets(value)), width)


@lru_cache
def format_path(path: KeyPath) -> str:
    """Return `path` in the form `inputs.items[0]["a.b"]`."""
    segments = [
        f".{key}" if type(key) is str and _SIMPLE_KEY.fullmatch(key) else f"[{_encode_json(key)}]"
        for key in path
    ]
    return "".join(segments).removeprefix(".")


def is_line_diff(before: Json, after: Json) -> bool:
    return type(before) is str and type(after) is str and ("\n" in before or "\n" in after)


def format_object(fields: JsonObject, is_full: bool) -> Iterator[ReportLine]:
    """Yield the lines for `fields`. Unless `is_full`, truncate a value the size of a large file."""
    lines = (*_format_field((name,), value) for name, value in hide_secrets(fields).items())
    return lines if is_full else _limit_lines(lines, max_count=2000, width=20_000)


def _format_field(path: KeyPath, value: Json) -> Iterator[ReportLine]:
    text = _encode_json(value)
    if type(value) is str and "\n" in value:
        yield ReportLine(" ", 0, f"{format_path(path)}:")
        yield from (ReportLine(" ", 1, line) for line in _split_lines(value.removesuffix("\n")))
    elif type(value) in (dict, list) and len(text) > _INLINE_WIDTH:
        for key, member in value.items() if type(value) is dict else enumerate(value):
            yield from _format_field((*path, key), member)
    else:
        yield ReportLine(" ", 0, f"{format_path(path)}: {text}")


def _split_lines(text: str) -> list[str]:
    # Masked first, because one line of a multi-line secret would not be recognized later.
    return mask_text(text).split("\n")


def format_difference(
    difference: Difference, change: Change, is_full: bool
) -> Iterator[ReportLine]:
    """Yield the lines for `difference`, one of `change`. Unless `is_full`, they are truncated."""
    path, before, after = difference
    for fields in (change.before, change.after):
        before, after = hide_secrets(before, path, fields), hide_secrets(after, path, fields)
    lines = _compare_values(truncate_unless_full(format_path(path), _WIDTH, is_full), before, after)
    return lines if is_full else _limit_lines(lines, max_count=200, width=1000)


def _compare_values(label: str, before: Json, after: Json) -> Iterator[ReportLine]:
    if before is ABSENT:
        yield ReportLine("+", 0, f"{label}: {_encode_json(after)}")
    elif after is ABSENT:
        yield ReportLine("-", 0, f"{label}: {_encode_json(before)}")
    elif is_line_diff(before, after):
        yield ReportLine("~", 0, f"{label}:")
        yield from _compare_lines(_split_lines(before), _split_lines(after))
    else:
        old_text, new_text = _encode_json(before), _encode_json(after)
        if len(label) + len(old_text) + len(new_text) <= _INLINE_WIDTH:
            yield ReportLine("~", 0, f"{label}: {old_text} -> {new_text}")
        else:
            yield ReportLine("~", 0, f"{label}:")
            yield from _format_replacement([mask_text(old_text)], [mask_text(new_text)])


def _compare_lines(old_lines: list[str], new_lines: list[str]) -> Iterator[ReportLine]:
    if old_lines[-1] == new_lines[-1] == "":  # both texts end in a line break
        old_lines, new_lines = old_lines[:-1], new_lines[:-1]
    start, end = _find_changed_range(old_lines, new_lines, _CONTEXT_LINES)
    old_lines, new_lines = old_lines[start:end], new_lines[start:end]
    hunks = [[("replace", 0, len(old_lines), 0, len(new_lines))]]
    if max(len(old_lines), len(new_lines)) <= _MAX_ALIGNED_LINES and {*old_lines} & {*new_lines}:
        hunks = [*SequenceMatcher(None, old_lines, new_lines).get_grouped_opcodes(_CONTEXT_LINES)]
    for hunk in hunks:
        if line_index := start + hunk[0][3]:
            yield ReportLine(" ", 1, "", f"@@ line {line_index + 1}")
        for operation, old_start, old_end, new_start, new_end in hunk:
            added_lines = new_lines[new_start:new_end]
            if operation == "equal":
                yield from (ReportLine(" ", 1, "", line) for line in added_lines)
            else:
                yield from _format_replacement(old_lines[old_start:old_end], added_lines)


def _format_replacement(old_lines: list[str], new_lines: list[str]) -> Iterator[ReportLine]:
    for sign, lines, counterparts in (("-", old_lines, new_lines), ("+", new_lines, old_lines)):
        for text, counterpart in zip(lines, chain(counterparts, repeat("")), strict=False):
            note = "(ends in a space)" if text.endswith(" ") else ""
            yield ReportLine(sign, 1, text, note if text else "(empty line)", counterpart)


def _limit_lines(lines: Iterator[ReportLine], max_count: int, width: int) -> Iterator[ReportLine]:
    """Yield `max_count` of `lines`, each reduced to its changed range and then to `width`."""
    for line in islice(lines, max_count):
        sign, depth, text, note, counterpart, *_ = line
        if max(len(text), len(note), len(counterpart)) > _WIDTH:
            start, end = _find_changed_range(text, counterpart, _CONTEXT_CHARACTERS)
            prefix, suffix = "..." if start else "", "..." if end else ""
            text = truncate_text(prefix + text[start:end] + suffix, width)
            counterpart = truncate_text(prefix + counterpart[start:end] + suffix, width)
            line = ReportLine(sign, depth, text, truncate_text(note, _WIDTH), counterpart)
        yield line
    if omitted_count := sum(1 for _ in lines):
        yield ReportLine(" ", 1, "", f"... and {omitted_count:,} more, which --full shows")


def _find_changed_range(
    left: Sequence[str], right: Sequence[str], context_length: int
) -> tuple[int, int | None]:
    """Return the slice bounds within which `left` and `right` differ, plus `context_length`."""
    prefix_length, suffix_length = measure_affixes(left, right)
    start = max(prefix_length - context_length, 0)
    return start, min(context_length - suffix_length, 0) or None


def measure_affixes(left: Sequence[str], right: Sequence[str]) -> tuple[int, int]:
    """Return the lengths of the common prefix and the disjoint suffix of `left` and `right`."""
    prefix_length = _measure_prefix(left, right)
    return prefix_length, _measure_prefix(left[prefix_length:][::-1], right[prefix_length:][::-1])


def _measure_prefix(left: Sequence[str], right: Sequence[str]) -> int:
    mismatch_indexes = compress(count(), map(ne, left, right, strict=False))
    return next(mismatch_indexes, min(len(left), len(right)))
