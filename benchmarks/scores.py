"""Measures `evalsync scores` over saved runs, and the HTML report in Chromium.

python scripts/dev.py python -m benchmarks.scores
"""

import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter

from playwright.sync_api import Browser, sync_playwright

from benchmarks.measure import open_bench, print_table
from chromium import launch_chromium
from scored_runs import build_case, build_run, build_set, write_saved_run
from uip_evalsync.runs.scores import SetResult

type Times = tuple[float, float]
"""Elapsed seconds, and CPU seconds of the page's main thread."""

_WORDS = ["order", "parcel", "refund", "invoice", "late", "damaged", "account", "please", "today"]
_QUERIES = ["case 4999", "refund", "no such text", "e", ""]
# Waiting for the next frame includes layout and painting in a measurement.
_AWAIT_FRAME = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
_SEARCH = f"""(query) => {{
  const input = document.querySelector("[name=query]");
  input.value = query;
  input.dispatchEvent(new Event("input", {{ bubbles: true }}));
  return {_AWAIT_FRAME};
}}"""


def generate_set(case_count: int, failure_rate: float, seed: int) -> SetResult:
    """Return a set whose cases each have an input, an output, a judge's reason and a log."""
    inputs_generator, generator = random.Random(0), random.Random(seed)
    cases = []
    for index in range(case_count):
        text = " ".join(inputs_generator.choices(_WORDS, k=20))
        output_text, reason, log = (" ".join(generator.choices(_WORDS, k=30)) for _ in range(3))
        trial = {"output": {"reply": output_text}, "reasons": {"Match": reason}, "log": log}
        score = float(generator.random() >= failure_rate)
        cases.append(build_case(f"case {index}", score, trial=trial, inputs={"text": text}))
    return build_set(cases)


def measure_history() -> Iterator[list[object]]:
    sets = [generate_set(1_000, 0.05, seed) for seed in range(5)]
    with open_bench(0) as bench:
        for day in range(200):
            write_saved_run(bench.directory, build_run(day, sets[day % len(sets)]))
            if day + 1 in (20, 200):
                yield [
                    f"`scores`, {day + 1} runs of 1,000 cases",
                    bench.time_evalsync("scores", repeat=3),
                ]


def measure_page() -> Iterator[list[object]]:
    for failure_rate in (0.05, 1):
        label = f"5,000 cases, {failure_rate:.0%} failed"
        with open_bench(0) as bench, sync_playwright() as playwright:
            write_saved_run(bench.directory, build_run(0, generate_set(5_000, failure_rate, 1)))
            yield [f"Write the page, {label}", bench.time_evalsync("scores", "--out=scores.html")]
            path, browser = bench.directory / "scores.html", launch_chromium(playwright)
            load_times, search_times = zip(
                *(time_page(browser, path) for _ in range(3)), strict=True
            )
            for row_label, times in (("Open it", load_times), ("Its slowest search", search_times)):
                elapsed_ms, cpu_ms = (median(column) * 1000 for column in zip(*times, strict=True))
                yield [
                    row_label,
                    f"{elapsed_ms:.0f} ms, with {cpu_ms:.0f} ms of the page's CPU time",
                ]


def time_page(browser: Browser, path: Path) -> tuple[Times, Times]:
    """Return the times to open the page at `path`, and those of its slowest search."""
    with browser.new_context() as context:
        page = context.new_page()
        devtools = context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def read_cpu_time() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return next(item["value"] for item in metrics if item["name"] == "TaskDuration")

        start_time = perf_counter()
        page.goto(path.as_uri())
        page.evaluate(_AWAIT_FRAME)
        load_time, search_times = (perf_counter() - start_time, read_cpu_time()), []
        for query in _QUERIES:
            cpu_start_time, start_time = read_cpu_time(), perf_counter()
            page.evaluate(_SEARCH, query)
            search_times.append((perf_counter() - start_time, read_cpu_time() - cpu_start_time))
        return load_time, max(search_times)


if __name__ == "__main__":
    print_table(["Work", "Time"], [*measure_history(), *measure_page()])
