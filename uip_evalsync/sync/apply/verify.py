"""Reads back what an apply changed, since a service may accept one value and store another."""

import json
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

from uip_evalsync.backends.base import Collection
from uip_evalsync.client.session import Session
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Live, Process, Suite
from uip_evalsync.model.plans import Action, Change, ProcessPlan
from uip_evalsync.model.results import Outcome
from uip_evalsync.pairing import start_pairing
from uip_evalsync.sync.apply.recorder import Recorder
from uip_evalsync.sync.live.bodies import BodyBuilder
from uip_evalsync.sync.live.paging import Rows, poll_collections, verify_totals
from uip_evalsync.sync.live.references import build_label_renames, get_relabeled_fields
from uip_evalsync.sync.live.suite import build_live_suite, list_top_collections
from uip_evalsync.sync.plan.compare import find_changed_fields
from uip_evalsync.sync.plan.integrity import warn_of_missing_external_ids
from uip_evalsync.text.escaping import truncate_text
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.redaction import hide_secrets, redact_credentials
from uip_evalsync.values import Json, JsonObject, group_by, is_empty, is_json_equal

BATCH_SIZE = 5_000
_MAX_VALUE_LENGTH = 80

type _Identity = tuple[Kind, str | None, str, str]
"""What two copies of an object share: kind, set id, name and cron expression."""


class DuplicateCreateError(Exception):
    """This run created the objects `duplicate_ids` of `process`, which have older copies."""

    def __init__(self, process: Process, duplicate_ids: Set[str]) -> None:
        self.process = process
        self.duplicate_ids = duplicate_ids


class AppliedProcess(NamedTuple):
    """A process's plan, with the outcomes of the changes that succeeded."""

    plan: ProcessPlan
    outcomes: Sequence[Outcome]
    bodies: BodyBuilder
    edited_fields: Mapping[str, set[str]]
    """By object id, the unmanaged fields that changed between the plan and the write."""
    recorder: Recorder | None
    adopted_ids: Set[str | None] = frozenset()
    """The ids in `outcomes` of other runs' objects, which replaced this run's duplicates."""

    @property
    def creates(self) -> list[Outcome]:
        """The outcomes of the creates whose objects are this run's own."""
        return [
            outcome
            for outcome in self.outcomes
            if outcome.change.action is Action.CREATE and outcome.id not in self.adopted_ids
        ]

    @property
    def deleted_ids(self) -> set[str | None]:
        return {outcome.id for outcome in self.outcomes if outcome.change.action is Action.DELETE}

    def list_collections(self) -> list[Collection]:
        """Return the top-level collections, and the changed ones that still exist."""
        deleted_ids = self.deleted_ids
        collections = list_top_collections(self.plan.process.key)
        collections += [self.bodies.get_collection(outcome.change) for outcome in self.outcomes]
        return [collection for collection in collections if collection.set_id not in deleted_ids]

    def build_renames(self, live_suite: Suite[Live]) -> dict[str, str]:
        """Map the labels of the evaluators in `live_suite` to the names that the plan uses."""
        names = {row["id"]: name for name, row in self.bodies.evaluators.rows.items()}
        return build_label_renames(live_suite.evaluators or (), names)

    def are_creates_listed(self, live_suite: Suite[Live]) -> bool:
        return {outcome.id for outcome in self.creates} <= {
            live_object.id for live_object in live_suite
        }

    def get_identity(self, change: Change) -> _Identity:
        return _build_identity(change.subject, self.bodies.get_set_id(change), change.after or {})

    def list_new_objects(self, live_suite: Suite[Live]) -> list[tuple[_Identity, Live]]:
        """Return each object of `live_suite` that the plan did not read, with its identity.

        Return an empty list if this run created all of them.
        """
        planned_ids = {live_object.id for live_object in self.plan.live}
        known_ids = planned_ids | {outcome.id for outcome in self.outcomes}
        if all(live_object.id in known_ids for live_object in live_suite):
            return []
        return [
            (
                _build_identity(live_object, parent.id if parent else None, live_object.fields),
                live_object,
            )
            for live_object, parent in live_suite.iterate_with_sets()
            if live_object.id not in planned_ids
        ]

    def find_originals(self, live_suite: Suite[Live]) -> dict[str, Live]:
        """Map the id of each duplicate that this run created to an older copy in `live_suite`."""
        if not (new_objects := self.list_new_objects(live_suite)):
            return {}
        created_ids = {outcome.id for outcome in self.creates}
        originals: dict[str, Live] = {}
        for identity_group in group_by(new_objects, itemgetter(0)).values():
            copies = [live_object for _, live_object in identity_group]  # oldest first
            # A manifest may declare one schedule several times, so that many copies remain.
            expected_count = sum(live_object.id in created_ids for live_object in copies)
            duplicate_ids = [
                live_object.id
                for live_object in copies[expected_count:]
                if live_object.id in created_ids
            ]
            foreign_objects = [
                live_object
                for live_object in copies[:expected_count]
                if live_object.id not in created_ids
            ]
            originals |= dict(zip(duplicate_ids, foreign_objects, strict=True))
        return originals


def _build_identity(subject: Desired | Live, set_id: str | None, fields: JsonObject) -> _Identity:
    cron = " ".join(fields.get("cron", "").upper().split())
    return subject.kind, set_id, normalize_name(fields.get("name", subject.name)), cron


def verify_changes(
    session: Session, processes: Sequence[AppliedProcess], handled_ids: Set[str]
) -> tuple[list[str], list[str]]:
    """Read `processes` back, and return the problems that outlast polling, and the warnings.

    Raise DuplicateCreateError if this run created a duplicate that is not in `handled_ids`.
    """
    problems: list[str] = []
    warnings: list[str] = []
    written_at = session.clock.get_time()
    for batch in _split_into_batches(processes):
        for new_problems, new_warnings in _verify_batch(session, batch, written_at, handled_ids):
            problems += new_problems
            warnings += new_warnings
    return problems, list(dict.fromkeys(warnings))


def _split_into_batches(processes: Sequence[AppliedProcess]) -> Iterator[list[AppliedProcess]]:
    """Split `processes` between sets, so that their objects are never all in memory twice."""
    batch: list[AppliedProcess] = []
    change_count = 0
    for process in processes:
        deleted_ids = process.deleted_ids
        outcomes_by_set: dict[str | None, list[Outcome]] = {}
        for outcome in process.outcomes:
            set_id = process.bodies.get_collection(outcome.change).set_id
            group_key = None if set_id in deleted_ids else set_id
            outcomes_by_set.setdefault(group_key, []).append(outcome)
        batch_outcomes: list[Outcome] = []
        for outcomes in outcomes_by_set.values():
            batch_outcomes += outcomes
            change_count += len(outcomes)
            if change_count >= BATCH_SIZE:
                yield [*batch, process._replace(outcomes=batch_outcomes)]
                batch, batch_outcomes, change_count = [], [], 0
        if batch_outcomes:
            batch.append(process._replace(outcomes=batch_outcomes))
    if batch:
        yield batch


def _verify_batch(
    session: Session, batch: list[AppliedProcess], written_at: float, handled_ids: Set[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the problems and warnings of each process in `batch`, polling while it has problems."""

    def list_collections() -> list[Collection]:
        return [collection for process in batch for collection in process.list_collections()]

    polls = poll_collections(session, list_collections, "Verifying", written_at)
    for rows, is_last_attempt in polls:
        pending_processes = []
        for process in batch:
            live_suite = build_live_suite(session.backend, process.plan.process.key, rows)
            duplicate_ids = process.find_originals(live_suite).keys() - handled_ids
            # While lists lag, a duplicate set could be removed without its contents.
            if duplicate_ids and (is_last_attempt or process.are_creates_listed(live_suite)):
                raise DuplicateCreateError(process.plan.process, duplicate_ids)
            problems = _find_problems(process, live_suite, rows)
            if problems and not is_last_attempt:
                pending_processes.append(process)
                continue
            evaluators = {evaluator.name: evaluator for evaluator in live_suite.evaluators or ()}
            for name in process.plan.evaluators:
                evaluators.pop(name, None)  # the plan has already warned of it
            yield problems, list(warn_of_missing_external_ids(evaluators))
        if not (batch := pending_processes):
            return
        verify_totals(session)


def _find_problems(process: AppliedProcess, live_suite: Suite[Live], rows: Rows) -> list[str]:
    """Return the problems of `process` that the read-back `live_suite` and `rows` show."""
    new_objects = process.list_new_objects(live_suite)
    # The contents of a removed duplicate set have no id: the original set must contain them.
    unresolved_outcomes = [outcome for outcome in process.outcomes if outcome.id is None]
    pairing = start_pairing(unresolved_outcomes, new_objects).extend_by_key(
        lambda outcome: process.get_identity(outcome.change), itemgetter(0)
    )
    outcomes = [outcome for outcome in process.outcomes if outcome.id is not None]
    for outcome, match in pairing.pairs:
        outcomes.append(outcome._replace(id=match[1].id) if match else outcome)
    process = process._replace(outcomes=outcomes)
    return [
        *_find_mismatches(process, live_suite),
        *_find_failed_deletes(process, rows),
        *_find_remaining_duplicates(process, new_objects),
    ]


def _find_mismatches(process: AppliedProcess, live_suite: Suite[Live]) -> Iterator[str]:
    """Yield a problem for each write of `process` that `live_suite` lacks or stores differently."""
    renames = process.build_renames(live_suite)
    live_by_id: dict[str | None, Live] = {live_object.id: live_object for live_object in live_suite}
    for outcome in process.outcomes:
        change, live_object = outcome.change, live_by_id.get(outcome.id)
        if change.action is Action.DELETE:
            continue
        if outcome.id is None:
            yield f"{change} was in a duplicate set, and the older set lacks it: apply again"
            continue
        if live_object is None:
            yield f"{change} was written, but is not there"
            continue
        stored_fields = get_relabeled_fields(live_object, renames)
        expected_object = _build_expected_object(
            change, process.edited_fields.get(live_object.id, set())
        )
        changed_fields = find_changed_fields(expected_object, stored_fields, live_object.handle)
        if process.recorder:
            process.recorder.record_read_back(change, live_object, stored_fields, changed_fields)
        if changed_fields:
            mismatch_texts = [
                _format_mismatch(name, sent_value, stored_fields[name])
                for name, sent_value in changed_fields.items()
            ]
            yield (
                f"{change}: the service stored something else in {', '.join(changed_fields)} "
                f"({'; '.join(mismatch_texts)}). "
                "If the values are equivalent, `evalsync pull --update` adopts the stored form"
            )


def _build_expected_object(change: Change, edited_fields: set[str]) -> Desired:
    """Return the object that `change` writes, and what it preserves except `edited_fields`."""
    assert change.desired is not None
    if change.live is None:
        return change.desired
    preserved_fields = {
        name: value
        for name, value in (change.after or {}).items()
        if not is_empty(value) and name not in edited_fields
    }
    return change.desired._replace(fields=preserved_fields | change.desired.fields)


def _format_mismatch(field: str, sent_value: Json, stored_value: Json) -> str:
    """Format `sent_value` and `stored_value`, skipping most of a long common prefix."""
    values = [hide_secrets(value, [field]) for value in (sent_value, stored_value)]
    texts = [json.dumps(value, ensure_ascii=False, sort_keys=True) for value in values]
    texts = list(map(redact_credentials, texts))
    prefix_length = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False))))
    if prefix_length > _MAX_VALUE_LENGTH // 2:
        texts = [f"...{text[prefix_length - _MAX_VALUE_LENGTH // 4 :]}" for text in texts]
    sent_text, stored_text = (truncate_text(text, _MAX_VALUE_LENGTH) for text in texts)
    return f"sent {sent_text}, stored {stored_text}"


def _find_failed_deletes(process: AppliedProcess, rows: Rows) -> Iterator[str]:
    """Yield the deletes of `process` still in `rows`. A Suite would omit orphaned schedules."""
    changes = (outcome.change for outcome in process.outcomes)
    deletes = [change for change in changes if change.action is Action.DELETE]
    collections = set(map(process.bodies.get_collection, deletes))
    listed_ids = {row["id"] for collection in collections for row in rows.get(collection, ())}
    for change in deletes:
        if change.id in listed_ids:
            yield f"{change} is still there after its delete"


def _find_remaining_duplicates(
    process: AppliedProcess, new_objects: Sequence[tuple[_Identity, Live]]
) -> Iterator[str]:
    """Yield a problem for each of `new_objects` that duplicates a create of `process`."""
    fields_by_id: dict[str | None, JsonObject] = {
        live_object.id: live_object.fields for _, live_object in new_objects
    }
    applied_ids = {outcome.id for outcome in process.outcomes}
    # Without the cron, since a second schedule of a set is billed whenever it fires.
    foreign_objects = {
        identity[:-1]: live_object
        for identity, live_object in new_objects
        if live_object.id not in applied_ids
    }
    for outcome in process.creates if foreign_objects else ():
        if duplicate := foreign_objects.get(process.get_identity(outcome.change)[:-1]):
            if duplicate.kind is Kind.EVAL_SET:
                hint = "compare the evaluations of the two in the browser"
            elif is_json_equal(duplicate.fields, fields_by_id.get(outcome.id)):
                hint = "delete that one in the browser, unless a concurrent apply removes it"
            else:
                hint = "it differs, so compare the two in the browser"
            yield f"{outcome.change} now has a duplicate, with the id {duplicate.id}: {hint}"
