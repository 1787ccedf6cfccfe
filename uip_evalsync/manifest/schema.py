"""Validates a manifest against the JSON Schema, and converts violations to readable problems."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
lazy from difflib import get_close_matches

import jsonschema_rs
lazy from jsonschema import Draft7Validator, ValidationError

from uip_evalsync.errors import Problem
from uip_evalsync.files import load_schema
from uip_evalsync.kinds import KINDS
from uip_evalsync.sources.tree import INVALID, Tree
from uip_evalsync.text.wording import suggest_closest
from uip_evalsync.values import Json, JsonObject, KeyPath, is_empty
lazy from uip_evalsync.sources.tables.json_lines import suggest_columns

_SCHEMA_TYPE_NAMES = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
_PYTHON_TYPE_NAMES = {dict: "a mapping", list: "a list", str: "text", type(None): "empty"}
_FILE_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".csv")
_DEFINITIONS = load_schema("manifest")["definitions"]
_EMPTY_BY_DEFAULT = {
    field.name
    for kind, spec in KINDS.items()
    for field in spec.fields
    if not field.is_kept_if_omitted and field.name not in _DEFINITIONS[kind]["required"]
}


def check_schema(root: JsonObject, tree: Tree) -> list[Problem]:
    """Return the schema violations in `root`, with their locations from `tree`."""
    with suppress(ValueError):  # `root` contains INVALID, which is not JSON
        if _build_fast_validator().is_valid(root):
            return []
    # Only an invalid manifest imports jsonschema, which takes longer than the check above.
    problems: list[Problem] = []
    for error in Draft7Validator(load_schema("manifest")).iter_errors(root):
        if error.instance is not INVALID and not _is_empty_field(error):
            problems += _convert_error(error, root, tree)
    return problems


@cache
def _build_fast_validator() -> jsonschema_rs.Draft7Validator:
    schema = load_schema("manifest")
    # `evaluatorTypes` is half of the schema, and accepts every value.
    definitions = schema["definitions"] | {"evaluatorTypes": True}
    return jsonschema_rs.Draft7Validator(schema | {"definitions": definitions})


def _is_empty_field(error: ValidationError) -> bool:
    """Return whether `error` is about null, "", {} or [] in a field that defaults to empty."""
    match list(error.absolute_path)[-2:]:
        case [int() | "defaults", str(key)]:
            return key in _EMPTY_BY_DEFAULT and is_empty(error.instance)
    return False


def _convert_error(error: ValidationError, root: JsonObject, tree: Tree) -> Iterator[Problem]:
    """Yield the problems for the schema violation `error` in `root`, located by `tree`."""
    path = tuple(error.absolute_path)
    location, subject = tree.locate_path(root, path), _describe_path(path)
    subschema: Json = error.schema
    value: Json = error.instance
    if error.validator not in ("additionalProperties", "required"):
        predicate, hint = _describe_violation(error)
        yield Problem(location, subject + predicate, hint)
        return
    unknown_keys = [key for key in value if key not in subschema["properties"]]
    if error.validator == "required":
        for key in subschema["required"]:
            # A misspelled key is reported as unknown, and not also as missing.
            if key not in value and not suggest_closest(key, unknown_keys):
                hint = subschema["properties"][key].get("description", "")
                yield Problem(location, f"{subject} has no {key}", hint)
        return
    columns_hint = ""
    if subschema == _DEFINITIONS["evaluation"]:
        list_file = tree.locate_path(root, path[:-1]).file
        columns_hint = suggest_columns(tree.get_position(value)[0], list_file)
    for key in unknown_keys:
        if not ("patternProperties" in subschema and key.startswith("x-")):
            hint = _build_key_hint(key, tuple(subschema["properties"]), columns_hint)
            yield Problem(tree.get_key_location(value, key), f"unknown key {key!r}", hint)


def _describe_path(path: KeyPath) -> str:
    if not path:
        return "the manifest"
    return path[-1] if isinstance(path[-1], str) else f"an item of {_describe_path(path[:-1])}"


def _describe_violation(error: ValidationError) -> tuple[str, str]:
    """Return the message for `error` without its subject, and a hint."""
    subschema: Json = error.schema
    value: Json = error.instance
    match error.validator:
        case "type":
            return _describe_wrong_type(value, subschema)
        case _ if "errorMessage" in subschema:
            return f" {subschema['errorMessage']}", ""
        case "enum":
            choices = [str(choice) for choice in subschema["enum"] if choice is not None]
            hint = suggest_closest(value, choices) if type(value) is str else ""
            hint = "write it without quotes" if value in choices else hint
            return f" must be one of: {', '.join(choices)}", hint
        case "minimum":
            return f" must be at least {subschema['minimum']}", ""
    return f": {error.message}", ""


def _describe_wrong_type(value: Json, subschema: JsonObject) -> tuple[str, str]:
    main_type = subschema["type"] if isinstance(subschema["type"], str) else subschema["type"][0]
    actual_type = _PYTHON_TYPE_NAMES.get(type(value)) or str(value).lower()
    if type(value) in (int, float) and main_type != "integer":
        actual_type = "a number"  # without the value, so that a whole column is one problem
    hint = subschema.get("description", "")
    if main_type == "array" and value is None:
        hint = "write [] for none, or leave the key out to leave the service as it is"
    elif type(value) is str and value.lower().endswith(_FILE_SUFFIXES):
        hint = "to read a file, put !include before its name"
    elif main_type == "string" and type(value) in (dict, list):
        hint = "quote text that starts with '{' or '[', or that contains ': '"
    return f" must be {_SCHEMA_TYPE_NAMES[main_type]}, but is {actual_type}", hint


@lru_cache(maxsize=256)  # a typo may occur in every case
def _build_key_hint(key: str, valid_keys: tuple[str, ...], columns_hint: str) -> str:
    """Return the hint for the unknown `key`. `columns_hint` is for one that is not a typo."""
    case_keys = _DEFINITIONS["defaults"]["properties"] if "defaults" in valid_keys else ()
    match get_close_matches(key[:80], [*valid_keys, *case_keys], n=1, cutoff=0.7):
        case [closest_key] if closest_key not in valid_keys:
            return f"to give every evaluation of the set {closest_key}, put it under `defaults`"
    default_hint = columns_hint or f"the keys here are: {', '.join(valid_keys)}"
    return suggest_closest(key, valid_keys, default_hint)
