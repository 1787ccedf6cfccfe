"""Times worst-case suite shapes on `http` at two sizes, to check that cost grows linearly.

There is no latency, which would hide evalsync's own growth.
"""

from collections.abc import Callable, Iterator
from uuid import UUID

from benchmarks.measure import Bench, Measurement, open_bench, print_table
from benchmarks.workload import (
    Workload,
    build_suite_from_sets,
    dump_yaml,
    write_including_manifest,
    write_manifest,
    write_table_manifest,
)
from fakes.store import PROCESS
from workspace import HEADER


def write_default_suite(bench: Bench, workload: Workload, size: int) -> None:
    write_manifest(bench, workload.generate_suite(size))


def write_one_set(bench: Bench, workload: Workload, size: int) -> None:
    write_manifest(bench, workload.generate_suite(size, set_size=size))


def write_small_sets(bench: Bench, workload: Workload, size: int) -> None:
    write_manifest(bench, workload.generate_suite(size * 5, set_size=5))


def write_many_processes(bench: Bench, workload: Workload, size: int) -> None:
    for number in range(1, size + 1):
        header = HEADER.replace(PROCESS, str(UUID(int=number)))
        write_manifest(
            bench, workload.generate_suite(20, set_size=10), header, f"{number}.evalsync.yaml"
        )


def write_one_file_per_case(bench: Bench, workload: Workload, size: int) -> None:
    for case in workload.generate_cases(size):
        bench.write_file(f"cases/{case['name']}.yaml", dump_yaml(case).encode())
    write_including_manifest(bench, "cases/*.yaml")


def write_many_excludes(bench: Bench, workload: Workload, size: int) -> None:
    excludes = [f"evaluation/case {number}" for number in range(size)]
    write_manifest(bench, workload.generate_suite(size * 10, size * 10) | {"exclude": excludes})


def write_csv(bench: Bench, workload: Workload, size: int) -> None:
    write_table_manifest(bench, workload, size, "csv")


def write_large_payloads(bench: Bench, workload: Workload, size: int) -> None:
    write_manifest(bench, build_suite_from_sets([workload.generate_cases(size, word_count=13_000)]))


def change_every_object(bench: Bench, workload: Workload, size: int) -> None:
    _apply_and_list_cases(bench, workload.generate_suite(size))
    write_manifest(bench, workload.generate_suite(size))


def rename_every_object(bench: Bench, workload: Workload, size: int) -> None:
    for case in _apply_and_list_cases(bench, suite := workload.generate_suite(size)):
        case |= {"name": f"new {case['name']}", "renamedFrom": case["name"]}
    write_manifest(bench, suite)


def replace_every_object(bench: Bench, workload: Workload, size: int) -> None:
    for case in _apply_and_list_cases(bench, suite := workload.generate_suite(size)):
        case["name"] = f"new {case['name']}"
    write_manifest(bench, suite | {"prune": True})


Shape = Callable[[Bench, Workload, int], None]
SHAPES: dict[str, tuple[Shape, int]] = {
    "evaluations in one set": (write_one_set, 20_000),
    "sets of five": (write_small_sets, 500),
    "processes": (write_many_processes, 200),
    "one-case files": (write_one_file_per_case, 5_000),
    "excludes of single cases": (write_many_excludes, 1_000),
    "CSV rows": (write_csv, 10_000),
    "payloads of 100 KB": (write_large_payloads, 500),
    "evaluations, all changed": (change_every_object, 10_000),
    "evaluations, all renamed": (rename_every_object, 10_000),
    "evaluations, all replaced": (replace_every_object, 10_000),
    "evaluations in sets of 500": (write_default_suite, 100_000),
}


def measure_shapes(workload: Workload, name_filter: str) -> None:
    header = ["Shape", "Command", "A tenth of it", "All of it", "Time", "Memory"]
    print_table(header, _measure_rows(workload, name_filter))


def _measure_rows(workload: Workload, name_filter: str) -> Iterator[list[object]]:
    for name, (shape, size) in SHAPES.items():
        if name_filter not in name:
            continue
        small_measurements, large_measurements = (
            _measure_commands(shape, workload, scaled_size) for scaled_size in (size // 10, size)
        )
        for command in small_measurements:
            small_measurement, large_measurement = (
                small_measurements[command],
                large_measurements[command],
            )
            ratios = (
                large_measurement.seconds / small_measurement.seconds,
                large_measurement.megabytes / small_measurement.megabytes,
            )
            yield [
                f"{size:,} {name}",
                command,
                small_measurement,
                large_measurement,
                *(f"x{ratio:.1f}" for ratio in ratios),
            ]


def _measure_commands(shape: Shape, workload: Workload, size: int) -> dict[str, Measurement]:
    with open_bench(0) as bench:
        shape(bench, workload, size)
        bench.commit_files()
        return {
            "plan": bench.time_evalsync("plan", "--detailed-exitcode", expected_code=2),
            "apply": bench.time_evalsync("apply", "--yes", "--max-deletes", str(size)),
            "plan again": bench.time_clean_plan(),
        }


def _apply_and_list_cases(bench: Bench, suite: dict) -> list[dict]:
    write_manifest(bench, suite)
    bench.commit_files()
    bench.time_evalsync("apply", "--yes")
    return [case for eval_set in suite["evalSets"] for case in eval_set["evaluations"]]
