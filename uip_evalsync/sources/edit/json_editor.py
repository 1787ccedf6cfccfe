"""Turns the edits on the nodes of a JSON or JSON Lines file into splices that keep its style."""

import json
import re
from collections.abc import Iterator

from uip_evalsync.sources.edit.editor import Editor
from uip_evalsync.sources.edit.overlay import Splice
from uip_evalsync.sources.edit.syntax_tree import Node, Style, parse_json_nodes
from uip_evalsync.values import Json

_FIRST_MARGIN = re.compile(r"[\[{]\s*\n([ \t]*)")


class JsonEditor(Editor):
    """Edits JSON or, with `is_json_lines`, a file with one value on each line."""

    def __init__(self, text: str, is_json_lines: bool) -> None:
        nodes = parse_json_nodes(text, 0, len(text))
        line_list = Node(Style.BLOCK_LIST, 0, len(text.rstrip()), parse_children=nodes.copy)
        space = "" if re.match(r'[^"]*"[^"]*":\S', text) else " "
        super().__init__(text, line_list if is_json_lines else nodes[0], space)
        self._escapes_unicode = text.isascii() and "\\u" in text

    def format_document(self, value: Json) -> str:
        return self._format_flow_value(value, self.root)

    def _splice_value(self, node: Node, value: Json) -> Splice:
        values = value if node.style is Style.BLOCK_LIST else [value]
        lines = [self._format_flow_value(line_value, node) for line_value in values]
        return Splice(node.start, node.end, "\n".join(lines))

    def _format_key(self, key: str, template: Node) -> str:
        return json.dumps(key, ensure_ascii=self._escapes_unicode)

    def _format_flow_value(self, value: Json, template: Node, is_item: bool = False) -> str:
        """Return `value` as JSON, with the indentation of `template` or else of its parent."""
        container = template if template.children else template.parent or template
        margin_match = _FIRST_MARGIN.match(self.text, container.start, container.end)
        if not margin_match:
            separators = f",{self._space}", f":{self._space}"
            return json.dumps(value, ensure_ascii=self._escapes_unicode, separators=separators)
        last_line = self.text[self._find_line_start(container.end) : container.end - 1]
        inner_margin = margin_match[1]
        outer_margin = last_line if last_line.isspace() else ""
        indent = inner_margin.removeprefix(outer_margin)
        text = json.dumps(value, ensure_ascii=self._escapes_unicode, indent=indent)
        return text.replace("\n", "\n" + (outer_margin if container is template else inner_margin))

    def _splice_block_entries(self, container: Node) -> Iterator[Splice]:
        for line in container.children:
            if line.is_removed:
                yield Splice(self._find_line_start(line.start), self._find_next_line(line.end), "")
        for index, _, value in container.additions:
            offset = self._find_next_line(container.children[index].end) if index >= 0 else 0
            is_moved = type(value) is Node
            text = self.text[value.start : value.end] if is_moved else self.format_document(value)
            yield Splice(offset, offset, f"{text}\n")
