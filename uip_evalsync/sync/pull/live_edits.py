"""Extracts the edits on the service from a plan, one for each field, and checks their values."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from uip_evalsync.errors import Location, Problem
from uip_evalsync.kinds import KIND_ORDER, REFERENCE_FIELD, Kind
from uip_evalsync.manifest.write.writer import find_invalid_fields
from uip_evalsync.model.objects import Desired, Manifest, Suite
from uip_evalsync.model.plans import ABSENT, Action, Change, split_fields
from uip_evalsync.sync.live.references import repair_references
from uip_evalsync.sync.plan.selection import Selection
from uip_evalsync.sync.pull.edit_discovery import (
    RenameProbe,
    get_set_name,
    list_undeclared_objects,
    pair_renames,
)
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.redaction import find_secrets, format_secret_path, redact_credentials
from uip_evalsync.values import Json, JsonObject, KeyPath, is_json_equal

type Address = tuple[Kind, str, str]
"""A kind, the set's name for an evaluation or else "", and a name."""
NAME = ("name",)
_CONFIG = "evaluatorConfig"
_DEFAULT_STRATEGY = ("simulationStrategy", 0)


@dataclass(frozen=True, eq=False, slots=True)
class LiveEdit:
    """The value on the service of one field or, if `path` is empty, of a whole object."""

    manifest: Manifest
    change: Change
    """Identifies the object, by the manifest's names."""
    path: KeyPath
    value: Json
    """ABSENT removes the key or the object."""
    location: Location
    is_conflict: bool
    """A commit that is not applied yet changed it too."""

    @property
    def is_removal(self) -> bool:
        return self.value is ABSENT and not self.path

    def describe_refusal(self, reason: str) -> str:
        subject = f"{'.'.join(map(str, self.path))} of {self.change}" if self.path else self.change
        return f"{subject} was not written: {reason}"


class Drift:
    """Classifies the differences in the plan of `probe` by what `pull --update` does with them.

    An object that the service lacks is removed if `prune_selection` selects it.
    """

    def __init__(
        self, probe: RenameProbe, prune_selection: Selection | None, allow_secrets: bool
    ) -> None:
        self.manifest, plan, suite = probe.manifest, probe.plan, probe.manifest.suite
        self.live_edits: list[LiveEdit] = []
        self.problems: list[Problem] = []
        self.missing_objects: list[Change] = []
        """The objects that the service lacks, and that `--prune` would remove."""
        self.pending_changes: list[Change] = []
        """The differences that come from unapplied commits."""
        self._allow_secrets = allow_secrets
        self._sets_by_name = {eval_set.name: eval_set for eval_set in suite.eval_sets or ()}
        self._used_keys = {_get_name_key(*address) for address in index_objects(suite)}
        declared_names = {evaluator.name for evaluator in suite.evaluators or ()}
        self._absent_evaluator_names = declared_names - plan.evaluators.keys()
        self._evaluator_names = set(plan.evaluators) if suite.evaluators is None else declared_names

        renamed_keys = set()
        for create, undeclared_change in pair_renames(plan, Kind.EVALUATION):
            if not self._reserve_name(undeclared_change, undeclared_change.name):
                renamed_keys |= {create.key, undeclared_change.key}
                self._add_edit(create, NAME, undeclared_change.name, is_conflict=False)
        for create in plan.creates:
            if create.key in renamed_keys or (create.parent and not create.parent.id):
                continue
            if plan.has_record and not create.edits:
                self.pending_changes.append(create)
            elif prune_selection and (create.parent or prune_selection.is_selected(create.desired)):
                self._add_edit(create, (), ABSENT, any(edit.is_conflict for edit in create.edits))
            else:
                self.missing_objects.append(create)
        undeclared_changes = [*probe.undeclared_sets.values(), *list_undeclared_objects(plan)]
        undeclared_changes.sort(key=lambda change: KIND_ORDER[change.kind])
        for undeclared_change in undeclared_changes:
            if undeclared_change.key not in renamed_keys:
                self._read_undeclared_object(
                    undeclared_change, probe.undeclared_sets.get(get_set_name(undeclared_change))
                )
        for change in plan.changes:
            if change.action is Action.UPDATE and change.desired:
                is_renamed = bool(probe.renames.get((change.kind, change.name)))
                self._read_update(change, change.desired, is_renamed)

    def _read_undeclared_object(self, change: Change, undeclared_set: Change | None) -> None:
        """Add the undeclared object of `change`, whose set may be `undeclared_set`."""
        if not (change.edits or (undeclared_set and undeclared_set.edits)):
            self.pending_changes.append(change)
            return
        fields = _read_live_fields(change, change.name)
        references = fields.get(REFERENCE_FIELD.get(change.kind, "")) or ()
        is_orphan = (
            undeclared_set and _get_name_key(*get_address(undeclared_set)) not in self._used_keys
        )
        reason = "its set is not in the manifest" if is_orphan else ""
        reason = reason or self._check_values(change, fields, references)
        reason = reason or self._check_text(change, fields, ())
        reason = reason or self._reserve_name(change, change.name)
        # An edit of single fields means that a commit removed the object.
        self._add_edit(change, (), fields, any(edit.path for edit in change.edits), reason)
        if change.kind is Kind.EVALUATOR and not reason:
            self._evaluator_names.add(change.name)

    def _read_update(self, change: Change, desired_object: Desired, is_renamed: bool) -> None:
        """Add each edited field of `change`, which updates a live object to `desired_object`."""
        fields = _read_live_fields(change, desired_object.fields.get(_CONFIG, {}).get("name"))
        if simulations := desired_object.fields.get("simulations"):
            fields["simulations"] = _omit_defaults(fields["simulations"], simulations)
        live_values = split_fields(change.kind, {name: fields[name] for name in change.updates})
        declared_values = split_fields(
            change.kind, {name: desired_object.fields[name] for name in change.updates}
        )
        is_conflict_by_path = {edit.path: edit.is_conflict for edit in change.edits}
        is_conflict_by_path |= {NAME: False} if is_renamed else {}
        is_pending = False
        for path in declared_values | live_values:
            value, field_name = live_values.get(path, ABSENT), str(path[0])
            if is_json_equal(value, declared_values.get(path, ABSENT)):
                continue
            references = path[1:] if field_name == REFERENCE_FIELD.get(change.kind) else ()
            # Nothing on the service can refer to an evaluator that it lacks.
            has_absent_evaluator = not self._absent_evaluator_names.isdisjoint(references)
            if path not in is_conflict_by_path or has_absent_evaluator:
                is_pending = True
                continue
            field_values = {field_name: fields[field_name]}
            reason = self._check_values(change, field_values, () if value is ABSENT else references)
            for subpath, live_value, _ in change.differences:
                if subpath[: len(path)] == path[: len(subpath)] and live_value is not ABSENT:
                    reason = reason or self._check_text(change, live_value, subpath)
            if path == NAME:
                reason = reason or self._reserve_name(change, value)
            self._add_edit(change, path, value, is_conflict_by_path[path], reason)
        if is_pending:
            self.pending_changes.append(change)

    def _add_edit(
        self, change: Change, path: KeyPath, value: Json, is_conflict: bool, reason: str = ""
    ) -> None:
        """Add an edit to `live_edits` or, if there is a `reason` not to write it, to `problems`."""
        desired_object = change.desired or self._sets_by_name.get(get_set_name(change))
        location = self.manifest.get_location(desired_object, path)
        edit = LiveEdit(self.manifest, change, path, value, location, is_conflict)
        if reason:
            self.problems.append(Problem(location, edit.describe_refusal(reason)))
        else:
            self.live_edits.append(edit)

    def _reserve_name(self, change: Change, name: str) -> str:
        """Reserve `name` for the object of `change`. Return why that is not possible, or ""."""
        key = _get_name_key(change.kind, get_set_name(change), name)
        is_available = change.kind is Kind.SCHEDULE or (name.strip() and key not in self._used_keys)
        self._used_keys.add(key)
        if is_available:
            return ""
        return "its name is empty or taken: rename or delete it on the service"

    def _check_values(self, change: Change, fields: JsonObject, references: Iterable[Json]) -> str:
        """Return why the manifest cannot declare `fields` with `references`, or ""."""
        assert change.live is not None
        declared_fields = change.desired.fields if change.desired else {}
        if names := find_invalid_fields(change.live._replace(fields=declared_fields | fields)):
            return f"no manifest can declare its {', '.join(names)}"
        if unknown_names := [name for name in references if name not in self._evaluator_names]:
            return f"it needs the evaluator {unknown_names[0]!r}, which is not in the manifest"
        return ""

    def _check_text(self, change: Change, value: Json, path: KeyPath) -> str:
        """Return why the live `value` at `path` must not be written to a file, or ""."""
        try:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False)
            text.encode()
        except ValueError:
            return "it holds a number or a character that no file can"
        if redact_credentials(text) != text:
            return "it holds what looks like a secret: this run's own credential"
        if self._allow_secrets or not (secrets := find_secrets(value, path, change.before)):
            return ""
        keys = ", ".join(dict.fromkeys(format_secret_path(key_path) for key_path, _ in secrets))
        return f"it holds what looks like a secret ({keys}), which only --allow-secrets writes"


def get_address(change: Change) -> Address:
    return change.kind, get_set_name(change), change.name


def index_objects(suite: Suite[Desired]) -> dict[Address, Desired]:
    """Return the evaluators, eval sets and evaluations of `suite` by address."""
    objects = {
        (desired_object.kind, "", desired_object.name): desired_object
        for desired_object in suite.top_level
    }
    for eval_set in suite.eval_sets or ():
        for case in eval_set.evaluations or ():
            objects[case.kind, eval_set.name, case.name] = case
    return objects


def _get_name_key(kind: Kind, set_name: str, name: str) -> Address:
    return kind, set_name, normalize_name(name)


def _read_live_fields(change: Change, config_name: Json) -> JsonObject:
    """Return the live fields of `change` as apply repairs them: references, and `config_name`."""
    fields = dict(repair_references(change.kind, change.before or {}, str))
    if "name" in fields and change.live:
        fields["name"] = change.live.name
    if _CONFIG in fields and type(config := fields[_CONFIG] or {}) is dict:
        fields[_CONFIG] = {"name": config_name} | config
    return fields


def _omit_defaults(live_simulations: Json, declared_simulations: Json) -> Json:
    """Return `live_simulations` without the server defaults that `declared_simulations` omit."""
    if type(live_simulations) is not list:
        return live_simulations
    declarations_by_id = {
        simulation["componentId"]: simulation for simulation in declared_simulations or ()
    }
    simulations = []
    for simulation in live_simulations:
        is_mapping = type(simulation) is dict
        component_id = str(simulation.get("componentId")) if is_mapping else None
        if is_mapping and (declaration := declarations_by_id.get(component_id)):
            simulation = {
                key: _omit_defaults(value, declaration.get(key))
                if key == "childSimulations"
                else value
                for key, value in simulation.items()
                if key in declaration
                or not (key == "outputSchema" or (key, value) == _DEFAULT_STRATEGY)
            }
        simulations.append(simulation)
    return simulations
