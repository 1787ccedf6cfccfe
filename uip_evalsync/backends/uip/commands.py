"""Builds `uip eval` arguments. User text appears only after an `=`, so it is never a flag."""

import json
import re

from uip_evalsync.backends.base import Collection, Row
from uip_evalsync.backends.uip.rows import JSON_FIELDS
from uip_evalsync.errors import ServiceError
from uip_evalsync.values import Json, is_empty, to_snake_case, walk_json

# `uip` generates the externalId, and a schedule's status is set by `pause` and `resume`.
_FIELDS_WITHOUT_FLAG = ("externalId", "status")
_encode_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_ID = re.compile(r"\w[\w.:-]*")
_INVALID_ARGUMENT_CHARACTER = re.compile("[\0\ud800-\udfff]")
_MAX_SAFE_INTEGER = 2**53


def build_command(positionals: list[str], process_key: str, fields: Row) -> list[str]:
    """Return `eval`, the `positionals`, and a flag for `process_key` and each of `fields`."""
    fields = {key: value for key, value in fields.items() if key not in _FIELDS_WITHOUT_FLAG}
    references = fields.pop("evaluatorRefs", None) or ()
    for argument in (*positionals, *references):
        if not _ID.fullmatch(argument):  # it could parse as a flag
            raise ServiceError(
                f"the id {argument!r} cannot be passed to `uip`", "use --backend http"
            )
    fields = {"processKey": process_key} | fields
    flags = [_format_flag(key, value) for key, value in fields.items()]
    if references:  # this flag consumes every argument up to the next flag, so it comes last
        flags += ["--evaluator-refs", *references]
    return ["eval", *positionals, *flags]


def build_object_command(collection: Collection, positionals: list[str], fields: Row) -> list[str]:
    """Return the command for `collection`. `positionals` are the verb and an optional id."""
    scope = {"evalSetId": collection.set_id} if collection.set_id else {}
    noun = _to_kebab_case(collection.kind)
    return build_command([noun, *positionals], collection.process_key, scope | fields)


def find_unsupported_value(body: Row, *, is_create: bool) -> str:
    """Return why a value in `body` cannot be passed on the command line, or ""."""
    for key, value in body.items():
        if not is_create and key not in JSON_FIELDS and is_empty(value):
            return f"`uip` has no documented way to clear {key}"
        if type(value) is str and (match := _INVALID_ARGUMENT_CHARACTER.search(value)):
            return f"{key} contains {match[0]!a}, which no command line can contain"
    return find_rounding_error(body)


def find_rounding_error(body: Row) -> str:
    """Return a message that names a field of `body` that `uip` would round, or ""."""
    for key, value in body.items():
        if any(type(node) is int and abs(node) > _MAX_SAFE_INTEGER for _, node in walk_json(value)):
            return f"{key} contains an integer beyond 2^53, which `uip` would round"
    return ""


def _format_flag(key: str, value: Json) -> str:
    if key in JSON_FIELDS:
        value = _encode_compact_json({} if value is None else value)
    flag = "cron" if key == "cronExpression" else _to_kebab_case(key)
    return f"--{flag}={value}"


def _to_kebab_case(key: str) -> str:
    return to_snake_case(key).replace("_", "-")
