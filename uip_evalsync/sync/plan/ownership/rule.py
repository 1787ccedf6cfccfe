"""Distinguishes an edit on the service from a value that evalsync wrote. It does no I/O.

1. A live value is known if the record has its fingerprint or a commit declared it. Where the record
   has the field, only commits count that are later than the record's, and later than the last one
   that declared the recorded value. Any other value is an edit.
2. A known value is an edit too if the object was written after both the record and the commit that
   replaced the value, unless another field has a value that was unknown then, which explains it.
   Where the record has the field, that commit counts from its author date.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from uip_evalsync.model.plans import ABSENT, Edit, EditCause
from uip_evalsync.sync.plan.ownership.fingerprints import UNMANAGED_FINGERPRINT
from uip_evalsync.values import Json, KeyPath, is_json_equal

_COMMIT_TIME_RESOLUTION = timedelta(seconds=1)


class Declaration(NamedTuple):
    """An object as one commit declares it."""

    field_names: Container[str]
    """The top-level fields that it does not leave to the service."""
    values: Mapping[KeyPath, Json]


class CommitInfo(NamedTuple):
    id: str
    authored_at: datetime
    committed_at: datetime
    is_mainline: bool = True
    """It is a first-parent ancestor of HEAD. Other commits can declare, not replace, a value."""


@dataclass(slots=True)
class FieldSearch:
    """The state of the history search for the live value at `path`."""

    path: KeyPath
    live_value: Json
    desired_value: Json
    fingerprint: str | None
    """The fingerprint in the record, if it has one."""
    is_recorded: bool
    """The record has the live value."""
    is_overwritten: bool
    """If false, the field matters only because it may explain a write."""
    is_committed: bool = False
    predates_write: bool = False
    """A commit declared the value before the object was last written."""
    is_exhausted: bool = False
    """No older commit counts."""
    is_declared_later: bool = False
    """A newer commit declares the field."""
    is_changed_since_write: bool = False
    replaced_at: datetime | None = None

    @property
    def has_fingerprint(self) -> bool:
        return self.fingerprint not in (None, UNMANAGED_FINGERPRINT)

    @property
    def is_known(self) -> bool:
        return self.is_recorded or self.is_committed

    @property
    def may_explain_write(self) -> bool:
        return not (self.is_recorded or self.predates_write)

    @property
    def is_applied_after_record(self) -> bool:
        return self.has_fingerprint and self.predates_write and not self.is_recorded


class ObjectSearch:
    """Applies the rule to one live object. Call `add_commit`, newest first, while `is_open`."""

    def __init__(
        self,
        fields: list[FieldSearch],
        written_at: datetime | None,
        hash_field: Callable[[KeyPath, Json], str],
    ) -> None:
        """Search `fields`. `written_at` is None unless the object is newer than its entry."""
        self.fields = fields
        self.is_declared = False
        """At least one commit declares the object."""
        self._written_at = written_at
        self._hash_field = hash_field
        self._newer_commit_time: datetime | None = None

    @property
    def is_open(self) -> bool:
        """Whether an older commit could change the result."""
        is_write_explained = self._written_at is None or any(
            field.is_exhausted and field.may_explain_write for field in self.fields
        )
        overwritten_fields = [field for field in self.fields if field.is_overwritten]
        for field in overwritten_fields:
            if field.is_committed or field.is_exhausted:
                continue
            needs_time = not (is_write_explained or self._is_written_after(field.replaced_at))
            if needs_time or not field.is_recorded:
                return True
        if is_write_explained or not any(map(self._may_be_restored, overwritten_fields)):
            return False
        return any(field.may_explain_write for field in self.fields)

    @property
    def is_edit_certain(self) -> bool:
        """Whether a single field is undecided, and is an edit by rule 1 or else by rule 2."""
        match [field for field in self.fields if field.is_overwritten or field.may_explain_write]:
            case [field] if field.is_declared_later and not field.has_fingerprint:
                return self._is_written_after(field.replaced_at)
        return False

    @property
    def is_written_after_commits(self) -> bool:
        """Whether the object is newer than the oldest commit read, and so than all unread ones."""
        return self._is_written_after(self._newer_commit_time)

    def add_commit(
        self, commit: CommitInfo, declarations: Sequence[Declaration] | None, is_after_record: bool
    ) -> None:
        """Add `commit`. `declarations` is empty if it lacks the object, and None for a repeat."""
        self.is_declared |= bool(declarations)
        for field in self.fields:
            if not (field.is_exhausted or field.predates_write):
                is_counted = is_after_record or not field.has_fingerprint
                self._search_commit(field, commit, declarations, is_counted)
        if commit.is_mainline:
            self._newer_commit_time = commit.committed_at

    def _search_commit(
        self,
        field: FieldSearch,
        commit: CommitInfo,
        declarations: Sequence[Declaration] | None,
        is_counted: bool,
    ) -> None:
        """Update `field` from the `declarations` in `commit`. `is_counted` is rule 1's limit."""
        values = [
            declaration.values.get(field.path, ABSENT)
            for declaration in declarations or ()
            if field.path[0] in declaration.field_names
        ]
        # Without a fingerprint, any value matches a commit that leaves the field to the service.
        is_left_to_service = not field.has_fingerprint and len(values) < len(declarations or ())
        has_live_value = any(is_json_equal(value, field.live_value) for value in values)

        if is_counted and (has_live_value or is_left_to_service):
            if not (field.is_committed or has_live_value or field.is_declared_later):
                field.replaced_at = None
            field.is_committed = True
            field.predates_write = (
                self._written_at is None or commit.committed_at <= self._written_at
            )
        elif is_counted and commit.is_mainline and not field.is_committed:
            # An amend or a rebase after an edit must not hide it. Without the record, though,
            # any apply since the commit was authored would count as that edit.
            earliest_time = min(commit.authored_at, commit.committed_at)
            field.replaced_at = earliest_time if field.has_fingerprint else commit.committed_at
            field.is_declared_later |= bool(values)
        if commit.is_mainline:
            has_recorded_value = field.has_fingerprint and any(
                self._hash_field(field.path, value) == field.fingerprint for value in values
            )
            field.is_exhausted = has_recorded_value or not is_counted
            newer_time = self._newer_commit_time
            is_superseded = self._written_at and newer_time and newer_time > self._written_at
            if is_superseded and declarations is not None:
                is_desired = any(is_json_equal(value, field.desired_value) for value in values)
                field.is_changed_since_write |= not is_desired

    def list_edits(self) -> list[Edit]:
        """Return the overwritten values that are edits, given the commits that were added."""
        explaining_paths = {field.path for field in self.fields if field.may_explain_write}
        edits = []
        for field in self.fields:
            if not field.is_overwritten:
                continue
            if not field.is_known:
                edits.append(Edit(field.path, EditCause.CHANGED, self._is_conflict(field)))
            elif self._may_be_restored(field) and not explaining_paths - {field.path}:
                edits.append(Edit(field.path, EditCause.RESTORED, self._is_conflict(field)))
        return edits

    def _may_be_restored(self, field: FieldSearch) -> bool:
        return field.is_known and self._is_written_after(field.replaced_at)

    def _is_written_after(self, commit_time: datetime | None) -> bool:
        if self._written_at is None or commit_time is None:
            return False
        return self._written_at > commit_time + _COMMIT_TIME_RESOLUTION

    def _is_conflict(self, field: FieldSearch) -> bool:
        """Return whether the manifest has changed the value of `field` since it was applied."""
        # The commit that replaced a restored value was applied before the edit.
        if not field.has_fingerprint or field.is_recorded:
            return field.is_changed_since_write
        return self._hash_field(field.path, field.desired_value) != field.fingerprint
