"""Sends the changes of plans concurrently, in dependency order, until the circuit breaker opens."""

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from uip_evalsync.client.breaker import CircuitBreaker, CircuitState
from uip_evalsync.client.retry import MAX_ATTEMPTS
from uip_evalsync.client.session import Session, TaskBatch
from uip_evalsync.errors import RunInterruptedError, ServiceError, SignInError, TransientError
from uip_evalsync.model.plans import Action, Change, ProcessPlan
from uip_evalsync.model.results import Outcome, Status
from uip_evalsync.sync.apply.conflicts import ConflictError
from uip_evalsync.sync.apply.recorder import Recorder
from uip_evalsync.sync.apply.writes import UnknownOutcomeError, Write, resolve_creates
from uip_evalsync.sync.live.bodies import BodyBuilder
from uip_evalsync.sync.plan.order import ChangeGraph


class WriteScheduler:
    """In each method, `index` is a change's index in the concatenated changes of `plans`."""

    def __init__(
        self,
        session: Session,
        plans: Sequence[ProcessPlan],
        recorders: Mapping[str, Recorder] = frozendict(),
    ) -> None:
        self.halted_by: ServiceError | None = None
        criteria_key = session.backend.criteria_key
        self.bodies = {plan.process.key: BodyBuilder(plan, criteria_key) for plan in plans}
        self.edited_fields: dict[str, set[str]] = {}
        """By object id, the unmanaged fields that changed between the plan and the write."""
        self._session = session
        self.recorders = recorders
        self._changes = [change for plan in plans for change in plan.changes]
        self._process_keys = [plan.process.key for plan in plans for _ in plan.changes]
        self._graph = ChangeGraph(plans)
        self._known_ids = {live_object.id for plan in plans for live_object in plan.live}
        self._writes: dict[int, Write] = {}
        """By index, the writes that have started and not succeeded."""
        self._applied_changes: dict[str, Change] = {}
        """By object id, the updates and deletes that succeeded."""
        self._ready_indexes: deque[int] = deque()
        self._outcomes: dict[int, Outcome] = {}
        self._unconfirmed_creates: dict[int, TransientError] = {}
        self._last_unconfirmed_at = 0.0
        self._breaker = CircuitBreaker(session.clock)

    def apply_changes(self) -> list[Outcome]:
        """Return one outcome per change, in plan order."""
        for index, change in enumerate(self._changes):
            if change.held_back:
                self._hold_change(index, change.hold_reason)
        self._queue_ready_changes()
        batch: TaskBatch[int, None] = TaskBatch(self._session)
        while True:
            while self._ready_indexes and batch.has_capacity and self._can_start_write(batch):
                self._start_write(batch)
            if batch.pending_count:
                self._finish_write(*batch.wait_for_next_task())
                self._session.report_progress("Applying", len(self._outcomes), len(self._changes))
            elif self._unconfirmed_creates:
                self._resolve_unconfirmed_creates()
            else:
                return [self._build_outcome(index) for index in range(len(self._changes))]

    def _can_start_write(self, batch: TaskBatch[int, None]) -> bool:
        is_stopped = self._session.stop_event.is_set()
        return not is_stopped and self._breaker.can_start_write(batch.pending_count)

    def _queue_ready_changes(self) -> None:
        """Queue the changes whose dependencies are complete, and skip the held-back ones."""
        while indexes := self._graph.pop_ready_indexes():
            for index in indexes:
                if index not in self._outcomes and (blocker := self._find_held_dependency(index)):
                    self._hold_change(index, f"it depends on {blocker}, which is held back")
                if index in self._outcomes:
                    self._graph.mark_done(index)
                else:
                    self._ready_indexes.append(index)

    def _complete_change(self, index: int) -> None:
        self._graph.mark_done(index)
        self._queue_ready_changes()

    def _find_held_dependency(self, index: int) -> Change | None:
        """Return a held-back prerequisite of change `index`, or None if it has none."""
        for dependency_index in self._graph.prerequisites.get(index, ()):
            dependency = self._changes[dependency_index]
            if self._outcomes.get(dependency_index, dependency).held_back:
                return dependency
        return None

    def _hold_change(self, index: int, reason: str) -> None:
        change = self._changes[index]
        self._outcomes[index] = Outcome(change, Status.SKIPPED, change.id, reason, held_back=True)

    def _start_write(self, batch: TaskBatch[int, None]) -> None:
        """Submit the next ready change to the session's workers, and add it to `batch`."""
        # A probe comes from the end of the queue, which is probably in another collection.
        is_probe = self._breaker.state is CircuitState.HALF_OPEN
        index = self._ready_indexes.pop() if is_probe else self._ready_indexes.popleft()
        write = self._writes.get(index) or self._build_write(index)
        self._writes[index] = write
        write.is_probe = is_probe
        task = partial(write.send_requests, self._session, self._breaker, self._applied_changes)
        batch.add_task(index, self._session.submit_task(task))

    def _build_write(self, index: int) -> Write:
        change, bodies = self._changes[index], self.bodies[self._process_keys[index]]
        body = bodies.build_body(change)
        if change.desired and change.desired.unknown_fields:
            body = {**change.desired.unknown_fields, **body}
        row = change.live.handle.row if change.live else None
        return Write(change, bodies.get_collection(change), body, row)

    def _finish_write(self, index: int, task: Future[None]) -> None:
        """Record the result of the completed `task`, which sent change `index`."""
        write = self._writes[index]
        if write.row:
            self._known_ids.add(write.row["id"])
            self._report_response(index)
        try:
            task.result()
        except RunInterruptedError:
            return
        except ConflictError as error:
            self._hold_change(index, error.message)
            self._complete_change(index)
        except UnknownOutcomeError as error:
            self._report_response(index)
            self._last_unconfirmed_at = self._session.clock.get_time()
            self._unconfirmed_creates[index] = error.cause
            self._breaker.record_uncertain_create()
        except ServiceError as error:
            self._record_failure(index, error)
        else:
            self._record_success(index)

    def _report_response(self, index: int) -> None:
        """Pass the response to change `index` to its process's recorder, if there is one."""
        write, recorder = self._writes[index], self.recorders.get(self._process_keys[index])
        if recorder and write.change.action is Action.CREATE:
            recorder.record_response(write.change, write.row)
        elif recorder and write.update_response:
            recorder.record_response(write.change, write.update_response)

    def _record_success(self, index: int) -> None:
        """Mark change `index` as done, and queue the changes that waited for it."""
        write = self._writes.pop(index)
        assert write.row is not None
        change, object_id = write.change, write.row["id"]
        if change.action is Action.CREATE:
            self.bodies[self._process_keys[index]].record_create(change, write.row)
        else:
            self._applied_changes[object_id] = change
        if write.edited_fields:
            self.edited_fields[object_id] = write.edited_fields
        self._outcomes[index] = Outcome(change, Status.DONE, object_id)
        self._breaker.record_success(write.collection)
        self._complete_change(index)

    def _record_failure(self, index: int, error: ServiceError, reason_prefix: str = "") -> None:
        """Mark change `index` as failed. Its dependents never become ready, so they are skipped."""
        write = self._writes[index]
        object_id = write.row["id"] if write.row else None
        reason = reason_prefix + error.message
        self._outcomes[index] = Outcome(write.change, Status.FAILED, object_id, reason, error.hint)
        self._breaker.record_failure(write.collection, error, write.is_probe)
        if self._breaker.state is CircuitState.OPEN:
            self._halt_run(error)

    def _halt_run(self, error: ServiceError) -> None:
        if not self._session.stop_event.is_set():
            self.halted_by = error
            self._session.stop_event.set()

    def _resolve_unconfirmed_creates(self) -> None:
        """Determine which unconfirmed creates took effect. No write may be in flight."""
        causes, self._unconfirmed_creates = self._unconfirmed_creates, {}
        creates = [self._writes[index] for index in causes]
        try:
            self._session.sleep(max(cause.retry_after for cause in causes.values()))
            resolve_creates(self._session, creates, self._known_ids, self._last_unconfirmed_at)
        except (RunInterruptedError, ServiceError) as error:
            self._breaker.record_lookup(len(creates), 0)
            if isinstance(error, TransientError | SignInError):
                self._halt_run(error)
            for index, cause in causes.items():
                self._record_failure(index, cause, "it may or may not have been created: ")
            return
        self._breaker.record_lookup(len(creates), sum(bool(write.row) for write in creates))
        can_resend = self._breaker.can_resend_creates()
        for index, cause in causes.items():
            write = self._writes[index]
            if write.row:
                self._ready_indexes.appendleft(index)  # it exists, but may still have to be paused
            elif can_resend and write.attempt_count < MAX_ATTEMPTS:
                self._ready_indexes.append(index)
            else:
                self._record_failure(index, cause)

    def _build_outcome(self, index: int) -> Outcome:
        """Return the outcome of change `index`, which is a skip unless one was recorded."""
        if index in self._outcomes:
            return self._outcomes[index]
        change = self._changes[index]
        write = self._writes.get(index)
        if write and (reason := self._breaker.get_skip_reason(write.collection)):
            return Outcome(change, Status.SKIPPED, change.id, reason)
        if write and write.is_sent:
            reason = "the run stopped before the service had confirmed it"
        elif self._session.stop_event.is_set():
            reason = "the run stopped first"
        elif change.action is Action.DELETE:
            reason = "deletes wait until the process's other changes have succeeded"
        else:
            reason = "it depends on a change that failed"
        return Outcome(change, Status.SKIPPED, change.id, reason)
