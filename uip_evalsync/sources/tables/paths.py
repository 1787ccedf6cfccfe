"""Parse and format the path in a header: `inputs.question`, `inputs["No. of items"]:json`."""

import json
import re
from enum import StrEnum

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import load_schema
from uip_evalsync.kinds import FieldType, list_fields_of_type
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.wording import suggest_closest
from uip_evalsync.values import fold_key

type ColumnPath = tuple[str, ...]

FIELDS = load_schema("manifest")["definitions"]["evaluation"]["properties"]
TEXT_FIELDS = ("renamedFrom", "tags", "knownFailure", *list_fields_of_type(FieldType.TEXT))
_LIST_FIELDS = [field for field, schema in FIELDS.items() if schema.get("type") == "array"]
_FIELDS_BY_FOLDED_NAME = {fold_key(field): field for field in FIELDS}
# The number of keys below a field at which a value can be text. Lists can only be JSON.
_MIN_TEXT_DEPTH = {"inputs": 1, "evaluationCriterias": 2}
_FIELD_END = re.compile(r"[.:\[]")
_KEY = re.compile(r'\.?\["(?P<quoted>(?:[^"\\]|\\.)*+)"\]\s*|\.(?P<bare>(?:[^.\[]|\[(?!"))*+)')
_TYPE_SUFFIX = re.compile(r":\s*(json|text|escaped)$", re.IGNORECASE)
_UNKNOWN_TYPE_SUFFIX = re.compile(
    r":\s*(int|integer|float|number|bool|boolean|list|str|string|[jsonl]{3,5})$", re.IGNORECASE
)
_WRONG_QUOTE = re.compile(r"\[['\u2018\u201c\u201e]")
# `turns.0` or `turns[0]`. A year or a status code is a key.
_LIST_INDEX = re.compile(r"^[1-9]?[0-9]$|\[[0-9]*\]$")
_BARE_KEY = re.compile(r"[\w-]+( [\w-]+)*")
_BRACKET_HINT = 'write a key that contains a dot in straight double quotes: inputs["No. of items"]'


class ColumnType(StrEnum):
    """The type of a column's cells. Each value is the suffix that declares it in a header.

    Each type can represent more values than the previous one.
    """

    PLAIN = ""
    TEXT = ":text"  # text, even if it is valid JSON
    ESCAPED = ":escaped"  # the same, and a leading apostrophe is not part of the value
    JSON = ":json"


class HeaderPathError(EvalsyncError):
    """A header is not a valid path into an evaluation."""


def find_field(header: str) -> str | None:
    """Return the field that `header` starts with, ignoring letter case and spacing."""
    field_text = _FIELD_END.split(strip_header(header[:200]))[0]
    return _FIELDS_BY_FOLDED_NAME.get(fold_key("".join(field_text.split())))


def strip_header(header: str) -> str:
    """Return `header` without outer spaces, BOMs and zero-width spaces."""
    return header.replace("\ufeff", "").replace("\u200b", "").strip()


def fold_label(text: str) -> str:
    """Return `text`, a header, sheet name or label, in NFC without case or repeated spaces."""
    return normalize_name(" ".join(strip_header(text).split()).casefold())


def parse_path(header: str, max_depth: int, is_json: bool) -> tuple[ColumnPath, ColumnType]:
    """Return the path and type in `header`, or raise HeaderPathError. `is_json` implies :json."""
    column_type = ColumnType.JSON if is_json else ColumnType.PLAIN
    if suffix := _TYPE_SUFFIX.search(header):
        column_type = ColumnType(f":{suffix[1].lower()}")
    if is_json and column_type is not ColumnType.JSON:
        raise HeaderPathError("values of JSON Lines already have types", "remove the suffix")
    path_text = _TYPE_SUFFIX.sub("", header).rstrip()
    field_text = _FIELD_END.split(path_text)[0].rstrip()
    if not (field := find_field(field_text)):
        hint = suggest_closest(field_text, FIELDS, f"write {format_path(('inputs', field_text))}")
        raise HeaderPathError(f"an evaluation has no field {field_text!r}", hint)
    if _UNKNOWN_TYPE_SUFFIX.search(path_text):
        hint = "for numbers, true, false and whole lists, end the header in :json"
        raise HeaderPathError("a header's type must be :json, :text or :escaped", hint)
    path = _parse_keys(field, path_text.removeprefix(field_text).lstrip(), max_depth)
    # `INPUTS.ZIP` indicates that the whole header was recased. `Inputs.Zip` does not.
    keys_text = ".".join(path[1:])
    is_title_case = field_text.istitle() and field_text[1:] != field[1:] and keys_text.istitle()
    if is_title_case or (field_text.isupper() and keys_text.isupper()):
        hint = f"write {field}, then the keys in the letter case that the agent uses"
        raise HeaderPathError(
            "keys are case-sensitive, and this header appears to be recased", hint
        )
    if len(path) > 1 and field in (*_LIST_FIELDS, *TEXT_FIELDS):
        raise HeaderPathError(f"{field} has no keys inside it", f"name the column {field}")
    if column_type is not ColumnType.JSON and not is_text_allowed(path):
        alternative = "" if field in _LIST_FIELDS else f", or name a key: {path_text}.KEY"
        hint = f"write {path_text}:json{alternative}"
        raise HeaderPathError(f"{path_text} cannot be plain text", hint)
    return path, column_type


def format_path(path: ColumnPath) -> str:
    """Return `path` in the syntax of a header."""
    field, *keys = path
    return field + "".join(map(_format_key, keys))


def replace_type_suffix(header: str, column_type: ColumnType) -> str:
    return _TYPE_SUFFIX.sub("", header) + column_type


def widen_type(*column_types: ColumnType) -> ColumnType:
    return max(column_types, key=list(ColumnType).index)


def is_text_allowed(path: ColumnPath) -> bool:
    return path[0] not in _LIST_FIELDS and len(path) > _MIN_TEXT_DEPTH.get(path[0], 0)


def is_json_like(text: str, path: ColumnPath) -> bool:
    """Return whether `text` is a complete JSON object or array, and `path` accepts JSON."""
    if path[0] in TEXT_FIELDS or not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True


def _parse_keys(field: str, text: str, max_depth: int) -> ColumnPath:
    """Return the path of `field` and the keys in `text`, which is at most `max_depth` long."""
    path: ColumnPath = (field,)
    offset = 0
    while offset < len(text):
        if not (match := _KEY.match(text, offset)):
            if _LIST_INDEX.search(text[offset:].partition(".")[0]):
                raise _build_list_index_error(path)
            raise HeaderPathError(f"{text[offset:]!r:.40} is not a key of a path", _BRACKET_HINT)
        if len(path) >= max_depth:
            raise HeaderPathError("the path is nested too deeply", "use fewer dots")
        if match["bare"] is None:
            path += (_parse_quoted_key(match["quoted"]),)
        else:
            is_after_space = text[offset - 1 : offset].isspace()
            path += (_parse_bare_key(path, match["bare"], is_after_space),)
        offset = match.end()
    return path


def _parse_bare_key(parents: ColumnPath, text: str, is_after_space: bool) -> str:
    """Return the unquoted key `text` below `parents`. Raise HeaderPathError if it is ambiguous."""
    key = text.strip()
    if not key:
        raise HeaderPathError("the path has an empty key", "join keys with single dots")
    if _WRONG_QUOTE.search(key):
        raise HeaderPathError("a key is in the wrong kind of quotes", _BRACKET_HINT)
    is_abbreviation = text[0].isspace() and not is_after_space
    is_decimal = parents[-1][-1:].isdigit() and key[0].isdigit()
    if len(parents) > 1 and (is_abbreviation or is_decimal):
        joined_path = format_path((*parents[:-1], f"{parents[-1]}.{text.rstrip()}"))
        split_path = format_path(parents) + _format_key(key, is_quoted=True)
        hint = f"if it is, write {joined_path}; if not, {split_path}"
        raise HeaderPathError(f"the dot after {parents[-1]!r} may be part of a key", hint)
    if index_match := _LIST_INDEX.search(key):
        if list_key := key[: index_match.start()]:
            raise _build_list_index_error((*parents, list_key))
        if parents != ("inputs",):
            raise _build_list_index_error(parents)
    return key


def _build_list_index_error(path: ColumnPath) -> HeaderPathError:
    header = format_path(path)
    hint = f'put the whole list in one column, {header}:json; for a key, write {header}["0"]'
    return HeaderPathError("a header cannot have a list index", hint)


def _parse_quoted_key(text: str) -> str:
    try:
        key: str = json.loads(f'"{text}"')
        key.encode()
    except ValueError:
        hint = "write a backslash as \\\\"
        raise HeaderPathError("a quoted key is not a JSON string", hint) from None
    return key


def _format_key(key: str, is_quoted: bool = False) -> str:
    if is_quoted or not _BARE_KEY.fullmatch(key) or key[0].isdigit():
        return f"[{json.dumps(key, ensure_ascii=not key.isprintable())}]"
    return f".{key}"
