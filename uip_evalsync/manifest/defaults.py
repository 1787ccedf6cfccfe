"""Applies an eval set's `defaults`, and traces which values of an evaluation come from them.

The parsed values are not modified, so that each can still be traced to its location.
"""

from collections.abc import Mapping

from uip_evalsync.kinds import MERGED_DEFAULT_FIELDS
from uip_evalsync.model.objects import Desired
from uip_evalsync.sources.tree import Tree
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, KeyPath


def apply_defaults(evaluation: Desired, defaults: JsonObject, tree: Tree) -> JsonObject:
    """Return the fields of `evaluation`, with `defaults` for the values that it omits."""
    fields = dict(evaluation.fields)
    for name, default_value in defaults.items():
        if name not in MERGED_DEFAULT_FIELDS:
            if not _is_declared(evaluation.declaration, name, tree):
                fields[name] = default_value
        elif type(default_value) is dict and default_value:
            values = fields[name] if type(fields[name]) is dict else {}
            fields[name] = default_value | values
            if shared_keys := default_value.keys() & values.keys():
                declared_keys = _get_declared_keys(evaluation.declaration, name, tree)
                for key in shared_keys:
                    if _normalize_key(name, key) not in declared_keys:
                        fields[name][key] = default_value[key]
    return fields


def find_declaration(desired: Desired, path: KeyPath, tree: Tree) -> Mapping[str, Json]:
    """Return the declaration or the defaults of `desired`, whichever has the value at `path`."""
    if not path or path[0] not in desired.defaults:
        return desired.declaration
    name = str(path[0])
    if name in MERGED_DEFAULT_FIELDS:
        declared_keys = _get_declared_keys(desired.declaration, name, tree)
        default_keys = _get_declared_keys(desired.defaults, name, tree).keys() - declared_keys
        if path[1:]:
            is_default = _normalize_key(name, str(path[1])) in default_keys
        else:
            is_default = not declared_keys
    else:
        is_default = not _is_declared(desired.declaration, name, tree)
    return desired.defaults if is_default else desired.declaration


def find_variables(desired: Desired, path: KeyPath, tree: Tree) -> set[str]:
    """Return the variables that set any part of the value at `path` in `desired`."""
    paths = [path]
    if not path:
        paths += [(name,) for name in desired.defaults]
    for name in MERGED_DEFAULT_FIELDS:
        if path in ((), (name,)):
            default_keys = _get_declared_keys(desired.defaults, name, tree).values()
            paths += [(name, key) for key in default_keys]
    variables = set()
    for subpath in paths:
        variables |= tree.find_variables(find_declaration(desired, subpath, tree), subpath)
    return variables


def _get_declared_keys(
    declaration: Mapping[str, Json], field_name: str, tree: Tree
) -> dict[str, str]:
    """Return the keys that `declaration[field_name]` declares, by their normalized form."""
    mapping = declaration.get(field_name)
    if type(mapping) is not dict:
        return {}
    return {
        _normalize_key(field_name, key): key for key in mapping if _is_declared(mapping, key, tree)
    }


def _normalize_key(field_name: str, key: str) -> str:
    """Return `key` unchanged if `field_name` is `inputs`, and otherwise trimmed and in NFC."""
    return key if field_name == "inputs" else normalize_name(key.strip())


def _is_declared(mapping: Json, key: str, tree: Tree) -> bool:
    """Return whether `mapping` declares `key`. A blank table cell counts as an omitted key."""
    if key not in mapping:
        return False
    value = mapping[key]
    if type(value) is dict and value:
        return any(_is_declared(value, child_key, tree) for child_key in value)
    return bool(value != "" or tree.get_annotated(mapping, key).literal != "")
