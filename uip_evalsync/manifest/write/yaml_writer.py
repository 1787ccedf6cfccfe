"""Serializes JSON values to YAML that parses to the same values."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from io import StringIO
from typing import NamedTuple

import yaml

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.sources.limits import DEPTH_LIMIT_MESSAGE, MAX_DEPTH, MAX_FILE_BYTES
from uip_evalsync.sources.yaml_quoting import INVISIBLE_CONTROL, is_plain_safe
from uip_evalsync.text.escaping import INLINE_COMMAND, has_ci_command, truncate_text
from uip_evalsync.text.redaction import redact_credentials
from uip_evalsync.values import Json

# Unescaped, these characters parse as line breaks or a BOM.
_NEEDS_ESCAPES = re.compile("[\r\x85\u2028\u2029\ufeff]")
_KEYWORDS = {"None": "null", "True": "true", "False": "false"}
_NO_FOLDING = 2**31 - 1
_MAPPING_START = yaml.MappingStartEvent(None, None, True, flow_style=False)
_MAPPING_END = yaml.MappingEndEvent()
_SEQUENCE_END = yaml.SequenceEndEvent()


class _UnserializableError(Exception):
    """The arguments are the cause, and the names of the value's ancestors."""


class TaggedScalar(NamedTuple):
    """A scalar with a tag, such as `!include cases.csv`."""

    tag: str
    argument: str


def dump_yaml(value: Json, depth: int = 0) -> str:
    """Serialize `value`. `depth` is its nesting depth in the manifest, for the depth limit."""
    stream = StringIO()
    emit = yaml.CDumper(stream, allow_unicode=True, width=_NO_FOLDING).emit
    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    try:
        _emit_value(value, emit, depth)
    except _UnserializableError as error:
        cause, *parent_names = error.args
        subject = " in ".join(["a value", *parent_names[-2:]])
        message = f"{subject} cannot be written as a manifest: it {cause}"
        raise EvalsyncError(message, "correct that value where it is stored") from None
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())
    # CI commands and invisible controls are always double-quoted, so escapes can neutralize them.
    text = INLINE_COMMAND.sub(r"#\\x23\1[", stream.getvalue())
    return INVISIBLE_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04X}", text)


def check_size(text: str) -> str:
    """Return `text`. Raise EvalsyncError if it exceeds the size limit of the loader."""
    if len(text.encode()) > MAX_FILE_BYTES:
        message = f"a file would be larger than the {MAX_FILE_BYTES // 10**6} MB that can be read"
        raise EvalsyncError(message, "work on fewer sets at a time")
    return text


def _emit_value(value: Json, emit: Callable[[yaml.Event], None], depth: int) -> None:
    """Call `emit` with the events of `value`, which is nested at `depth`."""
    if type(value) is str:
        value = redact_credentials(value)  # before quoting, so that the result is still one scalar
        emit(_build_cached_event(value) if len(value) < 40 else _build_string_event(value))
    elif type(value) is TaggedScalar:
        emit(yaml.ScalarEvent(None, value.tag, (False, False), value.argument))
    elif type(value) is float and not math.isfinite(value):
        raise _UnserializableError("is beyond the range of a JSON number")
    elif not isinstance(value, dict | list):
        text = repr(value)
        emit(yaml.ScalarEvent(None, None, (True, False), _KEYWORDS.get(text, text)))
    elif depth >= MAX_DEPTH:
        raise _UnserializableError(f"is {DEPTH_LIMIT_MESSAGE}")
    elif isinstance(value, dict):
        emit(_MAPPING_START)
        try:
            for key, child in value.items():
                emit(_build_cached_event(redact_credentials(key)))
                _emit_value(child, emit, depth + 1)
        except _UnserializableError as error:
            if "name" in value:
                error.args += (repr(truncate_text(str(value["name"]), 80)),)
            raise
        emit(_MAPPING_END)
    else:
        emit(yaml.SequenceStartEvent(None, None, True, flow_style=_is_short_list(value)))
        for child in value:
            _emit_value(child, emit, depth + 1)
        emit(_SEQUENCE_END)


def _is_short_list(items: list[Json]) -> bool:
    if len(items) > 12 or any(isinstance(item, dict | list) for item in items):
        return False
    line = ", ".join(map(str, items))
    return len(line) <= 60 and line.isprintable()


def _build_string_event(text: str) -> yaml.ScalarEvent:
    """Return the scalar event for `text`, in a style that round-trips."""
    style = None
    if not text.isprintable():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise _UnserializableError("contains half of a surrogate pair") from None
        # A block that ends in a blank line would absorb any blank line that follows it.
        if _NEEDS_ESCAPES.search(text) or text.endswith("\n\n") or text == "\n":
            style = '"'
        elif "\n" in text:
            style = "|"  # the emitter falls back to quotes where a block is lossy
    if has_ci_command(text) or INVISIBLE_CONTROL.search(text):
        style = '"'
    # The emitter itself quotes what is unsafe only in a flow sequence.
    is_plain = is_plain_safe(text, in_flow=False)
    return yaml.ScalarEvent(None, None, (is_plain, True), text, style=style)


_build_cached_event = lru_cache(maxsize=1024)(_build_string_event)
