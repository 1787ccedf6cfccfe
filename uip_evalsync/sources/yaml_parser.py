"""Parses YAML into JSON values, directly from libyaml's events.

PyYAML's loaders would type scalars by YAML 1.1's rules, and take six times as long.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from uip_evalsync.errors import ManifestError
from uip_evalsync.sources.file_system import UnusableFileError
from uip_evalsync.sources.limits import MAX_DEPTH
from uip_evalsync.sources.scalars import NON_STRING_INITIALS
from uip_evalsync.sources.source import Source, read_source
from uip_evalsync.sources.tree import (
    INVALID,
    AnnotatedValue,
    Tree,
    VariableReference,
    build_depth_limit_error,
    build_value_limit_error,
    strip_annotation,
)
from uip_evalsync.text.redaction import hide_secrets
from uip_evalsync.text.wording import suggest_closest
from uip_evalsync.values import Json, JsonObject

type Event = Any
_TAGS = ("!include", "!text", "!var")
_STRING_TAGS = ("!", "tag:yaml.org,2002:str")
# libyaml treats these as line breaks, and drops or rewrites them. To editors and git they are text.
_UNICODE_BREAKS = "\x85\u2028\u2029"
_NONCHARACTERS = "\ufdd0\ufdd1\ufdd2"
# A comment with no space after its `#` may be intended as text, such as `#4471` or `#billing`.
_UNSPACED_HASH = r"#(?<=[ \t]#)#*+\S"
_HASH_AFTER_KEY = re.compile(r"[ \t]*+:[ \t]++#++\S")
_HASH_AFTER_VALUE = re.compile(r",?[ \t]++#++\S")
_HASH_ON_NEXT_LINE = re.compile(r"[ \t]*+\n( ++)#++\S")
_FLOW_ITEM = r"""[\[{]|(?:[\d.-]++|"[^"]*+"|'[^']*+')\s*+[,\]]"""
_MEMBER_INDICATOR = rf"""(?::(?=\s)|(?<="):|\n *+-(?= )|,(?=\s*+(?:{_FLOW_ITEM})))"""
_QUOTED_OR_COMMENT = r""""(?:[^"\\]++|\\.)*+"?|'[^']*+'?|#.*"""
_BLOCK_SCALAR = r"[|>].*\n++( ++).*(?:\n++\1.*)*+"
# Commas between unquoted words may be text, so they are skipped, many at a time.
_NON_INDICATOR = rf"""(?!{_MEMBER_INDICATOR})(?:,[^"'#|>:\[{{-]*(?=,)|[\s\S])"""
# Text up to the next indicator that must start a value.
_UP_TO_MEMBER = (
    rf"""(?:[^"'#|>:,\n]++|{_QUOTED_OR_COMMENT}|{_BLOCK_SCALAR}|{_NON_INDICATOR})*+"""
    + _MEMBER_INDICATOR
)
# At the start of a flow sequence, each comma in this text follows an item.
_PLAIN_FLOW_ITEMS = re.compile(r"""[^\[\]{}"'#!]*+""")
_SYNTAX_HINTS = {
    "mapping values are not allowed": "check the indentation, or quote text that contains ': '",
    "tab character": "indent with spaces",
    "cannot start any token": "indent with spaces, and quote text that starts with @, ` or %",
    "invalid Unicode": r"write the character itself, or instead of \ud83d\ude00 write \U0001F600",
    "escape": "inside double quotes a backslash starts an escape; single quotes keep it as text",
    "scanning an alias": "quote text that starts with '*', a glob too",
    "quoted scalar": "close the quotes",
    "simple key": "write `key: value`, or indent the line if it continues the one above",
    "did not find expected": "check the indentation, quotes and brackets up to here",
}


class FileTag(NamedTuple):
    """An `!include` or a `!text` at `offset` in `source`, at nesting level `depth`."""

    name: str
    target: Json
    """A file name, or for `!include` also a mapping of options."""
    source: Source
    offset: int
    depth: int


type FileLoader = Callable[[FileTag], Json]


def read_plain_yaml(path: Path) -> tuple[Json, Tree]:
    """Parse `path`, which may have no tag or alias. Raise ManifestError for any problem."""
    tree = Tree()
    value = parse_yaml(read_source(path, str(path)), tree, None)
    if tree.problems:
        raise ManifestError(*tree.problems)
    return strip_annotation(value), tree


def parse_yaml(source: Source, tree: Tree, load_file: FileLoader | None, depth: int = 0) -> Json:
    """Parse `source` at nesting level `depth`. Without `load_file`, tags and aliases fail."""
    try:
        _check_value_count(source, source.max_values - tree.parsed_count)
        return _YamlParser(source, tree, load_file).parse_document(depth)
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(source, error) from None
    except yaml.reader.ReaderError as error:
        code_point: int = error.character
        message = f"YAML does not allow the character U+{code_point:04X}"
        hint = f'remove it, or escape it: "\\u{code_point:04x}"'
        raise source.build_error(source.text.index(chr(code_point)), message, hint) from None
    except UnicodeDecodeError:
        raise source.build_error(0, "not valid YAML: a tag contains a malformed % escape") from None


def create_event_reader(text: str) -> Callable[[], Event]:
    """Return a function that returns libyaml's next event for `text`, Unicode breaks preserved."""
    if not any(character in text for character in _UNICODE_BREAKS):
        return yaml.CBaseLoader(text).get_event
    mask_table = str.maketrans(_UNICODE_BREAKS, _NONCHARACTERS)
    unmask_table = str.maketrans(_NONCHARACTERS, _UNICODE_BREAKS)
    loader = yaml.CBaseLoader(text.translate(mask_table))

    def read_unmasked_event() -> Event:
        event: Event = loader.get_event()
        if type(event) is ScalarEvent:
            event.value = event.value.translate(unmask_table)
        return event

    return read_unmasked_event


def _check_value_count(source: Source, max_count: int) -> None:
    """Raise if `source` has more than `max_count` values. This allocates none of them."""
    # A value needs one of these indicators, so nearly all files skip the extra pass.
    if not source.has_more_characters(",:-?[{", max_count):
        return
    # The pattern counts most values, several times faster than libyaml's events do.
    has_excess = re.match(f"(?:{_UP_TO_MEMBER}){{{max(max_count, 0) + 1}}}+", source.text)
    if has_excess or _has_more_values(source.text, max_count):
        raise build_value_limit_error(source, 0)


def _has_more_values(text: str, max_count: int) -> bool:
    """Return whether libyaml's events for `text` contain more than `max_count` values."""
    weights = [0.0]  # of a node in each open container: a key and its value add up to 1
    value_count = 0.0
    for event in iter(create_event_reader(text), None):
        event_type = type(event)
        if event_type is MappingEndEvent or event_type is SequenceEndEvent:
            weights.pop()
        elif (value_count := value_count + weights[-1]) > max_count:
            return True
        elif event_type is MappingStartEvent:
            weights.append(0.5)
        elif event_type is yaml.SequenceStartEvent:
            weights.append(1.0)
            items = event.flow_style and _PLAIN_FLOW_ITEMS.match(text, event.end_mark.index)
            if items and value_count + text.count(",", *items.span()) > max_count:
                return True
        if len(weights) > MAX_DEPTH + 1:
            break  # the parser reports the depth, with its location
    return False


def _convert_syntax_error(source: Source, error: yaml.MarkedYAMLError) -> ManifestError:
    mark, context = error.problem_mark, error.context_mark
    cause = str(error.problem)
    if context:
        cause += f" ({error.context} from line {source.get_location(context.index).line})"
    if "simple key" in cause or "end of stream" in cause:
        mark = context or mark  # libyaml detects these only lines later
    hint = next((hint for fragment, hint in _SYNTAX_HINTS.items() if fragment in cause), "")
    return source.build_syntax_error(mark.index if mark else 0, f"not valid YAML: {cause}", hint)


def _quote_token(token: str, key_event: Event) -> str:
    """Quote the tag or alias `token`. Under a secret `key_event`, it may be a password."""
    return repr(hide_secrets(token, (getattr(key_event, "value", ""),)))


def _annotate_scalar(value: Json, **metadata: Json) -> Json:
    """Add `metadata` to `value`, if it is a scalar. A container is traced by its identity."""
    if type(value) in (dict, list, VariableReference) or value is INVALID:
        return value
    if type(value) is AnnotatedValue:
        return value._replace(**metadata)
    return AnnotatedValue(value, **metadata)


class _YamlParser:
    """Builds the values of `source` from libyaml's events, and records them in `tree`."""

    def __init__(self, source: Source, tree: Tree, load_file: FileLoader | None) -> None:
        self._source = source
        self._tree = tree
        self._load_file = load_file
        self._anchors: dict[str, Json] = {}
        self._read_event = create_event_reader(source.text)
        has_hash = source.is_strict and "#" in source.text
        self._may_truncate = has_hash and bool(re.search(_UNSPACED_HASH, source.text))

    def parse_document(self, depth: int) -> Json:
        """Return the only non-empty document at nesting level `depth`, or raise."""
        documents: list[Json] = []
        self._read_event()  # StreamStartEvent
        while type(self._read_event()) is yaml.DocumentStartEvent:
            event = self._read_event()
            value = self._parse_value(event, depth)
            self._read_event()  # DocumentEndEvent
            if type(value) is AnnotatedValue and value.literal == "":
                continue  # an empty document, from a stray `---`
            if documents:
                hint = "a file contains one document: use a list, or a second file"
                offset = event.start_mark.index
                raise self._source.build_error(offset, "a second YAML document", hint)
            documents.append(value)
        if not documents:
            raise UnusableFileError(f"{self._source.name} is empty, but for comments")
        return documents[0]

    def _parse_value(self, event: Event, depth: int, key_event: Event = None) -> Json:
        """Parse the node that starts with `event`. In a mapping, `key_event` is its key."""
        event_type = type(event)
        if event_type is ScalarEvent:
            value = event.value
            if value[:1] in NON_STRING_INITIALS and not event.style and event.tag is None:
                value = self._tree.parse_scalar(value, self._source, event.start_mark.index)
        elif event_type is AliasEvent:
            return self._resolve_alias(event, depth, key_event)
        elif depth >= MAX_DEPTH:
            raise build_depth_limit_error(self._source, event.start_mark.index)
        elif event_type is MappingStartEvent:
            value = self._parse_mapping(event.start_mark.index, depth + 1)
        else:
            value = self._parse_sequence(event.start_mark.index, depth + 1)
        if event.tag is not None:
            value = self._resolve_tag(event, value, depth, key_event)
        if self._may_truncate and event_type is ScalarEvent:
            value = self._mark_truncation(value, event, key_event)
        if event.anchor is not None:
            anchor = self._source, event.start_mark.index
            value = self._anchors[event.anchor] = _annotate_scalar(value, anchor=anchor)
        return value

    def _parse_sequence(self, start: int, depth: int) -> list[Json]:
        items: list[Json] = []
        offsets: list[int] = []
        while type(event := self._read_event()) is not SequenceEndEvent:
            value = self._parse_value(event, depth)
            if type(value) is list and getattr(event, "tag", None) == "!include":
                self._tree.extend_container(items, value)
                offsets += [event.start_mark.index] * len(value)
            else:
                items.append(self._tree.unwrap_value(items, len(items), value))
                offsets.append(event.start_mark.index)
        self._tree.record_container(items, self._source, start, offsets)
        return items

    def _parse_mapping(self, start: int, depth: int) -> JsonObject:
        """Parse the mapping at the offset `start`, whose values have nesting level `depth`."""
        read_event = self._read_event
        mapping: JsonObject = {}
        offsets: dict[str, int] = {}
        merges: list[tuple[Event, Json]] = []
        while type(event := read_event()) is not MappingEndEvent:
            if type(event) is ScalarEvent and event.tag is None and event.anchor is None:
                key = intern(event.value)
            else:
                key = self._parse_complex_key(event, depth)
            value = self._parse_value(read_event(), depth, event)
            offset = event.start_mark.index
            if key == "<<" and type(event) is ScalarEvent and event.implicit[0]:
                merges.append((event, value))
            elif key in mapping:
                self._tree.report_duplicate_key(key, self._source, offset, offsets[key])
            else:
                if type(value) is AnnotatedValue:
                    if value.literal == "":
                        self._check_missing_colon(event, key, mapping)
                    value = self._tree.unwrap_value(mapping, key, value)
                mapping[key] = value
                offsets[key] = offset
        if merges:
            self._apply_merges(mapping, merges)
        self._tree.record_container(mapping, self._source, start, [*offsets.values()])
        return mapping

    def _parse_complex_key(self, event: Event, depth: int) -> str:
        """Parse the key at `event`, which is tagged, anchored, an alias or a container."""
        key = self._parse_value(event, depth)
        if type(key) is AnnotatedValue:
            key = key.value if key.literal is None else key.literal
        if key is None or isinstance(key, str | int | float):
            return key if type(key) is str else json.dumps(key)
        hint = "quote text that starts with '{' or '[', such as '{{ placeholder }}'"
        raise self._source.build_error(event.start_mark.index, "a key must be plain text", hint)

    def _apply_merges(self, mapping: JsonObject, merges: list[tuple[Event, Json]]) -> None:
        (event, bases), *duplicates = merges
        for duplicate, _ in duplicates:
            offsets = duplicate.start_mark.index, event.start_mark.index
            self._tree.report_duplicate_key("<<", self._source, *offsets)
        for base in bases if type(bases) is list else [bases]:
            if type(base) is dict:
                self._tree.extend_container(mapping, base)
            elif base is not INVALID:
                hint = 'use an alias or an !include; for a key named <<, write "<<"'
                self._report_problem(event, "<< merges only mappings", hint)

    def _resolve_tag(self, event: Event, value: Json, depth: int, key_event: Event) -> Json:
        """Return the result of the tag of `event`, whose argument is `value`."""
        tag, offset = event.tag, event.start_mark.index
        if tag in _STRING_TAGS and type(value) is str:
            return value
        if self._load_file is None:
            return self._report_problem(event, "this file takes no tags")
        if tag not in _TAGS:
            default_hint = "the tags are !include, !text and !var; quote text that starts with '!'"
            hint = suggest_closest(tag, _TAGS, default_hint)
            token = _quote_token(tag.replace("tag:yaml.org,2002:", "!!"), key_event)
            return self._report_problem(event, f"unknown tag {token}", hint)
        if value == "" or type(value) not in ((str, dict) if tag == "!include" else (str,)):
            noun = "variable" if tag == "!var" else "file"
            return self._report_problem(event, f"{tag} takes one {noun} name")
        if tag != "!var":
            return self._load_file(FileTag(tag, value, self._source, offset, depth))
        self._tree.variables.append(VariableReference(value, self._source.get_location(offset)))
        return self._tree.variables[-1]

    def _resolve_alias(self, event: Event, depth: int, key_event: Event) -> Json:
        if self._load_file is None:
            return self._report_problem(event, "this file takes no aliases")
        if event.anchor not in self._anchors:
            default_hint = "an anchor must be complete, in the same file, before it is used"
            hint = suggest_closest(event.anchor, self._anchors, default_hint)
            anchor = _quote_token(event.anchor, key_event)
            return self._report_problem(event, f"unknown anchor {anchor}", hint)
        value = self._anchors[event.anchor]
        self._tree.count_reuse(value, depth, self._source, event.start_mark.index)
        return value

    def _mark_truncation(self, value: Json, event: Event, key_event: Event) -> Json:
        """Annotate the unquoted scalar `value` if an adjacent comment may be part of its text."""
        if event.style or event.tag in _TAGS:
            return value
        text, end = self._source.text, event.end_mark.index
        match = _HASH_AFTER_VALUE.match(text, end)
        if key_event is not None and not match:
            match = _HASH_AFTER_KEY.match(text, key_event.end_mark.index)
            # A line that is indented below its key would continue the text.
            continuation = _HASH_ON_NEXT_LINE.match(text, end) if type(value) is str else None
            if continuation and len(continuation[1]) > key_event.start_mark.column:
                match = match or continuation
        if not match:
            return value
        self._tree.has_truncations = True
        location = self._source.get_location(text.index("#", match.start()))
        return _annotate_scalar(value, truncation=location)

    def _check_missing_colon(self, event: Event, key: str, mapping: JsonObject) -> None:
        """Report `{to: Paris, Texas}` and `{a:1}`, in which YAML parses a `key` with no value."""
        end = event.end_mark.index
        lacks_colon = self._source.text[end : end + 80].lstrip().startswith((",", "}"))
        follows_value = next(reversed(mapping.values()), None) is not None
        if lacks_colon and (":" in key or follows_value):
            hint = "inside { }, quote text that contains a comma, and put a space after each colon"
            self._report_problem(event, f"{key!r} is read as a key with no value", hint)

    def _report_problem(self, event: Event, message: str, hint: str = "") -> Json:
        location = self._source.get_location(event.start_mark.index)
        return self._tree.report_problem(location, message, hint)
