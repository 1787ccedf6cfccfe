"""Converts a live suite to one that a manifest can hold: unique names and valid references."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from uip_evalsync.kinds import KINDS, REFERENCE_FIELD, FieldType, Kind, describe_object
from uip_evalsync.manifest.write.writer import find_invalid_fields
from uip_evalsync.model.objects import (
    BrokenReference,
    Desired,
    Live,
    Suite,
    get_referenced_evaluator,
)
from uip_evalsync.model.plans import Action, Change
from uip_evalsync.pairing import get_name_key
from uip_evalsync.text.names import UniqueNames
from uip_evalsync.text.wording import format_count
from uip_evalsync.values import Json


class SuiteConverter:
    """For a backup, `changes` are the pending ones: the result reverts their renames."""

    def __init__(self, changes: Sequence[Change] = ()) -> None:
        self.warnings: list[str] = []
        self.data_loss_warnings: list[str] = []
        """The subset of `warnings` about values that the manifest cannot hold."""
        self._names_by_label: dict[str, str] = {}
        """The name that replaces each label in references."""
        self._incomplete_counts: Counter[tuple[Kind, str, str]] = Counter()
        self._new_names = {change.id: change.name for change in changes if change.after}
        self._deleted_ids = {change.id for change in changes if change.action is Action.DELETE}
        self._is_backup = bool(changes)
        self._reserved_names = frozenset(change.name for change in changes)

    @property
    def incomplete_fields(self) -> list[str]:
        """Descriptions of the fields that the backend could not read exactly."""
        return [
            f"{field} of {format_count(object_count, KINDS[kind].noun)} {reason}"
            for (kind, field, reason), object_count in sorted(self._incomplete_counts.items())
        ]

    def convert_suite(self, live_suite: Suite[Live]) -> Suite[Desired]:
        """Return `live_suite` in manifest form, and add what it cannot declare to `warnings`."""
        evaluators = self._pair_with_conversions(live_suite.evaluators or ())
        self.set_evaluator_names(
            {
                live_object.handle.label: desired_object.name
                for live_object, desired_object in evaluators
            }
        )
        set_pairs = self._pair_with_conversions(live_suite.eval_sets or ())
        eval_sets = tuple(self._convert_children(*pair) for pair in set_pairs)
        return Suite(tuple(desired_object for _, desired_object in evaluators), eval_sets)

    def set_evaluator_names(self, names: Mapping[str, str]) -> None:
        """Map evaluator labels to `names`. References to other labels are dropped."""
        self._names_by_label = dict(names)

    def convert_objects(
        self,
        live_objects: Sequence[Live],
        set_name: str | None = None,
        used_names: Iterable[str] = (),
    ) -> tuple[Desired, ...]:
        """Return the valid `live_objects` in manifest form, with names not in `used_names`."""
        return tuple(
            [
                desired_object
                for _, desired_object in self._pair_with_conversions(
                    live_objects, set_name, used_names
                )
            ]
        )

    def _pair_with_conversions(
        self,
        live_objects: Sequence[Live],
        set_name: str | None = None,
        used_names: Iterable[str] = (),
    ) -> list[tuple[Live, Desired]]:
        """Pair each valid one of `live_objects` with its conversion, avoiding `used_names`."""
        names = UniqueNames(
            (live_object.name for live_object in live_objects),
            used_names,
            reserved_names=self._reserved_names,
        )
        filtered_objects = [
            self._drop_invalid_fields(live_object, set_name) for live_object in live_objects
        ]
        valid_objects = [live_object for live_object in filtered_objects if live_object]
        unique_names = {
            live_object.id: names.claim_name(live_object.name)
            for live_object in sorted(valid_objects, key=self._get_name_priority)
        }
        name_counts = Counter(map(get_name_key, live_objects))
        pairs = []
        for live_object in valid_objects:
            desired_object = self._convert_object(
                live_object, unique_names[live_object.id], set_name
            )
            # An apply may stop before or after a rename, so a name may match the wrong object.
            if self._is_backup and live_object.kind is not Kind.SCHEDULE:
                is_duplicate = name_counts[get_name_key(live_object)] > 1
                if is_duplicate or self._is_renamed(live_object):
                    desired_object = desired_object._replace(live_id=live_object.id)
            pairs.append((live_object, desired_object))
        return pairs

    def _is_renamed(self, live_object: Live) -> bool:
        return self._new_names.get(live_object.id, live_object.name) != live_object.name

    def _get_name_priority(self, live_object: Live) -> tuple[bool, bool]:
        """Return a sort key that ranks `live_object` before duplicates if it keeps its name."""
        return live_object.id in self._deleted_ids, self._is_renamed(live_object)

    def _convert_children(self, live_object: Live, eval_set: Desired) -> Desired:
        """Return `eval_set` with the evaluations and schedules of `live_object`."""
        if live_object.evaluations is not None:
            evaluations = self.convert_objects(live_object.evaluations, eval_set.name)
            # Pruning must not delete the objects that were omitted.
            prune = None if len(evaluations) == len(live_object.evaluations) else False
            eval_set = eval_set._replace(evaluations=evaluations, prune=prune)
        if live_object.schedules is not None:
            schedules = self.convert_objects(live_object.schedules, eval_set.name)
            if len(schedules) == len(live_object.schedules):
                eval_set = eval_set._replace(schedules=schedules)
        return eval_set

    def _drop_invalid_fields(self, live_object: Live, set_name: str | None) -> Live | None:
        """Return `live_object` without invalid optional fields, or None to omit it."""
        if not (invalid_names := find_invalid_fields(live_object)):
            return live_object
        spec = KINDS[live_object.kind]
        valid_object: Live | None = live_object
        consequence = "correct that before applying the manifest"
        if all(field.is_kept_if_omitted for field in spec.fields if field.name in invalid_names):
            fields = {
                name: live_object.fields[name]
                for name in live_object.fields
                if name not in invalid_names
            }
            valid_object, consequence = live_object._replace(fields=fields), "that is left out"
        elif live_object.kind in (Kind.EVALUATION, Kind.SCHEDULE):
            valid_object, consequence = None, f"the {spec.noun} is left out"
        subject = describe_object(live_object.kind, live_object.name, set_name)
        warning = f"no manifest can state {', '.join(invalid_names)} of {subject}: {consequence}"
        self.data_loss_warnings.append(warning)
        self.warnings.append(warning)
        return valid_object

    def _convert_object(self, live_object: Live, name: str, set_name: str | None) -> Desired:
        """Return `live_object` in manifest form as `name`, and record its incomplete fields."""
        for unreadable_field in live_object.handle.unreadable_fields:
            self._incomplete_counts[live_object.kind, unreadable_field, "could not be read"] += 1
        for inexact_field in live_object.handle.inexact_fields:
            self._incomplete_counts[live_object.kind, inexact_field, "may have re-cased keys"] += 1
        if live_object.kind is Kind.SCHEDULE:
            return Desired(live_object.kind, name, live_object.fields)
        subject = describe_object(live_object.kind, live_object.name, set_name)
        if name != live_object.name:
            self.warnings.append(f"{subject} has a repeated or empty name: it becomes {name!r}")
        fields = {**live_object.fields, "name": name}
        for field in KINDS[live_object.kind].fields:
            value = fields.get(field.name)
            if field.type is FieldType.CONFIG and type(value) is dict and "name" not in value:
                self.warnings.append(f"{subject} has no name in its {field.name}: apply adds one")
        key = REFERENCE_FIELD.get(live_object.kind, "")
        if fields.get(key):
            fields[key] = self._convert_references(fields[key], subject)
        live_name = self._new_names.get(live_object.id, live_object.name)
        renamed_from = None if live_name == name else live_name
        return Desired(live_object.kind, name, fields, renamed_from=renamed_from)

    def _convert_references(self, references: Json, subject: str) -> Json:
        """Return `references` by evaluator name, and warn of the broken ones of `subject`."""
        converted_references: dict[str, Json] = {}
        for label in references:
            name = self._names_by_label.get(get_referenced_evaluator(label) or "")
            if name is None or isinstance(label, BrokenReference):
                consequence = "that is dropped" if name is None else "apply repairs that"
                self.warnings.append(f"{subject} refers to {label}: {consequence}")
            if name is not None:
                converted_references.setdefault(
                    name, references[label] if type(references) is dict else None
                )
        if type(references) is dict:
            return converted_references or None
        return sorted(converted_references)
