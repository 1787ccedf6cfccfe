"""Parses JSON and JSON Lines into values, and records the location of each value."""

import json
import re
from itertools import islice

from uip_evalsync.sources.limits import MAX_DEPTH
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tree import (
    AnnotatedValue,
    Tree,
    build_depth_limit_error,
    build_value_limit_error,
)
from uip_evalsync.values import Json, JsonObject

_STRING = r'"(?:[^"\\]++|\\.)*+"'
# In valid JSON: the start of each key and each value, in order.
_TOKEN = re.compile(rf"{_STRING}|[\[{{]|[^\s,:\]}}]+")
# Text up to the comma or opening bracket that precedes the next list item or object member.
_UP_TO_MEMBER = rf'(?:[^",\[{{]++|{_STRING}|[\[{{]\s*+[\]}}])*+[,\[{{]'
_SURROGATE = re.compile("[\ud800-\udfff]")
# Concatenated files keep a BOM at the start of each part.
_LINE = re.compile(r"[^\s\ufeff].*")
_SYNTAX_HINTS = {
    "Extra data": "a .json file contains one value; for one on each line, name the file .jsonl",
    "Invalid control": "close the quotes, and inside them write a line break as \\n, a tab as \\t",
    "escape": "inside quotes, write a backslash as \\\\",
    "": "check the brackets and commas; JSON has no comments, trailing commas or single quotes",
}
_LINE_HINT = "each line is one whole JSON value, with no comma after it; a list belongs in .json"
# An object is decoded as a tuple of pairs, which keeps duplicate keys. A number is read from its
# token instead.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=float)


def parse_json(source: Source, tree: Tree, depth: int = 0) -> Json:
    """Parse `source` as one JSON value at nesting level `depth`, recording it in `tree`."""
    _check_member_count(source, source.max_values - tree.parsed_count)
    return _JsonParser(source, tree).parse_span(0, len(source.text), depth)


def parse_json_lines(source: Source, tree: Tree, depth: int = 0) -> list[Json]:
    """Parse each non-blank line of `source` as a JSON value, recording the list in `tree`."""
    max_count = max(source.max_values - tree.parsed_count, 0)
    offsets = [match.start() for match in islice(_LINE.finditer(source.text), max_count + 1)]
    _check_member_count(source, max_count - len(offsets))
    parser = _JsonParser(source, tree)
    items: list[Json] = []
    for line_match in _LINE.finditer(source.text):
        item = parser.parse_span(*line_match.span(), depth + 1, _LINE_HINT)
        items.append(tree.unwrap_value(items, len(items), item))
    tree.record_container(items, source, 0, offsets)
    return items


def _check_member_count(source: Source, max_count: int) -> None:
    """Raise if `source` has more than `max_count` items and members. This allocates no value."""
    if not source.has_more_characters(",[{", max_count):
        return
    if max_count < 0 or re.match(f"(?:{_UP_TO_MEMBER}){{{max_count + 1}}}+", source.text):
        raise build_value_limit_error(source, 0)


class _JsonParser:
    """Decodes with the json module, then pairs the result with the text's tokens for offsets."""

    def __init__(self, source: Source, tree: Tree) -> None:
        self._source = source
        self._tree = tree

    def parse_span(self, start: int, end: int, depth: int, end_hint: str = "") -> Json:
        """Parse the text from `start` to `end`. `end_hint` is for a value that ends elsewhere."""
        try:
            raw_value = _DECODER.decode(self._source.text[start:end])
        except json.JSONDecodeError as error:
            hint = next(hint for fragment, hint in _SYNTAX_HINTS.items() if fragment in error.msg)
            if error.msg == "Extra data" or start + error.pos == end:
                hint = end_hint or hint
            message = f"not valid JSON: {error.msg.removesuffix(' at')}"
            raise self._source.build_syntax_error(start + error.pos, message, hint) from None
        except RecursionError:
            raise build_depth_limit_error(self._source, start) from None
        self._tokens = _TOKEN.finditer(self._source.text, start, end)
        return self._convert_value(raw_value, next(self._tokens), depth)

    def _convert_value(self, raw_value: Json, token: re.Match[str], depth: int) -> Json:
        """Convert the decoder's `raw_value`, whose text starts with `token`."""
        source, tree = self._source, self._tree
        if type(raw_value) is str:
            if not raw_value.isascii() and _SURROGATE.search(raw_value):
                message = "this text contains half of a \\u surrogate pair"
                raise source.build_error(token.start(), message)
            return raw_value
        if raw_value is None:
            return AnnotatedValue(None, literal="")  # in a text field, null is empty and not "null"
        if type(raw_value) in (float, bool):
            if type(value := tree.parse_scalar(token[0], source, token.start())) is not str:
                return value
            location = source.get_location(token.start())
            return tree.report_problem(location, f"{value} is not a JSON value")
        if depth >= MAX_DEPTH:
            raise build_depth_limit_error(source, token.start())
        if type(raw_value) is list:
            container, offsets = self._convert_array(raw_value, depth + 1)
        else:
            container, offsets = self._convert_object(raw_value, depth + 1)
        tree.record_container(container, source, token.start(), offsets)
        return container

    def _convert_array(self, raw_items: Json, depth: int) -> tuple[Json, list[int]]:
        items: list[Json] = []
        offsets = []
        for raw_item, token in zip(raw_items, self._tokens, strict=False):
            item = self._convert_value(raw_item, token, depth)
            items.append(self._tree.unwrap_value(items, len(items), item))
            offsets.append(token.start())
        return items, offsets

    def _convert_object(self, raw_pairs: Json, depth: int) -> tuple[Json, list[int]]:
        mapping: JsonObject = {}
        offsets: dict[str, int] = {}
        for (raw_key, raw_value), token in zip(raw_pairs, self._tokens, strict=False):
            key = self._convert_value(raw_key, token, depth)
            value = self._convert_value(raw_value, next(self._tokens), depth)
            if key in mapping:
                self._tree.report_duplicate_key(key, self._source, token.start(), offsets[key])
            else:
                mapping[key] = self._tree.unwrap_value(mapping, key, value)
                offsets[key] = token.start()
        return mapping, [*offsets.values()]
