"""Turns the edits on a YAML file's nodes into splices that keep its comments and style."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import batched, islice

from uip_evalsync.model.plans import ABSENT
from uip_evalsync.sources.edit import formatting
from uip_evalsync.sources.edit.editor import PROPERTIES, Editor
from uip_evalsync.sources.edit.formatting import (
    FormatOptions,
    PrefixedValue,
    format_inline,
    set_chomping,
)
from uip_evalsync.sources.edit.overlay import Splice
from uip_evalsync.sources.edit.syntax_tree import (
    BLOCK_SCALARS,
    BLOCKS,
    FLOWS,
    SCALARS,
    Node,
    Style,
    YamlSyntaxTree,
)
from uip_evalsync.values import Json

_MAX_SAMPLED_NODES = 5000
_WHITESPACE = re.compile(r"\s*")
_WHITESPACE_AND_COMMENTS = re.compile(r"(?:\s+|#.*)*+")
_BLANK_LINES = re.compile(r"(?: *\n)*")
_NEXT_INDENT = re.compile(r"\n*( *)")
_COMMENT_LINE = re.compile(r"^ *#.*", re.MULTILINE)
_COMMENT_AFTER_HEADER = re.compile(r"(?: +[&!|>]\S*)*(?: +[\[{])?( +#.*)")
_HEADER_WITHOUT_STRIP = re.compile(r"(?:^| )[|>]\d?\+?(?: +#.*)?\n")


class YamlEditor(Editor):
    """Edits the YAML `text`."""

    def __init__(self, text: str) -> None:
        tree = YamlSyntaxTree(text)
        super().__init__(text, tree.root)
        self.alias_targets, self.last_aliases = tree.alias_targets, tree.last_aliases

    def build_splices(self) -> list[Splice]:
        """Return the splices, and those that a block scalar needs on an unterminated last line."""
        splices, end = super().build_splices(), len(self.text) + 1
        if all(splice.end < end for splice in splices):
            return splices
        node = self.root
        while node.new_value is ABSENT and (children := node.retained_children):
            node = children[-1]
        last_splices = [splice for splice in splices if splice.end >= node.start]
        needs_line_break = any(_HEADER_WITHOUT_STRIP.search(splice.text) for splice in last_splices)
        if node.style in BLOCK_SCALARS:
            start, header = self._get_header(node)
            is_header_retained = not any(
                splice.start <= start < splice.end for splice in last_splices
            )
            if is_header_retained and node.text.endswith("\n"):
                needs_line_break = True
            elif is_header_retained and node.end == len(self.text):  # lines are added below it
                splices.append(Splice(start, start + len(header), set_chomping(header, 0)))
        return [*splices, Splice(end, end, "\n")] if needs_line_break else splices

    def format_document(self, value: Json) -> str:
        """Return `value` as a YAML document with the style and indentation of this file."""
        options = self._get_options(self._find_next_line(self.root.end), 0)
        indent = -(options.mapping_indent if type(value) is dict else options.list_indent)
        lines = formatting.format_block_value(value, self.root, indent, options, in_list=False)
        return "\n".join(lines).removeprefix("\n")

    def _format_key(self, key: str, template: Node) -> str:
        return format_inline(key, template.key)

    def _format_flow_value(self, value: Json, template: Node, is_item: bool) -> str:
        return format_inline(value, template if is_item else None)

    def _splice_value(self, node: Node, value: Json) -> Splice:
        if node.parent is None:
            return self._splice_root(node, value)
        if type(value) is str and (splice := self._patch_string(node, node.parent, value)):
            return splice
        if node.anchor:
            value = PrefixedValue(f"&{node.anchor}", value)
        if node.parent.style in BLOCKS:
            return self._splice_block_value(node, node.parent, value)
        if node.key and node.start == node.end:  # as in `{a}` or `{a: }`
            has_colon = ":" in self.text[node.key.end : node.start]
            offset = node.start if has_colon else node.key.end
            return Splice(offset, offset, (" " if has_colon else ": ") + format_inline(value))
        return Splice(node.start, node.end, format_inline(value, node))

    def _splice_root(self, root: Node, value: Json) -> Splice:
        """Replace `root` with `value`. A comment after a flow collection stays."""
        text, end = self.format_document(value), self._find_next_line(root.end)
        if root.style in BLOCKS:
            return Splice(root.start, end, f"{text}\n")
        if self._get_column(root.start) or "\n" not in text:  # as in `--- {}`
            return Splice(root.start, root.end, format_inline(value, root))
        comment = self.text[root.end : end].strip()
        return Splice(root.start, end, f"{comment}\n{text}\n".lstrip("\n"))

    def _patch_string(self, node: Node, parent: Node, value: str) -> Splice | None:
        """Return a splice that changes only some words of `node`, if that can express `value`."""
        is_one_line = value.isprintable() and self.text.find("\n", node.start, node.end) < 0
        is_string = node.style in SCALARS and node.tag in (None, "!!str")
        if is_one_line or not (is_string and node.text):
            return None
        indent = self._get_indent(parent) if parent.style in BLOCKS else 0
        if node.style in BLOCK_SCALARS:
            return self._patch_block_scalar(node, value, indent)
        start = self._skip_match(PROPERTIES, node.start)
        text = formatting.patch_scalar(node, "", self.text[start : node.end], value, indent)
        return None if text is None else Splice(start, node.end, text)

    def _patch_block_scalar(self, node: Node, value: str, indent: int) -> Splice | None:
        """Patch the words of `node`, and its header if `value` ends in other line breaks."""
        start, header = self._get_header(node)
        body_start, content = start + len(header), value.rstrip("\n")
        old_break_count = len(node.text) - len(node.text.rstrip("\n"))
        break_count = len(value) - len(content)
        body = formatting.patch_scalar(
            node,
            set_chomping(header, old_break_count),
            self.text[body_start : node.end],
            content + "\n" * old_break_count,
            indent,
        )
        if body is None or break_count == old_break_count:
            return None if body is None else Splice(body_start, node.end, body)
        if not content.rpartition("\n")[2].strip(" "):
            return None
        end = self._find_next_line(node.end)
        if break_count > 1:  # the blank lines below would become part of the value
            end = self._skip_match(_BLANK_LINES, end)
        body = re.sub(r"(?:\n *)+\Z", "", body) + "\n" * max(break_count, 1)
        return Splice(start, end, set_chomping(header, break_count) + body)

    def _get_header(self, scalar: Node) -> tuple[int, str]:
        """Return the offset of the `|` or `>` of the block `scalar`, and the rest of that line."""
        start = self._skip_match(PROPERTIES, scalar.start)
        return start, self.text[start : self._find_next_line(start)]

    def _splice_block_value(self, node: Node, parent: Node, value: Json) -> Splice:
        """Replace `node`, a child of the block collection `parent`, and keep its comments."""
        indent, end = self._get_indent(parent), self._find_next_line(node.end)
        options = self._get_options(end, indent)
        if node.style in BLOCK_SCALARS and type(node.new_value) is str:
            body = self.text[node.start : node.end].partition("\n")[2]
            options = formatting.infer_scalar_options(body, indent, options)
        first_line, *lines = formatting.format_block_value(
            value, node, indent, options, not node.key
        )
        is_block = node.style in (*BLOCKS, *BLOCK_SCALARS)
        has_comment = node.style in FLOWS and "#" in self.text[node.start : node.end]
        is_inline = not (lines or is_block or has_comment)
        if is_inline and self.text[node.start - 1] == " " and node.start < node.end:
            return Splice(node.start, node.end, first_line)
        indicator_offset = self._find_entry(node)
        if node.key:
            indicator_offset = self._skip_match(_WHITESPACE_AND_COMMENTS, node.key.end)
        comment, comment_lines = self._list_comments(node, indicator_offset + 1, indent)
        if lines and comment_lines:  # only an anchor or a tag stays above the comments
            properties = PROPERTIES.findall(first_line)[0]
            if content := first_line.removeprefix(properties):
                first_line, lines = properties, [" " * (indent + len("- ")) + content, *lines]
        lines = [f" {first_line}".rstrip(" ") + comment, *comment_lines, *lines]
        return Splice(indicator_offset + 1, end, "\n".join(lines) + "\n")

    def _list_comments(self, node: Node, start: int, indent: int) -> tuple[str, list[str]]:
        """Return the comment on the line of `start`, and the comment lines to the end of `node`.

        The comments within a child of `node` are omitted, since they are removed with it.
        """
        offsets = [start]
        for child in node.children:
            has_comments = child.index and node.style is Style.BLOCK_LIST
            offsets += self._find_extent(child) if has_comments else (child.offset, child.end)
        offsets.append(node.end if node.children else self._skip_match(PROPERTIES, node.start))
        lines = []
        for gap_start, gap_end in batched(offsets, 2, strict=True):
            lines += _COMMENT_LINE.findall(self.text, gap_start, gap_end)
        last_comment = ""
        if node.style not in (*BLOCKS, *BLOCK_SCALARS):
            last_comment = self.text[node.end : self._find_next_line(node.end)].rstrip()
        if not (match := _COMMENT_AFTER_HEADER.match(self.text, start)):
            return last_comment, lines
        if last_comment and match.end() < node.end:
            lines.append(" " * (indent + len("- ")) + last_comment.lstrip())
        return match[1], lines

    def _splice_block_entries(self, container: Node) -> Iterator[Splice]:
        """Add and remove entries of the block collection `container`.

        Splices before the first retained entry start at its column, which may follow a dash.
        """
        children, indent = container.children, self._get_indent(container)
        first_index = container.retained_children[0].index
        has_several_items = container.style is Style.BLOCK_LIST and len(children) > 1
        separator = "\n" if has_several_items and self._has_blank_line_above(children[-1]) else ""
        for index, key, value in sorted(container.additions, key=lambda addition: addition[0]):
            if key is not None and index > first_index and _contains_objects(children[index]):
                index -= 1  # a set's new key precedes its list of cases, to be visible
            neighbor = children[max(index, 0)]
            if index < first_index:
                start = self._find_extent(children[first_index])[0]
                text = self._format_addition(key, value, neighbor, indent, start) + separator
                yield Splice(start + indent, start + indent, text[indent:] + " " * indent)
            else:
                end = self._find_extent(neighbor)[1]
                text = self._format_addition(key, value, neighbor, indent, end)
                yield Splice(end, end, separator + text)
        for child in (child for child in children if child.is_removed):
            start, end = self._find_extent(child)
            # The blank line that separates an item is removed with it.
            if child.index < first_index:
                yield Splice(start + indent, self._skip_match(_WHITESPACE, end), "")
            else:
                has_separator = not child.key and self._has_blank_line_above(child)
                yield Splice(start - 1 if has_separator else start, end, "")

    def _format_addition(
        self, key: str | None, value: Json, neighbor: Node, indent: int, next_line: int
    ) -> str:
        """Return the lines of a new or moved entry at `indent`, to insert at `next_line`."""
        if type(value) is Node:
            start, end = self._find_extent(value)
            return " " * indent + self.text[start + indent : end].removesuffix("\n") + "\n"
        template = neighbor if key is None else None
        options = self._get_options(next_line, indent)
        return "\n".join(formatting.format_entry(key, value, template, indent, options)) + "\n"

    def _find_extent(self, child: Node) -> tuple[int, int]:
        """Return the range of the lines of `child`, including the comments of a list item.

        Those are the adjacent lines above at its indentation, and below at a deeper one.
        """
        assert child.parent is not None
        entry_start = self._find_entry(child)
        start, end = self._find_line_start(entry_start), self._find_next_line(child.end)
        if child.key:
            return start, end
        comment_prefix = " " * (entry_start - start) + "#"
        previous_end = child.parent.children[child.index - 1].end if child.index else 0
        comments_start = start
        while comments_start > previous_end:
            line_start = self._find_line_start(comments_start - 1)
            if not self.text.startswith(comment_prefix, line_start):
                break
            comments_start = line_start
        # A comment at offset 0 is the file's header.
        if comments_start and not self.text[start:entry_start].strip():
            start = comments_start
        deeper_comments = re.compile(rf"(?: {{{len(comment_prefix)},}}#.*\n)*")
        return start, self._skip_match(deeper_comments, end)

    def _has_blank_line_above(self, child: Node) -> bool:
        return self.text.endswith("\n\n", 0, self._find_extent(child)[0])

    def _find_entry(self, node: Node) -> int:
        """Return the offset of the key or the dash of `node`, a child of a block collection."""
        if node.key or not node.parent:
            return node.offset
        if node.index:
            previous_end = node.parent.children[node.index - 1].end
            return self._skip_match(_WHITESPACE_AND_COMMENTS, previous_end)
        return self._skip_match(PROPERTIES, node.parent.start)

    def _get_column(self, offset: int) -> int:
        return offset - self._find_line_start(offset)

    def _get_indent(self, container: Node) -> int:
        return self._get_column(self._find_entry(container.children[0]))

    def _get_options(self, next_line: int, indent: int) -> FormatOptions:
        """Return the options for a value that ends above `next_line`, in an entry at `indent`."""
        next_indent = self._get_column(self._skip_match(_NEXT_INDENT, next_line))
        is_allowed = next_line > len(self.text) or next_indent <= indent
        return self._file_options._replace(allows_block_scalar=is_allowed)

    @cached_property
    def _file_options(self) -> FormatOptions:
        """The indentation of the first nested block mapping, and of the first such list."""

        def infer_indent(style: Style, default: int) -> int:
            for node in islice(self.root.walk_subtree(), _MAX_SAMPLED_NODES):
                if node.key and node.style is style:
                    return self._get_indent(node) - self._get_column(node.key.start)
            return default

        mapping_indent = infer_indent(Style.BLOCK_MAPPING, 2)
        return FormatOptions(mapping_indent, infer_indent(Style.BLOCK_LIST, mapping_indent))


def _contains_objects(node: Node) -> bool:
    """Return whether `node` is an `!include`, or a block list of collections."""
    is_block_list = node.style is Style.BLOCK_LIST
    return node.tag == "!include" or (is_block_list and node.children[0].style not in SCALARS)
