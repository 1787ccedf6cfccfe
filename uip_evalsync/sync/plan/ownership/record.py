"""The apply record, and how its entries correspond to the live objects and creates of a plan."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple
lazy from uuid import uuid4

from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Live, Suite
from uip_evalsync.model.plans import Change, ChangeKey, ProcessPlan
from uip_evalsync.pairing import start_pairing
from uip_evalsync.sync.plan.ownership.fingerprints import (
    Fingerprinter,
    Fingerprints,
    copy_fingerprints,
    hash_field,
    hash_name,
    hash_value,
    map_reference_keys,
)
from uip_evalsync.values import JsonObject, group_by

type Address = tuple[str, str, str]
"""An object's kind, its set's id, and the fingerprint of its name."""


class RecordEntry(NamedTuple):
    """Saved as a JSON array, in this order. Its dictionaries are never mutated."""

    kind: str
    set_id: str
    """Empty at the top level. For a pending create in a new set, the set name's fingerprint."""
    commit: str = ""
    """HEAD at the last apply that wrote or confirmed the object."""
    changed_at: str = ""
    """The object's `updatedAt`, or else its `createdAt`, after that apply."""
    fields: Fingerprints = {}  # noqa: RUF012
    version: str = ""
    """Identifies a live state that `fields` match completely, which an apply need not hash."""
    pending_hashes: Fingerprints = {}  # noqa: RUF012
    """The values of a write that may have been sent, and was not read back."""
    sent_hashes: Fingerprints = {}  # noqa: RUF012
    """The values that the service stored in another form than they were sent."""
    is_deleting: bool = False
    """A delete may have been sent."""

    @property
    def name_hash(self) -> str:
        return str(self.fields.get("name", ""))

    @property
    def address(self) -> Address:
        return self.kind, self.set_id, self.name_hash

    @property
    def pending_label(self) -> str:
        """For a pending create, the fingerprint of its name, or of a schedule's cron."""
        return str(self.pending_hashes.get("name") or self.pending_hashes.get("cron"))


class ApplyRecord(NamedTuple):
    entries: dict[str, RecordEntry]
    """By object id."""
    pending_creates: list[RecordEntry]
    """The creates that may have been sent, and were not read back."""


def _hash_label(fields: JsonObject) -> str:
    """Return the fingerprint of the name in `fields`, or of a schedule's cron."""
    return hash_name(fields.get("name", "")) or hash_value(fields.get("cron"))


def _pop_first[Item](
    groups: dict[Address, list[Item]], addresses: Iterable[Address]
) -> Item | None:
    """Pop an item from the first of `addresses` that has any in `groups`."""
    return next((groups[address].pop() for address in addresses if groups.get(address)), None)


def _list_name_hashes(desired_object: Desired) -> list[str]:
    """Return the fingerprints of the name and the `renamedFrom` of `desired_object`."""
    return [
        hash_name(name)
        for name in (desired_object.name, desired_object.renamed_from)
        if name is not None
    ]


def resolve_record(record: ApplyRecord, plan: ProcessPlan) -> ApplyRecord:
    """Return `record` with the pending writes that `plan.live` shows moved into its entries.

    If no evaluator or set of `record` exists, as in an emptied tenant, its entries are dropped.
    """
    fingerprinter = Fingerprinter(plan)
    is_void = not any(live_object.id in record.entries for live_object in plan.live.top_level)
    entries = {} if is_void else dict(record.entries)
    creates = group_by(
        record.pending_creates, lambda entry: (entry.kind, entry.set_id, entry.pending_label)
    )
    for live_object, eval_set in plan.live.iterate_with_sets():
        entry = entries.get(live_object.id)
        if creates:
            set_ids = (eval_set.id, hash_name(eval_set.name)) if eval_set else ("",)
            addresses = (
                (live_object.kind, set_id, _hash_label(live_object.fields)) for set_id in set_ids
            )
            # A create that was confirmed but not read back has an entry and is pending too.
            if (create := _pop_first(creates, addresses)) and not entry:
                sent_hashes = fingerprinter.replace_name_keys(create.pending_hashes)
                entry = create._replace(set_id=set_ids[0], fields=sent_hashes)
        if entry and (entry.pending_hashes or entry.is_deleting):
            entries[live_object.id] = _resolve_entry(entry, live_object, fingerprinter)
            if not entries[live_object.id].fields:
                del entries[live_object.id]  # its first write was never sent
    _reassign_entries(entries, plan)
    return ApplyRecord(entries, [entry for group in creates.values() for entry in group])


def _resolve_entry(
    entry: RecordEntry, live_object: Live, fingerprinter: Fingerprinter
) -> RecordEntry:
    """Return `entry` with only those pending values recorded that `live_object` has."""
    fields = fingerprinter.get_live_fields(live_object)
    if written_keys := fingerprinter.find_sent_keys(live_object.kind, fields, entry.pending_hashes):
        live_hashes = fingerprinter.hash_fields(
            live_object.kind, fields, live_object.handle.inexact_fields
        )
        entry = entry._replace(
            fields=copy_fingerprints(entry.fields, live_hashes, written_keys),
            changed_at=live_object.handle.changed_at,
            version="",
        )
    return entry._replace(pending_hashes={}, is_deleting=False)


def _reassign_entries(entries: dict[str, RecordEntry], plan: ProcessPlan) -> None:
    """Update `entries` for each object that was renamed on the service to another declared name.

    `plan` pairs it with that other declaration, so it gets the entry of that name, if there is
    one. Its own entry moves to an unused id, so that its former name counts as deleted.
    """
    if not (renamed_objects := list(_find_mispaired_objects(entries, plan))):
        return
    old_entries = dict(entries)
    ids_by_address = {entry.address: object_id for object_id, entry in entries.items()}
    new_ids = {live_object.id: str(uuid4()) for live_object in renamed_objects}
    for live_object in renamed_objects:
        entries[new_ids[live_object.id]] = entries.pop(live_object.id)
    for live_object in renamed_objects:
        address = live_object.kind, old_entries[live_object.id].set_id, hash_name(live_object.name)
        if name_owner_id := ids_by_address.get(address):
            entries[live_object.id] = old_entries[name_owner_id]._replace(
                version="", is_deleting=False
            )
            new_ids[name_owner_id] = live_object.id
    # A reference was applied by name, so it follows the entry of its evaluator.
    new_keys = map_reference_keys(new_ids)
    for object_id, entry in entries.items():
        if not new_keys.keys().isdisjoint(entry.fields):
            fields = {new_keys.get(key, key): value for key, value in entry.fields.items()}
            entries[object_id] = entry._replace(fields=fields, version="")


def _find_mispaired_objects(entries: dict[str, RecordEntry], plan: ProcessPlan) -> Iterator[Live]:
    """Yield the objects for which `plan` declares both the live name and the one in `entries`."""
    renamed_objects = [
        (live_object, eval_set)
        for live_object, eval_set in plan.live.iterate_with_sets()
        if live_object.id in entries
        and entries[live_object.id].name_hash not in ("", hash_name(live_object.name))
    ]
    if not renamed_objects:
        return
    changes = {change.id: change for change in (*plan.changes, *plan.unmanaged)}
    desired_objects = {
        (desired.kind, eval_set.name if eval_set else None, hash_name(desired.name)): desired
        for desired, eval_set in plan.manifest.suite.iterate_with_sets()
    }
    for live_object, eval_set in renamed_objects:
        change, old_name_hash = changes.get(live_object.id), entries[live_object.id].name_hash
        if change and (change.desired is None or "name" in change.updates):
            continue  # it is not paired by its live name
        set_name = changes.get(eval_set.id, eval_set).name if eval_set else None
        desired = desired_objects.get((live_object.kind, set_name, hash_name(live_object.name)))
        is_old_name_declared = (live_object.kind, set_name, old_name_hash) in desired_objects
        if desired and is_old_name_declared and old_name_hash not in _list_name_hashes(desired):
            yield live_object


def has_unlisted_creates(plan: ProcessPlan, record: ApplyRecord) -> bool:
    """Return whether `plan` may repeat a create that is pending in `record`."""
    if not record.pending_creates:
        return False
    labels = {entry.pending_label for entry in resolve_record(record, plan).pending_creates}
    return any(_hash_label(create.subject.fields) in labels for create in plan.creates)


def match_creates(plan: ProcessPlan, entries: dict[str, RecordEntry]) -> dict[ChangeKey, str]:
    """Return the id in `entries` that each create of `plan` was last applied with, if it has one.

    That object was deleted on the service, or it is a case that was renamed there and that the
    manifest has moved to another set.
    """
    if not (entries and (creates := plan.creates)):
        return {}
    live_ids = {live_object.id for live_object in plan.live}
    missing_ids = [key for key in entries if key not in live_ids and not entries[key].is_deleting]
    ids_by_address = group_by(missing_ids, lambda object_id: entries[object_id].address)
    matched_ids: dict[ChangeKey, str] = {}
    deleted_set_ids: dict[str, str] = {}
    for create in creates if missing_ids else ():  # a set precedes its contents
        assert create.desired is not None
        set_id = create.parent and (create.parent.id or deleted_set_ids.get(create.parent.name))
        addresses = (
            (create.kind, set_id or "", name) for name in _list_name_hashes(create.desired)
        )
        if object_id := _pop_first(ids_by_address, addresses):
            matched_ids[create.key] = object_id
            if create.kind is Kind.EVAL_SET:
                deleted_set_ids[create.name] = object_id

    # The remaining cases pair by name and inputs, as in any move.
    unfetched_ids = {
        eval_set.id for eval_set in plan.live.eval_sets or () if eval_set.evaluations is None
    }
    unmatched_ids = (object_id for group in ids_by_address.values() for object_id in group)
    source_ids = [key for key in unmatched_ids if entries[key].set_id not in unfetched_ids]
    source_ids += [
        delete.id
        for delete in plan.deletes
        if delete.id in entries and entries[delete.id].name_hash != hash_name(delete.name)
    ]

    def has_same_inputs(create: Change, object_id: str) -> bool:
        inputs = create.subject.fields["inputs"]
        exact_hash, folded_hash = hash_value(inputs), hash_field(("inputs",), inputs, ["inputs"])
        return entries[object_id].fields.get("inputs") in (exact_hash, folded_hash)

    matched_keys = matched_ids.keys() | {move.create.key for move in plan.moves}
    cases = (create for create in creates if create.kind is Kind.EVALUATION)
    pairing = start_pairing(cases, source_ids).extend_by_key(
        lambda create: None if create.key in matched_keys else hash_name(create.name),
        lambda object_id: entries[object_id].name_hash,
        is_match=has_same_inputs,
    )
    return matched_ids | {create.key: object_id for create, object_id in pairing.pairs if object_id}


def find_obsolete_ids(
    entries: dict[str, RecordEntry],
    missing_ids: set[str],
    live_suite: Suite[Live],
    suites: Iterable[Suite[Desired]],
) -> set[str]:
    """Return the `missing_ids` whose `entries` hold back no create of any of `suites`."""
    addresses = {object_id: entry.address for object_id, entry in entries.items()}
    set_ids = {name: key for key, (kind, _, name) in addresses.items() if kind == Kind.EVAL_SET}
    set_ids |= {hash_name(eval_set.name): eval_set.id for eval_set in live_suite.eval_sets or ()}
    for live_object, live_set in live_suite.iterate_with_sets():
        addresses[live_object.id] = (
            live_object.kind,
            live_set.id if live_set else "",
            hash_name(live_object.name),
        )
    live_counts = Counter(addresses[key] for key in addresses.keys() - missing_ids)

    def find_set_id(eval_set: Desired | None) -> str:
        names = _list_name_hashes(eval_set) if eval_set else ()
        return next(filter(None, map(set_ids.get, names)), "")

    absent_addresses: set[Address] = set()
    for suite in suites:
        declared_counts = Counter[Address](
            (desired.kind, find_set_id(eval_set), name)
            for desired, eval_set in suite.iterate_with_sets()
            for name in _list_name_hashes(desired)
        )
        absent_addresses.update(declared_counts - live_counts)
    # A commit may have moved a case, so only a schedule's set is compared.
    absent_names = {(kind, name or set_id) for kind, set_id, name in absent_addresses}
    return {
        object_id
        for object_id in missing_ids
        if (entry := entries[object_id]).is_deleting
        or (entry.kind, entry.name_hash or entry.set_id) not in absent_names
    }
