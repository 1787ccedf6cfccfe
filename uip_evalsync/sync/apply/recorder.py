"""Updates the apply record: with the pending writes before an apply, and with its results."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence

from uip_evalsync.backends.base import Backend, Row
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.kinds import KINDS, FieldType, Kind, list_fields_of_type
from uip_evalsync.model.objects import Live, Manifest, get_children
from uip_evalsync.model.plans import Action, Change, ChangeKey, Plan, ProcessPlan, RecordStatus
from uip_evalsync.model.results import Outcome, Status
from uip_evalsync.sources.git import GitError, RepositoryPool
from uip_evalsync.sync.apply.conflicts import build_initial_fields, parse_row
from uip_evalsync.sync.live.references import repair_references
from uip_evalsync.sync.plan.compare import align_fields
from uip_evalsync.sync.plan.ownership.fingerprints import (
    ABSENT_FINGERPRINT,
    UNMANAGED_FINGERPRINT,
    Fingerprinter,
    Fingerprints,
    copy_fingerprints,
    hash_name,
    hash_text,
    hash_value,
    select_fields,
)
from uip_evalsync.sync.plan.ownership.history import History
from uip_evalsync.sync.plan.ownership.record import (
    ApplyRecord,
    RecordEntry,
    find_obsolete_ids,
    resolve_record,
)
from uip_evalsync.sync.plan.ownership.store import RecordStore
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, is_empty, is_json_equal

log = logging.getLogger(__name__)

# References are ids in a response, and a schedule is paused after its create.
_TYPES_NOT_FROM_RESPONSE = (FieldType.REFS, FieldType.CRITERIA, FieldType.PAUSED)
_NUMBER_FIELDS = list_fields_of_type(FieldType.NUMBER)
_EMPTY_ROW = {"id": "", "name": "", "evalSetId": ""}


def start_recorders(plan: Plan, backend: Backend) -> dict[str, Recorder]:
    """Save the writes of `plan` as pending, and return the recorders by process key.

    A rollback has none, since it counts as an edit.
    """
    recorders = {}
    with RepositoryPool() as repositories:
        for process_plan in plan.processes:
            source, is_fetched = process_plan.source, process_plan.live.evaluators is not None
            if isinstance(source, Manifest) and not source.is_backup and is_fetched:
                try:
                    recorder = Recorder(process_plan, backend, repositories)
                except GitError as error:
                    _warn_of_unsaved_record(error)
                else:
                    recorders[process_plan.process.key] = recorder
                    recorder.record_pending_writes()
    # `finish_recorders` retries a save that fails here, and warns if it fails again.
    _save_records(recorders.values())
    return recorders


def finish_recorders(recorders: Iterable[Recorder]) -> None:
    """Save the record of each of `recorders`, and warn of those that cannot be saved."""
    for error in _save_records(recorders):
        _warn_of_unsaved_record(error)


def _save_records(recorders: Iterable[Recorder]) -> list[EvalsyncError]:
    return RecordStore.save_records(
        {recorder.store: recorder.build_record() for recorder in recorders}
    )


def _warn_of_unsaved_record(error: EvalsyncError) -> None:
    log.warning(
        "The apply record cannot be written, so a later apply may hold back too much: %s",
        " ".join((error.message, *error.details)),
    )


def _compute_version(live_object: Live) -> str:
    """Return a cheap hash that changes whenever `live_object` does."""
    return hash_text(repr(live_object.handle.row.get("updatedAt") or live_object.fields))


class Recorder:
    """Maintains one process's record. A record that cannot be saved never fails the apply."""

    def __init__(self, plan: ProcessPlan, backend: Backend, repositories: RepositoryPool) -> None:
        self._plan = plan
        self._backend = backend
        self._is_exact = backend.can_read_all_fields
        history = History(plan.manifest, repositories)
        self._commit = history.head.id if history.head else ""
        self._head_index = history.read_head()
        self.store = RecordStore(plan.manifest, plan.process, backend.target, repositories)
        self._entries, pending_creates = resolve_record(self.store.record, plan)
        if self.store.warning and plan.record is RecordStatus.UNREAD:
            log.warning("%s", self.store.warning)
        self._fingerprinter = Fingerprinter(plan)
        unfetched_lists = {
            (kind.value, eval_set.id)
            for eval_set in plan.live.eval_sets or ()
            for kind in (Kind.EVALUATION, Kind.SCHEDULE)
            if get_children(eval_set, kind) is None
        }
        self._earlier_creates = [
            entry for entry in pending_creates if (entry.kind, entry.set_id) in unfetched_lists
        ]
        self._missing_ids = {
            object_id
            for object_id in self._entries.keys() - {live_object.id for live_object in plan.live}
            if self._entries[object_id].address[:2] not in unfetched_lists
        }
        self._intents: dict[ChangeKey, RecordEntry] = {}
        """The entry that was saved before each create or update."""
        self._pending_creates: dict[ChangeKey, RecordEntry] = {}
        self._responses: dict[ChangeKey, Row | None] = {}
        """The row that each write returned. None for a create whose outcome is unknown."""
        new_sets = (create for create in plan.creates if create.kind is Kind.EVAL_SET)
        self._set_ids = {create.name: hash_name(create.name) for create in new_sets}
        """By name, the id of each new set, or until it is created its name's fingerprint."""
        self._move_source_ids = {move.create.key: move.delete.id for move in plan.moves}
        self._move_target_sets = {move.delete.id: move.create.set_name for move in plan.moves}

    def record_pending_writes(self) -> None:
        """Mark the plan's writes as pending, so that those of a killed apply are not edits."""
        for live_object, eval_set in self._plan.live.iterate_with_sets():
            entry = self._entries.get(live_object.id)
            if entry and entry.version == _compute_version(live_object):
                self._store_entry(live_object.id, entry)
            else:
                entry = entry or RecordEntry(
                    live_object.kind.value, eval_set.id if eval_set else ""
                )
                fields = self._fingerprinter.get_live_fields(live_object)
                self._record_confirmed_fields(
                    entry, live_object, fields, eval_set.name if eval_set else None
                )
        for change in self._plan.drop_held_changes().changes:
            key = change.key
            if change.live is None:
                self._intents[key] = self._pending_creates[key] = self._build_create_intent(change)
            elif change.desired:
                intent = self._build_update_intent(change)
                self._intents[key] = self._entries[change.live.id] = intent
            elif change.id in self._entries:
                self._entries[change.id] = self._entries[change.id]._replace(is_deleting=True)

    def record_response(self, change: Change, row: Row | None) -> None:
        """Store the response `row` to `change`. None means that a create's outcome is unknown."""
        self._responses[change.key] = row
        if row and change.live is None:
            self._record_created_id(change, row["id"])

    def record_read_back(
        self,
        change: Change,
        live_object: Live,
        stored_fields: JsonObject,
        mismatches: Collection[str],
    ) -> None:
        """Record `live_object` after `change`, with the fields `stored_fields`.

        The fields in `mismatches` differ from the sent values, so they may have been edited.
        """
        stored_fields = repair_references(live_object.kind, stored_fields)
        if change.live:
            entry = self._build_updated_entry(change, live_object, stored_fields, mismatches)
            self._record_confirmed_fields(entry, live_object, stored_fields, change.set_name)
        else:
            self._record_created_id(
                change, live_object.id
            )  # the older of two duplicates may have replaced it
            self._pending_creates.pop(change.key, None)
            entry = self._build_created_entry(change, live_object, stored_fields, mismatches)
            self._entries[live_object.id] = entry

    def record_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """Record the `outcomes` of the apply. A write that was not read back stays pending."""
        for outcome in outcomes:
            change, is_done = outcome.change, outcome.status is Status.DONE
            if change.live and change.action is Action.DELETE and is_done:
                self._entries.pop(change.live.id, None)
            elif change.key not in self._responses:
                self._pending_creates.pop(change.key, None)
            elif change.key in self._pending_creates and (row := self._responses[change.key]):
                is_removed_duplicate = is_done and outcome.id != row["id"]
                if not is_removed_duplicate:
                    self._entries[row["id"]] = self._build_created_entry(change, None, {}, ())
        if self._missing_ids:
            suites = (self._plan.manifest.suite, *self._head_index.suites)
            live_suite = self._plan.live
            obsolete_ids = find_obsolete_ids(self._entries, self._missing_ids, live_suite, suites)
            for object_id in obsolete_ids:
                del self._entries[object_id]

    def build_record(self) -> ApplyRecord:
        pending_creates = [*self._earlier_creates, *self._pending_creates.values()]
        return ApplyRecord(dict(self._entries), pending_creates)

    def _record_created_id(self, create: Change, object_id: str) -> None:
        if create.kind is Kind.EVALUATOR:
            self._fingerprinter.add_evaluator(create.name, object_id)
        elif create.kind is Kind.EVAL_SET:
            self._set_ids[create.name] = object_id

    def _get_set_id(self, change: Change) -> str:
        return (change.parent.id or self._set_ids[change.parent.name]) if change.parent else ""

    def _build_create_intent(self, create: Change) -> RecordEntry:
        """Return an entry in which each value that `create` sends is pending."""
        desired_object = create.subject
        fields = build_initial_fields(desired_object.kind, desired_object.fields)
        hashes = self._fingerprinter.hash_sent_fields(
            desired_object.kind, fields, is_exact=self._is_exact
        )
        hashes = self._mark_unsent_fields(create, hashes)
        set_id = self._get_set_id(create)
        return RecordEntry(desired_object.kind.value, set_id, self._commit, pending_hashes=hashes)

    def _build_update_intent(self, update: Change) -> RecordEntry:
        """Return the entry of `update`, with each value that it adds, alters or removes pending."""
        assert update.id and update.before
        kind, fields, fingerprinter = update.kind, update.updates, self._fingerprinter
        old_fields = {name: update.before[name] for name in fields if name in update.before}
        old_hashes = fingerprinter.hash_fields(kind, repair_references(kind, old_fields))
        changed_hashes = old_hashes.items() ^ fingerprinter.hash_fields(kind, fields).items()
        sent_hashes = fingerprinter.hash_sent_fields(kind, fields, is_exact=self._is_exact)
        hashes = {
            key: sent_hashes.get(key, ABSENT_FINGERPRINT) for key, _ in sorted(changed_hashes)
        }
        new_entry = RecordEntry(kind.value, self._get_set_id(update), self._commit)
        return self._entries.get(update.id, new_entry)._replace(pending_hashes=hashes)

    def _build_created_entry(
        self,
        create: Change,
        live_object: Live | None,
        stored_fields: JsonObject,
        mismatches: Collection[str],
    ) -> RecordEntry:
        """Return the entry of `create`, from the verified `stored_fields`, response and request.

        Earlier sources take precedence. If `live_object` is None, all values stay pending.
        """
        kind, declared_fields = create.kind, create.subject.fields
        intent = self._intents[create.key]
        sent_fields = build_initial_fields(kind, declared_fields)
        verified_names = (stored_fields.keys() & declared_fields.keys()).difference(mismatches)
        response_fields = self._parse_altered_fields(create, sent_fields, verified_names)
        fields = (
            sent_fields | response_fields | {name: stored_fields[name] for name in verified_names}
        )
        hashes = sent_hashes = self._fingerprinter.replace_name_keys(intent.pending_hashes)
        # Usually the intent's fingerprints are those of the stored values.
        if (
            response_fields
            or fields != sent_fields
            or fields.get("simulations")
            or not self._is_exact
        ):
            inexact_fields = live_object.handle.inexact_fields if live_object else ()
            hashes = self._fingerprinter.hash_fields(kind, fields, inexact_fields)
            hashes = self._mark_unsent_fields(create, hashes)
        set_id = self._get_set_id(create)
        if live_object is None:
            return intent._replace(set_id=set_id, fields=hashes)
        is_complete = fields == stored_fields and not (
            mismatches or create.key in self._move_source_ids
        )
        version = _compute_version(live_object) if is_complete else ""
        sent_hashes = (
            select_fields(sent_hashes, response_fields.keys() & mismatches)
            if response_fields
            else {}
        )
        changed_at, commit = live_object.handle.changed_at, self._commit
        return RecordEntry(kind.value, set_id, commit, changed_at, hashes, version, {}, sent_hashes)

    def _build_updated_entry(
        self,
        update: Change,
        live_object: Live,
        stored_fields: JsonObject,
        mismatches: Collection[str],
    ) -> RecordEntry:
        """Return the entry of `live_object`, with the `stored_fields` that `update` wrote."""
        intent = self._intents[update.key]
        sent_hashes = self._fingerprinter.replace_name_keys(intent.pending_hashes)
        response_fields = (
            self._parse_altered_fields(update, update.updates, ()) if mismatches else {}
        )
        # A mismatch that the response does not confirm stays pending: it may be a new edit.
        altered_names = {
            name
            for name in response_fields.keys() & mismatches
            if response_fields[name] == stored_fields[name]
        }
        pending_hashes = select_fields(sent_hashes, set(mismatches) - altered_names)
        fields = {name: stored_fields.get(name, value) for name, value in update.updates.items()}
        hashes = self._fingerprinter.hash_fields(
            live_object.kind, fields, live_object.handle.inexact_fields
        )
        return intent._replace(
            changed_at=live_object.handle.changed_at,
            fields=copy_fingerprints(intent.fields, hashes, sent_hashes.keys() - pending_hashes),
            pending_hashes=pending_hashes,
            sent_hashes=select_fields(sent_hashes, altered_names),
        )

    def _parse_altered_fields(
        self, change: Change, sent_fields: Mapping[str, Json], skipped_names: Collection[str]
    ) -> JsonObject:
        """Return the fields of the response to `change` that differ from `sent_fields`."""
        row = self._responses.get(change.key) or {}
        wire_names = {
            field.name: field.wire_name
            for field in KINDS[change.kind].fields
            if field.name not in skipped_names
            and field.type not in _TYPES_NOT_FROM_RESPONSE
            and (value := row.get(field.wire_name)) is not None
            and not is_json_equal(value, sent_fields.get(field.name))
        }
        if not wire_names:
            return {}
        values = {wire_name: row[wire_name] for wire_name in wire_names.values()}
        fields = parse_row(self._backend, change.kind, _EMPTY_ROW | values).fields
        return {name: fields[name] for name in wire_names if name in fields}

    def _mark_unsent_fields(self, create: Change, hashes: Fingerprints) -> Fingerprints:
        """Return the `hashes` of `create`, without values that the manifest did not declare."""
        assert create.desired is not None
        if create.desired.kind is Kind.EVAL_SET:
            return dict.fromkeys(_NUMBER_FIELDS, UNMANAGED_FINGERPRINT) | hashes
        if self._move_source_ids and (source_id := self._move_source_ids.get(create.key)):
            # A field that a move copies is still an edit if it was one before.
            source_hashes = self._entries[source_id].fields if source_id in self._entries else {}
            declared_names = {*create.desired.declaration, *create.desired.defaults}
            for field in KINDS[create.kind].fields:
                if field.is_kept_if_omitted and field.name not in declared_names:
                    hashes[field.name] = source_hashes.get(field.name) or hash_value(
                        field.empty_value
                    )
        return hashes

    def _record_confirmed_fields(
        self, entry: RecordEntry, live_object: Live, fields: JsonObject, set_name: str | None
    ) -> None:
        """Store `entry` for `live_object`, with each of its live `fields` that HEAD declares."""
        inexact_fields, changed_at = (
            live_object.handle.inexact_fields,
            live_object.handle.changed_at,
        )
        live_hashes = self._fingerprinter.hash_fields(live_object.kind, fields, inexact_fields)
        is_current = bool(entry.fields) and entry.changed_at == changed_at
        if not (is_current and live_hashes == entry.fields):
            head_fields = self._find_head_fields(live_object, fields, set_name)
            head_hashes = self._fingerprinter.hash_fields(
                live_object.kind, head_fields, inexact_fields
            )
            keys = select_fields(entry.fields | live_hashes | head_hashes, head_fields).keys()
            equal_keys = {key for key in keys if live_hashes.get(key) == head_hashes.get(key)}
            if not (is_current or (head_fields and equal_keys == keys)):
                return  # the entry stays unchanged, since its other fields may explain a write
            hashes = copy_fingerprints(entry.fields, live_hashes, equal_keys)
            unmanaged_names = fields.keys() - head_fields.keys() if head_fields else set()
            for name in unmanaged_names:  # an empty value is not an edit
                is_default = is_empty(fields[name])
                hashes.setdefault(name, live_hashes[name] if is_default else UNMANAGED_FINGERPRINT)
            entry = entry._replace(fields=hashes)
        version = _compute_version(live_object) if entry.fields == live_hashes else ""
        self._store_entry(live_object.id, entry._replace(changed_at=changed_at, version=version))

    def _store_entry(self, object_id: str, entry: RecordEntry) -> None:
        """Store `entry` for `object_id` with HEAD's commit, unless only the commit would change."""
        # A later commit only shortens searches, which alone does not justify a save.
        if self._plan.changes or entry != self._entries.get(object_id):
            self._entries[object_id] = entry._replace(commit=self._commit)

    def _find_head_fields(
        self, live_object: Live, fields: JsonObject, set_name: str | None
    ) -> JsonObject:
        """Return HEAD's fields for `live_object` in `set_name`, aligned with the live `fields`."""
        # HEAD may have moved the case to another set.
        target_set_name = self._move_target_sets.get(live_object.id)
        set_names = {
            normalize_name(name) for name in (set_name, target_set_name) if name is not None
        }
        matches = self._head_index.find_objects(
            live_object.kind, {normalize_name(live_object.name)}, set_names
        )
        candidates = (align_fields(match, fields, live_object.handle) for match in matches)

        def count_differences(head_fields: JsonObject) -> int:
            return sum(value is not fields[name] for name, value in head_fields.items())

        return min(candidates, key=count_differences, default={})
