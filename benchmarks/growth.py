"""Times each command at three sizes, through the command line and the Python API.

There is no latency, which would hide evalsync's own growth. Each operation starts from the
same state: a repository with a few commits, of which the last is applied.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from typing import NamedTuple

from benchmarks.measure import Bench, Measurement, open_bench, print_table
from benchmarks.workload import Workload, write_agent_project, write_manifest, write_table_manifest
from fakes.store import FOLDER, PROCESS
from workspace import MANIFEST, PROCESS_KEY_FLAGS

_SIZES = (40, 1_000, 10_000)
_COMMIT_COUNT = 10
_RECORD_REFS = "refs/evalsync"


class Scenario:
    def __init__(self, bench: Bench, workload: Workload, size: int) -> None:
        self.bench, self.workload, self.size = bench, workload, size
        self.suite = workload.generate_suite(size)
        write_manifest(bench, self.suite)
        for number in range(_COMMIT_COUNT):
            self.commit_edit(f" number: {number}\n", f" number: -{number + 1}\n", 1)
        bench.time_evalsync("apply", "--yes")
        self._head = bench.run_git("rev-parse", "HEAD").strip()
        self._records = bench.run_git(
            "for-each-ref", "--format=%(refname) %(objectname)", _RECORD_REFS
        )
        self._applied_snapshot = bench.service.take_snapshot()

    def restore_state(self) -> None:
        self.bench.run_git("reset", "-q", "--hard", self._head)
        self.bench.run_git("clean", "-qfdx")
        self.bench.delete_records()
        self.bench.run_git("update-ref", *self._records.split())
        self.bench.service.requests.clear()
        for row in self.bench.service.list_rows("evaluations"):
            row.update(deepcopy(self._applied_snapshot[row["id"]]))

    def commit_edit(self, old_text: str, new_text: str, replacement_count: int) -> None:
        self.bench.replace_manifest_text(old_text, new_text, replacement_count)
        self.bench.commit_files()

    def commit_one_case(self) -> None:
        self.commit_edit("plan: team", "plan: solo", 1)

    def commit_all_cases(self) -> None:
        self.commit_edit("plan: team", "plan: solo", self.size)

    def commit_distinct_changes(self) -> None:
        write_manifest(self.bench, self.workload.generate_suite(self.size))
        self.bench.commit_files()

    def apply_tenth_of_cases(self) -> None:
        self.commit_edit("plan: team", "plan: solo", self.size // 10)
        self.bench.time_evalsync("apply", "--yes")
        [backup] = self.bench.directory.glob(".evalsync/backups/*.yaml")
        for file in list(backup.parent.glob(f"{backup.stem}.*")):
            file.rename(file.with_name(file.name.replace(backup.stem, "last")))

    def edit_one_case(self) -> None:
        self._edit_live_cases(self.size)

    def edit_tenth_of_cases(self) -> None:
        self._edit_live_cases(10)

    def _edit_live_cases(self, stride: int) -> None:
        for row in self.bench.service.list_rows("evaluations")[::stride]:
            self.bench.service.edit_row(row, expectedBehavior=self.workload.generate_text(12))

    def write_workbook(self) -> None:
        write_table_manifest(self.bench, self.workload, self.size, "xlsx")

    def write_project(self) -> None:
        write_agent_project(self.bench, self.suite, "agent")

    def write_empty_project(self) -> None:
        self.bench.write_file("agent/uipath.json", "{}")


class Operation(NamedTuple):
    name: str
    arguments: tuple[str, ...]
    code: str
    """The equivalent Python API code. It may use `backend`."""
    prepare_scenario: Callable[[Scenario], None] = lambda scenario: None
    exit_code: int = 0
    backend: str = "http"


_PLAN = "api.plan(api.load(), backend)"
_APPLY = f"assert api.apply({_PLAN}, backend, recheck=False).ok"
_PLAN_ARGUMENTS = ("plan", "--detailed-exitcode")
_BACKUP = ".evalsync/backups/last.yaml"
_OPERATIONS = (
    Operation("validate", ("validate",), "api.validate()"),
    Operation(
        "validate, from a workbook", ("validate",), "api.validate()", Scenario.write_workbook
    ),
    Operation("plan, no changes", _PLAN_ARGUMENTS, f"assert not {_PLAN}.changes"),
    Operation("plan, one case changed in git", _PLAN_ARGUMENTS, _PLAN, Scenario.commit_one_case, 2),
    Operation(
        f"plan, an edit on the service sought in {_COMMIT_COUNT} commits",
        _PLAN_ARGUMENTS,
        f"assert {_PLAN}.changes[0].service_edit",
        Scenario.edit_one_case,
        2,
    ),
    Operation(
        "drift, a tenth of the cases",
        ("drift",),
        "api.plan(api.load(), backend, drift=True)",
        Scenario.edit_tenth_of_cases,
        2,
    ),
    Operation("apply, no changes", ("apply", "--yes"), _APPLY),
    Operation(
        "apply, one case changed in git", ("apply", "--yes"), _APPLY, Scenario.commit_one_case
    ),
    Operation(
        "plan, one change grouped over all", _PLAN_ARGUMENTS, _PLAN, Scenario.commit_all_cases, 2
    ),
    Operation(
        "plan, every case differs", _PLAN_ARGUMENTS, _PLAN, Scenario.commit_distinct_changes, 2
    ),
    Operation(
        "first apply, to the local backend",
        ("apply", "--yes"),
        _APPLY,
        backend="local",
    ),
    Operation(
        "undo, a tenth of the cases",
        ("undo", _BACKUP, "--yes"),
        f"assert api.apply(api.plan_undo('{_BACKUP}', backend), backend).ok",
        Scenario.apply_tenth_of_cases,
    ),
    Operation(
        "pull",
        ("pull", *PROCESS_KEY_FLAGS),
        f"api.pull(api.Process(key='{PROCESS}', folder_key='{FOLDER}'), backend)",
    ),
    Operation(
        "pull --update, a tenth of the cases",
        ("pull", "--update"),
        "assert not api.pull_update(api.load(), backend).unwritten",
        Scenario.edit_tenth_of_cases,
    ),
    Operation(
        "import",
        ("import", "agent", *PROCESS_KEY_FLAGS),
        "api.import_project('agent')",
        Scenario.write_project,
    ),
    Operation(
        "export",
        ("export", MANIFEST, "--project", "agent"),
        "api.export(api.load()[0], 'agent')",
        Scenario.write_empty_project,
    ),
    Operation(
        "run, on the service",
        ("run", "--yes"),
        "assert api.run(api.plan_run(api.load(), backend), backend).ok",
    ),
)


def measure_growth(workload: Workload, max_size: int, name_filter: str) -> None:
    sizes = [size for size in _SIZES if size <= max_size]
    with ExitStack() as stack:
        scenarios = [Scenario(stack.enter_context(open_bench(0)), workload, size) for size in sizes]
        header = ["Work", "Through", *(f"{size:,}" for size in sizes), "Time, last two"]
        print_table(header, _measure_rows(scenarios, name_filter))


def _measure_rows(scenarios: list[Scenario], name_filter: str) -> Iterator[list[object]]:
    for operation in _OPERATIONS:
        for interface in ("CLI", "API") if name_filter in operation.name else ():
            measurements = [
                _measure_operation(scenario, operation, interface) for scenario in scenarios
            ]
            time_ratio = measurements[-1].seconds / measurements[-2:][0].seconds
            yield [
                operation.name if interface == "CLI" else "",
                interface,
                *measurements,
                f"x{time_ratio:.1f}",
            ]


def _measure_operation(scenario: Scenario, operation: Operation, interface: str) -> Measurement:
    scenario.restore_state()
    scenario.bench.env["EVALSYNC_BACKEND"] = operation.backend
    operation.prepare_scenario(scenario)
    if interface == "CLI":
        return scenario.bench.time_evalsync(*operation.arguments, expected_code=operation.exit_code)
    connection = "with api.connect() as backend:\n " if "backend" in operation.code else ""
    return scenario.bench.time_python(f"import uip_evalsync as api\n{connection}{operation.code}")
