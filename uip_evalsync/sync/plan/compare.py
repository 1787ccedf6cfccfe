"""Compares a desired object's fields with the live ones, and locates their differences."""

from collections.abc import Callable
from itertools import chain
from typing import Any

lazy from deepdiff import DeepDiff
lazy from deepdiff.helper import notpresent

from uip_evalsync.kinds import FIELD_TYPES, FieldType, Kind
from uip_evalsync.model.objects import Desired, Handle
from uip_evalsync.model.plans import ABSENT, Difference
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import (
    Json,
    JsonObject,
    KeyPath,
    fold_key,
    fold_keys,
    group_by,
    is_json_equal,
)

_DEFAULT_STRATEGY = 0


def find_changed_fields(desired: Desired, live_fields: JsonObject, handle: Handle) -> JsonObject:
    """Return the fields of `desired` that differ from the `live_fields` readable in `handle`."""
    changed_fields = {}
    for name, value in desired.fields.items():
        if name in handle.inexact_fields:
            if not _is_equal_folded(name, value, live_fields[name]):
                changed_fields[name] = value
        elif name not in handle.unreadable_fields and not is_json_equal(value, live_fields[name]):
            if name == "simulations":
                value = _merge_server_defaults(value, live_fields[name], str)
            live_value = _normalize_names(desired, name, live_fields[name])
            if not is_json_equal(_normalize_names(desired, name, value), live_value):
                changed_fields[name] = value
    return changed_fields


def align_fields(desired: Desired, live_fields: JsonObject, handle: Handle) -> JsonObject:
    """Return the readable fields of `desired`, in the form of `live_fields` where equal."""
    changed_fields = find_changed_fields(desired, live_fields, handle)
    return {
        name: changed_fields.get(name, live_fields[name])
        for name in desired.fields
        if name in live_fields
    }


def _normalize_names(desired: Desired, field_name: str, value: Json) -> Json:
    """Return `value` stripped and in NFC wherever it has the name of `desired`.

    An evaluator's name is also the default of its description and of its config's `name`.
    """
    if field_name == "name":
        return normalize_name(value)
    if desired.kind is not Kind.EVALUATOR:
        return value
    if type(value) is dict and type(value.get("name")) is str:
        return {**value, "name": normalize_name(value["name"].strip())}
    if type(value) is str and field_name not in desired.declaration:
        return normalize_name(value.strip())
    return value


def _is_equal_folded(field_name: str, desired_value: Json, live_value: Json) -> bool:
    """Return whether `desired_value` equals `live_value` once their keys are folded."""
    desired_value, live_value = fold_keys(desired_value), fold_keys(live_value)
    if field_name == "simulations":
        desired_value = _merge_server_defaults(desired_value, live_value, fold_key)
    return is_json_equal(desired_value, live_value)


def _merge_server_defaults(
    simulations: Json, live_simulations: Json, normalize_key: Callable[[str], str]
) -> Json:
    """Return `simulations`, with an omitted `outputSchema` or strategy from `live_simulations`.

    `normalize_key` converts a key to the form that both lists use.
    """
    schema_key, strategy_key = normalize_key("outputSchema"), normalize_key("simulationStrategy")
    children_key = normalize_key("childSimulations")
    component_keys = normalize_key("componentId"), normalize_key("componentType")

    def get_component(simulation: JsonObject) -> str:
        return repr([simulation.get(key) for key in component_keys])

    live_candidates = reversed(live_simulations) if type(live_simulations) is list else ()
    live_by_component = group_by(
        (candidate for candidate in live_candidates if type(candidate) is dict), get_component
    )
    merged_simulations = []
    for simulation in simulations:
        live_simulation = (live_by_component.get(get_component(simulation)) or [{}]).pop()
        simulation = dict(simulation)
        if schema_key in live_simulation:
            simulation.setdefault(schema_key, live_simulation[schema_key])
        if is_json_equal(live_simulation.get(strategy_key), _DEFAULT_STRATEGY):
            simulation.setdefault(strategy_key, _DEFAULT_STRATEGY)
        if children := simulation.get(children_key):
            live_children = live_simulation.get(children_key)
            simulation[children_key] = _merge_server_defaults(
                children, live_children, normalize_key
            )
        merged_simulations.append(simulation)
    return merged_simulations


def list_differences(
    kind: Kind, live_fields: JsonObject, changed_fields: JsonObject
) -> tuple[Difference, ...]:
    """Return the innermost paths at which `changed_fields` differ from `live_fields`."""
    differences: list[Difference] = []
    for name, desired_value in changed_fields.items():
        live_value = live_fields[name]
        if live_value and desired_value and FIELD_TYPES[kind, name] is not FieldType.REFS:
            differences += _diff_values((name,), live_value, desired_value)
        else:
            differences.append(Difference((name,), live_value, desired_value))
    return tuple(differences)


def _diff_values(path: KeyPath, live_value: Json, desired_value: Json) -> list[Difference]:
    """Return the differences of the unequal `live_value` and `desired_value`, sorted by path."""
    if type(live_value) is list and type(desired_value) is list:
        return _diff_lists(path, live_value, desired_value)
    if type(live_value) is not dict or type(desired_value) is not dict:
        return [Difference(path, live_value, desired_value)]
    # Setting up DeepDiff for every mapping would take longer than the rest of the plan.
    differences = []
    for key in sorted(live_value.keys() | desired_value.keys()):
        live_child, desired_child = live_value.get(key, ABSENT), desired_value.get(key, ABSENT)
        if not is_json_equal(live_child, desired_child):
            differences += _diff_values((*path, key), live_child, desired_child)
    return differences


def _diff_lists(path: KeyPath, live_list: list[Json], desired_list: list[Json]) -> list[Difference]:
    """Return the differences of `live_list` and `desired_list` at `path`, index by index."""
    tree = DeepDiff(
        live_list,
        desired_list,
        view="tree",
        custom_operators=[_LeafOperator()],
        ignore_private_variables=False,  # otherwise keys that start with __ are skipped
        threshold_to_diff_deeper=0,
        zip_ordered_iterables=True,  # the default list algorithm treats true and 1 as equal
    )
    differences = []
    for level in chain.from_iterable(tree.values()):
        values = (ABSENT if value is notpresent else value for value in (level.t1, level.t2))
        differences.append(Difference((*path, *level.path(output_format="list")), *values))
    return sorted(differences, key=lambda difference: str(difference.path))


class _LeafOperator:
    """Stops DeepDiff at equal values and at strings.

    It would distinguish 1 from 1.0 in the former, and align the latter's lines in quadratic time.
    """

    def match(self, level: Any) -> bool:
        return type(level.t1) is str or is_json_equal(level.t1, level.t2)

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        if type(level.t1) is str and level.t1 != level.t2:
            diff_instance.custom_report_result("values_changed", level)
        return True
