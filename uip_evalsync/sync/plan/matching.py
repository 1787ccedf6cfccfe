"""Matches desired objects with live ones by name, and detects renames and moves."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from uip_evalsync.kinds import KINDS, FieldType, Kind
from uip_evalsync.model.objects import Desired, Live
from uip_evalsync.model.plans import Action, Change, Move
from uip_evalsync.pairing import Pairing, get_name_key, pair_by_name, start_pairing
from uip_evalsync.sync.plan.compare import find_changed_fields, list_differences
from uip_evalsync.sync.plan.ownership.fingerprints import hash_name
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import JsonObject, fold_keys, freeze_value, is_empty, is_json_equal

type IsEqual = Callable[[Desired, Live], bool]
type GetRecordedName = Callable[[Live], str | None]
"""Returns the fingerprint of an object's name in the apply record."""
type Matches = Pairing[Desired, Live]

# The fields that every backend can read and that no manifest leaves to the service.
_CONTENT_FIELDS = {
    Kind.EVALUATOR: ("evaluatorTypeId", "version"),
    Kind.EVAL_SET: ("description",),
    Kind.EVALUATION: ("inputs", "expectedOutput", "expectedBehavior"),
}
# Keeps a search linear when thousands of objects have the same content.
_MAX_CANDIDATES = 50


def match_objects(
    desired_objects: Sequence[Desired],
    live_objects: Sequence[Live],
    is_equal: IsEqual,
    get_recorded_name: GetRecordedName,
) -> Matches:
    """Match `desired_objects` by `liveId`, name, `renamedFrom`, and last by recorded name.

    Names compare in NFC, but an identical name takes precedence over an equivalent one. Of several
    `live_objects` with one name the first, which is the oldest, is matched.
    """
    matches = start_pairing(desired_objects, live_objects)
    if any(desired.live_id for desired in desired_objects):
        matches = matches.extend_by_key(attrgetter("live_id"), attrgetter("id"))
    if live_objects and live_objects[0].kind is Kind.SCHEDULE:
        return _match_schedules(matches)
    for attribute in ("name", "renamed_from"):
        for normalize in (str, normalize_name):
            if matches.extra_items:
                matches = _match_objects_by_name(matches, attribute, normalize, is_equal)
    matches = matches.extend_by_key(lambda desired: hash_name(desired.name), get_recorded_name)
    return matches.extend_by_key(
        lambda desired: desired.renamed_from and hash_name(desired.renamed_from), get_recorded_name
    )


def _match_schedules(matches: Matches) -> Matches:
    """Extend `matches`: a single schedule by age, and several by their fields first."""

    def get_field_values(field_names: tuple[str, ...], schedule: Desired | Live) -> Hashable:
        return tuple(map(schedule.fields.get, field_names))

    key_fields = [("cron", "paused"), ("cron",), ()] if len(matches.unpaired_items) > 1 else [()]
    for field_names in key_fields:
        get_key = partial(get_field_values, field_names)
        matches = matches.extend_by_key(get_key, get_key)
    return matches


def _match_objects_by_name(
    matches: Matches, attribute: str, normalize: Callable[[str], str], is_equal: IsEqual
) -> Matches:
    """Pair each unpaired object in `matches` with the first live one named by its `attribute`.

    An evaluation whose name is ambiguous prefers a live object that equals it.
    """

    def get_name(subject: Desired | Live) -> str | None:
        name = subject.name if isinstance(subject, Live) else getattr(subject, attribute)
        return name and normalize(name)

    if matches.extra_items[0].kind is Kind.EVALUATION:
        name_counts = Counter(map(get_name, matches.unpaired_items))
        name_counts.update(map(get_name, matches.extra_items))

        def get_ambiguous_key(subject: Desired | Live) -> Hashable:
            name = get_name(subject)
            return (name, _freeze_content(subject)) if name and name_counts[name] > 2 else None

        if max(name_counts.values()) > 2:
            matches = _match_objects_by_content(matches, get_ambiguous_key, is_equal)
    return matches.extend_by_key(get_name, get_name)


def _match_objects_by_content(
    matches: Matches, get_key: Callable[[Desired | Live], Hashable], is_equal: IsEqual
) -> Matches:
    """Extend `matches` with live objects of equal `get_key` that differ at most in name."""
    return matches.extend_by_key(
        get_key,
        get_key,
        is_match=lambda desired, live: is_equal(_copy_name(desired, live), live),
        max_candidates=max(
            _MAX_CANDIDATES, len(matches.extra_items) // (len(matches.unpaired_items) or 1)
        ),
    )


def find_rename_candidates(matches: Matches, is_equal: IsEqual) -> list[tuple[Desired, Live]]:
    """Return each unpaired object of `matches` with a live one that differs only in name."""
    if not matches.extra_items or matches.extra_items[0].kind is Kind.SCHEDULE:
        return []

    def is_renamed(desired: Desired, live: Live) -> bool:
        """Return whether `live` is probably `desired` under another name."""
        if desired.evaluations is None or live.evaluations is None:
            return is_equal(desired, live)
        # Sets often have equal fields, so they must also share an evaluation, or have none.
        desired_names = set(map(get_name_key, desired.evaluations))
        live_names = set(map(get_name_key, live.evaluations))
        has_common_case = desired_names == live_names or not desired_names.isdisjoint(live_names)
        return has_common_case and is_equal(desired, live)

    candidates = start_pairing(matches.unpaired_items, matches.extra_items)
    pairs = _match_objects_by_content(candidates, _freeze_content, is_renamed).pairs
    return [(desired, live) for desired, live in pairs if live]


def find_blocked_renames(matches: Matches) -> Iterator[Desired]:
    """Yield the objects in `matches` whose `renamedFrom` was preempted by a match by name."""
    renames = [
        (desired, normalize_name(desired.renamed_from), live)
        for desired, live in matches.pairs
        if desired.renamed_from is not None and not desired.live_id
    ]
    if not renames:
        return
    extra_names = set(map(get_name_key, matches.extra_items))
    matched_names = {get_name_key(live) for _, live in matches.pairs if live}
    for desired, old_name, live in renames:
        is_old_name_matched = live is None and old_name in matched_names
        is_matched_by_new_name = live is not None and get_name_key(live) != old_name
        if is_old_name_matched or (is_matched_by_new_name and old_name in extra_names):
            yield desired


def _freeze_content(subject: Desired | Live) -> Hashable:
    """Return the content fields of `subject` as a hashable value, with folded keys."""
    return freeze_value(
        fold_keys([subject.fields.get(name) for name in _CONTENT_FIELDS[subject.kind]])
    )


def _copy_name(desired: Desired, live: Live) -> Desired:
    """Return `desired` with the name of `live`, also in the fields that default to the name."""
    fields = {**desired.fields, "name": live.name}
    for field in KINDS[desired.kind].fields:
        value = fields.get(field.name)
        if not field.default or is_json_equal(value, live.fields.get(field.name)):
            continue
        if field.type is FieldType.CONFIG and value and value.get("name") == desired.name:
            fields[field.name] = {**value, "name": live.name}
        elif is_json_equal(value, field.default(desired.name)):
            fields[field.name] = field.default(live.name)
    return desired._replace(fields=fields)


def find_moves(changes: Sequence[Change]) -> tuple[Move, ...]:
    """Return the moves in `changes`. A create accounts for at most one delete."""
    cases = [change for change in changes if change.kind is Kind.EVALUATION]
    deletes = [change for change in cases if change.action is Action.DELETE]
    creates = [change for change in cases if change.action is Action.CREATE]
    moves = []
    for delete, create in pair_by_name(deletes, creates, is_match=_is_move).pairs:
        if create and delete.before:
            differences = list_differences(delete.kind, delete.before, _diff_move(delete, create))
            moves.append(Move(delete, create, differences))
    return tuple(moves)


def _is_move(delete: Change, create: Change) -> bool:
    return delete.set_name != create.set_name and "inputs" not in _diff_move(delete, create)


def _diff_move(delete: Change, create: Change) -> JsonObject:
    """Return the fields of `create` that differ from the live object of `delete`."""
    assert delete.live and delete.before and create.desired
    return find_changed_fields(create.desired, delete.before, delete.live.handle)


def copy_unmanaged_fields(move: Move) -> Change:
    """Return the create of `move`, with the live values that the manifest leaves to the service."""
    desired = move.create.desired
    assert desired and move.delete.before
    fields = {name: value for name, value in move.delete.before.items() if not is_empty(value)}
    return move.create._replace(desired=desired._replace(fields=fields | desired.fields))
