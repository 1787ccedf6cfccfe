"""One operation's use of a backend: a thread pool whose requests are limited and retried."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import Empty, SimpleQueue
from typing import Self

from uip_evalsync.backends.base import Backend, Collection, Progress
from uip_evalsync.client.clock import MAX_WAIT_SECONDS, WAIT_SLICE_SECONDS, Clock
from uip_evalsync.client.rate_limiter import (
    Permit,
    RateLimiter,
    RateLimitEstimator,
    build_long_wait_error,
)
from uip_evalsync.client.retry import FailedAttempt, can_retry, compute_backoff
from uip_evalsync.errors import EvalsyncError, TransientError
from uip_evalsync.text.wording import format_count

log = logging.getLogger(__name__)

CONSISTENCY_TIMEOUT_SECONDS = 10.0


class _LinkedEvent(threading.Event):
    """Reads as set when `parent` is. Never sets `parent`, which belongs to the caller."""

    def __init__(self, parent: threading.Event) -> None:
        super().__init__()
        self._parent = parent

    def is_set(self) -> bool:
        return super().is_set() or self._parent.is_set()


class Session:
    def __init__(
        self,
        backend: Backend,
        parallelism: int | None = None,
        progress: Progress | None = None,
        stop_event: threading.Event | None = None,
    ) -> None:
        """Open a session on `backend`. `parallelism` and `progress` override its options."""
        parallelism = backend.parallelism if parallelism is None else parallelism
        if parallelism is not None and parallelism < 1:
            raise EvalsyncError(f"parallelism must be at least 1, not {parallelism}")
        max_concurrency = min(parallelism or backend.max_concurrency, backend.max_concurrency)
        self.backend = backend
        self.report_progress: Progress = progress or backend.progress or (lambda *_: None)
        self.stop_event = _LinkedEvent(stop_event or threading.Event())
        self.clock = Clock()
        backend.rate_limit_estimator = backend.rate_limit_estimator or RateLimitEstimator()
        self._estimator: RateLimitEstimator = backend.rate_limit_estimator
        self.limiter = RateLimiter(self._estimator, max_concurrency, self.clock, self.stop_event)
        self.unverified_totals: dict[Collection, list[str]] | None = {}
        """The ids of each collection that was read as one page whose total equals its length.
        None once a total has been seen to count a whole collection."""
        # The extra workers replace those that sleep before a retry.
        self._pool = ThreadPoolExecutor(max_concurrency + max_concurrency // 4, "evalsync")
        self._has_worker = False
        self._was_congested = self._estimator.congested_at is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.stop_event.set()  # ends the retries of unawaited tasks, such as unused prefetches
        self._pool.shutdown(wait=not error_type, cancel_futures=True)
        if self._estimator.congested_at is not None and not self._was_congested:
            rate = round(self._estimator.estimated_rate, 1)
            log.info("The service refused requests: settled on about %g a second.", rate)

    def submit_task[T](self, task: Callable[[], T]) -> Future[T]:
        """Run `task` on the thread pool, and return its future."""
        # Not the pool's own future, which is lost if the pool cannot start a thread.
        future: Future[T] = Future()

        def run_task() -> None:
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

        try:
            self._pool.submit(run_task)
        except RuntimeError as error:
            # The task is queued regardless, for the existing workers.
            if not self._has_worker:
                raise EvalsyncError(str(error), "allow this process more memory") from None
        self._has_worker = True
        return future

    def call_with_retries[T, *Arguments](
        self, method: Callable[[*Arguments], T], *arguments: *Arguments, is_idempotent: bool = True
    ) -> T:
        """Call the backend's `method` with `arguments` on this thread, with retries."""
        return self.retry_requests(
            lambda permit: permit.send_request(method, *arguments), is_idempotent=is_idempotent
        )

    def retry_requests[T](
        self,
        send_requests: Callable[[Permit], T],
        *,
        is_idempotent: bool = True,
        should_ignore_stop: bool = False,
    ) -> T:
        """Call `send_requests` with a permit, and again as a whole after a TransientError.

        Unless `is_idempotent`, retry only after an error that had no effect on the service.
        """
        deadline = self.clock.get_time() + MAX_WAIT_SECONDS + 1
        attempts: list[FailedAttempt] = []
        while True:
            try:
                with Permit(self.limiter, deadline, should_ignore_stop) as permit:
                    return send_requests(permit)
            except TransientError as error:
                attempts.append(FailedAttempt(error, self.limiter.completed_permit_count))
                seconds = compute_backoff(attempts)
                exceeds_deadline = self.clock.get_time() + seconds > deadline
                if exceeds_deadline or not can_retry(attempts, is_idempotent):
                    raise
                log.debug("%s; trying again in %.1f s", error.message, seconds)
            self.limiter.sleep_before_retry(seconds)

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`. Raise TransientError if that exceeds MAX_WAIT_SECONDS."""
        if seconds > MAX_WAIT_SECONDS:
            raise build_long_wait_error(seconds)
        self.clock.sleep(seconds, self.stop_event)

    def poll_for_consistency(self, written_at: float) -> Iterator[bool]:
        """Yield with backoff, once per read that polls for the effect of a write at `written_at`.

        The value is True for the last read, which starts once the consistency timeout has passed.
        """
        deadline = written_at + CONSISTENCY_TIMEOUT_SECONDS
        delay = 0.25
        while self.clock.get_time() < deadline:
            yield False
            self.sleep(min(delay, max(deadline - self.clock.get_time(), 0.0)))
            delay *= 2
        yield True

    def log_expected_duration(self, operation: str, call_count: int) -> None:
        """Log the expected duration of `operation`, if `call_count` calls take over a minute."""
        # Each call starts a process, so the cores limit the concurrency too.
        concurrency = min(self.limiter.concurrency, os.cpu_count() or 1)
        minutes = call_count * self.backend.seconds_per_call / concurrency / 60
        if minutes >= 1:
            log.info(
                "%s takes %s calls through %s: expect about %s. --backend http is faster.",
                operation,
                f"{call_count:,}",
                self.backend.target.backend,
                format_count(round(minutes), "minute"),
            )


def wait_for_result[T](task: Future[T]) -> T:
    """Return the result of `task`, polling so that Ctrl-C works on Windows."""
    while not task.done():
        wait([task], timeout=WAIT_SLICE_SECONDS)
    return task.result()


class TaskBatch[Tag, T]:
    """Pending tasks, returned in order of completion."""

    def __init__(self, session: Session) -> None:
        self._limiter = session.limiter
        self._completed_tasks: SimpleQueue[tuple[Tag, Future[T]]] = SimpleQueue()
        self.pending_count = 0

    @property
    def has_capacity(self) -> bool:
        """Whether the queue is below its bound: two tasks per worker, so that a stop is fast."""
        return self.pending_count < 2 * self._limiter.concurrency + self._limiter.backoff_count

    def add_task(self, tag: Tag, task: Future[T]) -> None:
        """Track `task`, which `wait_for_next_task` returns with `tag` once it completes."""
        self.pending_count += 1
        task.add_done_callback(lambda future: self._completed_tasks.put((tag, future)))

    def wait_for_next_task(self) -> tuple[Tag, Future[T]]:
        """Block until a task completes, and return it with its tag."""
        while True:
            try:
                completed_task = self._completed_tasks.get(timeout=WAIT_SLICE_SECONDS)
            except Empty:
                continue
            self.pending_count -= 1
            return completed_task
