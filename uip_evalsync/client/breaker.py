"""A circuit breaker: distinguishes random failures, a broken collection and an outage."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from uip_evalsync.backends.base import Collection
from uip_evalsync.client.clock import MAX_WAIT_SECONDS, Clock
from uip_evalsync.client.retry import MAX_ATTEMPTS
from uip_evalsync.errors import AccessDeniedError, ServiceError, SignInError, TransientError

# This many consecutive failures of one type are not random.
_FAILURE_THRESHOLD = 8
# A few inaccessible processes cannot cause this many denials. An expired session does.
_MAX_CONSECUTIVE_DENIALS = 100


class CircuitState(Enum):
    CLOSED = auto()  # writes are sent
    FAILING = auto()  # some have failed since the last success
    HALF_OPEN = auto()  # their collections are abandoned, and other changes are sent as probes
    OPEN = auto()  # a probe failed too, or no call can succeed: the run stops


@dataclass
class _FailureStreak:
    """The failures since the last success."""

    started_at: float = 0.0
    denial_count: int = 0
    failed_collections: list[Collection] = field(default_factory=list)
    """The collection of each change that exhausted its retries."""
    uncertain_count: int = 0
    """Creates with an unknown outcome that await a lookup."""
    lookup_count: int = 0


class CircuitBreaker:
    """Records the outcome of each write, and decides which further writes are sent."""

    def __init__(self, clock: Clock) -> None:
        self.state = CircuitState.CLOSED
        self._clock = clock
        self._streak = _FailureStreak()
        self._denials_by_process: Counter[str] = Counter()
        self._abandoned_collections: set[Collection] = set()
        self._max_uncertain_count = _FAILURE_THRESHOLD

    def can_start_write(self, in_flight_count: int) -> bool:
        """Return whether another write may start beside the `in_flight_count` writes."""
        streak = self._streak
        if streak.uncertain_count and self._has_timed_out():
            return False
        # After a lookup or a probe, each write in flight is likely to fail too.
        is_failure_likely = streak.lookup_count or self.state is CircuitState.HALF_OPEN
        at_risk_count = in_flight_count if is_failure_likely else 0
        return streak.uncertain_count + at_risk_count < self._max_uncertain_count

    def can_resend_creates(self) -> bool:
        """Return whether to resend the creates that a lookup did not find."""
        return self._streak.lookup_count < MAX_ATTEMPTS and not self._has_timed_out()

    def get_skip_reason(self, collection: Collection) -> str:
        """Return why no further write to `collection` is sent, or "" if writes continue."""
        if self._denials_by_process[collection.process_key] >= _FAILURE_THRESHOLD:
            return "access is denied"
        if collection in self._abandoned_collections:
            return "the service keeps failing on changes like it"
        return ""

    def record_success(self, collection: Collection) -> None:
        """Record a successful write to `collection`, which ends the failure streak."""
        self._denials_by_process[collection.process_key] = 0
        self._streak = _FailureStreak()
        if self.state is not CircuitState.OPEN:
            self.state = CircuitState.CLOSED

    def record_uncertain_create(self) -> None:
        self._start_streak()
        self._streak.uncertain_count += 1

    def record_lookup(self, create_count: int, found_count: int) -> None:
        """Record that a lookup of `create_count` uncertain creates found `found_count` of them."""
        # A lookup reads whole lists, so batch more creates if they succeed without a response.
        batch_size = 4 * found_count if found_count == create_count else 0
        self._max_uncertain_count = max(batch_size, _FAILURE_THRESHOLD)
        self._streak.uncertain_count = 0
        self._streak.lookup_count += 1

    def record_failure(self, collection: Collection, error: ServiceError, is_probe: bool) -> None:
        """Record that a change in `collection` has failed permanently with `error`."""
        if isinstance(error, SignInError):
            self.state = CircuitState.OPEN
        elif isinstance(error, AccessDeniedError):
            self._denials_by_process[collection.process_key] += 1
            self._streak.denial_count += 1
            if self._streak.denial_count >= _MAX_CONSECUTIVE_DENIALS:
                self.state = CircuitState.OPEN
        elif isinstance(error, TransientError) and self.state is not CircuitState.OPEN:
            self._record_exhausted_retries(collection, error, is_probe)

    def _record_exhausted_retries(
        self, collection: Collection, error: TransientError, is_probe: bool
    ) -> None:
        """Count `error` in `collection`, and change `state` at the failure threshold."""
        has_probe_failed = is_probe and self.state is CircuitState.HALF_OPEN
        if has_probe_failed or error.retry_after > MAX_WAIT_SECONDS:
            self.state = CircuitState.OPEN
            return
        self._start_streak()
        self._streak.failed_collections.append(collection)
        if len(self._streak.failed_collections) >= _FAILURE_THRESHOLD or self._has_timed_out():
            self._abandoned_collections.update(self._streak.failed_collections)
            # Throttling and connection failures are not specific to a collection.
            self.state = CircuitState.HALF_OPEN if error.is_uncertain else CircuitState.OPEN
            # The probes get a new timeout and lookup budget.
            self._streak.started_at = self._clock.get_time()
            self._streak.lookup_count = 0

    def _start_streak(self) -> None:
        if self.state is CircuitState.CLOSED:
            self.state = CircuitState.FAILING
            self._streak.started_at = self._clock.get_time()

    def _has_timed_out(self) -> bool:
        elapsed_seconds = self._clock.get_time() - self._streak.started_at
        return self.state is not CircuitState.CLOSED and elapsed_seconds > MAX_WAIT_SECONDS
