"""Several processes are pulled into one directory, together or one by one."""

import sqlite3
from contextlib import closing

import pytest

from fakes.service import Response
from fakes.store import PROCESS
from uip_evalsync import api
from uip_evalsync.errors import ServiceError
from workspace import build_header_by_name

FOLDER_FLAGS = ("--folder", "Shared/Support", "--out", "evals/")
SUITE = """\
evaluators: [{name: Judge, evaluatorTypeId: x, evaluatorConfig: {prompt: "Rate\\n%s"}}]
evalSets: [{name: Regression, evaluations: [{name: one, inputs: {agent: %s}}]}]
"""


def apply_processes(project, service, *names, folder="Shared/Support"):
    for name in names:
        service.processes.append((folder, name, f"{PROCESS[:-2]}a{len(service.processes)}"))
        project.write_manifest(SUITE % (name, name), header=build_header_by_name(name, folder))
        project.run_cli("apply", "--yes")


def read_files(project):
    root = project.directory / "evals"
    paths = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("backend", ["http", "local"])
def test_folder_gets_manifest_for_each_process_with_objects(project, service, backend):
    project.env["EVALSYNC_BACKEND"] = backend
    apply_processes(project, service, "Billing", "Returns")
    apply_processes(project, service, "Other", folder="Shared/Other")

    assert "Pulled 2 processes" in project.run_cli("pull", *FOLDER_FLAGS, "--cases", "xlsx").stderr

    assert sorted(read_files(project)) == [
        *("billing.evalsync.yaml", "cases/billing/regression.xlsx"),
        *("cases/returns/regression.xlsx", "prompts/billing/judge.md"),
        *("prompts/returns/judge.md", "returns.evalsync.yaml"),
    ]
    assert "name: Billing" in project.read_file("evals/billing.evalsync.yaml")
    project.run_cli("drift", "evals")


def test_uip_lists_processes_of_folder(project, service, uip):
    with project.enter_environment(), api.connect("uip") as backend:
        [process] = backend.list_processes("Shared/Support")
    assert (process.name, process.key) == ("support-agent", PROCESS)


def test_process_without_evaluation_routes_is_skipped(project, service):
    apply_processes(project, service, "Billing")
    service.inject_fault("GET", f"processes/{PROCESS}/", 404, times=99)
    assert "support-agent was skipped" in project.run_cli("pull", *FOLDER_FLAGS).stderr
    service.inject_fault("GET", "processes/", 404, times=99)
    assert "404" in project.run_failing_cli("pull", *FOLDER_FLAGS, "--force")


def test_processes_are_listed_in_pages(project, service):
    rows = [{"Name": name, "Key": name, "FolderKey": "f"} for name in "ab"]

    def intercept_request(request, proceed):
        offset = int(request.query.get("$skip", 0))
        return Response(200, {"value": rows[offset : offset + 1], "@odata.count": 2})

    service.interceptors.append(intercept_request)
    with project.enter_environment(), api.connect() as backend:
        assert [process.name for process in backend.list_processes("F")] == ["a", "b"]
        rows.pop()
        with pytest.raises(ServiceError, match="listed 1 of 2"):
            backend.list_processes("F")


def test_later_pulls_never_change_files_of_another_process(project, service):
    apply_processes(project, service, "Billing", "billing!", "Returns")
    project.run_cli("pull", "--process", "Billing", *FOLDER_FLAGS)
    first_files = read_files(project)
    assert "cases/regression.yaml" in first_files

    project.run_cli("pull", "--process", "billing!", *FOLDER_FLAGS, "--force")
    assert (
        "skipped, as evals/billing--2.evalsync.yaml"
        in project.run_cli("pull", *FOLDER_FLAGS).stderr
    )

    files = read_files(project)
    assert files.items() >= first_files.items() and len(files) == 9
    assert "already exists for each process" in project.run_failing_cli("pull", *FOLDER_FLAGS)
    project.run_cli("pull", *FOLDER_FLAGS, "--force")
    project.run_cli("pull", "--process", "Returns", *FOLDER_FLAGS, "--force")
    assert read_files(project) == files
    project.run_cli("drift", "evals")


def test_renamed_manifest_is_not_duplicated(project, service):
    apply_processes(project, service, "Billing", "Returns")
    project.write_manifest("", header=build_header_by_name("Billing"), name="evals/b.evalsync.yaml")
    with project.enter_environment(), api.connect() as backend:
        paths = api.save_folder(api.pull_folder("Shared/Support", backend), "evals", force=True)
    assert [path.name for path in paths] == ["returns.evalsync.yaml"]


def test_local_database_without_names_is_pulled_by_key(project, service):
    project.env |= {"EVALSYNC_BACKEND": "local", "EVALSYNC_LOCAL_DB": "local.db"}
    apply_processes(project, service, "Billing", "Returns")
    with closing(sqlite3.connect(project.directory / "local.db")) as database:
        database.execute("DROP TABLE process_names")
    project.run_cli("pull", *FOLDER_FLAGS)
    assert {"agent.evalsync.yaml", "agent--2.evalsync.yaml"} <= read_files(project).keys()
    project.run_cli("drift", "evals")


def test_secret_in_one_process_prevents_all_writes(project, service):
    apply_processes(project, service, "Billing")
    service.add_row("evalSets", name="S")
    set_id = service.list_rows("evalSets")[0]["id"]
    service.add_row(
        "evaluations", evalSetId=set_id, name="c", inputs={"password": "hunter2hunter2"}
    )
    assert "--allow-secrets" in project.run_failing_cli("pull", *FOLDER_FLAGS)
    assert not read_files(project)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (FOLDER_FLAGS, "1 process, and none with evaluators"),
        (FOLDER_FLAGS[:2], "--out DIRECTORY/"),
        ((*FOLDER_FLAGS, "--process", ""), "give --process and --folder"),
    ],
)
def test_folder_pull_is_refused(project, arguments, expected_message):
    assert expected_message in project.run_failing_cli("pull", *arguments)
