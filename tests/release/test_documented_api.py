"""Every function, argument and attribute that 0.2's `docs/python-api.md` named still works."""

import threading
from pathlib import Path

import pytest

import uip_evalsync as evalsync
from fakes.agent import Agent
from fakes.store import FOLDER, PROCESS
from suites import SMALL_SUITE

SELECTORS = {"targets": ["evalSet/*", "evaluator/*"], "excludes": []}
CALL_OPTIONS = {"parallelism": 2, "progress": lambda stage, done_count, total_count: None}


@pytest.fixture
def backend(project):
    project.write_manifest(SMALL_SUITE)
    project.commit_files()
    project.run_cli("apply", "--yes")
    with project.enter_environment():
        url = project.service.url
        with evalsync.connect("http", url=url, tenant=None, api_profile=None) as backend:
            yield backend


def test_manifest_and_problem_attributes_exist(project, backend):
    [manifest] = evalsync.validate(".", env=None, variables={})
    assert (manifest.path.name, manifest.environment) == ("suite.evalsync.yaml", "")
    assert (manifest.process.key, manifest.process.folder_key) == (PROCESS, FOLDER)

    project.write_manifest("evalSets: [{name: S, evaluations: []}]")
    [warning] = evalsync.load(".", env=None, variables={})[0].warnings
    assert (warning.code, warning.place.line, warning.place.column) == ("no-evaluations", 3, 22)
    assert warning.place.file == "suite.evalsync.yaml" and warning.message and warning.hint

    project.write_manifest("evalsets: []")
    with pytest.raises(evalsync.ManifestError) as exception_info:
        evalsync.load()
    error = exception_info.value
    assert isinstance(error, evalsync.EvalsyncError) and len(error.problems) == 1
    assert error.message and isinstance(error.hint, str) and "unknown key" in error.details[0]


def test_plan_apply_and_undo_keep_their_arguments_and_attributes(project, service, backend):
    project.replace_text("batchSize: 5", "batchSize: 6")
    project.commit_files()
    service.edit_row(service.get_row("evaluations", "Late parcel"), inputs={"order_id": 1})
    options = {"prune": False, "reviewed": None, "drift": True, **SELECTORS, **CALL_OPTIONS}

    plan = evalsync.plan(evalsync.load(), backend, **options)
    assert (len(plan.drift), list(plan.unmanaged), list(plan.refusals)) == (2, [], [])
    assert (plan.target.backend, plan.summary["update"]) == ("http", 2)
    [process] = plan.processes
    assert (list(process.changes), list(process.warnings)) == (plan.changes, [])
    update, edit = plan.changes
    assert (update.before["batchSize"], update.after["batchSize"]) == (5, 6)
    [difference] = update.differences
    assert (difference.path, difference.before, difference.after) == (("batchSize",), 5, 6)
    assert (edit.service_edit, edit.held_back, edit.parent.name) == (True, True, "Orders")

    backup_paths = []
    result = evalsync.apply(
        plan,
        backend,
        overwrite_edits=False,
        max_deletes=0,
        allow_unverified=False,
        backup_dir="backups",
        recheck=True,
        on_backup=backup_paths.extend,
        stop=threading.Event(),
        **CALL_OPTIONS,
    )
    assert (result.ok, result.interrupted, list(result.problems)) == (False, False, [])
    assert (list(result.backups), list(result.warnings)) == (backup_paths, [])
    assert result.plan.changes == plan.changes
    done_outcome, skipped_outcome = result.outcomes
    assert (done_outcome.status, done_outcome.id, done_outcome.change) == (
        evalsync.Status.DONE,
        update.id,
        update,
    )
    assert (skipped_outcome.status, skipped_outcome.held_back) == (evalsync.Status.SKIPPED, True)
    assert skipped_outcome.reason and isinstance(skipped_outcome.hint, str)

    undo_plan = evalsync.plan_undo(result.backups, backend, **CALL_OPTIONS)
    assert evalsync.apply(undo_plan, backend).ok
    assert service.get_row("evalSets", "Orders")["batchSize"] == 5


def test_pull_export_and_import_keep_their_arguments_and_attributes(project, service, backend):
    set_id = service.get_row("evalSets", "Orders")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="Added", inputs={"order_id": 1})
    [manifest] = evalsync.load()

    pulled_set = evalsync.pull_set(manifest, "Orders", backend, **CALL_OPTIONS)
    assert (len(pulled_set.evaluations), list(pulled_set.warnings)) == (1, [])
    options = {"prune": False, "force": False, **SELECTORS, **CALL_OPTIONS}
    update = evalsync.pull_update([manifest], backend, **options)
    assert [Path(path).name for path in update.files] == ["suite.evalsync.yaml"]
    assert not update.unwritten
    assert not evalsync.plan(evalsync.load(), backend).drift

    process = evalsync.Process(key=PROCESS, folder_key=FOLDER)
    pulled_process = evalsync.pull(process, backend, **CALL_OPTIONS)
    assert pulled_process.suite and not pulled_process.warnings
    path = evalsync.save(
        found=pulled_process, process=process, out="evals/", cases="csv", force=False
    )
    assert not evalsync.plan(evalsync.load(path), backend).drift

    Path("agent").mkdir()
    options = {"check": False, "prune": False, "force": False, "skip_unsupported": False}
    assert len(evalsync.export(manifest, "agent", **options).files) == 3
    import_result = evalsync.import_project(
        folder="agent", judge_model=None, skip_unsupported=False
    )
    assert import_result.suite and not import_result.left_out and not import_result.warnings


def test_run_functions_keep_their_arguments_and_attributes(project, backend, tmp_path):
    gate_options = {"baseline": None, "tolerance": 0.1, "timeout": 1}
    run_plan = evalsync.plan_run(evalsync.load(), backend, **SELECTORS, **CALL_OPTIONS)
    assert run_plan.jobs == 2
    options = {"recheck": True, "stop": threading.Event(), **gate_options, **CALL_OPTIONS}
    service_run = evalsync.run(run_plan, backend, **options)

    Agent(project, tmp_path)
    options = {"entrypoint": None, "skip_unsupported": False, **SELECTORS, **gate_options}
    with project.enter_environment():
        project_run = evalsync.run_project(evalsync.load(), "agent", **options)

    for run in (service_run, project_run):
        assert (run.ok, run.has_errors, run.fails_gate) == (True, False, False)
        [eval_set] = run.sets
        assert (eval_set.name, eval_set.score) == ("Orders", 1)
        assert len(eval_set.cases) == run.summary["cases"] == 2


def test_diagnose_keeps_its_arguments(backend):
    checks = []
    options = {"env": None, "variables": {}, "process": None, "write": False, "learn": None}

    assert evalsync.diagnose(".", connect=evalsync.connect, on_check=checks.append, **options) == 0
    assert checks
