"""Edits by key path, and the diff of two JSON values as a list of them."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import Enum, auto
from itertools import product
from typing import Any, NamedTuple

from uip_evalsync.model.plans import ABSENT, get_value_at
from uip_evalsync.pairing import start_pairing
from uip_evalsync.values import Json, JsonObject, KeyPath, freeze_value, is_json_equal

# Aligning and scoring list items is quadratic in their number and in their length.
_MAX_ALIGNED_ITEMS = 2000
_MAX_SCORED_PAIRS = 400
_MAX_SCORED_LENGTH = 300
_MIN_SIMILARITY = 0.6


class Operation(Enum):
    SET = auto()
    REMOVE = auto()
    INSERT = auto()  # a list of items, after the index that ends the path; -1 is the start
    RENAME = auto()  # the key that ends the path


class MovedItem(NamedTuple):
    """In an INSERT, an item that a REMOVE takes from `old_index` of the same list."""

    old_index: int


class ValueEdit(NamedTuple):
    """One change. Indexes in `path` refer to the lists as they were parsed."""

    operation: Operation
    path: KeyPath
    value: Json = None
    origin: Any = None
    """The hashable cause of the edit, by which a refusal is reported."""
    case: JsonObject | None = None
    """For a table row, the evaluation without the values that it takes from defaults."""


def diff_member(declaration: Json, path: KeyPath, value: Json) -> Iterator[ValueEdit]:
    """Yield the edits that set `path` in `declaration` to `value`, adding a missing parent."""
    if value is not ABSENT and type(get_value_at(declaration, path[:-1])) is not dict:
        path, value = path[:-1], {path[-1]: value}
    return diff_values(path, get_value_at(declaration, path), value)


def diff_values(path: KeyPath, old_value: Json, new_value: Json) -> Iterator[ValueEdit]:
    """Yield the edits that turn `old_value` at `path` into `new_value`.

    A list item that moves keeps its old value, which the next diff edits.
    """
    if is_json_equal(old_value, new_value):
        return
    if new_value is ABSENT:
        yield ValueEdit(Operation.REMOVE, path)
    elif type(old_value) is dict is type(new_value):
        for key in old_value | new_value:
            yield from diff_values(
                (*path, key), old_value.get(key, ABSENT), new_value.get(key, ABSENT)
            )
    elif type(old_value) is list is type(new_value) and old_value and new_value:
        yield from _diff_lists(path, old_value, new_value)
    else:
        yield ValueEdit(Operation.SET, path, new_value)


def _diff_lists(path: KeyPath, old_items: list[Json], new_items: list[Json]) -> Iterator[ValueEdit]:
    old_indexes = _match_items(old_items, new_items)
    new_order = list(map(old_indexes.get, range(len(new_items))))
    matcher = SequenceMatcher(None, range(len(old_items)), new_order)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            for index, item in enumerate(new_items[new_start:new_end], old_start):
                yield from diff_values((*path, index), old_items[index], item)
            continue
        for index in range(old_start, old_end):
            yield ValueEdit(Operation.REMOVE, (*path, index))
        if items := [
            MovedItem(old_indexes[index]) if index in old_indexes else new_items[index]
            for index in range(new_start, new_end)
        ]:
            yield ValueEdit(Operation.INSERT, (*path, old_start - 1), items)


def _match_items(old_items: list[Json], new_items: list[Json]) -> dict[int, int]:
    """Map indexes of `new_items` to those of `old_items`: by equality, position or similarity."""
    if len(old_items) > _MAX_ALIGNED_ITEMS:
        return {index: index for index in range(min(len(old_items), len(new_items)))}
    old_keys, new_keys = list(map(freeze_value, old_items)), list(map(freeze_value, new_items))
    content_matches: dict[int, int] = {}
    position_matches: dict[int, int] = {}
    opcodes = SequenceMatcher(None, old_keys, new_keys).get_opcodes()
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if old_end - old_start == new_end - new_start:
            pairs = enumerate(range(old_start, old_end), new_start)
            (content_matches if tag == "equal" else position_matches).update(pairs)
    pairing = (
        start_pairing(range(len(new_items)), range(len(old_items)))
        .extend_by_key(content_matches.get, int)
        .extend_by_key(new_keys.__getitem__, old_keys.__getitem__)
        .extend_by_key(position_matches.get, int)
    )
    if len(pairing.unpaired_items) * len(pairing.extra_items) <= _MAX_SCORED_PAIRS:
        scores = {
            (index, old_index): _score_similarity(old_items[old_index], new_items[index])
            for index, old_index in product(pairing.unpaired_items, pairing.extra_items)
        }
        for index, old_index in sorted(scores, key=scores.__getitem__, reverse=True):
            if scores[index, old_index] >= _MIN_SIMILARITY:
                pairing = pairing.extend_by_key({index: old_index}.get, int)
    return {index: old_index for index, old_index in pairing.pairs if old_index is not None}


def _score_similarity(old_item: Json, new_item: Json) -> float:
    items = old_item, new_item
    texts = [json.dumps(item, ensure_ascii=False)[:_MAX_SCORED_LENGTH] for item in items]
    return SequenceMatcher(None, texts[0], texts[1], autojunk=False).ratio()
