"""`evalsync undo` with a backup directory that it cannot use, and through `uip`."""

import pytest

from suites import build_suite

UNDO_COMMAND = ("undo", "--last", "--yes")


@pytest.fixture
def pruned_project(project, service):
    """A project whose last apply deleted `case 1`, which had a field unknown to evalsync."""
    project.write_manifest(build_suite(2))
    project.apply_manifests()
    service.get_row("evaluations", "case 1")["reviewer"] = "QA"
    project.write_manifest(build_suite(1, prune=True))
    project.apply_manifests()
    return project


def test_unreadable_backup_directory_is_not_reported_as_empty(project):
    project.write_file("backups", "a file")
    assert "cannot read the backups in" in project.run_failing_cli(
        *UNDO_COMMAND, "--backup-dir", "backups"
    )


def test_apply_succeeds_and_warns_if_its_marker_cannot_be_written(project):
    (project.directory / ".evalsync/backups/.last-apply-without-backup").mkdir(parents=True)
    project.write_manifest(build_suite(1))
    assert "`undo --last` will not detect this apply" in project.apply_manifests().stderr


def test_undo_refuses_uip_that_cannot_read_every_field(pruned_project, request):
    request.getfixturevalue("uip")
    assert "undo cannot tell what has changed since" in pruned_project.run_failing_cli(
        *UNDO_COMMAND
    )


def test_undo_through_uip_names_the_fields_that_it_cannot_restore(pruned_project, service, request):
    request.getfixturevalue("uip").bypasses_fetch = False
    result = pruned_project.run_cli(*UNDO_COMMAND)

    assert "uip cannot restore 'reviewer'" in result.stdout + result.stderr
    assert service.get_row("evaluations", "case 1")["inputs"] == {"about": "case 1"}
