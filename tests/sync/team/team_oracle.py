"""Tracks the author of each live value, to detect the writes of an apply that lose an edit.

It reads only the service's rows and the team's actions, and never the apply record.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum

from team_suites import SERVICE_FIELDS

DELETED = "deleted"
"""The field of an edit that deletes an object. Its value is the object's parent and name."""


class Category(StrEnum):
    NEW = "new value"
    """No commit and no applied manifest gave the field this value."""
    RESTORED = "restored value"
    FORMER_NAME = "name in renamedFrom"
    UNDECLARED = "field left to the service"
    DELETE = "delete"
    RENAME = "rename (duplicated)"


@dataclass
class Edit:
    key: str
    field: str
    value: object
    time: int
    base_value: object
    """The value that was applied before the edit."""
    is_adopted: bool = False
    """An apply ran while HEAD declared `value`."""
    is_counted: bool = False

    def is_declared_by(self, suite):
        fields = suite.get(self.key)
        if self.field == DELETED:
            return fields is None or _get_address(fields) != self.value
        if fields is None or (self.field in SERVICE_FIELDS and self.field not in fields):
            return False
        return fields.get(self.field) == self.value

    def is_live(self, objects):
        live_fields = [item.fields for item in objects.get(self.key, ())]
        if self.field == DELETED:
            return self.value not in map(_get_address, live_fields)
        return any(fields.get(self.field) == self.value for fields in live_fields)

    def is_committed(self, commits):
        """Return whether one of `commits` declares the value, and no later one reverted it."""
        times = [commit.authored_at for commit in commits if self.is_declared_by(commit.suite)]
        base_edit = replace(self, value=self.base_value)
        return bool(times) and not any(
            commit.authored_at > max(times) and base_edit.is_declared_by(commit.suite)
            for commit in commits
        )

    def is_superseded(self, head):
        """Return whether a commit up to `head` added or replaced the value after this edit."""
        return (
            self.is_adopted
            or self.is_declared_by(head.suite)
            or any(
                change.time > self.time
                and self.is_declared_by(change.old_suite) != self.is_declared_by(change.new_suite)
                for change in head.changes
            )
        )


def _get_address(fields):
    return fields.get("parent"), fields.get("name")


class Oracle:
    def __init__(self):
        self.edits = {}
        """The live values that evalsync's apply did not write, by key and field."""
        self.declared_values = defaultdict(list)
        """By key and field, each value that any commit or applied manifest had."""
        self.edit_counts = Counter()
        """By category, the edits that at least one apply had to preserve."""
        self.unrecorded_ids = set()
        """The creates of a killed apply. Once deleted, they equal creates that it never sent."""
        self._ambiguous_keys = set()
        """The objects with a restored value, whose `updatedAt` justifies any hold."""

    def add_declared_values(self, suite):
        for key, fields in suite.items():
            for field, value in fields.items():
                if value not in self.declared_values[key, field]:
                    self.declared_values[key, field].append(value)
            self.declared_values[key, None].append(fields)

    def add_edits(self, old_objects, new_objects, time, head):
        """Record each difference between `old_objects` and `new_objects` as an edit at `time`."""
        for key in sorted(old_objects.keys() | new_objects.keys()):
            old_state, new_state = old_objects.get(key, []), new_objects.get(key, [])
            if old_state == new_state:
                continue
            old_ids, new_ids = (
                {item.row["id"] for item in state} for state in (old_state, new_state)
            )
            for item in old_state:
                if item.row["id"] not in new_ids | self.unrecorded_ids:
                    self.edits[key, DELETED] = Edit(
                        key, DELETED, _get_address(item.fields), time, None
                    )
            if len(new_state) != 1 or len(old_state) > 1 or (old_state and old_ids != new_ids):
                self._ambiguous_keys.add(key)
            if len(new_state) == 1 and len(old_state) <= 1:
                self._add_field_edits(
                    key, old_state[0].fields if old_state else {}, new_state[0].fields, time, head
                )
        self.drop_overwritten_edits(new_objects)

    def _add_field_edits(self, key, old_state, new_state, time, head):
        changed_fields = [
            field for field in old_state | new_state if old_state.get(field) != new_state.get(field)
        ]
        if not changed_fields:
            self._ambiguous_keys.add(key)
        for field in changed_fields:
            previous_edit = self.edits.pop((key, field), None)
            replaces_edit = previous_edit and not previous_edit.is_superseded(head)
            base_value = previous_edit.base_value if replaces_edit else old_state.get(field)
            edit = Edit(key, field, new_state.get(field), time, base_value)
            if edit.value != base_value:
                self.edits[key, field] = edit
            if edit.value == base_value or self._was_declared(edit):
                self._ambiguous_keys.add(key)

    def _was_declared(self, edit):
        states = self.declared_values[edit.key, None]
        return any(fields.get(edit.field) == edit.value for fields in states)

    def drop_overwritten_edits(self, objects):
        self.edits = {
            edit_key: edit for edit_key, edit in self.edits.items() if edit.is_live(objects)
        }

    def drop_deletes_in_set(self, set_key):
        """Drop the deletes of the children of `set_key`, which is recreated with confirmation."""
        for edit_key, edit in list(self.edits.items()):
            if edit.field == DELETED and edit.value[0] == set_key:
                del self.edits[edit_key]

    def list_protected_edits(self, head):
        """Return the edits that an apply of `head` must preserve, and count them."""
        edits = [edit for edit in self.edits.values() if not edit.is_superseded(head)]
        # A pause is never held back, since each firing is billed.
        edits = [edit for edit in edits if (edit.field, edit.value) != ("paused", False)]
        for edit in edits:
            if not edit.is_counted:
                edit.is_counted = True
                self.edit_counts[self._classify_edit(edit)] += 1
                self.edit_counts[Category.RENAME] += self._is_rename(edit)
        return edits

    def _is_rename(self, edit):
        return edit.field == "name" and edit.base_value is not None

    def _classify_edit(self, edit):
        if edit.field == DELETED:
            return Category.DELETE
        states = self.declared_values[edit.key, None]
        if edit.field == "name" and edit.value in self.declared_values[edit.key, "renamedFrom"]:
            return Category.FORMER_NAME
        if edit.field in SERVICE_FIELDS and any(edit.field not in fields for fields in states):
            return Category.UNDECLARED
        return Category.RESTORED if self._was_declared(edit) else Category.NEW

    def find_losses(self, edits, old_objects, new_objects):
        """Yield the category and the edit for each of `edits` that an apply reverted."""
        for edit in edits:
            if not edit.is_live(new_objects):
                yield self._classify_edit(edit), edit
            elif self._is_rename(edit) and len(new_objects[edit.key]) > len(old_objects[edit.key]):
                yield Category.RENAME, edit

    def is_hold_justified(self, key, fields, commits):
        """Return whether a write to `fields` of `key` (None for all) may overwrite an edit.

        A value that one of `commits`, the history of the checkout, declares is not an edit.
        """
        return key in self._ambiguous_keys or any(
            edit.key == key
            and (fields is None or edit.field.partition(".")[0] in (*fields, DELETED))
            and (edit.field == DELETED or not edit.is_committed(commits))
            for edit in self.edits.values()
        )

    def has_edits(self):
        return bool(self.edits or self._ambiguous_keys)

    def finish_apply(self, head, objects, synced_keys):
        """Mark the edits that `head` declares as adopted, and drop those of `synced_keys`."""
        self.drop_overwritten_edits(objects)
        for edit_key, edit in list(self.edits.items()):
            edit.is_adopted |= edit.is_declared_by(head.suite)
            if edit.key in synced_keys and edit.is_declared_by(head.suite):
                del self.edits[edit_key]
        self._ambiguous_keys -= synced_keys - {edit.key for edit in self.edits.values()}
