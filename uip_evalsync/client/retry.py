"""The retry policy: which failed requests are repeated, how often, and with what backoff."""

from collections.abc import Sequence
from random import uniform
from typing import NamedTuple

from uip_evalsync.errors import TransientError

MAX_ATTEMPTS = 6
MAX_THROTTLED_ATTEMPTS = 10
INITIAL_BACKOFF_SECONDS = 0.3
_MAX_BACKOFF_SECONDS = 4.8


class FailedAttempt(NamedTuple):
    error: TransientError
    success_count: int
    """The number of other requests that had succeeded when it failed."""


def can_retry(attempts: Sequence[FailedAttempt], is_idempotent: bool) -> bool:
    """Return whether to repeat a request after `attempts`, the most recent of which is last."""
    error, success_count = attempts[-1]
    if error.is_uncertain and not is_idempotent:
        return False
    failure_count = sum(not attempt.error.is_throttled for attempt in attempts)
    # A throttled attempt counts only while no other request passes the rate limit either.
    stalled_count = sum(attempt.success_count == success_count for attempt in attempts)
    return failure_count < MAX_ATTEMPTS and stalled_count < MAX_THROTTLED_ATTEMPTS


def compute_backoff(attempts: Sequence[FailedAttempt]) -> float:
    """Return the seconds to wait after `attempts`: exponential with jitter, or `Retry-After`."""
    exponent = min(len(attempts), MAX_ATTEMPTS) - 1
    seconds = min(INITIAL_BACKOFF_SECONDS * 2.0**exponent, _MAX_BACKOFF_SECONDS)
    return max(seconds + uniform(0, INITIAL_BACKOFF_SECONDS), attempts[-1].error.retry_after)
