"""Measures the performance targets. A ratio is the median over pairs of consecutive runs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import LATENCY, PARALLELISM, Bench, Measurement, open_bench, print_table
from benchmarks.opentofu import prepare_opentofu
from benchmarks.throttling import Limit, Throttle
from benchmarks.workload import Workload, write_manifest, write_table_manifest
from fakes.uip import FakeUip
from workspace import MANIFEST

_BARE_LOAD = f"import yaml; yaml.load(open('{MANIFEST}', 'rb'), yaml.CSafeLoader)"
_APPLY_WITHOUT_RECORD = """
import sys
from uip_evalsync.cli import run_program
from uip_evalsync.sync.apply import applier
assert applier.start_recorders
applier.start_recorders = lambda *arguments: {}
sys.argv[1:] = ["apply", "--yes"]
run_program()
"""
_LARGE_SIZE = 10_000
_COMMIT_COUNT = 50
_UIP_START_SECONDS = 1.0
# Each limit is given with the number of evaluations for which it applies.
_LIMITS = {
    "4 at once": [(Limit(4), 1_200)],
    "4 at once, no `Retry-After`": [(Limit(4, has_retry_after=False), 1_200)],
    "20 a second": [(Limit(rate=20), 300)],
    "24, then 6, then 24 at once": [(Limit(24), 1_500), (Limit(6), 600), (Limit(24), 4_500)],
}

type Row = list[object]
type Pair = tuple[Measurement, Measurement]


@dataclass
class Targets:
    workload: Workload
    pair_count: int
    tofu: Path | None

    def print_measurements(self, name_filter: str) -> None:
        measurements: dict[str, Callable[[], Iterator[Row]]] = {
            "tofu-small": partial(self._compare_with_opentofu, 40, self.pair_count, ("", "2.5")),
            # OpenTofu takes about 20 seconds for each pair.
            "tofu-medium": partial(self._compare_with_opentofu, 1_000, 1, ("10", "35")),
            "large-apply": self._measure_large_applies,
            "large-plan": self._measure_large_plans,
            "pull": self._measure_pull_updates,
            "limits": self._measure_under_limits,
            "uip": self._measure_uip_backend,
        }
        selected_functions = (
            measure_rows for name, measure_rows in measurements.items() if name_filter in name
        )
        rows = (row for measure_rows in selected_functions for row in measure_rows())
        print_table(["Work", "evalsync", "Compared with", "Ratio", "Goal"], rows)

    def _compare_with_opentofu(
        self, size: int, pair_count: int, targets: tuple[str, str]
    ) -> Iterator[Row]:
        if self.tofu is None:
            return
        apply_pairs, plan_pairs = [], []
        for _ in range(pair_count):
            suite = self.workload.generate_suite(size)
            with (
                open_bench(LATENCY) as bench,
                prepare_opentofu(self.tofu, suite) as (time_tofu_apply, time_tofu_plan),
            ):
                write_manifest(bench, suite)
                apply_pairs.append((bench.time_evalsync("apply", "--yes"), time_tofu_apply()))
                plan_pairs.append((bench.time_clean_plan(repeat=3), time_tofu_plan()))
        yield _format_speedup(f"First apply, {size:,}", apply_pairs, targets[0])
        yield _format_speedup(f"Plan, {size:,}", plan_pairs, targets[1])

    def _measure_large_applies(self) -> Iterator[Row]:
        suite = self.workload.generate_suite(_LARGE_SIZE)

        def time_apply(limit: Limit, code: str = "") -> tuple[Measurement, int]:
            with open_bench(0) as bench:
                bench.service.interceptors.append(Throttle([(limit, 0)], self.workload.seed))
                write_manifest(bench, suite)
                bench.commit_files()
                result = bench.time_python(code) if code else bench.time_evalsync("apply", "--yes")
                return result, len(bench.service.writes)

        apply_time, write_count = time_apply(Limit())
        min_seconds = write_count * LATENCY / PARALLELISM
        yield _format_ratio("First apply, 10,000", apply_time, "latency alone", min_seconds, 1.25)
        unrecorded_time, _ = time_apply(Limit(), _APPLY_WITHOUT_RECORD)
        yield _format_ratio("The same", apply_time, "no apply record", unrecorded_time.seconds, 1.1)
        throttled_time, _ = time_apply(Limit(random_refusal_rate=0.01))
        yield _format_ratio(
            "The same, 1% random 429s", throttled_time, "none", apply_time.seconds, 1.5
        )

    def _measure_large_plans(self) -> Iterator[Row]:
        with open_bench(0) as bench:
            write_manifest(bench, self.workload.generate_suite(_LARGE_SIZE))
            bench.commit_files()
            _apply_without_latency(bench)
            for number in range(_COMMIT_COUNT):
                bench.replace_manifest_text("plan: team", f"plan: level {number}")
                bench.commit_files()
            _apply_without_latency(bench)
            clean_plan_times = [bench.time_clean_plan() for _ in range(self.pair_count)]
            load_pairs = [
                (plan_time, bench.time_python(_BARE_LOAD)) for plan_time in clean_plan_times
            ]
            clean_plan_time, load_time = _select_median_pair(load_pairs)
            yield _format_ratio(
                "Plan, 10,000", clean_plan_time, "`yaml.load`", load_time.seconds, 0.7
            )

            def time_differing_plan(
                label: str, target: str = "2", repeat: int = self.pair_count
            ) -> Row:
                arguments = ("plan", "--detailed-exitcode")
                plan_time = bench.time_evalsync(*arguments, repeat=repeat, expected_code=2)
                return _format_ratio(
                    label, plan_time, "no changes", clean_plan_time.seconds, target
                )

            bench.replace_manifest_text("plan: team", "plan: solo")
            bench.commit_files()
            yield time_differing_plan("The same, one committed change")
            bench.run_git("reset", "-q", "--hard", "HEAD~")
            bench.service.edit_row(
                bench.service.list_rows("evaluations")[-1], expectedBehavior="New"
            )
            yield time_differing_plan(f"The same, one edit after {_COMMIT_COUNT} commits")
            bench.delete_records()
            yield time_differing_plan("The same, with no apply record", target="", repeat=1)

    def _measure_pull_updates(self) -> Iterator[Row]:
        writers = {
            "YAML": lambda bench: write_manifest(bench, self.workload.generate_suite(_LARGE_SIZE)),
            "CSV": lambda bench: write_table_manifest(bench, self.workload, _LARGE_SIZE, "csv"),
            "XLSX": lambda bench: write_table_manifest(bench, self.workload, _LARGE_SIZE, "xlsx"),
        }
        for name, write_files in writers.items():
            with open_bench(0) as bench:
                write_files(bench)
                bench.commit_files()
                _apply_without_latency(bench)
                clean_plan_time = bench.time_clean_plan()
                for row in bench.service.list_rows("evaluations")[::10]:
                    bench.service.edit_row(row, expectedBehavior=self.workload.generate_text(12))
                pull_time = bench.time_evalsync("pull", "--update")
                bench.time_clean_plan()
            yield [
                f"`pull --update`, 1,000 edits in 10,000, {name}",
                pull_time,
                f"a plan, {clean_plan_time}",
                f"{pull_time.seconds / clean_plan_time.seconds:.2f}x the time, "
                f"{pull_time.megabytes / clean_plan_time.megabytes:.2f}x the memory",
                "3 and 1.5",
            ]

    def _measure_under_limits(self) -> Iterator[Row]:
        for name, limits in _LIMITS.items():
            size = sum(case_count for _, case_count in limits)
            min_seconds = sum(case_count / limit.throughput for limit, case_count in limits)
            with open_bench(0) as bench:
                bench.service.interceptors.append(throttle := Throttle(limits, self.workload.seed))
                write_manifest(bench, self.workload.generate_suite(size, set_size=size // 3))
                apply_time = bench.time_evalsync("apply", "--yes")
                refusal_rate = throttle.refusal_count / len(bench.service.requests)
            label = f"First apply, {size:,}, limit of {name} ({refusal_rate:.1%} refused)"
            target = "1.25, 5% refused" if len(limits) == 1 else ""
            yield _format_ratio(label, apply_time, "the limit alone", min_seconds, target)

    def _measure_uip_backend(self) -> Iterator[Row]:
        with (
            open_bench(LATENCY) as bench,
            FakeUip(bench.service, bench.directory / ".bin", _UIP_START_SECONDS) as uip,
        ):
            write_manifest(bench, self.workload.generate_suite(40))
            bench.time_evalsync("apply", "--yes")
            bench.env = uip.build_environment(bench.env)
            start_times: list[float] = []
            uip.bypasses_fetch, uip.on_start = (
                False,
                lambda call: start_times.append(time.monotonic()),
            )
            plan_time = bench.time_clean_plan()
        intervals = [
            next_time - previous_time for previous_time, next_time in pairwise(start_times)
        ]
        round_count = 1 + sum(interval > 0.7 * _UIP_START_SECONDS for interval in intervals)
        yield [
            "Plan through `uip`, 40",
            plan_time,
            "one start, 1 s",
            f"{round_count} serial starts",
            "",
        ]


def _apply_without_latency(bench: Bench) -> None:
    """Apply with no latency as setup, and then set the latency to LATENCY."""
    bench.service.latency = 0
    bench.time_evalsync("apply", "--yes")
    bench.service.latency = LATENCY


def _select_median_pair(pairs: list[Pair]) -> Pair:
    return sorted(pairs, key=lambda pair: pair[0].seconds / pair[1].seconds)[len(pairs) // 2]


def _format_speedup(label: str, pairs: list[Pair], target: str) -> Row:
    evalsync_time, tofu_time = _select_median_pair(pairs)
    ratio = tofu_time.seconds / evalsync_time.seconds
    return [label, evalsync_time, f"OpenTofu, {tofu_time}", f"{ratio:.1f}x as fast", target]


def _format_ratio(
    label: str, evalsync_time: Measurement, name: str, seconds: float, target: object
) -> Row:
    return [
        label,
        evalsync_time,
        f"{name}, {seconds:.2f} s",
        f"{evalsync_time.seconds / seconds:.2f}x the time",
        target,
    ]
