"""The Python API: `load`, `plan` and `apply`."""

import gc
import threading
from inspect import isfunction
from pkgutil import iter_modules
from unittest.mock import Mock

import pytest

import uip_evalsync as evalsync
from suites import SMALL_SUITE, build_suite
from uip_evalsync import api


@pytest.fixture
def backend(project):
    with project.enter_environment(), evalsync.connect() as connection:
        yield connection


def test_package_exports_the_whole_api():
    names = {name for name in dir(api) if isfunction(getattr(api, name))}
    assert "plan" in names and names < set(evalsync.__all__)
    assert names <= set(dir(evalsync))
    assert all(getattr(evalsync, name) is getattr(api, name) for name in names)


def test_load_plan_and_apply_print_nothing(project, service, backend, capsys):
    project.write_manifest(SMALL_SUITE)
    manifests = evalsync.load()
    updates = []

    plan = evalsync.plan(manifests, backend)
    assert (plan.summary["create"], service.writes) == (5, [])
    result = evalsync.apply(plan, backend, progress=lambda *update: updates.append(update))

    assert result.ok
    assert {outcome.id for outcome in result.outcomes} == set(service.take_snapshot())
    assert ("Applying", 5, 5) in updates
    assert evalsync.plan(manifests, backend).changes == []
    assert capsys.readouterr() == ("", "")


def test_progress_of_connect_applies_unless_a_call_overrides_it(project):
    project.write_manifest(SMALL_SUITE)
    default_progress, apply_progress = Mock(), Mock()
    with project.enter_environment(), evalsync.connect(progress=default_progress) as backend:
        plan = evalsync.plan(evalsync.load(), backend)
        default_progress.assert_called()
        default_progress.reset_mock()
        evalsync.apply(plan, backend, progress=apply_progress)

    apply_progress.assert_any_call("Applying", 5, 5)
    default_progress.assert_not_called()


def test_change_lists_its_differences(synced_project, backend):
    synced_project.replace_text("{order_id: 18}", "{order_id: 18, paid: true}")

    [change] = evalsync.plan(evalsync.load(), backend).changes
    assert (change.action, change.kind) == (evalsync.Action.UPDATE, evalsync.Kind.EVALUATION)
    assert (change.name, change.parent.name) == ("Double charge", "Orders")
    assert change.differences == (evalsync.Difference(("inputs", "paid"), evalsync.ABSENT, True),)


def test_problems_have_locations(project):
    path = project.write_manifest("prune: 1\nevalsets: []")

    with pytest.raises(evalsync.ManifestError) as exception_info:
        evalsync.load(path)
    assert [problem.place for problem in exception_info.value.problems] == [
        (str(path), 3, 1),
        (str(path), 4, 1),
    ]


def test_variables_are_text_as_on_the_command_line(project):
    path = project.write_manifest("prune: !var prune")

    assert evalsync.load(path, variables={"prune": "true"})[0].prune is True
    with pytest.raises(TypeError, match="must be a str"):
        evalsync.load(path, variables={"prune": True})


def test_empty_path_is_refused():
    with pytest.raises(evalsync.EvalsyncError, match="empty"):
        evalsync.load("")


def test_string_is_one_selector(project, backend):
    project.write_manifest(SMALL_SUITE)

    plan = evalsync.plan(evalsync.load(), backend, targets="evaluator/*", excludes="evaluator/J*")
    assert [change.name for change in plan.changes] == ["Same"]


def test_apply_is_idempotent(project, service, backend):
    project.write_manifest(SMALL_SUITE)
    plan = evalsync.plan(evalsync.load(), backend)

    assert evalsync.apply(plan, backend).ok
    assert evalsync.apply(plan, backend).outcomes == ()
    assert len(service.writes) == 5


def test_stale_plan_is_refused(synced_project, service, backend):
    synced_project.replace_text("batchSize: 5", "batchSize: 6")
    plan = evalsync.plan(evalsync.load(), backend)
    service.edit_row(service.get_row("evalSets", "Orders"), batchSize=7)

    with pytest.raises(evalsync.Refused):
        evalsync.apply(plan, backend)
    assert service.writes == []


def test_plan_for_another_backend_is_refused(project, service, backend):
    project.write_manifest(SMALL_SUITE)
    with evalsync.connect("local") as local_backend:
        plan = evalsync.plan(evalsync.load(), local_backend)

    with pytest.raises(evalsync.Refused):
        evalsync.apply(plan, backend, recheck=False)
    assert service.writes == []


def test_apply_enforces_delete_guard_and_writes_backups(project, service, backend):
    project.write_manifest(build_suite(2))
    project.apply_manifests()
    project.write_manifest(build_suite(0))
    plan = evalsync.plan(evalsync.load(), backend, prune=True)

    with pytest.raises(evalsync.Refused):
        evalsync.apply(plan, backend)
    [backup] = evalsync.apply(plan, backend, max_deletes=2).backups
    assert service.list_rows("evaluations") == []
    assert "case 1" in backup.read_text(encoding="utf-8")


def test_failed_write_is_an_outcome_and_a_failed_read_an_exception(project, service, backend):
    project.write_manifest(build_suite(1))
    service.inject_fault("POST", "/evalSets$", 400)

    result = evalsync.apply(evalsync.plan(evalsync.load(), backend), backend)
    assert not result.ok
    assert result.summary == {"done": 1, "failed": 1, "skipped": 1}

    service.inject_fault("GET", "/evalSets$", 400)
    with pytest.raises(evalsync.ServiceError):
        evalsync.plan(evalsync.load(), backend)


def test_failed_apply_does_not_set_the_stop_event(project, service, backend):
    service.add_row("evalSets", name="Old")
    project.record_live_state()
    project.write_manifest("evalSets: []\nprune: true")
    plan, stop_event = evalsync.plan(evalsync.load(), backend), threading.Event()

    with pytest.raises(evalsync.Refused):
        evalsync.apply(plan, backend, stop=stop_event)
    assert evalsync.apply(plan, backend, max_deletes=1, stop=stop_event).ok


@pytest.mark.parametrize("is_enabled", [True, False])
def test_gc_state_is_restored(project, is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with project.enter_environment(), pytest.raises(evalsync.EvalsyncError):
            evalsync.load()
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()


def test_pull_result_is_saved_as_a_directory(synced_project):
    process = evalsync.Process("support-agent", "Shared/Support")
    with synced_project.enter_environment(), evalsync.connect() as backend:
        path = evalsync.save(evalsync.pull(process, backend), process, "evals/", cases="jsonl")

    synced_project.run_cli("drift", path)


def test_no_module_shadows_an_api_function():
    modules = {module.name for module in iter_modules(evalsync.__path__)}

    assert not modules & set(evalsync.__all__)
