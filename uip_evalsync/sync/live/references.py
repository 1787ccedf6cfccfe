"""Converts between the evaluator ids that the service uses and the names that evalsync uses.

A live reference resolves to a label: the evaluator's name, or a BrokenReference.
"""

from collections.abc import Callable, Iterable, Mapping

from uip_evalsync.backends.base import Row
from uip_evalsync.kinds import REFERENCE_FIELD, Kind
from uip_evalsync.model.objects import BrokenReference, Live, get_referenced_evaluator
from uip_evalsync.values import Json, JsonObject


def get_external_id(row: Row) -> str:
    """Return the id that refs to the evaluator `row` use: its externalId, or else its id."""
    return str(row.get("externalId") or row["id"])


def collect_external_ids(rows: Iterable[Row]) -> set[str]:
    """Return the lowercase externalIds of `rows`, except those that equal the row's id."""
    return {get_external_id(row).lower() for row in rows if get_external_id(row) != row["id"]}


def get_evaluator_ids(row: Row) -> set[str]:
    """Return the lowercase id and externalId of the evaluator `row`."""
    return {row["id"].lower(), get_external_id(row).lower()}


def get_referenced_ids(kind: Kind, row: Row) -> set[str]:
    """Return the lowercase evaluator ids that `row`, an object of `kind`, refers to."""
    return {str(reference).lower() for reference in row.get(REFERENCE_FIELD.get(kind, "")) or ()}


def format_duplicate_label(evaluator: Live) -> str:
    """Return the label of an `evaluator` whose name an older one also has."""
    return f"{evaluator.name} (duplicate {evaluator.id})"


def assign_labels(evaluators: Iterable[Live]) -> tuple[Live, ...]:
    """Return `evaluators`, which are sorted oldest first, each with a unique `handle.label`."""
    seen_names: set[str] = set()
    labeled_evaluators = []
    for evaluator in evaluators:
        label = (
            format_duplicate_label(evaluator) if evaluator.name in seen_names else evaluator.name
        )
        seen_names.add(evaluator.name)
        handle = evaluator.handle._replace(label=label)
        labeled_evaluators.append(evaluator._replace(handle=handle))
    return tuple(labeled_evaluators)


class LabelResolver:
    """Resolves live refs and criteria keys to labels."""

    def __init__(self, evaluators: Iterable[Live], criteria_key: str | None) -> None:
        self._labels_by_ref: dict[str, str] = {}
        self._labels_by_key: dict[str, str] = {}
        for evaluator in evaluators:
            label, internal_id = evaluator.handle.label, evaluator.id.lower()
            external_id = get_external_id(evaluator.handle.row).lower()
            self._labels_by_ref |= _map_ids(label, correct_id=external_id, wrong_id=internal_id)
            if criteria_key == "id":
                self._labels_by_key |= _map_ids(label, correct_id=internal_id, wrong_id=external_id)
            elif criteria_key == "externalId":
                self._labels_by_key |= _map_ids(label, correct_id=external_id, wrong_id=internal_id)
            else:
                self._labels_by_key |= {internal_id: label, external_id: label}

    def resolve_refs(self, refs: list[Json]) -> list[str]:
        return sorted({_resolve_reference(self._labels_by_ref, ref) for ref in refs})

    def resolve_criteria(self, criteria: JsonObject) -> JsonObject:
        """Return `criteria` keyed by label. A second key for one evaluator is a BrokenReference."""
        labeled_criteria = {}
        for key, value in criteria.items():
            label = _resolve_reference(self._labels_by_key, key)
            if label in labeled_criteria:
                label = BrokenReference.from_wrong_id(label)
            labeled_criteria[label] = value
        return labeled_criteria


def _map_ids(label: str, correct_id: str, wrong_id: str) -> dict[str, str]:
    """Map `correct_id` to `label`, and `wrong_id`, if it differs, to a BrokenReference."""
    return {wrong_id: BrokenReference.from_wrong_id(label), correct_id: label}


def _resolve_reference(labels: Mapping[str, str], reference: Json) -> str:
    return labels.get(str(reference).lower()) or BrokenReference.from_dangling_id(reference)


def build_label_renames(
    evaluators: Iterable[Live], names_by_id: Mapping[str, str]
) -> dict[str, str]:
    """Return the labels of `evaluators` that differ from `names_by_id`, with their new names."""
    new_names = {evaluator.handle.label: names_by_id.get(evaluator.id) for evaluator in evaluators}
    return {label: name for label, name in new_names.items() if name and name != label}


def get_relabeled_fields(live_object: Live, renames: Mapping[str, str]) -> JsonObject:
    return relabel_fields(live_object.kind, live_object.fields, renames)


def relabel_fields(kind: Kind, fields: JsonObject, renames: Mapping[str, str]) -> JsonObject:
    """Return `fields` with `renames` applied to their evaluator references."""
    key = REFERENCE_FIELD.get(kind, "")
    references = renames and fields.get(key)
    if not references:
        return fields
    if kind is Kind.EVAL_SET:
        return {**fields, key: sorted({_rename_label(label, renames) for label in references})}
    return {
        **fields,
        key: {_rename_label(label, renames): references[label] for label in references},
    }


def repair_references(
    kind: Kind, fields: JsonObject, rename: Callable[[str], str | None] = lambda label: label
) -> JsonObject:
    """Return `fields` with wrong-id references corrected and dangling ones removed.

    `rename` maps each label to its new name, or to None to remove the reference.
    """
    key = REFERENCE_FIELD.get(kind, "")
    if not fields.get(key):
        return fields
    names = {}
    for label in fields[key]:
        old_name = get_referenced_evaluator(label)
        if old_name is not None and (name := rename(old_name)):
            names[label] = name
    if kind is Kind.EVAL_SET:
        return {**fields, key: sorted(set(names.values()))}
    return {**fields, key: {name: fields[key][label] for label, name in names.items()} or None}


def _rename_label(label: str, renames: Mapping[str, str]) -> str:
    if isinstance(label, BrokenReference) and label.evaluator is not None:
        return BrokenReference.from_wrong_id(renames.get(label.evaluator, label.evaluator))
    return renames.get(label, label)


class IdResolver:
    """Resolves evaluator names to the ids that the service expects. `rows` is keyed by name."""

    def __init__(self, rows: Mapping[str, Row], criteria_key: str | None) -> None:
        self.rows = dict(rows)
        self._criteria_key = criteria_key
        self._external_ids = collect_external_ids(rows.values())

    def resolve_refs(self, names: list[str]) -> list[str]:
        return [get_external_id(self.rows[name]) for name in names]

    def resolve_criteria(self, criteria: JsonObject, live_criteria: Json) -> JsonObject:
        """Key `criteria` by the id that the profile specifies, or else like `live_criteria`."""
        has_external_keys = any(key.lower() in self._external_ids for key in live_criteria or ())
        is_keyed_by_id = self._criteria_key == "id" if self._criteria_key else not has_external_keys
        return {
            self.rows[name]["id"] if is_keyed_by_id else get_external_id(self.rows[name]): value
            for name, value in criteria.items()
        }
