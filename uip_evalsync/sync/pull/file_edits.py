"""Computes the edits that turn a manifest into the expected suite, with defaults and variables.

A default or a variable changes only if all its uses have the same new value.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from uip_evalsync.errors import Problem
from uip_evalsync.kinds import KINDS, MERGED_DEFAULT_FIELDS, REFERENCE_FIELD, Kind
from uip_evalsync.manifest.defaults import find_declaration
from uip_evalsync.manifest.write.writer import build_declaration
from uip_evalsync.model.objects import Desired, Manifest
from uip_evalsync.model.plans import ABSENT, get_value_at
from uip_evalsync.sources.edit.usage_index import ParsedManifest, is_row
from uip_evalsync.sources.edit.value_edits import Operation, ValueEdit, diff_member, diff_values
from uip_evalsync.sources.tree import VariableReference, iter_members
from uip_evalsync.sync.pull.expected_suite import SCHEDULE, ExpectedSuite
from uip_evalsync.sync.pull.live_edits import Address, LiveEdit
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, KeyPath, freeze_value, group_by, is_json_equal

_CRITERIA = REFERENCE_FIELD[Kind.EVALUATION]
_REFS = REFERENCE_FIELD[Kind.EVAL_SET]
_SIMULATIONS = ("simulations",)
_NEEDS_VARIABLE = "others use the variable that sets this value, so it would need a new variable"


class _FieldChange(NamedTuple):
    """A new value for a field, or a key of one, that `desired` or its defaults declare."""

    desired: Desired
    object_path: KeyPath
    path: KeyPath
    value: Json
    origin: LiveEdit


class FileEditPlanner:
    """Plans a round of edits that turn `manifest`, built from `source`, into `expected_suite`.

    The caller reloads the files, and plans the remaining edits in another round.
    """

    def __init__(
        self, source: ParsedManifest, manifest: Manifest, expected_suite: ExpectedSuite
    ) -> None:
        self.refusals: dict[Hashable, Problem] = {}
        self._tree, self._root = source.tree, source.root
        self._has_environments = len(source.root.get("environments", ())) > 1
        self._manifest = manifest
        self._expected_suite = expected_suite
        self._edited_addresses = group_by(expected_suite.origins, lambda address: address[:2])

    def plan_edits(self) -> list[ValueEdit]:
        """Return the next edits.

        Evaluators are renamed first and removed last, so that references resolve in every round.
        """
        suite = self._manifest.suite
        if not (edits := list(self._rename_evaluators())):
            edits = self._diff_objects((), Kind.EVALUATOR, suite.evaluators)
            if set_edits := self._diff_objects((), Kind.EVAL_SET, suite.eval_sets):
                edits = [edit for edit in edits if not edit.origin.is_removal] + set_edits
        return list(self._redirect_variable_edits(edits))

    def _rename_evaluators(self) -> Iterator[ValueEdit]:
        """Yield the edits that rename evaluators and every reference to them."""
        for index, evaluator in enumerate(self._manifest.suite.evaluators or ()):
            if new_name := self._expected_suite.renames.get((evaluator.kind, "", evaluator.name)):
                origin = self._expected_suite.origins[evaluator.kind, "", new_name][()]
                yield ValueEdit(Operation.SET, ("evaluators", index, "name"), new_name, origin)
                for operation, path in self._find_references(evaluator.name):
                    yield ValueEdit(operation, ("evalSets", *path), new_name, origin)

    def _find_references(self, name: str) -> Iterator[tuple[Operation, KeyPath]]:
        """Yield the operation and the path in `evalSets` of each reference to evaluator `name`."""
        for set_index, eval_set in enumerate(self._manifest.suite.eval_sets or ()):
            for index, reference in enumerate(self._list_refs(eval_set)):
                if _is_reference(reference, name):
                    yield Operation.SET, (set_index, _REFS, index)
            case_indexes = range(len(eval_set.evaluations or ()))
            case_paths = (("evaluations", index, _CRITERIA) for index in case_indexes)
            for path in (("minScore",), ("defaults", _CRITERIA), *case_paths):
                if key := _find_key(get_value_at(eval_set.declaration, path), name):
                    yield Operation.RENAME, (set_index, *path, key)

    def _list_refs(self, eval_set: Desired) -> list[str]:
        refs = eval_set.declaration.get(_REFS) or []
        return [self._tree.get_text(refs, index) for index in range(len(refs))]

    def _diff_objects(
        self,
        set_path: KeyPath,
        kind: Kind,
        desired_objects: tuple[Desired, ...] | None,
        set_name: str = "",
    ) -> list[ValueEdit]:
        """Return the edits of `desired_objects`, which are of `kind`, in the set at `set_path`.

        An empty `set_path` is the manifest's root.
        """
        if desired_objects is None:
            return []
        expected_suite, path = self._expected_suite, (*set_path, KINDS[kind].key)
        addresses = dict.fromkeys(self._edited_addresses.get((kind, set_name), ()))
        edits: list[ValueEdit] = []
        removals: list[ValueEdit] = []
        changes: list[_FieldChange] = []
        for index, desired in enumerate(desired_objects):
            address = expected_suite.get_address(kind, set_name, desired.name)
            object_path = *path, index
            if address in addresses and address not in expected_suite.objects:
                origin = expected_suite.origins[address][()]
                removals.append(ValueEdit(Operation.REMOVE, object_path, origin=origin))
                continue
            if address in addresses:
                del addresses[address]
                changes += self._diff_fields(desired, object_path, address)
            edits += self._diff_objects(
                object_path, Kind.EVALUATION, desired.evaluations, address[2]
            )
        # A shared object that another reader renamed is missing too, but is no addition.
        additions = []
        for address in addresses:
            live_edit = expected_suite.origins[address].get(())
            if live_edit and not live_edit.change.desired:
                additions.append((address, live_edit))
        if set_path and removals and len(removals) == len(desired_objects) and not additions:
            # A table or a glob cannot be empty.
            return [ValueEdit(Operation.SET, path, [], removals[0].origin)]
        edits += self._edit_fields(changes, desired_objects)
        last_path = (*path, self._find_last_index(desired_objects)) if additions else ()
        for address, origin in additions:
            entry = self._build_entry(address, set_path)
            edits.append(ValueEdit(Operation.INSERT, last_path, [entry], origin))
        return edits + removals

    def _find_last_index(self, desired_objects: tuple[Desired, ...]) -> int:
        """Return the last index of `desired_objects` in the file that has most of them, or -1."""
        file_names = [
            self._tree.get_position(desired.declaration)[0].name for desired in desired_objects
        ]
        object_counts = Counter(file_names)
        ranks = [(object_counts[name], index) for index, name in enumerate(file_names)]
        return max(ranks)[1] if ranks else -1

    def _build_entry(self, address: Address, set_path: KeyPath) -> JsonObject:
        """Return the entry for a new object, without the defaults of the set at `set_path`."""
        desired = self._expected_suite.objects[address]
        schedule_fields = self._expected_suite.get_values(address).get(SCHEDULE, ())
        schedules = tuple(Desired(Kind.SCHEDULE, "", fields) for fields in schedule_fields)
        cases = () if desired.kind is Kind.EVAL_SET else None
        entry = build_declaration(desired._replace(evaluations=cases, schedules=schedules))
        eval_sets = self._manifest.suite.eval_sets or ()
        defaults = eval_sets[int(set_path[1])].declaration.get("defaults") if set_path else None
        return _subtract_defaults(entry, defaults or {})

    def _diff_fields(
        self, desired: Desired, path: KeyPath, address: Address
    ) -> Iterator[_FieldChange]:
        """Yield the changes of `desired`, which is at `path`, toward the object at `address`."""
        origins = self._expected_suite.origins[address]
        for subpath, value in self._expected_suite.diff_object(address, desired):
            # A value without an origin changed because its object is shared.
            if not (origin := origins.get(subpath) or origins.get(())):
                continue
            if subpath != ("inputs",) or not desired.defaults.get("inputs"):
                yield _FieldChange(desired, path, subpath, value, origin)
                continue
            inputs = desired.fields["inputs"]
            for key in inputs | value:  # each may have its own default
                if not is_json_equal(inputs.get(key, ABSENT), value.get(key, ABSENT)):
                    yield _FieldChange(
                        desired, path, (*subpath, key), value.get(key, ABSENT), origin
                    )

    def _edit_fields(
        self, changes: list[_FieldChange], desired_objects: Sequence[Desired]
    ) -> Iterator[ValueEdit]:
        """Yield the edits for `changes` of some of `desired_objects`, which share defaults."""
        for path, path_changes in group_by(changes, lambda change: change.path).items():
            overrides = [
                change for change in path_changes if not self._is_declared(change.desired, path)
            ]
            new_values = {freeze_value(change.value) for change in overrides}
            default_users = (
                desired for desired in desired_objects if not self._is_declared(desired, path)
            )
            if len(new_values) == 1 and len(overrides) == len(list(default_users)):
                desired, object_path, _, value, origin = overrides[0]
                defaults_path = *object_path[:2], "defaults"
                member_path = _resolve_path(desired.defaults, path)
                for edit in diff_member(desired.defaults, member_path, value):
                    yield edit._replace(path=(*defaults_path, *edit.path), origin=origin)
                path_changes = [
                    change for change in path_changes if self._is_declared(change.desired, path)
                ]
            for change in path_changes:
                yield from self._edit_entry(change)

    def _is_declared(self, desired: Desired, path: KeyPath) -> bool:
        """Return whether the entry of `desired`, and not its set's defaults, declares `path`."""
        return find_declaration(desired, path, self._tree) is desired.declaration

    def _edit_entry(self, change: _FieldChange) -> Iterator[ValueEdit]:
        """Yield the edits that write `change` into its object's own entry, or refuse it."""
        desired, object_path, path, value, origin = change
        entry, reason, case = desired.declaration, "", None
        default_path, path = _resolve_path(desired.defaults, path), _resolve_path(entry, path)
        defaults = {} if self._is_declared(desired, path) else desired.defaults
        if value is ABSENT and get_value_at(desired.defaults, default_path) is not ABSENT:
            reason = f"it lacks {path[1]!r}, which the set's defaults give to every case"
        elif self._tree.find_variables(defaults, default_path) and self._has_environments:
            # The copy keeps each `!var`, for the other environments. The next round edits it.
            value = get_value_at(self._root, (*object_path[:2], "defaults", *default_path))
            is_yaml = self._tree.get_position(entry)[0].name.lower().endswith((".yaml", ".yml"))
            reason = "" if is_yaml and value is not ABSENT else _NEEDS_VARIABLE
        if reason:
            location = self._tree.locate_path(desired.defaults, default_path)
            self.refusals[origin] = Problem(location, reason)
            return
        if path == SCHEDULE and type(entry.get(path[0])) is not list:
            value = value[0] if len(value) == 1 else value or False
        edits: Iterable[ValueEdit] = diff_member(entry, path, value)
        if path[0] == _REFS:  # a set, which keeps the order in which it is written
            names = self._list_refs(desired)
            new_names = [name for name in names if not _is_reference(name, str(path[1]))]
            new_names += [] if value is ABSENT else [str(path[1])]
            edits = diff_values(path[:1], names, new_names)
        elif is_row(self._tree, entry):  # the table editor compares the cells
            operation = Operation.REMOVE if value is ABSENT else Operation.SET
            edits, case = [ValueEdit(operation, path, value)], self._get_declared_values(desired)
        elif path == _SIMULATIONS and entry.get(path[0]):  # `entry` may have a number for a text
            edits = diff_values(path, desired.fields[path[0]], value)
        for edit in edits:
            yield edit._replace(path=(*object_path, *edit.path), origin=origin, case=case)

    def _get_declared_values(self, evaluation: Desired) -> JsonObject:
        """Return the table row `evaluation` without the blank cells that denote defaults."""
        case = {}
        for name, value in evaluation.declaration.items():
            if name in MERGED_DEFAULT_FIELDS and value:
                keys = [key for key in value if self._is_declared(evaluation, (name, key))]
                case[name] = {key: value[key] for key in keys}
            elif self._is_declared(evaluation, (name,)):
                case[name] = value
        return case

    def _redirect_variable_edits(self, edits: list[ValueEdit]) -> Iterator[ValueEdit]:
        """Yield `edits`. One inside a `!var` changes the definition or a copy, or is refused."""
        root, environment = self._root, self._manifest.environment
        edits_by_variable: dict[tuple[str, Hashable], dict[KeyPath, ValueEdit]] = defaultdict(dict)
        for edit in edits:
            operation, path, value, *_ = edit
            for depth in range(1, len(path) + (operation is Operation.SET)):
                if type(reference := get_value_at(root, path[:depth])) is VariableReference:
                    inner_edit = operation, path[depth:], freeze_value(value)
                    edits_by_variable[reference.name, inner_edit][path[:depth]] = edit
                    break
            else:
                yield edit
        used_values = [
            value for key, value in root.items() if edits_by_variable and not key.startswith("x-")
        ]
        use_counts = Counter(_walk_variables(used_values))
        for (name, _), edits_by_use in edits_by_variable.items():
            definition_path = ("environments", environment, name) if environment else ("vars", name)
            old_value = get_value_at(root, definition_path, get_value_at(root, ("vars", name)))
            for path, edit in edits_by_use.items():
                subpath, location = edit.path[len(path) :], get_value_at(root, path).location
                # For an edit inside the value, the value is copied, and edited in the next round.
                value = old_value if subpath else edit.value
                if name in self._manifest.overrides:
                    self.refusals[edit.origin] = Problem(location, f"--var {name} sets this value")
                elif len(edits_by_use) < use_counts[name] and self._has_environments:
                    self.refusals[edit.origin] = Problem(location, _NEEDS_VARIABLE)
                elif len(edits_by_use) < use_counts[name]:
                    yield ValueEdit(Operation.SET, path, value, edit.origin)
                elif get_value_at(root, definition_path) is ABSENT:
                    [addition] = diff_member(root, definition_path, value)
                    yield addition._replace(origin=edit.origin)
                else:
                    yield edit._replace(path=(*definition_path, *subpath))


def _is_reference(text: str, evaluator_name: str) -> bool:
    """Return whether `text` names the evaluator, ignoring outer spaces and the Unicode form."""
    return normalize_name(text.strip()) == normalize_name(evaluator_name)


def _find_key(mapping: Json, evaluator_name: str) -> str | None:
    """Return the key of `mapping` that refers to `evaluator_name`, if it is a mapping with one."""
    keys = mapping if type(mapping) is dict else ()
    return next((key for key in keys if _is_reference(key, evaluator_name)), None)


def _resolve_path(entry: Json, path: KeyPath) -> KeyPath:
    """Return `path` with its criteria key as it is written in `entry`."""
    if path[0] != _CRITERIA or not path[1:]:
        return path
    return _CRITERIA, _find_key(entry.get(_CRITERIA), str(path[1])) or path[1]


def _walk_variables(value: Json) -> Iterator[str]:
    if type(value) is VariableReference:
        yield value.name
    elif type(value) in (dict, list):
        for _, member in iter_members(value):
            yield from _walk_variables(member)


def _subtract_defaults(entry: JsonObject, defaults: JsonObject, depth: int = 0) -> JsonObject:
    """Return the new evaluation `entry` without the values that `defaults` give it."""
    remainder = {}
    for key, value in entry.items():
        default = defaults.get(key, ABSENT)
        if not depth and key in MERGED_DEFAULT_FIELDS and type(default) is dict and value:
            value, default = _subtract_defaults(value, default, depth + 1), {}
        if not is_json_equal(value, default):
            remainder[key] = value
    return remainder
