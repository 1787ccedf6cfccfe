"""`pull --update` replaces all of its files or none, whichever operation fails."""

import errno
import json
import os
from hashlib import sha256
from itertools import count
from pathlib import Path

import pytest

from sheets import build_workbook
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.sources.edit import transaction
from uip_evalsync.sync.pull import rewriting, update
from workspace import MANIFEST

UPDATE_ARGUMENTS = ("pull", "--update", "--force")
SUITE = """\
evaluators: [{name: Old, evaluatorTypeId: uipath-contains}]
evalSets: [{name: S, evaluatorRefs: [Old], evaluations: !include cases.csv}]
"""
SHEET = "name,evaluationCriterias.Old.searchText\none,a\n"
OLD_FILES = {"changed": b"old", "deleted": b"old", "sub/changed": b"old"}
NEW_FILES = {"changed": b"new", "created": b"new", "sub/changed": b"new"}
DISK_FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class KilledError(BaseException):
    """Simulates SIGKILL: every later file operation of the run fails too."""


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def inject_failure(monkeypatch, call_index, error, function_names=("fsync", "replace", "unlink")):
    """Make call `call_index` of `function_names` in `os` raise `error`. Return the failures."""
    call_counter, failures = count(), []

    def wrap_function(function):
        def call_or_fail(*arguments):
            if next(call_counter) == call_index or (failures and error is KilledError):
                failures.append(function.__name__)
                raise error
            return function(*arguments)

        return call_or_fail

    for name in function_names:
        monkeypatch.setattr(os, name, wrap_function(getattr(os, name)))
    return failures


def replace_old_files(directory):
    for name, content in OLD_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    transaction.replace_files(
        {directory / name: NEW_FILES.get(name) for name in OLD_FILES | NEW_FILES},
        {directory / name: content for name, content in OLD_FILES.items()},
        [directory / MANIFEST],
    )


@pytest.mark.parametrize("error", [DISK_FULL, KeyboardInterrupt, KilledError])
def test_failure_of_each_operation_leaves_files_all_old_or_all_new(tmp_path, monkeypatch, error):
    outcomes = set()
    for call_index in count():
        directory = tmp_path.resolve() / str(call_index)
        with monkeypatch.context() as patch:
            failures = inject_failure(patch, call_index, error)
            try:
                replace_old_files(directory)
                is_reported = False
            except EvalsyncError, KeyboardInterrupt, KilledError:
                is_reported = True
        if not failures:
            break
        files = {
            name: content
            for name, content in read_files(directory).items()
            if ".evalsync" not in name
        }
        assert error is KilledError or files in (OLD_FILES, NEW_FILES)
        assert is_reported or files == NEW_FILES
        warnings = list(transaction.recover_files([directory / MANIFEST]))
        assert bool(warnings) == (files not in (OLD_FILES, NEW_FILES))
        assert read_files(directory) == (OLD_FILES if files == OLD_FILES else NEW_FILES)
        outcomes.add((failures[0], files == OLD_FILES))
    assert {("fsync", True), ("replace", True), ("unlink", False)} <= outcomes


def test_failed_rollback_is_reported(tmp_path, monkeypatch):
    original_replace = os.replace

    def replace_then_fail(source, destination):
        monkeypatch.setattr(os, "replace", raise_disk_full)
        original_replace(source, destination)

    def raise_disk_full(*_):
        raise DISK_FULL

    monkeypatch.setattr(os, "replace", replace_then_fail)
    with pytest.raises(EvalsyncError, match="interrupted after it had replaced only"):
        replace_old_files(tmp_path.resolve())
    monkeypatch.undo()

    assert len(list(transaction.recover_files([tmp_path / MANIFEST]))) == 1
    assert read_files(tmp_path) == NEW_FILES


@pytest.fixture
def renamed_project(project, service):
    """A project whose two files load only if both are old or both are new."""
    project.write_file("cases.csv", SHEET)
    project.write_manifest(SUITE)
    project.run_cli("apply", "--yes")
    service.edit_row(service.get_row("evaluators", "Old"), name="New")
    return project


def kill_between_renames(project, monkeypatch):
    with monkeypatch.context() as patch:
        inject_failure(patch, 1, KilledError, ["replace"])
        with pytest.raises(KilledError):
            project.run_cli(*UPDATE_ARGUMENTS)
    assert "New" in project.read_file("cases.csv")
    assert "New" not in project.read_file(MANIFEST)


def test_killed_update_is_reported_by_other_commands_and_finished(renamed_project, monkeypatch):
    kill_between_renames(renamed_project, monkeypatch)

    assert "interrupted after it had replaced only 'cases.csv'" in renamed_project.run_failing_cli(
        "plan"
    )
    assert "other files are now replaced too" in renamed_project.run_cli(*UPDATE_ARGUMENTS).stderr
    renamed_project.run_cli("drift")
    assert not list(renamed_project.directory.glob(".evalsync-*"))


def test_killed_update_does_not_overwrite_later_change(renamed_project, monkeypatch):
    kill_between_renames(renamed_project, monkeypatch)
    renamed_project.write_manifest(SUITE + "# saved later\n")

    assert (
        "it cannot be finished"
        in renamed_project.run_cli(*UPDATE_ARGUMENTS, expected_code=None).stderr
    )
    assert renamed_project.read_file(MANIFEST).endswith("# saved later\n")


@pytest.mark.parametrize("name", ["../outside", ".git/HEAD"])
def test_journal_cannot_delete_file_outside_work_tree(tmp_path, name):
    directory = tmp_path / "repository"
    (directory / ".git").mkdir(parents=True)
    (outside_path := directory / name).write_bytes(b"old")
    records = [["missing", "a", ""], [name, sha256(b"old").hexdigest(), ""]]
    (directory / ".evalsync-pull.json").write_text(json.dumps(records))

    assert list(transaction.recover_files([directory / MANIFEST])) == []
    assert outside_path.exists()


def test_truncated_journal_is_removed(renamed_project):
    journal = renamed_project.write_file(".evalsync-pull.json", '[["cases.csv", ')

    renamed_project.run_cli(*UPDATE_ARGUMENTS)

    assert not journal.exists()


@pytest.mark.parametrize(
    ("module", "function_name"),
    [(update, "plan_with_renames"), (rewriting, "write_edits"), (Path, "replace")],
)
def test_concurrent_save_leaves_all_files_unchanged(
    renamed_project, monkeypatch, module, function_name
):
    function = getattr(module, function_name)

    def save_manifest(*arguments):
        renamed_project.write_manifest(f"# saved\n{SUITE}")
        return function(*arguments)

    monkeypatch.setattr(module, function_name, save_manifest)

    assert "changed meanwhile" in renamed_project.run_failing_cli(*UPDATE_ARGUMENTS)
    assert renamed_project.read_file(MANIFEST).endswith(f"# saved\n{SUITE}")
    assert renamed_project.read_file("cases.csv") == SHEET
    assert not list(renamed_project.directory.glob(".evalsync-*"))


def test_workbook_saved_during_plan_is_not_edited(project, service, monkeypatch):
    project.write_file("book.xlsx", build_workbook([["name", "inputs.q"], ["a", "1"]]))
    project.write_manifest("evalSets: [{name: S, evaluations: !include book.xlsx}]")
    project.run_cli("apply", "--yes")
    service.edit_row(service.get_row("evaluations", "a"), inputs={"q": "2"})
    saved_workbook = build_workbook([["name", "inputs.q"], ["first", "0"], ["a", "1"]])
    plan_with_renames = update.plan_with_renames

    def save_workbook(*arguments):
        project.write_file("book.xlsx", saved_workbook)
        return plan_with_renames(*arguments)

    monkeypatch.setattr(update, "plan_with_renames", save_workbook)

    assert "changed meanwhile" in project.run_failing_cli(*UPDATE_ARGUMENTS)
    assert (project.directory / "book.xlsx").read_bytes() == saved_workbook


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_update_keeps_symlink_and_mode(renamed_project):
    target = (renamed_project.directory / "cases.csv").rename(
        renamed_project.directory / "real.csv"
    )
    renamed_project.create_symlink("cases.csv", "real.csv")
    target.chmod(0o640)

    renamed_project.run_cli(*UPDATE_ARGUMENTS)

    assert (renamed_project.directory / "cases.csv").is_symlink()
    assert "New" in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o640
