"""Edits on the service in drift, plans and results, and the commands that they suggest."""

import json
import re
import shlex

import pytest

from suites import SMALL_SUITE, build_case
from uip_evalsync.report.commands import quote_for_windows
from uip_evalsync.sync.plan.ownership import history
from workspace import MANIFEST

UNAPPLIED_MESSAGE = "in git, and not applied yet; or applied from another version of the manifest"


@pytest.fixture
def applied_project(project):
    project.write_manifest(SMALL_SUITE)
    project.commit_files()
    project.run_cli("apply", "--yes")
    return project


def run_drift(project, *arguments):
    return project.run_cli("drift", *arguments, expected_code=2).stdout


def parse_suggestions(text, command):
    return [shlex.split(line) for line in re.findall(rf": evalsync ({command}\b.*)", text)]


def add_case(service, name):
    set_id = service.get_row("evalSets", "Orders")["id"]
    return service.add_row("evaluations", evalSetId=set_id, **build_case(name))


def edit_case(service):
    row = service.get_row("evaluations", "Double charge")
    service.edit_row(row, expectedOutput={"queue": "refunds"})
    return row


def test_suggested_pull_keeps_edits_and_additions_without_pruning(applied_project, service):
    row = edit_case(service)
    add_case(service, "Mine")
    service.remove_row("evaluations", service.get_row("evaluations", "Late parcel"))
    text = run_drift(applied_project, "--prune")
    assert f"(edited on the service, {row['updatedAt']})" in text
    assert '"billing" -> "refunds"' in text and '{"about": "Mine"}' in text
    pull_arguments, pruning_pull_arguments = parse_suggestions(text, "pull")
    applied_project.run_cli(*pull_arguments)
    applied_project.commit_files()
    assert run_drift(applied_project).endswith("Drift: 1 missing.\n")
    applied_project.run_cli(*pruning_pull_arguments)
    assert applied_project.run_cli("drift").stdout.endswith("No drift.\n")


def test_suggested_pull_uses_force_outside_git(synced_project, service):
    edit_case(service)
    text = run_drift(synced_project)
    [pull_arguments] = parse_suggestions(text, "pull")
    assert "outside git" in text
    assert parse_suggestions(text, "apply") == [["apply", "--overwrite-edits"]]
    synced_project.run_cli(*pull_arguments)
    synced_project.run_cli("drift")


def test_suggested_pull_omits_force_for_uncommitted_files(applied_project, service):
    edit_case(service)
    applied_project.replace_text("batchSize: 5", "batchSize: 6")
    for text in (run_drift(applied_project), applied_project.run_cli("plan").stdout):
        assert parse_suggestions(text, "pull") == [["pull", "--update"]]
    assert "HELD BACK: edited on the service" in text


def test_drift_distinguishes_unapplied_commits_from_edits(applied_project, service):
    applied_project.replace_text("batchSize: 5", "batchSize: 6")
    applied_project.write_file(
        MANIFEST, applied_project.read_file(MANIFEST).partition("      - name: Double")[0]
    )
    applied_project.commit_files()
    text = run_drift(applied_project)
    assert f"eval set Orders  (changed {UNAPPLIED_MESSAGE})" in text
    assert "Double charge  (applied from another version of the manifest, and not in" in text
    assert text.endswith("Drift: 2 not applied yet.\n") and parse_suggestions(text, "pull") == []

    service.edit_row(service.get_row("evalSets", "Orders"), description="Theirs")
    text = run_drift(applied_project)
    assert '"Theirs"  (edited on the service)' in text
    assert f"6 -> 5  (changed {UNAPPLIED_MESSAGE})" in text


def test_apply_from_another_branch_is_reported_as_another_version(applied_project):
    applied_project.run_git("switch", "-q", "-c", "feature")
    applied_project.replace_text("batchSize: 5", "batchSize: 6")
    applied_project.replace_text(
        "      - name: Double", "      - {name: New, inputs: {}}\n      - name: Double"
    )
    applied_project.commit_files()
    applied_project.apply_manifests()
    applied_project.run_git("switch", "-q", "-")
    text = run_drift(applied_project)
    assert "New  (applied from another version of the manifest" in text and "removed" not in text
    assert f"eval set Orders  (changed {UNAPPLIED_MESSAGE})" in text


def test_unapplied_commit_without_record_is_attributed_to_git(applied_project):
    applied_project.delete_records()
    applied_project.replace_text("batchSize: 5", "batchSize: 6")
    applied_project.write_file(
        MANIFEST, applied_project.read_file(MANIFEST).partition("      - name: Double")[0]
    )
    applied_project.commit_files()
    text = run_drift(applied_project)
    assert "Double charge  (removed in git, and not applied yet)" in text
    assert "eval set Orders  (changed in git, and not applied yet)" in text


def test_suggested_apply_reverts_all_drift_in_scope(applied_project, service):
    add_case(service, "Mine")
    edit_case(service)
    service.remove_row("evaluations", service.get_row("evaluations", "Late parcel"))
    service.add_row("evalSets", name="Their set")
    scope = (MANIFEST, "--exclude", "evalSet/Their set")
    text = run_drift(applied_project, *scope)
    assert text.endswith("Drift: 1 missing, 1 edited, 1 added.\n")
    assert "deleting the 1 extra object" in text
    pruning_arguments, default_arguments = parse_suggestions(text, "apply")
    applied_project.run_cli(*default_arguments, "--yes")
    assert run_drift(applied_project, *scope).endswith("Drift: 1 added.\n")
    applied_project.run_cli(*pruning_arguments, "--yes")
    applied_project.run_cli("drift", *scope)
    assert "Their set" in service.list_names("evalSets")


def test_reports_list_held_back_changes_and_suggest_pull_and_overwrite(applied_project, service):
    edit_case(service)
    add_case(service, "Mine")
    applied_project.replace_text("batchSize: 5", "batchSize: 6")
    applied_project.commit_files()
    applied_project.run_cli("plan", "--prune", "--out", "plan.md")
    result = applied_project.run_cli(
        "apply", "--yes", "--prune", "--out", "apply.md", expected_code=1
    )
    for text in (
        result.stdout + result.stderr,
        applied_project.read_file("plan.md"),
        applied_project.read_file("apply.md"),
    ):
        assert "Double charge  (HELD BACK: edited on the service)" in text
        assert "Mine  (HELD BACK: added on the service)" in text
        assert "pull --update" in text and "; 2 held back" in text
    assert result.stdout.endswith("Applied and verified 1 change; 2 held back.\n")
    assert parse_suggestions(result.stdout + result.stderr, "pull") == [["pull", "--update"]]
    [overwrite_arguments] = parse_suggestions(result.stdout + result.stderr, "apply")
    assert (
        "OVERWRITES what was edited"
        in applied_project.run_cli(*overwrite_arguments, "--yes").stdout
    )
    applied_project.run_cli("drift")


def test_held_back_change_is_not_grouped_with_applied_changes(project, service):
    def commit_cases(**fields):
        cases = [build_case(f"case {number}", **fields) for number in range(6)]
        project.write_manifest({"evalSets": [{"name": "Orders", "evaluations": cases}]})
        project.commit_files()

    commit_cases()
    project.run_cli("apply", "--yes")
    service.edit_row(service.get_row("evaluations", "case 2"), expectedOutput={"ok": "no"})
    commit_cases(expectedBehavior="Cites.")
    text = project.run_cli("plan").stdout
    assert "~ 5 evaluations\n" in text and "case 2  (HELD BACK" in text
    assert '"no" -> true  (edited on the service)' in text


def test_shallow_clone_suggests_unshallow_fetch(applied_project, tmp_path):
    applied_project.replace_text("batchSize: 5", "batchSize: 6")
    applied_project.commit_files()
    applied_project.run_git(
        "clone", "-q", "--depth=1", applied_project.directory.as_uri(), str(tmp_path / "clone")
    )
    applied_project.directory = tmp_path / "clone"
    for text in (run_drift(applied_project), applied_project.run_cli("plan").stdout):
        assert "shallow" in text and "git fetch --unshallow" in text
    applied_project.run_git("fetch", "-q", "--unshallow")
    assert "shallow" not in applied_project.run_cli("plan").stdout


def test_drift_locations_resolve_text_files_and_environments(project, service):
    def read_line(location):
        file, line, _ = location.split(":")
        return project.read_file(file).splitlines()[int(line) - 1].strip()

    project.write_file("about.md", "one\ntwo\nthree\n")
    project.write_manifest("""
        vars: {size: 1}
        environments:
          staging: {size: 2}
        evalSets: [{name: Orders, description: !text about.md, batchSize: !var size}]
    """)
    project.apply_manifests("--env", "staging")
    service.edit_row(
        service.get_row("evalSets", "Orders"), description="one\n2\nthree\n", batchSize=9
    )
    [change] = json.loads(run_drift(project, "--env", "staging", "--format", "json"))["changes"]
    assert list(map(read_line, change["places"])) == ["two", "staging: {size: 2}"]
    assert "--env=staging" in parse_suggestions(run_drift(project, "--env", "staging"), "pull")[0]


def test_markdown_drift_reports_extra_case_as_addition(applied_project, service):
    add_case(service, "Mine")
    text = run_drift(applied_project, "--prune", "--format", "markdown")
    assert text.startswith("### Drift: 1 added\n") and "CAUTION" not in text
    assert "`evalsync apply --prune --overwrite-edits`" in text
    assert "`evalsync pull --update`" in text


def test_extra_case_in_unpruned_set_is_not_drift(synced_project, service):
    synced_project.replace_text("batchSize: 5", "batchSize: 5\n    prune: false")
    add_case(service, "Mine")
    text = synced_project.run_cli("drift").stdout
    assert "? evaluation Mine" in text and "evalsync " not in text


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--out=cases/a.yaml", "--out=cases/a.yaml"),
        ("--set=Q&A", '"--set=Q&A"'),
        ("--set=Bob's $5 deals", "'--set=Bob''s $5 deals'"),
    ],
)
def test_suggestion_is_quoted_for_windows_shells(argument, expected):
    assert quote_for_windows(argument) == expected


def test_unapplied_move_suggests_no_pull(applied_project, service):
    service.add_row("evalSets", name="Other")
    applied_project.replace_text(
        "      - name: Double", "  - name: Other\n    evaluations:\n      - name: Double"
    )
    applied_project.commit_files()
    text = run_drift(applied_project, "--prune")
    assert f"Double charge  (moved to Other {UNAPPLIED_MESSAGE})" in text
    assert parse_suggestions(text, "pull") == [] and "deleting" not in text


def test_undo_suggests_overwrite_but_not_pull(applied_project, service):
    applied_project.replace_text("queue: billing", "queue: sales")
    applied_project.commit_files()
    [undo_arguments] = parse_suggestions(applied_project.run_cli("apply", "--yes").stderr, "undo")
    edit_case(service)
    result = applied_project.run_cli(*undo_arguments, "--yes", expected_code=1)
    text = (
        result.stdout
        + result.stderr.partition("error: held back")[2].partition("Revert the commit")[0]
    )
    [overwrite_arguments] = parse_suggestions(text, "undo")
    assert "pull" not in text
    applied_project.run_cli(*overwrite_arguments, "--yes")
    assert service.get_row("evaluations", "Double charge")["expectedOutput"] == {"queue": "billing"}


def test_broken_reference_is_reported_as_repair(applied_project, service):
    row = service.get_row("evalSets", "Orders")
    service.edit_row(row, evaluatorRefs=[*row["evaluatorRefs"], "gone"])
    text = run_drift(applied_project)
    assert text.endswith("Drift: 1 to repair.\n") and parse_suggestions(text, "pull") == []
    applied_project.run_cli(*parse_suggestions(text, "apply")[0], "--yes")
    applied_project.run_cli("drift")


def test_plan_reports_history_limit(applied_project, service, monkeypatch):
    monkeypatch.setattr(history, "MAX_COMMITS", 1)
    applied_project.delete_records()
    for size in (5, 6):
        applied_project.replace_text(f"batchSize: {size}", f"batchSize: {size + 1}")
        applied_project.commit_files()
    applied_project.replace_text("batchSize: 7", "batchSize: 8")
    applied_project.commit_files()
    text = applied_project.run_cli("plan").stdout
    assert (
        "HELD BACK: perhaps edited" in text and "its limit of" in text and "unshallow" not in text
    )
