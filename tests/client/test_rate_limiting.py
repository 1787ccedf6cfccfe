"""Rate limiting, against simulated services in simulated time."""

import heapq
import threading
from collections import deque
from functools import partial
from itertools import count
from math import inf
from random import Random
from typing import NamedTuple

import pytest

from fakes.clock import FakeClock
from fakes.service import build_problem_response
from suites import build_suite
from uip_evalsync.client.rate_limiter import Permit, RateLimiter, RateLimitEstimator
from uip_evalsync.client.session import Session
from uip_evalsync.errors import TransientError

LATENCY = 0.05
THROTTLED_ERROR = TransientError("429", is_throttled=True, retry_after=1)


class Limit(NamedTuple):
    concurrency: float = inf
    rate: float = inf
    """Over a sliding window of one second."""
    start: float = 0.0

    @property
    def throughput(self):
        return min(min(self.concurrency, 64) / LATENCY, self.rate)


class SimulatedService:
    """Responds in about LATENCY, and rejects what exceeds the current one of `limits`."""

    def __init__(
        self, *limits, error=THROTTLED_ERROR, random_rejection_ratio=0.0, seed=1, jitter=0.1
    ):
        self.limits, self.error, self.random_rejection_ratio = (
            (Limit(), *limits),
            error,
            random_rejection_ratio,
        )
        self.rng, self.jitter = Random(seed), jitter
        self.end_times, self.start_times = [], deque()

    def handle_request(self, now):
        """Return the time of the response, and its error or None."""
        limit = [limit for limit in self.limits if limit.start <= now][-1]
        while self.end_times and self.end_times[0] <= now:
            heapq.heappop(self.end_times)
        while self.start_times and self.start_times[0] < now - 1:
            self.start_times.popleft()
        is_full = len(self.end_times) >= limit.concurrency or len(self.start_times) >= limit.rate
        if is_full or self.rng.random() < self.random_rejection_ratio:
            return now + LATENCY / 5, self.error
        end_time = now + LATENCY * self.rng.uniform(1 - self.jitter, 1 + self.jitter)
        heapq.heappush(self.end_times, end_time)
        self.start_times.append(now)
        return end_time, None


class Response(NamedTuple):
    time: float
    is_rejection: bool
    concurrency: int


class WouldBlockError(Exception):
    """Carries the time at which a sleep would end."""


class NonBlockingClock(FakeClock):
    def sleep(self, seconds, stop_event):
        raise WouldBlockError(self.time + seconds + 1e-9)


def simulate_apply(service, write_count, max_concurrency=64):
    """Return the responses of `service` to a plan's 8 paired reads and `write_count` writes."""
    clock, sequence = NonBlockingClock(), count()
    limiter = RateLimiter(RateLimitEstimator(), max_concurrency, clock, threading.Event())
    responses = []
    for remaining_count in (2, 2, 2, 2, write_count):
        pending_responses, retry_times = [], []
        while remaining_count:
            retry_times = [time for time in retry_times if time > clock.time]
            wake_time = min(retry_times, default=inf)
            task_count = min(remaining_count, max_concurrency * 5 // 4)
            try:
                while len(pending_responses) < min(
                    limiter.concurrency, task_count - len(retry_times)
                ):
                    limiter.acquire_permit(deadline=inf, should_ignore_stop=False)
                    started_at = limiter.start_request()
                    end_time, error = service.handle_request(clock.time)
                    heapq.heappush(pending_responses, (end_time, next(sequence), started_at, error))
            except WouldBlockError as block_error:
                wake_time = min(wake_time, *block_error.args)
            clock.time = min(wake_time, pending_responses[0][0]) if pending_responses else wake_time
            if clock.time < wake_time:
                _, _, started_at, error = heapq.heappop(pending_responses)
                limiter.finish_request(started_at, error)
                limiter.release_permit(is_success=not error)
                responses.append(Response(clock.time, bool(error), len(pending_responses) + 1))
                if error:
                    retry_times.append(clock.time + (error.retry_after or 0.45))
                else:
                    remaining_count -= 1
    return responses


def compute_rejection_ratio(responses):
    return sum(response.is_rejection for response in responses) / len(responses)


@pytest.mark.parametrize("max_concurrency", [3, 16, 64])
def test_unlimited_service_reaches_max_concurrency_in_two_round_trips(max_concurrency):
    writes = simulate_apply(SimulatedService(), 500, max_concurrency)[8:]

    assert writes[0].concurrency == min(max_concurrency, 16)
    assert max(response.concurrency for response in writes) == max_concurrency
    assert max(response.concurrency for response in writes[:50]) == max_concurrency


@pytest.mark.parametrize("retry_after", [0, 1])
@pytest.mark.parametrize(
    "limit",
    [Limit(4), Limit(12), Limit(rate=2), Limit(rate=20), Limit(rate=100), Limit(8, 50)],
    ids=str,
)
def test_limit_is_nearly_saturated_with_few_rejections(limit, retry_after):
    error = TransientError("429", is_throttled=True, retry_after=retry_after)
    write_count = max(int(15 * limit.throughput), 300)
    responses = simulate_apply(SimulatedService(limit, error=error), write_count)

    assert responses[-1].time < 1.2 * write_count / limit.throughput
    assert compute_rejection_ratio(responses) < 0.05


@pytest.mark.parametrize("seed", [1, 2])
def test_rare_random_rejections_have_little_effect_on_throughput(seed):
    responses = simulate_apply(SimulatedService(random_rejection_ratio=0.01, seed=seed), 10_000)
    assert responses[-1].time < 1.3 * 10_000 * LATENCY / 64


@pytest.mark.parametrize("seed", [1, 3])
def test_frequent_random_rejections_do_not_serialize_an_apply(seed):
    error = TransientError("429", is_throttled=True)
    service = SimulatedService(random_rejection_ratio=0.1, error=error, seed=seed)
    assert simulate_apply(service, 1_000)[-1].time < 1_000 * LATENCY / 4


def test_overload_errors_lower_the_limit():
    service = SimulatedService(Limit(4), error=TransientError("503", is_overloaded=True))
    responses = simulate_apply(service, 800)
    assert responses[-1].time < 12 and compute_rejection_ratio(responses) < 0.05


def test_other_errors_do_not_lower_the_limit():
    responses = simulate_apply(
        SimulatedService(random_rejection_ratio=0.1, error=TransientError("500")), 1_000
    )
    assert max(response.concurrency for response in responses[-200:]) > 32


@pytest.mark.parametrize(
    ("old_limit", "new_limit"),
    [
        (Limit(4), Limit(start=3)),
        (Limit(rate=50), Limit(start=3)),
        (Limit(start=0), Limit(4, start=1)),
        (Limit(rate=200), Limit(rate=40, start=3)),
    ],
    ids=str,
)
def test_changed_limit_is_followed(old_limit, new_limit):
    write_count = int(
        new_limit.start * old_limit.throughput + min(30 * new_limit.throughput, 4_000)
    )
    last_responses = simulate_apply(SimulatedService(old_limit, new_limit), write_count)[-600:]

    assert last_responses[-1].time - last_responses[0].time < 1.25 * 600 / new_limit.throughput
    assert compute_rejection_ratio(last_responses) < 0.05


@pytest.mark.parametrize(("rate", "expected_interval"), [(2, 0.5), (0.1, 1.5)])
def test_requests_of_one_permit_are_paced_up_to_a_maximum_interval(rate, expected_interval):
    clock, estimator = FakeClock(), RateLimitEstimator()
    estimator.rate = rate
    permit = Permit(RateLimiter(estimator, 64, clock, threading.Event()), inf, False)
    with permit:
        for _ in range(2):
            permit.send_request(int)
    assert clock.get_time() == pytest.approx(expected_interval, abs=0.02)


@pytest.mark.parametrize(("rejection_count", "expected_count"), [(1, 0), (3, 1)])
def test_only_congestion_is_logged_and_only_once(project, service, rejection_count, expected_count):
    service.inject_fault("GET", "evalSets", build_problem_response(429), times=rejection_count)
    project.write_manifest(build_suite(1))
    assert project.run_cli("apply", "--yes").stderr.count("settled on") == expected_count


def call_concurrently(session, call_count):
    """Make `call_count` calls that complete only if all of them are in flight together."""
    barrier = threading.Barrier(call_count)
    call = partial(session.call_with_retries, barrier.wait, 30)
    for task in [session.submit_task(call) for _ in range(call_count)]:
        task.result()


@pytest.mark.parametrize(
    ("backend_parallelism", "session_parallelism", "expected_concurrency"),
    [(None, None, 20), (3, None, 3), (3, 5, 5), (99, None, 20)],
)
def test_concurrency_is_capped(
    backend, backend_parallelism, session_parallelism, expected_concurrency
):
    backend.max_concurrency, backend.parallelism = 20, backend_parallelism
    with Session(backend, session_parallelism) as session:
        call_concurrently(session, min(expected_concurrency, 16))
        assert session.limiter.concurrency == expected_concurrency


def test_limit_grows_only_under_load_and_carries_over_to_the_next_session(backend):
    backend.max_concurrency = 64
    with Session(backend) as session:
        for _ in range(100):
            session.call_with_retries(int)
        assert session.limiter.concurrency == 16
        call_concurrently(session, 16)
    with Session(backend) as session:
        assert session.limiter.concurrency > 16


@pytest.mark.parametrize("rate", [1, 3])
def test_read_and_write_pass_the_lowest_rate_limits(synced_project, service, clock, rate):
    def limit_rate(request, proceed):
        with service.lock:
            if sum(start > clock.get_time() - 1 for start in start_times) >= rate:
                return build_problem_response(429, headers={"Retry-After": "1"})
            start_times.append(clock.get_time())
        return proceed()

    start_times = []
    service.interceptors.append(limit_rate)
    synced_project.write_manifest(build_suite(1))
    synced_project.apply_manifests("--prune", flags=("--max-deletes", "9"))
