"""Estimates and enforces the service's rate limit, from successes and 429s, 503s and timeouts.

The algorithm is TCP's congestion control. The limit doubles each round trip until the first
congestion (slow start). It then drops to just below the accepted throughput (as in Westwood, which
tolerates random loss), and follows CUBIC's curve: a plateau near that estimate, then cubic growth.
Consecutive 429 responses delay all requests.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, takewhile
from math import ceil, inf
from typing import Self

from uip_evalsync.client.clock import MAX_WAIT_SECONDS, WAIT_SLICE_SECONDS, Clock
from uip_evalsync.client.retry import INITIAL_BACKOFF_SECONDS
from uip_evalsync.errors import RunInterruptedError, TransientError

log = logging.getLogger(__name__)

INITIAL_CONCURRENCY = 16
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 40, 128
_MIN_TOLERATED_SHARE, _MAX_TOLERATED_SHARE = 0.035, 0.25
_MIN_RECOVERY_COUNT = 5
_SHARE_SMOOTHING = 0.005
_FREQUENT_RANDOM_SHARE = 0.05
_PLATEAU_SECONDS = 2.0
_PLATEAU_SUCCESS_COUNT = 200  # exceeding a limit costs a few rejections, so it must be this rare
_PLATEAU_FACTOR = 0.96  # of the estimate, since requests do not arrive as evenly as they are sent
_CUBIC_COEFFICIENT = 0.1
_PACING_GAIN = 1.2  # as in Linux, so that pacing does not leave a concurrency limit unused
_LATENCY_SMOOTHING = 0.05
_MIN_LATENCY_SECONDS = 0.001
_HISTORY_SECONDS = 120.0
_MIN_LOGGED_COOLDOWN_SECONDS = 3.0
_MAX_INTERVAL_SECONDS = 1.5  # between the requests of one permit, so that a read stays fresh


class RateLimitEstimator:
    """Sets `concurrency` and `rate` (requests per second). Non-blocking; not thread-safe."""

    def __init__(self) -> None:
        self.concurrency = INITIAL_CONCURRENCY
        self.rate = inf
        self.latency = _MIN_LATENCY_SECONDS
        self._success_count = 0
        self.congested_at: float | None = None
        self._estimated_concurrency = self.estimated_rate = 0.0
        self._random_rejection_ratio = 0.0
        """The share of requests that are rejected whatever the load."""
        self._recovery_count = 0
        """The successes of requests that started after the last congestion."""
        self._success_times: deque[float] = deque()
        self._outcomes: deque[bool] = deque(maxlen=_MAX_SAMPLE_SIZE)
        """True for a rejection, most recent first."""

    def record_success(self, now: float, latency: float, permit_count: int) -> None:
        """Raise the limit after a success. `permit_count` is the number of permits in use."""
        self._success_count += 1
        self._record_outcome(is_rejection=False)
        self._success_times.append(now)
        while self._success_times[0] < now - _HISTORY_SECONDS:
            self._success_times.popleft()
        weight = max(1 / self._success_count, _LATENCY_SMOOTHING)
        self.latency += weight * (max(latency, _MIN_LATENCY_SECONDS) - self.latency)
        if self.congested_at is not None:
            self._recovery_count += now - latency >= self.congested_at
            self._update_limit(now - self.congested_at)
        elif self.concurrency < 2 * permit_count:  # an unused limit must not grow
            self.concurrency += 1

    def record_rejection(self, now: float, retry_after: float, in_flight_count: int) -> bool:
        """Lower the limit on congestion, and return whether the service rejects every request.

        `in_flight_count` excludes the rejected request. In a burst of rejections each one replaces
        the estimate, so the last one counts only the requests that were accepted.
        """
        if not self._record_outcome(is_rejection=True):
            return False
        throughput = self._measure_throughput(max(retry_after, 1.0))
        self._estimated_concurrency = max(in_flight_count, throughput * self.latency)
        self.estimated_rate = max(_PACING_GAIN * in_flight_count / self.latency, throughput)
        self.congested_at, self._recovery_count = now, 0
        self._update_limit(0.0)
        return not in_flight_count and all(islice(self._outcomes, 3))

    def _measure_throughput(self, window_seconds: float) -> float:
        """Return the successes per second in the `window_seconds` up to the last success."""
        window_start = self._success_times[-1] - window_seconds if self._success_times else 0.0
        recent_times = list(
            takewhile(lambda time: time > window_start, reversed(self._success_times))
        )
        return max(len(recent_times), 1) / window_seconds

    def _is_congested(self) -> bool:
        """Return whether the last two round trips had more rejections than random loss explains."""
        sample_size = min(max(2 * self.concurrency, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
        tolerated_share = min(
            _MIN_TOLERATED_SHARE + 3 * self._random_rejection_ratio, _MAX_TOLERATED_SHARE
        )
        if self.rate < self.estimated_rate and self._recovery_count >= _MIN_RECOVERY_COUNT:
            tolerated_share = _MAX_TOLERATED_SHARE  # the service has accepted this load before
        return sum(islice(self._outcomes, sample_size)) > 1.5 + tolerated_share * sample_size

    def _record_outcome(self, is_rejection: bool) -> bool:
        """Append `is_rejection` to the outcomes, and return whether they show congestion."""
        self._outcomes.appendleft(is_rejection)
        if is_rejection and self._is_congested():
            return True
        if self.rate < self.estimated_rate:  # so a rejection is not caused by the load
            self._random_rejection_ratio += _SHARE_SMOOTHING * (
                is_rejection - self._random_rejection_ratio
            )
        return False

    def _update_limit(self, elapsed_seconds: float) -> None:
        """Set `concurrency` and `rate` for `elapsed_seconds` after the last congestion."""
        # An estimate from few requests is probed sooner.
        prior_success_count = self._success_count - self._recovery_count
        plateau_count = min(5 * prior_success_count + 1, _PLATEAU_SUCCESS_COUNT)
        progress = min(elapsed_seconds / _PLATEAU_SECONDS, self._recovery_count / plateau_count)
        # Frequent random rejections cause spurious congestion, whose estimate is too low.
        acceleration = max(self._random_rejection_ratio / _FREQUENT_RANDOM_SHARE, 1) ** 4
        curve_position = min(progress * acceleration, 7)
        factor = _PLATEAU_FACTOR * 2 ** (_CUBIC_COEFFICIENT * (curve_position - 1) ** 3)
        # Slow start again, so that a wrong estimate costs one rejection and not a burst.
        self.concurrency = min(ceil(self._estimated_concurrency * factor), 1 + self._recovery_count)
        self.rate = self.estimated_rate * factor


class RateLimiter:
    """A semaphore with pacing. `max_concurrency` caps the limit that `estimator` sets."""

    def __init__(
        self,
        estimator: RateLimitEstimator,
        max_concurrency: int,
        clock: Clock,
        stop_event: threading.Event,
    ) -> None:
        self.completed_permit_count = 0
        self.backoff_count = 0
        """The number of workers that are sleeping before a retry."""
        self._estimator = estimator
        self._max_concurrency = max_concurrency
        self._clock = clock
        self._stop_event = stop_event
        self._cooldown_end = self._next_start_time = -inf
        self._permit_count = self._in_flight_count = 0
        self._condition = threading.Condition()
        self._queue_lock = threading.Lock()
        """Held by the first waiting worker, so that a release notifies only one thread."""

    @property
    def concurrency(self) -> int:
        return min(self._estimator.concurrency, self._max_concurrency)

    def acquire_permit(self, deadline: float, should_ignore_stop: bool) -> None:
        """Block until a request may start. Raise TransientError if a cooldown passes `deadline`."""
        with self._queue_lock:
            while should_ignore_stop or not self._stop_event.is_set():
                with self._condition:
                    now = self._clock.get_time()
                    if self._cooldown_end > max(now, deadline):
                        raise build_long_wait_error(self._cooldown_end - now)
                    if self._permit_count >= self.concurrency:
                        self._condition.wait(WAIT_SLICE_SECONDS)
                        continue
                    delay = max(self._cooldown_end, self._next_start_time) - now
                    if delay <= 0:
                        self._permit_count += 1
                        self._reserve_start(now)
                        return
                self._clock.sleep(delay, self._stop_event)
        raise RunInterruptedError("interrupted")

    def release_permit(self, is_success: bool) -> None:
        """Free one permit, and count it as completed if `is_success`."""
        with self._condition:
            self.completed_permit_count += is_success
            self._permit_count -= 1
            self._condition.notify()

    def sleep_before_retry(self, seconds: float) -> None:
        """Sleep for `seconds`, and count this worker in `backoff_count` meanwhile."""
        with self._condition:
            self.backoff_count += 1
        try:
            self._clock.sleep(seconds, self._stop_event)
        finally:
            with self._condition:
                self.backoff_count -= 1

    def pace_next_request(self) -> None:
        """Delay a permit's next request, bypassing the queue. In a cooldown, raise an error."""
        with self._condition:
            delay = self._reserve_start(self._clock.get_time())
        if delay > 0:
            self._clock.sleep(min(delay, _MAX_INTERVAL_SECONDS), self._stop_event)
        if self._cooldown_end > self._clock.get_time():
            raise _build_throttled_error("run again later", 0.0)

    def start_request(self) -> float:
        """Count a request as in flight until `finish_request`, and return its start time."""
        with self._condition:
            self._in_flight_count += 1
        return self._clock.get_time()

    def finish_request(self, started_at: float, error: BaseException | None) -> None:
        """Report a request's outcome to the estimator. `error` is None for a success."""
        with self._condition:
            self._in_flight_count -= 1
            now = self._clock.get_time()
            if error is None:
                self._estimator.record_success(now, now - started_at, self._permit_count)
            elif isinstance(error, TransientError) and (error.is_throttled or error.is_overloaded):
                self._record_rejection(now, error)

    def _reserve_start(self, now: float) -> float:
        """Reserve the next request's start time, and return the seconds from `now` until then."""
        # A token bucket one round trip deep: a late start does not postpone the next one.
        start_time = max(self._next_start_time, now - self._estimator.latency)
        self._next_start_time = start_time + 1 / self._estimator.rate
        return start_time - now

    def _record_rejection(self, now: float, error: TransientError) -> None:
        """Start a cooldown for all workers, unless `error` affects only its own request."""
        seconds = error.retry_after or INITIAL_BACKOFF_SECONDS
        is_blocked = self._estimator.record_rejection(now, seconds, self._in_flight_count)
        if not error.is_throttled or not (is_blocked or seconds > MAX_WAIT_SECONDS):
            return
        is_new_cooldown = self._cooldown_end <= now
        if is_new_cooldown and _MIN_LOGGED_COOLDOWN_SECONDS <= seconds <= MAX_WAIT_SECONDS:
            log.info("The service is limiting calls: waiting %.0f s.", seconds)
        self._cooldown_end = max(self._cooldown_end, now + seconds)


@dataclass
class Permit:
    """One slot of the limiter's concurrency, held for the `with` block."""

    _limiter: RateLimiter
    _deadline: float
    _should_ignore_stop: bool
    _has_sent_request: bool = False

    def __enter__(self) -> Self:
        self._limiter.acquire_permit(self._deadline, self._should_ignore_stop)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._limiter.release_permit(is_success=error_type is None)

    def send_request[T, *Arguments](
        self, method: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        """Call the backend's `method` once with `arguments`, and report the outcome."""
        if self._has_sent_request:
            self._limiter.pace_next_request()
        self._has_sent_request = True
        started_at = self._limiter.start_request()
        try:
            result = method(*arguments)
        except BaseException as error:
            if isinstance(error, TransientError) and error.retry_after > MAX_WAIT_SECONDS:
                error.hint = build_long_wait_error(error.retry_after).hint
            self._limiter.finish_request(started_at, error)
            raise
        self._limiter.finish_request(started_at, None)
        return result


def build_long_wait_error(seconds: float) -> TransientError:
    """Return the error for a `Retry-After` of `seconds`, which exceeds MAX_WAIT_SECONDS."""
    hint = (
        f"the service asks for a pause of {seconds:,.0f} s, and evalsync waits at most "
        f"{MAX_WAIT_SECONDS:.0f} s for one call: run again later"
    )
    return _build_throttled_error(hint, seconds)


def _build_throttled_error(hint: str, retry_after: float) -> TransientError:
    message = "the service is throttling requests"
    return TransientError(
        message, hint, is_uncertain=False, is_throttled=True, retry_after=retry_after
    )
