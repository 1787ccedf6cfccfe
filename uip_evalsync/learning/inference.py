"""Infers one template from the samples of a request part."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from uip_evalsync.backends.http.profile import BODY_PLACEHOLDERS, ID_PLACEHOLDERS, URL_PLACEHOLDERS
from uip_evalsync.backends.http.templates import AS, EACH, SPREAD
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.learning.privacy import find_privacy_violation, is_identifying, is_public
from uip_evalsync.model.objects import parse_time
from uip_evalsync.model.plans import ABSENT
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.values import Json, JsonObject, KeyPath, fold_key, is_json_equal

GUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SEGMENT_BEFORE_NAME = re.compile("(tenant|org|organi[sz]ation)s?", re.IGNORECASE)
_TENANT_ID_KEY = re.compile("tenants?(id|key|guid)?s?$")


class InexpressibleError(EvalsyncError):
    """No API profile can make the http backend send what `uip` sends."""


class Sample(NamedTuple):
    """A part of one probe's request, with that probe's markers."""

    value: Json
    markers: JsonObject


type Samples = Sequence[Sample]


class TemplateInferrer(NamedTuple):
    """In each method, `key_path` starts with the request part: `path`, `query` or `body`."""

    tenant_markers: JsonObject
    """The markers that apply to every sample."""
    private_names: list[str]
    """No constant may contain one of these."""
    generated_guids: set[str]
    """The GUIDs that `uip` generated for the route."""

    def infer_template(self, samples: Samples, key_path: KeyPath) -> Json:
        """Return the template that reproduces all `samples`, or raise InexpressibleError."""
        if name := self._find_marker(samples, key_path):
            return f"{{{name}}}"
        if key_path[0] != "body" or not _is_row_field(samples, key := str(key_path[-1])):
            return self._infer_unmarked_template(samples, key_path)
        # A service-defined field. If it never changes, it may be a stored constant.
        if _is_constant(samples):
            with suppress(InexpressibleError):
                return self._infer_unmarked_template(samples, key_path)
        return f"{{{key}}}"

    def infer_path(self, samples: Samples) -> str:
        """Return the path template for `samples`, which are segment lists of equal length."""
        segments = [""]
        for index in range(len(samples[0].value)):
            key = segments[-1] if _SEGMENT_BEFORE_NAME.fullmatch(segments[-1]) else ""
            segments.append(self.infer_template(_select_key(samples, index), ("path", key)))
        if any("/" in segment for segment in segments):
            raise _build_error(("path",), "contains a slash")
        return "/".join(segments[1:])

    def _find_marker(self, samples: Samples, key_path: KeyPath) -> str | None:
        """Return the marker that all `samples` equal. One named like the key takes precedence."""
        eligible_names = BODY_PLACEHOLDERS if key_path[0] == "body" else URL_PLACEHOLDERS
        if key_path[-1] in eligible_names and _is_row_field(samples, key := str(key_path[-1])):
            return key
        if _is_constant(samples):  # it may equal a marker by coincidence, unless that is an id
            if not isinstance(samples[0].value, str):
                return None
            is_name = is_identifying(samples[0].value, _get_label(key_path))
            eligible_names = ID_PLACEHOLDERS | ({"organization", "tenant"} if is_name else set())
        for name in samples[0].markers | self.tenant_markers:
            if name in eligible_names and all(
                is_json_equal(value, self.tenant_markers.get(name) or markers.get(name, ABSENT))
                for value, markers in samples
            ):
                return name
        return None

    def _infer_unmarked_template(self, samples: Samples, key_path: KeyPath) -> Json:
        """Return the template for `samples` that follow no marker as a whole."""
        values = [sample.value for sample in samples]
        value_types = set(map(type, values))
        if value_types == {str}:
            return self._infer_string(samples, key_path)
        if value_types == {dict}:
            if any(value.keys() != values[0].keys() for value in values):
                raise _build_error(key_path, "has keys that differ between requests")
            for key in values[0]:
                if key in (SPREAD, EACH, AS) or not is_public(key, self.private_names):
                    raise _build_error(key_path, "has a key that may be an id or user data")
            return {key: self._infer_child(samples, key_path, key) for key in values[0]}
        if value_types == {list}:
            for source in ("evaluations", "evaluators"):
                if item_samples := _match_list_items(samples, source):
                    return {EACH: source, AS: self.infer_template(item_samples, (*key_path, 0))}
            if len(set(map(len, values))) == 1:
                return [self._infer_child(samples, key_path, key) for key in range(len(values[0]))]
        if not _is_constant(samples):
            raise _build_error(key_path, "follows no marker")
        if value_types <= {int, float}:
            self._check_constant(str(values[0]), key_path)
        return values[0]

    def _infer_child(self, samples: Samples, key_path: KeyPath, key: str | int) -> Json:
        return self.infer_template(_select_key(samples, key), (*key_path, key))

    def _infer_string(self, samples: Samples, key_path: KeyPath) -> str:
        """Return the template for text `samples` that may embed GUIDs, as in `Evaluators(ID)`."""
        if all(_is_current_time(sample.value) for sample in samples):
            return "{now}"
        literals = GUID.split(samples[0].value)
        if any(GUID.split(sample.value) != literals for sample in samples):
            raise _build_error(key_path, "follows no marker")
        self._check_constant(" ".join(literals), key_path)
        guid_lists = [Sample(GUID.findall(value.lower()), markers) for value, markers in samples]
        return literals[0] + "".join(
            self._infer_guid(_select_key(guid_lists, index), key_path) + literal
            for index, literal in enumerate(literals[1:])
        )

    def _infer_guid(self, samples: Samples, key_path: KeyPath) -> str:
        """Return the template for the GUID `samples`, or raise InexpressibleError."""
        guids = {sample.value for sample in samples}
        if name := self._find_marker(samples, key_path):
            return f"{{{name}}}"
        if guids == {str(UUID(int=0))}:
            return str(guids.pop())
        if len(guids & self.generated_guids) == len(samples):
            return "{newGuid}"
        if len(guids) == 1 and _TENANT_ID_KEY.search(fold_key(_get_label(key_path))):
            return "{tenantId}"
        hint = "if the tenant's, set UIPATH_TENANT_ID"
        raise _build_error(key_path, f"contains an id that evalsync cannot supply ({hint})")

    def _check_constant(self, text: str, key_path: KeyPath) -> None:
        if reason := find_privacy_violation(text.strip(), self.private_names, _get_label(key_path)):
            raise _build_error(key_path, reason)


def _build_error(key_path: KeyPath, reason: str) -> InexpressibleError:
    """Return an error with `key_path` and `reason`. It quotes no value, which may be private."""
    request_part, *keys = key_path
    if request_part == "path":
        return InexpressibleError(f"a segment of its path {reason}")
    location = f"{truncate_text('.'.join(map(str, keys)), 100)} in " if keys else ""
    return InexpressibleError(f"{location}its {request_part} {reason}")


def _get_label(key_path: KeyPath) -> str:
    """Return the last key of `key_path`, after its parent's if it is `name`, `path` or `id`."""
    keys = [key for key in key_path[1:] if isinstance(key, str)]
    return "_".join(keys[-2:] if keys[-1:] in (["name"], ["path"], ["id"]) else keys[-1:])


def _is_row_field(samples: Samples, key: str) -> bool:
    """Return whether each of `samples` contains the value of its marker `key`."""
    return key.isidentifier() and all(
        _is_superset(value, markers.get(key, ABSENT)) for value, markers in samples
    )


def _is_constant(samples: Samples) -> bool:
    return all(is_json_equal(sample.value, samples[0].value) for sample in samples)


def _is_superset(value: Json, marker: Json) -> bool:
    """Return whether `value` is `marker`, apart from defaults that `uip` added to its objects."""
    if isinstance(value, dict) and isinstance(marker, dict) and marker:
        return all(key in value and _is_superset(value[key], marker[key]) for key in marker)
    if isinstance(value, list) and isinstance(marker, list):
        return len(value) == len(marker) and all(map(_is_superset, value, marker, strict=True))
    return is_json_equal(value, marker)


def _select_key(samples: Samples, key: str | int) -> Samples:
    return [Sample(value[key], markers) for value, markers in samples]


def _match_list_items(samples: Samples, source: str) -> Samples:
    """Pair each item of `samples` with its row in the marker `source`, or return []."""
    item_samples = []
    for items, markers in samples:
        rows = markers.get(source, ())
        for item in items:
            text, keys = json.dumps(item), ("id", "externalId", "name")
            matches = [row for row in rows if any(row[key] in text for key in keys)]
            if len(matches) != 1 or len(items) != len(rows):
                return []
            item_samples.append(Sample(item, matches[0]))
    return item_samples


def _is_current_time(text: str) -> bool:
    timestamp = parse_time(text)
    return (
        timestamp is not None
        and "T" in text
        and abs(timestamp - datetime.now(UTC)) < timedelta(days=1)
    )
