"""Interceptors that make the fake service refuse requests with 429."""

import time
from collections import deque
from dataclasses import dataclass, field
from math import inf
from random import Random
from threading import Lock

from benchmarks.measure import LATENCY, PARALLELISM
from fakes.service import build_problem_response


@dataclass(frozen=True)
class Limit:
    concurrency: float = inf
    rate: float = inf
    """Requests per second, over a sliding window."""
    random_refusal_rate: float = 0.0
    """The fraction of requests that are refused regardless of load."""
    has_retry_after: bool = True

    @property
    def throughput(self) -> float:
        return min(min(self.concurrency, PARALLELISM) / LATENCY, self.rate)


@dataclass
class Throttle:
    """Enforces each of `limits` for its number of requests. Only admitted ones get the latency."""

    limits: list[tuple[Limit, int]]
    seed: int
    refusal_count: int = 0
    _admitted_count: int = 0
    _in_flight_count: int = 0
    _start_times: deque[float] = field(default_factory=deque)
    _lock: Lock = field(default_factory=Lock)

    def __post_init__(self) -> None:
        self._random = Random(self.seed)

    def __call__(self, request, proceed):
        limit = self._get_current_limit()
        if not self._admit_request(limit):
            time.sleep(LATENCY / 5)
            headers = {"Retry-After": 1} if limit.has_retry_after else {}
            return build_problem_response(429, headers=headers)
        time.sleep(LATENCY)
        with self._lock:
            self._in_flight_count -= 1
        return proceed()

    def _get_current_limit(self) -> Limit:
        remaining_count = self._admitted_count
        for limit, request_count in self.limits:
            remaining_count -= request_count
            if remaining_count < 0:
                return limit
        return self.limits[-1][0]

    def _admit_request(self, limit: Limit) -> bool:
        with self._lock:
            now = time.monotonic()
            while self._start_times and self._start_times[0] < now - 1:
                self._start_times.popleft()
            if (
                self._in_flight_count >= limit.concurrency
                or len(self._start_times) >= limit.rate
                or self._random.random() < limit.random_refusal_rate
            ):
                self.refusal_count += 1
                return False
            self._start_times.append(now)
            self._in_flight_count += 1
            self._admitted_count += 1
            return True
