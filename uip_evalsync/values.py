"""Equality, traversal, hashing, grouping and key normalization for JSON values."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import Any

Json = Any
JsonObject = dict[str, Json]
KeyPath = tuple[str | int, ...]
"""The mapping keys and list indexes that lead to a nested value."""


def is_empty(value: Json) -> bool:
    """Return whether `value` is null, "", {} or []. 0 and false are not empty."""
    return not value and not isinstance(value, int | float)


def is_json_equal(left: Json, right: Json) -> bool:
    """Compare `left` and `right` as JSON: 1 equals 1.0, and true equals neither."""
    return bool(left == right) and _has_same_booleans(left, right)


def _has_same_booleans(left: Json, right: Json) -> bool:
    """Return whether the equal values `left` and `right` have booleans at the same key paths."""
    if type(left) is dict:
        for key, value in left.items():
            if type(value) is not str and not _has_same_booleans(value, right[key]):
                return False
        return True
    if type(left) is list:
        return all(map(_has_same_booleans, left, right, strict=False))
    return (type(left) is bool) is (type(right) is bool)


def walk_json(value: Json, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Json]]:
    """Yield `value` and all its descendants, each with its key path."""
    yield key_path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk_json(child, (*key_path, key))


def freeze_value(value: Json) -> Hashable:
    """Return a hashable form of `value` whose equality is that of `is_json_equal`."""
    if type(value) is dict:
        return frozenset((key, freeze_value(child)) for key, child in value.items())
    if type(value) is list:
        return tuple(map(freeze_value, value))
    return (bool, value) if type(value) is bool else value


def group_by[Item, Key: Hashable](
    items: Iterable[Item], get_key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Group `items` by `get_key`. Groups, and the items in each, keep their input order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups


@cache
def to_snake_case(key: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", key).lower()


def fold_key(key: str) -> str:
    """Return `key` without letter case and word separators, which `uip` may rewrite."""
    return key.replace("_", "").replace("-", "").upper().casefold()


def fold_keys(value: Json) -> Json:
    """Return `value` with `fold_key` applied to its keys, at any depth."""
    if type(value) is dict:
        return {fold_key(key): fold_keys(child) for key, child in value.items()}
    if type(value) is list:
        return [fold_keys(child) for child in value]
    return value
