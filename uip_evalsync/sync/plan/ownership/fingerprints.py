"""Hashes field values, so that the apply record can recognize a value without storing it."""

import hashlib
import json
from collections.abc import Container, Mapping
from functools import cache

from uip_evalsync.kinds import REFERENCE_FIELD, FieldType, Kind, list_fields_of_type
from uip_evalsync.model.objects import Live
from uip_evalsync.model.plans import ABSENT, SPLIT_FIELDS, ProcessPlan, split_fields
from uip_evalsync.sync.live.references import build_label_renames, relabel_fields, repair_references
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, KeyPath, fold_key, fold_keys

type Fingerprints = dict[str, str]
"""By `Fingerprinter.get_key`. A split field's own name has the fingerprint of its unlisted keys."""

ABSENT_FINGERPRINT = ""
UNMANAGED_FINGERPRINT = "?"
"""Matches any value: the applied manifest left the field to the service."""
_FOLDED_PREFIX = "~"
_EMPTY_FINGERPRINTS = {dict: "{}", list: "[]", str: "''", type(None): "null"}
_PAYLOAD_FIELDS = list_fields_of_type(FieldType.PAYLOAD, FieldType.CONFIG, FieldType.SIMULATIONS)
_encode_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def hash_value(value: Json) -> str:
    """Return a 64-bit hash of `value` that is equal for values that are equal as JSON."""
    if not value and type(value) in _EMPTY_FINGERPRINTS:  # most fields are empty
        return _EMPTY_FINGERPRINTS[type(value)]
    text = _encode_json(value)
    if type(value) is not str and (".0" in text or "e+" in text):
        text = _encode_json(json.loads(text, parse_float=_parse_number))
    return hash_text(text)


def hash_text(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def hash_name(name: str) -> str:
    """Return the fingerprint of `name` in NFC. An empty `name` has an empty fingerprint."""
    return name and hash_value(normalize_name(name))


def hash_field(path: KeyPath, value: Json, inexact_fields: Container[str] = ()) -> str:
    """Return the fingerprint of `value`, with folded keys if its field is in `inexact_fields`."""
    if value is ABSENT:
        return ABSENT_FINGERPRINT
    if path[0] in inexact_fields:
        return _FOLDED_PREFIX + hash_value(fold_keys(value))
    return hash_name(value) if path == ("name",) else hash_value(value)


def _strip_server_defaults(simulations: Json) -> Json:
    """Return `simulations` without `outputSchema` and the default `simulationStrategy`."""
    if type(simulations) is list:
        return list(map(_strip_server_defaults, simulations))
    if type(simulations) is not dict:
        return simulations
    return {
        key: _strip_server_defaults(value)
        for key, value in simulations.items()
        if fold_key(key) != "outputschema" and (fold_key(key), value) != ("simulationstrategy", 0)
    }


@cache
def _build_key(field_name: str, child_key: str) -> str:
    is_reference = field_name in REFERENCE_FIELD.values()
    return f"{field_name}/{hash_value(child_key if is_reference else fold_key(child_key))}"


def map_reference_keys(new_ids: Mapping[str, str]) -> dict[str, str]:
    """Return the keys of the references to each evaluator in `new_ids`, with their new keys."""
    return {
        _build_key(field_name, old_id): _build_key(field_name, new_id)
        for old_id, new_id in new_ids.items()
        for field_name in REFERENCE_FIELD.values()
    }


class Fingerprinter:
    """Hashes fields for `plan`. References are keyed by evaluator id, which survives a rename."""

    def __init__(self, plan: ProcessPlan) -> None:
        self._id_keys: dict[str, str] = {}
        names = {evaluator.id: name for name, evaluator in plan.evaluators.items()}
        self._renames = build_label_renames(plan.live.evaluators or (), names)
        for evaluator_id, name in names.items():
            self.add_evaluator(name, evaluator_id)

    def add_evaluator(self, name: str, evaluator_id: str) -> None:
        """Key the references to `name` by `evaluator_id`. Until then they are keyed by name."""
        self._id_keys |= map_reference_keys({name: evaluator_id})

    def get_key(self, path: KeyPath) -> str:
        """Return the key under which the record stores the fingerprint of `path`."""
        key = str(path[0]) if len(path) == 1 else _build_key(*path)
        return self._id_keys.get(key, key)

    def replace_name_keys(self, fingerprints: Fingerprints) -> Fingerprints:
        """Return `fingerprints` keyed by id wherever an evaluator has been created since."""
        return {self._id_keys.get(key, key): value for key, value in fingerprints.items()}

    def get_fingerprint(
        self, fingerprints: Fingerprints, path: KeyPath, inexact_fields: Container[str] = ()
    ) -> str | None:
        """Return the fingerprint of `path` in `fingerprints`, or None if none is comparable."""
        fingerprint = fingerprints.get(self.get_key(path), fingerprints.get(str(path[0])))
        if fingerprint is None or fingerprint in (ABSENT_FINGERPRINT, UNMANAGED_FINGERPRINT):
            return fingerprint
        is_folded = str(fingerprint).startswith(_FOLDED_PREFIX)
        return fingerprint if is_folded == (path[0] in inexact_fields) else None

    def get_live_fields(self, live_object: Live) -> JsonObject:
        """Return the fields of `live_object`, with references repaired and named as in the plan."""
        return repair_references(
            live_object.kind, relabel_fields(live_object.kind, live_object.fields, self._renames)
        )

    def hash_fields(
        self, kind: Kind, fields: Mapping[str, Json], inexact_fields: Container[str] = ()
    ) -> Fingerprints:
        """Return the fingerprints of `fields`, with folded keys in `inexact_fields`."""
        fingerprints = {}
        for name, value in fields.items():
            if name in SPLIT_FIELDS:
                fingerprints[name] = ABSENT_FINGERPRINT
                for path, child_value in split_fields(kind, {name: value}).items():
                    fingerprints[self.get_key(path)] = hash_field(path, child_value, inexact_fields)
            elif name == "name" or name in inexact_fields:
                fingerprints[name] = hash_field((name,), value, inexact_fields)
            else:
                fingerprints[name] = hash_value(value)
        return fingerprints

    def hash_sent_fields(
        self, kind: Kind, fields: Mapping[str, Json], *, is_exact: bool
    ) -> Fingerprints:
        """Hash `fields` without the service's defaults, and unless `is_exact` with folded keys."""
        if fields.get("simulations"):
            fields = {**fields, "simulations": _strip_server_defaults(fields["simulations"])}
        return self.hash_fields(kind, fields, () if is_exact else _PAYLOAD_FIELDS)

    def find_sent_keys(
        self, kind: Kind, fields: Mapping[str, Json], sent_hashes: Fingerprints
    ) -> set[str]:
        """Return the keys at which `fields` match `sent_hashes`, with exact or folded keys."""
        exact_hashes = self.hash_sent_fields(kind, fields, is_exact=True)
        folded_hashes = self.hash_sent_fields(kind, fields, is_exact=False)
        return {
            key
            for key, sent_hash in self.replace_name_keys(sent_hashes).items()
            if sent_hash in (exact_hashes.get(key, ABSENT_FINGERPRINT), folded_hashes.get(key))
        }


def _get_field_name(key: str) -> str:
    return key.partition("/")[0]


def select_fields(fingerprints: Fingerprints, field_names: Container[str]) -> Fingerprints:
    """Return the `fingerprints` that belong to one of `field_names`."""
    return {
        key: value for key, value in fingerprints.items() if _get_field_name(key) in field_names
    }


def copy_fingerprints(target: Fingerprints, source: Fingerprints, keys: set[str]) -> Fingerprints:
    """Return `target` with the `keys` of `source`. Those that `source` lacks are removed."""
    keys = keys | set(map(_get_field_name, keys))
    retained_hashes = {key: value for key, value in target.items() if key not in keys}
    return retained_hashes | {key: value for key, value in source.items() if key in keys}
