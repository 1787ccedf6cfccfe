"""The metadata of parsed values: the location and the source text of each.

Parsers build ordinary dicts and lists, which are sent to the service unchanged. The metadata is
stored here, keyed by the identity of the container.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, NamedTuple

from uip_evalsync.errors import Location, ManifestError, Problem
from uip_evalsync.sources.file_system import UnusableFileError
from uip_evalsync.sources.limits import (
    DEPTH_LIMIT_MESSAGE,
    MAX_DEPTH,
    MAX_VALUES,
    VALUE_LIMIT_MESSAGE,
    SizeCache,
)
from uip_evalsync.sources.scalars import UnusableNumberError, is_id_like_number, parse_plain_scalar
from uip_evalsync.sources.source import Source
from uip_evalsync.values import Json, JsonObject, KeyPath

type Container = Any  # a dict or a list
type Key = str | int

INVALID: Json = sentinel("INVALID")
"""Replaces a value whose problem is already reported, so that validation can continue."""


class AnnotatedValue(NamedTuple):
    """A value with its metadata, until `Tree.unwrap_value` separates the two."""

    value: Json
    literal: str | None = None
    """The source text of a number, a boolean or a null, if JSON would write it differently."""
    origin: Location | None = None
    """The location at which to edit the value, if that is not next to its key."""
    variable: str = ""
    """The name of the `!var` that the value replaces."""
    anchor: tuple[Source, int] | None = None
    """For an anchored scalar and its aliases: the source and offset of the anchor."""
    truncation: Location | None = None
    """The location of a `#` that starts a YAML comment, but may be part of the value."""


class VariableReference(NamedTuple):
    """An unresolved `!var` reference."""

    name: str
    location: Location


class LimitExceededError(ManifestError):
    """Aborts the parsing of the whole manifest, not only of the current file."""


class Tree:
    """The metadata of one manifest. Its private dicts are keyed by the `id` of a container."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.variables: list[VariableReference] = []
        self.parsed_count = 0
        """The number of values that are written in the files read so far."""
        self.has_links = False
        """Whether any scalar has an anchor or a separate file."""
        self.has_truncations = False
        self.has_id_like_numbers = False
        self.size_cache = SizeCache()
        self._reused_count = 0
        self._records: dict[int, tuple[Container, Source, int, list[int]]] = {}
        """Each container with its source, its start offset, and the offset of each member."""
        self._key_offsets: dict[int, dict[str, int]] = {}
        self._annotations: dict[tuple[int, Key], AnnotatedValue] = {}
        self._bases: dict[int, list[tuple[int, Container]]] = {}
        """The merged mappings, or the spliced lists, each with the index of its first member."""
        self._originals: dict[int, Container] = {}
        """For a copy with substituted variables: the container that was parsed."""
        self._retained_containers: dict[int, Container] = {}
        """Prevents the reuse of the id of a container that a syntax error left incomplete."""

    def record_container(
        self, container: Container, source: Source, start: int, offsets: list[int]
    ) -> None:
        """Record a complete `container`, with the `offsets` of its keys or items in `source`."""
        self._records[id(container)] = container, source, start, offsets
        self.parsed_count += len(offsets)
        if self.parsed_count > source.max_values:
            raise build_value_limit_error(source, start)

    def parse_scalar(self, text: str, source: Source, offset: int) -> Json:
        """Return the value of the unquoted `text`, annotated if its source text would be lost."""
        try:
            value = parse_plain_scalar(text, refuse_rounding=source.is_strict)
        except UnusableNumberError as error:
            hint = "quote it to send it as text, or write a number that fits a 64-bit float"
            return self.report_problem(source.get_location(offset), str(error), hint)
        if type(value) is str or text == "null" or text == repr(value).lower():
            return value
        return AnnotatedValue(value, literal=text)

    def unwrap_value(self, container: Container, key: Key, value: Json) -> Json:
        """Store the metadata of `value`, and return the bare value for `container[key]`."""
        if type(value) is not AnnotatedValue:
            return value
        self._retained_containers[id(container)] = container
        self._annotations[id(container), key] = value
        self.has_links |= bool(value.anchor or value.origin)
        self.has_id_like_numbers |= type(value.value) is float and is_id_like_number(value.literal)
        return value.value

    def extend_container(self, container: Container, base: Container) -> None:
        """Splice the list `base` into `container`, or merge in the keys that `container` lacks."""
        self._retained_containers[id(container)] = container
        self._bases.setdefault(id(container), []).append((len(container), base))
        if type(container) is list:
            container += base
        else:
            container |= {key: value for key, value in base.items() if key not in container}

    def count_reuse(self, value: Json, depth: int, source: Source, offset: int) -> None:
        """Count one more use of `value`, at nesting level `depth`, against the limits."""
        size, height = self.size_cache.measure_value(strip_annotation(value))
        self._reused_count += size
        if self.parsed_count + self._reused_count > MAX_VALUES:
            raise LimitExceededError(Problem(source.get_location(offset), VALUE_LIMIT_MESSAGE))
        if depth + height > MAX_DEPTH:
            raise build_depth_limit_error(source, offset)

    @contextmanager
    def collect_problems(self, source: Source, offset: int = 0) -> Iterator[None]:
        """Record and suppress the errors of a file that is named at `offset` in `source`."""
        try:
            yield
        except UnusableFileError as error:
            self.report_problem(source.get_location(offset), error.message, error.hint)
        except LimitExceededError:
            raise
        except ManifestError as error:
            self.problems += error.problems

    def report_problem(self, location: Location, message: str, hint: str = "") -> Json:
        """Add a problem at `location`, and return the placeholder for the invalid value."""
        self.problems.append(Problem(location, message, hint))
        return INVALID

    def report_duplicate_key(
        self, key: str, source: Source, offset: int, first_offset: int
    ) -> None:
        """Report that `key` is at `first_offset` in `source`, and again at `offset`."""
        message = f"the key {key!r} is repeated (first at {source.get_location(first_offset)})"
        self.report_problem(source.get_location(offset), message, "keep one of them")

    def substitute_variables(
        self, root: JsonObject, values: Mapping[str, AnnotatedValue]
    ) -> JsonObject:
        """Return `root` with `values` for its variables. Only containers that change are copied."""
        results: dict[int, Container] = {}

        def substitute_container(container: Container) -> Container:
            if id(container) in results:
                return results[id(container)]
            changes = {}
            for key, value in iter_members(container):
                if type(value) is VariableReference:
                    changes[key] = values.get(value.name, AnnotatedValue(INVALID))
                elif type(value) in (dict, list) and substitute_container(value) is not value:
                    changes[key] = results[id(value)]
            result = results[id(container)] = container.copy() if changes else container
            if changes:
                self._originals[id(result)] = container
                self._records[id(result)] = result, *self._records[id(container)][1:]
            for key, value in changes.items():
                result[key] = self.unwrap_value(result, key, value)
            return result

        return substitute_container(root) if self.variables else root

    def find_variables(self, container: Container, path: KeyPath) -> set[str]:
        """Return the names of the variables that set the value at `path`, or a part of it."""
        if id(container) not in self._originals:
            return set()
        names: set[str] = set()
        for key, value in iter_members(container):
            if not path or key == path[0]:
                name = self.get_annotated(container, key).variable
                names |= {name} if name else self.find_variables(value, path[1:])
        return names

    def get_annotated(self, container: Container, key: Key) -> AnnotatedValue:
        """Return `container[key]` with its metadata."""
        for parent, parent_key in self.trace_member(container, key):
            if annotation := self._annotations.get((id(parent), parent_key)):
                return annotation
        return AnnotatedValue(container[key])

    def get_text(self, container: Container, key: Key) -> str:
        """Return the source text of the scalar `container[key]`, such as "1.10", or else ""."""
        value = container.get(key, "") if type(container) is dict else container[key]
        if type(value) is str:
            return value
        if value is not None and not isinstance(value, int | float):
            return ""
        literal = self.get_annotated(container, key).literal
        return json.dumps(value) if literal is None else literal

    def walk_scalars(
        self, container: Container, key: Key
    ) -> Iterator[tuple[KeyPath, AnnotatedValue]]:
        """Yield each scalar in `container[key]`, with its key path from `container`."""
        if type(value := container[key]) not in (dict, list):
            yield (key,), self.get_annotated(container, key)
            return
        for child_key, _ in iter_members(value):
            for path, scalar in self.walk_scalars(value, child_key):
                yield (key, *path), scalar

    def trace_member(self, container: Container, key: Key) -> list[tuple[Container, Key]]:
        """Trace `container[key]` through copies, merges and splices, to where it was parsed."""
        members = [(container, key)]
        while base_member := self._find_base_member(*members[-1]):
            members.append(base_member)
        return members

    def list_bases(self, container: Container) -> list[Container]:
        """Return all containers that are merged or spliced into `container`, recursively."""
        return [*(base, *self.list_bases(base)) for _, base in self._bases.get(id(container), ())]

    def get_position(self, container: Container, key: Key | None = None) -> tuple[Source, int]:
        """Return the source and start offset of `container`, or of its member `key`."""
        if key is None:
            return self._records[id(container)][1:3]
        container, key = self.trace_member(container, key)[-1]
        is_list_entry = isinstance(key, int) and isinstance(container[key], dict)
        if is_list_entry and id(container[key]) in self._records:
            return self.get_position(container[key])
        return self.get_position(container)[0], self.get_offset(container, key)

    def get_offset(self, container: Container, key: Key) -> int:
        """Return the offset of an explicit `key`, of an item, or of the item's `!include`."""
        if isinstance(key, int):
            return self._records[id(container)][3][key]
        return self._get_key_offsets(container)[key]

    def get_location(self, container: Container, key: Key | None = None) -> Location:
        """Return the location of `container`, or of its member `key`."""
        source, offset = self.get_position(container, key)
        return source.get_location(offset)

    def get_key_location(self, container: Container, key: Key) -> Location:
        """Return the location of `key`, which in a table is the header cell."""
        source, offset = self.get_position(container, key)
        return source.get_key_location(offset)

    def locate_path(self, container: Container, path: KeyPath) -> Location:
        """Return the location at which to edit the value at `path`, or its nearest ancestor."""
        location = self.get_location(container)
        for key in path:
            if id(container) not in self._records:
                break
            if key not in (container if type(container) is dict else range(len(container))):
                break
            origin = self.get_annotated(container, key).origin
            location = origin or self.get_location(container, key)
            container = container[key]
        return location

    def _get_key_offsets(self, mapping: JsonObject) -> dict[str, int]:
        """Return the offset of each explicit key of `mapping`. Merged keys follow those."""
        if id(mapping) not in self._key_offsets:
            offsets = self._records[id(mapping)][3]
            self._key_offsets[id(mapping)] = dict(zip(mapping, offsets, strict=False))
        return self._key_offsets[id(mapping)]

    def _find_base_member(self, container: Container, key: Key) -> tuple[Container, Key] | None:
        """Return the member that `container[key]` was copied, merged or spliced from, if any."""
        if id(container) in self._originals:
            return self._originals[id(container)], key
        bases = self._bases.get(id(container), ())
        if isinstance(key, str):
            if bases and key not in self._get_key_offsets(container):
                return next(base for _, base in bases if key in base), key
        elif splice_count := bisect_right(bases, key, key=itemgetter(0)):
            first_index, base = bases[splice_count - 1]
            if key - first_index < len(base):
                return base, key - first_index
        return None


def strip_annotation(value: Json) -> Json:
    return value.value if type(value) is AnnotatedValue else value


def iter_members(container: Container) -> Iterable[tuple[Key, Json]]:
    """Return the (key, value) or (index, item) pairs of `container`."""
    return container.items() if type(container) is dict else enumerate(container)


def build_value_limit_error(source: Source, offset: int) -> LimitExceededError:
    """Build the error for files that contain more than `source.max_values` values."""
    message = f"the manifest and its files contain more than {source.max_values:,} values"
    hint = "move shared values into the set's `defaults`, or remove evaluations"
    return LimitExceededError(Problem(source.get_location(offset), message, hint))


def build_depth_limit_error(source: Source, offset: int) -> LimitExceededError:
    return LimitExceededError(Problem(source.get_location(offset), DEPTH_LIMIT_MESSAGE))
