"""Marks the edits on the service in a plan, and holds back the changes that would lose one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from uip_evalsync import garbage_collection
from uip_evalsync.kinds import REFERENCE_FIELD
from uip_evalsync.model.objects import Desired, Live, get_referenced_evaluator, parse_time
from uip_evalsync.model.plans import (
    ABSENT,
    Action,
    Change,
    ChangeKey,
    Edit,
    EditCause,
    ProcessPlan,
    RecordStatus,
    split_fields,
)
from uip_evalsync.sync.live.references import repair_references
from uip_evalsync.sync.plan.compare import align_fields
from uip_evalsync.sync.plan.order import hold_dependents
from uip_evalsync.sync.plan.ownership.fingerprints import (
    UNMANAGED_FINGERPRINT,
    Fingerprinter,
    hash_field,
)
from uip_evalsync.sync.plan.ownership.history import History, ManifestIndex
from uip_evalsync.sync.plan.ownership.record import RecordEntry, match_creates, resolve_record
from uip_evalsync.sync.plan.ownership.rule import Declaration, FieldSearch, ObjectSearch
from uip_evalsync.sync.plan.ownership.store import RecordStore
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import Json, JsonObject, KeyPath, fold_keys, is_json_equal

_NAME, _CRON, _PAUSED = ("name",), ("cron",), ("paused",)
_DUPLICATE_REASON = "it would duplicate an object that has another name on the service"


def mark_edits(plan: ProcessPlan, store: RecordStore, *, should_explain_all: bool) -> ProcessPlan:
    """Return `plan` with its edits and holds. `should_explain_all` includes unmanaged objects."""
    candidate_ids = {change.rename_candidate_id for change in plan.changes}
    unmanaged_changes = (
        change for change in plan.unmanaged if should_explain_all or change.id in candidate_ids
    )
    if not (changes := (*plan.changes, *unmanaged_changes)):
        return plan
    entries = resolve_record(store.record, plan).entries
    edit_finder = _EditFinder(plan, entries)
    history = History(plan.manifest, store.repositories)
    edits = edit_finder.find_edits(changes, history)
    recorded_ids = match_creates(plan, entries)
    for create in plan.creates:
        if (object_id := recorded_ids.get(create.key)) and object_id not in edits:
            is_conflict = edit_finder.differs_from_entry(create, entries[object_id])
            edits[create.key] = (Edit((), EditCause.DELETED, is_conflict),)

    def mark_change(change: Change) -> Change:
        """Return `change` with its edits, held back if it would lose or duplicate one."""
        if change_edits := edits.get(change.key):
            causes = {edit.cause for edit in change_edits}
            change = change._replace(edits=change_edits)
            if change.action is not Action.UNMANAGED and causes != {EditCause.NORMALIZED}:
                reason = _describe_edits(change, causes, has_entry=change.id in entries)
                return change._replace(service_edit=True, held_back=True, hold_reason=reason)
        source_id = recorded_ids.get(change.key) or change.rename_candidate_id
        if source_id and any(edit.path in ((), _NAME) for edit in edits.get(source_id, ())):
            return change._replace(held_back=True, hold_reason=_DUPLICATE_REASON)
        return change

    record_status = RecordStatus.STALE if edit_finder.is_record_stale else RecordStatus.FOUND
    marked_plan = replace(
        plan.map_changes(mark_change),
        unmanaged=tuple(map(mark_change, plan.unmanaged)),
        history=history.status,
        record=record_status if entries else RecordStatus.MISSING,
    )
    return hold_dependents(marked_plan.add_warning(store.warning) if store.warning else marked_plan)


def _describe_edits(change: Change, causes: set[EditCause], *, has_entry: bool) -> str:
    """Return a clause that names the edited values of `change`, and the evidence for `causes`."""
    if EditCause.DELETED in causes:
        return "it was applied, and then deleted on the service"
    if EditCause.ADDED in causes:
        return "it was added on the service: neither the apply record nor a later commit has it"
    cause = EditCause.CHANGED if EditCause.CHANGED in causes else EditCause.RESTORED
    if cause is EditCause.RESTORED and change.desired is None:
        return "it was written on the service after a commit had removed it"
    if change.live and any(edit.path == _NAME for edit in change.edits):
        return f"it was renamed to {change.live.name!r} on the service"
    paths = [".".join(map(str, edit.path)) for edit in change.edits if edit.cause is cause]
    field_list = format_list(paths, 3)
    if cause is EditCause.RESTORED:
        return f"an earlier {field_list} was written on the service after a commit had replaced it"
    if has_entry:
        return f"{field_list} changed on the service after the last recorded apply"
    return f"neither the apply record nor a commit explains the live {field_list}"


class _Overwrite(NamedTuple):
    """A live object that a change overwrites or removes."""

    change: Change
    live: Live
    fields: JsonObject
    """The live fields, with their references repaired."""
    entry: RecordEntry | None
    search: ObjectSearch
    names: set[str]
    """Its known names, in NFC. Each older version can extend these and `set_names`."""
    set_names: set[str]

    @property
    def is_undeclared_and_unrecorded(self) -> bool:
        return self.entry is None and self.change.desired is None

    def find_declarations(self, index: ManifestIndex) -> list[Desired]:
        return index.find_objects(self.live.kind, self.names, self.set_names)

    def needs_older_commit(self, history: History) -> bool:
        """Return whether an older commit of `history` could change this object's edits."""
        search = self.search
        if (
            self.is_undeclared_and_unrecorded
            and not search.is_declared
            and search.is_written_after_commits
        ):
            return False
        return search.is_open and not (search.is_edit_certain and history.can_stop_early)


class _EditFinder:
    """Collects the inputs of the rule from `plan`, the record's `entries` and the history."""

    def __init__(self, plan: ProcessPlan, entries: dict[str, RecordEntry]) -> None:
        self.is_record_stale = False
        self._plan = plan
        self._entries = entries
        self._fingerprinter = Fingerprinter(plan)
        self._move_targets = {move.delete.id: move.create.subject.fields for move in plan.moves}
        evaluators = plan.evaluators.items()  # oldest first
        self._plan_names = {label: label for label in plan.evaluators}
        """Maps each name that a live evaluator has or had to its name in the plan."""
        self._plan_names |= {
            evaluator.name: label for label, evaluator in reversed(list(evaluators))
        }
        self._add_former_names(plan.manifest.suite.evaluators or ())
        self._duplicate_names = {
            label: self._plan_names[evaluator.name]
            for label, evaluator in evaluators
            if label == evaluator.handle.label != evaluator.name
        }
        """A reference to the newer of two evaluators with one name is repaired, like a wrong id."""
        self._set_names = {
            eval_set.id: {normalize_name(eval_set.name)} for eval_set in plan.live.eval_sets or ()
        }

    def find_edits(
        self, changes: Sequence[Change], history: History
    ) -> dict[ChangeKey, tuple[Edit, ...]]:
        """Return the edits of each of `changes` that has a live object, by its key."""
        overwrites = [
            self._build_overwrite(change, change.live) for change in changes if change.live
        ]
        if open_overwrites := [overwrite for overwrite in overwrites if overwrite.search.is_open]:
            self._search_history(open_overwrites, history)
        return {overwrite.change.key: self._list_edits(overwrite) for overwrite in overwrites}

    def _search_history(self, open_overwrites: list[_Overwrite], history: History) -> None:
        """Add the commits of `history` to each of `open_overwrites`, until its result is final."""
        current_index = ManifestIndex([self._plan.manifest])
        for overwrite in open_overwrites:  # collects the former names that are not committed yet
            overwrite.find_declarations(current_index)
        for index, commit in history.iterate_versions():
            for suite in index.suites if index else ():
                self._add_former_names(suite.evaluators or ())
            for overwrite in open_overwrites:
                record_commit = overwrite.entry.commit if overwrite.entry else ""
                is_after_record = not record_commit or history.is_later(commit.id, record_commit)
                declarations = self._build_declarations(overwrite, index) if index else None
                overwrite.search.add_commit(commit, declarations, is_after_record)
            garbage_collection.collect_young_generation()  # a parsed manifest has reference cycles
            open_overwrites = [
                overwrite for overwrite in open_overwrites if overwrite.needs_older_commit(history)
            ]
            if not open_overwrites:
                break

    def differs_from_entry(self, create: Change, entry: RecordEntry) -> bool:
        """Return whether `create` declares a value other than the one that `entry` records."""
        return any(
            self._fingerprinter.get_fingerprint(entry.fields, path)
            not in (None, UNMANAGED_FINGERPRINT, hash_field(path, value))
            for path, value in split_fields(create.kind, create.subject.fields).items()
            if self._fingerprinter.get_key(path) not in entry.sent_hashes
        )

    def _add_former_names(self, evaluators: Iterable[Desired]) -> None:
        for evaluator in evaluators:
            if evaluator.renamed_from and (name := self._plan_names.get(evaluator.name)):
                self._plan_names.setdefault(evaluator.renamed_from, name)

    def _build_overwrite(self, change: Change, live: Live) -> _Overwrite:
        """Return the initial state of the history search for `change`, whose object is `live`."""
        fields = repair_references(
            live.kind, change.before or {}, lambda label: self._duplicate_names.get(label, label)
        )
        entry = self._entries.get(live.id)
        written_at = parse_time(live.handle.changed_at)
        recorded_at = parse_time(entry.changed_at) if entry else None
        if written_at and recorded_at and written_at <= recorded_at:
            written_at = None
        field_searches = self._list_field_searches(change, live, fields, written_at is not None)
        hash_value = partial(hash_field, inexact_fields=live.handle.inexact_fields)
        search = ObjectSearch(field_searches, written_at, hash_value)
        names = {normalize_name(live.name), normalize_name(change.name)}
        set_names: set[str] = set()
        if change.parent:
            set_names = self._set_names[change.parent.id or ""]
            set_names.add(normalize_name(change.parent.name))
        return _Overwrite(change, live, fields, entry, search, names, set_names)

    def _list_field_searches(
        self, change: Change, live: Live, fields: JsonObject, is_written: bool
    ) -> list[FieldSearch]:
        """Return a search for each value in `fields` that is relevant to `change`.

        `is_written` means that `live` is newer than its entry, which another value may explain.
        """
        entry, inexact_fields = self._entries.get(live.id), live.handle.inexact_fields
        live_values = _split_values(live, fields)
        desired_values = _split_values(live, change.after or self._move_targets.get(live.id, {}))
        # Stopping a schedule saves billed runs, so only a recorded resume prevents its delete.
        may_be_resumed = change.desired is None and entry and is_written
        searches = []
        for path in live_values | desired_values:
            live_value, desired_value = (
                live_values.get(path, ABSENT),
                desired_values.get(path, ABSENT),
            )
            is_overwritten = not is_json_equal(live_value, desired_value)
            if path[0] not in fields or not (is_overwritten or is_written):
                continue
            is_active_status = path == _PAUSED and live_value is False
            if is_active_status and not may_be_resumed:
                continue
            if self._is_exempt(change, path, live_value):
                continue
            fingerprint = entry and self._fingerprinter.get_fingerprint(
                entry.fields, path, inexact_fields
            )
            is_recorded = fingerprint == hash_field(path, live_value, inexact_fields) or (
                fingerprint == UNMANAGED_FINGERPRINT and not is_written
            )
            field_search = FieldSearch(
                path, live_value, desired_value, fingerprint, is_recorded, is_overwritten
            )
            is_declared = change.desired and path[0] in change.desired.fields
            if is_overwritten or is_declared or field_search.has_fingerprint:
                searches.append(field_search)
        return searches

    def _is_exempt(self, change: Change, path: KeyPath, live_value: Json) -> bool:
        """Return whether `live_value` at `path` is never an edit for `change`."""
        if path == _NAME:
            return _is_former_name(live_value, change.desired)
        if live_value is not ABSENT:
            return False
        if path[0] != REFERENCE_FIELD.get(change.kind):
            return path == ("evaluatorConfig", "name")
        # A dangling reference no longer shows which evaluator it named, so this may be its repair.
        references = (change.before or {})[str(path[0])] or ()
        is_dangling = None in map(get_referenced_evaluator, references)
        return is_dangling or path[1] not in self._plan.evaluators

    def _build_declarations(self, overwrite: _Overwrite, index: ManifestIndex) -> list[Declaration]:
        """Return what `index` declares for `overwrite`, with equal values in their live form."""
        live, declarations = overwrite.live, []
        for desired_object in overwrite.find_declarations(index):
            # No live object can refer to an evaluator that the service lacks.
            fields = repair_references(
                desired_object.kind, desired_object.fields, self._plan_names.get
            )
            fields = align_fields(
                desired_object._replace(fields=fields), overwrite.fields, live.handle
            )
            if _is_former_name(live.name, desired_object):
                fields["name"] = live.name
            declarations.append(Declaration(fields.keys(), _split_values(live, fields)))
        return declarations

    def _list_edits(self, overwrite: _Overwrite) -> tuple[Edit, ...]:
        """Return the edits that the completed search of `overwrite` has found."""
        change, entry, search = overwrite.change, overwrite.entry, overwrite.search
        edits = search.list_edits()
        if overwrite.is_undeclared_and_unrecorded and edits:
            unknown_paths = {edit.path for edit in edits if edit.cause is EditCause.CHANGED}
            if not search.is_declared or _CRON in unknown_paths:
                return (Edit((), EditCause.ADDED),)
        if self._entries and entry is None:  # no declared value was ever applied
            edits = [edit._replace(is_conflict=bool(change.desired)) for edit in edits]
        self.is_record_stale |= any(field.is_applied_after_record for field in search.fields)
        if entry and entry.sent_hashes and change.desired:
            sent_keys = self._fingerprinter.find_sent_keys(
                change.kind, change.updates, entry.sent_hashes
            )
            edits += [
                Edit(field.path, EditCause.NORMALIZED)
                for field in search.fields
                if field.is_recorded and field.is_overwritten
                if self._fingerprinter.get_key(field.path) in sent_keys
            ]
        return tuple(edits)


def _is_former_name(name: str, desired_object: Desired | None) -> bool:
    former_name = desired_object and desired_object.renamed_from
    return bool(former_name and normalize_name(former_name) == normalize_name(name))


def _split_values(live: Live, fields: JsonObject) -> dict[KeyPath, Json]:
    """Split `fields`, and fold the keys that the backend of `live` may have re-cased."""
    if inexact_fields := live.handle.inexact_fields:
        fields = fields | {name: fold_keys(fields[name]) for name in inexact_fields & fields.keys()}
    return split_fields(live.kind, fields)
