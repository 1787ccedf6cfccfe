"""The local backend's file under SIGKILL, concurrent applies and foreign content."""

import sqlite3
import time
from contextlib import chdir, closing, suppress
from subprocess import DEVNULL

import pytest

from suites import SMALL_SUITE, build_suite
from uip_evalsync import api
from uip_evalsync.backends.base import Collection
from uip_evalsync.backends.local import LocalBackend
from uip_evalsync.kinds import Kind

LOCAL_FLAGS = ("--backend", "local")
DATABASE = ".evalsync/local.db"


def run_query(project, statement):
    with closing(sqlite3.connect(project.directory / DATABASE, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def count_objects(project):
    with suppress(sqlite3.OperationalError):
        return run_query(project, "SELECT count(*) FROM objects")[0][0]
    return 0


def test_concurrent_apply_survives_a_killed_one(project):
    project.write_manifest(build_suite(150))
    killed_process, surviving_process = (
        project.start_cli("apply", "--yes", *LOCAL_FLAGS, stdout=DEVNULL) for _ in range(2)
    )
    while count_objects(project) < 20 and killed_process.poll() is None:
        time.sleep(0.005)
    killed_process.kill()
    killed_process.communicate()

    stderr = surviving_process.communicate(timeout=60)[1]
    assert surviving_process.returncode == 0, stderr
    assert run_query(project, "PRAGMA integrity_check") == [("ok",)]
    assert count_objects(project) == 152
    assert project.list_changes(*LOCAL_FLAGS) == []


def test_read_past_the_end_does_not_allow_a_duplicate_create(tmp_path):
    evaluators = Collection("process", Kind.EVALUATOR, None)
    with LocalBackend(tmp_path / "db") as backend, LocalBackend(tmp_path / "db") as other_backend:
        other_backend.create_object(evaluators, {"name": "First"})
        backend.fetch_page(evaluators, 0, backend.page_size)
        second_row = other_backend.create_object(evaluators, {"name": "Second"})
        backend.fetch_page(evaluators, 1, 1)

        assert backend.create_object(evaluators, {"name": "Second"}) == second_row


def test_database_is_still_read_after_a_change_of_directory(project, tmp_path):
    project.write_manifest(SMALL_SUITE)
    project.apply_manifests(*LOCAL_FLAGS)

    with project.enter_environment(), api.connect("local") as backend, chdir(tmp_path):
        assert not api.plan(api.load(project.directory), backend).changes


def test_concurrent_creates_are_deduplicated(project, monkeypatch):
    monkeypatch.setenv("EVALSYNC_LOCAL_DB", str(project.directory / DATABASE))
    project.write_manifest(SMALL_SUITE + "    schedule: [{cron: 0 9 * * *}, {cron: 0 9 * * *}]\n")
    with api.connect("local") as backend:
        plan = api.plan(api.load(project.directory), backend)
        project.apply_manifests(*LOCAL_FLAGS)
        assert api.apply(plan, backend, recheck=False).ok
    assert count_objects(project) == 7


def test_conflicting_concurrent_create_is_reported(project, monkeypatch):
    monkeypatch.setenv("EVALSYNC_LOCAL_DB", str(project.directory / DATABASE))
    project.write_manifest(SMALL_SUITE)
    with api.connect("local") as backend:
        plan = api.plan(api.load(project.directory), backend)
        project.replace_text("batchSize: 5", "batchSize: 6")
        project.apply_manifests(*LOCAL_FLAGS)
        [problem] = api.apply(plan, backend, recheck=False).problems
    assert "stored something else in batchSize" in problem


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("PRAGMA user_version = 2", "has format 2"),
        ("PRAGMA application_id = 7", "is not an evalsync database"),
        ("UPDATE objects SET body = '{'", "cannot use the local database"),
    ],
)
def test_newer_foreign_or_corrupt_database_is_rejected(project, statement, expected_message):
    project.write_manifest(SMALL_SUITE)
    project.run_cli("apply", "--yes", *LOCAL_FLAGS)
    run_query(project, statement)
    assert expected_message in project.run_failing_cli("apply", "--yes", *LOCAL_FLAGS)


def test_non_database_file_is_not_modified(project):
    project.write_manifest(SMALL_SUITE)
    project.write_file(DATABASE, "my notes " * 100)
    assert "cannot use the local database" in project.run_failing_cli(
        "apply", "--yes", *LOCAL_FLAGS
    )
    assert project.read_file(DATABASE) == "my notes " * 100
