"""The syntax tree of a YAML or JSON file: each value's offsets and style, and the edits to it.

Only an edited file is parsed this second time, so a plan is not slower for it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import yaml

from uip_evalsync.model.plans import ABSENT
from uip_evalsync.sources.yaml_parser import Event, create_event_reader
from uip_evalsync.values import Json

_JSON_VALUE_START = re.compile(r"[^\s\ufeff,:]")
# A shorter list item is reparsed on demand: its nodes would use more memory than its values.
_MIN_RETAINED_LENGTH = 10_000


class Style(StrEnum):
    PLAIN = ""
    SINGLE = "'"
    DOUBLE = '"'
    LITERAL = "|"
    FOLDED = ">"
    ALIAS = "*"
    FLOW_MAPPING = "{"
    FLOW_LIST = "["
    BLOCK_MAPPING = ":"
    BLOCK_LIST = "-"


MAPPINGS = (Style.FLOW_MAPPING, Style.BLOCK_MAPPING)
LISTS = (Style.FLOW_LIST, Style.BLOCK_LIST)
FLOWS = (Style.FLOW_MAPPING, Style.FLOW_LIST)
BLOCKS = (Style.BLOCK_MAPPING, Style.BLOCK_LIST)
BLOCK_SCALARS = (Style.LITERAL, Style.FOLDED)
QUOTES = (Style.SINGLE, Style.DOUBLE)
SCALARS = (Style.PLAIN, *QUOTES, *BLOCK_SCALARS)
_STYLES = {style.value: style for style in Style}


class Addition(NamedTuple):
    previous_index: int
    """The index of the child that it follows, or -1."""
    key: str | None
    value: Json
    """A Node is an item of the same list, which moves with its source text and comments."""


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A value in a file. An editor turns the fields from `new_value` on into splices."""

    style: Style
    start: int
    """The offset of its anchor or tag, if it has one."""
    end: int
    text: str = ""
    """The value of a scalar, or the name in an alias."""
    tag: str | None = None
    anchor: str | None = None
    key: Node | None = None
    parent: Node | None = None
    index: int = 0
    """Its index in `parent.children`."""
    parse_children: Callable[[], list[Node]] = list
    loaded_children: Sequence[Node] = ()
    new_value: Json = ABSENT
    new_key: str | None = None
    is_removed: bool = False
    additions: list[Addition] = field(default_factory=list)

    @property
    def children(self) -> Sequence[Node]:
        """The child nodes, which are parsed on first access."""
        if not self.loaded_children:
            self.loaded_children = self.parse_children()
            for index, child in enumerate(self.loaded_children):
                child.parent, child.index = self, index
        return self.loaded_children

    @property
    def retained_children(self) -> list[Node]:
        return [child for child in self.children if not child.is_removed]

    @property
    def offset(self) -> int:
        """The offset that `Tree` records: that of its key, or in a list its own."""
        return (self.key or self).start

    @property
    def is_merge(self) -> bool:
        return bool(self.key and self.key.text == "<<" and self.key.style is Style.PLAIN)

    def get_child_at(self, offset: int) -> Node:
        """Return the last child that starts at or before `offset`."""
        return self.children[bisect_right(self.children, offset, key=lambda node: node.offset) - 1]

    def find_descendant(self, start: int, styles: Sequence[Style]) -> Node | None:
        """Return the node at the offset `start` that has one of `styles`, if there is one."""
        if self.start == start and self.style in styles:
            return self
        return self.get_child_at(start).find_descendant(start, styles) if self.children else None

    def walk_subtree(self) -> Iterator[Node]:
        """Yield this node and its descendants, in pre-order."""
        yield self
        for child in self.children:
            yield from child.walk_subtree()

    def add_key(self, key: str, value: Json) -> None:
        """Add `key` with `value` to this mapping, unless `key` is among its additions already."""
        if all(key != addition.key for addition in self.additions):
            self.additions.append(Addition(len(self.children) - 1, key, value))


class YamlSyntaxTree:
    """The nodes of the valid YAML `text`."""

    def __init__(self, text: str) -> None:
        self.alias_targets: dict[int, Node] = {}
        """The anchored node for the offset of each alias."""
        self.last_aliases: dict[int, int] = {}
        """The offset of the last alias for the offset of each anchor."""
        self._anchors: dict[str, Node] = {}
        self._text = text
        self.root = self._parse_fragment(text, 0)

    def _parse_fragment(self, fragment: str, base_offset: int) -> Node:
        """Parse the first non-empty document of `fragment`, which starts at `base_offset`."""
        events = iter(create_event_reader(fragment), None)
        node_events = (event for event in events if isinstance(event, yaml.NodeEvent))
        roots = (self._parse_node(event, events, base_offset) for event in node_events)
        return next(root for root in roots if root.start < root.end)

    def _parse_node(self, event: Event, events: Iterator[Event], base_offset: int) -> Node:
        """Parse the node that starts with `event` from `events`, offset by `base_offset`."""
        start, end = event.start_mark.index + base_offset, event.end_mark.index + base_offset
        if (event_type := type(event)) is yaml.AliasEvent:
            if start not in self.alias_targets:  # a reparse would resolve to later anchors
                self.alias_targets[start] = self._anchors[event.anchor]
                self.last_aliases[self._anchors[event.anchor].start] = start
            return Node(Style.ALIAS, start, end, event.anchor)
        if event_type is yaml.ScalarEvent:
            style = _STYLES[event.style or ""]
            node = Node(style, start, end, event.value, event.tag, event.anchor)
            if style in BLOCK_SCALARS:
                node.end = self._find_block_scalar_end(node)
        else:
            flow_style, block_style = MAPPINGS if event_type is yaml.MappingStartEvent else LISTS
            style = flow_style if event.flow_style else block_style
            node = Node(style, start, end, "", event.tag, event.anchor)
            self._parse_entries(node, events, base_offset)
        if node.anchor:
            self._anchors[node.anchor] = node
        return node

    def _parse_entries(self, container: Node, events: Iterator[Event], base_offset: int) -> None:
        children: list[Node] = []
        is_mapping = container.style in MAPPINGS
        while type(event := next(events)) not in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
            child = self._parse_node(event, events, base_offset)
            if is_mapping:
                key, child = child, self._parse_node(next(events), events, base_offset)
                child.key = key
            elif child.style in MAPPINGS and child.end - child.start < _MIN_RETAINED_LENGTH:
                child.parse_children = partial(self._reparse_mapping, child.start, child.end)
            children.append(child)
        container.parse_children = children.copy
        # For a block collection, libyaml's end includes the comments below it.
        is_block = container.style in BLOCKS
        container.end = children[-1].end if is_block else event.end_mark.index + base_offset

    def _reparse_mapping(self, start: int, end: int) -> list[Node]:
        column = start - self._text.rfind("\n", 0, start) - 1 if self._text[start] != "{" else 0
        end += self._text.startswith("\n", end)  # it may be part of a block scalar's value
        fragment = " " * column + self._text[start:end]
        return self._parse_fragment(fragment, start - column).parse_children()

    def _find_block_scalar_end(self, node: Node) -> int:
        """Return the end of the last line of `node`, including blank lines in its value."""
        source = self._text[node.start : node.end]
        if node.text.rstrip(" \t").endswith(("\n\n", " \n")):
            return node.start + len(source.removesuffix("\n"))
        content_length = len(source.rstrip(" \n"))
        return node.start + content_length + len(source[content_length:].partition("\n")[0])


def parse_json_nodes(text: str, start: int, end: int) -> list[Node]:
    """Return the valid JSON values, or the members of an object, in `text[start:end]`."""
    nodes: list[Node] = []
    decoder, is_mapping = json.JSONDecoder(), text.endswith("{", 0, start)
    while match := _JSON_VALUE_START.search(text, start, end):
        value, start = decoder.raw_decode(text, match.start())
        node = Node(Style(match[0]) if match[0] in '"[{' else Style.PLAIN, match.start(), start)
        if node.style in FLOWS:
            node.parse_children = partial(parse_json_nodes, text, node.start + 1, node.end - 1)
        else:
            node.text = value if type(value) is str else text[node.start : node.end]
        if is_mapping and nodes and not nodes[-1].key:
            node.key = nodes.pop()
        nodes.append(node)
    return nodes
