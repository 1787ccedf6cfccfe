"""Rewrites the commas, whitespace and comments between the entries of a flow collection."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from uip_evalsync.sources.edit.overlay import Splice
from uip_evalsync.sources.edit.syntax_tree import FLOWS, Node

_COMMA_OUTSIDE_COMMENT = re.compile(r"(#.*)|,")
_TRAILING_COMMENT = re.compile(r" +#.*")


class FlowEntry(NamedTuple):
    prefix: str
    """The text from the line break above the entry, or "" if it does not start a line."""
    content: str | Node
    """The text of a new or moved entry, or the node of one that does not move."""
    comment: str


class FlowLayout:
    """The gaps around the children of `container`, whose opening bracket ends at `start`.

    A gap's first line belongs to the entry before it, and the rest to the entry after it.
    """

    def __init__(self, text: str, container: Node, start: int) -> None:
        self._gap_starts = [start, *(child.end for child in container.children)]
        gap_ends = [*(child.offset for child in container.children), container.end - 1]
        gaps = [text[slice(*bounds)] for bounds in zip(self._gap_starts, gap_ends, strict=True)]
        split_gaps = [_COMMA_OUTSIDE_COMMENT.sub(r"\1", gap).partition("\n") for gap in gaps]
        self._first_lines = [line for line, _, _ in split_gaps]
        self._comments = [line if "#" in line else "" for line in self._first_lines]
        self._prefixes = [line_break + other_lines for _, line_break, other_lines in split_gaps]
        self._line_break = next((gap[gap.rfind("\n") :] for gap in self._prefixes if gap), "")
        self._has_entry_per_line = self._line_break and all(self._prefixes[1:-1])
        self._trailing_comma = "," if "," in re.sub("#.*", "", gaps[-1]) else ""
        self._bracket, self._end = text[container.end - 1], container.end
        # If the closing bracket is on the last item's line, that item's comment follows it.
        is_outermost = not container.parent or container.parent.style not in FLOWS
        self._has_outer_comment = is_outermost and self._prefixes[-2] and not self._prefixes[-1]
        if self._has_outer_comment and (match := _TRAILING_COMMENT.match(text, container.end)):
            self._comments[-1], self._end = match[0], match.end()

    def build_entry(self, child: Node | None, text: str | None) -> FlowEntry:
        """Return the entry for `child`, which moves if it has `text`, or a new one for `text`."""
        if child is None:
            return FlowEntry(self._prefixes[-2] and self._line_break, text or "", "")
        index = child.index
        return FlowEntry(self._prefixes[index], text or child, self._comments[index + 1])

    def splice_gaps(self, entries: list[FlowEntry], space: str) -> Iterator[Splice]:
        """Yield the splices after which the collection has `entries`. `space` follows a comma."""
        gaps = [self._format_opening(entries[0].prefix)]
        gaps += (self._format_gap(*pair, space) for pair in pairwise(entries))
        start, text, follows_addition = self._gap_starts[0], "", False
        for gap, (_, content, _) in zip(gaps, entries, strict=True):
            if isinstance(content, str):
                text, follows_addition = text + gap + content, True
                continue
            # The gap between entries that were already adjacent is not changed.
            if follows_addition or start != self._gap_starts[content.index]:
                yield Splice(start, content.offset, text + gap)
            start, text, follows_addition = content.end, "", False
        yield Splice(start, self._end, text + self._format_closing(entries[-1].comment))

    def _format_opening(self, first_prefix: str) -> str:
        if "#" not in first_prefix:
            first_prefix = self._line_break if self._prefixes[0] else self._first_lines[0]
        return self._comments[0] + first_prefix

    def _format_gap(self, previous_entry: FlowEntry, entry: FlowEntry, space: str) -> str:
        is_multiline = previous_entry.comment or self._has_entry_per_line
        separator = entry.prefix or (self._line_break if is_multiline else space)
        return f",{previous_entry.comment}{separator}"

    def _format_closing(self, last_comment: str) -> str:
        padding = self._prefixes[-1] or self._first_lines[-1]
        if self._has_outer_comment:
            return self._trailing_comma + padding + self._bracket + last_comment
        if last_comment:
            padding = self._prefixes[-1] or self._line_break
        return self._trailing_comma + last_comment + padding + self._bracket
