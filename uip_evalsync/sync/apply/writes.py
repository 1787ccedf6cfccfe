"""Sends the requests of one change, and resolves creates whose outcome is unknown."""

from collections.abc import Container, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

lazy from cronsim import CronSim, CronSimError

from uip_evalsync.backends.base import Backend, Collection, Row
from uip_evalsync.client.breaker import CircuitBreaker
from uip_evalsync.client.rate_limiter import Permit
from uip_evalsync.client.session import Session
from uip_evalsync.errors import (
    EvalsyncError,
    NotFoundError,
    RunInterruptedError,
    ServiceError,
    TransientError,
)
from uip_evalsync.model.plans import Action, Change
from uip_evalsync.pairing import start_pairing
from uip_evalsync.sync.apply.conflicts import ConflictError, check_fields, check_object_unused
from uip_evalsync.sync.live.paging import poll_collections, verify_totals
from uip_evalsync.text.names import normalize_name

# Longer than a create and a pause take through `uip`, with some clock skew.
_TRIGGER_MARGIN = timedelta(seconds=10)
_DELETED_REASON = (
    "it was deleted on the service after the plan was made "
    "(if it still exists, `evalsync doctor --write` checks the routes)"
)


class UnknownOutcomeError(EvalsyncError):
    """A create got no conclusive response, so the object may or may not exist."""

    def __init__(self, cause: TransientError) -> None:
        super().__init__(cause.message, cause.hint)
        self.cause = cause


@dataclass
class Write:
    """A change with its request body and the state of its attempts."""

    change: Change
    collection: Collection
    body: Row
    row: Row | None = None
    """The live object. For a create, set once it is known to exist."""
    update_response: Row | None = None
    attempt_count: int = 0
    is_sent: bool = False
    is_probe: bool = False
    """Sent to determine whether the whole service is down."""
    edited_fields: set[str] = field(default_factory=set)
    """The unmanaged fields that changed after the plan, and were sent with their new values."""

    def send_requests(
        self, session: Session, breaker: CircuitBreaker, applied_changes: Mapping[str, Change]
    ) -> None:
        """Apply the change on a worker thread, unless `breaker` tripped while it was queued."""
        if breaker.get_skip_reason(self.collection):
            raise RunInterruptedError("skipped")
        self.attempt_count += 1
        if self.change.action is Action.CREATE:
            self._create_object(session)
        elif self.change.action is Action.DELETE:
            with suppress(NotFoundError):
                session.retry_requests(partial(self._send_delete, session.backend, applied_changes))
        else:
            self._update_object(session)

    def _create_object(self, session: Session) -> None:
        """Send the create, and any pause. Raise UnknownOutcomeError if it is unconfirmed."""

        def send_create() -> Row:
            self.is_sent = True
            return session.backend.create_object(self.collection, self.body)

        is_paused = self.body.get("status") == "paused"
        if is_paused and not self.row and session.backend.can_run_sets:
            _wait_past_trigger_time(session, self.body["cronExpression"])
        try:
            self.row = self.row or session.call_with_retries(send_create, is_idempotent=False)
        except TransientError as error:
            raise (UnknownOutcomeError(error) if error.is_uncertain else error) from None
        if is_paused and self.row.get("status") != "paused":
            self._pause_new_schedule(session, self.row["id"])

    def _pause_new_schedule(self, session: Session, schedule_id: str) -> None:
        """Pause `schedule_id` even if `session` is stopped, since an active one is billed."""

        def send_pause(permit: Permit) -> None:
            permit.send_request(session.backend.set_paused, self.collection, schedule_id, True)

        try:
            session.retry_requests(send_pause, should_ignore_stop=True)
        except EvalsyncError as error:
            raise ServiceError(
                f"it was created, but is active, since pausing it failed: {error.message}",
                "apply again before it fires",
            ) from None

    def _update_object(self, session: Session) -> None:
        """Send the update. A pause precedes a change of cron, and a resume follows it."""
        updates = {key: value for key, value in self.body.items() if key != "status"}
        send_update = partial(self._send_update, session.backend)
        if self.body.get("status") == "paused":
            session.retry_requests(partial(send_update, {}))
        if updates:
            session.retry_requests(partial(send_update, updates))
        if self.body.get("status") == "active":
            session.retry_requests(partial(send_update, {}))

    def _send_update(self, backend: Backend, updates: Row, permit: Permit) -> None:
        """Send `updates` if there are any, or else the schedule's status."""
        try:
            row = self._fetch_checked_row(permit, backend)
        except NotFoundError:
            raise ConflictError(_DELETED_REASON) from None
        self.is_sent = True
        if updates:
            arguments = self.collection, row, updates
            self.update_response = permit.send_request(backend.update_object, *arguments)
        else:
            is_paused = self.body["status"] == "paused"
            permit.send_request(backend.set_paused, self.collection, row["id"], is_paused)

    def _send_delete(
        self, backend: Backend, applied_changes: Mapping[str, Change], permit: Permit
    ) -> None:
        row = self._fetch_checked_row(permit, backend)
        check_object_unused(permit, backend, self.collection, row, applied_changes)
        self.is_sent = True
        permit.send_request(backend.delete_object, self.collection, row["id"])

    def _fetch_checked_row(self, permit: Permit, backend: Backend) -> Row:
        """Read the row from `backend`. Raise ConflictError if the write would overwrite an edit."""
        assert self.row is not None
        current_row = permit.send_request(backend.get_object, self.collection, self.row["id"])
        self.edited_fields |= check_fields(backend, self.change, self.body, current_row)
        return current_row


def _wait_past_trigger_time(session: Session, cron: str) -> None:
    """Sleep past an imminent trigger of `cron`, as a new schedule is active until it is paused."""
    now = datetime.now(UTC)
    with suppress(CronSimError, ValueError, StopIteration):  # an undo may restore any expression
        trigger_time = next(CronSim(cron, now - _TRIGGER_MARGIN))
        if trigger_time < now + _TRIGGER_MARGIN:
            session.sleep((trigger_time + _TRIGGER_MARGIN - now).total_seconds())


def resolve_creates(
    session: Session, creates: Sequence[Write], known_ids: Container[str], sent_at: float
) -> None:
    """Set the `row` of each of `creates` for which the service lists a new, matching object."""
    unresolved_creates = list(creates)

    def list_collections() -> list[Collection]:
        return [write.collection for write in unresolved_creates]

    for listed_rows, _ in poll_collections(session, list_collections, "Checking", sent_at):
        resolved_ids = {write.row["id"] for write in creates if write.row}
        candidates = [
            (collection, row)
            for collection, rows in listed_rows.items()
            for row in reversed(rows)
            if row["id"] not in known_ids and row["id"] not in resolved_ids
        ]
        pairing = start_pairing(unresolved_creates, candidates).extend_by_key(
            lambda write: _get_row_identity(write.collection, write.body),
            lambda candidate: _get_row_identity(*candidate),
        )
        for write, candidate in pairing.pairs:
            write.row = candidate[1] if candidate else None
        if not (unresolved_creates := pairing.unpaired_items):
            return
    verify_totals(session)


def _get_row_identity(collection: Collection, row: Row) -> Hashable:
    """Return the key by which `row` of `collection` matches a create: its name, or set and cron."""
    if "cronExpression" in row:
        cron_fields = str(row["cronExpression"]).upper().split()
        return collection, str(row.get("evalSetId")).lower(), *cron_fields
    return collection, normalize_name(str(row.get("name")).strip())
