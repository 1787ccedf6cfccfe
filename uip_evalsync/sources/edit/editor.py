"""The base of the YAML and JSON editors, which turn the edits on a file's nodes into splices."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from uip_evalsync.model.plans import ABSENT
from uip_evalsync.sources.edit.flow_layout import FlowLayout
from uip_evalsync.sources.edit.overlay import Splice
from uip_evalsync.sources.edit.syntax_tree import FLOWS, LISTS, Node
from uip_evalsync.values import Json, group_by

PROPERTIES = re.compile(r"(?:[&!][^\s\[{]*(?:\s+|#.*)*+)*")
"""The anchor and the tag before a YAML node, with the whitespace and comments after them."""


class Editor(ABC):
    """Edits `text`, whose syntax tree is `root`. `space` is written after a comma or a colon."""

    alias_targets: Mapping[int, Node] = frozendict()
    last_aliases: Mapping[int, int] = frozendict()
    """See YamlSyntaxTree for `alias_targets` and `last_aliases`. JSON has no aliases."""

    def __init__(self, text: str, root: Node, space: str = " ") -> None:
        self.text = text
        self.root = root
        self._space = space

    def build_splices(self) -> list[Splice]:
        """Return the splices for the edits. At one offset, an inner node's come first."""
        return list(self._splice_subtree(self.root))

    @abstractmethod
    def format_document(self, value: Json) -> str:
        """Return `value` as a document in the style of this one."""

    @abstractmethod
    def _splice_value(self, node: Node, value: Json) -> Splice: ...

    @abstractmethod
    def _format_key(self, key: str, template: Node) -> str: ...

    @abstractmethod
    def _format_flow_value(self, value: Json, template: Node, is_item: bool) -> str: ...

    @abstractmethod
    def _splice_block_entries(self, container: Node) -> Iterator[Splice]: ...

    def _splice_subtree(self, node: Node) -> Iterator[Splice]:
        if node.key and node.new_key is not None:
            yield Splice(node.key.start, node.key.end, self._format_key(node.new_key, node))
        if node.new_value is not ABSENT:
            yield self._splice_value(node, node.new_value)
            return
        retained_children = [child for child in node.loaded_children if not child.is_removed]
        for child in retained_children:
            yield from self._splice_subtree(child)
        if node.additions or len(retained_children) < len(node.loaded_children):
            yield from self._splice_entries(node)

    def _splice_entries(self, container: Node) -> Iterator[Splice]:
        """Add and remove entries of `container`, or replace it if none of its children remains."""
        if not container.retained_children:
            items = [value for _, _, value in container.additions]
            members = {key: value for _, key, value in container.additions}
            yield self._splice_value(container, items if container.style in LISTS else members)
        elif container.style in FLOWS:
            yield from self._splice_flow_entries(container)
        else:
            yield from self._splice_block_entries(container)

    def _splice_flow_entries(self, container: Node) -> Iterator[Splice]:
        """Add and remove entries of the flow collection `container`, in which some remain."""
        layout = FlowLayout(self.text, container, self._skip_match(PROPERTIES, container.start) + 1)
        additions = group_by(container.additions, lambda addition: addition.previous_index)
        entries = []
        for index in range(-1, len(container.children)):
            neighbor = container.children[max(index, 0)]
            if index >= 0 and not neighbor.is_removed:
                entries.append(layout.build_entry(neighbor, None))
            for _, key, value in additions.get(index, ()):
                if type(value) is Node:
                    entries.append(layout.build_entry(value, self.text[value.start : value.end]))
                    continue
                text = self._format_flow_value(value, neighbor, is_item=key is None)
                if key is not None:
                    text = f"{self._format_key(key, neighbor)}:{self._space}{text}"
                entries.append(layout.build_entry(None, text))
        return layout.splice_gaps(entries, self._space)

    def _skip_match(self, pattern: re.Pattern[str], offset: int) -> int:
        match = pattern.match(self.text, offset)
        return max(match.end(), offset) if match else offset

    def _find_line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _find_next_line(self, offset: int) -> int:
        """Return the start of the line after `offset`: past the end if that is unterminated."""
        return (self.text.find("\n", offset) + 1) or len(self.text) + 1
