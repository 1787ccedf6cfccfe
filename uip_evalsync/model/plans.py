"""Changes, their differences and edits, and the plans that contain them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from uip_evalsync.errors import Location
from uip_evalsync.kinds import FIELD_TYPES, FieldType, Kind, describe_object
from uip_evalsync.model.objects import (
    Desired,
    Live,
    Manifest,
    Parent,
    PlanRequest,
    Process,
    Suite,
    Target,
)
from uip_evalsync.values import Json, JsonObject, KeyPath


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    UNMANAGED = "unmanaged"  # live, not in the manifest, and not deleted
    UNVERIFIED = "unverified"  # no visible difference, but unreadable fields are rewritten


ABSENT = sentinel("ABSENT")
"""The side of a difference that has no value, not even null."""


def get_value_at(value: Json, path: KeyPath, default: Json = ABSENT) -> Json:
    """Return the value at `path` inside `value`, or `default` if there is none."""
    for key in path:
        is_index = isinstance(value, list) and type(key) is int and key < len(value)
        if not (is_index or (isinstance(value, Mapping) and key in value)):
            return default
        value = value[key]
    return value


def _is_overlapping(path: KeyPath, other_path: KeyPath) -> bool:
    """Return whether one of `path` and `other_path` is a prefix of the other."""
    return path[: len(other_path)] == other_path[: len(path)]


class Difference(NamedTuple):
    path: KeyPath
    before: Json
    after: Json


_SPLIT_TYPES = (FieldType.CONFIG, FieldType.REFS, FieldType.CRITERIA)
SPLIT_FIELDS = frozenset(name for (_, name), type_ in FIELD_TYPES.items() if type_ in _SPLIT_TYPES)
"""The fields in which each key, or each referenced evaluator, is edited independently."""


def split_fields(kind: Kind, fields: Mapping[str, Json]) -> dict[KeyPath, Json]:
    """Return the independently edited values of `fields` by path. Each ref maps to True."""
    values: dict[KeyPath, Json] = {}
    for name, value in fields.items():
        if name not in SPLIT_FIELDS:
            values[name,] = value
        elif FIELD_TYPES[kind, name] is FieldType.REFS:
            values |= {(name, reference): True for reference in value}
        elif type(value) is dict:
            values |= {(name, key): child for key, child in value.items()}
        elif value is not None:
            values[name,] = value
    return values


class EditCause(StrEnum):
    """Why a live value is attributed to someone other than evalsync."""

    CHANGED = "changed"  # neither the apply record nor a commit explains the value
    RESTORED = "restored"  # one of them has it, but it was written after a commit replaced it
    ADDED = "added"
    DELETED = "deleted"
    NORMALIZED = "normalized"  # the service stored another form of what was sent; never held back


class Edit(NamedTuple):
    """An edit on the service."""

    path: KeyPath
    """A path of `split_fields`, or the empty path for the whole object."""
    cause: EditCause
    is_conflict: bool = False
    """The manifest has changed the same value since the last apply."""


type ChangeKey = str | tuple[Kind, Parent | None, str, int]


class Change(NamedTuple):
    """A live object and its desired state. A create lacks the first, a delete the second."""

    action: Action
    live: Live | None
    desired: Desired | None
    parent: Parent | None = None
    before: JsonObject | None = None
    """The live fields, with evaluator references under the names they have after the apply."""
    updates: Mapping[str, Json] = frozendict()
    """The fields that an update sends, with their values."""
    differences: tuple[Difference, ...] = ()
    unverified_fields: tuple[str, ...] = ()
    """The declared fields that could not be compared."""
    ordinal: int = 0
    """Distinguishes creates that share a name, such as a set's schedules. See `number_creates`."""
    is_tolerated: bool = False
    """Unmanaged in a set that declares `prune: false`, and therefore not drift."""
    rename_candidate_id: str | None = None
    """For a create, the id of an undeclared live object that differs from it only in name."""
    edits: tuple[Edit, ...] = ()
    """The edits on the service that the change would overwrite, remove or reverse."""
    service_edit: bool = False
    """The change overwrites or removes an edit made on the service."""
    held_back: bool = False
    """Apply skips the change unless `overwrite_edits` is set."""
    is_redacted: bool = False
    """It writes `[redacted]` for a credential, or depends on that. No option releases its hold."""
    hold_reason: str = ""
    """Why the change is held back, or would be without `overwrite_edits`."""

    @property
    def key(self) -> ChangeKey:
        """A hashable identity, unique in a process's plan and unaffected by marks and holds."""
        return self.live.id if self.live else (self.kind, self.parent, self.name, self.ordinal)

    @property
    def subject(self) -> Desired | Live:
        """The desired object, or the live one if there is none."""
        subject = self.desired or self.live
        assert subject is not None
        return subject

    @property
    def kind(self) -> Kind:
        return self.subject.kind

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def id(self) -> str | None:
        return self.live.id if self.live else None

    @property
    def set_name(self) -> str | None:
        return self.parent.name if self.parent else None

    @property
    def after(self) -> JsonObject | None:
        """The fields after a create or an update."""
        if self.before is None:
            return self.desired.fields if self.desired else None
        return {**self.before, **self.updates} if self.desired else None

    @property
    def unexplained_paths(self) -> tuple[KeyPath, ...]:
        """The paths of the `differences` that overlap an edit, or without any, those of `edits`."""
        edited_paths = [edit.path for edit in self.edits]
        if not (edited_paths and self.differences):
            return tuple(edited_paths)
        return tuple(
            path
            for path, _, _ in self.differences
            if any(_is_overlapping(path, edited_path) for edited_path in edited_paths)
        )

    @property
    def is_pause(self) -> bool:
        """Whether the change pauses an active schedule, which apply does despite `held_back`."""
        return self.updates.get("paused") is True

    @property
    def eval_set(self) -> Parent | None:
        """The set itself, or the set that contains the object."""
        return Parent(self.name, self.id) if self.kind is Kind.EVAL_SET else self.parent

    @property
    def unrecoverable_fields(self) -> list[str]:
        """The overwritten or deleted fields that a backup cannot hold exactly."""
        if self.live is None:
            return []
        field_names = self.live.handle.unreadable_fields | self.live.handle.inexact_fields
        return sorted(
            field_names if self.action is Action.DELETE else field_names.intersection(self.updates)
        )

    def __str__(self) -> str:
        return describe_object(self.kind, self.name, self.set_name)


def number_creates(changes: Iterable[Change]) -> tuple[Change, ...]:
    """Return `changes` with `ordinal` set so that no two have the same `key`."""
    key_counts: Counter[ChangeKey] = Counter()
    numbered_changes = []
    for change in changes:
        key = change.key
        numbered_changes.append(
            change._replace(ordinal=key_counts[key]) if key in key_counts else change
        )
        key_counts[key] += 1
    return tuple(numbered_changes)


class Move(NamedTuple):
    """An evaluation's delete, paired with a create of the same name and inputs in another set."""

    delete: Change
    create: Change
    differences: tuple[Difference, ...]


class HistoryStatus(StrEnum):
    """How much git history was available to distinguish committed values from service edits."""

    UNREAD = "unread"  # no difference required it
    COMPLETE = "whole"
    OUTSIDE_GIT = "outsideGit"
    SHALLOW = "shallow"
    PARTIAL = "partial"  # a partial clone, missing Git LFS objects, grafts or replace refs
    LIMIT = "limit"


class RecordStatus(StrEnum):
    """The state of the apply record, which has a fingerprint of each value that was applied."""

    UNREAD = "unread"  # no difference required it
    MISSING = "missing"  # or damaged, or void
    FOUND = "found"
    STALE = "stale"  # a commit was applied without updating it


@dataclass(frozen=True)
class ProcessPlan:
    source: Manifest | Path
    """The manifest, or for an undo the path of the backup."""
    process: Process
    live: Suite[Live] = field(repr=False)
    evaluators: Mapping[str, Live] = field(repr=False)
    """The live evaluators, by the names that changes use for them."""
    changes: tuple[Change, ...]
    """The changes that apply would write."""
    unmanaged: tuple[Change, ...]
    warnings: tuple[str, ...]
    unchecked_fields: tuple[str, ...] = ()
    """Fields that the backend could not read, such as `evaluator.evaluatorConfig`."""
    moves: tuple[Move, ...] = ()
    history: HistoryStatus = HistoryStatus.UNREAD
    record: RecordStatus = RecordStatus.UNREAD

    @property
    def has_record(self) -> bool:
        return self.record in (RecordStatus.FOUND, RecordStatus.STALE)

    @property
    def manifest(self) -> Manifest:
        """The source of a plan that is not an undo."""
        assert isinstance(self.source, Manifest)
        return self.source

    @property
    def path(self) -> Path:
        return self.source if isinstance(self.source, Path) else self.source.path

    @property
    def environment(self) -> str:
        return "" if isinstance(self.source, Path) else self.source.environment

    @property
    def declared_sets(self) -> tuple[Desired, ...]:
        return () if isinstance(self.source, Path) else self.source.suite.eval_sets or ()

    def get_location(self, desired_object: Desired | None, key_path: KeyPath) -> Location:
        """Return the location in `source` of `key_path` inside `desired_object`."""
        if isinstance(self.source, Path):
            return Location(str(self.source))
        return self.source.get_location(desired_object, key_path)

    @property
    def creates(self) -> list[Change]:
        return [change for change in self.changes if change.action is Action.CREATE]

    @property
    def deletes(self) -> list[Change]:
        return [change for change in self.changes if change.action is Action.DELETE]

    def add_warning(self, warning: str) -> Self:
        return replace(self, warnings=(*self.warnings, warning))

    def drop_held_changes(self) -> Self:
        """Return the plan without its held-back changes."""
        changes = tuple(change for change in self.changes if not change.held_back)
        return replace(self, changes=changes)

    def map_changes(self, transform: Callable[[Change], Change]) -> Self:
        """Return the plan with `transform` applied to each change, in `moves` too."""
        return self.replace_changes(map(transform, self.changes))

    def replace_changes(self, new_changes: Iterable[Change]) -> Self:
        """Return the plan with `new_changes` for the changes of the same keys, in `moves` too."""
        if not (replacements := {change.key: change for change in new_changes}):
            return self

        def get_replacement(change: Change) -> Change:
            return replacements.get(change.key, change)

        moves = (
            Move(get_replacement(delete), get_replacement(create), differences)
            for delete, create, differences in self.moves
        )
        return replace(self, changes=tuple(map(get_replacement, self.changes)), moves=tuple(moves))


@dataclass(frozen=True)
class Plan:
    target: Target
    request: PlanRequest = field(repr=False)
    processes: tuple[ProcessPlan, ...]
    refusals: tuple[str, ...] = ()
    """The reasons why the delete guard would refuse this plan unattended."""
    loss_count: int = 0
    """The number of deleted or emptied objects: the `--max-deletes` that allows the plan."""

    @property
    def changes(self) -> list[Change]:
        return [change for plan in self.processes for change in plan.changes]

    @property
    def unmanaged(self) -> list[Change]:
        return [change for plan in self.processes for change in plan.unmanaged]

    @property
    def summary(self) -> dict[str, int]:
        action_counts = Counter(change.action for change in (*self.changes, *self.unmanaged))
        return {action.value: action_counts[action] for action in Action}

    @property
    def drift(self) -> list[Change]:
        """Every object that is known to differ from the manifests."""
        return [
            change
            for change in (*self.changes, *self.unmanaged)
            if change.action is not Action.UNVERIFIED and not change.is_tolerated
        ]
