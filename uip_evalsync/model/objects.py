"""Desired and live objects, and the manifests, processes and targets that contain them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from uip_evalsync.errors import Location, Problem
from uip_evalsync.kinds import REFERENCE_FIELD, Kind
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, KeyPath

# A NamedTuple takes a third of a frozen dataclass's time, both to define and to instantiate.


class Handle(NamedTuple):
    """A live object's identity and raw data on the service."""

    id: str
    row: JsonObject
    """The object as the backend returned it, including unknown fields."""
    unreadable_fields: frozenset[str] = frozenset()
    """The fields that the backend cannot read."""
    inexact_fields: frozenset[str] = frozenset()
    """The payload fields whose keys the backend may have re-cased."""
    label: str = ""
    """For an evaluator, its name in live references, with a suffix if the name is a duplicate."""

    @property
    def changed_at(self) -> str:
        return str(self.row.get("updatedAt") or self.row.get("createdAt") or "")


def parse_time(text: Json) -> datetime | None:
    """Parse the ISO 8601 `text`, by default in UTC. Return None if it is invalid."""
    try:
        timestamp = datetime.fromisoformat(text)
    except TypeError, ValueError:
        return None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


class Desired(NamedTuple):
    """An object as a manifest declares it. It refers to evaluators by name, never by id."""

    kind: Kind
    name: str
    """Empty for a schedule."""
    fields: JsonObject
    """Excludes the fields that the manifest leaves unmanaged."""
    declaration: Mapping[str, Json] = frozendict()
    """The object's entry in the manifest, as written."""
    renamed_from: str | None = None
    evaluations: tuple[Desired, ...] | None = None
    """For a set. None means unmanaged, as it does for `schedules`."""
    schedules: tuple[Desired, ...] | None = None
    prune: bool | None = None
    live_id: str | None = None
    """The id of the live object to match first. A backup sets it where names are ambiguous."""
    min_score: float | Mapping[str, float] | None = None
    """For a set: one limit, or a limit for each evaluator name."""
    defaults: Mapping[str, Json] = frozendict()
    """For an evaluation, its set's `defaults` as written."""
    tags: tuple[str, ...] = ()
    """For an evaluation. Like `known_failure`, it may come from `defaults` and is never sent."""
    known_failure: str = ""
    """The reason why the evaluation is expected to fail, or "" if it is not."""
    unknown_fields: Mapping[str, Json] = frozendict()
    """For a restore, the fields of the deleted object that evalsync does not manage."""


class Parent(NamedTuple):
    """The set of an evaluation or a schedule. `id` is None until the set is created."""

    name: str
    id: str | None


class Live(NamedTuple):
    """An object on the service, with its references resolved to labels."""

    kind: Kind
    name: str
    fields: JsonObject
    """Excludes the fields that the backend cannot read."""
    handle: Handle
    evaluations: tuple[Live, ...] | None = None
    """For a set. None means not fetched, as it does for `schedules`."""
    schedules: tuple[Live, ...] | None = None

    @property
    def id(self) -> str:
        return self.handle.id

    @property
    def as_parent(self) -> Parent:
        return Parent(self.name, self.id)


def get_children[Item: (Desired, Live)](eval_set: Item, kind: Kind) -> tuple[Item, ...] | None:
    """Return the children of `kind` in `eval_set`, or None if they are unmanaged or unfetched."""
    return eval_set.evaluations if kind is Kind.EVALUATION else eval_set.schedules


def list_children[Item: (Desired, Live)](eval_set: Item) -> tuple[Item, ...]:
    """Return the evaluations and the schedules of `eval_set`."""
    return (eval_set.evaluations or ()) + (eval_set.schedules or ())


class BrokenReference(str):
    """A live reference that a run cannot resolve. Its text is for display only."""

    evaluator: str | None = None
    """The label of the evaluator that it refers to by the wrong one of its two ids."""

    @classmethod
    def from_wrong_id(cls, label: str) -> Self:
        reference = cls(f"{label} (by the wrong id)")
        reference.evaluator = label
        return reference

    @classmethod
    def from_dangling_id(cls, reference: Json) -> Self:
        return cls(f"{reference} (no such evaluator)")


def get_referenced_evaluator(reference: str) -> str | None:
    """Return the label of the evaluator that `reference` identifies, or None if it dangles."""
    return reference.evaluator if isinstance(reference, BrokenReference) else reference


def list_evaluator_references(kind: Kind, fields: Mapping[str, Json]) -> list[str]:
    """Return the evaluator labels in the `evaluatorRefs` or criteria of `fields`, by `kind`."""
    return list(fields.get(REFERENCE_FIELD.get(kind, "")) or ())


@dataclass(frozen=True)
class Suite[Item: (Desired, Live)]:
    """All objects of one process. Live objects are sorted oldest first."""

    evaluators: tuple[Item, ...] | None = None
    eval_sets: tuple[Item, ...] | None = None

    @property
    def top_level(self) -> tuple[Item, ...]:
        return (self.evaluators or ()) + (self.eval_sets or ())

    def __iter__(self) -> Iterator[Item]:
        for top_level_object in self.top_level:
            yield top_level_object
            yield from list_children(top_level_object)

    def iterate_with_sets(self) -> Iterator[tuple[Item, Item | None]]:
        """Yield every object with its set, or with None at the top level."""
        for top_level_object in self.top_level:
            yield top_level_object, None
            for child in list_children(top_level_object):
                yield child, top_level_object


@dataclass(frozen=True)
class Process:
    """Identified by name and folder, or by key and folder key. A resolved one has both keys."""

    name: str = ""
    folder: str = ""
    key: str = ""
    folder_key: str = ""
    workload_id: str = ""
    label: str = ""
    """The display name of a process that is identified by key."""

    def __str__(self) -> str:
        return self.title or self.key

    @property
    def title(self) -> str:
        return f"{self.folder}/{self.name}" if self.name else self.label

    @property
    def identity(self) -> str:
        """The key, or else the folder and name, normalized for comparison."""
        return normalize_name(self.key or str(self)).casefold()


class Agent(NamedTuple):
    """The local project of a process's agent."""

    project: Path
    entrypoint: str | None = None
    is_outside: bool = False
    """`project` is outside the manifest's sandbox, so it must be neither run nor written."""


@dataclass(frozen=True)
class Manifest:
    """A validated manifest with its variables substituted."""

    path: Path
    process: Process
    suite: Suite[Desired]
    get_location: Callable[[Desired | None, KeyPath], Location] = field(repr=False, compare=False)
    """Returns the source location of a path in an object, or in the manifest for None."""
    get_variables_at: Callable[[Desired, KeyPath], set[str]] = field(
        default=lambda desired_object, path: set(), repr=False, compare=False
    )
    """Returns the variables that contribute to an object's value at a path."""
    tenant: str = ""
    prune: bool = False
    exclude: tuple[str, ...] = ()
    agent: Agent | None = None
    environment: str = ""
    variables: frozenset[str] = frozenset()
    """The names of the variables that the manifest uses or defines."""
    overrides: Mapping[str, str] = frozendict()
    """The values of `--var`."""
    files: frozenset[Path] = frozenset()
    """The resolved paths of all its source files."""
    warnings: tuple[Problem, ...] = ()
    is_backup: bool = False
    """It declares `backup: true`, so applying it does not write the apply record."""


class Target(NamedTuple):
    """The tenant or database that a backend connects to."""

    backend: str
    location: str
    tenant: str
    accepts_any_tenant: bool = False
    """The target accepts a manifest for any tenant."""

    def __str__(self) -> str:
        return f"{self.location} ({self.backend})"

    def matches_location(self, location: str) -> bool:
        """Return whether `location` equals `self.location`. With uip, either may lack the host."""
        shorter_location, longer_location = sorted(
            (location.casefold(), self.location.casefold()), key=len
        )
        return longer_location == shorter_location or (
            not self.accepts_any_tenant and longer_location.endswith(f"/{shorter_location}")
        )


@dataclass(frozen=True)
class PlanRequest:
    """The desired state: the manifests, and the flags that modify them."""

    manifests: tuple[Manifest, ...]
    prune: bool = False
    targets: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    undo_backups: tuple[Path, ...] = ()
    """For an undo, the backups of the apply to reverse. They replace `manifests`."""
